"""A run's report in Airflow. Requests name jobs and outputs; only the run's record names paths."""

import contextlib
import io
import os
import zipfile
from collections.abc import AsyncIterator, Iterator
from urllib.parse import quote, urlencode

import msgspec
from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response, StreamingResponse

from airflow_wf_provider.batches.runs import failure
from airflow_wf_provider.engine.plan.layout import OUTPUTS
from airflow_wf_provider.engine.provenance.crate import METADATA, crate_files
from airflow_wf_provider.engine.record.facts import Facts, RunState, gather
from airflow_wf_provider.engine.record.records import Member
from airflow_wf_provider.engine.site_pool import SitePool
from airflow_wf_provider.hooks.rest_api import route
from airflow_wf_provider.model.batch import batch_of
from airflow_wf_provider.web.addresses import batch_route, run_route
from airflow_wf_provider.web.details import read_details
from airflow_wf_provider.web.downloads import ChangedError, file_chunks, is_compressible, zip_chunks
from airflow_wf_provider.web.outputs import is_downloadable, is_whole_downloadable
from airflow_wf_provider.web.report import Links, report_page, unbegun_page
from airflow_wf_provider.web.visit import Visit, VisitDep, apart, needs

router = APIRouter(prefix="/dags/{dag_id}/runs/{run_id}", dependencies=[needs("GET", "RUN"), needs("GET", "TASK_LOGS")])


@router.get("")
@apart
def report(visit: VisitDep, run_id: str, task: str = "") -> Response:
    prefix = visit.prefix_for(task)
    state = _state(visit, prefix, run_id)
    base = visit.address(run_route(visit.dag_id, run_id))
    others = {one.removesuffix("."): f"{base}?{urlencode({'task': one})}" for one in visit.workflows if one != prefix}
    if batch := batch_of(run_id):
        others["Batch"] = visit.address(batch_route(visit.dag_id, batch))
    query = f"?{urlencode({'task': prefix})}" if prefix else ""
    airflow = visit.api.page_of(visit.dag_id, run_id)
    links = Links(
        base=base,
        query=query,
        crate=f"{base}/crate.zip{query}",
        airflow=airflow,
        resume=f"{base}/resume{query}",
        others=others,
    )
    error = _error(visit, run_id, state)
    with visit.site_pool(prefix) as site_pool:
        if facts := _facts(visit, site_pool, prefix, run_id, state):
            return HTMLResponse(report_page(site_pool, facts, links, error))
    return HTMLResponse(unbegun_page(visit.dag_id, run_id, state, links, error))


@router.get("/job")
@apart
def job(visit: VisitDep, run_id: str, step: str, shard: str = "", task: str = "") -> Response:
    with visit.site_pool(visit.prefix_for(task)) as site_pool:
        facts = _required_facts(visit, site_pool, task, run_id)
        jobs = [one for one in facts.steps.get(step) or () if one.record.shard == shard]
        if not jobs:
            raise HTTPException(404, "The run has no such job.")
        details = read_details(site_pool, jobs[:1], not facts.header.has_secrets)[0]
    return Response(msgspec.json.encode(details), media_type="application/json")


@router.get("/crate.zip", dependencies=[needs("GET", "CODE")])
@apart
def crate(visit: VisitDep, run_id: str, task: str = "") -> Response:
    with visit.site_pool(visit.prefix_for(task)) as site_pool:
        facts = _required_facts(visit, site_pool, task, run_id)
        error = _error(visit, run_id, facts.state)
        files = crate_files(facts, report_page(site_pool, facts, Links(crate=METADATA), error), error)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    headers = attachment(f"{visit.dag_id}-{run_id}.crate.zip")
    return Response(packed.getvalue(), media_type="application/zip", headers=headers)


@router.get("/outputs/{number}")
@router.get("/outputs/{number}/{member}")
@apart
def output(visit: VisitDep, run_id: str, number: int, member: int | None = None, task: str = "") -> Response:
    """An output file, a directory as a zip file, or a file in a directory."""
    with contextlib.ExitStack() as stack:
        facts = _required_facts(visit, stack.enter_context(visit.site_pool(visit.prefix_for(task))), task, run_id)
        headers, chunks = _download(facts, number, member)
        try:
            first = next(chunks)
        except ChangedError as error:
            raise HTTPException(410, str(error)) from None
        opened = stack.pop_all()
    if not is_compressible(first):  # Airflow would gzip it, which is slow, and would drop its length
        headers["Content-Encoding"] = "identity"

    async def rest() -> AsyncIterator[bytes]:
        with opened:
            yield first
            while (chunk := await apart(lambda: next(chunks, None))()) is not None:
                yield chunk

    return StreamingResponse(rest(), media_type="application/octet-stream", headers=headers)


def _download(facts: Facts, number: int, member: int | None) -> tuple[dict[str, str], Iterator[bytes]]:
    store, file = facts.record.store, None
    if whole := dict(enumerate(facts.result.files if facts.result else ())).get(number):
        if member is not None:
            file = one.below(whole.path) if (one := dict(enumerate(whole.members or ())).get(member)) else None
        elif not whole.is_directory:
            file = Member(whole.path, whole.size, whole.digest)
        elif is_whole_downloadable(facts, whole):
            return attachment(f"{os.path.basename(whole.path)}.zip"), zip_chunks(store, whole.path, whole.members or ())
    if not (file and file.digest and is_downloadable(facts, file.path, file.size)):
        raise HTTPException(404, "The run has no such output that can be downloaded.")
    return attachment(os.path.basename(file.path)) | {"Content-Length": str(file.size)}, file_chunks(store, file)


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}


def _state(visit: Visit, prefix: str, run_id: str) -> RunState:
    """The workflow's own state. Inside a hand-written DAG it can succeed whatever the rest of that DAG does."""
    last = route("dags", visit.dag_id, "dagRuns", run_id, "taskInstances", prefix + OUTPUTS)
    if prefix and visit.api.call("GET", last)["state"] == "success":
        return "success"
    state: RunState = msgspec.convert(visit.api.state(visit.dag_id, run_id), RunState)
    return state


def _error(visit: Visit, run_id: str, state: RunState) -> str:
    return failure(visit.api, visit.dag_id, run_id)[1] if state == "failed" else ""


def _facts(visit: Visit, site_pool: SitePool, prefix: str, run_id: str, state: RunState) -> Facts | None:
    found = visit.record(site_pool, prefix, run_id)
    return gather(site_pool, found[0], found[1].id, state) if found else None


def _required_facts(visit: Visit, site_pool: SitePool, task: str, run_id: str) -> Facts:
    prefix = visit.prefix_for(task)
    facts = _facts(visit, site_pool, prefix, run_id, _state(visit, prefix, run_id))
    if facts is None:
        raise HTTPException(404, "The run has no record on its site.")
    return facts
