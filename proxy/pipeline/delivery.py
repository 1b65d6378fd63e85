"""A request on its way to the API. It owns the body and the attempts. A client only waits for it, and may leave."""

from collections.abc import Awaitable, Callable
from math import inf
from typing import Protocol

from proxy.config.models import Policy
from proxy.config.selectors import LARGEST_BODY, Content
from proxy.failure import Failure
from proxy.limits.keys import endpoint_of
from proxy.message import Data, Reply, Request
from proxy.net.waker import Waker
from proxy.observe.snapshots import Capture
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.timing import GRACE_FOR_OTHERS, GRACE_FOR_WRITES
from proxy.pipeline.upload import Upload
from proxy.policy.idempotency import Idempotency
from proxy.policy.latency import Latency
from proxy.policy.retry import Retries
from proxy.policy.send_window import SendWindow, declared_timeout
from proxy.policy.signatures import Signature, signature_of
from proxy.policy.verdict import Verdict

Outcome = Reply | Failure

_LONGEST_SIGNED_BODY = 16 << 10


class Bookkeeper(Protocol):
    """Tells the journal of a write. These are called in this order, the middle ones for each attempt."""

    is_noted: bool
    was_sent: bool

    async def note(self) -> None:
        """Before the first byte may leave, unless it `is_noted`. It may refuse, by raising Failure."""

    def sending(self, now: float) -> None: ...

    def attempted(self, attempt: Attempt) -> None: ...

    def flowing(self, data: Data, reply: Reply) -> None:
        """With each further piece of the reply's body, as it passes to the client."""

    def answered(self, was_taken: bool) -> None:
        """`was_taken` says whether the client took all of its answer."""

    def end(self) -> None:
        """However the call ended."""


