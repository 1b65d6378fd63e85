"""Was it saved or not?"""

import hashlib
import signal
import time

from tests.support.journals import count_rows
from tests.support.peers import CHUNKED_200, Client, Hold, answer, at_once, get, hang, message, post, reset, sleep
from tests.support.programs import wait_for

ORDER, DEDUPE = b'{"item": 7}', {"dedupe": "10m"}


def give_up(proxy, server, hold, headers=(), body=ORDER):
    before = len(server.calls)
    with Client(proxy.port) as client:
        client.send(message("POST", server.url, headers, body))
        wait_for(lambda: len(server.calls) > before)
    hold.set()


def states(proxy):
    return [(entry["state"], entry["status"]) for entry in proxy.journal()]


def test_only_writes_in_doubt_stay_and_each_is_logged(start, api):
    server, proxy = api(201, 500, 503, reset, 504, 500, [hold := Hold(), 201]), start()
    for n, headers in enumerate(({}, {}, {}, {"X-Correlation-ID": "c1"}, {}, {"Idempotency-Key": "k"})):
        post(proxy, f"{server.url}/users/ann@example.com/orders?token={n}", headers, ORDER)
    give_up(proxy, server, hold)
    logged = proxy.logged("journal_entry", 4)
    wait_for(lambda: len(proxy.journal()) >= 4)
    assert states(proxy) == [("unknown", None), ("unknown", 504), ("unknown", 500), ("reply_missed", 201)]
    first = proxy.journal()[0]
    assert first.items() <= logged[0].items()
    assert (first["correlation_id"], first["path"], first["body_sha256"]) == (
        "c1",
        "/users/***@example.com/orders",
        hashlib.sha256(ORDER).hexdigest(),
    )
    assert first["id"] in proxy.run("journal").stdout
    assert [proxy.run("journal", "resolve", first["id"]).returncode for _ in range(2)] == [0, 2]
    wait_for(lambda: proxy.metric("journal_entries", state="unknown") == 2)


def test_write_under_way_is_listed_only_once_its_process_is_dead(start, api):
    server, proxy = api(hang), start()
    neighbour, large = start(server={"state_dir": str(proxy.state)}), b"x" * (3 << 20)
    with Client(proxy.port) as whole, Client(proxy.port) as partial:
        whole.send(message("POST", server.url, body=large))
        wait_for(lambda: server.calls)
        partial.send(message("POST", server.url, body=large)[:-1])
        wait_for(lambda: count_rows(proxy.state / "journal.db", "writes") == 2, 30)  # a slow write gets a row
        assert neighbour.journal() == []
        proxy.stop(signal.SIGKILL)
    assert [entry["body_sha256"] for entry in proxy.journal()] == [hashlib.sha256(large).hexdigest(), None]
    assert len(neighbour.logged("journal_entry", 2)) == 2


def test_generated_key_is_the_same_on_every_attempt_and_only_on_writes(with_policy, api):
    server, proxy = api(reset, 201), with_policy(idempotency={"generate": True})
    post(proxy, server.url, {"Idempotency-Key": ""})
    post(proxy, server.url, {"Idempotency-Key": "own"})
    get(proxy, server.url)
    first, *others = (seen.headers.get("idempotency-key") for seen in server.calls)
    assert first and others == [first, "own", None]


def test_twin_gets_the_reply_that_the_first_client_missed(with_policy, api):
    server, proxy = (
        api([hold := Hold(), sleep(0.1), CHUNKED_200, sleep(0.1), b"1\r\n1\r\n0\r\n\r\n"], answer(201, b"2")),
        with_policy(idempotency=DEDUPE),
    )
    give_up(proxy, server, hold, {"Date": "a", "traceparent": "a", "X-Correlation-ID": "a"})
    replay = post(proxy, server.url, {"Date": "b", "traceparent": "b", "X-Correlation-ID": "b"}, ORDER)
    assert (replay.body, replay.headers["Outrigger-Replayed"], replay.headers["X-Correlation-ID"]) == (
        b"1",
        "true",
        "b",
    )
    assert post(proxy, server.url, body=ORDER).body == b"2"
    wait_for(lambda: not proxy.journal())


