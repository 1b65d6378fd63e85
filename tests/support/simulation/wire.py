"""Peers for a stage that send their bytes piece by piece."""

import asyncio

from tests.support.simulation.peers import CLOSE, Message


class RawEnd(asyncio.Protocol):
    def __init__(self, stage):
        self._stage, self.data, self.heard_at, self.closed = stage, b"", None, False

    status = property(lambda self: int(self.data.split()[1]))

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.heard_at = self.heard_at if self.data else round(self._stage.now(), 1)
        self.data += data

    def connection_lost(self, error):
        self.closed = True

    def play(self, pieces):
        """Each piece is bytes to send, seconds to wait, or CLOSE."""
        loop, delay = asyncio.get_running_loop(), 0
        for piece in pieces:
            if isinstance(piece, int | float):
                delay += piece
            else:
                delay += 1e-6  # timers of one moment may ring in any order
                loop.call_later(delay, self._send, piece)

    def _send(self, piece):
        if piece is CLOSE:
            self.transport.close()
        elif not self.closed:
            self.transport.write(piece)


def raw_api(stage, *answers, greeting=()):
    """Plays these in turn, each at a request's head, and the last from then on. Returns the API's connections."""
    rest, ends = list(answers), []

    class End(RawEnd):
        def connection_made(self, transport):
            super().connection_made(transport)
            ends.append(self)
            self.play(greeting if len(ends) == 1 else ())

        def data_received(self, data):
            super().data_received(data)
            if b" HTTP/1.1\r\n" in data:
                stage.requests.append(Message(data.partition(b"\r\n")[0].decode(), at=stage.began + stage.now()))
                self.play(rest.pop(0) if len(rest) > 1 else rest[0])

    stage.api_end = lambda: End(stage)
    return ends


async def raw_client(stage, *pieces):
    await stage.connect(end := RawEnd(stage), "127.0.0.1")
    end.play(pieces)
    return end


def request_head(method="GET", length=0, fields="", path="/"):
    fields += f"Content-Length: {length}\r\n" if length else ""
    return f"{method} http://api.test{path} HTTP/1.1\r\nHost: api.test\r\n{fields}\r\n".encode()


def reply_head(status=200, length=0, fields=""):
    return f"HTTP/1.1 {status} -\r\nContent-Length: {length}\r\n{fields}\r\n".encode()


async def send_and_close(stage, body=b"bolt", path="/"):
    """A write of a client that never waits. It returns once all that follows from it has happened."""
    await raw_client(stage, request_head("POST", len(body), path=path) + body, CLOSE)
    await asyncio.sleep(600)
