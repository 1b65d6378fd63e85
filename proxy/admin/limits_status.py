"""What holds each host's calls: its limits and their use, and the pauses and paces that the API has taught.

A host may have thousands of credentials, so a request for the status walks none of them. The gate lists the few that
last learned something, and `sample` picks out the rest every few seconds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from heapq import nsmallest
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from proxy.config.clients import ClientLimit
from proxy.config.models import RateLimit
from proxy.config.rules import Config, Host
from proxy.limits.bucket import Bucket
from proxy.limits.gate import Gate
from proxy.limits.keys import NAMED, LimitKey
from proxy.limits.learned import LearnedLimits
from proxy.limits.limit import Limit
from proxy.limits.pace import Pace
from proxy.limits.permit import Permit
from proxy.limits.rate import meters_of
from proxy.limits.throttles import Throttle
from proxy.message import printable
from proxy.observe import mask
from proxy.observe.health import Hold
from proxy.phrases import span
from proxy.policy.credentials import digest
from proxy.store.quotas import QuotaKey, StoredQuotas

_MOST_SAMPLED = 2000
_MOST_LESSONS = 20
_MOST_LIMITS = 50
_MOST_CALLS = 3
_OLDEST = 5
_NO_CREDENTIAL = digest("")


class Lesson(NamedTuple):
    """A limit that was learned from the API's replies."""

    kind: str  # pause, pace or count
    scope: str
    text: str
    hold: Hold | None = None


class Configured(NamedTuple):
    route: str | None
    settings: RateLimit
    key: LimitKey  # of its only counter, if it has no `per`
    place: str  # the host and route, or the limit's name: the start of all its counters' keys
    client: str | None = None


def client_limits_by_host(config: Config) -> dict[str, list[ClientLimit]]:
    """By the key in `hosts` that each falls under, or else by its own host."""
    found = defaultdict(list)
    for client in config.clients.values():
        for (name, port), limit in client.limits.items():
            found[config.host(name, port or 0).key or name].append(limit)
    return found


def configured_limits(label: str, host: Host, of_clients: Iterable[ClientLimit]) -> list[Configured]:
    found = []
    for rule in host.rules:
        limit, at = (rule.route_limit, rule.route_limit_at) if rule.route else (rule.host_limit, rule.host_limit_at)
        if limit is not None and (limit.rate or limit.concurrency):
            place = NAMED + limit.name if limit.name else f"{label} {rule.route_key}".strip()
            found.append(Configured(rule.route or None, limit, LimitKey(f"{place} ", at), place))
    for own in of_clients:
        key = LimitKey(f"{own.place} ", host.rule.host_limit_at)
        found.append(Configured(None, own.settings, key, own._replace(host=label).place, own.client))
    return found[:_MOST_LIMITS]


def described_limit(limit: RateLimit) -> str | None:
    parts = [*map(str, limit.rate), *([f"{limit.concurrency} at once"] if limit.concurrency else [])]
    per = " and ".join(selector.argument for selector in limit.per)
    return ", ".join(parts) + (f" per {per}" if per else "") if parts else None


class LimitsView:
    def __init__(self, gate: Gate, quotas: StoredQuotas, label_of: Callable[[str], str]) -> None:
        self._gate = gate
        self._label_of = label_of
        self._quotas = quotas
        self._fullest_stored: dict[str, QuotaKey] | None = None  # by place; found when first needed
        self._fullest: dict[str, Limit] = {}  # by place
        self._buckets: dict[str, Bucket] = {}  # by place
        self._unanswered: dict[str, list[tuple[Permit, Throttle]]] = {}
        self._taught: dict[str, list[str]] = {}  # the real hosts behind each label

    def sample(self) -> None:
        self._fullest = {}
        self._buckets = {}
        under_way = defaultdict(list)
        self._fullest_stored = None
        for key, limit in islice(reversed(self._gate.limits.items()), _MOST_SAMPLED):
            place = self._place(key.name.rpartition(" ")[0])
            self._fullest[place] = max(limit, self._fullest.get(place, limit), key=_fullness)
        for name, bucket in islice(self._gate.buckets.items(), _MOST_SAMPLED):
            self._buckets[self._place(name.split(" ")[1])] = bucket
        for throttle in [one for one in self._gate.throttles.values() if one.under_way]:
            if permit := next(filter(_awaits_the_api, throttle.under_way), None):
                under_way[self._label_of(permit.keys.host)].append((permit, throttle))
        self._unanswered = {
            label: nsmallest(_OLDEST, found, key=lambda one: one[0].granted_at or 0)
            for label, found in under_way.items()
        }

    def refresh(self) -> None:
        """Groups the hosts that have lessons under their labels. Call it before `lessons`."""
        self._taught = defaultdict(list)
        for host in reversed(self._gate.throttles.lately_taught):
            self._taught[self._label_of(host)].append(host)

    def unanswered_since(self, label: str) -> float:
        oldest = self._unanswered.get(label, ())
        return next((one.granted_at or 0 for one, at in oldest if one in at.under_way and _awaits_the_api(one)), inf)

    def lessons(self, label: str, now: float) -> list[Lesson]:
        if label not in self._taught:
            return []
        throttles = self._gate.throttles
        keys = (key for host in self._taught[label] for key in reversed(throttles.lately_taught.get(host) or {}))
        return [
            lesson
            for key in islice(keys, _MOST_LESSONS)
            if key in throttles and (learned := throttles[key].learned) is not None
            for lesson in islice(_lessons(key, label, learned, now), _MOST_LESSONS)
        ]

    def spent_quotas(self, limits: list[Configured], now: float) -> list[Hold]:
        """Without clients' own quotas, which say nothing of the host."""
        found = []
        for one in limits:
            if one.client or (limit := self._counter(one)) is None:
                continue
            for meter, spent in zip(limit.meters, limit.spent, strict=True):
                if meter.is_quota and spent.total >= meter.calls and (until := meter.earliest(spent, now)) > now:
                    scope = f"The quota of {described_limit(one.settings)}" + (f" for {one.route}" if one.route else "")
                    found.append(Hold(scope, whole=not (one.route or one.settings.per), until=until, since=spent.at))
        return found

    def described(self, label: str, limits: list[Configured], now: float) -> list[dict[str, Any]]:
        found = [
            {
                "route": one.route,
                "client": one.client,
                "limit": described_limit(one.settings),
                "used": _use(self._counter(one), now),
            }
            for one in limits
        ]
        bucket = next(
            (self._buckets[at] for at in (label, *(one.place for one in limits)) if at in self._buckets), None
        )
        if bucket is not None and (reading := bucket.reading(now)):
            used = f"{reading.remaining:,.0f} of {reading.size:,.0f} left"
            found.append(
                {"route": None, "client": None, "limit": f"the API's bucket, {reading.refill:g}/s", "used": used}
            )
        return found

    def _counter(self, limit: Configured) -> Limit | None:
        """The gate knows only this run's calls, so a quota is shown as it is stored, if that is more."""
        own = self._gate.limits.get(limit.key) or self._fullest.get(limit.place)
        if not any(meter.is_quota for meter in meters_of(limit.settings)):
            return own
        shown = copy(own) if own else Limit(limit.key, limit.settings)
        keys = {shown.key}
        if (stored := self._stored_by_place().get(limit.place)) is not None:
            keys.add(LimitKey(f"{stored.place} {stored.per}", limit.key.upstream))
        counts = []
        for meter, spent in zip(shown.meters, shown.spent, strict=True):
            others = [self._quotas.known_count(QuotaKey.of(key, meter)) for key in keys if meter.is_quota]
            counts.append(max([spent, *others], key=lambda one: one.total))
        shown.spent = counts
        return shown if own or any(spent.total for spent in counts) else None

    def _stored_by_place(self) -> dict[str, QuotaKey]:
        if self._fullest_stored is None:
            keys = sorted(self._quotas.known_keys(), key=lambda key: self._quotas.known_count(key).total)
            self._fullest_stored = {self._place(key.place): key for key in keys}
        return self._fullest_stored

    def _place(self, name: str) -> str:
        host, space, route = name.partition(" ")
        return name if name.startswith(NAMED) else f"{self._label_of(host)}{space}{route}"


