"""Journals for tests: on a real file, or in memory on a clock that the test moves."""

import asyncio
import sqlite3
from collections import Counter
from functools import cache
from types import SimpleNamespace

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.store.database import Database, StoreError, migrate
from proxy.store.entries import FORMAT, Entry, select
from proxy.store.journal import Journal
from proxy.store.liveness import Liveness

engine = SimpleNamespace(url=None)  # which the fixture `both_engines` sets
_TABLES = {
    "journal": ("entries", "controls", "unlogged_verdicts", "last_seen", "gaps"),
    "outbox": ("jobs", "payloads", "leaders"),
}
START, DAY = 1_800_000_000.0, 86_400


def journal_in(folder, clock=SYSTEM_CLOCK):
    return Journal(Database(folder, FORMAT, Counter()), Liveness(folder), clock)


def entry(id, state="unknown", **fields):
    usual = Entry(id, state, START, "POST", "a.test", "/orders", None, f"c-{id}", None, None, 0, "f1")
    return usual._replace(**{"caller": "ann", "destination": "https://a.test", "resource": "orders"} | fields)


class MemoryDatabase:
    """Runs each job at once, in SQLite or in the PostgreSQL at `url`. Set `failing` to refuse them."""

    def __init__(self, form=FORMAT, url=None):
        self.failing = False
        if url is None:
            self.connection = sqlite3.connect(":memory:", isolation_level=None)
            migrate(self.connection, form)
        else:
            from proxy.store.postgres import schema  # the Windows checks run without psycopg
            from proxy.store.postgres.connection import Connection

            self.connection = Connection(url)
            schema.prepare(self.connection, None)
            self.connection.execute("SET search_path = outrigger")

    def submit(self, job):
        future = asyncio.get_running_loop().create_future()
        future.set_result(StoreError("refused") if self.failing else job(self.connection))
        return future

    async def close(self):
        pass

    def entries(self):
        return {one.id: one for one in select(self.connection, "")}


@cache
def _database(form, url):
    return MemoryDatabase(form, url)


def empty_database(form=FORMAT):
    """One for all the tests of a process, which run one after the other: making it is a third of a short run."""
    database = _database(form, engine.url)
    database.failing = False
    for table in _TABLES[form.name]:
        database.connection.execute(f"DELETE FROM {table}")
    return database


class MemoryLiveness(set):
    """The names of the living processes."""

    claim, release, is_alive = set.add, set.discard, set.__contains__


class Time:
    def __init__(self):
        self.monotonic, self.date = 0.0, START
        self.clock = Clock(lambda: self.monotonic, lambda: self.date)

    def advance(self, seconds):
        self.monotonic += seconds
        self.date += seconds
