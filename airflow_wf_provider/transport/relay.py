"""Lets the tasks of a run use the same few logins, although each task is a process of its own.

The first task forks a relay, which lends each task an agent and keeps it for the next. It exits when it has been idle.
"""

import contextlib
import gc
import logging
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from io import BufferedRWPair
from pathlib import Path
from typing import NamedTuple

from airflow_wf_provider.agent.server import LENGTH
from airflow_wf_provider.model.errors import SiteError
from airflow_wf_provider.model.values import digest_of, fingerprint
from airflow_wf_provider.settings.home import home
from airflow_wf_provider.transport.channel import SILENCE_SECONDS, Transport, agent_archive

IDLE_SECONDS = 10.0  # longer than a busy scheduler takes between two tasks
MAX_AGE_SECONDS = 60.0  # an agent has the environment of its login, which counts in keys
# A reply starts with 0, or else with the number of its error's class. The last stands for any other.
_ERRORS = dict(enumerate((ConnectionResetError, ConnectionError, SiteError), 1))
_scope = ContextVar[tuple[object, bool]]("relay_scope", default=(None, False))


@contextlib.contextmanager
def shared_within(scope: object, anew: bool = False) -> Iterator[None]:
    """Meanwhile, this thread shares logins with the processes that give an equal scope. None shares nothing.

    With `anew`, neither this thread nor a later task gets a login that is there already.
    """
    token = _scope.set((scope, anew))
    try:
        yield
    finally:
        _scope.reset(token)


def borrow(login: object, start: Callable[[], Transport]) -> Transport:
    """An agent from the scope's relay, or else `start()`. `login` must hold everything that affects `start`."""
    (scope, anew), connection = _scope.get(), None
    if scope is not None and sys.platform == "linux":
        # A task proves with this that it has the credentials itself.
        token = fingerprint([scope, login, socket.gethostname(), digest_of(agent_archive())]).encode()
        path = home() / "relays" / digest_of(token)[:32]
        with contextlib.suppress(OSError):  # as where the folder is read-only
            if anew:
                path.unlink(missing_ok=True)
            connection = _connect(path, _Relay(start, token))
    if connection:
        with contextlib.suppress(_RelayEndedError), contextlib.ExitStack() as stack:
            borrowed = stack.enter_context(contextlib.closing(_Borrowed(connection)))
            borrowed.request(token)
            stack.pop_all()
            return borrowed
    return start()


class _RelayEndedError(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the process that kept the login has ended")


class _Borrowed:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(2 * SILENCE_SECONDS)  # the relay reports a silent site before that
        self._connection, self._stream = connection, connection.makefile("rwb")

    def request(self, data: bytes) -> bytes:
        _send(self._stream, data)
        message = _receive(self._stream)
        if message[0]:
            raise _ERRORS[message[0]](message[1:].decode())
        return message[1:]

    def close(self) -> None:
        with contextlib.suppress(OSError), self._connection:
            self._connection.shutdown(socket.SHUT_RDWR)  # so that `close` sends no interrupted request
            self._stream.close()


def _send(stream: BufferedRWPair, message: bytes) -> None:
    try:
        stream.write(LENGTH.pack(len(message)) + message)
        stream.flush()
    except OSError:
        raise _RelayEndedError from None


def _receive(stream: BufferedRWPair) -> bytes:
    with contextlib.suppress(OSError):
        if len(header := stream.read(LENGTH.size)) == LENGTH.size:
            (size,) = LENGTH.unpack(header)
            if len(message := stream.read(size)) == size:
                return message
    raise _RelayEndedError


def _connect(path: Path, relay: "_Relay") -> socket.socket | None:
    """Connects to the relay at `path`, or else forks `relay` there."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as connection:
        stack.callback(os.close, descriptor := os.open(path.parent, os.O_PATH))
        if (status := os.fstat(descriptor)).st_uid != os.geteuid() or status.st_mode & 0o077:
            return None  # others could use the logins
        folder = f"/proc/self/fd/{descriptor}"  # a socket's path may have only about a hundred characters
        if connection.connect_ex(f"{folder}/{path.name}"):
            if len(os.listdir("/proc/self/task")) > 1:
                return None  # in a fork, the other threads' locks would never be released
            # Bind under a random name: /proc/net/unix shows it, and the real one is derived from a password.
            listener, first = stack.enter_context(socket.socket(socket.AF_UNIX)), f"{folder}/{secrets.token_hex(8)}"
            listener.bind(first)
            listener.listen()
            connection.connect(first)
            inode = os.stat(first).st_ino
            os.replace(first, path)  # of relays that start at once, the last keeps the name
            if not os.fork():
                try:
                    _detach(listener.fileno())
                    relay.serve(listener)
                finally:
                    with contextlib.suppress(OSError):
                        if path.stat().st_ino == inode:
                            path.unlink()
                    os._exit(0)
        return connection.dup()


def _detach(kept: int) -> None:
    """Leaves the task's signals, logs and files, since its supervisor waits for those to close."""
    os.setpgid(0, 0)
    gc.freeze()
    logging.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {kept, null}:
        os.dup2(null, descriptor)  # not closed, since the task's objects still hold these numbers


class _Idle(NamedTuple):
    agent: Transport
    started: float
    returned: float


class _Relay:
    def __init__(self, start: Callable[[], Transport], token: bytes) -> None:
        self._start, self._token = start, token
        self._idle, self._lock = list[_Idle](), threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        listener.settimeout(1)
        lenders = list[threading.Thread]()
        while True:
            with contextlib.suppress(TimeoutError):
                lenders.append(threading.Thread(target=self._lend, args=listener.accept()[:1]))
                lenders[-1].start()
            lenders = [one for one in lenders if one.is_alive()]
            self._close_idle()
            if not (lenders or self._idle):
                return

    def _lend(self, connection: socket.socket) -> None:
        """Serves one task. It may be killed at any point, so only whole requests are passed on."""
        with contextlib.suppress(OSError), connection, connection.makefile("rwb") as stream:
            connection.settimeout(None)
            if not secrets.compare_digest(_receive(stream), self._token):
                return
            agent = None
            try:
                agent, started = self._take()
                reply = b""
                while True:
                    try:
                        _send(stream, b"\0" + reply)
                        request = _receive(stream)
                    except OSError:
                        break
                    reply = agent.request(request)
            except Exception as error:
                self._close_idle(all_of_them=bool(agent))  # whatever ended this login has probably ended those too
                code = next((code for code, kind in _ERRORS.items() if isinstance(error, kind)), len(_ERRORS))
                _send(stream, bytes([code]) + str(error).encode(errors="replace"))
            else:
                with self._lock:
                    self._idle.append(_Idle(agent, started, time.monotonic()))
                agent = None
            finally:
                if agent:
                    agent.close()

    def _take(self) -> tuple[Transport, float]:
        self._close_idle()
        with self._lock:
            if self._idle:
                return self._idle.pop()[:2]
        started = time.monotonic()
        return self._start(), started

    def _close_idle(self, all_of_them: bool = False) -> None:
        now = time.monotonic()
        with self._lock:
            idle = [] if all_of_them else self._idle
            kept = [one for one in idle if now - one.returned < IDLE_SECONDS and now - one.started < MAX_AGE_SECONDS]
            ended, self._idle = [one for one in self._idle if one not in kept], kept
        for one in ended:
            one.agent.close()
