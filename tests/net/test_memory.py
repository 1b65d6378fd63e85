"""What peers can make the proxy hold."""

import asyncio
import signal
import ssl
import time
from contextlib import ExitStack

import psutil
import pytest

from tests.support.peers import CHUNKED_200, Client, answer, get, message
from tests.support.programs import forks, wait_for
from tests.support.simulation.stage import on_stage
from tests.support.simulation.wire import raw_client, request_head


def test_bodies_that_arrive_in_one_burst_are_not_all_in_memory(with_policy, api):
    server, proxy = api(), with_policy(rate_limit="1/h", timeouts={"wait": False, "total": False})
    get(proxy, server.url)
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(proxy.port)) for _ in range(900)]
        proxy.admin("/healthz")
        before = proxy.memory()
        proxy.process.send_signal(signal.SIGSTOP)
        for client in clients:
            client.send(message("PUT", server.url, body=bytes(60_000)))
        proxy.process.send_signal(signal.SIGCONT)
        wait_for(lambda: proxy.metric("queued") == 900, 20)
        assert proxy.memory() - before < 42_000_000  # the bodies have 54 MB


@pytest.mark.parametrize("after", [0.26, 0.6], ids=["while the backlog shows", "while the journal is asked"])
@on_stage()
async def test_late_body_does_not_stay_in_its_connections_buffer_after_a_stall(stage, after):
    await stage.instances[0].freeze(2)
    stage.disk.delay = 1
    await raw_client(stage, request_head("PUT", 60_000), after, bytes(60_000))
    await asyncio.sleep(after + 0.005)
    assert ([len(session.buffer) for session in stage.parts.sessions], stage.requests) == ([0], [])


@pytest.mark.parametrize("kind", ["length", "chunked", "tunnel", "tls"])
def test_client_that_stops_reading_costs_at_most_256_kib_and_can_go_on(start, api, pki, keep, kind):
    body = bytes(range(256)) * (64 << 10)
    large = CHUNKED_200 + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if kind == "chunked" else answer(200, body)
    server, proxy = api(large, tls=pki.server() if kind == "tls" else None), start(hosts={"localhost": pki.trusted})
    trust = ssl.create_default_context(cafile=proxy.state / "public/ca.pem")

    def ask():
        client, inside = keep(Client(proxy.port)), kind in ("tunnel", "tls")
        if inside:
            client.tunnel(server.host)
        if kind == "tls":
            client.secure(trust)
        return client.send(message("GET", f"{server.url}/", absolute=not inside))

    def is_at_rest():
        used = proxy.cpu_seconds()
        time.sleep(0.3)
        return proxy.cpu_seconds() == used

    ask().reply()
    before, clients = proxy.memory(), [ask() for _ in range(80)]
    wait_for(lambda: len(server.calls) == 81 and is_at_rest(), 30)
    assert (proxy.memory() - before) / 80 <= 256 << 10
    assert clients[0].reply().body == body


def test_proxy_that_makes_a_ca_but_no_certificate_never_loads_the_library(start, monkeypatch):
    monkeypatch.setattr(forks, "allowed", False)
    proxy = start(hosts={"api.test": {}})
    assert (proxy.state / "public/ca.pem").exists()
    assert not [part for part in psutil.Process(proxy.process.pid).memory_maps() if "cryptography" in part.path]
