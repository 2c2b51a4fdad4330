"""Output files on their way from the site to a browser. No byte leaves unless it is what the run made."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence

from airflow_wf_provider.engine.record.records import Member
from airflow_wf_provider.model.errors import WorkflowError
from airflow_wf_provider.storage.interface import CHUNK, Storage

FILES_AT_ONCE = 200
SAMPLE_BYTES = 2**16


class ChangedError(WorkflowError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} has been changed or removed since the run ended.")


def file_chunks(store: Storage, file: Member, first: bytes | None = None) -> Iterator[bytes]:
    """A file's bytes. A large file is read twice: to check the whole, and to send each chunk that is still the same."""

    def fetch(offset: int) -> bytes:
        if (found := store.fetch([(file.path, offset, CHUNK)])[0]) is None:
            raise ChangedError(file.path)
        return found[0]

    digest = hashlib.sha256(chunk := fetch(0) if first is None else first)
    so_far = [digest.digest()]
    for offset in range(CHUNK, file.size, CHUNK):
        digest.update(fetch(offset))
        so_far.append(digest.digest())
    if digest.hexdigest() != file.digest:
        raise ChangedError(file.path)
    digest = hashlib.sha256(chunk)
    yield chunk
    for number, expected in enumerate(so_far[1:], 1):
        digest.update(chunk := fetch(number * CHUNK))
        if digest.digest() != expected:
            raise ChangedError(file.path)
        yield chunk


def zip_chunks(store: Storage, folder: str, members: Sequence[Member]) -> Iterator[bytes]:
    """A directory as an uncompressed zip file."""
    top, pending = folder.rpartition("/")[2], _Pipe()
    with zipfile.ZipFile(pending, "w") as archive:
        archive.writestr(f"{top}/", b"")
        for member, first in _with_small_contents(store, folder, members):
            if not member.digest:
                archive.writestr(f"{top}/{member.path}/", b"")
                continue
            with archive.open(f"{top}/{member.path}", "w") as packed:
                for chunk in file_chunks(store, member.below(folder), first):
                    packed.write(chunk)
                    if len(pending.data) >= CHUNK:
                        yield pending.take()
    yield pending.take()


def is_compressible(chunk: bytes) -> bool:
    """Judged by the chunk's end, since a compressed format may start with a header of text."""
    sample = chunk[-SAMPLE_BYTES:]
    return len(zlib.compress(sample, 1)) < 0.9 * len(sample)


def _with_small_contents(
    store: Storage, folder: str, members: Sequence[Member]
) -> Iterator[tuple[Member, bytes | None]]:
    """Each member, with its content if it is small. Those are fetched many at a time."""
    limit = CHUNK // FILES_AT_ONCE
    for start in range(0, len(members), FILES_AT_ONCE):
        batch = members[start : start + FILES_AT_ONCE]
        small = [one for one in batch if one.digest and one.size < limit]
        fetched = store.fetch((one.below(folder).path, 0, limit) for one in small)
        contents = {one: found[0] for one, found in zip(small, fetched, strict=True) if found}
        yield from ((one, contents.get(one)) for one in batch)


class _Pipe(io.RawIOBase):
    """A file that cannot seek, so that `zipfile` never goes back to what has been sent."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.data += data
        return len(data)

    def take(self) -> bytes:
        data, self.data = bytes(self.data), bytearray()
        return data
