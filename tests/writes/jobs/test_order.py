"""Order is kept for each record, and one job does not hold up all the others."""

import json
from asyncio import sleep

import pytest

from tests.support.simulation.erp import LOOKUP, Erp, order
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import later, on_stage

pytestmark = pytest.mark.usefixtures("both_engines")

JOBS = {"outbox": {"after": 0}, "routes": [{"match": "POST /orders", "reference": {"json": "no"}}]}
FLAT = {"retry": {"backoff": {"base": 1, "max": 2}}}


def saved(stage):
    return [request.line.rpartition(" ")[0] for request in stage.requests]


def refuse(stage, is_refused, answer=429):
    """Returns the list of what the API takes."""
    taken = []

    def respond(request):
        if is_refused(request):
            return answer
        taken.append(json.loads(request.body)["no"])
        return 201

    stage.script(respond)
    return taken


@on_stage(**JOBS | {"outbox": {"after": 0, "parallel": 4}})
async def test_delete_does_not_pass_its_orders_post_whatever_its_credential(stage):
    stage.script(later(5), 201)
    await order(stage, "a", headers={"Authorization": "old"})
    await sleep(1)
    await stage.call("DELETE", "/orders/a", headers={"Authorization": "new"})
    await sleep(10)
    assert saved(stage) == ["POST /orders", "POST /orders", "DELETE /orders/a"]


@on_stage(**JOBS | {"outbox": {"after": 0, "keep": 60}})
async def test_lines_wait_behind_their_unknown_order_and_do_not_expire_there(stage):
    stage.script(RESET, 201)
    await order(stage, "a")
    await stage.post("/orders/a/lines")
    await order(stage, "b")
    await sleep(600)
    assert (saved(stage), stage.states()) == (["POST /orders"] * 2, ["unknown", "waiting", "delivered"])


@on_stage(outbox=True, routes=JOBS["routes"])
async def test_job_behind_an_unknown_one_makes_no_other_records_write_queue(stage):
    stage.script(later(5), RESET, 201)
    await order(stage, "a")
    await stage.post("/orders/a/lines")
    await sleep(30)
    assert [(await stage.post(path)).status for path in ("/orders/b/lines", "/orders/a/lines")] == [201, 202]


@on_stage(outbox={"after": 0}, routes=[{"match": "POST /orders", **LOOKUP}])
async def test_job_goes_once_a_lookup_has_settled_the_one_before_it(stage):
    erp = Erp(stage, lag=1, a=(True, RESET))
    await order(stage, "a")
    await order(stage, "line", path="/orders/a/lines")
    await sleep(30)
    assert (erp.saved, stage.states()) == (["a", "line"], ["delivered"] * 2)


@on_stage(**JOBS, **FLAT)
async def test_job_that_is_always_refused_steps_aside_after_15_s_and_is_still_tried(stage):
    taken = refuse(stage, lambda request: b"bad" in request.body and stage.now() < 40)
    for no in ("bad", "a", "b", "c"):
        await order(stage, no)
    await sleep(14)
    assert taken == []
    await sleep(6)
    assert taken == ["a", "b", "c"]
    await sleep(25)
    assert taken == ["a", "b", "c", "bad"]


@on_stage(outbox=True, routes=JOBS["routes"], retry=FLAT["retry"] | {"not_processed": [503]})
async def test_job_that_stands_aside_makes_only_its_own_records_writes_queue(stage):
    refuse(stage, lambda request: b"bad" in request.body, 503)
    for no in ("bad", "a"):
        await order(stage, no)
    await sleep(30)
    got = [await order(stage, "b"), await order(stage, "line", path="/orders/bad/lines")]
    assert [one.status for one in got] == [201, 202]


@on_stage(**JOBS, **FLAT)
async def test_job_that_stands_aside_still_does_after_a_kill(stage):
    taken = refuse(stage, lambda request: b"bad" in request.body and stage.now() < 40)
    for no in ("bad", "a"):
        await order(stage, no)
    await sleep(30.5)
    stage.kill_and_restart()
    await order(stage, "b")
    await sleep(15)
    assert taken == ["a", "b", "bad"]


