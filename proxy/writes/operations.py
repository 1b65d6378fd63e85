"""The layer of a route with `follow`: which calls join an operation, and what its end means for their entry.

The journal has the API's first reply to a write, so a copy can take up the polling in any process. The write is
`followed` once its client stops waiting, and `unknown` if its process ends first. A read is known only in memory.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from math import inf
from weakref import WeakSet

import structlog

from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.facts import Facts
from proxy.pipeline.following import Following
from proxy.pipeline.polling import OperationEnd, Polling
from proxy.pipeline.waits import read_body
from proxy.policy.verdict import Effect
from proxy.writes.books import Books
from proxy.writes.entry import ANSWERS_FOR, RESUMED_FOR, Entry
from proxy.writes.journal import steps
from proxy.writes.payloads import can_be_kept, pack_reply
from proxy.writes.proof import Evidence
from proxy.writes.write import Write

log = structlog.get_logger()

_MOST_UNATTENDED = 1000
_GUARDS_PROLONGED_EVERY = 30.0
_TOO_MANY = "The proxy gave up following its operation, since it follows too many."


@dataclass(slots=True, eq=False, weakref_slot=True)
class Followed:
    polling: Polling
    host: str
    correlation_id: str
    write_id: str | None = None
    evidence: Evidence | None = None  # for a write, with nothing in it yet
    entry: Entry | None = None  # once that write no longer waits for the end itself
    task: "asyncio.Task[None] | None" = None
    joinable_until: float = inf
    is_outdated: bool = False


class Operations:
    def __init__(self, following: Following, books: Books) -> None:
        self._following = following
        self._books = books
        self._unattended: dict[str, Followed] = {}  # by a write's ID, or a read's hash
        self._running: set[Followed] = set()
        self._reads: WeakSet[Followed] = WeakSet()
        self._prolonged_at = -inf

    @property
    def follows_writes(self) -> bool:
        return any(one.evidence is not None for one in self._running)

    async def follow(self, send: Handler, delivery: Delivery) -> Outcome:
        if isinstance(write := delivery.bookkeeper, Write):
            return await self._follow_write(send, write)
        await read_body(delivery, most=LARGEST_BODY)
        identified = self._books.identifier.of(delivery)
        copy = identified.identity.copy and f"{identified.identity.copy} {identified.account.name}"
        if (followed := self._rejoined(copy)) is not None:
            delivery.call.record.log_fields = {"duplicate": "joined"}
        else:
            outcome = await send(delivery)
            if (polling := await self._following.begun_by(delivery, outcome)) is None:
                return outcome
            self._reads.add(followed := self._start(polling, delivery))
        if (ending := await self._following.wait(delivery, followed.polling)) is not None:
            return ending.outcome
        self._leave(copy, followed)
        return followed.polling.first.copy()

    async def follow_again(self, write: Write, earlier: Entry, replayed: Reply) -> Outcome:
        """For the reply that the journal kept of an earlier copy. If it names an operation, this write joins that."""
        if (polling := self._following.polling_for(write.call.facts, replayed)) is None:
            return replayed
        write.call.record.log_fields = {"duplicate": "joined"}
        followed = self._rejoined(earlier.id) or self._start(polling, write.delivery, earlier.id, write.new_evidence())
        followed.entry = earlier
        if not write.call.link.ended:  # it may give up within a long result too
            self._books.journal.keep(steps.prolong_guard(earlier.id, self._books.clock.epoch() + 2 * ANSWERS_FOR))
        if (ending := await self._following.wait(write.delivery, followed.polling)) is not None:
            return ending.outcome
        write.is_still_followed = True
        self._leave(earlier.id, followed)
        return replayed

    def note_attempt(self, delivery: Delivery, attempt: Attempt) -> None:
        if delivery.idempotency.write:
            self.note_write(delivery.call.facts)

    def note_write(self, write: Facts) -> None:
        """No read joins an operation from before it, or its client would miss its own write."""
        for followed in self._reads:
            if followed.host == write.route.destination.name:
                followed.is_outdated = True

    def sweep(self) -> None:
        now = self._books.clock.now()
        self._unattended = {name: one for name, one in self._unattended.items() if now < one.joinable_until}
        if now >= self._prolonged_at + _GUARDS_PROLONGED_EVERY:
            self._prolonged_at = now
            for write_id in filter(None, (one.write_id for one in self._running)):
                self._books.journal.keep(steps.prolong_guard(write_id, self._books.clock.epoch() + RESUMED_FOR))

    async def _follow_write(self, send: Handler, write: Write) -> Outcome:
        delivery = write.delivery
        evidence = write.new_evidence()  # while its body is at hand
        first = await send(delivery)
        if (polling := await self._following.begun_by(delivery, first)) is None:
            return first
        write.begin_operation(polling.first)
        followed = self._start(polling, delivery, write.id, evidence)
        if (ending := await self._following.wait(delivery, polling)) is not None:
            evidence.add(*ending)
            write.evidence = evidence  # the operation's end counts, in place of the reply that named it
            write.has_lost_its_operation = ending.verdict.effect is Effect.UNKNOWN
            return ending.outcome
        if delivery.is_patient:  # the outbox stands behind it, and follows it as a job
            self._leave(None, followed)
            return polling.first
        followed.entry, storing = write.end_as_followed()
        self._leave(followed.entry.id, followed)
        await self._books.wait_briefly(delivery, storing)
        return polling.first.copy()

    def _rejoined(self, name: str | None) -> Followed | None:
        """Only one that nobody waits for: a client that still waits for the first means two."""
        followed = self._unattended.pop(name or "", None)
        if followed is None or self._books.clock.now() >= followed.joinable_until:
            return None
        if followed.is_outdated:
            self._leave(None, followed)
            return None
        ending = followed.polling.ending
        if ending is not None and isinstance(ending.outcome, Reply) and not ending.outcome.whole:
            followed.polling.fetch_result_again()
            followed.joinable_until = inf
            self._run(followed)
        return followed

    def _start(
        self, polling: Polling, delivery: Delivery, write_id: str | None = None, evidence: Evidence | None = None
    ) -> Followed:
        call = delivery.call
        followed = Followed(polling, call.record.host, call.facts.correlation_id, write_id, evidence)
        self._run(followed)
        return followed

    def _run(self, followed: Followed) -> None:
        followed.task = self._following.start(followed.polling, partial(self._note_end, followed))
        self._running.add(followed)
        followed.task.add_done_callback(lambda _: self._running.discard(followed))

    def _leave(self, name: str | None, followed: Followed) -> None:
        """The polling goes on, unless nobody can join it, or another does the same."""
        assert followed.task is not None
        if name is None or name in self._unattended:
            followed.task.cancel()
            return
        self._unattended[name] = followed
        if len(self._unattended) > _MOST_UNATTENDED:
            oldest = self._unattended.pop(next(iter(self._unattended)))
            if oldest.task is not None and oldest.task.cancel():
                self._note_end(oldest, OperationEnd.lost(Failure("outcome_unknown", _TOO_MANY, sent=True)))

    def _note_end(self, followed: Followed, ending: OperationEnd) -> None:
        outcome = ending.outcome
        entry = followed.entry
        journal = self._books.journal
        followed.joinable_until = self._books.clock.now() + ANSWERS_FOR
        if isinstance(outcome, Failure) and followed.polling.wake_client is None:
            fields = {"error": outcome.code, "detail": outcome.message}
            log.warning("operation_ended", correlation_id=followed.correlation_id, **fields)
        if entry is None or followed.evidence is None:
            return
        followed.evidence.add(*ending)
        proof, why = followed.evidence.of_latest()
        reply = None
        if isinstance(outcome, Reply):  # in place of a long one, a copy gets the first, and so fetches it again
            kept = outcome if can_be_kept(outcome) else followed.polling.first
            reply = journal.sealed_reply(entry, pack_reply(kept))
        error, note = (outcome.code, outcome.message) if isinstance(outcome, Failure) else (None, why)
        journal.keep(steps.end_operation(entry, proof, error, note, reply), is_awaited=True)
