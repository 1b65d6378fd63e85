"""Configured limits and the order of waiting calls, on a virtual clock."""

from asyncio import create_task, sleep

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.limits import most_in
from tests.support.simulation.network import simulate
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import ProxiedStage, later, on_stage, playing, together


def outcomes(replies):
    return [one.error or one.status for one in replies]


@pytest.mark.parametrize(("calls", "period"), [(1, 1), (7, 1), (25, 1), (200, 1), (40, 10), (100, 60), (5, 0.1)])
@on_stage()
async def test_rate_is_never_exceeded_and_a_backlog_uses_it(stage, calls, period):
    stage.reload(rate_limit=f"{calls}/{period}s", timeouts={"wait": "1h"})
    await together(stage.get() for _ in range(calls * 8 + 1))
    times = stage.times()
    assert most_in(times, period * 1.01) <= calls and times[-1] - times[0] < 8 * period / 0.95


@on_stage(rate_limit=["100/s", "30/day"])
async def test_quota_is_not_spaced_and_all_rates_hold(stage):
    replies = await together(stage.get() for _ in range(40))
    assert len(stage.requests) == 30 and stage.now() < 0.4
    assert 86_000 < int(max(replies, key=lambda one: one.status).headers["retry-after"]) < 86_403


@on_stage(rate_limit={"rate": "2/s", "burst": 5})
async def test_burst_is_a_token_bucket(stage):
    await together(stage.get() for _ in range(7))
    assert [round(at, 1) for at in stage.times()] == [0] * 5 + [0.5, 1]


@on_stage(rate_limit="1/s", timeouts={"wait": 2.5})
async def test_call_that_cannot_make_it_is_refused_at_once(stage):
    assert sorted(await together(stage.timed(stage.get()) for _ in range(4))) == [
        (200, 0),
        (200, 1),
        (200, 2.1),
        (429, 0),
    ]


@on_stage(rate_limit={"concurrency": 1, "queue": 1})
async def test_call_that_finds_the_queue_full_is_refused_at_once(stage):
    stage.script((1, 200))
    assert sorted(await together(stage.timed(stage.get()) for _ in range(3))) == [(200, 1), (200, 2), (429, 0)]


@on_stage(rate_limit={"concurrency": 1}, timeouts={"wait": 2})
async def test_wait_binds_behind_a_limit_whose_end_is_not_known(stage):
    stage.script((9, 200))
    assert sorted(await together(stage.timed(stage.get()) for _ in range(2))) == [(200, 9), (429, 2)]


@on_stage(rate_limit="1/s")
async def test_cancelled_call_is_not_sent_and_costs_nothing(stage):
    await stage.get()
    await stage.get("/gone", 0.2)
    await stage.get("/last")
    assert [seen.path for seen in stage.requests] == ["/", "/last"] and stage.now() < 1.1


_ROUTES = [
    {"match": "/a"},
    {"match": "/b"},
    {"match": "/high", "priority": "high"},
    {"match": "/low", "priority": "low"},
]


@on_stage(rate_limit="1/s", routes=_ROUTES)
async def test_priority_then_routes_in_turn_then_arrival(stage):
    async def call(n, path):
        await sleep(n / 100)
        await stage.get(f"{path}?{n}", headers={"Authorization": n % 2})

    await together(call(*entry) for entry in enumerate(["/a", "/low", "/a", "/a", "/a", "/b", "/b", "/high"]))
    assert [int(seen.path[-1]) for seen in stage.requests] == [0, 7, 2, 5, 3, 6, 4, 1]


@on_stage(rate_limit={"rate": "10/s", "per": "Key"}, routes=[{"match": "/slow", "rate_limit": "1/min"}])
async def test_limited_route_or_key_holds_up_no_other(stage):
    crowd = together(stage.get(path, headers={"Key": key}) for path, key in [("/slow", "a")] * 2 + [("/", "b")] * 50)
    await sleep(0.2)
    assert [await stage.timed(stage.get(headers={"Key": key})) for key in "ac"] == [(200, 0)] * 2
    await crowd


@on_stage(rate_limit={"concurrency": 1}, routes=[{"match": "/own", "rate_limit": {"concurrency": 1}}])
async def test_route_with_its_own_slots_does_not_starve_the_host(stage):
    stage.script((1, 200))
    crowd = together(stage.get("/own") for _ in range(5))
    await sleep(0.1)
    assert await stage.timed(stage.get()) == (200, 1.9)
    await crowd


