"""The layer that a cached route's reads pass. It stands above the limits, which count only what reaches the API."""

from collections.abc import Awaitable, Callable
from functools import partial
from math import inf

from proxy.cache import answers
from proxy.cache.fetch import Fetch
from proxy.cache.kept import Kept
from proxy.cache.read import CachedRoute, Read
from proxy.cache.sharing import Sharing
from proxy.cache.store import ReplyStore
from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Reply
from proxy.observe.failures import Failures
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.waits import read_body
from proxy.store.sealing import Keys
from proxy.tasks import Tasks

# How long a read waits for an attempt that began before it arrived, and may hang. Under `fresh` it waits longer, since
# that attempt's reply can then answer it.
_GATHERS_FOR = 1.0
_AWAITS_A_FRESH_ONE_FOR = 5.0
_TO_ANSWER = 0.5  # a stale reply is given this long before the client's timeout
_BEFORE_THE_TOTAL = 0.01  # a read gives up just before `timeouts.total`, so that its attempt is not cut off
_ONLY_FOR_THE_API = ("Range", "If-Match", "If-Unmodified-Since")


class Reads:
    def __init__(self, store: ReplyStore, keys: Keys, deliveries: Deliveries, failures: Failures) -> None:
        self.sharing = Sharing()
        self.tasks = Tasks()
        self._store = store
        self._keys = keys
        self._deliveries = deliveries
        self._failures = failures

    def handle(self, route: CachedRoute, send: Handler, delivery: Delivery) -> Awaitable[Outcome]:
        if not _is_a_plain_read(delivery) or self._keys.current is None:
            return send(delivery)
        return self._read(route, send, delivery)

    async def _read(self, route: CachedRoute, send: Handler, delivery: Delivery) -> Outcome:
        if (upload := delivery.upload) is not None:
            await read_body(delivery, most=LARGEST_BODY)
            if not upload.is_whole:
                return await send(delivery)
        read = Read(delivery, route, self._keys.hashers[-1])
        if (kept := self._store.in_memory(read)) is None or not read.finds_fresh(kept):
            kept = await self._store.find(read)
            if kept is None or not read.finds_fresh(kept):
                return await self._ask(read, kept, send)
        self.sharing.take_abandoned(read)
        return answers.fresh(read, kept)

    async def _ask(self, read: Read, kept: Kept | None, send: Handler) -> Outcome:
        """Asks the API, by another read's attempt if it can, and else by its own."""
        if "only-if-cached" in read.directives and read.route.settings.is_by_the_api:
            return Failure("not_cached")
        patience = _AWAITS_A_FRESH_ONE_FOR if read.route.settings.fresh else _GATHERS_FOR
        gathers_until = read.call.time.heard_at + patience
        while True:
            abandoned = self.sharing.take_abandoned(read)
            fetch = abandoned.fetch if abandoned else self.sharing.under_way_for(read)
            if fetch is None:
                break
            if abandoned is not None:
                return await self._join(read, kept, fetch, abandoned.until) or await self._fetch(read, kept, send)
            if fetch.is_after(read):
                if (outcome := await self._join(read, kept, fetch, None)) is not None:
                    return outcome
                if fetch.has_an_answer or fetch.is_outage:  # or each would wait for all before it, one at a time
                    break
            elif read.now < gathers_until:
                await self._wait(read, fetch, gathers_until, partial(self._is_in_the_way, read, fetch))
                read.delivery.check_wanted()
                if fetch.kept is not None and fetch.is_worth_sharing and read.matches(fetch.kept):
                    kept = fetch.kept
                    if read.finds_fresh(kept):
                        return answers.shared(read, kept, None)
            else:
                break
        return await self._fetch(read, kept, send)

    def _is_in_the_way(self, read: Read, fetch: Fetch) -> bool:
        return self.sharing.under_way_for(read) is fetch and not fetch.is_after(read)

    async def _join(self, read: Read, kept: Kept | None, fetch: Fetch, own_until: float | None) -> Outcome | None:
        """None if it has to ask by itself after all. `own_until` is set for the attempt of its own earlier try."""
        is_own = own_until is not None
        # Only its own client's tries join it again, or one attempt that hangs would fail all who shared it.
        abandon = partial(self.sharing.abandon, read, fetch, own_until) if is_own else None
        if is_own and fetch.outcome is None and kept is not None and read.may_take_stale(kept):
            return answers.stale(read, kept, None)
        fetch.own_tries += is_own
        await self._wait(read, fetch, _deadline(read, kept), lambda: is_own or self.sharing.is_worth_it(read))
        fetch.own_tries -= is_own
        if read.call.time.gave_up or (fetch.outcome is None and read.now >= _deadline(read, kept)):
            return self._give_up(read, kept, abandon)
        if fetch.is_outage and kept is not None and read.may_take_stale(kept):
            return answers.stale(read, kept, None)
        may_share = is_own or (fetch.is_worth_sharing and fetch.is_after(read))
        if may_share and fetch.kept is not None and read.matches(fetch.kept):
            return answers.shared(read, fetch.kept, abandon)
        return None

    async def _fetch(self, read: Read, kept: Kept | None, send: Handler) -> Outcome:
        delivery = read.delivery
        call = read.call
        fetch = Fetch(read, kept if kept is not None and read.matches(kept) else None, self._store, self._deliveries)
        abandon = partial(self.sharing.abandon, read, fetch)
        self.sharing.begin(fetch)
        delivery.sleep_on(self._deliveries.new_waker())
        self.tasks.spawn(fetch.run(send, self.sharing.note_outcome))
        try:
            await self._wait(read, fetch, _deadline(read, kept), lambda: True)
            if fetch.outcome is None and (delivery.is_on_the_wire or read.may_take_stale(kept)):
                fetch.detach()
                return self._give_up(read, kept, abandon)
            while fetch.outcome is None:  # with nothing sent, it is about to end as any call would
                delivery.wake()
                await self._wait_once(read, fetch, inf)
        finally:
            if fetch.outcome is None:
                fetch.detach()
            elif not fetch.is_detached:
                self._deliveries.drop_waker(delivery.waker)
                delivery.sleep_on(call.link.waker)
        if call.time.gave_up:
            abandon()
        return self._answer_by(fetch, fetch.outcome, abandon)

    def _answer_by(self, fetch: Fetch, outcome: Outcome, abandon: Callable[[], None]) -> Outcome:
        read = fetch.read
        earlier = fetch.earlier
        if fetch.is_outage and earlier is not None and read.may_take_stale(earlier):
            self._note_hidden_fault(read, outcome)
            return answers.stale(read, earlier, outcome)
        if fetch.head is None or fetch.body is None:
            return answers.passed_on(read, outcome, was_kept=earlier is not None)
        if not fetch.body.is_readable and outcome.status == 304:
            return Failure("upstream_closed", detail="the reply that the API confirmed broke off", sent=True)
        return answers.fetched(
            read, fetch.head, fetch.body, outcome.status, was_kept=earlier is not None, on_cut=abandon
        )

    def _give_up(self, read: Read, kept: Kept | None, abandon: Callable[[], None] | None) -> Outcome:
        """Its client has left, or is about to."""
        if kept is not None and read.may_take_stale(kept) and not read.call.time.gave_up:
            self._note_hidden_fault(read, _timed_out(read))
            return answers.stale(read, kept, None)
        if abandon is not None:
            abandon()
        failure = Failure("cancelled", sent=True) if read.call.time.gave_up else _timed_out(read)
        return answers.passed_on(read, failure, was_kept=kept is not None)

    def _note_hidden_fault(self, read: Read, outcome: Outcome) -> None:
        """The client sees a success, and the status has to show the outage all the same."""
        call = read.call
        is_throttled = isinstance(outcome, Reply) and outcome.status < 500
        if call.record.attempts and not is_throttled:
            self._failures.add_retried_fault(call.facts.route.series.host, outcome, None, call.time.arrived, read.now)

    async def _wait(self, read: Read, fetch: Fetch, deadline: float, is_of_use: Callable[[], bool]) -> None:
        """Until it has an outcome, the deadline passes, or the client gives up."""
        while fetch.outcome is None and read.now < deadline and is_of_use() and not read.call.time.gave_up:
            await self._wait_once(read, fetch, deadline)
            if fetch.read is read and not read.call.time.gave_up:
                read.delivery.wake()  # it may be news for the attempt, such as a client that has half closed
        read.call.time.observe_client(read.now, is_uploading=False)

    async def _wait_once(self, read: Read, fetch: Fetch, deadline: float) -> None:
        waker = read.call.link.waker
        fetch.waiters.add(waker.wake)
        try:
            await waker.wait(deadline)
        finally:
            fetch.waiters.discard(waker.wake)


def _is_a_plain_read(delivery: Delivery) -> bool:
    """Under NTLM and Negotiate the connection says who asks, and no header does."""
    request = delivery.request
    call = delivery.call
    if request.method != "GET" or request.upgrade or delivery.idempotency.write:
        return False
    is_pinned = call.link.pinned is not None and call.facts.route.origin in call.link.pinned
    return not (is_pinned or any(map(request.headers.__contains__, _ONLY_FOR_THE_API)))


def _deadline(read: Read, kept: Kept | None) -> float:
    time = read.call.time
    timeouts = read.call.facts.route.policy.timeouts
    if not read.may_take_stale(kept):
        return time.heard_at + timeouts.total - _BEFORE_THE_TOTAL
    timeout = time.client_timeout(timeouts)
    return time.heard_at + max(timeout - _TO_ANSWER, timeout / 2)


def _timed_out(read: Read) -> Failure:
    return Failure("upstream_timeout", sent=True, timeout=("total", read.call.facts.route.policy.timeouts.total))
