"""The log and the metrics."""

import json
import subprocess
from datetime import UTC, datetime

import pytest

from proxy.observe.console import console_line
from proxy.observe.log import json_lines
from tests.support.peers import Client, answer, get
from tests.support.programs import HOST, unused_port


def test_call_is_logged_and_counted_under_its_route(with_policy, api):
    server = api(
        answer(429, headers={"Retry-After": "0.1"}), answer(200, b"four", {"X-Request-Id": "r1", "Content-Type": "a/b"})
    )
    proxy = with_policy(routes=[{"match": "/orders/*", "name": 'an "order"'}], api_version={"default": 2})
    get(proxy, f"{server.url}/orders/7?secret", {"X-Correlation-ID": "c\xff"})
    (call,), (retry,) = proxy.logged("call"), proxy.logged("retry")
    expected = {
        "correlation_id": "c\ufffd",
        "client": HOST,
        "method": "GET",
        "host": HOST,
        "path": "/orders/7",
        "route": 'an "order"',
    }
    expected |= {"status": 200, "error": None, "attempts": 2, "content_type": "a/b", "bytes_up": 0, "bytes_down": 4}
    assert (
        expected | {"upstream_request_id": "r1", "api_version": 2, "api_version_defaulted": True}
    ).items() <= call.items()
    assert call["duration_ms"] >= retry["hint_ms"] == 100 and call["duration_ms"] >= call["wait_ms"] > 0
    assert retry["headers"] == {"retry-after": "0.1"}
    names = ("requests_total", "throttled_total", "retries_total", "wait_seconds_count", "api_version_defaulted_total")
    assert [proxy.metric(name, host=HOST, route='an "order"') for name in names] == [1] * 5


@pytest.mark.needs("promtool")
def test_no_label_grows_with_what_clients_send(start):
    proxy, port = start(defaults={"retry": False}), unused_port()
    with Client(proxy.port) as client:
        for n in range(150):
            client.call(f"M{n}", f"http://127.0.1.{n + 1}:{port}/{n}")
    assert proxy.metric("requests_total", host="other", method="OTHER", route="") == 50
    subprocess.run(["promtool", "check", "metrics"], input=proxy.admin("/metrics")[1], text=True, check=True)


def test_text_from_outside_cannot_forge_a_line():
    event = {"timestamp": datetime.now(UTC), "level": "info", "event": "tunnel", "host": '"},{"timestamp":\n\x1b[2J'}
    assert [json.loads(line)["host"] for line in json_lines([event, event]).splitlines()] == [event["host"]] * 2
    assert len(json_lines([event, event | {"host": "\udcff"}]).splitlines()) == 2
    assert console_line(event, colour=False).decode()[:-1].isprintable()


def test_console_log_reads_as_sentences(start, api):
    proxy = start(server={"log": {"format": "console"}})
    get(proxy, f"{api(503, 200).url}/orders")
    proxy.stop()
    said = proxy.output.read_text()
    assert f"{HOST} attempt 1 got 503" in said and f"200 GET {HOST}/orders" in said and "2 attempts" in said
