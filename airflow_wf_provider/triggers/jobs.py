"""The wait of a deferred step."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import msgspec
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_wf_provider import version_compat
from airflow_wf_provider.engine.execute.cancel import AIRFLOW, cancel
from airflow_wf_provider.engine.execute.waiting import Poller, TaskTry
from airflow_wf_provider.engine.site_pool import SitePool
from airflow_wf_provider.hooks.sites import site_pool_of
from airflow_wf_provider.model.errors import UnreachableError, WorkflowError
from airflow_wf_provider.settings.config import Config, decode_config

T = TypeVar("T")
MIN_PAUSE, MAX_PAUSE = 0.5, 10.0
GROWTH = 1.1  # of a pause, after it was shortened
PAUSES_PER_QUESTION = 10  # to Airflow, about the task
OUTAGE_SECONDS, OUTAGE_PAUSE = 3 * 24 * 3600, 300.0  # maintenance often takes the login nodes away too

# Not the event loop's own few threads, which a site that hangs would take from every other trigger.
_THREADS = ThreadPoolExecutor(64, thread_name_prefix="airflow-wf")
# By the sites' settings. They close with their last user, so a changed Connection is read again.
_SITE_POOL: dict[str, SitePool] = {}
_USERS = Counter[str]()
_CANCELLING = set[asyncio.Task[None]]()  # the event loop holds its tasks only weakly


class JobsTrigger(BaseTrigger):
    """Fires when the task has work again. It carries the sites' settings, since a triggerer may have no dags folder."""

    def __init__(self, turn: dict[str, Any], sites: str, deadline: float | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.turn, self.sites, self.deadline = msgspec.convert(turn, TaskTry), sites, deadline

    @classmethod
    def of(cls, turn: TaskTry, config: Config, deadline: float | None) -> Self:
        return cls(msgspec.to_builtins(turn), msgspec.json.encode(Config(sites=config.sites)).decode(), deadline)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"turn": msgspec.to_builtins(self.turn), "sites": self.sites, "deadline": self.deadline}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        problem, began = "", time.time()
        try:
            async with self._site_pool() as site_pool:
                poller = await in_thread(lambda: Poller(site_pool, self.turn))
                asked, pause = began, MIN_PAUSE
                while not await self._is_over(poller):
                    if time.time() > asked + PAUSES_PER_QUESTION * _pause(asked - began):
                        await self._heed_clear()
                        asked = time.time()
                    left = self.deadline - time.time() if self.deadline else MAX_PAUSE
                    if left <= 0:
                        break
                    # A poll also starts pods in place of those that have ended, so polls keep up with the jobs' ends.
                    keeping_up = max(MIN_PAUSE, GROWTH * pause / max(1, poller.just_ended))
                    pause = min(keeping_up, _pause(time.time() - began))
                    await asyncio.sleep(min(pause, left))
        except (WorkflowError, OSError) as error:
            problem = str(error)
        yield TriggerEvent({"problem": problem})

    async def _is_over(self, poller: Poller) -> bool:
        until = min(time.time() + OUTAGE_SECONDS, self.deadline or float("inf"))
        while True:
            try:
                return await in_thread(poller.is_over)
            except UnreachableError as error:
                if time.time() >= until:
                    raise
                self.log.warning("The jobs are still waited for. %s", error)
                await asyncio.sleep(min(OUTAGE_PAUSE, until - time.time()))

    async def _heed_clear(self) -> None:
        if await in_thread(lambda: version_compat.was_cleared_unheard(self)):
            await self.on_kill()
            await asyncio.Future()  # if it fired, Airflow would start it again and again

    async def on_kill(self) -> None:
        """Airflow waits only so long, and a site that is slow to answer must still be told."""
        _CANCELLING.add(task := asyncio.create_task(self._cancel()))
        task.add_done_callback(_CANCELLING.discard)
        await asyncio.shield(task)

    async def _cancel(self) -> None:
        if await in_thread(lambda: version_compat.was_only_reassigned(self)):
            self.log.info("Another triggerer watches the jobs now")
            return
        async with self._site_pool() as site_pool:
            await in_thread(lambda: cancel(site_pool, self.turn, AIRFLOW))

    @contextlib.asynccontextmanager
    async def _site_pool(self) -> AsyncIterator[SitePool]:
        key, config = self.sites, decode_config(msgspec.json.decode(self.sites))
        site_pool = _SITE_POOL.setdefault(key, site_pool_of(config))
        _USERS[key] += 1
        try:
            yield site_pool
        finally:
            _USERS[key] -= 1
            if not _USERS[key]:
                del _USERS[key], _SITE_POOL[key]
                _THREADS.submit(site_pool.close)


def _pause(waited: float) -> float:
    return min(max(waited / 20, MIN_PAUSE), MAX_PAUSE)


async def in_thread(function: Callable[[], T]) -> T:
    """Unlike asyncio's own way, this lets the thread ask Airflow for Connections."""
    # Airflow calls `on_kill` only for a cancellation that bears its message, which asgiref would drop.
    return await asyncio.shield(sync_to_async(function, thread_sensitive=False, executor=_THREADS)())
