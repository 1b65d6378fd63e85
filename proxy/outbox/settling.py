"""Settles the jobs that are `unknown` by their lookups. The store holds the schedule, so memory stays flat."""

import asyncio
from contextlib import suppress

from proxy.clock import Clock
from proxy.outbox.delivery import Deliveries, Held
from proxy.pipeline.lookups import Finding, Lookups, inquiry_of
from proxy.policy.job_state import JobState
from proxy.policy.write_state import State
from proxy.store.database import StoreError
from proxy.store.job_steps import AFRESH, Stored
from proxy.store.outbox import JobStore

_AT_ONCE = 4  # for each host


class Settling:
    def __init__(self, store: JobStore, deliveries: Deliveries, lookups: Lookups, clock: Clock) -> None:
        self._store, self._deliveries, self._lookups, self._clock = store, deliveries, lookups, clock

    async def ask_due(self, queue: str) -> bool:
        """One round for a few of the jobs whose turn it is. Returns whether there were any."""
        with suppress(StoreError):
            due = await self._store.due_lookups(queue, self._clock.now(), _AT_ONCE)
            failures = await asyncio.gather(*(self._ask(*one) for one in due), return_exceptions=True)
            for failure in filter(None, failures):
                raise failure
            return bool(due)
        return False

    async def _ask(self, stored: Stored, is_alone: bool) -> None:
        job, inquiry = stored.job, None
        with suppress(Held):
            call, who = await self._deliveries.open(stored)
            inquiry = inquiry_of(call, who)
            self._deliveries.discard(call)
        if inquiry is None or not is_alone:  # what a lookup found might be the other write's
            await self._store.change(job, lookup_due=None, prospect=0)
            return
        inquiry.since, inquiry.rounds, inquiry.control = job.lookup_since or inquiry.since, job.lookups, job.control
        finding = await self._lookups.ask(inquiry)
        if finding is Finding.FOUND:
            reply = inquiry.reply()
            saved = {"progress": State.SAVED.value, "status": reply.status, "error": None}
            await self._deliveries.record(job, JobState.DELIVERED, reply, **saved)
        elif finding is Finding.MISSING and not job.overtaken:
            await self._deliveries.record(job, JobState.WAITING, None, **AFRESH)
        elif finding is Finding.MISSING:  # sending it now would undo a newer write
            await self._store.change(job, lookup_due=None, prospect=0, error="missing")
        else:
            schedule = {"lookup_due": self._lookups.next_round(inquiry), "lookup_since": inquiry.since}
            learned = {"lookups": inquiry.rounds, "control": inquiry.control, "prospect": inquiry.prospect.value}
            await self._store.change(job, **schedule, **learned)
