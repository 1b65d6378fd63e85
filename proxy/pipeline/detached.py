"""The caller of a call that the proxy makes by itself, such as a job or a lookup."""

from proxy.clock import Clock
from proxy.http1.pool import Pinned
from proxy.http1.upload import Upload
from proxy.message import Reply, Request
from proxy.net.connection import Connection
from proxy.net.waker import Waker


class Detached:
    """It has its whole body at hand, and is that body's source. Its reply is kept on the call, and goes nowhere."""

    def __init__(self, clock: Clock, body: bytes = b"", trailers: str = "") -> None:
        self.waker, self._body = Waker(clock), body
        self.ended = self.lost = self.congested = self.done = False
        self.ended_at, self.trailers = 0.0, trailers
        self.pinned: Pinned | None = None

    def body_of(self, request: Request) -> "Detached":
        return self

    def take_body(self, size: int) -> None:
        pass

    def read(self) -> bytes:
        body, self._body, self.done = self._body, b"", True
        return body

    def base_url(self, request: Request) -> str:
        return ""

    def give_interim(self, status: int, reason: str, fields: str) -> None:
        pass

    def begin_reply(self, request: Request, upload: Upload | None, reply: Reply, fields: str) -> None:
        pass

    def continue_reply(self, request: Request, reply: Reply, data: bytes | bytearray) -> None:
        pass

    def break_reply(self, request: Request, reply: Reply) -> None:
        pass

    async def take_over(self, upstream: Connection, idle: float) -> tuple[int, int]:
        return 0, 0

    async def took_reply(self) -> bool:
        return True
