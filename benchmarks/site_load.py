"""What a run asks of a cluster's file system and processors."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import ours
from benchmarks.bed import scratch
from benchmarks.timing import processes_of, timed

SHORT_JOBS, GIB, QUEUE_SECONDS = 24, 2**30, 15
QUEUED, SETTLE_SECONDS, IDLE_SECONDS = 500, 60, 60
# The site's Python, under a program that reports to a file. strace follows no child, as a pilot traces those itself.
_WATCHED = """#!/bin/sh
case "$*" in *pilots.pilot*) who=pilot ;; *" -c "*) who=login ;; *) who=other ;; esac
exec {} "$(dirname "$0")/$who.$$" python3 "$@"
"""
_STRACE = "strace -ttt -y -e trace=%file -o"
_TIME = """bash -c 'python3 "${@:2}"; times >"$0"'"""
_SIZES = """version 1.0
task sizes {
  input { Array[File] files }
  command <<< stat -L -c %s ~{sep=" " files} >>>
  runtime { cpu: 2  memory: "1 GiB" }
  output { Array[String] bytes = read_lines(stdout()) }
}
"""


class Traces:
    """The calls that name a path below a site's `work_dir`. Listing a folder or reading a file counts once."""

    def __init__(self, folder, work_dir):
        self.folder, self._work_dir = folder, work_dir

    def of(self, who):
        """For each such process, its calls as (time, text)."""
        for trace in self.folder.glob(f"{who}.*"):
            lines = (line.split(" ", 1) for line in trace.read_text().splitlines() if self._is_call(line))
            yield [(float(when), text) for when, text in lines]

    def _is_call(self, line):
        return self._work_dir in re.sub(r"AT_FDCWD<[^>]*>", "", line) and "AT_EMPTY_PATH" not in line


@contextlib.contextmanager
def _traced(hpc, tracer=_STRACE, **settings):
    """Yields a site whose agent and pilots run under the tracer, and its reports."""
    with tempfile.TemporaryDirectory(dir=hpc["HPC_WORK_DIR"]) as name, ours.cluster(hpc) as site:
        folder = Path(name)
        (folder / "python").write_text(_WATCHED.format(tracer))
        (folder / "python").chmod(0o755)
        folder.chmod(0o777)
        site.settings |= {"python": f"{folder}/python", **settings}
        yield site, Traces(folder, site.settings["work_dir"])


def _configured(folder, site):
    """The environment for a command in this folder."""
    (folder / "airflow-wf.yaml").write_text(json.dumps({"sites": {"bench": site.settings}}))
    return os.environ | site.environment | {"AIRFLOW_WF_HOME": f"{folder}/home"}


def _await_pilots(hpc, work_dir):
    def is_left(process):
        with contextlib.suppress(Exception):  # it has ended
            return work_dir in " ".join(process.cmdline())

    while any(map(is_left, processes_of(hpc["HPC_SSH_USER"]))):
        time.sleep(0.2)


def slurm_idle(hpc, _):
    """A run whose jobs are all held in the queue, in its second minute, and a pilot that waits for a job in vain."""
    held = _traced(hpc, defaults={"extra_args": ["--hold"]})
    with held as (site, traces), scratch(tempfile.gettempdir(), "scatter", QUEUED) as folder:
        environment = _configured(folder, site)
        command = [ours.COMMAND, "run", "--verbose", "scatter.wdl", "wdl.json"]  # it follows logs, as a task does
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as run:
            time.sleep(SETTLE_SECONDS + IDLE_SECONDS)
            until = time.time()
            if run.poll() is not None:
                raise RuntimeError("the run did not wait for its jobs")
            run.terminate()  # in the background, it would inherit an ignored SIGINT
        calls = sum(until - IDLE_SECONDS < when < until for calls in traces.of("login") for when, _ in calls)
        yield f"{QUEUED} queued jobs, calls a second on the login node", calls / IDLE_SECONDS
    with _traced(hpc) as (site, traces), ours.command_line(contextlib.nullcontext(site), "sleeps", [0], "wdl") as call:
        call()
        _await_pilots(hpc, site.settings["work_dir"])
        (calls,) = traces.of("pilot")
        ended = max(when for when, text in calls if "end.json" in text)
        yield "an idle pilot, calls a second", sum(when > ended for when, _ in calls) / (calls[-1][0] - ended)


def slurm_footprint(hpc, _):
    """Of jobs that print a number. On NFS not each call is a request to the server: `nfs_calls` counts those."""
    with _traced(hpc, max_jobs=4) as (site, traces):
        with ours.command_line(contextlib.nullcontext(site), "sleeps", [0] * SHORT_JOBS, "wdl") as call:
            call()
        _await_pilots(hpc, site.settings["work_dir"])
        for who in ("login", "pilot"):
            yield f"{SHORT_JOBS} short jobs, calls of the {who}", sum(map(len, traces.of(who)))
        work_dir = Path(site.settings["work_dir"])
        left = [path for top in ("jobs", "index") for path in work_dir.glob(f"{top}/??/**/*")]  # `??` are shared
        yield "inodes that a job leaves", len(left) / SHORT_JOBS


def slurm_job_cpu(hpc, count):
    """In the scatter. The pilots' time includes their starts."""
    with _traced(hpc, _TIME) as (site, reports):
        with ours.command_line(contextlib.nullcontext(site), "scatter", count, "wdl") as call:
            call()
        _await_pilots(hpc, site.settings["work_dir"])
        for who, name in (("login", "the login node"), ("pilot", "pilots and their jobs")):
            texts = (report.read_text().splitlines()[1] for report in reports.folder.glob(f"{who}.*"))
            seconds = sum(60 * int(m) + float(s) for text in texts for m, s in re.findall(r"(\d+)m([\d.]+)s", text))
            yield f"{name}, ms of CPU for each job", 1000 * seconds / count


def slurm_large_input(hpc, count):
    """The first run on two new files of together `count` / 100 GiB, where each allocation has to wait."""
    with ours.cluster(hpc) as site, tempfile.TemporaryDirectory(dir=hpc["HPC_WORK_DIR"]) as name:
        folder, size = Path(name), count * GIB // 200
        folder.chmod(0o755)
        site.settings["defaults"] = {"extra_args": [f"--begin=now+{QUEUE_SECONDS}"]}
        files, block = [folder / f"reads_{number}" for number in (1, 2)], os.urandom(2**20)
        for path in files:
            with path.open("wb") as file:
                file.writelines([block] * (size >> 20))
        yield "reading them, MiB a second", _read_uncached(files)
        (folder / "sizes.wdl").write_text(_SIZES)
        (folder / "inputs.json").write_text(json.dumps({"sizes.files": list(map(str, files))}))
        command = [ours.COMMAND, "run", "sizes.wdl", "inputs.json"]
        yield "the run", timed(command, folder, _configured(folder, site)).seconds
        ends = [json.loads(path.read_text()) for path in Path(site.settings["work_dir"]).glob("jobs/*/*/*/end.json")]
        *hashing, step = sorted(ends, key=lambda end: end["started"])
        yield "waits in the queue", 1 + (step["holder"] not in {end["holder"] for end in hashing})
        seconds = max(end["ended"] for end in hashing) - hashing[0]["started"]
        yield "hashing, MiB a second", (2 * size >> 20) / seconds


def _read_uncached(files):
    """Returns the MiB a second. The files are in the page cache neither before nor after."""
    seconds = 0.0
    for path in files:
        with path.open("rb", buffering=0) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            started = time.monotonic()
            while file.read(2**20):
                pass
            seconds += time.monotonic() - started
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sum(path.stat().st_size >> 20 for path in files) / seconds
