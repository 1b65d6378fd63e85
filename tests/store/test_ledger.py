"""Calls counted in memory, and in a quotas.db that may be locked."""

import asyncio
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

from proxy.clock import Clock
from proxy.limits.rate import Meter
from proxy.store.ledger import MemoryLedger, QuotaLedger

QUOTA = {"api 86400": Meter(10, 86_400, 86_401, None, True)}


def test_memory_goes_by_the_clock_that_it_is_given():
    now = 100.0
    ledger, meters = MemoryLedger(Clock(lambda: now, time.time)), {"api 1": Meter(1, 1, 1.03, 1, True)}
    assert [ledger.reserve(meters, 0) for _ in range(2)] == [(True, 0), (False, pytest.approx(1.03))]
    now += 2
    assert ledger.reserve(meters, 0).granted


@pytest.fixture
def errors():
    return Counter()


@pytest.fixture
async def locked(tmp_path, errors):
    """A ledger that has counted two calls, the second of which met the lock, and the connection that holds it."""
    ledger = QuotaLedger(tmp_path, errors)
    await ledger.reserve(QUOTA, 0)
    with closing(sqlite3.connect(tmp_path / "quotas.db", isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        assert (await ledger.reserve(QUOTA, 0)).granted
        yield ledger, rival
    await ledger.close()


def counted(connection):
    return connection.execute("SELECT json_extract(CAST(spent AS TEXT), '$[2]') FROM quotas").fetchone()[0]


async def test_locked_file_holds_up_only_the_first_call(locked):
    ledger, _ = locked
    for _ in range(5):
        async with asyncio.timeout(0.2):
            assert (await ledger.reserve(QUOTA, 0)).granted
        await asyncio.sleep(0.25)


async def test_calls_made_during_a_lock_count_once_it_ends(locked):
    ledger, rival = locked
    for _ in range(4):
        await ledger.reserve(QUOTA, 0)
        await asyncio.sleep(0.2)
    rival.execute("COMMIT")
    async with asyncio.timeout(30):
        while counted(rival) < 6 or ledger.database.failing:
            await asyncio.sleep(0.05)
    assert [(await ledger.reserve(QUOTA, 0)).granted for _ in range(5)] == [True] * 4 + [False]


async def test_close_saves_what_the_lock_held_back(locked, errors):
    ledger, rival = locked
    async with asyncio.timeout(30):
        while errors["quotas"] < 2:
            await asyncio.sleep(0.01)
    await asyncio.sleep(0)  # it has tried to save the call, and waits before its next try
    rival.execute("COMMIT")
    await ledger.close()
    assert counted(rival) == 2
