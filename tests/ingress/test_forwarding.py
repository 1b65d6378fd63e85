"""What goes in comes out."""

import gzip
import http.client
import os
import socket
import sys
import threading
import time
import uuid

import pytest

from tests.support.journals import left_in_a_stall
from tests.support.peers import (
    CHUNKED_200,
    Client,
    Hold,
    answer,
    call,
    close,
    echo,
    get,
    hang,
    message,
    post,
    reset,
    sleep,
)
from tests.support.programs import wait_for


def test_request_and_reply_pass_byte_for_byte(shared, api):
    fields = [("x-lower", "1"), ("X-Twice", "a"), ("X-Name", "Jürgen"), ("X-Twice", "b"), ("X-Correlation-ID", "c1")]
    packed = gzip.compress(b"x" * 999)
    server = api(sent_back := answer(302, packed, [*fields, ("Content-Encoding", "gzip"), ("Location", "/next")]))
    url = f"{server.url}//a/../%7e;v=1?sig=a%2Bb+&f[0]=|"
    with Client(shared.port) as client:
        assert client.send(message("POST", url, fields, packed)).stream.read(len(sent_back)) == sent_back
    assert server.calls[0].head + b"\r\n" + server.calls[0].body == message("POST", url, fields, packed, absolute=False)


def test_only_hop_by_hop_headers_go_and_only_an_id_is_added(shared, api):
    server = api()
    hops = {
        "Connection": "X-Hop, Upgrade, Host",
        "X-Hop": 1,
        "Upgrade": "h2c",
        "TE": "trailers",
        "Proxy-Authorization": "x",
    }
    made = get(shared, server.url, hops).headers["X-Correlation-ID"]
    assert server.calls[0].headers == {"host": server.host, "x-correlation-id": made}
    assert (server.calls[0].target, uuid.UUID(made).version, str(uuid.UUID(made))) == ("/", 4, made)


@pytest.mark.parametrize("size", [0, 200, 70_000, 3 << 20])
@pytest.mark.parametrize("chunked", [False, True])
def test_body_of_any_size_and_framing_is_resent_whole(shared, api, size, chunked):
    server, body = api(reset, 503, lambda seen: answer(200, seen.body)), os.urandom(size)
    framed = (b"%x\r\n%b\r\n" % (size, body) if size else b"") + b"0\r\n\r\n"
    with Client(shared.port) as client:
        client.send(
            message("PUT", server.url, {"Transfer-Encoding": "chunked"}) + framed
            if chunked
            else message("PUT", server.url, body=body)
        )
        assert client.reply().body == body and client.call("GET", server.url).status == 200
    assert [seen.body == body for seen in server.calls[:3]] == [True] * 3


@pytest.mark.parametrize(
    "beginning", [CHUNKED_200 + b"1\r\nx\r\n", answer(200, b"x" * 400_000)[:-1], b"HTTP/1.0 200 OK\r\n\r\nx"], ids=len
)
@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_break_in_a_flowing_reply_reaches_the_client_as_a_break(shared, api, beginning, version):
    server = api([beginning, hold := Hold(), reset])
    with Client(shared.port) as client:
        flowing = client.send(f"GET {server.url}/ HTTP/{version}\r\n\r\n".encode()).head()
        hold.set()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            flowing.read()
    assert len(server.calls) == 1


def test_pipelined_replies_keep_their_order_and_a_bad_one_spoils_none_before_it(shared, api):
    server = api(lambda seen: answer(200, seen.target.encode() + seen.body))
    chunked = message("POST", f"{server.url}/b", {"Transfer-Encoding": "chunked"}) + b"1\r\nx\r\n0\r\nT: t\r\n\r\n\r\n"
    with Client(shared.port) as client:
        client.send(message("GET", f"{server.url}/a") + chunked + message("GET", f"{server.url}/c") + b"?\r\n\r\n")
        assert [client.reply().body for _ in range(3)] == [b"/a", b"/bx", b"/c"]
        assert client.reply().code_word == "bad_request"
    assert len(server.connections) == 1 and "t" not in server.calls[2].headers


