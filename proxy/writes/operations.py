"""The layer of a route with `follow`: which calls join an operation, and what its end means for their entry."""

import asyncio
from dataclasses import dataclass
from functools import partial
from math import inf

import structlog

from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.following import Following
from proxy.pipeline.polling import Ending, Polling
from proxy.pipeline.waits import read_body
from proxy.writes.books import Books
from proxy.writes.entry import ANSWERS_FOR, Entry
from proxy.writes.identity import Identity, is_copy, is_for_one_record
from proxy.writes.journal import steps
from proxy.writes.payloads import can_be_kept, pack_reply
from proxy.writes.states import Event
from proxy.writes.write import Write

log = structlog.get_logger()

_MOST_UNATTENDED = 1000


@dataclass(slots=True, eq=False)
class Followed:
    polling: Polling
    identity: Identity  # of the call that began it
    correlation_id: str
    write: Write | None  # that call, or the one whose kept reply named it again
    task: "asyncio.Task[None] | None" = None
    joinable_until: float = inf
    was_left: bool = False  # the call that began it has had its answer

    @property
    def entry(self) -> Entry | None:
        return None if self.write is None else self.write.answer_of or self.write.entry


class Operations:
    def __init__(self, following: Following, books: Books) -> None:
        self.unattended: list[Followed] = []  # their clients have left, or were given the API's first reply
        self._following = following
        self._books = books

    async def follow(self, send: Handler, delivery: Delivery) -> Outcome:
        """A copy joins only one that nobody waits for: a client that still waits for the first means two."""
        await read_body(delivery, most=max(delivery.policy.retry.max_body, LARGEST_BODY))
        write = delivery.bookkeeper if isinstance(delivery.bookkeeper, Write) else None
        if (followed := self._rejoined(delivery)) is not None:
            if write is not None:
                write.answer_of = followed.entry
            delivery.call.record.log_fields = {"duplicate": "joined"}
            return await self._attend(delivery, followed, followed.polling.first.copy())
        outcome = await send(delivery)
        if (polling := await self._following.begun_by(delivery, outcome)) is None:
            return outcome
        followed = self._start(delivery, polling, write)
        outcome = await self._attend(delivery, followed, outcome)
        if write is not None and polling.ending is not None and not followed.was_left:
            write.end_as(*polling.ending)
        return outcome

    async def follow_again(self, write: Write, replayed: Reply) -> Outcome:
        """For the reply that the journal kept of an earlier copy, which may be from before a restart."""
        delivery = write.delivery
        if (polling := self._following.polling_for(write.call.facts, replayed)) is None:
            return replayed
        return await self._attend(delivery, self._rejoined(delivery) or self._start(delivery, polling, write), replayed)

    def note_answer(self, write: Write) -> None:
        """A different write for its record ends the joining, or the second 5 of "5, 3, 5" would be lost."""
        is_a_job = write.entry is not None and write.entry.job is not None
        for one in list(self.unattended):
            if one.write is write and is_a_job:  # which is polled as a job
                self._drop(one)
            elif is_for_one_record(write.identity, one.identity) and not is_copy(write.identity, one.identity):
                one.joinable_until = -inf

    def sweep(self) -> None:
        now = self._books.clock.now()
        self.unattended[:] = [one for one in self.unattended if one.polling.ending is None or now < one.joinable_until]

    def _rejoined(self, delivery: Delivery) -> Followed | None:
        if not self.unattended:
            return None
        identity, now = self._books.identifier.of(delivery).identity, self._books.clock.now()
        copies = (one for one in self.unattended if is_copy(identity, one.identity) and now < one.joinable_until)
        if (followed := next(copies, None)) is None:
            return None
        self.unattended.remove(followed)
        ending = followed.polling.ending
        if ending is not None and isinstance(ending.outcome, Reply) and not ending.outcome.whole:
            followed.polling.fetch_result_again()
            self._run(followed)
        return followed

    def _start(self, delivery: Delivery, polling: Polling, write: Write | None) -> Followed:
        identity = self._books.identifier.of(delivery).identity
        self._run(followed := Followed(polling, identity, delivery.call.facts.correlation_id, write))
        return followed

    def _run(self, followed: Followed) -> None:
        followed.task = self._following.start(followed.polling, partial(self._note_end, followed))

    async def _attend(self, delivery: Delivery, followed: Followed, first: Outcome) -> Outcome:
        """`first` is for a client whose time runs out."""
        if (ending := await self._following.wait(delivery, followed.polling)) is not None:
            return ending.outcome
        followed.was_left = True
        self.unattended.append(followed)
        if len(self.unattended) > _MOST_UNATTENDED:
            self._drop(self.unattended[0])
        return first

    def _drop(self, followed: Followed) -> None:
        self.unattended.remove(followed)
        if followed.task is not None:
            followed.task.cancel()

    def _note_end(self, followed: Followed, ending: Ending) -> None:
        """The journal took the API's first reply for a success, unless the write has waited until now."""
        outcome, write, entry = ending.outcome, followed.write, followed.entry
        followed.joinable_until = min(followed.joinable_until, self._books.clock.now() + ANSWERS_FOR)
        if isinstance(outcome, Failure) and followed.polling.wake_client is None:
            log.warning(
                "operation_ended", correlation_id=followed.correlation_id, error=outcome.code, detail=outcome.message
            )
        if write is None or entry is None or not (followed.was_left or write.answer_of):
            return
        journal = self._books.journal
        if isinstance(outcome, Reply):
            if can_be_kept(outcome):
                journal.keep(steps.replace_reply(entry, journal.sealed_reply(entry, pack_reply(outcome))))
        elif outcome.code == "operation_failed":
            journal.keep(steps.end_operation(entry, Event.OPERATION_FAILED, outcome))
        elif write.answer_of is None:  # an old reply may name an operation that the API has long forgotten
            journal.keep(steps.end_operation(entry, Event.OPERATION_LOST, outcome))
