"""A reload closes the tunnels that the new file would refuse to open, and no others."""

from asyncio import Protocol, sleep
from contextlib import suppress

import pytest

from tests.support.peers import Client, echo
from tests.support.programs import HOST, wait_for
from tests.support.simulation.stage import on_stage

LOGIN = "Proxy-Authorization: Basic c2hvcDpvbmU=\r\n"  # shop:one
CLIENTS = {"shop": {"password": "one"}, "old": {"addresses": "127.0.0.2"}}


def echoes(client):
    with suppress(ConnectionError):
        return client.send(b"ping").stream.read(4) == b"ping"
    return False


@pytest.mark.parametrize(
    ("changed", "shop_stays", "old_stays"),
    [
        ({"hosts": {HOST: {"rate_limit": "1/s"}}}, True, True),
        ({"server": {"unlisted": "deny"}}, False, False),
        ({"server": {"allow_clients": "127.0.0.2"}}, False, True),
        ({"clients": CLIENTS | {"shop": {"password": "two"}}}, False, True),
        ({"clients": {"shop": CLIENTS["shop"]}}, True, False),
        ({"clients": CLIENTS | {"old": CLIENTS["old"] | {"hosts": "other.test"}}}, True, False),
    ],
)
def test_only_forbidden_tunnels_are_closed(start, api, keep, changed, shop_stays, old_stays):
    server, proxy = api([200, echo]), start(clients=CLIENTS)
    shop, old = keep(Client(proxy.port)), keep(Client(proxy.port, "127.0.0.2"))
    for client, login in ((shop, LOGIN), (old, "")):
        assert client.send(f"CONNECT {server.host} HTTP/1.1\r\n{login}\r\n".encode()).head().status == 200
        assert client.call("GET", server.url + "/", absolute=False).status == 200
    proxy.configure(**{"clients": CLIENTS} | changed)
    proxy.logged("config_loaded", 2)
    assert (echoes(shop), echoes(old)) == (shop_stays, old_stays)
    closed = 2 - shop_stays - old_stays
    wait_for(lambda: sum(not one.open for one in server.connections) == closed)
    assert [bool(event["error"]) for event in proxy.logged("tunnel", closed)] == [True] * closed


class Tunnel(Protocol):
    is_open = False

    def connection_made(self, transport):
        transport.write(b"CONNECT api.test:443 HTTP/1.1\r\n\r\n")

    def data_received(self, data):
        self.is_open = data.startswith(b"HTTP/1.1 200")

    def connection_lost(self, error):
        self.is_open = False


@pytest.mark.parametrize(("source", "stays"), [("10.1.0.1", False), (HOST, True)])
@on_stage(https="tunnel")
async def test_remote_client_loses_its_tunnel_to_loopback_once_the_file_drops_that_host(stage, source, stays):
    await stage.connect(tunnel := Tunnel(), source)
    await sleep(1)
    assert tunnel.is_open
    stage.host = "other.test"
    stage.reload()
    await sleep(1)
    assert tunnel.is_open == stays
