"""The commands that describe a workflow, values on the command line, and the values in a run's exports."""

import html
import json
import re
from pathlib import Path
from unittest import mock

import pytest

from airflow_wf_provider.agent import server

WDL = """\
version 1.0
import "lib.wdl"
struct Sample { String name  File reads }
workflow w {
  input { Sample sample  Map[String, Int] sizes = {"a": 1}  Int n = 2  Int twice = 2 * n  String tag = "1"  File? card }
  parameter_meta { n: "How many" }
  scatter (i in range(n)) {
    scatter (j in [0]) { call a { input: text = "~{sample.name}~{i}~{twice}", reads = sample.reads } }
    call lib.inner { input: file = a.out[0] }
  }
  if (n > 0) { call b { input: image = "b:" + tag } }
  output { Sample same = sample  Array[File] outs = inner.out  Map[String, Int] kept = sizes }
}
task a {
  input { String text  File reads  String image = "a:1" }
  command <<< echo ~{text} > out.txt >>>
  runtime { docker: image }
  output { File out = "out.txt" }
}
task b {
  input { String image = "none"  Int k = 1 }
  command <<< echo ~{k} >>>
  runtime { docker: "registry/~{image}" }
  output { Int said = read_int(stdout()) }
}
"""
LIB = """\
version 1.0
workflow inner { input { File file }  call copy { input: file = file }  output { File out = copy.out } }
task copy { input { File file }  command <<< cp ~{file} copy.txt >>>  output { File out = "copy.txt" } }
"""
CWL = {
    "cwlVersion": "v1.2",
    "class": "CommandLineTool",
    "hints": {"DockerRequirement": {"dockerPull": "tools:1"}},
    "baseCommand": "cat",
    "inputs": {
        "files": {"type": "File[]", "doc": "What to\njoin", "inputBinding": {"position": 1}},
        "number": {"type": "boolean", "default": False, "inputBinding": {"prefix": "-n"}},
    },
    "outputs": {"out": "stdout"},
}
SAMPLE = {"name": "s", "reads": "reads.txt"}


@pytest.fixture(autouse=True)
def _workflows(project):
    for name, content in {"w.wdl": WDL, "lib.wdl": LIB, "cat.cwl": CWL, "reads.txt": "ACGT\n"}.items():
        project.write(name, content)


def test_a_wdl_template_runs_once_it_is_filled_in(project):
    template = json.loads(project.cli("inputs", project.folder / "w.wdl").out)
    assert (template["# w.n"], template["w.n"]) == ("Int, optional: How many", 2)
    assert template["w.sample"] == {"name": None, "reads": None} and "w.b.k" not in template
    assert "sample" in project.run("w.wdl", template).err
    assert project.run("w.wdl", template | {"w.sample": SAMPLE}).outputs["kept"] == {"a": 1}
    assert list(json.loads(project.cli("inputs", "--required", project.folder / "w.wdl").out)) == [
        "# w.sample",
        "w.sample",
    ]
    assert json.loads(project.cli("inputs", "--all", project.folder / "w.wdl").out)["w.b.k"] == 1


def test_a_cwl_template_is_yaml_with_comments(project):
    template = project.cli("inputs", project.folder / "cat.cwl").out
    assert template == "# File[], required: What to join\nfiles: null\n# boolean, optional\nnumber: false\n"
    filled = project.write("in.yaml", template.replace("null", "[reads.txt]"))
    assert project.cli("run", "--outdir", project.outdir, project.folder / "cat.cwl", filled).code == 0


def test_the_graph_nests_steps_in_their_blocks(project):
    chart = project.cli("graph", project.folder / "w.wdl").out
    labels = dict(re.findall(r'(n\d+)\["(.*)"\]', chart))
    lines = [re.sub(r"n\d+(\[.*)?", lambda found: labels[found[0].split("[")[0]], one) for one in chart.splitlines()]
    assert [re.sub(r"\w+_by_", "", line.strip()) for line in lines] == [
        *("flowchart TB", "subgraph scatter i", "inner.copy", "subgraph scatter j", "a", "end", "end"),
        *("subgraph if", "b", "end", "a --> inner.copy"),
    ]


def test_images_follow_defaults_and_inputs(project):
    path = project.folder / "w.wdl"
    assert project.cli("images", path).out == "a:1\nregistry/b:1\n"
    inputs = project.write("in.json", {"sample": SAMPLE, "w.a.image": "a:2"})
    assert project.cli("images", path, inputs, "tag=7").out == "a:2\nregistry/b:7\n"
    assert project.cli("images", project.folder / "cat.cwl").out == "tools:1\n"
    assert "runs no containers" in project.cli("images", "--pull", path).err
    project.write(
        "w.wdl", WDL.replace('"b:" + tag', "read_string(inner.out[0])").replace('String image = "a:1"', "String image")
    )
    ended = project.cli("images", path)
    assert (ended.out, re.findall(r"image of `(\w)` depends", ended.err)) == ("", ["a", "b"])


def test_values_on_the_command_line_replace_the_files(project, tmp_path, monkeypatch):
    inputs = project.write("in.json", {"w.sample": SAMPLE, "w.n": 3})
    ended = project.cli("run", project.folder / "w.wdl", inputs, "n=1", "--outdir", project.outdir, 'w.sizes={"z": 5}')
    assert (len(ended.outputs["outs"]), ended.outputs["kept"]) == (1, {"z": 5})
    ended = project.cli("run", project.folder / "w.wdl", "nn=1", "n=x", "n2")
    assert all(words in ended.err for words in ("`nn` is no input", "`n`: `x`", "`n2` is not NAME=VALUE"))
    monkeypatch.chdir(tmp_path)
    Path("reads.txt").write_text("here\n")
    ended = project.cli("run", project.folder / "cat.cwl", inputs, "files=reads.txt,dags/reads.txt", "number=yes")
    assert Path(ended.outputs["out"]["path"]).read_text().split() == ["1", "here", "2", "ACGT"]


