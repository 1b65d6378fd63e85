"""The call's loop: token, breaker, gate, send, learn, decide."""

import time
from time import monotonic

from proxy.exchange import NO_HINTS, Attempt, Hints
from proxy.failure import Failure
from proxy.forward.call import Call
from proxy.forward.send import READ_WHOLE, is_reusable, read_more, send
from proxy.forward.turn import idle_connection, take_turn
from proxy.message import Reply
from proxy.policy.hints import may_hold_allowance, read_hints
from proxy.policy.retry import Retries

_HELD_WHOLE, _HOLD_SECONDS = 1 << 20, 5.0  # a reply is retried only if it can be kept, in case it is the last
_NOT_AN_ATTEMPT = frozenset({"rate_limited", "paused", "circuit_open", "shutting_down", "cancelled", "token_failed"})


async def attempts(call: Call) -> Reply | Failure:
    services, at_front = call.services, False
    try:
        while True:
            if call.policy.oauth2 is not None:
                await services.tokens.authorize(call)
            outcome, hints = await _attempt(call, at_front)
            if call.policy.oauth2 is not None and isinstance(outcome, Reply) and outcome.status != 401:
                services.tokens.accepted(call)
            if call.retries is None and _simply_succeeded(call, outcome):
                return outcome
            retries = call.retries = call.retries or new_retries(call)
            attempt = await _held(call, retries, Attempt(outcome, hints, monotonic() - call.attempt_began))
            again = retries.learn(attempt)
            if await services.tokens.renewed_after(call, attempt.outcome):
                retries.before_resend_with_new_token()
            elif again and (delay := _delay(call, retries, attempt)) is not None:
                services.recorder.retry(call, call.course.series, attempt, delay)
                await call.wait(monotonic() + delay)
            else:
                return retries.conclude()
            # After throttling the call goes to the back, or the same few would use up their attempts as probes.
            at_front = not hints.throttled
    except Failure as refusal:
        return call.retries.conclude(refusal) if call.retries else refusal


def new_retries(call: Call) -> Retries:
    return Retries(call.policy, call.nature, call.services.health.budget_of(call.host))


async def _attempt(call: Call, at_front: bool) -> tuple[Reply | Failure, Hints]:
    """Raises what keeps the call from being attempted at all."""
    services, series, policy, now = call.services, call.course.series, call.policy, monotonic()
    if policy.breaker is not None:
        services.health.check_circuit(call, now, about_to_send=False)
    ticket = call.ticket = services.gate.enter(call, now, at_front)
    unhindered = ticket.claim is None and call.write is None and policy.breaker is None and not call.client.lost
    outcome: Reply | Failure
    hints, call.attempt_began = NO_HINTS, now
    try:
        if not unhindered or (upstream := idle_connection(call, now)) is None:
            upstream = await take_turn(call)
            now = monotonic()
        outcome = await send(call, upstream, now)
        if outcome.status >= 400 or outcome.status in policy.retry.statuses or may_hold_allowance(outcome.block):
            hints = read_hints(outcome.status, outcome.headers, time.time())
            series.throttled += hints.throttled
        now = monotonic()
        assert call.ticket is not None
        services.gate.learn(call.ticket, hints, policy, now)
        if outcome.length > 0 and not outcome.whole:
            await read_more(call, outcome, READ_WHOLE)
            now = monotonic()
        if (
            outcome.whole
            and (call.upload is None or call.upload.sent or outcome.status >= 300)
            and outcome.status != 101
        ):
            call.end_attempt(now, reusable=is_reusable(call, outcome))
    except Failure as failure:
        outcome, now = failure.with_traceback(None), monotonic()  # its frames would keep the call alive
        call.end_attempt(now)
        if failure.code in _NOT_AN_ATTEMPT and not failure.sent:
            raise
    call.attempts += 1
    series.attempts += 1
    if policy.breaker is not None:
        services.health.record(call, outcome, now)
    return outcome, hints


def _simply_succeeded(call: Call, outcome: Reply | Failure) -> bool:
    if isinstance(outcome, Failure) or outcome.status >= 400 or outcome.status in call.policy.retry.statuses:
        return False
    if (budget := call.services.health.budgets.get(call.host)) is not None:
        budget.refill()
    return True


async def _held(call: Call, retries: Retries, attempt: Attempt) -> Attempt:
    """Reads the rest of a reply that another attempt may follow."""
    reply = attempt.outcome
    if isinstance(reply, Failure) or reply.whole:
        return attempt
    if retries.would_repeat(attempt) or (reply.status == 401 and call.policy.oauth2 is not None):
        try:
            await read_more(call, reply, _HELD_WHOLE, _HOLD_SECONDS)
        except Failure as failure:
            call.end_attempt(monotonic())
            return Attempt(failure, attempt.hints, attempt.seconds)
        if reply.whole:
            call.end_attempt(monotonic(), reusable=is_reusable(call, reply))
    return attempt


def _delay(call: Call, retries: Retries, attempt: Attempt) -> float | None:
    if call.client.ended:
        call.failure = Failure("cancelled")  # for the log; a client that only half-closed still gets the outcome
    if not call.can_resend() or call.services.stop_by is not None:
        return None
    now = monotonic()
    if now >= call.arrived + call.policy.timeouts.total:
        return None
    return retries.delay(attempt, call.patience(now), call.services.random)
