"""`follow`: which calls join an operation, and how its write or job ends."""

import asyncio
import json

import pytest

from tests.support.simulation.erp import LOOKUP, order
from tests.support.simulation.operations import FAILED, SUCCEEDED, accepted, as_json, operation, sent
from tests.support.simulation.peers import CLOSE, TIMED_OUT, reply
from tests.support.simulation.prices import after
from tests.support.simulation.stage import later, on_stage, together
from tests.support.simulation.wire import raw_client, request_head

ANN = {"Authorization": "Bearer ann"}
ORDER = {"body": b'{"no": "7"}', "headers": {"Content-Type": "application/json"}}
ONCE = {"follow": True, "reference": {"json": "no"}, "once": True, "timeouts": {"total": "10s"}}
TEN = {"timeouts": {"total": "10s"}}
HALF = b"x" * 400_000  # of a result that is too long to be kept
FIRST_HALF = b"HTTP/1.1 200 -\r\nContent-Length: 800000\r\n\r\n" + HALF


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


@on_stage(follow=True)
async def test_copy_takes_up_the_polling_after_a_kill_that_met_its_client_waiting(stage):
    began = operation(stage, 15)
    first = asyncio.ensure_future(stage.post())
    await asyncio.sleep(5)
    stage.kill_and_restart()
    await first
    assert ((await stage.post()).body, len(began)) == (SUCCEEDED.body, 1)


@pytest.mark.parametrize("killed_after", [5, 900])
@on_stage(follow=True, **TEN)
async def test_copies_join_for_as_long_as_the_polling_goes_on_whenever_a_kill_comes(stage, killed_after):
    began = operation(stage, 10**6)
    asyncio.get_running_loop().call_later(killed_after, stage.kill_and_restart)
    for _ in range(10):
        await stage.post()
        await asyncio.sleep(100)
    assert len(began) == 1


@on_stage(follow=True, headers={"set": {"X-Api-Key": "ann"}}, instances=2, **TEN)
async def test_copy_under_another_key_starts_no_second_operation(stage):
    began = operation(stage, 100)
    await stage.post(timeout=5)
    await stage.restart_with(follow=True, headers={"set": {"X-Api-Key": "bob"}}, instance=1, **TEN)
    assert ((await stage.post(instance=1)).error, len(began)) == ("outcome_unknown", 1)


@pytest.mark.parametrize("instance", [0, 1])
@pytest.mark.parametrize("pause", [0.3, 20])
@on_stage(follow=True, instances=2)
async def test_client_that_gives_up_within_a_long_result_gets_it_by_its_resend(stage, pause, instance):
    stage.script(accepted(), [FIRST_HALF, 8, HALF], reply(200, body=2 * HALF))
    assert await stage.post(timeout=3) is TIMED_OUT
    got = await after(pause, stage.post(instance=instance))
    assert (got.status, len(got.body), sent(stage).count("POST /")) == (200, 800_000, 1)


@on_stage(follow=True)
async def test_client_that_keeps_giving_up_within_a_long_result_starts_one_operation(stage):
    stage.script(accepted(), [FIRST_HALF, 40, HALF])
    for _ in range(7):
        await stage.post(timeout=30)
    assert sent(stage).count("POST /") == 1


@on_stage(follow=True)
async def test_result_that_the_api_breaks_off_is_fetched_again(stage):
    stage.script(accepted(), FIRST_HALF, reply(200, body=2 * HALF))
    await stage.post()
    assert ((await after(1, stage.post())).status, sent(stage).count("POST /")) == (200, 1)


@on_stage(**ONCE)
async def test_under_once_a_copy_is_a_duplicate_once_its_long_result_is_gone(stage):
    stage.script(accepted(), reply(200, body=HALF), 404)
    await stage.post(**ORDER)
    assert (await after(3600, stage.post(**ORDER))).error == "duplicate"


@on_stage(follow=True)
async def test_same_write_after_a_result_and_a_kill_is_a_new_one(stage):
    began = operation(stage, 5)
    await stage.post()
    await asyncio.sleep(0.005)
    stage.kill_and_restart()
    await after(300, stage.post())
    assert len(began) == 2


@on_stage(follow=True)
async def test_it_is_listed_if_a_stalled_store_hid_that_result(stage):
    operation(stage, 5)
    stage.stall_store(30, after=2)
    await stage.post()
    await asyncio.sleep(10)
    stage.kill_and_restart()
    await after(300, stage.post())
    await asyncio.sleep(5)
    assert [one.state for one in stage.store.records() if one.is_open] == ["not_saved"]


