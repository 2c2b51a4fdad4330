"""Each page, and each command that needs Airflow, on a small input and on a large one."""

import base64
import hashlib
import io
import re
import tempfile
import time
import zipfile
from pathlib import Path

import httpx

from airflow_wf_provider.hooks.rest_api import route
from airflow_wf_provider.web.addresses import PREFIX, batch_route, run_route
from benchmarks import ours
from benchmarks.commands import WIDE, Project, counted
from tests.support.airflow import Airflow

SAMPLE = """version 1.0
task sample {
  input { File reads  Int number }
  command <<< cat ~{reads} > copy.txt; echo ~{number} >>>
  output { File copy = "copy.txt"  Int echoed = read_int(stdout()) }
}
"""
BULK = """version 1.2
task bulk {
  input { Int files  Int mebibytes }
  command <<<
    mkdir many
    for ((n = 0; n < ~{files}; n++)); do echo $n > many/$n.txt; done
    head -c ~{mebibytes}M /dev/urandom | tee large.bin | sha256sum  # like a BAM file, it does not compress
  >>>
  output { File large = "large.bin"  Directory many = "many"  String sum = read_string(stdout()) }
}
"""


class Browser:
    def __init__(self, airflow, client):
        self.airflow, self._client = airflow, client
        self.project = Project(airflow.folder, airflow.environment)
        token = client.post("/auth/token", json={"username": "admin", "password": airflow.password})
        client.headers["Authorization"] = f"Bearer {token.json()['access_token']}"

    def visit(self, address, body=None):
        """The seconds and the answer. With a body, it is a POST."""
        started = time.monotonic()
        answer = self._client.request("GET" if body is None else "POST", f"{PREFIX}/{address}", json=body)
        assert answer.is_success, (address, answer.text)
        return time.monotonic() - started, answer

    def seconds(self, address, text, times=None, body=None):
        """The answer must hold the text, and that often if `times` is given."""
        seconds, answer = self.visit(address, body)
        assert text in answer.text if times is None else answer.text.count(text) == times, (address, answer.text[-999:])
        return seconds


def _report(browser, shards):
    run = browser.airflow.trigger("wide", {"count": shards, "seed": "seed.txt"})
    assert len(run.outputs["parts"]) == shards
    base, last = run_route("wide", run.id), shards - 1
    browser.visit(f"{base}/job?step=join")  # the first visit imports our pages
    seconds, page = browser.visit(base)
    assert len(set(re.findall(r"/jobs/\w\w/\w+/1\b", page.text))) == shards + 1
    yield "report", seconds
    yield "a job's details", browser.seconds(f"{base}/job?step=part&shard={last}", f'"stdout":"part {last}\\n"')
    yield "download of one output", browser.seconds(f"{base}/outputs/{last}", f"seed part {last}\n")
    seconds, crate = browser.visit(f"{base}/crate.zip")
    assert f"/{last}.txt" in zipfile.ZipFile(io.BytesIO(crate.content)).read("ro-crate-metadata.json").decode()
    yield "crate", seconds


def _downloads(browser, files, mebibytes):
    run = browser.airflow.trigger("bulk", {"files": files, "mebibytes": mebibytes})
    digest, base = run.outputs["sum"].split()[0], run_route("bulk", run.id)
    seconds, large = browser.visit(f"{base}/outputs/0")
    assert hashlib.sha256(large.content).hexdigest() == digest
    assert int(large.headers["content-length"]) == mebibytes << 20  # which Airflow drops if it compresses
    yield f"download of {mebibytes:,} MiB", seconds
    seconds, many = browser.visit(f"{base}/outputs/1")
    assert zipfile.ZipFile(io.BytesIO(many.content)).read(f"many/{files - 1}.txt") == b"%d\n" % (files - 1)
    yield f"download of a directory of {counted(files, 'file')}", seconds
    yield f"report of a directory of {counted(files, 'file')}", browser.seconds(base, "0.txt")


