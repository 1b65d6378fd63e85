"""`follow`: the proxy polls an operation for a client that cannot."""

import asyncio
import json
from itertools import pairwise

import pytest

from tests.support.simulation.peers import RESET, TIMED_OUT, reply
from tests.support.simulation.prices import after
from tests.support.simulation.stage import later, on_stage, together

ANN = {"Authorization": "Bearer ann"}
ORDER = {"body": b'{"no": "7"}', "headers": {"Content-Type": "application/json"}}
ONCE = {"follow": True, "reference": {"json": "no"}, "once": True, "timeouts": {"total": "10s"}}
BY_STATE = {
    "url": {"json": "poll"},
    "until": {"json": "state", "is": "done"},
    "failed": {"json": "state", "is": "broken"},
    "result": {"json": "file"},
}


def as_json(status, headers=None, /, **fields):
    return reply(status, {"Content-Type": "application/json", **(headers or {})}, json.dumps(fields).encode())


def accepted(url="/op", header="Location", **headers):
    return reply(202, {header: url, **headers}, b"")


MONITOR = accepted(header="Operation-Location")
RUNNING, SUCCEEDED, FAILED = (as_json(200, status=word) for word in ("Running", "Succeeded", "Failed"))


def operation(stage, seconds, end=SUCCEEDED):
    """Each write begins one that takes this long."""
    began = []

    async def answer(request):
        await asyncio.sleep(0.01)
        if request.method != "GET":
            began.append(stage.now())
            return accepted(f"/op/{len(began)}", "Operation-Location", **{"Retry-After": 1})
        is_over = stage.now() >= began[int(request.path.rpartition("/")[2]) - 1] + seconds
        return end if is_over else as_json(200, {"Retry-After": 1}, status="Running")

    stage.answer = answer
    return began


def sent(stage):
    return [f"{request.method} {request.path}" for request in stage.requests]


@on_stage(follow=True)
async def test_polls_wait_as_the_api_says_and_carry_the_calls_credentials(stage):
    stage.script(accepted(**{"Retry-After": 7}), reply(202, {"Retry-After": 3}), reply(200, body=b"rows"))
    got = await stage.post("/exports?api_key=k", headers=ANN | {"Idempotency-Key": "i", "Content-Type": "text/csv"})
    assert (got.status, got.body, got.headers["outrigger-followed"]) == (200, b"rows", "true")
    assert [round(second - first) for first, second in pairwise(stage.times())] == [7, 3]
    poll = stage.requests[1]
    assert (poll.path, poll.headers["authorization"]) == ("/op?api_key=k", "Bearer ann")
    assert poll.headers.keys().isdisjoint({"idempotency-key", "content-type", "content-length"})


@on_stage(follow=True, rate_limit="1/5s")
async def test_polls_take_their_turns_at_the_limit(stage):
    stage.script(accepted(), 202, 200)
    await stage.post()
    assert all(second - first >= 5 for first, second in pairwise(stage.times()))


@on_stage(follow=True)
async def test_get_that_names_no_url_is_repeated_and_a_post_is_not(stage):
    stage.script(202, 200, 202)
    assert [(await stage.get("/stats")).status, (await stage.post("/events")).status] == [200, 202]
    assert sent(stage) == ["GET /stats", "GET /stats", "POST /events"]


@on_stage(follow=True)
async def test_201_with_a_location_is_a_final_reply(stage):
    stage.script(reply(201, {"Location": "/orders/7"}))
    assert ((await stage.post()).status, len(stage.requests)) == (201, 1)


@on_stage(follow=True)
async def test_303_leads_to_the_result(stage):
    stage.script(MONITOR, reply(303, {"Location": "file"}), reply(200, body=b"rows"))
    assert ((await stage.post()).body, sent(stage)[-1]) == (b"rows", "GET /file")


