"""Makes a call of a URL that the API has named. It may go only where the client's own call could."""

from dataclasses import replace
from urllib.parse import quote, urlsplit

from proxy import addresses
from proxy.addresses import Url
from proxy.failure import Failure
from proxy.message import Request
from proxy.pipeline.facts import Facts, facts_of
from proxy.pipeline.own_reads import request_about, tried_once, with_access_of
from proxy.pipeline.routing import ResolvedRoute, Router, cached_in_route

_FOR_ANY_ORIGIN = ("accept", "accept-language", "user-agent", "cache-control")
_AS_THEY_ARE = "!#$%&'()*+,/:;=?@[]^`{|}~"
_LONGEST_URL = 16 << 10


def real_url(call: Facts) -> str:
    return call.route.real_base + call.request.target


def poll_of(call: Facts, url: str, router: Router) -> Facts:
    """Raises Failure if it may not be made."""
    origin, target = _split(url)
    route = _route_in_force(call, router)
    asked = route.destination.url
    real = route.upstream or route.destination.url
    is_real = origin == real._replace(path="", user=None, password="")
    is_own = is_real or origin == asked._replace(path="")
    base = real.path if is_real else asked.path
    is_within = target.startswith(f"{base}/")
    if is_own:
        destination = router.again(route.destination)
        request = request_about(call, target.removeprefix(base) if is_within else target)
    else:
        # Behind a reverse listener a client can name no host, so it gets no more trust than a remote one.
        is_remote = route.destination.remote or route.destination.reverse
        destination = router.destination(origin.scheme, origin.authority, is_remote)
        request = _without_credentials(request_about(call, target), target, origin)
    named = router.config.clients.get(call.client_name or "")
    if destination.denied or (named is not None and not named.may_call(destination.url.host, destination.url.port)):
        raise Failure("forbidden", f"its URL is at {origin.authority}, which this client may not call")
    path = request.target.partition("?")[0]
    read = router.route(destination, request, path)
    access = route if is_within else _without_its_path(route)
    read = with_access_of(access, read, ()) if is_own else tried_once(read)
    return facts_of(request, path, read, call.address, call.client_name).correlated_with(call.correlation_id)


def _route_in_force(call: Facts, router: Router) -> ResolvedRoute:
    """A reload may have brought new credentials. If it has led the call elsewhere, the call keeps its own route."""
    own = call.route
    if own.destination.config is router.config:
        return own
    new = router.route(router.again(own.destination), call.request, call.path)
    return new if (new.rule.route_key, new.real_base) == (own.rule.route_key, own.real_base) else own


def _split(url: str) -> tuple[Url, str]:
    """Its origin, and its path and query as they can stand in a request."""
    try:
        parts = urlsplit(url[: _LONGEST_URL + 1])
        origin = addresses.base_url(f"{parts.scheme}://{parts.netloc}")
        target = quote(
            (parts.path or "/") + (parts.query and f"?{parts.query}"), _AS_THEY_ARE, errors="surrogateescape"
        )
    except ValueError:
        origin = None
    if origin is None or len(url) > _LONGEST_URL:
        raise Failure("forbidden", "the API names no http or https URL for it")
    return origin, target


def _without_credentials(request: Request, target: str, origin: Url) -> Request:
    """Any header may be a credential, so only a few are kept."""
    for name in {name for name in request.headers if name.lower() not in _FOR_ANY_ORIGIN}:
        request.remove(name)
    request.target = target
    request.add("Host", origin.authority)
    return request


@cached_in_route
def _without_its_path(route: ResolvedRoute) -> ResolvedRoute:
    """For a URL of the API's that lies outside the path of `upstream`."""
    path = route.upstream.path if route.upstream else ""
    return replace(route, prefix=route.prefix.removesuffix(path), derived={})
