"""Long bodies, the bounds of the store, and its faults."""

import asyncio
import errno
import os

import pytest

from proxy.cache import bodies
from proxy.cache.store import BODIES
from tests.support.simulation.disk import Fate
from tests.support.simulation.peers import BROKEN, CLOSE, RESET, reply
from tests.support.simulation.prices import Prices, after
from tests.support.simulation.stage import on_stage, together

LONG = bytes(range(256)) * 1200


def in_pieces(body, pause=0.1, end=None):
    head = b'HTTP/1.1 200 OK\r\nETag: "a"\r\nContent-Length: %d\r\n\r\n' % len(body)
    return [head, *(step for at in range(0, end or len(body), 50_000) for step in (pause, body[at : at + 50_000]))]


def files(stage):
    return list((stage.store.folder / BODIES).glob("*"))


@pytest.mark.parametrize("size", [0, 1, bodies.BLOCK - 1, bodies.BLOCK, 2 * bodies.BLOCK, len(LONG)])
@on_stage(cache="60s")
async def test_body_of_any_size_outlives_a_restart(stage, size):
    stage.script(in_pieces(LONG[:size]))
    first = await stage.get()
    await asyncio.sleep(0.1)
    stage.kill_and_restart()
    assert (first.body, (await stage.get()).body, len(stage.requests)) == (LONG[:size], LONG[:size], 1)


@on_stage(cache="60s")
async def test_later_read_joins_a_body_that_still_arrives(stage):
    stage.script(in_pieces(LONG, pause=1))
    answers = await together([stage.get(), after(3, stage.get())])
    assert ([got.body for got in answers], len(stage.requests)) == ([LONG, LONG], 1)


@on_stage(cache="60s")
async def test_later_read_does_not_join_a_body_that_has_stalled(stage):
    stage.script(in_pieces(LONG, end=100_000), in_pieces(LONG))
    stalled = asyncio.ensure_future(stage.get(source="127.0.0.2"))
    assert (await after(10, stage.get(timeout=5))).body == LONG
    stalled.cancel()


@on_stage(cache="60s", retry=False)
async def test_reply_that_broke_off_reaches_its_client_as_broken_and_is_not_kept(stage):
    stage.script(b"".join(step for step in in_pieces(LONG, end=200_000) if isinstance(step, bytes)), in_pieces(LONG))
    assert await stage.get() is BROKEN
    assert files(stage) == []
    assert (await stage.get()).body == LONG


@on_stage(cache="60s")
async def test_reply_that_ends_only_by_a_close_is_not_kept(stage):
    stage.script(b"HTTP/1.1 200 OK\r\n\r\nmaybe half", 200)
    await stage.get()
    assert (await after(1, stage.get())).body == b"ok"


@pytest.mark.parametrize("damage", ["flipped", "cut", "swapped", "row"])
@on_stage(cache="60s")
async def test_damaged_entry_is_a_miss_with_one_log_line(stage, damage):
    stage.script(in_pieces(LONG))
    await stage.get()
    await asyncio.sleep(0.1)
    (file,), sealed = files(stage), bodies.BLOCK + 36
    data = file.read_bytes()
    if damage == "row":
        stage.store.cache.connection.execute("UPDATE tails SET tail = zeroblob(length(tail))")
    else:
        swapped = data[sealed : 2 * sealed] + data[:sealed] + data[2 * sealed :]
        file.write_bytes(
            {"flipped": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-sealed], "swapped": swapped}[damage]
        )
    stage.kill_and_restart()
    assert [(await after(1, stage.get())).body for _ in range(2)] == [LONG, LONG]
    assert (len(stage.requests), len(stage.logged("cache_error"))) == (2, 1)


@on_stage(cache="60s")
async def test_full_disk_within_a_body_fails_no_reader(stage, monkeypatch):
    store_block = bodies.Body._store_block

    def fill_up(body):
        if body.file_size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        store_block(body)

    monkeypatch.setattr(bodies.Body, "_store_block", fill_up)
    stage.script(in_pieces(LONG * 4))
    answers = await together([stage.get(), after(0.15, stage.get())])
    assert [got.body == LONG * 4 for got in (*answers, await stage.get())] == [True] * 3
    assert (len(stage.requests), len(stage.logged("cache_error")), files(stage)) == (2, 1, [])


@on_stage(cache=True)
async def test_failing_database_is_a_miss(stage):
    prices = Prices(stage)
    stage.store.cache.failing = True
    assert ([(await after(1, stage.get())).body for _ in range(2)], prices.sent) == ([b"v1"] * 2, 2)


@on_stage(cache=True)
async def test_stalled_database_delays_one_read_by_a_second_and_no_other(stage):
    Prices(stage)
    stage.store.cache_fate_of = lambda writes: Fate(runs_after=100, answers_after=100)
    assert [await stage.timed(stage.get()) for _ in range(3)] == [(200, 1.0), (200, 0.0), (200, 0.0)]


@on_stage(cache=True)
async def test_replies_that_were_asked_for_longest_ago_make_room(stage):
    prices = Prices(stage)
    prices.padding = 200_000
    stage.parts.cache.store.room = 1 << 20
    for number in (0, 1, 2, 3, 0, 4, 5, 0):
        await after(1, stage.get(f"/{number}"))
    assert prices.sent == 6 and sum(file.stat().st_size for file in files(stage)) < 1 << 20
    await stage.get("/1")
    assert prices.sent == 7


@on_stage(cache="60s")
async def test_reply_that_is_too_long_passes_and_is_not_kept(stage):
    stage.parts.cache.store.room = 100_000
    stage.script(in_pieces(LONG))
    assert [(await stage.get()).body == LONG for _ in range(2)] == [True, True]
    assert (len(stage.requests), files(stage)) == (2, [])


@pytest.mark.parametrize("fault", [RESET, CLOSE, reply(503)])
@on_stage(cache=True, retry=False)
async def test_fault_leaves_the_kept_reply_for_the_next_304(stage, fault):
    prices = Prices(stage)
    for prices.fault in (None, fault, None):
        await stage.get()
    assert prices.sent == 1
