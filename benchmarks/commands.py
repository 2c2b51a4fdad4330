"""Each command that needs no Airflow, on a small input and on a large one."""

import contextlib
import json
import shutil
import subprocess
import time

from benchmarks import ours
from benchmarks.ours import COMMAND
from benchmarks.timing import timed

WIDE = """version 1.0
workflow wide {
  input { Int count  File seed  Int seconds = 0 }
  scatter (n in range(count)) { call part { input: n = n, seed = seed, seconds = seconds } }
  call join { input: parts = part.text }
  output { Array[File] parts = part.text  File whole = join.text }
}
task part {
  input { Int n  File seed  Int seconds }
  command <<<
    if (( ~{seconds} )); then sleep ~{seconds}; fi
    read -r word < ~{seed}
    echo "$word part ~{n}" > ~{n}.txt
    echo part ~{n}
  >>>
  output { File text = "~{n}.txt" }
}
task join {
  input { Array[File] parts }
  command <<< xargs cat < ~{write_lines(parts)} > whole.txt; echo joined >> whole.txt >>>
  output { File text = "whole.txt" }
}
"""
WDL_TASK = """task t{n} {{
  input {{ Array[File] earlier  String word  Int level = 1 }}
  command <<< echo ~{{word}} ~{{level}} ~{{length(earlier)}} | tee out{n}.txt >>>
  runtime {{ {runtime} }}
  output {{ File out = "out{n}.txt" }}
}}
"""
# Of the commands that `init` calls. No cluster is asked.
SLURM = {
    "sbatch": "true",
    "squeue": "true",
    "sacctmgr": "echo lab",
    "scontrol": "seq -f 'PartitionName=p%g State=UP Default=NO MaxTime=1-00:00:00' {partitions}",
    "sinfo": "seq -f 'p%g|16|64000|(null)' {partitions}",
}


