"""A write in doubt is put to the API."""

import json
from asyncio import sleep

import pytest

from tests.support.simulation.erp import LOOKUP, Erp, as_json, order
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import on_stage, together

pytestmark = pytest.mark.usefixtures("both_engines")

IMPATIENT = LOOKUP | {"timeouts": {"write_wait": 1}}


def states(stage):
    """Of the entries for the latest reference."""
    entries = list(stage.database.entries().values())
    return [entry.state for entry in entries if entry.reference == entries[-1].reference]


@pytest.mark.parametrize("answer", [RESET, 502, 504])
@on_stage(**LOOKUP)
async def test_write_that_is_found_is_answered_with_its_record(stage, answer):
    erp = Erp(stage, a=(True, answer))
    got = await order(stage, "a")
    assert (got.status, json.loads(got.body), got.headers["outrigger-looked-up"]) == (200, {"no": "a"}, "true")
    await sleep(1)
    assert (erp.saved, states(stage), stage.parts.metrics.lookups) == (["a"], ["saved"], {("api.test", "found"): 1})


@on_stage(**IMPATIENT, headers={"set": {"X-Api-Key": "old"}})
async def test_lookup_keeps_its_writes_key_since_a_reload_may_bring_another_accounts(stage):
    stage.script(RESET, 503)
    await order(stage, "a")
    stage.reload(**IMPATIENT, headers={"set": {"X-Api-Key": "new"}})
    await sleep(60)
    assert stage.times()[-1] > 10 and {one.headers["x-api-key"] for one in stage.requests} == {"old"}


@on_stage(**LOOKUP, headers={"set": {"X-Api-Key": "ours"}}, retry={"methods": []})
async def test_lookup_is_a_read_with_the_writes_credentials_and_nothing_of_its_effect(stage):
    Erp(stage, a=(True, RESET))
    headers = {"Authorization": "Bearer t", "X-HTTP-Method-Override": "PUT", "If-Match": "1", "Content-Type": "a/b"}
    await order(stage, "a", path="/orders?api_key=k&draft=1", headers=headers)
    lookup = stage.requests[1]
    assert (lookup.path, lookup.headers["authorization"], lookup.headers["x-api-key"]) == (
        "/orders?no=a&api_key=k",
        "Bearer t",
        "ours",
    )
    assert not {"x-http-method-override", "if-match", "content-type", "content-length"} & lookup.headers.keys()
    await sleep(1)
    assert [event.get("lookup") for event in stage.logged("call")] == [True, None]


@on_stage(**LOOKUP)
async def test_absence_is_seen_before_and_after_the_control_and_only_then_is_it_sent_again(stage):
    erp = Erp(stage, b=(False, RESET))
    assert [(await order(stage, no)).status for no in "ab"] == [201, 201]
    first, again = (request.at for request in stage.requests if b'"b"' in request.body)
    assert (erp.saved, erp.lookups[-3:]) == (["a", "b"], ["b", "a", "b"]) and 2 < again - first < 2.2


@on_stage(**LOOKUP)
async def test_write_that_shows_late_is_not_sent_again(stage):
    erp = Erp(stage, lag=1.9, b=(True, RESET))
    assert ([(await order(stage, no)).status for no in "ab"], erp.saved) == ([201, 201], ["a", "b"])


@on_stage(**LOOKUP)
async def test_control_is_found_though_newer_writes_do_not_show_yet(stage):
    erp = Erp(stage, lag=1.9, lost=(False, RESET))

    async def others():
        for n in range(30):
            await order(stage, f"n{n}")
            await sleep(0.5)

    async def lost():
        await sleep(0.1)
        return await stage.timed(order(stage, "lost"))

    assert (await together([lost(), others()]))[0] == (201, 2.1) and erp.saved.count("lost") == 1


@pytest.mark.parametrize(
    ("both_engines", "instead"),
    [
        pytest.param("postgresql", lambda no: reply(404), id="no control, in PostgreSQL"),
        pytest.param("sqlite", lambda no: reply(404), id="no control"),
        pytest.param("sqlite", lambda no: no == "b" and as_json({"items": [{"no": "c"}]}), id="another record"),
        pytest.param("sqlite", lambda no: no == "b" and reply(200, body=b"<html>Log in"), id="no JSON"),
        pytest.param("sqlite", lambda no: no == "b" and reply(403), id="403"),
        pytest.param("sqlite", lambda no: no == "b" and reply(503), id="503"),
        pytest.param("sqlite", lambda no: no == "b" and RESET, id="reset"),
    ],
    indirect=["both_engines"],
)
@on_stage(**LOOKUP)
async def test_anything_else_proves_nothing(stage, instead):
    erp = Erp(stage, b=(False, RESET))
    erp.instead_of_lookup = instead
    assert [(await order(stage, no)).error for no in "ab"] == [None, "outcome_unknown"]
    await sleep(5000)
    assert (erp.posts, states(stage)) == (["a", "b"], ["unknown"]) and len(erp.lookups) < 500


