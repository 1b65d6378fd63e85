"""Polls one operation to its end, in a task of its own. A client only waits for that, and may leave."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from proxy.clock import Clock
from proxy.config.models import Follow
from proxy.config.selectors import Content
from proxy.failure import Failure
from proxy.message import Data, Reply
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.facts import Facts
from proxy.pipeline.own_reads import A_READ, briefly
from proxy.pipeline.polls import poll_of, real_url
from proxy.pipeline.routing import Router
from proxy.pipeline.send import read_more
from proxy.policy import operations
from proxy.policy.hints import read_hints
from proxy.policy.idempotency import SAFE_METHODS
from proxy.policy.operations import Operation, Phase
from proxy.policy.signatures import signature_of
from proxy.policy.verdict import Effect, Verdict

LARGEST_MONITOR = 16 << 20  # some hold the whole result

_FIRST_DELAY = 0.5  # unless the API says how long to wait
_GROWTH = 1.5
_LONGEST_DELAY = 15.0
_LEAST_DELAY = 0.1
_MONITOR_WITHIN = 60.0
_MOST_ERRORS = 4  # in a row, of a kind that is not worth a retry
_NEVER_PASSES = ("forbidden", "loop", "internal_error", "bad_request")


class OperationEnd(NamedTuple):
    outcome: Outcome
    verdict: Verdict  # on the call that began it

    @classmethod
    def lost(cls, failure: Failure) -> "OperationEnd":
        return cls(failure, Verdict(Effect.UNKNOWN))

    @classmethod
    def confirmed(cls, reply: Reply) -> "OperationEnd":
        return cls(reply, Verdict(Effect.SETTLED, means="settled"))


def operation_begun_by(call: Facts, reply: Reply) -> Operation | None:
    settings = call.route.policy.follow
    request = call.request
    if settings is None or request.method == "HEAD" or (request.method == "GET" and request.length):
        return None
    if signature_of(request, b"", call.route.policy).life < inf:  # no poll could be signed
        return None
    return operations.begun_by(settings, request.method, real_url(call), reply, _content_of(reply))


class Polling:
    def __init__(
        self, call: Facts, first: Reply, operation: Operation, router: Router, deliveries: Deliveries, clock: Clock
    ) -> None:
        """`first` is the reply that named the operation."""
        self.first = first if first.whole else _without_its_body(first)
        self.confirmation: Reply | None = None  # the reply that said that it has succeeded
        self.operation = operation
        self.ending: OperationEnd | None = None
        self.wake_client: Callable[[], None] | None = None  # while one waits
        self.rest: Rest | None = None  # of a long result, for that client
        self._call = call
        self._settings = call.route.policy.follow or Follow()
        self._router = router
        self._deliveries = deliveries
        self._clock = clock

    async def run(self, until: float) -> OperationEnd | None:
        """None if the proxy stops first. Past `until`, the operation counts as lost."""
        latest: Outcome = self.first
        usual_delay = _FIRST_DELAY
        errors = 0
        while not self.operation.has_ended:
            is_progress = isinstance(latest, Reply) and latest.status < 400 and latest.status != 202
            goes_on_at_once = is_progress and (self.operation.redirects or self.operation.phase is Phase.DONE)
            delay = 0 if goes_on_at_once else max(self._asked_for(latest) or usual_delay, _LEAST_DELAY)
            usual_delay = min(usual_delay * _GROWTH, _LONGEST_DELAY)
            if not await self._deliveries.sleep(min(delay, until - self._clock.now())):
                return None
            if self._clock.now() >= until:
                self.operation = self.operation.lost("it was still running when the proxy's time for it ran out")
                break
            latest, verdict = await self._poll()
            is_an_error = verdict is not None and verdict.fault and not verdict.transient
            errors = errors + 1 if is_an_error else 0
            if errors >= _MOST_ERRORS:
                self.operation = self.operation.lost(f"{errors} polls in a row failed with {_name_of(latest)}")
        self.ending = self._ending_with(latest)
        if self._call.request.method not in SAFE_METHODS:
            self._deliveries.announce_effect(self._call)
        if self.wake_client is not None:
            self.wake_client()
        return self.ending

    def fetch_result_again(self) -> None:
        """Before another `run`, for a result that was too long to be kept."""
        self.operation = self.operation._replace(phase=Phase.DONE)
        self.ending = None

    async def _poll(self) -> tuple[Outcome, Verdict | None]:
        deliveries = self._deliveries
        try:
            facts = poll_of(self._call, self.operation.url, self._router)
        except Failure as refusal:
            self.operation = self.operation.lost(refusal.message)
            return refusal.without_frames(), None
        is_a_monitor = operations.needs_body(self._settings, self.operation)  # any other may be slow to make the result
        policy = briefly(facts.route.policy) if is_a_monitor else facts.route.policy
        delivery = deliveries.begin_own(facts, policy, None, follows=self._call.request.method)
        delivery.idempotency = A_READ
        try:
            outcome = await deliveries.send_own(delivery)
            await deliveries.read_reply(delivery, outcome)
            outcome, verdict = await self._take(delivery, outcome)
            if self.operation.phase is Phase.SUCCEEDED and self.wake_client and isinstance(outcome, Reply):
                self.rest = None if outcome.whole else Rest(outcome, delivery, deliveries)
            return outcome, verdict
        finally:
            if self.rest is None:
                deliveries.end_own(delivery)

    async def _take(self, delivery: Delivery, outcome: Outcome) -> tuple[Outcome, Verdict | None]:
        attempt = delivery.attempt
        latest = delivery.retries and delivery.retries.latest
        verdict = latest[1] if latest else None
        if isinstance(outcome, Failure):
            if outcome.code in _NEVER_PASSES:
                self.operation = self.operation.lost(f"a poll failed with `{outcome.code}`")
            return outcome, verdict
        if attempt is None or verdict is None:
            return outcome, verdict
        if verdict.fault or verdict.transient or verdict.means == "spent" or delivery.got_no_new_token(verdict):
            return outcome, verdict
        if operations.needs_body(self._settings, self.operation):
            await read_more(delivery, attempt, LARGEST_MONITOR, _MONITOR_WITHIN)
        if attempt.broke is not None:
            return attempt.broke, None
        self.operation = operations.after_poll(self._settings, self.operation, outcome, _content_of(outcome))
        if self.operation.is_confirmed and self.confirmation is None:
            self.confirmation = outcome
        return outcome, verdict

    def _asked_for(self, latest: Outcome) -> float | None:
        return latest.retry_after if isinstance(latest, Failure) else read_hints(latest, self._clock.epoch, True).delay

    def _ending_with(self, latest: Outcome) -> OperationEnd:
        operation = self.operation
        if operation.phase is Phase.FAILED:
            message = f"The API accepted the call, and its operation then failed: {operation.why}."
            return OperationEnd(Failure("operation_failed", message), Verdict(Effect.DECLINED))
        if operation.phase is Phase.LOST or isinstance(latest, Failure):
            advice = "Check with the API before repeating it."
            message = f"The API accepted the call, but its operation cannot be followed: {operation.why}. {advice}"
            return OperationEnd.lost(Failure("outcome_unknown", message, sent=True))
        latest.set(operations.FOLLOWED, "true")
        return (
            OperationEnd.confirmed(latest) if operation.is_confirmed else OperationEnd(latest, Verdict(Effect.SUCCESS))
        )


class Rest:
    """Feeds a client the rest of a poll's reply."""

    def __init__(self, reply: Reply, poll: Delivery, deliveries: Deliveries) -> None:
        assert poll.attempt is not None and poll.attempt.stream is not None
        self.reply = reply
        self.stream = poll.attempt.stream
        self._poll = poll
        self._deliveries = deliveries

    def read(self) -> Data:
        data = self.stream.read(self.reply)
        self._poll.call.record.bytes_down += len(data)
        return data

    def pause(self) -> None:
        self.stream.pause()

    def close(self) -> None:
        self._deliveries.end_own(self._poll)


def _content_of(reply: Reply) -> Content:
    return Content.of_any_size(reply.headers, reply.body if reply.whole else None)


def _without_its_body(reply: Reply) -> Reply:
    """For one that broke off, or is too long to be held."""
    head = reply.copy()
    for name in ("Content-Encoding", "Trailer"):
        head.remove(name)
    head.set("Content-Length", "0")
    head.body = b""
    head.codings = ""
    head.length = 0
    head.whole = True
    return head


def _name_of(outcome: Outcome) -> str:
    return f"`{outcome.code}`" if isinstance(outcome, Failure) else str(outcome.status)
