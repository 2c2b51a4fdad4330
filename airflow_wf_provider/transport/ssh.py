"""The agent's channel to a login node, through any number of jump hosts."""

import contextlib
import logging
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import paramiko
from msgspec import Struct

from airflow_wf_provider.model.errors import SiteError
from airflow_wf_provider.transport.channel import (
    LOGIN_COMMAND,
    MAX_COMPLAINT_BYTES,
    SILENCE_SECONDS,
    failure_of,
    start_script,
)

CONNECT_SECONDS = 30
KEEPALIVE_SECONDS = 30
UNACKNOWLEDGED_SECONDS = 90  # without this, TCP takes a quarter of an hour to notice that a host has gone
# Paramiko announces each login, and logs a traceback for each failure that we report ourselves.
_MUTED = logging.getLogger(__name__ + ".paramiko")
_MUTED.setLevel(logging.CRITICAL)


class Host(Struct, frozen=True):
    name: str  # of its Connection
    address: str
    port: int
    login: dict[str, Any]  # arguments of paramiko's `connect`
    keys: Sequence[paramiko.PKey] = ()  # login nodes that share a name may each have their own
    verify: bool = True
    proxy_command: str | None = None
    digest: str = ""  # of its whole Connection, credentials included

    def __repr__(self) -> str:
        return f"{self.address}:{self.port} (Connection `{self.name}`)"  # never its password


class SshChannel:
    """A channel to the last host of `route`, where a login shell runs `prologue` and then starts the agent."""

    def __init__(self, route: Sequence[Host], prologue: str, python: str) -> None:
        self._clients: list[paramiko.SSHClient | _Proxy] = []
        self._host, self._complaint = route[-1], b""
        try:
            transport = None
            for host in route:
                transport = self._log_in(host, transport)
            assert transport
            self._channel = transport.open_session(timeout=CONNECT_SECONDS)
            self._channel.settimeout(SILENCE_SECONDS)
            self._channel.exec_command(LOGIN_COMMAND)
            self._channel.sendall(start_script(prologue, python))
        except BaseException as error:
            self.close()
            if isinstance(error, paramiko.SSHException | OSError | EOFError):
                kind = ConnectionResetError if isinstance(error, ConnectionResetError) else ConnectionError
                raise kind(f"{host!r}: {str(error) or 'the connection was closed'}") from error
            raise

    def send(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise self._failure() from error

    def receive(self) -> bytes:
        try:
            data = self._channel.recv(2**20)
        except TimeoutError as error:
            raise ConnectionError(f"{self._host!r} was silent for {SILENCE_SECONDS} s") from error
        self._drain_stderr()
        if not data:
            raise self._failure()
        return data

    def close(self) -> None:
        while self._clients:
            with contextlib.suppress(EOFError, OSError):
                self._clients.pop().close()

    def _drain_stderr(self) -> None:
        while self._channel.recv_stderr_ready():
            self._complaint = (self._complaint + self._channel.recv_stderr(2**16))[-MAX_COMPLAINT_BYTES:]

    def _failure(self) -> Exception:
        self._channel.status_event.wait(2)
        self._drain_stderr()
        return failure_of(repr(self._host), self._channel.exit_status, self._complaint)

    def _log_in(self, host: Host, through: paramiko.Transport | None) -> paramiko.Transport:
        proxy = None
        if host.proxy_command and not through:
            self._clients.append(proxy := _Proxy(host.proxy_command))
        self._clients.append(client := paramiko.SSHClient())
        client.set_log_channel(_MUTED.name)
        client.set_missing_host_key_policy(_Verify(host) if host.verify else paramiko.MissingHostKeyPolicy())
        login, factory = _with_key_loaded(host.login), partial(_transport_for, host)
        stream = proxy.stream if proxy else _socket_to(host, through)
        began = time.monotonic()
        try:
            client.connect(host.address, host.port, sock=stream, transport_factory=factory, **login)
        except (paramiko.SSHException, FileNotFoundError, EOFError) as error:
            transport = client.get_transport()
            if transport and not transport.remote_version:
                if proxy and (said := proxy.complaint()):
                    raise _proxy_failure(host, said) from None
                raise ConnectionResetError(f"it hung up, as sshd does beyond MaxStartups ({error})") from error
            # A refusal is final, since more tries can lock an account. A busy server hangs up instead, or is slow:
            # of the keys that it tries, paramiko reports only the last one's error.
            is_quick = transport and time.monotonic() - began < transport.auth_timeout
            if transport and is_quick and transport.is_active() and transport.initial_kex_done:
                raise SiteError(f"{host!r} does not accept the login of {host.login['username']}: {error}") from None
            raise
        transport = client.get_transport()
        assert transport
        transport.set_keepalive(KEEPALIVE_SECONDS)
        return transport


class _Proxy:
    """Runs a ProxyCommand. Paramiko's own class spins once the command has ended, and never reads its stderr."""

    def __init__(self, command: str) -> None:
        self.stream, theirs = socket.socketpair()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            end = theirs.fileno()
            self._process = subprocess.Popen(shlex.split(command), stdin=end, stdout=end, stderr=self._stderr)

    def complaint(self) -> str:
        file = self._stderr.fileno()
        start = max(0, os.fstat(file).st_size - MAX_COMPLAINT_BYTES)
        return os.pread(file, MAX_COMPLAINT_BYTES, start).decode(errors="replace").strip()

    def close(self) -> None:
        self.stream.close()
        self._stderr.close()
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)


