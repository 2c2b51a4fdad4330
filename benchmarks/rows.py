"""What is measured. Each row yields (name, figure); a figure is seconds unless its name says otherwise."""

import contextlib
import functools
import itertools
import math

import psutil

from benchmarks import batch, cache, listing, observing, ours, parsing, previews, scheduler
from benchmarks.bed import FULL
from benchmarks.commands import local_commands
from benchmarks.growth import local_full_site, local_long_chain, local_warp
from benchmarks.nfs import nfs_calls
from benchmarks.pages import local_pages
from benchmarks.peers import kubernetes as pods
from benchmarks.peers import slurm
from benchmarks.round_trips import slurm_round_trips
from benchmarks.site_load import slurm_footprint, slurm_idle, slurm_job_cpu, slurm_large_input
from benchmarks.sizing.rows import local_replay, local_scratch, slurm_cohort
from benchmarks.timing import peaks_of, processes_of

CHAIN = 20


def _durations(count):
    """At full size, 16 jobs of a minute, and 200 of which a tenth take half a minute."""
    long = math.ceil(60 * count / FULL)
    return {"long jobs": [long] * 16, "uneven jobs": [long // 2 * (n % 10 == 3) for n in range(count // 5)]}


def _peer(name, runner, bed, workload, count, runs=("cold",)):
    with contextlib.closing(runner(bed, workload, count)) as times:
        yield from ((f"{name}, {run}", seconds) for run, seconds in zip(runs, times, strict=False))


def _ours(name, site, workload, count, language, runs=("cold",)):
    with ours.command_line(site, workload, count, language) as call:
        for run in runs:
            yield f"{name} ({language.upper()}), {run}", call("explain" if run == "explain" else "run").seconds


def _sleeps(site, peer, runner, bed, count):
    yield from _ours("start-up", site(), "sleeps", [0], "wdl")
    for shape, durations in _durations(count).items():
        yield from _ours(f"{shape}: ours", site(), "sleeps", durations, "wdl")
        yield "peers", _peer(f"{shape}: {peer}", runner, bed, "sleeps", durations)


def _scheduled(site, count, language, other_sites):
    with site() as first, scheduler.resident(first) as airflow:
        for tasks in (2, CHAIN + 2):
            yield f"{tasks} empty tasks", airflow.floor(tasks)
        cases = {"scatter": (site(), "scatter", count, language), "chain": (site(), "chain", CHAIN, language)}
        cases |= {f"scatter {name}": (other, "scatter", count, language) for name, other in other_sites.items()}
        cases |= {shape: (site(), "sleeps", durations, "wdl") for shape, durations in _durations(count).items()}
        for name, case in cases.items():
            with airflow.dag(*case) as call:
                yield from zip((f"{name}, cold", f"{name}, task instances"), call(), strict=True)
                if name == "scatter":
                    yield "scatter, warm", call()[0]


def slurm_batch(hpc, count):
    """A sample for every 32 of `count`, rounded up."""
    samples = math.ceil(count / 32)
    yield from batch.seconds(hpc, samples)
    yield "peers", _peer("Cromwell", slurm.cromwell, hpc, "batch", samples, ("cold", "warm"))


def slurm_large_batch(hpc, count):
    """Of half as many samples as `count`. Each should cost no more than in `slurm_batch`."""
    for name, seconds in batch.seconds(hpc, count // 2, floors=False):
        yield f"{count // 2} samples: {name}, for each", seconds / (count // 2)


def slurm_scatter(hpc, count):
    yield from _ours("ours", ours.cluster(hpc), "scatter", count, "wdl", ("cold", "warm", "explain"))
    yield from _ours("ours", ours.cluster(hpc), "scatter", count, "cwl", ("cold", "warm"))
    yield from _ours("ours, not observed", ours.cluster(hpc, trust_declared_inputs=True), "scatter", count, "wdl")
    yield from _ours("ours on Grid Engine", ours.cluster(hpc, scheduler="sge"), "scatter", count, "wdl")
    yield "peers", _peer("Cromwell", slurm.cromwell, hpc, "scatter", count, ("cold", "warm"))


def apptainer_scatter(hpc, count):
    yield from _ours("ours", ours.cluster(hpc, "apptainer"), "scatter", count, "wdl", ("cold", "warm", "explain"))
    yield from _peer("bare containers", slurm.bare_containers, hpc, "scatter", count)
    yield "peers", _peer("miniwdl-slurm", slurm.miniwdl, hpc, "scatter", count, ("cold", "warm"))


def slurm_chain(hpc, _):
    for language in ("wdl", "cwl"):
        yield from _ours("ours", ours.cluster(hpc), "chain", CHAIN, language)
    yield from _ours("ours with Apptainer", ours.cluster(hpc, "apptainer"), "chain", CHAIN, "wdl")
    runners = {"Toil": slurm.toil, "miniwdl-slurm": slurm.miniwdl, "Cromwell": slurm.cromwell}
    yield "peers", itertools.chain(*(_peer(name, runner, hpc, "chain", CHAIN) for name, runner in runners.items()))


def slurm_sleeps(hpc, count):
    yield from _sleeps(functools.partial(ours.cluster, hpc), "sbatch", slurm.sbatch, hpc, count)


def slurm_shapes(hpc, count):
    yield from _ours("stages", ours.cluster(hpc), "stages", count // 3, "wdl", ("cold", "warm"))
    yield from _ours("scatter on Grid Engine", ours.cluster(hpc, scheduler="sge"), "scatter", count, "cwl")


def slurm_scale(hpc, count):
    for width in (count, 10 * count, 100 * count):
        with (
            ours.command_line(ours.cluster(hpc), "scatter", width, "wdl") as call,
            peaks_of(functools.partial(processes_of, hpc["HPC_SSH_USER"])) as peaks,
            peaks_of(psutil.Process().children) as own_peaks,  # `ru_maxrss` would start at this process's own
        ):
            done = call()
        yield f"{width:,} jobs, ms for each", 1000 * done.seconds / width
        yield f"{width:,} jobs, peak MiB", max(own_peaks)
        yield f"{width:,} jobs, peak MiB on the site", max(peaks)


def slurm_preview(hpc, count):
    """Of half as many samples as `count`."""
    yield from previews.seconds(ours.cluster(hpc), count // 2)


def slurm_scheduled(hpc, count):
    site = functools.partial(ours.cluster, hpc)
    yield from _scheduled(site, count, "wdl", {"with Apptainer": site("apptainer")})


def slurm_scheduled_scale(hpc, count):
    with ours.cluster(hpc) as first, scheduler.resident(first) as airflow:
        for width in (count, 10 * count, 100 * count):
            with airflow.dag(ours.cluster(hpc), "scatter", width, "wdl") as call, peaks_of(airflow.processes) as peaks:
                seconds, instances = call()
            yield f"{width:,} jobs, ms for each", 1000 * seconds / width
            yield f"{width:,} jobs, task instances", instances
            yield f"{width:,} jobs, peak MiB in Airflow", max(peaks)


def kubernetes_scatter(bed, count):
    yield from _ours("ours", ours.kubernetes(bed), "scatter", count, "cwl", ("cold", "warm"))
    yield from _ours("ours in one container", ours.kubernetes(bed, one_container=["*"]), "scatter", count, "cwl")
    yield from _peer("bare containers", pods.bare_containers, bed, "scatter", count)
    yield "peers", _peer("Calrissian", pods.calrissian, bed, "scatter", count)


def kubernetes_chain(bed, _):
    yield from _ours("ours", ours.kubernetes(bed), "chain", CHAIN, "cwl")
    yield "peers", _peer("Calrissian", pods.calrissian, bed, "chain", CHAIN)


def kubernetes_sleeps(bed, count):
    yield from _sleeps(functools.partial(ours.kubernetes, bed), "bare pods", pods.bare_pods, bed, count)


def kubernetes_shapes(bed, count):
    yield from _ours("stages", ours.kubernetes(bed), "stages", count // 3, "wdl", ("cold", "warm"))


def kubernetes_scheduled(bed, count):
    site = functools.partial(ours.kubernetes, bed)
    yield from _scheduled(site, count, "cwl", {"in one container": site(one_container=["*"])})


def local_parse(*_):
    yield from zip(("ours", "by hand"), parsing.seconds(), strict=True)


def local_shapes(_, count):
    for language in ("wdl", "cwl"):
        yield from _ours("scatter", ours.local(), "scatter", count, language, ("cold", "warm"))


def local_preview(_, count):
    yield from previews.seconds(ours.local(), count // 2)


def local_cache(*_):
    for entries in (100, 100_000):
        yield f"look-up among {entries:,} entries, µs", cache.look_up_microseconds(entries)
    yield from zip(("1 GiB input, MiB read cold", "1 GiB input, MiB read warm"), cache.mebibytes_read(), strict=True)


def local_runs(_, count):
    yield from ((f"runs {query}, among {10 * count:,}", seconds) for query, seconds in listing.seconds(10 * count))


def local_observing(_, count):
    """The bwa and samtools example, on its own genome and on ones of 500 and 5,000 times `count` bases."""
    for bases, pairs in (5000, 6), (500 * count, 4), (5000 * count, 2):
        yield from ((f"{bases:,} bases, {name}", seconds) for name, seconds in observing.command_seconds(bases, pairs))
    pairs = math.ceil(8 * count / FULL)
    yield from ((f"under Airflow, {name}", seconds) for name, seconds in observing.scheduled_seconds(pairs))
    yield from zip(("hashing a text", "hashing a binary file"), observing.hashing_seconds(), strict=True)


# By the test bed that they need.
ROWS = {
    None: [
        local_cache,
        local_parse,
        local_shapes,
        local_commands,
        local_pages,
        local_runs,
        local_observing,
        local_replay,
        local_scratch,
        local_preview,
        local_long_chain,
        local_full_site,
        local_warp,
    ],
    "hpc": [
        slurm_batch,
        slurm_large_batch,
        slurm_scatter,
        apptainer_scatter,
        slurm_chain,
        slurm_sleeps,
        slurm_shapes,
        slurm_scale,
        slurm_cohort,
        slurm_idle,
        slurm_footprint,
        slurm_job_cpu,
        slurm_large_input,
        slurm_preview,
        slurm_round_trips,
        slurm_scheduled,
        slurm_scheduled_scale,
    ],
    "kubernetes": [kubernetes_scatter, kubernetes_chain, kubernetes_sleeps, kubernetes_shapes, kubernetes_scheduled],
    "guest": [nfs_calls],
}