def _sheet(browser, dag_id, samples):
    """Each sample has a file of its own on the site, which it names by a glob."""
    rows = ["sample,reads,number"]
    for n in range(samples):
        reads = browser.project.write(f"reads/{dag_id}-{samples}/s{n}_L1.fq", f"{dag_id}: {n} of {samples}\n")
        rows.append(f"s{n},{reads.parent}/s{n}_*.fq,{n}")
    return browser.project.write("sheet.csv", "\n".join(rows) + "\n")


def _ended_batch(browser, samples):
    airflow, project = browser.airflow, browser.project
    name = project.call(f"submit sample {_sheet(browser, 'sample', samples)}").out.strip()
    runs = route("dags", "sample", "dagRuns")
    airflow.until(lambda: not airflow.api.call("GET", runs, state=["queued", "running"], limit=1)["total_entries"])
    base = batch_route("sample", name)
    yield "batch", browser.seconds(base, "/runs/s", samples)
    yield "outputs table", browser.seconds(f"{base}/outputs.tsv", "\tsuccess\t", samples)
    yield "usage", browser.seconds(f"{base}/usage", f'["(none)","{samples:,}",')
    yield "usage of the month, remembered", browser.seconds("dags/sample/usage", "(none)")
    yield "batch status", project.seconds(f"batch status sample {name}", f"{samples} success")
    yield "batch outputs", project.seconds(f"batch outputs sample {name}", "\tsuccess\t", samples)


def _queued_batch(browser, samples):
    project, sheet = browser.project, _sheet(browser, "held", samples)
    upload = {"name": sheet.name, "content": base64.b64encode(sheet.read_bytes()).decode()}
    yield "preview", browser.seconds(batch_route("held"), f"{samples:,} to run", body={"sheets": [upload]})
    sites = {f"s{n}": "" for n in range(samples)}
    yield "versions", browser.seconds("dags/held/versions", '"warnings":[]', body={"sites": sites})
    yield "submit --check", project.seconds(f"submit held {sheet} --check")
    assert f"{samples:,} to run" in (project.folder / "stderr.log").read_text()
    done = project.call(f"submit held {sheet}")
    yield "submit", done.seconds
    name = done.out.strip()
    yield "queued batch", browser.seconds(batch_route("held", name), "/runs/s", samples)
    yield "list of batches", browser.seconds(batch_route("held"), name)
    yield "batch ls", project.seconds("batch ls held", f"{name}  {samples} queued")
    yield "batch cancel", project.seconds(f"batch cancel held {name}", f"{samples} sample(s) cancelled")
    yield "cancelled batch", browser.seconds(batch_route("held", name), "/runs/s", samples)
    yield "batch retry", project.seconds(f"batch retry held {name}", f"{samples} sample(s) will run again")


def _measures(browser, count):
    for measure, noun, large in (
        (_report, "shard", 2 * count),
        (_ended_batch, "sample", count // 32),
        (_queued_batch, "sample", count // 10),
    ):
        for size in (1, max(2, large)):
            yield from ((f"{name}, {counted(size, noun)}", seconds) for name, seconds in measure(browser, size))
    yield from _downloads(browser, 1, 1)
    yield from _downloads(browser, 5 * count, max(2, count // 8))


def local_pages(_, count):
    with ours.local() as site, tempfile.TemporaryDirectory() as name:
        airflow = Airflow(Path(name))
        workflows = {"wide": WIDE, "bulk": BULK, "sample": SAMPLE, "held": SAMPLE}
        airflow.write("airflow-wf.yaml", {"sites": {"bench": site.settings | {"input_roots": [f"{name}/reads"]}}})
        airflow.write("seed.txt", "seed\n")
        for dag_id, text in workflows.items():
            airflow.write(f"{dag_id}.wdl", text)
        with airflow.started(), httpx.Client(base_url=airflow.api.url, timeout=600, trust_env=False) as client:
            for dag_id in workflows:
                airflow.dag(dag_id)
            airflow.api.call("PATCH", route("dags", "held"), {"is_paused": True})  # so its samples stay queued
            yield from _measures(Browser(airflow, client), count)
