"""Takes an attempt from the gate to the moment when it may be sent, and gives back all that it held."""

from collections.abc import Awaitable, Callable, Sequence
from math import inf

from proxy.failure import Failure
from proxy.limits.gate import Gate
from proxy.limits.limit import Limit
from proxy.limits.permit import Permit
from proxy.message import Reply
from proxy.phrases import span
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.costs import Costs
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.demand import Demand
from proxy.pipeline.reservations import Reservations
from proxy.pipeline.steps import AttemptSteps
from proxy.pipeline.waits import attend, hold, hold_until
from proxy.upstream.pool import LONGEST_IDLE
from proxy.upstream.stream import Stream, Upstreams

_FRESH = 1.0  # an upstream seldom closes a connection that was idle for less
# A held call may overrun its last moment by this much of the margin: by the gate's end, and by its first byte.
_LATE_AT_THE_GATE = 0.2
_LATE_AT_THE_WIRE = 0.4
_TO_SPARE = 0.5
_BRIEF_TURN = 0.05  # a job that its client's limit holds for longer lets other clients' jobs go first
BY_ITS_CLIENTS_LIMIT = "its client's own limit"  # the detail of such a job's refusal
_BY_A_MARK = "a moment at which its client may give up"


class Admission:
    def __init__(self, gate: Gate, reservations: Reservations, costs: Costs, upstreams: Upstreams) -> None:
        self._gate = gate
        self._reservations = reservations
        self._costs = costs
        self._upstreams = upstreams

    async def admit(self, delivery: Delivery, demand: Demand, attempt: Attempt, steps: AttemptSteps) -> Stream:
        """Raises if the attempt is not to be sent, or finds no connection."""
        time = delivery.call.time
        bookkeeper = delivery.bookkeeper
        attempt.began = now = time.now()
        attempt.permit = self._gate.enter(demand, now, attempt.at_front)
        attempt.is_open = True
        checks: Sequence[Callable[[Delivery], None]] = steps.on_admitted
        while True:
            if attempt.permit.granted_at is None:
                await self._pass_gate(delivery, demand, attempt)
                attempt.began = now = time.now()
                _check_in_time(delivery, attempt.permit, now, _LATE_AT_THE_GATE)
            if time.waited:
                for step in steps.after_waiting:
                    await step(delivery)
            if checks:
                for check in checks:
                    check(delivery)
                checks = ()
            stream = self._reused_stream(delivery, attempt, now) or await self._new_stream(delivery)
            stream.watch(delivery.waker.wake)
            retry_in = None
            must_wait = False
            try:
                if bookkeeper is not None and not bookkeeper.is_noted:
                    await bookkeeper.note()
                if attempt.permit.limits:
                    own = attempt.permit.client_limit
                    is_clients_turn = own is None or await self._is_clients_turn(delivery, attempt, own)
                    retry_in = await self._reservations.reserve(delivery, attempt) if is_clients_turn else None
                    must_wait = retry_in is not None or not is_clients_turn
                delivery.check_wanted()
                now = time.now()
                if not time.is_prompt:
                    _check_in_time(delivery, attempt.permit, now, _LATE_AT_THE_WIRE)
                    must_wait = must_wait or _is_just_before_a_mark(delivery, now)
                must_wait = must_wait or self._gate.paused_for(attempt.permit, now) > 0  # one may have begun meanwhile
                if not must_wait and stream.is_usable():
                    attempt.sent_at = now
                    return stream
            except BaseException:
                stream.release()
                raise
            stream.release()
            if retry_in is not None:
                await self._reservations.wait(delivery, attempt, retry_in)
                now = time.now()
            elif must_wait:
                self.release(delivery, attempt)
                attempt.permit = self._gate.enter(demand, now, at_front=True)
                attempt.is_open = True

    def release(self, delivery: Delivery, attempt: Attempt, *, handed_over: bool = False) -> None:
        """A connection is used again only after a whole exchange."""
        if not attempt.is_open:
            return
        stream = attempt.stream
        attempt.stream = None
        attempt.is_open = False
        if stream is not None:
            delivery.call.facts.route.series.in_flight -= 1
            reply = attempt.outcome
            is_reusable = isinstance(reply, Reply) and reply.whole and reply.keep_alive and reply.status != 101
            if is_reusable and (delivery.upload is None or delivery.upload.sent):
                stream.release()
            elif not handed_over:
                stream.abort()
        keys = attempt.permit.keys
        is_billed = stream is not None and not (keys.may_be_free and self._costs.give_back_if_free(delivery, attempt))
        if keys.counts_cost and attempt.permit.granted_at is not None:
            self._costs.settle(delivery, attempt, is_billed=is_billed)
        if attempt.reserved or attempt.leases:
            if stream is None:
                self._reservations.give_back_to_client(delivery, attempt)
            self._reservations.release(attempt)
        self._gate.release(attempt.permit, is_billed)

    async def _is_clients_turn(self, delivery: Delivery, attempt: Attempt, limit: Limit) -> bool:
        """If other processes have spent its client's limit, the call goes back to the gate, where it holds no other."""
        if (seconds := await self._reservations.reserve_for_client(delivery, attempt, limit)) is None:
            return True
        now = delivery.call.time.now()
        if now + seconds > delivery.send_window(now).closes:
            attempt.permit.held_by = limit
            delivery.call.record.held_by = limit.name
            raise _explained(Failure("rate_limited", retry_after=seconds), delivery, attempt.permit)
        limit.closed_until = now + seconds
        return False

    async def _pass_gate(self, delivery: Delivery, demand: Demand, attempt: Attempt) -> None:
        while True:
            await self._wait_at_gate(delivery, permit := attempt.permit)
            if (refusal := permit.refusal) is None:
                return
            permit.refusal = None
            if (until := _held_for_its_next_try(delivery, refusal)) is None:
                raise _explained(refusal, delivery, permit)
            self.release(delivery, attempt)
            await hold_until(delivery, until, queued=True)
            attempt.permit = self._gate.enter(demand, delivery.call.time.now())
            attempt.is_open = True

    async def _wait_at_gate(self, delivery: Delivery, permit: Permit) -> None:
        def look(now: float) -> float | None:
            deadline = self._gate.review(permit, now) if permit.granted_at is None and not permit.refusal else now
            if permit.granted_at is not None or permit.refusal:
                return None
            if (seconds := self._gate.paused_for(permit, now)) > delivery.longest_pause:
                raise Failure("paused", retry_after=seconds)
            own = permit.client_limit if delivery.longest_pause < inf else None
            if own is not None and (seconds := own.least_wait_for(permit.cost, now, 0)) > _BRIEF_TURN:
                raise Failure("rate_limited", detail=BY_ITS_CLIENTS_LIMIT, retry_after=seconds)
            return min(deadline, now + delivery.longest_pause)

        try:
            if permit.refusal is None:
                await hold(delivery, look, queued=True)
        finally:
            delivery.call.record.held_by = permit.held_by.name if permit.held_by else _BY_A_MARK

    def _reused_stream(self, delivery: Delivery, attempt: Attempt, now: float) -> Stream | None:
        """A call that could not simply be sent again stays clear of the upstream's idle close."""
        call = delivery.call
        idempotency = delivery.idempotency
        can_resend = idempotency.repeatable and not idempotency.write and delivery.upload is None
        used_since = inf if attempt.wants_new_connection else now - (LONGEST_IDLE if can_resend else _FRESH)
        return self._upstreams.reuse(call.facts.route.origin, call.link.pinned, used_since, idempotency.write)

    def _new_stream(self, delivery: Delivery) -> Awaitable[Stream]:
        call = delivery.call
        timeouts = delivery.policy.timeouts
        opening = self._upstreams.open(call.facts.route.origin, call.link.pinned, timeouts.connect)
        return attend(delivery, opening, lambda: Failure("connect_timeout", timeout=("total", timeouts.total)))


