"""The attempt loop: admit, send, judge, learn, and decide."""

from dataclasses import replace
from math import inf
from random import Random

from proxy.config.models import ReplyRule
from proxy.config.selectors import LARGEST_BODY, Content
from proxy.failure import Failure
from proxy.limits.gate import Gate
from proxy.message import Reply
from proxy.net.connection import Connection
from proxy.observe.recorder import Recorder
from proxy.pipeline.admission import Admission
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.send import read_more, send
from proxy.pipeline.steps import Bookkeeper, Steps
from proxy.pipeline.waits import hold
from proxy.policy.resends import Resends
from proxy.policy.retry import Retries
from proxy.policy.verdict import BROKEN_REPLY, first_match, judge, judge_failure
from proxy.policy.write_state import FIRST_STATE, State

_HOLD_SECONDS = 1.0
_HELD_FOR_A_RETRY = 1 << 20  # a reply is retried only if it can be kept, in case it is the last
_HELD_IN_CASE_IT_BREAKS = 256 << 10
_NOT_AN_ATTEMPT = frozenset(
    {"rate_limited", "paused", "circuit_open", "shutting_down", "cancelled", "outbox_failed", "token_failed"}
)


class AttemptLoop:
    def __init__(self, admission: Admission, gate: Gate, recorder: Recorder, random: Random) -> None:
        self._admission, self._gate, self._recorder, self._random = admission, gate, recorder, random
        self._resends = Resends()

    async def run(self, call: Call, steps: Steps, retries: Retries, write: Bookkeeper | None) -> Reply | Failure:
        attempt, may_reauthorize = Attempt(), steps.reauthorize is not None
        try:
            while True:
                outcome = await self._make(call, attempt, steps, retries, write)
                if attempt.may_be_stale and _is_resent_at_no_cost(call, attempt):
                    attempt = Attempt(at_front=True, wants_new_connection=True)
                    continue
                _count(call, attempt, steps)
                may_help = retries.learn(outcome, attempt.verdict)
                if may_help and write is not None:
                    write.retrying()
                if may_reauthorize and await _reauthorized(call, attempt, steps, retries):
                    attempt, may_reauthorize = Attempt(at_front=True), False
                elif may_help and await self._backed_off(call, attempt, outcome, retries):
                    # After throttling it goes to the back, or the same few would use up their attempts as probes.
                    attempt = Attempt(at_front=not attempt.verdict.throttled)
                else:
                    return retries.conclude()
        except Failure as refusal:
            self._admission.release(call, attempt)
            return retries.conclude(refusal.with_traceback(None))
        finally:
            if 1 < retries.throttled == call.attempts:
                self._gate.give_up(call, call.now())
            if call.idempotency.keyed and retries.state is not State.SAVED and (key := _own_key(call)):
                self._resends.failed(key, call.now())

    async def _make(
        self, call: Call, attempt: Attempt, steps: Steps, retries: Retries, write: Bookkeeper | None
    ) -> Reply | Failure:
        """Leaves the attempt with its verdict. Raises what keeps it from being made at all."""
        call.attempt = attempt
        for prepare in steps.before_attempt:
            await prepare(call)
        try:
            upstream = await self._admission.admit(call, attempt, steps, write)
            if write is not None:
                _begin_write(call, attempt, upstream, retries, write)
            reply = attempt.outcome = await send(call, attempt, upstream)
        except Failure as failure:
            if failure.code in _NOT_AN_ATTEMPT and not failure.sent:
                raise
            return self._fail(call, attempt, failure.with_traceback(None))  # its frames would keep the call alive
        rule, content = (
            await _rule_for(call, attempt, reply) if call.policy.replies and not attempt.is_proxys else (None, None)
        )
        self._judge(call, attempt, reply, rule, content)
        if not reply.whole:
            await _hold_back(call, attempt, reply, retries, steps)
        is_over = reply.whole and (call.upload is None or call.upload.sent or reply.status >= 300)
        if attempt.broke or (is_over and reply.status != 101):
            self._admission.release(call, attempt)
        return reply

    def _judge(
        self, call: Call, attempt: Attempt, reply: Reply, rule: ReplyRule | None, content: Content | None
    ) -> None:
        policy, now = call.policy, call.now()
        retry = policy.retry
        if attempt.is_proxys:  # what the file knows of the API's statuses says nothing of this one
            retry = replace(retry, not_processed=retry.not_processed & {429})
        verdict = attempt.verdict = judge(reply, retry, call.idempotency, call.around.clock.epoch, rule, content)
        self._gate.learn(attempt.permit, verdict, policy, now)
        if verdict.means is not None:
            call.judged = reply, verdict.means
        if not (verdict.throttled or verdict.fault):
            call.latency().add(now - attempt.sent_at, call.endpoint, now)

    def _fail(self, call: Call, attempt: Attempt, failure: Failure) -> Failure:
        attempt.outcome, attempt.verdict = failure, judge_failure(failure)
        call.latency().first_sent_at = None
        if failure.sent and failure.timeout == ("total", call.policy.timeouts.total):
            call.latency().cut_off(call.now() - attempt.sent_at, call.now())
        self._admission.release(call, attempt)
        return failure

    async def _backed_off(self, call: Call, attempt: Attempt, outcome: Reply | Failure, retries: Retries) -> bool:
        """Waits before a retry, or returns False if there is to be none."""
        now, verdict = call.now(), attempt.verdict
        if call.caller.ended:
            call.failure = Failure("cancelled")  # for the log; a client that only half-closed still gets the outcome
        if attempt.is_open or not call.can_resend() or call.around.stop_by is not None:
            return False
        if not verdict.is_free and self._resends.is_one(call.asked.headers, _own_key(call), now):
            return False
        hopeless = verdict.is_free and self._gate.is_hopeless(call, now)
        delay = retries.delay(verdict, now, call.send_window(now).closes, self._random, hopeless=hopeless)
        if delay is None:
            return False
        outcome, end = attempt.broke or outcome, now + delay
        self._recorder.retry(call, call.route.series, outcome, verdict, now - attempt.began, delay)

        def look(now: float) -> float | None:
            if now < end and (end > call.send_window(now).closes + 0.01 or not retries.is_safe(end)):
                raise Failure("rate_limited", detail="the retry would come too late", retry_after=end - now)
            return end if now < end else None

        await hold(call, look)
        return True


