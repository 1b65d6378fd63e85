"""What `explain` says that a call will do is what the proxy does with it."""

import json

import pytest
from multidict import CIMultiDict

from proxy.cli.verdict import CallInWords
from proxy.message import Request
from tests.support.programs import Outrigger
from tests.support.simulation.peers import RESET
from tests.support.simulation.stage import later, on_stage, policy_of

BODY = b'{"no": 7}'
ONCE = {"reference": {"json": "no"}, "once": True}
KEY = {"Idempotency-Key": "k"}
CALLS = pytest.mark.parametrize(
    ("method", "headers", "settings"),
    [
        ("GET", {}, {}),
        ("GET", {}, {"retry": False}),
        ("POST", {}, {}),
        ("POST", KEY, {}),
        ("POST", KEY, ONCE),
        ("POST", {}, {"idempotency": {"generate": True}}),
        ("POST", {}, {"retry": {"not_processed": [429]}}),
        ("POST", {}, {"outbox": True}),
        ("PUT", {}, {}),
        ("PUT", {}, ONCE),
        ("PUT", {"If-Match": "1"}, {}),
        ("GET", {"X-Signature": "a" * 40, "X-Nonce": "1"}, {}),
    ],
    ids=str,
)


def said(method, headers, settings):
    request = Request.made(method, "/")
    request.headers = CIMultiDict(headers)
    request.block = "".join(f"\r\n{name}: {value}" for name, value in headers.items())
    return CallInWords(policy_of(**settings), request, BODY).in_words()


@CALLS
@pytest.mark.parametrize(("event", "fault"), [("lost_reply", RESET), ("throttled", later(1))], ids=["lost", "429"])
@on_stage()
async def test_call_is_sent_again_just_if_the_verdict_says_so(stage, method, headers, settings, event, fault):
    await stage.restart_with(**settings)
    stage.script(fault, 200)
    await stage.call(method, headers=headers, body=BODY)
    assert said(method, headers, settings)[event].startswith("It is sent again") == (len(stage.requests) == 2)


@pytest.mark.parametrize(
    ("settings", "event", "words"),
    [
        ({}, "resend", "can be saved twice"),
        (ONCE, "resend", "at most once in 30"),
        (ONCE | {"reference": {"json": "number"}}, "resend", "has no reference"),
        ({"idempotency": {"dedupe": 60}}, "resend", "while the first is in doubt"),
        ({}, "outage", "it is lost"),
        (ONCE, "outage", "the journal lists it"),
        ({"outbox": True}, "outage", "202"),
        ({"idempotency": {"header": "X-Key"}}, "repeatable", "X-Key header would make it so"),
    ],
    ids=str,
)
def test_verdict_on_a_post(settings, event, words):
    assert words in said("POST", {}, settings)[event]


def test_explain_starts_with_the_verdict_and_shows_defaults_only_if_asked():
    proxy, call = Outrigger(hosts={"erp.test": {"priority": "low"}}), ("POST", "http://erp.test/orders")
    shown = proxy.run("explain", *call).stdout
    assert shown.splitlines()[2].startswith("A lost reply") and "priority" in shown and "retry.budget" not in shown
    assert "retry.budget" in proxy.run("explain", "--all", *call).stdout
    assert "retry.budget" in json.loads(proxy.run("explain", "--json", *call).stdout)["settings"]


def test_stale_reply_and_a_followed_operation_are_named_where_they_apply():
    settings = {"cache": {"stale": "1h"}, "follow": True}
    read, write = said("GET", {}, settings), said("POST", {}, settings)
    assert "stands in, for 1h" in read["outage"] and "stands in" not in write["outage"]
    assert write["resend"].startswith("A copy joins the operation")


def test_block_that_is_only_turned_on_is_listed():
    proxy = Outrigger(hosts={"a.test": {"cache": True}})
    assert ["cache", "true"] in [line.split()[:2] for line in proxy.run("explain", "GET", "a.test").stdout.splitlines()]
    proxy.__exit__()
