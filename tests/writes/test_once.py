"""Under `once`, a reference is saved at most once."""

import json
from asyncio import create_task, sleep

import pytest

from proxy.failure import StartError
from proxy.writes.under_way import OwnRun
from tests.support.simulation.disk import FAILS, IN_DOUBT, SUCCEEDS, Fate
from tests.support.simulation.erp import LOOKUP, Erp, as_json, order
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import host_with, later, on_stage, together

pytestmark = pytest.mark.usefixtures("both_engines")

ONCE = {"reference": {"json": "no"}, "once": True}
LOOKED_UP = LOOKUP | {"once": True}
DAY = 86_400
RULES = [{"status": 409, "means": "settled"}, {"status": 200, "when": {"json": "refused"}, "means": "final"}]
NAMESAKES = [{"sent_at": 2}, {"headers": {"Authorization": "new"}}, {"source": "10.0.0.2"}, {"path": "/orders/?a=1"}]


def listed(stage):
    return [(entry.reference, entry.state.shown) for entry in stage.journal()]


@on_stage(**ONCE)
async def test_copy_of_a_saved_write_gets_its_reply_even_after_a_kill(stage):
    erp = Erp(stage)
    first = await order(stage, "a")
    await sleep(1)
    stage.kill_and_restart()
    again = await order(stage, "a")
    assert (again.status, again.body, again.headers["outrigger-replayed"], erp.saved) == (
        201,
        first.body,
        "true",
        ["a"],
    )


@pytest.mark.parametrize("difference", NAMESAKES, ids=str)
@on_stage(**ONCE)
async def test_namesake_of_a_saved_write_is_refused_for_good(stage, difference):
    erp = Erp(stage)
    await order(stage, "a")
    got = await order(stage, "a", **difference)
    assert (got.status, got.error, got.headers["x-should-retry"], erp.saved) == (409, "duplicate", "false", ["a"])


@pytest.mark.parametrize("instances", [1, 2])
@on_stage(**ONCE, instances=2)
async def test_of_writes_that_come_at_once_one_is_sent_and_the_others_wait_for_it(stage, instances):
    erp = Erp(stage, a=(True, 201, 3))
    body = b'{"no": "a"}'
    got = await together(stage.post("/orders", body=body, instance=n % instances) for n in range(6))
    assert ([one.status for one in got], erp.saved) == ([201] * 6, ["a"])


@on_stage(**ONCE)
async def test_write_that_waited_for_a_refused_one_is_sent(stage):
    erp = Erp(stage, a=(False, 422, 1))
    got = await together(order(stage, "a", sent_at=n) for n in range(3))
    assert (sorted(one.status for one in got), erp.saved) == ([201, 409, 422], ["a"])


@on_stage(**ONCE, rate_limit="1/s")
async def test_write_whose_reference_is_taken_while_it_waits_for_a_limit_is_not_sent(stage):
    erp = Erp(stage)
    await order(stage, "x")
    got = await together(order(stage, "a", sent_at=n) for n in range(2))
    assert (sorted(one.status for one in got), erp.saved) == ([201, 409], ["x", "a"])


@pytest.mark.parametrize(
    "answer",
    [RESET, 500, 503, 303, as_json({"ok": False}), reply(200, {"Content-Type": "text/html"}, b"<html>Maintenance")],
    ids=["reset", "500", "503", "303", "an error in a 200", "a page"],
)
@on_stage(**ONCE)
async def test_after_this_answer_neither_copy_nor_namesake_is_sent(stage, answer):
    erp = Erp(stage, a=(True, answer))
    await order(stage, "a")
    errors = [(await order(stage, "a", **difference)).error for difference in ({}, *NAMESAKES)]
    assert (set(errors), erp.posts, listed(stage)) == ({"outcome_unknown"}, ["a"], [("a", "unknown")])


@pytest.mark.parametrize(("status", "line"), [(303, b"means: settled"), (503, b"not_processed: [503]")])
@on_stage(**ONCE)
async def test_refusal_names_the_line_that_would_decide_the_first(stage, status, line):
    stage.script(status)
    assert (await order(stage, "a")).status == status
    assert line in (await order(stage, "a")).body


@pytest.mark.parametrize("answer", [422, 401, 307, as_json({"refused": 1})], ids=str)
@on_stage(**ONCE, replies=RULES)
async def test_write_that_was_not_saved_is_listed_until_it_is_sent_again(stage, answer):
    erp = Erp(stage, a=[(False, answer)] * 2)
    for _ in range(2):
        await order(stage, "a")
        await sleep(1)
        assert listed(stage) == [("a", "not_saved")]
    await order(stage, "a", sent_at=2)
    await sleep(1)
    assert (erp.saved, listed(stage)) == (["a"], [])


