"""One client's write, as the journal is told of it: notes it before it is sent, and records how it ended."""

import asyncio
from functools import partial
from math import inf

from proxy.clock import Clock
from proxy.failure import KINDS, Failure
from proxy.message import Data, Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.send import read_more
from proxy.policy.progress import DOUBTFUL, Progress
from proxy.writes.books import Books
from proxy.writes.endings import Ending, event_of
from proxy.writes.entry import ANSWERS_FOR, IS_FOLLOWED, RESUMED_FOR, Entry, Standing, new_job_id, shown_destination
from proxy.writes.guard import DEPARTURE_SHOWS_IN, Guard
from proxy.writes.identify import Identified, evidence_for
from proxy.writes.identity import Identity, has_same_sender
from proxy.writes.journal import steps
from proxy.writes.journal.journal import log_entry
from proxy.writes.journal.notes import Note, entry_of_note
from proxy.writes.lookups.lookups import Lookup
from proxy.writes.payloads import LONGEST_REPLY, can_be_kept, pack_reply
from proxy.writes.proof import Evidence, Proof
from proxy.writes.resemblance import Resemblance
from proxy.writes.states import OPEN, Event, State

_LEFT_IN_A_STALL = (
    "Its client closed while the proxy stood still, so it was not sent. That client may have sent it again, "
    "so check the API before you do."
)
_TOKEN_REFUSED = "The API refused the proxy's token, and no resend followed. With an outbox, it would be a job."


