"""Builds job.json, which tells the agent what to run and how each input gets to its place.

An input is a real file at any size. A small one is copied, and a large one is mounted read-only unless the job is known
to change it.
"""

import heapq
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace

from airflow_wf_provider.agent.job.index_files import DataTimes, is_time_checked
from airflow_wf_provider.agent.layout import Layout, within
from airflow_wf_provider.agent.spec import Item, SpecBody
from airflow_wf_provider.model.attempt import Attempt
from airflow_wf_provider.model.job import DISKS, Job, Placed
from airflow_wf_provider.model.values import INPUTS, ROOT, STDERR, STDOUT, File
from airflow_wf_provider.storage.input_edits import edited_inputs, script_of

log = logging.getLogger(__name__)

SPEC_VERSION = 1
# A copy of a small file costs less than a mount.
COPY_BYTES = 2**20
COPY_TOTAL_BYTES = 128 * 2**20
COPY_ENTRIES = 100
NOTABLE_COPY_BYTES = 2**30
MAX_MOUNTS = 500  # it bounds a container's command line and a pod's spec
MAX_HOST_MOUNTS = 20_000  # without a container; Linux allows 100,000 in a namespace
LINKED = f"{INPUTS}/.linked"

_IN_ROOTS_HOME = re.compile(r"(?<![\w./])/root(?![\w.-])")


class JobSpec(SpecBody):
    attempt: Attempt


def build_spec(job: Job, attempt: Attempt, layout: Layout, binds: Sequence[str], link_inputs: bool = False) -> JobSpec:
    """The content of job.json. Its `attempt` is the given one with the mounts that the job needs."""
    contained = attempt.image is not None
    writable_inputs = not attempt.system_job and (job.writable_inputs or not contained)
    limit = MAX_MOUNTS if contained else MAX_HOST_MOUNTS
    # Within a directory that is not mounted whole, the job can make files of its own.
    items = _items(job.files, None if attempt.copy_inputs or link_inputs else writable_inputs)
    if link_inputs:
        items = [part for item in items for part in _as_link(item, job, attempt, binds)]
    elif not attempt.copy_inputs and len(_large(items)) > limit:
        items = _items(job.files, False)
    if not attempt.copy_inputs:
        _choose_mounts(job, items, limit, writable_inputs)

    mounts = []
    if contained:
        mounts = [(folder, folder) for folder in binds]
        mounts += [(item["source"], item["path"]) for item in items if item["how"] == "mount"]
        mounts += _mount_elsewhere(job, attempt.folder, items)
    disks = tuple((DISKS + point, point) for point in job.disks if contained)
    return {
        "version": SPEC_VERSION,
        "layout": layout._asdict(),
        "attempt": replace(attempt, mounts=tuple(mounts), disks=disks, own_user=_needs_own_user(job, attempt)),
        "argv": job.argv,
        "env": job.ambient | job.env,
        "workdir": job.workdir,
        "stdin": job.stdin,
        "stdout": os.path.join(job.workdir, job.stdout) if job.stdout else STDOUT,
        "stderr": os.path.join(job.workdir, job.stderr) if job.stderr else STDERR,
        "success_codes": job.success_codes,
        "binds": list(binds),
        "writable_inputs": writable_inputs,
        "place": items,
    }


def _needs_own_user(job: Job, attempt: Attempt) -> bool:
    """Whether the job must run as the image's own user. Only root can enter /root, where GATK's image has programs."""
    if not attempt.image or attempt.image.details.get("root") != "":
        return False
    return attempt.own_user or any(_IN_ROOTS_HOME.search(text) for text in (script_of(job), *job.env.values()))


