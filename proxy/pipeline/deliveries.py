"""Begins and ends deliveries, for clients' calls and for those that the proxy makes by itself."""

import re
from collections.abc import Awaitable, Callable
from logging import DEBUG

import structlog
from multidict import istr

from proxy.config.models import Policy
from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.net.waker import Waker
from proxy.observe.log import Event
from proxy.observe.recorder import Recorder
from proxy.pipeline.admission import Admission
from proxy.pipeline.call import Call
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.errors import error_reply
from proxy.pipeline.facts import Facts
from proxy.pipeline.link import NoClient
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.send import read_more
from proxy.pipeline.spool import SpoolSpace
from proxy.pipeline.steps import Chain
from proxy.pipeline.timing import Timekeeper, Timing
from proxy.pipeline.upload import Upload
from proxy.policy.credentials import credential_of
from proxy.policy.idempotency import idempotency_of
from proxy.recent import Recent
from proxy.upstream.pool import Pinned

log = structlog.get_logger()

_AUTHORIZATION = istr("Authorization")
_LOGS_IN_A_CONNECTION = re.compile("(?:NTLM|Negotiate) ", re.I | re.A)
_KEPT_REPLY_WITHIN = 30.0
_MOST_ROUTES = 4096


class Deliveries:
    def __init__(
        self, chain_for: Callable[[ResolvedRoute], Chain], admission: Admission, recorder: Recorder, keeper: Timekeeper
    ) -> None:
        self.spool_space = SpoolSpace()
        self.on_report: Callable[[Call, Event], None] | None = None
        self.on_effect: list[Callable[[Facts], None]] = []
        self.reloads = 0
        self._chain_for = chain_for
        self._admission = admission
        self._recorder = recorder
        self._keeper = keeper
        self._chains: Recent[ResolvedRoute, Chain] = Recent(_MOST_ROUTES)

    def reload(self) -> None:
        self.reloads += 1
        self._chains.clear()

    def announce_effect(self, write: Facts) -> None:
        """A write may have changed its API just now, unseen by its chain's steps. Call it before any client is told."""
        for listener in self.on_effect:
            listener(write)

    def chain_of(self, route: ResolvedRoute) -> Chain:
        return self._chains.get(route) or self._chains.put(route, self._chain_for(route))

    def prepare(self, delivery: Delivery, chain: Chain) -> None:
        """Edits the request as the file asks, and then sees what kind of call it is."""
        call = delivery.call
        policy = delivery.policy
        if self._recorder.writer.level <= DEBUG:
            self._recorder.started(call.record)
        if chain.on_request:
            for step in chain.on_request:
                step(delivery)
        request = delivery.request
        delivery.idempotency = idempotency_of(policy, request)
        if credential := credential_of(request, policy.idempotency.header):
            delivery.credential = credential
            if _LOGS_IN_A_CONNECTION.match(request.headers.get(_AUTHORIZATION, "")):
                call.link.pinned = call.link.pinned or Pinned()
                call.link.pinned.add(call.facts.route.origin)

    def release_attempt(self, delivery: Delivery, *, handed_over: bool = False) -> None:
        if delivery.attempt is not None:
            self._admission.release(delivery, delivery.attempt, handed_over=handed_over)

    def end(self, delivery: Delivery, chain: Chain) -> None:
        """Gives back all that it holds. Its call is reported if it has a reply."""
        call = delivery.call
        if delivery.attempt is not None and delivery.attempt.is_open:
            self._admission.release(delivery, delivery.attempt)
        delivery.attempt = None  # its permit refers back, and both would wait for the garbage collector
        if delivery.bookkeeper is not None:
            delivery.bookkeeper.end()
            delivery.bookkeeper = None
        if delivery.upload is not None:
            call.record.bytes_up += delivery.upload.size
            delivery.upload.close()
        if call.record.reply is not None:
            self.report(call)
            if chain.on_end:
                for step in chain.on_end:
                    step(delivery)

    def report(self, call: Call) -> None:
        record = call.record
        time = call.time
        if not time.is_prompt or time.left_after is not None:
            record.waited = time.waited
            record.left_after = time.left_after
        event = self._recorder.call(record, call.facts.route.series, time.arrived, time.ended_at or time.now())
        if self.on_report is not None:
            self.on_report(call, event)

    def new_waker(self) -> Waker:
        """For a delivery that runs in a task of its own. It has to end in `drop_waker`."""
        waker = Waker(self._keeper.clock)
        self._keeper.shutdown.sleepers.add(waker)
        return waker

    def drop_waker(self, waker: Waker) -> None:
        self._keeper.shutdown.sleepers.discard(waker)
        waker.close()

    async def sleep(self, seconds: float) -> bool:
        """Between two calls of the proxy's own. Returns False as soon as the proxy stops."""
        shutdown = self._keeper.shutdown
        now = self._keeper.clock.now
        waker = self.new_waker()
        end = now() + seconds
        try:
            while shutdown.by is None and now() < end:
                await waker.wait(end)
        finally:
            self.drop_waker(waker)
        return shutdown.by is None

    def own_call(self, facts: Facts, waker: Waker, **log_fields: object) -> Call:
        link = NoClient(waker)
        call = Call(facts, Timing(self._keeper, facts, link, has_client=False), link, None)
        call.record.log_fields = log_fields
        return call

    def begin_own(self, facts: Facts, policy: Policy, upload: Upload | None, **log_fields: object) -> Delivery:
        """For a job or a lookup. It has to end in `end_own`."""
        delivery = Delivery(self.own_call(facts, self.new_waker(), **log_fields), policy, upload)
        self.prepare(delivery, self.chain_of(facts.route))
        return delivery

    def send_own(self, delivery: Delivery) -> Awaitable[Outcome]:
        return caught(delivery, self.chain_of(delivery.call.facts.route).attempts(delivery))

    async def read_reply(self, delivery: Delivery, outcome: Outcome) -> None:
        """In place of a client's answer. As much of the reply is read as can be kept."""
        record = delivery.call.record
        attempt = delivery.attempt
        if isinstance(outcome, Failure):
            record.failure = outcome
            record.reply = error_reply(outcome, record.correlation_id)
            return
        record.reply = outcome
        if attempt is not None and attempt.outcome is outcome:
            await read_more(delivery, attempt, LARGEST_BODY, _KEPT_REPLY_WITHIN)
        record.bytes_down = len(outcome.body)
        if delivery.captures is not None:
            delivery.captures[1].add(outcome.body)

    def end_own(self, delivery: Delivery) -> None:
        self.end(delivery, self.chain_of(delivery.call.facts.route))
        self.drop_waker(delivery.waker)
        if (pinned := delivery.call.link.pinned) is not None:
            pinned.close()


async def caught(delivery: Delivery, handling: Awaitable[Outcome]) -> Outcome:
    try:
        return await handling
    except Exception as error:
        return as_failure(delivery, error)


def as_failure(delivery: Delivery, error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error.without_frames()
    log.exception("internal_error", correlation_id=delivery.call.facts.correlation_id)
    failure = Failure("internal_error")
    return failure.as_unknown() if delivery.bookkeeper is not None and delivery.bookkeeper.was_sent else failure
