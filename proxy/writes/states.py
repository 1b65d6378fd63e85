"""The states of a write, job or not, as one table. Every way to lose or repeat a write is a row that is not there."""

from enum import StrEnum


class State(StrEnum):
    NEW = "new"  # not in the journal yet

    UNDER_WAY = "under_way"
    FOLLOWED = "followed"  # the API has accepted it, and its operation has outlasted its client's wait
    UNKNOWN = "unknown"
    REPLY_MISSED = "reply_missed"  # the API answered, and the client did not take that
    MISSING = "missing"  # a lookup proved that it was not saved
    FAILED = "failed"  # it was not saved, and has not been sent again

    WAITING = "waiting"
    SENDING = "sending"
    POLLING = "polling"  # as `followed`, for a job
    JOB_UNKNOWN = "job_unknown"
    REJECTED = "rejected"
    EXPIRED = "expired"

    SAVED = "saved"
    NOT_SAVED = "not_saved"
    UNPROVED = "unproved"  # its client has the API's answer, such as a 500, which proves nothing
    RESOLVED = "resolved"  # by a person, with no verdict
    DELIVERED = "delivered"
    DROPPED = "dropped"

    @property
    def shown(self) -> str:
        """People need fewer words: they see from the list whether an entry is open, or a job."""
        return _SHOWN_AS.get(self, self).value


class Event(StrEnum):
    SEND = "send"  # its first byte is about to leave
    STORE = "store"  # its request is kept, which makes it a job

    # How its attempts ended.
    SAVED = "saved"
    REFUSED = "refused"
    FAILED = "failed"  # refused too, and a person has to hear of it
    DOUBTED = "doubted"
    UNPROVED = "unproved"
    REPLY_MISSED = "reply_missed"
    WILL_RETRY = "will_retry"
    ACCEPTED = "accepted"  # by a reply that names an operation to follow

    OWNER_LOST = "owner_lost"  # the process that was sending it is dead, or silent
    EXPIRE = "expire"
    FOUND = "found"  # by a lookup, or by a later success with its idempotency key
    ABSENT = "absent"  # by a lookup
    SENT_AGAIN = "sent_again"  # another entry takes its place

    # A person's.
    CONFIRM = "confirm"
    DENY = "deny"
    CLOSE = "close"
    RETRY = "retry"
    DROP = "drop"


_SHOWN_AS = {
    State.FAILED: State.NOT_SAVED,
    State.JOB_UNKNOWN: State.UNKNOWN,
    State.UNPROVED: State.UNKNOWN,
    State.POLLING: State.SENDING,
    State.FOLLOWED: State.UNDER_WAY,
}

OPEN = (State.UNKNOWN, State.REPLY_MISSED, State.MISSING, State.FAILED)  # writes that need a person
IN_LINE = (State.WAITING, State.SENDING)
ACTIVE = (*IN_LINE, State.POLLING)
GOING_ON = (State.UNDER_WAY, State.FOLLOWED, *ACTIVE)  # writes and jobs that the proxy is still working on
STUCK = (State.REJECTED, State.JOB_UNKNOWN, State.EXPIRED)  # jobs that need a person
UNDELIVERED = (*ACTIVE, *STUCK)
BLOCKING = (*ACTIVE, State.JOB_UNKNOWN)  # later jobs for the same record wait behind these
IN_DOUBT = (State.UNKNOWN, State.JOB_UNKNOWN)
CLOSED = (State.SAVED, State.NOT_SAVED, State.UNPROVED, State.RESOLVED, State.DELIVERED, State.DROPPED)

