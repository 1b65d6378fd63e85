"""Rates that count cost, and buckets that the API reports."""

import base64
import json
from asyncio import create_task, sleep
from collections import Counter
from random import Random

import pytest

from proxy.config.models import RateLimit
from proxy.config.values import rate
from proxy.limits.rate import Charge, meters_of
from proxy.store.ledger import QuotaLedger
from tests.support.limits import most_in
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import on_stage, together

USED = {"actual": {"json": "used"}}
FREE = {"free": {"status": 304}}
NOT_MODIFIED = reply(304, body=b"")
WORDS = b"the "  # about one token
BUCKET = {"allowance": {"remaining": {"json": "left"}, "refill": 10, "size": 100}}


def said(status=200, **body):
    return reply(status, body=json.dumps(body).encode())


def streamed(*events):
    pieces = [b"data: %s\n\n" % event for event in events]
    head = b"HTTP/1.1 200 -\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n" % len(b"".join(pieces))
    return [head, *(part for piece in pieces for part in (0.1, piece[:-1], 0.1, piece[-1:]))]


def costs(stage):
    return [call.get("cost") for call in stage.logged("call")]


async def passed(stage, calls=12):
    return [(await stage.post()).status for _ in range(calls)].count(200)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (said(used=10), 12),
        (said(used=400), 3),
        (streamed(b'{"used": 1}', b'{"used": 400}', b"[DONE]"), 3),
        *((said(used=junk), 5) for junk in (-1, 1e30, "many", None, True, [1, 2])),
    ],
)
@on_stage(rate_limit="1000 tokens/hour", cost=USED | {"estimate": 200})
async def test_estimate_is_settled_by_the_reply_if_that_has_a_cost(stage, answer, expected):
    stage.script(answer)
    assert await passed(stage) == expected


@pytest.mark.parametrize(("last_events", "expected"), [([], 3500), ([b'{"used": 3300}', b"[DONE]"], 3300)])
@on_stage(rate_limit="10000 tokens/hour", cost=USED)
async def test_stream_that_breaks_off_before_its_final_usage_also_costs_its_text(stage, last_events, expected):
    events = [b'{"used": 3000}', *[b'{"text": "the "}'] * 500, *last_events]
    head = b"HTTP/1.1 200 -\r\nContent-Type: text/event-stream\r\nContent-Length: 99999\r\n\r\n"
    stage.script(head + b"".join(b"data: %s\n\n" % event for event in events))
    await stage.post()
    await sleep(1)
    assert costs(stage) == [pytest.approx(expected, abs=2)]


@on_stage(rate_limit="100 points/s", cost=25)
async def test_cost_is_reserved_before_the_call(stage):
    stage.script((3, 200))
    await together(stage.get() for _ in range(12))
    assert most_in(stage.times(), 1) <= 4 and stage.times()[-1] < 3.3


@on_stage(rate_limit="100 tokens/hour", cost=500)
async def test_call_that_costs_more_than_the_limit_goes_alone(stage):
    assert await passed(stage) == 1


@on_stage(rate_limit="100 units/10s", cost={"estimate": {"query": "cost"}})
async def test_cheap_calls_do_not_pass_a_costly_one(stage):
    await stage.get("/?cost=10")
    costly = create_task(stage.get("/?cost=95"))
    await sleep(1)
    await together(stage.get("/?cost=1") for _ in range(3))
    assert (await costly).status == 200 and stage.requests[1].path == "/?cost=95"


@on_stage(rate_limit="100 tokens/min", cost=USED | {"estimate": 60})
async def test_refund_lets_a_waiting_call_go(stage):
    stage.script((2, said(used=5)))
    await together(stage.post() for _ in range(2))
    assert round(stage.times()[1]) == 2


@pytest.mark.parametrize(("limit", "times"), [(1000, {0: 10, 2: 30}), (10**8, {0: 40})])
@on_stage()
async def test_estimate_is_the_size_of_the_request_and_then_what_calls_cost(stage, limit, times):
    stage.reload(rate_limit=f"{limit} tokens/hour", cost=USED)
    stage.script((2, said(used=1)))
    await together(stage.post(body=WORDS * 100) for _ in range(40))
    assert Counter(round(time) for time in stage.times()) == times


