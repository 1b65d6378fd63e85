"""What `outrigger journal` does with entries. A change is made to all that were named, or to none."""

import re
from collections.abc import Iterable

from proxy.config.selectors import shown_reference
from proxy.failure import StartError
from proxy.store.database import storable
from proxy.writes.entry import DAY, SHORT_ID, Entry
from proxy.writes.journal.access import Opened
from proxy.writes.journal.steps import SENT_AGAIN
from proxy.writes.journal.table import IS_A_JOB, UUID_LENGTH, one_of, select
from proxy.writes.proof import Proof
from proxy.writes.states import CLOSED, OPEN, STUCK, Event, State

_MAY_NEED_A_PERSON = f"""
    {one_of((State.UNDER_WAY, State.FOLLOWED, State.SENDING, *OPEN, *STUCK))}
    OR (state IN ('waiting', 'polling') AND {IS_A_JOB} AND held > '')"""


def entries(journal: Opened, condition: str, *values: object) -> list[Entry]:
    """As they stand, the oldest first."""
    stored = map(journal.rows.read, select(journal.connection, f"WHERE {condition}", *values))
    return sorted(stored, key=lambda entry: (entry.time, entry.position))


def needing_a_person(journal: Opened) -> list[Entry]:
    return [entry for entry in _with_noted(journal, entries(journal, _MAY_NEED_A_PERSON)) if entry.needs_a_person]


def all_entries(journal: Opened) -> list[Entry]:
    return [entry for entry in _with_noted(journal, entries(journal, "TRUE")) if entry.state is not State.UNDER_WAY]


def story_of(journal: Opened, name: str) -> list[Entry]:
    """Every entry with this reference, ID or correlation ID."""
    name = shown_reference(name)
    indexed = f"writes_by_state WHERE {one_of(State)}"
    if len(name) != UUID_LENGTH:
        indexed = f"writes_by_correlation_id WHERE length(correlation_id) <> {UUID_LENGTH}"
    correlated = f"SELECT id FROM writes INDEXED BY {indexed} AND correlation_id = ?"
    condition = f"id = ? OR id BETWEEN ? AND ? OR reference = ? OR id IN ({correlated})"
    # A reference such as 7 is also the start of many IDs.
    job_ids = [name.lower().ljust(32, digit) if _may_start_a_job_id(name) else name for digit in "0f"]
    found = _with_noted(journal, entries(journal, condition, name, *job_ids, name, name))
    return [entry for entry in found if _has_id(entry, name) or name in (entry.reference, entry.correlation_id)]


def resolve(journal: Opened, names: list[str], event: Event, note: str | None) -> list[Entry]:
    """Closes the entries that need a person. A name of none such may free a reference that is saved."""
    listed = needing_a_person(journal)
    named = {entry.id: entry for name in names for entry in _named(journal, listed, shown_reference(name), event)}
    closed = [_closed(entry, event, journal.rows.now)._replace(note=storable(note)) for entry in named.values()]
    for entry in closed:
        journal.rows.put(entry)
        journal.rows.execute("INSERT INTO unlogged_verdicts VALUES (?) ON CONFLICT (id) DO NOTHING", entry.id)
    return closed


def _with_noted(journal: Opened, stored: Iterable[Entry]) -> list[Entry]:
    by_id = {entry.id: entry for entry in (*journal.noted, *stored)}
    return sorted(by_id.values(), key=lambda entry: (entry.time, entry.position))


def _may_start_a_job_id(name: str) -> bool:
    return re.fullmatch(f"[0-9a-fA-F]{{{SHORT_ID},32}}", name) is not None


def _has_id(entry: Entry, name: str) -> bool:
    is_a_jobs = _may_start_a_job_id(name) and "-" not in entry.id
    return entry.id.startswith(name.lower()) if is_a_jobs else entry.id == name


def _named(journal: Opened, listed: list[Entry], name: str, event: Event) -> list[Entry]:
    named = [entry for entry in listed if _has_id(entry, name)]
    named = named or [entry for entry in listed if name and name in (entry.correlation_id, entry.reference)]
    if not named and name:
        story = story_of(journal, name)
        named = [entry for entry in story if _can_be_resolved_again(entry, name, event)]
        if event is Event.DENY and named and any(_was_just_sent_again(one, journal.rows.now) for one in story):
            ids = " ".join(entry.short_id for entry in named)
            raise StartError(f"{name!r} has been sent again since it was listed. To free it all the same, name {ids}")
    if not named:
        raise StartError(
            f"no open entry has the ID, correlation ID or reference {name!r}; `outrigger journal` lists them"
        )
    # Order 17 and invoice 17 are two writes, and whoever checked one has not checked the other.
    if len(set(map(_essence, named))) > 1:
        ids = " ".join(entry.short_id for entry in named)
        raise StartError(f"{name!r} names different writes; give the IDs of those that you checked, of: {ids}")
    return named


def _essence(entry: Entry) -> object:
    identity = entry.identity
    if entry.once is not None:
        return identity.namesake
    sender = identity.caller or identity.client
    return (
        entry.method,
        entry.host,
        entry.path,
        entry.destination,
        identity.url,
        identity.namesake,
        sender,
        entry.reference,
    )


def _can_be_resolved_again(entry: Entry, name: str, event: Event) -> bool:
    if entry.state is State.WAITING or _is_unheard(entry):
        return entry.state is State.WAITING or entry.id == name or event is Event.DENY
    is_unproved = event is Event.CONFIRM and entry.proof is Proof.UNKNOWN and entry.job is None
    return entry.state in CLOSED and (is_unproved or (event is Event.DENY and entry.proof is not Proof.NOT_SAVED))


def _was_just_sent_again(entry: Entry, now: float) -> bool:
    return (entry.note or "").startswith(SENT_AGAIN) and now < entry.changed_at + DAY


def _is_unheard(entry: Entry) -> bool:
    return entry.state is State.SAVED and entry.job is None and not entry.is_told


def _closed(entry: Entry, event: Event, now: float) -> Entry:
    was_given_up = entry.state in CLOSED and not entry.request_size  # nothing is left to send again
    if entry.job is not None and event is not Event.CONFIRM and not was_given_up:
        retry = f"outrigger outbox retry {entry.short_id}" + " --not-saved" * (entry.proof is not Proof.NOT_SAVED)
        drop = f"outrigger outbox drop {entry.short_id}"
        choice = f"Send it again with `{retry}`, or give it up with `{drop}`"
        raise StartError(f"{entry.short_id} is a job, so nothing was changed. {choice}")
    closed = entry.after(event, now) or entry  # one that a lookup has closed is only marked as heard of
    return closed._replace(
        owner=None, is_told=True, reply_size=closed.reply_size if closed.once and closed.saved_at else 0
    )
