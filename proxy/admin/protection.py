"""Finds protection that the file asks for, and that is not in force. Such a file looks right, and guards nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.clock import Clock
from proxy.config.rules import Host, Rule
from proxy.observe.metrics import Metrics, Series
from proxy.phrases import counted
from proxy.pipeline.costs import Costs
from proxy.pipeline.routing import Router
from proxy.writes.assembly import WriteParts

FEW_WRITES = 3  # fewer writes than this past a guarded route may just be logins
_SHOWN_FOR = 3600.0
_WRITES = ("POST", "PUT", "PATCH", "DELETE")
_HOW_IT_ENDS = "This goes after an hour without, or at a reload."


class Gap(NamedTuple):
    kind: str
    host: str
    route: str
    what: str
    cause: str
    advice: str

    @property
    def title(self) -> str:
        return f"{self.host} {self.route}".strip() + f": {self.what}"


class Protection:
    def __init__(self, router: Router, metrics: Metrics, writes: WriteParts, costs: Costs, clock: Clock) -> None:
        self._router = router
        self._metrics = metrics
        self._writes = writes
        self._costs = costs
        self._clock = clock
        self._guarded: list[Host] = []
        self._before: dict[Series, tuple[int, int]] = {}  # the writes and tunnels under earlier files
        self.reload()

    def reload(self) -> None:
        config = self._router.config
        self._guarded = [host for host in config.hosts.values() if any(map(_is_guarded, host.route_rules))]
        self._before = {one: (_writes_of(one), one.tunnels) for one in self._metrics.series.values()}

    def gaps(self, few_writes: int = FEW_WRITES) -> list[Gap]:
        routes = (gap for host in self._guarded for gap in self._of_routes(host, few_writes))
        return [*self._of_references(), *routes, *self._of_lookups(), *self._of_tunnels(), *self._of_costs()]

    def _of_references(self) -> Iterator[Gap]:
        for (host, route), use in self._writes.handler.references.items():
            if count := use.missing:
                cause = f"`reference` found nothing in {counted(count, 'write')}, which it therefore does not guard."
                yield Gap("reference_missing", host, route, "no reference", cause, "Mend it, or narrow the route.")

    def _of_routes(self, host: Host, few_writes: int) -> Iterator[Gap]:
        assert host.key is not None
        writes = {one.route: _writes_of(one) - self._earlier(one)[0] for one in self._metrics.hosts.get(host.key, ())}
        catch_all = {rule.route for rule in host.route_rules if "**" in rule.route_key and not _is_guarded(rule)}
        if (others := sum(writes.get(route, 0) for route in ("", *catch_all))) < few_writes:
            return
        for rule in filter(_is_guarded, host.route_rules):
            series = self._metrics.series.get((host.key, rule.route))
            if series is None or not (_writes_of(series) or _has_calls_under_way(series)):
                cause = f"No write has matched this route, while {others:,} to its host went past it."
                advice = "Compare its `match` with their paths in the log. If they are other writes, give them a route."
                yield Gap("route_unmatched", host.key, rule.route, "never matched", cause, advice)

    def _of_lookups(self) -> Iterator[Gap]:
        for (host, route), trouble in self._writes.rounds.troubles.items():
            if trouble.is_lasting and self._clock.now() < trouble.latest_at + _SHOWN_FOR:
                cause = f"In {counted(trouble.rounds, 'try', 'tries')} it could settle nothing: {trouble.why}."
                yield Gap("lookup_failing", host, route, "lookup fails", cause, _HOW_IT_ENDS)

    def _of_tunnels(self) -> Iterator[Gap]:
        for host in self._router.config.hosts.values():
            series = self._metrics.series.get((host.key or "", ""))
            if series is not None and host.intercepted and (count := series.tunnels - self._earlier(series)[1]):
                cause = f"{counted(count, 'connection')} carried no HTTP/1, and so got none of this host's policy."
                advice = "Have the client use HTTP/1. If this is meant, set `https: tunnel` for the host."
                yield Gap("not_intercepted", series.host, "", "tunnelled after all", cause, advice)

    def _of_costs(self) -> Iterator[Gap]:
        for (host, route), unread in self._costs.unread.items():
            if self._clock.now() < unread.latest_at + _SHOWN_FOR:
                calls = counted(unread.calls, "call")
                cause = f"`cost.actual` found nothing in the replies to {calls}, whose cost was guessed."
                advice = (
                    "Mend the selector, set it only on the routes that report usage, or have the client ask for "
                    f"usage, as by OpenAI's `stream_options.include_usage`. {_HOW_IT_ENDS}"
                )
                yield Gap("cost_unread", host, route, "usage not read", cause, advice)

    def _earlier(self, series: Series) -> tuple[int, int]:
        return self._before.get(series, (0, 0))


def _is_guarded(rule: Rule) -> bool:
    """Whether the route itself sets protection. What it inherits from its host guards unmatched writes too."""
    policy = rule.policy
    written = rule.layers[-1]
    settings = {"once": policy.once, "outbox": policy.outbox, "lookup": policy.lookup, "reference": policy.reference}
    has_dedupe = bool(policy.idempotency.dedupe) and "idempotency" in written
    return has_dedupe or any(value and name in written for name, value in settings.items())


def _writes_of(series: Series) -> int:
    return sum(count for (method, _), count in series.requests.items() if method in _WRITES)


def _has_calls_under_way(series: Series) -> bool:
    return bool(series.in_flight or series.queued or (series.attempts and not series.requests))
