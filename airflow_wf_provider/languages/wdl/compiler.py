"""A WDL file as a Workflow."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from airflow_wf_provider.languages.pins import Pins
from airflow_wf_provider.languages.wdl import runtime
from airflow_wf_provider.languages.wdl.documents import Documents
from airflow_wf_provider.languages.wdl.encoding import constant_of
from airflow_wf_provider.languages.wdl.form import description
from airflow_wf_provider.languages.wdl.lowering import Lowering
from airflow_wf_provider.languages.wdl.syntax import tree
from airflow_wf_provider.languages.wdl.versions import follows_cromwell
from airflow_wf_provider.model.errors import DocumentError, NoEntryPointError, Problem, UnsupportedError, suggestion
from airflow_wf_provider.model.workflow import Workflow

# The last file that was parsed for one of its tasks. It is kept because `test` compiles each of them.
_last: dict[tuple[Path, Path], tuple[Documents, tree.Document]] = {}


def compile_workflow(path: Path, fragment: str = "") -> Workflow:
    documents, document = _load(path, keep=bool(fragment))
    target = _entry_point(document, fragment)
    folder = os.path.dirname(document.path)
    lowering = Lowering(folder)
    try:
        outputs = lowering.tool(target) if isinstance(target, tree.Task) else lowering.workflow(target)
        program = lowering.program(target)
    except RecursionError:
        raise DocumentError(Problem("expressions or blocks are nested too deeply", str(path))) from None
    return Workflow(
        name=target.name,
        language="wdl",
        inputs=tuple(sorted(lowering.inputs, key=lambda each: each.advanced)),
        checks=lowering.unread(outputs.values()),
        nodes=lowering.nodes(),
        outputs=outputs,
        sources={os.path.relpath(source, folder): digest for source, digest in documents.digests.items()},
        absent=tuple(sorted(os.path.relpath(path, folder) for path in documents.absent)),
        program=program,
        doc=description(target.meta),
        warnings=_runtime_warnings(lowering.tasks.values()),
        unknown_keys=_unknown_keys(lowering.tasks.values()),
    )


def _load(path: Path, keep: bool) -> tuple[Documents, tree.Document]:
    pins = Pins(path)
    if (known := _last.get(key := (path.absolute(), pins.folder))) and known[0].is_current():
        return known
    documents = Documents(pins)
    loaded = documents, documents.load(path)
    _last.clear()
    if keep:
        _last[key] = loaded
    return loaded


def _entry_point(document: tree.Document, fragment: str) -> tree.Task | tree.Workflow:
    path = document.path
    named: dict[str, tree.Task | tree.Workflow] = {task.name: task for task in document.tasks}
    if document.workflow:
        named[document.workflow.name] = document.workflow
    if fragment:
        if fragment not in named:
            raise DocumentError(Problem(f"there is no task `{fragment}`{suggestion(fragment, named)}", path))
        return named[fragment]
    if document.workflow or len(document.tasks) == 1:
        return document.workflow or document.tasks[0]
    if named:
        choice = f"{os.path.basename(path)}#{document.tasks[0].name}"
        message = f"there is no workflow, only the tasks {', '.join(named)}; choose one, as in {choice}"
        raise NoEntryPointError(Problem(message, path))
    if document.definitions or document.imports:
        raise NoEntryPointError(Problem("there is no workflow or task, only structs or imports", path))
    raise DocumentError(Problem("there is no workflow, task or struct in this file", path))


def _unknown_keys(tasks: Iterable[tree.Task]) -> dict[str, Problem]:
    """Each where it first appears."""
    warnings: dict[str, Problem] = {}
    for task in tasks:
        for key, expression in task.runtime.items():
            if key not in warnings and not runtime.is_attribute(key) and not runtime.is_without_effect(key):
                message = f"unless the site's `runtime_keys` maps it, ignoring the {runtime.unknown(key)}"
                warnings[key] = expression.position.problem(message)
    return warnings


def _runtime_warnings(tasks: Iterable[tree.Task]) -> tuple[Problem, ...]:
    """One for each constant that its attribute cannot take, where it first appears."""
    warnings: dict[str, Problem] = {}
    for task in tasks:
        for key, expression in task.runtime.items():
            constant = None
            with contextlib.suppress(ValueError, TypeError):
                constant = constant_of(expression)
            try:
                message = runtime.warning(key, constant, follows_cromwell(task.version))
            except runtime.Unsupported as error:
                raise UnsupportedError(expression.position.problem(str(error))) from None
            if message:
                warnings.setdefault(message, expression.position.problem(message))
    return tuple(warnings.values())
