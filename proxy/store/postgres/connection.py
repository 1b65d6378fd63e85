"""A connection that takes the stores' SQL, which is written for SQLite and PostgreSQL alike."""

import logging
import re
import socket
import threading
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from proxy.store.database import Query, StoreError, storable

# It warns of each pipeline that fails, and raises that failure too.
logging.getLogger("psycopg").setLevel(logging.ERROR)

SCHEMA = "outrigger"
_DEFAULTS = {
    "connect_timeout": "3",
    "application_name": "outrigger",
    "client_encoding": "UTF8",
    "keepalives_idle": "10",  # a migration or a command has no other limit on its wait for a link that is cut
    "keepalives_interval": "2",
    "tcp_user_timeout": "30000",
}
_WILL_NOT_PASS = re.compile(r"authentication failed|no password supplied|pg_hba|does not exist|permission denied")

# For each transaction rather than the session, so that a pooler may stand between.
_SETTINGS = (
    f"SET LOCAL search_path = {SCHEMA}; "
    "SET LOCAL idle_in_transaction_session_timeout = '2s'; "  # an instance that froze must not keep the lock
    "SET LOCAL lock_timeout = '2500ms'; "  # or each instance that gives up leaves a backend waiting for it
    "SET LOCAL enable_seqscan = off; "  # a backlog grows faster than the planner's statistics
    "SET LOCAL jit = off"
)
_DURABLY = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
# An instance that is cut off within a statement is not idle, so no timeout of the server would free its locks.
_END_SILENT_HOLDERS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE granted AND datname = current_database() AND state = 'active' AND (
        (locktype = 'advisory' AND objid = {{lock}})
        OR (relation = to_regclass('{SCHEMA}.leases') AND mode <> 'AccessShareLock')
    ) AND wait_event IN ('ClientRead', 'ClientWrite') AND state_change < clock_timestamp() - interval '2 s'"""


class Refused(StoreError):
    """Waiting will not mend it."""


def described(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split())


class Connection:
    def __init__(self, url: str) -> None:
        self._timer: threading.Timer | None = None
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its message may show the password
            raise Refused("its URL is not valid; %-encode any special character in the password") from None
        try:
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **_DEFAULTS | given)  # type: ignore[arg-type]
        except psycopg.Error as error:
            is_final = _WILL_NOT_PASS.search(str(error)) or not isinstance(error, psycopg.OperationalError)
            raise (Refused if is_final else StoreError)(described(error)) from None

    def begin(self, store: str, *, writes: bool) -> None:
        """The writers of one store take turns, as in SQLite. So a step sees no change between its statements."""
        if not writes:  # it may still renew a lease, which need not outlive a crash
            self._connection.execute(f"BEGIN; {_SETTINGS}; SET LOCAL synchronous_commit = off".encode())
            return
        lock = _lock_of(store)
        begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}; {_DURABLY}; SELECT pg_advisory_xact_lock({lock})"
        try:
            self._connection.execute(begin.encode())
        except psycopg.errors.LockNotAvailable:
            self.end_silent_holders(store)
            self._connection.execute(begin.encode())

    def end_silent_holders(self, store: str) -> None:
        """Ends the sessions of cut-off instances that hold a lock. Call it after a wait for one has timed out."""
        self._connection.execute(f"ROLLBACK; {_END_SILENT_HOLDERS.format(lock=_lock_of(store))}".encode())

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self._connection.execute(_translated(sql), list(map(_value, parameters)))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        self._connection.cursor().executemany(_translated(sql), [list(map(_value, row)) for row in rows])

    def copy_into(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        with self._connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(list(map(_value, row)))

    def pipelined(self, queries: Sequence[Query]) -> list[list[Any]]:
        with self._connection.pipeline():
            cursors = [self.execute(*query) for query in queries]
        return [cursor.fetchall() if cursor.description else [] for cursor in cursors]

    def interrupt(self) -> None:
        """From another thread: ends a wait for a server that does not answer."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(self._connection.fileno())) as sock:
            sock.shutdown(socket.SHUT_RDWR)

    def interrupt_after(self, seconds: float | None) -> None:
        """None calls that off."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if seconds is None else threading.Timer(seconds, self.interrupt)
        if self._timer is not None:
            self._timer.daemon = True
            self._timer.start()

    def close(self) -> None:
        self.interrupt_after(None)
        self._connection.close()


def _lock_of(store: str) -> int:
    return zlib.crc32(f"{SCHEMA} {store}".encode())


@lru_cache(maxsize=1024)
def _translated(sql: str) -> bytes:
    return re.sub(r"INDEXED BY \w+", "", sql).replace("%", "%%").replace("?", "%s").encode()


def _value(value: Any) -> Any:
    """PostgreSQL's text holds no NUL, and psycopg would store an enum by its name."""
    if isinstance(value, str):
        return str(storable(value)).replace("\0", "\\x00")
    return storable(int(value)) if isinstance(value, int) else value
