"""One store's connection, behind its thread. Nothing waits long for a server that is slow or away."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

import psycopg
import structlog

from proxy.store import tokens
from proxy.store.database import Format, Sql, StoreError, Work, Worker, WorkFailed
from proxy.store.liveness import LEASE, Liveness
from proxy.store.postgres.connection import Connection, described
from proxy.store.postgres.leases import Leases

Result = TypeVar("Result")

log = structlog.get_logger()

_LONGEST_WAIT = 4.0  # more than another instance can keep the lock
_BUSY_WHILE_FAILING = 0.25
_TOKEN_LEASE = 120.0  # long, since a holder that is merely cut off may have the next refresh token
# These hit every store: no connection, a full disk, a shutdown, or a standby in the place of the server.
OF_THE_SERVER = (StoreError, psycopg.OperationalError, psycopg.InterfaceError, psycopg.errors.ReadOnlySqlTransaction)


class PostgresDatabase(Worker):
    def __init__(
        self,
        connect: Callable[[], Connection],
        form: Format,
        errors: Counter[str],
        report: Callable[[str | None], None],
        locks: Liveness,
    ) -> None:
        """`report` is told why the server is down, or None once it is seen to be up."""
        super().__init__(form, errors)
        self._connect = connect
        self._report = report
        self._connection: Connection | None = None
        self._busy_since: float | None = None
        self._fails_alone = False  # this store fails, while the server is up
        self.leases = Leases(self._current, locks, _TOKEN_LEASE if form is tokens.FORMAT else LEASE)

    def submit(self, work: Callable[[Sql], Result]) -> asyncio.Future[Result | StoreError]:
        busy_for = 0 if (since := self._busy_since) is None else monotonic() - since
        if busy_for > _LONGEST_WAIT:  # it hangs on work that has timed out already, so no timer will interrupt it
            self._interrupt()
        if self.failing and busy_for > _BUSY_WHILE_FAILING:
            refused: asyncio.Future[Result | StoreError] = self._loop.create_future()
            refused.set_result(StoreError("the database does not answer"))
            return refused
        future = super().submit(work)
        timer = self._loop.call_later(_LONGEST_WAIT, self._give_up, future)
        future.add_done_callback(lambda _: timer.cancel())
        return future

    def _give_up(self, future: asyncio.Future[Any]) -> None:
        self._finish([future], StoreError("the database does not answer", in_doubt=True), True)
        self._interrupt()

    def _interrupt(self) -> None:
        if (connection := self._connection) is not None:
            connection.interrupt()

    def _run(self, units: list[Work], *, writes: bool) -> tuple[list[Any] | StoreError, bool]:
        is_committing = False
        self._busy_since = monotonic()
        try:
            connection = self._begun(writes)
            results = [work(connection) for work in units]
            is_committing = True
            connection.execute("COMMIT")
        except Exception as error:  # whatever it is, the thread must live and the waiting calls go on
            if isinstance(error, psycopg.errors.LockNotAvailable) and self._connection is not None:
                with suppress(psycopg.Error):
                    self._connection.end_silent_holders(self._form.name)
            self._drop()
            kind = StoreError if isinstance(error, OF_THE_SERVER) else WorkFailed
            return kind(described(error), in_doubt=is_committing and writes), writes
        finally:
            self._busy_since = None
        return results, writes

    def _begun(self, writes: bool) -> Connection:
        if self._connection is not None:
            with suppress(psycopg.OperationalError):  # as after a restart of the server
                self._connection.begin(self._form.name, writes=writes)
                return self._connection
            self._drop()
        connection = self._connect()
        self._busy_since = monotonic()  # a migration may have taken long
        self._connection = connection
        self._connection.begin(self._form.name, writes=False)
        self.leases.allow_for_an_outage()  # before any step can ask who is alive
        self._connection.execute("COMMIT")
        self._connection.begin(self._form.name, writes=writes)
        return self._connection

    def _current(self) -> Sql:
        assert self._connection is not None
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._run([self.leases.give_up], writes=True)
        self._drop()

    def _drop(self) -> None:
        connection = self._connection
        self._connection = None
        if connection is not None:
            connection.close()

    def _finish(self, futures: list[asyncio.Future[Any]], results: list[Any] | StoreError, has_written: bool) -> None:
        if self.failing and isinstance(results, StoreError) and isinstance(results, WorkFailed) != self._fails_alone:
            self._log_change(results)  # it still fails, but for the other reason
        super()._finish(futures, results, has_written)

    def _log_change(self, failure: StoreError | None) -> None:
        failed_alone = self._fails_alone
        self._fails_alone = isinstance(failure, WorkFailed)
        if self._fails_alone:
            advice = f"{self._form.on_failure} Check the database's own log."
            log.error(f"{self._form.name}_error", detail=str(failure), advice=advice)
        elif failed_alone and failure is None:
            log.info(f"{self._form.name}_recovered")
        self._report(None if failure is None or self._fails_alone else str(failure))
