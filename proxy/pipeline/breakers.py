"""The steps of the routes that have a breaker. A healthy one has no circuit."""

import structlog

from proxy.addresses import split_authority
from proxy.config.rules import Config
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery
from proxy.policy.breaker import Circuit
from proxy.recent import Recent

log = structlog.get_logger()

_MOST_CIRCUITS = 10_000


class Breakers:
    def __init__(self) -> None:
        self._circuits: Recent[tuple[str, str, str], Circuit] = Recent(_MOST_CIRCUITS)

    async def refuse_if_open(self, delivery: Delivery) -> None:
        """Before the call waits at the gate."""
        self._closed_or_due(delivery)

    def let_through(self, delivery: Delivery) -> None:
        """After that wait. If the circuit is open, this call is its probe."""
        if (circuit := self._closed_or_due(delivery)) is not None:
            circuit.let_through(delivery.call.time.now())

    def record(self, delivery: Delivery, attempt: Attempt) -> None:
        breaker = delivery.policy.breaker
        key = _key(delivery)
        assert breaker is not None
        circuit = self._circuits.get(key)
        if attempt.verdict.fault:
            circuit = self._circuits.put(key, circuit or Circuit())
            was_open = circuit.is_open
            circuit.fail(breaker, delivery.call.time.now())
            if circuit.is_open and not was_open:
                log.warning("circuit_opened", host=delivery.call.record.host, cooldown_ms=breaker.cooldown * 1000)
        elif attempt.verdict.is_neutral:
            return
        elif circuit and isinstance(attempt.outcome, Reply) and circuit.is_closed_by_success(attempt.began):
            del self._circuits[key]
            if circuit.is_open:
                log.info("circuit_closed", host=delivery.call.record.host)

    def open_circuits(self) -> set[str]:
        return {label for (label, _, _), circuit in self._circuits.items() if circuit.is_open}

    def reload(self, config: Config) -> None:
        """Drops the circuits whose breaker is gone, which no call would ever close."""
        for label, authority, route in list(self._circuits):
            name, port = split_authority(authority)
            host = config.host(name, port or 0)
            if not any(rule.policy.breaker for rule in host.rules if rule.route_key == route):
                del self._circuits[label, authority, route]

    def _closed_or_due(self, delivery: Delivery) -> Circuit | None:
        assert delivery.policy.breaker is not None
        circuit = self._circuits.get(_key(delivery))
        if circuit is not None and (seconds := circuit.open_for(delivery.policy.breaker, delivery.call.time.now())):
            raise Failure("circuit_open", retry_after=seconds)
        return circuit


def _key(delivery: Delivery) -> tuple[str, str, str]:
    rule = delivery.call.facts.route.rule
    return delivery.call.facts.route.series.host, delivery.call.record.host, rule.route_key if rule.own_breaker else ""