@on_stage(follow=BY_STATE)
async def test_selectors_say_where_to_poll_when_to_stop_and_what_to_fetch(stage):
    stage.script(as_json(200, poll="/jobs/7"), as_json(200, state="new"), as_json(200, state="done", file="/f 1"), 200)
    assert (await stage.post()).body == b"ok"
    assert sent(stage) == ["POST /", "GET /jobs/7", "GET /jobs/7", "GET /f%201"]


@pytest.mark.parametrize("fault", [RESET, reply(503), reply(500), later(30)])
@on_stage(follow=True)
async def test_polling_goes_on_through_a_fault(stage, fault):
    stage.script(MONITOR, fault, fault, SUCCEEDED)
    assert ((await stage.post()).status, sent(stage).count("POST /")) == (200, 1)


@pytest.mark.parametrize(
    ("answers", "code", "cause"),
    [
        ([MONITOR, FAILED], "operation_failed", b"Failed"),
        ([MONITOR, as_json(200, status="canceled", error={"message": "Quota"})], "operation_failed", b"Quota"),
        ([as_json(202, MONITOR.headers, status="Failed")], "operation_failed", b"Failed"),
        ([MONITOR, 404], "outcome_unknown", b"404"),
        ([MONITOR, 500], "outcome_unknown", b"500"),
        ([MONITOR, 200], "outcome_unknown", b"no `status`"),
        ([accepted(), reply(302, {"Location": "/op"})], "outcome_unknown", b"loops"),
        ([accepted(), reply(303, {"Location": "/op"})], "outcome_unknown", b"loops"),
        ([accepted("file:///etc/passwd")], "outcome_unknown", b"no http or https URL"),
        ([accepted("http://[bad/")], "outcome_unknown", b"no http or https URL"),
        ([accepted("http://other.test/op")], "outcome_unknown", b"may not call"),
    ],
)
@on_stage(follow=True, clients={"shop": {"addresses": ["127.0.0.1"], "hosts": ["api.test"]}})
async def test_operation_that_does_not_succeed_ends_with_its_cause(stage, answers, code, cause):
    stage.script(*answers)
    got = await stage.post()
    assert (got.status, got.error, cause in got.body, sent(stage).count("POST /")) == (502, code, True, 1)


@pytest.mark.parametrize("url", ["http://other.test/op", "http://api.test:8080/op"])
@on_stage(routes=[{"match": "/", "follow": True, "headers": {"set": {"X-Key": "hunter1"}}}])
async def test_another_origin_gets_no_credential(stage, url):
    stage.script(accepted(url), 200)
    assert (await stage.post("/?token=hunter2", headers={"X-Firma": "hunter3", "Cookie": "s=hunter4"})).status == 200
    assert "hunter" not in stage.requests[1].encoded().decode()


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("op", "/v2/op"),
        ("/status/7", "/status/7"),
        ("http://real.test/v2/op", "/v2/op"),
        ("http://api.test/op", "/v2/op"),
    ],
)
@on_stage(follow=True, upstream="http://real.test/v2")
async def test_poll_goes_where_upstream_leads(stage, url, path):
    stage.script(accepted(url), 200)
    await stage.post("/exports", headers=ANN)
    poll = stage.requests[1]
    assert (poll.path, poll.headers["host"], poll.headers["authorization"]) == (path, "real.test", "Bearer ann")


@on_stage(follow=True)
async def test_long_monitor_is_read_whole(stage):
    stage.script(MONITOR, done := as_json(200, pages="x" * 600_000, status="succeeded"))
    assert (await stage.post()).body == done.body


@on_stage(follow=True, timeouts={"total": "10s"})
async def test_client_gets_the_202_in_time_and_its_copy_joins(stage):
    began = operation(stage, 15)
    assert [await stage.timed(stage.post()) for _ in range(2)] == [(202, 9.5), (200, 5.7)]
    assert len(began) == 1


@on_stage(follow=True)
async def test_copy_joins_after_its_client_hung_up_and_leaves_no_open_entry(stage):
    began = operation(stage, 40)
    assert await stage.post(timeout=30) is TIMED_OUT
    assert ((await stage.post(timeout=30)).body, len(began)) == (SUCCEEDED.body, 1)
    await asyncio.sleep(1)
    assert stage.journal() == []