def _proxy_failure(host: Host, said: str) -> Exception:
    if re.search("Permission denied|Too many authentication failures|Host key verification failed", said):
        return SiteError(f"The ProxyCommand of {host!r} cannot log in: {said}")
    kind = ConnectionResetError if "_exchange_identification" in said else ConnectionError  # as beyond MaxStartups
    return kind(f"its ProxyCommand failed: {said}")


def _with_key_loaded(login: dict[str, Any]) -> dict[str, Any]:
    """Load the key file ourselves: paramiko would try each type of key, and hide the server's answer behind the last.

    It is read at each login, because certificates are renewed. One that cannot be read is left to paramiko, which
    goes on to ssh-agent.
    """
    if login.get("key_filename") and not login.get("pkey"):
        path = login["key_filename"].removesuffix("-cert.pub")
        for kind in (paramiko.RSAKey, paramiko.ECDSAKey, paramiko.Ed25519Key):
            with contextlib.suppress(paramiko.SSHException, OSError, ValueError):
                key = kind.from_private_key_file(path, login.get("passphrase") or login.get("password"))
                if os.path.isfile(f"{path}-cert.pub"):
                    key.load_certificate(f"{path}-cert.pub")
                return login | {"pkey": key, "key_filename": None}
    return login


def _socket_to(host: Host, through: paramiko.Transport | None) -> Any:
    seconds = host.login["timeout"]
    if through:
        return through.open_channel("direct-tcpip", (host.address, host.port), ("", 0), timeout=seconds)
    direct = socket.create_connection((host.address, host.port), seconds)
    direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small request waits 40 ms for an ACK
    if sys.platform == "linux":
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * UNACKNOWLEDGED_SECONDS)
    return direct


class _Unattended(paramiko.Transport):
    def auth_interactive_dumb(self, *_: Any, **__: Any) -> list[str]:
        """After a key, the server wants more. Paramiko would ask for it on this process's stdin."""
        raise paramiko.AuthenticationException("it asks for a one-time code or a password; run `airflow-wf login`")


def _transport_for(host: Host, stream: Any, **options: Any) -> paramiko.Transport:
    """A paramiko transport that prefers the types of host key that are on record."""
    transport, known = _Unattended(stream, **options), {key.get_name() for key in host.keys}
    known |= {"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in known else set()
    security = transport.get_security_options()
    security.key_types = sorted(security.key_types, key=lambda name: name not in known)
    return transport


class _Verify(paramiko.MissingHostKeyPolicy):
    """Checks a host key against all on record. Paramiko's own check allows a name only one key of each type."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key in self._host.keys:
            return
        fault = "is not the one on record" if self._host.keys else "is not known"
        raise SiteError(
            f"The host key of {self._host!r} {fault}. It offers `{key.get_name()} {key.get_base64()}`. "
            "Check that with its administrator, then put it in the Connection's extra `host_key` or in "
            "~/.ssh/known_hosts."
        )