_END_OF_A_WRITE = {
    Event.SAVED: State.SAVED,
    Event.REFUSED: State.NOT_SAVED,
    Event.FAILED: State.FAILED,
    Event.DOUBTED: State.UNKNOWN,
    Event.UNPROVED: State.UNPROVED,
    Event.REPLY_MISSED: State.REPLY_MISSED,
}
# Its client may have been answered as if it were none, if the store did not say that it had taken the job.
_END_OF_A_JOB = {
    Event.SAVED: State.DELIVERED,
    Event.REFUSED: State.REJECTED,
    Event.FAILED: State.REJECTED,
    Event.DOUBTED: State.JOB_UNKNOWN,
    Event.UNPROVED: State.JOB_UNKNOWN,
    Event.REPLY_MISSED: State.JOB_UNKNOWN,
    Event.WILL_RETRY: State.WAITING,
    Event.ACCEPTED: State.POLLING,
}
_PERSON_ON_A_WRITE = {Event.CONFIRM: State.SAVED, Event.DENY: State.NOT_SAVED, Event.CLOSE: State.RESOLVED}
_PERSON_ON_A_JOB = {Event.CONFIRM: State.SAVED, Event.RETRY: State.WAITING, Event.DROP: State.DROPPED}

TRANSITIONS: dict[State, dict[Event, State]] = {
    State.NEW: {
        Event.SEND: State.UNDER_WAY,
        Event.STORE: State.WAITING,
        Event.REFUSED: State.NOT_SAVED,
        Event.FAILED: State.FAILED,
    },
    State.UNDER_WAY: {
        **_END_OF_A_WRITE,
        Event.ACCEPTED: State.FOLLOWED,
        Event.STORE: State.SENDING,
        Event.OWNER_LOST: State.UNKNOWN,
    },
    State.FOLLOWED: {
        Event.SAVED: State.SAVED,
        Event.FAILED: State.FAILED,
        Event.DOUBTED: State.UNKNOWN,
        Event.OWNER_LOST: State.UNKNOWN,
    },
    State.UNKNOWN: {
        **_END_OF_A_WRITE,  # its process was only silent
        **_PERSON_ON_A_WRITE,
        Event.SEND: State.UNDER_WAY,  # under its idempotency key
        Event.STORE: State.JOB_UNKNOWN,
        Event.FOUND: State.SAVED,
        Event.ABSENT: State.MISSING,
    },
    State.REPLY_MISSED: {
        **_PERSON_ON_A_WRITE,
        Event.SAVED: State.SAVED,  # these three: a copy has taken the reply
        Event.REFUSED: State.NOT_SAVED,
        Event.UNPROVED: State.UNPROVED,
        Event.SEND: State.UNDER_WAY,
        Event.FOUND: State.SAVED,
        Event.SENT_AGAIN: State.NOT_SAVED,
    },
    State.MISSING: {**_PERSON_ON_A_WRITE, Event.FOUND: State.SAVED, Event.SENT_AGAIN: State.NOT_SAVED},
    State.FAILED: {**_PERSON_ON_A_WRITE, Event.SENT_AGAIN: State.NOT_SAVED},
    State.WAITING: {
        **_END_OF_A_JOB,  # a try ended before anything was sent, or its process was only silent
        **_PERSON_ON_A_JOB,
        Event.SEND: State.SENDING,
        Event.EXPIRE: State.EXPIRED,
        Event.FOUND: State.DELIVERED,
    },
    State.SENDING: {**_END_OF_A_JOB, Event.OWNER_LOST: State.JOB_UNKNOWN},
    State.POLLING: {
        **_PERSON_ON_A_JOB,
        Event.SAVED: State.DELIVERED,
        Event.REFUSED: State.REJECTED,
        Event.DOUBTED: State.JOB_UNKNOWN,
    },
    State.JOB_UNKNOWN: {**_END_OF_A_JOB, **_PERSON_ON_A_JOB, Event.FOUND: State.DELIVERED, Event.ABSENT: State.WAITING},
    State.REJECTED: _PERSON_ON_A_JOB,
    State.EXPIRED: _PERSON_ON_A_JOB,
    # Only a person frees a reference that is saved, or may be.
    State.SAVED: {Event.DENY: State.NOT_SAVED},
    State.NOT_SAVED: {},
    State.UNPROVED: {Event.CONFIRM: State.SAVED, Event.DENY: State.NOT_SAVED},
    State.RESOLVED: {Event.CONFIRM: State.SAVED, Event.DENY: State.NOT_SAVED},
    State.DELIVERED: {Event.RETRY: State.WAITING, Event.DROP: State.SAVED, Event.DENY: State.NOT_SAVED},
    State.DROPPED: {Event.DENY: State.NOT_SAVED},
}
