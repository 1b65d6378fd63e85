"""A call from its request to its report: rewrite, take the body, guard the write, attempts, deliver."""

from collections.abc import Callable
from logging import DEBUG

import structlog

from proxy.config.selectors import LARGEST_BODY, Content
from proxy.failure import Failure
from proxy.http1.pool import Pinned
from proxy.http1.spool import SpoolSpace
from proxy.http1.upload import ShortUpload, Upload
from proxy.message import Reply
from proxy.net.connection import Connection
from proxy.observe.recorder import Recorder
from proxy.pipeline.admission import Admission
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.attempts import AttemptLoop
from proxy.pipeline.call import Call
from proxy.pipeline.deliver import begin_reply, break_reply, flow
from proxy.pipeline.errors import error_reply
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.send import read_more
from proxy.pipeline.steps import Bookkeeper, Steps
from proxy.pipeline.waits import read_body
from proxy.pipeline.writes import Write
from proxy.policy.budget import Budgets
from proxy.policy.credentials import credential_of
from proxy.policy.idempotency import idempotency_of
from proxy.policy.retry import Retries
from proxy.policy.verdict import Verdict
from proxy.recent import Recent

log = structlog.get_logger()

_SHORT = 8 << 10  # a body that weighs no more than its call needs no place in the spool
_READ_FIRST = 64 << 10  # a body up to this size leaves in one piece with its head
_BODY_FOLLOWS_WITHIN = 0.25  # else the client may be waiting for an early answer, such as a 401
_BODY_TO_ROUTE_BY = 1.0  # a longer silence, and the call is routed without it
_KEPT_REPLY_WITHIN = 30.0
_MOST_ROUTES = 4096