@on_stage(**LOOKUP)
async def test_gateway_that_recovers_within_the_control_resends_nothing(stage):
    erp = Erp(stage, b=(True, RESET))
    erp.instead_of_lookup = lambda no: "a" not in erp.lookups and reply(404)
    assert ([(await order(stage, no)).status for no in "ab"], erp.saved) == ([201, 201], ["a", "b"])


@on_stage(**LOOKUP)
async def test_another_clients_write_is_the_control_of_one_that_has_none(stage):
    erp = Erp(stage, b=(False, RESET))
    await order(stage, "a", source="10.0.0.1")
    assert ((await order(stage, "b", source="10.0.0.2")).status, erp.saved) == (201, ["a", "b"])


@on_stage(**LOOKUP | {"lookup": LOOKUP["lookup"] | {"after": False}})
async def test_without_after_absence_proves_nothing(stage):
    erp = Erp(stage, b=(False, RESET))
    assert ([(await order(stage, no)).status for no in "ab"], erp.saved) == ([201, 502], ["a"])


@on_stage(
    routes=[{"match": "POST /orders", "upstream": "http://b.test/v2", "headers": {"set": {"X-Shop": "b"}}} | LOOKUP]
)
async def test_lookup_goes_where_its_write_went_with_that_routes_headers(stage):
    Erp(stage, a=(True, RESET))
    await order(stage, "a")
    assert [(one.headers["host"], one.path[:10], one.headers["x-shop"]) for one in stage.requests] == [
        ("b.test", "/v2/orders", "b")
    ] * 2


@pytest.mark.parametrize("method", ["DELETE", "PATCH", "PUT"])
@on_stage(**LOOKUP)
async def test_record_that_is_there_does_not_settle_an_update(stage, method):
    Erp(stage, a=[(True, 201), *[(False, RESET)] * 9])
    await order(stage, "a")
    assert (await order(stage, "a", method=method)).error == "outcome_unknown"


@on_stage(**IMPATIENT)
async def test_lookup_goes_on_after_its_client_and_its_twin_gets_the_record_even_after_a_kill(stage):
    erp = Erp(stage, lag=1.5, a=(True, RESET))
    assert (await stage.timed(order(stage, "a")), states(stage)) == ((502, 1.0), ["unknown"])
    await sleep(3)
    assert states(stage) == ["saved"]
    stage.kill_and_restart()
    assert ((await order(stage, "a")).status, erp.saved) == (200, ["a"])
    await sleep(1)
    assert (await order(stage, "a")).status == 201, "the client knew, so it meant another"


@on_stage(**IMPATIENT)
async def test_missing_write_waits_for_its_twin_and_each_proof_allows_one_send(stage):
    erp = Erp(stage, b=[(False, RESET), (False, RESET, 0.5)])
    await order(stage, "a")
    await order(stage, "b")
    await sleep(3)
    assert (erp.posts, states(stage)) == (["a", "b"], ["missing"])
    await order(stage, "b")
    assert erp.posts == ["a", "b", "b"]
    await sleep(3)
    assert ((await order(stage, "b")).status, erp.saved) == (201, ["a", "b"])
    await sleep(1)
    assert stage.journal() == []


@on_stage(**IMPATIENT)
async def test_entry_stays_missing_if_its_twin_cannot_be_sent(stage):
    Erp(stage, b=(False, RESET))
    await order(stage, "a")
    await order(stage, "b")
    await sleep(3)
    stage.accepts = False
    assert ((await order(stage, "b")).error, states(stage)) == ("connect_failed", ["missing"])


@pytest.mark.parametrize("was_saved", [True, False])
@on_stage(**LOOKUP)
async def test_twin_of_a_write_that_a_kill_left_unknown_looks_it_up(stage, was_saved):
    erp = Erp(stage, b=(was_saved, 201, 30))
    await order(stage, "a")
    await order(stage, "b", timeout=0.5)
    stage.kill_and_restart()
    assert ((await order(stage, "b")).status, erp.saved) == (201, ["a", "b"])


@on_stage(**IMPATIENT)
async def test_lookup_proves_nothing_once_another_write_has_saved_its_reference(stage):
    Erp(stage, a=(False, RESET))
    await order(stage, "a", count=1)
    await order(stage, "a", count=2)
    await sleep(60)
    assert states(stage) == ["unknown", "saved"]


@on_stage(**LOOKUP, rate_limit="1/s")
async def test_lookups_keep_the_hosts_limit(stage):
    Erp(stage, b=(False, RESET))
    assert [(await order(stage, no)).status for no in "ab"] == [201, 201]
    assert len(stage.requests) > 5 and min(b - a for a, b in zip(stage.times(), stage.times()[1:], strict=False)) > 0.99