@pytest.mark.parametrize(
    "first",
    [
        answer() + b"HTTP/1.1 2",
        CHUNKED_200 + b"2\r\nok\r\n0\r\n\r\nHTTP/1.1 2",
        [answer(), sleep(0.02), answer(500)],
        CHUNKED_200 + b"2\r\nok\r\n0\r\nSet-Cookie: a\r\n\r\n",
    ],
    ids=["after-length", "after-chunks", "while-idle", "trailer"],
)
def test_nothing_of_one_reply_reaches_the_next_call(shared, api, first):
    is_all_sent = threading.Event()
    server = api([first, lambda _: is_all_sent.set()], answer(200, b"next"))
    assert get(shared, server.url).body == b"ok" and is_all_sent.wait(30)
    following = post(shared, server.url)
    assert (following.body, following.headers["Set-Cookie"]) == (b"next", None)


def test_replies_without_a_body(shared, api):
    server = api(answer()[:-2], b"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", b"HTTP/1.1 204 None\r\n\r\n", 200)
    with Client(shared.port) as client:
        assert [client.call(method, server.url).status for method in ("HEAD", "GET", "GET", "GET")] == [
            200,
            304,
            204,
            200,
        ]
        assert client.call("HEAD", "http://127.0.0.1:0/").status == 502
        assert client.call("GET", server.url).body == b"ok"


WAITING = {"Expect": "100-continue", "Content-Length": 2}


def test_continue_of_the_api_is_passed_on(shared, api):
    server = api([b"HTTP/1.1 100 Continue\r\n\r\n", lambda seen: answer(body=seen.stream.read(2))], reads_body=False)
    with Client(shared.port) as client:
        assert client.send(message("POST", server.url, WAITING)).stream.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert client.send(b"hi").reply().body == b"hi"


def test_head_goes_on_if_a_small_body_does_not_follow(shared, api):
    with Client(shared.port) as client:
        assert client.call("POST", api(401, reads_body=False).url, {"Content-Length": 2}).status == 401


def test_options_for_a_whole_server_is_sent_as_a_star(shared, api):
    call(shared, "OPTIONS", (server := api()).url)
    assert server.calls[0].target == "*"


@pytest.mark.parametrize("method", ["OPTIONS", "TRACE"])
def test_max_forwards_counts_down_and_ends_at_the_proxy(shared, api, method):
    server = api(204)
    replies = [call(shared, method, f"{server.url}/", {"Max-Forwards": hops, "Cookie": "secret"}) for hops in (0, 2)]
    assert (replies[0].status, b"secret" in replies[0].body) == (200, False)
    assert [seen.headers["max-forwards"] for seen in server.calls] == ["1"]


def three_writes(server):
    return b"".join(message("POST", server.url, body=body) for body in (b"a", b"b", b"c"))


def test_pipelined_writes_before_a_half_close_are_all_answered_and_none_is_missed(start, api):
    server, proxy = api(201), start()
    with Client(proxy.port) as client:
        client.send_and_half_close(three_writes(server))
        assert [client.reply().status for _ in range(3)] == [201] * 3
    proxy.logged("call", 3)
    assert proxy.journal() == []


def test_pipelined_write_whose_answer_is_not_taken_is_missed(start, api):
    server, proxy = api([hold := Hold(), 201]), start()
    with Client(proxy.port) as client:
        client.send(three_writes(server))
        wait_for(lambda: server.calls)
    hold.set()
    proxy.logged("journal_entry")
    time.sleep(0.3)  # in which the others would be sent
    proxy.stop()
    states = [entry["state"] for entry in proxy.journal() if not left_in_a_stall(entry)]
    assert states == ["reply_missed"] * len(server.calls)


