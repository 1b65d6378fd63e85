"""A scripted API and a raw client, on real sockets. They share no code with the proxy."""

import http.client
import json
import socket
import socketserver
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.support.programs import HOST

CHUNKED_200 = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_LAST_DATA_RECEIVED = 52  # its place in Linux's `struct tcp_info`


def _fields(headers):
    pairs = headers.items() if isinstance(headers, dict) else headers
    return "".join(f"{name}: {value}\r\n" for name, value in pairs)


def answer(status=200, body=b"ok", headers=()):
    return f"HTTP/1.1 {status} Status\r\n{_fields(headers)}Content-Length: {len(body)}\r\n\r\n".encode("latin-1") + body


def message(method, url, headers=(), body=None, *, absolute=True):
    host = urlsplit(url).netloc
    target = url if absolute else url.split(host, 1)[1]
    length = "" if body is None else f"Content-Length: {len(body)}\r\n"
    return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{_fields(headers)}{length}\r\n".encode("latin-1") + (
        body or b""
    )


def at_once(count, work):
    with ThreadPoolExecutor(min(count, 64)) as threads:
        return list(threads.map(work, range(count)))


def close(call):
    raise ConnectionAbortedError


def reset(call):
    call.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    call.stream.close()
    call.socket.close()
    close(call)


def hang(call):
    call.stream.read()
    close(call)


def echo(call):
    while data := call.stream.read1(65536):
        call.socket.sendall(data)
    close(call)


def sleep(seconds):
    return lambda call: time.sleep(seconds)


class Hold(threading.Event):
    """A step of an answer that holds the rest back until the test sets it."""

    def __call__(self, call):
        self.wait(60)


def arrival(sock):
    """When its last data came, by Linux's account. A busy thread may get to several calls late and all at once."""
    facts = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    return time.monotonic() - struct.unpack_from("I", facts, _LAST_DATA_RECEIVED)[0] / 1000


def stamp_arrival(call):
    call.at = arrival(call.socket)


class Api(socketserver.ThreadingTCPServer):
    """Gives each call the next of its answers, and the last one from then on.

    An answer is a status, bytes, a list of answers, or a function of the call that may return one.
    """

    daemon_threads, block_on_close, allow_reuse_address, request_queue_size = True, False, True, 1024

    def __init__(self, *answers, tls=None, port=0, reads_body=True, invites_body=False):
        super().__init__((HOST, port), None)
        self.answers, self.calls, self.connections = list(answers or [200]), [], []
        self._tls, self._reads_body, self._lock = tls, reads_body, threading.Lock()
        self._invites_body = invites_body
        self.port = self.server_address[1]
        self.host = f"{'localhost' if tls else HOST}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        self.connections.append(connection := SimpleNamespace(open=True))
        with suppress(OSError, ValueError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock = self._tls.wrap_socket(request, server_side=True) if self._tls else request
            with sock, sock.makefile("rb") as stream:
                while True:
                    call = self._read(sock, stream, connection)
                    with self._lock:
                        self.calls.append(call)
                        step = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
                    self._give(step, call)
        connection.open = False

    def _read(self, sock, stream, connection):
        lines = [stream.readline()]
        method, target, _ = lines[0].decode("latin-1").split(" ")
        at = time.monotonic()
        while (line := stream.readline()).strip():
            lines.append(line)
        pairs = (line.decode("latin-1").split(":", 1) for line in lines[1:])
        headers, body = {name.lower(): value.strip() for name, value in pairs}, b""
        if self._invites_body and "expect" in headers:
            sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._reads_body and "transfer-encoding" in headers:
            while size := int(stream.readline(), 16):
                body += stream.read(size + 2)[:-2]
            while stream.readline().strip():  # trailers
                pass
        elif self._reads_body and len(body := stream.read(size := int(headers.get("content-length", 0)))) < size:
            raise ConnectionAbortedError
        return SimpleNamespace(
            method=method,
            target=target,
            head=b"".join(lines),
            headers=headers,
            body=body,
            at=at,
            socket=sock,
            stream=stream,
            connection=connection,
        )

    def _give(self, step, call):
        if callable(step):
            self._give(step(call), call)
        elif isinstance(step, list):
            for part in step:
                self._give(part, call)
        elif step is not None:
            call.socket.sendall(answer(step) if isinstance(step, int) else step)


class _KeptOpen:
    """http.client closes its stream after each reply, and pipelined replies share one."""

    def __init__(self, stream):
        self.read, self.readline, self.readinto = stream.read, stream.readline, stream.readinto
        self.close = self.flush = lambda: None

    def makefile(self, *_):
        return self


class Client:
    def __init__(self, port, source=HOST, timeout=15):
        self.socket = socket.create_connection((HOST, port), timeout, (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def send_and_half_close(self, data):
        """In one packet where the system can, since a client that closes a moment later counts as having given up."""
        self.socket.sendall(data, getattr(socket, "MSG_MORE", 0))
        self.socket.shutdown(socket.SHUT_WR)
        return self

    def head(self, method="GET"):
        response = http.client.HTTPResponse(_KeptOpen(self.stream), method=method)
        response.begin()
        return response

    def reply(self, method="GET"):
        response = self.head(method)
        response.body = response.read()
        response.error = (
            json.loads(response.body)["error"] if response.body and "Proxy-Status" in response.headers else None
        )
        response.code_word = response.error and response.error["code"]
        return response

    def call(self, method, url, headers=(), body=None, **options):
        return self.send(message(method, url, headers, body, **options)).reply(method)

    def tunnel(self, host):
        assert self.send(f"CONNECT {host} HTTP/1.1\r\n\r\n".encode()).head().status == 200
        return self

    def secure(self, context, name="localhost", session=None):
        self.stream.close()
        self.socket = context.wrap_socket(self.socket, server_hostname=name, session=session)
        self.stream = self.socket.makefile("rb")
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()


def call(proxy, method, url, headers=(), body=None):
    with Client(proxy.port, timeout=40) as client:
        return client.call(method, url, headers, body)


def get(proxy, url, headers=()):
    return call(proxy, "GET", url, headers)


def post(proxy, url, headers=(), body=b'{"item": 7}'):
    return call(proxy, "POST", url, headers, body)
