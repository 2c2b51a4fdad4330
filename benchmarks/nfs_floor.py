"""Run in the guest: makes, reads and removes the files of short jobs once each, with no job, poll or check."""

import os
import sys
from pathlib import Path


def put(path, *files):
    """A file, or a folder with these files, that appears whole."""
    partial = path.with_name("partial")
    for file in [partial / name for name in files] or [partial]:
        if files:
            os.makedirs(file.parent, exist_ok=True)
        file.write_text("text")
    partial.rename(path)


def remove(job, files, folders):
    for name in files:
        (job / name).unlink()
    for name in folders:
        (job / name).rmdir()


def submit(job, entry):
    put(job, "claim.json", "job.json", "wanted/task")
    entry.write_text("text")


def execute(job, entry):
    entry.read_text()
    entry.unlink()
    put(job / "held", "by")
    (job / "job.json").read_text()
    for name in ("in", "in/script", "work", "tmp", "log"):
        (job / name).mkdir()
    for name, text in {"in/script/script": "text", "log/stdout": "text", "log/stderr": ""}.items():
        (job / name).write_text(text)
    remove(job, ["in/script/script"], ["in/script", "in", "tmp"])
    put(job / "end.json")


def collect(job, entry):
    (job / "end.json").read_text()
    folder = entry.parent.with_name(f"index-{entry.name}")
    folder.mkdir()
    put(folder / "entry.json")
    files = ["claim.json", "job.json", "log/stdout", "log/stderr", "held/by", "wanted/task"]
    remove(job, files, ["log", "held", "wanted"])


if __name__ == "__main__":
    stage, top, count = sys.argv[1:]
    Path(top, "queue").mkdir(exist_ok=True)
    for number in map(str, range(int(count))):
        globals()[stage](Path(top, number, "key", "1"), Path(top, "queue", number))