@on_stage(outbox={"after": 0}, **FLAT)
async def test_job_without_a_reference_steps_aside_only_for_one_to_another_url(stage):
    taken = refuse(stage, lambda request: b"bad" in request.body)
    for no, path in (("bad", "/a"), ("same url", "/a"), ("other url", "/b")):
        await order(stage, no, path=path)
    await sleep(50)
    assert taken == ["other url"]


@pytest.mark.parametrize("both_engines", ["sqlite"], indirect=True)  # hundreds of attempts, all with the same SQL
@on_stage(**JOBS, **FLAT)
async def test_order_of_arrival_holds_while_nothing_can_connect(stage):
    erp = Erp(stage)
    stage.accepts = False
    for no in "abcdef":
        await order(stage, no)
    await sleep(300)
    stage.accepts = True
    await sleep(10)
    assert erp.saved == list("abcdef")


@on_stage(**JOBS)
async def test_paused_key_holds_only_its_own_jobs(stage):
    taken = refuse(stage, lambda one: one.headers["authorization"] == "ann" and stage.now() < 600, later(600))
    for no in ("ann 1", "bob 1", "ann 2", "bob 2"):
        await order(stage, no, headers={"Authorization": no.split()[0]})
    await sleep(5)
    assert taken == ["bob 1", "bob 2"]
    await sleep(700)
    assert taken == ["bob 1", "bob 2", "ann 1", "ann 2"]


@pytest.mark.parametrize(("headers", "seconds"), [({}, 600), ({"Retry-After": 7200}, 7200)])
@on_stage(**JOBS, replies=[{"status": 403, "means": "spent"}])
async def test_job_waits_out_a_spent_quota(stage, headers, seconds):
    stage.script(reply(403, headers), 201)
    await order(stage, "a")
    await sleep(seconds + 10)
    assert ([round(at) for at in stage.times()], stage.states()) == ([0, seconds], ["delivered"])


@on_stage(**JOBS, replies=[{"status": 429, "means": "throttled", "not_processed": False}])
async def test_429_that_a_rule_says_may_have_been_processed_is_not_sent_again(stage):
    stage.script(429, 201)
    await order(stage, "a")
    await sleep(60)
    assert (len(stage.requests), stage.states()) == (1, ["unknown"])


@pytest.mark.parametrize(("api_has", "lookups"), [("", 1), ("ab", 3)])
@on_stage(outbox={"after": 0}, **LOOKUP)
async def test_inherited_jobs_are_looked_up_if_the_api_has_the_first(stage, api_has, lookups):
    erp = Erp(stage)
    stage.accepts = False
    for no in "abc":
        await order(stage, no)
    erp.add(*api_has)
    stage.kill_and_restart()
    stage.accepts = True
    await sleep(30)
    assert (erp.saved, len(erp.lookups), stage.states()) == (list("abc"), lookups, ["delivered"] * 3)


@on_stage(**JOBS, headers={"set": {"X-Api-Key": "ann"}}, tls={"required": False})
async def test_job_goes_only_with_the_files_credentials_that_accepted_it(stage):
    stage.accepts = False
    await order(stage, "a")
    for key in ("bob", "ann"):
        await stage.restart_with(**JOBS, headers={"set": {"X-Api-Key": key}}, tls={"required": False})
        stage.accepts = True
        await sleep(30)
    assert [request.headers["x-api-key"] for request in stage.requests] == ["ann"]


@pytest.mark.parametrize(("headers", "sends"), [({}, 1), ({"Idempotency-Key": "k"}, 2)])
@on_stage(outbox={"after": 0}, instances=2, on_database=True)
async def test_job_of_a_frozen_instance_is_sent_by_another_only_under_its_key(stage, headers, sends):
    stage.script((1, 200))
    await stage.call("PUT", headers=headers)
    await sleep(0.6)
    (sender,) = (one for one in stage.instances if one.parts.writes.outbox.is_sending)
    await sender.freeze(30)
    await sleep(5)
    assert (len(stage.requests), stage.states()) == (sends, ["delivered"])
