"""Takes an attempt from the gate to the moment when it may be written to a connection, and gives all that back."""

from collections.abc import Awaitable, Callable

from proxy.failure import Failure
from proxy.http1.pool import LONGEST_IDLE, Pool
from proxy.limits.gate import Gate
from proxy.limits.permit import Permit
from proxy.message import Reply
from proxy.net.connection import Connection
from proxy.net.origin import Origin
from proxy.net.tls import refusal_of_our_certificate
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.costs import settle
from proxy.pipeline.reservations import Reservations
from proxy.pipeline.steps import Bookkeeper, Steps
from proxy.pipeline.waits import attend, hold

Connect = Callable[[Origin, float], Awaitable[Connection]]

_FRESH = 1.0  # an upstream seldom closes a connection that was idle for less
# A held call may overrun its last moment by this much of the margin: by the gate's end, and by its first byte.
_LATE_AT_THE_GATE, _LATE_AT_THE_WIRE = 0.2, 0.4


class Admission:
    def __init__(self, gate: Gate, reservations: Reservations, pool: Pool, connect: Connect) -> None:
        self._gate, self._reservations, self._pool, self._connect = gate, reservations, pool, connect

    async def admit(self, call: Call, attempt: Attempt, steps: Steps, write: Bookkeeper | None) -> Connection:
        """Raises if the attempt is not to be sent, or finds no connection."""
        attempt.began = now = call.now()
        attempt.permit, attempt.is_open = self._gate.enter(call, now, attempt.at_front), True
        checks = steps.on_admitted
        while True:
            if attempt.permit.granted_at is None:
                await self._wait_at_gate(call, attempt.permit)
                attempt.began = now = call.now()
                _check_in_time(call, attempt.permit, now, _LATE_AT_THE_GATE)
            if call.waited:
                for step in steps.after_waiting:
                    await step(call)
            for check in checks:
                check(call)
            checks, idle = [], self._idle_connection(call, attempt, now)
            upstream = idle or await self._new_connection(call)
            upstream.on_event, retry_in = call.caller.waker.wake, None
            try:
                if write is not None and not write.noted:
                    await write.note()
                if attempt.permit.limits:
                    retry_in = await self._reservations.reserve(call, attempt)
                call.check_wanted()
                now = call.now()
                if not call.is_prompt:
                    _check_in_time(call, attempt.permit, now, _LATE_AT_THE_WIRE)
            except BaseException:
                self._put_back(call, upstream, upstream.idle_since)
                raise
            if retry_in is not None:
                self._put_back(call, upstream, upstream.idle_since)
                await self._reservations.wait(call, attempt, retry_in)
                now = call.now()
            elif self._gate.is_paused(attempt.permit, now) or (not call.is_prompt and _must_step_aside(call, now)):
                self._put_back(call, upstream, upstream.idle_since)
                self.release(call, attempt)
                attempt.permit, attempt.is_open = self._gate.enter(call, now, at_front=True), True
            elif not upstream.ended and not (idle and upstream.buffer):
                attempt.may_be_stale, attempt.sent_at = idle is not None, now
                return upstream
            elif idle:  # it went stale in the meantime
                upstream.close()
            elif upstream.buffer:  # an answer before any request, as from a server that is full
                attempt.sent_at = now
                return upstream
            else:
                upstream.close()
                unsent = Failure("connect_failed", detail="closed before the request was sent", transient=True)
                raise refusal_of_our_certificate(upstream.error) or unsent

    def release(self, call: Call, attempt: Attempt, *, handed_over: bool = False) -> None:
        """A connection is used again only after a whole exchange."""
        if not attempt.is_open:
            return
        upstream, attempt.upstream, attempt.download, attempt.is_open = attempt.upstream, None, None, False
        if upstream is not None:
            call.route.series.in_flight -= 1
            reply = attempt.outcome
            is_reusable = isinstance(reply, Reply) and reply.whole and reply.keep_alive and reply.status != 101
            if is_reusable and (call.upload is None or call.upload.sent):
                self._put_back(call, upstream, call.now())
            elif not handed_over:
                upstream.abort()
        if attempt.permit.keys.counts_cost and attempt.permit.granted_at is not None:
            settle(call, attempt, self._gate, self._reservations, sent=upstream is not None)
        if attempt.reserved or attempt.leases:
            self._reservations.release(attempt)
        self._gate.release(attempt.permit, upstream is not None)

    async def _wait_at_gate(self, call: Call, permit: Permit) -> None:
        def look(now: float) -> float | None:
            deadline = self._gate.review(permit, now) if permit.granted_at is None and not permit.refusal else now
            return None if permit.granted_at is not None or permit.refusal else deadline

        if permit.refusal is None:
            await hold(call, look, queued=True)
        if permit.refusal is not None:
            refusal, permit.refusal = permit.refusal, None
            raise refusal

    def _idle_connection(self, call: Call, attempt: Attempt, now: float) -> Connection | None:
        """A call that could not simply be sent again stays clear of the upstream's idle close."""
        origin, pinned, idempotency = call.route.origin, call.caller.pinned, call.idempotency
        if pinned is not None and (connection := pinned.take(origin)):
            return connection
        if attempt.wants_new_connection:
            return None
        can_resend = idempotency.repeatable and not idempotency.write and call.upload is None
        return self._pool.take(origin, now - (LONGEST_IDLE if can_resend else _FRESH))

    def _new_connection(self, call: Call) -> Awaitable[Connection]:
        timeouts = call.policy.timeouts
        connecting = self._connect(call.route.origin, timeouts.connect)
        return attend(call, connecting, lambda: Failure("connect_timeout", timeout=("total", timeouts.total)))

    def _put_back(self, call: Call, upstream: Connection, idle_since: float) -> None:
        origin, pinned = call.route.origin, call.caller.pinned
        (pinned if pinned is not None and origin in pinned else self._pool).put(origin, upstream, idle_since)


def _check_in_time(call: Call, permit: Permit, now: float, tolerance: float) -> None:
    """A late read can harm only a limit, so one that was merely learned is no reason to refuse it."""
    can_harm = call.idempotency.write or permit.limits
    is_late = can_harm and now > call.send_window(now).closes + tolerance
    if is_late or now >= call.arrived + call.policy.timeouts.total:
        raise Failure("rate_limited", detail="its reply could no longer arrive in time", retry_after=1)


def _must_step_aside(call: Call, now: float) -> bool:
    """Whether connecting has carried a write to just before a likely timeout."""
    return call.send_window(now - _LATE_AT_THE_GATE).opens > now
