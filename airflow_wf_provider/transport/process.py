"""The agent's channel through a child process: a login shell on this machine, or `ssh` over an open login."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial

from airflow_wf_provider.transport.channel import (
    LOGIN_COMMAND,
    MAX_COMPLAINT_BYTES,
    SILENCE_SECONDS,
    Transport,
    failure_of,
    start_agent,
    start_script,
)
from airflow_wf_provider.transport.relay import borrow

# Slurm hands the submitter's environment to jobs, and a worker's holds Airflow's secrets. So the shell starts with
# about what sshd would give it, and with what tells the scheduler's commands where their cluster is.
_PASSED = {"HOME", "USER", "LOGNAME", "SHELL", "KRB5CCNAME", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"}
_PASSED |= {"SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"}
_PATH = "/usr/local/bin:/usr/bin:/bin"
_SSH_FAILED = 255


def on_this_machine(site: str, prologue: str, python: str) -> Transport:
    env = {name: value for name, value in os.environ.items() if name in _PASSED} | {"PATH": _PATH}
    connect = partial(ProcessChannel, "this machine", ["sh", "-c", f"cd; exec {LOGIN_COMMAND}"], env, prologue, python)
    return borrow([site, prologue, python, env], partial(start_agent, site, connect))


class ProcessChannel:
    """`argv` runs `LOGIN_COMMAND` on `host`. There `prologue` runs first, in the shell that then becomes the agent."""

    def __init__(self, host: str, argv: Sequence[str], env: dict[str, str] | None, prologue: str, python: str) -> None:
        self._host, self._stderr = host, tempfile.TemporaryFile()  # noqa: SIM115
        self._stream, theirs = socket.socketpair()
        self._stream.settimeout(SILENCE_SECONDS)
        with theirs:  # in a session of its own, since Ctrl-C must not end the agent that is to cancel the jobs
            end = theirs.fileno()
            self._process = subprocess.Popen(
                argv, stdin=end, stdout=end, stderr=self._stderr, env=env, start_new_session=True
            )
        self.send(start_script(prologue, python))

    def send(self, data: bytes) -> None:
        try:
            self._stream.sendall(data)
        except OSError as error:
            raise self._failure() from error

    def receive(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := self._stream.recv(2**20):
                return data
        raise self._failure()

    def close(self) -> None:
        """The agent ends by itself once it has finished its request."""
        self._stream.close()
        self._stderr.close()
        self._exit_code()

    def _exit_code(self) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(2)
        return -1

    def _failure(self) -> Exception:
        code, file = self._exit_code(), self._stderr.fileno()
        said = os.pread(file, MAX_COMPLAINT_BYTES, max(0, os.fstat(file).st_size - MAX_COMPLAINT_BYTES))
        if code == _SSH_FAILED:  # as when the login has all the sessions that sshd's MaxSessions allows
            return ConnectionResetError(f"{self._host}: {said.decode(errors='replace').strip()}")
        return failure_of(self._host, code, said)