@on_stage(**LOOKUP)
async def test_journal_that_cannot_be_read_refuses_no_write(stage):
    Erp(stage)
    stage.database.failing = True
    assert (await order(stage, "a")).status == 201


@pytest.mark.parametrize(("timeout", "status", "saved"), [(0.5, 502, ["a"]), (60, 201, ["a", "a"])])
@on_stage(**LOOKUP, idempotency={"dedupe": "10m"})
async def test_dedupe_guards_a_reference_until_a_client_hears_that_it_was_found(stage, timeout, status, saved):
    erp = Erp(stage, lag=1, a=(True, RESET))
    await order(stage, "a", timeout, at=1)
    await sleep(10)
    assert states(stage) == ["saved"]
    assert ((await order(stage, "a", at=2)).status, erp.saved) == (status, saved)


@pytest.mark.parametrize("dedupe", [False, "10m"])
@on_stage()
async def test_write_that_was_found_after_its_client_left_is_overtaken_like_any_other(stage, dedupe):
    await stage.restart_with(routes=[{"match": "PUT /orders/*", **LOOKUP}], idempotency={"dedupe": dedupe}, retry=False)
    erp = Erp(stage, lag=1, a=(True, RESET))
    for value, timeout in ((5, 0.5), (3, 60), (5, 60)):
        await order(stage, "a", timeout, "PUT", "/orders/a", value=value)
        await sleep(10)
    assert (erp.saved, states(stage)) == (["a"] * 3, ["saved"] * 3)


@pytest.mark.parametrize(("no", "why"), [("o'b", b"'"), ("B", b"upper-case"), ("07", b"leading zero")])
@on_stage(**LOOKUP)
async def test_absence_is_not_proved_for_a_reference_that_has_what_the_control_lacks(stage, no, why):
    erp = Erp(stage, **{no: (False, RESET)})
    await order(stage, "a1")
    got = await order(stage, no)
    assert (got.error, erp.posts) == ("outcome_unknown", ["a1", no])
    assert why in got.body and why.decode() in stage.journal()[0].note


@pytest.mark.parametrize(("field", "has_control"), [("number", False), (None, True)])
@on_stage()
async def test_record_counts_by_the_named_field_or_by_that_of_the_control(stage, field, has_control):
    stage.reload(**LOOKUP | {"lookup": LOOKUP["lookup"] | ({"field": field} if field else {})})
    erp = Erp(stage, b=(True, RESET))
    erp.instead_of_lookup = lambda no: as_json({"items": [{"id": "b", "number": "x"}, {"id": 1, "number": no}]})
    if has_control:
        await order(stage, "a")
    assert json.loads((await order(stage, "b")).body) == {"id": 1, "number": "b"}


@on_stage(
    reference={"xml": "No"},
    lookup={
        "url": "/soap",
        "method": "POST",
        "headers": {"Content-Type": "text/xml", "SOAPAction": "Find"},
        "body": "<Find><Session>{session}</Session><No>{reference}</No></Find>",
        "values": {"session": {"xml": "Session"}},
        "found": {"xml": "Order"},
    },
)
async def test_lookup_by_post_carries_values_of_the_write_as_text(stage):
    stage.script(RESET, reply(200, body=b"<r><Order><No>a&amp;b</No></Order></r>"))
    body = b"<Create><Session>s&lt;1</Session><No>a&amp;b</No></Create>"
    got = await stage.post("/soap", headers={"SOAPAction": "Create"}, body=body)
    search = stage.requests[1]
    assert (search.method, search.headers["soapaction"], search.body) == (
        "POST",
        "Find",
        body.replace(b"Create", b"Find"),
    )
    assert got.body == b"<Order><No>a&amp;b</No></Order>"


@on_stage(**LOOKUP | {"lookup": LOOKUP["lookup"] | {"url": "/orders/{reference}"}})
async def test_reference_that_a_server_may_misread_in_a_path_is_never_proved_missing(stage):
    stage.script(201, RESET, lambda one: as_json({"items": [{"no": "a.b"}]}) if "a.b" in one.path else 404)
    await order(stage, "a.b")
    assert ((await order(stage, "..")).error, [one.method for one in stage.requests].count("POST")) == (
        "outcome_unknown",
        2,
    )


@pytest.mark.parametrize(("lag", "source"), [(1.9, "127.0.0.1"), (1000, "10.0.0.2")], ids=["too young", "another's"])
@on_stage(**LOOKUP)
async def test_control_that_may_not_show_names_no_field(stage, lag, source):
    erp = Erp(stage, b=(False, RESET))

    def loosely(no):
        is_shown = no in erp.saved and stage.now() > lag
        return as_json({"items": [{"number": no} if is_shown else {"id": no, "number": "another"}]})

    erp.instead_of_lookup = loosely
    await order(stage, "a", source=source)
    assert (await order(stage, "b")).error == "outcome_unknown"
