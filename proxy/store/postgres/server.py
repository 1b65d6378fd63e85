"""The PostgreSQL server, as all the stores of one process see it."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from math import inf
from time import monotonic

import psycopg
import structlog

from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.store.database import Format, Sql, StoreError
from proxy.store.postgres import schema
from proxy.store.postgres.carry_over import CarryOver
from proxy.store.postgres.connection import Connection, Refused, described
from proxy.store.postgres.database import PostgresDatabase
from proxy.store.postgres.leases import Leases
from proxy.store.sealing import Keys

log = structlog.get_logger()

_CONNECT_AGAIN_IN = 0.5


class Postgres:
    def __init__(self, config: Config, errors: Counter[str]) -> None:
        server = config.server
        assert server.database is not None
        self._url, self._errors, self._keys = server.database, errors, Keys(server.state_folder, server.outbox_key)
        self.carry_over, self._lock = CarryOver(config, self._keys), threading.Lock()
        self._last_failure: tuple[float, StoreError] = -inf, StoreError("")
        self.up = True

    def database(self, form: Format) -> PostgresDatabase:
        return PostgresDatabase(self._connect, form, self._errors, self._report)

    async def start(self) -> None:
        """A server that is merely away stops no start: reads need none."""
        try:
            (await asyncio.to_thread(self._connect)).close()
        except Refused as error:
            raise StartError(f"cannot use server.database: {error}") from None
        except StoreError:
            pass  # the journal tries next, and reports it
        self.carry_over.report()

    async def tend(self) -> None:
        """Carries over what a process on the state folder has left since."""
        if self.carry_over.files_with_jobs and not self.carry_over.is_pending:
            await asyncio.to_thread(self.carry_over.review_folder)
        if self.carry_over.is_pending and self.up:
            with suppress(StoreError):
                (await asyncio.to_thread(self._connect)).close()
        self.carry_over.report()

    def _connect(self) -> Connection:
        """No store gets a connection before the folder's refresh tokens and jobs are there."""
        with self._lock:
            if monotonic() < self._last_failure[0] + _CONNECT_AGAIN_IN:
                raise self._last_failure[1].with_traceback(None)
            try:
                with _closed_on_failure(Connection(self._url)) as connection:
                    self._keys.load(may_make=False)
                    schema.prepare(connection, self._keys.current)
                    if self.carry_over.is_pending:
                        self.carry_over.run(connection)
            except StoreError as error:
                self._last_failure = monotonic(), error
                raise
            return connection

    def _report(self, detail: str | None) -> None:
        if detail is not None and self.up:
            advice = "Reads go on, and no job is accepted or sent. Check server.database. The proxy keeps trying."
            log.error("database_down", detail=detail, advice=advice)
        elif detail is None and not self.up:
            log.info("database_up")
        self.up = detail is None


@contextmanager
def _closed_on_failure(connection: Connection) -> Iterator[Connection]:
    try:
        yield connection
    except (psycopg.Error, StoreError, OSError) as error:
        connection.close()
        is_final = isinstance(error, Refused | psycopg.errors.InsufficientPrivilege)
        raise (Refused if is_final else StoreError)(described(error)) from None


@contextmanager
def transaction(url: str, form: Format, *, writes: bool) -> Iterator[tuple[Sql, Leases]]:
    """A command's one transaction. Every fault becomes one message."""
    try:
        with closing(Connection(url)) as connection:
            schema.prepare(connection, None, may_migrate=False)
            connection.begin(form.name, writes=writes)
            if not writes:  # it holds no lock, and may be printing to a pager
                connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection, Leases(lambda: connection)
            connection.execute("COMMIT")
    except (psycopg.Error, StoreError) as error:
        raise StartError(f"cannot use server.database: {described(error)}") from None
