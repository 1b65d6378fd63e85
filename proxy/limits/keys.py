"""Which limits and pauses a call is subject to, as keys that outlive a reload and hold no credential."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from proxy.config.clients import CLIENT, ClientLimit, NamedClient
from proxy.config.models import Allowance, RateLimit
from proxy.config.rules import Rule
from proxy.config.selectors import Content, Selector
from proxy.policy.credentials import digest

NAMED = "name="  # before a limit's own name, in the place of a host in its key

_PRIORITIES = {"high": 0, "normal": 1, "low": 2}
_LONGEST_ENDPOINT = 500
_ID_SEGMENT = re.compile(r"/(?!v[0-9]+(?:/|$))[^/0-9@%]*+[0-9@%][^/]*")


class LimitKey(NamedTuple):
    name: str  # the host, the route or the limit's own name, and the hash of its `per` value
    upstream: str  # empty where calls go as they were addressed

    @property
    def client(self) -> str | None:
        """Whose own limit it is, if it is a client's."""
        host, _, rest = self.name.partition(" ")
        is_a_clients = rest.startswith(CLIENT) and not host.startswith(NAMED)
        return rest.removeprefix(CLIENT).rstrip() if is_a_clients else None


@dataclass(frozen=True, slots=True)
class LimitKeys:
    host: str
    throttle: str  # the host or route, and the credential
    wider: tuple[str, ...]  # other throttles whose pauses hold it, such as its host's if its route has its own
    of_credential: str  # the throttle for all of its credential's calls
    limits: tuple[tuple[LimitKey, RateLimit], ...]  # the client's first, then the route's
    priority: int
    client: str
    route: str
    adaptive: bool
    queue: int
    has_rate: bool  # the file says that these calls share one rate, so a pause of one is probably for all
    bucket: tuple[str, Allowance] | None = None
    counts_cost: bool = False
    may_be_free: bool = False  # its reply may give its turn back
    is_plain: bool = False  # nothing but what its own throttle has learned can hold it

    @property
    def counts_tokens(self) -> bool:
        return any(rate.unit == "tokens" for _, limit in self.limits for rate in limit.rate)


def endpoint_of(rule: Rule, method: str, path: str) -> str:
    """A call's route, or else its method and its path with the IDs left out."""
    return rule.route_key or f"{method} {without_ids(path)}"


def without_ids(path: str) -> str:
    return _ID_SEGMENT.sub("/*", path[:_LONGEST_ENDPOINT])


def first_id_of(path: str) -> str:
    return found[0] if (found := _ID_SEGMENT.search(path[:_LONGEST_ENDPOINT])) else ""


def all_credentials(host: str) -> str:
    """The throttle that a rule with `scope: host` pauses."""
    return f"{host} *"


def limit_keys(
    host: str,
    rule: Rule,
    content: Content,
    credential: str,
    client: NamedClient | None = None,
    of_client: ClientLimit | None = None,
) -> LimitKeys:
    """`host` is the real one, with its port if the file names one."""
    of_route = rule.route_limit
    of_host = rule.host_limit
    of_profile = rule.api_limit
    bucket = None
    route = f"{host} {rule.route_key}"
    limits = []
    throttles = []
    caller = digest(f"{credential}\n{_per(of_profile.per, content)}" if of_profile and of_profile.per else credential)
    for limit, place, at in ((of_route, route, rule.route_limit_at), (of_host, host, rule.host_limit_at)):
        if limit is not None:
            per = _per(limit.per, content)
            name = NAMED + limit.name if limit.name else place
            throttles.append(f"{place} {per if limit.per else digest(credential) if limit.rate else caller}")
            if limit.rate or limit.concurrency:
                limits.append((LimitKey(f"{name} {per}", at), limit))
            if limit.allowance and bucket is None:
                bucket = f"{at} {name} {per if limit.per else caller}", limit.allowance
    if of_profile and of_profile.allowance and bucket is None:
        bucket = f"{rule.policy.upstream} {host} {of_profile.name} {caller}", of_profile.allowance
    if len(limits) == 2 and limits[0][0] == limits[1][0]:  # one name is one limit
        del limits[0]
    if of_client is not None:
        limits.insert(0, (LimitKey(f"{of_client.place} ", rule.host_limit_at), of_client.settings))
    wider = (*throttles[1:], *([all_credentials(host)] if rule.pauses_host else []))
    return LimitKeys(
        host=host,
        throttle=throttles[0],
        wider=wider,
        of_credential=throttles[-1],
        limits=tuple(limits),
        priority=_PRIORITIES[rule.priority_for(client)],
        client=client.name if client else "",
        route=route,
        adaptive=of_host.adaptive and rule.policy.rate_limit.adaptive,
        queue=(of_route or of_host).queue,
        has_rate=bool((of_route or of_host).rate),
        bucket=bucket,
        counts_cost=bool(bucket) or any(rate.unit for _, limit in limits for rate in limit.rate),
        may_be_free=bool(limits and rule.policy.cost and rule.policy.cost.free),
        is_plain=not (limits or wider or bucket),
    )


def _per(selectors: tuple[Selector, ...], content: Content) -> str:
    """The hash of what `per` selects. It names stored quotas, so it must not change, even for a single header."""
    found = [content.values(selector) for selector in selectors]
    if len(selectors) == 1 and selectors[0].kind == "header":
        return digest("".join(found[0][:1]))
    return digest(ascii(found)) if selectors else ""
