"""Work that belongs to no call, so that cancelling a call cannot leave it half done."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import structlog

Result = TypeVar("Result")

log = structlog.get_logger()


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)
        return task

    async def wait(self, seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    def abandon(self) -> None:
        for task in self._running:
            task.cancel()

    async def cancel(self) -> None:
        while self._running:  # redis-py uses `wait_for`, which can swallow a cancellation on Python 3.11
            self.abandon()
            await self.wait(0.1)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("internal_error", exc_info=error)
