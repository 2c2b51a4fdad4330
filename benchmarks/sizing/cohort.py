"""A cohort on Slurm whose jobs ask for ten times the memory that they use, with right-sizing and without."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks import ours
from benchmarks.bed import WIDTH, WORKLOADS
from benchmarks.timing import timed

USED_MB = 550  # so two of the author's requests fit on the test bed's node
SECONDS = 30  # each job also needs up to 2 s of the two cores to touch its memory
FIRST_COHORT = 3


def figures(hpc, seconds):
    with ours.cluster(hpc) as site, tempfile.TemporaryDirectory() as name:
        folder, work_dir = Path(name), Path(site.settings["work_dir"])
        environment = os.environ | site.environment | {"AIRFLOW_WF_HOME": f"{name}/home", "AIRFLOW_HOME": name}
        environment["AIRFLOW_WF_CONFIG"] = f"{name}/airflow-wf.yaml"

        def run(samples, right_size, *options):
            """Its seconds, outputs and keys."""
            settings = {"sites": {"bench": site.settings | {"right_size": right_size}}}
            (folder / "airflow-wf.yaml").write_text(json.dumps(settings))
            for sample, mb in samples.items():
                (folder / sample).write_text(f"{sample} {mb:05}\n")
            inputs = {"samples": list(samples), "asked_mb": 10 * USED_MB, "seconds": seconds}
            (folder / "inputs.json").write_text(json.dumps({f"cohort.{key}": one for key, one in inputs.items()}))
            done = timed([ours.COMMAND, "run", *options, WORKLOADS / "cohort.wdl", "inputs.json"], folder, environment)
            outputs = json.loads(done.out)["cohort.results"]
            assert outputs == [f"{sample} {mb << 20}" for sample, mb in samples.items()], outputs
            record = json.loads(max(work_dir.glob("runs/*/steps/hold/all")).read_text())
            assert {job["state"] for job in record["jobs"]} == {"ran"}
            return done.seconds, outputs, [job["key"] for job in record["jobs"]]

        run({f"a{number:02}": USED_MB for number in range(FIRST_COHORT)}, False)
        second = {f"b{number:02}": USED_MB if number else 5 * USED_MB for number in range(WIDTH)}
        sized, *results = run(second, True)
        ends = [json.loads(path.read_text()) for path in work_dir.glob("jobs/*/*/*/end.json")]
        plain, *expected = run(second, False, "--no-reuse")
        assert results == expected, "the outputs or the keys differ"
        yield "with right_size", sized
        yield "without right_size", plain
        yield "out-of-memory kills survived", sum(end["cause"] == "out_of_memory" for end in ends)
