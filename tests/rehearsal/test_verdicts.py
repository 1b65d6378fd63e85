"""Programs whose writes are hard to count, or to cure without harm."""

import sys
import time

import pytest
import yaml

from tests.rehearsal.test_command import ONCE, counts, export, refusal, rehearse
from tests.support.programs import HOST, Outrigger

PRELUDE = """
import gzip, json, sys, time, urllib.request, uuid
def post(body, path="/orders", headers={}):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        return urllib.request.urlopen(urllib.request.Request(sys.argv[1] + path, data, headers), timeout=10)
    except OSError:
        return None
"""


def program(server, text):
    return sys.executable, "-c", PRELUDE + text, server.url


def suggested(faults, command, folder):
    done = rehearse(faults, command, "--suggest", folder / "better.yaml")
    assert done.returncode == 1, done.stderr
    return yaml.safe_load((folder / "better.yaml").read_text())["hosts"][HOST].get("routes", [])


def test_outage_strikes_writes_that_set_out_together(api):
    together = """
import socket, os
port = int(os.environ["http_proxy"].rstrip("/").rpartition(":")[2])
lines = [socket.create_connection(("127.0.0.1", port)) for _ in range(4)]
time.sleep(0.3)
for n, line in enumerate(lines):
    line.sendall(f"POST {sys.argv[1]}/orders HTTP/1.1\\r\\nHost: a\\r\\nContent-Length: 1\\r\\n\\r\\n{n}".encode())
for line in lines:
    line.recv(1)
"""
    erp = api(201)
    verdict = counts("outage", program(erp, together), "--patience=1s", retry=False)
    assert verdict == (1, [{"lost": 8 - len(erp.calls)}])


@pytest.mark.parametrize(
    "orders",
    ['[{"id": uuid.uuid4().hex} for _ in range(4)]', '[{"item": item} for item in "aabc"]'],
    ids=["new", "alike"],
)
def test_duplicate_does_not_hide_a_loss(api, orders):
    four_calls = f"""
orders = {orders}
for _ in range(4):
    if post(orders[0]):
        del orders[0]
"""
    assert counts("reply_lost", program(api(201), four_calls)) == (1, [{"saved_twice": 1, "lost": 1}])


def test_jobs_with_one_correlation_id_and_one_body_keep_their_endpoints(api):
    steps = """
for step in "confirm", "pack", "ship":
    post(b"", f"/orders/1/{step}", {"X-Request-Id": "a", "X-Correlation-Id": "a"})
"""
    erp = api(lambda call: time.sleep(0.2) or 201)
    assert counts("reply_lost", program(erp, steps), outbox={"after": 0}) == (0, [{}] * 3)


def test_key_that_the_file_says_is_ignored_excuses_no_repeat(api):
    keyed = """
for n in range(3):
    any(post({"order_no": n}, headers={"Idempotency-Key": f"k{n}"}) for _ in range(2))
"""
    assert counts("reply_lost", program(api(201), keyed), idempotency={"header": False}) == (1, [{"saved_twice": 1}])


def test_fault_passes_over_a_write_that_the_api_refuses(api):
    erp = api(lambda call: 422 if b"A1" in call.body else 201)
    resends = """
for n in range(3):
    post({"order_no": f"A{n}"}) or n == 1 or post({"order_no": f"A{n}"})
"""
    assert counts("reply_lost", program(erp, resends)) == (1, [{"saved_twice": 1}])


def test_write_to_a_url_that_has_moved_is_not_accepted(api):
    moved = b"HTTP/1.1 301 Moved\r\nLocation: /orders/\r\nContent-Length: 0\r\n\r\n"
    assert "accepted no write" in refusal(export(api(lambda call: moved if call.method == "POST" else 200).url))


def test_file_that_loses_writes_with_no_fault_gets_no_verdict(api):
    orders = 'for n in range(3): post({"customer": 7, "order_no": n})'
    said = refusal(program(api(201), orders), once=True, reference={"json": "customer"})
    assert "`reference`" in said and "2 different writes" in said


