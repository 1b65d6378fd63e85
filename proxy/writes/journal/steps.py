"""The steps in the life of any write. Each checks the state that it starts from, since others change entries too."""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

from proxy.writes.duplicates import Action, NewWrite, decide
from proxy.writes.entry import ANSWERS_FOR, ANY_ACCOUNT, SUPERSEDED, Entry, Standing
from proxy.writes.identity import (
    Identity,
    differs_only_in_credential,
    has_same_credential,
    has_same_sender,
    is_copy,
    is_for_one_record,
    is_namesake,
)
from proxy.writes.journal import queries
from proxy.writes.journal.rows import Rows, Step
from proxy.writes.proof import Proof
from proxy.writes.states import GOING_ON, IN_DOUBT, OPEN, UNDELIVERED, Event, State

FOUND_BY_LOOKUP = "A lookup found it."
SENT_AGAIN = "It was sent again"
SAVED_BEFORE = "A lookup found its reference, but that may be the record of another write."
OWNER_IS_SILENT = "A lookup did not find it, but the instance that was sending it may only be frozen."
_TAKEN_FOR_A_RESEND = "It was taken for a resend, and not sent. If it was a write of its own, send it again."
_ONLY_RESEMBLED = f"differed from {{}} only in clock readings or nonces. {_TAKEN_FOR_A_RESEND}"
_ONLY_A_COPY = f"was identical to {{}}, whose client may or may not have had an answer. {_TAKEN_FOR_A_RESEND}"
_LEARNED_UNDER_WAY = ("identity", "account", "key_id", "guarded_until", "body_sha256", "body_bytes")
_TOLD = {Proof.SAVED: Event.SAVED, Proof.NOT_SAVED: Event.REFUSED, Proof.UNKNOWN: Event.UNPROVED}
_END_OF_AN_OPERATION = {Proof.SAVED: Event.SAVED, Proof.NOT_SAVED: Event.FAILED, Proof.UNKNOWN: Event.DOUBTED}
_PUT_CONTROL = """
    INSERT INTO controls VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE
    SET reference = excluded.reference, time = excluded.time, status = coalesce(excluded.status, controls.status)"""

_COUNT_STOPPED = """
    INSERT INTO stopped VALUES (?, 1) ON CONFLICT (minute) DO UPDATE SET duplicates = stopped.duplicates + 1"""


class Control(NamedTuple):
    """A write that is known to be saved. A lookup that cannot find it proves nothing."""

    keys: tuple[str, ...]
    reference: str
    status: int | None


class KeyedSuccess(NamedTuple):
    """The API took this write, which answers for the earlier ones that carried its idempotency key."""

    entry: Entry

    def settles(self, earlier: Entry) -> bool:
        write = self.entry
        own = self.entry.identity
        its = earlier.identity
        if earlier.job is not None or earlier.id == write.id or earlier.time > write.time:
            return False
        is_same_call = all(getattr(earlier, name) == getattr(write, name) for name in _OF_A_KEYED_CALL)
        is_same_write = (
            earlier.reference == write.reference if earlier.reference else earlier.body_sha256 == write.body_sha256
        )
        is_anyones = its.caller is None and its.client is None  # format 1 kept neither
        is_same_client = own.caller is None and its.caller is None and its.client == own.client
        is_same_account = earlier.account in ("", ANY_ACCOUNT, write.account) and earlier.destination in (
            "",
            write.destination,
        )
        return (
            is_same_call
            and is_same_write
            and is_same_account
            and (has_same_credential(own, its) or is_same_client or is_anyones)
        )


_OF_A_KEYED_CALL = ("idempotency_key", "host", "method", "path")


def claim(entry: Entry, write: NewWrite, known: Sequence[Entry] | None, original_id: str | None) -> Step[Entry | None]:
    """Takes the right to send. None if another write has come first.

    `known` is what an earlier look found, and `original_id` names the entry among those that it is resent for.
    """
    was_refused = False  # then nobody sends it, even if a store that has come back would grant it

    def apply(rows: Rows) -> Entry | None:
        nonlocal was_refused
        if (own := rows.get(entry.id)) is not None:
            return own
        decision = decide(write, rows.all())
        was_refused |= decision.action not in (Action.SEND, Action.RESEND)
        was_refused |= (decision.earlier and decision.earlier.id) != original_id
        if was_refused:
            return None
        new = entry if known is not None else placed_last(entry, rows.all())
        claimed = in_place_of(decision.earlier, new).after(Event.SEND, rows.now, owner=rows.process)
        assert claimed is not None
        arrive(rows, claimed, write.identity, is_sent=True)
        return rows.put(claimed)

    query = queries.for_new_write(write, entry.id, is_sent=True)
    concerns = queries.bearing_on(write.identity, write.queue)
    return Step(query, apply, is_durable=write.needs_the_disk, known=known or (), concerns=concerns)


