"""What one step does: reuse what it can, run the rest, and publish each verified success."""

import logging
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from airflow_wf_provider.cache.cleanup import files_of
from airflow_wf_provider.cache.history import History, Miss
from airflow_wf_provider.cache.implicit_inputs import ReadSets
from airflow_wf_provider.cache.in_use import IndexInUse
from airflow_wf_provider.cache.index import Entry, Index
from airflow_wf_provider.cache.lookahead import Lookahead
from airflow_wf_provider.engine.data.intermediates import EarlyRemoval, remove_intermediates
from airflow_wf_provider.engine.data.resolver import LostError
from airflow_wf_provider.engine.execute.dispatch import Dispatcher, JobRequest, JobResult, StillRunningError
from airflow_wf_provider.engine.execute.entries import drafts_of
from airflow_wf_provider.engine.execute.failures import describe
from airflow_wf_provider.engine.execute.lane_order import need_of_task
from airflow_wf_provider.engine.execute.outcome import JobOutcome
from airflow_wf_provider.engine.execute.retries import ITS_FAULT, allows_duration
from airflow_wf_provider.engine.execute.space import Reservation
from airflow_wf_provider.engine.plan.evaluation import Evaluation, Lane, Results
from airflow_wf_provider.engine.plan.hits import look_up
from airflow_wf_provider.engine.plan.layout import steps_after
from airflow_wf_provider.engine.plan.shards import JobPlanner, Shard
from airflow_wf_provider.engine.record.records import JobRecord, pack
from airflow_wf_provider.engine.run import Run
from airflow_wf_provider.engine.sizing.budget import spending_of
from airflow_wf_provider.engine.sizing.sizer import Sizer
from airflow_wf_provider.model import time_slice
from airflow_wf_provider.model.attempt import Attempt, Manifest
from airflow_wf_provider.model.errors import SiteError, WorkflowError
from airflow_wf_provider.model.job import Job, Placed
from airflow_wf_provider.model.values import File, files_in, fingerprint, leaves, to_json
from airflow_wf_provider.model.workflow import Step

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Hashable)
BATCH = 1000
WAVE = 10_000  # jobs of one task in flight, which bounds its memory
RETRIES_LOOKED_UP = 20
PREFETCH_BYTES = 16 * 2**10
PATIENCE_FOR_EACH_JOB = 0.002  # a task that resumes looks every job up again, which takes a tenth of this


class Deadline(NamedTuple):
    """When a task stops waiting for its jobs and defers, by the monotonic clock."""

    usual: float
    latest: float  # for a wide step, which waits longer


