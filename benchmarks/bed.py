"""The test bed, started in this process's own network namespace, where no runner can reach a registry."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORKLOADS = ROOT / "benchmarks" / "workloads"
STATE = Path(os.environ.get("TESTBED_HOME", "/var/tmp/airflow-wf-testbed"))
PEERS = STATE / "hpc" / "peers"
SCRIPTS = [ROOT / "testbed" / name for name in ("hpc.sh", "kubernetes.sh", "guest.sh")]
FULL = 1000  # the `count` that the goals and the published figures are for
WIDTH = 16  # jobs at a time, for every runner


def install():
    for script in SCRIPTS:
        if subprocess.run([script, "status"], capture_output=True).returncode == 0:
            raise SystemExit(
                f"The benchmark starts a test bed of its own. Run `{script.relative_to(ROOT)} down` first."
            )
        subprocess.run([script, "install"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([ROOT / "benchmarks/peers/install.sh", PEERS], check=True)


@contextlib.contextmanager
def running(name):
    """Yields what its script's `env` exports. Only one is up at a time, so that none slows another."""
    script = ROOT / "testbed" / f"{name}.sh"
    subprocess.run([script, "up"], check=True, stdout=subprocess.DEVNULL)
    try:
        words = shlex.split(subprocess.check_output([script, "env"], text=True))
        variables = dict(word.split("=", 1) for word in words if "=" in word)
        yield {name: value.replace("$PATH", os.environ["PATH"]) for name, value in variables.items()}
    finally:
        subprocess.run([script, "down"], check=True, stdout=subprocess.DEVNULL)


def inputs_of(workload, count):
    """By language."""
    cwl, wdl = {
        "scatter": ({"count": count}, {"scatter_squares.count": count}),
        "batch": ({}, {"scatter_squares.count": count}),
        "chain": ({"seed": {"class": "File", "path": "seed.txt"}}, {"chain.seed": "seed.txt"}),
        "stages": ({}, {"stages.count": count}),
        "sleeps": ({}, {"sleeps.seconds": count}),
    }[workload]
    return {"cwl": cwl, "wdl": wdl}


@contextlib.contextmanager
def scratch(parent, workload, count, owner=None):
    """A new folder with the workloads and their inputs."""
    folder = Path(tempfile.mkdtemp(prefix="bench-", dir=parent))
    shutil.copytree(WORKLOADS, folder, dirs_exist_ok=True)
    inputs = inputs_of(workload, count)
    for language, given in inputs.items():
        (folder / f"{language}.json").write_text(json.dumps(given))
    (folder / "cromwell.json").write_text(json.dumps(inputs["wdl"]).replace("seed.txt", str(folder / "seed.txt")))
    folder.chmod(0o777)
    if owner:
        subprocess.run(["chown", "-R", f"{owner}:", folder], check=True)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)  # it stays after a failure, for its logs
