"""Jobs on a compute node that is another client of the share than the login node, under cgroup v2."""

import shlex
import uuid
from pathlib import Path

import pytest

from airflow_wf_provider import agent
from tests.cache.workflows import scatter
from tests.sites.hosts.driving import claim, printed, run, start
from tests.support import guest
from tests.support.project import Project

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
on_nfs = pytest.mark.parametrize("share", ["nfs"], indirect=True)


def test_short_jobs_are_right_and_then_reused(share, tmp_path):
    project, numbers = Project(tmp_path, share), list(range(24))
    project.write("w.wdl", scatter("echo ~{number * 2}"))
    for _ in range(2):
        assert project.run("w.wdl", {"numbers": numbers}).outputs == {"said": [str(2 * n) for n in numbers]}
    assert len(project.attempts("it")) == len(numbers)


def test_a_running_job_shows_its_log_and_can_be_cancelled(site):
    attempt = claim(site, "echo started; sleep 3000")
    start(site, attempt)
    site.cancel([attempt])
    assert (run(site, attempt)[0].cause, printed(site, attempt)) == ("cancelled", "started\n")


VERDICTS = """
import os, sys
sys.path.append(sys.argv[1])
from agent.job.memory import MemoryWatch
watch = MemoryWatch()
for script in sys.argv[2:]:
    watch.start()
    code = os.waitstatus_to_exitcode(os.system("echo 1000 > /proc/self/oom_score_adj; " + script))
    print(bool(watch.verdict(128 - code if code < 0 else code, code != 0, b"")))
"""
HOLD = "dd if=/dev/zero of=/dev/null count=1 bs={}M"


def test_the_kernels_count_of_kills_is_read_under_cgroup_v2():
    """Without Slurm, in a cgroup that is laid out like a job's, whose limit lies above the process's own cgroup."""
    guest.variables()
    job, scripts = f"/sys/fs/cgroup/{uuid.uuid4().hex}", [HOLD.format(5), HOLD.format(60) + "; true", "kill -9 $$"]
    enter = (
        f"mkdir -p {job}/job_7/task; cd {job}; for at in . job_7; do echo +memory > $at/cgroup.subtree_control; done"
    )
    enter += "; echo 40M > job_7/memory.max; echo $$ > job_7/task/cgroup.procs"
    python = shlex.join(["python3", "-S", "-c", VERDICTS, str(Path(agent.__file__).parents[1]), *scripts])
    assert guest.on("node", f"{enter}; SLURM_JOB_ID=7 {python}").split() == ["False", "True", "False"]


@on_nfs
def test_running_out_of_memory_is_told_from_other_endings(site):
    scripts = ["cat /proc/self/cgroup; " + HOLD.format(20), "kill -9 $$", HOLD.format(200), HOLD.format(200) + "; true"]
    attempts = [claim(site, script, memory_mb=100) for script in scripts]
    ends = [(end.cause, end.exit_code) for end in run(site, *attempts)]
    assert ends == [("exited", 0), ("exited", 137), ("out_of_memory", 137), ("out_of_memory", 0)]
    assert printed(site, attempts[0]).startswith("0::/system.slice/")