@pytest.mark.parametrize(("pause", "operations"), [(100, 1), (130, 2)])
@on_stage(follow=True, timeouts={"total": "10s"})
async def test_copy_gets_the_result_for_two_minutes_after_the_end(stage, pause, operations):
    began = operation(stage, 15)
    await stage.post()
    await after(pause, stage.post())
    assert len(began) == operations


@on_stage(follow=True, timeouts={"total": "10s"})
async def test_long_result_is_fetched_again_for_a_copy_that_comes_later(stage):
    stage.script(accepted(**{"Retry-After": 20}), reply(200, body=b"x" * 400_000))
    await stage.post()
    assert (len((await after(30, stage.post())).body), sent(stage).count("POST /")) == (400_000, 1)


@on_stage(follow=True)
async def test_identical_write_of_a_client_that_still_waits_is_a_second_one(stage):
    began = operation(stage, 5)
    await together([stage.post(), after(1, stage.post())])
    assert len(began) == 2


@on_stage(follow=True, timeouts={"total": "10s"})
async def test_only_a_copy_joins(stage):
    began = operation(stage, 100)
    for options in ({}, {"headers": ANN}, {"body": b"nut"}):
        await stage.post(**options)
    assert len(began) == 3


@on_stage(follow=True, timeouts={"total": "10s"})
async def test_different_write_for_its_record_ends_the_joining(stage):
    began = operation(stage, 100)
    for stock in (b"5", b"3", b"5"):
        await stage.call("PUT", "/stock", body=stock)
    assert len(began) == 3


@on_stage(**ONCE)
async def test_under_once_a_copy_follows_the_kept_202_even_after_a_kill(stage):
    began = operation(stage, 15)
    assert (await stage.post(**ORDER)).status == 202
    await asyncio.sleep(1)
    stage.kill_and_restart()
    assert ((await stage.post(**ORDER)).body, len(began)) == (SUCCEEDED.body, 1)


@pytest.mark.parametrize("is_killed", [False, True])
@on_stage(follow=True, timeouts={"total": "10s"}, instances=2)
async def test_copy_joins_from_another_process(stage, is_killed):
    began = operation(stage, 15)
    await stage.post()
    if is_killed:
        stage.kill_and_restart()
    assert ((await stage.post(instance=1)).body, len(began)) == (SUCCEEDED.body, 1)
    await asyncio.sleep(5)
    assert stage.journal() == []


@on_stage(**ONCE)
async def test_write_is_not_saved_while_its_operation_runs_and_is_unknown_after_a_kill(stage):
    operation(stage, 1000)
    await stage.post(**ORDER)
    assert [(one.state, one.is_open) for one in stage.store.records()] == [("under_way", False)]
    stage.kill_and_restart()
    await asyncio.sleep(10)
    assert [(one.state, one.is_open) for one in stage.store.records()] == [("unknown", True)]


@on_stage(follow=True, timeouts={"total": "10s"})
async def test_next_run_does_not_join_an_operation_that_a_kill_left(stage):
    began = operation(stage, 15)
    await stage.post()
    stage.kill_and_restart()
    await after(3600, stage.post())
    assert len(began) == 2


@on_stage(**ONCE)
async def test_namesake_of_a_followed_write_is_a_duplicate(stage):
    began = operation(stage, 100)
    await stage.post(**ORDER)
    assert ((await stage.post(body=ORDER["body"], headers=ANN)).error, len(began)) == ("duplicate", 1)


@on_stage(follow=True)
async def test_learned_timeout_brings_no_early_202(stage):
    operation(stage, 20)
    for number in range(5):
        await stage.post(f"/{number}", timeout=3)
    assert (await stage.post()).body == SUCCEEDED.body


@on_stage(follow=True)
async def test_202_that_names_nothing_is_said_once(stage):
    stage.script(202)
    await together(stage.post() for _ in range(2))
    assert len(stage.logged("nothing_to_follow")) == 1


