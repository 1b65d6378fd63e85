"""The attempt loop: admit, send, judge, learn, and decide."""

from dataclasses import replace
from math import inf
from random import Random

from proxy.clock import Clock
from proxy.config.models import ReplyRule
from proxy.config.selectors import LARGEST_BODY, Content
from proxy.failure import Failure
from proxy.limits.gate import Gate
from proxy.message import Reply
from proxy.observe.recorder import Recorder
from proxy.pipeline.admission import Admission
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Bookkeeper, Delivery, Outcome
from proxy.pipeline.demand import Demand
from proxy.pipeline.routing import Router
from proxy.pipeline.send import read_more, send
from proxy.pipeline.steps import AttemptSteps
from proxy.pipeline.waits import hold
from proxy.policy.budget import Budgets
from proxy.policy.events import FirstEvent, is_stream
from proxy.policy.progress import FIRST_PROGRESS, Progress
from proxy.policy.resends import Resends
from proxy.policy.retry import Retries
from proxy.policy.verdict import BROKEN_REPLY, Effect, first_match, judge, judge_failure
from proxy.upstream.stream import Stream

_HOLD_SECONDS = 1.0
_HELD_FOR_A_RETRY = 1 << 20  # a reply is retried only if it can be kept, in case it is the last
_HELD_IN_CASE_IT_BREAKS = 256 << 10
_NOT_AN_ATTEMPT = frozenset(
    {
        "rate_limited",
        "paused",
        "circuit_open",
        "shutting_down",
        "cancelled",
        "journal_failed",
        "outbox_failed",
        "token_failed",
    }
)


