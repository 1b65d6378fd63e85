"""The steps in the life of a job. Each checks the state that it starts from, since others change jobs too."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from proxy.writes.duplicates import Action, NewWrite, decide, holder_of_reference, lanes_for
from proxy.writes.entry import ANY_ACCOUNT, Account, Entry, Job, Standing
from proxy.writes.identity import is_copy, is_for_one_record
from proxy.writes.journal import queries
from proxy.writes.journal.rows import Rows, Step, behind
from proxy.writes.journal.steps import Control, arrive, keep_control, placed_last
from proxy.writes.journal.table import PUT_PART, ROW_SIZE
from proxy.writes.proof import Proof
from proxy.writes.states import GOING_ON, IN_LINE, Event, State

DUPLICATE = "duplicate"  # as the error of a job whose reference another write holds under `once`


class Full(NamedTuple):
    size: int


class Payload(NamedTuple):
    first_part: bytes  # sealed
    size: int  # of all its parts
    key_id: str


class TryEnd(NamedTuple):
    event: Event
    changes: dict[str, Any]  # to the entry
    attempts: int = 0
    replies: tuple[bytes, bytes] | None = None  # sealed: whole, and without its body
    control: Control | None = None


def store(
    entry: Entry, job: Job, payload: Payload, write: NewWrite, room: int, *, has_looked: bool, end: TryEnd | None
) -> Step[Entry | Full | None]:
    """None if another write has come first. `end` says how its first try ended, unless that is still under way."""

    def apply(rows: Rows) -> Entry | Full | None:
        own = rows.get(entry.id) or entry
        if own.state is State.NEW:
            if decide(write, rows.all()).action not in (Action.SEND, Action.QUEUE):
                return None
            own = own if has_looked else placed_last(own, rows.all())
        if rows.room_in_use() + ROW_SIZE + payload.size > room:
            return Full(ROW_SIZE + payload.size)
        own = own._replace(job=job, request_size=payload.size, key_id=payload.key_id, reply_size=0, is_told=False)
        if (stored := own.after(Event.STORE, rows.now, client_at=entry.client_at)) is None:
            return None
        if end is not None and stored.state is not State.JOB_UNKNOWN:
            stored = stored.after(end.event, rows.now, owner=None, **end.changes) or stored
        if stored.state is State.WAITING and not stored.held:
            stored = stored.changing_job(lane=_lane_of_its_kind(stored, rows.all()))
        if _is_followed_already(stored, rows.all()):
            stored = stored._replace(standing=max(stored.standing, Standing.FOLLOWED))
        _keep_in_one_line(rows, stored, write.account)
        arrive(rows, stored, write.identity, is_sent=False)
        rows.execute(PUT_PART, entry.id, 0, payload.first_part)
        rows.execute("DELETE FROM uploads WHERE id = ?", entry.id)
        return rows.put_with_reply(stored, end.replies[0] if end and end.replies else None)

    query = queries.for_new_write(write, entry.id, is_sent=False)
    return Step(query, apply, is_durable=True, concerns=queries.bearing_on(write.identity, write.queue))


def begin_sending(job: Entry, once: float | None, changes: dict[str, Any], safe_until: float) -> Step[Entry | None]:
    """None unless it may be sent now."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(job.id)
        if stored is None or not _is_as_read(stored, job) or not rows.leads(stored) or _wait_behind(rows, stored):
            return None
        if once is not None and (holder := holder_of_reference(stored, rows.all(), once, rows.now)):
            if holder.state not in GOING_ON:
                note = f"Under `once`, its reference belongs to {holder.short_id}, which is {holder.state.shown}."
                event = Event.REFUSED if stored.proof is Proof.NOT_SAVED else Event.DOUBTED
                rows.put(stored.after(event, rows.now, status=409, error=DUPLICATE, note=note, reply_size=0) or stored)
            return None
        sending = stored.after(Event.SEND, rows.now, owner=rows.process, **changes)
        assert sending is not None
        arrive(rows, sending, sending.identity, is_sent=True)
        return rows.put(sending.changing_job(safe_until=safe_until))

    return Step(queries.before_job(job), apply, is_durable=True, concerns=queries.bearing_on(job.identity))


def may_send_again(job: Entry) -> Step[bool]:
    """Within one try, after a 401. Meanwhile a newer write may have gone past it, or another process have taken it."""

    def apply(rows: Rows) -> bool:
        stored = rows.get(job.id)
        if stored is None or stored.standing is Standing.OVERTAKEN:
            return False
        return stored.state is State.SENDING and stored.owner == rows.process

    return Step(queries.by_id(job.id), apply, writes=False)


