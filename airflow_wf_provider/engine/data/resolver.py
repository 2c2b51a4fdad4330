"""Files by their content: finding out what they hold, checking that they still do, and bringing them to a site."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from airflow_wf_provider.agent.protocol import upload_folder
from airflow_wf_provider.cache.cleanup import data_folder_of
from airflow_wf_provider.engine.execute.system_jobs import SystemJobs
from airflow_wf_provider.engine.site_pool import WORKER, SitePool
from airflow_wf_provider.model.attempt import Stored
from airflow_wf_provider.model.errors import EvaluationError
from airflow_wf_provider.model.values import File, digest_of, directory, fingerprint, leaves
from airflow_wf_provider.storage.interface import CHUNK, Storage

T = TypeVar("T")
Download = Callable[[list[str]], Mapping[str, object]]  # for each URL, a File if it could be fetched


class LostError(Exception):
    """Files that are needed have been changed or removed, and no replica is known."""

    def __init__(self, files: Iterable[File]) -> None:
        self.files = list(files)
        super().__init__(", ".join(file.location for file in self.files[:5]))


class LostFiles:
    """What a run has found to be gone, so that the jobs which made it run again."""

    def __init__(self, locations: Iterable[str]) -> None:
        self.locations = frozenset(locations)
        self._attempts: dict[str, str] = {}

    def add(self, locations: Iterable[str]) -> None:
        self.locations = self.locations.union(locations)

    def note_attempt(self, key: str, folder: str) -> None:
        """Note that this attempt found one of its inputs gone when it was about to start."""
        self._attempts[key] = folder

    def attempt_of(self, key: str) -> str:
        return self._attempts.get(key, "")


def as_file(stored: Stored, site: str, parent: str, keep_path: Callable[[str], bool] = bool) -> File:
    """The File for what the agent found in the folder `parent`. Raises EvaluationError if it may not be used."""
    if stored.problem:
        raise EvaluationError(f"{parent.rstrip('/')}/{stored.name} {stored.problem}")
    folder = fingerprint([site, parent])[:16]
    if stored.entries is None:
        name, paths = sys.intern(stored.name), tuple(filter(keep_path, stored.paths))
        return File(name, stored.digest, stored.size, stored.location, stored.signature, folder, paths=paths, site=site)
    own = f"{parent.rstrip('/')}/{stored.name}"
    entries = [as_file(entry, site, own, keep_path) for entry in stored.entries if not entry.is_absent]
    return replace(directory(stored.name, entries, stored.location, stored.signature, folder), site=site)


def _unhashed(stored: Stored) -> Iterator[Stored]:
    if stored.entries is None and not stored.problem and not stored.digest:
        yield stored
    for entry in stored.entries or ():
        yield from _unhashed(entry)


def _assumed_new(stored: Stored) -> Stored:
    if stored.entries is not None:
        return replace(stored, entries=tuple(map(_assumed_new, stored.entries)))
    return stored if stored.digest or stored.problem else replace(stored, digest=fingerprint(stored))


class Resolver:
    def __init__(self, site_pool: SitePool, system_jobs: SystemJobs | None, download: Download | None = None) -> None:
        """Without `system_jobs` no job is started, and a large file that was never hashed counts as new."""
        self._site_pool, self._system_jobs, self._download = site_pool, system_jobs, download
        self._fetched: dict[str, bytes] = {}

    def identify(self, site: str, paths: Sequence[str], roots: Sequence[str] | None = None) -> list[Stored]:
        store = self._site_pool.store(site)
        found = self._keeping(site, paths, lambda: store.identify(paths, roots))
        large = {file.location: file for stored in found for file in _unhashed(stored)}
        if not large or not self._system_jobs:
            return list(map(_assumed_new, found)) if large else found
        self._system_jobs.hash(site, list(large.values()))
        return [
            Stored(stored.name, problem="is still being written") if any(_unhashed(stored)) else stored
            for stored in store.identify(paths, roots)
        ]

    def secure(self, files: Iterable[File], site: str | None = None) -> Callable[[File], File]:
        """Check that each still holds its content, and bring it to `site`. The result gives each as it lies now.

        A replica stands in for one that is gone. Raises LostError if there is none.
        """
        files = list({(file.site, file.location or id(file)): file for file in files}.values())
        signatures = self._signatures(part for file in files for part in _stored_parts(file))

        def is_whole(file: File) -> bool:
            return signatures[file.site].get(file.location) == file.signature

        def doubtful(file: File) -> Iterator[File]:
            if not is_whole(file) and file.text is None:
                yield from [file] if file.entries is None else (f for entry in file.entries for f in doubtful(entry))

        moved = self._find_again([leaf for file in files for leaf in doubtful(file)])
        stored = [
            moved.get((leaf.site, leaf.location), leaf) for file in files for leaf in leaves(file) if leaf.location
        ]
        brought = self._bring([leaf for leaf in stored if leaf.site != site], site) if site else {}

        def current(file: File) -> File:
            if file.text is not None or (is_whole(file) and site in (None, file.site)):
                return file
            if file.entries is not None:
                return replace(file, location="", signature="", entries=tuple(map(current, file.entries)))
            now = moved.get((file.site, file.location), file)
            now = brought.get((now.site, now.location), now)
            return replace(file, location=now.location, signature=now.signature, site=now.site, paths=now.paths)

        return current

    def signatures(self, site: str, locations: Sequence[str]) -> dict[str, str]:
        found = self._keeping(site, (), lambda: self._site_pool.store(site).signatures(locations))
        return dict(zip(locations, found, strict=True))

    def check_in_place(self, site: str, files: Sequence[Stored]) -> None:
        """Raises LostError unless each still has its content where it was left. A replica does not count."""
        found = self.identify(site, [file.location for file in files])
        if lost := [file for file, now in zip(files, found, strict=True) if now.digest != file.digest]:
            raise LostError(as_file(file, site, "") for file in lost)

    def prefetch(self, files: Sequence[File]) -> None:
        """Read small files of one site in one round trip, ahead of `read`."""
        self._fetched.clear()
        store = self._site_pool.store(files[0].site)
        for found in store.fetch((file.location, 0, file.size + 1) for file in files):
            if found:
                self._fetched[digest_of(found[0])] = found[0]

    def read(self, file: File, limit: int) -> bytes:
        if file.is_directory:
            raise EvaluationError(f"`{file.name}` is a directory, and cannot be read as a file")
        if file.text is not None or not file.size:
            return (file.text or "").encode()[:limit]
        if file.digest in self._fetched:
            return self._fetched[file.digest][:limit]
        for _ in range(2):
            found = self._site_pool.store(file.site).fetch([(file.location, 0, limit)])[0]
            if found and (found[1] == file.signature or digest_of(found[0]) == file.digest):
                return found[0][:limit]
            file = self.secure([file])(file)
        raise LostError([file])

    def chunks(self, site: str, location: str, size: int) -> Iterator[bytes]:
        """A file's content in pieces, unchecked: whoever stores them compares the digest."""
        for offset in range(0, size or 1, CHUNK):
            found = self._site_pool.store(site).fetch([(location, offset, CHUNK)])[0]
            yield found[0] if found else b""

    def _keeping(self, site: str, paths: Iterable[str], look: Callable[[], T]) -> T:
        """Look at files once these paths, and all else that the run has noted, are safe from a clean-up."""
        if not self._system_jobs or site == WORKER:
            return look()
        in_use = self._system_jobs.in_use(site)
        in_use.note_files(paths)
        return in_use.then(look)

    def _signatures(self, files: Iterable[File]) -> defaultdict[str, dict[str, str]]:
        """By site and location. One that is unchanged is the file's own object, since a gather may have very many."""
        found = defaultdict[str, dict[str, str]](dict)
        for site, group in _by_site(files).items():
            found[site] = now = self.signatures(site, list({file.location for file in group}))
            now |= {file.location: file.signature for file in group if now[file.location] == file.signature}
        return found

    def _find_again(self, files: list[File]) -> dict[tuple[str, str], File]:
        """Find files whose signature has changed: in place if the content is the same, or else as a replica.

        `work_dir` may have been moved, or be mounted elsewhere, since a job left them there.
        """
        found: dict[tuple[str, str], File] = {}

        def look(site: str, candidates: list[tuple[File, str]]) -> None:
            for (file, _), now in zip(candidates, self.identify(site, [path for _, path in candidates]), strict=True):
                if now.digest == file.digest:
                    found[file.site, file.location] = replace(
                        file, location=now.location, signature=now.signature, site=site
                    )

        for site, group in _by_site(files).items():
            look(site, [(file, file.location) for file in group])
            gone, store = [file for file in group if (site, file.location) not in found], self._site_pool.store(site)
            look(site, [(file, at) for file in gone if (at := _in_work_dir(store, file.location)) != file.location])
            for holder in (site, WORKER):
                gone = [file for file in group if (site, file.location) not in found]
                replicas = self._site_pool.store(holder).replicas(file.digest for file in gone)
                places = [(file, place) for file, paths in zip(gone, replicas, strict=True) for place in paths if place]
                look(holder, [(file, place) for file, place in places if place.startswith("/")])
                for file, url in places:
                    if self._download and not url.startswith("/") and (site, file.location) not in found:
                        now = self._download([url])[url]
                        if (
                            not self._system_jobs
                            and isinstance(now, File)
                            and (now.location, now.size) == ("", file.size)
                        ):
                            found[site, file.location] = (
                                file  # too large to fetch without a job, so it goes by its size
                            )
                        elif isinstance(now, File) and now.digest == file.digest:
                            found[site, file.location] = replace(
                                file, location=now.location, signature=now.signature, site=now.site
                            )
        if lost := [file for file in files if (file.site, file.location) not in found]:
            raise LostError(lost)
        return found

    def _bring(self, files: list[File], site: str) -> dict[tuple[str, str], File]:
        """Copy by content, so that each file crosses once. Only the site can tell which of its paths a text names."""
        store = self._site_pool.store(site)
        paths = [f"{upload_folder(store.layout, file.digest)}/{file.name}" for file in files]
        there = self._keeping(site, paths, lambda: store.identify(paths))
        absent = {path: file for path, file, now in zip(paths, files, there, strict=True) if now.digest != file.digest}
        if absent:
            store.upload((self.chunks(f.site, f.location, f.size), path, f.digest) for path, f in absent.items())
            there = store.identify(paths)
        return {
            (file.site, file.location): replace(
                file,
                location=now.location,
                signature=now.signature,
                site=site,
                paths=tuple(sorted({*file.paths, *now.paths})),
            )
            for file, now in zip(files, there, strict=True)
        }


def _in_work_dir(store: Storage, location: str) -> str:
    folder = data_folder_of(store, location)
    return folder + location.partition(folder.removeprefix(store.work()))[2] if folder else location


def _stored_parts(file: File) -> Iterator[File]:
    if file.location:
        yield file
    else:
        for entry in file.entries or ():
            yield from _stored_parts(entry)


def _by_site(files: Iterable[File]) -> dict[str, list[File]]:
    groups = defaultdict[str, list[File]](list)
    for file in files:
        groups[file.site].append(file)
    return groups
