"""Slurm and Grid Engine sites, reached with ordinary SSH Connections.

The SSH provider's own client cannot go through a jump host, and older ones skip the check of the host's key.
"""

import base64
import contextlib
import getpass
import os
import time
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import SSHCertificate, load_ssh_public_identity

from airflow_wf_provider.hooks.connections import find_connection
from airflow_wf_provider.model.errors import LoginNeededError, SiteError
from airflow_wf_provider.model.values import fingerprint
from airflow_wf_provider.settings.hosts import ClusterSettings
from airflow_wf_provider.sites.hosts.cluster import cluster_site
from airflow_wf_provider.sites.interface import Site
from airflow_wf_provider.transport.channel import Transport, start_agent
from airflow_wf_provider.transport.relay import borrow
from airflow_wf_provider.transport.shared_login import SharedLogin
from airflow_wf_provider.transport.ssh import CONNECT_SECONDS, Host, SshChannel


def open_cluster_site(name: str, settings: ClusterSettings) -> Site:
    route = route_to(name, settings.jump_conn_id, settings.conn_id)
    shared = SharedLogin(name, route)

    def start(prologue: str, python: str) -> Transport:
        if shared.is_used:  # not relayed, since idle agents would use up its few sessions
            return start_agent(name, partial(shared.connect, prologue, python))
        for certificate in filter(None, map(_expired_certificate, route)):
            raise LoginNeededError(name, f"The certificate {certificate} of site `{name}` has expired. Renew it.")
        login = [name, prologue, python, *(host.digest for host in route)]
        return borrow(login, partial(start_agent, name, partial(SshChannel, route, prologue, python)))

    return cluster_site(name, settings, start)


def route_to(site: str, *conn_ids: str | None) -> list[Host]:
    route = []
    for conn_id in filter(None, conn_ids):
        try:
            route.append(_host(conn_id))
        except Exception as error:  # of Airflow, the provider or paramiko, whose classes have moved between versions
            raise SiteError(f"Site `{site}` cannot use the SSH Connection `{conn_id}`: {error}") from None
    return route


def _expired_certificate(host: Host) -> Path | None:
    """The certificate of a host's key file, if it has expired and there is no other way in to try."""
    if not host.login["key_filename"] or host.login["password"] or host.login["pkey"] or os.getenv("SSH_AUTH_SOCK"):
        return None
    path = Path(host.login["key_filename"].removesuffix("-cert.pub") + "-cert.pub")
    with contextlib.suppress(OSError, ValueError, UnsupportedAlgorithm):
        found = load_ssh_public_identity(path.read_bytes())
        return path if isinstance(found, SSHCertificate) and found.valid_before <= time.time() else None
    return None


def _host(conn_id: str) -> Host:
    connection = find_connection(conn_id)
    if connection is None or not connection.host:
        raise SiteError("it names no host" if connection else "there is none of that name")
    extras, config_file = connection.extras, Path("~/.ssh/config").expanduser()
    own_port = f"Port {int(connection.port)}\n" if connection.port else ""  # for a ProxyCommand's %p
    config = paramiko.SSHConfig.from_text(own_port + (config_file.read_text() if config_file.is_file() else ""))
    configured = config.lookup(connection.host)
    pkey = _private_key(conn_id) if "private_key" in extras else None
    key_file = extras.get("key_file") or (None if connection.password else configured.get("identityfile", [None])[0])
    has_own_login = pkey or key_file or connection.password
    login = {
        "username": connection.login or getpass.getuser(),
        "password": connection.password or None,
        "pkey": pkey,
        "key_filename": key_file and os.path.expanduser(key_file),
        "passphrase": extras.get("private_key_passphrase"),
        "look_for_keys": str(extras.get("look_for_keys")).lower() != "false" and not has_own_login,
        "disabled_algorithms": extras.get("disabled_algorithms"),
        "timeout": int(extras.get("conn_timeout", CONNECT_SECONDS)),
        "banner_timeout": CONNECT_SECONDS,
    }
    port, given = int(connection.port or 22), extras.get("host_key") or ""
    keys = [_host_key(line) for line in given.splitlines() if line.strip()]
    verify = bool(keys) or str(extras.get("no_host_key_check")).lower() != "true"
    keys = keys or _known_keys(connection.host if port == 22 else f"[{connection.host}]:{port}")
    proxy, key_texts = configured.get("proxycommand"), [key.get_base64() for key in keys]
    digest = fingerprint([connection.host, port, login | {"pkey": None}, extras, key_texts, proxy])
    return Host(conn_id, connection.host, port, login, keys, verify, proxy, digest)


def _known_keys(host: str) -> list[paramiko.PKey]:
    """A host's keys in known_hosts. Paramiko's reader knows no patterns, and fails on @cert-authority or @revoked."""
    file, keys = Path("~/.ssh/known_hosts").expanduser(), []
    lines = [line.split() for line in file.read_text(errors="replace").splitlines()] if file.is_file() else []
    revoked = {word for words in lines if words[:1] == ["@revoked"] for word in words[3:4]}
    for words in lines:
        with contextlib.suppress(SiteError, ValueError, AssertionError):  # as ssh does, with a line that it cannot read
            if len(words) > 2 and words[0][0] not in "#@" and words[2] not in revoked and _names(words[0], host):
                keys.append(_host_key(words[2]))
    return keys


def _names(patterns: str, host: str) -> bool:
    host = host.lower()
    if patterns.startswith("|1|"):
        return paramiko.HostKeys.hash_host(host, patterns) == patterns
    fitting = [one for one in patterns.lower().split(",") if fnmatchcase(host, one.lstrip("!").replace("[", "[[]"))]
    return bool(fitting) and not any(one.startswith("!") for one in fitting)


def _host_key(text: str) -> paramiko.PKey:
    """Parses a key as known_hosts has it, but without the host. The type before it is optional."""
    words = text.split()
    try:
        data = base64.b64decode(words[1] if len(words) > 1 else text)
        return paramiko.PKey.from_type_string(paramiko.Message(data).get_text(), data)
    except (ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise SiteError("its `host_key` must be a key's type and data, as in `ssh-ed25519 AAAA...`") from None


def _private_key(conn_id: str) -> paramiko.PKey | None:
    from airflow.providers.ssh.hooks.ssh import SSHHook

    return SSHHook(ssh_conn_id=conn_id).pkey
