"""Logins that the tasks of a run share. Each task here is a process, with a real agent behind a real sshd."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.sites.hosts.driving import until
from tests.support.hpc import hpc  # noqa: F401
from tests.support.sshd import own_sshd

TASK = """
import ctypes, json, sys, threading, msgspec
from airflow_wf_provider.agent import protocol
from airflow_wf_provider.hooks.sites import open_site
from airflow_wf_provider.model.errors import SiteError
from airflow_wf_provider.settings.config import decode_config
from airflow_wf_provider.transport import relay

ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable, like Airflow's tasks
settings, scope, first = json.loads(sys.argv[1])
anew = False
exec(first)
with relay.shared_within(scope, anew):
    store = open_site("hpc", decode_config({"sites": {"hpc": settings}}).sites["hpc"]).store
    try:
        for line in sys.stdin:
            store.write({store.work("é"): line * 100_000})
            assert store.read([store.work("é")]) == [line * 100_000]
            print(store.call(protocol.login_environment(""))["RELEASE"], flush=True)
    except SiteError as error:
        print(error)
"""


class Tasks:
    def __init__(self, cluster, sshd, home):
        self.sshd, self.relays, self.release = sshd, home / "relays", cluster.folder / "release"
        self.release.write_text("1")
        self._site = cluster.site("slurm", setup=f"export RELEASE=$(cat {self.release})")
        self.environment = os.environ | {"AIRFLOW_WF_HOME": str(home), "AIRFLOW_CONN_HPC_LOGIN": sshd.connection()}
        self.environment.pop("SSH_AUTH_SOCK", None)

    def start(self, scope="run", first=""):
        command = [sys.executable, "-c", TASK, json.dumps([self._site, scope, first])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, env=self.environment, text=True, bufsize=1, **pipes)

    def run(self, scope="run", first=""):
        """What it printed. Like Airflow, this waits until nobody holds the task's stdout."""
        return self.start(scope, first).communicate("ü\n", timeout=120)[0].strip()

    @property
    def logins(self):
        return self.sshd.log.count("Accepted publickey")

    def processes(self):
        running = psutil.process_iter(["cmdline"], ad_value=[])
        return [one for one in running if str(self.release) in " ".join(one.info["cmdline"])]

    def sessions(self):
        return psutil.Process(self.sshd.pid).children(recursive=True)


def ask(task):
    task.stdin.write("x\n")
    return task.stdout.readline().strip()


PATIENT = "relay.IDLE_SECONDS = relay.MAX_AGE_SECONDS = 600"


@pytest.fixture
def tasks(hpc, tmp_path):  # noqa: F811
    with own_sshd(hpc) as sshd:
        yield (found := Tasks(hpc, sshd, tmp_path / ("longer than a socket's path may be " * 3)))
        for process in found.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        until(lambda: not found.sessions())


def test_tasks_in_a_row_log_in_once_and_another_run_sees_a_new_environment(tasks):
    assert ([tasks.run(first=PATIENT) for _ in range(3)], tasks.logins) == (["1"] * 3, 1)
    tasks.release.write_text("2")
    assert (tasks.run("next run"), tasks.run(None), tasks.run(None), tasks.logins) == ("2", "2", "2", 4)


def test_tasks_at_once_have_a_login_each_and_a_killed_one_leaves_its_own_to_the_next(tasks):
    first, second = tasks.start(first=PATIENT), tasks.start()
    assert (ask(first), ask(second), tasks.logins) == ("1", "1", 2)
    first.kill()
    first.communicate()
    assert (tasks.run(), ask(second), tasks.logins) == ("1", "1", 2)
    second.communicate()


def test_an_old_login_serves_its_task_to_the_end_but_no_other(tasks):
    task = tasks.start(first="relay.MAX_AGE_SECONDS = 0")
    assert ask(task) == "1"
    tasks.release.write_text("2")
    assert ask(task) == "1"
    task.communicate()
    assert tasks.run() == "2"


def test_the_tasks_after_a_retry_see_the_fix_that_it_saw(tasks):
    assert tasks.run(first=PATIENT) == "1"
    tasks.release.write_text("2")
    assert (tasks.run(first=f"anew = True; {PATIENT}"), tasks.run(), tasks.logins) == ("2", "2", 2)


def test_the_sockets_name_does_not_admit_anybody(tasks, monkeypatch):
    assert tasks.run(first=PATIENT) == "1"
    monkeypatch.chdir(tasks.relays)
    (name,) = os.listdir()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(name)
        connection.sendall(len(name).to_bytes(8, "big") + name.encode())
        assert connection.recv(1) == b""


def test_an_idle_relay_leaves_nothing(tasks):
    assert tasks.run(first="relay.IDLE_SECONDS = 0.5") == "1"
    until(lambda: not (tasks.processes() or tasks.sessions()))
    assert list(tasks.relays.iterdir()) == []


@pytest.mark.parametrize("victim", ["relay", "login"])
def test_a_task_goes_on_after_the_death_of(tasks, victim):
    task = tasks.start(first=PATIENT)
    assert ask(task) == "1"
    for process in psutil.Process(task.pid).children() if victim == "relay" else tasks.sessions():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    assert (ask(task), tasks.logins) == ("1", 2)
    task.communicate()


def test_an_edited_connection_counts_at_once_and_its_refusal_is_not_repeated(tasks, tmp_path):
    assert tasks.run(first=PATIENT) == "1"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    tasks.environment["AIRFLOW_CONN_HPC_LOGIN"] = tasks.sshd.connection(key_file=str(tmp_path / "key"))
    assert "does not accept the login" in tasks.run()
    until(lambda: "authenticating user" in tasks.sshd.log)
    assert tasks.sshd.log.count("authenticating user") == 1


@pytest.mark.parametrize("obstacle", ["an open folder", "a thread"])
def test_where_a_relay_would_be_unsafe_each_task_logs_in(tasks, obstacle):
    first = "threading.Thread(target=threading.Event().wait, daemon=True).start()" * (obstacle == "a thread")
    tasks.relays.mkdir(parents=True)
    tasks.relays.chmod(0o700 if first else 0o750)
    assert (tasks.run(first=first), tasks.run(first=first), tasks.logins) == ("1", "1", 2)
