"""Journals for tests: on a real file, or in memory on a clock that the test moves."""

import asyncio
import sqlite3
from collections import Counter

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.store.database import Database, StoreError, migrate
from proxy.store.entries import FORMAT, Entry, select
from proxy.store.journal import Journal
from proxy.store.liveness import Liveness

START, DAY = 1_800_000_000.0, 86_400


def journal_in(folder, clock=SYSTEM_CLOCK):
    return Journal(Database(folder, FORMAT, Counter()), Liveness(folder), clock)


def entry(id, state="unknown", **fields):
    usual = Entry(id, state, START, "POST", "a.test", "/orders", None, f"c-{id}", None, None, 0, "f1")
    return usual._replace(**{"caller": "ann", "destination": "https://a.test", "resource": "orders"} | fields)


class MemoryDatabase:
    """Runs each job at once. Set `failing` to refuse them."""

    def __init__(self, form=FORMAT):
        self.failing = False
        self.connection = sqlite3.connect(":memory:", isolation_level=None)
        migrate(self.connection, form)

    def submit(self, job):
        future = asyncio.get_running_loop().create_future()
        future.set_result(StoreError("refused") if self.failing else job(self.connection))
        return future

    async def close(self):
        pass

    def entries(self):
        return {one.id: one for one in select(self.connection, "")}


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