class Delivery:
    # Most never have these set, and so spend no time on them.
    token: str | None = None  # that the proxy gave its latest attempt
    refusals = 0  # attempts that the API throttled
    is_patient = False  # attempts that had no effect are repeated until it is withdrawn
    is_refused_alone = False  # others get through, so its refusals say nothing of the API's limits
    has_a_stand_in = False  # a stale reply, for its client should it be refused
    longest_pause = inf  # it is refused rather than wait out a longer one
    _endpoint = ""
    _signature: Signature | None = None

    idempotency: Idempotency  # once its request is edited

    def __init__(self, call: Call, policy: Policy, upload: Upload | None) -> None:
        self.call = call  # a delivery that outlives its client gets another, so do not keep it across a wait
        self.policy = policy
        self.upload = upload
        self.request = call.facts.request  # as it goes upstream
        self.credential = ""  # of the request as it goes
        self.waker = call.link.waker
        self.bookkeeper: Bookkeeper | None = None
        self.captures: tuple[Capture, Capture] | None = None  # of the request's body and the reply's
        self.attempt: Attempt | None = None  # the latest, which stays open while its reply flows
        self.retries: Retries | None = None
        # If an earlier send may have been saved: until when its key makes a resend safe.
        self.doubt_until: float | None = None
        self.withdrawn = False  # an attempt under way goes on, and no other begins

    @property
    def is_on_the_wire(self) -> bool:
        return self.attempt is not None and self.attempt.stream is not None

    @property
    def was_tried(self) -> bool:
        """A first 401 to the proxy's own token is no try, since the client had no part in it."""
        attempts = self.call.record.attempts
        return attempts > 1 or (attempts == 1 and not (self.retries and self.retries.refused_tokens))

    @property
    def is_fire_and_forget(self) -> bool:
        """A write whose client never meant to wait."""
        return self.idempotency.write and self.call.time.closed_at_once

    @property
    def is_left_to_the_proxy(self) -> bool:
        """Without a proxy such a write would have arrived, so its first attempt is not cancelled."""
        return self.is_fire_and_forget and not self.call.record.attempts

    @property
    def total_ends(self) -> float:
        """An upload that flows puts it off."""
        return self.call.time.heard_at + self.policy.timeouts.total

    def edit(self) -> Request:
        """The request, to be changed on its way upstream."""
        if self.request is self.call.facts.request:
            self.request = self.request.copy()
        return self.request

    def content(self, request: Request, with_body: bool = True) -> Content:
        return content_of(request, self.upload, with_body)

    def endpoint(self) -> str:
        facts = self.call.facts
        self._endpoint = self._endpoint or endpoint_of(facts.route.rule, facts.request.method, facts.path)
        return self._endpoint

    def latency(self) -> Latency:
        route = self.call.facts.route
        return route.write_latency if self.idempotency.write else route.read_latency

    def signature(self) -> Signature:
        """Only a call that is held or sent again needs it."""
        if self._signature is not None:
            return self._signature
        upload = self.upload
        request = self.call.facts.request
        body = upload.contents() if upload and upload.is_whole and upload.size <= _LONGEST_SIGNED_BODY else b""
        signature = signature_of(request, body, self.policy)
        if upload is None or upload.source.done or max(upload.size, request.length) > _LONGEST_SIGNED_BODY:
            self._signature = signature  # or else the rest of the body may yet hold one
        return signature

    def send_window(self, now: float) -> SendWindow:
        """When it may be sent, if it is held."""
        time = self.call.time
        timeouts = self.policy.timeouts
        is_write = self.idempotency.write
        budget = timeouts.wait if self.idempotency.repeatable else min(timeouts.wait, timeouts.write_wait)

        def latency(timeout: float) -> float | None:
            return self.latency().recent(self.endpoint, now, cautious_below=timeout if is_write else 0)

        if self.is_left_to_the_proxy:
            opens = now
            closes = self.total_ends
            likely_closes = self.total_ends
        else:
            opens, closes, likely_closes = time.send_window(now, budget, timeouts, latency, is_write=is_write)
        if self.was_tried:  # it has an answer to pass on, so a learned timeout may end its wait
            closes = likely_closes
        expires = inf if self.call.client is None else time.arrived + self.signature().life
        return SendWindow(opens, min(closes, expires), min(likely_closes, expires))

    def name_of_deadline(self) -> str:
        """What bounds its wait."""
        timeouts = self.policy.timeouts
        bounds = [
            (declared_timeout(self.request.headers), "the timeout in its headers"),
            (timeouts.total, "`timeouts.total`"),
            (inf if self.call.client is None else self.signature().life, "its signature's life, `timeouts.signature`"),
            (inf if self.idempotency.repeatable else timeouts.write_wait, "`timeouts.write_wait`"),
            (timeouts.wait, "`timeouts.wait`"),
        ]
        seconds, name = min(bounds, key=lambda bound: bound[0])
        return f"{name} ({seconds:g} s)"

    def wake(self) -> None:
        self.waker.wake()

    def sleep_on(self, waker: Waker) -> None:
        """As it passes from one task to another."""
        self.waker = waker
        if self.attempt is not None and self.attempt.stream is not None:
            self.attempt.stream.watch(waker.wake)

    def observe_client(self, now: float) -> None:
        is_uploading = self.upload is not None and not self.upload.source.done
        self.call.time.observe_client(now, is_uploading=is_uploading)

    def check_wanted(self, waits: bool = False) -> None:
        """Raises if nothing more may be sent."""
        call = self.call
        if call.link.ended and not self._goes_without_its_client(waits):
            self.observe_client(call.time.now())
            raise Failure("cancelled")
        if self.withdrawn:
            raise Failure("cancelled")
        if call.time.shutdown.by is not None:
            call.time.check_running(waits=waits)

    def deadline_under_way(self, name: str, seconds: float, since: float, now: float, left_since: float = 0) -> float:
        """When an attempt under way has to look at the time again. Raises if its time has run out."""
        call = self.call
        gives_up_at = inf
        if call.link.ended:
            self.observe_client(now)
            grace = GRACE_FOR_WRITES if self.idempotency.write else GRACE_FOR_OTHERS
            gives_up_at = max(call.link.ended_at, left_since, since if call.time.closed_at_once else 0) + grace
        return call.time.deadline_under_way(name, seconds, since, now, gives_up_at)

    def can_resend(self) -> bool:
        is_at_hand = self.upload is None or self.upload.resendable
        return is_at_hand and not (self.call.link.ended or self.withdrawn)

    def got_no_new_token(self, verdict: Verdict) -> bool:
        """Whether this 401 was to the proxy's own token, and no new one was tried. That says nothing of the call."""
        return verdict.unauthorized and self.retries is not None and self.retries.refused_tokens == 1

    def has_spent_its_nonce(self) -> bool:
        outcome = self.attempt and self.attempt.outcome
        was_sent = isinstance(outcome, Reply) or (isinstance(outcome, Failure) and outcome.sent)
        return was_sent and self.signature().has_nonce

    def _goes_without_its_client(self, waits: bool) -> bool:
        call = self.call
        is_held = waits or call.time.waited > 0
        if self.is_left_to_the_proxy:
            return not (is_held and call.time.met_a_stall())
        may_still_read = call.time.closed_at_once and not call.link.lost
        return may_still_read and not (is_held or call.record.attempts)


Handler = Callable[[Delivery], Awaitable[Outcome]]


def content_of(request: Request, upload: Upload | None, with_body: bool = True) -> Content:
    """For selectors. A body counts only while all of it is at hand."""
    if upload is None:
        return Content(request.target, request.headers, b"")
    is_at_hand = with_body and upload.is_whole and upload.size <= LARGEST_BODY
    return Content(request.target, request.headers, upload.contents() if is_at_hand else None)
