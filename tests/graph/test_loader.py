"""From a dags folder to DAGs, without a scheduler."""

import os
import subprocess
import sys
import time

import pytest
from airflow.sdk import DAG

from airflow_wf_provider import WorkflowTaskGroup, load_workflows
from airflow_wf_provider.engine.plan.layout import lay_out
from airflow_wf_provider.graph import compiling
from airflow_wf_provider.graph.bundle import WorkflowBundle
from airflow_wf_provider.operators import form
from tests.operators.documents import BROKEN, GREET, LOADER, LOGIN
from tests.support.project import WORKLOADS

LIBRARY = "version 1.0\ntask a { command {} }\ntask b { command {} }\n"
CALLER = "workflow %s { input { Array[File] files } call %s { input: %s = files } }\n"
IMPORTER = 'version 1.0\nimport "parts/greet.wdl" as g\nworkflow main { call g.greet { input: name = "x" } }\n'


@pytest.fixture
def load(project, monkeypatch):
    """Compiles in this process, which is quicker."""
    monkeypatch.setattr(compiling, "_is_writable", lambda _: False)

    def load(files, **config):
        project.configure(**config)
        for name, text in files.items():
            project.write(name, text)
        namespace = {"__file__": str(project.folder / "load.py")}
        load_workflows(namespace)
        return {dag.dag_id: dag for name, dag in namespace.items() if name != "__file__"}

    return load


def fields(dag):
    return {name: dag.params.get_param(name) for name in dag.params}


def test_entry_points_are_at_the_top_or_imported_by_none(load):
    files = {"top.wdl": GREET, "my flow.wdl": GREET, "repo/main.wdl": IMPORTER, "repo/parts/greet.wdl": GREET}
    files |= {"a/tasks.wdl": LIBRARY, "b/tasks.wdl": LIBRARY, ".git/old.wdl": GREET}
    files |= {".airflowignore": "drafts\n", "drafts/draft.wdl": BROKEN}
    files |= {f"cwl/{name}": (WORKLOADS / name).read_text() for name in ("chain.cwl", "append.cwl")}
    dags = load(files)
    assert {name: "broken" in dag.tags for name, dag in dags.items()} == dict.fromkeys(
        ["top", "my_flow", "main", "chain"], False
    )


def test_two_releases_clash_until_the_configuration_names_them(load):
    files = {
        f"{release}/{name}": text
        for release in ("v1", "v2")
        for name, text in {"main.wdl": IMPORTER, "parts/greet.wdl": GREET}.items()
    }
    assert "v1/main.wdl and v2/main.wdl would each be the DAG `main`" in load(files)["main"].description
    named = {"old": {"path": "v1/main.wdl"}, "new": {"path": "v2/main.wdl"}, "say": {"path": "v2/parts/greet.wdl#say"}}
    assert set(load({}, workflows=named, exclude=["v*/**"])) == {"old", "new", "say"}
    assert set(load({}, exclude=["v1"])) == {"main"}


@pytest.mark.parametrize("language", ["cwl", "wdl"])
def test_the_dag_is_the_layout(load, language):
    dag = load({f"samples.{language}": (WORKLOADS / f"samples.{language}").read_text()})["samples"]
    layout = lay_out(dag.source.workflow)
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks} == {
        task.id: set(task.upstream) for task in layout.values()
    }
    assert {task.task_id for task in dag.tasks if task.get_closest_mapped_task_group()} == {
        task.id for task in layout.values() if task.planner
    }


def test_groups_follow_the_source_also_in_a_task_group(project):
    project.write("samples.wdl", (WORKLOADS / "samples.wdl").read_text())
    project.write(
        "middle.wdl", 'version 1.0\nimport "samples.wdl" as s\n' + CALLER % ("middle", "s.samples", "samples")
    )
    project.write("top.wdl", 'version 1.0\nimport "middle.wdl" as m\n' + CALLER % ("top", "m.middle", "files"))
    with DAG("by_hand") as dag:
        group = WorkflowTaskGroup(project.folder / "top.wdl", inputs={"files": []})
    task, around = dag.get_task("top.middle.samples.check"), []
    parent = task.task_group
    while parent.group_id:
        around, parent = [parent.group_display_name or parent.group_id, *around], parent.parent_group
    assert around == ["top", "middle", "samples", "sample"]
    assert task.upstream_task_ids == {"top.middle.samples.clean"}
    assert ([one.task_id for one in group.roots], [one.task_id for one in group.leaves]) == (
        ["top.reuse"],
        ["top.outputs"],
    )