def test_different_or_deliberate_writes_are_never_merged(with_policy, api):
    server, proxy = api([hold := Hold(), 201], *[201] * 5, [sleep(0.2), 201]), with_policy(idempotency=DEDUPE)
    give_up(proxy, server, hold, {"Account": "a"})
    post(proxy, server.url, {"Account": "b"}, ORDER)
    post(proxy, f"{server.url}/?x", {"Account": "a"}, ORDER)
    post(proxy, server.url, {"Account": "a"}, b"other")
    post(proxy, server.url, {"Account": "a", "X-Booking-Date": "2027-01-02"}, ORDER)
    post(proxy, server.url, {"Account": "a", "X-Workspan": "2"}, ORDER)
    at_once(2, lambda _: post(proxy, server.url))
    assert len(server.calls) == 8


def test_twin_of_an_open_write_is_held_across_a_restart_until_a_person_resolves_it(with_policy, api):
    server, proxy = api(reset, 201), with_policy(idempotency=DEDUPE)
    post(proxy, server.url, body=ORDER)
    proxy.stop()
    (entry,) = proxy.start().journal()
    assert f"journal resolve {entry['id']}" in post(proxy, server.url, body=ORDER).error["message"]
    proxy.run("journal", "resolve", entry["id"])
    assert (post(proxy, server.url, body=ORDER).status, len(server.calls)) == (201, 2)


def test_twin_of_an_unknown_write_is_sent_with_its_key_until_one_is_answered(with_policy, api):
    server, proxy = api(reset, 503, 201), with_policy(retry=False, idempotency=DEDUPE | {"generate": True})
    assert [post(proxy, server.url).code_word for _ in range(2)] == ["outcome_unknown"] * 2 and len(
        proxy.journal()
    ) == 1
    assert post(proxy, server.url).status == 201
    assert len({seen.headers["idempotency-key"] for seen in server.calls}) == 1
    wait_for(lambda: not proxy.journal())


def test_dedupe_ends_with_its_window(with_policy, api):
    server, proxy = api(reset, 201), with_policy(idempotency={"dedupe": 0.3})
    post(proxy, server.url)
    time.sleep(0.35)
    assert post(proxy, server.url).status == 201


def test_reply_that_breaks_off_is_missed_but_a_stream_that_the_client_hangs_up_on_is_not(start, api):
    events = CHUNKED_200.replace(b"OK", b"OK\r\nContent-Type: text/event-stream")
    server, proxy = api([CHUNKED_200, hold := Hold(), reset], [events, *[b"1\r\nx\r\n", sleep(0.02)] * 999]), start()
    with Client(proxy.port) as broken, Client(proxy.port) as streaming:
        broken.send(message("POST", server.url, body=ORDER)).head()
        hold.set()
        broken.stream.read()
        streaming.send(message("POST", server.url, body=b"other")).head()
    proxy.logged("call", 2)
    assert wait_for(lambda: states(proxy)) == [("reply_missed", 200)]


def test_stalled_proxy_sends_one_of_the_copies_that_piled_up(start, api):
    server, proxy = api(201), start()
    proxy.process.send_signal(signal.SIGSTOP)
    for _ in range(3):
        with Client(proxy.port) as abandoned:
            abandoned.send(message("POST", server.url, body=ORDER))
            time.sleep(0.3)
    with Client(proxy.port).send(message("POST", server.url, body=ORDER)) as last:
        proxy.process.send_signal(signal.SIGCONT)
        assert last.reply().status == 201
    proxy.logged("call", 4)
    assert (len(server.calls), proxy.logged("client_timeout_learned", 0)) == (1, [])


def test_write_under_way_when_the_proxy_stalls_is_answered_for(start, api):
    server, proxy = api([hold := Hold(), 201]), start()
    with Client(proxy.port).send(message("POST", server.url, body=ORDER)):
        wait_for(lambda: server.calls)
        proxy.process.send_signal(signal.SIGSTOP)
        time.sleep(0.8)
        hold.set()
    proxy.process.send_signal(signal.SIGCONT)
    assert (post(proxy, server.url, body=ORDER).status, len(server.calls)) == (201, 1)


def test_calls_on_an_authenticated_connection_are_never_duplicates(with_policy, api):
    server, proxy = api(200, 200, [hold := Hold(), sleep(0.1), 201], 201), with_policy(idempotency=DEDUPE)
    with Client(proxy.port) as ann, Client(proxy.port) as bob:
        for client in (ann, bob):
            client.call("GET", server.url, {"Authorization": "NTLM eA=="})
        with ann.send(message("POST", server.url, body=ORDER)):
            wait_for(lambda: len(server.calls) == 3)
        hold.set()
        bob.call("POST", server.url, body=ORDER)
    assert len(server.calls) == 4
