"""Where the journal, the outbox and refresh tokens are kept: in the state folder, or in `server.database`."""

from collections import Counter
from typing import TYPE_CHECKING

from proxy.clock import Clock
from proxy.config.rules import Config
from proxy.store import entries
from proxy.store.access import require_driver
from proxy.store.database import Database, Format, Store
from proxy.store.journal import Journal
from proxy.store.liveness import Alive, Liveness
from proxy.store.notes import Notes

if TYPE_CHECKING:
    from proxy.store.outbox import JobStore
    from proxy.store.postgres.server import Postgres
    from proxy.store.tokens import TokenStore


class Stores:
    """Each library is imported only where it is used: cryptography takes 12 MB, and psycopg more."""

    def __init__(self, config: Config, errors: Counter[str]) -> None:
        self._server, self._scope, self._errors = config.server, config.scope, errors
        self.postgres: Postgres | None = None
        self._tokens: TokenStore | None = None
        if config.server.database:
            require_driver()
            from proxy.store.postgres import server

            self.postgres = server.Postgres(config, errors)

    @property
    def may_hold_jobs(self) -> bool:
        return self.postgres is not None or (self._server.state_folder / "outbox.db").exists()

    @property
    def database_up(self) -> bool | None:
        return None if self.postgres is None else self.postgres.up

    @property
    def left_in_folder(self) -> list[str]:
        """The files whose jobs have not moved to the database."""
        return [] if self.postgres is None else sorted(self.postgres.carry_over.files_with_jobs)

    @property
    def tokens_failing(self) -> bool:
        return self._tokens is not None and self._tokens.failing

    async def tend(self) -> None:
        if self.postgres is not None:
            await self.postgres.tend()
        if self._tokens is not None:
            await self._tokens.tend()

    def journal(self, clock: Clock) -> Journal:
        return Journal(*self._open(entries.FORMAT), clock, None if self.postgres else Notes(self._server.state_folder))

    def jobs(self) -> "JobStore":
        from proxy.store.jobs import FORMAT
        from proxy.store.outbox import JobStore
        from proxy.store.sealing import Keys

        return JobStore(*self._open(FORMAT), Keys(self._server.state_folder, self._server.outbox_key), self._scope)

    def tokens(self) -> "TokenStore":
        from proxy.store.sealing import Keys
        from proxy.store.tokens import FORMAT, TokenStore

        folder = self._server.state_folder
        spare = Database(folder, FORMAT, self._errors) if self.postgres else None
        self._tokens = TokenStore(*self._open(FORMAT), Keys(folder, self._server.outbox_key), spare)
        return self._tokens

    def _open(self, form: Format) -> tuple[Store, Alive]:
        if self.postgres is not None:
            return (database := self.postgres.database(form)), database.leases
        return Database(self._server.state_folder, form, self._errors), Liveness(self._server.state_folder)