@on_stage(**ONCE)
async def test_write_that_never_reached_the_api_is_listed(stage):
    stage.accepts = False
    await order(stage, "a")
    await sleep(1)
    assert listed(stage) == [("a", "not_saved")]


@on_stage(**ONCE, replies=RULES)
async def test_rule_can_call_a_conflict_saved(stage):
    stage.script(409, 201)
    await order(stage, "a")
    assert (await order(stage, "a", sent_at=2)).error == "duplicate"


@on_stage(**ONCE)
async def test_write_whose_client_left_is_saved_and_its_copy_gets_the_reply(stage):
    erp = Erp(stage, a=(True, as_json({"id": 7}, 201), 5))
    await order(stage, "a", timeout=1)
    assert (json.loads((await order(stage, "a")).body), erp.saved) == ({"id": 7}, ["a"])
    await sleep(1)
    assert listed(stage) == []


@on_stage(**ONCE)
async def test_kill_leaves_the_reference_taken(stage):
    erp = Erp(stage, a=(True, 201, 5))
    first = create_task(order(stage, "a"))
    await sleep(1)
    stage.kill_and_restart()
    await first
    assert ((await order(stage, "a", sent_at=2)).error, erp.posts) == ("outcome_unknown", ["a"])


@on_stage(**ONCE)
async def test_entry_is_stored_before_the_first_byte_leaves(stage):
    stage.script((0, lambda _: reply(201, body=stage.journal()[0].state.encode())))
    assert (await order(stage, "a")).body == b"under_way"


@pytest.mark.parametrize("fault", ["fails", "stalls"])
@on_stage(**ONCE)
async def test_write_that_cannot_be_recorded_is_not_sent_and_may_come_again(stage, fault):
    erp = Erp(stage)
    stage.database.failing = fault == "fails"
    stage.stall_store(15 if fault == "stalls" else 0)
    assert ((await order(stage, "a")).error, erp.posts) == ("journal_failed", [])
    stage.database.failing = False
    await sleep(20)
    assert ((await order(stage, "a")).status, erp.saved) == (201, ["a"])


@on_stage(**ONCE)
async def test_copy_gets_duplicate_once_the_reply_is_gone(stage):
    erp = Erp(stage)
    await order(stage, "a")
    await sleep(DAY * 1.5)
    assert ((await order(stage, "a")).error, erp.saved) == ("duplicate", ["a"])


@on_stage(**ONCE)
async def test_copy_gets_duplicate_if_the_reply_was_too_large_to_keep(stage):
    stage.script(reply(201, body=bytes(300_000)))
    await order(stage, "a")
    assert (await order(stage, "a")).error == "duplicate"


@on_stage(routes=[{"match": "POST /orders", **ONCE}])
async def test_copy_gets_duplicate_after_a_delete_of_the_record(stage):
    stage.script(201, 204)
    await order(stage, "a")
    await stage.call("DELETE", "/orders/a")
    assert ((await order(stage, "a")).error, len(stage.requests)) == ("duplicate", 2)


@on_stage(routes=[{"match": "POST /orders", **ONCE}])
async def test_delete_is_not_sent_unless_the_journal_has_taken_it(stage):
    await order(stage, "a")
    await sleep(1)
    stage.store.fate_of = lambda writes: FAILS if writes else SUCCEEDS
    assert ((await stage.call("DELETE", "/orders/a")).error, len(stage.requests)) == ("journal_failed", 1)


@on_stage(routes=[{"match": "POST /orders", **ONCE}])
async def test_delete_of_anything_else_goes_on_while_the_journal_fails(stage):
    stage.store.fate_of = lambda writes: FAILS
    assert (await stage.call("DELETE", "/sessions/a")).status == 200


@on_stage(**ONCE, headers={"set": {"X-Api-Key": "ann"}}, tls={"required": False})
async def test_reply_is_not_given_under_another_accounts_key(stage):
    await order(stage, "a")
    await sleep(1)
    await stage.restart_with(**ONCE, headers={"set": {"X-Api-Key": "bob"}}, tls={"required": False})
    assert (await order(stage, "a")).error == "duplicate"


