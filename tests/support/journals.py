"""Journals for tests: on a real file, or in memory on a clock that the test moves."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.store.database import Database, StoreError, migrate
from proxy.store.liveness import Liveness
from proxy.store.sealing import Keys
from proxy.writes.entry import Entry
from proxy.writes.identity import Identity
from proxy.writes.journal.formats import FORMAT
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.table import select
from proxy.writes.proof import Proof
from proxy.writes.states import State

engine = SimpleNamespace(url=None)  # which the fixture `both_engines` sets
_TABLES = (
    "writes",
    "parts",
    "uploads",
    "job_leaders",
    "controls",
    "unlogged_verdicts",
    "last_seen",
    "gaps",
    "stopped",
    "incidents",
    "notices",
)
START, DAY = 1_800_000_000.0, 86_400
SCOPE = "outrigger.yaml"


class KeysInMemory(Keys):
    def __init__(self, secret="a secret"):
        super().__init__(Path("/nonexistent"), secret)

    def load(self, *, may_make):
        if self.current is None:
            super().load(may_make=False)


def journal_in(folder, clock=SYSTEM_CLOCK, notes=None):
    return Journal(Database(folder, FORMAT, Counter()), Liveness(folder), Keys(folder, None), clock, SCOPE, notes)


def entry(id, state=State.UNKNOWN, **fields):
    usual = Entry(
        id=id,
        time=START,
        method="POST",
        host="a.test",
        path="/orders",
        correlation_id=f"c-{id}",
        state=State(state),
        proof=Proof.UNKNOWN,
        destination="https://a.test",
        scope=SCOPE,
        identity=Identity(client="127.0.0.1", caller="ann", content="c1", copy="f1", url="orders?"),
    )
    return usual._replace(**fields)


class MemoryDatabase:
    """Runs each job at once, in SQLite or in the PostgreSQL at `url`. Set `failing` to refuse them."""

    def __init__(self, url=None):
        self.failing = False
        if url is None:
            self.connection = sqlite3.connect(":memory:", isolation_level=None)
            migrate(self.connection, FORMAT)
        else:
            from proxy.store.postgres import schema  # the Windows checks run without psycopg
            from proxy.store.postgres.connection import Connection
            from proxy.writes.journal.postgres import SCHEMA

            self.connection = Connection(url)
            schema.prepare(self.connection, SCHEMA, None)
            self.connection.execute("SET search_path = outrigger")

    def submit(self, job):
        future = asyncio.get_running_loop().create_future()
        future.set_result(StoreError("refused") if self.failing else job(self.connection))
        return future

    async def close(self):
        pass

    def entries(self):
        return {one.id: one for one in select(self.connection, "ORDER BY position")}


@cache
def _database(url):
    return MemoryDatabase(url)


def empty_database():
    """One for all the tests of a process, which run one after the other: making it is a third of a short run."""
    database = _database(engine.url)
    database.failing = False
    for table in _TABLES:
        database.connection.execute(f"DELETE FROM {table}")
    return database


def count_rows(file, table):
    """As far as a running proxy has committed them."""
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def left_in_a_stall(listed):
    """A busy machine may stop a proxy for a moment. It then lists the writes of closed clients that it has not sent."""
    return "stood still" in (listed["note"] or "")


class MemoryLiveness(set):
    """The names of the living processes."""

    claim, release, is_alive = set.add, set.discard, set.__contains__

    silence_shows_in = 0

    def is_silent(self, owner):
        return owner not in self

    def has_peers(self, owner):
        return bool(self - {owner})

    def is_gone(self, owner):
        return True


class Time:
    def __init__(self):
        self.monotonic, self.date = 0.0, START
        self.clock = Clock(lambda: self.monotonic, lambda: self.date)

    def advance(self, seconds):
        self.monotonic += seconds
        self.date += seconds
