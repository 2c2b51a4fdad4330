"""They run on the login node, as the cluster's account."""

import shutil
import time
from pathlib import Path

from airflow_wf_provider.agent.containers.launch import APPTAINER_ISOLATION
from benchmarks.bed import PEERS, WIDTH, scratch
from benchmarks.timing import check, timed

MINIWDL = """
[scheduler]
container_backend = slurm_singularity
task_concurrency = 200
[call_cache]
put = true
get = true
dir = {folder}/cache
[task_runtime]
defaults = {{"docker": "testbed:local"}}
[singularity]
exe = ["apptainer"]
run_options = ["--containall", "--no-mount", "hostfs", "--network", "none"]
image_cache = {folder}/images
"""


def _run(hpc, folder, *command, path=""):
    user, tools = hpc["HPC_SSH_USER"], hpc["PATH"].split(":")[0]
    node = Path(shutil.which("node")).parent
    environment = {"HOME": str(folder), "USER": user, "LANG": "C.UTF-8", "SLURM_CONF": hpc["SLURM_CONF"]}
    environment |= {"PATH": f"{path or tools}:{tools}:/usr/bin:/bin:{node}", "TOIL_HISTORY": "False"}
    return timed(["setpriv", "--reuid", user, "--regid", user, "--init-groups", *command], folder, environment)


def _scratch(hpc, workload, count):
    return scratch(hpc["HPC_WORK_DIR"], workload, count, hpc["HPC_SSH_USER"])


def cromwell(hpc, workload, count):
    with _scratch(hpc, workload, count) as folder:
        shutil.copy(Path(__file__).with_name("cromwell.conf"), folder)
        (folder / "empty.wdl").write_text("version 1.0\nworkflow empty {}\n")
        command = [PEERS / "cromwell/bin/java", "-Xmx4g", "-Dconfig.file=cromwell.conf", "-jar"]
        command += [PEERS / "cromwell/share/cromwell/cromwell.jar", "run", "--metadata-output", "metadata.json"]
        _run(hpc, folder, *command, "empty.wdl")  # makes its database's tables, untimed
        while True:
            seconds = _run(hpc, folder, *command, f"{workload}.wdl", "--inputs", "cromwell.json").seconds
            check((folder / "metadata.json").read_text(), workload, count)
            yield seconds


def miniwdl(hpc, workload, count):
    with _scratch(hpc, workload, count) as folder:
        (folder / "miniwdl.cfg").write_text(MINIWDL.format(folder=folder))
        _run(hpc, folder, "sh", "-c", f"mkdir images; ln -s {hpc['HPC_IMAGE_DIR']} images/docker___testbed_local.sif")
        while True:
            options = ["--cfg", "miniwdl.cfg", "--dir", f"run-{time.time()}/.", "--input", "cromwell.json"]
            done = _run(hpc, folder, PEERS / "miniwdl/bin/miniwdl", "run", *options, f"{workload}.wdl")
            check(done.out, workload, count)
            yield done.seconds


def toil(hpc, workload, count):
    """With its own tips for a shared file system, its shortest poll, no checksums and no telemetry."""
    with _scratch(hpc, workload, count) as folder:
        _run(hpc, folder, "mkdir", "work", "logs", "tmp")
        options = f"""--batchSystem slurm --jobStore {folder}/store --workDir {folder}/work --batchLogsDir {folder}/logs
            --tmp-outdir-prefix {folder}/tmp/ --outdir {folder}/out --cachedir {folder}/cache --bypass-file-store
            --caching false --statePollingWait 1 --no-compute-checksum --disableProgress --defaultMemory 256Mi
            --no-container --publishWorkflowMetrics no {workload}.cwl cwl.json"""
        done = _run(hpc, folder, "toil-cwl-runner", *options.split(), path=PEERS / "toil/bin")
        check(done.out, workload, count)
        yield done.seconds


def bare_containers(hpc, workload, count):
    """Isolated as ours are, but with no scheduler, no mount and no command."""
    isolation = " ".join(option for option in APPTAINER_ISOLATION if option != "--no-privs")  # that is only for root
    script = f"seq {count} | xargs -n 1 -P {WIDTH} apptainer --silent exec {isolation} {hpc['HPC_IMAGE_DIR']} true"
    with _scratch(hpc, workload, count) as folder:
        yield _run(hpc, folder, "sh", "-ec", script).seconds


def sbatch(hpc, workload, durations):
    """One plain job for each duration, all submitted up front."""
    script = """for seconds; do sbatch -Q --mem 256M -o /dev/null --wrap "sleep $seconds"; done
        while [ -n "$(squeue --me -h -o %i)" ]; do sleep 0.2; done"""
    with _scratch(hpc, workload, durations) as folder:
        yield _run(hpc, folder, "sh", "-ec", script, "sh", *map(str, durations)).seconds
