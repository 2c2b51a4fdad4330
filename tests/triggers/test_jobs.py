"""How a trigger learns that its task no longer waits."""

import asyncio
import threading
from types import SimpleNamespace

import pytest


@pytest.mark.parametrize(("state", "cancels"), [("deferred", False), ("failed", True), (None, True), (OSError, True)])
def test_only_a_task_that_no_longer_waits_loses_its_jobs(monkeypatch, tmp_path, state, cancels):
    """Airflow 3.3 calls `on_kill` also when a trigger has only moved to another triggerer."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from airflow.sdk.execution_time import task_runner

    from airflow_wf_provider import version_compat
    from airflow_wf_provider.triggers import jobs

    def send(msg):
        if state is OSError:
            raise OSError
        assert (msg.dag_id, msg.run_ids, msg.task_ids, msg.map_index) == ("d", ["r"], ["t"], 2)
        return SimpleNamespace(task_states={"r": {"t_2": state}})

    cancelled = []
    monkeypatch.setattr(version_compat, "AIRFLOW_VERSION", (3, 3))
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", SimpleNamespace(send=send), raising=False)
    monkeypatch.setattr(jobs, "cancel", lambda _, turn, by: cancelled.append(turn))
    trigger = jobs.JobsTrigger({"site": "hpc", "run": "r", "task": "t"}, "{}")
    trigger.task_instance = SimpleNamespace(dag_id="d", run_id="r", task_id="t", map_index=2)
    asyncio.run(trigger.on_kill())
    assert cancelled == [trigger.turn] * cancels


def test_a_cancellation_in_the_middle_of_a_poll_keeps_airflows_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from airflow_wf_provider.triggers import jobs

    polling, answer = threading.Event(), threading.Event()
    monkeypatch.setattr(jobs, "Poller", lambda *_: SimpleNamespace(is_over=lambda: polling.set() or answer.wait()))

    async def watch():
        try:
            await anext(jobs.JobsTrigger({"site": "hpc", "run": "r", "task": "t"}, "{}").run())
        except asyncio.CancelledError as error:
            return error.args

    async def interrupt():
        task = asyncio.create_task(watch())
        await asyncio.to_thread(polling.wait)
        task.cancel("by a user")
        asyncio.get_running_loop().call_later(0.1, answer.set)
        try:
            return await task
        finally:
            answer.set()

    assert asyncio.run(interrupt()) == ("by a user",)


@pytest.mark.parametrize(("ends_a_second", "pause"), [(0, 10), (1 / 60, 10), (7, 0.5)])
def test_its_polls_grow_rarer_unless_jobs_end_faster(monkeypatch, tmp_path, ends_a_second, pause):
    """On Kubernetes only a poll starts the next pods."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from airflow_wf_provider.triggers import jobs

    poller, pauses, questions = SimpleNamespace(), [], []

    def now():
        return sum(pauses)

    def is_over():
        poller.just_ended = int(now() * ends_a_second) - int(sum(pauses[:-1]) * ends_a_second)
        return now() > 900

    async def sleep(seconds):
        pauses.append(seconds)

    poller.is_over = is_over
    monkeypatch.setattr(jobs, "Poller", lambda *_: poller)
    monkeypatch.setattr(jobs, "time", SimpleNamespace(time=now))
    monkeypatch.setattr(jobs.asyncio, "sleep", sleep)
    monkeypatch.setattr(jobs.version_compat, "was_cleared_unheard", questions.append)

    async def watch():
        return [event.payload async for event in jobs.JobsTrigger({"site": "k", "run": "r", "task": "t"}, "{}").run()]

    assert asyncio.run(watch()) == [{"problem": ""}]
    assert (pauses[0], set(pauses[-60:])) == (0.5, {pause})
    assert 10 < len(questions) < 20