def _is_just_before_a_mark(delivery: Delivery, now: float) -> bool:
    """Whether connecting has carried a held write to just before a likely timeout."""
    opens, closes, _ = delivery.send_window(now)
    return now < min(opens, closes, delivery.send_window(now - _LATE_AT_THE_GATE).opens)


def _explained(refusal: Failure, delivery: Delivery, permit: Permit) -> Failure:
    if refusal.detail is None and permit.held_by is not None:
        cost = f" At a likely cost of {permit.cost:,.0f}, it" if permit.keys.counts_cost else " It"
        refusal.message = (
            f"The call was not sent.{cost} would be held by {permit.held_by.name} for longer than "
            f"{delivery.name_of_deadline()} allows. Retry in {span(refusal.retry_after or 0)} at the earliest."
        )
        if permit.held_by is permit.client_limit and delivery.longest_pause < inf:
            refusal.detail = BY_ITS_CLIENTS_LIMIT
    return refusal


def _held_for_its_next_try(delivery: Delivery, refusal: Failure) -> float | None:
    """Until when. A client that is refused at once may spend all its tries before any of them could be held."""
    call = delivery.call
    now = delivery.call.time.now()
    is_first_try = not (delivery.was_tried or call.client is None or delivery.is_patient)
    if not (delivery.idempotency.write and is_first_try) or refusal.detail is not None:
        return None
    window = delivery.send_window(now)
    next_try_fits_at = now + (refusal.retry_after or 0) - (window.closes - call.time.heard_at)
    return (
        min(next_try_fits_at + _TO_SPARE, window.likely_closes)
        if now < next_try_fits_at < window.likely_closes
        else None
    )


def _check_in_time(delivery: Delivery, permit: Permit, now: float, tolerance: float) -> None:
    """A late read can harm only a limit, so one that was merely learned is no reason to refuse it."""
    can_harm = delivery.idempotency.write or permit.limits
    is_late = can_harm and now > delivery.send_window(now).closes + tolerance
    if is_late or now >= delivery.total_ends:
        raise Failure("rate_limited", detail="its reply could no longer arrive in time", retry_after=1)
