"""Where the journal and refresh tokens are kept: in the state folder, or in `server.database`."""

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from proxy.clock import Clock
from proxy.config.extras import require_extra
from proxy.config.rules import Config
from proxy.store.database import Database, Format, Store
from proxy.store.liveness import Alive, Liveness
from proxy.store.sealing import Keys
from proxy.writes.journal import formats
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.notes import Notes

if TYPE_CHECKING:
    from proxy.store.postgres.server import Postgres
    from proxy.store.tokens import TokenStore


class Stores:
    """psycopg is imported only where it is used, since it takes much memory."""

    def __init__(self, config: Config, errors: Counter[str]) -> None:
        self._server = config.server
        self._scope = config.scope
        self._errors = errors
        self.postgres: Postgres | None = None
        self._tokens: TokenStore | None = None
        if config.server.database:
            require_extra("database")
            from proxy.store.postgres import server
            from proxy.writes.journal.carry_over import CarryOver
            from proxy.writes.journal.postgres import SCHEMA

            keys = self._keys()
            self.postgres = server.Postgres(config.server, SCHEMA, keys, CarryOver(config, keys), errors)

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
        notes = None if self.postgres else Notes(self._server.state_folder)
        keys = self._keys()
        with suppress(OSError):  # now, since writes may come before the store first answers
            keys.load(may_make=False)
        return Journal(*self._open(formats.FORMAT), keys, clock, self._scope, notes)

    def tokens(self) -> "TokenStore":
        from proxy.store.tokens import FORMAT, TokenStore

        spare = Database(self._server.state_folder, FORMAT, self._errors) if self.postgres else None
        self._tokens = TokenStore(*self._open(FORMAT), self._keys(), spare)
        return self._tokens

    def _keys(self) -> Keys:
        return Keys(self._server.state_folder, self._server.outbox_key)

    def _open(self, form: Format) -> tuple[Store, Alive]:
        if self.postgres is not None:
            return (database := self.postgres.database(form)), database.leases
        return Database(self._server.state_folder, form, self._errors), Liveness(self._server.state_folder)
