"""A workflow as a DAG of its own."""

import contextlib
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, get_parsing_context
from airflow.sdk.definitions.param import ParamsDict

from airflow_wf_provider import version_compat
from airflow_wf_provider.graph.companions import companions_of
from airflow_wf_provider.graph.params import lacking_inputs, params_of
from airflow_wf_provider.graph.tasks import add_tasks
from airflow_wf_provider.languages.loading import read_document
from airflow_wf_provider.model.errors import WorkflowError
from airflow_wf_provider.operators.notices import make_notifier
from airflow_wf_provider.operators.source import Source
from airflow_wf_provider.settings.runtime_keys import warnings_of

BROKEN = "broken"
MAX_DESCRIPTION = 500


class WorkflowDag(DAG):
    source: Source
    companions: list[DAG]

    def validate(self) -> None:
        """Show the workflow in the Code tab. Airflow calls this just after it has set `fileloc` to the loader."""
        super().validate()  # type: ignore[no-untyped-call]
        if _is_showable(self.source.path):
            version_compat.show_as_code(self, self.source.path)


class RefusedDag(DAG):
    """An import error without a traceback. Airflow leaves that out only for a DAG that fails its validation."""

    def __init__(self, problem: str) -> None:
        super().__init__(dag_id=BROKEN, auto_register=False)
        self._problem = problem

    def validate(self) -> None:
        raise WorkflowError(self._problem)


def build_dag(source: Source) -> WorkflowDag:
    workflow, settings = source.workflow, source.settings
    if settings.schedule and (lacking := lacking_inputs(source)):
        names = ", ".join(f"`{one.name}`" for one in lacking)
        raise WorkflowError(f"It has a schedule, so {source.path.stem}.inputs.json must give {names}")
    for notifier in settings.on_failure:  # a mistake shows now, and not at night
        make_notifier(notifier, is_worded=True)
    for notifier in settings.on_success:
        make_notifier(notifier)
    summary = source.problem or workflow.doc.strip().partition("\n")[0]
    limits: dict[str, Any] = {"max_active_runs": settings.max_active_runs} if settings.max_active_runs else {}
    dag = WorkflowDag(
        dag_id=source.name,
        description=summary[:MAX_DESCRIPTION] or None,
        schedule=settings.schedule,
        catchup=False,
        tags={tag for tag in (workflow.language, *settings.tags, source.problem and BROKEN) if tag},
        auto_register=False,
        **limits,
    )
    dag.source, dag.companions = source, companions_of(source)
    # Airflow takes docs that end in ".md" for the name of a file.
    dag.doc_md = f"{_docs(source)}\n"
    running = get_parsing_context()
    add_tasks(source, dag, dag.task_group, running.task_id if running.dag_id == dag.dag_id else None)
    dag.params = ParamsDict(params_of(source))  # only now, or each task would be serialized with a copy
    dag.validate()
    return dag


def _docs(source: Source) -> str:
    def verbatim(title: str, text: str) -> str:
        return "\n".join([f"### {title}", "", *(f"    {line}" for line in text.splitlines())]) if text else ""

    warnings = "\n".join(map(str, warnings_of(source.workflow, source.config)))
    parts = verbatim("This workflow cannot run", source.problem), source.workflow.doc, verbatim("Warnings", warnings)
    return "\n\n".join(filter(None, parts)) or f"Runs `{source.path.name}`."


def _is_showable(path: Path) -> bool:
    """Whether Airflow can store this file's text. One that it cannot would fail all the loader's DAGs."""
    with contextlib.suppress(OSError, ValueError):
        return "\0" not in read_document(path).decode()
    return False
