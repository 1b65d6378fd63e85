"""Acts on what the journal says of the earlier writes: waits for them, looks them up, or answers in their place."""

from contextlib import suppress
from math import inf

from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.waits import attend, hold
from proxy.store.database import StoreError
from proxy.writes.duplicates import Action, Decision, decide
from proxy.writes.entry import Entry
from proxy.writes.guard import Guard
from proxy.writes.identity import has_same_sender, is_namesake
from proxy.writes.jobs import answers
from proxy.writes.journal import queries, steps
from proxy.writes.journal.journal import Journal
from proxy.writes.lookups.lookups import Lookup, Lookups
from proxy.writes.payloads import unpack_reply
from proxy.writes.proof import Proof
from proxy.writes.states import State
from proxy.writes.under_way import UnderWay
from proxy.writes.write import Write

_POLL = 0.05
_CLOCKS_DIFFER_BY = 300.0  # at most, between the process that sent a write and one that looks it up later


class EarlierWrites:
    def __init__(self, journal: Journal, under_way: UnderWay, lookups: Lookups) -> None:
        self._journal = journal
        self._under_way = under_way
        self._lookups = lookups

    async def decide(self, write: Write, guard: Guard, deadline: float = inf) -> Decision:
        """Never `wait` or `look_up`: it does those itself. Raises StoreError if the journal cannot tell."""
        looked_up: set[tuple[str, int]] = set()
        while True:
            decision = await self._ask(write, guard, deadline)
            action, earlier = decision
            if earlier is None or action not in (Action.WAIT, Action.LOOK_UP):
                return decision
            guard.waited_for |= {earlier.id}
            deadline = inf
            if write.call.time.gave_up:  # else it would be sent once another copy has taken the earlier one's reply
                raise Failure("cancelled")
            if action is Action.WAIT:
                await self._wait_for_end(write.delivery, earlier)
            elif (earlier.id, earlier.sends) in looked_up:
                return Decision(Action.UNKNOWN, earlier)
            else:
                looked_up.add((earlier.id, earlier.sends))
                if (lookup := self._lookup_of(earlier, guard)) is not None:
                    await wait_for_lookup(write.delivery, lookup)

    async def answer(self, write: Write, decision: Decision) -> Outcome:
        """For a write that is not sent."""
        action, earlier = decision
        assert earlier is not None
        record = write.call.record
        may_be_another_write = write.may_be_meant_twice or (earlier.may_be_told and not write.is_named)
        if action is Action.JOIN and may_be_another_write:
            await self._record_joining(write, earlier)
        write.answer_of = earlier
        is_replayed = action is Action.REPLAY or (action is Action.JOIN and earlier.state is State.DELIVERED)
        reply = await self._kept_reply(earlier) if is_replayed else None
        if earlier.job is not None and (action is Action.JOIN or reply is not None):
            record.log_fields = {"job": earlier.short_id, "resend": True}
            return reply or answers.accepted(earlier, write.delivery.policy.outbox)
        record.log_fields = {"duplicate": "refused" if reply is None else "replayed"}
        is_known = action is Action.DUPLICATE or (action is Action.REPLAY and earlier.once is not None)
        return reply or (duplicate_of(earlier) if is_known else _unknown(earlier))

    def look_up_jobs_ahead(self, guard: Guard) -> None:
        """An `unknown` job's own credentials may have expired."""
        for entry in guard.known or ():
            if entry.state is State.JOB_UNKNOWN and is_namesake(guard.identified.identity, entry.identity):
                self._lookup_of(entry, guard)

    async def _ask(self, write: Write, guard: Guard, deadline: float) -> Decision:
        journal = self._journal
        identity = guard.identified.identity
        failure = None
        new = guard.as_new_write()
        query = queries.for_new_write(new, write.id, is_sent=False)
        finding = journal.find(query, queries.bearing_on(identity, new.queue))
        try:
            stored = await attend(write.delivery, finding, lambda: Failure("journal_failed"), deadline, reads_on=True)
        except StoreError as error:
            stored = []
            failure = error
        except Failure as refusal:
            if refusal.code != "journal_failed":
                raise
            stored = []
            failure = StoreError("it did not answer in time")
        # A job counts only once it is stored, so none is among the changes that the store has yet to take.
        guard.known = list(map(self._under_way.as_it_stands, journal.with_unsaved(stored, identity)))
        guard.position = max([guard.position, *(one.position + 1 for one in guard.known)])
        decision = decide(guard.as_new_write(), guard.known)
        may_be_outdated = decision.action is Action.REPLAY and guard.once is not None  # by another process's DELETE
        if failure is not None and (decision.action is Action.SEND or may_be_outdated):
            raise failure
        return decision

    async def _wait_for_end(self, delivery: Delivery, earlier: Entry) -> None:
        """This wait stands in for an attempt, so it spends none of the call's time to wait."""
        time = delivery.call.time
        total = delivery.policy.timeouts.total
        time.is_prompt = False
        is_ours = self._under_way.follow(earlier.id, delivery.wake)
        end = inf if is_ours else time.now() + _POLL
        try:
            while self._under_way.has(earlier.id) if is_ours else time.now() < end:
                delivery.check_wanted()
                if time.now() >= delivery.total_ends:
                    raise Failure("upstream_timeout", timeout=("total", total))
                await delivery.waker.wait(min(end, delivery.total_ends, time.stop_by))
        except Failure as failure:
            raise (failure if failure.code == "cancelled" else failure.as_unknown()) from None

    def _lookup_of(self, earlier: Entry, guard: Guard) -> Lookup | None:
        """Another client's credentials may be another account's, where the write would not show."""
        search = guard.identified.search
        if search is None or not has_same_sender(guard.identified.identity, earlier.identity):
            return self._lookups.running.get(earlier.id)
        age = self._journal.clock.epoch() - earlier.changed_at - _CLOCKS_DIFFER_BY if earlier.changed_at else 0
        return self._lookups.start(earlier, search.for_the_write_of(earlier), max(age, 0))

    async def _record_joining(self, write: Write, job: Entry) -> None:
        """Before it is answered, since it may be a write of its own, which nobody is going to send again."""
        listing = self._journal.run(steps.join(write.as_entry(), job))
        try:
            await attend(write.delivery, listing, lambda: Failure("outbox_failed", retry_after=5))
        except StoreError as error:
            raise Failure("outbox_failed", detail=str(error), retry_after=5) from None
        if listing.result() is not None:
            write.call.record.journal_entry = write.id
        write.report_listing(listing)

    async def _kept_reply(self, earlier: Entry) -> Reply | None:
        with suppress(StoreError):
            if (kept := await self._journal.reply_of(earlier)) is not None:
                reply = unpack_reply(kept)
                reply.set("Outrigger-Replayed", "true")
                if earlier.job is not None:
                    reply.set("Outrigger-Job", earlier.id)
                return reply
        return None


