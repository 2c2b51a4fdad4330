"""A run as Cromwell's metadata JSON, for the tools that read that."""

import contextlib
import json
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from airflow_wf_provider.agent import protocol
from airflow_wf_provider.cli.runs.views import Json, moment
from airflow_wf_provider.engine.plan.evaluation import Evaluation, PendingError
from airflow_wf_provider.engine.record.catalog import UNENDED, Listed, facts_of, find_run
from airflow_wf_provider.engine.record.facts import Facts, Job
from airflow_wf_provider.engine.record.records import results_in
from airflow_wf_provider.engine.record.shown import as_plain, log_paths, shown_inputs, shown_output
from airflow_wf_provider.engine.site_pool import SitePool
from airflow_wf_provider.languages.loading import open_language
from airflow_wf_provider.languages.no_files import NoFiles
from airflow_wf_provider.model.errors import EvaluationError, WorkflowError
from airflow_wf_provider.model.values import File, Value, from_json
from airflow_wf_provider.model.workflow import Loop, Scatter, Step
from airflow_wf_provider.web.export import write_file

_RUN_STATUSES = {"success": "Succeeded", "failed": "Failed", "cancelled": "Aborted"}
_JOB_STATUSES = {
    "ran": "Done",
    "reused": "Done",
    "failed": "Failed",
    "running": "Running",
    "queued": "Running",
    "waiting": "QueuedInCromwell",
    "stopped": "Aborted",
}


class _RecordedFiles(NoFiles):
    """Reads the files that a record names, and looks for no others."""

    def __init__(self, site_pool: SitePool, site: str) -> None:
        self._site_pool, self._site = site_pool, site

    def read(self, file: File, limit: int) -> bytes:
        if file.text is not None:
            return file.text.encode()[:limit]
        found = self._site_pool.store(file.site or self._site).fetch([(file.location, 0, min(limit, file.size))])[0]
        return found[0] if found and found[1] == file.signature else super().read(file, limit)


def metadata_of(site_pool: SitePool, site: str, run: Listed) -> Json:
    facts = facts_of(site_pool, site, run)
    name, sources = facts.workflow.name, facts.record.sources(facts.header)
    inputs = {f"{name}.{key}": as_plain(facts, value, _path) for key, value in shown_inputs(facts).items()}
    outputs = facts.result.outputs if facts.result else {}
    source = sources.files.get(sources.main, b"") if sources else b""
    return _without_none(
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, run.id)),
        workflowName=name,
        status=_RUN_STATUSES.get(run.state, "Running"),
        submission=moment(facts.header.started),
        start=moment(facts.header.started),
        end=None if run.state in UNENDED else moment(run.until),
        labels=facts.header.labels | {"airflow-wf-id": run.id, "airflow-wf-run": facts.header.run_name},
        submittedFiles={"workflow": source.decode(errors="replace"), "inputs": json.dumps(inputs)},
        inputs=inputs,
        outputs={key: shown_output(facts, value) for key, value in outputs.items()},
        calls=_Calls(site_pool, facts).nested(),
        failures=_failures(run.ending.text if run.ending and run.state == "failed" else ""),
    )


@contextlib.contextmanager
def written(site_pool: SitePool, site: str, run_id: str, path: Path) -> Iterator[None]:
    """Write the metadata when the run inside this block ends, however it ends."""

    def write() -> None:
        metadata = metadata_of(site_pool, site, find_run(site_pool.store(site), run_id))
        write_file(path, json.dumps(metadata, indent=2).encode())

    write_file(path, b"{}")  # a wrong path is better found now than after the run, and an earlier run's must not stay
    try:
        yield
    except (WorkflowError, KeyboardInterrupt):
        with contextlib.suppress(WorkflowError):  # it may never have begun, and its own failure matters more
            write()
        raise
    write()


