"""The steps of the routes that have a breaker. A healthy one has no circuit."""

import structlog

from proxy.addresses import split_authority
from proxy.config.rules import Config
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.policy.breaker import Circuit
from proxy.recent import Recent

log = structlog.get_logger()

_MOST_CIRCUITS = 10_000


class Breakers:
    def __init__(self) -> None:
        self._circuits: Recent[tuple[str, str, str], Circuit] = Recent(_MOST_CIRCUITS)

    async def refuse_if_open(self, call: Call) -> None:
        """Before the call waits at the gate."""
        self._closed_or_due(call)

    def let_through(self, call: Call) -> None:
        """After that wait. If the circuit is open, this call is its probe."""
        if (circuit := self._closed_or_due(call)) is not None:
            circuit.let_through(call.now())

    def record(self, call: Call, attempt: Attempt) -> None:
        breaker, key = call.policy.breaker, _key(call)
        assert breaker is not None
        circuit = self._circuits.get(key)
        if attempt.verdict.fault:
            circuit = self._circuits.put(key, circuit or Circuit())
            was_open = circuit.is_open
            circuit.fail(breaker, call.now())
            if circuit.is_open and not was_open:
                log.warning("circuit_opened", host=call.host, cooldown_ms=breaker.cooldown * 1000)
        elif attempt.verdict.is_neutral:
            return
        elif circuit and isinstance(attempt.outcome, Reply) and circuit.is_closed_by_success(attempt.began):
            del self._circuits[key]
            if circuit.is_open:
                log.info("circuit_closed", host=call.host)

    def open_circuits(self) -> set[str]:
        return {label for (label, _, _), circuit in self._circuits.items() if circuit.is_open}

    def reload(self, config: Config) -> None:
        """Drops the circuits whose breaker is gone, which no call would ever close."""
        for label, authority, route in list(self._circuits):
            name, port = split_authority(authority)
            host = config.host(name, port or 0)
            if not any(rule.policy.breaker for rule in host.rules if rule.route_key == route):
                del self._circuits[label, authority, route]

    def _closed_or_due(self, call: Call) -> Circuit | None:
        assert call.policy.breaker is not None
        circuit = self._circuits.get(_key(call))
        if circuit is not None and (seconds := circuit.open_for(call.policy.breaker, call.now())):
            raise Failure("circuit_open", retry_after=seconds)
        return circuit


def _key(call: Call) -> tuple[str, str, str]:
    rule = call.route.rule
    return call.route.series.host, call.host, rule.route_key if rule.own_breaker else ""
