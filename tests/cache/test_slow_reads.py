"""A slow read outlives its client."""

import asyncio

import pytest

from tests.support.simulation.peers import CLOSE, TIMED_OUT, reply
from tests.support.simulation.prices import Prices, after
from tests.support.simulation.stage import on_stage, together
from tests.support.simulation.wire import raw_client, request_head


@pytest.mark.parametrize("pause", [0, 10, 100], ids=["at once", "joins", "comes later"])
@on_stage(cache=True)
async def test_next_try_gets_the_reply_without_a_validator(stage, pause):
    Prices(stage, takes=55, has_etag=False)
    assert await stage.get(timeout=30) is TIMED_OUT
    assert ((await after(pause, stage.get(timeout=30))).body, len(stage.requests)) == (b"v1", 1)


@on_stage(cache=True, timeouts={"total": "25s"})
async def test_attempt_outlasts_the_total_of_several_tries(stage):
    Prices(stage, takes=60, has_etag=False)
    assert [(await stage.get()).status for _ in range(3)] == [504, 504, 200]
    assert (len(stage.requests), stage.logged("call")[0]["attempts"]) == (1, 1)


@on_stage(cache=True)
async def test_client_that_gives_up_within_the_body_gets_it_on_its_next_try(stage):
    stage.script([b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab", 40, b"cd"])
    assert await stage.get(timeout=30) is TIMED_OUT
    assert ((await after(6, stage.get(timeout=30))).body, len(stage.requests)) == (b"abcd", 1)


@pytest.mark.parametrize(("pause", "attempts"), [(0, 1), (20, 2)], ids=["waits for it", "comes later"])
@on_stage(cache="60s")
async def test_reply_that_cannot_be_kept_goes_only_to_a_next_try_that_waits(stage, pause, attempts):
    Prices(stage, {"Set-Cookie": "sid=1", "Cache-Control": "no-store"}, takes=40)
    await stage.get(timeout=30)
    assert ((await after(pause, stage.get())).headers["set-cookie"], len(stage.requests)) == ("sid=1", attempts)
    await stage.get()
    assert len(stage.requests) == attempts + 1


@on_stage(cache=True)
async def test_only_the_next_try_gets_it(stage):
    prices = Prices(stage, takes=40, has_etag=False)
    await stage.get(timeout=30)
    await stage.get()
    prices.version = 2
    assert (await stage.get()).body == b"v2"


@on_stage(cache=True)
async def test_another_client_does_not_get_it(stage):
    prices = Prices(stage, takes=40)
    await stage.get(timeout=30)
    prices.version = 2
    assert await stage.timed(stage.get(source="127.0.0.2")) == (200, 40.0)
    assert prices.sent == 2


@on_stage(cache=True)
async def test_next_try_after_a_write_does_not_get_it(stage):
    Prices(stage, takes=40)
    await stage.get(timeout=30)
    await stage.post()
    assert (await stage.get()).body == b"v2"


@on_stage(cache=True)
async def test_reply_is_not_given_after_two_minutes(stage):
    prices = Prices(stage, takes=40, has_etag=False)
    await stage.get(timeout=30)
    prices.version = 2
    assert (await after(121, stage.get())).body == b"v2"


@on_stage(cache=True)
async def test_attempt_that_hangs_ends_after_two_minutes_and_whoever_joined_it_asks_anew(stage):
    stage.script((5000, 200), 200)
    await stage.get(timeout=30)
    assert await stage.timed(stage.get()) == (200, 120.0)


@on_stage(cache=True, rate_limit="1/min")
async def test_read_that_was_not_sent_yet_is_cancelled_with_its_client(stage):
    await stage.get("/a")
    await stage.get("/b", timeout=5)
    await after(100, stage.get("/c"))
    assert [request.path for request in stage.requests] == ["/a", "/c"]


@on_stage(cache=True)
async def test_one_attempt_that_hangs_does_not_fail_every_client_that_shared_it(stage):
    """Directly, one try of one client is lost."""
    tagged = reply(200, {"ETag": '"a"'})
    stage.script((5000, 200), tagged)
    stage.connect_takes = 0.05

    async def three_tries(number):
        for _ in range(3):
            if await stage.get(timeout=10, source=f"127.0.0.{number + 1}") is not TIMED_OUT:
                return True
        return False

    assert sum(await together(map(three_tries, range(10)))) >= 9


@on_stage(cache=True)
async def test_client_that_reconnects_to_a_feed_does_not_get_its_old_lines_again(stage):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"

    async def answer(request):
        first = int(stage.now())
        return [head, *(piece for n in range(first, first + 300) for piece in (b"6\r\n#%04d\n\r\n" % n, 1))]

    stage.answer = answer
    await raw_client(stage, request_head(), 60, CLOSE)
    again = await after(70, raw_client(stage, request_head()))
    await asyncio.sleep(3)
    assert b"#0000" not in again.data


@on_stage(cache=True, rate_limit={"concurrency": 1})
async def test_feed_that_its_client_left_gives_its_permit_back(stage):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"
    stage.script([head, *(b"2\r\n1\n\r\n", 1) * 300], 200)
    await raw_client(stage, request_head(), 5, CLOSE)
    assert (await after(20, stage.get("/other", timeout=30))).status == 200