class _Calls:
    def __init__(self, site_pool: SitePool, facts: Facts) -> None:
        self._site_pool, self._facts = site_pool, facts
        self._nodes = {node.name: node for node in facts.workflow.nodes}
        self._language, self._files = open_language(facts.workflow), _RecordedFiles(site_pool, facts.site)
        self._evaluation = Evaluation(
            facts.workflow,
            self._language,
            {name: from_json(value) for name, value in facts.header.inputs.items()},
            self._files,
            lambda step: results_in(job.record for job in facts.steps[step] or ()),
        )

    def nested(self) -> Json:
        """The calls by name. As in Cromwell, a sub-workflow and a nested scatter each hold calls of their own."""
        top: Json = {}
        inner: dict[tuple[tuple[str, int], ...], Json] = {(): top}
        logs = self._logs()
        for step in self._facts.workflow.steps:
            for job in self._facts.steps[step.name] or ():
                *above, (name, shard) = self._levels(step, job)
                for depth, (holder, index) in enumerate(above):
                    if (place := tuple(above[: depth + 1])) not in inner:
                        inner[place] = {}
                        call = {"shardIndex": index, "attempt": 1, "subWorkflowMetadata": {"calls": inner[place]}}
                        inner[place[:-1]].setdefault(holder, []).append(call)
                inner[tuple(above)].setdefault(name, []).append(
                    self._call(step, job, shard, logs.get((job.record.site, job.record.folder)))
                )
        return top

    def _logs(self) -> dict[tuple[str, str], tuple[str, str] | None]:
        """Each started job's stdout and stderr, by its site and folder. A site is asked about all steps at once."""
        folders, logs = defaultdict[str, list[str]](list), dict[tuple[str, str], tuple[str, str] | None]()
        for job in self._facts.jobs:
            if job.record.folder:
                folders[job.record.site].append(job.record.folder)
        for site, own in folders.items():
            store = self._site_pool.store(site or self._facts.site)
            found = log_paths(store, own)
            if store.posix:  # other programs will open these paths
                store.posix.each(protocol.restore_logs, (path for paths in found for path in paths or ()))
            logs |= {(site, folder): paths for folder, paths in zip(own, found, strict=True)}
        return logs

    def _levels(self, step: Step, job: Job) -> list[tuple[str, int]]:
        """The name and shard of each call on the way to a job."""
        blocks = [node for node in map(self._nodes.get, step.scope) if isinstance(node, Scatter | Loop)]
        numbers = list(zip(blocks, map(int, filter(None, job.record.shard.split("."))), strict=False))
        parts, levels = [self._facts.workflow.name.replace(".", "_"), *step.name.split(".")], []
        for depth in range(len(parts) - 1):
            own = [(block, number) for block, number in numbers if len(getattr(block, "path", ())) == depth]
            levels += [(f"ScatterAt{list(self._nodes).index(block.name)}_0", number) for block, number in own[:-1]]
            levels.append((f"{parts[depth]}.{parts[depth + 1]}", own[-1][1] if own else -1))
        return levels

    def _call(self, step: Step, job: Job, shard: int, logs: tuple[str, str] | None) -> Json:
        record, asked = job.record, job.record.resources
        outputs = None if record.outputs is None else {key: from_json(one) for key, one in record.outputs.items()}
        return _without_none(
            shardIndex=shard,
            attempt=1,
            executionStatus=_JOB_STATUSES[job.state],
            backend=record.site or None,
            start=moment(record.started),
            end=None if job.state == "running" else moment(record.ended),
            inputs=self._values(self._inputs(step, job)),
            outputs=self._values(outputs),
            callRoot=record.folder or None,
            stdout=logs[0] if logs else None,
            stderr=logs[1] if logs else None,
            callCaching={"hit": job.state == "reused"},
            runtimeAttributes=_without_none(
                cpu=f"{asked.cores:g}" if asked.cores else None,
                memory=f"{asked.memory_mb} MiB" if asked.memory_mb else None,
            ),
            failures=_failures(record.error),
        )

    def _inputs(self, step: Step, job: Job) -> dict[str, Value] | None:
        """No record holds them, so the job is planned again. None if that needs a file which is not on record."""
        if len(job.record.index) != len(step.scope):
            return None
        try:
            values = self._evaluation.values(step.needs, step.scope, job.record.index)
            return self._language.plan(step, values, self._files, lambda *_: job.record.resources).job.inputs
        except (PendingError, EvaluationError, IndexError):
            return None

    def _values(self, values: dict[str, Value] | None) -> Json | None:
        facts = self._facts
        return values and {name: shown_output(facts, as_plain(facts, one, _path)) for name, one in values.items()}


def _path(file: File) -> str:
    return file.location or file.name


def _failures(message: str) -> list[Json] | None:
    return [{"message": message, "causedBy": []}] if message else None


def _without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