def _awaits_the_api(permit: Permit) -> bool:
    return not permit.answered and permit.waiter.waits_for_the_api


def _fullness(limit: Limit) -> float:
    shares = [spent.total / meter.calls for meter, spent in zip(limit.meters, limit.spent, strict=True)]
    return max(shares, default=limit.in_flight)


def _use(limit: Limit | None, now: float) -> str | None:
    if limit is None:
        return None
    units = {(rate.calls, rate.period): rate.unit for rate in limit.settings.rate if rate.unit}
    parts = [
        f"{sum(count for at, count in spent.log if at + meter.window > now):,.0f} of {meter.calls:,} "
        + (units[meter.calls, meter.period] if meter.charge else "calls")
        for meter, spent in zip(limit.meters, limit.spent, strict=True)
    ]
    if limit.settings.concurrency:
        parts.append(f"{limit.in_flight} of {limit.settings.concurrency} under way")
    return ", ".join(parts) + (" by the busiest" if limit.settings.per else " used")


def _lessons(key: str, label: str, learned: LearnedLimits, now: float) -> Iterator[Lesson]:
    """A throttle's key is its host, perhaps a route, and the hash of its credential or a star for all."""
    place, _, credential = key.rpartition(" ")
    host, _, route = place.partition(" ")
    whose = "" if credential in ("*", _NO_CREDENTIAL) else " for one credential"
    whose += "" if host == label else f" at {host}"
    every = route or ("all calls without a credential" if credential == _NO_CREDENTIAL else "all calls")
    endpoints = [one for one in reversed(learned.endpoints.values()) if one.pause or one.pace]
    for scope, name in ((learned.credential, every), *((one, _endpoint(one.name)) for one in endpoints)):
        if (pause := scope.pause) is not None and now < pause.until:
            is_whole = scope is learned.credential and not (route or whose)
            hold = Hold(name + whose, is_whole, pause.until, pause.began)
            yield Lesson("pause", hold.scope, f"paused for {span(pause.until - now)}", hold)
        if scope.pace is not None and scope.pace.allowed(now) < inf:
            yield Lesson("pace", name + whose, _described_pace(scope.pace, now))
    all_until = learned.credential.pause.until if learned.credential.pause else now
    for pause in islice(reversed(learned.calls.values()), _MOST_CALLS):
        if max(now, all_until) < pause.until:
            yield Lesson("pause", "one call and its repeats", f"paused for {span(pause.until - now)}")
    if count := min((one for one in learned.counts.latest if one.reset_at > now), key=lambda c: c.calls, default=None):
        reporter = learned.endpoints.get(count.reporter)
        name = _endpoint(reporter.name) if reporter else every
        yield Lesson("count", name + whose, f"{count.calls} left for {span(count.reset_at - now)}")


def _endpoint(name: str) -> str:
    """The name is empty if another instance paused the endpoint, since instances share only its hash."""
    method, space, path = printable(name).partition(" ")
    return f"{method[:32]}{space}{mask.path(path)}" if name else "one endpoint"


def _described_pace(pace: Pace, now: float) -> str:
    allowed = pace.allowed(now)
    if pace.caps_concurrency:
        return f"{allowed:.0f} at once"
    return f"{allowed:.0f}/s" if allowed >= 2 else f"{allowed * 60:.0f}/min"
