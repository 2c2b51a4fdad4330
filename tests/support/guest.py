"""The test bed's guest: a Slurm whose login node and compute node are two clients of an NFS server and of Samba."""

import contextlib
import functools
import json
import os
import shlex
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.support.project import Place

SCRIPT = Path(__file__).parents[2] / "testbed" / "guest.sh"
KINDS = {"nfs": "nfs", "samba": "smb"}  # each kind of place, with its share
ACCOUNT = "wfguest"


def script(*arguments, check=True):
    done = subprocess.run([SCRIPT, *map(str, arguments)], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def on(machine, command, check=True):
    """Runs a shell command as root on the `server`, the `login` node or the compute `node`."""
    return script("exec", machine, "sh", "-ec", command, check=check)


def nfs_calls():
    lines = dict(line.split(maxsplit=1) for line in on("server", "cat /proc/net/rpc/nfsd").splitlines())
    return int(lines["rpc"].split()[0])


@functools.cache
def variables():
    """Starts the guest, unless it is up. It stays up until `testbed/guest.sh down`."""
    if os.geteuid():
        pytest.skip("The guest needs root.")
    if not script("status", check=False):
        script("install")
    script("up")
    return dict(shlex.split(line)[1].split("=", 1) for line in script("env").splitlines())


def connection(**fields):
    key_file = variables()["GUEST_KEY_FILE"]
    host_key = " ".join(Path(f"{key_file}.pub").read_text().split()[:2])
    extra = {"key_file": key_file, "host_key": host_key, "conn_timeout": 120}
    login = {"conn_type": "ssh", "host": "127.0.0.1", "login": ACCOUNT, "port": int(variables()["GUEST_PORT"])}
    return json.dumps(login | {"extra": extra} | fields)


@contextlib.contextmanager
def guest_place(kind, folder):
    """Its `data` and `work_dir` lead to the server's own disk, so neither client is told of a change there."""
    environment = {"AIRFLOW_CONN_GUEST": connection()}
    top, server = f"{KINDS[kind]}/{uuid.uuid4().hex[:8]}", folder / "server"
    on("server", f"install -d -m 777 /export/{top} /export/{top}/data")
    server.mkdir()
    script("mount", server)
    site = {"type": "slurm", "conn_id": "guest", "container": "none", "max_jobs": 1}
    site |= {"work_dir": f"/{top}/work", "input_roots": [f"/{top}/data"]}
    try:
        yield Place(kind, site, server / top / "work", server / top / "data", f"/{top}/data", environment)
    finally:
        subprocess.run(["umount", "--lazy", server], check=True)
        on("server", f"rm -rf /export/{top}", check=False)