def counted(number, noun):
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Project:
    """A folder of workflows, with a local site of its own."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def call(self, words):
        return timed([COMMAND, *words.split()], self.folder, self.environment)

    def seconds(self, words, text="", times=None):
        """The output must hold the text, and that often if `times` is given."""
        done = self.call(words)
        assert text in done.out if times is None else done.out.count(text) == times, (words, text, done.out[-2000:])
        return done.seconds


@contextlib.contextmanager
def _project(**workflows):
    with ours.local_project(**workflows) as (folder, environment, _):
        yield Project(folder, environment)


def _earlier(step):
    """The steps that this one reads: the one before it, and one far back."""
    return sorted({step - 1, step // 2}) if step else []


def long_wdl(steps, has_images=False):
    """Each step has a task, an input and an output of its own."""
    inputs = "\n".join(f'String word{n} = "w{n}"' for n in range(steps))
    reads = (", ".join(f"t{one}.out" for one in _earlier(n)) for n in range(steps))
    calls = "\n".join(f"call t{n} {{ input: word = word{n}, earlier = [{own}] }}" for n, own in enumerate(reads))
    outputs = "\n".join(f"File out{n} = t{n}.out" for n in range(steps))
    runtimes = (f'docker: "lab/tool:{n}"' if has_images else "cpu: 1" for n in range(steps))
    tasks = "".join(WDL_TASK.format(n=n, runtime=runtime) for n, runtime in enumerate(runtimes))
    return f"version 1.0\nworkflow long {{\ninput {{\n{inputs}\n}}\n{calls}\noutput {{\n{outputs}\n}}\n}}\n{tasks}"


def _long_cwl(steps):
    def step(n):
        sources = {"word": f"word{n}"} | {f"from{one}": f"t{one}/out" for one in _earlier(n)}
        tool = {"class": "CommandLineTool", "baseCommand": "echo", "outputs": {"out": "stdout"}}
        tool |= {"inputs": dict.fromkeys(sources, "File") | {"word": "string"}}
        tool |= {"hints": {"DockerRequirement": {"dockerPull": f"lab/tool:{n}"}}}
        return {"run": tool, "in": sources, "out": ["out"]}

    return {
        "cwlVersion": "v1.2",
        "class": "Workflow",
        "inputs": {f"word{n}": {"type": "string", "default": f"w{n}"} for n in range(steps)},
        "outputs": {f"out{n}": {"type": "File", "outputSource": f"t{n}/out"} for n in range(steps)},
        "steps": {f"t{n}": step(n) for n in range(steps)},
    }


def _basics():
    with ours.command_line(ours.local(), "sleeps", [0], "wdl") as call:
        yield "first run", call().seconds
        yield from ((name, call(name).seconds) for name in ("run", "explain"))
        yield from ((words[0], call(*words).seconds) for words in (["--help"], ["volume", "single-node"], ["doctor"]))


def _documents(steps):
    """No command finds the workflow compiled."""
    expected = {
        "check": (f", {steps + 2} tasks", 1),
        "inputs": (", optional", steps),
        "graph": (" --> ", steps - 1),  # the edges from far back are implied
        "images": ("lab/tool:", steps),
    }
    for language, text in (("wdl", long_wdl(steps, has_images=True)), ("cwl", _long_cwl(steps))):
        for command, output in expected.items():
            with _project() as project:
                project.write(f"long.{language}", text)
                yield f"{command} ({language.upper()})", project.seconds(f"{command} long.{language}", *output)


def _folder(workflows):
    with _project() as project:
        for number in range(workflows):
            project.write(f"w{number}.wdl", long_wdl(5).replace("workflow long", f"workflow w{number}"))
        yield "check", project.seconds("check .", ", 7 tasks", workflows)


def _record(project, jobs, job, log):
    """The commands that read the last run, in which `job` has printed `log`."""
    yield "runs show", project.seconds("runs show last", "success")
    yield "runs show --json", project.seconds("runs show last --json", '"state": "ran"', jobs)
    yield "runs usage", project.seconds("runs usage last", "\n", 1 + jobs)
    yield "runs logs", project.seconds(f"runs logs last {job}", log)
    yield "runs metadata", project.seconds("runs metadata last", '"inputs": {', 1 + jobs)
    yield "runs report", project.seconds("runs report last report.html")
    assert log in (project.folder / "report.html").read_text()
    yield "runs report --crate", project.seconds("runs report last report.html --crate crate")
    assert "CompletedActionStatus" in (project.folder / "crate/ro-crate-metadata.json").read_text()
    yield "shell", project.seconds(f"shell last {job} -- rerun", log)


def _wide_run(shards):
    with _project(wide={"destination": "FOLDER/delivered/"}) as project:
        project.write("wide.wdl", WIDE)
        project.write("seed.txt", "seed\n")
        project.write("inputs.json", {"wide.count": shards, "wide.seed": "seed.txt"})
        project.call("run --quiet wide.wdl inputs.json")
        last, jobs = shards - 1, shards + 1
        yield from _record(project, jobs, f"part:{last}", f"part {last}")
        yield "shell in the gather", project.seconds("shell last join -- cat whole.txt", "part", shards)
        yield "check with inputs", project.seconds("check wide.wdl inputs.json", "right for `wide`")
        yield "images with inputs", project.seconds("images wide.wdl inputs.json", "\n", 0)
        (made,) = (project.folder / "delivered").rglob(f"{last}.txt")
        yield "origin of a delivered file", project.seconds(f"origin {made}", f"part:{last}\n")
        shutil.copy(made, project.folder / "stray.txt")
        shutil.rmtree(project.folder / "delivered")
        yield "origin from the records", project.seconds("origin stray.txt", f"part:{last}\n")
        yield "cache ls", project.seconds("cache ls", "\twide\t", jobs)
        yield "cache ls --derived-from", project.seconds("cache ls --derived-from seed.txt", "\twide\t", jobs)
        yield "cache gc --dry-run", project.seconds("cache gc --older-than 0 --dry-run", "/jobs/", jobs)
        yield "cache rm", project.seconds("cache rm --step join", "Forgot 1 entries")
        yield "cache gc", project.seconds("cache gc --older-than 0", "Freed")
        yield "cache rm --derived-from", project.seconds("cache rm --derived-from seed.txt", f"Forgot {shards} entries")


def _long_run(steps):
    with _project() as project:
        project.write("long.wdl", long_wdl(steps))
        project.call("run --quiet long.wdl")
        yield from _record(project, steps, f"t{steps - 1}", f"w{steps - 1} 1")


def _live_run(shards):
    with _project() as project:
        project.write("wide.wdl", WIDE)
        project.write("seed.txt", "seed\n")
        command = [COMMAND, "run", "wide.wdl", f"count={shards}", "seed=seed.txt", "seconds=600"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=project.folder, env=project.environment, **quiet) as run:
            try:
                while _handed_over(project) < shards:
                    assert run.poll() is None
                    time.sleep(0.5)
                yield "runs show of a live run", project.seconds("runs show last", "running")
                yield "runs cancel", project.seconds("runs cancel last", f"is cancelled; {shards} job(s) ended")
                run.wait(60)
            finally:
                run.terminate()


def _handed_over(project):
    """How many jobs of the last run the site has."""
    with contextlib.suppress(RuntimeError):  # it has no record yet
        jobs = json.loads(project.call("runs show last --json").out)["steps"]["part"] or ()
        return sum(job["state"] in ("queued", "running") for job in jobs)
    return 0


def _tests(tests):
    """Each is of another task of one file."""

    def test(n):
        assertions = {"stdout": [f"w{n} 1"], "outputs": {"out": [{"Contains": f"w{n}"}]}}
        return {"name": f"case{n}", "inputs": {"word": [f"w{n}"], "earlier": [[]]}, "assertions": assertions}

    with _project() as project:
        project.write("long.wdl", long_wdl(tests))
        project.write("test/long.yaml", {f"t{n}": [test(n)] for n in range(tests)})
        yield "test --list", project.seconds("test --list", "::case", tests)
        yield "test", project.seconds("test", f"{tests} passed, 0 failed")
        yield "test again", project.seconds("test", "(reused)", tests)


def _imports(imports):
    """From a clone, in which each file imports two more."""
    url = "https://example.org/lab/tasks/raw/main"
    with _project() as project:
        for n in range(imports):
            lines = "".join(f'import "t{one}.wdl"\n' for one in (2 * n + 1, 2 * n + 2) if one < imports)
            project.write(f"tasks/t{n}.wdl", f"version 1.0\n{lines}{WDL_TASK.format(n=n, runtime='cpu: 1')}")
        git = ["git", "-C", project.folder / "tasks", "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
        for words in ("init --quiet --initial-branch main", "add .", "commit --quiet --no-gpg-sign --message tasks"):
            subprocess.run([*git, *words.split()], check=True)
        project.write("main.wdl", f'version 1.0\nimport "{url}/t0.wdl" as lab\nworkflow main {{ call lab.t0 }}\n')
        yield "fetch", project.seconds("fetch --from tasks main.wdl")
        assert len(list((project.folder / "pinned-imports").glob("*.pin"))) == imports
        yield "fetch --update", project.seconds("fetch --update --from tasks main.wdl")


def _init(partitions):
    with _project() as project:
        for name, script in SLURM.items():
            project.write(f"bin/{name}", f"#!/bin/sh\n{script.format(partitions=partitions)}\n").chmod(0o755)
        words = ["init", "--type", "slurm", "--setup", f"PATH={project.folder}/bin:$PATH"]
        done = timed([COMMAND, *words], project.folder, project.environment)
        assert done.out.count("# Partition p") == partitions, done.out
        yield "init", done.seconds


def local_commands(_, count):
    yield from _basics()
    for measure, noun, large in (
        (_documents, "step", count // 4),
        (_folder, "workflow", count // 10),
        (_wide_run, "shard", 2 * count),
        (_long_run, "step", count // 5),
        (_live_run, "shard", 2 * count),
        (_tests, "test", count // 10),
        (_imports, "import", count // 5),
        (_init, "partition", count // 10),
    ):
        for size in (1, max(2, large)):
            yield from ((f"{name}, {counted(size, noun)}", seconds) for name, seconds in measure(size))
