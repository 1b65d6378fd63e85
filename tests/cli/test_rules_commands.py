"""What the commands and the page say of rules and profiles."""

import json

import pytest

from tests.support.peers import answer, get
from tests.support.programs import Outrigger

QUOTA = '{"error": {"code": "insufficient_quota"}}'


def test_apis_lists_the_profiles_and_prints_one():
    proxy = Outrigger()
    assert "api.stripe.com" in proxy.run("apis").stdout and "Source:" in proxy.run("apis", "stripe").stdout
    assert proxy.run("apis", "../models").returncode == 2


def test_check_names_the_profiles_in_use():
    said = Outrigger(hosts={"api.stripe.com": None, "a.test": {"api": "soap"}}).run("check").stdout
    assert "stripe for api.stripe.com, soap for a.test" in said


@pytest.mark.parametrize(
    ("saved", "means", "retried", "source"),
    [
        (
            f"HTTP/1.1 200 Connection established\r\n\r\nHTTP/2 429 \r\nx: y\r\n\r\n{QUOTA}",
            "final",
            False,
            "profile openai:",
        ),
        ("HTTP/1.1 429\n\n{}", "throttled", True, "profile openai:"),
        ("HTTP/1.1 400 Bad\nX-Busy: 1", "temporary", False, "outrigger.yaml:"),
        ("HTTP/1.1 504\n", "unknown", False, "default"),
    ],
)
def test_explain_tries_a_saved_reply(tmp_path, saved, means, retried, source):
    (file := tmp_path / "saved").write_bytes(saved.encode())
    proxy = Outrigger(hosts={"api.openai.com": {"replies": {"when": {"X-Busy": "*"}, "means": "temporary"}}})
    told = json.loads(proxy.run("explain", "POST", "api.openai.com/v1/files", "--reply", file, "--json").stdout)
    assert (told["api"], told["reply"]["means"], told["reply"]["retried"]) == ("openai", means, retried)
    assert source in told["replies"][told["reply"]["rule"] - 1]["source"]


@pytest.mark.parametrize(("query", "repeatable"), [("{ a }", True), ("mutation { a }", False)])
def test_explain_routes_by_the_body(query, repeatable):
    proxy, body = Outrigger(hosts={"a.test": {"api": "graphql"}}), json.dumps({"query": query})
    assert json.loads(proxy.run("explain", "POST", "a.test/q", "-d", body, "--json").stdout)["repeatable"] == repeatable


def test_throttled_200_is_a_failure_on_the_page_and_in_the_report(with_policy, api):
    proxy = with_policy(
        retry=False,
        rate_limit={"adaptive": False},
        replies=[{"when": {"text": True, "is": "slow"}, "means": "throttled", "scope": "call"}],
    )
    server = api(answer(200, b"slow"))
    assert [get(proxy, server.url).body for _ in range(8)] == [b"slow"] * 8
    proxy.logged("call", 8)
    assert json.loads(proxy.admin("/status.json")[1])["hosts"][0]["failed"] == 8
    assert "8 attempts were throttled" in proxy.run("report", proxy.output).stdout


def test_explain_shows_that_a_final_reply_may_have_been_processed():
    proxy = Outrigger(hosts={"a.test": {"replies": {"status": 422, "means": "final", "not_processed": False}}})
    assert "422: final, may have been processed" in proxy.run("explain", "POST", "a.test/orders").stdout