async def wait_for_lookup(delivery: Delivery, lookup: Lookup) -> None:
    """For as long as the write may wait."""

    def look(now: float) -> float | None:
        closes = delivery.send_window(now).closes
        return closes if not lookup.has_ended and now < closes else None

    lookup.waiters.add(delivery.wake)
    try:
        with suppress(Failure):  # the client has left, or the proxy stops
            await hold(delivery, look)
    finally:
        lookup.waiters.discard(delivery.wake)


def duplicate_of(earlier: Entry) -> Failure:
    what = "saved" if earlier.proof is Proof.SAVED else "accepted" + " as a job" * (earlier.job is not None)
    show = f"`outrigger journal show {earlier.short_id}`, with the proxy's file, says when"
    return Failure("duplicate", f"A write with this reference was already {what}, so this one was not sent. {show}.")


def _unknown(earlier: Entry) -> Failure:
    resolve = f"run `outrigger journal resolve {earlier.short_id} --saved` or `--not-saved` with the proxy's file"
    if earlier.state is State.SAVED:
        allow = f"run `outrigger journal resolve {earlier.short_id} --not-saved` with the proxy's file"
        return Failure(
            "outcome_unknown", f"A write with this reference was saved, so this one was not sent. To allow it, {allow}."
        )
    is_answered = earlier.state is State.REPLY_MISSED
    what = f"was status {earlier.status}, in a reply that is not held" if is_answered else "is unknown"
    why = f" {earlier.note}" if earlier.note and earlier.closed_at is None else ""
    message = f"The same write was sent before and its outcome {what}, so this one was not sent.{why}"
    return Failure("outcome_unknown", f"{message} Check with the API, then {resolve}.")
