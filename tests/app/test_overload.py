"""The excess is refused clearly, healthy calls go on, and the proxy recovers by itself."""

import asyncio
import os
import resource
import socket
import struct
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.conftest import missing
from tests.support.peers import Client, answer, call, get, message, reset
from tests.support.programs import HOST, Outrigger, wait_for
from tests.support.simulation.peers import ClientEnd
from tests.support.simulation.stage import on_stage


def sockets_of(proxy):
    """Not all its descriptors, since it opens some files only when it first needs them."""
    return sum(descriptor.is_socket() for descriptor in Path(f"/proc/{proxy.process.pid}/fd").iterdir())


def is_healthy(proxy, server):
    return proxy.admin("/healthz")[0] == get(proxy, server.url).status == 200


@pytest.mark.needs("prlimit")
def test_ten_thousand_connections_with_heads_that_trickle(keep, api):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 16_000:
        missing("a hard limit of 16,000 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    server, proxy = api(), Outrigger()
    proxy.prefix = ["prlimit", "--nofile=1024:"]  # the usual soft limit, which it has to raise
    keep(proxy).logged("listening")  # its ports are open a moment before its last descriptors are
    before = sockets_of(proxy)
    with ExitStack() as stack:
        for _ in range(10_000):
            client = stack.enter_context(socket.create_connection((HOST, proxy.port), 60))
            # A reset, or their ports would be of no use to other tests for a minute.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(b"GET http://a.test/ HT")
        assert get(proxy, server.url).status == 200  # it is accepted after all the others
        assert is_healthy(proxy, server)
    wait_for(lambda: sockets_of(proxy) <= before + 1, 60)  # the one to the API


@on_stage()
async def test_head_that_trickles_is_refused_after_thirty_seconds_whatever_its_progress(stage):
    await stage.connect(client := ClientEnd(), HOST)
    first_part = SimpleNamespace(encoded=lambda: b"GET http://a.test/ HT")
    asyncio.get_running_loop().call_later(15, client.transport.write, b"TP/1.1\r\nA")
    assert ((await client.call(first_part, 600)).error, round(stage.now())) == ("client_timeout", 30)
    await asyncio.sleep(1)
    assert not stage.parts.sessions


@pytest.mark.needs("prlimit")
def test_descriptors_running_out(keep, api):
    server, proxy = api(), Outrigger()
    proxy.prefix = ["prlimit", "--nofile=200:200"]
    keep(proxy)
    with Client(proxy.port) as regular, ExitStack() as stack:
        crowd = [stack.enter_context(Client(proxy.port)) for _ in range(400)]
        refusal = crowd[-1].reply()
        assert (refusal.status, "too many connections" in refusal.error["message"]) == (429, True)
        assert proxy.admin("/healthz")[0] == regular.call("GET", server.url).status == 200
        wait_for(lambda: is_healthy(proxy, server), 60)  # the idle ones make room


def test_readers_that_stall_hold_little_memory_and_are_let_go(start, api):
    server, large = api(), api(answer(200, b"x" * (30 << 20)))
    proxy = start(defaults={"timeouts": {"idle": 2}})
    before = proxy.memory()
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(Client(proxy.port)).send(message("GET", large.url))
        wait_for(lambda: len(large.calls) == 30, 30)
        time.sleep(1)
        assert proxy.memory() - before < 50 << 20 and is_healthy(proxy, server)
        wait_for(lambda: proxy.metric("errors_total", error="client_timeout") == 30, 60)
        wait_for(lambda: proxy.metric("in_flight") == 0, 30)


@pytest.mark.needs("prlimit")
def test_body_that_the_spool_has_no_room_for_is_sent_once_and_whole(keep, api):
    server, proxy, body = api(reset, 200), Outrigger(), os.urandom(3 << 20)
    proxy.prefix = ["prlimit", f"--fsize={1 << 20}"]
    assert call(keep(proxy), "PUT", server.url, body=body).code_word == "outcome_unknown"
    assert [seen.body == body for seen in server.calls] == [True] and is_healthy(proxy, server)


@pytest.mark.parametrize("reader", ["blocks", "closes"])
def test_log_reader_that_fails_stalls_no_call(api, reader):
    server, proxy, (read_end, write_end) = api(), Outrigger(), os.pipe()
    with ExitStack() as stack:
        stack.push(proxy.start(stdout=write_end))
        stack.callback(os.close, write_end)
        os.close(read_end) if reader == "closes" else stack.callback(os.close, read_end)
        client = stack.enter_context(Client(proxy.port))
        for _ in range(50):
            is_dropping = proxy.metric("log_lines_dropped_total")
            assert {client.call("GET", f"{server.url}{'/long' * 190}").status for _ in range(200)} == {200}
            if is_dropping:
                break
        assert is_dropping
        assert is_healthy(proxy, server) and proxy.stop() == 0
