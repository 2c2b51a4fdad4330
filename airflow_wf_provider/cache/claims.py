"""Who runs a job that several want: the first to make its attempt's folder. The others wait for that attempt."""

import os
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from airflow_wf_provider.agent import protocol
from airflow_wf_provider.agent.protocol import SILENCE_SECONDS
from airflow_wf_provider.cache.index import ENTRY_VERSION, Index
from airflow_wf_provider.model.attempt import Attempt, Manifest
from airflow_wf_provider.model.job import Job
from airflow_wf_provider.storage.interface import Storage, encode


class Waiter(Struct, frozen=True):
    """The try of a task that waits for an attempt."""

    task: str  # unique among all runs, and the same for each try
    turn: int
    heartbeat: str  # a path on the site


class Claim(Struct, frozen=True):
    """An attempt's `claim.json`."""

    attempt: Attempt
    creator: Waiter
    earlier: tuple[str, ...] = ()  # how its creator's earlier attempts ended
    why: tuple[str, ...] = ()
    version: int = ENTRY_VERSION  # and that of its entry, whoever publishes it


class ClaimRequest(Struct, frozen=True):
    job: Job
    draft: Callable[[str], tuple[Claim, str]]  # a new attempt's claim and job.json, given its folder
    index: Index | None = None  # where its result would be published
    rejected: str = ""  # an attempt that is known to be of no use


def job_folder(store: Storage, key: str) -> str:
    return store.work("jobs", key[:2], key)


class Claims:
    def __init__(self, store: Storage, waiter: Waiter) -> None:
        self._store, self._waiter = store, waiter

    def claim(
        self, requests: Mapping[str, ClaimRequest], has_room: Callable[[], bool] = lambda: True
    ) -> dict[str, Claim]:
        """For each key, a live attempt, a usable one that has ended, or else a new one if there is room for that."""
        claims: dict[str, Claim] = {}
        while wanted := {key: request for key, request in requests.items() if key not in claims}:
            listings = self._store.listing(job_folder(self._store, key) for key in wanted)
            last = {key: max(map(int, names), default=0) for key, names in zip(wanted, listings, strict=True)}
            claims |= self._join({key: (wanted[key], number) for key, number in last.items() if number})
            if len(claims) == len(requests) or not has_room():
                break
            claims |= self._create({key: (wanted[key], number) for key, number in last.items() if key not in claims})
        return claims

    def close(self, keeps_logs: Mapping[str, bool]) -> None:
        """Mark attempts as dealt with. From now on, other runs find their results only through the index.

        On a file system their small files are packed. `keeps_logs` says by folder whether the logs must stay files.
        """
        if self._store.posix:
            self._store.posix.each(protocol.close_attempts, keeps_logs.items())
        else:
            self._store.write({f"{folder}/closed": "" for folder in keeps_logs})

    def release(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        """Stop waiting. Returns those that have not ended and that nobody else waits for."""
        store, attempts = self._store, list(attempts)
        states = store.states(attempt.folder for attempt in attempts)
        live = [attempt for attempt, (ended, _) in zip(attempts, states, strict=True) if not ended]
        marks = [self._mark(attempt.folder) for attempt in live]
        # The task's next try may have taken the mark over already.
        owners = zip(marks, store.load(marks, Waiter), strict=True)
        store.remove(mark for mark, by in owners if by and by.turn <= self._waiter.turn)
        listings = store.listing(f"{attempt.folder}/wanted" for attempt in live)
        others = [(at.folder, name) for at, names in zip(live, listings, strict=True) for name in names]
        waiters = store.load((f"{folder}/wanted/{name}" for folder, name in others), Waiter)
        beats = list({waiter.heartbeat for waiter in waiters if waiter})
        alive = {
            beat
            for beat, age in zip(beats, store.ages(beats), strict=True)
            if age is not None and age < SILENCE_SECONDS
        }
        wanted = {folder for (folder, _), by in zip(others, waiters, strict=True) if by and by.heartbeat in alive}
        return [attempt for attempt in live if attempt.folder not in wanted]

    def _mark(self, folder: str) -> str:
        return f"{folder}/wanted/{self._waiter.task}"

    def _join(self, requests: Mapping[str, tuple[ClaimRequest, int]]) -> dict[str, Claim]:
        store = self._store
        folders = [f"{job_folder(store, key)}/{number}" for key, (_, number) in requests.items()]
        claims = store.load((f"{folder}/claim.json" for folder in folders), Claim)
        listings = store.listing(folders)
        manifests = store.load((f"{folder}/end.json" for folder in folders), Manifest)
        joined, closed = {}, dict[Index, dict[str, Claim]]()
        for (key, (request, _)), claim, names, end in zip(requests.items(), claims, listings, manifests, strict=True):
            if claim is None or claim.attempt.folder == request.rejected:
                continue
            succeeded = end is not None and end.work is not None
            is_closed = "closed" in names or "claim.json" not in names
            if end is None or claim.creator == self._waiter or (succeeded and not is_closed):
                joined[key] = claim
            elif succeeded and request.index:
                closed.setdefault(request.index, {})[key] = claim
        for index, candidates in closed.items():  # published since the caller looked
            entries = index.look_up(candidates)
            joined |= {
                key: candidates[key] for key, entry in entries.items() if entry.attempt == candidates[key].attempt
            }
        store.write({self._mark(claim.attempt.folder): encode(self._waiter) for claim in joined.values()})
        return joined

    def _create(self, requests: Mapping[str, tuple[ClaimRequest, int]]) -> dict[str, Claim]:
        claims, folders = {}, {}
        for key, (request, last) in requests.items():
            # After a purge, a new attempt must not take the place that old records point to.
            number = max(last, int(os.path.basename(request.rejected) or 0)) + 1
            folder = f"{job_folder(self._store, key)}/{number}"
            claims[key], spec = request.draft(folder)
            mark = os.path.relpath(self._mark(folder), folder)
            folders[folder] = {"claim.json": encode(claims[key]), "job.json": spec, mark: encode(self._waiter)}
        return {
            key: claim for (key, claim), made in zip(claims.items(), self._store.create(folders), strict=True) if made
        }
