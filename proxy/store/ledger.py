"""Where calls are counted at the moment they leave: in memory, or in SQLite."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.limits.keys import LimitKey
from proxy.limits.rate import Meter, Spent, reserve
from proxy.recent import Recent
from proxy.store.database import Database, Format, Reading, Sql, StoreError
from proxy.store.quotas import MOST_KNOWN, RESET, QuotaKey

Meters = dict[str, Meter]  # by key
_Accounts = dict[str, tuple[Meter, Spent]]
_Stored = dict[QuotaKey, bytes]

_RETRY_SECONDS = 0.5


def _to_format_1(connection: Sql) -> None:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS quotas (key TEXT PRIMARY KEY, spent BLOB NOT NULL, expires REAL) WITHOUT ROWID"
    )
    connection.execute("CREATE INDEX IF NOT EXISTS by_expiry ON quotas (expires)")


def _to_format_2(connection: Sql) -> None:
    """Keys now begin with their `upstream`. An older key gets `*`, and every upstream's count starts from it."""
    connection.execute("UPDATE quotas SET key = '* ' || key")


FORMAT = Format("quotas", (_to_format_1, _to_format_2))


class Reservation(NamedTuple):
    granted: bool
    wait: float  # until the reserved moment, or else until one might be free


def shared_key(limit: LimitKey, meter: Meter) -> str:
    return f"{limit.name} {meter.period:g}{' cost' if meter.charge else ''}"


def local_key(limit: LimitKey, meter: Meter) -> str:
    return f"{limit.upstream} {shared_key(limit, meter)}"


def encode(spent: Spent) -> bytes:
    return orjson.dumps(tuple(spent) if spent.refunds else spent[:-1])


def decode(stored: bytes | None) -> Spent:
    if not stored:
        return Spent()
    level, at, total, log, *refunds = orjson.loads(stored)
    entries = tuple((float(time), abs(count)) for time, count in log)
    return Spent(float(level), float(at), abs(total), entries, int(sum(refunds)))


class MemoryLedger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.spent: dict[str, tuple[Spent, float]] = {}  # with the time when it no longer counts

    def reserve(self, meters: Meters, horizon: float) -> Reservation:
        """Reserves a call on all the meters, if that can be done for a moment within `horizon` seconds."""
        before = [self.spent[key][0] if key in self.spent else Spent() for key in meters]
        after, wait = reserve(list(meters.values()), before, self._clock.now(), horizon)
        for (key, meter), spent in zip(meters.items(), after or (), strict=False):
            self.spent[key] = spent, meter.forgotten_at(spent)
        return Reservation(after is not None, wait)

    def sweep(self) -> None:
        now = self._clock.now()
        self.spent = {key: entry for key, entry in self.spent.items() if entry[1] > now}


