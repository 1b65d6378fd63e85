"""The journal, as the running proxy uses it."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf
from typing import Any, TypeVar

import structlog

from proxy.clock import Clock
from proxy.store.database import Durable, Query, Reading, Sql, Store, StoreError, result_of
from proxy.store.liveness import Alive
from proxy.store.sealing import Keys, Unreadable
from proxy.writes.entry import Entry
from proxy.writes.identity import Identity, is_copy, is_namesake
from proxy.writes.journal import queries, upkeep
from proxy.writes.journal.batches import Batches, IfItFails
from proxy.writes.journal.notes import Notes, files_of_the_dead
from proxy.writes.journal.rows import Rows, Step
from proxy.writes.journal.table import REPLY_PART, part_of
from proxy.writes.states import ACTIVE, CLOSED, OPEN, STUCK, State

Result = TypeVar("Result")

log = structlog.get_logger()

_TIDY_EVERY = 5.0
_LAST_CHANGES_WITHIN = 2.0


class Journal:
    def __init__(
        self, database: Store, liveness: Alive, keys: Keys, clock: Clock, scope: str, notes: Notes | None
    ) -> None:
        self.process = secrets.token_hex(4)  # this one's name
        self.scope = scope
        self.keys = keys
        self.notes = notes
        self.overview = upkeep.NOTHING_KNOWN
        self.lacks_key = False  # that an entry needs. No job is then accepted or sent, and no copy is known for one.
        self.room = 0  # for what is kept of finished writes
        self.clock = clock
        self.silence_shows_in = liveness.silence_shows_in
        self._database = database
        self._liveness = liveness
        self._state_folder = notes.folder.parent if notes else None  # where dead processes may have left theirs
        self._batches = Batches(database, self._new_rows, _log_moves)
        self._numbers = count(1)
        self._last_position = 0
        self._is_claimed = False
        self._tidied_at = -inf
        self._clock_offset: float | None = None  # the date less the monotonic time, when last tidied

    @property
    def failing(self) -> bool:
        return self._database.failing

    @property
    def is_behind(self) -> bool:
        """Whether there are changes that the store has failed to take."""
        return self._batches.is_behind

    def new_id(self) -> str:
        return f"{self.process}-{next(self._numbers)}"

    def next_position(self, after: int = 0) -> int:
        """By the date, so that the writes of several processes fall in line, and never back."""
        self._last_position = max(self._last_position + 1, after + 1, int(self.clock.epoch() * 1e6))
        return self._last_position

    def run(self, step: Step[Result]) -> asyncio.Future[Result]:
        """It raises StoreError unless the step was committed."""
        return self._batches.submit(step, IfItFails.RAISE)

    def withdraw(self, future: asyncio.Future[Any]) -> bool:
        """Gives up on a step that `run` was given. Returns whether it is sure not to be applied."""
        return self._batches.withdraw(future)

    def keep(
        self, step: Step[Result], *, is_awaited: bool = False, on_stored: Callable[[], None] | None = None
    ) -> asyncio.Future[Result]:
        """While the store fails, the step is applied in memory, and stored later."""
        return self._batches.submit(step, IfItFails.GO_ON, is_awaited=is_awaited, on_stored=on_stored)

    def insist(self, step: Step[Result]) -> asyncio.Future[Result]:
        """It ends only once the step is stored."""
        return self._batches.submit(step, IfItFails.WAIT)

    def find(self, query: Query, concerns: Callable[[Entry], bool] | None = None) -> asyncio.Future[list[Entry]]:
        """After all the steps that came before. See `with_unsaved`."""
        return self.run(Step(query, Rows.all, writes=False, concerns=concerns))

    async def catch_up(self) -> None:
        """Returns once other processes can see the steps so far. Raises StoreError."""
        await self.find(queries.by_id(""))

    def with_unsaved(self, stored: list[Entry], identity: Identity) -> list[Entry]:
        """These entries and the others that this write repeats, with the changes that the store has yet to take."""
        if (unsaved := self._batches.unsaved) is None:
            return stored
        entries: dict[str, Entry | None] = {}
        for one in filter(None, unsaved.changed.values()):
            if is_copy(identity, one.identity) or is_namesake(identity, one.identity):
                entries[one.id] = one
        for one in stored:
            entries[one.id] = _merged(unsaved.changed.get(one.id, one), one)
        return list(filter(None, entries.values()))

    async def get(self, entry_id: str) -> Entry | None:
        if (unsaved := self._batches.unsaved) is not None and entry_id in unsaved.changed:
            return unsaved.changed[entry_id]
        return next((entry for entry in await self.find(queries.by_id(entry_id)) if entry.id == entry_id), None)

    async def keys_of_open_entries(self, keys: list[str]) -> set[str]:
        """Those of these idempotency keys that an open entry carries, as far as that can be told."""
        folder = self._state_folder
        entries = self.overview.latest
        with suppress(StoreError):  # a process may have died since the last round, and left its write in a note
            if folder is not None and await self.read(lambda _: any(files_of_the_dead(folder, self._liveness))):
                await self._tidy()
        with suppress(StoreError):
            entries = await self.find(queries.open_with_keys(keys))
        unsaved = filter(None, self._batches.unsaved.changed.values()) if self._batches.unsaved else ()
        return set(keys) & {one.idempotency_key for one in (*entries, *unsaved) if one.closed_at is None}

    async def reply_of(self, entry: Entry) -> bytes | None:
        """None if it is gone, or its key is. Raises StoreError."""
        unsaved = self._batches.unsaved
        sealed = unsaved.replies.get(entry.id) if unsaved else None
        sealed = sealed or await self.read(lambda connection: part_of(connection, entry.id, REPLY_PART))
        with suppress(Unreadable):
            return sealed and self.keys.open(sealed, f"{entry.id} reply")
        return None

    def sealed_reply(self, entry: Entry, reply: bytes) -> bytes | None:
        return None if self.keys.current is None else self.keys.seal(reply, f"{entry.id} reply")

    async def read(self, query: Callable[[Sql], Result]) -> Result:
        return await result_of(self._database, Reading(query))

    async def read_rows(self, query: Callable[[Sql, Rows, Alive], Result]) -> Result:
        return await self.read(lambda connection: query(connection, self._new_rows(connection), self._liveness))

    async def change(self, job: Callable[[Sql], Result], *, is_durable: bool = False) -> Result:
        return await result_of(self._database, Durable(job) if is_durable else job)

    async def change_rows(self, job: Callable[[Sql, Rows, Alive], Result]) -> Result:
        return await self.change(lambda connection: job(connection, self._new_rows(connection), self._liveness))

    async def tend(self) -> None:
        """Adopts what dead processes left, bounds size and age, and picks up what the commands changed."""
        was_failing = self.failing
        await self._round()
        if self.failing and not was_failing:  # the cause may be gone already, as when a damaged file was set aside
            await self._round()

    async def close(self) -> None:
        await asyncio.sleep(0)  # for the calls that have just been answered
        await self._batches.finish(_LAST_CHANGES_WITHIN)
        await self._database.close()
        if self.notes is not None:
            self.notes.close()
        self._liveness.release(self.process)

    def _new_rows(self, connection: Sql | None) -> Rows:
        if connection is not None and not self._is_claimed:  # or others would take its writes for a dead process's
            self._liveness.claim(self.process)
        return Rows(connection, self._liveness if connection else None, self.process, self.clock.epoch())

    async def _round(self) -> None:
        with suppress(StoreError):
            await self._look()
            is_due = self.clock.now() >= self._tidied_at + _TIDY_EVERY or self._batches.unsaved is not None
            if is_due or self.overview.has_chores or self.failing:
                await self._tidy()
                await self._look()

    async def _look(self) -> None:
        def look(connection: Sql, rows: Rows, liveness: Alive) -> upkeep.Overview:
            overview = upkeep.look(connection, rows, liveness, self.scope, self._state_folder)
            with suppress(OSError):  # without a key, no job is accepted
                self.keys.load(may_make=not overview.needed_keys)
            return overview._replace(needed_keys={key for key in overview.needed_keys if key not in self.keys})

        self.overview = await self.read_rows(look)
        self._is_claimed = True
        if self.notes is not None:
            self.notes.open(self.process)
        if self.overview.needed_keys and not self.lacks_key:
            advice = f"Restore outbox_key or {self.keys.path}, or drop the jobs and resolve the entries."
            detail = "the journal needs a key that is not at hand, so no job is accepted or sent, and `dedupe` refuses"
            log.error("outbox_key_missing", detail=detail, advice=advice)
        self.lacks_key = bool(self.overview.needed_keys)

    async def _tidy(self) -> None:
        now = self.clock.now()
        offset = self.clock.epoch() - now
        expected = None if self._clock_offset is None else now + self._clock_offset
        is_a_probe = self.failing

        def tidy(connection: Sql, rows: Rows, liveness: Alive) -> upkeep.Tidied:
            if is_a_probe:  # a transaction that changes nothing succeeds even on a full disk
                rows.execute("UPDATE last_seen SET time = time + 0.001")
            return upkeep.tidy(connection, rows, liveness, self._state_folder, expected, self.room)

        tidied = await self.change_rows(tidy)
        self._clock_offset = offset
        self._tidied_at = now if tidied.is_done else -inf
        self._batches.retry()
        for entry in tidied.adopted:
            log_entry(entry)
        for entry in tidied.resolved:
            log.info("journal_entry_resolved", **entry.shown(), by="person")
        for entry in tidied.dropped:
            if entry.state in OPEN:
                log.warning("journal_entry_expired", **entry.shown())


def log_entry(entry: Entry) -> None:
    if entry.job is not None and entry.state not in ACTIVE:
        (log.warning if entry.state in STUCK else log.info)("outbox_job", **entry.shown_as_job())
    elif entry.state in OPEN:
        log.warning("journal_entry", **entry.shown())
    elif entry.state in CLOSED:
        log.info("journal_entry_resolved", **entry.shown())


def _merged(unsaved: Entry | None, stored: Entry) -> Entry | None:
    """The step that stores a job goes past those that wait, be it this write's own or a later one's for its record."""
    if stored.job is not None and (unsaved is None or unsaved.job is None):
        return stored
    return unsaved and unsaved._replace(
        standing=max(unsaved.standing, stored.standing), is_deleted=unsaved.is_deleted or stored.is_deleted
    )


def _log_moves(moves: list[tuple[State, Entry]]) -> None:
    """A write that has just ended logs its own entry, since that may never reach the store."""
    for before, entry in moves:
        if entry.job is not None or before in OPEN:
            log_entry(entry)
