"""The link to whoever waits for a call's outcome. A client's socket is one kind; the pipeline knows no more."""

from typing import Protocol

from proxy.message import Data, Reply, Request
from proxy.net.connection import Connection
from proxy.net.waker import Waker
from proxy.pipeline.upload import BodySource, Upload
from proxy.upstream.pool import Pinned


class Link(Protocol):
    # A client that leaves wakes its call rather than cancelling it, so that a write always reaches the journal.
    waker: Waker  # it is woken when any of the following changes
    ended: bool  # the client sends nothing more: it has left, or only half-closed
    ended_at: float
    lost: bool  # it has left for certain
    pinned: Pinned | None


class NoClient:
    """The link of a call that the proxy makes by itself, such as a job or a lookup."""

    def __init__(self, waker: Waker) -> None:
        self.waker = waker
        self.ended = self.lost = False
        self.ended_at = 0.0
        self.pinned: Pinned | None = None


class ClientLink(Link, Protocol):
    congested: bool  # it has yet to take what it was given

    def body_of(self, request: Request) -> BodySource: ...

    def base_url(self, request: Request) -> str:
        """What it takes the proxy for, behind a `reverse` listener."""

    def give_interim(self, status: int, reason: str, fields: str) -> None: ...

    def begin_reply(self, request: Request, upload: Upload | None, reply: Reply, fields: str) -> None:
        """The head, with these `fields` added, and as much of the body as the reply holds."""

    def continue_reply(self, request: Request, reply: Reply, data: Data) -> None:
        """More of the body. It is the last if the reply is whole by now."""

    def break_reply(self, request: Request, reply: Reply) -> None:
        """The rest will not come, and what came must not pass for all of it."""

    async def take_over(self, upstream: Connection, idle: float) -> tuple[int, int]:
        """After a 101: uses the connection until either side ends. Returns the bytes sent up and down."""

    async def was_still_there(self) -> bool:
        """For a client that has just been given its reply: False if it had closed before that reached it."""

    async def took_reply(self) -> bool:
        """For a client that had ended before its reply: whether it was still there to take it."""
