"""Whoever waits for a call's outcome. A client's socket is one kind; the pipeline knows no more than this."""

from typing import Protocol

from proxy.http1.pool import Pinned
from proxy.http1.upload import BodySource, Data, Upload
from proxy.message import Reply, Request
from proxy.net.connection import Connection
from proxy.net.waker import Waker


class Caller(Protocol):
    waker: Waker  # the call sleeps on this, and the caller wakes it when any of the following changes
    ended: bool  # it sends nothing more: it has left, or only half-closed
    ended_at: float
    lost: bool  # it has left for certain
    congested: bool  # it has yet to take what it was given
    pinned: Pinned | None

    def body_of(self, request: Request) -> BodySource: ...

    def take_body(self, size: int) -> Data | None:
        """In place of `body_of`, if all of a body of this size has arrived."""

    def base_url(self, request: Request) -> str:
        """What it takes the proxy for, behind a `reverse` listener."""

    def give_interim(self, status: int, reason: str, fields: str) -> None: ...

    def begin_reply(self, request: Request, upload: Upload | None, reply: Reply, fields: str) -> None:
        """The head, with these `fields` added, and as much of the body as the reply holds."""

    def continue_reply(self, request: Request, reply: Reply, data: bytes | bytearray) -> None:
        """More of the body. It is the last if the reply is whole by now."""

    def break_reply(self, request: Request, reply: Reply) -> None:
        """The rest will not come, and what came must not pass for all of it."""

    async def take_over(self, upstream: Connection, idle: float) -> tuple[int, int]:
        """After a 101: uses the connection until either side ends. Returns the bytes sent up and down."""

    async def took_reply(self) -> bool:
        """For a caller that had ended before its reply: whether it was still there to take it."""
