"""Running a workflow's tasks in this process: the same tasks, in the same order, as a scheduler would."""

import concurrent.futures as futures
import contextlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from airflow_wf_provider.cli.memory import Leftovers
from airflow_wf_provider.engine import tasks
from airflow_wf_provider.engine.execute.cancel import cancel, note_cancelled
from airflow_wf_provider.engine.execute.waiting import TaskTry
from airflow_wf_provider.engine.plan.evaluation import Lane
from airflow_wf_provider.engine.plan.layout import OUTPUTS, REUSE, Task, lay_out
from airflow_wf_provider.engine.record.endings import Ending, note_ending
from airflow_wf_provider.engine.run import Context
from airflow_wf_provider.model.errors import StepError, UnreachableError, WorkflowError

MAX_ACTIVE_TASKS = 64
Instance = tuple[str, int]  # a task, and its lane or -1


class Driver:
    def __init__(
        self, context: Context, site: str, run_id: str, on_error: Callable[[str], None] = lambda _: None
    ) -> None:
        """`on_error` hears of each task that fails, while the others go on."""
        self._context, self._site, self._run_id, self._on_error = context, site, run_id, on_error
        self._lanes: dict[str, list[Lane]] = {}
        self._started: set[Instance] = set()
        self._done: set[Instance] = set()
        self._leftovers = Leftovers(context)
        self.errors: list[WorkflowError] = []  # of the steps

    def run(self) -> dict[str, Any]:
        """Run all tasks. After a failure, all that does not depend on it still finishes. Ctrl-C ends the run's jobs."""
        try:
            self._started.add((REUSE, -1))
            skipped = tasks.begin(self._context, self._task_try((REUSE, -1)))
            (workflow,) = self._context.workflows.values()
            self._layout = lay_out(workflow)
            self._done = {(task_id, -1) for task_id in (REUSE, *skipped)}
            self._run_steps()
            self._started.add((OUTPUTS, -1))
            return tasks.finish(self._context, self._task_try((OUTPUTS, -1)))
        except BaseException as error:
            for instance in self._started - self._done:
                with contextlib.suppress(WorkflowError):
                    cancel(self._context.site_pool, self._task_try(instance))
            if (REUSE, -1) in self._done and not isinstance(error, UnreachableError):
                with contextlib.suppress(WorkflowError):
                    self._note_ending(error)
            raise

    def _note_ending(self, error: BaseException) -> None:
        site_pool = self._context.site_pool
        if isinstance(error, KeyboardInterrupt):
            user = self._context.request.labels.get("user") or "its user"
            note_cancelled(site_pool, self._site, self._run_id, Ending("cancelled", f"{user}, who interrupted it"))
        else:
            text = str(error) if isinstance(error, WorkflowError) else f"The command crashed: {type(error).__name__}"
            note_ending(site_pool.store(self._site), self._run_id, Ending("failed", text))

    def _run_steps(self) -> None:
        running, candidates = dict[futures.Future[None], Instance](), list(self._layout.values())
        following = defaultdict[str, list[Task]](list)
        for task in candidates:
            for parent in {*task.upstream, task.planner}:
                following[parent].append(task)
        with futures.ThreadPoolExecutor(MAX_ACTIVE_TASKS) as pool:
            try:
                while True:
                    if not running:
                        self._leftovers.free()
                    for instance in self._ready(candidates):
                        self._started.add(instance)
                        running[pool.submit(self._execute, instance)] = instance
                    if not running:
                        break
                    candidates = []
                    for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                        instance = running.pop(future)
                        try:
                            future.result()
                            self._done.add(instance)
                            candidates += following[instance[0]]
                        except WorkflowError as error:
                            self.errors.append(error)
                            self._on_error(str(error))
            except BaseException:
                self._context.stop.set()
                pool.shutdown(cancel_futures=True)
                raise
        if self.errors:
            raise StepError("\n".join(dict.fromkeys(map(str, self.errors))))

    def _ready(self, candidates: list[Task]) -> list[Instance]:
        return [
            instance
            for task in {task.id: task for task in candidates}.values()
            if task.kind in ("lanes", "step")
            for instance in self._instances(task)
            if instance not in self._started
            and instance not in self._done
            and all(self._is_done(self._layout[parent], task, instance[1]) for parent in task.upstream)
        ]

    def _instances(self, task: Task) -> list[Instance]:
        return [(task.id, lane.number) for lane in self._lanes.get(task.planner, [])] or [(task.id, -1)]

    def _is_done(self, parent: Task, child: Task, lane: int) -> bool:
        if parent.planner and parent.planner == child.planner:
            return (parent.id, lane) in self._done
        return self._done.issuperset(self._instances(parent))

    def _execute(self, instance: Instance) -> None:
        task, task_try = self._layout[instance[0]], self._task_try(instance)
        if task.kind == "lanes":
            self._lanes[task.id] = tasks.plan_lanes(self._context, task_try)
        else:
            tasks.run_step(self._context, task_try, self._lanes[task.planner][task_try.lane] if task.planner else None)

    def _task_try(self, instance: Instance) -> TaskTry:
        return TaskTry(self._site, self._run_id, *instance)
