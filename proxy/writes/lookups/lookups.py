"""When to look up: each `unknown` write, job or not, is asked for in rounds. They go on after its client has left."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from enum import IntEnum
from random import Random

import structlog

from proxy.clock import Clock
from proxy.message import Reply
from proxy.net.waker import Waker
from proxy.policy import backoff
from proxy.store.database import StoreError
from proxy.tasks import Tasks
from proxy.writes.entry import Entry
from proxy.writes.journal import steps
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.rows import Step
from proxy.writes.lookups.reading import Shows
from proxy.writes.lookups.rounds import Conclusion, Finding, KnownSaved, Rounds
from proxy.writes.lookups.search import Search
from proxy.writes.payloads import pack_reply
from proxy.writes.states import IN_DOUBT

log = structlog.get_logger()

GOES_ON_FOR = 3600.0  # beyond `lookup.after`
_MOST = 10_000
_JOBS_AT_ONCE = 4  # for each host
_OF_ITS_AGE = 1 / 20  # so that writes which stay unknown do not eat the limit for days


class Chance(IntEnum):
    """That a write will be settled without a person."""

    NONE = 0
    POOR = 1  # the API fails
    GOOD = 2


class Lookup:
    """Of one entry."""

    def __init__(self, entry: Entry, search: Search, since: float, waker: Waker) -> None:
        self.entry = entry  # as it last was
        self.search = search
        self.first_search: Search | None = None  # the write's own, while `search` has another's credentials
        self.first_controls: dict[str, KnownSaved] = {}  # for each credential
        self.since = since  # no attempt of the write was under way after this
        self.waker = waker
        self.chance = Chance.GOOD
        self.why: str | None = None  # why it has proved nothing so far
        self.reply: Reply | None = None  # the record, once that is known to be this write's
        self.has_ended = False
        self.is_due = True  # a round is wanted at once
        self.waiters: set[Callable[[], None]] = set()
        self.task: asyncio.Task[None] | None = None

    def hurry(self) -> None:
        self.is_due = True
        self.chance = Chance.GOOD
        self.waker.wake()


class Lookups:
    def __init__(self, rounds: Rounds, journal: Journal, clock: Clock, random: Random) -> None:
        self.running: dict[str, Lookup] = {}  # by the entry's ID
        self.on_job_settled: Callable[[Entry], None] = lambda job: None
        self._rounds = rounds
        self._journal = journal
        self._clock = clock
        self._random = random
        self._tasks = Tasks()
        self._job_slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_JOBS_AT_ONCE))
        self._is_closed = False

    @property
    def chance(self) -> Chance:
        return max((one.chance for one in self.running.values()), default=Chance.NONE)

    @property
    def may_settle_a_write(self) -> bool:
        """Whether a lookup may yet settle a write that is no job. Such lookups end with this process."""
        return any(one.chance for one in self.running.values() if one.entry.job is None)

    def start(self, entry: Entry, search: Search, age: float = 0) -> Lookup:
        """A round goes at once, with the credentials of `search`. `age` is the least time since the last attempt."""
        if (lookup := self.running.get(entry.id)) is not None and lookup.entry.sends == entry.sends:
            own = lookup.first_search or (None if lookup.search.lent_to else lookup.search)
            lookup.first_search = own if search.lent_to else None
            lookup.search = search
            lookup.hurry()
            return lookup
        self._cancel(entry.id)
        if len(self.running) >= _MOST:
            self._cancel(next(iter(self.running)))
        lookup = Lookup(entry, search, self._clock.now() - age, Waker(self._clock))
        lookup.has_ended = self._is_closed
        if not self._is_closed:
            self.running[entry.id] = lookup
            lookup.task = self._tasks.spawn(self._run(lookup))
        return lookup

    def hurry(self) -> None:
        for lookup in self.running.values():
            lookup.hurry()

    def close(self) -> None:
        self._is_closed = True
        for entry_id in list(self.running):
            self._cancel(entry_id)

    def record(self, entry: Entry, search: Search, finding: Finding) -> Step[Entry | None]:
        """The step for a write that was found."""
        assert finding.reply is not None
        reply = self._journal.sealed_reply(entry, pack_reply(finding.reply))
        entry = entry._replace(scope=entry.scope or self._journal.scope)  # a release kept none, and this file got it
        return steps.found(entry, finding.reply.status, reply, search.as_control(None), is_whole=search.is_whole)

    async def _run(self, lookup: Lookup) -> None:
        gives_up_at = self._clock.now() + (lookup.search.settings.after or 0) + GOES_ON_FOR
        rounds = 0
        try:
            while await self._is_still_unknown(lookup):
                finding = await self._round(lookup)
                if await self._is_settled_by(lookup, finding) or self._clock.now() >= gives_up_at:
                    break
                due = self._next_round(lookup, rounds)
                rounds += 1
                while not lookup.is_due and self._clock.now() < due:
                    await lookup.waker.wait(due)
        finally:  # whatever happened, it has to end, or its clients and `exec` would wait for it
            self._end(lookup)

    async def _is_still_unknown(self, lookup: Lookup) -> bool:
        """A person, or a resend under its key, may have settled it."""
        with suppress(StoreError):
            entry = await self._journal.get(lookup.entry.id)
            return entry is not None and entry.state in IN_DOUBT and entry.sends == lookup.entry.sends
        return True

    async def _round(self, lookup: Lookup) -> Finding:
        job = lookup.entry.job
        after = lookup.search.settings.after
        async with self._job_slots[job.queue] if job and not lookup.waiters else nullcontext():
            lookup.is_due = False
            is_ripe = after is None or self._clock.now() >= lookup.since + after
            finding = await self._ask(lookup, lookup.search, is_ripe)
            if finding.conclusion is Conclusion.UNKNOWN and lookup.first_search is not None:
                by_its_own = await self._ask(lookup, lookup.first_search, is_ripe)
                finding = finding if by_its_own.conclusion is Conclusion.UNKNOWN else by_its_own
        by_time = Chance.NONE if is_ripe and not lookup.is_due else Chance.GOOD
        lookup.chance = Chance.POOR if finding.shows is Shows.NO_ANSWER else by_time
        return finding

    async def _ask(self, lookup: Lookup, search: Search, is_ripe: bool) -> Finding:
        credential = search.control_keys.own
        finding = await self._rounds.ask(search, is_ripe=is_ripe, first_control=lookup.first_controls.get(credential))
        if finding.control is not None:
            lookup.first_controls.setdefault(credential, finding.control)
        return finding

    async def _is_settled_by(self, lookup: Lookup, finding: Finding) -> bool:
        """Records the finding. Returns False if another round may show more."""
        before = lookup.entry
        chance = lookup.chance
        if finding.conclusion is Conclusion.FOUND:
            step = self.record(before, lookup.search, finding)
        elif finding.conclusion is Conclusion.MISSING:
            step = steps.absent(before)
        elif finding.why is not None and (why := f"No lookup has settled it: {finding.why}.") != lookup.why:
            step = steps.explain(before, why)
        else:
            return False
        lookup.chance = Chance.GOOD  # so that `exec` waits for the record
        entry = await (self._journal.insist(step) if before.job else self._journal.keep(step, is_awaited=True))
        lookup.chance = Chance.GOOD if lookup.is_due else chance
        if entry is None or entry.sends != before.sends:
            return True
        lookup.entry = entry
        if entry.state in IN_DOUBT:
            lookup.why = entry.note
            return finding.conclusion is not Conclusion.UNKNOWN and entry.note != steps.OWNER_IS_SILENT
        lookup.reply = finding.reply if entry.saved_at else None
        if entry.job is not None:
            self.on_job_settled(entry)
        return True

    def _next_round(self, lookup: Lookup, rounds: int) -> float:
        now = self._clock.now()
        ripe = lookup.since + (lookup.search.settings.after or 0)
        by_backoff = backoff.delay(lookup.search.facts.route.policy.retry.backoff, rounds, self._random)
        age = now - lookup.since if lookup.waiters else max(now - lookup.since, self._clock.epoch() - lookup.entry.time)
        due = now + max(by_backoff, min(age * _OF_ITS_AGE, GOES_ON_FOR), backoff.LEAST)
        return min(due, ripe) if lookup.chance is Chance.GOOD or now < ripe else due

    def _cancel(self, entry_id: str) -> None:
        if (lookup := self.running.get(entry_id)) is not None and lookup.task is not None:
            lookup.task.cancel()
            self._end(lookup)

    def _end(self, lookup: Lookup) -> None:
        if self.running.get(lookup.entry.id) is lookup:
            del self.running[lookup.entry.id]
        lookup.has_ended = True
        lookup.waker.close()
        for wake in lookup.waiters:
            wake()
