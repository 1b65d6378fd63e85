"""One attempt on the wire: writes the request, and reads the reply as far as a decision needs it."""

from math import inf

from proxy.failure import BrokenBody, Failure
from proxy.http1.bodies import BodyReader, framing_fields
from proxy.http1.connector import refusal_by_proxy
from proxy.http1.replies import closed_early, take_reply
from proxy.http1.upload import Upload
from proxy.message import CHUNKED, Reply
from proxy.net.connection import Connection
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.waits import invite_body, watch

_ACKNOWLEDGED_WITHIN = 2.0  # TCP has sent the request four times by then


async def send(call: Call, attempt: Attempt, upstream: Connection) -> Reply:
    request, upload, waker, timeouts = call.request, call.upload, call.caller.waker, call.policy.timeouts
    attempt.upstream = upstream
    call.route.series.in_flight += 1
    if upload is None:
        upstream.write(_head(call))
    else:
        if not (upload.source.done or call.idempotency.repeatable or call.policy.resends_any):
            upload.keep_at_most(0)
        upload.rewind()
        upstream.write(_head(call) + upload.next())
    since = now = attempt.sent_at
    searched, last_moment = 0, call.arrived + timeouts.total
    check_line_at = now + _ACKNOWLEDGED_WITHIN if attempt.may_be_stale and not call.idempotency.write else inf
    while True:
        if upload is None or upload.sent:
            deadline = watch(call, "attempt", timeouts.attempt, since, now)
        else:
            if upload.pump(upstream):
                call.heard_at = since = now
                continue
            deadline = _watch_upload(call, upload, upstream, since, now)
        if last_moment < deadline:
            deadline = watch(call, "total", timeouts.total, call.arrived, now)
        if now >= check_line_at:
            check_line_at = inf
            if attempt.may_be_stale and upload is None and upstream.unacknowledged():
                raise closed_early(upstream, "the pooled connection was dropped on the way")
        if not upstream.ended and len(upstream.buffer) == searched:
            await waker.wait(deadline if deadline < check_line_at else check_line_at)
            now = call.now()
        while upstream.buffer or upstream.ended:
            attempt.may_be_stale &= not upstream.buffer
            if (reply := take_reply(upstream, request.method, searched)) is None:
                searched = len(upstream.buffer)
                break
            if reply.status >= 200 or reply.status == 101:
                return _begin_body(call, attempt, upstream, reply)
            searched = 0
            _pass_interim(call, reply)


def _head(call: Call) -> bytes:
    request, route = call.request, call.route
    fields, target = call.id_field, route.prefix + request.target
    if request.length == CHUNKED or request.upgrade:
        fields += framing_fields(request, chunked=request.length == CHUNKED)
    if (via := route.origin.via) is not None and not route.origin.tunnelled:
        fields += via.authorization
    if route.prefix and request.target == "*":  # the whole server, or what stands for it
        target = route.prefix
    return f"{request.method} {target} HTTP/1.1{request.block}{fields}\r\n\r\n".encode("latin-1")


def _watch_upload(call: Call, upload: Upload, upstream: Connection, since: float, now: float) -> float:
    idle = call.policy.timeouts.idle
    if now >= since + idle and not upstream.congested and not upload.awaits_continue:
        raise Failure("client_timeout", sent=True, unfinished=True, timeout=("idle", idle))
    return watch(call, "idle", idle, since, now)


def _pass_interim(call: Call, reply: Reply) -> None:
    if reply.status == 100:
        invite_body(call)
    elif call.request.http11 and not call.caller.congested:
        call.caller.give_interim(reply.status, reply.reason, reply.block)


def _begin_body(call: Call, attempt: Attempt, upstream: Connection, reply: Reply) -> Reply:
    status, origin = reply.status, call.route.origin
    if status == 101 and not (call.request.upgrade and reply.upgrade):
        raise Failure("bad_response", detail="it switches to a protocol that was not offered", sent=True)
    if origin.via is not None and not origin.tunnelled and status >= 400:
        _note_whose(call, attempt, reply)
    if 0 < reply.length <= len(upstream.buffer):
        reply.body, reply.whole = upstream.take(reply.length), True
    elif not reply.whole:
        attempt.download = BodyReader(upstream, reply)
    return reply


def _note_whose(call: Call, attempt: Attempt, reply: Reply) -> None:
    """In a plain call through another proxy, an error may as well be the API's own. A proxy marks its own."""
    of_squid, of_any = reply.headers.get("X-Squid-Error"), reply.headers.get("Proxy-Status", "")
    attempt.is_proxys = of_squid is not None or "error=" in of_any
    if reply.status == 407 or (reply.status == 403 and (of_squid is not None or "http_request_denied" in of_any)):
        raise refusal_by_proxy(reply)
    if call.policy.outbox and (of_squid or "").startswith(("ERR_CONNECT_FAIL", "ERR_DNS_FAIL")):  # nothing was sent
        raise refusal_by_proxy(reply)


async def read_more(call: Call, attempt: Attempt, most: int, seconds: float = inf) -> None:
    """Reads until the reply is whole, or breaks. Past `most` bytes, `seconds` or the total, the rest flows."""
    reply, upstream, download, timeouts = attempt.outcome, attempt.upstream, attempt.download, call.policy.timeouts
    if not isinstance(reply, Reply) or upstream is None or download is None or attempt.broke or reply.length > most:
        return
    body, since = bytearray(reply.body), call.now()
    reply.body, last_moment = body, min(since + seconds, call.arrived + timeouts.total)
    try:
        while len(body) <= most and not download.done:
            body += (data := download.read())
            now = call.now()
            if download.done or now >= last_moment:
                break
            if data or (call.upload is not None and call.upload.pump(upstream)):
                since = now
            else:
                await call.caller.waker.wait(min(watch(call, "idle", timeouts.idle, since, now), last_moment))
    except BrokenBody as error:
        attempt.broke = closed_early(upstream, str(error))
    except Failure as failure:
        attempt.broke = failure.with_traceback(None)
    reply.whole, reply.trailers = download.done, download.trailers