def test_settings_reach_the_dag_and_its_tasks(load):
    notifier = {"use": "airflow.providers.smtp.notifications.smtp.SmtpNotifier", "args": {"to": "lab@example.org"}}
    settings = {"schedule": "0 3 * * *", "tags": ["lab"], "owner": "core", "pool": "all", "retries": 1}
    settings |= {"steps": {"say": {"pool": "few"}}, "on_success": [notifier], "on_failure": [notifier]}
    dag = load({"greet.wdl": GREET, "greet.inputs.yaml": "greet.name: 007"}, workflows={"greet": settings})["greet"]
    assert (dag.schedule, dag.tags, dag.owner) == ("0 3 * * *", {"lab", "wdl"}, "core")
    assert [(task.pool, task.retries) for task in dag.tasks] == [("all", 1), ("few", 1), ("all", 1)]
    assert [task.task_id for task in dag.tasks if task.on_success_callback] == ["outputs"]
    assert all(task.on_failure_callback for task in dag.tasks)
    assert dag.params["name"] == "007"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"greet": {"schedule": "@daily"}}, "must give `name`"),
        ({"greet": {"schedule": "at noon"}, "other": {}}, "greet.wdl"),
        ({"greet": {"site": "tset"}}, "did you mean `test`"),
        ({"greet": {"on_success": [{"use": "no.such.Notifier"}]}}, "no.such.Notifier"),
        ({"greet": {"path": "gone.wdl"}}, "gone.wdl: No such file"),
    ],
)
def test_a_wrong_setting_breaks_only_its_workflow(load, settings, message):
    dags = load({"greet.wdl": GREET, "other.wdl": GREET}, workflows=settings)
    assert message in dags["greet"].description
    assert "broken" not in dags["other"].tags


def test_a_workflow_that_breaks_keeps_its_tasks_for_runs_in_progress(load):
    before = load({"greet.wdl": GREET})["greet"]
    after = load({"greet.wdl": BROKEN})["greet"]
    assert (after.task_ids, "broken" in after.tags) == (before.task_ids, True)


def test_the_form_has_fitting_fields_and_refuses_nothing(load):
    params = fields(load({"greet.wdl": GREET})["greet"])
    assert (next(iter(params)), list(params)[-5:]) == ("name", [*form.OPTIONS, "say.suffix"])
    assert "or a URL. It may be left empty." in params["card"].description
    assert (params["name"].schema["type"], params["name"].description) == ("string", "Whom to greet. (String)")
    assert (params["times"].schema["type"], params["times"].value) == (["string", "null"], "1")
    assert (params["ending"].value, params["loud"].schema["enum"]) == (None, ["true", "false"])
    assert ("section" in params["say.suffix"].schema, "section" in params["name"].schema) == (True, False)
    assert params["times"].resolve("many") == "many"


def test_a_secret_has_no_default_in_the_form(load):
    token = fields(load({"login.cwl": LOGIN, "login.inputs.json": {"token": "hush"}})["login"])["token"]
    assert (token.value, token.schema["format"], token.schema["type"]) == (None, "password", ["string", "null"])


@pytest.mark.parametrize(
    ("is_form", "conf", "inputs"),
    [
        (False, {}, {"name": "Al", "times": 2}),
        (False, {"greet.name": "Bo", "times": None}, {"name": "Bo", "times": None}),
        (False, {"nmae": "Bo"}, {"nmae": "Bo", "times": 2}),
        (True, {"name": "Al", "times": "2", "greeting": "hello", "ending": None}, {"name": "Al", "times": 2}),
        (True, {"name": "Al", "times": None, "loud": "true"}, {"name": "Al", "loud": True}),
        (True, {"name": "Al", "times": "-42", "greeting": None}, {"name": "Al", "times": -42, "greeting": ""}),
        (True, {"name": "Al", "times": 3}, {"name": "Al", "times": 3}),
        (True, {"name": "Al", "times": "1,200"}, {"name": "Al", "times": "1,200"}),
        (True, {"name": "Al", "greet.name": "Bo"}, {"name": "Bo", "times": 2}),
    ],
)
def test_a_conf_is_laid_over_the_defaults(load, is_form, conf, inputs):
    source = load({"greet.wdl": GREET, "greet.inputs.json": {"greet.name": "Al", "times": 2}})["greet"].source
    conf = conf | (dict.fromkeys(form.OPTIONS) if is_form else {})
    assert form.read_inputs(source.workflow, source.defaults, conf, ()) == inputs


def test_the_bundle_rewrites_a_stub_when_an_import_changes(project):
    imported, bundle = project.write("parts/greet.wdl", GREET), WorkflowBundle(name="test", path=str(project.folder))
    project.write("main.wdl", IMPORTER)

    def stubs():
        bundle.refresh()
        return {path.name: path.read_text() for path in bundle.path.iterdir()}

    before = stubs()
    assert list(before) == ["main.py"] and stubs() == before
    os.utime(imported, (0, 1))
    assert stubs() != before


