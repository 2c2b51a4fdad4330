"""What all of a workflow's tasks share: its run, its sites, and how to end."""

from __future__ import annotations

import contextlib
import functools
import logging
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from airflow.sdk import BaseOperator, Context

from airflow_wf_provider import version_compat
from airflow_wf_provider.engine.plan.layout import REUSE, lay_out
from airflow_wf_provider.model import time_slice
from airflow_wf_provider.model.batch import VERSION_KEY, batch_of
from airflow_wf_provider.model.errors import LoginNeededError, SiteError, WorkflowError
from airflow_wf_provider.model.values import fingerprint
from airflow_wf_provider.operators import rescheduling
from airflow_wf_provider.operators.notices import notify
from airflow_wf_provider.operators.source import Source
from airflow_wf_provider.settings.config import Config
from airflow_wf_provider.settings.home import home
from airflow_wf_provider.settings.kubernetes import KubernetesSettings

# The engine is imported when a task runs, so that parsing stays quick.
if TYPE_CHECKING:
    from airflow_wf_provider.engine import run as engine
    from airflow_wf_provider.engine.execute.stalls import Alarm
    from airflow_wf_provider.engine.execute.waiting import TaskTry
    from airflow_wf_provider.engine.site_pool import SitePool
    from airflow_wf_provider.settings.site import SiteSettings
    from airflow_wf_provider.sites.interface import Site

log = logging.getLogger(__name__)
RUN_KEY = "run"  # of the XCom in which `reuse` leaves the site and the id of the run's record
_PENDING = ("none", "restarting", "up_for_retry", "up_for_reschedule", "scheduled", "queued")