class AttemptLoop:
    def __init__(
        self, admission: Admission, gate: Gate, router: Router, recorder: Recorder, clock: Clock, random: Random
    ) -> None:
        self._admission = admission
        self._gate = gate
        self._router = router
        self._recorder = recorder
        self._epoch = clock.epoch
        self._random = random
        self._budgets = Budgets()
        self._resends = Resends()

    async def run(self, steps: AttemptSteps, delivery: Delivery) -> Outcome:
        """With its `steps` given, this is the innermost handler."""
        host = delivery.call.record.host
        retries = delivery.retries = Retries(
            delivery.policy, delivery.request, delivery.idempotency, self._budgets, host
        )
        if delivery.doubt_until is not None:
            retries.inherit_doubt(delivery.doubt_until)
        demand = Demand(delivery, self._router)
        attempt = Attempt()
        try:
            while True:
                outcome = await self._make(delivery, demand, attempt, steps, retries)
                if attempt.met_a_stale_connection and _is_resent_at_no_cost(delivery, attempt, retries):
                    attempt = Attempt(at_front=True, wants_new_connection=True)
                    continue
                _count(delivery, attempt, steps)
                if attempt.verdict.unauthorized and await _reauthorized(delivery, attempt, steps, retries):
                    attempt = Attempt(at_front=True, follows_a_401=True)
                    continue
                may_help = retries.learn(outcome, attempt.verdict)
                if may_help and await self._backed_off(delivery, attempt, outcome, retries):
                    # After throttling it goes to the back, or the same few would use up their attempts as probes.
                    attempt = Attempt(at_front=not attempt.verdict.throttled)
                else:
                    return retries.conclude()
        except Failure as refusal:
            self._admission.release(delivery, attempt)
            return retries.conclude(refusal.without_frames())
        finally:
            if delivery.idempotency.keyed and retries.progress is not Progress.SAVED and (key := _own_key(delivery)):
                self._resends.failed(key, delivery.call.time.now())

    async def _make(
        self, delivery: Delivery, demand: Demand, attempt: Attempt, steps: AttemptSteps, retries: Retries
    ) -> Outcome:
        """Leaves the attempt with its verdict. Raises what keeps it from being made at all."""
        delivery.attempt = attempt
        if steps.before:
            for prepare in steps.before:
                await prepare(delivery)
        try:
            stream = await self._admission.admit(delivery, demand, attempt, steps)
            if delivery.bookkeeper is not None:
                _begin_write(delivery, attempt, stream, retries, delivery.bookkeeper)
            if steps.before_sending:
                for complete in steps.before_sending:
                    complete(delivery)
            reply = attempt.outcome = await send(delivery, attempt, stream)
        except Failure as failure:
            if failure.code in _NOT_AN_ATTEMPT and not failure.sent:
                raise
            return self._fail(delivery, attempt, failure.without_frames())
        if delivery.policy.replies and not attempt.is_proxys:
            self._judge(delivery, attempt, reply, *await _rule_for(delivery, attempt, reply))
        else:
            self._judge(delivery, attempt, reply, None, None)
        if not reply.whole:
            await _hold_back(delivery, attempt, reply, retries, steps)
        if steps.conceal:
            for conceal in steps.conceal:
                conceal(delivery, reply)
        upload = delivery.upload
        is_over = reply.whole and (upload is None or upload.sent or reply.status >= 300)
        if attempt.broke or (is_over and reply.status != 101):
            self._admission.release(delivery, attempt)
        return reply

    def _judge(
        self, delivery: Delivery, attempt: Attempt, reply: Reply, rule: ReplyRule | None, content: Content | None
    ) -> None:
        policy = delivery.policy
        now = delivery.call.time.now()
        retry = policy.retry
        if attempt.is_proxys:  # what the file knows of the API's statuses says nothing of this one
            retry = replace(retry, not_processed=retry.not_processed & {429})
        verdict = attempt.verdict = judge(reply, retry, delivery.idempotency, self._epoch, rule, content)
        if not (verdict.throttled and delivery.is_refused_alone):
            self._gate.learn(attempt.permit, verdict, policy, now)
        if verdict.means is not None:
            delivery.call.record.judged = reply, verdict.means
        if not (verdict.throttled or verdict.fault):
            delivery.latency().add(now - attempt.sent_at, delivery.endpoint, now)

    def _fail(self, delivery: Delivery, attempt: Attempt, failure: Failure) -> Failure:
        attempt.outcome = failure
        attempt.verdict = judge_failure(failure)
        attempt.met_a_stale_connection = attempt.stream is not None and attempt.stream.may_be_stale
        latency = delivery.latency()
        now = delivery.call.time.now()
        latency.first_sent_at = None
        if failure.sent and failure.timeout == ("total", delivery.policy.timeouts.total):
            latency.cut_off(now - attempt.sent_at, now)
        self._admission.release(delivery, attempt)
        return failure

    async def _backed_off(self, delivery: Delivery, attempt: Attempt, outcome: Outcome, retries: Retries) -> bool:
        """Waits before a retry, or returns False if there is to be none."""
        call = delivery.call
        verdict = attempt.verdict
        now = call.time.now()
        if call.link.ended:  # for the log; a client that only half-closed still gets the outcome
            call.record.failure = Failure("cancelled")
        if attempt.is_open or not delivery.can_resend() or call.time.stop_by < inf or delivery.has_spent_its_nonce():
            return False
        if not verdict.is_free and self._resends.is_one(call.facts.request.headers, _own_key(delivery), now):
            return False
        is_persistent = delivery.is_patient or delivery.policy.retry.attempts == inf
        if verdict.is_free and not is_persistent and self._gate.is_hopeless(attempt.permit, now):
            return False
        until = delivery.send_window(now).closes
        delay = retries.delay(verdict, now, until, self._random, is_patient=delivery.is_patient)
        if delay is None:
            return False
        end = now + delay
        series = call.facts.route.series
        self._recorder.retry(call.record, series, attempt.broke or outcome, verdict, attempt.began, now, delay)

        def look(now: float) -> float | None:
            if now < end and (end > delivery.send_window(now).closes + 0.01 or not retries.is_safe(end)):
                raise Failure("rate_limited", detail="the retry would come too late", retry_after=end - now)
            return end if now < end else None

        await hold(delivery, look)
        return True


def _begin_write(delivery: Delivery, attempt: Attempt, stream: Stream, retries: Retries, write: Bookkeeper) -> None:
    """The last word before its first byte. It may have waited long since a resend was found safe."""
    now = attempt.sent_at
    is_a_resend = retries.attempts or retries.refused_tokens or retries.progress is not FIRST_PROGRESS
    if is_a_resend and not retries.is_safe(now):
        stream.release()
        raise Failure("rate_limited", detail="a resend is no longer safe", retry_after=1)
    if delivery.idempotency.keyed:
        retries.key_expires_at = min(retries.key_expires_at, now + delivery.policy.idempotency.lifetime)
    if not (latency := delivery.call.facts.route.write_latency).is_known and latency.first_sent_at is None:
        latency.first_sent_at = now
    write.sending(now)


