"""Rates that hold for all the processes on one state folder.

A process that is alone counts in memory, and stores that a moment later. Each process has a file in `rates/`, so that
folder's modification time shows another's arrival, for one system call. From then on each call is counted in the
database before it leaves.
"""

import asyncio
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path

from proxy.clock import Clock
from proxy.limits.rate import Spent, reserve
from proxy.store.database import Sql, Store, StoreError
from proxy.store.ledger import MemoryLedger, Meters, Reservation, decode, read_spent, write_spent
from proxy.store.liveness import Liveness

_PREFIX = "rate:"  # beside the quotas' keys
_WRITTEN_WITHIN = 0.1
_YOUNG = 2.0  # a process makes its file before it locks it
_FROM_THE_FUTURE = 5.0  # a count that is further ahead than this shows that the date was set back


class FolderRates:
    def __init__(self, state: Path, database: Store, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._memory = MemoryLedger(clock)
        self._liveness = Liveness(state, "rates")
        self._name = secrets.token_hex(4)
        self._seen: int | None = None  # the folder's modification time, once this process has joined
        self._is_alone = True
        self._unsaved: Meters = {}
        self._looking: asyncio.Task[None] | None = None

    async def join(self) -> None:
        """Before a file with rates comes into force."""
        if self._seen is None:
            self._seen = 0
            self._is_alone = False
            await self.look_around()
            if not self._is_alone:  # one that was alone has yet to write its last calls down
                await asyncio.sleep(1.5 * _WRITTEN_WITHIN)

    def reserve_alone(self, meters: Meters, horizon: float) -> Reservation | None:
        """Reserves in memory. None if other processes count too, so that `reserve` has to ask the database."""
        if self._seen is not None:
            if self._is_alone and self._folder_time() != self._seen:
                self._is_alone = False
            if not (self._is_alone or self._database.failing):
                return None
            if not self._unsaved:
                asyncio.get_running_loop().call_later(_WRITTEN_WITHIN, self._save)
            self._unsaved |= meters
        return self._memory.reserve(meters, horizon)

    async def reserve(self, meters: Meters, horizon: float) -> Reservation:
        if self._looking is not None:
            await asyncio.shield(self._looking)
        if (reservation := self.reserve_alone(meters, horizon)) is not None:
            return reservation
        self._save()
        answer = await self._database.submit(partial(self._reserve, meters, horizon))
        if isinstance(answer, StoreError):
            return self._memory.reserve(meters, horizon)
        is_granted, moment = answer
        # A busy machine may bring the answer after its moment, as when a successor starts. That turn is then lost.
        late = {key: one for key, one in meters.items() if one.is_late(self._clock.epoch() - moment)}
        if is_granted and late:
            again = await self._database.submit(partial(self._reserve, late, horizon))
            if not isinstance(again, StoreError) and again[0]:
                moment = again[1]
        return Reservation(is_granted, max(moment - self._clock.epoch(), 0))

    async def look_around(self) -> None:
        """Call it now and then, to see whether the other processes have gone."""
        self._memory.sweep()
        if self._seen is not None and self._looking is None:
            self._looking = asyncio.create_task(self._look())
            await asyncio.shield(self._looking)

    def close(self) -> None:
        """Before its database closes."""
        self._save()
        self._liveness.release(self._name)

    async def _look(self) -> None:
        was_alone = self._is_alone = self._is_alone and self._folder_time() == self._seen

        def read(connection: Sql) -> tuple[int, list[tuple[str, bytes, float]] | None]:
            """The folder's time, and the counts to go on from in memory, or None if there are other processes."""
            self._liveness.claim(self._name)
            connection.execute("DELETE FROM quotas WHERE expires < ?", (self._clock.epoch(),))
            seen = self._folder_time()
            has_just_changed = was_alone and seen != self._seen
            if has_just_changed or self._liveness.has_others(self._name, born_after=self._clock.epoch() - _YOUNG):
                return seen, None
            query = "SELECT key, spent, expires FROM quotas WHERE key > ? AND key < ?"
            return seen, [] if was_alone else connection.execute(query, (_PREFIX, f"{_PREFIX[:-1]};")).fetchall()

        self._save()
        try:
            if not isinstance(found := await self._database.submit(read), StoreError):
                self._seen, counts = found
                self._is_alone = counts is not None and was_alone == self._is_alone
                offset = self._clock.now() - self._clock.epoch()
                for key, stored, expires in counts or ():
                    if (spent := decode(stored)).at < self._clock.epoch() + _FROM_THE_FUTURE:
                        self._memory.spent[key.removeprefix(_PREFIX)] = spent.shifted(offset), expires + offset
        finally:
            self._looking = None

    def _folder_time(self) -> int:
        with suppress(OSError):
            return self._liveness.folder.stat().st_mtime_ns
        return 0

    def _save(self) -> None:
        offset = self._clock.epoch() - self._clock.now()
        counted = self._memory.spent
        accounts = [(key, one, counted[key][0].shifted(offset)) for key, one in self._unsaved.items() if key in counted]
        self._unsaved = {}
        is_alone = self._is_alone and self._folder_time() == self._seen

        def write(connection: Sql) -> None:
            for key, meter, spent in accounts:
                stored = self._read(connection, key)
                write_spent(connection, _PREFIX + key, meter, spent if is_alone else meter.fuller(spent, stored))

        if accounts:
            self._database.submit(write)

    def _reserve(self, meters: Meters, horizon: float, connection: Sql) -> tuple[bool, float]:
        """Gives the date at which the call may leave. A wait would be too long by the time that the commit takes."""
        before = [self._read(connection, key) for key in meters]
        now = self._clock.epoch()
        after, wait = reserve(list(meters.values()), before, now, horizon)
        for (key, meter), spent in zip(meters.items(), after or (), strict=False):
            write_spent(connection, _PREFIX + key, meter, spent)
        return after is not None, now + wait

    def _read(self, connection: Sql, key: str) -> Spent:
        spent = read_spent(connection, _PREFIX + key)
        return spent if spent.at < self._clock.epoch() + _FROM_THE_FUTURE else Spent()