class TaskFailed(SystemExit):
    """Fails a task with a message. Airflow logs it without a traceback, and hands its text to notifiers."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.code = 1


class _TooEarlyError(WorkflowError):
    pass


class _Terminated(BaseException):
    pass


class WorkflowTask(BaseOperator):
    """The base of a workflow's tasks. `prefix` is what a surrounding task group puts before their ids."""

    _is_working = _is_told_to_stop = _is_resumed = False
    was_stopped = False  # by a user
    _context: Context | None = None  # once it works
    _is_sensor = True

    def __init__(self, *, source: Source, prefix: str = "", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source, self.prefix = source, prefix
        if source.settings.on_failure:
            self.on_failure_callback = [*self.on_failure_callback, _notify_of_failure]

    @property
    def reschedule(self) -> bool:
        """Any of these tasks may be rescheduled, as a sensor is in that mode."""
        return getattr(self, "mode", "reschedule") == "reschedule"

    @classmethod
    def get_serialized_fields(cls) -> frozenset[str]:
        return frozenset(super().get_serialized_fields()) | version_compat.RESCHEDULING_FIELDS  # type: ignore[no-untyped-call]

    def deadline(self, context: Context) -> float | None:
        """When this try times out. Airflow's own `execution_timeout` starts anew each time that a task resumes."""
        if not self.execution_timeout:
            return None
        return rescheduling.start_of_try(context) + self.execution_timeout.total_seconds()

    def open_site(self, name: str, settings: SiteSettings) -> Site:
        """Every site that this task uses is opened here."""
        if isinstance(settings, KubernetesSettings):
            from airflow_wf_provider.hooks.kubernetes import open_kubernetes_site

            return open_kubernetes_site(name, settings, functools.partial(self._template_of, settings))
        from airflow_wf_provider.hooks.sites import open_site

        return open_site(name, settings)

    def job_template(self, settings: KubernetesSettings) -> dict[str, Any]:
        """The pod that this task's arguments describe."""
        return {}

    def _template_of(self, settings: KubernetesSettings, step: str) -> dict[str, Any]:
        """The pod template of a step's own task. It counts in the key, and any task may look the step's jobs up."""
        if self._context is None:
            return self.job_template(settings)
        owners = (task.id for task in lay_out(self.source.workflow).values() if step in (s.name for s in task.runs))
        owner = self.dag.task_dict.get(self.prefix + next(owners, ""))
        if not isinstance(owner, WorkflowTask) or owner.task_id == self.task_id or owner.prefix != self.prefix:
            return self.job_template(settings)
        rendered = owner.prepare_for_execution()
        try:
            rendered.render_template_fields(self._context.copy())
        except Exception as error:  # of Jinja, or of what a template calls
            raise WorkflowError(f"The arguments of the task `{owner.task_id}` cannot be rendered: {error}") from None
        return rendered.job_template(settings)

    def on_kill(self) -> None:
        """Interrupt the task. This handles SIGTERM, so it runs on top of whatever the task is doing."""
        self._is_told_to_stop = True
        if self._is_working and version_compat.is_asking_airflow():
            # Its reply would be left in the socket, and be taken for that of the next question.
            threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGTERM)).start()
        elif self._is_working:
            self._is_working = False
            raise _Terminated

    def task_try(self, context: Context, site_pool: SitePool) -> TaskTry:
        from airflow_wf_provider.engine.execute.waiting import TaskTry

        run, name = self._run(context), self.task_id.removeprefix(self.prefix)
        # `reuse` loses its own XCom when it runs again, and then finds the record by this copy.
        if _lane(context) < 0 and not self._is_resumed:
            context["ti"].xcom_push(RUN_KEY, run)
        self.pin(context, site_pool, run["site"])
        return TaskTry(run["site"], run["id"], name, _lane(context), context["ti"].try_number)

    def pin(self, context: Context, site_pool: SitePool, site: str) -> None:
        """In a run of a batch, makes `source` the version of the workflow that the run is pinned to."""
        from airflow_wf_provider.operators.pinning import pinned

        run_id = context["dag_run"].run_id
        if (batch := batch_of(run_id)) and self.source.arguments is None and not self.source.version:
            self.source = pinned(self.source, site_pool[site].store, run_id, batch)

    def announce_version(self, context: Context) -> None:
        if self.source.version:
            log.info("This run uses version %s of the workflow, as its batch chose", self.source.version)
            context["ti"].xcom_push(VERSION_KEY + self.source.version, True)

    def _run(self, context: Context) -> dict[str, str]:
        """A task behind skipped ones does not wait for `reuse`, whose XCom is gone while it is tried again."""
        reuse, state = f"{self.prefix}{REUSE}", ""
        while not (run := context["ti"].xcom_pull(reuse, key=RUN_KEY, map_indexes=-1)):
            if state == "skipped":
                raise version_compat.exception("AirflowSkipException")(f"`{reuse}` was skipped")
            if state in _PENDING or self._is_told_to_stop:  # it may need this task's slot
                raise _TooEarlyError(f"`{reuse}` is about to be tried again, and this task needs it")
            if state == "running":
                time.sleep(1)
            elif state:
                raise WorkflowError(f"`{reuse}` has not begun this run. Clear the run from `{reuse}` on.")
            state = self.state_of(context, reuse) or "none"
        return dict(run)

    @contextlib.contextmanager
    def working(
        self, context: Context, is_resumed: bool = False, deadline: float | None = None
    ) -> Iterator[tuple[engine.Context, TaskTry]]:
        """Opens the sites, and turns each way in which the work can stop into what Airflow should do."""
        from airflow_wf_provider.engine import run as engine
        from airflow_wf_provider.transport import relay

        task_try, self._is_resumed, self._context = None, is_resumed, context
        may_follow_a_fix = context["ti"].try_number > 1
        with relay.shared_within(_login_scope(context), anew=may_follow_a_fix), self._site_pool() as site_pool:
            try:
                with rescheduling.limited(context, deadline or self.deadline(context)):
                    task_try = self.task_try(context, site_pool)
                    shared = engine.Context(site_pool, self.source.request(context), alarm=self._alarm(context))
                    self._is_working = True
                    try:
                        if self._is_told_to_stop:
                            self.on_kill()
                        if task_try.number > 1 and not is_resumed:
                            self._refresh(shared, task_try)
                            self.announce_version(context)
                        yield shared, task_try
                    finally:
                        self._is_working = False
            except WorkflowError as error:
                if isinstance(error, LoginNeededError) and version_compat.CAN_DEFER and self.source.settings.defer:
                    self._await_login(context, error)
                log.error("%s", error)
                if not self.may_pass(error):
                    version_compat.forgo_retries(context["ti"])
                    self._cancel(None if isinstance(error, SiteError) else task_try, site_pool)
                # The listener may cancel a marked task's jobs before its worker is told to stop.
                self.was_stopped = not self.is_wanted(context)
                if self.was_stopped:
                    log.error("This task has been marked or cleared, and that ends its jobs")
                raise TaskFailed(str(error)) from None
            except version_compat.exception("AirflowTaskTimeout"):
                self._cancel(task_try, is_stopped=True)
                raise
            except (_Terminated, time_slice.TimeSliceOver) as interruption:
                # A worker that shuts down sends the same signal as a user who clears the task.
                if not self.is_wanted(context):
                    self.was_stopped = True
                    self._cancel(task_try, is_stopped=True)
                elif isinstance(interruption, _Terminated):
                    log.warning("The worker is stopping. The jobs go on, and the next try adopts them.")
                else:
                    rescheduling.reschedule()
                raise TaskFailed("The task was terminated") from None

    def _await_login(self, context: Context, error: LoginNeededError) -> None:
        """Defers until somebody has logged in, which uses no retry. The first task to wait tells the notifiers."""
        from airflow_wf_provider.triggers.login import LoginTrigger

        log.warning("%s The jobs go on, and this task waits.", error)
        if self.source.settings.on_failure:
            with contextlib.suppress(FileExistsError):
                _login_notice(error.site).mkdir(parents=True)
                self.notify(context, "stuck", f"{error} The jobs go on, and the tasks wait.")
        sites = msgspec.json.encode(Config(sites=self.source.config.sites)).decode()
        self.defer(trigger=LoginTrigger(error.site, sites), method_name="after_login", kwargs={"site": error.site})

    def after_login(self, context: Context, event: object, site: str) -> Any:
        with contextlib.suppress(FileNotFoundError):
            _login_notice(site).rmdir()
        return self.execute(context)

    def notify(self, context: Context, event: str, cause: str) -> None:
        notify(self.source, context, event, self.task_id.removeprefix(self.prefix), cause)

    def _alarm(self, context: Context) -> Alarm | None:
        from airflow_wf_provider.engine.execute.stalls import Alarm

        settings = self.source.settings
        if not (settings.on_failure and settings.stuck_minutes):
            return None
        return Alarm(60 * settings.stuck_minutes, functools.partial(self.notify, context, "stuck"))

    def _refresh(self, shared: engine.Context, task_try: TaskTry) -> None:
        """Take up fixes once in each try, however often that is rescheduled."""
        from airflow_wf_provider.engine import tasks

        store = shared.site_pool.store(task_try.site)
        mark = store.state("runs", task_try.run, "refreshed", f"{task_try.key}-{task_try.number}")
        if time_slice.is_continued() and store.ages([mark]) != [None]:
            return
        if self.source.problem:
            raise WorkflowError(self.source.problem)
        tasks.refresh(shared, task_try)
        store.write({mark: ""})

    def is_wanted(self, context: Context) -> bool:
        """False once a user has cleared or marked this task."""
        return self.state_of(context, self.task_id, _lane(context)) in ("running", "up_for_retry")

    def may_pass(self, error: WorkflowError) -> bool:
        """Whether another try could do better without anyone's help."""
        return isinstance(error, SiteError | _TooEarlyError)

    def _site_pool(self) -> SitePool:
        from airflow_wf_provider.hooks.sites import site_pool_of

        return site_pool_of(self.source.config, self.open_site)

    def _cancel(self, task_try: TaskTry | None, site_pool: SitePool | None = None, is_stopped: bool = False) -> None:
        """Cancel the task's jobs on a new connection, since an interruption may have cut a request in half."""
        from airflow_wf_provider.engine.execute.cancel import AIRFLOW, cancel

        if task_try:
            try:
                with contextlib.nullcontext(site_pool) if site_pool else self._site_pool() as usable:
                    cancel(usable, task_try, AIRFLOW if is_stopped else "")
            except WorkflowError as error:
                log.warning("Any jobs of this task could not be cancelled: %s", error)

    @staticmethod
    def state_of(context: Context, task_id: str, lane: int = -1) -> str | None:
        ti = context["ti"]
        states = ti.get_task_states(ti.dag_id, map_index=lane, task_ids=[task_id], run_ids=[ti.run_id])
        return next(iter(states.get(ti.run_id, {}).values()), None)


def _notify_of_failure(context: Context) -> None:
    """Tell the notifiers, after the last try. If the worker died, this runs elsewhere and has no exception."""
    task = context["task"]
    assert isinstance(task, WorkflowTask)
    if not task.was_stopped:
        task.notify(context, "failed", str(context.get("exception") or "The task was stopped, or its worker died"))


def _login_scope(context: Context) -> object:
    """What the tasks that share logins have in common, so that no login is older than the run or its batch."""
    run = context["dag_run"]
    batch = not run.clear_number and batch_of(run.run_id)
    return [run.dag_id, batch or [run.run_id, run.clear_number, str(run.start_date)]]


def _login_notice(site: str) -> Path:
    """Exists while the notifiers know that a site's login has expired."""
    return home() / "notices" / fingerprint(site)[:16]


def _lane(context: Context) -> int:
    index = context["ti"].map_index
    return -1 if index is None else index
