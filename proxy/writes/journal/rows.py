"""The entries within one transaction. All its steps read together, decide in turn, and write together.

So a transaction takes the same few round trips to a database, however many writes share it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from proxy.store.database import Query, Sql, run_all, storable
from proxy.store.liveness import Alive
from proxy.writes.entry import Entry
from proxy.writes.journal.table import INSERT, PUT_PART, REPLY_PART, entry_of, one_of, row_of, size_of, update_of
from proxy.writes.states import UNDELIVERED, Event, State

Result = TypeVar("Result")

_RELEASE = """
    UPDATE writes SET lane = '', deadline = CASE WHEN deadline < ? + keep THEN ? + keep ELSE deadline END
    WHERE lane > 'z' AND lane = ?"""
_ROOM_IN_USE = f"SELECT coalesce(sum(size), 0) FROM job_counts WHERE {one_of(UNDELIVERED)}"
_RECENT_UNSAVED = 256
_MOST_UNSAVED_REPLIES = 256


@dataclass(frozen=True, slots=True)
class Step(Generic[Result]):
    """It may be applied more than once, so it must have no effect but on its rows."""

    query: Query
    apply: Callable[["Rows"], Result]
    writes: bool = True
    is_durable: bool = False  # it counts only once it is on the disk
    known: Sequence[Entry] = ()  # these stand in for what `query` would find, while the store fails
    concerns: Callable[[Entry], bool] | None = None  # whether `query` might find this entry, if it were stored


def behind(job: Entry) -> str:
    """The lane of the jobs that wait for this one. It sorts after `z`, where no job expires."""
    return f"~{job.id}"


class Rows:
    def __init__(self, connection: Sql | None, liveness: Alive | None, process: str, now: float) -> None:
        """Without a connection, it holds the changes that the store has yet to take."""
        self.process = process
        self.now = now
        self.changed: dict[str, Entry | None] = {}  # None deletes the entry
        self.stored: dict[str, Entry] = {}  # as each was read
        self.replies: dict[str, bytes] = {}  # that were put
        self._connection = connection
        self._liveness = liveness
        self._found: dict[str, Entry] = {}  # by the step that is being applied
        self._concerns: Callable[[Entry], bool] | None = None  # that step's
        self._has_sifted = False  # what earlier steps changed, for that step
        self._room_taken = 0  # by the changes
        self._statements: list[Query] = []
        self._answers: dict[object, Any] = {}

    def bounded(self, most: int) -> "Rows":
        """For the changes that the store has yet to take: forgets the oldest."""
        for table in (self.changed, self.stored):
            while len(table) > most:
                del table[next(iter(table))]
        while self.replies and (len(self.replies) > _MOST_UNSAVED_REPLIES):
            del self.replies[next(iter(self.replies))]
        return self

    def apply(self, step: Step[Result], found: Iterable[Entry]) -> Result:
        self._found = {entry.id: self.read(entry) for entry in found}
        self._concerns = step.concerns
        self._has_sifted = False
        return step.apply(self)

    def apply_all(self, steps: Sequence[Step[Any]]) -> list[Any]:
        """One that fails changes nothing, and has its exception for a result."""
        assert self._connection is not None
        results: list[Any] = []
        for step, found in zip(steps, run_all(self._connection, [step.query for step in steps]), strict=True):
            changed = self.changed.copy()
            statements = len(self._statements)
            room_taken = self._room_taken
            try:
                results.append(self.apply(step, (self.stored.get(row[0]) or entry_of(row) for row in found)))
            except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
                self.changed = changed
                self._room_taken = room_taken
                del self._statements[statements:]
                results.append(error)
        return results

    def read(self, entry: Entry) -> Entry:
        """The entry as it stands, now that the process which last wrote it may be dead."""
        self.stored.setdefault(entry.id, entry)
        if (liveness := self._liveness) is None:
            return entry
        was_just_changed = abs(self.now - (entry.changed_at or 0)) < liveness.silence_shows_in  # a sign of life too
        client_at = None if was_just_changed else entry.client_at
        if client_at not in (None, self.process) and self._asked(liveness.is_silent, client_at):
            entry = entry._replace(client_at=None, may_be_told=True)
        if entry.owner not in (None, self.process) and not self._asked(liveness.is_alive, entry.owner):
            return _without_its_owner(entry, self.now, is_gone=self._asked(liveness.is_gone, entry.owner))
        return entry

    def all(self) -> list[Entry]:
        """What the step's query found, and what it would have found if the earlier steps had been stored."""
        if not self._has_sifted:
            self._has_sifted = True
            most = _RECENT_UNSAVED if self._connection is None else None
            changed = filter(None, islice(reversed(self.changed.values()), most))
            self._found |= {entry.id: entry for entry in filter(self._concerns, changed)}
        return list(filter(None, map(self.changed.get, self._found, self._found.values())))

    def get(self, entry_id: str) -> Entry | None:
        return self.changed.get(entry_id, self._found.get(entry_id))

    def put(self, entry: Entry) -> Entry:
        before = self.changed.get(entry.id) or self.stored.get(entry.id)
        self._change(entry.id, entry)
        if before is None:
            return entry
        if before.request_size and not entry.request_size:
            self.execute("DELETE FROM parts WHERE id = ? AND n >= 0", entry.id)
        if before.reply_size and not entry.reply_size:
            self.execute("DELETE FROM parts WHERE id = ? AND n = ?", entry.id, REPLY_PART)
        if before.blocks and not entry.blocks:
            # They have waited through no fault of their own, unless the same outage made this one expire.
            anew = 0 if entry.state is State.EXPIRED else self.now
            self.execute(_RELEASE, anew, anew, behind(entry))
        return entry

    def put_with_reply(self, entry: Entry, sealed: bytes | None) -> Entry:
        size = len(sealed or b"")
        entry = self.put(entry if size == entry.reply_size else entry._replace(reply_size=size))
        if sealed:
            self.replies[entry.id] = sealed
            self.execute(PUT_PART, entry.id, REPLY_PART, sealed)
        return entry

    def delete(self, entry: Entry) -> None:
        self._change(entry.id, None)
        if entry.request_size or entry.reply_size:
            self.execute("DELETE FROM parts WHERE id = ?", entry.id)

    def execute(self, sql: str, *values: object) -> None:
        """After the entries are written."""
        if self._connection is not None:
            self._statements.append((sql, values))

    def room_in_use(self) -> int:
        """By the jobs that are not delivered."""
        return int(self._ask(_ROOM_IN_USE)) + self._room_taken

    def leads(self, job: Entry) -> bool:
        """A process that was frozen may have lost the lead without knowing."""
        query = "SELECT count(*) FROM job_leaders WHERE scope = ? AND account = ? AND owner = ?"
        return bool(self._ask(query, job.scope, job.account, self.process))

    def moves(self) -> list[tuple[State, Entry]]:
        """The entries whose state has changed, each after the state that it had."""
        pairs = ((self.stored.get(entry.id), entry) for entry in self.changed.values() if entry)
        return [(old.state if old else State.NEW, new) for old, new in pairs if old is None or old.state != new.state]

    def flush(self) -> None:
        assert self._connection is not None
        statements: list[Query | None] = []
        for entry_id, entry in self.changed.items():
            before = self.stored.get(entry_id)
            if entry is not None:
                statements.append((INSERT, row_of(entry)) if before is None else update_of(before, entry))
            elif before is not None:
                statements.append(("DELETE FROM writes WHERE id = ?", (entry_id,)))
        run_all(self._connection, [*filter(None, statements), *self._statements])

    def _change(self, entry_id: str, entry: Entry | None) -> None:
        self._room_taken += _room_of(entry) - _room_of(self.changed.get(entry_id, self.stored.get(entry_id)))
        self.changed[entry_id] = entry

    def _ask(self, sql: str, *values: object) -> Any:
        assert self._connection is not None
        if (sql, values) not in self._answers:
            self._answers[sql, values] = self._connection.execute(sql, list(map(storable, values))).fetchone()[0]
        return self._answers[sql, values]

    def _asked(self, question: Callable[[str], bool], process: str | None) -> bool:
        assert process is not None
        if (question.__name__, process) not in self._answers:
            self._answers[question.__name__, process] = question(process)
        return bool(self._answers[question.__name__, process])


def _room_of(entry: Entry | None) -> int:
    return size_of(entry) if entry is not None and entry.state in UNDELIVERED else 0


def _without_its_owner(entry: Entry, now: float, *, is_gone: bool) -> Entry:
    """An owner that is only silent may still send the rest. So it stays on the entry, which no lookup then frees."""
    if lost := entry.after(Event.OWNER_LOST, now, status=None, error=entry.job and "outcome_unknown"):
        entry = lost if lost.job is None else lost.changing_job(attempts=lost.job.attempts + 1)
    if entry.state is State.JOB_UNKNOWN and entry.job is not None and now < entry.job.safe_until:
        is_safe = is_gone or entry.idempotency_key is not None
        entry = (is_safe and entry.after(Event.WILL_RETRY, now)) or entry
    return entry._replace(owner=None) if is_gone else entry
