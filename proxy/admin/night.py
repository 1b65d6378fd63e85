"""What happened since a given time, from the stores alone. The page and `status --since` show the same."""

import asyncio
from contextlib import suppress
from math import inf
from typing import Any

from proxy.admin.attention import Commands
from proxy.clock import Clock, iso_time
from proxy.config.models import Server
from proxy.failure import StartError
from proxy.phrases import counted
from proxy.writes.entry import DAY, Entry
from proxy.writes.journal import incidents, outcomes
from proxy.writes.journal.access import opened
from proxy.writes.journal.incidents import Incident
from proxy.writes.journal.outcomes import Outcome

LISTED = 20
_SHOWN_PER_SECOND_SPENT = 50  # a count is reused for this many times as long as it took
_PATIENCE = 1.0
_LARGE_DAY = 50_000  # writes
_LARGE_FOR = 600.0
_WORDS = {
    Outcome.SAVED: "saved",
    Outcome.REPEATED: "of those more than once",
    Outcome.MAYBE_REPEATED: "perhaps more than once",
    Outcome.NOT_SAVED: "not saved",
    Outcome.UNKNOWN: "unknown",
    Outcome.WAITING: "still waiting",
}


class LastDay:
    """The last 24 hours of a running proxy. A slow count is reused for longer, so that it takes little of the CPU."""

    def __init__(self, server: Server, clock: Clock, commands: Commands) -> None:
        self._server = server
        self._clock = clock
        self._commands = commands
        self._latest: dict[str, Any] | None = None
        self._stands_until = -inf
        self._large_until = -inf
        self._counting: asyncio.Task[None] | None = None

    async def read(self) -> dict[str, Any] | None:
        """None if the journal cannot be read."""
        if self._is_due():
            self._counting = asyncio.create_task(self._count())
        if self._counting is not None:
            await asyncio.wait([self._counting])  # it goes on if this reader leaves
        return self._latest

    async def to_look_at(self) -> int | None:
        """How many references need a look, if that is quick to tell: monitors poll the status, and must not wait."""
        with suppress(TimeoutError, StartError):
            async with asyncio.timeout(_PATIENCE):
                if self._is_due() and await self._is_large():
                    return None
                await self.read()
        return self._latest["need_a_look_count"] if self._latest else None

    def _is_due(self) -> bool:
        return self._counting is None and self._clock.now() >= self._stands_until

    async def _is_large(self) -> bool:
        def has_many_writes() -> bool:
            with opened(self._server, now := self._clock.epoch()) as journal:
                return outcomes.has_more_than(journal.connection, _LARGE_DAY, since=now - DAY)

        if self._clock.now() >= self._large_until and await asyncio.to_thread(has_many_writes):
            self._large_until = self._clock.now() + _LARGE_FOR
        return self._clock.now() < self._large_until

    async def _count(self) -> None:
        began = self._clock.now()
        try:
            self._latest = await asyncio.to_thread(night_of, self._server, self._clock.epoch(), DAY, self._commands)
            self._stands_until = began + (self._clock.now() - began) * _SHOWN_PER_SECOND_SPENT
        except StartError:
            self._latest = None
        finally:
            self._counting = None


def night_of(server: Server, now: float, seconds: float, commands: Commands) -> dict[str, Any]:
    """It opens the journal for itself, so that a long count holds up no write."""
    with opened(server, now) as journal:
        found = incidents.since(journal.connection, now - seconds, now)
        counts, to_look_at = outcomes.since(journal, now - seconds, LISTED)
        looks = [shown_write(entry, one, commands) | {"outcome": one} for one, entry in to_look_at]
    return {
        "since": iso_time(max(now - seconds, 0)),
        "until": iso_time(now),
        "incidents": list(map(_shown, found)),
        "writes": counts,
        "writes_in_words": in_words(counts),
        "need_a_look": looks,
        "need_a_look_count": needing_a_look(counts),
    }


def needing_a_look(counts: dict[str, int]) -> int:
    return sum(counts[outcome] for outcome in outcomes.NEED_A_LOOK)


def in_words(counts: dict[str, int]) -> str:
    parts = [f"{counts[outcome]:,} {words}" for outcome, words in _WORDS.items() if counts[outcome]]
    stopped = [f"{counted(counts['duplicates_stopped'], 'duplicate')} stopped"] * bool(counts["duplicates_stopped"])
    return ", ".join(parts + stopped)


def shown_write(entry: Entry, outcome: Outcome, commands: Commands) -> dict[str, Any]:
    if entry.job is not None:
        return commands.with_job(entry)
    return commands.with_entry(entry, is_saved_by_another=outcome is Outcome.MAYBE_REPEATED)


def _shown(incident: Incident) -> dict[str, Any]:
    return {
        "host": incident.host,
        "state": incident.state,
        "since": iso_time(incident.since),
        "until": iso_time(incident.seen_at) if incident.is_over else None,
        "failed": incident.failed,
        "cause": incident.cause,
    }
