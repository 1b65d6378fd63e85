"""The journal as a SQLite file, with the step from each earlier format."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from proxy.store.database import Format, Sql, StoreError, make_durable, mark_as_durable
from proxy.store.folder import BUSY_SECONDS, reader
from proxy.writes.journal import migration
from proxy.writes.journal.table import COUNT_NEW, COUNTED_BY, INSERT, PUT_PART, REPLY_PART, UNCOUNT_OLD, row_of, tables

_MOVED = 2  # as the format of outbox.db. It stays, empty, so that no earlier release makes another beside the journal.


def _to_format_1(connection: Sql) -> None:
    connection.execute(
        """CREATE TABLE IF NOT EXISTS entries (
            id TEXT PRIMARY KEY, state TEXT NOT NULL, time REAL NOT NULL, method TEXT, host TEXT, path TEXT,
            status INTEGER, correlation_id TEXT, idempotency_key TEXT, body_sha256 TEXT, body_bytes INTEGER,
            fingerprint TEXT
        ) WITHOUT ROWID"""
    )


def _to_format_2(connection: Sql) -> None:
    """Its further columns are left out: format 4 reads a row with or without them."""
    connection.execute("CREATE TABLE IF NOT EXISTS unlogged_verdicts (id TEXT PRIMARY KEY) WITHOUT ROWID")
    connection.execute(
        "CREATE TABLE IF NOT EXISTS last_seen (id INTEGER PRIMARY KEY CHECK (id = 1), time REAL NOT NULL)"
    )
    connection.execute("CREATE TABLE IF NOT EXISTS gaps (since REAL NOT NULL, until REAL NOT NULL)")


def _to_format_3(connection: Sql) -> None:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS controls (key TEXT PRIMARY KEY, reference TEXT NOT NULL, time REAL NOT NULL)"
    )
    connection.execute("CREATE INDEX IF NOT EXISTS controls_by_time ON controls (time)")


def _to_format_4(connection: Sql) -> None:
    # A process of format 1 that found the file empty at the same moment may have stamped its own version on it.
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'writes'").fetchone():
        _create_writes(connection)
    for page in migration.entries_in(connection):
        connection.executemany(INSERT, map(row_of, page))
    connection.execute("DROP TABLE entries")


def _create_writes(connection: Sql) -> None:
    for statement in (
        *tables(bytewise="BINARY"),
        f"CREATE TRIGGER added AFTER INSERT ON writes WHEN NEW.size > 0 BEGIN {COUNT_NEW} END",
        f"CREATE TRIGGER deleted AFTER DELETE ON writes WHEN OLD.size > 0 BEGIN {UNCOUNT_OLD} END",
        f"CREATE TRIGGER moved_in AFTER UPDATE OF {COUNTED_BY} ON writes WHEN NEW.size > 0 BEGIN {COUNT_NEW} END",
        f"CREATE TRIGGER moved_out AFTER UPDATE OF {COUNTED_BY} ON writes WHEN OLD.size > 0 BEGIN {UNCOUNT_OLD} END",
    ):
        connection.execute(statement)


class _OutboxFile:
    """Jobs had a file of their own."""

    def holds_data(self, folder: Path) -> bool:
        with _outbox_with_jobs(folder, writes=False) as outbox:
            return outbox is not None

    def move_into(self, connection: sqlite3.Connection, folder: Path) -> None:
        """The jobs are on the disk in the journal before they leave the outbox, so a kill in between loses none."""
        with _outbox_with_jobs(folder, writes=True) as outbox:
            if outbox is None:
                return
            mark_as_durable(folder / "journal.db")
            make_durable(connection, True)
            connection.execute("BEGIN IMMEDIATE")
            _copy_jobs(outbox, connection)
            connection.execute("COMMIT")
            for table in ("jobs", "payloads", "tallies", "leaders"):
                outbox.execute(f"DROP TABLE {table}")
            outbox.execute(f"PRAGMA user_version = {_MOVED}")
            outbox.execute("COMMIT")
            outbox.execute("VACUUM")

    @contextmanager
    def copying(self, folder: Path) -> Iterator[Callable[[sqlite3.Connection], None]]:
        with _outbox_with_jobs(folder, writes=False) as outbox:
            yield lambda journal: None if outbox is None else _copy_jobs(outbox, journal)


@contextmanager
def _outbox_with_jobs(folder: Path, *, writes: bool) -> Iterator[sqlite3.Connection | None]:
    """Within a transaction. Its faults are StoreErrors, or its damage would have a sound journal set aside."""
    path = folder / "outbox.db"
    if not path.exists():
        yield None
        return
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS) if writes else reader(path)) as outbox:
            outbox.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            version = outbox.execute("PRAGMA user_version").fetchone()[0]
            if version > _MOVED:
                raise StoreError(f"{path} has format {version}, from a newer Outrigger; upgrade this one")
            yield outbox if version == 1 else None
    except sqlite3.Error as error:
        advice = "if that file is damaged, restore it, or move it away to give up its jobs"
        raise StoreError(f"cannot take in the jobs of {path}: {error}; {advice}") from None


def _copy_jobs(outbox: sqlite3.Connection, journal: sqlite3.Connection) -> None:
    """Leaves out those that a killed run has copied."""
    for job in chain.from_iterable(migration.jobs_in(outbox)):
        if journal.execute("SELECT 1 FROM writes WHERE id = ?", (job.id,)).fetchone():
            continue
        journal.execute(INSERT, row_of(job))
        for request, reply in outbox.execute("SELECT request, reply FROM payloads WHERE id = ?", (job.id,)):
            parts = ((0, request), (REPLY_PART, reply))
            journal.executemany(PUT_PART, [(job.id, number, data) for number, data in parts if data])


FORMAT = Format(
    "journal",
    (_to_format_1, _to_format_2, _to_format_3, _to_format_4),
    on_failure="No job is accepted or sent, and writes under `once` are refused. Other calls go on.",
    older_file=_OutboxFile(),
)
