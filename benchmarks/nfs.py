"""What short jobs ask of a real NFS server, in the test bed's guest."""

import contextlib
import tempfile
from pathlib import Path

from benchmarks import nfs_floor, ours
from benchmarks.site_load import SHORT_JOBS
from tests.support import guest


def nfs_calls(*_):
    with tempfile.TemporaryDirectory() as name, guest.guest_place("nfs", Path(name)) as place:
        site = contextlib.nullcontext(ours.Site(place.settings, place.environment))
        with ours.command_line(site, "sleeps", [0] * SHORT_JOBS, "wdl") as call:
            for run in ("cold", "warm"):
                before = guest.nfs_calls()
                call()
                yield f"{SHORT_JOBS} short jobs, {run}, calls", guest.nfs_calls() - before
        before = guest.nfs_calls()
        for machine, stage in ("login", "submit"), ("node", "execute"), ("login", "collect"):
            guest.on(machine, f"python3 {nfs_floor.__file__} {stage} {place.settings['input_roots'][0]} {SHORT_JOBS}")
        yield f"{SHORT_JOBS} short jobs, their files alone, calls", guest.nfs_calls() - before