def _items(files: Sequence[Placed], prefer_files: bool | None) -> list[Item]:
    """List the inputs as items to copy, with directories split into their files.

    A directory with many entries stays one item, and unless `prefer_files` is set so does one with many bytes. With
    None, all are split.
    """
    holders: set[str] = set()  # every folder above a placed file
    for placed in files:
        folder = placed.path
        while (folder := os.path.dirname(folder)) not in holders:
            holders.add(folder)

    def stays_whole(path: str, file: File) -> bool:
        return (
            prefer_files is not None
            and bool(file.location)
            and ((file.size > COPY_BYTES and not prefer_files) or _count(file) > COPY_ENTRIES)
            and path not in holders
        )

    def expand(path: str, file: File, writable: bool) -> Iterator[Item]:
        source: Item = {"path": path, "how": "copy", "source": file.location}
        source |= {"stamp": file.signature, "digest": file.digest, "size": file.size}
        if file.text is not None:
            yield {"path": path, "how": "text", "text": file.text, "writable": writable}
        elif file.entries is None:
            yield source | {"writable": True} if writable else source
        elif not writable and stays_whole(path, file):
            yield source | {"directory": True}
        else:
            yield {"path": path, "how": "make", "directory": True}
            for entry in file.entries:
                yield from expand(f"{path}/{entry.name}", entry, writable)

    items = (item for placed in files for item in expand(placed.path, placed.file, placed.writable))
    return list({item["path"]: item for item in items}.values())


def _as_link(item: Item, job: Job, attempt: Attempt, binds: Sequence[str]) -> Iterator[Item]:
    """Turn a copy into a link: to its source if the job can see that, or else to a hidden mount or copy of it."""
    is_own = within(item["path"], ROOT) or within(item["path"], job.workdir)
    if item["how"] != "copy" or item.get("writable") or not is_own:
        yield item
    elif not attempt.copy_inputs and (not attempt.image or any(within(item["source"], bind) for bind in binds)):
        yield item | {"how": "link"}
    else:
        hidden = LINKED + item["path"]
        yield item | {"path": hidden}
        yield {"path": item["path"], "how": "alias", "target": hidden}


def _choose_mounts(job: Job, items: list[Item], limit: int, writable_inputs: bool) -> None:
    """Mark the largest inputs as mounts. The rest are copied: a hard link is writable, and a folder shows too much."""
    large = _large(items)
    if large and writable_inputs:
        edited = edited_inputs(job, [item["path"] for item in large])
        large = [item for item in large if item["path"] not in edited]
    mounted = heapq.nlargest(limit, large, key=itemgetter("size"))
    if (spilt := sum(item["size"] for item in large) - sum(item["size"] for item in mounted)) > NOTABLE_COPY_BYTES:
        log.warning("A job has over %d large inputs, so %d GiB of them are copied", limit, spilt >> 30)
    if not mounted:
        return
    # A mount keeps its source's time, so an index that could look older than its data is copied.
    unknown = {item["path"]: math.inf for item in items if "source" in item}
    times = DataTimes(unknown | {item["path"]: _modified(item, math.inf) for item in mounted})
    for item in mounted:
        if not is_time_checked(item["path"]) or times.of(item["path"]) <= _modified(item, 0):
            item["how"] = "mount"


def _modified(item: Item, unknown: float) -> float:
    """A source's modification time. It is `unknown` for an object in a bucket, which gets one when it is downloaded."""
    parts = item["stamp"].split(":")
    return int(parts[1]) if len(parts) == 4 and parts[1].isdigit() else unknown


def _mount_elsewhere(job: Job, folder: str, items: list[Item]) -> list[tuple[str, str]]:
    """Move the items outside the job's own folders to below INPUTS, and return the mounts that put them back."""
    paths = {
        placed.path for placed in job.files if not within(placed.path, ROOT) and not within(placed.path, job.workdir)
    }
    mounts = []
    for item in items:
        if any(within(item["path"], path) for path in paths):
            if item["path"] in paths and item["how"] != "mount":
                mounts.append((f"{folder}/in/elsewhere{item['path']}", item["path"]))
            item["path"] = f"{INPUTS}/elsewhere{item['path']}"
    return mounts


def _count(file: File) -> int:
    return 1 + sum(map(_count, file.entries or ()))


def _large(items: list[Item]) -> list[Item]:
    """The items that are worth a mount."""
    large, budget = [], COPY_TOTAL_BYTES
    for item in items:
        if item["how"] == "copy" and not item.get("writable"):
            if item.get("directory") or item["size"] > min(COPY_BYTES, budget):
                large.append(item)
            else:
                budget -= item["size"]
    return large