@on_stage(rate_limit="5 units/month", cost=USED)
async def test_size_of_a_request_refuses_no_call_at_a_limit_of_money(stage):
    stage.script(said(used=0.25))
    await stage.post()
    stage.reload(rate_limit="5 units/month", cost=USED)
    assert (await stage.post(body=WORDS * 100)).status == 200
    assert costs(stage) == [0.25, 0.25]


@on_stage(rate_limit="100000000 tokens/month", cost=USED)
async def test_unread_usage_is_guessed_from_the_sizes(stage):
    stage.script(streamed(b'{"text": "%s"}' % (WORDS * 500)))
    await together(stage.post(body=WORDS * 500) for _ in range(12))
    assert costs(stage) == [pytest.approx(1000, rel=0.1)] * 12
    assert all(call["cost_guessed"] for call in stage.logged("call"))


@pytest.mark.parametrize("estimate", [{}, {"estimate": 50}])
@on_stage()
async def test_unread_usage_is_the_mean_of_the_last_hours_costs(stage, estimate):
    stage.reload(rate_limit="100000 tokens/day", cost=USED | estimate)
    stage.script(said(used=100), said(used=500), said(used=600), said())
    await passed(stage, 4)
    await sleep(3601)
    await stage.post()
    assert costs(stage) == [100, 500, 600, 400, estimate.get("estimate", 10)]


@pytest.mark.parametrize(("unit", "expected"), [("tokens", pytest.approx(1000, rel=0.1)), ("points", 20)])
@on_stage()
async def test_sizes_outweigh_a_lower_estimate_only_of_tokens(stage, unit, expected):
    stage.reload(rate_limit=f"100000 {unit}/day", cost=USED | {"estimate": 20})
    await stage.post(body=WORDS * 1000)
    assert costs(stage) == [expected]


@on_stage(rate_limit="100000000 tokens/day", cost=USED)
async def test_request_that_is_too_long_to_keep_is_counted_without_its_image(stage):
    image = base64.b64encode(Random(0).randbytes(600_000))
    await stage.post(body=b'{"text": "%s", "image": "%s"}' % (WORDS * 20_000, image))
    assert costs(stage) == [pytest.approx(21_000, rel=0.1)]


@on_stage(rate_limit="5/day", cost=USED)
async def test_no_cost_is_logged_where_no_limit_counts_it(stage):
    stage.script(said(used=7))
    await stage.post()
    assert costs(stage) == [None]


@pytest.mark.parametrize("limit", ["3/hour", "3/min", "3 points/hour"])
@on_stage()
async def test_free_call_gives_its_turn_back(stage, limit):
    stage.reload(rate_limit=limit, cost=FREE)
    stage.script(NOT_MODIFIED)
    assert [await stage.timed(stage.get()) for _ in range(9)] == [(304, 0)] * 9


@pytest.mark.parametrize(
    ("sent", "added", "expected"),
    [({"Authorization": "Bearer a"}, {}, 9), ({}, {"Authorization": "Bearer a"}, 9), ({}, {}, 3)],
)
@on_stage()
async def test_githubs_304_is_free_if_it_was_authorized(stage, sent, added, expected):
    stage.reload(api="github", rate_limit="3/hour", headers={"set": added})
    stage.script(NOT_MODIFIED)
    assert [(await stage.get(headers=sent)).status for _ in range(9)].count(304) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(NOT_MODIFIED, {(304, 1): 3, (304, 2): 3}), (200, {(200, 1): 3, (429, 1): 3})],
    ids=["free", "counted"],
)
@on_stage(rate_limit="3/hour", cost=FREE)
async def test_calls_wait_at_a_full_quota_only_while_a_turn_may_come_back(stage, answer, expected):
    stage.script((1, answer))
    assert Counter(await together(stage.timed(stage.get()) for _ in range(6))) == expected


@on_stage(rate_limit={"rate": "100 tokens/hour", "adaptive": False}, cost=60)
async def test_throttled_attempt_costs_nothing(stage):
    stage.script(429, 200)
    assert (await stage.get()).status == 200


