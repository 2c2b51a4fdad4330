"""Whole `airflow-wf` commands, from outside the cluster: over SSH, or through the Kubernetes API."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bed import WIDTH, scratch
from benchmarks.timing import check, timed

COMMAND = Path(sys.executable).with_name("airflow-wf")


@dataclass
class Site:
    settings: dict
    environment: dict
    on_host: Callable = Path  # where a path of the site lies on this machine


@contextlib.contextmanager
def cluster(hpc, container="none", scheduler="slurm", **settings):
    """With an empty cache."""
    work_dir = f"{hpc['HPC_WORK_DIR']}/bench-{uuid.uuid4().hex}"
    host_key = Path(hpc["HPC_SSH_KNOWN_HOSTS"]).read_text().splitlines()[0].split()[1:3]
    connection = {"conn_type": "ssh", "host": hpc["HPC_SSH_HOST"], "port": int(hpc["HPC_SSH_PORT"])}
    connection |= {
        "login": hpc["HPC_SSH_USER"],
        "extra": {"key_file": hpc["HPC_SSH_KEY_FILE"], "host_key": " ".join(host_key)},
    }
    settings |= {"type": scheduler, "conn_id": "login", "work_dir": work_dir, "container": container}
    settings |= {"default_image": hpc["HPC_IMAGE_DIR"], "images": {"debian:stable-slim": hpc["HPC_IMAGE_DIR"]}}
    yield Site(settings, {"AIRFLOW_CONN_LOGIN": json.dumps(connection)})
    shutil.rmtree(work_dir, ignore_errors=True)


@contextlib.contextmanager
def kubernetes(bed, **settings):
    name = f"bench-{uuid.uuid4().hex}"
    connection = {"conn_type": "kubernetes", "extra": {"kube_config_path": bed["KUBECONFIG"]}}
    settings |= {"type": "kubernetes", "volume": {"profile": "nfs", "claim": "work"}, "max_jobs": WIDTH}
    yield Site(
        settings | {"work_dir": f"/mnt/work/{name}"},
        {"AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(connection)},
        lambda path: bed["TESTBED_K8S_WORK"] / Path(path).relative_to("/mnt/work"),
    )
    shutil.rmtree(f"{bed['TESTBED_K8S_WORK']}/{name}", ignore_errors=True)


@contextlib.contextmanager
def local():
    with tempfile.TemporaryDirectory() as work_dir:
        yield Site({"type": "local", "work_dir": work_dir, "container": "none"}, {})


@contextlib.contextmanager
def local_project(**workflows):
    """Yields a folder with these settings, in which FOLDER stands for it, its environment and the site's folder."""
    with local() as site, tempfile.TemporaryDirectory() as name:
        config = json.dumps({"sites": {"bench": site.settings}, "workflows": workflows})
        Path(name, "airflow-wf.yaml").write_text(config.replace("FOLDER", name))
        homes = {"AIRFLOW_WF_HOME": f"{name}/.home", "AIRFLOW_HOME": f"{name}/.home"}
        yield Path(name), os.environ | homes, Path(site.settings["work_dir"])


@contextlib.contextmanager
def command_line(opened, workload, count, language):
    """Yields a function that times one subcommand. The first has nothing cached, not even the compiled workflow."""
    with opened as site, scratch(tempfile.gettempdir(), workload, count) as folder:
        (folder / "airflow-wf.yaml").write_text(json.dumps({"sites": {"bench": site.settings}}))
        environment = (
            os.environ | site.environment | {"AIRFLOW_WF_HOME": f"{folder}/home", "AIRFLOW_HOME": f"{folder}/home"}
        )

        def call(subcommand="run", *arguments):
            if subcommand in ("run", "explain"):
                arguments = f"{workload}.{language}", f"{language}.json"
            done = timed([COMMAND, subcommand, *arguments], folder, environment)
            if subcommand == "run":
                check(done.out, workload, count)
            return done

        yield call
