"""Requests for one key share a round trip, since apart they would only spoil each other's compare-and-set.

A task of the key's own makes the trip. So a caller that is cancelled takes nothing with it but its own request.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from proxy.tasks import Tasks

Request = TypeVar("Request")
Answer = TypeVar("Answer")
Waiting = dict[asyncio.Future[Answer], Request]  # in order of arrival


class Batches(Generic[Answer, Request]):
    def __init__(
        self, tasks: Tasks, serve: Callable[[str, Waiting[Answer, Request]], Awaitable[None]], refusal: Answer
    ) -> None:
        """`serve` answers some of the waiting requests, which come and go while it awaits. Any that still wait when
        the task is stopped get `refusal`."""
        self._tasks = tasks
        self._serve = serve
        self._refusal = refusal
        self._waiting: dict[str, Waiting[Answer, Request]] = {}
        self._due: set[str] = set()

    async def ask(self, key: str, request: Request) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        waiting = self._open(key)
        waiting[answer] = request
        try:
            return await answer
        finally:
            waiting.pop(answer, None)

    def schedule(self, key: str) -> None:
        """Has the key served once more, even if no request waits."""
        self._due.add(key)
        self._open(key)

    def _open(self, key: str) -> Waiting[Answer, Request]:
        if key not in self._waiting:
            waiting = self._waiting[key] = {}
            self._tasks.spawn(self._work(key, waiting)).add_done_callback(lambda _: self._stopped(key, waiting))
        return self._waiting[key]

    async def _work(self, key: str, waiting: Waiting[Answer, Request]) -> None:
        while waiting or key in self._due:
            self._due.discard(key)
            await self._serve(key, waiting)
            for answer in [answer for answer in waiting if answer.done()]:
                del waiting[answer]
        del self._waiting[key]

    def _stopped(self, key: str, waiting: Waiting[Answer, Request]) -> None:
        if self._waiting.get(key) is waiting:
            del self._waiting[key]
        for answer in waiting:
            if not answer.done():
                answer.set_result(self._refusal)
