"""Costs that must not grow faster than the work: long chains, full sites, and a large dags folder."""

import contextlib
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import ours
from benchmarks.bed import PEERS
from benchmarks.parsing import LOADER, PARSE
from benchmarks.timing import timed

NUMBER = "task t { input { Int i } command <<< echo ~{i} >>> output { Int o = read_int(stdout()) } }"
FILE = 'task t { input { Int i } command <<< echo ~{i} > o >>> output { File o = "o" } }'


@contextlib.contextmanager
def _local(workflow, **settings):
    """Yields the site's folder, and a function that runs the workflow and gives its CPU seconds and outputs."""
    with ours.local_project(w=settings) as (folder, environment, work_dir):
        (folder / "w.wdl").write_text(f"version 1.0\n{workflow}\n")

        def run(*values):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])  # pilots are no children of the command
            out = timed([ours.COMMAND, "run", "--quiet", "w.wdl", *values], folder, environment).out
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, json.loads(out)

        yield work_dir, run


def local_long_chain(_, count):
    for steps in (count // 10, count):
        calls = "\n".join(f"call t as s{n} {{ input: i = s{n - 1}.o + 1 }}" for n in range(1, steps))
        body = f"call t as s0 {{ input: i = 1 }}\n{calls}\noutput {{ Int o = s{steps - 1}.o }}"
        with _local(f"workflow w {{\n{body}\n}}\n{NUMBER}") as (_, run):
            for turn in ("cold", "warm"):
                seconds, outputs = run()
                assert outputs == {"w.o": steps}
                yield f"{steps:,} steps, {turn}, CPU", seconds


def local_full_site(_, count):
    """One job with `remove_intermediates`, among clones of a real entry."""
    with _local(FILE, destination="FOLDER/{id}/", remove_intermediates=True) as (work_dir, run):
        run("i=0")
        (entry,) = work_dir.glob("index/*/*.json")
        key, text = entry.stem, entry.read_text()
        manifest = (work_dir / "jobs" / key[:2] / key / "1/end.json").read_text()
        for start, entries in ((0, 5 * count), (5 * count, 50 * count)):
            for clone in (hashlib.sha256(b"%d" % number).hexdigest() for number in range(start, entries)):
                own = text.replace(f"{key[:2]}/{key}", f"{clone[:2]}/{clone}").replace(key, clone)
                for path, content in ((f"index/{clone[:2]}/{clone}.json", own), (_manifest_of(clone), manifest)):
                    (work_dir / path).parent.mkdir(parents=True, exist_ok=True)
                    (work_dir / path).write_text(content)
            yield f"among {entries:,} entries, CPU", run(f"i={entries}")[0]
        assert not list(work_dir.glob("jobs/*/*/1/work/o"))


def _manifest_of(key):
    return f"jobs/{key[:2]}/{key}/1/end.json"


def local_warp(*_):
    """From the first parse of WARP's documents to the first that has all of their DAGs, with Airflow's start."""
    clone = Path(os.environ.get("WARP_CLONE", PEERS / "warp-source"))
    if not clone.is_dir():
        raise RuntimeError("Clone github.com/broadinstitute/warp, and name the folder in WARP_CLONE")
    with tempfile.TemporaryDirectory() as name:
        dags, environment = Path(name, "dags"), os.environ | {"AIRFLOW_HOME": name, "AIRFLOW_WF_HOME": f"{name}/home"}
        for source in clone.rglob("*.wdl"):
            (copy := dags / source.relative_to(clone)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
        (dags / "loader.py").write_text(LOADER)
        started, parses = time.monotonic(), []
        # A parse waits only so long for the compiler, which goes on in the background.
        while len(parses) < 2 or parses[-1][0] != parses[-2][0]:
            printed = subprocess.check_output([sys.executable, "-c", PARSE, dags / "loader.py"], env=environment)
            tasks, seconds = printed.splitlines()[-1].split()
            parses.append((int(tasks), time.monotonic() - started, float(seconds)))
        yield "first sight", parses[-2][1]
        yield "a later parse", parses[-1][2]
        yield "tasks", parses[-1][0]
