"""Retries, timeouts and limits: on real sockets, and on the virtual clock where the moment matters."""

import asyncio
import re
import socket
import threading
import time
from http.client import IncompleteRead

import pytest

from tests.support.peers import (
    CHUNKED_200,
    Client,
    Hold,
    answer,
    at_once,
    call,
    close,
    get,
    message,
    post,
    reset,
    sleep,
)
from tests.support.programs import HOST, unused_port, wait_for
from tests.support.simulation.stage import on_stage, together
from tests.support.simulation.wire import raw_api, raw_client, reply_head, request_head


def test_get_outlasts_passing_faults_under_one_id(start, api):
    server, proxy = api(reset, [answer()[:-1], close], CHUNKED_200.replace(b"200", b"503") + b"0\r\n\r\n", 200), start()
    reply = get(proxy, server.url)
    assert (reply.body, reply.headers["Outrigger-Attempts"]) == (b"ok", "4")
    assert {seen.headers["x-correlation-id"] for seen in server.calls} == {reply.headers["X-Correlation-ID"]}
    assert [event.get("error") or event["status"] for event in proxy.logged("retry", 3)] == ["upstream_closed"] * 2 + [
        503
    ]
    proxy.logged("call")
    assert [proxy.metric(name) for name in ("attempts_total", "retries_total", "requests_total", "in_flight")] == [
        4,
        3,
        1,
        0,
    ]


def test_keyless_post_is_not_resent_after_a_reset(shared, api):
    reply = post(shared, (server := api(reset, 201)).url)
    assert (reply.status, reply.code_word, reply.headers["X-Should-Retry"], len(server.calls)) == (
        502,
        "outcome_unknown",
        "false",
        1,
    )


def test_key_that_the_upstream_never_sees_makes_nothing_repeatable(with_policy, shared, api):
    server, key = api(reset), {"Idempotency-Key": "k"}
    post(with_policy(headers={"remove": "idempotency-key"}), server.url, key)
    post(shared, server.url, key | {"Connection": "Idempotency-Key"})
    assert len(server.calls) == 2


def test_post_that_was_never_sent_is_retried_and_spends_no_rate(with_policy, api):
    port, proxy = (
        unused_port(),
        with_policy(rate_limit="1/min", retry={"attempts": 50, "backoff": {"base": 0.1, "max": 0.1}}),
    )
    threading.Timer(0.2, api, [201], {"port": port}).start()
    assert post(proxy, f"http://{HOST}:{port}/", body=b"x" * 200_000).status == 201


def test_what_cannot_be_kept_is_not_retried(with_policy, api):
    proxy = with_policy(retry={"max_body": "1KiB"})
    assert call(proxy, "PUT", api(503, 200).url, body=b"x" * 1025).status == 503
    assert len(get(proxy, api(answer(503, b"x" * (2 << 20)), 200).url).body) == 2 << 20


@pytest.mark.parametrize(
    ("length", "answer", "status", "named"),
    [(0, [], 504, "total"), (0, [reply_head(200, 2) + b"o"], 200, "idle"), (9, [], 408, "idle")],
    ids=["silent API", "stalled reply", "stalled upload"],
)
@on_stage(timeouts={"attempt": 40, "total": 60, "idle": 10})
async def test_each_timeout_is_named(stage, length, answer, status, named):
    raw_api(stage, answer)
    client = await raw_client(stage, request_head("POST" if length else "GET", length))
    await asyncio.sleep(100)
    assert (client.status, [event["timeout"] for event in stage.logged("call")]) == (status, [named])
    assert [event["timeout_ms"] for event in stage.logged("retry")] == [40_000] * (named == "total")
    assert client.closed or status != 200, "a reply that has begun can only break off"


def test_upload_that_the_api_does_not_read_ends_as_idle(with_policy, api):
    server, proxy = api([hold := Hold(), close], reads_body=False), with_policy(timeouts={"idle": 2})
    assert post(proxy, server.url, body=b"x" * (30 << 20)).status == 504
    hold.set()
    assert proxy.logged("call")[0]["timeout"] == "idle"


def test_connect_timeout_covers_the_handshake(start, keep):
    mute = keep(socket.create_server((HOST, 0)))
    proxy = start(defaults={"timeouts": {"connect": 0.1}, "retry": False})
    assert post(proxy, f"https://{HOST}:{mute.getsockname()[1]}/").code_word == "connect_timeout"


def test_client_that_leaves_a_queue_is_never_sent_even_with_a_large_body(with_policy, api):
    server, proxy = api(), with_policy(rate_limit="1/10s")
    get(proxy, server.url)
    with Client(proxy.port) as client:
        client.send(message("POST", server.url, body=b"x" * (8 << 20)))
        wait_for(lambda: proxy.metric("queued"))
        time.sleep(0.5)  # one that closes at once has not given up
    assert (proxy.logged("call", 2)[1]["error"], proxy.metric("queued"), len(server.calls)) == ("cancelled", 0, 1)


def test_attempt_whose_client_left_is_not_retried(start, api):
    server, proxy = api([hold := Hold(), 503]), start()
    with Client(proxy.port) as client:
        client.send(message("GET", server.url))
        wait_for(lambda: server.calls)
    hold.set()
    assert (proxy.logged("call")[0]["error"], len(server.calls)) == ("cancelled", 1)


