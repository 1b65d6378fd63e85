"""Delivers the jobs of one host: in order, `parallel` at a time, and with a growing backoff while they fail."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from random import Random

import structlog

from proxy.config.models import Backoff
from proxy.net.waker import Waker
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Outcome
from proxy.store.database import StoreError
from proxy.tasks import Tasks
from proxy.writes.entry import Entry
from proxy.writes.identify import evidence_for
from proxy.writes.jobs import line, policies, steps
from proxy.writes.jobs.calendar import Calendar
from proxy.writes.jobs.inherited import Inherited
from proxy.writes.jobs.lanes import MAIN, lane_of
from proxy.writes.jobs.opening import Held, Opener
from proxy.writes.jobs.schedule import BRIEF_PAUSE, Latest, Move, Schedule, Tried, pause_after
from proxy.writes.jobs.tries import Try
from proxy.writes.journal.journal import Journal
from proxy.writes.lookups.lookups import Chance, Lookups
from proxy.writes.states import State

log = structlog.get_logger()

_AFTER_A_FAULT = 1.0  # of the store, or of the proxy


@dataclass(frozen=True, slots=True)
class Courier:
    """What every queue delivers with."""

    journal: Journal
    opener: Opener
    deliveries: Deliveries
    lookups: Lookups
    calendar: Calendar
    random: Random
    tasks: Tasks


class Queue:
    def __init__(self, name: line.Line, courier: Courier, inherited: Inherited) -> None:
        self.under_way: dict[str, Try] = {}
        self.used_at = courier.journal.clock.now()
        self._line = name
        self._courier = courier
        self._inherited = inherited
        self._now = courier.journal.clock.now
        self._schedule = Schedule(courier.random)
        self._knows_its_lanes = False
        self._parallel = 1
        self._moving = 0  # how many moves between lanes are yet to be stored
        self._said: set[str] = set()
        self._waker = Waker(courier.journal.clock)
        self._worker: asyncio.Task[None] | None = None
        self._has_news = self._may_send = self._last_stood_aside = False

    @property
    def is_idle(self) -> bool:
        return self._worker is None and not self.under_way

    @property
    def chance(self) -> Chance:
        is_failing = self._schedule.is_failing or (len(self._schedule.lanes) > 1 and not self.under_way)
        return Chance.NONE if self.is_idle else Chance.POOR if is_failing else Chance.GOOD

    def wake(self, *, may_send: bool) -> None:
        """Its jobs may have changed."""
        self._has_news = True
        self._may_send = may_send
        self.used_at = self._now()
        if self._worker is None and may_send:
            self._worker = self._courier.tasks.spawn(self._work())
        self._waker.wake()

    def start_afresh(self, is_outdated: Callable[[Try], bool] = lambda one: True) -> None:
        """After a reload or a person's command: ends the backoff, and calls back the outdated tries."""
        self._schedule = Schedule(self._courier.random)
        self._said = set()
        self._knows_its_lanes = False
        self.recall(is_outdated)

    def inherit(self, up_to: int) -> None:
        """As this process takes the lead. `up_to` is the position of the last job that waits."""
        self._inherited.begin(up_to)
        self.start_afresh()

    def recall(self, is_due: Callable[[Try], bool]) -> None:
        """An attempt that is on the wire goes on."""
        for one in self.under_way.values():
            if is_due(one):
                one.delivery.withdrawn = True
                one.delivery.wake()

    def take(self, job: Entry, settings: Backoff, latest: Latest | None) -> None:
        """For a job that has just been stored. `latest` is how its first try ended."""
        if latest is None or job.state is State.POLLING:
            return
        now = self._now()
        if job.state is State.WAITING and (seconds := pause_after(*latest)):
            self._courier.tasks.spawn(self._step_aside(self._schedule.pause(job, now, seconds, latest)))
        elif now >= self._schedule.not_before:
            self._schedule.set_back(latest, settings, now)

    def follow(self, one: Try, attempts: Awaitable[Outcome], *, is_later_job: bool = False) -> None:
        self.under_way[one.job.id] = one
        outbox = one.delivery.policy.outbox
        self._parallel = outbox.parallel if outbox else 1
        self._courier.tasks.spawn(self._see_through(one, attempts, is_later_job))

    async def _work(self) -> None:
        self._knows_its_lanes = False
        try:
            while self._may_send:
                now = self._now()
                due_at = self._schedule.due_at
                if now < due_at or self._moving or len(self.under_way) >= self._parallel:
                    await self._waker.wait(due_at if now < due_at else inf)
                    continue
                self._has_news = False
                if await self._has_started_next() or self._has_news:
                    continue
                if (later := self._schedule.lanes.next_due_after(now)) is None:
                    return  # whatever frees the next job wakes the queue
                await self._waker.wait(later)
        finally:
            self._worker = None

    async def _has_started_next(self) -> bool:
        try:
            return await self._start_next()
        except Exception as error:
            if not isinstance(error, StoreError):
                log.exception("internal_error")
            self._schedule.not_before = self._now() + _AFTER_A_FAULT
            return True

    async def _start_next(self) -> bool:
        """Returns False if there is nothing to do for now."""
        journal = self._courier.journal
        now = self._now()
        if not self._knows_its_lanes:
            for name in await journal.read(lambda connection: line.side_lanes(connection, self._line)):
                self._schedule.lane(name)
            self._knows_its_lanes = True
        places = self._schedule.places_due(now)
        busy = set(self.under_way)
        # Jobs that stand aside are the oldest, and would otherwise take every turn.
        last = {one.lane for one in places if self._last_stood_aside and self._schedule.stands_aside(one.lane)}
        found = await journal.read(lambda connection: line.next_job(connection, self._line, places, busy, last))
        has_changed = self._drop_empty(found)
        if found.job is None or found.place is None or not self._may_send:
            return has_changed
        if self._moving or self._now() < self._schedule.not_before:
            return True
        if len(found.sending | self.under_way.keys()) >= self._parallel:
            return False
        is_later_job = found.place.after is not None
        has_expired = self._courier.calendar.dates().has_expired(found.job)
        if found.is_blocked or has_expired:
            await journal.run(steps.stand_behind(found.job, or_expire=has_expired))
            return True
        if is_later_job:
            self._schedule.lane(found.place.lane).try_later_job(found.job)
        await self._begin(found.job, found.first_part, is_later_job)
        return True

    def _drop_empty(self, found: line.Next) -> bool:
        """Returns whether it is worth looking again."""
        has_changed = False
        for place in found.empty:
            if place.after is not None:
                self._schedule.lane(place.lane).try_later_job(None)
                has_changed = True
            elif place.lane != MAIN and not any(lane_of(one.job) == place.lane for one in self.under_way.values()):
                has_changed |= self._schedule.lanes.remove(place.lane)
        return has_changed

    async def _begin(self, job: Entry, first_part: bytes | None, is_later_job: bool) -> None:
        courier = self._courier
        try:
            delivery, search = await courier.opener.open(job, first_part)
        except Held as held:
            await self._hold(job, str(held))
            return
        try:
            may_go = search is None or await self._inherited.may_send(job, search)
        except BaseException:
            courier.deliveries.end_own(delivery)
            raise
        if not may_go:
            courier.deliveries.end_own(delivery)
            if may_go is None:
                self._schedule.set_back(None, delivery.policy.retry.backoff, self._now())
            return
        delivery.longest_pause = BRIEF_PAUSE
        delivery.is_refused_alone = self._last_stood_aside = self._schedule.stands_aside(lane_of(job))
        one = Try(job, delivery, evidence_for(delivery, job.proof), search, courier.journal, courier.deliveries)
        self.follow(one, one.send(), is_later_job=is_later_job)

    async def _hold(self, job: Entry, reason: str) -> None:
        await self._courier.journal.run(steps.change(job, lambda stored, _: stored.changing_job(held=reason, lane="")))
        if reason not in self._said:
            self._said.add(reason)
            advice = "Such jobs are kept. Mend the file, or run `outrigger outbox retry` or `drop` on them."
            log.warning("outbox_jobs_held", host=job.host, detail=reason, advice=advice)

    async def _see_through(self, one: Try, attempts: Awaitable[Outcome], is_later_job: bool) -> None:
        try:
            outcome, end = await one.end_with(attempts)
            tried = Tried(
                job=one.job,
                event=end.event,
                outcome=outcome,
                latest=one.evidence.latest if end.attempts else None,
                is_later_job=is_later_job,
                was_withdrawn=one.delivery.withdrawn,
                is_limited_by_key=policies.is_limited_by_key(one.delivery.call.facts.route),
            )
            moves = self._schedule.after(tried, one.delivery.policy.retry.backoff, self._now())
            job = await one.record(end)
            await self._step_aside(moves)
            if job is not None and job.state is State.JOB_UNKNOWN and one.search is not None:
                self._courier.lookups.start(job, one.search)
        finally:
            del self.under_way[one.job.id]
            self.wake(may_send=self._may_send)

    def _step_aside(self, moves: list[Move]) -> Coroutine[None, None, None]:
        """No job starts from now until they have. Only the leader moves jobs, or it would not know of their lanes."""
        self._moving += 1

        async def move_all() -> None:
            try:
                for move in moves if self._may_send else ():
                    with suppress(StoreError):  # they are then refused again, and step aside after that
                        await self._courier.journal.change(partial(line.step_aside, line=self._line, move=move))
                    self._schedule.lane(move.target)
            finally:
                self._moving -= 1
                self.wake(may_send=self._may_send)

        return move_all()