class Write:
    # Most never have these set, and so spend no time on them.
    was_preempted = False  # another write took its reference, or a job got ahead of it, while it waited
    is_overtaken = False
    has_lost_its_operation = False  # so its client gets an error in place of the API's 202
    is_still_followed = False  # its client gets only the reply that named an operation
    lookup: Lookup | None = None  # of its own doubt
    _identified: Identified | None = None
    _resemblance: Resemblance | None = None
    _reply: Reply | None = None  # a copy from before any rewriting, which grows as the reply flows
    _first_reply: Reply | None = None  # that named its operation
    _is_stored = False  # so other processes can find it
    _was_left_unseen = False  # by its client, before they could

    def __init__(self, delivery: Delivery, books: Books) -> None:
        self.delivery = delivery
        self._books = books
        self.call = delivery.call  # its client's, which a job outlives
        self.id = books.journal.new_id() if delivery.policy.outbox is None else new_job_id()
        self.is_noted = False
        self.was_sent = False
        self.guard: Guard | None = None  # set if it has a row from the start, by which other writes find it
        self.entry: Entry | None = None  # as this process last wrote it, once it has a row
        self.evidence: Evidence | None = None
        self.answer_of: Entry | None = None  # the entry whose answer its client gets, in place of the API's
        self._note: Note | None = None
        self._slot: int | None = None
        self._outcome: Outcome | None = None
        self._has_ended = False
        self._is_plain = False  # it went at once, the API has answered, and no other write has to find it
        self.call.time.on_left = self._note_departure

    @property
    def clock(self) -> Clock:
        return self._books.clock

    @property
    def identified(self) -> Identified:
        """Most writes have no use for these hashes."""
        if self._identified is None:
            self._identified = self._books.identifier.of(self.delivery)
        return self._identified

    @property
    def identity(self) -> Identity:
        return self.identified.identity

    @property
    def is_named(self) -> bool:
        """By an idempotency key or a reference."""
        return self.guard is not None and self.guard.is_named

    @property
    def may_be_meant_twice(self) -> bool:
        """Whether only its client knows if it is a resend, or a second write that looks the same."""
        guard = self.guard
        return guard is None or not (guard.is_named or guard.dedupe or guard.is_repeatable)

    @property
    def is_in_doubt(self) -> bool:
        return self.delivery.retries is not None and self.delivery.retries.in_doubt

    @property
    def proof(self) -> Proof:
        evidence = self.evidence or evidence_for(self.delivery)
        retries = self.delivery.retries
        if self.evidence is None and retries is not None and retries.latest is not None:
            evidence.add(*retries.latest)
        return evidence.judgement(self._reply).proof

    @property
    def was_delayed(self) -> bool:
        """By the proxy, which therefore answers for what its client does next."""
        return not self.call.time.is_prompt or self.call.time.met_a_stall()

    def record_as(self, guard: Guard) -> None:
        self.guard = guard
        self._identified = guard.identified
        self.call.record.reference = guard.identified.reference
        self.resume_from(None)

    def resume_from(self, original: Entry | None) -> None:
        """Before its attempts. A resend starts from what is known of the earlier write."""
        self.evidence = evidence_for(self.delivery, Proof.NOT_SAVED if original is None else original.proof)

    def new_evidence(self) -> Evidence:
        return evidence_for(self.delivery)

    def begin_operation(self, first: Reply) -> None:
        """This reply has named one. With it, a copy can take up the polling should this process die."""
        journal = self._books.journal
        self._first_reply = first
        if self._wants_no_answer():
            return
        entry = self.as_entry()
        until = self._books.clock.epoch() + RESUMED_FOR
        journal.keep(
            steps.note_operation(entry, journal.sealed_reply(entry, pack_reply(first)), until), is_awaited=True
        )

    def end_as_followed(self) -> "tuple[Entry, asyncio.Future[None]]":
        """Its client waits no longer for its operation."""
        first = self._first_reply
        assert first is not None
        journal = self._books.journal
        now = self._books.clock.epoch()
        self._has_ended = self.is_still_followed = True
        self._outcome = first
        changes = {"status": first.status, "note": IS_FOLLOWED, "guarded_until": now + RESUMED_FOR}
        is_told = self._wants_no_answer()
        entry = self.entry = self.as_entry().after(Event.ACCEPTED, now, client_at=None, is_told=is_told, **changes)
        assert entry is not None
        step = steps.begin_following(entry, journal.sealed_reply(entry, pack_reply(first)))
        return entry, journal.keep(step, is_awaited=True, on_stored=self._erase_note)

    def as_unknown(self) -> Failure:
        """For one whose lookup has settled nothing in time."""
        cause = self._outcome
        if not isinstance(cause, Failure):
            cause = Failure("outcome_unknown", detail="no lookup settled it")
        if self.lookup is not None and self.lookup.why is not None:
            cause.message = f"{KINDS['outcome_unknown'].message} {self.lookup.why}"
        return cause

    def begin_anew(self) -> None:
        """A lookup has proved that no attempt so far was saved. The next one gets an entry of its own."""
        assert self.guard is not None
        self._books.under_way.leave(self)
        self.id = self._books.journal.new_id() if self.delivery.policy.outbox is None else new_job_id()
        self.guard.original = self.delivery.doubt_until = self.delivery.retries = None
        self.guard.replaces_missing = True
        self.entry = self.lookup = self._note = None
        self.is_noted = self.was_sent = self._has_ended = False
        self.evidence = evidence_for(self.delivery)

    # What the attempt loop calls.

    async def note(self) -> None:
        self.is_noted = True
        books = self._books
        upload = self.delivery.upload
        identity = None if self.guard is None else self.identity
        self._note = note = books.identifier.note_of(self.delivery, self.id, books.clock.epoch(), identity)
        if upload is not None and not upload.source.done:
            upload.observers.append(self._note_whole_body)
        if self.guard is None:
            self._slot = None if books.journal.notes is None else books.journal.notes.add(note)
            books.under_way.enter(self)
            if self._slot is None:
                await books.wait_briefly(self.delivery, self.store_note(is_awaited=True))
        else:
            await self._claim(self.guard)
        if self.call.link.ended:
            self._note_departure()

    def sending(self, now: float) -> None:
        if not self.call.time.is_prompt:
            self._books.under_way.delayed.add(self.id)
        if not self.was_sent and (self.delivery.idempotency.replaces or self.guard is not None):
            self._books.under_way.overtake_older(self)
        self.was_sent = True

    def attempted(self, attempt: Attempt) -> None:
        if self.evidence is not None and attempt.outcome is not None:
            self.evidence.add(attempt.outcome, attempt.verdict)
        if not self.was_sent and self.delivery.idempotency.by_method:
            self._books.under_way.await_newer(self)

    def flowing(self, data: Data, reply: Reply) -> None:
        if (copy := self._reply) is not None and len(copy.body) <= LONGEST_REPLY:
            copy.body += data
            copy.whole = reply.whole

    def answered(self, was_taken: bool) -> None:
        if self._is_plain and was_taken and self.entry is None and not self.delivery.idempotency.keyed:
            self._has_ended = True
            self._erase_note()
        elif (other := self.answer_of) is not None:
            self._record_answer_of(other, was_taken)
        if not self._has_ended:
            self._end(was_taken)
        self.call.time.on_left = None
        self._books.under_way.leave(self)
        if self.entry is not None or self.answer_of is not None:
            self._report()

    def end(self) -> None:
        if self.call.time.on_left is not None:  # the proxy itself failed within the answer
            self._outcome = Failure("internal_error").as_unknown() if self.was_sent else None
            self.answered(was_taken=False)

    # What the handler calls.

    def has_more_to_settle(self, outcome: Outcome) -> bool:
        """Takes the outcome in. Most writes need no more than that before their answer."""
        self._outcome = outcome
        if not self.was_sent or self._has_ended or self.answer_of is not None:
            return False
        self.call.facts.route.write_latency.first_sent_at = None
        retries = self.delivery.retries
        time = self.call.time
        is_plain_answer = isinstance(outcome, Reply) and retries is not None and retries.progress not in DOUBTFUL
        self._is_plain = is_plain_answer and self.guard is None and time.is_prompt and not time.met_a_stall()
        return not self._is_plain

    async def settle(self, outcome: Outcome) -> None:
        """Before the answer: whoever is told that the outcome is unknown finds it in the journal."""
        attempt = self.delivery.attempt
        if self.is_in_doubt or _is_unknown(outcome):
            await self.record_doubt(outcome)
        elif isinstance(outcome, Reply):
            if self.call.link.ended and attempt is not None and attempt.outcome is outcome:
                await read_more(self.delivery, attempt, LONGEST_REPLY)
            self._reply = outcome.copy()
            self._reply.body = outcome.body if outcome.whole else bytearray(outcome.body)

    async def record_doubt(self, outcome: Outcome) -> None:
        self._outcome = outcome
        if (storing := self._end(was_taken=True, is_awaited=True)) is not None:
            await self._books.wait_briefly(self.delivery, storing)

    def became(self, job: Entry) -> None:
        self.entry = self.answer_of = job
        self._has_ended = self._is_stored = True
        self._erase_note()

    def abandon(self) -> None:
        """Its client goes without an answer, and may send it again. It may be a job in a slow commit."""
        journal = self._books.journal
        resend_waits_until = inf
        if journal.overview.has_peers:
            self._was_left_unseen = not self._is_stored
            resend_waits_until = -inf if self._was_left_unseen else self.clock.epoch() + DEPARTURE_SHOWS_IN
        journal.keep(steps.abandon(self.id, resend_waits_until))

    def report_listing(self, listing: "asyncio.Future[Entry | None]") -> None:
        """Once a step has ended that may have listed it as unsent."""
        if (entry := listing.result()) is not None:
            self._books.under_way.left_open(entry)
            log_entry(entry)

    def store_note(self, *, is_awaited: bool = False) -> "asyncio.Future[None]":
        """As a row, which the status and other processes see."""
        self.entry = self.as_entry()
        return self._books.journal.keep(steps.update_under_way(self.entry), is_awaited=is_awaited)

    def as_entry(self) -> Entry:
        """With all that is known of it by now. It is `under_way` once it is noted."""
        journal = self._books.journal
        upload = self.delivery.upload
        entry = self.entry or entry_of_note(self._note or self._as_note(self._books.clock.epoch()), journal.process)
        if not self.is_noted and self.entry is None:
            entry = entry._replace(state=State.NEW, proof=Proof.NOT_SAVED, owner=None, sends=0)
        is_new = self.entry is None or (self._note is not None and self.entry.id == self._note[0])
        client_at = journal.process if is_new and not self.call.link.ended else None
        entry = entry._replace(client_at=client_at, scope=journal.scope, guarded_until=self._guarded_until(entry))
        if upload is not None and is_new:
            entry = entry._replace(body_sha256=upload.sha256(), body_bytes=upload.size)
        if self._was_left_unseen:
            entry = entry._replace(may_be_told=True)
        if self.is_overtaken:
            entry = entry._replace(standing=Standing.OVERTAKEN)
        if self.guard is None and not (entry.guarded_until or entry.idempotency_key):
            return entry
        return entry._replace(
            identity=self.identity,
            position=entry.position or (self.guard.position if self.guard else journal.next_position()),
            destination=shown_destination(self.call.facts.route.real_base),
            account=self.identified.account.name,
            key_id=journal.keys.hashers[-1].id,
            once=self.guard.once if self.guard else None,
        )

    def _as_note(self, time: float) -> Note:
        return self._books.identifier.note_of(self.delivery, self.id, time, self.identity if self.guard else None)

    async def _claim(self, guard: Guard) -> None:
        books = self._books
        original = guard.original
        self.is_noted = False
        entry = self.as_entry()
        new = guard.as_new_write()
        step = steps.claim(entry, new, guard.known, original and original.id)
        # From here on it may have its row, whatever the store says.
        self.entry = steps.in_place_of(original, entry).after(Event.SEND, entry.time, owner=books.journal.process)
        assert self.entry is not None and self._note is not None
        self.is_noted = True
        if guard.needs_the_disk:
            claiming = books.journal.run(step)
            await books.wait_for_the_disk(self.delivery, claiming)
            self._note_stored()
        else:
            self._slot = self._add_note() if original is None else None
            # A DELETE is awaited, or another process might still answer that its record is there.
            is_a_shared_delete = entry.method == "DELETE" and books.journal.overview.has_peers
            is_awaited = guard.stops_copies or self._slot is None or is_a_shared_delete
            claiming = books.journal.keep(step, is_awaited=is_awaited, on_stored=self._note_stored)
            if is_awaited:
                await books.wait_briefly(self.delivery, claiming, peers_rely_on_it=new.joins_its_job)
        if claiming.done():
            self.entry = claiming.result()
        if self.entry is None:
            books.journal.keep(steps.drop_unclaimed(self.id))
            self._erase_note()
            self._note = None
            self.is_noted = False
            self.was_preempted = True
            raise Failure("cancelled")
        self.id = self.entry.id
        books.under_way.enter(self)

    def _note_whole_body(self, _: object) -> None:
        upload = self.delivery.upload
        if self._note is None or self._has_ended or upload is None or not upload.source.done:
            return
        if self.guard is None:
            self._identified = None
        self._note = self._as_note(self._note[1])
        if self._slot is not None and (slot := self._add_note()) is not None:
            self._erase_note()
            self._slot = slot
        if self.entry is not None:
            self.store_note()

    def _note_departure(self) -> None:
        """Its resend may be on its way, also to another process."""
        if self.is_noted and not self._has_ended and (self.guard is not None or self._is_owed_a_guard()):
            self.store_note(is_awaited=True)
            if self._first_reply is not None and self._wants_no_answer():  # the 202 was quicker than its close
                self._books.journal.keep(steps.note_operation(self.as_entry(), None, 0))
        if self.delivery.policy.outbox is not None and self._may_be_resent():
            self.abandon()

    def _note_stored(self) -> None:
        self._is_stored = True

    def _wants_no_answer(self) -> bool:
        """Its client closed at once, so no copy is its resend."""
        return self.call.link.ended and not self.call.time.gave_up

    def _may_be_resent(self) -> bool:
        """A client that closes at once wants no answer, so without `dedupe` its next write is a new one."""
        return self.call.time.gave_up or bool(self.call.link.ended and self.guard and self.guard.dedupe)

    def _is_owed_a_guard(self) -> bool:
        """Whether its client may give up on it because of the proxy, and then send it again."""
        outcome = self._outcome
        total = self.call.facts.route.policy.timeouts.total
        was_cut_off = isinstance(outcome, Failure) and outcome.timeout == ("total", total)
        lacks_end_of_result = self._first_reply is not None and self._reply is not None and not self._reply.whole
        was_cut_off |= lacks_end_of_result and not self._wants_no_answer()
        is_on_hold = self.was_delayed or self.delivery.policy.outbox is not None
        return is_on_hold and (self.call.time.gave_up or was_cut_off or self.has_lost_its_operation)

    def _guarded_until(self, entry: Entry) -> float:
        by_window = entry.time + self.guard.window if self.guard and self.guard.window else 0
        if not self._is_owed_a_guard():
            return max(by_window, entry.guarded_until)
        seconds = ANSWERS_FOR if self._outcome is not None else 2 * ANSWERS_FOR  # its attempt may take as long again
        books = self._books
        books.under_way.watch(self.call.facts, seconds)
        self._resemblance = self._resemblance or books.identifier.resemblance_of(self.delivery, self.identified.sent)
        if self._resemblance is not None and self.identity.copy is not None:
            books.under_way.expect_resend(self._resemblance, self.identity.copy, seconds)
        return max(by_window, books.clock.epoch() + seconds)

    def _end(self, was_taken: bool, *, is_awaited: bool = False) -> "asyncio.Future[Entry | None] | None":
        self._has_ended = True
        books = self._books
        retries = self.delivery.retries
        outcome = self._outcome
        may_be_a_job = self.answer_of is not None  # then the doubt is about the store, and not about the API
        is_doubted = self.is_in_doubt or (self.was_sent and _is_unknown(outcome) and not may_be_a_job)
        is_plain_success = self.guard is None and self.entry is None and was_taken and not is_doubted
        if self.delivery.idempotency.keyed and was_taken and retries is not None and retries.progress is Progress.SAVED:
            books.under_way.succeeded_with_a_key(self)
        ending = None if is_plain_success else self._ending(was_taken, is_doubted)
        if ending is None or (event := event_of(ending)) is None:
            self._erase_note()
            return None
        entry = self.as_entry()
        status = retries.status if retries else None
        changes = {
            "proof": ending.proof,
            "status": status,
            "error": self._error(),
            "note": self._why(ending),
            "is_told": was_taken and event is not Event.DOUBTED,
        }
        self.entry = entry.after(event, books.clock.epoch(), owner=None, client_at=None, **changes)
        search = self.identified.search if self.guard and ending.proof is Proof.SAVED else None
        control = search.as_control(status) if search else None
        step = steps.finish(entry, event, changes, self._kept_reply(entry, event, ending), control)
        # Until an operation's end is stored, a kill would leave its client's next write to be taken for a resend.
        is_urgent = is_awaited or event is Event.REPLY_MISSED or self._first_reply is not None
        finishing = books.journal.keep(step, is_awaited=is_urgent, on_stored=self._erase_note)
        if event is Event.FAILED:  # it leaves no entry if another write has taken its place
            finishing.add_done_callback(partial(books.under_way.recount, entry.id))
        return finishing

    def _ending(self, was_taken: bool, is_doubted: bool) -> Ending:
        guard = self.guard
        retries = self.delivery.retries
        outcome = self._outcome
        proof = self.proof
        took_effect = self.was_sent and retries is not None and retries.progress is not Progress.UNSENT
        has_met_its_copy = guard is not None and bool(guard.waited_for or self.was_preempted)
        is_a_resend = has_met_its_copy and self.call.time.gave_up and not self.may_be_meant_twice
        is_unheard = self.delivery.is_fire_and_forget and not (self.delivery.was_tried or was_taken or is_a_resend)
        return Ending(
            proof=Proof.UNKNOWN if is_doubted and proof is Proof.NOT_SAVED else proof,
            is_recorded=self.entry is not None or self.call.record.reference is not None,
            is_doubted=is_doubted and (self.was_sent or self.entry is not None),
            is_reply_missed=took_effect and isinstance(outcome, Reply) and not was_taken,
            is_under_once=guard is not None and guard.once is not None,
            must_not_vanish=not took_effect and (is_unheard or (guard is not None and guard.replaces_missing)),
        )

    def _why(self, ending: Ending) -> str | None:
        if ending.must_not_vanish and self.call.time.closed_at_once and self.call.time.gave_up:
            return _LEFT_IN_A_STALL
        if ending.must_not_vanish and self.delivery.retries is not None and self.delivery.retries.refused_tokens:
            return _TOKEN_REFUSED
        return self.evidence.judgement(self._reply).why if self.evidence else None

    def _error(self) -> str | None:
        if isinstance(self._outcome, Failure):
            return self._outcome.code
        judged = self.call.record.judged
        return judged[1] if judged and judged[0] is self._outcome and judged[1] in ("throttled", "temporary") else None

    def _kept_reply(self, entry: Entry, event: Event, ending: Ending) -> bytes | None:
        is_for_copies = event is Event.REPLY_MISSED and entry.guarded_until > 0
        is_wanted = ending.proof is Proof.SAVED if ending.is_under_once else is_for_copies
        if not is_wanted or self._reply is None:
            return None
        # In place of an operation's long result, a copy gets the first reply, and so fetches the result again.
        kept = self._reply if can_be_kept(self._reply) else self._first_reply
        return None if kept is None else self._books.journal.sealed_reply(entry, pack_reply(kept))

    def _record_answer_of(self, other: Entry, was_taken: bool) -> None:
        """For a client that was given that entry's answer, be it another write's or its own job's."""
        is_its_own = other.id == self.id
        is_its_own_job = is_its_own and other.job is not None
        is_told = (was_taken and self._tells_of(other)) or (is_its_own_job and not self._may_be_resent())
        if self.guard is not None and other.identity.copy in self.guard.near_copies:
            step = steps.answered_by_resemblance(other, self.as_entry(), was_taken=is_told)
        else:
            if not is_its_own and self.may_be_meant_twice:
                self._list_unless_a_resend(other, is_told)
                # Or a client that never waits would have all its writes of that day join the job.
                is_told |= other.job is not None and not self._may_be_resent()
            step = steps.answered(other, was_taken=is_told, is_a_duplicate=not is_its_own)
        # At once, or another process would take this client's next write for the resend too.
        self._books.journal.keep(step, is_awaited=not (other.is_told or is_its_own_job))
        self._has_ended |= not is_its_own

    def _list_unless_a_resend(self, other: Entry, is_told: bool) -> None:
        """A client that closes at once may never have waited for the other's answer, and so have missed none."""
        if self.call.time.closed_at_once:
            step = steps.list_as_unsent(self.as_entry(), other)
        elif is_told and other.job is None:  # for a job, that was settled as it joined
            step = steps.list_unless_first(self.as_entry(), other)
        else:
            return
        self._books.journal.keep(step).add_done_callback(self.report_listing)

    def _tells_of(self, other: Entry) -> bool:
        """Whether its answer says how that write has ended. Under `once`, `duplicate` tells its sender enough."""
        if not isinstance(self._outcome, Failure):
            return self._outcome is not None and not self.is_still_followed
        is_another_program = self.call.facts.client_name and other.identity.client != self.identity.client
        is_its_sender = has_same_sender(self.identity, other.identity) and not is_another_program
        return self._outcome.code == "duplicate" and bool(other.once) and other.job is None and is_its_sender

    def _report(self) -> None:
        books = self._books
        entry = self.lookup.entry if self.lookup else self.entry
        if (answer := self.answer_of or entry) is not None:
            books.under_way.answered(answer, is_a_duplicate=answer.id != self.id)
        if (own := self.entry) is not None and (own.job is not None or own.state is State.FOLLOWED):
            books.under_way.left_open(own)
        elif entry is not None and entry.state in OPEN:
            self.call.record.journal_entry = entry.id
            books.under_way.left_open(entry)
            log_entry(entry)
            if entry.state is State.UNKNOWN and self.lookup is None and self.guard and self.identified.search:
                books.lookups.start(entry, self.identified.search)
        elif entry is not None and self.guard is not None and self.guard.original is not None:
            log_entry(entry)
        elif self.answer_of is not None:
            books.under_way.left_open(self.answer_of)

    def _add_note(self) -> int | None:
        notes = self._books.journal.notes
        return None if notes is None or self._note is None else notes.add(self._note)

    def _erase_note(self) -> None:
        if self._slot is not None and (notes := self._books.journal.notes) is not None:
            notes.erase(self._slot)
        self._slot = None


def _is_unknown(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Failure) and outcome.code == "outcome_unknown"
