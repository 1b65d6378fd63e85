"""Tries a write while its client waits, in a task of its own, so that an attempt can go on after the answer."""

import asyncio
from collections.abc import Callable
from copy import copy
from math import inf
from random import Random

from proxy.failure import Failure
from proxy.message import Reply
from proxy.outbox import policies
from proxy.outbox.queue import backoff_after
from proxy.pipeline.call import Call
from proxy.pipeline.detached import Detached
from proxy.pipeline.serve import Pipeline, as_failure
from proxy.pipeline.waits import hold_until
from proxy.pipeline.writes import Write
from proxy.policy.job_state import JobState, after_attempts
from proxy.policy.verdict import Effect

_NO_OUTAGE = ("forbidden", "loop", "internal_error", "bad_request")  # waiting would not mend these


class FirstTry:
    def __init__(self, call: Call, write: Write, pipeline: Pipeline, random: Random, deadline: float) -> None:
        self._clients_call, self._write, self._pipeline, self._random = call, write, pipeline, random
        self.call = copy(call)
        self.call.caller, self.call.policy = Detached(call.around.clock), policies.of_first_try(call.route)
        self.retries = write.follow(self.call, pipeline.retries_of)
        self.task = asyncio.create_task(self._run(deadline))
        self.task.add_done_callback(call.caller.waker.wake)

    @property
    def is_on_the_wire(self) -> bool:
        return not self.task.done() and self.call.attempt is not None and self.call.attempt.upstream is not None

    @property
    def state(self) -> JobState:
        retries = self.retries
        return after_attempts(retries.state, retries.latest, may_resend=retries.is_safe(self.call.now()))

    async def wait(self, deadline: float, is_hurried: Callable[[], bool] = bool) -> None:
        """Until it ends. Meanwhile it sees the client as the client's own call would."""
        client, stand_in = self._clients_call.caller, self.call.caller
        while not (self.task.done() or is_hurried()) and self.call.now() < deadline:
            stand_in.ended, stand_in.ended_at, stand_in.lost = client.ended, client.ended_at, client.lost
            stand_in.waker.wake()
            await client.waker.wait(deadline)

    def withdraw(self) -> None:
        self.call.withdrawn = True
        self.call.wake()

    async def go_on(self) -> None:
        """To its end, as without an outbox. So the client's `total` binds it again."""
        call, self.call.withdrawn = self.call, False
        await self.wait(call.arrived + self._clients_call.policy.timeouts.total)
        if not self.task.done():
            self.withdraw()
            if call.attempt is not None and call.attempt.upstream is not None:
                call.attempt.upstream.abort()
            await self.wait(inf)

    def needs_the_outbox(self, *, has_lookup: bool) -> bool:
        """For one that has ended. Any other outcome goes to its client."""
        outcome, latest, call = self.task.result(), self.retries.latest, self.call
        if isinstance(outcome, Failure) and outcome.code in _NO_OUTAGE:
            return False
        if call.caller.ended and not (call.may_have_half_closed or self.retries.in_doubt):
            return False  # its client knows that it failed, and may send it again in a form that is no twin
        was_interrupted = call.withdrawn or call.caller.ended or call.around.stop_by is not None
        if self.state is JobState.WAITING and (was_interrupted or latest is None or latest[1].effect is Effect.NONE):
            return True
        return has_lookup and self.retries.in_doubt

    def give_back(self) -> None:
        """The client's call goes on from where this one is."""
        call = self._clients_call
        call.take_over(self.call)
        self._write.call = call
        self.call.caller.waker.close()
        if call.attempt is not None and call.attempt.upstream is not None:
            call.attempt.upstream.on_event = call.caller.waker.wake

    def detach(self) -> None:
        """It keeps its attempt and its body, and the client's call only gets an answer."""
        call, stand_in = self._clients_call, self.call.caller
        call.take_over(self.call)
        self._write.call = call
        call.attempt = call.upload = call.captures = self.call.failure = None
        call.attempts = 0  # they count in the job's call, or its client would be charged twice
        stand_in.ended = stand_in.lost = False
        stand_in.waker.wake()

    async def _run(self, deadline: float) -> Reply | Failure:
        call = self.call
        try:
            while True:
                outcome, latest = await self._pipeline.send_write(call, self._write), self.retries.latest
                if latest is None or latest[1].effect is not Effect.NONE or self.state is not JobState.WAITING:
                    return outcome
                # The API is unwell, and the client can still get its real answer.
                is_over = call.attempt is not None and call.attempt.outcome is latest[0] and not call.attempt.is_open
                end = call.now() + backoff_after(latest, call.policy.retry.backoff, call.attempts - 1, self._random)
                if not (is_over and latest[1].transient and call.can_resend() and end < deadline):
                    return outcome
                await hold_until(call, end)
        except Exception as error:
            return as_failure(call, error, sent=self._write.was_sent)
