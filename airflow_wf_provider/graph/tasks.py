"""A workflow's layout as Airflow's tasks and groups."""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, TaskGroup, task_group

from airflow_wf_provider.engine.plan.layout import Task, lay_out
from airflow_wf_provider.model.workflow import Step
from airflow_wf_provider.operators.base import WorkflowTask
from airflow_wf_provider.operators.lanes import LanesOperator
from airflow_wf_provider.operators.outputs import OutputsOperator
from airflow_wf_provider.operators.source import Source
from airflow_wf_provider.operators.step import StepMixin, StepOperator
from airflow_wf_provider.sensors.reuse import ReuseSensor
from airflow_wf_provider.settings.kubernetes import KubernetesSettings

RETRY_DELAY = timedelta(seconds=10)


def add_tasks(source: Source, dag: DAG, root: TaskGroup, around: str | None = None) -> dict[str, WorkflowTask]:
    """Create a workflow's operators, and return them by their ids in the layout.

    A worker builds the DAG anew for each task. With that task as `around`, only what it needs is built.
    """
    return _Builder(source, dag, root).build(around)


class _Builder:
    def __init__(self, source: Source, dag: DAG, root: TaskGroup) -> None:
        self._source, self._dag, self._root = source, dag, root
        self._prefix = _id_in(root, "")
        self._layout = lay_out(source.workflow)
        self._operators: dict[str, WorkflowTask] = {}
        self._groups: dict[tuple[str, ...], TaskGroup] = {}
        settings, inherited = source.settings, dag.default_args | root.default_args
        timeout = timedelta(minutes=settings.timeout_minutes) if settings.timeout_minutes else None
        own = {"retries": settings.retries, "retry_delay": RETRY_DELAY, "execution_timeout": timeout}
        own |= {"owner": settings.owner, "pool": settings.pool}
        self._shared = {name: value for name, value in own.items() if value is not None and name not in inherited}

    def build(self, around: str | None) -> dict[str, WorkflowTask]:
        for task in self._needed_by(self._layout.get(around or "")):
            self._operators[task.id] = operator = self._operator(task)
            operator.set_upstream([self._operators[parent] for parent in task.upstream if parent in self._operators])
        return self._operators

    def _needed_by(self, own: Task | None) -> list[Task]:
        """Its neighbours, which listeners may name. On Kubernetes, any task's pod template may count in its keys."""
        tasks = list(self._layout.values())
        if own is None or own.kind == "reuse" or any(map(self._is_on_kubernetes, self._source.workflow.steps)):
            return tasks
        near = {own.id, *own.upstream, *(task.id for task in tasks if own.id in task.upstream)}
        near |= {self._layout[task_id].planner for task_id in near}
        return [task for task in tasks if task.id in near]

    def _operator(self, task: Task) -> WorkflowTask:
        group = self._group(task)
        arguments: dict[str, Any] = self._shared | {"dag": self._dag, "task_group": group, "prefix": self._prefix}
        arguments["task_id"] = task.id if group is self._root else self._prefix + task.id
        if group is not self._root:
            arguments["task_display_name"] = task.id.rpartition(".")[2]
        if task.kind == "reuse":
            return ReuseSensor(workflow=self._source, **arguments)
        arguments |= {"source": self._source, "trigger_rule": "none_failed"}
        if task.step is None:
            return (LanesOperator if task.kind == "lanes" else OutputsOperator)(**arguments)
        if pools := [one.pool for one in self._source.settings.overrides(task.step.name) if one.pool]:
            arguments["pool"] = pools[-1]
        return self._step_class(task.step)(planner=task.planner, doc_md=task.step.doc or None, **arguments)

    def _is_on_kubernetes(self, step: Step) -> bool:
        settings = self._source.settings
        return isinstance(self._source.config.site(settings.site_of(step.name) or settings.site)[1], KubernetesSettings)

    def _step_class(self, step: Step) -> type[StepMixin]:
        if self._is_on_kubernetes(step):
            from airflow_wf_provider.operators.kubernetes import KubernetesStepOperator

            return KubernetesStepOperator
        return StepOperator

    def _group(self, task: Task) -> TaskGroup:
        """The task's group: one for each sub-workflow around it, and a mapped one where its lanes begin."""
        levels = [(name, "") for name in task.id.split(".")[:-1]]
        if task.planner and task.scatter:
            depth, label = len(task.scatter.path), task.scatter.label or "scatter"
            is_scattered_call = levels[depth : depth + 1] == [(label, "")]
            levels[depth : depth + is_scattered_call] = [(label, task.planner)]
        group, place = self._root, tuple[str, ...]()
        for name, planner in levels:
            place = (*place, name, planner)
            if place not in self._groups:
                self._groups[place] = self._new_group(group, name, planner)
            group = self._groups[place]
        return group

    def _new_group(self, parent: TaskGroup, name: str, planner: str) -> TaskGroup:
        # The layout's ids already hold their groups' names, so groups add no prefix and need ids of their own.
        group_id = name if parent is self._root else f"{parent.group_id}__{name}".replace(".", "__")
        while group_id in self._layout or _id_in(parent, group_id) in parent.used_group_ids:
            group_id += "_"
        arguments: dict[str, Any] = {"group_id": group_id, "group_display_name": name, "prefix_group_id": False}
        arguments |= {"dag": self._dag, "parent_group": parent}
        if not planner:
            return TaskGroup(**arguments)
        mapped = task_group(**arguments)(lambda lane: None).expand(lane=self._operators[planner].output)
        assert isinstance(mapped, TaskGroup)
        return mapped


def _id_in(group: TaskGroup, name: str) -> str:
    return str(group.child_id(name))