@on_stage(rate_limit={"rate": "1/hour", "per": ["Authorization", {"json": "model"}]})
async def test_limit_for_each_value_in_the_body(stage):
    bodies = [b'{"model": "%s"}' % model for model in (b"a", b"\\ud800", b"a")]
    assert [(await stage.post(body=body)).status for body in bodies] == [200, 200, 429]


@on_stage(rate_limit=BUCKET, cost=USED)
async def test_bucket_is_followed_with_a_little_headroom(stage):
    level, at, lowest = 100, 0, 100

    def answer(_):
        nonlocal level, at, lowest
        level, at = min(100, level + (stage.now() - at) * 10) - 20, stage.now()
        lowest = min(lowest, level)
        return said(used=20, left=level)

    stage.script((0.1, answer))
    await stage.get()
    await together(stage.get() for _ in range(30))
    assert 5 < lowest < 20 and stage.now() < 55


@on_stage(rate_limit=BUCKET, cost=50, timeouts={"wait": 2})
async def test_call_that_cannot_wait_for_a_bucket_is_sent(stage):
    stage.script(said(left=0))
    await stage.get()
    assert await stage.timed(stage.get()) == (200, 2)


async def test_correction_of_a_quota_outlives_a_restart(tmp_path):
    (meter,) = meters_of(RateLimit((rate("100 tokens/day"),)))

    async def granted(charge):
        ledger = QuotaLedger(tmp_path, Counter())
        reservation = await ledger.reserve({"up key": meter.charging(charge)}, 0)
        await ledger.close()
        return reservation.granted

    charges = Charge(80), Charge(80), Charge(-70.5, corrects=1), Charge(90), Charge(1)
    assert [await granted(charge) for charge in charges] == [True, False, True, True, False]


@on_stage(rate_limit="1000 tokens/day", cost=USED)
async def test_quota_with_less_than_the_first_guess_left_is_still_used(stage):
    stage.script(said(used=950), said(used=10))
    await stage.post()
    stage.reload(rate_limit="1000 tokens/day", cost=USED)
    assert await passed(stage) == 5


@pytest.mark.parametrize("first", [200, said(used=100)])
@on_stage(rate_limit="1000 tokens/day", cost=USED)
async def test_errors_and_guesses_spend_no_quota(stage, first):
    stage.script(first, *[400] * 20, said(used=100))
    await together(stage.post() for _ in range(5))
    assert await passed(stage, 20) == 4


@on_stage(rate_limit={"rate": "100 tokens/min", "burst": 10}, cost=USED)
async def test_one_reply_charges_at_most_a_whole_limit(stage):
    stage.script(said(used=10**8))
    await stage.get()
    await sleep(130)
    assert await stage.timed(stage.get()) == (200, 0)


@on_stage(rate_limit="1000 tokens/min", cost=50)
async def test_cost_is_spread_over_its_period(stage):
    assert max([(await stage.timed(stage.post()))[1] for _ in range(60)]) < 8 and stage.now() < 200


@on_stage(rate_limit="1000 tokens/min", cost=200, timeouts={"wait": 2})
async def test_call_that_cannot_wait_for_its_turn_is_sent_if_the_limit_has_room(stage):
    assert await passed(stage) == 5


@on_stage(rate_limit=BUCKET, cost=USED)
async def test_one_costly_call_holds_no_cheap_ones_for_long(stage):
    stage.script(said(used=90, left=10), (2, said(used=1, left=99)))
    await stage.get()
    await sleep(15)
    assert max(seconds for _, seconds in await together(stage.timed(stage.get()) for _ in range(16))) < 4.5


@on_stage(rate_limit="10000 tokens/day", cost={"actual": {"json": "used"}})
async def test_one_costly_call_does_not_lock_a_quota_for_good(stage):
    stage.script(reply(200, body=b'{"used": 6000}'), reply(200, body=b'{"used": 50}'))
    await stage.post()
    await sleep(121)
    assert [(await stage.post()).status for _ in range(3)] == [200] * 3