def finish(
    entry: Entry, event: Event, changes: dict[str, Any], reply: bytes | None = None, control: Control | None = None
) -> Step[Entry | None]:
    """Records how its attempts ended. `entry` is what this process knows of it, and stands in for a missing row."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(entry.id)
        if stored is not None and stored.owner != rows.process:
            return None
        if stored is not None and stored.job is not None and stored.sends != entry.sends:  # it is in a later try
            return None
        learned = {} if stored is None or stored.job else _learned(entry)
        ended = (stored or entry).after(event, rows.now, owner=None, client_at=None, **learned, **changes)
        if ended is None:
            return None
        keep_control(rows, control)
        if ended.state is State.FAILED:
            ended = _as_latest_failure(rows, ended, entry.identity)
            if stored is None and ended.closed_at is not None:
                return None
        is_worth_keeping = ended.closed_at is None or ended.reference or ended.job or ended.duplicates
        may_be_a_resend = ended.state is State.SAVED and rows.now < ended.guarded_until
        if not (is_worth_keeping or may_be_a_resend):
            rows.delete(ended)
            return None
        return rows.put_with_reply(ended, None if ended.is_deleted else reply)

    query = queries.with_namesakes(entry) if event is Event.FAILED else queries.by_id(entry.id)
    return Step(query, apply, known=[entry] if entry.owner else ())


def update_under_way(entry: Entry) -> Step[None]:
    """For a write that has only a note so far, or of which more is known by now."""

    def apply(rows: Rows) -> None:
        stored = rows.get(entry.id)
        if stored is None:
            rows.put(entry)
        elif stored.job is None and stored.owner == rows.process:
            rows.put(stored._replace(**_learned(entry, "position", "client_at")))

    return Step(queries.by_id(entry.id), apply)


def drop_unclaimed(entry_id: str) -> Step[None]:
    """Its claim was refused. It has a row all the same if its client left while that was being decided."""

    def apply(rows: Rows) -> None:
        if (stored := rows.get(entry_id)) is not None and stored.state is State.UNDER_WAY:
            rows.delete(stored)

    return Step(queries.by_id(entry_id), apply)


def abandon(entry_id: str, resend_waits_until: float) -> Step[None]:
    """Its client has left without an answer. After that date, another process may have let its resend through."""

    def apply(rows: Rows) -> None:
        if (stored := rows.get(entry_id)) is None:
            return
        client_at = None if stored.client_at == rows.process else stored.client_at
        rows.put(stored._replace(client_at=client_at, may_be_told=stored.may_be_told or rows.now > resend_waits_until))

    return Step(queries.by_id(entry_id), apply)


def list_as_unsent(entry: Entry, earlier: Entry) -> Step[Entry | None]:
    """For a write that gets the earlier one's answer, with no proof that it is that one's resend."""

    def apply(rows: Rows) -> Entry | None:
        return _put_as_unsent(rows, entry, _ONLY_A_COPY, earlier)

    return Step(queries.by_id(entry.id), apply, is_durable=True)


def join(entry: Entry, job: Entry) -> Step[Entry | None]:
    """Before a nameless write gets this job's answer. Only one is its resend, so any other is listed as unsent."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(job.id)
        if stored is None or stored.is_told or stored.may_be_told:
            return _put_as_unsent(rows, entry, _ONLY_A_COPY, job)
        rows.put(stored._replace(may_be_told=True))
        return None

    return Step(queries.by_ids(entry.id, job.id), apply, is_durable=True)


