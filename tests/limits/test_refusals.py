"""What a refusal is about, and so which calls it holds."""

from asyncio import create_task, sleep

import pytest

from tests.support.simulation.peers import reply
from tests.support.simulation.stage import later, on_stage, together
from tests.support.simulation.trials import WORDS

AT_ONCE = (200, 0)


def refusing(start, refusal):
    return lambda request: refusal if request.path.startswith(start) else 200


async def pause(stage, *paths, seconds=10):
    stage.script(*[later(seconds)] * len(paths), 200)
    assert [(await stage.post(path)).status for path in paths] == [429] * len(paths)


async def fail_its_tests(stage, path, seconds):
    await pause(stage, *(f"{path}?test={n}" for n in range(4)), seconds=seconds)


@on_stage()
async def test_one_refusal_holds_identical_calls_and_no_other(stage):
    await pause(stage, "/jobs/7")
    others = stage.post("/jobs/8"), stage.post("/jobs/7", body=b"nut"), stage.get("/jobs/7"), stage.post("/jobs/7?a")
    assert await together(map(stage.timed, others)) == [AT_ONCE] * 4
    assert await stage.timed(stage.post("/jobs/7", headers={"Authorization": "b"})) == AT_ONCE
    assert 10 <= (await stage.timed(stage.post("/jobs/7")))[1] < 10.4


@on_stage()
async def test_call_that_its_client_sends_again_is_no_new_evidence(stage):
    await pause(stage, "/items/1", "/items/1", seconds=3)
    assert await stage.timed(stage.post("/items/2")) == AT_ONCE


@pytest.mark.parametrize("refusal", [429, later(3)], ids=["bare", "hinted"])
@on_stage()
async def test_retry_is_no_new_evidence(stage, refusal):
    stage.script(refusing("/items/1", refusal))
    retried = create_task(stage.get("/items/1"))
    await sleep(7)
    assert len(stage.requests) > 2 and await stage.timed(stage.get("/items/2")) == AT_ONCE
    retried.cancel()


@on_stage()
async def test_two_refusals_in_a_row_pause_their_endpoint_and_no_other(stage):
    await pause(stage, "/users/7/jobs", "/users/8/jobs", seconds=3)
    assert await together(map(stage.timed, [stage.get("/users/9/jobs"), stage.post("/users/9")])) == [AT_ONCE] * 2
    await fail_its_tests(stage, "/users/6/jobs", 3)
    assert await stage.timed(stage.post("/users/9/jobs")) == (200, 3)


@pytest.mark.parametrize("reply_takes", [0.01, 5], ids=["quick", "slow"])
@on_stage()
async def test_success_between_two_refusals_keeps_them_apart(stage, reply_takes):
    stage.script(later(3), (reply_takes, 200), later(3), 200)
    await stage.post("/jobs/1")
    between = create_task(stage.post("/jobs/2"))
    await sleep(0.1)
    await stage.post("/jobs/3")
    assert await stage.timed(stage.post("/jobs/4")) == AT_ONCE
    await between


@on_stage(routes=[{"match": "/users/*"}])
async def test_route_is_one_endpoint(stage):
    await pause(stage, "/users/ann", "/users/bob", seconds=3)
    await fail_its_tests(stage, "/users/dan", 3)
    assert await stage.timed(stage.get("/users/cyd")) == (200, 3)


@on_stage()
async def test_success_narrows_a_pause_to_the_endpoints_that_were_refused(stage):
    await pause(stage, "/reports", "/exports", seconds=30)
    assert await together(stage.timed(stage.get(f"/items/{n}")) for n in range(5)) == [AT_ONCE] * 5
    await fail_its_tests(stage, "/reports", 30)
    assert (await stage.post("/reports", body=b"nut")).error == "paused"


@on_stage(rate_limit="100/s")
async def test_one_refusal_pauses_a_whole_limit_that_has_a_rate(stage):
    await pause(stage, "/a", seconds=3)
    await fail_its_tests(stage, "/a", 3)
    assert await stage.timed(stage.get("/b", headers={"Authorization": "other"})) == AT_ONCE
    await pause(stage, "/b", "/c", seconds=3)
    assert await stage.timed(stage.get("/d")) == (200, 3)


@on_stage(rate_limit="100/s", routes=[{"match": "/own", "rate_limit": "100/s"}])
async def test_route_with_its_own_limit_pauses_alone_and_is_held_by_its_host(stage):
    await pause(stage, "/own", seconds=3)
    assert await stage.timed(stage.get("/other")) == AT_ONCE
    await sleep(4)
    await pause(stage, "/other", seconds=7)
    await fail_its_tests(stage, "/other", 7)
    assert await stage.timed(stage.get("/own")) == (200, 7)


@on_stage()
async def test_every_pause_can_be_lifted(stage):
    await pause(stage, "/jobs/1", "/jobs/2", "/other", seconds=15)
    waiting = create_task(stage.timed(stage.post("/jobs/1")))
    await sleep(1)
    stage.parts.lift_pauses()
    assert await waiting == (200, 1)


