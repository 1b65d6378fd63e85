"""The journal's format: its entries, and how they are read and written as rows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, cycle
from typing import Any, NamedTuple, TypeVar

from proxy.clock import iso_time
from proxy.store.database import Format, Sql
from proxy.store.liveness import Alive

Item = TypeVar("Item")

UNDER_WAY = "under_way"
OPEN = UNKNOWN, REPLY_MISSED, MISSING = "unknown", "reply_missed", "missing"
CLOSED = SAVED, NOT_SAVED, RESOLVED = "saved", "not_saved", "resolved"
CLIENT_LEFT = 499  # as the status of an entry that is under way
FOUND_BY_LOOKUP = "A lookup found it."  # the note of such an entry

# Literals, not parameters: SQLite uses a partial index only for a query that repeats the index's own terms.
IS_OPEN = f"state IN {OPEN}"
IS_UNDER_WAY = f"state = '{UNDER_WAY}'"
HAS_FINGERPRINT = "fingerprint > ''"  # an overtaken row holds '', which a later save of its entry does not replace
IS_UNTOLD = f"closed_at IS NOT NULL AND {HAS_FINGERPRINT}"  # a little wider than `Entry.is_untold`

SOUGHT_BY = ("reference", "idempotency_key", "resource")

_ROWS_AT_ONCE = 64  # one statement for many rows, since the thread has to win the GIL back after each
_LARGEST_INTEGER = 2**63 - 1
_NOT_SHOWN = ("fingerprint", "caller", "destination", "resource", "closed_at")


class Entry(NamedTuple):
    id: str  # its process's name, a hyphen and a number
    state: str
    time: float
    method: str
    host: str
    path: str
    status: int | None
    correlation_id: str
    idempotency_key: str | None
    body_sha256: str | None
    body_bytes: int
    fingerprint: str | None  # a hash of the whole call, where dedupe is on
    reference: str | None = None  # the business key
    caller: str | None = None  # a hash of who sent it
    destination: str | None = None  # the real scheme and authority that it went to
    resource: str | None = None  # a hash of its URL
    note: str | None = None
    closed_at: float | None = None

    @property
    def owner(self) -> str:
        return self.id.partition("-")[0]

    @property
    def was_left(self) -> bool:
        """By its client, while it is under way."""
        return self.state == UNDER_WAY and self.status == CLIENT_LEFT

    @property
    def is_untold(self) -> bool:
        """A lookup found it, and no client has heard that yet. Until one does, it keeps its fingerprint."""
        return self.note == FOUND_BY_LOOKUP and bool(self.fingerprint)

    def shown(self) -> dict[str, object]:
        shown = {name: value for name, value in self.storable()._asdict().items() if name not in _NOT_SHOWN}
        return shown | {"time": iso_time(self.time)}

    def storable(self) -> "Entry":
        return Entry._make(map(storable, self))

    def shares_caller_with(self, write: "Entry") -> bool:
        """Format 1 kept neither caller nor destination, so its entries may be anyone's."""
        return self.caller in (None, write.caller) and self.destination in (None, write.destination)


