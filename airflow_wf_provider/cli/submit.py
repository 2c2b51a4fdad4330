"""`airflow-wf submit`."""

import argparse
import contextlib
import functools
import shlex
import sys
import time
from pathlib import Path

from msgspec.structs import asdict

from airflow_wf_provider.batches.cells import as_tsv
from airflow_wf_provider.batches.cohorts import start_batch
from airflow_wf_provider.batches.fields import PathKind, fields_of
from airflow_wf_provider.batches.runs import Batch, obstacles, sites_of
from airflow_wf_provider.batches.samples import Reader, Sample
from airflow_wf_provider.cli.batch import add_airflow_arguments, connect, show_status, summary
from airflow_wf_provider.cli.requests import add_sheet_arguments
from airflow_wf_provider.hooks.rest_api import ENDED, MAX_PAUSE, MIN_PAUSE, Api, ApiError, Json, route
from airflow_wf_provider.model.errors import WorkflowError, suggestion
from airflow_wf_provider.web.addresses import PREFIX, batch_route

DISCOVERY_SECONDS = 30  # a workflow may have been dropped in a moment ago
OUTAGE_SECONDS = 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_airflow_arguments(parser)
    parser.add_argument(
        "inputs", metavar="INPUTS", type=Path, nargs="+", help="inputs files, folders of them, or sample sheets"
    )
    add_sheet_arguments(parser)
    parser.add_argument("--check", action="store_true", help="only check the samples")
    parser.add_argument("--wait", action="store_true", help="wait for the runs, and print their outputs as TSV")


def run(args: argparse.Namespace) -> int:
    with contextlib.closing(connect(args.url)) as api:
        dag = _dag(api, args.dag_id)
        check, expand = functools.partial(_check_paths, api, args.dag_id), functools.partial(_expand, api, args.dag_id)
        reader = Reader(fields_of(dag["params"] or {}), None, args.folder, expand)
        samples = reader.read(args.inputs, args.defaults, args.project, check, args.cohort)
        for warning in (*reader.warnings, *obstacles(dag)):
            _say(f"warning: {warning}")
        if args.check:
            _preview(api, args.dag_id, samples)
            _say(f"{len(samples)} sample(s) are ready to start")
            return 0
        batch = start_batch(api, dag, samples, _pin(api, args.dag_id, samples))
        _say(f"{len(samples)} sample(s) submitted: {api.url}{PREFIX}/{batch_route(args.dag_id, batch.name)}")
        if not args.wait:
            print(batch.name)
            return 0
        target = shlex.join([*(["--url", args.url] if args.url else []), args.dag_id, batch.name])
        _wait(batch, target)
        members = batch.status()
        show_status(members, sys.stderr)
        sys.stdout.write(as_tsv(batch.outputs(members)))
        if all(member.state == "success" for member in members):
            return 0
        _say(f"To run the others again: airflow-wf batch retry {target}")
        return 1


def _dag(api: Api, dag_id: str) -> Json:
    deadline = time.monotonic() + DISCOVERY_SECONDS
    while True:
        try:
            details: Json = api.call("GET", route("dags", dag_id, "details"))
            return details
        except ApiError as error:
            if error.status != 404:
                raise
        if time.monotonic() > deadline:
            known = [dag["dag_id"] for dag in api.listing("dags", "dags")]
            raise WorkflowError(f"Airflow has no DAG `{dag_id}`{suggestion(dag_id, known)}")
        _say_once(f"Waiting for Airflow to find `{dag_id}`")
        time.sleep(1)


def _check_paths(api: Api, dag_id: str, site: str | None, paths: dict[str, list[str]], kind: PathKind) -> list[str]:
    """Have Airflow check the samples' paths, since only its side can see the dags folder and the site."""
    try:
        body = {"site": site, "paths": paths, "kind": kind}
        answer = api.call("POST", f"{PREFIX}/{route('dags', dag_id, 'paths')}", body)
    except ApiError as error:
        if error.status in (401, 403):
            raise
        answer = {"reasons": [""] * len(paths), "warnings": [f"paths are checked only as each run starts. {error}"]}
    for warning in answer["warnings"]:
        _say_once(f"warning: {warning}")
    return list(answer["reasons"])


def _preview(api: Api, dag_id: str, samples: list[Sample]) -> None:
    """Have Airflow check all that `reuse` would, and say what would run."""
    try:
        lines = api.call(
            "POST", f"{PREFIX}/{route('dags', dag_id, 'preview')}", {"samples": list(map(asdict, samples))}
        )
    except ApiError as error:
        if error.status in (401, 403, 422):
            raise WorkflowError(str(error).removeprefix("Airflow answers 422: ")) from None
        lines = [f"warning: the inputs and the destination are checked in full only as each run starts. {error}"]
    _say("\n".join(lines))


def _expand(api: Api, dag_id: str, site: str | None, patterns: list[str]) -> list[list[str] | str]:
    return list(api.call("POST", f"{PREFIX}/{route('dags', dag_id, 'globs')}", {"site": site, "patterns": patterns}))


def _pin(api: Api, dag_id: str, samples: list[Sample]) -> str:
    """Has Airflow's side keep the workflow as it is now for a new batch, and returns that batch's name."""
    try:
        answer = api.call("POST", f"{PREFIX}/{route('dags', dag_id, 'versions')}", {"sites": sites_of(samples)})
    except ApiError as error:
        if error.status not in (404, 405):  # the API server may lack our plug-in
            raise
        answer = {"batch": "", "warnings": [f"the batch keeps the version that its first sample finds. {error}"]}
    for warning in answer["warnings"]:
        _say(f"warning: {warning}")
    return str(answer["batch"])


def _wait(batch: Batch, target: str) -> None:
    """Follow a batch to its end. `target` is how `airflow-wf batch` names it."""
    began = answered = time.monotonic()
    shown = ""
    try:
        while True:
            try:
                members, answered = batch.members(), time.monotonic()
            except ApiError as error:  # a batch outlasts a restart of the API server
                if 0 < error.status < 500 or time.monotonic() - answered > OUTAGE_SECONDS:
                    raise
            else:
                if all(member.state in ENDED for member in members):
                    return
                if shown != (shown := summary(members)):
                    _say(shown)
            time.sleep(min(max((time.monotonic() - began) / 20, MIN_PAUSE), MAX_PAUSE))
    except KeyboardInterrupt:
        _say(f"The runs go on. To end them: airflow-wf batch cancel {target}")
        raise


def _say(text: str) -> None:
    print(text, file=sys.stderr)


_say_once = functools.cache(_say)
