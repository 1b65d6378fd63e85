"""Real servers give the same answers through the proxy as directly."""

import asyncio
import threading

import aiohttp
import httpbin
import pytest
from aiohttp import web
from werkzeug.serving import make_server

from tests.support.peers import Client
from tests.support.programs import HOST

FORM, JSON = {"Content-Type": "application/x-www-form-urlencoded"}, {"Content-Type": "application/json"}
GETS = """/get?a=1&a=%2F+ /headers /user-agent /ip /encoding/utf8 /html /xml /json /image/png /robots.txt /stream/5 /deny
/bytes/90000?seed=1 /stream-bytes/90000?seed=1&chunk_size=999 /drip?duration=0.1&numbytes=5&delay=0 /range/999 /etag/a
/redirect/2 /absolute-redirect/1 /cookies/set?a=1&b=2 /cookies /response-headers?a=1&a=2 /basic-auth/a/b /bearer /cache/9
/status/204 /status/304 /status/404 /status/418 /status/500 /deflate /brotli /base64/aGk= /anything/a%20b;c"""
CALLS = [("GET", path, {}, None) for path in GETS.split()] + [
    ("HEAD", "/get", {}, None),
    ("POST", "/post", FORM, b"a=1&b=%C3%BC"),
    ("PUT", "/put", JSON, b'{"a": [1]}'),
    ("PATCH", "/patch", {}, bytes(range(256)) * 999),
    ("DELETE", "/delete", {}, None),
    ("TRACE", "/anything", {}, None),
    ("GET", "/range/999", {"Range": "bytes=5-9"}, None),
    ("GET", "/etag/a", {"If-None-Match": "a"}, None),
    ("GET", "/basic-auth/a/b", {"Authorization": "Basic YTpi"}, None),
    ("GET", "/cookies", {"Cookie": "a=1; b=2"}, None),
]


@pytest.fixture(scope="module")
def httpbin_port():
    server = make_server(HOST, 0, httpbin.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server.port
    server.shutdown()


@pytest.mark.parametrize(
    ("method", "path", "headers", "body"), CALLS, ids=[f"{method} {path}" for method, path, *_ in CALLS]
)
def test_httpbin(shared, httpbin_port, method, path, headers, body):
    def through(port):
        with Client(port) as client:
            url = f"http://{HOST}:{httpbin_port}{path}"
            reply = client.call(method, url, headers | {"X-Correlation-ID": "c"}, body, absolute=port != httpbin_port)
        own = ("Date", "Connection", "Transfer-Encoding", "X-Correlation-ID")
        return reply.status, reply.reason, [field for field in reply.getheaders() if field[0] not in own], reply.body

    assert through(shared.port) == through(httpbin_port)


async def test_websocket_and_server_sent_events(shared, aiohttp_server):
    async def shout(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for text in socket:
            await socket.send_str(text.data.upper())
        return socket

    async def repeat(request):  # answers each line of an upload that is still going on
        await (events := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        async for line in request.content:
            await events.write(b"data: " + line)
        return events

    async def lines():
        yield b"1\n"
        await heard.wait()
        yield b"2\n"

    app, heard = web.Application(), asyncio.Event()
    app.add_routes([web.get("/", shout), web.post("/", repeat)])
    url = (await aiohttp_server(app)).make_url("/")
    async with aiohttp.ClientSession(proxy=shared.url) as session, asyncio.timeout(60):
        async with session.ws_connect(url) as socket:
            await socket.send_str("hi" * 99_999)
            assert await socket.receive_str() == "HI" * 99_999
        async with session.post(url, data=lines()) as events:
            assert await events.content.readline() == b"data: 1\n"
            heard.set()
            assert await events.content.read() == b"data: 2\n"