@on_stage(follow=True)
async def test_read_joins_the_operation_that_its_client_left(stage):
    stage.script(accepted(**{"Retry-After": 40}), 200)
    await stage.get("/report", timeout=30)
    assert ((await stage.get("/report")).status, sent(stage)) == (200, ["GET /report", "GET /op"])


@on_stage(**ONCE)
async def test_under_once_a_late_copy_gets_the_result_with_no_poll(stage):
    operation(stage, 15)
    await stage.post(**ORDER)
    await asyncio.sleep(600)
    polls = len(stage.requests)
    assert ((await stage.post(**ORDER)).body, len(stage.requests)) == (SUCCEEDED.body, polls)


@pytest.mark.parametrize("seconds", [5, 15], ids=["its client waits", "its client has the 202"])
@pytest.mark.parametrize(("end", "state"), [(SUCCEEDED, "saved"), (FAILED, "not_saved"), (404, "unknown")])
@on_stage(**ONCE)
async def test_entry_ends_as_its_operation_does(stage, seconds, end, state):
    operation(stage, seconds, end)
    await stage.post(**ORDER)
    await asyncio.sleep(20)
    assert [(one.state, one.is_open) for one in stage.store.records()] == [(state, state != "saved")]


@pytest.mark.parametrize(("end", "state"), [(SUCCEEDED, "delivered"), (FAILED, "rejected"), (404, "unknown")])
@pytest.mark.parametrize("after_seconds", [0, 3])
@on_stage(follow=True)
async def test_job_ends_as_its_operation_does_and_a_kill_resends_nothing(stage, after_seconds, end, state):
    stage.reload(follow=True, outbox={"after": after_seconds})
    began = operation(stage, 60, end)
    assert "outrigger-job" in (await stage.post(headers={"Idempotency-Key": "which would allow a resend"})).headers
    await asyncio.sleep(10)
    stage.kill_and_restart()
    await asyncio.sleep(30)
    assert stage.states() == ["sending"]
    await asyncio.sleep(40)
    assert (stage.states(), len(began)) == ([state], 1)


@on_stage(follow=True, outbox={"after": "10s"})
async def test_with_an_outbox_a_quick_operation_still_reaches_its_client(stage):
    operation(stage, 3)
    assert ((await stage.post()).body, stage.jobs()) == (SUCCEEDED.body, [])


@on_stage(follow=True, outbox={"after": 0}, reference={"json": "no"})
async def test_job_that_is_polled_holds_up_only_its_own_record(stage):
    began = operation(stage, 60)
    for body in (b'{"no": 1}', b'{"no": 1, "v": 2}', b'{"no": 2}'):
        await stage.post(body=body)
    await asyncio.sleep(200)
    writes = [request.body for request in stage.requests if request.method == "POST"]
    assert (writes[1:], began[1] < 5, began[2] > 60) == ([b'{"no": 2}', b'{"no": 1, "v": 2}'], True, True)


@on_stage(follow=True, outbox={"after": 0, "keep": "5min"})
async def test_job_whose_operation_never_ends_reaches_a_person(stage):
    began = operation(stage, 10**6)
    await stage.post()
    await asyncio.sleep(320)
    assert (stage.states(), len(began)) == (["unknown"], 1)


@pytest.mark.parametrize(("end", "status"), [(SUCCEEDED, 200), (FAILED, 502)])
@on_stage(follow=True, outbox={"after": 0})
async def test_status_url_of_a_job_gives_the_end_of_its_operation(stage, end, status):
    operation(stage, 10, end)
    url = (await stage.post()).headers["location"]
    assert [(await after(pause, stage.get(url))).status for pause in (5, 15)] == [202, status]


@on_stage(follow=True, cache="1h")
async def test_polls_go_past_the_cache_and_a_followed_read_ends_no_fresh_reply(stage):
    stage.script(200, MONITOR, RUNNING, SUCCEEDED)
    await stage.get("/prices")
    assert (await stage.get("/report")).body == SUCCEEDED.body
    assert ((await stage.get("/prices")).body, len(stage.requests)) == (b"ok", 4)
