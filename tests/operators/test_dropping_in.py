"""What users meet under a real scheduler: discovery, the form, secrets, and hand-written DAGs."""

import subprocess

import httpx
import psutil
import pytest

from airflow_wf_provider.hooks.rest_api import access_file, route
from tests.operators.checks import (
    check_a_secret_comes_from_a_variable_and_is_kept_nowhere,
    check_a_task_group_is_fed_by_tasks_and_feeds_others,
    check_the_form_and_a_cromwell_inputs_file_both_serve_as_conf,
)
from tests.operators.documents import BROKEN, GREET
from tests.support.project import COMMAND


def test_a_dropped_in_file_becomes_a_dag_with_its_source_and_docs(airflow):
    airflow.write("later.wdl", GREET)
    assert airflow.dag("later")["description"] == "Greets someone."
    assert airflow.api.call("GET", route("dagSources", "later"))["content"] == GREET
    assert airflow.api.call("GET", route("dags", "later", "tasks", "say"))["doc_md"] == "Says it."


def test_in_the_bundle_a_broken_file_is_an_import_error_until_it_is_fixed(airflow):
    error = airflow.until(lambda: airflow.import_errors().get("broken.py"))
    assert "broken.wdl:3:3" in error.splitlines()[0] and ".py" not in error
    assert "nothing" in error
    airflow.write("broken.wdl", GREET)
    airflow.until(lambda: "broken.py" not in airflow.import_errors())
    assert airflow.dag("broken")["description"] == "Greets someone."


def test_under_the_loader_a_broken_file_says_so_and_leaves_the_others_alone(airflow):
    assert "unsound.wdl:3:3" in airflow.dag("unsound")["description"]
    assert airflow.api.call("GET", route("dagSources", "unsound"))["content"] == BROKEN
    sound, unsound = airflow.trigger("sound", {"name": "Ada"}), airflow.trigger("unsound")
    assert sound.outputs == {"said": "hello Ada Ada! 1"}
    assert unsound.wait().state == "failed"
    assert "unsound.wdl:3:3" in unsound.log("reuse")


def test_the_form_and_a_cromwell_inputs_file_both_serve_as_conf(airflow):
    check_the_form_and_a_cromwell_inputs_file_both_serve_as_conf(airflow)


def test_options_force_steps_and_label_the_jobs(airflow, places):
    assert airflow.trigger("greet", {"name": "Cy"}).outputs
    forced = airflow.trigger("greet", {"name": "Cy", "wf:force": ["say"], "wf:project": "apollo"})
    fresh = airflow.trigger("greet", {"name": "Cy", "wf:reuse": False})
    misspelt = airflow.trigger("greet", {"name": "Cy", "wf:sight": "local"})
    assert "say" in forced.wait().tasks_in("success") & fresh.wait().tasks_in("success")
    header = (places["local"].work_dir / "runs" / forced.xcom("reuse", "run")["id"] / "run.json").read_text()
    assert '"project":"apollo"' in header
    assert "did you mean `wf:site`" in misspelt.wait().log("reuse")


def test_a_secret_comes_from_a_variable_and_is_kept_nowhere(airflow):
    check_a_secret_comes_from_a_variable_and_is_kept_nowhere(airflow)


def test_a_task_group_is_fed_by_tasks_and_feeds_others(airflow):
    check_a_task_group_is_fed_by_tasks_and_feeds_others(airflow)


def test_the_sensor_alone_gives_a_cached_result_and_computes_none(airflow):
    assert airflow.trigger("sensing", {"name": "Di"}).wait().tasks_in("skipped") == {"cached"}
    outputs = airflow.trigger("greet", {"name": "Di"}).outputs
    assert airflow.trigger("sensing", {"name": "Di"}).wait().xcom("cached") == {"greet.said": outputs["said"]}


def test_up_listens_on_loopback_only_and_wants_a_login(airflow):
    sockets = [one for process in airflow.processes() for one in _sockets(process) if one.status == "LISTEN"]
    assert {tuple(one.laddr) for one in sockets} == {("127.0.0.1", airflow.port)}
    assert httpx.get(f"{airflow.api.url}/api/v2/dags", trust_env=False).status_code == 401
    assert access_file(airflow.home).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("home", "message"), [("home", "already running"), ("other", "Choose another with --port")])
def test_a_second_up_is_refused(airflow, home, message):
    command = [COMMAND, "up", "--dags", airflow.dags, "--port", str(airflow.port)]
    environment = airflow.environment | {"AIRFLOW_WF_HOME": str(airflow.folder / home)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ended.returncode, message in ended.stderr) == (1, True)
    assert access_file(airflow.home).exists()


def _sockets(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_another_dag_may_end_its_tasks_in_the_triggerer(airflow):
    airflow.write(
        "ends_in_triggerer.py",
        """
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.sdk import DAG

with DAG("ends_in_triggerer"):
    DateTimeSensorAsync(task_id="wait", target_time="2000-01-01T00:00:00+00:00", end_from_trigger=True)
""",
    )
    assert airflow.trigger("ends_in_triggerer").wait().state == "success"