def end_try(job: Entry, end: TryEnd, room: int) -> Step[Entry | None]:
    """Unless another has had the job since. If another only took this process for dead, the outcome still counts."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(job.id)
        if stored is None or stored.job is None or not (stored.owner == rows.process or _is_as_read(stored, job)):
            return None
        owner = None if stored.owner == rows.process else stored.owner
        if (ended := stored.after(end.event, rows.now, owner=owner, **end.changes)) is None:
            return None
        streak = stored.job.streak + 1 if ended.status == stored.status else 1
        attempts = (job.job.attempts if job.job else 0) + end.attempts
        ended = ended.changing_job(attempts=attempts, streak=streak if end.attempts else stored.job.streak)
        return _put_ended(rows, ended._replace(reply_size=0) if end.attempts else ended, end, room)

    return Step(queries.by_id(job.id), apply, is_durable=True)


def end_polling(job: Entry, end: TryEnd, room: int) -> Step[Entry | None]:
    """Unless a person, or another process, has been quicker."""

    def apply(rows: Rows) -> Entry | None:
        stored = rows.get(job.id)
        if stored is None or (stored.state, stored.sends) != (State.POLLING, job.sends):
            return None
        ended = stored.after(end.event, rows.now, reply_size=0, **end.changes)
        return ended and _put_ended(rows, ended, end, room)

    return Step(queries.by_id(job.id), apply, is_durable=True)


def stand_behind(job: Entry, *, or_expire: bool = False) -> Step[None]:
    """For a job that has to wait for an earlier one for its record. Such a job does not expire."""

    def apply(rows: Rows) -> None:
        stored = rows.get(job.id)
        if stored is None or not _is_as_read(stored, job) or _wait_behind(rows, stored):
            return
        if or_expire and stored.job is not None and job.job is not None and stored.job.deadline == job.job.deadline:
            event = Event.EXPIRE if stored.proof is Proof.NOT_SAVED else Event.DOUBTED
            rows.put((stored.after(event, rows.now) or stored).changing_job(safe_until=0))

    return Step(queries.before_job(job), apply, concerns=queries.bearing_on(job.identity))


def change(job: Entry, changed: Callable[[Entry, float], Entry | None]) -> Step[None]:
    """Unless another has had the job since. `changed` is given the job and the date."""

    def apply(rows: Rows) -> None:
        stored = rows.get(job.id)
        if stored is not None and (stored.state, stored.sends) == (job.state, job.sends):
            rows.put(changed(stored, rows.now) or stored)

    return Step(queries.by_id(job.id), apply)


def blocker_of(job: Entry, entries: Sequence[Entry]) -> Entry | None:
    """The nearest job before it for its record that is not through yet."""
    assert job.job is not None
    of_its_host = (one for one in entries if one.job and one.job.queue == job.job.queue and one.scope == job.scope)
    earlier = (one for one in of_its_host if one.account in (job.account, ANY_ACCOUNT))
    blockers = (one for one in earlier if one.blocks and one.position < job.position)
    same_record = (one for one in blockers if is_for_one_record(job.identity, one.identity))
    return max(same_record, key=lambda one: one.position, default=None)


def _put_ended(rows: Rows, job: Entry, end: TryEnd, room: int) -> Entry:
    keep_control(rows, end.control)
    if end.replies is None:
        return rows.put(job)
    is_needed = job.closed_at is not None or job.state is State.POLLING  # it may name the operation
    fits = is_needed or rows.room_in_use() + len(end.replies[0]) <= room
    return rows.put_with_reply(job, end.replies[0 if fits else 1])


def _keep_in_one_line(rows: Rows, job: Entry, account: Account) -> None:
    """A job for its record from before a reload changed the file's key must not go beside it."""
    for one in rows.all():
        is_under_an_old_name = one.scope == job.scope and one.account in account.names - {job.account, ANY_ACCOUNT}
        if one.blocks and is_under_an_old_name and is_for_one_record(job.identity, one.identity):
            rows.put(one._replace(account=job.account))


def _wait_behind(rows: Rows, job: Entry) -> bool:
    if (blocker := blocker_of(job, rows.all())) is not None:
        rows.put(job.changing_job(lane=behind(blocker)))
    return blocker is not None


def _is_as_read(stored: Entry, job: Entry) -> bool:
    """Whether it still waits, and neither a person nor another process has changed it since."""
    is_same = all(getattr(stored, name) == getattr(job, name) for name in ("scope", "account", "destination", "sends"))
    return is_same and stored.state is State.WAITING and not stored.held and stored.standing is not Standing.OVERTAKEN


def _lane_of_its_kind(job: Entry, entries: Sequence[Entry]) -> str:
    """If jobs of its credential, its URL or its client stand aside, it stands behind them."""
    assert job.job is not None
    lanes = lanes_for(job.identity)
    jobs = (one.job for one in entries if one.job and one.state in IN_LINE and one.account == job.account)
    return next((one.lane for one in jobs if one.queue == job.job.queue and one.lane in lanes), "")


def _is_followed_already(job: Entry, entries: Sequence[Entry]) -> bool:
    """A stall of the store can let a later write for its record be stored first."""
    later = (one.identity for one in entries if one.job is not None and one.position > job.position)
    return any(is_for_one_record(one, job.identity) and not is_copy(one, job.identity) for one in later)
