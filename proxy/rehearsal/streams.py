"""The way to the API during a rehearsal. It hears the API's true reply, and shows the proxy a fault instead."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Data, Reply, Request
from proxy.net.connection import Connection
from proxy.net.origin import Origin
from proxy.rehearsal.record import Fault
from proxy.upstream.pool import Pinned
from proxy.upstream.stream import Stream, Upstreams

_NEVER_ARRIVE = (Fault.CALL_LOST, Fault.THROTTLED)
_POLL = 0.02  # seconds between checks of whether a slow reply is due
_RETRY_AFTER = "2"


class Plan(Protocol):
    """What happens to one request."""

    fault: Fault | None

    def is_reply_due(self) -> bool:
        """Whether `slow` has held the reply long enough."""

    def arrived(self, reply: Reply | None) -> None:
        """Called once if the API got the request, with the start of its reply if there was one."""


class Planner(Protocol):
    @property
    def is_down(self) -> bool: ...

    def plan_for(self, request: Request) -> Plan | None:
        """None for a read."""


class RehearsedUpstreams:
    def __init__(self, real: Upstreams, planner: Planner) -> None:
        self._real = real
        self._planner = planner

    def reuse(self, origin: Origin, pinned: Pinned | None, used_since: float, is_for_a_write: bool) -> Stream | None:
        stream = None if self._planner.is_down else self._real.reuse(origin, pinned, used_since, is_for_a_write)
        return stream and RehearsedStream(stream, self._planner)

    async def open(self, origin: Origin, pinned: Pinned | None, timeout: float) -> Stream:
        if self._planner.is_down:
            raise Failure("connect_failed", detail="a rehearsed outage", transient=True)
        return RehearsedStream(await self._real.open(origin, pinned, timeout), self._planner)


class RehearsedStream:
    def __init__(self, real: Stream, planner: Planner) -> None:
        self.may_be_stale = real.may_be_stale
        self._real = real
        self._planner = planner
        self._plan: Plan | None = None
        self._fault: Fault | None = None
        self._wake: Callable[[], None] = lambda: None
        self._timer: asyncio.TimerHandle | None = None
        self._has_whole_request = False
        self._awaits_continue = False
        self._reply: Reply | None = None  # the API's true one
        self._body = bytearray()  # the start of its body

    @property
    def can_send(self) -> bool:
        return self._real.can_send

    @property
    def has_ended(self) -> bool:
        return self._real.has_ended

    def watch(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._real.watch(wake)

    def is_usable(self) -> bool:
        return self._real.is_usable()

    def send_head(self, request: Request, target: str, fields: str, data: Data, trailers: str | None) -> None:
        self._plan = self._planner.plan_for(request)
        self._fault = self._plan.fault if self._plan else None
        self._has_whole_request = trailers is not None
        if self._fault in _NEVER_ARRIVE:
            self._plan = None
            self._awaits_continue = "Expect" in request.headers
        else:
            self._real.send_head(request, target, fields, data, trailers)

    def send_body(self, data: Data, trailers: str | None) -> None:
        self._has_whole_request = trailers is not None
        if self._fault not in _NEVER_ARRIVE:
            self._real.send_body(data, trailers)

    def take_reply(self) -> Reply | None:
        if self._fault in _NEVER_ARRIVE:
            return self._answer_unsent()
        if self._reply is None:
            reply = self._real.take_reply()
            self.may_be_stale = self._real.may_be_stale
            if reply is None or reply.status < 200:
                return reply
            self._reply = reply
            self._body += reply.body[:LARGEST_BODY]
        return self._reply if self._fault is None else self._answer_after_saving(self._reply)

    def read(self, reply: Reply) -> Data:
        data = self._real.read(reply)
        if self._plan is not None and len(self._body) < LARGEST_BODY:
            self._body += data
        return data

    def pause(self) -> None:
        self._real.pause()

    def check_line(self) -> None:
        self._real.check_line()

    def hand_over(self) -> Connection:
        return self._real.hand_over()

    def release(self) -> None:
        self._end()
        if self._fault is None:
            self._real.release()
        else:
            self._real.abort()

    def abort(self) -> None:
        self._end()
        self._real.abort()

    def _answer_unsent(self) -> Reply | None:
        self.may_be_stale = False
        if self._awaits_continue and not self._has_whole_request:
            self._awaits_continue = False
            return Reply.made(100, "text/plain", b"")
        if not self._has_whole_request:
            return None
        if self._fault is Fault.CALL_LOST:
            raise _broken()
        refusal = Reply.made(429, "text/plain", b"Too many requests\n")
        refusal.add("Retry-After", _RETRY_AFTER)
        return refusal

    def _answer_after_saving(self, reply: Reply) -> Reply | None:
        """The true reply is read first, since its body may say that nothing was saved."""
        assert self._plan is not None
        while not (reply.whole or reply.is_event_stream or len(reply.body) >= LARGEST_BODY):
            if not (data := self.read(reply)) and not reply.whole:
                return None
            reply.body = bytes(reply.body) + data
        if self._fault is Fault.REPLY_LOST:
            raise _broken()
        if self._fault is Fault.ERROR_AFTER_SAVE:
            return Reply.made(500, "text/plain", b"Internal server error\n")
        if self._plan.is_reply_due():
            return reply
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_POLL, lambda: self._wake())
        return None

    def _end(self) -> None:
        plan = self._plan
        self._plan = None
        if self._timer is not None:
            self._timer.cancel()
        if plan is not None and self._reply is not None:
            heard = self._reply.copy()
            heard.body = self._body
            plan.arrived(heard)
        elif plan is not None:
            plan.arrived(None)


def _broken() -> Failure:
    return Failure("upstream_closed", detail="a rehearsed break", sent=True, transient=True)
