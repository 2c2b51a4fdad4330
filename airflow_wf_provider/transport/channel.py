"""Carries requests to the agent: in this process, or over any stream that can run a command on the site."""

import functools
import io
import logging
import random
import shlex
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from airflow_wf_provider.agent import server
from airflow_wf_provider.model.errors import SiteError, UnreachableError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600  # for a site that answered before; one that never did is reported quickly
FIRST_CONTACT_TRIES = 5
CROWDED_TRIES = 10  # for a server that is there, but hangs up on new connections
MAX_NOISE_BYTES = 2**20
PIECE_BYTES = 2**18  # after each packet, paramiko copies all that is left of what it was given to send
SILENCE_SECONDS = 900  # a request may wait on a slow file system or scheduler, but not for ever
MAX_COMPLAINT_BYTES = 2000
# The script comes on stdin, so whatever the account's shell is, it has only this line to parse.
# Administrators put it in authorized_keys as a forced command, so it must never change.
LOGIN_COMMAND = """bash -lc 'IFS= read -r -d "" wf_script && eval "$wf_script"'"""
# Receives the agent and imports it from a temporary file, so the site needs nothing installed.
BOOTSTRAP = (
    "import sys,tempfile;f=tempfile.NamedTemporaryFile();i=sys.stdin.buffer;f.write(i.read(int(i.readline())));"
    "f.flush();sys.path.insert(0,f.name);import wf_agent.server as s;s.serve()"
)


class Transport(Protocol):
    def request(self, data: bytes) -> bytes: ...

    def close(self) -> None: ...


class Channel(Protocol):
    """The stdin and stdout of `python3 -c BOOTSTRAP`. Raises ConnectionError, or SiteError if a retry is hopeless."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Waits for at least one byte."""

    def close(self) -> None: ...


def start_script(prologue: str, python: str) -> bytes:
    """What `LOGIN_COMMAND` reads first."""
    return f"{prologue}exec {shlex.join([python, '-I', '-S', '-c', BOOTSTRAP])}\0".encode()


def failure_of(host: str, exit_code: int, stderr: bytes) -> Exception:
    """The error for a `LOGIN_COMMAND` that has ended."""
    # Above that, a login shell reports an agent that was killed, or sshd that logins are barred for now.
    if 0 < exit_code <= 128:
        said = stderr.decode(errors="replace").strip()
        return SiteError(f"The agent cannot run on {host}; see the site's `setup` and `python`.\n{said}")
    return ConnectionError(f"{host} closed the connection")


@functools.cache
def agent_archive() -> bytes:
    """The agent as a program for `python3 AGENT.pyz`; the same sources give the same bytes."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:
        entry = "import sys\nfrom wf_agent.server import main\nmain(*sys.argv[1:])\n"
        bundle.writestr(zipfile.ZipInfo("__main__.py"), entry)
        top = Path(server.__file__).parent
        for source in sorted(top.rglob("*.py")):
            bundle.writestr(zipfile.ZipInfo(f"wf_agent/{source.relative_to(top)}"), source.read_bytes())
    return archive.getvalue()


class InProcess:
    def request(self, data: bytes) -> bytes:
        return server.answer(data)

    def close(self) -> None:
        pass


class _Agent:
    """An agent at the other end of a channel, which must be closed after any error."""

    def __init__(self, name: str, channel: Channel) -> None:
        self._name, self._channel, self._received = name, channel, bytearray()

    def start(self) -> None:
        self._channel.send(b"%d\n%s" % (len(agent_archive()), agent_archive()))
        while (start := self._received.find(server.READY)) < 0:
            if len(self._received) > MAX_NOISE_BYTES:
                raise SiteError(f"Site `{self._name}` prints endlessly at login: {bytes(self._received[:200])!r}")
            self._received += self._channel.receive()
        del self._received[: start + len(server.READY)]

    def request(self, data: bytes) -> bytes:
        self._channel.send(server.LENGTH.pack(len(data)) + data[:PIECE_BYTES])
        for start in range(PIECE_BYTES, len(data), PIECE_BYTES):
            self._channel.send(data[start : start + PIECE_BYTES])
        return self._take(server.LENGTH.unpack(self._take(server.LENGTH.size))[0])

    def close(self) -> None:
        self._channel.close()

    def _take(self, count: int) -> bytes:
        while len(self._received) < count:
            self._received += self._channel.receive()
        data = bytes(memoryview(self._received)[:count])
        del self._received[:count]
        return data


def start_agent(name: str, connect: Callable[[], Channel]) -> Transport:
    agent = _Agent(name, connect())
    try:
        agent.start()
    except BaseException:
        agent.close()
        raise
    return agent


class Remote:
    """A transport to one agent, which all threads share. It is started on first use, and again after a drop."""

    def __init__(self, name: str, start: Callable[[], Transport]) -> None:
        self._name, self._start = name, start
        self._agent: Transport | None = None
        self._has_answered = False
        self._lock = threading.Lock()

    def request(self, data: bytes) -> bytes:
        with self._lock:
            deadline, failures = 0.0, 0
            while True:
                try:
                    self._agent = agent = self._agent or self._start()
                    self._has_answered = True
                    return agent.request(data)
                except ConnectionError as error:
                    self.close()
                    failures += 1
                    deadline = deadline or time.monotonic() + PATIENCE_SECONDS  # a drop can take long to show
                    tries = CROWDED_TRIES if isinstance(error, ConnectionResetError) else FIRST_CONTACT_TRIES
                    if time.monotonic() > deadline or (not self._has_answered and failures >= tries):
                        self._has_answered = False  # or each waiting thread would retry for as long again
                        raise UnreachableError(f"Site `{self._name}` cannot be reached: {error}") from error
                    log.warning("Connecting to site `%s` again: %s", self._name, error)
                    time.sleep(random.uniform(0.5, 1) * min(30, 0.25 * 2**failures))
                except BaseException:
                    self.close()  # an interrupted exchange leaves half a reply in the stream
                    raise

    def close(self) -> None:
        agent, self._agent = self._agent, None
        if agent:
            agent.close()