@on_stage(follow=True)
async def test_put_whose_client_may_have_had_its_result_is_sent_again(stage):
    stage.script(accepted(**{"Retry-After": 5}), 200)
    first = asyncio.ensure_future(stage.call("PUT", "/stock", body=b"5"))
    await asyncio.sleep(2)
    stage.kill_and_restart()
    await first
    await after(300, stage.call("PUT", "/stock", body=b"5"))
    assert sent(stage).count("PUT /stock") == 2


@on_stage(follow=True, headers={"set": {"X-Api-Key": "old"}})
async def test_polls_get_the_key_that_a_reload_brings(stage):
    operation(stage, 10)
    first = asyncio.ensure_future(stage.post())
    await asyncio.sleep(5)
    stage.reload(follow=True, headers={"set": {"X-Api-Key": "new"}})
    await first
    assert stage.requests[-1].headers["x-api-key"] == "new"


@on_stage(follow=True, login={"url": "/session", "token": {"json": "id"}})
async def test_polls_go_on_through_an_outage_of_the_login(stage):
    async def answer(request):
        await asyncio.sleep(0.01)
        session = "first" if stage.now() < 5 else "second"
        if request.path == "/session":
            return reply(503) if 5 < stage.now() < 25 else as_json(200, id=session)
        if request.headers["authorization"] != f"Bearer {session}":
            return reply(401)
        return SUCCEEDED if stage.now() > 10 else accepted(**{"Retry-After": 1})

    stage.answer = answer
    assert (await stage.post()).body == SUCCEEDED.body


@on_stage(routes=[{"match": "POST /", "follow": True}, {"match": "GET /rates", "cache": {"fresh": "1h"}}])
async def test_kept_replies_end_with_the_operation_and_not_with_each_poll(stage):
    async def answer(request):
        await asyncio.sleep(0.01)
        return SUCCEEDED if request.path == "/rates" or stage.now() > 20 else accepted(**{"Retry-After": 1})

    stage.answer = answer
    await together([stage.post(), *(after(pause, stage.get("/rates")) for pause in (2, 10))])
    assert sent(stage).count("GET /rates") == 1
    await stage.get("/rates")
    assert sent(stage).count("GET /rates") == 2


@on_stage(routes=[{"match": "GET /**", "follow": True}, {"match": "POST /", "outbox": {"after": 0}}], **TEN)
async def test_read_does_not_join_an_operation_from_before_a_job_was_delivered(stage):
    async def answer(request):
        await asyncio.sleep(0.01)
        return accepted() if request.method == "GET" else reply(201) if stage.now() > 20 else later(25)

    stage.answer = answer
    await stage.post()
    await after(1, stage.get("/report"))
    await after(40, stage.get("/report"))
    assert (stage.states(), sent(stage).count("GET /report")) == (["delivered"], 2)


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


class SlowOrders:
    """An order shows once its operation has ended. A direct one, the control, shows within `lookup.after`."""

    def __init__(self, stage, seconds):
        self.stage, self.seconds, self.began, self.poll_fault = stage, seconds, [], None
        stage.answer = self.answer

    def is_over(self, no):
        return no == "C1" or any(one == no and self.stage.now() >= at + self.seconds for one, at in self.began)

    async def answer(self, request):
        await asyncio.sleep(0.01)
        if request.method == "POST":
            if (no := json.loads(request.body)["no"]) == "C1":
                return as_json(201, no=no)
            self.began.append((no, self.stage.now()))
            return accepted(f"/op/{no}", "Operation-Location", **{"Retry-After": 1})
        if request.path.startswith("/op/"):
            is_over = self.is_over(request.path.removeprefix("/op/"))
            return self.poll_fault or as_json(200, {"Retry-After": 1}, status="Succeeded" if is_over else "Running")
        no = request.path.partition("no=")[2]
        return as_json(200, items=[{"no": no}] * self.is_over(no))


@on_stage(follow=True, once=True, outbox={"after": 0}, **LOOKUP)
async def test_job_that_cannot_be_polled_is_not_resent_by_a_lookup(stage):
    api = SlowOrders(stage, 60)
    await order(stage, "C1")
    await asyncio.sleep(5)
    api.poll_fault = reply(404)
    await order(stage, "A7")
    await asyncio.sleep(120)
    assert len(api.began) == 1