async def _rule_for(delivery: Delivery, attempt: Attempt, reply: Reply) -> tuple[ReplyRule | None, Content]:
    """Reads the body, or a stream's first event, only if a rule for this status asks for it."""
    rules = delivery.policy.replies
    has_events = is_stream(reply)
    content = Content("", reply.headers, reply.body if reply.whole and not has_events else None)
    rule = first_match(rules, reply.status, content)
    if rule is not None and rule.wait:
        content.number(rule.wait, inf)  # which may want the body too
    if content.is_undecided and has_events:
        first = FirstEvent(reply)
        await read_more(delivery, attempt, LARGEST_BODY, _HOLD_SECONDS, enough=first.add)
        rule = first_match(rules, reply.status, content := first.content())
    elif content.is_undecided and not reply.whole:
        await read_more(delivery, attempt, LARGEST_BODY, _HOLD_SECONDS)
        if reply.whole:
            rule = first_match(rules, reply.status, content := Content("", reply.headers, reply.body))
    return rule, content


def _own_key(delivery: Delivery) -> str | None:
    """The idempotency key that the client sent, with whose it is."""
    call = delivery.call
    key = call.facts.request.headers.get(delivery.policy.idempotency.header or "")
    return key and f"{call.record.host} {delivery.credential} {key}"


def _count(delivery: Delivery, attempt: Attempt, steps: AttemptSteps) -> None:
    call = delivery.call
    series = call.facts.route.series
    call.record.attempts += 1
    series.attempts += 1
    if attempt.verdict.throttled:
        delivery.refusals += 1
        series.throttled += 1
    if steps.after:
        for step in steps.after:
            step(delivery, attempt)
    if delivery.bookkeeper is not None:
        delivery.bookkeeper.attempted(attempt)


async def _reauthorized(delivery: Delivery, attempt: Attempt, steps: AttemptSteps, retries: Retries) -> bool:
    """Whether a 401 gets its one resend, with a new token. The call then goes on as if that attempt had not been."""
    if steps.reauthorize is None:
        return False
    retries.refused_tokens += 1
    if retries.refused_tokens > 1:
        return False
    has_new_token = await steps.reauthorize(delivery)
    can_resend = delivery.can_resend() and not (attempt.is_open or delivery.has_spent_its_nonce())
    if has_new_token and can_resend and retries.is_safe(delivery.call.time.now()):
        return True
    attempt.verdict = replace(attempt.verdict, effect=Effect.NONE)  # the API turned down the token, and not the call
    return False


def _is_resent_at_no_cost(delivery: Delivery, attempt: Attempt, retries: Retries) -> bool:
    """The API closed an idle connection just as a read took it. Any client would send that read again."""
    if retries.attempts or attempt.wants_new_connection:
        return False
    was_closed = isinstance(attempt.outcome, Failure) and attempt.outcome.code == "upstream_closed"
    is_a_read = delivery.idempotency.repeatable and not delivery.idempotency.write
    return was_closed and is_a_read and delivery.can_resend() and not delivery.has_spent_its_nonce()


async def _hold_back(delivery: Delivery, attempt: Attempt, reply: Reply, retries: Retries, steps: AttemptSteps) -> None:
    """Reads the rest of a reply, but only while a retry could follow: a client may be waiting for its first bytes."""
    verdict = attempt.verdict
    now = delivery.call.time.now()
    if steps.conceal and reply.status >= 400:  # or an error that quotes a token would flow past
        await read_more(delivery, attempt, _HELD_FOR_A_RETRY, _HOLD_SECONDS)
    elif not delivery.can_resend():
        return
    elif (verdict.unauthorized and steps.reauthorize) or retries.could_follow(verdict, now):
        await read_more(delivery, attempt, _HELD_FOR_A_RETRY, _seconds_to_hold(delivery, now))
    elif (
        reply.length > 0
        and not delivery.idempotency.write
        and (delivery.has_a_stand_in or retries.could_follow(BROKEN_REPLY, now))
    ):
        await read_more(delivery, attempt, _HELD_IN_CASE_IT_BREAKS, _seconds_to_hold(delivery, now))
        if attempt.broke is not None and attempt.broke.transient:
            attempt.verdict = BROKEN_REPLY


def _seconds_to_hold(delivery: Delivery, now: float) -> float:
    return min(_HOLD_SECONDS, delivery.send_window(now).closes - now)
