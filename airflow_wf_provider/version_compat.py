"""What differs between the versions of Airflow that we support, and the little that we use of its internals."""

import functools
import importlib
import sys
import traceback
from pathlib import Path
from typing import Any

import airflow

AIRFLOW_VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
# Before 3.3 a trigger is not told that its task was cleared or marked failed, so its jobs would run on.
CAN_DEFER = AIRFLOW_VERSION >= (3, 3)
# Before 3.2 the scheduler heeds the date for which a task is rescheduled only if these fields call it a sensor.
RESCHEDULING_FIELDS = frozenset({"reschedule", "_is_sensor"} if AIRFLOW_VERSION < (3, 2) else ())
# What each worker of 3.4 would import for its first task.
_RUNTIME = ("airflow.sdk.execution_time.supervisor", "airflow.sdk.execution_time.task_runner")
WORKER_MODULES = _RUNTIME if AIRFLOW_VERSION >= (3, 4) else ()


def _moved(name: str, since: tuple[int, int], old: str, new: str) -> Any:
    return getattr(importlib.import_module(new if since <= AIRFLOW_VERSION else old), name)


def exception(name: str) -> Any:
    """One of the exceptions by which a task tells Airflow how it ended."""
    return _moved(name, (3, 2), "airflow.exceptions", "airflow.sdk.exceptions")


def mask_secret(text: str) -> None:
    _moved("mask_secret", (3, 1), "airflow.sdk.execution_time.secrets_masker", "airflow.sdk.log")(text)


def connection(conn_id: str) -> Any:
    """Raises AirflowNotFoundException."""
    if _sdk_is_stranded():
        return importlib.import_module("airflow.models").Connection.get_connection_from_secrets(conn_id)
    return importlib.import_module("airflow.sdk").Connection.get(conn_id)


def variable(name: str) -> str | None:
    module = importlib.import_module("airflow.models" if _sdk_is_stranded() else "airflow.sdk")
    value: str | None = module.Variable.get(name, None)
    return value


def _sdk_is_stranded() -> bool:
    """Before 3.1 it works only in a task, and not in the API server, the scheduler or our command line."""
    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    return AIRFLOW_VERSION < (3, 1) and not hasattr(runner, "SUPERVISOR_COMMS")


def _find_files() -> Any:
    return _moved("find_path_from_directory", (3, 2), "airflow.utils.file", "airflow._shared.module_loading")


def _ignore_syntax() -> str:
    from airflow.configuration import conf

    return str(conf.get("core", "dag_ignore_file_syntax", fallback="glob"))


def visibility_timeout() -> float | None:
    """The seconds after which Celery's broker hands a running task to another worker, if the configuration says."""
    from airflow.configuration import conf

    return float(conf.get("celery_broker_transport_options", "visibility_timeout", fallback="") or 0) or None


def ignore_rule() -> Any:
    """Airflow's class for a line of `.airflowignore`, with `compile(line, top, file)` and `match(path, rules)`."""
    name = "_RegexpIgnoreRule" if _ignore_syntax() == "regexp" else "_GlobIgnoreRule"
    return getattr(sys.modules[_find_files().__module__], name)


def objection_to_folder(folder: Path) -> str:
    """Why Airflow's own search for DAG files fails there; empty if it does not."""
    try:
        list(_find_files()(folder, ".airflowignore", _ignore_syntax()))
    except (RuntimeError, OSError, ValueError) as error:
        return str(error)
    return ""


def show_as_code(dag: Any, path: Path) -> None:
    """Makes it the file of the DAG's Code tab. Airflow must have set `fileloc` already."""
    if AIRFLOW_VERSION >= (3, 4):
        _shown_files()[dag.fileloc, dag.dag_id] = path
    dag.fileloc = str(path)


@functools.cache
def _shown_files() -> dict[tuple[str, str | None], Path]:
    """From 3.4 Airflow asks the Python file's importer for the code, and only its configuration can name another."""
    from airflow.sdk.importers.base import DagSourceCode
    from airflow.sdk.importers.python_importer import PythonDagImporter

    files: dict[tuple[str, str | None], Path] = {}
    original = PythonDagImporter.get_source_code

    def get_source_code(self: Any, definition: Any, dag_id: str | None = None) -> Any:
        if path := files.get((repr(definition), dag_id)):
            return DagSourceCode(path.read_text(), "yaml" if path.suffix == ".cwl" else "text")
        return original(self, definition, dag_id)

    PythonDagImporter.get_source_code = get_source_code  # type: ignore[method-assign]
    return files


def triggering_user(dag_run: Any) -> str:
    """Known since 3.1."""
    return getattr(dag_run, "triggering_user_name", None) or ""


def is_asking_airflow() -> bool:
    """Whether this thread is in the middle of an exchange with the task's supervisor."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "airflow.sdk.execution_time.comms" in modules


def was_only_reassigned(trigger: Any) -> bool:
    """Before 3.4, a triggerer that misses its heartbeats calls `on_kill` of the triggers that others took over."""
    return AIRFLOW_VERSION < (3, 4) and "deferred" in _states_behind(trigger)


def was_cleared_unheard(trigger: Any) -> bool:
    """Before 3.4, a cleared task keeps its trigger until its next try is scheduled, which may be never."""
    return AIRFLOW_VERSION < (3, 4) and None in _states_behind(trigger)


def _states_behind(trigger: Any) -> list[str | None]:
    """That of its task, if Airflow tells."""
    if not (ti := trigger.task_instance):
        return []
    runtime = importlib.import_module("airflow.sdk.execution_time.task_runner").RuntimeTaskInstance
    try:
        states = runtime.get_task_states(ti.dag_id, map_index=ti.map_index, task_ids=[ti.task_id], run_ids=[ti.run_id])
    except Exception:  # a user's cancel must not be lost over it, nor a wait be cut short
        return []
    return list(states.get(ti.run_id, {}).values())


def trigger_run(dag_id: str, run_id: str, conf: dict[str, Any]) -> None:
    """From a task, create a run unless one has that id. The public way creates one run, and ends the task."""
    message = importlib.import_module("airflow.sdk.execution_time.comms").TriggerDagRun
    runner = importlib.import_module("airflow.sdk.execution_time.task_runner")
    runner.SUPERVISOR_COMMS.send(message(dag_id=dag_id, run_id=run_id, conf=conf))


def forgo_retries(task_instance: Any) -> None:
    """The public way, AirflowFailException, buries its message under a traceback."""
    task_instance._ti_context_from_server.should_retry = False
