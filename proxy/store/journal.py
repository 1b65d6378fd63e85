"""Notes each write before it is sent. The changes of many calls share one transaction."""

import asyncio
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path

import structlog

from proxy.store.database import Database, StoreError
from proxy.store.entries import FORMAT, REPLY_MISSED, UNDER_WAY, UNKNOWN, Entry, orphans, select
from proxy.store.owners import Owners

log = structlog.get_logger()

MOST_ENTRIES = 100_000
LONGEST_KEPT = 30 * 86_400
_MOST_UNSAVED = 10_000
_ROWS_AT_ONCE = 64  # one statement for many rows, since the thread has to win the GIL back after each
_FORGET_WITHIN = 0.02
_ROW = f"({','.join('?' * len(Entry._fields))})"


class Batch:
    """Changes that are committed together. An entry of None is one to delete."""

    __slots__ = ("changes", "waiters", "done")

    def __init__(self) -> None:
        self.changes: dict[str, Entry | None] = {}
        self.waiters: list[Callable[[], None]] = []
        self.done = False


class Journal:
    def __init__(self, state: Path, errors: Counter[str]) -> None:
        self.counts = {UNKNOWN: 0, REPLY_MISSED: 0}
        self.opened = 0  # by this process
        self.latest: list[Entry] = []
        self._database, self._owners = Database(state, FORMAT, errors), Owners(state)
        self._owner, self._numbers = secrets.token_hex(4), count(1)
        self._loop = asyncio.get_running_loop()
        self._next = Batch()
        self._writing: Batch | None = None
        self._timer: asyncio.Handle | None = None

    @property
    def failing(self) -> bool:
        return self._database.failing

    def new_id(self) -> str:
        return f"{self._owner}-{next(self._numbers)}"

    def save(self, entry: Entry, wake: Callable[[], None]) -> Batch:
        """`wake` is called when the batch is done, whether or not it could be written."""
        batch = self._next
        batch.changes[entry.id] = entry
        if not batch.waiters and self._writing is None:
            self._loop.call_soon(self._flush)
        batch.waiters.append(wake)
        return batch

    def forget(self, entry_id: str) -> None:
        self._next.changes[entry_id] = None
        if self._timer is None:  # nobody waits for this, so it may ride with the next note
            self._timer = self._loop.call_later(_FORGET_WITHIN, self._flush)

    async def twin(self, fingerprint: str, since: float) -> Entry | None:
        """The open entry of an identical write: an unknown one before any other, then the latest."""

        def look(connection: sqlite3.Connection) -> list[Entry]:
            found = select(connection, "WHERE fingerprint = ? AND time >= ?", fingerprint, since)
            gone = [one for one in found if one.owner != self._owner and not self._owners.is_alive(one.owner)]
            return [one._replace(state=UNKNOWN) if one in gone and one.state == UNDER_WAY else one for one in found]

        before = self._unsaved(fingerprint)
        stored = await self._database.submit(look)
        known = ({} if isinstance(stored, StoreError) else {entry.id: entry for entry in stored}) | before
        twins = [entry for entry in (known | self._unsaved(fingerprint)).values() if entry and entry.state != UNDER_WAY]
        return max(
            (one for one in twins if one.time >= since), key=lambda e: (e.state == UNKNOWN, e.time), default=None
        )

    async def tend(self) -> None:
        """Adopts what dead processes left, bounds size and age, and picks up what the commands changed."""
        self._flush()
        result = await self._database.submit(self._tend)
        if not isinstance(result, StoreError):
            adopted, dropped, self.counts, self.latest = result
            for entry in adopted:
                log.warning("journal_entry", **entry.shown())
            for entry in dropped:
                log.warning("journal_entry_expired", **entry.shown())

    async def close(self) -> None:
        changes = self._next.changes
        self._next = Batch()
        self._database.submit(lambda connection: _write(connection, changes))
        await self._database.close()
        self._owners.release(self._owner)

    def _unsaved(self, fingerprint: str) -> dict[str, Entry | None]:
        changes = (self._writing.changes if self._writing else {}) | self._next.changes
        return {key: entry for key, entry in changes.items() if entry is None or entry.fingerprint == fingerprint}

    def _flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._writing is None and self._next.changes:
            batch, self._next = self._next, Batch()
            self._writing = batch
            written = self._database.submit(lambda connection: _write(connection, batch.changes))
            written.add_done_callback(lambda _: self._finish(batch, failed=written.result() is not None))

    def _finish(self, batch: Batch, *, failed: bool) -> None:
        batch.done, self._writing = True, None
        for wake in batch.waiters:
            wake()
        if failed:  # kept for `tend` to try again; deletions are the first to go
            unsaved = sorted((batch.changes | self._next.changes).items(), key=lambda change: change[1] is not None)
            self._next.changes = dict(unsaved[-_MOST_UNSAVED:])
        if self._next.waiters:
            self._flush()
        elif self._next.changes and not failed and self._timer is None:
            self._timer = self._loop.call_later(_FORGET_WITHIN, self._flush)

    def _tend(self, connection: sqlite3.Connection) -> tuple[list[Entry], list[Entry], dict[str, int], list[Entry]]:
        self._owners.claim(self._owner)
        adopted = orphans(connection, self._owners, but=self._owner)
        _write(connection, {entry.id: entry for entry in adopted})
        dropped, counts, latest = [], {}, []
        room = MOST_ENTRIES
        for state in (UNKNOWN, REPLY_MISSED):  # when the journal is full, what is unknown is worth more
            (size,) = connection.execute("SELECT count(*) FROM entries WHERE state = ?", (state,)).fetchone()
            old = select(connection, "WHERE state = ? AND time < ?", state, time.time() - LONGEST_KEPT)
            if size - len(old) > room:
                old = select(connection, "WHERE state = ? ORDER BY time LIMIT ?", state, size - room)
            _write(connection, dict.fromkeys(entry.id for entry in old))
            dropped += old
            counts[state] = size - len(old)
            room -= counts[state]
            latest += select(connection, "WHERE state = ? ORDER BY time DESC LIMIT 20", state)
        return adopted, dropped, counts, sorted(latest, key=lambda entry: -entry.time)


def _write(connection: sqlite3.Connection, changes: dict[str, Entry | None]) -> None:
    entries = [entry for entry in changes.values() if entry]
    gone = [key for key, entry in changes.items() if entry is None]
    for start in range(0, len(entries), _ROWS_AT_ONCE):
        rows = entries[start : start + _ROWS_AT_ONCE]
        connection.execute(f"REPLACE INTO entries VALUES {','.join([_ROW] * len(rows))}", list(chain(*rows)))
    for start in range(0, len(gone), _ROWS_AT_ONCE):
        keys = gone[start : start + _ROWS_AT_ONCE]
        connection.execute(f"DELETE FROM entries WHERE id IN ({','.join('?' * len(keys))})", keys)