def test_copy_that_once_holds_back_with_no_fault_is_no_loss(api):
    orders = 'for n in 0, 1, 1: post({"order_no": n, "sent_at": time.time()})'
    assert counts("reply_lost", program(api(201), orders), **ONCE) == (0, [{}])


@pytest.mark.parametrize(("fault", "expected"), [("reply_lost", (1, [{"saved_twice": 1}])), ("call_lost", (0, [{}]))])
def test_batches_that_are_made_up_anew_are_counted_by_their_items(api, fault, expected):
    batches = """
waiting = []
for n in range(3):
    waiting.append({"order_no": f"A{n}"})
    if post({"orders": waiting}):
        waiting = []
"""
    assert counts(fault, program(api(201), batches)) == expected


@pytest.mark.needs("curl")
def test_address_that_the_program_resolved_has_to_be_a_test_host(api, pki):
    erp = api(201, tls=pki.server())
    by_address = "curl", "--connect-to", f"::{HOST}:", "-d", "a", erp.url
    proxy = Outrigger(hosts={"localhost": pki.trusted})
    done = proxy.run("rehearse", "--test-host=localhost", "--fault=call_lost", "--", *by_address)
    assert f"--test-host {HOST}:{erp.port}" in done.stderr and not erp.calls


def test_packed_body_in_chunks_is_counted_and_named(api, tmp_path):
    packed = """
for n in range(3):
    body = lambda: iter([gzip.compress(json.dumps({"order_no": f"A{n}", "at": time.time()}).encode())])
    any(post(body(), headers={"Content-Encoding": "gzip", "Content-Type": "application/json"}) for _ in range(2))
"""
    [route] = suggested("reply_lost", program(api(202), packed), tmp_path)
    assert route["reference"] == {"json": "order_no"} and route["once"]


@pytest.mark.parametrize("body", ['{"item": "bolt"}', '{"item": "bolt", "at": time.time()}'])
def test_dedupe_is_not_suggested_where_it_would_refuse_the_next_write(api, tmp_path, body):
    alike = f"for n in range(3): post({body}) or post({body})"
    assert suggested("reply_lost", program(api(201), alike), tmp_path) == []


def test_time_that_alone_tells_writes_apart_is_not_ignored(api, tmp_path):
    readings = """
for n in range(3):
    reading = {"degrees": 20, "at": time.time()}
    post(reading) or post(reading)
"""
    [route] = suggested("reply_lost", program(api(201), readings), tmp_path)
    assert list(route["idempotency"]) == ["dedupe"]


@pytest.mark.parametrize(
    "body",
    ['{"order_no": n, "seen": {["ann", "bob", "cy"][n]: time.time()}}', 'f"order_no={n}&bob {time.time()}".encode()'],
)
def test_data_in_the_place_of_a_name_is_not_suggested(api, tmp_path, body):
    keyed_by_data = f"for n in range(3): post({body}) or post({body})"
    [route] = suggested("reply_lost", program(api(201), keyed_by_data), tmp_path)
    assert "bob" not in str(route)


def test_route_with_an_id_does_not_take_the_writes_of_its_neighbour(api, tmp_path):
    neighbours = """
for n in range(2):
    for body, path in ({"note_no": f"N{n}"}, "/orders/17"), ({"order_no": f"A{n}"}, "/orders/new"):
        post(body, path) or post(body, path)
"""
    routes = suggested("reply_lost", program(api(201), neighbours), tmp_path)
    assert [route["match"] for route in routes] == ["POST /orders/new", "POST /orders/*"]


def test_names_stay_text(api, tmp_path):
    names = ["a: b #c", "${HOME}", "*x", "null", "1e3", "'\"", "\x1b[2J", "x\ny", "- [{"]
    body = f"{{'order_no': n, **dict.fromkeys({names!r}, time.time())}}"
    [route] = suggested("reply_lost", program(api(201), f"for n in range(3): post({body}) or post({body})"), tmp_path)
    assert route["idempotency"]["ignore"] == [one.replace("$", "$$") for one in sorted(names) if one.isprintable()]