def list_unless_first(entry: Entry, earlier: Entry) -> Step[Entry | None]:
    """Several copies may take the earlier write's answer at once, but only one of them is its resend."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(earlier.id)
        is_unproved = earlier.may_have_given_its_result or (stored is not None and stored.is_told)
        return _put_as_unsent(rows, entry, _ONLY_A_COPY, earlier) if is_unproved else None

    return Step(queries.by_ids(entry.id, earlier.id), apply, known=[earlier])


def answered(entry: Entry, *, was_taken: bool, is_a_duplicate: bool) -> Step[None]:
    """A client was given this entry's answer."""

    def apply(rows: Rows) -> None:
        if (stored := rows.get(entry.id)) is None:
            return
        if is_a_duplicate:
            rows.execute(_COUNT_STOPPED, int(rows.now // 60))
        stored = stored._replace(duplicates=stored.duplicates + is_a_duplicate, is_told=stored.is_told or was_taken)
        if stored.client_at == rows.process and not is_a_duplicate:
            stored = stored._replace(client_at=None)
        if was_taken and stored.state is State.REPLY_MISSED:
            stored = stored.after(_TOLD[stored.proof], rows.now) or stored
        is_reply_needed = stored.closed_at is None or stored.job or stored.once or not stored.is_told
        rows.put(stored if is_reply_needed else stored._replace(reply_size=0))

    return Step(queries.by_id(entry.id), apply, known=[entry])


def answered_by_resemblance(entry: Entry, later: Entry, *, was_taken: bool) -> Step[None]:
    """That is no proof that the later write was a resend, so one of the two stays open."""

    def apply(rows: Rows) -> None:
        if (stored := rows.get(entry.id)) is None:
            return
        note = f"A later write (correlation ID {later.correlation_id}) {_ONLY_RESEMBLED.format('this one')}"
        rows.execute(_COUNT_STOPPED, int(rows.now // 60))
        stored = stored._replace(duplicates=stored.duplicates + 1, is_told=stored.is_told or was_taken)
        rows.put(stored._replace(note=note) if stored.state in OPEN else stored)
        if stored.state not in OPEN and later.reference is None:
            _put_as_unsent(rows, later, _ONLY_RESEMBLED, stored)

    return Step(queries.by_ids(entry.id, later.id), apply, known=[entry])


def note_operation(entry: Entry, reply: bytes | None, guarded_until: float) -> Step[None]:
    """For a write that is under way. `reply` is the API's first, which names the operation."""

    def apply(rows: Rows) -> None:
        stored = rows.get(entry.id)
        if stored is not None and stored.state is State.UNDER_WAY and stored.owner == rows.process:
            stored = stored._replace(guarded_until=max(stored.guarded_until, guarded_until))
            rows.put_with_reply(stored, None if stored.is_deleted else reply)

    return Step(queries.by_id(entry.id), apply, known=[entry])


def prolong_guard(entry_id: str, guarded_until: float) -> Step[None]:
    """For a write whose operation is being polled, or whose result is being fetched again."""

    def apply(rows: Rows) -> None:
        stored = rows.get(entry_id)
        if stored is not None and stored.reply_size and stored.job is None:
            rows.put(stored._replace(guarded_until=max(stored.guarded_until, guarded_until)))

    return Step(queries.by_id(entry_id), apply)


def begin_following(entry: Entry, reply: bytes | None) -> Step[None]:
    """`entry` is `followed` already. This process stays its owner, so that its end leaves the write `unknown`."""

    def apply(rows: Rows) -> None:
        stored = rows.get(entry.id)
        if stored is not None and stored.owner == rows.process:
            stored = stored._replace(client_at=None, **_learned(entry, "status", "note", "is_told"))
            rows.put_with_reply(stored.after(Event.ACCEPTED, rows.now) or stored, None if stored.is_deleted else reply)

    return Step(queries.by_id(entry.id), apply, known=[entry._replace(state=State.UNDER_WAY)])


def end_operation(entry: Entry, proof: Proof, error: str | None, note: str | None, reply: bytes | None) -> Step[None]:
    """By any process that has seen it end. For a short while, a copy still gets its outcome."""

    def apply(rows: Rows) -> None:
        stored = rows.get(entry.id)
        if stored is None or stored.sends != entry.sends or stored.state not in (State.FOLLOWED, State.UNKNOWN):
            return
        changes = {"proof": proof, "error": error, "note": note, "guarded_until": rows.now + ANSWERS_FOR}
        ended = stored.after(_END_OF_AN_OPERATION[proof], rows.now, owner=None, **changes)
        assert ended is not None
        rows.put_with_reply(ended, reply if proof is Proof.SAVED and not ended.is_deleted else None)

    return Step(queries.by_id(entry.id), apply, known=[entry])


def found(entry: Entry, status: int, reply: bytes | None, control: Control, *, is_whole: bool) -> Step[Entry | None]:
    """A lookup has found its reference. `is_whole` says that it searched by every part of that."""

    def apply(rows: Rows) -> Entry | None:
        if (stored := rows.get(entry.id)) is None or not (stored.state in IN_DOUBT or stored.state is entry.state):
            return stored
        if any(_may_own_the_record(other, entry, is_whole) for other in rows.all()):
            return _noted(rows, stored, SAVED_BEFORE) if stored.state in IN_DOUBT else stored
        saved = stored.after(Event.FOUND, rows.now, owner=None, status=status, error=None, note=FOUND_BY_LOOKUP)
        assert saved is not None
        keep_control(rows, control)
        saved = saved if saved.job else saved._replace(is_told=False, scope=saved.scope or entry.scope)
        return rows.put_with_reply(saved, None if saved.is_deleted else reply)

    return Step(queries.with_its_reference(entry), apply, known=[entry])


def absent(entry: Entry) -> Step[Entry | None]:
    """A lookup has proved that the attempts which `entry` knows of were not saved."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(entry.id)
        if stored is None or stored.state not in IN_DOUBT or stored.sends != entry.sends:
            return stored
        if stored.owner is not None:
            return _noted(rows, stored, OWNER_IS_SILENT, goes_on=True)
        if stored.job is not None and stored.standing is Standing.OVERTAKEN:  # to send it would undo a newer write
            return rows.put(stored._replace(error="missing").changing_job(lookup_due=None))
        missing = stored.after(Event.ABSENT, rows.now, key_since=None, note=None)
        assert missing is not None
        return rows.put(missing if missing.job is None else afresh(missing))

    return Step(queries.by_id(entry.id), apply, known=[entry])


def explain(entry: Entry, note: str) -> Step[Entry | None]:
    """Says why a lookup proves nothing."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(entry.id)
        return _noted(rows, stored, note, goes_on=True) if stored and stored.state in IN_DOUBT else stored

    return Step(queries.by_id(entry.id), apply, known=[entry])


def settle_keys(successes: Sequence[KeyedSuccess]) -> Step[None]:
    def apply(rows: Rows) -> None:
        for earlier in rows.all():
            if success := next((one for one in successes if one.settles(earlier)), None):
                note = (
                    f"A write with the same idempotency key succeeded (correlation ID {success.entry.correlation_id})."
                )
                if saved := earlier.after(Event.FOUND, rows.now, owner=None, is_told=True, note=note):
                    rows.put(saved._replace(reply_size=0))

    return Step(queries.open_with_keys([one.entry.idempotency_key or "" for one in successes]), apply)


def arrive(rows: Rows, entry: Entry, identity: Identity, *, is_sent: bool) -> None:
    """What a write does to the earlier ones for its record, as it is stored or sent."""
    for earlier in rows.all():
        if earlier.id == entry.id:
            continue
        is_resent = is_namesake(identity, earlier.identity) or (
            entry.idempotency_key and is_copy(identity, earlier.identity)
        )
        if is_resent and _is_replaced_by(earlier, entry):
            note = f"{SENT_AGAIN} (correlation ID {entry.correlation_id})."
            rows.put((earlier.after(Event.SENT_AGAIN, rows.now, note=note) or earlier)._replace(reply_size=0))
        elif earlier.position < entry.position and (is_resent or is_for_one_record(identity, earlier.identity)):
            later = _followed(earlier, entry, identity, goes_past=is_sent or bool(is_resent and not earlier.blocks))
            if later != earlier:
                rows.put(later)


def placed_last(entry: Entry, entries: Sequence[Entry]) -> Entry:
    """Instances' clocks differ, and what is stored already came first."""
    return entry._replace(position=max([entry.position, *(one.position + 1 for one in entries)]))


def in_place_of(earlier: Entry | None, entry: Entry) -> Entry:
    """A resend goes on with the earlier write's entry. Until its client is told, further copies wait for it."""
    if earlier is None:
        return entry
    return earlier._replace(
        identity=entry.identity,
        key_id=entry.key_id,
        scope=entry.scope,
        account=entry.account,
        client_at=None,
        is_told=False,
        duplicates=earlier.duplicates + 1,
        reply_size=0,
    )


def afresh(job: Entry) -> Entry:
    """For a job of which no attempt was saved."""
    return job._replace(key_since=None, status=None, error=None, note=None, reply_size=0).changing_job(streak=0)


def keep_control(rows: Rows, control: Control | None) -> None:
    for key in control.keys if control else ():
        assert control is not None
        rows.execute(_PUT_CONTROL, key, control.reference, rows.now, control.status)


def _learned(entry: Entry, *more: str) -> dict[str, Any]:
    """What its own process may have found out since its row was stored."""
    return {name: getattr(entry, name) for name in (*_LEARNED_UNDER_WAY, *more)}


def _put_as_unsent(rows: Rows, entry: Entry, why: str, earlier: Entry) -> Entry | None:
    if rows.get(entry.id) is not None:
        return None
    note = f"It {why.format(earlier.short_id)}"
    return rows.put(entry.after(Event.FAILED, rows.now, client_at=None, note=note) or entry)


def _is_replaced_by(earlier: Entry, entry: Entry) -> bool:
    if earlier.job is not None or earlier.closed_at is not None or earlier.proof is not Proof.NOT_SAVED:
        return False
    return entry.once is not None or has_same_sender(entry.identity, earlier.identity)


def _followed(earlier: Entry, entry: Entry, identity: Identity, *, goes_past: bool) -> Entry:
    if entry.method == "DELETE" and earlier.once is not None:
        earlier = earlier._replace(is_deleted=True, reply_size=earlier.reply_size if earlier.job else 0)
    if earlier.job is None:
        # Only its own sender can mean to change it, and a line under an order leaves the order as it is.
        changes_it = (entry.reference or identity.replaces) and has_same_sender(identity, earlier.identity)
        is_followed = changes_it and not is_copy(identity, earlier.identity)
        standing = Standing.OVERTAKEN if goes_past else Standing.FOLLOWED
        return earlier._replace(standing=max(earlier.standing, standing)) if is_followed else earlier
    if not (goes_past and earlier.state in UNDELIVERED):
        return earlier._replace(standing=max(earlier.standing, Standing.FOLLOWED))
    earlier = earlier._replace(standing=Standing.OVERTAKEN)
    return earlier.changing_job(held=SUPERSEDED, lane="") if earlier.state is State.WAITING else earlier


def _as_latest_failure(rows: Rows, failed: Entry, identity: Identity) -> Entry:
    """One open entry for a reference is enough, and none is needed once another write has taken its place."""
    for other in rows.all():
        if other.id == failed.id or not is_namesake(identity, other.identity):
            continue
        if other.state in (State.FAILED, State.MISSING):
            rows.put(other.after(Event.SENT_AGAIN, rows.now) or other)
        elif other.state in (*GOING_ON, *IN_DOUBT) or rows.now < (other.saved_at or -inf) + (failed.once or 0):
            return failed.after(Event.SENT_AGAIN, rows.now) or failed
    return failed


def _may_own_the_record(other: Entry, entry: Entry, is_whole: bool) -> bool:
    if other.id == entry.id or other.proof is Proof.NOT_SAVED:
        return False
    if not is_namesake(entry.identity, other.identity):
        is_on_its_route = (other.identity.record, other.method) == (entry.identity.record, entry.method)
        is_on_its_route &= entry.identity.record is not None
        is_at_its_path = (other.destination, other.path) == (entry.destination, entry.path)
        has_its_number = other.reference == entry.reference and (is_on_its_route or (is_at_its_path and not is_whole))
        # Another credential is another account, whose records the search does not see.
        return has_its_number and other.identity.caller == entry.identity.caller
    return not (other.state is State.UNPROVED and differs_only_in_credential(entry.identity, other.identity))


def _noted(rows: Rows, entry: Entry, note: str, *, goes_on: bool = False) -> Entry:
    entry = entry._replace(note=note)
    return rows.put(entry if goes_on or entry.job is None else entry.changing_job(lookup_due=None))
