"""Asks the API whether a write in doubt was saved."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf
from random import Random

from proxy.config.models import Lookup
from proxy.failure import Failure
from proxy.message import Reply, Request
from proxy.observe.metrics import Metrics
from proxy.pipeline.call import Call, Surroundings
from proxy.pipeline.detached import Detached
from proxy.pipeline.routing import ResolvedRoute, cached_in_route
from proxy.policy import backoff, lookup
from proxy.policy.credentials import digest
from proxy.policy.idempotency import idempotency_by
from proxy.policy.job_state import Prospect
from proxy.policy.lookup import Record, Sight
from proxy.policy.verdict import Verdict
from proxy.store.journal import Journal

_LONGEST_LOOKUP = 30.0
_OF_ITS_AGE, _LONGEST_DELAY = 1 / 20, 3600.0  # so that writes which stay unknown do not eat the limit for days
_A_READ = idempotency_by("GET", True, False, False)

Fetch = Callable[[Call], Awaitable[tuple[Reply | Failure, Verdict] | None]]


class Finding(StrEnum):
    FOUND = "found"
    MISSING = "missing"
    UNKNOWN = "unknown"


@dataclass(slots=True)
class Inquiry:
    """One write's lookups. It holds no body, since it may outlive its call by far."""

    route: ResolvedRoute
    settings: Lookup
    write: Request  # as the client sent it
    client_address: str
    client_name: str | None
    correlation_id: str
    reference: str  # the value itself, which the log may show escaped
    control_key: str
    since: float  # no attempt of the write was under way after this
    control: str | None = None
    rounds: int = 0
    prospect: Prospect = Prospect.GOOD
    record: Record | None = None

    def anew(self, now: float) -> "Inquiry":
        return replace(self, since=now, control=None, rounds=0, prospect=Prospect.GOOD, record=None)

    def reply(self) -> Reply:
        assert self.record is not None
        body = b"" if self.settings.status == 204 else self.record.body
        reply = Reply.made(self.settings.status, self.record.content_type, body)
        reply.add("Outrigger-Looked-Up", "true")
        return reply


def inquiry_of(call: Call, who: str) -> Inquiry | None:
    """None for a write that no lookup can find."""
    route, selector, method = call.route, call.policy.reference, call.request.method
    if (settings := call.policy.lookup) is None or selector is None:
        return None
    # The record of an update or a deletion was there before. A route that names PUT or PATCH may create with it.
    if method == "DELETE" or (method in ("PUT", "PATCH") and not route.rule.route_key.upper().startswith(method)):
        return None
    values = call.reference and call.content(call.asked, selector.needs_body).values(selector)
    if not values:
        return None
    key = digest(f"{route.destination.config.scope} {route.real_base} {route.rule.route_key} {who}")
    return Inquiry(
        route,
        settings,
        call.asked,
        call.client_address,
        call.client_name,
        call.correlation_id,
        values[0],
        key,
        call.now(),
    )


