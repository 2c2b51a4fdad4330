"""Our own types of site, as the entry points in `pyproject.toml` name them. Parsing a DAG imports this module."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from airflow_wf_provider.settings.hosts import (
    ClusterSettings,
    CustomSettings,
    GridEngineSettings,
    LocalSettings,
    SlurmSettings,
)
from airflow_wf_provider.settings.kubernetes import KubernetesSettings

if TYPE_CHECKING:
    from airflow_wf_provider.sites.interface import Site, SiteFactory


class _Local:
    settings_type = LocalSettings
    preload = ()

    def open(self, name: str, settings: LocalSettings) -> Site:
        from airflow_wf_provider.sites.hosts.local import open_local_site

        return open_local_site(name, settings)


class _Cluster:
    preload = ("airflow_wf_provider.hooks.ssh",)

    def __init__(self, settings_type: type[ClusterSettings]) -> None:
        self.settings_type = settings_type

    def open(self, name: str, settings: ClusterSettings) -> Site:
        if not settings.conn_id:
            from airflow_wf_provider.sites.hosts.cluster import cluster_site
            from airflow_wf_provider.transport.process import on_this_machine

            return cluster_site(name, settings, functools.partial(on_this_machine, name))
        from airflow_wf_provider.hooks.ssh import open_cluster_site

        return open_cluster_site(name, settings)


class _Kubernetes:
    settings_type = KubernetesSettings
    preload = ("airflow_wf_provider.hooks.kubernetes", "airflow_wf_provider.operators.kubernetes")

    def open(self, name: str, settings: KubernetesSettings) -> Site:
        from airflow_wf_provider.hooks.kubernetes import open_kubernetes_site

        return open_kubernetes_site(name, settings)


LOCAL: SiteFactory[LocalSettings] = _Local()
SLURM: SiteFactory[ClusterSettings] = _Cluster(SlurmSettings)
GRID_ENGINE: SiteFactory[ClusterSettings] = _Cluster(GridEngineSettings)
CUSTOM: SiteFactory[ClusterSettings] = _Cluster(CustomSettings)
KUBERNETES: SiteFactory[KubernetesSettings] = _Kubernetes()