def test_a_parse_does_not_wait_for_a_slow_compilation_which_the_next_one_finds(project):
    document = (project.write("greet.wdl", GREET), "")
    assert compiling.compile_apart([document], 0) == {document: None}
    while not compiling.cached_workflow(*document):
        time.sleep(0.1)
    assert compiling.compile_apart([document], 0)[document].name == "greet"


def test_a_document_past_the_limits_is_refused_and_not_tried_again(project, monkeypatch):
    document = (project.write("greet.wdl", GREET), "")
    compiling.cache_path(*document).parent.mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(compiling, "MAX_SECONDS", 1)
    monkeypatch.setattr(compiling, "load_workflow", lambda *_: time.sleep(60))
    compiling._compile_within_limits(document)
    assert "takes more than 1 s" in compiling.compile_apart([document], 0)[document].text


def test_parsing_imports_no_language_library_and_the_package_no_airflow(project):
    for name, text in {"greet.wdl": GREET, "login.cwl": LOGIN, "bad.wdl": BROKEN, "load.py": LOADER}.items():
        project.write(name, text)
    script = """
import runpy, sys, airflow_wf_provider
assert "airflow" not in sys.modules
while len([name for name in runpy.run_path(sys.argv[1]) if name.startswith("workflow ")]) < 3:
    pass
assert not {"airflow_wf_provider.languages.wdl", "cwltool", "cwl_utils", "schema_salad"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, project.folder / "load.py"], check=True)


def test_check_names_errors_warnings_and_why_a_file_is_no_dag(project):
    warned = GREET.replace("  command <<<", "  runtime { memroy: 1 }\n  command <<<")
    files = {"repo/main.wdl": IMPORTER, "repo/parts/greet.wdl": warned, "tasks.wdl": LIBRARY}
    for name, text in files.items():
        project.write(name, text)
    ended = project.cli("check", project.folder)
    assert ended.code == 0
    for expected in ("DAG `main`", "warning: ", "no DAG, because repo/main.wdl imports it", "only the tasks a, b"):
        assert expected in ended.out
    ended = project.cli(
        "check", project.write("broken.wdl", BROKEN), project.folder / "absent.cwl", project.folder / "tasks.wdl"
    )
    assert ended.code == 1
    assert "broken.wdl:3:3" in ended.out
    assert "absent.cwl: No such file" in ended.out


def test_the_examples_build(project):
    ended = project.cli("check", WORKLOADS.parents[1] / "dags")
    assert (ended.code, "DAG `count_words`" in ended.out, "DAG `reverse_complement`" in ended.out) == (0, True, True)


def test_the_form_follows_a_cwl_file_and_shows_a_records_members(load):
    limits = {"type": {"type": "record", "fields": {"low": "int", "reads": "File[]?"}}}
    inputs = {"zebra": "int", "limits": limits, "apple": "int", "more": "int?", "extra": "int?"}
    tool = {"cwlVersion": "v1.2", "class": "CommandLineTool", "baseCommand": "true", "inputs": inputs, "outputs": []}
    params = fields(load({"tool.cwl": tool})["tool"])
    assert list(params)[:5] == list(inputs)
    assert params["limits"].value == '{\n  "low": null,\n  "reads": null\n}'
    assert 'As JSON: {"low": integer, "reads": [path, ...] or null}.' in params["limits"].description


def test_a_worker_builds_only_its_task_and_its_neighbours_as_the_whole_dag_has_them(load, monkeypatch):
    def shape(task):
        groups = [group.group_id for group in task.iter_mapped_task_groups()]
        return type(task), task.upstream_task_ids, task.downstream_task_ids, groups, task.pool

    files = {name: (WORKLOADS / name).read_text() for name in ("chain.wdl", "stages.wdl")}
    for dag_id, whole in load(files).items():
        monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", dag_id)
        for task in whole.tasks:
            monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_TASK_ID", task.task_id)
            part = load({})[dag_id]
            assert shape(part.get_task(task.task_id)) == shape(task)
            assert len(part.tasks) == len(whole.tasks) if task.task_id == "reuse" else len(part.tasks) <= 5


def test_a_worker_builds_every_task_on_kubernetes_since_their_pods_count_in_keys(load, monkeypatch):
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "chain")
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_TASK_ID", "outputs")
    site = {"type": "kubernetes", "volume": {"profile": "nfs", "claim": "work"}}
    dags = load({"chain.wdl": (WORKLOADS / "chain.wdl").read_text()}, sites={"pods": site})
    assert len(dags["chain"].tasks) == 22
