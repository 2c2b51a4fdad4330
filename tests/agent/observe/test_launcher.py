"""Observed jobs that one pilot runs in a row share the process that starts them, and nothing else."""

import subprocess
import sys

import pytest

from airflow_wf_provider.agent.observe import read_sets
from airflow_wf_provider.model.attempt import Manifest
from airflow_wf_provider.settings.hosts import LocalSettings
from airflow_wf_provider.sites.hosts.local import open_local_site
from tests.sites.hosts.driving import claim, is_running, printed, until

PILOT = """
import sys
from airflow_wf_provider.agent.job.executor import Executor
executor = Executor()
for folder in sys.argv[1:]:
    executor.execute(folder)
"""
PARENT = "echo $PPID"


@pytest.fixture
def site(tmp_path):
    return open_local_site("test", LocalSettings(work_dir=str(tmp_path / "site"), container="none"))


def observed(site, script, **job):
    return claim(site, script, job=job, attempt={"observe": True})


def run_in_a_row(site, *attempts):
    subprocess.run([sys.executable, "-c", PILOT, *(attempt.folder for attempt in attempts)], check=True, timeout=300)
    return site.store.load([f"{attempt.folder}/end.json" for attempt in attempts], Manifest)


def test_each_job_has_its_own_exit_code_environment_and_reads(site):
    first = observed(site, f"{PARENT}; echo $GIVEN; exit 3", env={"GIVEN": "first"})
    second = observed(site, f"{PARENT}; echo ${{GIVEN-unset}}; ls /proc/self/fd")
    killed, last = observed(site, "kill -SEGV $$"), observed(site, PARENT)
    ends = run_in_a_row(site, first, second, killed, last)
    assert [(end.exit_code, bool(end.reads)) for end in ends] == [(3, False), (0, True), (139, False), (0, True)]
    parent = printed(site, last).strip()
    assert printed(site, first).split() == [parent, "first"]
    assert printed(site, second).split() == [parent, "unset", "0", "1", "2", "3"]  # the last is that of `ls`
    until(lambda: not is_running(int(parent)))


def test_a_daemon_ends_with_its_job(site, tmp_path):
    daemon = f"setsid sh -c 'echo $$; exec sleep 600' >{tmp_path}/pid &"
    leaving = observed(site, f"{daemon} until [ -s {tmp_path}/pid ]; do sleep 0.1; done")
    looking = observed(site, f"test -s {tmp_path}/pid && test ! -e /proc/$(cat {tmp_path}/pid)")
    assert [end.exit_code for end in run_in_a_row(site, leaving, looking)] == [0, 0]


def test_a_program_that_cannot_start_fails_as_in_a_shell(site, tmp_path):
    (tmp_path / "text").touch()
    attempts = [observed(site, argv) for argv in ("true", ("no-such-program",), (f"{tmp_path}/text",), "true")]
    assert [end.exit_code for end in run_in_a_row(site, *attempts)] == [0, 127, 126, 0]
    assert printed(site, attempts[1], "stderr") == "no-such-program: No such file or directory\n"


@pytest.mark.parametrize("size", [2**11, 2**17 - 100], ids=["fits the pipe", "does not"])
def test_a_large_environment_arrives_whole(site, size):
    large = observed(site, "echo ${#LARGE}", env={"LARGE": "x" * size})
    ends = run_in_a_row(site, observed(site, "true"), large, observed(site, "true"))
    assert ([bool(end.reads) for end in ends], printed(site, large)) == ([True] * 3, f"{size}\n")


@pytest.mark.parametrize("length", [255, 256, 257, 4095])
def test_a_path_of_any_length_is_seen_whole(site, tmp_path, length):
    (tmp_path / "data").write_text("old")
    (end,) = run_in_a_row(site, observed(site, "cat " + f"{tmp_path}/data".rjust(length, "/")))
    (tmp_path / "data").write_text("newer")
    changes = [one for piece in read_sets.changes(site.store.layout, end.reads) for one in piece]
    assert changes == [f"`{tmp_path}/data`, which it read, has changed"]


def test_jobs_go_on_after_one_that_was_not_observed_or_killed_its_parent(site):
    attempts = observed(site, "true"), claim(site, "true"), observed(site, "kill -9 $PPID"), observed(site, "true")
    ends = run_in_a_row(site, *attempts)
    assert [(end.exit_code, bool(end.reads)) for end in ends] == [(0, True), (0, False), (0, True), (0, True)]
