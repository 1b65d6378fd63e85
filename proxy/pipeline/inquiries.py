"""Runs the lookups of the writes that are no jobs. They go on after their clients, and end in the journal."""

import asyncio
from collections.abc import Callable

import structlog

from proxy.clock import Clock
from proxy.pipeline.lookups import Finding, Inquiry, Lookups
from proxy.store.entries import FOUND_BY_LOOKUP, MISSING, SAVED, UNKNOWN
from proxy.store.journal import Journal
from proxy.tasks import Tasks

log = structlog.get_logger()

GOES_ON_FOR = 3600.0  # beyond `lookup.after`
_MOST = 10_000

Subject = tuple[str, str]  # a write's control key and reference


class Running:
    def __init__(self, inquiry: Inquiry, entry_id: str) -> None:
        self.inquiry, self.entry_id = inquiry, entry_id
        self.finding: Finding | None = None  # once it has ended
        self.waiters: set[Callable[[], None]] = set()
        self.proof_is_spent = False  # a proof of absence allows one send
        self.task: asyncio.Task[None] | None = None


class Inquiries:
    def __init__(self, lookups: Lookups, journal: Journal, clock: Clock) -> None:
        self.lookups, self._journal, self._clock = lookups, journal, clock
        self._running: dict[Subject, Running] = {}
        self._tasks = Tasks()

    @property
    def is_busy(self) -> bool:
        return any(one.inquiry.prospect for one in self._running.values())

    def join(self, inquiry: Inquiry, entry_id: str) -> Running:
        """The lookup for this entry, which starts unless it runs."""
        subject = inquiry.control_key, inquiry.reference
        if (running := self._running.get(subject)) is not None and running.entry_id == entry_id:
            return running
        self.end(subject)
        if len(self._running) >= _MOST:
            self.end(next(iter(self._running)))
        running = self._running[subject] = Running(inquiry, entry_id)
        running.task = self._tasks.spawn(self._run(running))
        return running

    def end(self, subject: Subject) -> None:
        """As when another write with its reference is sent: what a lookup then finds may be either."""
        if (running := self._running.pop(subject, None)) is not None and running.task is not None:
            running.task.cancel()
            self._tell(running, Finding.UNKNOWN)

    def record_late(self, running: Running) -> None:
        """For an entry that became `unknown` only after its lookup had ended."""
        if running.finding is not None:
            self._tasks.spawn(self._record(running))

    def close(self) -> None:
        for subject in list(self._running):
            self.end(subject)

    async def _run(self, running: Running) -> None:
        inquiry = running.inquiry
        gives_up_at = inquiry.since + (inquiry.settings.after or 0) + GOES_ON_FOR
        try:
            while (finding := await self.lookups.ask(inquiry)) is Finding.UNKNOWN and self._clock.now() < gives_up_at:
                await asyncio.sleep(self.lookups.next_round(inquiry) - self._clock.now())
        except Exception:  # it still has to end, or its clients and `exec` would wait for it
            log.exception("internal_error", correlation_id=inquiry.correlation_id)
            finding = Finding.UNKNOWN
        del self._running[inquiry.control_key, inquiry.reference]
        self._tell(running, finding)
        await self._record(running)

    async def _record(self, running: Running) -> None:
        """Only an entry that is `unknown` changes. A write that still waits records its own outcome."""
        if running.finding is Finding.FOUND:
            closed = {"state": SAVED, "note": FOUND_BY_LOOKUP, "closed_at": self._clock.epoch()}
            if entry := await self._journal.amend(running.entry_id, [UNKNOWN], **closed):
                log.info("journal_entry_resolved", **entry.shown())
        is_missing = running.finding is Finding.MISSING and not running.proof_is_spent
        if is_missing and (entry := await self._journal.amend(running.entry_id, [UNKNOWN], state=MISSING)):
            log.warning("journal_entry", **entry.shown())

    def _tell(self, running: Running, finding: Finding) -> None:
        running.finding = finding
        for wake in running.waiters:
            wake()
