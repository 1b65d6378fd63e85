"""`cache: true`: the API is asked each time, and sends only what has changed."""

import asyncio
import gzip
import json
from email.utils import formatdate

import pytest

from tests.support.simulation.peers import reply
from tests.support.simulation.prices import Prices, after
from tests.support.simulation.stage import on_stage, together


@on_stage(cache=True)
async def test_unchanged_reply_is_given_whole_with_the_headers_of_the_304(stage):
    prices = Prices(stage, {"Cache-Control": "max-age=60", "X-RateLimit-Remaining": 9, "X-Kept": "a"})
    await stage.get()
    prices.headers = {"X-RateLimit-Remaining": 8}
    got = await stage.get()
    assert (got.status, got.body, prices.sent, len(stage.requests)) == (200, b"v1", 1, 2)
    assert (got.headers["x-ratelimit-remaining"], got.headers["x-kept"]) == ("8", "a")
    assert [call["cache"] for call in stage.logged("call")] == ["miss", "revalidated"]


@on_stage(cache=True)
async def test_change_shows_at_once(stage):
    prices = Prices(stage)
    await stage.get()
    prices.version = 2
    assert [(await stage.get()).body for _ in range(2)] == [b"v2", b"v2"] and prices.sent == 2


@pytest.mark.parametrize(("tag", "status"), [('"v1"', 304), ('"v0", W/"v1"', 304), ("*", 304), ('"v0"', 200)])
@on_stage(cache=True)
async def test_client_gets_a_304_only_if_its_own_condition_holds(stage, tag, status):
    Prices(stage)
    await stage.get()
    assert (await stage.get(headers={"If-None-Match": tag})).status == status
    assert stage.requests[-1].headers["if-none-match"] == '"v1"'


@on_stage(cache=True)
async def test_with_nothing_kept_the_clients_own_condition_reaches_the_api(stage):
    prices = Prices(stage)
    assert ((await stage.get(headers={"If-None-Match": '"v1"'})).status, prices.sent) == (304, 0)


@pytest.mark.parametrize(("older_by", "is_used"), [(0, False), (1, False), (2, True)])
@on_stage(cache=True)
async def test_date_validates_only_if_it_is_over_a_second_older_than_the_reply(stage, older_by, is_used):
    dates = {"Date": formatdate(stage.date(), usegmt=True)}
    Prices(stage, dates | {"Last-Modified": formatdate(stage.date() - older_by, usegmt=True)}, has_etag=False)
    await stage.get()
    await stage.get()
    assert ("if-modified-since" in stage.requests[1].headers) == is_used


@on_stage(cache=True)
async def test_twenty_at_once_cost_two_attempts(stage):
    Prices(stage, takes=3)
    assert {got.body for got in await together(stage.get() for _ in range(20))} == {b"v1"}
    assert len(stage.requests) <= 2


@on_stage(cache=True)
async def test_read_shares_no_attempt_that_began_before_it_arrived(stage):
    prices = Prices(stage, takes=0.5)
    first = asyncio.ensure_future(stage.get())
    await asyncio.sleep(0.1)
    prices.version = 2
    assert ((await stage.get()).body, (await first).body) == (b"v2", b"v1")


@on_stage(cache=True)
async def test_attempt_that_hangs_holds_up_a_later_read_for_a_second_at_most(stage):
    stage.script((500, 200), 200)
    first = asyncio.ensure_future(stage.get(source="127.0.0.2"))
    await asyncio.sleep(0.1)
    assert await stage.timed(stage.get()) == (200, 1.0)
    first.cancel()


@on_stage(cache=True)
async def test_reads_whose_last_reply_had_no_validator_do_not_wait_for_each_other(stage):
    Prices(stage, takes=2, has_etag=False)
    await stage.get()
    assert set(await together(after(n / 10, stage.timed(stage.get())) for n in range(5))) == {(200, 2.0)}


@on_stage(cache=True, retry=False)
async def test_reads_that_waited_for_a_failure_then_go_side_by_side(stage):
    stage.script((0.5, 503))
    assert max(seconds for _, seconds in await together(stage.timed(stage.get()) for _ in range(10))) <= 1.5


