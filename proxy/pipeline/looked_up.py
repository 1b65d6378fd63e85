"""A write on a route that has a lookup: its doubt, and its original's, is put to the API."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.dedupe import Original
from proxy.pipeline.duplicates import Duplicates
from proxy.pipeline.inquiries import GOES_ON_FOR, Inquiries, Running
from proxy.pipeline.lookups import Finding, Inquiry, inquiry_of
from proxy.pipeline.waits import hold
from proxy.pipeline.writes import Write
from proxy.policy.write_state import State
from proxy.store.entries import FOUND_BY_LOOKUP, MISSING, REPLY_MISSED, SAVED, UNKNOWN, Entry
from proxy.store.journal import Journal

_MOST_PROOFS = 10  # for one call, should `lookup.after` be tiny and the API lose every write


class LookedUpWrite(Write):
    __slots__ = ("inquiry", "_inquiries", "_release", "_running", "_proofs", "_found")

    def __init__(
        self,
        call: Call,
        journal: Journal,
        duplicates: Duplicates,
        errors: Counter[str],
        inquiries: Inquiries,
        release: Callable[[Call, Attempt], None],
    ) -> None:
        super().__init__(call, journal, duplicates, errors)
        self._inquiries, self._release = inquiries, release
        self.inquiry: Inquiry | None = None
        self._running: Running | None = None
        self._proofs = 0
        self._found: Entry | None = None  # the entry that closes once the client takes the record

    def sending(self, now: float) -> None:
        super().sending(now)
        self._end_inquiry()

    def stored(self, *, overtakes: bool) -> None:
        super().stored(overtakes=overtakes)
        self._end_inquiry()

    async def settle_doubt(self, outcome: Reply | Failure) -> Reply | Failure | None:
        call, retries = self.call, self._retries
        if retries is None or call.withdrawn:  # the outbox has it
            return outcome
        if self.inquiry is None or self._note is None or self._tracked.overtaken:
            return outcome
        if call.attempt is not None:
            self._release(call, call.attempt)
        finding = await self._await_finding(self._note.id)
        if finding is Finding.FOUND and self._running is not None:
            retries.state, self._found, call.failure = State.SAVED, self._note, None
            return self._running.inquiry.reply()
        may_send = call.can_resend() and call.now() <= call.send_window(call.now()).closes
        if finding is Finding.MISSING and may_send and self._proofs < _MOST_PROOFS and self._spend_proof():
            retries.start_over()
            return None
        return outcome if isinstance(outcome, Failure) else Failure("outcome_unknown", detail="no lookup settled it")

    async def close(self) -> None:
        await super().close()
        if self.inquiry is not None and self._retries is not None and self._retries.state is State.SAVED:
            self._inquiries.lookups.saved(self.inquiry)
        if self._running is not None and self.entry is not None:
            self._inquiries.record_late(self._running)

    def _take_reference(self, reference: str | None) -> None:
        """A reference is never used twice here, so an identical write is a duplicate for as long as its lookup runs."""
        super()._take_reference(reference)
        if (inquiry := inquiry_of(self.call, self.who)) is not None:
            self.inquiry, self._window = inquiry, self._window or (inquiry.settings.after or 0) + GOES_ON_FOR

    async def _meet(self, original: Original) -> Reply | Failure | None:
        entry, is_twin = original.entry, original.entry.fingerprint == self._fingerprint
        if entry.state == REPLY_MISSED and (entry.status or 0) >= 400:
            return await super()._meet(original) if self.call.policy.idempotency.dedupe else None
        is_answered = original.reply is not None or entry.state == MISSING
        if self.inquiry is None or not is_twin or is_answered or (entry.state != SAVED and self._may_repeat(entry)):
            return await super()._meet(original)
        finding = await self._await_finding(entry.id)
        if finding is Finding.FOUND and self._running is not None:
            self._original, self._found = original, entry
            return self._running.inquiry.reply()
        if finding is Finding.MISSING and entry.state == UNKNOWN and self._spend_proof():
            return await self._take_place_of(original, [UNKNOWN, MISSING])
        return original.refusal()

    def _forget(self, entry_id: str) -> None:
        if self._found is None:
            super()._forget(entry_id)
        else:  # without its fingerprint, since its client knows now
            self._close_as_saved(self._found._replace(note=FOUND_BY_LOOKUP, fingerprint=None))

    async def _await_finding(self, entry_id: str) -> Finding | None:
        """For as long as the write may wait."""
        call = self.call
        assert self.inquiry is not None
        running = self._running = self._inquiries.join(self.inquiry.anew(call.now()), entry_id)

        def look(now: float) -> float | None:
            closes = call.send_window(now).closes
            return closes if running.finding is None and now < closes else None

        running.waiters.add(call.wake)
        try:
            with suppress(Failure):  # the client has left, or the proxy stops
                await hold(call, look)
        finally:
            running.waiters.discard(call.wake)
        return running.finding

    def _spend_proof(self) -> bool:
        assert self._running is not None
        is_fresh, self._running.proof_is_spent = not self._running.proof_is_spent, True
        self._proofs += 1
        return is_fresh

    def _end_inquiry(self) -> None:
        self._running = None
        if self.inquiry is not None:
            self._inquiries.end((self.inquiry.control_key, self.inquiry.reference))
