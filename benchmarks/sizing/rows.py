"""The rows of `make bench` for sizing and scratch. They also run beside a test bed that is up, as in

eval "$(testbed/hpc.sh env)"; python -m benchmarks.sizing.rows slurm_cohort
"""

import contextlib
import math
import os
import subprocess
import sys

from benchmarks.bed import FULL, PEERS, ROOT
from benchmarks.sizing import cohort, replay, scratch

COHORT = 8
SIZEY_SECONDS = 1200  # each time; the next goes on where it stopped


def local_replay(_, count):
    clone, results = os.environ.get("SIZEY_CLONE", PEERS / "sizey-source"), PEERS / "sizey-replay.jsonl"
    if not os.path.isdir(clone):
        raise RuntimeError("Clone github.com/dos-group/sizey, and name the folder in SIZEY_CLONE")
    yield from replay.figures(clone)

    def sizey():
        command = [PEERS / "sizey/bin/python", "-B", "-m", "benchmarks.peers.sizey", clone, results]
        with contextlib.suppress(subprocess.TimeoutExpired):
            environment, seconds = os.environ | {"OMP_NUM_THREADS": "1"}, SIZEY_SECONDS * count / FULL
            subprocess.run(command, cwd=ROOT, env=environment, timeout=seconds, check=True)
        yield from (pair for pair in replay.figures(clone, results) if "Sizey" in pair[0])

    yield "peers", sizey()


def local_scratch(*_):
    def snakemake():
        for samples in (1, COHORT):
            yield (
                f"{samples} sample(s): Snakemake, files",
                scratch.snakemake_peak(samples, PEERS / "snakemake/bin/snakemake"),
            )

    for samples in (1, COHORT):
        yield f"{samples} sample(s): ours, files", scratch.our_peak(samples)
    yield "1 sample(s): ours without removal, files", scratch.our_peak(1, remove=False)
    yield "peers", snakemake()


def slurm_cohort(hpc, count):
    yield from cohort.figures(hpc, math.ceil(cohort.SECONDS * count / FULL))


if __name__ == "__main__":
    for label, figure in globals()[sys.argv[1]](os.environ, FULL):
        if label != "peers":
            print(f"{label}: {figure:.2f}", flush=True)
