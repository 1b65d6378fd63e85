"""Settles what an attempt reserved to what it cost."""

from typing import NamedTuple

from proxy.config.conditions import all_hold
from proxy.config.models import Allowance
from proxy.config.selectors import Amount, Selector
from proxy.limits.bucket import Report
from proxy.limits.gate import Gate
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.demand import Demand
from proxy.pipeline.reservations import Reservations
from proxy.policy.cost import LEAST_GUESS
from proxy.policy.usage import Usage
from proxy.policy.verdict import Effect
from proxy.recent import Recent

_MOST_ROUTES = 100


class Unread(NamedTuple):
    """The replies of a route in which `cost.actual` found nothing."""

    calls: int
    latest_at: float


class Costs:
    def __init__(self, gate: Gate, reservations: Reservations) -> None:
        self._gate = gate
        self._reservations = reservations
        self.unread: Recent[tuple[str, str], Unread] = Recent(_MOST_ROUTES)  # by the labels of host and route

    def reload(self) -> None:
        self.unread.clear()

    def give_back_if_free(self, delivery: Delivery, attempt: Attempt) -> bool:
        """In the ledgers. The gate takes the turn back when the permit is released."""
        reply = attempt.outcome
        free = delivery.policy.cost and delivery.policy.cost.free
        has_the_status = free and isinstance(reply, Reply) and reply.status in free.status
        if not (free and has_the_status and all_hold(free.when, delivery.content(delivery.request))):
            return False
        self._reservations.give_turn_back(delivery, attempt)
        return True

    def settle(self, delivery: Delivery, attempt: Attempt, *, is_billed: bool) -> None:
        """A call is not billed if it was never sent, or was free."""
        permit = attempt.permit
        reply = attempt.outcome
        record = delivery.call.record
        cost = permit.reserved_cost if is_billed else 0
        report = None
        if isinstance(reply, Reply):
            usage = attempt.usage or usage_of(delivery, attempt, reply)
            found = usage.end()
            report = permit.keys.bucket and _report(permit.keys.bucket[1], found)
            if is_billed:
                cost = self._cost_of(delivery, attempt, reply, usage, found)
        record.cost = (record.cost or 0) + cost
        self._gate.settle(permit, cost, report, throttled=attempt.verdict.throttled)
        self._reservations.correct(delivery, attempt, cost - permit.reserved_cost)

    def _cost_of(
        self, delivery: Delivery, attempt: Attempt, reply: Reply, usage: Usage, found: dict[Selector, float]
    ) -> float:
        call = delivery.call
        verdict = attempt.verdict
        demand = attempt.permit.waiter
        assert isinstance(demand, Demand)
        selector = delivery.policy.cost.actual if delivery.policy.cost else None
        if selector is not None and selector in found:
            if usage.is_outdated and selector.needs_body and demand.limit_keys().counts_tokens:
                call.record.cost_is_guessed = True
                return found[selector] + round(usage.guessed_tokens_after_usage())
            if not verdict.throttled:
                call.facts.route.costs.add(found[selector], call.time.now())
            return found[selector]
        if verdict.throttled or verdict.effect is Effect.NONE:
            return 0
        if selector is None:
            return attempt.permit.reserved_cost
        if reply.status >= 300 or verdict.fault:  # no usage is to be expected
            return demand.given_cost() or 0
        self._note_unread(delivery)
        return _in_place_of_usage(delivery, demand, usage)

    def _note_unread(self, delivery: Delivery) -> None:
        call = delivery.call
        call.record.cost_is_guessed = True
        labels = call.facts.route.series.host, call.facts.route.series.route
        earlier = self.unread[labels].calls if labels in self.unread else 0
        self.unread.put(labels, Unread(earlier + 1, call.time.now()))


def usage_of(delivery: Delivery, attempt: Attempt, reply: Reply) -> Usage:
    cost = delivery.policy.cost
    bucket = attempt.permit.keys.bucket
    return Usage(reply, cost.actual if cost else None, bucket[1] if bucket else None)


def _in_place_of_usage(delivery: Delivery, demand: Demand, usage: Usage) -> float:
    if (lately := delivery.call.facts.route.costs.mean(delivery.call.time.now())) is not None:
        return lately
    given = demand.given_cost()
    if given is not None and not demand.limit_keys().counts_tokens:  # sizes say less about points than the file does
        return given
    return max(round(demand.request_tokens() + usage.guessed_tokens()), given or LEAST_GUESS)


def _report(allowance: Allowance, found: dict[Selector, float]) -> Report | None:
    def number(amount: Amount | None) -> float | None:
        return found.get(amount) if isinstance(amount, Selector) else amount

    remaining = number(allowance.remaining)
    refill = number(allowance.refill)
    return None if remaining is None or refill is None else Report(remaining, refill, number(allowance.size))