@on_stage(rate_limit="5/s")
async def test_calls_that_a_slow_connect_bunched_up_still_keep_the_rate(stage):
    calls = together(stage.get() for _ in range(12))
    while stage.now() < 2.5:  # when every connection is made
        stage.connect_takes = 2.5 - stage.now()
        await asyncio.sleep(0.01)
    assert {got.status for got in await calls} == {200}
    times = stage.times()
    assert times[0] >= 2.5 and min(later - earlier for earlier, later in zip(times, times[5:], strict=False)) >= 1


def test_slot_is_held_until_the_reply_ends(with_policy, api):
    server = api([CHUNKED_200, sleep(0.3), b"0\r\n\r\n"])
    proxy = with_policy(rate_limit={"concurrency": 1})
    at_once(2, lambda _: get(proxy, server.url))
    assert server.calls[1].at - server.calls[0].at >= 0.3


def test_429_pauses_the_next_call_too(start, api):
    server, proxy = api(answer(429, headers={"Retry-After": "0.5"}), 201), start()
    assert [post(proxy, server.url).status for _ in range(2)] == [429, 201]
    assert server.calls[1].at - server.calls[0].at >= 0.5 and proxy.metric("throttled_total") == 1


@on_stage(breaker={"failures": 2, "cooldown": 0.5}, retry=False)
async def test_breaker_lets_one_call_probe(stage):
    stage.script(500, 503, (0.3, 200))
    *_, refused = [await stage.get() for _ in range(3)]
    assert (refused.error, refused.headers["retry-after"]) == ("circuit_open", "1")
    await asyncio.sleep(0.5)
    assert sorted(got.status for got in await together(stage.get() for _ in range(4))) == [200, 503, 503, 503]
    assert (await stage.get()).status == 200


def test_gauge_shows_a_breaker_until_its_probe_has_succeeded(with_policy, api):
    server, proxy = api(500, 200), with_policy(breaker={"failures": 1, "cooldown": 0.1}, retry=False)
    get(proxy, server.url)
    assert proxy.metric("circuit_open") == 1
    wait_for(lambda: get(proxy, server.url).status == 200)
    assert proxy.metric("circuit_open") == 0


def test_only_error_bodies_without_structure_are_normalized(with_policy, api):
    proxy, html = with_policy(normalize_errors=True, retry=False), {"Content-Type": "text/html", "Retry-After": 7}
    reply = get(proxy, api(answer(503, b"<html>SELECT</html>", html)).url)
    assert (reply.status, reply.code_word, reply.headers["Retry-After"]) == (503, "upstream_error", "7")
    for body, headers in ((b'{"a": 1}', html), (b"<soap:Fault/>", {"Content-Type": "text/xml"})):
        assert get(proxy, api(answer(500, body, headers)).url).body == body


def test_hint_is_obeyed_on_any_status_that_is_retried(with_policy, api):
    server = api(answer(202, headers={"Retry-After": "0.3"}), 200)
    assert get(with_policy(retry={"statuses": 202}), server.url).status == 200
    assert server.calls[1].at - server.calls[0].at >= 0.3


def test_error_page_that_forbids_it_is_not_normalized_and_our_proxy_status_comes_last(with_policy, api):
    proxy = with_policy(normalize_errors=True, retry=False)
    assert get(proxy, api(answer(500, b"page", {"Cache-Control": "private, no-transform"})).url).body == b"page"
    reply = get(proxy, api(answer(502, b"page", {"Proxy-Status": "cdn; error=dns_error"})).url)
    assert [one.partition(";")[0] for one in reply.headers.get_all("Proxy-Status")] == ["cdn", "outrigger"]


@on_stage()
async def test_slow_reply_is_held_back_for_a_second_at_most(stage):
    raw_api(stage, [reply_head(200, 2) + b"o"])
    client = await raw_client(stage, request_head())
    await asyncio.sleep(3)
    assert (client.status, client.heard_at) == (200, 1)


def test_reply_that_keeps_breaking_reaches_the_client_as_a_break(start, api):
    server, proxy = api([answer(body=b"whole")[:-1], close]), start()
    with pytest.raises(IncompleteRead) as broken:
        get(proxy, server.url)
    assert (broken.value.partial, len(server.calls), proxy.logged("call")[0]["error"]) == (
        b"whol",
        4,
        "upstream_closed",
    )


def test_connection_is_not_used_again_after_half_an_exchange(start, api):
    server, proxy = api(413, reads_body=False), start()
    with Client(proxy.port) as client:
        client.send(message("POST", server.url, body=b"x" * 100_000)[:-1]).reply()
    assert (get(proxy, server.url).status, len(server.connections)) == (413, 2)


EXPECT = "Expect: 100-continue\r\n"


@on_stage()
async def test_no_continue_comes_while_the_api_may_still_refuse(stage):
    raw_api(stage, [1.2, reply_head(401)])
    client = await raw_client(stage, request_head("POST", 2, EXPECT))
    await asyncio.sleep(2)
    assert client.status == 401


@on_stage()
async def test_417_leaves_the_connection_open(stage):
    raw_api(stage, [reply_head(417)], [reply_head(201)])
    client = await raw_client(stage, request_head("PUT", 2, EXPECT), 1, request_head("PUT"))
    await asyncio.sleep(2)
    assert re.findall(rb"HTTP/1.1 (\d+)", client.data) == [b"417", b"201"]
