"""Ways in which a write might be lost, and listed nowhere."""

import json
import zlib
from asyncio import sleep

import pytest

from tests.support.simulation.erp import LOOKUP, Erp, as_json, order
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import on_stage
from tests.support.simulation.wire import reply_head, send_and_close

ONCE = {"reference": {"json": "no"}, "once": True}
ERROR = b'{"success": false, "error": "no such customer"}'
FAULT = b'<s:Envelope xmlns:s="x"><s:Body><s:Fault><faultstring>no</faultstring></s:Fault></s:Body></s:Envelope>'
ZSTD = b"\x28\xb5\x2f\xfd\x20" + bytes([len(ERROR)]) + (len(ERROR) << 3 | 1).to_bytes(3, "little") + ERROR


def ok(body, label="application/json", coding=None):
    return reply(200, {"Content-Type": label} | ({"Content-Encoding": coding} if coding else {}), body)


REFUSALS = {
    "latin-1": ok('{"success": false, "error": "ungültig"}'.encode("latin-1"), "application/json; charset=iso-8859-1"),
    "utf-16": ok(ERROR.decode().encode("utf-16")),
    "zstd": ok(ZSTD, coding="zstd"),
    "raw deflate": ok(zlib.compress(ERROR, wbits=-15), coding="deflate"),
    "over 256 KiB": as_json({"success": False, "errors": ["x" * 100] * 3000}),
    "raw line break": ok(b'{"success": false, "error": "a\nb"}'),
    "trailing comment": ok(ERROR + b"\n<!-- 0.02 s -->"),
    "list": as_json([{"success": False, "errors": ["no"]}]),
    "mtom fault": ok(
        b"--b\r\n\r\n" + FAULT + b"\r\n--b--", 'multipart/related; type="application/xop+xml"; boundary=b'
    ),
    "shift_jis fault": ok(b'<?xml version="1.0" encoding="Shift_JIS"?>' + FAULT, "text/xml"),
    "cut off": b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + ERROR[:25],
}


def listed(stage):
    return [(record.reference, record.state) for record in stage.store.records() if record.is_open]


@pytest.mark.parametrize("kind", REFUSALS)
@on_stage(**ONCE, outbox={"after": 0})
async def test_refusal_in_a_200_is_not_delivered(stage, kind):
    stage.script(REFUSALS[kind])
    await order(stage, "a")
    await sleep(5)
    assert stage.states() == ["unknown"]


@on_stage(outbox=True)
async def test_each_write_of_a_client_that_never_waits_arrives(stage):
    stage.accepts = False
    await send_and_close(stage, b"tick", "/stock")
    stage.accepts = True
    await sleep(600)
    for _ in range(10):
        await send_and_close(stage, b"tick", "/stock")
    assert len(stage.requests) + len(listed(stage)) >= 11


@on_stage(reference={"json": "no"}, outbox=True)
async def test_later_update_of_a_client_that_never_waits_is_sent_or_listed(stage):
    stage.accepts = False
    await send_and_close(stage, b'{"no": "a", "stock": 5}', "/stock")
    stage.accepts = True
    await sleep(600)
    await send_and_close(stage, b'{"no": "a", "stock": 3}', "/stock")
    assert [json.loads(one.body)["stock"] for one in stage.requests] == [5, 3] or listed(stage)


@on_stage(**ONCE, outbox={"after": 0}, lookup=LOOKUP["lookup"] | {"found": {"json": "@"}})
async def test_error_that_echoes_the_reference_is_no_record(stage):
    erp = Erp(stage, a=(False, RESET))
    erp.instead_of_lookup = lambda no: as_json({"success": False, "error": "not found", "no": no})
    await order(stage, "a")
    await sleep(10)
    assert (erp.saved, stage.states()) == ([], ["unknown"])


@on_stage(routes=[{"match": "POST /shops/*/orders", **LOOKUP, "once": True}])
async def test_record_proves_nothing_about_a_reference_that_was_saved_before_on_its_route(stage):
    Erp(stage, a=[(True, 201), (False, RESET)])
    await order(stage, "a", path="/shops/1/orders")
    assert (await order(stage, "a", path="/shops/2/orders")).error == "outcome_unknown"


@pytest.mark.parametrize(
    "answer",
    [as_json({"ok": False}), reply(303, {"Location": "/login"}), ok(b"<html>Maintenance", "text/html")],
    ids=["an error", "a login redirect", "a page"],
)
@on_stage(reference={"json": "no"}, retry=False)
async def test_unknown_write_is_not_closed_as_saved_by_an_unproved_reply_to_its_key(stage, answer):
    Erp(stage, a=[(False, RESET), (False, answer)])
    for _ in range(2):
        await order(stage, "a", headers={"Idempotency-Key": "k"})
        await sleep(1)
    assert listed(stage) == [("a", "unknown")]


@on_stage(
    outbox={"after": 0},
    replies=[{"status": 200, "when": {"json": "error"}, "means": "final"}, {"status": 200, "means": "settled"}],
)
async def test_first_rule_decides_though_its_body_comes_late(stage):
    stage.script([reply_head(200, len(ERROR)), 1.5, ERROR])
    await order(stage, "a")
    await sleep(5)
    assert stage.states() == ["rejected"]
