"""Refresh tokens that rotate. Each can be used once, so one process at a time holds it, and its successor is synced."""

import asyncio
import secrets
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import orjson

from proxy.config.models import OAuth2
from proxy.policy.credentials import digest
from proxy.store.database import Format, Sql, Store, StoreError, result_of
from proxy.store.liveness import LEASE, Alive
from proxy.store.sealing import Keys, Unreadable

TABLE = "CREATE TABLE tokens (id TEXT PRIMARY KEY, sealed BYTEA, holder TEXT NOT NULL, in_doubt INTEGER NOT NULL)"


def _to_format_1(connection: Sql) -> None:
    connection.execute(TABLE)


FORMAT = Format("tokens", (_to_format_1,), durable=True, on_failure="No refresh token is used.", busy_seconds=5)


MOVED = "moved"  # as the holder: the chain goes on in another store, so the file's token is spent here


class Moved(Exception):
    pass


def chain_name(settings: OAuth2) -> str:
    """Without the URL, so that a change of it does not bring back the spent first token."""
    return digest(f"{settings.client_id} {settings.refresh_token}")


def _probe(connection: Sql) -> None:
    connection.execute("INSERT INTO tokens VALUES ('', NULL, '', 0)")
    connection.execute("DELETE FROM tokens WHERE id = ''")


class TokenChain(NamedTuple):
    """The latest tokens that descend from one `refresh_token` of the file."""

    refresh_token: str
    access_tokens: dict[str, tuple[str, float, float]]  # for each scope: the token, when it came, and its seconds
    generation: int = 0  # which tells the newer of two copies


class Claim(NamedTuple):
    chain: TokenChain
    holder: str | None  # None if another holds it, or nothing was claimed
    in_doubt: bool = False  # its last refresh got no answer that was stored


def put(connection: Sql, name: str, sealed: bytes | None, holder: str, in_doubt: bool) -> None:
    changes = "sealed = excluded.sealed, holder = excluded.holder, in_doubt = excluded.in_doubt"
    query = f"INSERT INTO tokens VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET {changes}"
    connection.execute(query, (name, sealed, holder, int(in_doubt)))


def opened(keys: Keys, name: str, sealed: bytes) -> TokenChain:
    return TokenChain(*orjson.loads(keys.open(sealed, name)))


class TokenStore:
    def __init__(self, database: Store, liveness: Alive, keys: Keys, spare: Store | None = None) -> None:
        """`spare` keeps a new token while `database` is away. The next start carries it over."""
        self._spare = spare
        self._database = database
        self._liveness = liveness
        self._keys = keys
        self._owner = secrets.token_hex(4)
        self._numbers = count()

    @property
    def failing(self) -> bool:
        return self._database.failing

    async def tend(self) -> None:
        """Finds out whether it has recovered, since the next refresh may be hours away."""
        if self.failing:
            await self._database.submit(_probe)

    async def claim(self, name: str, first: str, is_needed: Callable[[TokenChain], bool]) -> Claim:
        """Raises StoreError, Unreadable or Moved. Until it is released, a claim counts as a refresh in doubt."""
        holder = f"{self._owner} {next(self._numbers)}"

        def take(connection: Sql) -> Claim | Exception:
            self._liveness.claim(holder.partition(" ")[0])
            row = connection.execute("SELECT sealed, holder, in_doubt FROM tokens WHERE id = ?", (name,)).fetchone()
            sealed, held_by, in_doubt = row or (None, "", 0)
            if held_by == MOVED:
                return Moved()
            self._keys.load(may_make=sealed is None)
            try:
                chain = opened(self._keys, name, sealed) if sealed else TokenChain(first, {})
            except Unreadable as error:
                return error
            if not is_needed(chain) or (held_by and self._liveness.is_alive(held_by.partition(" ")[0])):
                return Claim(chain, None)
            query = "INSERT INTO tokens VALUES (?, NULL, ?, 1) ON CONFLICT (id) DO UPDATE SET holder = ?, in_doubt = 1"
            connection.execute(query, (name, holder, holder))
            return Claim(chain, holder, bool(in_doubt))

        try:
            claim = await result_of(self._database, take)
        except StoreError as error:
            if (
                error.in_doubt
            ):  # the claim may be stored after all. Under a new name, that one expires as a dead owner's.
                self._owner = secrets.token_hex(4)
            raise
        if isinstance(claim, Exception):
            raise claim
        return claim

    async def stay_alive(self, holder: str) -> None:
        """Renews the holder's lease. Run it for as long as a claim is held."""
        while True:
            await asyncio.sleep(LEASE / 6)
            await self._database.submit(lambda _: self._liveness.claim(holder.partition(" ")[0]))

    async def release(self, name: str, holder: str, chain: TokenChain | None, *, in_doubt: bool) -> None:
        """A new `chain` is stored even if another has taken the claim since, for it is the only valid one."""
        sealed = chain and self._keys.seal(orjson.dumps(tuple(chain)), name)

        def give_back(connection: Sql) -> None:
            (stored,) = connection.execute("SELECT sealed FROM tokens WHERE id = ?", (name,)).fetchone() or (None,)
            # A commit that was in doubt is repeated, by when others may have gone on from it.
            if chain and not (stored and opened(self._keys, name, stored).generation >= chain.generation):
                connection.execute("UPDATE tokens SET sealed = ? WHERE id = ?", (sealed, name))
            query = "UPDATE tokens SET holder = '', in_doubt = ? WHERE id = ? AND holder = ?"
            connection.execute(query, (int(in_doubt), name, holder))

        try:
            await result_of(self._database, give_back)
        except StoreError:
            if sealed and self._spare is not None:
                await self._spare.submit(lambda connection: put(connection, name, sealed, MOVED, in_doubt))
            raise

    async def close(self) -> None:
        await self._database.close()
        if self._spare is not None:
            await self._spare.close()
        self._liveness.release(self._owner)
