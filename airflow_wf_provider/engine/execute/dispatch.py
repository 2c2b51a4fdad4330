"""Taking jobs from their claims to their ends: submit, watch, try again."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Container, Mapping
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from airflow_wf_provider.cache.claims import Claim, ClaimRequest, Claims
from airflow_wf_provider.cache.index import Index
from airflow_wf_provider.cache.key import texts_of
from airflow_wf_provider.engine.execute.heap import OUT_OF_HEAP, with_more_heap
from airflow_wf_provider.engine.execute.retries import ITS_FAULT, allows_duration, next_attempt
from airflow_wf_provider.engine.execute.space import Reservation, Verdict
from airflow_wf_provider.engine.execute.stalls import Alarm
from airflow_wf_provider.engine.execute.waiting import (
    JobWatch,
    TaskTry,
    Waiting,
    note_waiting,
    stall_detector_at,
    waiter_at,
)
from airflow_wf_provider.engine.execute.withdrawal import were_withdrawn, withdraw_queued
from airflow_wf_provider.engine.record.attempts import AttemptRecord, End, documents_of, ends_of
from airflow_wf_provider.engine.record.endings import check_not_cancelled
from airflow_wf_provider.engine.site_pool import SitePool
from airflow_wf_provider.engine.sizing.budget import BudgetError, Spending
from airflow_wf_provider.engine.sizing.sizer import OUTGROWN, Sizer, followed, is_worth_replacing
from airflow_wf_provider.model import time_slice
from airflow_wf_provider.model.attempt import Attempt, Manifest
from airflow_wf_provider.model.errors import SiteError
from airflow_wf_provider.model.job import Job
from airflow_wf_provider.model.values import fingerprint
from airflow_wf_provider.storage.interface import encode
from airflow_wf_provider.storage.job_spec import build_spec

log = logging.getLogger(__name__)

BATCH = 1000
BUDGET_LOOKS = 20  # a deferred step looks at its budget when this part of its jobs has ended
MIN_PAUSE, MAX_PAUSE = 0.02, 5.0
_GONE = Manifest(version=1, cause="lost", detail="its folder was removed")


class StillRunningError(Exception):
    """The task has waited as long as it may. Its jobs go on, and the same call picks them up again."""


class JobRequest(Struct, frozen=True):
    job: Job
    attempt: Attempt  # without its folder
    index: Index | None = None
    rejected: str = ""
    why: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()
    is_replanned: bool = False  # if it fails by its own fault, `on_results` requests another job in its place
    with_memory: Callable[[int], Job] | None = None  # the job as it is planned for another grant of memory
    item: str = ""  # of its shard, for the run's record


class JobResult(Struct, frozen=True):
    claim: Claim
    manifest: Manifest
    succeeded: bool


OnResults: TypeAlias = Callable[[dict[str, JobResult]], dict[str, JobRequest] | None]


class Dispatcher:
    def __init__(
        self,
        site_pool: SitePool,
        task_try: TaskTry,
        site: str,
        stop: threading.Event,
        alarm: Alarm | None = None,
        reservation: Reservation | None = None,
        sizer: Sizer | None = None,
        spending: Spending | None = None,
    ) -> None:
        """Without a `reservation`, jobs start however little disk space is left."""
        self._site_pool, self._task_try, self._stop = site_pool, task_try, stop
        self._site, self._alarm, self._reservation = site_pool[site], alarm, reservation
        self._stall_detector = stall_detector_at(self._site, task_try, alarm.seconds if alarm else None)
        self._waiter = waiter_at(self._site, task_try)
        self._claims = Claims(self._site.store, self._waiter)
        self._secrets: Mapping[str, str] = {}
        self._needed_logs: Container[str] = ()
        self._sizer, self._spending, self._has_sized = sizer, spending, False
        self._over_budget, self._unstarted = "", 0  # why no new job starts, and how many were left out

    def run(
        self,
        requests: dict[str, JobRequest],
        on_results: OnResults,
        secrets: Mapping[str, str] | None = None,
        deadline: float | None = None,
        meanwhile: Callable[[], None] = lambda: None,
        needed_logs: Container[str] = (),
    ) -> None:
        """Run the jobs to their ends. `on_results` gets each key's last attempt, in batches as they end.

        It may return further jobs to run. `meanwhile` is called between polls. `needed_logs` has, once `on_results`
        has returned, the folders of the attempts whose logs must stay files.
        """
        self._secrets, self._needed_logs = secrets or {}, needed_logs
        watch = JobWatch(self._site_pool, self._site.name, self._task_try, bool(secrets))
        watch.beat()
        unclaimed, live, quiet_since = list(requests), dict[str, Claim](), time.monotonic()
        roomless = list[str]()
        self._over_budget = self._spending.objection() if self._spending else ""
        while unclaimed or roomless or live:
            if unclaimed or (roomless and self._has_room()):
                roomless, unclaimed = self._start(roomless + unclaimed, requests, live), []
            polled = time.monotonic()
            folders = watch.poll([claim.attempt for claim in live.values()])
            cost = time.monotonic() - polled
            ended = [key for key, claim in live.items() if claim.attempt.folder in folders]
            for start in range(0, len(ended), BATCH):
                unclaimed += self._conclude(
                    {key: live.pop(key) for key in ended[start : start + BATCH]}, requests, on_results
                )
                quiet_since = time.monotonic()
            if live:
                self._review(live, requests, bool(ended))
            if (live or roomless) and not unclaimed:
                self._check_for_stall(live)
                meanwhile()
                if (defers := deadline is not None and time.monotonic() > deadline) or time_slice.is_over():
                    watch.hand_over()
                    if self._has_sized or self._ends_until_review(live):  # or ended attempts would wake it at once
                        self._note_waiting(live, requests, roomless, [])
                    raise StillRunningError if defers else time_slice.TimeSliceOver
                # Notice an end within a twentieth of the time spent waiting for it, and leave the site mostly alone.
                pause = max(MIN_PAUSE, (time.monotonic() - quiet_since) / 20, min(3 * cost, len(live) / 1000))
                if self._stop.wait(min(pause, MAX_PAUSE)):
                    raise StillRunningError
        if self._unstarted:
            advice = "Raise it and try again; all that has finished is kept"
            raise BudgetError(f"{self._unstarted} job(s) were not started, because {self._over_budget}. {advice}.")

    def _review(self, live: dict[str, Claim], requests: dict[str, JobRequest], has_news: bool) -> None:
        """Take back the queued attempts that the budget no longer covers, or that should now ask for something else."""
        sizer, own = self._sizer, ((key, claim) for key, claim in live.items() if claim.creator == self._waiter)
        if self._over_budget and has_news:
            withdraw_queued(self._site_pool, self._site, [claim.attempt for _, claim in own])
        elif sizer and sizer.wants_review():
            first = ((claim.attempt, self._sized(requests[key])) for key, claim in own if not claim.earlier)
            outdated = [had for had, now in first if is_worth_replacing(had.resources, now.attempt.resources)]
            withdraw_queued(self._site_pool, self._site, outdated)

    def _ends_until_review(self, live: dict[str, Claim]) -> int:
        if self._spending and not self._over_budget:
            return 1 + len(live) // BUDGET_LOOKS
        return self._sizer.ends_until_review() if self._sizer else 0

    def _sized(self, wanted: JobRequest) -> JobRequest:
        if wanted.earlier or not self._sizer:
            return wanted
        attempt, is_heap = self._sizer.first_attempt(wanted.job, wanted.attempt)
        return replace(wanted, attempt=attempt, earlier=(OUT_OF_HEAP,) * is_heap)

    def _has_room(self) -> bool:
        return not self._reservation or self._reservation.has_room()

    def _start(self, keys: list[str], requests: dict[str, JobRequest], live: dict[str, Claim]) -> list[str]:
        """Claim and submit these keys' jobs. Returns those for which there is no disk space yet."""
        claimed = dict[str, Claim]()
        for start in range(0, len(keys), BATCH):
            asked = {key: self._claim_request(self._sized(requests[key])) for key in keys[start : start + BATCH]}
            claimed |= self._claims.claim(asked, lambda: not self._over_budget and self._has_room())
        live |= claimed
        roomless = [key for key in keys if key not in claimed]
        if self._over_budget:
            self._unstarted, roomless = self._unstarted + len(roomless), []
        new = [self._record(claim, requests[key]) for key, claim in claimed.items()]
        home = self._site_pool.store(self._task_try.site)
        with home.pipelined():
            self._note_waiting(live, requests, roomless, new)
            # Only now, since a cancel leaves its mark and then looks for what the run waits for.
            check_not_cancelled(home, self._task_try.run)
        if claimed:
            self._site_pool.submit(self._site, [claim.attempt for claim in claimed.values()])
        return roomless

    def _note_waiting(
        self, live: dict[str, Claim], requests: dict[str, JobRequest], roomless: list[str], new: list[AttemptRecord]
    ) -> None:
        self._has_sized |= any(claim.attempt.sizing for claim in live.values())
        waiting = Waiting(
            self._site.name,
            [claim.attempt for claim in live.values()],
            retries=self._has_sized or any(wanted.job.retries or wanted.is_replanned for wanted in requests.values()),
            secret=bool(self._secrets),
            need=self._reservation.need if self._reservation and roomless else None,
            stuck_seconds=self._alarm.seconds if self._alarm else None,
            wake_after=self._ends_until_review(live),
        )
        note_waiting(self._site_pool, self._task_try, waiting, new)

    def _record(self, claim: Claim, wanted: JobRequest, end: End | None = None) -> AttemptRecord:
        record = AttemptRecord.of(self._site.name, self._task_try.run, claim.attempt, wanted.attempt, end)
        return replace(record, item=wanted.item)

    def _keep_ends(self, ended: list[tuple[Claim, JobRequest, Manifest | None]]) -> None:
        """Add the ends of failed attempts and of system jobs to the run's record. No step's record keeps those."""
        kept = {c.attempt.folder: end for c, _, end in ended if end and (end.work is None or c.attempt.system_job)}
        if kept:
            with contextlib.suppress(SiteError):  # their own folders still have them
                home, ends = self._site_pool.store(self._task_try.site), ends_of(self._site.store, kept)
                records = [self._record(c, w, ends[c.attempt.folder]) for c, w, _ in ended if c.attempt.folder in ends]
                home.write(documents_of(home, self._task_try.run, self._task_try.key, records))

    def _check_for_stall(self, live: dict[str, Claim]) -> None:
        if self._alarm and self._stall_detector:
            attempts = [claim.attempt for claim in live.values()]
            cause = self._stall_detector.cause(attempts, self._reservation.verdict if self._reservation else Verdict())
            if cause and self._stall_detector.is_first():
                log.warning("%s", cause)
                self._alarm.ring(cause)

    def _claim_request(self, wanted: JobRequest) -> ClaimRequest:
        def draft(folder: str) -> tuple[Claim, str]:
            store, site, attempt = self._site.store, self._site, replace(wanted.attempt, folder=folder)
            job = wanted.job
            if OUT_OF_HEAP in wanted.earlier and wanted.with_memory:  # it keeps its key, as after any retry
                job = wanted.with_memory(attempt.resources.memory_mb or 0)
            spec = build_spec(job, attempt, store.layout, site.binds, site.settings.link_inputs)
            used = {name: value for name, value in self._secrets.items() if any(name in t for t in texts_of(job))}
            if used:
                spec["secrets"] = store.state("secrets", fingerprint(folder))
                store.write({spec["secrets"]: encode(used)})
            return Claim(spec["attempt"], self._waiter, wanted.earlier, wanted.why), encode(spec)

        return ClaimRequest(wanted.job, draft, wanted.index, wanted.rejected)

    def _retry_of(self, wanted: JobRequest, claim: Claim, end: Manifest) -> tuple[Attempt, str] | None:
        """The attempt that follows a failed one, and why that one failed."""
        site, job, last = self._site, wanted.job, claim.attempt
        if self._sizer and (attempt := self._sizer.after_shortage(job, last, end)):
            return attempt, OUTGROWN
        if wanted.is_replanned and end.cause in ITS_FAULT:
            return None
        if wanted.with_memory and (attempt := with_more_heap(site, job, wanted.with_memory, last, end)):
            return followed(job, last, attempt, end), OUT_OF_HEAP
        attempt = next_attempt(job, last, end.cause, claim.earlier, site.settings)
        return (followed(job, last, attempt, end), end.cause) if attempt else None

    def _charge(self, claims: dict[str, Claim], manifests: list[Manifest | None]) -> None:
        if self._spending:
            labelled = zip((claim.attempt for claim in claims.values()), manifests, strict=True)
            own = [
                (attempt, end) for attempt, end in labelled if end and attempt.labels.get("id") == self._task_try.run
            ]
            self._spending.add(self._site, own)
            self._over_budget = self._spending.objection()

    def _conclude(self, claims: dict[str, Claim], requests: dict[str, JobRequest], on_results: OnResults) -> list[str]:
        """Pass on the results of attempts that have ended. Returns the keys that get another attempt."""
        settings, final, again = self._site.settings, {}, []
        manifests = self._site.store.load((f"{c.attempt.folder}/end.json" for c in claims.values()), Manifest)
        self._keep_ends([(claims[key], requests[key], end) for key, end in zip(claims, manifests, strict=True)])
        self._charge(claims, manifests)
        withdrawn = were_withdrawn(self._site, zip(claims.values(), manifests, strict=True))
        for (key, claim), found in zip(claims.items(), manifests, strict=True):
            wanted, end, is_mine = requests[key], found or _GONE, claim.creator == self._waiter
            succeeded = end.work is not None and not (wanted.job.fail_on_stderr and end.stderr and end.stderr.size)
            retry = None
            if succeeded and (is_mine or allows_duration(wanted.job, end.ended - end.started, settings)):
                final[key] = JobResult(claim, end, True)
                if self._reservation and is_mine:
                    self._reservation.count(claim.attempt.folder, end)
            elif not is_mine:  # it may have had less memory, or been cancelled by its owner
                requests[key] = replace(wanted, rejected=claim.attempt.folder)
                again.append(key)
            elif claim.attempt.folder in withdrawn:
                kept = replace(wanted, attempt=claim.attempt, earlier=claim.earlier) if claim.earlier else wanted
                requests[key] = replace(kept, rejected=claim.attempt.folder)
                again.append(key)
            elif retry := self._retry_of(wanted, claim, end):
                attempt, cause = retry
                name = f"`{claim.attempt.step}` {claim.attempt.shard}".strip()
                log.warning("Trying %s again after: %s", name, end.detail or cause.replace("_", " "))
                earlier = (*claim.earlier, cause)
                requests[key] = replace(wanted, attempt=attempt, rejected=claim.attempt.folder, earlier=earlier)
                again.append(key)
            else:
                final[key] = JobResult(claim, end, False)
            if self._sizer and is_mine:
                self._sizer.learn(wanted.job, claim, end, retry)
        further = on_results(final) or {}
        requests |= further
        closed = {end.claim.attempt.folder: end for end in final.values() if end.manifest.work is not None}
        self._claims.close({at: not end.succeeded or at in self._needed_logs for at, end in closed.items()})
        return [*again, *further]