def storable(value: Any) -> Any:
    """SQLite and JSON take only valid Unicode, and integers of 64 bits."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    return max(-_LARGEST_INTEGER, min(value, _LARGEST_INTEGER)) if isinstance(value, int) else value


def _to_format_1(connection: Sql) -> None:
    connection.execute(
        """CREATE TABLE IF NOT EXISTS entries (
            id TEXT PRIMARY KEY, state TEXT NOT NULL, time REAL NOT NULL, method TEXT, host TEXT, path TEXT,
            status INTEGER, correlation_id TEXT, idempotency_key TEXT, body_sha256 TEXT, body_bytes INTEGER,
            fingerprint TEXT
        ) WITHOUT ROWID"""
    )
    connection.execute("CREATE INDEX IF NOT EXISTS by_state ON entries (state, time)")
    connection.execute(
        "CREATE INDEX IF NOT EXISTS by_fingerprint ON entries (fingerprint) WHERE fingerprint IS NOT NULL"
    )


def _to_format_2(connection: Sql) -> None:
    # Repeatable: a format 1 process that found the file empty at the same moment stamps its own version on it.
    present = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info('entries')")}
    for column in ("reference TEXT", "caller TEXT", "destination TEXT", "resource TEXT", "note TEXT", "closed_at REAL"):
        if column.split()[0] not in present:
            connection.execute(f"ALTER TABLE entries ADD COLUMN {column}")
    for statement in (
        "CREATE INDEX IF NOT EXISTS by_closing ON entries (closed_at) WHERE closed_at IS NOT NULL",
        "CREATE TABLE IF NOT EXISTS unlogged_verdicts (id TEXT PRIMARY KEY) WITHOUT ROWID",
        "CREATE TABLE IF NOT EXISTS last_seen (id INTEGER PRIMARY KEY CHECK (id = 1), time REAL NOT NULL)",
        "CREATE TABLE IF NOT EXISTS gaps (since REAL NOT NULL, until REAL NOT NULL)",
    ):
        connection.execute(statement)


def _to_format_3(connection: Sql) -> None:
    """The indexes of format 2 leave out the state `missing`."""
    for column, more in (("reference", ""), ("idempotency_key", ""), ("resource", f" AND {HAS_FINGERPRINT}")):
        connection.execute(f"DROP INDEX IF EXISTS by_{column}")
        connection.execute(f"CREATE INDEX by_{column} ON entries ({column}) WHERE {IS_OPEN}{more}")
    connection.execute(f"CREATE INDEX IF NOT EXISTS untold ON entries (resource, reference) WHERE {IS_UNTOLD}")
    connection.execute(
        "CREATE TABLE IF NOT EXISTS controls (key TEXT PRIMARY KEY, reference TEXT NOT NULL, time REAL NOT NULL)"
    )
    connection.execute("CREATE INDEX IF NOT EXISTS controls_by_time ON controls (time)")


FORMAT = Format("journal", (_to_format_1, _to_format_2, _to_format_3))

_UPDATE = ", ".join(f"{name} = excluded.{name}" for name in Entry._fields if name not in ("id", "fingerprint"))
_UPDATE += ", fingerprint = CASE entries.fingerprint WHEN '' THEN '' ELSE excluded.fingerprint END"


def in_chunks(items: Sequence[Item]) -> Iterator[tuple[str, Sequence[Item]]]:
    """Each chunk, after its placeholders."""
    for start in range(0, len(items), _ROWS_AT_ONCE):
        chunk = items[start : start + _ROWS_AT_ONCE]
        yield ",".join("?" * len(chunk)), chunk


def select(connection: Sql, clauses: str, *values: object) -> list[Entry]:
    """Reads format 1 too, whose columns are the first of an entry's."""
    found = (Entry(*row) for row in connection.execute(f"SELECT * FROM entries {clauses}", values))
    return [entry._replace(fingerprint=None) if entry.fingerprint == "" else entry for entry in found]


def select_unclosed(connection: Sql, column: str, value: str, condition: str, *values: object) -> list[Entry]:
    """Entries with this value that are open or under way. The latter are few, so no index is kept for them."""
    wanted = f"{column} = ? AND {condition}"
    return [
        *select(connection, f"INDEXED BY by_{column} WHERE {IS_OPEN} AND {wanted}", value, *values),
        *select(connection, f"INDEXED BY by_state WHERE {IS_UNDER_WAY} AND {wanted}", value, *values),
    ]


def select_untold(connection: Sql, resource: str | None, reference: str | None) -> list[Entry]:
    """Without a reference, all those of the resource."""
    if reference is None:
        return select(connection, f"WHERE {IS_UNTOLD} AND resource = ?", resource)
    return select(connection, f"WHERE {IS_UNTOLD} AND resource = ? AND reference = ?", resource, reference)