@on_stage(timeouts={"wait": "300ms"})
async def test_hint_of_a_second_refuses_no_call_since_it_is_rounded_up(stage):
    await pause(stage, "/jobs/1", "/jobs/2", seconds=1)
    assert await stage.timed(stage.post("/jobs/3")) == (200, 0.3)


@on_stage()
async def test_api_that_forbids_a_retry_pauses_nothing(stage):
    stage.script(*[later(9, {"X-Should-Retry": "false"})] * 2, 200)
    assert [await stage.timed(stage.get(f"/{n}")) for n in range(3)] == [(429, 0), (429, 0), AT_ONCE]


@on_stage(timeouts={"wait": 1}, retry={"backoff": {"base": 20}})
async def test_guessed_pause_refuses_no_call(stage):
    stage.script(429, 429, 200)
    await stage.post("/1")
    await stage.post("/2")
    await sleep(0.5)
    assert (await stage.post("/3", headers={"Request-Timeout": 0.7})).status == 200


@on_stage()
async def test_what_is_learned_is_bounded(stage, monkeypatch):
    monkeypatch.setattr("proxy.limits.throttles._MOST_ENTRIES", 100)
    monkeypatch.setattr("proxy.limits.learned._MOST_ENDPOINTS", 10)
    monkeypatch.setattr("proxy.limits.learned._MOST_CALLS", 10)
    stage.script(refusing("/bad", later(3600)))
    for word in WORDS:
        await stage.get(f"/bad/{word}")
        await stage.get(f"/good/{word}")
        await stage.get(f"/bad?api_key={word}")
    learned = stage.parts.gate.throttles["api.test "].learned
    assert (len(learned.endpoints), len(learned.calls)) == (10, 10)
    stage.parts.sweep()
    assert len(stage.parts.gate.throttles) < 25


@on_stage()
async def test_items_that_are_always_refused_do_not_hold_the_healthy_ones_after_them(stage):
    stage.script(refusing("/items/1", 429))
    for n in (10, 11, 12, 13):
        await stage.get(f"/items/{n}", 10)
    assert await stage.timed(stage.get("/items/2")) == AT_ONCE


@on_stage(retry={"backoff": {"base": 30}})
async def test_success_of_a_call_that_could_not_wait_ends_a_guessed_pause(stage):
    stage.script(429, 429, 200)
    await stage.post("/1")
    await stage.post("/2")
    await stage.post("/3", headers={"Request-Timeout": 1})
    assert await stage.timed(stage.post("/4")) == AT_ONCE


@on_stage(rate_limit="100/s", routes=[{"match": "/own", "rate_limit": "100/s"}])
async def test_success_at_a_route_with_its_own_limit_ends_the_pause_of_its_host(stage):
    await pause(stage, "/a", seconds=3600)
    assert [(await stage.get(path)).status for path in ("/own", "/b")] == [200, 200]


@on_stage()
async def test_first_call_into_a_guessed_pause_goes_at_once_and_its_success_ends_it(stage):
    await pause(stage, "/jobs/1", "/jobs/2", seconds=3600)
    assert [await stage.timed(stage.post(f"/jobs/{n}")) for n in range(3, 9)] == [AT_ONCE] * 6
    assert (await stage.post("/jobs/1")).error == "paused"


@on_stage()
async def test_later_tests_of_a_pause_are_ever_fewer(stage):
    stage.script(later(3600))
    for n in range(100):
        await stage.post(f"/jobs/{n}")
    assert [int(seen.path[6:]) - 1 for seen in stage.requests[2:]] == [1, 2, 3, 4, 8, 15, 29, 57]


@pytest.mark.parametrize("path", ["/issues/{n}", "/users/{word}", "/{word}"])
@pytest.mark.parametrize("at_once", [False, True])
@on_stage()
async def test_fifty_calls_into_a_spent_hourly_limit_cost_the_api_ten_at_most(stage, path, at_once):
    stage.script(later(3600))
    calls = [stage.get(path.format(n=n, word=WORDS[n])) for n in range(50)]
    replies = [await call for call in calls[: 2 if at_once else 50]] + await together(calls[2:] if at_once else [])
    assert {one.status for one in replies} == {429} and len(stage.requests) <= 10


@on_stage()
async def test_no_call_is_refused_while_a_test_is_under_way(stage):
    await pause(stage, "/jobs/1", "/jobs/2", seconds=3600)
    stage.script((0.8, 200), 200)
    assert {one.status for one in await together(stage.post(f"/jobs/{n}") for n in range(3, 40))} == {200}


@on_stage(replies=[{"status": 429, "means": "throttled", "scope": "credential"}])
async def test_pause_with_a_scope_is_no_guess_and_is_asked_about_once_a_minute(stage):
    stage.script(*[later(3600)] * 2, 200)
    statuses = []
    for n in range(30):
        statuses.append((await stage.get(f"/issues/{n}")).status)
        await sleep(5)
    assert [round(at / 5) for at in stage.times()[:4]] == [0, 12, 24, 25] and statuses[-3:] == [200] * 3