class StepRun:
    def __init__(self, run: Run, step: Step, lane: Lane | None, deadline: Deadline | None, is_read: bool) -> None:
        """Unless `is_read` by a later job or value of the same task, it keeps no `results`."""
        self._is_read = is_read
        self._run, self._step, self._lane, self._deadline = run, step, lane, deadline
        self._site = run.site_of(step)
        may_defer = deadline is not None or time_slice.is_limited()
        self._planner = JobPlanner(run, step, in_lanes=lane is not None, may_defer=may_defer)
        store = self._site.store
        in_use = run.system_jobs.in_use(self._site.name)
        self._shared = IndexInUse(in_use, with_kept=run.task_try.number == 1)
        self._private = IndexInUse(in_use, store.state("runs", run.task_try.run, "index"))
        self._history = History(store, run.request.name, step.name, run.sample)
        self._uncached: dict[str, str] = {}  # by key, why a result serves no other run
        self._has_news = False  # for the history: a job ran, or has a result that another step or workflow made
        self._misses = defaultdict[str, list[Shard]](list)  # by slot
        self._batch: list[Manifest] = []
        self._needed_logs = set[str]()  # the batch's attempts whose logs are outputs, or explain a failure
        self._prefetched = ""
        self._ahead: Lookahead | None = None
        self._hits: list[Entry] = []
        self._signatures: dict[str, str] | None = None  # of their files
        self._removal = EarlyRemoval(run, step)
        self.jobs: list[JobRecord] = []
        self.results: Results = {}

    def waves(self, evaluation: Evaluation, indices: list[tuple[int, ...]]) -> Iterator[list[JobRecord]]:
        """Look jobs up until a wave of them has missed, and yield them. The next wave forgets those misses' plans.

        A loop calls this again for each further iteration.
        """
        start, self._ahead = len(self.jobs), self._run.lookahead(self._site)
        self.jobs += self._planner.records(evaluation, indices)
        for position in range(start, len(self.jobs) or 1, BATCH):
            shards, end = self._planner.plan(evaluation, self.jobs[position : position + BATCH]), position + BATCH
            missed = later = self._reuse_hits(shards)
            for _ in range(RETRIES_LOOKED_UP):  # an earlier run may have succeeded only with a retry
                if later := self._planner.retries(later):
                    later = self._reuse_hits(later)
            for shard in missed:
                if shard.record.outputs is None:
                    self._misses[shard.slot].append(shard)
            if len(self._misses) >= WAVE or end >= len(self.jobs):
                self._explain([shard for twins in self._misses.values() for shard in twins if not shard.record.why])
                self._report()
                yield self.jobs[start:end]
                self._misses.clear()
                if not self._is_read and end < len(self.jobs):
                    pack(self.jobs[start:end])
                start = end
        # Not for each wave, or the next would be explained by this one.
        if self._has_news and all(job.state != "missed" for job in self.jobs):
            self._note_history()

    def check_inputs(self) -> None:
        """Raises LostError if a job that has to run lacks a file."""
        self._run.resolver.secure(self._input_files())

    def run_misses(self) -> None:
        if not self._misses:
            return
        run, limit = self._run, self._deadline
        deadline = min(limit.usual + PATIENCE_FOR_EACH_JOB * len(self.jobs), limit.latest) if limit else None
        requests = self._requests(self._misses)
        self._report()
        reservation = Reservation(self._site, need_of_task(run), lambda: remove_intermediates(run, self._site))
        wish, context = run.request.settings.right_size, run.context
        command = fingerprint(run.language.command(self._step))
        sizer = Sizer(self._site, command, self._site.settings.right_size if wish is None else wish)
        spending = spending_of(run.home.store, run.request, run.task_try)
        try:
            Dispatcher(
                run.site_pool, run.task_try, self._site.name, context.stop, context.alarm, reservation, sizer, spending
            ).run(requests, self._publish, self._secrets, deadline, needed_logs=self._needed_logs)
            # An input that was purged while its job waited in the queue is made up for like any other.
            run.resolver.secure(
                placed.file for slot in filter(run.lost.attempt_of, requests) for placed in requests[slot].job.files
            )
        except BaseException as error:
            if isinstance(error, StillRunningError | time_slice.TimeSliceOver):
                self._planner.pause()
            self._note_history()
            raise
        finally:
            sizer.save()
            reservation.save()
        self._has_news = True

    def _requests(self, groups: dict[str, list[Shard]]) -> dict[str, JobRequest]:
        run = self._run
        current = run.resolver.secure(
            (placed.file for twins in groups.values() for placed in twins[0].planned.job.files), self._site.name
        )

        def as_it_lies(placed: Placed) -> Placed:
            file = current(placed.file)
            return placed if file is placed.file else replace(placed, file=file)

        def job_of(shard: Shard, memory_mb: int = 0) -> Job:
            job = shard.replan(memory_mb) if memory_mb and shard.replan else shard.planned.job
            return replace(job, files=tuple(map(as_it_lies, job.files)))

        requests = {}
        for slot, (shard, *twins) in groups.items():
            job = job_of(shard)
            attempt = Attempt(
                folder="",
                step=self._step.name,
                shard=shard.record.shard,
                resources=job.resources,
                image=shard.image,
                workdir=job.workdir,
                entrypoint=job.entrypoint,
                network=job.network,
                steps_after=steps_after(run.workflow).get(run.task_try.task, 0),
                labels=run.labels,
                observe=shard.is_observed,
                spare_binds=shard.spare_binds,
                variables=shard.variables,
                setup=shard.setup,
                on_node=self._planner.works_on_node,
            )
            rejected = run.lost.attempt_of(slot) or shard.rejected
            requests[slot] = JobRequest(
                job,
                attempt,
                self._index_of(shard),
                rejected,
                shard.record.why,
                is_replanned=bool(shard.planned.retry),
                with_memory=partial(job_of, shard),
                item=shard.record.item,
            )
            for one in (shard, *twins):
                one.record.state = "running"
        return requests

    def _reuse_hits(self, shards: list[Shard]) -> list[Shard]:
        """Returns the rest."""
        if self._ahead:  # the run has no results of its own yet
            entries = look_up(shards, self._ahead, None, self._ahead.reads)
        else:
            entries = look_up(shards, self._shared, self._private, ReadSets(self._site.store))
        self._hits, self._signatures = list(entries.values()), None
        return [shard for shard in shards if shard.slot not in entries or not self._reuse(shard, entries[shard.slot])]

    def _note_history(self) -> None:
        if keys := {job.shard: job.key for job in self.jobs if job.outputs is not None or job.key in self._uncached}:
            self._history.add(keys, self._uncached, {job.shard: job.item for job in self.jobs})

    @cached_property
    def _secrets(self) -> dict[str, str]:
        return self._run.secrets.by_placeholder(self._run.secret_files(self._step))

    def _input_files(self) -> list[File]:
        return [placed.file for shards in self._misses.values() for placed in shards[0].planned.job.files]

    def _index_of(self, shard: Shard) -> Index:
        return self._shared if shard.slot == shard.key else self._private

    def _reuse(self, shard: Shard, entry: Entry) -> bool:
        seconds = entry.manifest.ended - entry.manifest.started
        is_own = entry.attempt.labels.get("id") == self._run.task_try.run
        try:
            if is_own or allows_duration(shard.planned.job, seconds, self._site.settings):
                self._collect(shard, entry.attempt, entry.manifest, entry.contents, is_hit=True)
                shard.record.key, shard.record.why = shard.key, _shared(entry.why) if is_own else ()
                maker = (entry.attempt.labels.get("workflow"), entry.attempt.step)
                self._has_news |= maker != (self._run.request.name, self._step.name)
                return True
            why = f"it took {seconds:.0f} s, which is more than its time limit allows"
        except LostError as error:
            why = f"its output `{error.files[0].name}` was changed or removed, and is needed"
        except SiteError:  # an outage says nothing against the entry
            raise
        except WorkflowError as error:
            why = f"the earlier result lacks an output: {error}"
        shard.rejected, shard.record.why = entry.attempt.folder, (why,)
        return False

    def _collect(
        self, shard: Shard, attempt: Attempt, end: Manifest, contents: dict[str, bytes], is_hit: bool = False
    ) -> dict[str, bytes]:
        """Gives the shard its outputs, and returns the small files that they were read from."""
        outcome = JobOutcome(shard.planned.job, self._site.name, attempt.folder, end, contents, self._read)
        outputs = shard.planned.collect(outcome)
        if is_hit and not attempt.image and outcome.is_named_in(outputs):  # a later job may open that path
            self._check_in_place(end)
        if not is_hit and outcome.needs_logs(outputs):
            self._needed_logs.add(attempt.folder)
        if self._run.lost.locations:
            own = (
                leaf
                for file in files_in(outputs)
                for leaf in leaves(file)
                if leaf.location.startswith(f"{attempt.folder}/")
            )
            if lost := [leaf for leaf in own if leaf.location in self._run.lost.locations]:
                raise LostError(lost)
        record = shard.record
        if self._is_read:
            self.results[record.index] = outputs
        record.outputs = {name: to_json(value) for name, value in outputs.items()}
        record.state = "ran" if attempt.labels.get("id") == self._run.task_try.run else "reused"
        _note_attempt(record, attempt, end)
        return outcome.contents

    def _check_in_place(self, end: Manifest) -> None:
        # A step's jobs are alike, so the first that needs signatures fetches them for the whole batch.
        if self._signatures is None:
            locations = [file.location for hit in self._hits for file in files_of(hit.manifest)]
            self._signatures = self._run.resolver.signatures(self._site.name, locations)
        touched = [file for file in files_of(end) if self._signatures[file.location] != file.signature]
        self._run.resolver.check_in_place(self._site.name, touched)

    def _read(self, file: File, limit: int) -> bytes:
        # Shards read files of the same name, so the first read fetches it for the whole batch.
        if len(self._batch) > 1 and file.name != self._prefetched and file.size <= PREFETCH_BYTES:
            self._prefetched = file.name
            found = (s for end in self._batch for s in (end.stdout, *((end.work and end.work.entries) or ())) if s)
            alike = [s for s in found if s.name == file.name and s.entries is None and 0 < s.size <= PREFETCH_BYTES]
            if alike:
                site = self._site.name
                self._run.resolver.prefetch([File(s.name, s.digest, s.size, s.location, site=site) for s in alike])
        return self._run.resolver.read(file, limit)

    def _explain(self, shards: list[Shard]) -> None:
        if shards:
            misses = {s.record.shard: Miss(s.key, s.parts, s.planned.job, s.record.item) for s in shards}
            reasons = self._history.explain(misses, {job.key for job in self.jobs})
            for shard in shards:
                shard.record.why = _shared(reasons[shard.record.shard])

    def _publish(self, results: dict[str, JobResult]) -> dict[str, JobRequest]:
        """Returns the jobs that take the place of failed ones, and of other runs' results that this one may not use."""
        self._batch, self._prefetched = [result.manifest for result in results.values()], ""
        self._needed_logs.clear()
        groups = {slot: self._misses.pop(slot) for slot in results}
        successes = [(groups[slot][0], result) for slot, result in results.items() if result.succeeded]
        drafts = drafts_of(self._site.store, self._run.task_try.run, successes)
        again = {slot: groups.pop(slot) for slot, draft in drafts.items() if draft.is_foreign}
        for slot, shards in again.items():
            shards[0].rejected = results[slot].claim.attempt.folder
        shared, private, failed = {}, {}, []
        since = max((end.started for end in self._batch), default=0.0)
        disturbed = self._planner.disturbed([shards[0] for shards in groups.values()], since)
        for (slot, shards), changed in zip(groups.items(), disturbed, strict=True):
            shard, result, draft = shards[0], results[slot], drafts.get(slot)
            kept, *_ = (self._conclude(one, result, draft.overwritten if draft else "") for one in shards)
            self._uncached.pop(shard.key, None)
            if kept is None or draft is None:
                self._uncached[shard.key] = "the job failed"
                if result.manifest.lost_an_input:
                    self._run.lost.note_attempt(slot, result.claim.attempt.folder)
                elif not result.succeeded and result.manifest.cause in ITS_FAULT:
                    failed += shards
                continue
            entry = replace(draft.entry, contents={} if self._secrets else kept)
            unshared = draft.unshared or (changed and f"{changed} changed while it ran")
            if slot != shard.key or unshared:
                private[slot] = entry
            if not unshared:
                shared[shard.key] = entry
                continue
            if shard.shareable and unshared not in self._uncached.values():
                log.warning("The result of `%s` serves only this run: %s", self._step.name, unshared)
            self._uncached[shard.key] = unshared
        with self._site.store.pipelined():
            self._shared.publish(shared)
            self._private.publish(private)
        requests = self._retry(failed, again)
        if self._misses:  # the end of the task sees to the last
            self._removal.now_and_then(self.jobs)
        self._report()
        return requests

    def _retry(self, failed: list[Shard], again: dict[str, list[Shard]]) -> dict[str, JobRequest]:
        groups = defaultdict[str, list[Shard]](list, again)
        for shard in self._planner.retries(failed, to_run=True):
            log.warning("Trying `%s` %s again, as attempt %d", self._step.name, shard.record.shard, len(shard.tried))
            shard.record.key, shard.record.error = shard.key, ""
            groups[shard.slot].append(shard)
        self._misses |= groups
        return self._requests(groups) if groups else {}

    def _conclude(self, shard: Shard, result: JobResult, written: str) -> dict[str, bytes] | None:
        problem = ""
        try:
            if result.succeeded and written:
                problem = f"`{written}`, which it names, was written to while it ran"
            elif result.succeeded:
                return self._collect(shard, result.claim.attempt, result.manifest, {})
        except LostError as error:
            problem = f"its output {error} was changed or removed"
        except SiteError:  # the attempt stays open, and the task's next try collects it
            raise
        except WorkflowError as error:
            problem = str(error)
        self._needed_logs.add(result.claim.attempt.folder)
        shard.record.state = "failed"
        shard.record.error = describe(self._site, result, self._secrets, problem)
        _note_attempt(shard.record, result.claim.attempt, result.manifest)
        return None

    def _report(self) -> None:
        if self._run.context.progress:
            self._run.context.progress(self._step.name, self._lane.number if self._lane else -1, self.jobs)


def _shared(value: T) -> T:
    """One object for the equal values that many jobs' records hold."""
    return cast(T, _first_seen(value))


@lru_cache(64)
def _first_seen(value: Hashable) -> Hashable:
    return value


def _note_attempt(record: JobRecord, attempt: Attempt, end: Manifest) -> None:
    record.origin = sys.intern(f"{attempt.labels.get('workflow')} {attempt.labels.get('run')}")
    record.folder, record.resources = attempt.folder, _shared(attempt.resources)
    record.started, record.ended, record.peak_memory_mb = end.started, end.ended, end.peak_memory_mb
    record.sizing, record.cpu_seconds = attempt.sizing, end.cpu_seconds
    record.disk_mb = max(end.disk_mb or 0, end.written_bytes(attempt.folder) >> 20)