@on_stage(routes=[{"match": "/ws", "when": {"Action": action}, "rate_limit": "1/hour"} for action in "ab"])
async def test_routes_that_differ_only_in_a_header_have_limits_of_their_own(stage):
    assert outcomes([await stage.get("/ws", headers={"Action": action}) for action in "aba"]) == [
        200,
        200,
        "rate_limited",
    ]


@pytest.mark.parametrize("rate", ["2/min", "2/hour"])
@on_stage(rate_limit="1/min")
async def test_reload_reaches_waiting_calls_and_forgets_no_spending(stage, rate):
    calls = together(stage.get() for _ in range(2))
    await sleep(1)
    stage.reload(rate_limit=rate)
    await calls
    assert stage.now() < 35 and (await stage.get(timeout=5)).status != 200


@on_stage(rate_limit={"rate": "1/min", "per": "Key"})
async def test_idle_keys_expire_but_not_what_they_have_spent(stage):
    await together(stage.get(headers={"Key": key}) for key in range(100))
    for seconds, kept in ((50, 100), (20, 0)):
        await sleep(seconds)
        assert (len(stage.parts.gate.limits), len(stage.parts.gate.throttles)) == (kept, 0)


@on_stage(rate_limit="2/s")
async def test_calls_that_a_slow_connect_bunched_up_still_keep_the_rate(stage):
    stage.connect_takes = 3
    first = together(stage.get() for _ in range(3))
    await sleep(1.1)
    stage.connect_takes = 1.7
    await together([first, *(stage.get() for _ in range(3))])
    assert most_in(stage.times(), 1) == 2


@on_stage(rate_limit="2/min", timeouts={"wait": 0})
async def test_call_that_found_no_connection_spends_no_rate(stage):
    stage.accepts = False
    await stage.get()
    stage.accepts = True
    assert (await stage.get()).status == 200


_ANSWERS = [reply(), reply(429), later(2), later(500), reply(200, {"RateLimit-Remaining": 1, "RateLimit-Reset": 3})]
_STEPS = st.one_of(
    st.tuples(
        st.just("arrive"),
        st.sampled_from(["/", "/x", "/own", "/high"]),
        st.sampled_from("ab"),
        st.integers(1, 8),
        st.floats(0.1, 30),
    ),
    st.tuples(st.just("answer"), st.sampled_from(_ANSWERS)),
    st.tuples(st.just("pass"), st.floats(0, 2)),
    st.tuples(st.just("reload"), st.integers(1, 20)),
)


@settings(max_examples=60)
@given(st.lists(_STEPS, max_size=40), st.integers(1, 20), st.integers(1, 5))
def test_whatever_happens_no_limit_is_exceeded_no_slot_leaks_and_every_waiter_ends(steps, rate, slots):
    def policy(calls):
        routes = [{"match": "/own", "rate_limit": "2/s"}, {"match": "/high", "priority": "high"}]
        return {"rate_limit": {"rate": [f"{calls}/s", "30/10s"], "concurrency": slots}, "routes": routes}

    async def run():
        async with playing(ProxiedStage(**policy(rate))) as stage:
            calls, rates = [], [rate]
            stage.script((0.3, 200))
            for name, *values in steps:
                if name == "arrive":
                    path, key, count, timeout = values
                    calls += [
                        create_task(stage.get(path, timeout, headers={"Authorization": key})) for _ in range(count)
                    ]
                elif name == "answer":
                    stage.script((0.3, values[0]))
                elif name == "reload":
                    rates += values
                    stage.reload(**policy(values[0]))
                await sleep(values[0] if name == "pass" else 0.002)
            await together(calls)
            await sleep(10)
            gate, times = stage.parts.gate, stage.times()
            assert not any(one.under_way or one.waiting for one in gate.throttles.values())
            assert not any(one.in_flight or one.held for one in gate.limits.values())
            assert most_in(times, 1) <= max(rates) and most_in(times, 10) <= 30 and most_in(times, 0.29) <= slots
            assert most_in([seen.at for seen in stage.requests if seen.path == "/own"], 1) <= 2

    simulate(run())


@on_stage(rate_limit="100/min")
async def test_first_burst_leaves_no_long_gap_at_the_end_of_its_period(stage):
    assert max([(await stage.timed(stage.get()))[1] for _ in range(250)]) < 1.5 and stage.now() < 150


@on_stage(rate_limit="2/s")
async def test_call_that_oversleeps_its_reserved_moment_takes_a_later_one(stage):
    stage.connect_takes = 0.4  # which makes the second call wait in the ledger, until 0.915 s
    calls = together(stage.get() for _ in range(5))
    await sleep(0.91)
    await stage.instances[0].freeze(0.4)
    await calls
    assert most_in(stage.times(), 1) == 2
