"""`follow`: the proxy polls an operation for a client that cannot."""

import asyncio
from itertools import pairwise

import pytest

from tests.support.simulation.operations import FAILED, MONITOR, RUNNING, SUCCEEDED, accepted, as_json, operation, sent
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import later, on_stage
from tests.support.simulation.wire import raw_client, request_head

ANN = {"Authorization": "Bearer ann"}
BY_STATE = {
    "url": {"json": "poll"},
    "until": {"json": "state", "is": "done"},
    "failed": {"json": "state", "is": "broken"},
    "result": {"json": "file"},
}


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


@on_stage(follow=True, cache="1h")
async def test_polls_go_past_the_cache_and_a_followed_read_ends_no_fresh_reply(stage):
    stage.script(200, MONITOR, RUNNING, SUCCEEDED)
    await stage.get("/prices")
    assert (await stage.get("/report")).body == SUCCEEDED.body
    assert ((await stage.get("/prices")).body, len(stage.requests)) == (b"ok", 4)


@on_stage(follow=True)
async def test_client_that_half_closes_gets_the_result(stage):
    operation(stage, 2)
    end = await raw_client(stage, request_head("POST", 4) + b"bolt")
    await asyncio.sleep(0.001)
    end.transport.write_eof()
    await asyncio.sleep(10)
    assert end.status == 200


@on_stage(follow=True)
async def test_result_that_takes_40_s_to_begin_reaches_its_client(stage):
    stage.script(accepted(), reply(303, {"Location": "/file"}), (40, reply(200, body=b"rows")))
    assert ((await stage.post(timeout=600)).body, sent(stage).count("GET /file")) == (b"rows", 1)


@on_stage(follow=True)
async def test_poll_sends_no_nonce_twice(stage):
    signed = 'OAuth oauth_consumer_key="k", oauth_nonce="n1", oauth_timestamp="1", oauth_signature="s"'
    stage.script(accepted(), 401)
    got = await stage.post(headers={"Authorization": signed})
    assert (got.status, [one.headers.get("authorization") for one in stage.requests].count(signed)) == (202, 1)


@on_stage(follow=True)
async def test_temporary_redirect_of_a_poll_is_not_kept(stage):
    async def answer(request):
        await asyncio.sleep(0.01)
        if request.method == "POST":
            return accepted("/op", "Operation-Location")
        if request.path == "/op":
            return reply(307, {"Location": "/late" if stage.now() > 5 else "/early"})
        return as_json(200, status="Succeeded" if request.path == "/late" else "Running")

    stage.answer = answer
    assert (await stage.post()).status == 200


@on_stage(follow=True)
async def test_head_is_not_followed(stage):
    stage.script(accepted())
    assert ((await stage.call("HEAD")).status, len(stage.requests)) == (202, 1)
