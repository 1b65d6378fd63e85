"""For a client that cannot poll: it waits while the proxy follows the operation that its call began."""

import asyncio
from collections.abc import Callable

import structlog

from proxy.clock import Clock
from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.facts import Facts
from proxy.pipeline.polling import OperationEnd, Polling, operation_begun_by
from proxy.pipeline.routing import Router
from proxy.pipeline.send import read_more
from proxy.policy.operations import may_name_one
from proxy.policy.send_window import declared_timeout
from proxy.recent import Recent
from proxy.tasks import Tasks

log = structlog.get_logger()

_MOST_ROUTES = 100
_LONGEST_OPERATION = 86_400.0
_TO_ANSWER = 0.5  # before the client's timeout


class Following:
    def __init__(self, router: Router, deliveries: Deliveries, clock: Clock) -> None:
        self.tasks = Tasks()
        self._router = router
        self._deliveries = deliveries
        self._clock = clock
        self._warned: Recent[tuple[str, str], None] = Recent(_MOST_ROUTES)  # by the labels of host and route

    def polling_for(self, call: Facts, first: Reply) -> Polling | None:
        """None if that reply names no operation."""
        operation = operation_begun_by(call, first)
        return operation and Polling(call, first, operation, self._router, self._deliveries, self._clock)

    async def begun_by(self, delivery: Delivery, outcome: Outcome) -> Polling | None:
        """For the outcome of its attempts. None if its client is to get that."""
        attempt = delivery.attempt
        settings = delivery.policy.follow
        is_the_apis = attempt is not None and attempt.outcome is outcome and attempt.verdict.means in (None, "settled")
        if attempt is None or settings is None or not is_the_apis or isinstance(outcome, Failure):
            return None
        if may_name_one(settings, outcome):
            await read_more(delivery, attempt, LARGEST_BODY)
        polling = None if delivery.withdrawn else self.polling_for(delivery.call.facts, outcome)
        if polling is not None:
            self._deliveries.release_attempt(delivery)
        elif outcome.status == 202 and not delivery.withdrawn:
            self._note_nothing_to_follow(delivery.call.facts)
        return polling

    def start(self, polling: Polling, on_end: Callable[[OperationEnd], None]) -> "asyncio.Task[None]":
        async def run() -> None:
            if (ending := await polling.run(self._clock.now() + _LONGEST_OPERATION)) is not None:
                on_end(ending)

        return self.tasks.spawn(run())

    async def wait(self, delivery: Delivery, polling: Polling) -> OperationEnd | None:
        """None if the client's time runs out first, the client leaves, or the proxy stops.

        A learned timeout does not count: a 202 passes for a success, and a client that hangs up tries again.
        """
        call = delivery.call
        time = delivery.call.time
        timeouts = delivery.call.facts.route.policy.timeouts
        timeout = min(timeouts.total, declared_timeout(call.facts.request.headers))
        deadline = time.heard_at + max(timeout - _TO_ANSWER, timeout / 2)
        time.is_prompt = False
        polling.wake_client = delivery.wake
        try:
            while polling.ending is None:
                time.check_running(waits=True)
                delivery.observe_client(now := time.now())
                # A client that closed at once has not given up: it may have half-closed, and still read.
                if now >= deadline or time.gave_up or delivery.withdrawn:
                    return None
                await delivery.waker.wait(deadline)
        except Failure:
            return None
        finally:
            polling.wake_client = None
            if polling.rest is not None:
                polling.rest.stream.watch(call.link.waker.wake)
                call.feed = polling.rest
                polling.rest = None
        return polling.ending

    def _note_nothing_to_follow(self, call: Facts) -> None:
        series = call.route.series
        if (series.host, series.route) not in self._warned:
            self._warned.put((series.host, series.route), None)
            log.warning(
                "nothing_to_follow",
                host=series.host,
                route=series.route or None,
                correlation_id=call.correlation_id,
                advice="A 202 named no URL to poll, and was passed on. Set `follow.url`, or check what it selects.",
            )
