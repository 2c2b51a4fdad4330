"""A cluster that is short of capacity, or takes pods away."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest

from airflow_wf_provider.engine.execute.retries import next_request
from airflow_wf_provider.model.attempt import Image
from airflow_wf_provider.model.errors import SiteError
from airflow_wf_provider.model.job import Resources
from airflow_wf_provider.sites.kubernetes.cluster.api import Api, ApiError
from airflow_wf_provider.sites.kubernetes.cluster.diagnosis import pod_verdict
from airflow_wf_provider.sites.kubernetes.cluster.watching import Pod, PodWatch
from airflow_wf_provider.sites.kubernetes.gateway import Gateway
from tests.sites.kubernetes.driving import shell, until
from tests.support.kubernetes import connection

NOWHERE = {"node_selector": {"pool": "none"}, "wait_seconds": 1}


def idle_pod(name, namespace, **spec):
    security = {"runAsUser": 1000, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    security |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    container = {"name": "idle", "image": "busybox", "command": ["sleep", "600"], "securityContext": security}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0} | spec
    metadata = {"name": name, "namespace": namespace, "labels": {"test": "idle"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec | {"serviceAccountName": "airflow-wf"},
    }


def set_quota(cluster, namespace, hard):
    cluster.kubectl("create", "quota", "team", "-n", namespace, f"--hard={hard}")
    until(lambda: cluster.kubectl("get", "quota", "team", "-n", namespace, "-o", "jsonpath={.status.used}"))


def refusal_of(call):
    try:
        call()
    except ApiError as error:
        return error


@pytest.mark.parametrize("claim", ["work", "s3"])
def test_an_unschedulable_pod_moves_to_the_next_placement(open_bench, claim):
    here = {"node_selector": {"kubernetes.io/hostname": "testbed"}}
    bench = open_bench(claim, placements=[NOWHERE | {"spot": True}, here])
    attempts = bench.start(shell("true"), shell("true", resources=Resources(preemptible=False)))
    assert [end.exit_code for end in bench.wait(attempts)] == [0, 0]
    moves = [
        sum(name.startswith("released-") for name in names) for names in bench.store.listing(a.folder for a in attempts)
    ]
    assert moves == [1, 0]
    bench.assert_nothing_left()


def test_what_can_never_start_is_refused(open_bench):
    bench = open_bench(unschedulable_minutes=0.02)
    wrong = bench.start(shell("true"), image=Image("wrong", "", "no-such-image"))
    ends = bench.wait(wrong + bench.start(shell("true", resources=Resources(gpus=1))))
    assert [end.cause for end in ends] == ["refused", "refused"]
    assert "ErrImagePull" in ends[0].detail
    assert "Insufficient nvidia.com/gpu" in ends[1].detail
    bench.assert_nothing_left()


def test_a_full_node_is_a_wait(open_bench):
    bench = open_bench(unschedulable_minutes=0.01)
    ends = bench.run(*[shell("sleep 1", resources=Resources(cores=17))] * 2)
    assert [end.exit_code for end in ends] == [0, 0]


def test_a_full_node_is_a_wait_where_preempting_would_free_too_little(open_bench, cluster, apart):
    name = apart["namespace"]
    cluster.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": -5}
    )
    try:
        cluster.apply(idle_pod("humble", name, priorityClassName=name, nodeName="testbed"))
        ends = open_bench(unschedulable_minutes=0.01).run(*[shell("sleep 1", resources=Resources(cores=17))] * 2)
    finally:
        cluster.kubectl("delete", "priorityclass", name)
    assert [end.exit_code for end in ends] == [0, 0]


def test_what_no_quota_or_limit_could_ever_allow_is_refused(open_bench, cluster, apart):
    bench, namespace = open_bench(**apart, unschedulable_minutes=0.02), apart["namespace"]
    limits = [{"type": "Container", "max": {"memory": "3Gi"}}]
    metadata = {"name": "team", "namespace": namespace}
    cluster.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}})
    set_quota(cluster, namespace, "requests.cpu=2")
    asked = [Resources(cores=3), Resources(cores=2), Resources(memory_mb=4096)]
    whole, beside, limited = ends = bench.run(*(shell("true", resources=each) for each in asked))
    assert [end.cause for end in ends] == ["refused"] * 3
    assert "more than the whole quota" in whole.detail and "limited: requests.cpu=2" in whole.detail
    assert "no room beside the gateway" in beside.detail
    assert "maximum memory usage per Container is 3Gi" in limited.detail
    bench.assert_nothing_left()


def test_a_job_that_is_evicted_for_its_disk_gets_more(open_bench):
    limited = {"spec": {"containers": [{"resources": {"limits": {"ephemeral-storage": "1Mi"}}}]}}
    bench, job = open_bench(pod_template=limited), shell("head -c 3000000 /dev/zero >/var/tmp/big && sleep 300")
    (end,) = bench.run(job)
    assert end.cause == "out_of_disk" and "1Mi" in end.detail

    def requests(disk_mb):
        asked = shell("true", resources=Resources(disk_mb=disk_mb))
        had, earlier = asked.resources, ()
        while had := next_request(asked, had, end.cause, earlier, bench.site.settings):
            earlier += (end.cause,)
            yield had.disk_mb

    assert [list(requests(disk_mb)) for disk_mb in (None, 10_000)] == [[4096, *[8192] * 5], [20_000, *[40_000] * 5]]


@pytest.mark.parametrize(
    ("message", "jobs", "expected"),
    [
        ("The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi", 1, ("out_of_disk", True)),
        ("The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi", 2, ("out_of_disk", False)),
        ('Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". ', 1, ("out_of_disk", True)),
        ("Pod was rejected: The node had condition: [DiskPressure]. ", 1, ("preempted", False)),
    ],
)
def test_evictions_that_the_test_bed_cannot_show(message, jobs, expected):
    containers = [{"name": f"job-{index}"} for index in range(jobs)]
    status = {"phase": "Failed", "reason": "Evicted", "message": message, "containerStatuses": containers}
    verdict = pod_verdict(msgspec.convert({"metadata": {}, "status": status}, Pod))
    assert (verdict.cause, verdict.final) == expected


@pytest.mark.parametrize("expires", [False, True])
def test_pods_are_listed_in_pages(open_bench, cluster, apart, monkeypatch, expires):
    names = [f"idle-{number}" for number in range(5)]
    cluster.apply(*(idle_pod(name, apart["namespace"], schedulerName="none") for name in names))
    api, limits = open_bench(**apart).site._api, []

    def read(path, **query):
        limits.append(query.get("limit"))
        if expires and "continue" in query:  # the test bed would take five minutes to say so
            raise ApiError(410, "The provided continue parameter is too old")
        return api.read(path, **query)

    monkeypatch.setattr("airflow_wf_provider.sites.kubernetes.cluster.watching.PAGE", 2)
    watch = PodWatch(SimpleNamespace(read=read, watch=api.watch), "test=idle")
    try:
        assert sorted(watch.pods()) == names
        assert limits[:3] == [2, 2, None if expires else 2]
        cluster.kubectl("delete", "pod", "-n", apart["namespace"], names[0])
        until(lambda: sorted(watch.pods()) == names[1:])
    finally:
        watch.close()


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(open_bench, cluster, apart, monkeypatch):
    name, api, clock = apart["namespace"], open_bench(**apart).site._api, [0.0]
    monkeypatch.setattr(
        "airflow_wf_provider.sites.kubernetes.cluster.api.time", SimpleNamespace(monotonic=lambda: clock[0])
    )
    common = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": name}}
    no_seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": name, "name": "airflow-wf"}}],
        "resourceRules": [{"verbs": ["list"], "apiGroups": [""], "resources": ["pods"], "namespaces": [name]}],
    }
    cluster.apply(
        common | {"kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": no_seats}},
        common | {"kind": "FlowSchema", "spec": {"priorityLevelConfiguration": {"name": name}, "rules": [rule]}},
    )
    try:
        with ThreadPoolExecutor(8) as pool:  # one request at a time is always let in
            until(lambda: any(list(pool.map(refusal_of, [lambda: api.read("pods")] * 8))), seconds=60)
        held = refusal_of(lambda: api.read("events"))  # the server itself would answer this
        assert held.is_passing and "asked for a pause" in str(held)
        clock[0] += 60
        assert not refusal_of(lambda: api.read("events"))
    finally:
        cluster.kubectl("delete", f"flowschema/{name}", f"prioritylevelconfiguration/{name}")


def test_a_token_that_is_renewed_in_the_connection_is_taken_up(open_bench, cluster, monkeypatch):
    def set_user(user):
        config = json.loads(cluster.kubectl("config", "view", "--raw", "-o", "json"))
        config["users"][0]["user"] = user
        monkeypatch.setenv(*connection("renewed", kube_config=json.dumps(config)).popitem())

    set_user({"token": "expired"})
    api = open_bench(conn_id="renewed").site._api
    assert refusal_of(lambda: api.read("events", limit=1)).status == 401
    set_user({"token": cluster.kubectl("create", "token", "airflow-wf").strip()})
    assert not refusal_of(lambda: api.read("events", limit=1))


def test_an_eviction_is_told_from_a_deletion():
    def cause(*conditions):
        metadata = {"name": "pod", "deletionTimestamp": datetime.now(UTC).isoformat()}
        status = {"phase": "Failed", "conditions": conditions}
        return pod_verdict(msgspec.convert({"metadata": metadata, "status": status}, Pod)).cause

    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    assert (cause(evicted), cause()) == ("preempted", "lost")


def test_a_result_outlives_its_pod_and_its_process(open_bench, cluster, monkeypatch):
    monkeypatch.setattr("airflow_wf_provider.sites.kubernetes.pod_manager.CREATION_SECONDS", 0)
    first = open_bench()
    attempts = first.start(shell("echo kept"))
    pod = first.holder(attempts[0])
    until(lambda: cluster.on_host(first.store.work("pods", pod, "boxes/0/exit")).exists())
    cluster.kubectl("delete", "pod", pod)
    second = open_bench(work_dir=first.store.work())
    assert second.text(second.wait(attempts)[0].stdout) == "kept\n"


def test_the_watch_survives_an_expired_version(open_bench, monkeypatch):
    # The test bed's history is too short to expire, so the first watch gets the API's answer to that from here.
    class Expired:
        def stream(self, _):
            yield b'{"type":"ERROR","object":{"kind":"Status","reason":"Expired","code":410}}\n'

        def close(self):
            pass

    answers, watch = [Expired()], Api.watch
    monkeypatch.setattr(Api, "watch", lambda *args, **query: answers.pop() if answers else watch(*args, **query))
    assert open_bench().run(shell("true"))[0].exit_code == 0
    assert not answers


def test_a_quota_a_killed_gateway_and_an_idle_one(open_bench, cluster, apart, caplog):
    bench, namespace = open_bench(**apart, gateway_idle_seconds=2), apart["namespace"]
    set_quota(cluster, namespace, "requests.cpu=1600m")
    attempts = bench.start(*[shell("echo done")] * 2)
    assert "exceeded quota" in caplog.text
    cluster.kubectl("delete", "pod", "-n", namespace, "-l", "airflow-wf/role=gateway")
    assert [bench.text(end.stdout) for end in bench.wait(attempts)] == ["done\n"] * 2
    bench.assert_nothing_left()
    bench.claimed.clear()
    bench.site.close()
    until(lambda: not cluster.kubectl("get", "pods,jobs", "-n", namespace, "-o", "name"))


def test_a_silent_gateway_is_waited_for_until_its_pod_is_gone(open_bench, monkeypatch):
    # A vanished node leaves the stream open and silent. Here the command says nothing, and the watch loses the pod.
    monkeypatch.setattr("airflow_wf_provider.sites.kubernetes.cluster.api.SILENCE_SECONDS", 0.1)
    command = "import os, time; time.sleep(0.5); os.write(1, b'late'); os.read(0, 1)"
    monkeypatch.setattr("airflow_wf_provider.sites.kubernetes.gateway.BOOTSTRAP", command)
    channel = Gateway(open_bench().site._cluster).connect()
    try:
        assert channel.receive() == b"late"
        monkeypatch.setattr(PodWatch, "pods", lambda _: {})
        with pytest.raises(ConnectionError, match="the pod is gone"):
            channel.receive()
    finally:
        channel.close()


def test_finished_pods_of_a_site_that_is_never_opened_again_are_removed(open_bench, cluster, apart, monkeypatch):
    deserted = open_bench(**apart)
    deserted.start(shell("true"))
    deserted.claimed.clear()
    deserted.site.close()
    until(lambda: [pod["status"]["phase"] for pod in deserted.pods()] == ["Succeeded"], pause=0.5)
    monkeypatch.setattr("airflow_wf_provider.sites.kubernetes.cluster.diagnosis.ABANDONED_SECONDS", 0)
    open_bench(**apart).site.submit([])
    until(lambda: not deserted.pods(), pause=0.5)


def test_a_claim_that_will_not_serve_is_named_with_its_cause(open_bench, cluster):
    def complaint(claim):
        with pytest.raises(SiteError) as caught:
            open_bench(volume={"profile": "nfs", "claim": claim}, work_dir=None, state_dir=None).store.read(["/a"])
        return str(caught.value)

    name = f"test-{uuid.uuid4().hex[:8]}"
    assert f"no claim `{name}`" in complaint(name)
    assert "ReadWriteOnce, so nodes cannot share it. These profiles would work: `single-node`" in complaint("block")
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": name, "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
    try:
        assert f'"{name}" not found. These profiles would work' in complaint(name)
        until(lambda: not cluster.pods(f"airflow-wf/claim={name}"))
    finally:
        cluster.kubectl("delete", "pvc", name, "--wait=false")


def test_a_wrong_gateway_image_fails_fast(open_bench):
    with pytest.raises(SiteError, match="The gateway: ErrImagePull"):
        open_bench(gateway_image="no-such-image").store.read(["/a"])
