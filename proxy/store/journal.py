"""Notes each write before it is sent. The changes of many calls share one transaction."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

import structlog

from proxy.clock import Clock
from proxy.store import entries, retention
from proxy.store.batch import Batch, KeyedSuccess, Overtaking
from proxy.store.database import Reading, Sql, Store, StoreError, result_of
from proxy.store.entries import MISSING, OPEN, UNDER_WAY, UNKNOWN, Entry, select, storable
from proxy.store.liveness import Alive
from proxy.store.notes import Notes

__all__ = ["Batch", "Journal"]

Result = TypeVar("Result")

log = structlog.get_logger()

_FORGET_WITHIN = 0.02
_QUICK = 0.5
_SETTLE_WITHIN = 0.05
_SLOW_AFTER = 1.0


class _Tended(NamedTuple):
    adopted: list[Entry]
    resolved: list[Entry]
    dropped: list[Entry]
    counts: dict[str, int]
    latest: list[Entry]
    slow: list[Entry]


class Journal:
    def __init__(self, database: Store, liveness: Alive, clock: Clock, notes: Notes | None = None) -> None:
        self.counts = dict.fromkeys(OPEN, 0)
        self.opened = 0  # by this process
        self.latest: list[Entry] = []
        self.slow: list[Entry] = []  # the writes that have been under way for longest
        self._database, self._liveness, self._clock = database, liveness, clock
        self._owner, self._numbers = secrets.token_hex(4), count(1)
        self._loop = asyncio.get_running_loop()
        self._notes = notes
        self._answered: list[int] = []  # the slots of notes that are no longer needed
        self._next = Batch()
        self._writing: Batch | None = None
        self._timer: asyncio.Handle | None = None
        self._successes: list[KeyedSuccess] = []  # gathered apart, so that most batches have none to look up
        self._clock_offset: float | None = None  # the date less the monotonic time, when last tended

    @property
    def failing(self) -> bool:
        return self._database.failing

    def new_id(self) -> str:
        return f"{self._owner}-{next(self._numbers)}"

    def note_quickly(self, entry: Entry) -> bool:
        """For a write under way that no other has to find. Returns False if it has to be saved instead."""
        if (notes := self._notes) is None:
            return False
        if self._timer is None and not notes.live:  # after a quiet time
            notes.check()
        return notes.add(entry)

    def save(self, entry: Entry, wake: Callable[[], None]) -> Batch:
        """`wake` is called when the batch is done, whether or not it could be written."""
        batch = self._next
        batch.changes[entry.id] = entry
        if self._notes is not None and (noted := self._notes.live.pop(entry.id, None)):
            batch.slots.append(noted[0])
        if not batch.waiters and self._writing is None:
            self._loop.call_soon(self._flush)
        batch.waiters.append(wake)
        return batch

    def forget(self, entry_id: str, *, at_once: bool = False) -> None:
        """Not before the loop's next turn. By then its answer has left, so that a kill cannot lose both."""
        if self._notes is not None and (noted := self._notes.live.pop(entry_id, None)):
            self._answered.append(noted[0])
        else:
            self._loop.call_soon(self._delete, entry_id)
        if at_once:
            self._loop.call_soon(self._flush)
        else:
            self._flush_soon()

    def overtake(self, entry: Entry, *, by_resource: bool) -> None:
        """This write was sent, so older and different ones of its reference, or its resource, have no duplicates.

        That holds for one still under way too, whatever is saved of it later.
        """
        by_resource = by_resource and bool(entry.resource)
        if not (by_resource or entry.reference):
            return
        overtaking = Overtaking(entry.storable(), by_resource)
        self._next.overtakings.append(overtaking)
        for batch in self._unsaved():
            self._next.overtaken.update(one.id for one in batch.changes.values() if one and overtaking.overtakes(one))
        self._flush_soon()

    def settle_key(self, entry: Entry) -> None:
        """This write succeeded, so the open entries with its idempotency key were saved."""
        if entry.idempotency_key:
            if not self._successes:
                self._loop.call_later(_SETTLE_WITHIN, self._flush_with_successes)
            self._successes.append(KeyedSuccess(entry, self._clock.epoch()))

    async def amend(self, entry_id: str, states: Sequence[str], **changes: object) -> Entry | None:
        """Returns the changed entry, or None if it is in none of these states or cannot be changed."""
        amended = await self._database.submit(lambda connection: entries.amend(connection, entry_id, states, changes))
        return None if isinstance(amended, StoreError) else amended

    def keep_control(self, key: str, reference: str, *, at_once: bool = False) -> None:
        """This write was saved, so a lookup that cannot find it proves nothing."""
        self._next.controls[key] = reference, self._clock.epoch()
        if at_once:
            self._flush()
        else:
            self._flush_soon()

    async def control(self, key: str) -> str | None:
        for batch in reversed(self._unsaved()):
            if key in batch.controls:
                return batch.controls[key][0]
        found = await self._database.submit(Reading(lambda connection: entries.control(connection, key)))
        return None if isinstance(found, StoreError) else found

    async def duplicate_of(self, entry: Entry, since: float) -> Entry | None:
        """The open entry that this write repeats: an unknown one before any other, then the latest.

        Failing that, the identical one that another process has under way.

        Raises StoreError if the journal cannot be read and memory holds no match.
        """
        write, batches = entry.storable(), self._unsaved()
        unsaved_ids = [one.id for one in _resembling(write, batches)]
        read = await self._database.submit(
            Reading(lambda connection: self._read(connection, write, since, unsaved_ids))
        )
        stored, overtaken = ([], set()) if isinstance(read, StoreError) else read
        batches += [batch for batch in self._unsaved() if batch not in batches]

        known = {one.id: one for one in stored}
        for batch in batches:
            overtaken |= batch.overtaken
            overtaken |= {one.id for one in known.values() if any(by.overtakes(one) for by in batch.overtakings)}
            known = {key: one for key, one in known.items() if key not in batch.changes}
            known |= {one.id: one.storable() for one in _resembling(write, [batch])}
        successes = [self._successes, *(batch.successes for batch in batches)]
        matches = [
            one
            for one in (one._replace(fingerprint=None) if one.id in overtaken else one for one in known.values())
            if one.time >= since
            and (_repeats(write, one) or self._is_elsewhere(write, one))
            and not any(s.settles(one) for some in successes for s in some)
        ]
        if isinstance(read, StoreError) and not matches:
            raise StoreError(str(read))
        return max(
            matches,
            key=lambda one: (one.state == UNKNOWN, one.state != UNDER_WAY, one.was_left, one.time),
            default=None,
        )

    async def read(self, query: Callable[[Sql], Result]) -> Result:
        return await result_of(self._database, Reading(query))

    async def tend(self) -> None:
        """Adopts what dead processes left, bounds size and age, and picks up what the commands changed."""
        now, monotonic = self._clock.epoch(), self._clock.now()
        for _, entry in list(self._notes.live.values()) if self._notes is not None else ():
            if entry.time < now - _QUICK:  # so that the status and other processes see it
                self.save(entry, lambda: None)
        self._flush_with_successes()
        expected = None if self._clock_offset is None else monotonic + self._clock_offset
        tended = await self._database.submit(lambda connection: self._tend(connection, now, expected))
        if not isinstance(tended, StoreError):
            self.counts, self.latest, self._clock_offset = tended.counts, tended.latest, now - monotonic
            self.slow = tended.slow
            if self._notes is not None:
                self._notes.open(self._owner)
            for entry in tended.adopted:
                log.warning("journal_entry", **entry.shown())
            for entry in tended.resolved:
                log.info("journal_entry_resolved", **entry.shown(), by="person")
            for entry in tended.dropped:
                log.warning("journal_entry_expired", **entry.shown())

    async def close(self) -> None:
        await asyncio.sleep(0)  # for what was just forgotten
        batch, self._next = self._next, Batch()
        batch.successes += self._successes
        self._successes = []
        if self._writing is not None:  # it may yet fail
            batch.take_over(self._writing)
        written = self._submit(batch)
        await self._database.close()
        if self._notes is not None:
            self._notes.erase(self._answered + (batch.slots if written.done() and written.result() is None else []))
            self._notes.close()
        self._liveness.release(self._owner)

    def _is_elsewhere(self, write: Entry, entry: Entry) -> bool:
        """Whether another process has the identical write under way."""
        is_identical = bool(write.fingerprint) and entry.fingerprint == write.fingerprint
        return (
            entry.state == UNDER_WAY and entry.owner != self._owner and is_identical and entry.shares_caller_with(write)
        )

    def _delete(self, entry_id: str) -> None:
        self._next.changes[entry_id] = None
        self._flush_soon()

    def _orphans(self, connection: Sql, *, tidy: bool = False) -> list[Entry]:
        noted = [] if self._notes is None else self._notes.of_others(connection, self._liveness, tidy=tidy)
        return entries.orphans(connection, self._liveness, but=self._owner) + noted

    def _unsaved(self) -> list[Batch]:
        return [self._writing, self._next] if self._writing else [self._next]

    def _submit(self, batch: Batch) -> asyncio.Future[StoreError | None]:
        return self._database.submit(lambda connection: batch.write(connection, self._orphans))

    def _flush_soon(self) -> None:
        """For a change that nobody waits for, so that it may ride with the next note."""
        if self._timer is None:
            self._timer = self._loop.call_later(_FORGET_WITHIN, self._flush)

    def _flush_with_successes(self) -> None:
        self._next.successes += self._successes
        self._successes = []
        self._flush()

    def _flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._answered and self._notes is not None:
            self._loop.call_soon(self._notes.erase, self._answered)
            self._answered = []
        if self._writing is None and self._next.has_work:
            batch, self._next = self._next, Batch()
            self._writing = batch
            written = self._submit(batch)
            written.add_done_callback(lambda _: self._finish(batch, failed=written.result() is not None))

    def _finish(self, batch: Batch, *, failed: bool) -> None:
        batch.done, self._writing = True, None
        if failed:  # kept for `tend` to try again
            self._next.take_over(batch)
        elif self._notes is not None:
            self._notes.erase(batch.slots)
        for wake in batch.waiters:
            wake()
        if self._next.waiters:
            self._flush()
        elif self._next.has_work and not failed:
            self._flush_soon()

    def _read(
        self, connection: Sql, write: Entry, since: float, unsaved_ids: list[str]
    ) -> tuple[list[Entry], set[str]]:
        """The stored entries that this write may repeat, and which of the unsaved ones are stored as overtaken."""
        found = select(connection, "WHERE fingerprint = ? AND time >= ?", write.fingerprint, since)
        if write.reference:
            found += entries.select_unclosed(connection, "reference", write.reference, "time >= ?", since)
            found += entries.select_untold(connection, write.resource, write.reference)
        others = {one.owner for one in found if one.state == UNDER_WAY} - {self._owner}
        dead = {owner for owner in others if not self._liveness.is_alive(owner)}
        found = [one._replace(state=UNKNOWN) if one.state == UNDER_WAY and one.owner in dead else one for one in found]
        return found, entries.overtaken_among(connection, unsaved_ids)

    def _tend(self, connection: Sql, now: float, expected: float | None) -> _Tended:
        self._liveness.claim(self._owner)
        entries.put(connection, adopted := self._orphans(connection, tidy=True))
        resolved = entries.take_unlogged_verdicts(connection)
        # What was just adopted stays for a round, or its note would be adopted again and again.
        cutoff = min([retention.expiry_cutoff(connection, now, expected), *(entry.time for entry in adopted)])
        dropped, counts = retention.trim(connection, cutoff)
        latest = [
            one for state in OPEN for one in select(connection, "WHERE state = ? ORDER BY time DESC LIMIT 20", state)
        ]
        slow = select(connection, "WHERE state = ? AND time < ? ORDER BY time LIMIT 20", UNDER_WAY, now - _SLOW_AFTER)
        return _Tended(adopted, resolved, dropped, counts, sorted(latest, key=lambda entry: -entry.time), slow)


def _resembling(write: Entry, batches: list[Batch]) -> list[Entry]:
    """A quick sieve for the unsaved entries that `_repeats` has to look at."""
    return [
        one
        for batch in batches
        for one in batch.changes.values()
        if one and one.state in OPEN
        if storable(one.fingerprint) == write.fingerprint
        or (write.reference and storable(one.reference) == write.reference)
    ]


def _repeats(write: Entry, entry: Entry) -> bool:
    identical = bool(write.fingerprint) and entry.fingerprint == write.fingerprint
    same_subject = bool(write.reference) and (entry.reference, entry.resource) == (write.reference, write.resource)
    is_second_order = entry.is_untold and write.method not in ("PUT", "PATCH", "DELETE")  # those change the first
    return entry.shares_caller_with(write) and (
        (identical and (entry.is_untold or entry.state in OPEN))
        or (same_subject and (is_second_order or entry.state in (UNKNOWN, MISSING)))
    )
