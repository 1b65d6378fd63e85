"""Clients' connections behave as they would on asyncio's own transport."""

import asyncio
import socket
import struct
from contextlib import suppress

import psutil
import pytest

from proxy.net import listener
from proxy.net.connection import Connection
from tests.support.programs import HOST

LARGE = bytes(range(256)) * (32 << 10)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture(params=["ours", "asyncio's"])
async def pair(request):
    """The proxy's end, and the client's socket."""
    loop, accepted, [listening] = asyncio.get_running_loop(), [], listener.bind(HOST, 0)

    def new():
        accepted.append(Connection())
        return accepted[-1]

    server = await (
        listener.serve(listening, new) if request.param == "ours" else loop.create_server(new, sock=listening)
    )
    with socket.create_connection(listening.getsockname()) as client:
        client.setblocking(False)
        await until(lambda: accepted and hasattr(accepted[0], "transport"))
        server.close()  # which must not end its connections
        yield accepted[0], client
        if not accepted[0].lost:
            accepted[0].abort()
        await asyncio.sleep(0.01)


async def read_to_the_end(client):
    data = bytearray()
    while piece := await asyncio.get_running_loop().sock_recv(client, 1 << 20):
        data += piece
    return data


@pytest.mark.parametrize("end", [Connection.close, Connection.write_eof])
async def test_end_waits_for_what_a_slow_client_has_yet_to_take(pair, end):
    ours, client = pair
    ours.write(LARGE)
    ours.write(b"!")
    assert ours.congested and ours.unsent()
    end(ours)
    assert await read_to_the_end(client) == LARGE + b"!"


async def test_client_that_half_closes_is_still_answered(pair):
    ours, client = pair
    client.sendall(b"ping")
    client.shutdown(socket.SHUT_WR)
    await until(lambda: ours.ended)
    assert (ours.take(), ours.lost) == (b"ping", False)
    ours.write(b"pong")
    ours.close()
    assert await read_to_the_end(client) == b"pong"


async def test_reading_pauses_at_a_full_buffer_and_loses_nothing(pair):
    ours, client = pair
    sending, taken = asyncio.create_task(asyncio.get_running_loop().sock_sendall(client, LARGE)), bytearray()
    await until(lambda: ours.buffer)
    await asyncio.sleep(0.1)
    assert len(ours.buffer) < len(LARGE) / 4
    await until(lambda: taken.extend(ours.take()) or len(taken) == len(LARGE))
    await sending
    assert taken == LARGE


@pytest.mark.parametrize("unsent", [b"", LARGE], ids=["idle", "congested"])
async def test_reset_is_noticed_and_frees_the_descriptor(pair, unsent):
    (ours, client), own = pair, ("127.0.0.1", pair[1].getpeername()[1])
    ours.write(unsent)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    descriptors = psutil.Process().num_fds()
    client.close()
    await until(lambda: ours.lost and psutil.Process().num_fds() <= descriptors - 2)
    assert isinstance(ours.error, ConnectionError) and ours.transport.get_extra_info("sockname") == own


async def test_abort_is_a_reset(pair):
    ours, client = pair
    ours.abort()
    with suppress(ConnectionResetError):
        await read_to_the_end(client)
        pytest.fail("it ended cleanly")


def test_every_ipv6_address_stands_for_every_ipv4_one_too():
    sockets = listener.bind("::", 0)
    try:
        [port] = {one.getsockname()[1] for one in sockets}
        for host in ("::1", HOST) if len(sockets) > 1 else (HOST,):  # IPv6 may be off
            socket.create_connection((host, port), 5).close()
    finally:
        for one in sockets:
            one.close()


def test_port_that_the_kernel_chose_is_given_up_if_it_is_taken_at_another_address(monkeypatch, keep):
    create_server = socket.create_server
    rivals = []

    def after_a_rival(address, **options):
        if address[0] == "0.0.0.0" and address[1] and not rivals:
            rivals.append(keep(create_server(address)))
        return create_server(address, **options)

    monkeypatch.setattr(socket, "create_server", after_a_rival)
    [port] = {keep(one).getsockname()[1] for one in listener.bind("::", 0)}
    assert port not in [rival.getsockname()[1] for rival in rivals]
