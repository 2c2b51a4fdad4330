"""What a task waits for, kept on the site so that a trigger can watch it and anyone can cancel it."""

import contextlib
import logging
import time
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from airflow_wf_provider.cache.claims import Waiter
from airflow_wf_provider.engine.execute import space
from airflow_wf_provider.engine.execute.stalls import StallDetector
from airflow_wf_provider.engine.record.attempts import AttemptRecord, documents_of, recorded_attempts
from airflow_wf_provider.engine.site_pool import SitePool
from airflow_wf_provider.model.attempt import Attempt, Manifest
from airflow_wf_provider.model.errors import SiteError, WorkflowError
from airflow_wf_provider.model.values import fingerprint
from airflow_wf_provider.sites.interface import Site
from airflow_wf_provider.storage.interface import Storage, encode

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 30
OTHER_SITES_SECONDS = 3600
FOLLOWED_JOBS = 4
TOLD_FAILURES = 10
FOLLOW_SECONDS, LONGEST_FOLLOW_SECONDS = 2.0, 30.0  # the second while no job has a log yet
FOLLOW_BYTES = 16 * 2**10  # at a time, for each stream


class TaskTry(Struct, frozen=True):
    """One try of one task of one run. It is small and holds no secret, so a trigger can carry it."""

    site: str  # where the run's record is
    run: str
    task: str
    lane: int = -1
    number: int = 1

    @property
    def key(self) -> str:
        return fingerprint([self.run, self.task, self.lane])[:24]


class Waiting(Struct, frozen=True):
    site: str
    attempts: list[Attempt]
    retries: bool = False  # whether a plain failure is tried again
    secret: bool = False  # the jobs' logs may hold secrets
    need: space.SpaceEstimate | None = None  # if more jobs wait for disk space
    stuck_seconds: float | None = None
    wake_after: int = 0  # if this many succeed, it has something to decide about the others
    version: int = 1

    @property
    def is_for_jobs(self) -> bool:
        """Whether it is for a step's jobs. The wait for a system job stays on record after its task has succeeded."""
        return bool(self.need and not self.attempts) or any(not attempt.system_job for attempt in self.attempts)


def stall_detector_at(site: Site, task_try: TaskTry, seconds: float | None) -> StallDetector | None:
    return StallDetector(site, task_try.run, task_try.task, task_try.number, seconds) if seconds else None


def waiter_at(site: Site, task_try: TaskTry) -> Waiter:
    return waiter_of(site, task_try.run, task_try.key, task_try.number)


def waiter_of(site: Site, run: str, key: str, number: int) -> Waiter:
    return Waiter(key, number, site.store.state("runs", run, "alive", key))


def waiting_folder(store: Storage, run: str, *below: str) -> str:
    return store.state("runs", run, "waiting", *below)


def note_waiting(site_pool: SitePool, task_try: TaskTry, waiting: Waiting, new: Sequence[AttemptRecord]) -> None:
    """Also adds the `new` attempts to the run's record, where they outlast the wait."""
    store = site_pool[task_try.site].store
    path = waiting_folder(store, task_try.run, task_try.key, str(task_try.number))
    store.write({path: encode(waiting)} | documents_of(store, task_try.run, task_try.key, new))


def noted_waiting(site_pool: SitePool, task_try: TaskTry) -> Waiting:
    """What this try last waited for."""
    store = site_pool[task_try.site].store
    path = waiting_folder(store, task_try.run, task_try.key, str(task_try.number))
    return store.load([path], Waiting)[0] or Waiting(task_try.site, [])


def note_site(site_pool: SitePool, task_try: TaskTry, site: str) -> None:
    """Record that the run has files on another site than its own."""
    if site != task_try.site:
        store = site_pool.store(task_try.site)
        store.create({store.state("runs", task_try.run, "sites", fingerprint(site)[:32]): {"name": site}})


def _renew_on_other_sites(site_pool: SitePool, task_try: TaskTry) -> None:
    """Write the run's heartbeat on its other sites, or their clean-up would take its files after a day."""
    store = site_pool.store(task_try.site)
    folder = store.state("runs", task_try.run, "sites")
    marks = [f"{folder}/{name}/name" for name in store.listing([folder])[0]]
    for mark, site, age in zip(marks, store.read(marks), store.ages(marks), strict=True):
        if site and (age or 0) > OTHER_SITES_SECONDS:
            store.write({mark: site})
            with contextlib.suppress(WorkflowError):  # a site that is down must not fail a step that runs elsewhere
                site_pool.store(site).write({waiter_at(site_pool[site], task_try).heartbeat: ""})


