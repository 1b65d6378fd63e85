"""The steps that change a request or a reply as the file asks."""

import structlog

from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.policy import rewrite

log = structlog.get_logger()


def address_to_upstream(call: Call) -> None:
    upstream, request, destination = call.route.upstream, call.request, call.route.destination
    assert upstream is not None
    is_signed = request.headers.get("Authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in request.target
    if (
        is_signed
        and not destination.was_warned
        and (upstream.path or request.headers.get("Host") != upstream.authority)
    ):
        destination.was_warned = True
        detail = "an AWS signature (SigV4) covers the host and the path, which `upstream` or `reverse` changes"
        advice = "Let the client call the API's own URL through the proxy, and sign for that."
        log.warning("signature_broken", host=call.host, detail=detail, advice=advice)
    call.edit().set("Host", upstream.authority)


def edit_headers(call: Call) -> None:
    rewrite.edit_headers(call.edit(), call.policy.headers)


def drop_authorization(call: Call) -> None:
    call.edit().remove("Authorization")


def set_api_version(call: Call) -> None:
    assert call.policy.api_version is not None
    call.api_version = rewrite.set_api_version(call.edit(), call.policy.api_version)


async def point_links_back(call: Call, attempt: Attempt | None, reply: Reply) -> Reply:
    asked = call.route.destination
    assert call.route.upstream is not None
    base = call.caller.base_url(call.asked) if asked.reverse else f"{asked.url.scheme}://{asked.url.authority}"
    if "Location" in reply.headers or "Link" in reply.headers:
        rewrite.point_links_back(reply, call.route.upstream, base)
    if "Set-Cookie" in reply.headers:
        rewrite.point_cookies_back(reply, call.route.upstream, secure=base.startswith("https:"))
    return reply