@pytest.mark.skipif(sys.platform == "win32", reason="there a reset discards the reply that came before it")
def test_early_refusal_reaches_a_client_that_sends_everything_first(shared, api):
    server = api([answer(413), close], reads_body=False)
    assert {post(shared, server.url, body=b"x" * (20 << 20)).status for _ in range(5)} == {413}


def test_upload_goes_on_after_an_early_acceptance(shared, api):
    received = []
    server = api([202, lambda seen: received.append(len(seen.stream.read(5 << 20)))], reads_body=False)
    assert post(shared, server.url, body=b"x" * (5 << 20)).status == 202
    assert wait_for(lambda: received) == [5 << 20]


def test_stream_flows_at_once_and_ends_when_its_client_leaves(shared, api):
    server = api([CHUNKED_200, *[b"3\r\ntic\r\n", sleep(0.02)] * 1000])
    with Client(shared.port) as client:
        assert client.send(message("GET", server.url)).head().read(3) == b"tic"
    wait_for(lambda: not server.connections[0].open)


def test_client_that_only_half_closes_gets_its_answer_and_no_journal_entry(start, api):
    server, proxy = api([sleep(0.2), 201]), start()
    with Client(proxy.port) as client:
        client.send_and_half_close(message("POST", server.url, body=b"x"))
        assert client.reply().status == 201
    proxy.logged("call")
    assert proxy.journal() == []


def test_websocket_and_tunnel_relay_both_ways_with_half_closes(shared, api):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    server = api([b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhi", echo])
    with Client(shared.port) as direct, Client(shared.port).tunnel(server.host) as tunnelled:
        for client, absolute in ((direct, True), (tunnelled, False)):
            assert client.send(message("GET", f"{server.url}/", upgrade, absolute=absolute)).head().status == 101
            client.send(b" there").socket.shutdown(socket.SHUT_WR)
            assert client.stream.read() == b"hi there"


def test_ntlm_connection_stays_with_its_client_and_ends_with_it(shared, api):
    server = api(401, 200)
    with Client(shared.port) as client:
        for headers in ({"Authorization": "NTLM one"}, {"Authorization": "NTLM three"}, {}):
            client.call("POST", server.url, headers, b"")
            get(shared, server.url)
    ours, theirs = server.calls[0].connection, server.calls[1].connection
    assert [seen.connection is ours for seen in server.calls] == [True, False] * 3
    wait_for(lambda: theirs.open and not ours.open)


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (b"\x00\x01garbage", "bad_request"),
        (b"GET / HTTP/1.1\r\n\r\n", "bad_request"),
        (b"GET ftp://a/ HTTP/1.1\r\n\r\n", "bad_request"),
        (b"PRI * HTTP/2.0\r\n\r\n", "bad_request"),
        (b"CONNECT a:99999 HTTP/1.1\r\n\r\n", "bad_request"),
        (b"GET http://a/ HTTP/1.1\r\n" + b"A: b\r\n" * 257 + b"\r\n", "head_too_large"),
        (b"GET /" + b"a" * 300_000, "head_too_large"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_request_gets_one_clear_answer(shared, sent, code):
    with Client(shared.port) as client:
        assert (client.send(sent).reply().code_word, client.stream.read()) == (code, b"")


def test_bad_chunk_never_becomes_a_whole_request(shared, api):
    server = api()
    with Client(shared.port) as client:
        client.send(message("POST", server.url, {"Transfer-Encoding": "chunked"}) + b"1\r\nx\r\n")
        wait_for(lambda: server.connections)
        assert client.send(b"zz\r\n").reply().code_word == "bad_request"
    wait_for(lambda: not server.connections[0].open)
    assert server.calls == []


@pytest.mark.parametrize(
    "garbage", [b"220 mail ready\r\n", answer(200, b"", {"Content-Length": 5}), b"HTTP/1.1 101 Go\r\n\r\n"]
)
def test_reply_that_is_not_http(shared, api, garbage):
    server = api([garbage, hang])
    assert [call(shared, method, server.url).code_word for method in ("GET", "POST")] == [
        "bad_response",
        "outcome_unknown",
    ]
