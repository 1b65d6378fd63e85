"""A client's call from its request to its report: take the body, pass the route's handlers, and answer."""

from math import inf

from proxy.config.models import Policy
from proxy.config.selectors import LARGEST_BODY, Content
from proxy.exchange import UNLOGGED
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.answering import begin_reply, break_reply, flow, flow_from, has_taken
from proxy.pipeline.call import Call
from proxy.pipeline.deliveries import Deliveries, as_failure
from proxy.pipeline.delivery import Bookkeeper, Delivery, Outcome, content_of
from proxy.pipeline.errors import error_reply
from proxy.pipeline.facts import Facts
from proxy.pipeline.link import ClientLink
from proxy.pipeline.routing import Router
from proxy.pipeline.timing import Timekeeper, Timing
from proxy.pipeline.upload import Upload
from proxy.pipeline.waits import read_body
from proxy.policy.idempotency import idempotency_of

_READ_FIRST = 64 << 10  # a body up to this size leaves in one piece with its head
_BODY_FOLLOWS_WITHIN = 0.25  # else the client may be waiting for an early answer, such as a 401
_BODY_TO_ROUTE_BY = 1.0  # a longer silence, and a call that no route may guard is routed without it


class Pipeline:
    def __init__(self, deliveries: Deliveries, router: Router, keeper: Timekeeper) -> None:
        self._deliveries = deliveries
        self._router = router
        self._keeper = keeper

    async def serve(
        self, facts: Facts, client: ClientLink, outcome: Outcome | None = None, is_logged: bool = True
    ) -> None:
        """A call that comes with its `outcome` is only answered and reported."""
        deliveries = self._deliveries
        request = facts.request
        time = Timing(self._keeper, facts, client)
        upload = None
        if request.length and outcome is None and facts.route.destination.reads_bodies:
            facts, upload, outcome = await self._route_by_body(Call(facts, time, client, client), client)
        policy = facts.route.policy
        if request.length and upload is None:
            upload = Upload(client.body_of(request), request, deliveries.spool_space, _room_for(policy))
        call = Call(facts, time, client, client)
        if not is_logged:
            call.record.log_fields = UNLOGGED
        delivery = Delivery(call, policy, upload)
        chain = deliveries.chain_of(facts.route)
        try:
            try:
                deliveries.prepare(delivery, chain)
                if outcome is None and upload is not None:
                    upload.absorb()
                    is_more_due = not (upload.source.done or upload.is_full or upload.awaits_continue)
                    if is_more_due and request.length > 0:
                        await read_body(delivery, most=_READ_FIRST, patience=_BODY_FOLLOWS_WITHIN)
                if outcome is None:
                    outcome = await chain.handler(delivery)
            except Exception as error:
                outcome = as_failure(delivery, error)
            reply = outcome if isinstance(outcome, Reply) else _reply_to(outcome, call, delivery)
            if delivery.captures is not None and delivery.call is call:
                delivery.captures[1].add(reply.body)
            begin_reply(call, client, delivery.upload, reply)
            came_late = False
            attempt = delivery.attempt
            if not reply.whole or call.feed is not None or (attempt is not None and attempt.stream is not None):
                came_late = await self._pass_rest(call, client, delivery, reply)
            if (bookkeeper := delivery.bookkeeper) is not None:
                may_have_left = client.ended or not time.is_prompt
                was_taken = (
                    await _was_taken(call, client, bookkeeper, reply, came_late) if may_have_left else reply.whole
                )
                bookkeeper.answered(was_taken)
        finally:
            if call.feed is not None:
                call.feed.close()
                call.feed = None
            if delivery.call is call:
                deliveries.end(delivery, chain)
            elif call.record.reply is not None:  # its delivery goes on as a job
                deliveries.report(call)

    async def _route_by_body(self, call: Call, client: ClientLink) -> tuple[Facts, Upload | None, Failure | None]:
        """Reads the body first, if this call's route, limits or cost may depend on it."""
        facts = call.facts
        request = facts.request
        destination = facts.route.destination
        self._router.route(destination, request, facts.path, head := Content(request.target, request.headers))
        if request.length > LARGEST_BODY or not (head.is_undecided or facts.route.reads_body):
            return facts, None, None
        room = max(facts.route.policy.retry.max_body, LARGEST_BODY)
        upload = Upload(client.body_of(request), request, self._deliveries.spool_space, room)
        reading = Delivery(call, facts.route.policy, upload)
        reading.idempotency = idempotency_of(reading.policy, request)
        try:
            upload.absorb()
            patience = inf if reading.policy.once or reading.policy.idempotency.dedupe else _BODY_TO_ROUTE_BY
            await read_body(reading, most=LARGEST_BODY, patience=patience)
            if head.is_undecided:
                facts = facts.on_route(
                    self._router.route(destination, request, facts.path, content_of(request, upload))
                )
        except Exception as error:
            return facts, upload, as_failure(reading, error)
        upload.keep_at_most(_room_for(facts.route.policy))
        return facts, upload, None

    async def _pass_rest(self, call: Call, client: ClientLink, delivery: Delivery, reply: Reply) -> bool:
        """Returns whether any of it went to a client that had already closed its side."""
        attempt = delivery.attempt
        if attempt is not None and not (delivery.call is call and attempt.outcome is reply):
            attempt = None
        came_late = False
        if call.feed is not None and call.feed.reply is reply:
            came_late = await flow_from(call.feed, call, client, delivery.bookkeeper)
        elif attempt is None or attempt.stream is None or attempt.broke:
            if not reply.whole:
                break_reply(call, client, reply, attempt.broke if attempt else None)
        elif reply.status == 101:
            connection = attempt.stream.hand_over()
            self._deliveries.release_attempt(delivery, handed_over=True)
            idle = delivery.policy.timeouts.idle
            call.record.bytes_up, call.record.bytes_down = await client.take_over(connection, idle)
        else:
            try:
                came_late = await flow(delivery, client, attempt, reply, attempt.stream)
            except Failure as failure:
                break_reply(call, client, reply, failure.without_frames())
            self._deliveries.release_attempt(delivery)
        return came_late


def _reply_to(failure: Failure, call: Call, delivery: Delivery) -> Reply:
    call.record.failure = failure
    return error_reply(failure, call.facts.correlation_id, keyed=delivery.idempotency.keyed)


async def _was_taken(call: Call, client: ClientLink, write: Bookkeeper, reply: Reply, came_late: bool) -> bool:
    if client.ended:
        return await has_taken(call, client, reply, came_late=came_late)
    if not (reply.whole and write.was_sent):
        return reply.whole
    call.time.ended_at = call.time.now()
    return await client.was_still_there()  # if the proxy's delay made it miss this, it will resend


def _room_for(policy: Policy) -> int:
    """Under `once`, enough to read a reference."""
    return max(policy.retry.max_body, LARGEST_BODY) if policy.once else policy.retry.max_body