class JobWatch:
    """Polls a task's attempts, shows that the task is alive, and copies the first few jobs' logs to its own."""

    def __init__(
        self, site_pool: SitePool, site: str, task_try: TaskTry, secret: bool, logger: logging.Logger = log
    ) -> None:
        self._site_pool, self._site, self._task_try = site_pool, site_pool[site], task_try
        self._secret, self._log = secret, logger
        self._beaten, self._followed = -float("inf"), time.monotonic()
        self._found_log = self._followed
        self._offsets_path = self._site.store.state("runs", task_try.run, "logged", f"{task_try.key}-{task_try.number}")
        self._has_logged = False

    def poll(self, attempts: Sequence[Attempt]) -> set[str]:
        self.beat()
        ended = self._site_pool.poll(self._site, attempts)
        if not self._secret and self._log.isEnabledFor(logging.INFO):
            gap = min(LONGEST_FOLLOW_SECONDS, max(FOLLOW_SECONDS, (self._followed - self._found_log) / 2))
            due = time.monotonic() - self._followed > gap
            self._follow([at for at in attempts[:FOLLOWED_JOBS] if not at.system_job and (due or at.folder in ended)])
        return ended

    def beat(self) -> None:
        if time.monotonic() - self._beaten > HEARTBEAT_SECONDS:
            self._site.store.write({waiter_at(self._site, self._task_try).heartbeat: ""})
            with contextlib.suppress(SiteError):  # its jobs go on while the run's own site is down
                if (home := self._site_pool[self._task_try.site]) is not self._site:
                    home.store.write({waiter_at(home, self._task_try).heartbeat: ""})
                _renew_on_other_sites(self._site_pool, self._task_try)
            self._beaten = time.monotonic()

    def hand_over(self) -> None:
        """Record how much of each log was copied, so that the next watch of this try repeats no line."""
        if self._has_logged:
            with contextlib.suppress(SiteError):  # a full disk must not end the wait
                self._site.store.write({self._offsets_path: encode(self._offsets)})

    @cached_property
    def _offsets(self) -> dict[str, int]:
        return self._site.store.load([self._offsets_path], dict[str, int])[0] or {}

    def _follow(self, attempts: list[Attempt]) -> None:
        # Tools stream their data through stdout, so only stderr is a log.
        paths = [f"{attempt.folder}/log/stderr" for attempt in attempts]
        chunks = self._site.store.fetch((path, self._offsets.get(path, 0), FOLLOW_BYTES) for path in paths)
        for attempt, path, chunk in zip(attempts, paths, chunks, strict=True):
            self._followed = time.monotonic()
            self._found_log = self._followed if chunk else self._found_log
            data = chunk[0] if chunk else b""
            data = data[: data.rfind(b"\n") + 1] or data
            self._offsets[path] = self._offsets.get(path, 0) + len(data)
            for line in data.decode(errors="replace").splitlines():
                self._has_logged = True
                self._log.info("[%s] %s", f"{attempt.step} {attempt.shard}".strip(), line)


class Poller:
    """Polls the jobs of a deferred task, for its trigger."""

    def __init__(self, site_pool: SitePool, task_try: TaskTry, logger: logging.Logger = log) -> None:
        self._waiting = noted_waiting(site_pool, task_try)
        self._site = site_pool[self._waiting.site]
        self._watch = JobWatch(site_pool, self._waiting.site, task_try, self._waiting.secret, logger)
        # The task has dealt with these failures, so they must not wake it again.
        recorded = recorded_attempts(site_pool.store(task_try.site), task_try.run, task_try.key)
        failed = {one.folder for one in recorded if one.end and not one.end.succeeded}
        self._attempts = [attempt for attempt in self._waiting.attempts if attempt.folder not in failed]
        self._wakes_on_failure = self._waiting.retries or len(self._attempts) == len(self._waiting.attempts)
        self._log, self._failures = logger, 0
        self._successes = 0
        self.just_ended = 0  # how many jobs the last poll found ended
        self._stall_detector = stall_detector_at(self._site, task_try, self._waiting.stuck_seconds)

    def is_over(self) -> bool:
        """Whether the task has work again: its jobs have ended, have room or are stuck, or a failure is news."""
        if is_over := self._has_work():
            self._watch.hand_over()
        return is_over

    def _has_work(self) -> bool:
        need, verdict = self._waiting.need, space.Verdict()
        if need:
            verdict = space.ask(self._site, need)
            if verdict.give_way or not verdict.why:
                return True
        if self._stall_detector and self._stall_detector.cause(self._attempts, verdict):
            return True
        ended = self._watch.poll(self._attempts) if self._attempts else set()
        over = [attempt for attempt in self._attempts if attempt.folder in ended]
        self._attempts = [attempt for attempt in self._attempts if attempt.folder not in ended]
        self.just_ended = len(over)
        manifests = self._site.store.load((f"{attempt.folder}/end.json" for attempt in over), Manifest)
        for attempt, end in zip(over, manifests, strict=True):
            if end and end.cause == "exited" and end.work is None and self._attempts and self._failures < TOLD_FAILURES:
                self._failures += 1
                said = "Step `%s` shard %s failed with exit code %s, and the others go on. Its logs are in %s/log."
                self._log.error(said, attempt.step, attempt.shard, end.exit_code, attempt.folder)
        self._successes += sum(end is not None and end.work is not None for end in manifests)
        if 0 < self._waiting.wake_after <= self._successes:
            return True
        return not (self._attempts or need) or any(
            end is None or end.cause != "exited" or (self._wakes_on_failure and end.work is None) for end in manifests
        )