def test_check_takes_an_inputs_file(project):
    ended = project.cli("check", project.folder / "w.wdl", project.write("in.json", {"sample": SAMPLE}))
    assert ended.code == 0 and "in.json: right for `w`" in ended.out
    wrong = project.write("in.json", {"sample": SAMPLE | {"reads": "gone.txt"}, "n": "many"})
    ended = project.cli("check", project.folder / "w.wdl", wrong)
    assert ended.code == 1 and "gone.txt does not exist" in ended.out and re.search(r"in.json:6.*`n`", ended.out)
    assert not project.attempts() and not list(project.place.work_dir.glob("runs/*"))


def test_one_task_runs_beside_settings_for_the_others(project):
    project.configure(workflows={"w": {"steps": {"a": {"cores": 2}, "b": {"cores": 3}}}})
    assert project.run("w.wdl#b").outputs == {"said": 1}
    assert json.loads(project.cli("runs", "show", "last", "--json").out)["steps"]["b"][0]["resources"]["cores"] == 3
    project.configure(workflows={"w": {"steps": {"c": {"cores": 2}}}})
    assert "is no step of this workflow" in project.run("w.wdl", {"sample": SAMPLE}).err


def test_the_crate_and_the_report_have_whole_values(project, tmp_path):
    inputs = {"sample": SAMPLE, "sizes": {"x": 4}}
    assert project.run("w.wdl", inputs, "--crate", tmp_path / "crate").code == 0
    graph = json.loads((tmp_path / "crate/ro-crate-metadata.json").read_text())["@graph"]
    values = {one["name"]: one["value"] for one in graph if one["@type"] == "PropertyValue"}
    assert (values["sizes"], values["n"], values["twice"], values["tag"]) == ('{"x": 4}', "2", "4", "1")
    sample = json.loads(values["sample"])
    assert sample["name"] == json.loads(values["w.same"])["name"] == "s" and "card" not in values
    assert [one["name"] for one in graph if one["@id"] == sample["reads"]] == ["reads.txt"]
    page = html.unescape((tmp_path / "crate/report.html").read_text())
    assert '<th>sizes</th><td><pre>{"x": 4}' in page and "<th>twice</th><td><pre>4<" in page


def test_metadata_has_each_call_as_cromwell_nests_it(project, tmp_path):
    assert project.run("w.wdl", {"sample": SAMPLE}, "--metadata", tmp_path / "m.json").code == 0
    metadata = json.loads((tmp_path / "m.json").read_text())
    assert (metadata["status"], metadata["workflowName"], metadata["inputs"]["w.n"]) == ("Succeeded", "w", 2)
    assert metadata["submittedFiles"]["workflow"] == WDL
    calls = metadata["calls"]
    assert calls == json.loads(project.cli("runs", "metadata", "last").out)["calls"]
    [b] = calls["w.b"]
    assert (b["shardIndex"], b["inputs"], b["outputs"]) == (-1, {"image": "b:1", "k": 1}, {"said": 1})
    assert Path(b["stdout"]).read_text() == "1\n" and b["start"] <= b["end"]
    [nested] = [found for name, found in calls.items() if name.startswith("ScatterAt")]
    assert [call["shardIndex"] for call in nested] == [call["shardIndex"] for call in calls["w.inner"]] == [0, 1]
    [a], [copy] = (
        nested[1]["subWorkflowMetadata"]["calls"]["w.a"],
        calls["w.inner"][1]["subWorkflowMetadata"]["calls"]["inner.copy"],
    )
    assert copy["inputs"] == {"file": a["outputs"]["out"]}
    assert Path(copy["outputs"]["out"]).read_text() == "s14\n"
    project.write("w.wdl", WDL.replace("echo ~{k}", "exit 3"))
    assert project.run("w.wdl", {"sample": SAMPLE}, "--metadata", tmp_path / "m.json").code == 1
    metadata = json.loads((tmp_path / "m.json").read_text())
    assert metadata["status"] == metadata["calls"]["w.b"][0]["executionStatus"] == "Failed"


def test_metadata_takes_no_more_requests_for_more_steps(project):
    def requests(steps):
        calls = "\n".join(f"call b as b{k} {{ input: k = {k} }}" for k in range(steps))
        project.write("many.wdl", f"version 1.0\nworkflow many {{\n{calls}\n}}\n{WDL[WDL.index('task b') :]}")
        assert project.run("many.wdl").code == 0
        with mock.patch.object(server, "answer", wraps=server.answer) as answer:
            found = json.loads(project.cli("runs", "metadata", "last").out)["calls"]
        assert [Path(call["stdout"]).read_text() for [call] in found.values()] == [f"{k}\n" for k in range(steps)]
        return answer.call_count

    assert 0 < requests(1) == requests(5)


def test_explain_shows_the_commands_that_would_run(project):
    def explained(workflow, inputs):
        return project.cli("explain", "--commands", *project.arguments(workflow, inputs)).out

    first = explained("w.wdl", {"sample": SAMPLE})
    assert re.search(r"  a:1\.0\n    bash /_wf/in/\w+/script\n    script:\n +echo s14 > out.txt", first)
    assert "cp " not in first and not project.attempts()
    assert project.run("w.wdl", {"sample": SAMPLE}).code == 0
    later = explained("w.wdl", {"sample": SAMPLE, "w.b.k": 7})
    assert "echo 7" in later and "out.txt" not in later
    assert re.search(r" cat /_wf/in/\w+/reads.txt > \w+", explained("cat.cwl", {"files": ["reads.txt"]}))
