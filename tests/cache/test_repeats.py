"""Equal jobs of one run each have a result of their own, which the next run gives to the same job."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_wf_provider.agent.layout import Layout
from airflow_wf_provider.cache.repeats import Repeats
from airflow_wf_provider.cli import memory
from airflow_wf_provider.storage.posix import PosixStorage
from airflow_wf_provider.transport.channel import InProcess
from tests.cache.workflows import NONCE, scatter, task
from tests.support.project import Project

DRAW = f"true ~{{number}}; {NONCE}"
# The first lane is the slowest, so the jobs of `draw` are numbered in another order than the next run meets them in.
LANES = f"""version 1.0
workflow lanes {{
  scatter (number in range(4)) {{
    call prepare {{ input: number = number }}
    call draw {{ input: seed = prepare.seed }}
  }}
  call draw as once {{ input: seed = prepare.seed[0] }}
  call draw as twice {{ input: seed = prepare.seed[0] }}
  call gather {{ input: draws = flatten([draw.said, [once.said, twice.said]]) }}
  output {{ Array[String] said = gather.said }}
}}
task prepare {{
  input {{ Int number }}
  command <<< sleep 0.$((9 - 3 * ~{{number}})); echo same > seed >>>
  output {{ File seed = "seed" }}
}}
task draw {{
  input {{ File seed }}
  command <<< test -s ~{{seed}}; {NONCE} >>>
  output {{ String said = read_string(stdout()) }}
}}
task gather {{
  input {{ Array[String] draws }}
  command <<< cat ~{{write_lines(draws)}} >>>
  output {{ Array[String] said = read_lines(stdout()) }}
}}
"""


def draws(project, numbers, *options):
    return project.run("w.wdl", {"numbers": numbers}, *options).outputs["said"]


def test_shards_draw_their_own_numbers_once(place, tmp_path):
    project = Project(tmp_path, place)
    project.write("w.wdl", scatter(DRAW))
    first = draws(project, [1] * 3)
    assert len(set(first)) == 3
    assert draws(project, [1] * 3) == first


def test_shards_stay_apart_when_they_are_forced(project):
    project.write("w.wdl", scatter(DRAW))
    first, forced = draws(project, [1] * 5), draws(project, [1] * 5, "--no-reuse")
    assert len({*first, *forced}) == 10
    assert draws(project, [1] * 5) == forced


def test_the_first_is_the_job_that_runs_alone_and_a_new_one_says_why_it_runs(project):
    project.write("w.wdl", scatter(DRAW))
    (alone,) = draws(project, [1])
    explained = project.explain("w.wdl", {"numbers": [1, 1, 1]})
    assert "it shards 1-2: would run: it equals another job of the run" in explained
    assert "1 reused, 2 to run" in explained
    assert draws(project, [1, 1, 1])[0] == alone


def test_shards_may_come_and_go_and_the_step_be_renamed(project):
    project.write("w.wdl", scatter(DRAW))
    a, b, c, d = draws(project, [1, 1, 2, 2])
    new, *old = draws(project, [3, 2, 1, 2, 1])
    assert (old, draws(project, [2, 1, 1])) == ([c, a, d, b], [c, a, b])
    project.write("w.wdl", scatter(DRAW).replace("call it", "call it as other").replace("it.said", "other.said"))
    assert draws(project, [1, 1, 2, 2, 3]) == [a, b, c, d, new]
    assert len(project.attempts()) == 5


@pytest.mark.parametrize("blocks", [memory.LEFTOVER_BLOCKS, -math.inf], ids=["small", "freeing memory between tasks"])
def test_equal_jobs_of_lanes_and_calls_keep_their_own_results(project, monkeypatch, blocks):
    monkeypatch.setattr(memory, "LEFTOVER_BLOCKS", blocks)
    project.write("w.wdl", LANES)
    first = project.run("w.wdl").outputs["said"]
    assert len(set(first)) == 6
    assert "11 reused, 0 to run" in project.explain("w.wdl")
    assert project.run("w.wdl").outputs["said"] == first
    assert project.run("w.wdl", None, "--force", "prepare").outputs["said"] == first
    assert len(project.attempts("draw")) == 4


def test_a_lost_file_costs_only_its_own_job(project):
    project.write(
        "w.wdl", scatter(f"{DRAW} > drawn").replace("read_string(stdout())", '"drawn"').replace("String", "File")
    )
    draws(project, [1, 1, 1])
    for path in project.outdir.rglob("drawn*"):
        path.unlink()
    (min(project.attempts()) / "work/drawn").unlink()
    assert len({Path(path).read_text() for path in draws(project, [1, 1, 1])}) == 3
    assert len(project.attempts()) == 4


def test_a_step_may_merge_them(project):
    project.configure(workflows={"w": {"steps": {"it": {"merge_equal_jobs": True}}}})
    project.write("w.wdl", scatter(DRAW))
    assert len(set(draws(project, [1, 1, 2]))) == len(project.attempts()) == 2


def test_two_runs_still_share_a_job(project):
    for name in ("a.wdl", "b.wdl"):
        project.write(name, task(NONCE))
    assert project.run("a.wdl").outputs == project.run("b.wdl").outputs


@pytest.mark.parametrize("seed", range(5))
def test_processes_agree_in_any_order_and_so_does_the_next_run(tmp_path, seed):
    chance, store = random.Random(seed), PosixStorage(InProcess(), Layout(str(tmp_path), str(tmp_path)))
    tasks = [
        (step, {str(shard): chance.choice("ab") * 64 for shard in range(lane, 12, 4)})
        for step in "xy"
        for lane in range(4)
    ]

    def run(name):
        def assign(one):
            numbers = Repeats(store, store.state(name)).assign(*one, True, store.state("kept"))
            return {(one[0], shard): (key, numbers[shard]) for shard, key in one[1].items()}

        with ThreadPoolExecutor(8) as pool:
            return {job: key for found in pool.map(assign, chance.sample(tasks, 8)) for job, key in found.items()}

    first = run("first")
    assert len(set(first.values())) == 24
    assert all(number == 0 or (key, number - 1) in first.values() for key, number in first.values())
    assert run("first") == run("second") == first
