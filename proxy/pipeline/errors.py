"""The proxy's own answers."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress

import orjson

from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.send import read_more

_LOOKED_AT = 1 << 20
_LOOK_SECONDS = 1.0
_OF_THE_OLD_BODY = ("content-", "etag", "digest", "repr-digest", "last-modified", "trailer")


def error_reply(
    failure: Failure, correlation_id: str, *, keyed: bool = False, fields: Iterable[tuple[str, str]] = ()
) -> Reply:
    status = failure.status
    error = {"code": failure.code, "message": failure.message, "httpStatus": status, "correlationId": correlation_id}
    reply = Reply.made(status, "application/json", orjson.dumps({"error": error}))
    for name, value in (*fields, *failure.fields):
        reply.add(name, value)
    reply.add("Proxy-Status", f"outrigger; error={failure.proxy_status}")  # last, as nearest the client (RFC 9209)
    if failure.code == "unauthorized":
        reply.add("Proxy-Authenticate", 'Basic realm="Outrigger", charset="UTF-8"')
    if failure.retry_after is not None:
        reply.add("Retry-After", str(max(math.ceil(failure.retry_after), 1)))
    if failure.code == "duplicate" or (failure.code == "outcome_unknown" and not keyed):
        reply.add("X-Should-Retry", "false")
    return reply


async def normalize_errors(inner: Handler, delivery: Delivery) -> Outcome:
    """Replaces an error body that is neither JSON nor XML, and keeps the status and the other headers."""
    reply = await inner(delivery)
    if isinstance(reply, Failure) or reply.status < 400 or delivery.request.method == "HEAD":
        return reply
    if "no-transform" in ",".join(reply.headers.getall("Cache-Control", [])).lower():  # RFC 9110, section 7.7
        return reply
    if (attempt := delivery.attempt) is not None and attempt.outcome is reply:
        await read_more(delivery, attempt, _LOOKED_AT, _LOOK_SECONDS)
    if _is_structured(reply):
        return reply
    record = delivery.call.record
    failure = record.failure = Failure("upstream_error", detail=f"replaced a body of {len(reply.body)} bytes")
    failure.status = reply.status
    kept = [field for field in reply.fields() if not field[0].lower().startswith(_OF_THE_OLD_BODY)]
    replacement = error_reply(failure, record.correlation_id, fields=kept)
    if record.judged is not None and record.judged[0] is reply:
        record.judged = replacement, record.judged[1]
    return replacement


def _is_structured(reply: Reply) -> bool:
    """By the body where it can be read: old servers label JSON as HTML, and gateways their pages as JSON."""
    label = reply.headers.get("Content-Type", "").lower().partition(";")[0].strip()
    labelled = label.endswith(("json", "xml")) and "html" not in label
    if "Content-Encoding" in reply.headers or reply.codings or not reply.whole:
        return labelled
    with suppress(ValueError, RecursionError):
        json.loads(reply.body)
        return True
    start = reply.body[:1000].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").lower()
    if b"<html" in start or b"<!doctype html" in start:
        return False
    return start.startswith(b"<?xml") or (labelled and start.startswith(b"<" if "xml" in label else (b"{", b"[")))
