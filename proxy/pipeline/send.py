"""One attempt on the wire: sends the request, and reads the reply as far as a decision needs it."""

from collections.abc import Callable
from math import inf

from proxy.failure import Failure
from proxy.message import Data, Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.upload import Upload
from proxy.pipeline.waits import invite_body
from proxy.upstream.connector import refusal_by_proxy
from proxy.upstream.stream import Stream

_ACKNOWLEDGED_WITHIN = 2.0  # TCP has sent the request four times by then


async def send(delivery: Delivery, attempt: Attempt, stream: Stream) -> Reply:
    facts = delivery.call.facts
    request = delivery.request
    upload = delivery.upload
    attempt.stream = stream
    facts.route.series.in_flight += 1
    target = request.target
    if prefix := facts.route.prefix:
        target = prefix if target == "*" else prefix + target  # `*` is the whole server
    since = now = attempt.sent_at
    check_line_at = inf
    if upload is None:
        stream.send_head(request, target, facts.id_field, b"", "")
        if stream.may_be_stale and not delivery.idempotency.write:
            check_line_at = now + _ACKNOWLEDGED_WITHIN
    else:
        if not (upload.source.done or delivery.idempotency.repeatable or delivery.policy.resends_any):
            upload.keep_at_most(0)
        data, trailers = upload.begin()
        stream.send_head(request, target, facts.id_field, data, trailers)

    while True:
        time = delivery.call.time
        timeouts = delivery.policy.timeouts
        if upload is None or upload.sent:
            deadline = since + timeouts.attempt
            if now >= deadline or delivery.call.link.ended or time.shutdown.by is not None:
                deadline = delivery.deadline_under_way("attempt", timeouts.attempt, since, now)
        elif _has_pumped(delivery, upload, stream, now):
            since = now
            continue
        else:
            deadline = _deadline_of_upload(delivery, upload, stream, since, now)
        if time.heard_at + timeouts.total < deadline:
            deadline = delivery.deadline_under_way("total", timeouts.total, time.heard_at, now)
        if now >= check_line_at:
            check_line_at = inf
            if stream.may_be_stale:
                stream.check_line()
        if (reply := stream.take_reply()) is None:
            await delivery.waker.wait(deadline if deadline < check_line_at else check_line_at)
            reply = stream.take_reply()
        while reply is not None:
            if 200 <= reply.status < 400:
                return reply
            if reply.status >= 400 or reply.status == 101:
                return _checked(delivery, attempt, reply)
            _pass_interim(delivery, reply)
            reply = stream.take_reply()
        now = time.now()


async def read_more(
    delivery: Delivery, attempt: Attempt, most: int, seconds: float = inf, enough: Callable[[Data], bool] | None = None
) -> None:
    """Reads until the reply is whole, or breaks. Past `most` bytes, `seconds` or the total, the rest flows.

    So it does once `enough`, which is given each piece, says so.
    """
    reply = attempt.outcome
    stream = attempt.stream
    upload = delivery.upload
    if not isinstance(reply, Reply) or stream is None or attempt.broke or reply.whole or reply.length > most:
        return
    reply.body = body = bytearray(reply.body)
    began = since = delivery.call.time.now()
    try:
        while len(body) <= most:
            body += (data := stream.read(reply))
            time = delivery.call.time
            timeouts = delivery.policy.timeouts
            now = time.now()
            last_moment = min(began + seconds, delivery.total_ends)
            if (enough is not None and enough(data)) or reply.whole or now >= last_moment:
                break
            if data or (upload is not None and upload.pump(stream)):
                since = now
            else:
                deadline = delivery.deadline_under_way("idle", timeouts.idle, since, now)
                await delivery.waker.wait(min(deadline, last_moment))
    except Failure as failure:
        attempt.broke = failure.without_frames()


def _has_pumped(delivery: Delivery, upload: Upload, stream: Stream, now: float) -> bool:
    """A client's timeout begins once its upload has been taken, and a resend of that is the proxy's own."""
    is_the_clients = not (upload.source.done and delivery.call.record.attempts)
    if (moved := upload.pump(stream)) and is_the_clients:
        delivery.call.time.heard_at = now
    return moved


def _deadline_of_upload(delivery: Delivery, upload: Upload, stream: Stream, since: float, now: float) -> float:
    idle = delivery.policy.timeouts.idle
    if now >= since + idle and stream.can_send and not upload.awaits_continue:
        raise Failure("client_timeout", sent=True, unfinished=True, timeout=("idle", idle))
    return delivery.deadline_under_way("idle", idle, since, now)


def _pass_interim(delivery: Delivery, reply: Reply) -> None:
    client = delivery.call.client
    if reply.status == 100:
        invite_body(delivery)
    elif client is not None and delivery.request.http11 and not client.congested:
        client.give_interim(reply.status, reply.reason, reply.block)


def _checked(delivery: Delivery, attempt: Attempt, reply: Reply) -> Reply:
    if reply.status == 101 and not (delivery.request.upgrade and reply.upgrade):
        raise Failure("bad_response", detail="it switches to a protocol that was not offered", sent=True)
    if reply.status >= 400 and (origin := delivery.call.facts.route.origin).via is not None and not origin.tunnelled:
        _note_whose(delivery, attempt, reply)
    return reply


def _note_whose(delivery: Delivery, attempt: Attempt, reply: Reply) -> None:
    """In a plain call through another proxy, an error may as well be the API's own. A proxy marks its own."""
    of_squid = reply.headers.get("X-Squid-Error")
    of_any = reply.headers.get("Proxy-Status", "")
    attempt.is_proxys = of_squid is not None or "error=" in of_any
    if reply.status == 407 or (reply.status == 403 and (of_squid is not None or "http_request_denied" in of_any)):
        raise refusal_by_proxy(reply)
    was_never_sent = (of_squid or "").startswith(("ERR_CONNECT_FAIL", "ERR_DNS_FAIL"))
    if was_never_sent and (delivery.policy.outbox or delivery.policy.once):
        raise refusal_by_proxy(reply)
