"""A cluster as a site."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import msgspec

from airflow_wf_provider.agent import protocol
from airflow_wf_provider.agent.layout import Layout
from airflow_wf_provider.model.attempt import Attempt
from airflow_wf_provider.model.values import fingerprint
from airflow_wf_provider.settings.hosts import ClusterSettings, GridEngineSettings, SlurmSettings
from airflow_wf_provider.sites.hosts.setups import digests_of, prologue_of
from airflow_wf_provider.sites.hosts.site import HostSite
from airflow_wf_provider.storage.posix import PosixStorage
from airflow_wf_provider.transport.channel import Remote, Transport

LEAST_MEMORY_MB = 100  # the pilot and the container engine share the allocation with the job
YIELD_SECONDS = 0.3  # an idle pilot ends once jobs of another resource class have waited for this long
QACCT_SECONDS = 25  # Grid Engine tells why a job ended only once it has flushed its accounting


def cluster_site(name: str, settings: ClusterSettings, start: Callable[[str, str], Transport]) -> HostSite:
    """`start(prologue, python)` starts the agent on the login node, after the shell commands in `prologue`."""
    folders = [os.path.normpath(folder) for folder in (settings.work_dir, settings.state_dir or settings.work_dir)]
    prologue = prologue_of(settings.setup)
    store = PosixStorage(Remote(name, lambda: start(prologue, settings.python)), Layout(folders[0], folders[1]))

    lag_seconds = max(settings.lag_seconds, QACCT_SECONDS if isinstance(settings, GridEngineSettings) else 0)

    @functools.cache
    def environment() -> dict[str, str]:
        return digests_of(store, protocol.login_environment(prologue))

    def resource_class_of(attempt: Attempt) -> dict[str, Any]:
        resources = msgspec.to_builtins(attempt.resources)
        resources["cores"] = math.ceil(attempt.resources.cores or 1)
        if attempt.resources.memory_mb:
            resources["memory_mb"] = max(LEAST_MEMORY_MB, attempt.resources.memory_mb)
        if not settings.request_memory:
            resources.pop("memory_mb", None)
        owner = {key: attempt.labels[key] for key in ("user", "project") if attempt.labels.get(key)}
        resource_class: dict[str, Any] = {
            "helper": [settings.python, "-E", "-S", store.agent_path],
            "prologue": prologue,
            "resources": {key: resources[key] for key in sorted(resources) if key not in ("disk_mb", "preemptible")},
            "owner": owner,
            "yield_seconds": YIELD_SECONDS,
        }
        runs_in = attempt.precedes if attempt.system_job else "container" if attempt.image else "host"
        if runs_in == "host":  # a pilot keeps the environment that it started with
            resource_class["environment"] = fingerprint(sorted(environment().items()))[:16]
        if isinstance(settings, SlurmSettings):
            resource_class |= {"memory_per_cpu": True} if settings.memory_per_cpu else {}
            resource_class |= {"preemptible": False} if attempt.resources.preemptible is False else {}
        if isinstance(settings, GridEngineSettings):
            own = ("parallel_environment", "memory_resource", "memory_per_slot", "gpu_resource")
            resource_class |= {key: getattr(settings, key) for key in own} | {"contained": runs_in == "container"}
        return resource_class

    return HostSite(name, settings, store, resource_class_of, lag_seconds, environment=environment)
