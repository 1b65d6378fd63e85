"""Gives a reply to the client: at once if it is whole, else as it flows. A break reaches the client as a break."""

import asyncio
from math import inf

from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import UNTIL_CLOSE, Reply, to_wire
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call, Feed
from proxy.pipeline.costs import usage_of
from proxy.pipeline.delivery import Bookkeeper, Delivery
from proxy.pipeline.link import ClientLink
from proxy.pipeline.timing import GRACE_FOR_OTHERS
from proxy.pipeline.upload import Upload
from proxy.upstream.stream import Stream


def begin_reply(call: Call, client: ClientLink, upload: Upload | None, reply: Reply) -> None:
    """The head, with as much of the body as there is."""
    facts = call.facts
    record = call.record
    time = call.time
    fields = f"\r\nOutrigger-Attempts: {record.attempts}" if record.attempts > 1 else ""
    if (header := facts.route.policy.correlation.header) is not None and header not in reply.headers:
        fields += facts.id_field or f"\r\n{header}: {to_wire(facts.request.headers[header])}"
    time.note_answer(upload is not None and not upload.source.done)
    record.reply = reply
    record.bytes_down = 0 if record.method == "HEAD" else len(reply.body)
    client.begin_reply(facts.request, upload, reply, fields)


def break_reply(call: Call, client: ClientLink, reply: Reply, cause: Failure | None) -> None:
    call.record.failure = cause or Failure("upstream_closed", detail="the reply broke off", sent=True)
    client.break_reply(call.facts.request, reply)


async def flow(delivery: Delivery, client: ClientLink, attempt: Attempt, reply: Reply, stream: Stream) -> bool:
    """Passes on the rest of the reply, and of the request if the API still reads it.

    Returns whether any of it went to a client that had already closed its side.
    """
    call = delivery.call
    upload = delivery.upload
    idle = delivery.policy.timeouts.idle
    since = call.time.now()
    came_late = False
    if attempt.permit.keys.counts_cost:
        attempt.usage = usage_of(delivery, attempt, reply)
    # An upstream may accept a call early and go on reading it. After a refusal, nobody wants the rest.
    wants_upload = upload is not None and reply.status < 300 and reply.length != UNTIL_CLOSE
    while not reply.whole or (wants_upload and upload is not None and not (upload.sent or stream.has_ended)):
        is_kept_for_copies = delivery.policy.once and call.record.bytes_down <= LARGEST_BODY
        if client.lost and (reply.is_event_stream or not is_kept_for_copies):
            raise Failure("cancelled", detail="the client left within the reply")
        moved = upload is not None and upload.pump(stream)
        if not reply.whole and not client.congested and (size := _pass_piece(delivery, client, attempt, reply)) >= 0:
            came_late |= client.ended and size > 0
            moved = True
        if client.congested and not reply.whole:
            stream.pause()
        now = call.time.now()
        if moved and now < call.time.stop_by:
            since = now
        elif client.congested and now >= since + idle:
            raise Failure("client_timeout", detail="the client stopped reading", timeout=("idle", idle))
        else:
            await delivery.waker.wait(delivery.deadline_under_way("idle", idle, since, now, left_since=since))
    return came_late


async def flow_from(feed: Feed, call: Call, client: ClientLink, bookkeeper: Bookkeeper | None) -> bool:
    """As `flow`, for a reply that is fed. A break ends here."""
    reply = feed.reply
    time = call.time
    idle = call.facts.route.policy.timeouts.idle
    since = time.now()
    came_late = False
    on_left = None if client.ended else time.on_left
    try:
        while not reply.whole:
            if client.ended and on_left is not None:
                on_left()
                on_left = None
            if client.lost:
                raise Failure("cancelled", detail="the client left within the reply")
            if client.congested:
                feed.pause()
            elif (data := feed.read()) or reply.whole:
                client.continue_reply(call.facts.request, reply, data)
                call.record.bytes_down += len(data)
                came_late |= client.ended and bool(data)
                if bookkeeper is not None:
                    bookkeeper.flowing(data, reply)
                since = time.now()
                await asyncio.sleep(0)  # a file is always ready, and would keep other calls waiting
                continue
            if client.congested and time.now() >= since + idle:
                raise Failure("client_timeout", detail="the client stopped reading", timeout=("idle", idle))
            gives_up_at = max(client.ended_at, since) + GRACE_FOR_OTHERS if client.ended else inf
            await client.waker.wait(time.deadline_under_way("idle", idle, since, time.now(), gives_up_at))
    except Failure as failure:
        break_reply(call, client, reply, failure.without_frames())
    return came_late


async def has_taken(call: Call, client: ClientLink, reply: Reply, *, came_late: bool) -> bool:
    """Whether a client that has closed its side took all of its answer."""
    if call.time.left_after is None and reply.is_event_stream:  # which clients hang up on
        return True
    if call.time.left_after is None and not came_late:
        return reply.whole
    may_still_read = call.time.closed_at_once and not client.lost
    return reply.whole and may_still_read and await client.took_reply()


def _pass_piece(delivery: Delivery, client: ClientLink, attempt: Attempt, reply: Reply) -> int:
    """Returns its size, or -1 if nothing has arrived."""
    assert attempt.stream is not None
    data = attempt.stream.read(reply)
    if not (data or reply.whole):
        return -1
    client.continue_reply(delivery.request, reply, data)
    delivery.call.record.bytes_down += len(data)
    if delivery.captures is not None:
        delivery.captures[1].add(data)
    if attempt.usage is not None:
        attempt.usage.add(data)
    if delivery.bookkeeper is not None:
        delivery.bookkeeper.flowing(data, reply)
    return len(data)
