"""Storage on a file system, which the agent reads and writes on the worker's behalf."""

import base64
import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec

from airflow_wf_provider.agent import protocol
from airflow_wf_provider.agent.fs.documents import partial_name
from airflow_wf_provider.model.attempt import Cause, Stored
from airflow_wf_provider.storage.interface import CHUNK, Storage
from airflow_wf_provider.transport.channel import Transport
from airflow_wf_provider.transport.client import BATCH, Client, batches

R = TypeVar("R")
T = TypeVar("T")


class PosixStorage(Client, Storage):
    def __init__(self, transport: Transport, layout: protocol.Layout) -> None:
        super().__init__(transport, layout)
        self.posix = self

    def call(self, request: protocol.Request[T]) -> T:
        return self._send(request)

    def each(self, operation: Callable[[list[T]], protocol.Request[list[R]]], items: Iterable[T]) -> list[R]:
        return [answer for batch in batches(items) for answer in self._send(operation(batch))]

    def later(self, operation: protocol.Operation[[list[str]], list[R]], paths: Iterable[str]) -> Callable[[], list[R]]:
        replies = [self._in_turn(operation, batch) for batch in batches(paths)]
        return lambda: [answer for reply in replies for answer in reply()]

    def pipelined(self) -> contextlib.AbstractContextManager[None]:
        return self._posting_writes()

    def _in_turn(self, operation: Callable[[list[T]], protocol.Request[R]], batch: list[T]) -> Callable[[], R]:
        reply = self.post(operation(batch))
        if len(batch) == BATCH:  # it fills a message
            reply()
        return reply

    def _change(self, operation: Callable[[list[T]], protocol.Request[list[None]]], items: Iterable[T]) -> None:
        for batch in batches(items):
            reply = self._in_turn(operation, batch)
            if not self._outbox.takes_writes:
                reply()

    def read(self, paths: Iterable[str]) -> list[str | None]:
        return self.each(protocol.read, paths)

    def read_folders(self, folders: Iterable[str], last: int = 0, max_bytes: int = 0) -> list[dict[str, str | None]]:
        return self.each(lambda batch: protocol.read_folders(batch, last, max_bytes), folders)

    def write(self, texts: Mapping[str, str]) -> None:
        self._change(protocol.write, texts.items())
        if sum(map(len, texts.values())) > CHUNK // 4:  # many such must not pile up
            self._flush()

    def create(self, folders: Mapping[str, Mapping[str, str]]) -> list[bool]:
        return self.each(protocol.create, ((path, dict(files)) for path, files in folders.items()))

    def remove(self, paths: Iterable[str]) -> None:
        self._change(protocol.remove, paths)

    def prune(self, folders: Iterable[str]) -> None:
        self._change(protocol.prune, folders)

    def listing(self, folders: Iterable[str]) -> list[list[str]]:
        return self.each(protocol.listing, folders)

    def sizes(self, folders: Iterable[str]) -> list[int]:
        return self.each(protocol.sizes, folders)

    def ages(self, paths: Iterable[str]) -> list[float | None]:
        return self.each(protocol.ages, paths)

    def agree(self, folder: str, proposal: str) -> str:
        self.post(protocol.create([(folder, {"value": proposal})]))
        return self.read([f"{folder}/value"])[0] or proposal

    def states(self, folders: Iterable[str]) -> list[tuple[bool, str | None]]:
        return self.each(protocol.attempt_states, folders)

    def end(self, endings: Iterable[tuple[str, Cause, str]]) -> None:
        self.each(protocol.end_attempts, list[tuple[str, str, str]](endings))

    def cancel(self, folders: Iterable[str]) -> None:
        self.each(protocol.cancel_attempts, folders)

    def queue_time(self, folders: Iterable[str]) -> float:
        return self.call(protocol.queue_time(list(folders)))

    def identify(self, paths: Iterable[str], roots: Sequence[str] | None = None) -> list[Stored]:
        allowed = None if roots is None else list(roots)
        return msgspec.convert(self.each(lambda batch: protocol.identify(batch, allowed), paths), list[Stored])

    def signatures(self, paths: Iterable[str]) -> list[str]:
        return self.each(protocol.signatures, paths)

    def fetch(self, spans: Iterable[tuple[str, int, int]]) -> list[tuple[bytes, str] | None]:
        found = self.each(protocol.read_spans, spans)
        return [(msgspec.convert(one[0], bytes), one[1]) if one else None for one in found]

    def upload(self, files: Iterable[tuple[Iterable[bytes], str, str]]) -> None:
        pieces, commits, size = list[tuple[str, int, str]](), [], 0
        for content, path, digest in files:
            partial = partial_name(path)
            commits.append((partial, path, digest))
            offset = 0
            for chunk in content:
                pieces.append((partial, offset, base64.b64encode(chunk).decode()))
                offset, size = offset + len(chunk), size + len(chunk)
                if size >= CHUNK:
                    self.each(protocol.write_spans, pieces)
                    pieces, size = [], 0
        with self.pipelined():
            self._change(protocol.write_spans, pieces)
            self._change(protocol.commit_uploads, commits)
