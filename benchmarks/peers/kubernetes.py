import contextlib
import os
import time

from kubernetes import client, config, watch

from airflow_wf_provider.sites.kubernetes.queues import MAX_CONTAINERS
from benchmarks.bed import PEERS, ROOT, WIDTH, scratch
from benchmarks.timing import check, timed

IMAGE = "debian:stable-slim"


@contextlib.contextmanager
def _api(cluster):
    api = client.CoreV1Api(config.new_client_from_config(cluster["KUBECONFIG"]))
    yield api
    api.delete_collection_namespaced_pod("default", label_selector="bench", grace_period_seconds=0)


def _create(api, name, *containers, **spec):
    named = [{"name": f"job-{number}", "image": IMAGE, **one} for number, one in enumerate(containers)]
    spec |= {"restartPolicy": "Never", "containers": named}
    api.create_namespaced_pod("default", {"metadata": {"name": name, "labels": {"bench": "peer"}}, "spec": spec})


def calrissian(cluster, workload, count):
    volume = cluster["TESTBED_K8S_WORK"]
    with scratch(volume, workload, count) as folder, _api(cluster) as api:
        # It learns its volumes from the pod that it runs in. An idle pod stands in, and pulls the image, untimed.
        name = f"calrissian-{time.time_ns()}"
        container = {"command": ["sleep", "infinity"], "volumeMounts": [{"name": "work", "mountPath": volume}]}
        _create(api, name, container, volumes=[{"name": "work", "persistentVolumeClaim": {"claimName": "work"}}])
        while api.read_namespaced_pod(name, "default").status.phase != "Running":
            time.sleep(0.2)
        (folder / "labels.yaml").write_text("bench: peer")
        options = f"""--max-cores {WIDTH} --max-ram 16Gi --pod-labels {folder}/labels.yaml --tmpdir-prefix {folder}/tmp/
            --tmp-outdir-prefix {folder}/steps/ --outdir {folder}/out {workload}.cwl cwl.json"""
        command = [ROOT / "testbed/kubernetes.sh", "exec", PEERS / "calrissian/bin/calrissian", *options.split()]
        done = timed(command, folder, os.environ | cluster | {"HOME": str(folder), "CALRISSIAN_POD_NAME": name})
        check(done.out, workload, count)
        yield done.seconds


def bare_pods(cluster, workload, durations):
    """One pod for each duration."""
    return _bare(cluster, [[seconds] for seconds in durations])


def bare_containers(cluster, workload, count):
    """Containers that end at once and have no volume, in pods as large as our largest."""
    return _bare(cluster, [[0] * min(MAX_CONTAINERS, left) for left in range(count, 0, -MAX_CONTAINERS)])


def _bare(cluster, pods):
    """Takes the durations of each pod's containers. It is over when they are; its phase follows later."""
    waiting = [(f"bare-{time.time_ns()}-{n}", durations) for n, durations in enumerate(pods)]
    running, started = set(), time.monotonic()

    def fill():
        while waiting and len(running) < WIDTH:
            name, durations = waiting.pop(0)
            _create(api, name, *({"command": ["sleep", str(seconds)]} for seconds in durations))
            running.add(name)

    with _api(cluster) as api:
        fill()
        for event in watch.Watch().stream(api.list_namespaced_pod, "default", label_selector="bench"):
            name, statuses = event["object"].metadata.name, event["object"].status.container_statuses
            if name in running and statuses and all(one.state.terminated for one in statuses):
                assert not any(one.state.terminated.exit_code for one in statuses)
                running.remove(name)
                fill()
                if not running:
                    break
                api.delete_namespaced_pod(name, "default")
        yield time.monotonic() - started
