"""Listens for runs that end, and loads what tasks need into the process that they are forked from."""

import contextlib
import functools
import importlib
import pkgutil
import sys
from pathlib import Path

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from airflow_wf_provider.listeners import orphaned_jobs, run_state

_ALWAYS = (
    "graph.bundle",
    "graph.group",
    "graph.loader",
    "settings.reading",
    "engine.tasks",
    "operators.failed_shards",
    "operators.pinning",
    "transport.relay",
    "triggers.jobs",
    "sites.hosts.local",
    "hooks.site_factories",
    "languages.cwl.language",
    "languages.wdl.language",
)


class WorkflowPlugin(AirflowPlugin):
    name = "airflow_wf"
    listeners = [orphaned_jobs, run_state]

    @classmethod
    def on_load(cls, *args: object, **kwargs: object) -> None:
        if _forks_tasks():
            _preload()


def _forks_tasks() -> bool:
    if sys.argv[1:2] == ["scheduler"]:
        return "LocalExecutor" in conf.get("core", "executor")
    return sys.argv[1:3] == ["celery", "worker"]


@functools.cache  # a task loads the plug-ins again
def _preload() -> None:
    from airflow.sdk import DAG, Param

    from airflow_wf_provider.graph.params import UNCHECKED
    from airflow_wf_provider.languages.loading import compiler_version
    from airflow_wf_provider.transport.channel import agent_archive

    for module in _needed():
        importlib.import_module(module)
    agent_archive()
    compiler_version()
    # Python and these libraries fill caches on first use, and a task's process would do so every time.
    dag = DAG("airflow_wf", params={"any": Param(None, schema=UNCHECKED)}, auto_register=False)
    dag.params.validate()
    dag.get_template_env()


def _needed() -> list[str]:
    from airflow_wf_provider import agent, version_compat
    from airflow_wf_provider.model.errors import WorkflowError
    from airflow_wf_provider.settings.config import load_config
    from airflow_wf_provider.settings.plugins import factory_of

    in_agent = pkgutil.walk_packages(agent.__path__, f"{agent.__name__}.")
    modules = [f"airflow_wf_provider.{name}" for name in _ALWAYS] + [module.name for module in in_agent]
    modules += version_compat.WORKER_MODULES
    with contextlib.suppress(WorkflowError):  # the DAG processor reports it
        for site in load_config(Path(conf.get("core", "dags_folder"))).sites.values():
            modules += factory_of(site.site_type).preload
    return modules