def _begin_write(call: Call, attempt: Attempt, upstream: Connection, retries: Retries, write: Bookkeeper) -> None:
    """The last word before its first byte. It may have waited long since a resend was found safe."""
    try:
        if (call.attempts or retries.state is not FIRST_STATE) and not retries.is_safe(attempt.sent_at):
            raise Failure("rate_limited", detail="a resend is no longer safe", retry_after=1)
        write.sending(attempt.sent_at)
    except Failure:
        upstream.close()
        raise


async def _rule_for(call: Call, attempt: Attempt, reply: Reply) -> tuple[ReplyRule | None, Content]:
    """Reads the body only if a rule for this status asks for it."""
    rules, is_readable = call.policy.replies, not reply.is_event_stream
    content = Content("", reply.headers, reply.body if reply.whole and is_readable else None)
    rule = first_match(rules, reply.status, content)
    if rule is not None and rule.wait:
        content.number(rule.wait, inf)  # which may want the body too
    if content.is_undecided and is_readable and not reply.whole:
        await read_more(call, attempt, LARGEST_BODY, _HOLD_SECONDS)
        if reply.whole:
            rule = first_match(rules, reply.status, content := Content("", reply.headers, reply.body))
    return rule, content


def _own_key(call: Call) -> str | None:
    """The idempotency key that the client sent, with whose it is."""
    key = call.asked.headers.get(call.policy.idempotency.header or "")
    return key and f"{call.host} {call.credential} {key}"


def _count(call: Call, attempt: Attempt, steps: Steps) -> None:
    series = call.route.series
    call.attempts += 1
    series.attempts += 1
    if attempt.verdict.throttled:
        call.refusals += 1
        series.throttled += 1
    for step in steps.after_attempt:
        step(call, attempt)


async def _reauthorized(call: Call, attempt: Attempt, steps: Steps, retries: Retries) -> bool:
    """Whether a 401 gets its one resend, with a new token. That is no retry."""
    assert steps.reauthorize is not None
    if not (attempt.verdict.unauthorized and await steps.reauthorize(call)):
        return False
    return not attempt.is_open and call.can_resend() and retries.forgive(call.now())


def _is_resent_at_no_cost(call: Call, attempt: Attempt) -> bool:
    """The API closed an idle connection just as a read took it. Any client would send that read again."""
    if call.attempts or attempt.wants_new_connection:
        return False
    closed = isinstance(attempt.outcome, Failure) and attempt.outcome.code == "upstream_closed"
    return closed and call.idempotency.repeatable and not call.idempotency.write and call.can_resend()


async def _hold_back(call: Call, attempt: Attempt, reply: Reply, retries: Retries, steps: Steps) -> None:
    """Reads the rest of a reply, but only while a retry could follow: a client may be waiting for its first bytes."""
    verdict, now = attempt.verdict, call.now()
    if not call.can_resend():
        return
    if (verdict.unauthorized and steps.reauthorize) or retries.could_follow(verdict, now):
        await read_more(call, attempt, _HELD_FOR_A_RETRY, _seconds_to_hold(call, now))
    elif reply.length > 0 and not call.idempotency.write and retries.could_follow(BROKEN_REPLY, now):
        await read_more(call, attempt, _HELD_IN_CASE_IT_BREAKS, _seconds_to_hold(call, now))
        if attempt.broke is not None and attempt.broke.transient:
            attempt.verdict = BROKEN_REPLY


def _seconds_to_hold(call: Call, now: float) -> float:
    return min(_HOLD_SECONDS, call.send_window(now).closes - now)
