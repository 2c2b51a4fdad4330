"""The Kubernetes site, put together."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from airflow_wf_provider.model.attempt import Attempt, Image
from airflow_wf_provider.model.errors import SiteError
from airflow_wf_provider.settings.kubernetes import KubernetesSettings
from airflow_wf_provider.sites.kubernetes.additions import Additions
from airflow_wf_provider.sites.kubernetes.admission import allowed_user, check_admission
from airflow_wf_provider.sites.kubernetes.cluster.api import Api, Json
from airflow_wf_provider.sites.kubernetes.cluster.watching import PodWatch
from airflow_wf_provider.sites.kubernetes.gateway import Gateway
from airflow_wf_provider.sites.kubernetes.images import resolve_image
from airflow_wf_provider.sites.kubernetes.launcher import PodLauncher
from airflow_wf_provider.sites.kubernetes.pods.job_pods import JobPods
from airflow_wf_provider.sites.kubernetes.pods.manifests import Manifests
from airflow_wf_provider.sites.kubernetes.profiles import Volumes
from airflow_wf_provider.sites.kubernetes.tools import Tools
from airflow_wf_provider.sites.kubernetes.utility_pods import Cluster
from airflow_wf_provider.sites.kubernetes.volume_groups import VolumeGroups
from airflow_wf_provider.sites.shell import Session
from airflow_wf_provider.storage.interface import Storage
from airflow_wf_provider.storage.job_spec import JobSpec
from airflow_wf_provider.storage.posix import PosixStorage
from airflow_wf_provider.storage.remotes import SecretsBackend
from airflow_wf_provider.transport.channel import Remote, start_agent

DEFAULT_IMAGE = "debian:stable-slim"


class KubernetesSite:
    has_containers = True

    def __init__(
        self,
        name: str,
        settings: KubernetesSettings,
        api: Api,
        mutate: Callable[[Json], Json],
        template: Callable[[str], Json] | None,
        secrets_backend: SecretsBackend,
    ) -> None:
        self.name, self.settings, self._api = name, settings, api
        ours = DEFAULT_IMAGE if DEFAULT_IMAGE in settings.images else settings.mirrored(DEFAULT_IMAGE)
        self.default_image = settings.default_image or ours
        self._volumes = volumes = Volumes(settings)
        self.binds = volumes.binds
        self.store: Storage
        if volumes.profile.bucket:  # imported here because the HTTP client is slow to import
            from airflow_wf_provider.sites.kubernetes.bucket_groups import BucketGroups
            from airflow_wf_provider.sites.kubernetes.pods.bucket_pods import (
                BucketJobPods,
                BucketManifests,
                BucketTools,
            )
            from airflow_wf_provider.storage.object_store import ObjectStorage
            from airflow_wf_provider.storage.objects import Objects

            objects = Objects(settings.volume.url or "", settings.volume.conn_id, secrets_backend)
            gateway = self._open(BucketManifests(settings, volumes, mutate, objects))
            self.store = ObjectStorage(gateway, volumes.layout, objects)
            tools: Tools = BucketTools(self._cluster, self.store)
            self._launcher = PodLauncher(tools, template, BucketJobPods, BucketGroups(self.store))
        else:
            self.store = PosixStorage(self._open(Manifests(settings, volumes, mutate)), volumes.layout)
            tools = Tools(self._cluster, self.store)
            self._launcher = PodLauncher(tools, template, JobPods, VolumeGroups(self.store))
        self._tools, self._additions = tools, Additions(self._cluster, self.store, mutate)

    def _open(self, manifests: Manifests) -> Remote:
        manifests = manifests.as_user(cache(partial(allowed_user, self._api, manifests)))
        self._cluster = Cluster(self._api, PodWatch(self._api, manifests.selector), manifests)
        return Remote(self.name, partial(start_agent, self.name, Gateway(self._cluster).connect))

    @property
    def spare_binds(self) -> Sequence[str]:
        return ()

    @property
    def environment(self) -> Mapping[str, str]:
        return {}

    @property
    def variables(self) -> Mapping[str, str]:
        return {}

    def additions(self, step: str, since: float) -> dict[str, str]:
        return self._additions.of(self._launcher.templates.own(step), since)

    def image(self, name: str) -> Image:
        return resolve_image(self._tools, name)

    def submit(self, attempts: Sequence[Attempt]) -> None:
        self._launcher.submit(attempts)

    def poll(self, attempts: Sequence[Attempt]) -> set[str]:
        return self._launcher.poll(attempts)

    def cancel(self, attempts: Sequence[Attempt]) -> None:
        self._launcher.cancel(attempts)

    def release(self, run: str) -> None:
        self._launcher.lingering.release(run)

    def shell(self, spec: JobSpec) -> Session:
        from airflow_wf_provider.sites.kubernetes.shell import PodSession

        return PodSession(self._cluster, self.store, spec)

    def check_admission(self, seconds: float) -> list[str]:
        return check_admission(self._cluster, seconds)

    def check_destination(self, folder: str) -> None:
        if self._volumes.profile.bucket:
            raise SiteError(f"The site has no volume, so the destination must be a bucket's URL, unlike {folder}")
        if not self._volumes.claim_of(os.path.normpath(folder)).writable:
            raise SiteError(f"The destination {folder} lies on a claim that is not `writable`")

    def close(self) -> None:
        self.store.transport.close()
        self._cluster.watch.close()
        self._api.close()
