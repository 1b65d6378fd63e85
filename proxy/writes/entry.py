"""What the journal holds of one write. A job is an entry whose request is kept."""

import secrets
from enum import IntEnum
from math import inf
from typing import Any, NamedTuple

from proxy.clock import iso_time
from proxy.writes.identity import Identity, plain_hash
from proxy.writes.proof import Proof
from proxy.writes.states import BLOCKING, CLOSED, IN_LINE, OPEN, STUCK, TRANSITIONS, Event, State

DAY = 86_400.0
KEPT_FOR = 30 * DAY
REPLY_KEPT_FOR = DAY
ANSWERS_FOR = 120.0  # how long the copies of a write that the proxy delayed are stopped
RESUMED_FOR = 600.0  # how long after its last poll a copy takes up an operation; later it may be the next run's write
SHORT_ID = 8  # of a job's 32 digits; the whole ID fetches its reply
ANY_ACCOUNT = "*"  # a job that goes with whatever credentials its file adds now
IS_FOLLOWED = "The API has accepted it, and the proxy has not seen its operation end."
SUPERSEDED = "a newer write has gone before it"  # the one reason to hold a job that no file can mend

_PROOF_OF_EVENT = {
    Event.FOUND: Proof.SAVED,
    Event.CONFIRM: Proof.SAVED,
    Event.ABSENT: Proof.NOT_SAVED,
    Event.DENY: Proof.NOT_SAVED,
    Event.RETRY: Proof.NOT_SAVED,
    Event.ACCEPTED: Proof.UNKNOWN,
}


class Standing(IntEnum):
    """Among the writes for its record."""

    LATEST = 0
    FOLLOWED = 1  # a later one has arrived, so to send this one again is a new wish and no resend
    OVERTAKEN = 2  # a later one has been sent, which this one might undo


class Account(NamedTuple):
    """A hash of the credentials that the file adds to a host's calls. Empty if it adds none."""

    name: str
    names: frozenset[str]  # that one, and those that it had before a reload or under an earlier key


class Job(NamedTuple):
    queue: str  # the scheme and authority of its host
    label: str  # its host in the metrics
    keep: float
    deadline: float  # when `keep` runs out
    held: str = ""  # why it cannot be sent under the file as it is
    lane: str = ""  # empty unless it stands aside
    is_retried: bool = False  # by a person, so it goes even if its route has no outbox any more
    attempts: int = 0
    streak: int = 0  # of attempts with its latest status
    safe_until: float = -inf  # if its attempt is cut off: until when it may be sent again
    lookup_due: float | None = None


