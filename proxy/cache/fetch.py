"""Asks the API for one read, and keeps what it says. It has a task of its own, to outlive its client."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

from proxy.cache import freshness, pages
from proxy.cache.bodies import BLOCK, Body
from proxy.cache.kept import Kept, brought_up_to_date, head_to_keep, head_with
from proxy.cache.read import Read
from proxy.cache.store import ReplyStore
from proxy.failure import Failure
from proxy.message import UNTIL_CLOSE, Data, Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.costs import usage_of
from proxy.pipeline.deliveries import Deliveries, caught
from proxy.pipeline.delivery import Handler, Outcome
from proxy.store.sealing import Unreadable

OUTLIVES_FOR = 120.0

_AT_ONCE = 0.05  # a read that a stale reply can answer waits out no longer pause
_HOLDS_UP_OTHERS_FOR = 3.0  # then a client that does not read an overflowing body is dropped
_HELD_BACK = ("paused", "rate_limited", "circuit_open")
_CONDITIONS = ("If-None-Match", "If-Modified-Since")


class Fetch:
    def __init__(self, read: Read, earlier: Kept | None, store: ReplyStore, deliveries: Deliveries) -> None:
        """`earlier` is the reply that was kept before."""
        self.read = read
        self.earlier = earlier
        self.generation = read.route.current_generation()
        self.waiters: set[Callable[[], None]] = set()
        self.outcome: Outcome | None = None  # as the API gave it. Once it is set, so are the next four.
        self.head: Reply | None = None  # what its own client gets, unless that is the outcome itself
        self.body: Body | None = None
        self.kept: Kept | None = None  # what any other client may get
        self.is_private = False  # `kept` is in no store, and only for its own client's next try, which waits for it
        self.own_tries = 0  # that wait for it
        self.is_outage = False  # the API is down, throttles, or is paused
        self._store = store
        self._deliveries = deliveries
        self._is_validating = False
        self._sent_at = -inf  # of the attempt that brought the outcome

    @property
    def is_detached(self) -> bool:
        return self.read.delivery.call is not self.read.call

    @property
    def may_be_endless(self) -> bool:
        """A feed of events has neither a length nor a validator. A client that comes back to it wants only news."""
        reply = self.outcome
        now = self.read.route.clock.epoch()
        return isinstance(reply, Reply) and reply.length < 0 and freshness.condition_for(reply.headers, now) is None

    @property
    def has_an_answer(self) -> bool:
        """Whether the API has given one that says something about this URL."""
        return isinstance(self.outcome, Reply) and not self.is_outage

    @property
    def is_worth_sharing(self) -> bool:
        """Whether later reads of its key gain by waiting for each other."""
        kept = self.kept
        return (
            kept is not None
            and not self.is_private
            and bool(kept.terms.fresh_until or freshness.condition_for(kept.head.headers, kept.asked_at))
        )

    def is_after(self, read: Read) -> bool:
        """Whether the API is asked only after this read has arrived."""
        attempt = self.read.delivery.attempt
        arrived = read.call.time.arrived
        if self.outcome is not None:
            return self._sent_at > arrived
        return attempt is None or attempt.stream is None or attempt.sent_at > arrived

    def wake_waiters(self) -> None:
        for wake in self.waiters:
            wake()

    def detach(self) -> None:
        """Lets the attempt under way go on without its client. It is not retried."""
        if self.is_detached:
            return
        delivery = self.read.delivery
        call = self.read.call
        if delivery.is_on_the_wire and self.outcome is None:
            call.record.attempts += 1
        delivery.call = self._deliveries.own_call(call.facts, delivery.waker)
        delivery.policy = replace(delivery.policy, timeouts=replace(delivery.policy.timeouts, total=OUTLIVES_FOR))
        delivery.withdrawn = True
        delivery.wake()

    async def run(self, send: Handler, on_outcome: Callable[["Fetch"], None]) -> None:
        delivery = self.read.delivery
        try:
            self._prepare()
            outcome = await caught(delivery, send(delivery))
            is_arriving = self._take(outcome)
            self.outcome = outcome
            if is_arriving:
                self.detach()
            on_outcome(self)
            if is_arriving:
                await self._receive_rest()
        finally:
            if self.outcome is None:
                self.outcome = Failure("internal_error")
                self.kept = self.head = None
                on_outcome(self)
            if self.is_detached:
                self._deliveries.end_own(delivery)

    def _prepare(self) -> None:
        """Makes the request conditional on the kept reply. With none, the client's own condition goes to the API."""
        read = self.read
        earlier = self.earlier
        delivery = read.delivery
        if earlier is None:
            return
        condition = freshness.condition_for(earlier.head.headers, earlier.asked_at)
        if condition is not None:
            for name in _CONDITIONS:
                delivery.edit().remove(name)
        if condition is not None and not earlier.is_full_page:
            delivery.edit().set(*condition)
            self._is_validating = True
        if read.may_take_stale(earlier):
            retry = replace(delivery.policy.retry, attempts=1, throttled_attempts=1)
            delivery.policy = replace(delivery.policy, retry=retry)
            delivery.longest_pause = _AT_ONCE
            delivery.has_a_stand_in = True

    def _take(self, outcome: Outcome) -> bool:
        """Returns whether the rest of its body is this fetch's to receive."""
        attempt = self.read.delivery.attempt
        retries = self.read.delivery.retries
        verdict = retries.latest[1] if retries and retries.latest else None
        is_held_back = isinstance(outcome, Failure) and (outcome.code in _HELD_BACK or outcome.transient)
        has_failed = verdict is not None and (verdict.fault or verdict.throttled or verdict.means == "spent")
        self.is_outage = is_held_back or has_failed
        if isinstance(outcome, Failure) or attempt is None or attempt.outcome is not outcome or attempt.broke:
            return False
        if self.is_outage and self.read.may_take_stale(self.earlier):
            return False
        self._sent_at = attempt.sent_at
        if outcome.status == 304:
            if self.earlier is not None and self._is_validating:
                self._take_confirmation(self.earlier, outcome)
            return False
        is_refusal = attempt.is_proxys or attempt.verdict.throttled or attempt.verdict.means not in (None, "settled")
        if self.read.may_keep(outcome) and outcome.length <= self._store.largest_reply() and not is_refusal:
            self._take_reply(outcome)
            return not outcome.whole
        if self.earlier is not None and not self.is_outage:  # the API has replaced it, so it must not be given again
            self._store.forget(self.read)
        if self.own_tries and not (self.is_outage or outcome.codings):
            self.is_private = True
            self._take_reply(outcome)
            return not outcome.whole
        return False

    def _take_confirmation(self, earlier: Kept, not_modified: Reply) -> None:
        self.head = brought_up_to_date(earlier.head, not_modified)
        self.body = earlier.body
        if self.read.may_keep(self.head):
            self.kept = self._as_kept(self.head, earlier.body)
            if self.kept.varies_by == earlier.varies_by:
                self._store.renew(self.kept, self.read)
            else:
                self._store.forget(self.read)

    def _take_reply(self, reply: Reply) -> None:
        self.head = head_with(reply.status, reply.reason, reply.block)
        self.body = self._store.new_body()
        self.kept = self._as_kept(reply, self.body)
        self.kept.is_full_page = self._page_size(reply) is not None  # until its end shows otherwise
        if not reply.whole or len(reply.body) >= BLOCK:
            self._store.expect(self.kept, is_for_others=not self.is_private)
        self._add(self.body, reply.body)
        reply.body = b""
        if reply.whole:
            self._finish(self.kept, reply)

    def _as_kept(self, head: Reply, body: Body) -> Kept:
        read = self.read
        asked_at = read.route.clock.epoch() - (read.now - self._sent_at)
        head = head_to_keep(head, read.delivery.policy.correlation.header)
        return read.as_kept(head, body, asked_at, self.generation)

    async def _receive_rest(self) -> None:
        attempt = self.read.delivery.attempt
        reply = self.outcome
        kept = self.kept
        assert attempt is not None and isinstance(reply, Reply) and kept is not None
        try:
            await self._receive(attempt, reply, kept.body)
            self._finish(kept, reply)
        except Failure as failure:
            kept.body.end(failure.without_frames())
        finally:
            if not kept.body.is_whole:
                kept.body.end(kept.body.failure or Failure("shutting_down"))
                self._store.abandon(kept)

    async def _receive(self, attempt: Attempt, reply: Reply, body: Body) -> None:
        delivery = self.read.delivery
        stream = attempt.stream
        assert stream is not None
        body.on_read = delivery.wake
        idle = delivery.policy.timeouts.idle
        if attempt.permit.keys.counts_cost:
            reply.body = bytes(body.piece_at(0))
            attempt.usage = usage_of(delivery, attempt, reply)
        moved_at = read_at = self.read.now
        while not reply.whole:
            now = self.read.now
            read_at = now if body.readers else read_at
            is_a_feed = self.may_be_endless and body.was_read
            gives_up_at = inf if body.readers else read_at + (0 if is_a_feed else OUTLIVES_FOR)
            if body.has_room():
                if now < gives_up_at and (data := stream.read(reply)):
                    self._add(body, data)
                    if attempt.usage is not None:
                        attempt.usage.add(data)
                    moved_at = now
                    continue
                deadline = delivery.call.time.deadline_under_way("idle", idle, moved_at, now, gives_up_at)
            elif now < moved_at + _HOLDS_UP_OTHERS_FOR:
                stream.pause()
                deadline = delivery.call.time.deadline_under_way(
                    "idle", _HOLDS_UP_OTHERS_FOR, moved_at, now, gives_up_at
                )
            else:
                body.drop_slowest_reader()
                moved_at = now
                continue
            if not reply.whole:
                had_readers = bool(body.readers)
                await delivery.waker.wait(deadline)
                read_at = self.read.now if had_readers else read_at

    def _add(self, body: Body, data: Data) -> None:
        body.grew_at = self.read.now
        try:
            body.add(data, self._store.largest_reply())
        except OSError as error:
            self._store.report(str(error))

    def _finish(self, kept: Kept, reply: Reply) -> None:
        body = kept.body
        body.end(trailers=reply.trailers)
        # A body that ends when its connection does may have broken off.
        is_sound = not (body.overflows or self.is_private) and reply.length != UNTIL_CLOSE
        if is_sound and (kept.terms.stale_until or self.is_worth_sharing):
            kept.is_full_page = self._is_full_page(kept)
            self._store.put(kept, self.read)
            return
        self._store.abandon(kept)
        if self.earlier is not None:
            self._store.forget(self.read)

    def _is_full_page(self, kept: Kept) -> bool:
        size = self._page_size(kept.head)
        try:
            return size is not None and pages.is_full(size, kept.head.headers, kept.body.pieces())
        except (OSError, Unreadable):
            return True

    def _page_size(self, head: Reply) -> int | None:
        facts = self.read.call.facts
        return pages.last_page_size(facts.request.target, head.headers, facts.route.rule.page_size)
