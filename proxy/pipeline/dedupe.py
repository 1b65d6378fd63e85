"""Finds the open write that a new one merely repeats."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.call import Call
from proxy.pipeline.duplicates import Duplicates, Tracked
from proxy.pipeline.waits import attend
from proxy.store.database import StoreError
from proxy.store.entries import REPLY_MISSED, SAVED, UNDER_WAY, Entry
from proxy.store.journal import Journal

_POLL, _DEPARTURE_SHOWS_IN = 0.05, 0.2


class Original(NamedTuple):
    entry: Entry
    tracked: Tracked | None = None

    @property
    def reply(self) -> Reply | None:
        return self.tracked.reply if self.tracked is not None and self.entry.state == REPLY_MISSED else None

    def refusal(self) -> Failure:
        entry = self.entry
        resolve = f"run `outrigger journal resolve {entry.id}` with the proxy's file"
        if entry.state == SAVED:
            message = f"A write with this reference was saved before, so this one was not sent. To allow it, {resolve}."
            return Failure("outcome_unknown", message)
        is_known = entry.state == REPLY_MISSED
        what = f"was status {entry.status}, in a reply that is not held" if is_known else "is unknown"
        message = (
            f"The same write was sent before and its outcome {what}, so this one was not sent. "
            f"Check with the API, then {resolve}."
        )
        return Failure("outcome_unknown", message)


async def original_of(
    call: Call, write: Tracked, as_entry: Entry, window: float | None, duplicates: Duplicates, journal: Journal
) -> Original | None:
    """Waits for an identical write whose client has left. The journal has the last word, as a person may close it."""
    patient_until = call.now() + _DEPARTURE_SHOWS_IN
    while True:
        if (first := duplicates.abandoned(write)) is not None:
            await _end_of(first, call)
            if first.entry is not None and first.reply is not None and not first.overtaken:
                return Original(first.entry, first)
            continue
        if window is not None and (first := duplicates.abandoned_of_reference(write)) is not None:
            await _end_of(first, call)  # it may yet turn out unknown
            continue
        missed = duplicates.missed(write, call.now())
        if missed is None and window is None:
            return None
        since = min(call.around.clock.epoch() - (window or 0), missed.entry.time if missed and missed.entry else inf)
        try:
            entry = await attend(call, journal.duplicate_of(as_entry, since), _unreadable)
        except StoreError as error:
            if missed is None and call.policy.idempotency.dedupe:
                raise _unreadable(str(error)) from None
            entry = missed.entry if missed else None
        if entry is not None and entry.state == UNDER_WAY:  # in another process
            if entry.was_left or call.now() < patient_until:
                await _a_moment(call)
                continue
            entry = None  # its client still waits, so it means two
        if duplicates.abandoned(write) is None and duplicates.missed(write, call.now()) in (missed, None):
            is_held = missed and missed.entry and entry and missed.entry.id == entry.id
            return entry and Original(entry, missed if is_held else None)


async def _end_of(first: Tracked, call: Call) -> None:
    first.followers += (call.wake,)
    await _wait(call, lambda: first.ended, inf)


async def _a_moment(call: Call) -> None:
    end = call.now() + _POLL
    await _wait(call, lambda: call.now() >= end, end)


async def _wait(call: Call, is_over: Callable[[], bool], deadline: float) -> None:
    """This wait stands in for an attempt, so it spends none of the call's time to wait."""
    total, call.is_prompt = call.policy.timeouts.total, False
    try:
        while not is_over():
            call.check_wanted()
            if call.now() >= call.arrived + total:
                raise Failure("upstream_timeout", timeout=("total", total))
            await call.caller.waker.wait(min(deadline, call.arrived + total, call.around.stop_by or inf))
    except Failure as failure:
        raise (failure if failure.code == "cancelled" else failure.as_unknown()) from None


def _unreadable(detail: str = "it did not answer in time") -> Failure:
    return Failure("journal_failed", detail=detail, retry_after=1)
