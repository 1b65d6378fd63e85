"""The ways in which a delivery waits. Each ends when its client leaves, its time runs out, or the proxy stops."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import TypeVar

from proxy.failure import Failure
from proxy.pipeline.delivery import Delivery

Result = TypeVar("Result")


async def hold(delivery: Delivery, look: Callable[[float], float | None], *, queued: bool = False) -> None:
    """Waits in a queue, a pause or a backoff. `look` gives the time to look again, or None once the wait is over."""
    time = delivery.call.time
    series = delivery.call.facts.route.series
    series.queued += queued
    time.begin_waiting(delivery.wake)
    try:
        while True:
            delivery.check_wanted(waits=True)
            delivery.observe_client(now := time.now())
            if (deadline := look(now)) is None:
                return
            _read_on(delivery)
            await delivery.waker.wait(deadline)
    finally:
        time.end_waiting(delivery.wake)
        series.queued -= queued


def hold_until(delivery: Delivery, end: float, *, queued: bool = False) -> Awaitable[None]:
    return hold(delivery, lambda now: end if now < end else None, queued=queued)


async def linger(delivery: Delivery, seconds: float) -> None:
    """For a moment that is too short to count as a wait."""
    time = delivery.call.time
    end = time.now() + seconds
    while time.now() < end:
        await delivery.waker.wait(end)
        _read_on(delivery)


def _read_on(delivery: Delivery) -> None:
    """Else the bodies of all the calls that wait would pile up in their connections' buffers."""
    if delivery.upload is not None and delivery.upload.absorb():
        delivery.call.time.heard_at = delivery.call.time.now()


async def attend(
    delivery: Delivery,
    work: Awaitable[Result],
    late: Callable[[], Failure],
    deadline: float = inf,
    *,
    reads_on: bool = False,
) -> Result:
    """Awaits a step before sending, such as connecting. It is cancelled at the deadline, or at `timeouts.total`."""
    task = asyncio.ensure_future(work)
    time = delivery.call.time
    deadline = min(deadline, delivery.total_ends)
    task.add_done_callback(delivery.waker.wake)
    try:
        while not task.done():
            delivery.check_wanted()
            if time.now() >= deadline:
                raise late()
            await delivery.waker.wait(min(deadline, time.stop_by))
            if reads_on:
                _read_on(delivery)
        return task.result()
    finally:
        if not task.cancel() and not task.cancelled():
            task.exception()  # or the loop reports it as never retrieved


def invite_body(delivery: Delivery) -> None:
    upload = delivery.upload
    client = delivery.call.client
    if upload is not None and upload.awaits_continue and client is not None:
        upload.awaits_continue = False
        client.give_interim(100, "Continue", "")


async def read_body(delivery: Delivery, *, most: float = inf, patience: float = inf) -> None:
    """Reads the request's body before anything is sent, up to `most` bytes or a silence of `patience` seconds."""
    upload = delivery.upload
    time = delivery.call.time
    timeouts = delivery.policy.timeouts
    if upload is None or upload.is_full or delivery.request.length > most:
        return
    invite_body(delivery)
    while not upload.is_full and upload.size <= most and (now := time.now()) < time.heard_at + patience:
        deadline, name, seconds = min(
            (time.heard_at + timeouts.idle, "idle", timeouts.idle),
            (delivery.total_ends, "total", timeouts.total),
        )
        if now >= deadline:
            raise Failure("client_timeout", timeout=(name, seconds))
        delivery.check_wanted(waits=True)
        await delivery.waker.wait(min(deadline, time.heard_at + patience))
        if upload.absorb():
            time.heard_at = time.now()