class Entry(NamedTuple):
    id: str
    time: float
    method: str
    host: str
    path: str  # masked
    correlation_id: str
    state: State = State.NEW
    proof: Proof = Proof.NOT_SAVED
    position: int = 0  # in the order of arrival
    destination: str = ""  # where it really goes; empty once a person has left that to the file
    scope: str = ""  # the file that it came under, or the database
    account: str = ""  # a hash of the credentials that this file adds
    reference: str | None = None
    idempotency_key: str | None = None
    key_since: float | None = None  # when that key may first have been used
    body_sha256: str | None = None
    body_bytes: int = 0
    status: int | None = None
    error: str | None = None
    note: str | None = None
    key_id: str | None = None  # of the key that its request, or else its hashes, need
    owner: str | None = None  # the process that may be sending it
    client_at: str | None = None  # the process at which a client waits for its first answer
    is_told: bool = False  # a client has taken an answer for it
    may_be_told: bool = False  # a client may have had its answer, though a kill or a stall hides that
    standing: Standing = Standing.LATEST
    is_deleted: bool = False  # a DELETE of its record has followed it
    once: float | None = None  # the seconds for which it holds its reference
    guarded_until: float = 0  # until when its copies are stopped, whatever their own route says
    sends: int = 0  # how often it has taken the right to send
    duplicates: int = 0  # that it has stopped
    changed_at: float = 0  # when its state last did
    saved_at: float | None = None
    closed_at: float | None = None
    request_size: int = 0  # of what is kept, as is the next
    reply_size: int = 0
    identity: Identity = Identity()
    job: Job | None = None

    @property
    def short_id(self) -> str:
        return self.id[:SHORT_ID] if is_job_id(self.id) else self.id

    @property
    def is_abandoned(self) -> bool:
        """Its client left without an answer, and no copy has taken one since."""
        return not self.is_told and self.client_at is None

    @property
    def may_have_given_its_result(self) -> bool:
        """Its process died while its client waited, or just after it had answered that client."""
        return self.state is State.UNKNOWN and self.may_be_told

    @property
    def held(self) -> str:
        return self.job.held if self.job else ""

    @property
    def blocks(self) -> bool:
        return self.state in BLOCKING and not self.held

    @property
    def needs_a_person(self) -> bool:
        return self.state in OPEN or self.state in STUCK or bool(self.held)

    def changing_job(self, **changes: Any) -> "Entry":
        assert self.job is not None
        return self._replace(job=self.job._replace(**changes))

    def after(self, event: Event, now: float, **changes: Any) -> "Entry | None":
        """The only way in which a state changes. None if the table has no such step."""
        if (state := TRANSITIONS[self.state].get(event)) is None:
            return None
        proof = _PROOF_OF_EVENT.get(event, self.proof)
        if state in (State.UNDER_WAY, State.SENDING) and proof is Proof.NOT_SAVED:
            proof = Proof.UNKNOWN
        changes = {"state": state, "proof": proof, "closed_at": now if state in CLOSED else None, **changes}
        saved_at = (self.saved_at or now) if changes["proof"] is Proof.SAVED else None
        entry = self._replace(changed_at=now, saved_at=saved_at, sends=self.sends + (event is Event.SEND), **changes)
        if entry.job is None:
            return entry
        entry = entry.changing_job(lookup_due=0 if state is State.JOB_UNKNOWN else None)
        if state not in IN_LINE:
            entry = entry.changing_job(held="", lane="")
        elif entry.standing is Standing.OVERTAKEN and state is State.WAITING:
            entry = entry.changing_job(held=SUPERSEDED)
        return entry._replace(request_size=0) if state in CLOSED and state is not State.DELIVERED else entry

    def shown(self, *, whole_id: bool = False) -> dict[str, object]:
        return {
            **self._shown_of_any(whole_id),
            "idempotency_key": self.idempotency_key,
            "body_sha256": self.body_sha256,
            "body_bytes": self.body_bytes,
            "saved_at": self.saved_at and iso_time(self.saved_at),
            "duplicates": self.duplicates,
            "job": self.job is not None,
        }

    def shown_as_job(self, *, whole_id: bool = False) -> dict[str, object]:
        assert self.job is not None
        return {
            **self._shown_of_any(whole_id),
            "attempts": self.job.attempts,
            "error": self.error,
            "overtaken": self.standing is Standing.OVERTAKEN,
            "held": self.job.held or None,
        }

    def _shown_of_any(self, whole_id: bool) -> dict[str, object]:
        return {
            "id": self.id if whole_id else self.short_id,
            "state": self.state.shown,
            "time": iso_time(self.time),
            "method": self.method,
            "host": self.host,
            "path": self.path,
            "status": self.status,
            "reference": self.reference,
            "correlation_id": self.correlation_id,
            "note": self.note,
        }


def shown_destination(destination: str) -> str:
    """The path of an `upstream` may hold a secret."""
    origin = "/".join(destination.split("/")[:3])
    return origin if origin == destination else f"{origin}/~{plain_hash(destination)[:8]}"


def new_job_id() -> str:
    return secrets.token_hex(16)


def is_job_id(entry_id: str) -> bool:
    """Any other is its process's name, a hyphen and a number."""
    return "-" not in entry_id