@on_stage(**ONCE | {"once": "1h"})
async def test_reference_is_free_again_after_its_time(stage):
    erp = Erp(stage)
    for seconds in (3500, 200, 0):
        await order(stage, "a", at=seconds)
        await sleep(seconds)
    assert erp.saved == ["a", "a"]


@on_stage(reference=[{"json": "no"}, {"header": "X-Account"}], once=True)
async def test_number_that_is_unique_only_within_its_account(stage):
    got = [await order(stage, "a", headers={"X-Account": who}, n=n) for n, who in enumerate(("ann", "bob", "ann"))]
    assert [one.status for one in got] == [200, 200, 409]


@on_stage(**ONCE, idempotency={"ignore": ["sent_at"]})
async def test_copy_may_differ_in_an_ignored_field(stage):
    erp = Erp(stage)
    assert ([(await order(stage, "a", sent_at=n)).status for n in (1, 2)], erp.saved) == ([201, 201], ["a"])


@pytest.mark.parametrize("size", [10, 3 << 20])
@on_stage(reference={"form": "no"}, once=True)
async def test_upload_with_a_new_boundary_is_a_copy(stage, size):
    for boundary in "ab":
        parts = [f'name="scan"; filename="a.pdf"\r\n\r\n{"x" * size}', 'name="no"\r\n\r\n17']
        body = "".join(f"--{boundary}\r\nContent-Disposition: form-data; {part}\r\n" for part in parts)
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        assert (await stage.post(headers=headers, body=f"{body}--{boundary}--".encode())).status == 200
    assert len(stage.requests) == 1


@on_stage(**ONCE)
async def test_write_without_a_reference_is_guarded_as_by_dedupe_and_reported_once(stage):
    stage.script(RESET, 201)
    assert [(await stage.post(body=body)).status for body in (b"a", b"a", b"b")] == [502, 502, 201]
    assert (len(stage.requests), len(stage.logged("reference_missing"))) == (2, 1)


@pytest.mark.parametrize(("settings", "sends"), [({}, 1), ({"header": "Idempotency-Key"}, 2), ({"generate": True}, 2)])
@on_stage()
async def test_write_in_doubt_is_resent_under_its_key_only_if_the_file_says_that_keys_work(stage, settings, sends):
    stage.reload(**ONCE, idempotency=settings)
    stage.script(RESET, 201)
    for _ in range(2):
        await order(stage, "a", headers={"Idempotency-Key": "k"})
    assert len(stage.requests) == sends


@on_stage(**ONCE, idempotency={"generate": True, "lifetime": 10}, retry=False)
async def test_copy_is_not_resent_under_a_key_that_has_expired(stage):
    stage.script(RESET, 201)
    await order(stage, "a")
    await sleep(11)
    assert ((await order(stage, "a")).error, len(stage.requests)) == ("outcome_unknown", 1)


@on_stage(**ONCE)
async def test_put_in_doubt_is_not_sent_again(stage):
    stage.script(RESET, 201)
    assert ((await order(stage, "a", method="PUT")).error, len(stage.requests)) == ("outcome_unknown", 1)


@pytest.mark.parametrize(("was_saved", "status"), [(True, 409), (False, 201)])
@on_stage(**LOOKED_UP)
async def test_namesake_after_a_new_login_has_the_first_looked_up_with_its_own_token(stage, was_saved, status):
    erp = Erp(stage, b=(was_saved, RESET))
    await order(stage, "a", headers={"Authorization": "old"})
    erp.instead_of_lookup = lambda no: stage.requests[-1].headers["authorization"] == "old" and reply(401)
    await order(stage, "b", headers={"Authorization": "old"})
    got = await order(stage, "b", headers={"Authorization": "new"})
    assert (got.status, erp.saved) == (status, ["a", "b"])


@on_stage(**LOOKED_UP)
async def test_copy_gets_the_record_that_a_lookup_found(stage):
    erp = Erp(stage, a=(True, RESET))
    bodies = [json.loads((await order(stage, "a")).body) for _ in range(2)]
    assert (bodies, erp.saved) == ([{"no": "a"}] * 2, ["a"])


@on_stage(**ONCE, outbox=True)
async def test_copy_joins_a_waiting_job_and_a_namesake_is_refused(stage):
    erp = Erp(stage, a=(False, later(60)))
    got = [await order(stage, "a", **difference) for difference in ({}, {}, {"sent_at": 2})]
    await sleep(70)
    assert ([one.status for one in got], len(stage.jobs()), erp.saved) == ([202, 202, 409], 1, ["a"])
    assert [(await order(stage, "a", **difference)).status for difference in ({}, {"sent_at": 2})] == [201, 409]


