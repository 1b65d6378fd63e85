"""The ways in which a call waits. Each ends when its client leaves, its time runs out, or the proxy stops."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import TypeVar

from proxy.failure import Failure
from proxy.pipeline.call import Call

Result = TypeVar("Result")

GRACE_FOR_WRITES, GRACE_FOR_OTHERS = 120.0, 5.0  # for an attempt under way, after its client left


async def hold(call: Call, look: Callable[[float], float | None], *, queued: bool = False) -> None:
    """Waits in a queue, a pause or a backoff. `look` gives the time to look again, or None once the wait is over."""
    began = call.waiting_since = call.now()
    call.is_prompt, key, series, timeouts = False, call.client_key, call.route.series, call.around.client_timeouts
    series.queued += queued
    timeouts.watch(key, call.wake)
    try:
        while True:
            call.check_wanted(waits=True)
            call.observe_caller(now := call.now())
            if (deadline := look(now)) is None:
                return
            if call.upload is not None and call.upload.absorb():
                call.heard_at = now
            await call.caller.waker.wait(deadline)
    finally:
        timeouts.unwatch(key, call.wake)
        series.queued -= queued
        call.waiting_since, call.waited = None, call.waited + call.now() - began


def hold_until(call: Call, end: float, *, queued: bool = False) -> Awaitable[None]:
    return hold(call, lambda now: end if now < end else None, queued=queued)


async def attend(call: Call, work: Awaitable[Result], late: Callable[[], Failure], deadline: float = inf) -> Result:
    """Awaits a step before sending, such as connecting. It is cancelled at the deadline, or at `timeouts.total`."""
    task, waker = asyncio.ensure_future(work), call.caller.waker
    deadline = min(deadline, call.arrived + call.policy.timeouts.total)
    task.add_done_callback(waker.wake)
    try:
        while not task.done():
            call.check_wanted()
            if call.now() >= deadline:
                raise late()
            await waker.wait(min(deadline, call.around.stop_by or inf))
        return task.result()
    finally:
        if not task.cancel() and not task.cancelled():
            task.exception()  # or the loop reports it as never retrieved


def watch(call: Call, name: str, seconds: float, since: float, now: float, *, left_since: float = 0) -> float:
    """When an attempt under way has to look at the time again. Raises if its time has run out."""
    deadline = since + seconds
    if call.caller.ended:
        call.observe_caller(now)
        grace = GRACE_FOR_WRITES if call.idempotency.write else GRACE_FOR_OTHERS
        if now >= (deadline := min(deadline, max(call.caller.ended_at, left_since) + grace)):
            raise Failure("cancelled", sent=True)
    if now >= deadline:
        raise Failure("upstream_timeout", sent=True, transient=name != "total", timeout=(name, seconds))
    if (stop_by := call.around.stop_by) is not None:
        if now >= stop_by:
            raise Failure("shutting_down", sent=True, retry_after=1)
        return min(deadline, stop_by)
    return deadline


def invite_body(call: Call) -> None:
    if call.upload is not None and call.upload.awaits_continue:
        call.upload.awaits_continue = False
        call.caller.give_interim(100, "Continue", "")


async def read_body(call: Call, *, most: float = inf, patience: float = inf) -> None:
    """Reads the request's body before anything is sent, up to `most` bytes or a silence of `patience` seconds."""
    upload, timeouts = call.upload, call.policy.timeouts
    if upload is None or upload.is_full or call.request.length > most:
        return
    invite_body(call)
    while not upload.is_full and upload.size <= most and (now := call.now()) < call.heard_at + patience:
        deadline, name, seconds = min(
            (call.heard_at + timeouts.idle, "idle", timeouts.idle),
            (call.arrived + timeouts.total, "total", timeouts.total),
        )
        if now >= deadline:
            raise Failure("client_timeout", timeout=(name, seconds))
        call.check_wanted(waits=True)
        await call.caller.waker.wait(min(deadline, call.heard_at + patience))
        if upload.absorb():
            call.heard_at = call.now()
