"""A read that the proxy makes about a client's call, as a lookup or a poll is. It goes with that call's credentials."""

import re
from dataclasses import replace
from math import inf

from proxy.config.models import CREDENTIALS, HeaderEdits, Policy
from proxy.message import Request
from proxy.pipeline.facts import Facts
from proxy.pipeline.routing import ResolvedRoute, cached_in_route
from proxy.policy.credentials import keys_in_query
from proxy.policy.idempotency import idempotency_by

A_READ = idempotency_by("GET", True, False, False)  # whatever the route says of its method

# These are about the call's body or its effect. A method override would even make the read a write.
_OF_THE_CALL = re.compile(
    r"content-.*|if-.*|.*digest|.*method(?:-override)?|expect|prefer|range|trailer|soapaction|accept-encoding"
    r"|x-amz-(?:target|content-sha256|decoded-content-length|trailer|(?:sdk-)?checksum-.*)"
    r"|cache-control|(?:x-stainless-(?:read-)?|request-)timeout",
    re.I,
)
_OF_ACCESS = ("upstream", "tls", "upstream_proxy", "api_version", *CREDENTIALS)
_LONGEST_ATTEMPT = 30.0


def request_about(call: Facts, target: str) -> Request:
    """A GET that no cache may answer."""
    request = call.request.copy()
    request.method = "GET"
    request.target = _with_keys_of(call.request, target)
    request.length = 0
    request.codings = ""
    request.upgrade = None
    for name in {*filter(_OF_THE_CALL.fullmatch, request.headers), call.route.policy.idempotency.header or ""}:
        request.remove(name)
    request.add("Cache-Control", "no-cache")
    return request


@cached_in_route
def with_access_of(call: ResolvedRoute, read: ResolvedRoute, own_headers: tuple[str, ...]) -> ResolvedRoute:
    """It has a read's limits and rules, but goes where the call went. The file leaves its `own_headers` alone."""
    access = {name: getattr(call.policy, name) for name in _OF_ACCESS}
    policy = replace(tried_once(read).policy, headers=_edits_for(call.policy.headers, own_headers), **access)
    way = {name: getattr(call, name) for name in ("origin", "upstream", "real_origin", "prefix")}
    return replace(read, policy=policy, derived={}, **way)


@cached_in_route
def tried_once(read: ResolvedRoute) -> ResolvedRoute:
    """A lookup or a poll asks again by itself, so it needs no retry. No client's timeout applies to it."""
    policy = read.policy
    timeouts = replace(policy.timeouts, total=inf)
    retry = replace(policy.retry, attempts=1, throttled_attempts=1)
    return replace(read, policy=replace(policy, timeouts=timeouts, retry=retry), derived={})


def briefly(policy: Policy) -> Policy:
    """For a read that should be quick, so that one which hangs does not hold up the next round."""
    return replace(policy, timeouts=replace(policy.timeouts, attempt=min(policy.timeouts.attempt, _LONGEST_ATTEMPT)))


def _edits_for(of_call: HeaderEdits, own_headers: tuple[str, ...]) -> HeaderEdits:
    own = set(map(str.lower, own_headers))

    def applies(name: str) -> bool:
        return not (_OF_THE_CALL.fullmatch(name) or name.lower() in own)

    return HeaderEdits(
        set={name: value for name, value in of_call.set.items() if applies(name)},
        default={name: value for name, value in of_call.default.items() if applies(name)},
        remove=tuple(name for name in of_call.remove if name.lower() not in own),
    )


def _with_keys_of(call: Request, target: str) -> str:
    named = {pair.partition("=")[0] for pair in target.partition("?")[2].split("&")}
    keys = [pair for pair in keys_in_query(call) if pair.partition("=")[0] not in named]
    return target + "".join(f"{'&' if n or '?' in target else '?'}{pair}" for n, pair in enumerate(keys))
