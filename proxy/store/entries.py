"""The journal's format, and what the commands do with it beside a running proxy."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from proxy.failure import StartError
from proxy.store.database import Format, StoreError, check_version
from proxy.store.owners import Owners

UNDER_WAY, UNKNOWN, REPLY_MISSED = "under_way", "unknown", "reply_missed"

FORMAT = Format(
    "journal",
    1,
    (
        """CREATE TABLE IF NOT EXISTS entries (
            id TEXT PRIMARY KEY, state TEXT NOT NULL, time REAL NOT NULL, method TEXT, host TEXT, path TEXT,
            status INTEGER, correlation_id TEXT, idempotency_key TEXT, body_sha256 TEXT, body_bytes INTEGER,
            fingerprint TEXT
        ) WITHOUT ROWID""",
        "CREATE INDEX IF NOT EXISTS by_state ON entries (state, time)",
        "CREATE INDEX IF NOT EXISTS by_fingerprint ON entries (fingerprint) WHERE fingerprint IS NOT NULL",
    ),
)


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

    @property
    def owner(self) -> str:
        return self.id.partition("-")[0]

    def shown(self) -> dict[str, object]:
        time = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return {name: value for name, value in self._asdict().items() if name != "fingerprint"} | {"time": time}


def select(connection: sqlite3.Connection, clauses: str, *values: object) -> list[Entry]:
    return [Entry(*row) for row in connection.execute(f"SELECT * FROM entries {clauses}", values)]


def orphans(connection: sqlite3.Connection, owners: Owners, but: str = "") -> list[Entry]:
    """The writes that were under way in a process that has died. They are unknown."""
    query = "SELECT DISTINCT substr(id, 1, instr(id, '-') - 1) FROM entries WHERE state = ?"
    names = [name for (name,) in connection.execute(query, (UNDER_WAY,))]
    dead = {name for name in names if name != but and not owners.is_alive(name)}
    under_way = select(connection, "WHERE state = ?", UNDER_WAY) if dead else []
    return [entry._replace(state=UNKNOWN) for entry in under_way if entry.owner in dead]


def open_entries(state: Path) -> list[Entry]:
    with _journal(state) as connection:
        return _open_entries(connection, state)


def resolve(state: Path, ids: list[str]) -> None:
    with _journal(state) as connection:
        if missing := set(ids) - {entry.id for entry in _open_entries(connection, state)}:
            raise StartError(f"no open entry has the ID {', '.join(sorted(missing))}; `outrigger journal` lists them")
        connection.executemany("DELETE FROM entries WHERE id = ?", [(entry_id,) for entry_id in ids])


def damaged_files(state: Path) -> list[Path]:
    return sorted(path for path in state.glob("journal.db.damaged-*") if not path.name.endswith(("-wal", "-shm")))


def _open_entries(connection: sqlite3.Connection, state: Path) -> list[Entry]:
    # Orphans first: a running proxy may adopt one between the two queries, and it must not slip through.
    found = [*orphans(connection, Owners(state)), *select(connection, "WHERE state != ?", UNDER_WAY)]
    return sorted({entry.id: entry for entry in found}.values(), key=lambda entry: entry.time)


@contextmanager
def _journal(state: Path) -> Iterator[sqlite3.Connection]:
    path = state / "journal.db"
    try:
        if not path.exists():
            raise StartError(f"there is no journal in {state}; give the proxy's own file with -c, as the proxy's user")
        with closing(sqlite3.connect(path, timeout=5)) as connection, connection:
            check_version(connection, FORMAT)
            yield connection
    except (sqlite3.Error, OSError, StoreError) as error:
        raise StartError(f"cannot read the journal {path}: {error}") from None