class QuotaLedger:
    """Counts a call in the state folder before it leaves, so that a kill forgets nothing.

    While the file fails no call waits for it. The gate still holds calls to the quota, and they are written later.
    """

    def __init__(self, state: Path, errors: Counter[str], clock: Clock = SYSTEM_CLOCK) -> None:
        self.database = Database(state, FORMAT, errors)
        self._clock = clock
        self._unsaved: _Accounts = {}
        self._saver: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._known: Recent[QuotaKey, bytes] = Recent(MOST_KNOWN)
        self._version: object = None  # of the file, when `_known` was read
        self._last_reset: bytes | None = None

    async def reserve(self, meters: Meters, horizon: float) -> Reservation:
        if not self.database.failing:
            answer = await self.database.submit(partial(self._reserve, meters, horizon))
            if not isinstance(answer, StoreError):
                reservation, counts = answer
                for key, stored in counts.items():
                    self._known.put(key, stored)
                return reservation
        now = self._clock.epoch()
        owed = {key: (meter, meter.spend(Spent(), now, max(meter.weight, 0))) for key, meter in meters.items()}
        _add(self._unsaved, owed)
        if self._saver is None or self._saver.done():
            self._saver = asyncio.create_task(self._save_when_possible())
        return Reservation(True, 0)

    async def was_reset(self) -> bool:
        if self.database.failing:
            return False
        news = await self.database.submit(Reading(self._read_if_changed))
        if news is None or isinstance(news, StoreError):
            return False
        before = self._last_reset
        self._version, self._last_reset, counts = news
        self._known.clear()
        self._known.update(reversed(counts.items()))
        return before not in (None, self._last_reset)

    def known_keys(self) -> Iterable[QuotaKey]:
        return self._known

    def known_count(self, key: QuotaKey) -> Spent:
        stored = self._known.get(key) or self._known.get(key._replace(upstream="*"))
        return decode(stored).shifted(self._clock.now() - self._clock.epoch())

    async def close(self) -> None:
        self._closing.set()
        if self._saver is not None:
            await asyncio.wait([self._saver])
        await self.database.close()

    def _read_if_changed(self, connection: Sql) -> tuple[object, bytes, _Stored] | None:
        """SQLite's `data_version` changes when another connection commits, and starts anew with each connection."""
        version = connection, connection.execute("PRAGMA data_version").fetchone()[0]
        if version == self._version:
            return None
        reset = connection.execute("SELECT spent FROM quotas WHERE key = ?", (RESET,)).fetchone()
        return version, reset[0] if reset else b"", read_quotas(connection, self._clock.epoch(), MOST_KNOWN)

    def _reserve(self, meters: Meters, horizon: float, connection: Sql) -> tuple[Reservation, _Stored]:
        now = self._clock.epoch()
        connection.execute("DELETE FROM quotas WHERE expires < ?", (now,))
        before = [read_spent(connection, key) for key in meters]
        after, wait = reserve(list(meters.values()), before, now, horizon)
        for (key, meter), spent in zip(meters.items(), after or (), strict=False):
            write_spent(connection, key, meter, spent)
        return Reservation(after is not None, wait), _of_quotas(zip(meters, map(encode, after or before), strict=True))

    async def _save_when_possible(self) -> None:
        while self._unsaved:
            saving = self._unsaved
            self._unsaved = {}
            if isinstance(await self.database.submit(partial(_save, saving)), StoreError):
                if self._closing.is_set():
                    return
                _add(saving, self._unsaved)
                now = self._clock.epoch()
                self._unsaved = {key: one for key, one in saving.items() if one[0].forgotten_at(one[1]) > now}
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), _RETRY_SECONDS)


def _add(accounts: _Accounts, more: _Accounts) -> None:
    for key, (meter, spent) in more.items():
        accounts[key] = meter, meter.added(accounts[key][1], spent) if key in accounts else spent


def _save(accounts: _Accounts, connection: Sql) -> None:
    for key, (meter, spent) in accounts.items():
        write_spent(connection, key, meter, meter.added(read_spent(connection, key), spent))


def read_spent(connection: Sql, key: str) -> Spent:
    """The count of this key, or else the one from format 1, which has `*` for its upstream."""
    keys = key, f"* {key.partition(' ')[2]}"
    row = connection.execute("SELECT spent FROM quotas WHERE key IN (?, ?) ORDER BY key LIKE '* %'", keys).fetchone()
    return decode(row and row[0])


def write_spent(connection: Sql, key: str, meter: Meter, spent: Spent) -> None:
    stored = encode(spent._replace(refunds=0))  # only Redis needs the number of refunds
    connection.execute("REPLACE INTO quotas VALUES (?, ?, ?)", (key, stored, meter.forgotten_at(spent)))


def read_quotas(connection: Sql, now: float, most: int = -1) -> _Stored:
    """Those that count for longest come first."""
    query = "SELECT key, spent FROM quotas WHERE expires > ? ORDER BY expires DESC LIMIT ?"
    return _of_quotas(connection.execute(query, (now, most)))


def reset_quotas(connection: Sql, keys: Iterable[QuotaKey]) -> None:
    connection.executemany("DELETE FROM quotas WHERE key = ?", [(key.local,) for key in keys])
    connection.execute("REPLACE INTO quotas VALUES (?, ?, NULL)", (RESET, secrets.token_bytes(8)))


def _of_quotas(rows: Iterable[tuple[str, bytes]]) -> _Stored:
    return {key: stored for name, stored in rows if (key := QuotaKey.from_local(name))}