@on_stage()
async def test_two_endpoints_share_only_the_shorter_of_their_waits(stage):
    stage.script(later(2), later(3600), 200)
    for path in ("/users/ann", "/users/bob"):
        await stage.post(path)
    await pause(stage, *(f"/users/{word}" for word in WORDS[:4]), seconds=2)
    assert await stage.timed(stage.post("/users/dan")) == (200, 2)


@on_stage()
async def test_503_with_a_hint_pauses_but_its_retries_stay_within_the_attempts(stage):
    stage.script(reply(503, {"Retry-After": 2}))
    await stage.post("/jobs/1")
    assert await stage.timed(stage.post("/jobs/1")) == (503, 2)
    stage.requests.clear()
    assert ((await stage.get()).status, len(stage.requests)) == (503, 4)


@on_stage(replies=[{"status": 429, "means": "throttled", "scope": "endpoint"}])
async def test_calls_resume_gradually_and_a_slow_one_holds_nobody(stage):
    await pause(stage, "/jobs/1", seconds=2)
    stage.script((0.1, 200), (30, 200))
    await together(stage.post(f"/jobs/{n}") for n in range(3, 43))
    since = [at - stage.times()[1] for at in stage.times()[1:]]
    assert [sum(at < moment for at in since) for moment in (0.09, 0.11, 1.6)] == [1, 3, 40]


@on_stage(rate_limit={"concurrency": 1}, replies=[{"status": 429, "means": "throttled", "scope": "credential"}])
async def test_new_pause_refuses_at_once_the_waiting_calls_that_cannot_outlast_it(stage):
    stage.script((1, later(60)), 200)
    first = create_task(stage.post("/a"))
    await sleep(0.1)
    assert await together([stage.timed(stage.post()), stage.timed(stage.get())]) == [(429, 0.9), (200, 60.9)]
    await first


@pytest.mark.parametrize("scope", ["call", "endpoint", "credential"])
@on_stage()
async def test_pause_that_begins_while_a_call_connects_holds_it(stage, scope):
    stage.reload(replies=[{"status": 429, "means": "throttled", "scope": scope}])
    stage.connect_takes = 2
    slow = create_task(stage.post("/jobs/3"))
    await sleep(0.1)
    stage.connect_takes = 0.001
    await pause(stage, {"call": "/jobs/3", "endpoint": "/jobs/1", "credential": "/other"}[scope], seconds=7)
    await slow
    assert stage.times()[-1] > 7


@on_stage(rate_limit={"adaptive": False})
async def test_lone_bare_429_holds_nobody_and_a_run_pauses_for_longer_each_time(stage):
    stage.script(429)
    waits = [(await stage.timed(stage.post(f"/{n}")))[1] for n in range(5)]
    assert waits[:2] == [0, 0] and all(
        0.1 * 2**n - 0.05 <= wait <= 0.2 * 2**n + 0.1 for n, wait in enumerate(waits[2:])
    )


@on_stage()
async def test_write_is_held_before_it_is_refused_if_that_lets_its_next_try_fit(stage):
    await pause(stage, "/jobs/1", seconds=25)
    status, seconds = await stage.timed(stage.post("/jobs/1"))
    assert status in (200, 429) and 5 <= seconds <= 20.3
    assert (await stage.post("/jobs/1")).status == 200


@on_stage()
async def test_own_429_carries_the_apis_rate_limit_headers_brought_up_to_date(stage):
    stage.script(reply(429, {"X-RateLimit-Limit": 60, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3000}))
    await stage.get("/a")
    await sleep(20)
    headers = (await stage.get("/a")).headers
    assert len(stage.requests) == 1
    assert [headers[f"x-ratelimit-{name}"] for name in ("limit", "remaining", "reset")] == ["60", "0", "2980"]


@on_stage()
async def test_crowd_at_an_untried_endpoint_waits_out_a_short_pause_of_its_credential(stage):
    stage.script((0.05, lambda _: later(1) if stage.now() < 2.5 else 200))
    for path in ("/a", "/b"):
        await stage.post(path)
    assert {got.status for got in await together(stage.get(f"/{n}") for n in range(40))} == {200}
    assert len(stage.requests) <= 2 + 40 + 3


def attempts_at(stage, path):
    return sum(request.path == path for request in stage.requests)


@pytest.mark.parametrize("refusal", [429, later(1)], ids=["bare", "hinted"])
@on_stage()
async def test_after_one_hopeless_item_the_next_gets_three_attempts(stage, refusal):
    stage.script(lambda request: refusal if request.path in ("/20", "/25") else 200)
    for n in range(30):
        await stage.get(f"/{n}")
    assert (attempts_at(stage, "/20"), attempts_at(stage, "/25")) == (10, 3)


@on_stage()
async def test_real_limit_after_a_hopeless_item_gets_all_attempts_again(stage):
    stage.script(lambda request: 429 if request.path == "/5" or int(request.path[1:]) >= 30 else 200)
    for n in range(35):
        await stage.get(f"/{n}")
    assert attempts_at(stage, "/34") > 3


@on_stage(rate_limit="1/month")
async def test_refusal_says_how_long_the_limit_has_no_room(stage):
    await stage.get()
    assert b" 31 days" in (await stage.get()).body
