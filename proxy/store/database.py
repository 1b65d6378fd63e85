"""A database behind one thread, so that a slow disk never holds the event loop."""

import asyncio
import secrets
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import structlog

from proxy.failure import StartError
from proxy.state_folder import make_state_folder
from proxy.store.write_lock import WriteLock, file_beside

Result = TypeVar("Result")

log = structlog.get_logger()

_CACHED_STATEMENTS = 512  # each number of rows in a statement makes another one
_LONGEST_MIGRATION = 300.0  # by another process
_LARGEST_INTEGER = 2**63 - 1
_FAULTS_OF_THE_WORK = (sqlite3.IntegrityError, sqlite3.ProgrammingError, sqlite3.DataError)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_FAILED_SYNC = (sqlite3.SQLITE_IOERR_FSYNC, sqlite3.SQLITE_IOERR_DIR_FSYNC)


class StoreError(Exception):
    def __init__(self, message: str, *, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt  # the commit failed at its very end, so it may count all the same


class WorkFailed(StoreError):
    """The store is well, and one unit of work in the transaction is at fault."""


class Damaged(StoreError):
    """The file stays unreadable until a person acts."""


class TablesUnreadable(StartError):
    """A command has reached the database, and failed on what it holds."""


class Sql(Protocol):
    """A connection to either engine, within a transaction."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


Work = Callable[[Sql], Any]  # a unit of work, which runs within a transaction
Query = tuple[str, Sequence[Any]]


def run_all(connection: Sql, queries: Sequence[Query]) -> list[list[Any]]:
    """The rows of each. With PostgreSQL they share one round trip."""
    if isinstance(connection, sqlite3.Connection):
        return [connection.execute(*query).fetchall() for query in queries]
    return connection.pipelined(queries) if queries else []  # type: ignore[attr-defined]


def storable(value: Any) -> Any:
    """SQLite and JSON take only valid Unicode, and integers of 64 bits."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    return max(-_LARGEST_INTEGER, min(value, _LARGEST_INTEGER)) if isinstance(value, int) else value


class OlderFile(Protocol):
    """A file of the state folder in which a release kept some of what a store holds now."""

    def holds_data(self, folder: Path) -> bool: ...

    def move_into(self, connection: sqlite3.Connection, folder: Path) -> None: ...

    def copying(self, folder: Path) -> AbstractContextManager[Callable[[sqlite3.Connection], None]]:
        """Gives a function that copies its data as they were on entry, whoever has moved them since."""


class Format(NamedTuple):
    name: str
    steps: tuple[Callable[[Sql], None], ...]  # the nth leads from version n, where 0 is an empty file
    durable: bool = False  # each commit waits for the disk, and a damaged file is never replaced
    on_failure: str = "Calls go on."
    busy_seconds: float = 0.5  # how long to wait for another process's lock
    older_file: OlderFile | None = None
    is_disposable: bool = False  # a damaged file is deleted, since all that it held can be had again

    @property
    def version(self) -> int:
        return len(self.steps)


@dataclass(frozen=True, slots=True)
class Reading(Generic[Result]):
    """Work that only reads, and so runs while another process holds the write lock."""

    work: Callable[[Sql], Result]

    def __call__(self, connection: Sql) -> Result:
        return self.work(connection)


@dataclass(frozen=True, slots=True)
class Durable(Generic[Result]):
    """Work whose commit waits for the disk. From then on, a damaged file is never replaced."""

    work: Callable[[Sql], Result]

    def __call__(self, connection: Sql) -> Result:
        return self.work(connection)


class Store(Protocol):
    """What a user of a Database needs, so that a simulation can stand in for it."""

    failing: bool

    def submit(self, work: Callable[[Sql], Result]) -> asyncio.Future[Result | StoreError]: ...

    async def close(self) -> None: ...


async def result_of(store: Store, work: Callable[[Sql], Result]) -> Result:
    """Raises a failure, as a copy: all the work of its transaction shares the one that `submit` gives."""
    result = await store.submit(work)
    if isinstance(result, StoreError):
        raise type(result)(str(result), in_doubt=result.in_doubt)
    return result


def make_durable(connection: sqlite3.Connection, is_durable: bool) -> None:
    """Under NORMAL a commit outlives the process at once, and the machine from the next checkpoint."""
    connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
    # On macOS a plain sync ends in the drive's cache. This stays on, since to set it compiles every statement anew.
    if is_durable and not connection.execute("PRAGMA fullfsync").fetchone()[0]:
        connection.execute("PRAGMA fullfsync = ON")


def mark_as_durable(path: Path) -> None:
    """Notes that the file must never be replaced. That is noted beside it, since a damaged one cannot be asked."""
    file_beside(path, "durable")


def _is_marked_as_durable(path: Path) -> bool:
    return path.with_name(f"{path.name}.durable").exists()


def _switch_to_wal(connection: sqlite3.Connection, seconds: float) -> None:
    """When two processes switch a new file at once, SQLite fails one at once, whatever its busy timeout."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.005)


def check_version(connection: sqlite3.Connection, form: Format) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > form.version:
        raise StoreError(f"it has format {version}, from a newer Outrigger; upgrade, or use another state_dir")
    return version


def migrate(connection: sqlite3.Connection, form: Format) -> None:
    """Call it under the write lock, so that of several processes only the first finds steps to take."""
    version = check_version(connection, form)
    for step in form.steps[version:]:
        step(connection)
    if version < form.version:
        connection.execute(f"PRAGMA user_version = {form.version}")


def is_up_to_date(connection: sqlite3.Connection, form: Format, folder: Path) -> bool:
    is_left_elsewhere = form.older_file is not None and form.older_file.holds_data(folder)
    return check_version(connection, form) == form.version and not is_left_elsewhere


def bring_up_to_date(connection: sqlite3.Connection, form: Format, folder: Path) -> None:
    """Waits while another process migrates the file, since without the store no duplicate could be stopped."""
    if is_up_to_date(connection, form, folder):
        return
    with closing(WriteLock(folder / f"{form.name}.db", _LONGEST_MIGRATION)) as lock, lock.held():
        connection.execute("BEGIN IMMEDIATE")
        migrate(connection, form)
        connection.execute("COMMIT")
        if form.older_file is not None:
            form.older_file.move_into(connection, folder)


class Worker(ABC):
    """A store's thread. All the work that has piled up shares one transaction."""

    def __init__(self, form: Format, errors: Counter[str]) -> None:
        self.failing = False
        self._form = form
        self._errors = errors
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[tuple[Work, asyncio.Future[Any]] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def submit(self, work: Callable[[Sql], Result]) -> asyncio.Future[Result | StoreError]:
        """Runs the work in a transaction. A failure is logged and counted here, and comes back as a value."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name=self._form.name, daemon=True)
            self._thread.start()
        future = self._loop.create_future()
        self._queue.put((work, future))
        return future

    async def close(self) -> None:
        if self._thread is not None:
            self._queue.put(None)
            await asyncio.to_thread(self._thread.join, 2)

    @abstractmethod
    def _run(self, units: list[Work], *, writes: bool) -> tuple[list[Any] | StoreError, bool]:
        """Runs them in one transaction. Gives their results, and whether that proved the store to be writable."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    @abstractmethod
    def _log_change(self, failure: StoreError | None) -> None:
        """Called as the store begins to fail, and with None as it recovers."""

    def _serve(self) -> None:
        while True:
            taken = [self._queue.get()]
            while not self._queue.empty():
                taken.append(self._queue.get())
            for writes in (False, True):  # reads first, since writes may have to wait for the lock
                if batch := [one for one in taken if one and isinstance(one[0], Reading) != writes]:
                    self._run_batch(batch, writes=writes)
            if None in taken:
                self._disconnect()
                return

    def _run_batch(self, batch: list[tuple[Work, asyncio.Future[Any]]], *, writes: bool) -> None:
        results, has_written = self._run([work for work, _ in batch], writes=writes)
        if isinstance(results, WorkFailed) and len(batch) > 1:
            for one in batch:
                self._run_batch([one], writes=writes)
        else:
            self._on_loop(self._finish, [future for _, future in batch], results, has_written)

    def _on_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _finish(self, futures: list[asyncio.Future[Any]], results: list[Any] | StoreError, has_written: bool) -> None:
        failure = results if isinstance(results, StoreError) else None
        if failure is not None:
            self._errors[self._form.name] += 1
        if (failure is not None and not self.failing) or (failure is None and self.failing and has_written):
            self.failing = failure is not None
            self._log_change(failure)
        for n, future in enumerate(futures):
            if not future.done():
                future.set_result(results if isinstance(results, StoreError) else results[n])


class Database(Worker):
    """A SQLite file."""

    def __init__(self, folder: Path, form: Format, errors: Counter[str]) -> None:
        super().__init__(form, errors)
        self.path = folder / f"{form.name}.db"
        self._connection: sqlite3.Connection | None = None
        self._lock: WriteLock | None = None
        self._inode = 0
        self._is_durable: bool | None = None  # how the connection commits now
        self._is_marked = False

    def _run(self, units: list[Work], *, writes: bool, may_replace: bool = True) -> tuple[list[Any] | StoreError, bool]:
        try:
            connection = self._connected()
            if writes:
                self._commit_as(connection, self._form.durable or any(isinstance(work, Durable) for work in units))
            changes = connection.total_changes
            assert self._lock is not None
            with self._lock.held() if writes else nullcontext():
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                results = [work(connection) for work in units]
                connection.execute("COMMIT")
        except Exception as error:  # whatever it is, the thread must live and the waiting calls go on
            self._disconnect()
            code = getattr(error, "sqlite_errorcode", 0)
            if may_replace and code & 0xFF in _DAMAGE and not (self._form.durable or _is_marked_as_durable(self.path)):
                self._set_aside(error)
                if writes or self._form.is_disposable:  # else a read of the new file would pass for an answer
                    return self._run(units, writes=writes, may_replace=False)
            if code & 0xFF in _DAMAGE:
                return Damaged(str(error)), False
            is_the_works_fault = isinstance(error, _FAULTS_OF_THE_WORK) or not isinstance(
                error, sqlite3.Error | OSError | StoreError
            )
            return (WorkFailed if is_the_works_fault else StoreError)(str(error), in_doubt=code in _FAILED_SYNC), False
        # A transaction that changes nothing succeeds even on a full disk.
        return results, writes and connection.total_changes > changes

    def _commit_as(self, connection: sqlite3.Connection, is_durable: bool) -> None:
        if is_durable and not (self._is_marked or self._form.durable):
            mark_as_durable(self.path)
            self._is_marked = True
        if is_durable != self._is_durable:
            make_durable(connection, is_durable)
            self._is_durable = is_durable

    def _connected(self) -> sqlite3.Connection:
        if self._connection is not None:
            with suppress(OSError):
                if self.path.stat().st_ino == self._inode:  # else it was deleted, or set aside by another process
                    return self._connection
            self._disconnect()
        make_state_folder(self.path.parent)
        if not self.path.exists():
            self.path.touch(0o600)
        self._inode = self.path.stat().st_ino
        self._connection = connection = sqlite3.connect(
            self.path, timeout=self._form.busy_seconds, isolation_level=None, cached_statements=_CACHED_STATEMENTS
        )
        connection.execute("PRAGMA temp_store = MEMORY")  # a full or missing TMPDIR must not fail a statement
        check_version(connection, self._form)
        _switch_to_wal(connection, self._form.busy_seconds)
        self._is_durable = None
        self._is_marked = False
        bring_up_to_date(connection, self._form, self.path.parent)
        self._lock = WriteLock(self.path, self._form.busy_seconds)
        return connection

    def _disconnect(self) -> None:
        for one in (self._connection, self._lock):
            if one is not None:
                with suppress(sqlite3.Error):
                    one.close()
        self._connection = None
        self._lock = None

    def _set_aside(self, error: Exception) -> None:
        kept = f"{self.path}.damaged-{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
        for suffix in ("-shm", "-wal", ""):
            with suppress(OSError):
                file = Path(f"{self.path}{suffix}")
                file.unlink() if self._form.is_disposable else file.rename(kept + suffix)
        self._on_loop(self._report_damage, str(error), None if self._form.is_disposable else kept)

    def _report_damage(self, detail: str, kept: str | None) -> None:
        self._errors[self._form.name] += 1
        advice = f"The damaged file is {'kept' if kept else 'deleted'}; a new one runs."
        log.error(f"{self._form.name}_error", detail=detail, kept=kept, advice=advice)

    def _log_change(self, failure: StoreError | None) -> None:
        if failure is None:
            log.info(f"{self._form.name}_recovered", file=str(self.path))
        else:
            advice = f"{self._form.on_failure} Check that state_dir is writable, has room and is not locked."
            log.error(f"{self._form.name}_error", file=str(self.path), detail=str(failure), advice=advice)