class Lookups:
    def __init__(self, fetch: Fetch, around: Surroundings, journal: Journal, metrics: Metrics, random: Random) -> None:
        self._fetch, self._around, self._journal, self._metrics, self._random = fetch, around, journal, metrics, random

    def saved(self, inquiry: Inquiry, *, at_once: bool = False) -> None:
        """Its write is now the control for the others of its route and caller."""
        if inquiry.reference.isprintable() and lookup.can_show_absence(inquiry.settings, inquiry.reference):
            self._journal.keep_control(inquiry.control_key, inquiry.reference, at_once=at_once)

    async def ask(self, inquiry: Inquiry) -> Finding:
        """One round. Absence counts only before and after a control, which shows that the lookup works."""
        began, after = self._around.clock.now(), inquiry.settings.after
        may_be_absent = lookup.can_show_absence(inquiry.settings, inquiry.reference)
        is_ripe = after is not None and began >= inquiry.since + after
        # The control of the first round is kept: the latest may always be too young for the API to show it.
        latest = await self._journal.control(inquiry.control_key) if may_be_absent else None
        inquiry.control, inquiry.rounds = inquiry.control or latest, inquiry.rounds + 1
        sight, finding = await self._look(inquiry, inquiry.reference), Finding.UNKNOWN
        if sight is Sight.NOTHING and is_ripe and may_be_absent:
            sight = await self._control(inquiry, latest)
            if isinstance(sight, Record) and (sight := await self._look(inquiry, inquiry.reference)) is Sight.NOTHING:
                finding = Finding.MISSING
        if isinstance(sight, Record):
            inquiry.record, finding = sight, Finding.FOUND
            self.saved(inquiry)
        by_time = Prospect.GOOD if after is not None and not is_ripe else Prospect.NONE
        inquiry.prospect = Prospect.POOR if sight is Sight.NO_ANSWER else by_time
        self._metrics.lookups[inquiry.route.series.host, finding.value] += 1
        return finding

    def next_round(self, inquiry: Inquiry) -> float:
        settings = inquiry.route.policy.retry.backoff
        now, ripe = self._around.clock.now(), inquiry.since + (inquiry.settings.after or 0)
        by_age = min((now - inquiry.since) * _OF_ITS_AGE, _LONGEST_DELAY)
        due = now + max(backoff.delay(settings, inquiry.rounds - 1, self._random), by_age, 0.01)
        return min(due, ripe) if now < ripe else due

    async def _control(self, inquiry: Inquiry, latest: str | None) -> Sight | Record:
        sight: Sight | Record = Sight.UNCLEAR
        for control in dict.fromkeys((latest, inquiry.control)):
            if control not in (None, inquiry.reference) and not isinstance(sight, Record):
                sight = await self._look(inquiry, control or "")
        return Sight.UNCLEAR if sight is Sight.NOTHING else sight

    async def _look(self, inquiry: Inquiry, reference: str) -> Sight | Record:
        policy, destination, around = inquiry.route.policy, inquiry.route.destination, self._around
        request = lookup.request_of(inquiry.write, policy)
        request.target = lookup.target_of(inquiry.settings, reference, inquiry.write)
        if request.target.startswith(f"{destination.url.path}/"):  # a reverse listener's own path, as in `match`
            request.target = request.target.removeprefix(destination.url.path)
        path = request.target.partition("?")[0]
        route = _with_access_of(inquiry.route, around.router.route(destination, request, path))
        call = Call(Detached(around.clock), inquiry.client_address, request, route, path, around)
        call.make_errand(route.policy, inquiry.correlation_id, lookup=True)
        call.client_name = inquiry.client_name
        call.idempotency = _A_READ  # whatever the route says of GETs
        latest = await self._fetch(call)
        if latest is None or isinstance(latest[0], Failure):
            return Sight.NO_ANSWER
        assert policy.reference is not None
        return lookup.sight_of(latest[0], latest[1], inquiry.settings, lookup.field_name(policy.reference), reference)


@cached_in_route
def _with_access_of(write: ResolvedRoute, read: ResolvedRoute) -> ResolvedRoute:
    """A lookup has a read's limits and rules, but goes where its write went, with the same credentials.

    Its rounds are its retries, and no client's timeout applies to it.
    """
    ours, policy = write.policy, read.policy
    policy = replace(
        policy,
        timeouts=replace(policy.timeouts, attempt=min(policy.timeouts.attempt, _LONGEST_LOOKUP), total=inf),
        retry=replace(policy.retry, attempts=1, throttled_attempts=1),
        headers=lookup.edits_of(ours.headers),
        **{name: getattr(ours, name) for name in ("upstream", "tls", "upstream_proxy", "oauth2", "api_version")},
    )
    way = {name: getattr(write, name) for name in ("origin", "upstream", "real_origin", "prefix")}
    return replace(read, policy=policy, **way)