@on_stage(**ONCE, outbox={"after": 0})
async def test_order_may_come_again_after_its_job_was_rejected(stage):
    erp = Erp(stage, a=(False, 422))
    for _ in range(2):
        await order(stage, "a")
        await sleep(1)
    assert (stage.states(), erp.saved) == (["rejected", "delivered"], ["a"])


@on_stage(reference={"json": "no"}, outbox=True)
async def test_jobs_from_before_once_was_set_are_not_both_sent(stage):
    erp = Erp(stage, a=(False, later(60)))
    for n in range(2):
        await order(stage, "a", sent_at=n)
    stage.reload(**ONCE, outbox=True)
    await sleep(70)
    assert (erp.saved, stage.states()) == (["a"], ["delivered", "rejected"])


@on_stage(**ONCE, outbox={"after": 1})
async def test_claim_ends_if_the_store_loses_the_job_that_it_was_to_become(stage):
    erp = Erp(stage, a=(False, later(60)))
    stage.store.fate_of = lambda writes: Fate(commits=False, error=IN_DOUBT) if writes and erp.posts else SUCCEEDS
    assert (await order(stage, "a")).error == "outcome_unknown"
    stage.store.fate_of = lambda writes: SUCCEEDS
    await sleep(70)
    assert (listed(stage), (await order(stage, "a")).status) == ([("a", "not_saved")], 201)


@on_stage(**ONCE)
async def test_missed_reply_needs_no_person_once_its_client_has_heard_duplicate(stage):
    Erp(stage, a=(True, 201, 3))
    await order(stage, "a", timeout=1)
    assert (await order(stage, "a", sent_at=2)).error == "duplicate"
    await sleep(1)
    assert listed(stage) == []


@pytest.mark.parametrize(
    ("selector", "body"), [({"json": "no"}, '{"no": 1, "name": "Müller"}'), ({"xml": "no"}, "<a><no>1</no>Müller</a>")]
)
@on_stage()
async def test_body_in_latin_1_has_its_reference(stage, selector, body):
    stage.reload(reference=selector, once=True)
    for _ in range(2):
        await stage.post(body=body.encode("latin-1"), headers={"Content-Type": "text/plain; charset=ISO-8859-1"})
    assert len(stage.requests) == 1


@pytest.mark.parametrize(("values", "error"), [({}, "outcome_unknown"), ({"account": {"header": "X-Account"}}, None)])
@on_stage()
async def test_record_with_the_number_alone_may_be_another_accounts(stage, values, error):
    lookup = LOOKUP["lookup"] | {"values": values, "url": "/orders?no={reference}" + "&a={account}" * bool(values)}
    stage.reload(reference=[{"json": "no"}, {"header": "X-Account"}], once=True, lookup=lookup)
    Erp(stage, a=[(True, 201), (True, RESET)])
    assert [(await order(stage, "a", headers={"X-Account": who})).error for who in ("ann", "bob")] == [None, error]


@pytest.mark.parametrize("once", [30, "1y"])
def test_time_without_a_unit_is_refused(once):
    with pytest.raises(StartError, match="365d"):
        host_with(**ONCE | {"once": once})


@on_stage(reference={"json": "no"}, retry=False)
async def test_write_with_a_reference_is_on_record_though_nothing_could_be_sent(stage):
    stage.accepts = False
    await stage.post(body=b'{"no": "7"}')
    await sleep(1)
    (entry,) = stage.store.database.entries().values()
    assert (entry.reference, entry.state, entry.error) == ("7", "not_saved", "connect_failed")


@on_stage(**ONCE)
async def test_no_reply_is_given_again_while_the_journal_cannot_show_a_delete(stage):
    stage.script((0.5, 201))
    first = create_task(order(stage, "a"))
    await sleep(0.2)
    stage.store.fate_of = lambda writes: FAILS
    assert (await first).status == 201
    await sleep(0.1)
    assert (await order(stage, "a")).error == "journal_failed"


@on_stage(**ONCE)
async def test_resend_that_hung_up_while_it_waited_is_not_counted_as_left_open(stage):
    run = stage.instances[0].parts.writes.under_way.own_run = OwnRun()
    stage.script((5, 201))
    for timeout in (1, 1, 9):
        await order(stage, "a", timeout=timeout)
    await sleep(1)
    assert run.unfinished <= stage.store.database.entries().keys()
