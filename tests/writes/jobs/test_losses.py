"""A write that was accepted or answered is never lost, or taken for another."""

import base64
import json
from asyncio import create_task, sleep

import pytest

from tests.support.simulation.disk import FAILS, SUCCEEDS, Fate
from tests.support.simulation.erp import LOOKUP, Erp, as_json, order
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import later, on_stage, together
from tests.support.simulation.wire import raw_client, request_head

pytestmark = pytest.mark.usefixtures("both_engines")

AT_ONCE = {"outbox": {"after": 0}}
BY_NUMBER = {"reference": {"json": "no"}}
ORDERS = {"routes": [{"match": "POST /orders"} | AT_ONCE | BY_NUMBER]}
JSON = {"Content-Type": "application/json"}
HURRIED = {"Request-Timeout": 2}
SOAP_FAULT = b'<s:Envelope xmlns:s="urn:soap"><s:Body><s:Fault>No such customer</s:Fault></s:Body></s:Envelope>'


def methods(stage):
    return [request.method for request in stage.requests]


def login(name):
    return {"Proxy-Authorization": "Basic " + base64.b64encode(f"{name}:hunter2".encode()).decode()}


@on_stage(outbox=True, **BY_NUMBER)
async def test_job_that_a_resend_was_promised_outlives_a_stall_of_the_store(stage):
    erp = Erp(stage, a=(False, later(10)))
    await order(stage, "a")
    await sleep(0.2)
    stage.stall_store(2.5)
    answers = [await order(stage, "b", headers=HURRIED) for _ in "12"]
    await sleep(20)
    assert (answers[1].status, erp.saved, stage.states()) == (202, ["a", "b"], ["delivered"] * 2)


@on_stage(**AT_ONCE, instances=2)
async def test_client_is_not_told_that_nothing_was_sent_while_another_instance_delivers_its_job(stage):
    erp = Erp(stage)
    stage.store.fate_of = lambda writes: Fate(answers_after=5) if writes and not stage.jobs() else SUCCEEDS
    got = await stage.post("/orders", body=b'{"no": "a"}', headers=HURRIED, instance=1)
    await sleep(10)
    assert (got.error, erp.saved) == ("outcome_unknown", ["a"])


@on_stage(**AT_ONCE, instances=2, on_database=True)
async def test_job_of_a_frozen_instance_is_listed_and_its_late_reply_still_counts(stage):
    erp = Erp(stage, a=(True, 201, 2))
    await order(stage, "a")
    await sleep(1)
    frozen = create_task(stage.instances[0].freeze(20))
    await sleep(15)
    assert stage.states() == ["unknown"]
    await frozen
    await sleep(5)
    assert (stage.states(), erp.saved) == (["delivered"], ["a"])


@on_stage(**AT_ONCE)
async def test_job_that_may_be_stored_is_called_unknown_and_its_resend_joins_it(stage):
    erp = Erp(stage)
    await sleep(0.1)
    stage.stall_store(3)
    assert (await order(stage, "a", headers=HURRIED)).error == "outcome_unknown"
    await sleep(10)
    assert erp.saved == ["a"]
    assert ((await order(stage, "a", headers=HURRIED)).status, erp.saved) == (201, ["a"])


@on_stage(outbox={"after": 1})
async def test_attempt_under_way_ends_as_a_job_that_the_store_took_late(stage):
    stage.script((20, 201))
    await sleep(0.1)
    stage.stall_store(15, after=0.5)
    assert (await order(stage, "a")).status == 201
    await sleep(30)
    assert (len(stage.requests), stage.states()) == (1, ["delivered"])


@on_stage(outbox=True)
async def test_job_holds_the_whole_body_or_is_not_accepted(stage):
    stage.script(later(10), 201)
    stage.fill_spool()
    got = await stage.post(body=bytes(20_000))
    await sleep(30)
    sends = 2 if got.status == 202 else 1
    assert got.status in (202, 429) and [len(request.body) for request in stage.requests] == [20_000] * sends


@on_stage(**AT_ONCE)
async def test_same_key_with_another_body_is_another_write(stage):
    erp = Erp(stage)
    for no in "ab":
        await order(stage, no, headers={"Idempotency-Key": "batch-1"})
    await sleep(1)
    assert erp.saved == ["a", "b"]


@on_stage(**ORDERS)
async def test_orders_that_differ_only_by_a_header_are_both_delivered(stage):
    for company in ("DE", "FR"):
        await order(stage, "a", headers={"X-Company": company})
    await sleep(1)
    assert [request.headers["x-company"] for request in stage.requests] == ["DE", "FR"]


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "a"}])
@pytest.mark.parametrize(("deleted", "orders_sent"), [("/orders/a", 2), ("/orders/b", 1), ("/invoices/a", 1)])
@on_stage(**ORDERS)
async def test_order_is_made_again_only_after_its_own_delete(stage, headers, deleted, orders_sent):
    await order(stage, "a", headers=headers)
    await sleep(1)
    await stage.call("DELETE", deleted)
    await order(stage, "a", headers=headers)
    await sleep(1)
    assert methods(stage).count("POST") == orders_sent


