"""A fault's message leads to a file that loads."""

import re

import pytest

from proxy.config.load import ConfigError, compile_config

HOST = "hosts:\n  a.test:\n    "
SERVER = "server:\n  "


def problem(text):
    with pytest.raises(ConfigError) as raised:
        compile_config(text.encode())
    (found,) = raised.value.problems
    return found.removeprefix("configuration:")


@pytest.mark.parametrize(
    ("above", "written", "line"),
    [
        (HOST, "retry: 5", "retry: {attempts: 5}"),
        (HOST, "retries: 5", "retry: {attempts: 5}"),
        (HOST, "attempts: 5", "retry: {attempts: 5}"),
        (HOST, "retry: 503", "retry: {statuses: 503}"),
        (HOST, "retry: [500, 503]", "retry: {statuses: [500, 503]}"),
        (HOST, "retry: often", "retry: {attempts: 3}"),
        (HOST, "timeouts: 45s", "timeouts: {total: 45s}"),
        (HOST, "timeout: 45", "timeouts: {total: 45}"),
        (HOST, "dedupe: true", "idempotency: {dedupe: 10min}"),
        (HOST, "dedupe: 1h", "idempotency: {dedupe: 1h}"),
        (HOST, "breaker: 3", "breaker: {failures: 3}"),
        (HOST, "api_version: 2", "api_version: {default: 2}"),
        (HOST, "correlation: X-Id", "correlation: {header: X-Request-ID}"),
        (HOST, "headers: [a]", "headers: {set: {X-Name: value}}"),
        (HOST, "https: true", "https: intercept"),
        (HOST, "reference: true", "reference: {json: order_no}"),
        (f"{HOST}idempotency:\n      ", "dedupe: true", "dedupe: 10min"),
        (f"{HOST}rate_limit:\n      ", "concurrency: yes", "concurrency: 4"),
        (f"{HOST}retry:\n      ", "backoff: 2s", "backoff: {base: 2s}"),
        (f"{HOST}routes:\n    - match: /a\n      ", "retry: 2", "retry: {attempts: 2}"),
        (SERVER, "log: json", "log: {format: json}"),
        (SERVER, "reverse: 8081", 'reverse: [{listen: 8081, upstream: "https://api.example.com"}]'),
        (SERVER, "3128", "listen: 127.0.0.1:3128"),
        (HOST, "100/min", "rate_limit: 100/min"),
        (f"{HOST}routes:\n      ", "- /a", "- match: GET /path"),
    ],
)
def test_wrong_shape_shows_a_line_that_loads(above, written, line):
    assert f"`{line}`" in problem(above + written)
    compile_config((above + line).encode())


def test_line_to_write_repeats_no_variable(monkeypatch):
    monkeypatch.setenv("PIN", "7391")
    assert "7391" not in problem(f"{HOST}retry: ${{PIN}}")


@pytest.mark.parametrize("above", ["", SERVER, HOST, f"{HOST}routes:\n    - match: /a\n      "])
@pytest.mark.parametrize("key", ["mirror", "proxy"])
def test_far_key_gets_the_list_and_no_guess(above, key):
    assert re.search(r"unknown key; the keys here are: [\w, ]+$", problem(f"{above}{key}: 1"))


@pytest.mark.parametrize("quote", "\"'")
@pytest.mark.parametrize("opening", ['b.test: {upstream: "http://c.test}', 'b.test: "x', '"*.b.test:'])
@pytest.mark.parametrize("later", ['"*.d.test":', 'd.test: {upstream: "http://e.test"}', '# a 5" disk', "d.test:"])
def test_open_quote_names_both_lines(quote, opening, later):
    said = problem(f"hosts:\n  a.test:\n  {opening}\n  c.test:\n  {later}\n".replace('"', quote))
    assert said.startswith("3: a quote opens") and "line 5" in said


def test_closed_quote_of_two_lines_is_not_blamed_for_a_later_fault():
    assert problem('x-note: "one\n  two"\nhosts:\n  *.a.test:\n').startswith("4: a value that starts with *")


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        ("{lookup: {url: '/o?n={reference}', found: {json: a}}}", "needs a `reference`"),
        ("{reference: {json: a}, lookup: {url: '/o?n={ref}', found: {json: a}}}", "needs {reference}"),
        ("{reference: {json: a}, lookup: {url: 'https://b.test/{reference}', found: {json: a}}}", "without a host"),
        ("{reference: {json: a}, lookup: {url: '/{reference}'}}", "needs `found`"),
        ("{outbox: }", "`outbox: true`"),
        ("{lookup: {found: {json: items[0]}}}", "needs quotes"),
        ("{outbox: 5s}", "`outbox: {after: 5s}`"),
        ("{outbox: {reply: {status: 204, body: OK}}}", "a 204 has no body"),
    ],
)
def test_lookup_or_outbox_that_cannot_work_says_why(policy, advice):
    with pytest.raises(ConfigError) as refused:
        compile_config(f"hosts: {{a.test: {policy}}}".encode())
    assert advice in str(refused.value)
