"""What it costs to observe jobs, and to hash a large text."""

import functools
import json
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from airflow_wf_provider.agent.fs.hashing import read_content
from benchmarks import ours, scheduler
from benchmarks.bed import STATE
from benchmarks.timing import timed

EXAMPLE = Path(__file__).parents[1] / "dags/variants/variants_wdl.wdl"
IMAGE = STATE / "hpc/images/debian"
KINDS = {"observed": False, "not observed": True}  # with the site's `trust_declared_inputs`


def command_seconds(genome_length, pairs):
    """The mean of each kind. They differ by less than the machine drifts, so they run at once and then swap cores."""
    cores, times = sorted(os.sched_getaffinity(0))[:2], []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(pairs):
            times.append(list(pool.map(functools.partial(_command_seconds, genome_length), KINDS, cores)))
            cores.reverse()
    return zip(KINDS, map(statistics.mean, zip(*times, strict=True)), strict=True)


def scheduled_seconds(pairs):
    """The median of each kind under the embedded Airflow, with the example's own inputs."""
    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), []
        sites = {f"site_{trusts}": _site(folder / str(trusts), trusts) for trusts in KINDS.values()}
        with scheduler.resident(ours.Site(sites["site_False"], _tools(folder))) as resident:
            shutil.copy(EXAMPLE, resident.airflow.dags)
            resident.airflow.write(
                "airflow-wf.yaml", {"sites": sites, "default_site": "site_False", **scheduler.EXCLUDED}
            )
            for _ in range(pairs + 1):
                confs = ({"wf:site": site, "wf:reuse": False} for site in sites)
                times.append([resident.timed([resident.airflow.trigger(EXAMPLE.stem, conf)]) for conf in confs])
        for trusts in KINDS.values():
            _check(folder / str(trusts), trusts)
    return zip(KINDS, map(statistics.median, zip(*times[1:], strict=True)), strict=True)


def _command_seconds(genome_length, kind, core):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site = _site(folder / "work", KINDS[kind]) | {"cores": 1}
        (folder / "airflow-wf.yaml").write_text(json.dumps({"sites": {"bench": site}}))
        environment = (
            os.environ | _tools(folder) | {"AIRFLOW_WF_HOME": name, "AIRFLOW_WF_CONFIG": f"{name}/airflow-wf.yaml"}
        )
        command = ["taskset", "-c", str(core), ours.COMMAND, "run", EXAMPLE, f"genome_length={genome_length}"]
        done = timed(command, folder, environment)
        _check(folder / "work", KINDS[kind])
        return done.seconds


def _site(work_dir, trusts):
    return {"type": "local", "work_dir": str(work_dir), "container": "none", "trust_declared_inputs": trusts}


def _tools(folder):
    """The variables that give jobs the programs of the test bed's image."""
    for program in ("bwa", "samtools", "bcftools"):
        (folder / program).symlink_to(IMAGE / "usr/bin" / program)
    return {"PATH": f"{folder}:/usr/bin:/bin", "LD_LIBRARY_PATH": str(next(IMAGE.glob("usr/lib/*-linux-gnu")))}


def _check(work_dir, trusts):
    ends = [json.loads(path.read_text()) for path in work_dir.glob("jobs/*/*/*/end.json")]
    assert {"reads" in end for end in ends} == {not trusts}


def hashing_seconds():
    """For 256 MiB of SAM whose header names an input, and for as many bytes that are no text."""
    line = b"read\t99\tchr1\t1\t60\t150M\t=\t1\t300\t" + b"ACGTA" * 30 + b"\t" + b"F/:,A" * 30 + b"\n"
    for header in (b"@PG\tCL:bwa mem /_wf/in/0123456789abcdef/ref.fa /data/r1.fq\n", b"\0"):
        with tempfile.NamedTemporaryFile() as file:
            size = file.write(header + line * (2**28 // len(line)))
            file.flush()
            started = time.perf_counter()
            read_content(file.name, size)
            yield time.perf_counter() - started
