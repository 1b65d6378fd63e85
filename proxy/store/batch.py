"""The journal's changes that are not yet on disk, and how they are committed together."""

from collections.abc import Callable
from typing import NamedTuple

from proxy.store import entries
from proxy.store.database import Sql
from proxy.store.entries import HAS_FINGERPRINT, IS_OPEN, SAVED, Entry, storable

MOST_UNSAVED = 10_000


class Overtaking(NamedTuple):
    """A different write was sent, so to send an older one again is a new wish and no duplicate."""

    write: Entry
    by_resource: bool

    def overtakes(self, entry: Entry) -> bool:
        write = self.write
        return (
            entry.fingerprint not in (None, write.fingerprint)
            and (
                (self.by_resource and entry.resource == write.resource)
                or (bool(write.reference) and storable(entry.reference) == write.reference)
            )
            and entry.id != write.id
            and entry.time <= write.time
            and entry.storable().shares_caller_with(write)
        )

    def stored_ids(self, connection: Sql) -> list[str]:
        write = self.write
        found = entries.select_untold(connection, write.resource, None if self.by_resource else write.reference)
        if write.reference:
            found += entries.select_unclosed(connection, "reference", write.reference, HAS_FINGERPRINT)
        if self.by_resource and write.resource:
            found += entries.select_unclosed(connection, "resource", write.resource, HAS_FINGERPRINT)
        return [entry.id for entry in found if self.overtakes(entry)]


class KeyedSuccess(NamedTuple):
    """The API took a write with this key, which answers for the earlier writes that carried it."""

    write: Entry
    time: float

    def settles(self, entry: Entry) -> bool:
        if entry.idempotency_key != storable(self.write.idempotency_key):
            return False
        write = self.write.storable()
        return (
            (entry.host, entry.method) == (write.host, write.method)
            and (entry.resource == write.resource if entry.resource else entry.path == write.path)  # format 1 has none
            and entry.shares_caller_with(write)
            and entry.time <= self.time
            and entry.id != write.id  # its own stays open until a client hears of the success
        )

    def verdict_on(self, entry: Entry) -> Entry:
        note = f"A write with the same idempotency key succeeded (correlation ID {self.write.correlation_id})."
        return entry._replace(state=SAVED, note=note, closed_at=self.time)


class Batch:
    __slots__ = ("changes", "overtakings", "overtaken", "successes", "controls", "slots", "waiters", "done")

    def __init__(self) -> None:
        self.changes: dict[str, Entry | None] = {}  # None deletes the entry
        self.overtakings: list[Overtaking] = []  # for the rows that earlier batches stored
        self.overtaken: set[str] = set()  # entries that were still unsaved when they were overtaken
        self.successes: list[KeyedSuccess] = []
        self.controls: dict[str, tuple[str, float]] = {}  # the reference that was saved last, and when
        self.slots: list[int] = []  # of the notes that its entries take the place of
        self.waiters: list[Callable[[], None]] = []
        self.done = False

    @property
    def has_work(self) -> bool:
        return bool(self.changes or self.overtakings or self.successes or self.controls)

    def take_over(self, earlier: "Batch") -> None:
        """Adds what an earlier batch has not written. Deletions are the first to go when there is too much."""
        changes = sorted((earlier.changes | self.changes).items(), key=lambda change: change[1] is not None)
        self.changes = dict(changes[-MOST_UNSAVED:])
        self.overtakings = (earlier.overtakings + self.overtakings)[-MOST_UNSAVED:]
        self.overtaken = (earlier.overtaken | self.overtaken) & self.changes.keys()
        self.successes = (earlier.successes + self.successes)[-MOST_UNSAVED:]
        self.slots, earlier.slots = earlier.slots + self.slots, []
        self.controls = dict(list((earlier.controls | self.controls).items())[-MOST_UNSAVED:])

    def write(self, connection: Sql, orphans: Callable[[Sql], list[Entry]]) -> None:
        for overtaking in self.overtakings:
            entries.mark_overtaken(connection, overtaking.stored_ids(connection))
        entries.put(connection, [entry for entry in self.changes.values() if entry])
        if self.overtaken:
            entries.mark_overtaken(connection, list(self.overtaken))
        if self.successes:
            self._settle(connection, orphans(connection))
        if self.controls:
            entries.put_controls(connection, self.controls)
        gone = [key for key, entry in self.changes.items() if entry is None]
        entries.delete(connection, gone, "closed_at IS NULL")  # a verdict is kept

    def _settle(self, connection: Sql, orphans: list[Entry]) -> None:
        if not orphans and not entries.select(connection, f"WHERE {IS_OPEN} LIMIT 1"):
            return
        by_key: dict[str | None, list[KeyedSuccess]] = {}
        for success in self.successes:
            by_key.setdefault(storable(success.write.idempotency_key), []).append(success)
        found = list(orphans)
        for marks, keys in entries.in_chunks(list(by_key)):
            clauses = f"INDEXED BY by_idempotency_key WHERE {IS_OPEN} AND idempotency_key IN ({marks})"
            found += entries.select(connection, clauses, *keys)
        verdicts = []
        for entry in found:
            if settling := next((one for one in by_key.get(entry.idempotency_key, ()) if one.settles(entry)), None):
                verdicts.append(settling.verdict_on(entry))
        entries.put_verdicts(connection, verdicts)
