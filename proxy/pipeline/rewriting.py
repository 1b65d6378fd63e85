"""The steps that change a request or a reply as the file asks."""

import structlog
from multidict import istr

from proxy.message import Reply
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.policy import rewrite
from proxy.policy.signatures import is_signed_anew

log = structlog.get_logger()

_NAME_THE_API = tuple(map(istr, ("Location", "Link", "Set-Cookie")))


def address_to_upstream(delivery: Delivery) -> None:
    route = delivery.call.facts.route
    request = delivery.request
    upstream = route.upstream
    destination = route.destination
    assert upstream is not None
    is_signed = request.headers.get("Authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in request.target
    if (
        is_signed
        and not is_signed_anew(request, delivery.policy)
        and not destination.was_warned
        and (upstream.path or request.headers.get("Host") != upstream.authority)
    ):
        destination.was_warned = True
        detail = "an AWS signature (SigV4) covers the host and the path, which `upstream` or `reverse` changes"
        advice = "Let the client call the API's own URL through the proxy, or have the proxy sign, with `aws`."
        log.warning("signature_broken", host=delivery.call.record.host, detail=detail, advice=advice)
    delivery.edit().set("Host", upstream.authority)


def edit_headers(delivery: Delivery) -> None:
    rewrite.edit_headers(delivery.edit(), delivery.policy.headers)


def set_api_version(delivery: Delivery) -> None:
    assert delivery.policy.api_version is not None
    delivery.call.record.api_version = rewrite.set_api_version(delivery.edit(), delivery.policy.api_version)


async def point_links_back(inner: Handler, delivery: Delivery) -> Outcome:
    facts = delivery.call.facts
    client = delivery.call.client
    reply = await inner(delivery)
    if not isinstance(reply, Reply) or reply.headers.keys().isdisjoint(_NAME_THE_API):
        return reply
    asked = facts.route.destination
    upstream = facts.route.upstream
    assert upstream is not None and client is not None
    base = client.base_url(facts.request) if asked.reverse else f"{asked.url.scheme}://{asked.url.authority}"
    if "Location" in reply.headers or "Link" in reply.headers:
        rewrite.point_links_back(reply, upstream, base)
    if "Set-Cookie" in reply.headers:
        rewrite.point_cookies_back(reply, upstream, secure=base.startswith("https:"))
    return reply