@on_stage(**ORDERS)
async def test_job_that_its_delete_went_past_is_not_sent_beside_the_order_made_again(stage):
    stage.accepts = False
    await order(stage, "a")
    await sleep(20)
    stage.accepts = True
    await stage.call("DELETE", "/orders/a")
    await order(stage, "a")
    await sleep(120)
    assert methods(stage) == ["DELETE", "POST"]


@on_stage(**ORDERS)
async def test_account_never_gets_the_reply_to_another_accounts_job(stage):
    stage.script(lambda request: reply(201, body=request.headers["x-username"].encode()))
    for who in ("ann", "bob"):
        headers = {"X-Username": who, "X-Password": f"secret-of-{who}", "Idempotency-Key": "1001"}
        got = await order(stage, "1001", headers=headers)
        await sleep(1)
        assert got.status == 202 and (await stage.get(got.headers["location"])).body == who.encode()


@on_stage(idempotency={"dedupe": "10m"}, headers={"set": {"X-Api-Key": "real"}}, tls={"required": False})
async def test_named_clients_with_one_placeholder_key_get_their_own_replies(stage):
    stage.name_clients({name: {"password": "hunter2"} for name in ("shop", "till")})
    stage.script((0.5, reply(201, body=b"cart of shop")), reply(201, body=b"cart of till"))
    shop, till = (login(name) | {"X-Api-Key": "unused"} for name in ("shop", "till"))
    await stage.post("/carts", timeout=0.2, headers=shop)
    await sleep(1)
    answers = [await stage.post("/carts", headers=who) for who in (till, shop)]
    assert [got.body for got in answers] == [b"cart of till", b"cart of shop"]