class Pipeline:
    def __init__(
        self,
        steps_for: Callable[[ResolvedRoute], Steps],
        attempts: AttemptLoop,
        admission: Admission,
        recorder: Recorder,
    ) -> None:
        self._steps_for, self._attempts, self._admission, self._recorder = steps_for, attempts, admission, recorder
        self._steps: Recent[ResolvedRoute, Steps] = Recent(_MOST_ROUTES)
        self._budgets, self._spool_space = Budgets(), SpoolSpace()

    def reload(self) -> None:
        self._steps.clear()

    async def serve(self, call: Call, outcome: Reply | Failure | None = None) -> None:
        """For a client's call. One that comes with its `outcome` is only answered and reported."""
        if call.route.destination.reads_bodies and call.request.length and outcome is None:
            outcome = await self.route_by_body(call)
        steps, write = self._steps_of(call), None
        try:
            try:
                if outcome is None and steps.answer_itself is not None:
                    outcome = await steps.answer_itself(call)
                call.idempotency = idempotency_of(call.policy, call.request)
                self._take_in(call, steps)
                if outcome is None and (upload := call.upload) and not upload.source.done and _is_due(upload, call):
                    await read_body(call, most=_READ_FIRST, patience=_BODY_FOLLOWS_WITHIN)
                if outcome is None and call.idempotency.write:
                    outcome = await (write := steps.new_write(call)).guard()
                if outcome is None and write is not None:
                    outcome = await (steps.send_or_store or self.send_write)(call, write)
                elif outcome is None:
                    outcome = await self._attempts.run(call, steps, self.retries_of(call), None)
            except Exception as error:
                outcome = as_failure(call, error, sent=write is not None and write.was_sent)
            await self._answer(call, steps, outcome, write)
        except Exception:
            if write is not None:
                await write.break_off()
            raise
        finally:
            self._end(call, steps, write)

    def retries_of(self, call: Call) -> Retries:
        return Retries(call.policy, call.request, call.idempotency, self._budgets, call.host)

    async def send_write(self, call: Call, write: Write) -> Reply | Failure:
        """It may be called again for the same write, and then goes on where it stopped."""
        steps, retries = self._steps_of(call), write.follow(call, self.retries_of)
        while True:
            outcome = await self._attempts.run(call, steps, retries, write)
            if not retries.in_doubt:
                return outcome
            if (settled := await write.settle_doubt(outcome)) is not None:
                return settled

    def prepare(self, call: Call) -> None:
        """For a call that has no client, before `attempt`."""
        self._take_in(call, self._steps_of(call))
        if call.upload is not None:
            call.upload.absorb()

    async def attempt(self, call: Call, retries: Retries, write: Bookkeeper | None) -> Reply | Failure:
        try:
            return await self._attempts.run(call, self._steps_of(call), retries, write)
        except Exception as error:
            return as_failure(call, error, sent=write is not None and write.was_sent)

    async def keep(self, call: Call, outcome: Reply | Failure) -> None:
        """Ends a call that has no client. As much of its reply is read as can be kept."""
        try:
            if isinstance(outcome, Failure):
                call.failure, call.reply = outcome, error_reply(outcome, call.correlation_id)
            else:
                call.reply = outcome
                if call.attempt is not None and call.attempt.outcome is outcome:
                    await read_more(call, call.attempt, LARGEST_BODY, _KEPT_REPLY_WITHIN)
                call.bytes_down = len(outcome.body)
                if call.captures is not None:
                    call.captures[1].add(outcome.body)
        finally:
            self.discard(call)

    def discard(self, call: Call) -> None:
        """Gives back what a call without a client holds. It is reported only if it has a reply."""
        self._end(call, self._steps_of(call), None)

    async def fetch(self, call: Call) -> tuple[Reply | Failure, Verdict] | None:
        """Makes a read that has no client. Returns how its last attempt ended, if it had one."""
        try:
            self.prepare(call)
            await self.keep(call, await self.attempt(call, retries := self.retries_of(call), None))
            return retries.latest
        finally:
            if call.reply is None:  # it was cancelled
                self.discard(call)

    async def route_by_body(self, call: Call) -> Failure | None:
        """Reads the body first, if this call's route, limits or cost may depend on it."""
        request, router, destination = call.request, call.around.router, call.route.destination
        router.route(destination, request, call.path, head := Content(request.target, request.headers))
        if request.length > LARGEST_BODY or not (head.is_undecided or call.route.reads_body):
            return None
        room = max(call.policy.retry.max_body, LARGEST_BODY)
        call.upload = Upload(call.caller.body_of(request), request, self._spool_space, room)
        try:
            call.upload.absorb()
            await read_body(call, most=LARGEST_BODY, patience=_BODY_TO_ROUTE_BY)
            if head.is_undecided:
                call.follow(router.route(destination, request, call.path, call.content(request)))
        except Exception as error:
            return as_failure(call, error)
        call.upload.keep_at_most(call.policy.retry.max_body)
        return None

    def _steps_of(self, call: Call) -> Steps:
        return self._steps.get(call.route) or self._steps.put(call.route, self._steps_for(call.route))

    def _take_in(self, call: Call, steps: Steps) -> None:
        request, policy, caller = call.request, call.policy, call.caller
        if self._recorder.writer.level <= DEBUG:
            self._recorder.started(call)
        if request.length and call.upload is None:
            room = policy.retry.max_body
            if 0 < request.length <= _SHORT <= room and (body := caller.take_body(request.length)):
                call.upload = ShortUpload(body)
            else:
                call.upload = Upload(caller.body_of(request), request, self._spool_space, room)
        for step in steps.on_request:
            step(call)
        if call.request is not request:
            request = call.request
            if call.idempotency.write or call.has_client:
                call.idempotency = idempotency_of(policy, request)
        if credential := credential_of(request, policy.idempotency.header):
            call.credential = credential
            if request.headers.get("Authorization", "")[:10].lower().startswith(("ntlm ", "negotiate ")):
                caller.pinned = caller.pinned or Pinned()
                caller.pinned.add(call.route.origin)

    async def _answer(self, call: Call, steps: Steps, outcome: Reply | Failure, write: Write | None) -> None:
        attempt = call.attempt if call.attempt is not None and call.attempt.outcome is outcome else None
        if write is not None:
            await write.settle(outcome, attempt)
        if isinstance(outcome, Failure):
            call.failure, reply = outcome, error_reply(outcome, call.correlation_id, keyed=call.idempotency.keyed)
        else:
            reply = outcome
            for step in steps.on_reply:
                reply = await step(call, attempt, reply)
            if call.judged is not None and call.judged[0] is outcome:
                call.judged = reply, call.judged[1]
        begin_reply(call, reply)
        if attempt is not None and attempt.upstream is not None and reply is outcome and not attempt.broke:
            await self._deliver_flowing(call, attempt, reply, attempt.upstream)
        elif not reply.whole:
            break_reply(call, reply, attempt.broke if attempt else None)
        if write is not None:
            await write.close()

    async def _deliver_flowing(self, call: Call, attempt: Attempt, reply: Reply, upstream: Connection) -> None:
        if reply.status == 101:
            self._admission.release(call, attempt, handed_over=True)
            call.bytes_up, call.bytes_down = await call.caller.take_over(upstream, call.policy.timeouts.idle)
            return
        try:
            await flow(call, attempt, reply, upstream)
        except Failure as failure:
            break_reply(call, reply, failure.with_traceback(None))
        self._admission.release(call, attempt)

    def _end(self, call: Call, steps: Steps, write: Write | None) -> None:
        if call.attempt is not None and call.attempt.is_open:
            self._admission.release(call, call.attempt)
        call.attempt = None  # its permit refers back, and both would wait for the garbage collector
        if write is not None:
            write.end()
        if call.upload is not None:
            call.bytes_up += call.upload.size
            call.upload.close()
        if not call.has_client:
            call.caller.waker.close()
            call.around.errands.discard(call)
            if call.caller.pinned is not None:
                call.caller.pinned.close()
        if call.reply is not None:
            self._recorder.call(call, call.route.series, call.now())
            for step in steps.on_end:
                step(call, write.entry.id if write and write.entry else None)


def _is_due(upload: Upload, call: Call) -> bool:
    """Whether more of the body is about to arrive."""
    upload.absorb()
    return not (upload.is_full or upload.awaits_continue or call.request.length < 0)


def as_failure(call: Call, error: Exception, *, sent: bool = False) -> Failure:
    if isinstance(error, Failure):
        return error.with_traceback(None)  # its frames would keep the call alive
    log.exception("internal_error", correlation_id=call.correlation_id)
    failure = Failure("internal_error")
    return failure.as_unknown() if sent else failure
