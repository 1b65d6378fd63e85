"""/search.json: the kept failures, the open writes and the jobs that match a text."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from proxy.observe.failures import Failures
from proxy.store import search
from proxy.store.database import StoreError
from proxy.store.entries import storable
from proxy.store.jobs import SHORT_ID
from proxy.store.journal import Journal

if TYPE_CHECKING:
    from proxy.outbox.dispatcher import Dispatcher

_MOST, _LONGEST_TEXT = 50, 300


class Search:
    def __init__(self, failures: Failures, journal: Journal, outbox: "Callable[[], Dispatcher | None]") -> None:
        self._failures, self._journal, self._outbox = failures, journal, outbox
        self._turn = asyncio.Lock()  # so that many searches hold a store no longer than one does

    async def find(self, asked: str) -> dict[str, Any]:
        text = storable(asked.strip()[:_LONGEST_TEXT]).replace("\0", "\\x00")
        failures = self._failures.search(text.lower(), _MOST + 1)
        found = {"failures": {"found": [one.shown() for one in failures[:_MOST]], "complete": len(failures) <= _MOST}}
        async with self._turn:
            found["writes"] = await _described(search.open_writes(self._journal.read, text, _MOST))
            found["jobs"] = {"found": [], "complete": True}
            if (outbox := self._outbox()) is not None:
                found["jobs"] = await _described(search.stored_jobs(outbox.store.read, text, _MOST))
                if not found["jobs"]["found"] and re.fullmatch("[0-9a-f]{32}", text):  # perhaps a job's whole ID
                    found["jobs"] = await _described(search.stored_jobs(outbox.store.read, text[:SHORT_ID], _MOST))
        return found


async def _described(searching: Awaitable[search.Found]) -> dict[str, Any]:
    try:
        shown, complete = await searching
    except StoreError:
        return {"found": [], "complete": False}
    return {"found": shown, "complete": complete}
