"""/search.json: what became of a reference, and the kept failures, open writes and jobs that match a text."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from proxy import addresses
from proxy.admin.attention import Commands
from proxy.admin.night import shown_write
from proxy.config.selectors import shown_reference
from proxy.observe import mask
from proxy.observe.failures import Failures
from proxy.store.database import StoreError, storable
from proxy.writes.entry import SHORT_ID, Entry
from proxy.writes.journal import outcomes, search
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.outcomes import Outcome

_MOST = 50
_LONGEST_TEXT = 300
_AROUND_PASTED_TEXT = " \t\r\n\"'`.,;:!?()[]<>#\xa0\u200b\xab\xbb\u2018\u2019\u201c\u201d\u201e"


class Search:
    def __init__(self, failures: Failures, journal: Journal, commands: Commands) -> None:
        self._failures = failures
        self._journal = journal
        self._commands = commands
        self._turn = asyncio.Lock()  # so that many searches hold the store no longer than one does

    async def find(self, asked: str) -> dict[str, Any]:
        typed = storable(asked.strip()[:_LONGEST_TEXT]).replace("\0", "\\x00")
        texts = spellings_of(typed)
        failures = self._failures.search([text.lower() for text in texts], _MOST + 1)
        found = {"failures": {"found": [one.shown() for one in failures[:_MOST]], "complete": len(failures) <= _MOST}}
        async with self._turn:
            histories = await self._histories_of([typed, texts[0], texts[0].upper(), texts[0].lower()])
            if histories:  # an exact match spares the scan for references that only contain the text
                entries = [entry for _, history in histories for entry in history]
                writes = search.Found([one for one in entries if one.job is None and one.closed_at is None], True)
                jobs = search.Found([one for one in entries if one.job is not None], True)
            else:
                writes = await _first_found(partial(search.open_writes, self._journal.read, most=_MOST), texts)
                job_ids = [texts[0][:SHORT_ID]] if re.fullmatch("[0-9a-f]{32}", texts[0]) else []
                jobs = await _first_found(partial(search.stored_jobs, self._journal.read, most=_MOST), texts + job_ids)
        references = [
            {"outcome": outcome, "entries": [shown_write(entry, outcome, self._commands) for entry in history]}
            for outcome, history in histories
        ]
        return {
            "references": {"found": references, "complete": sum(len(history) for _, history in histories) < _MOST},
            **found,
            "writes": {"found": list(map(self._commands.with_entry, writes.entries)), "complete": writes.complete},
            "jobs": {"found": list(map(self._commands.with_job, jobs.entries)), "complete": jobs.complete},
        }

    async def _histories_of(self, spellings: list[str]) -> list[tuple[Outcome, list[Entry]]]:
        for text in dict.fromkeys(map(shown_reference, spellings)):
            with suppress(StoreError):
                if found := await self._journal.read(partial(outcomes.of_reference, reference=text, most=_MOST)):
                    return found
        return []


def spellings_of(typed: str) -> list[str]:
    """The texts to look for: without the punctuation that came with a paste, and masked as the log masks a path."""
    text = typed.strip(_AROUND_PASTED_TEXT) or typed
    start = ""
    path = f"/{text}"
    with suppress(ValueError):
        url = addresses.url(text)
        return [url.host + mask.path(url.path.partition("?")[0]), *([url.authority] * (url.path in ("", "/")))]
    if "/" in text:
        start = text[: text.index("/")]
        path = text[text.index("/") :].partition("?")[0]
    masked = start + mask.path(path)
    return list(dict.fromkeys([text, masked if "/" in text else masked[1:]]))


async def _first_found(find: Callable[[str], Awaitable[search.Found]], texts: list[str]) -> search.Found:
    found = search.Found([], complete=False)
    with suppress(StoreError):
        for text in texts:
            if (found := await find(text)).entries:
                break
    return found