def orphans(connection: Sql, liveness: Alive, but: str = "") -> list[Entry]:
    """The writes that were under way in a process that has died. They are unknown."""
    query = f"SELECT DISTINCT rtrim(rtrim(id, '0123456789'), '-') FROM entries WHERE {IS_UNDER_WAY}"
    dead = {name for (name,) in connection.execute(query).fetchall() if name != but and not liveness.is_alive(name)}
    under_way = select(connection, f"WHERE {IS_UNDER_WAY}") if dead else []
    return [entry._replace(state=UNKNOWN, status=None) for entry in under_way if entry.owner in dead]


def put(connection: Sql, entries: Sequence[Entry]) -> None:
    for _, rows in in_chunks(entries):
        # sqlite3 looks for an adapter for every None, so columns that hold nothing else are left out.
        filled = tuple(
            [column.count(None) < len(rows) if column[0] is None else True for column in zip(*rows, strict=True)]
        )
        statement, values = _upsert(filled, len(rows)), list(compress(chain(*rows), cycle(filled)))
        try:
            connection.execute(statement, values)
        except (UnicodeEncodeError, OverflowError):  # too rare to check every value beforehand
            connection.execute(statement, list(map(storable, values)))


@lru_cache(maxsize=512)
def _upsert(filled: tuple[bool, ...], count: int) -> str:
    row = f"({','.join('?' if bound else 'NULL' for bound in filled)})"
    return f"INSERT INTO entries VALUES {','.join([row] * count)} ON CONFLICT (id) DO UPDATE SET {_UPDATE}"


def delete(connection: Sql, ids: Sequence[str], condition: str = "TRUE") -> None:
    for marks, chunk in in_chunks(ids):
        connection.execute(f"DELETE FROM entries WHERE id IN ({marks}) AND {condition}", chunk)


def mark_overtaken(connection: Sql, ids: Sequence[str]) -> None:
    for marks, chunk in in_chunks(ids):
        connection.execute(f"UPDATE entries SET fingerprint = '' WHERE id IN ({marks})", chunk)


def overtaken_among(connection: Sql, ids: Sequence[str]) -> set[str]:
    query = "SELECT id FROM entries WHERE id IN ({}) AND length(fingerprint) = 0"  # which keeps to the primary key
    return {found for marks, chunk in in_chunks(ids) for (found,) in connection.execute(query.format(marks), chunk)}


def amend(connection: Sql, entry_id: str, states: Sequence[str], changes: dict[str, Any]) -> Entry | None:
    """Changes an entry only if it is in one of these states, since a person or another process may have been first."""
    found = [one._replace(**changes) for one in select(connection, "WHERE id = ?", entry_id) if one.state in states]
    put(connection, found)
    return found[0] if found else None


def put_controls(connection: Sql, controls: dict[str, tuple[str, float]]) -> None:
    connection.executemany(
        "INSERT INTO controls VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET reference = excluded.reference, time = excluded.time",
        [(key, *control) for key, control in controls.items()],
    )


def control(connection: Sql, key: str) -> str | None:
    return next(
        (found for (found,) in connection.execute("SELECT reference FROM controls WHERE key = ?", (key,))), None
    )


def put_verdicts(connection: Sql, closed: Sequence[Entry]) -> None:
    """Stores closed entries, for one of the running processes to log."""
    put(connection, closed)
    connection.executemany(
        "INSERT INTO unlogged_verdicts VALUES (?) ON CONFLICT (id) DO NOTHING", [(entry.id,) for entry in closed]
    )


def take_unlogged_verdicts(connection: Sql) -> list[Entry]:
    if found := select(connection, "WHERE id IN (SELECT id FROM unlogged_verdicts)"):
        connection.execute("DELETE FROM unlogged_verdicts")
    return [entry for entry in found if entry.state in CLOSED]