@on_stage(cache=True, rate_limit="1/2s")
async def test_read_goes_on_when_the_one_that_it_waits_for_is_cancelled_unsent(stage):
    Prices(stage)
    await stage.get()
    _, got = await together([stage.get(timeout=0.5, source="127.0.0.2"), after(0.1, stage.get())])
    assert (got.body, len(stage.requests)) == (b"v1", 2)


@pytest.mark.parametrize("header", [{"Cache-Control": "No-Store"}, {"Set-Cookie": "sid=1"}, {"Vary": "Accept, *"}])
@on_stage(cache="60s")
async def test_reply_that_is_neither_kept_nor_shared(stage, header):
    prices = Prices(stage, header, takes=0.5)
    for _ in range(2):
        await together(stage.get() for _ in range(3))
    assert prices.sent == 6


@on_stage(cache=True)
async def test_cookie_on_a_304_reaches_only_the_client_that_it_was_for(stage):
    prices = Prices(stage, takes=0.5)
    await stage.get()
    prices.headers = {"Set-Cookie": "sid=1"}
    assert (await stage.get()).headers["set-cookie"] == "sid=1"
    prices.headers = {}
    assert "set-cookie" not in (await stage.get()).headers


@on_stage(cache="60s", replies=[{"status": 200, "when": {"json": "error", "is": "busy"}, "means": "final"}])
async def test_200_that_a_rule_calls_an_error_is_not_kept(stage):
    stage.script(reply(200, body=b'{"error": "busy"}'), 200)
    await stage.get()
    assert (await stage.get()).body == b"ok"


def listed(count, **headers):
    return reply(200, {"ETag": '"p"', "Content-Type": "application/json", **headers}, json.dumps([0] * count).encode())


WRAPPED = reply(200, {"ETag": '"p"'}, b'{"data": [1, 2]}')
COUNTED = reply(200, {"ETag": '"p"'}, b'{"total_count": 2, "items": [1, 2]}')
PACKED = reply(200, {"ETag": '"p"', "Content-Encoding": "gzip"}, gzip.compress(b"[1, 2]"))


@pytest.mark.parametrize(
    ("query", "page", "is_fetched_anew"),
    [
        ("?per_page=2", listed(2), True),
        ("?per_page=2", WRAPPED, True),
        ("?per_page=2", PACKED, True),
        ("?per_page=500", listed(100), True),
        ("", listed(30), True),
        ("?per_page=2", listed(1), False),
        ("?per_page=2", COUNTED, False),
        ("?per_page=2", listed(2, Link='</?page=2>; rel="next"'), False),
    ],
)
@on_stage(cache=True, api="github")
async def test_full_last_page_is_fetched_anew(stage, query, page, is_fetched_anew):
    stage.script(page)
    await stage.get(f"/items{query}")
    await stage.get(f"/items{query}", headers={"If-None-Match": '"x"'})
    assert ("if-none-match" not in stage.requests[1].headers) == is_fetched_anew


@on_stage(cache=True, api="github", rate_limit="2/h", timeouts={"wait": "1s"})
async def test_githubs_304_gives_its_turn_back(stage):
    Prices(stage)
    assert [(await stage.get(headers={"Authorization": "Bearer a"})).status for _ in range(5)] == [200] * 5


@on_stage(cache=True)
async def test_date_that_is_days_old_validates_without_the_apis_own_date(stage):
    Prices(stage, {"Last-Modified": formatdate(stage.date() - 200_000, usegmt=True)}, has_etag=False)
    await stage.get()
    await stage.get()
    assert "if-modified-since" in stage.requests[1].headers


@on_stage(cache=True)
async def test_recent_date_validates_nothing_without_the_apis_own_date(stage):
    """The API sends no `Date`, and its clock is a minute behind."""
    modified, bodies = formatdate(stage.date() - 60, usegmt=True), [b"v1"]

    def answer(request):
        is_same = request.headers.get("if-modified-since") == modified
        return reply(304, body=b"") if is_same else reply(200, {"Last-Modified": modified}, bodies[-1])

    stage.script(answer)
    await stage.get()
    bodies.append(b"v2")  # within the same second
    assert (await stage.get()).body == b"v2"
