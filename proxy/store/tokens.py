"""Refresh tokens that rotate. Each can be used once, so one process at a time holds it, and its successor is synced."""

import asyncio
import secrets
from collections.abc import Callable
from itertools import count
from typing import NamedTuple, TypeVar

import orjson

from proxy.store.database import Format, Sql, Store, StoreError
from proxy.store.liveness import LEASE, Alive
from proxy.store.sealing import Keys, Unreadable

Result = TypeVar("Result")


TABLE = "CREATE TABLE tokens (id TEXT PRIMARY KEY, sealed BYTEA, holder TEXT NOT NULL, in_doubt INTEGER NOT NULL)"


def _to_format_1(connection: Sql) -> None:
    connection.execute(TABLE)


FORMAT = Format("tokens", (_to_format_1,), durable=True, on_failure="No refresh token is used.")


def _probe(connection: Sql) -> None:
    connection.execute("INSERT INTO tokens VALUES ('', NULL, '', 0)")
    connection.execute("DELETE FROM tokens WHERE id = ''")


class Chain(NamedTuple):
    """What has come of one `refresh_token` of the file."""

    refresh_token: str
    access_tokens: dict[str, tuple[str, float, float]]  # for each scope: the token, when it came, and its seconds


class Claim(NamedTuple):
    chain: Chain
    holder: str | None  # None if another holds it, or nothing was claimed
    in_doubt: bool = False  # its last refresh got no answer that was stored


class TokenStore:
    def __init__(self, database: Store, liveness: Alive, keys: Keys) -> None:
        self._database, self._liveness, self._keys = database, liveness, keys
        self._owner, self._numbers = secrets.token_hex(4), count()

    @property
    def failing(self) -> bool:
        return self._database.failing

    async def tend(self) -> None:
        """Finds out whether it has recovered, since the next refresh may be hours away."""
        if self.failing:
            await self._database.submit(_probe)

    async def claim(self, name: str, first: str, is_needed: Callable[[Chain], bool]) -> Claim:
        """Raises StoreError, or Unreadable. Until it is released, a claim counts as a refresh in doubt."""
        holder = f"{self._owner} {next(self._numbers)}"

        def take(connection: Sql) -> Claim | Unreadable:
            self._liveness.claim(holder.partition(" ")[0])
            row = connection.execute("SELECT sealed, holder, in_doubt FROM tokens WHERE id = ?", (name,)).fetchone()
            sealed, held_by, in_doubt = row or (None, "", 0)
            self._keys.load(may_make=sealed is None)
            try:
                chain = Chain(*orjson.loads(self._keys.open(sealed, name))) if sealed else Chain(first, {})
            except Unreadable as error:
                return error
            if not is_needed(chain) or (held_by and self._liveness.is_alive(held_by.partition(" ")[0])):
                return Claim(chain, None)
            query = "INSERT INTO tokens VALUES (?, NULL, ?, 1) ON CONFLICT (id) DO UPDATE SET holder = ?, in_doubt = 1"
            connection.execute(query, (name, holder, holder))
            return Claim(chain, holder, bool(in_doubt))

        try:
            claim = await self._run(take)
        except StoreError as error:
            if error.in_doubt:  # it may hold a claim that it does not know of, so it lets its name die
                self._owner = secrets.token_hex(4)
            raise
        if isinstance(claim, Unreadable):
            raise claim
        return claim

    async def stay_alive(self, holder: str) -> None:
        """For as long as a claim is held."""
        while True:
            await asyncio.sleep(LEASE / 6)
            await self._database.submit(lambda _: self._liveness.claim(holder.partition(" ")[0]))

    async def release(self, name: str, holder: str, chain: Chain | None, *, in_doubt: bool) -> None:
        """A new `chain` is stored even if another has taken the claim since, for it is the only valid one."""
        sealed = chain and self._keys.seal(orjson.dumps(tuple(chain)), name)

        def give_back(connection: Sql) -> None:
            if sealed:
                connection.execute("UPDATE tokens SET sealed = ? WHERE id = ?", (sealed, name))
            query = "UPDATE tokens SET holder = '', in_doubt = ? WHERE id = ? AND holder = ?"
            connection.execute(query, (int(in_doubt), name, holder))

        await self._run(give_back)

    async def close(self) -> None:
        await self._database.close()
        self._liveness.release(self._owner)

    async def _run(self, step: Callable[[Sql], Result]) -> Result:
        result = await self._database.submit(step)
        if isinstance(result, StoreError):
            raise StoreError(str(result), in_doubt=result.in_doubt)
        return result
