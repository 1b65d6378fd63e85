"""All that the simulation knows of the proxy's insides: how one is built and killed, and how its store is read."""

import asyncio
import json
import shutil
import sqlite3
import tempfile
from functools import cached_property, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from proxy.app.parts import Parts, World
from proxy.cache.table import FORMAT as CACHE
from proxy.config.load import compile_config
from proxy.net.connection import Connection
from proxy.store.database import migrate
from proxy.store.ledger import Reservation
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.notes import Notes
from tests.support.journals import SCOPE, KeysInMemory, empty_database
from tests.support.simulation.disk import SUCCEEDS, Disk, Leases, Locks
from tests.support.simulation.network import Process, join

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
_DATABASE = {"database": "postgresql:///none?host=/nonexistent", "outbox_key": "a secret that is long enough"}


class Record(NamedTuple):
    """An entry or a job, in the manual's words."""

    id: str
    state: str
    reference: str | None
    correlation_id: str
    is_open: bool  # it is listed as needing a person
    is_job: bool
    note: str


class CacheDatabase:
    failing = False

    @cached_property
    def connection(self):
        connection = sqlite3.connect(":memory:", isolation_level=None)
        migrate(connection, CACHE)
        return connection


class Store:
    """What instances share: a state folder or, with `is_database`, what stands for PostgreSQL."""

    def __init__(self, *, is_database):
        self.is_database = is_database
        self.fate_of = lambda writes: SUCCEEDS
        self.database = empty_database()
        self.folder = Path(tempfile.mkdtemp(prefix="outrigger-stage-", dir=_IN_MEMORY))
        self.cache = CacheDatabase()
        self.cache_fate_of = lambda writes: SUCCEEDS
        self._owners = {}

    def liveness(self, process):
        return Leases(self._owners) if self.is_database else Locks(self._owners, process)

    def journal(self):
        """The writes that are open or under way."""
        return [entry for entry in self.database.entries().values() if entry.closed_at is None and entry.job is None]

    def jobs(self):
        return [entry for entry in self.database.entries().values() if entry.job is not None]

    def records(self):
        return list(map(_record, self.database.entries().values()))

    def remove(self):
        shutil.rmtree(self.folder)


def _record(entry):
    return Record(
        id=entry.id,
        state=entry.state.shown,
        reference=entry.reference,
        correlation_id=entry.correlation_id,
        is_open=entry.needs_a_person,
        is_job=entry.job is not None,
        note=entry.note or "",
    )


class Instance:
    """One run of the proxy, from its start to its kill.

    `dial(instance)` gives the API's end of a new connection, and `next_round(seconds)` waits between two rounds of a chore.
    """

    def __init__(self, store, file, *, random, emit, dial, next_round):
        self.process = Process()
        self.is_up = asyncio.Event()
        self.disk = Disk(store.database, self.process, lambda writes: store.fate_of(writes))
        self._store = store
        self._dial = dial
        self._next_round = next_round
        self._clock = asyncio.get_running_loop().clock
        self._notes = None if store.is_database else Notes(store.folder)
        self._sockets = []
        self._spool_room_taken = 0
        self.process.call(self._start, self._config(file), random, emit)

    def accept(self, client_end, source):
        self._keep(join(client_end, self.parts.new_session(), source, server_in=self.process)[1])

    def reload(self, file):
        self.process.call(self.parts.reload, self._config(file))
        self.process.call(asyncio.create_task, self.parts.writes.outbox.reload())

    def kill(self):
        self.process.kill()
        if self._notes is not None:
            self._notes._close_file()
        self.parts.keeper.stalls.stop()
        for socket in self._sockets:
            self.process.call(socket.abort)

    async def freeze(self, seconds):
        stalls = self.parts.keeper.stalls
        self.process.call(stalls.start)  # only now, since its ticks would take most of a simulation's time
        self.process.freeze()
        await asyncio.sleep(seconds)
        self.process.thaw()
        await asyncio.sleep(0.01)
        stalls.stop()

    def fill_spool(self):
        """As other hosts' uploads would."""
        space = self.parts.deliveries.spool_space
        self._spool_room_taken += space.free
        space.free = 0

    def free_spool(self):
        self.parts.deliveries.spool_space.free += self._spool_room_taken
        self._spool_room_taken = 0

    def _config(self, file):
        return config_of(json.dumps(file | {"server": _DATABASE} if self._store.is_database else file))

    def _start(self, config, random, emit):
        liveness = self._store.liveness(self.process)
        journal = Journal(self.disk, liveness, KeysInMemory(), self._clock, SCOPE, self._notes)
        self.cache_disk = Disk(self._store.cache, self.process, lambda writes: self._store.cache_fate_of(writes))
        world = World(self._clock, lambda: random, self._connect, journal, (self.cache_disk, self._store.folder))
        self.parts = Parts(config, SimpleNamespace(level=20, emit=emit), world)
        self.parts.quotas.reserve = _no_disk
        asyncio.get_running_loop().create_task(self._run())

    async def _run(self):
        writes = self.parts.writes
        if has_cache := any(rule.policy.cache for rule in self.parts.router.config.rules()):
            await self.parts.cache.prepare(self.parts.router.config)
        await writes.journal.tend()
        await writes.outbox.tend()
        if has_cache:
            await self.parts.cache.open(self.parts.router.config)
        self.is_up.set()
        async with asyncio.TaskGroup() as chores:
            chores.create_task(self._repeat(1, writes.tend_journal))
            chores.create_task(self._repeat(0.5, writes.outbox.tend))
            chores.create_task(self._sweep())

    async def _repeat(self, seconds, chore):
        while True:
            await self._next_round(seconds)
            await chore()

    async def _sweep(self):
        while True:
            await asyncio.sleep(5)
            self.parts.sweep()

    async def _connect(self, origin, timeout):
        api_end = await self._dial(self)
        connection = Connection(self._clock)
        self._keep(join(connection, api_end, client_in=self.process)[0])
        connection.idle_since = self._clock.now()
        return connection

    def _keep(self, socket):
        self._sockets.append(socket)
        if len(self._sockets) % 1000 == 0:
            self._sockets = [socket for socket in self._sockets if not socket.is_closing()]


@lru_cache(maxsize=256)
def config_of(text):
    return compile_config(text.encode(), state_dir=Path("/nonexistent"))


async def _no_disk(meters, horizon):
    """The gate keeps a quota by itself, as long as the process lives."""
    return Reservation(True, 0)