@pytest.mark.parametrize(
    "answer",
    [
        as_json({"ok": False}),
        as_json({"success": False}),
        as_json({"error": "no such customer"}),
        as_json({"errors": [{"message": "no such customer"}]}),
        reply(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><html>Down for maintenance</html>"),
        reply(200, {"Content-Type": "text/xml"}, SOAP_FAULT),
        reply(303, {"Location": "/login"}),
        [b'HTTP/1.1 200 -\r\nContent-Length: 13\r\n\r\n{"ok": ', 0.5, b"false}"],
    ],
    ids=["ok", "success", "error", "errors", "html", "soap", "redirect", "in-pieces"],
)
@on_stage(**ORDERS)
async def test_job_whose_reply_is_no_proof_stays_unknown(stage, answer):
    stage.script(answer)
    await order(stage, "a", headers=JSON)
    await sleep(30)
    assert (stage.states(), methods(stage)) == (["unknown"], ["POST"])


@pytest.mark.parametrize(
    "body", [{"ok": True, "error": None, "errors": []}, {"error": 0}, {"order": {"ok": False}}, []]
)
@on_stage(**ORDERS)
async def test_job_whose_reply_holds_no_error_is_delivered(stage, body):
    stage.script(as_json(body))
    await order(stage, "a", headers=JSON)
    await sleep(1)
    assert stage.states() == ["delivered"]


@on_stage(**ORDERS, replies=[{"status": 303, "means": "settled"}])
async def test_rule_can_call_a_redirect_saved(stage):
    stage.script(reply(303, {"Location": "/orders/a"}))
    await order(stage, "a")
    await sleep(1)
    assert stage.states() == ["delivered"]


@on_stage(**LOOKUP)
async def test_record_that_holds_the_number_in_another_field_is_another_order(stage):
    erp = Erp(stage, **{"17": (False, 502)})
    erp.instead_of_lookup = lambda no: as_json({"items": [{"id": 17, "number": "170"}]})
    got = await order(stage, "17")
    listed = [(entry.reference, entry.state) for entry in stage.journal()]
    assert got.status >= 500 and listed == [("17", "unknown")], json.loads(got.body)


async def kill_just_after_a_202(stage, method):
    await sleep(1)
    assert (await stage.call(method, "/lines", body=b"bolt")).status == 202
    stage.kill_and_restart()
    await sleep(1)


@on_stage(**AT_ONCE)
async def test_nameless_write_that_joins_the_job_of_a_killed_process_is_listed(stage):
    await kill_just_after_a_202(stage, "POST")
    await stage.post("/lines", headers={"X-Correlation-ID": "second"})
    await sleep(1)
    (entry,) = (one for one in stage.journal() if one.job is None)
    assert (entry.correlation_id, entry.state.shown, len(stage.jobs())) == ("second", "not_saved", 1)
    assert "send it again" in entry.note


@on_stage(**AT_ONCE)
async def test_such_a_write_is_refused_if_it_cannot_be_listed(stage):
    await kill_just_after_a_202(stage, "POST")
    stage.store.fate_of = lambda writes: FAILS if writes else SUCCEEDS
    assert (await stage.post("/lines")).error == "outbox_failed"


@on_stage(**AT_ONCE)
async def test_such_a_write_is_a_job_of_its_own_if_it_is_repeatable(stage):
    await kill_just_after_a_202(stage, "PUT")
    await stage.call("PUT", "/lines", body=b"bolt")
    await sleep(20)
    assert (stage.states(), stage.journal()) == (["delivered", "delivered"], [])


@pytest.mark.parametrize(("instances", "listed"), [(1, 0), (2, 1)])
def test_join_after_a_stalled_commit_is_listed_if_another_instance_may_have_sent_the_resend(instances, listed):
    @on_stage(**AT_ONCE, instances=instances)
    async def scenario(stage):
        await sleep(3)
        stage.stall_store(3)
        await stage.post("/lines", timeout=1)
        await sleep(10)
        await stage.post("/lines")
        await sleep(1)
        assert (len(stage.requests), len(stage.journal())) == (1, listed)

    scenario()


@on_stage(outbox={"after": 1}, instances=2)
async def test_join_is_not_listed_if_the_clients_departure_was_recorded_at_once(stage):
    await sleep(3)
    stage.script((3, 201))
    await stage.post("/lines", timeout=0.7)
    await sleep(5)
    got = await stage.post("/lines", instance=1)
    await sleep(1)
    assert (got.status, len(stage.requests), stage.journal()) == (201, 1, [])


@on_stage(outbox={"after": 1})
async def test_nameless_resend_does_not_go_past_its_job_in_a_stalled_commit(stage):
    await sleep(3)
    stage.accepts = False
    stage.stall_store(20, after=0.5)
    first = await stage.post("/lines", headers=HURRIED)
    stage.accepts = True
    again = await stage.post("/lines", headers=HURRIED)
    await sleep(60)
    assert (first.error, again.error, len(stage.requests)) == ("outcome_unknown", "outbox_failed", 1)


@on_stage(outbox=True, routes=[{"match": "POST /orders"} | BY_NUMBER], instances=2)
async def test_line_of_an_order_is_not_sent_while_another_instances_job_cannot_be_seen(stage):
    await sleep(3)
    stage.store.fate_of = lambda writes: FAILS
    assert ((await stage.post("/orders/a/lines")).error, stage.requests) == ("outbox_failed", [])
    assert (await stage.post("/comments/a")).status == 200


async def abandon_a_job(stage):
    await sleep(3)
    stage.stall_store(2)
    await stage.post("/lines", timeout=1)
    await sleep(10)


@on_stage(**AT_ONCE)
async def test_of_nameless_writes_that_join_a_job_at_once_all_but_one_are_listed(stage):
    await abandon_a_job(stage)
    await together(stage.post("/lines") for _ in range(4))
    await sleep(1)
    assert (len(stage.requests), len(stage.journal()), len(stage.logged("journal_entry"))) == (1, 3, 3)


@on_stage(**AT_ONCE)
async def test_abandoned_job_takes_and_lists_only_one_write_of_a_client_that_never_waits(stage):
    await abandon_a_job(stage)
    for _ in range(4):
        await stage.post("/lines", timeout=0)
        await sleep(5)
    assert (len(stage.requests), len(stage.journal())) == (4, 1)


@on_stage(**AT_ONCE)
async def test_six_half_closed_clients_have_six_jobs(stage):
    for _ in range(6):
        client = await raw_client(stage, request_head("POST"))
        await sleep(0.0001)
        client.transport.write_eof()
    await sleep(3)
    assert (stage.states(), stage.journal()) == (["delivered"] * 6, [])


async def close_during_a_freeze(stage, paths, **options):
    await sleep(1)
    frozen = create_task(stage.instances[0].freeze(2))
    await together(stage.post(path, timeout=0, **options) for path in paths)
    await frozen
    await sleep(5)
    return [entry for entry in stage.journal() if entry.state.shown == "not_saved"]


@pytest.mark.parametrize("policy", [AT_ONCE, {"outbox": True}, {}], ids=["job", "first try", "no outbox"])
def test_identical_writes_whose_clients_closed_in_a_stall_are_sent_or_listed(policy):
    @on_stage(**policy)
    async def scenario(stage):
        unsent = await close_during_a_freeze(stage, ["/lines"] * 6)
        assert (len(stage.requests), len(unsent)) == (1, 5)

    scenario()


@on_stage()
async def test_such_writes_are_not_listed_if_their_key_shows_them_to_be_resends(stage):
    unsent = await close_during_a_freeze(stage, ["/lines"] * 6, headers={"Idempotency-Key": "a"})
    assert (len(stage.requests), unsent) == (1, [])


@on_stage(rate_limit="1/s")
async def test_write_whose_client_closed_in_a_stall_is_listed_if_it_would_have_to_wait(stage):
    unsent = await close_during_a_freeze(stage, ["/a", "/b", "/c"])
    assert len(stage.requests) == 1 and ["stood still" in entry.note for entry in unsent] == [True, True]


@on_stage(**AT_ONCE)
async def test_write_after_a_kill_is_listed_if_a_resend_had_just_joined_that_job(stage):
    await abandon_a_job(stage)
    await stage.post("/lines")
    stage.kill_and_restart()
    await sleep(1)
    await stage.post("/lines")
    await sleep(1)
    assert len(stage.requests) + len(stage.journal()) == 2
