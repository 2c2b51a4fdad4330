"""Timing a whole command, and checking what it printed."""

import contextlib
import json
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Timed:
    seconds: float
    out: str


def timed(command, folder, environment):
    with open(folder / "stdout.log", "w+") as out, open(folder / "stderr.log", "w") as err:
        started = time.monotonic()
        status = subprocess.call(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        seconds = time.monotonic() - started
        if status:
            raise RuntimeError(f"{command} failed; see {folder}/stderr.log")
        out.seek(0)
        return Timed(seconds, out.read())


def processes_of(user):
    return [process for process in psutil.process_iter(["username"]) if process.info["username"] == user]


@contextlib.contextmanager
def peaks_of(processes):
    """Yields a list that gathers the peak memory, in MiB, of the processes that the function lists."""
    peaks, done = [0.0], threading.Event()

    def watch():
        while not done.wait(1):
            for process in processes():
                with contextlib.suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)

    threading.Thread(target=watch, daemon=True).start()
    yield peaks
    done.set()


def check(printed, workload, count, on_host=Path):
    document = json.loads(printed) if isinstance(printed, str) else printed
    (value,) = document.get("outputs", document).values()
    if workload == "chain":
        value = on_host(value["path"] if isinstance(value, dict) else value).read_text().split()
    expected = {
        "scatter": lambda: sum(n * n for n in range(count)),
        "batch": lambda: sum(n * n for n in range(count)),
        "stages": lambda: sum(n * n for n in range(count)),
        "chain": lambda: [str(n) for n in range(count + 1)],
        "sleeps": lambda: list(range(len(count))),
    }[workload]()
    if value != expected:
        raise RuntimeError(f"{workload}: expected {expected}, got {value}")