@pytest.mark.parametrize("cause", ["kill", "500s"])
@on_stage(follow=True, once=True, **LOOKUP)
async def test_under_once_a_lookup_does_not_free_a_write_that_the_api_accepted(stage, cause):
    api = SlowOrders(stage, 60)
    await order(stage, "C1")
    api.poll_fault = reply(500) if cause == "500s" else None
    first = asyncio.ensure_future(order(stage, "A7"))
    if cause == "kill":
        await asyncio.sleep(5)
        stage.kill_and_restart()
    await first
    api.poll_fault = None
    await after(5, order(stage, "A7", timeout=200))
    assert len(api.began) == 1


@on_stage(follow=True)
async def test_resend_after_the_proxys_own_502_starts_no_second_operation(stage):
    """Directly, this client has its 202 and sends nothing more."""
    began = operation(stage, 0, reply(500))
    assert (await stage.post()).error == "outcome_unknown"
    await after(1, stage.post())
    assert len(began) == 1


@pytest.mark.parametrize("closes_after", [0, 0.03], ids=["before the 202", "after the 202"])
@pytest.mark.parametrize("seconds", [5, 500])
@on_stage(follow=True)
async def test_client_that_closes_at_once_means_each_of_its_writes(stage, seconds, closes_after):
    began = operation(stage, seconds)
    for _ in range(2):
        await raw_client(stage, request_head("POST", 4) + b"bolt", closes_after, CLOSE)
        await asyncio.sleep(60)
    assert len(began) == 2


@on_stage(follow=True, **TEN)
async def test_5_3_5_when_the_3_passes_while_the_first_client_still_waits(stage):
    stage.answer = lambda request: asyncio.sleep(0.01, reply(200) if request.body == b"3" else accepted())
    await together([stage.call("PUT", "/stock", body=b"5"), after(2, stage.call("PUT", "/stock", body=b"3"))])
    await stage.call("PUT", "/stock", body=b"5")
    assert [one.body for one in stage.requests if one.method == "PUT"] == [b"5", b"3", b"5"]


@on_stage(follow=True, headers={"set": {"X-Api-Key": "ann"}}, **TEN)
async def test_read_under_another_accounts_key_does_not_get_the_first_ones_result(stage):
    stage.script(
        accepted(**{"Retry-After": 20}), lambda request: reply(200, body=request.headers["x-api-key"].encode())
    )
    await stage.get()
    stage.reload(follow=True, headers={"set": {"X-Api-Key": "bob"}}, **TEN)
    assert (await after(20, stage.get())).body == b"bob"


@on_stage(follow=True, cache=True, **TEN)
async def test_followed_read_sees_its_clients_own_write(stage):
    version, reports = [1], []

    async def answer(request):
        await asyncio.sleep(0.01)
        if request.method == "POST":
            version[0] += 1
            return reply(201)
        if request.path == "/report":
            reports.append(version[0])
            return accepted(f"/op/{len(reports) - 1}", **{"Retry-After": 12 if len(reports) == 1 else 1})
        return reply(200, body=b"v%d" % reports[int(request.path[4:])])

    stage.answer = answer
    assert (await stage.get("/report")).status == 202
    await after(30, stage.post("/prices"))
    assert (await stage.get("/report")).body == b"v2"


@pytest.mark.parametrize("where", ["after a restart", "at another instance"])
@on_stage(follow=True, instances=2)
async def test_try_after_two_minutes_of_hang_ups_starts_no_second_operation(stage, where):
    began = operation(stage, 400)
    for _ in range(9):
        assert await stage.post(timeout=30, headers={"User-Agent": "v1"}) is not None
    if where == "after a restart":
        stage.kill_and_restart()
    await stage.post(timeout=30, headers={"User-Agent": "v1"}, instance=int(where == "at another instance"))
    assert len(began) == 1


@on_stage(follow=True, outbox={"after": 0})
async def test_job_whose_202_breaks_off_is_not_delivered(stage):
    stage.script(b"HTTP/1.1 202 -\r\nOperation-Location: /op\r\nContent-Length: 20\r\n\r\n{", FAILED)
    await stage.post()
    await asyncio.sleep(60)
    assert stage.states() in (["rejected"], ["unknown"])


@on_stage(follow=True, outbox={"after": 0})
async def test_job_whose_monitor_says_succeeded_is_delivered_though_its_result_is_gone(stage):
    stage.script(accepted("/op", "Operation-Location", Location="/gone"), SUCCEEDED, 404)
    await stage.post()
    await asyncio.sleep(30)
    assert stage.states() == ["delivered"]
