"""What is known of a write, as one table. Every way to lose a write, or to repeat it, is a row that is not there."""

from enum import StrEnum
from math import inf

from proxy.policy.idempotency import Idempotency
from proxy.policy.verdict import Effect


class State(StrEnum):
    UNSENT = "unsent"  # nothing has taken effect
    DECLINED = "declined"  # the API answered, with no success
    SAVED = "saved"
    IN_DOUBT = "in_doubt"  # it may have taken effect
    RESENT_IN_DOUBT = "resent_in_doubt"  # and the answers since have not said whether it did


class Resend(StrEnum):
    """Which calls may be sent again."""

    ANY = "any"
    REPEATABLE = "repeatable"
    REPEATABLE_UNCONDITIONALLY = "repeatable_unconditionally"  # If-Match would fail on the first attempt's change


class Record(StrEnum):
    """What stays in the journal."""

    REPLY_MISSED = "reply_missed"
    UNKNOWN = "unknown"


FIRST_STATE = State.UNSENT

_ENDS_DOUBT = {Effect.SUCCESS: State.SAVED, Effect.SETTLED: State.DECLINED}

# The state after an attempt that left the proxy. A refusal of a resend says nothing of the attempts before it.
AFTER_SENDING: dict[State, dict[Effect, State]] = {
    State.UNSENT: {
        Effect.NONE: State.UNSENT,
        Effect.DECLINED: State.DECLINED,
        Effect.SETTLED: State.DECLINED,
        Effect.SUCCESS: State.SAVED,
        Effect.UNKNOWN: State.IN_DOUBT,
    },
    State.DECLINED: {
        Effect.NONE: State.DECLINED,
        Effect.DECLINED: State.DECLINED,
        Effect.SETTLED: State.DECLINED,
        Effect.SUCCESS: State.SAVED,
        Effect.UNKNOWN: State.IN_DOUBT,
    },
    State.SAVED: dict.fromkeys(Effect, State.SAVED),  # as when a 202 is polled
    State.IN_DOUBT: dict.fromkeys(Effect, State.RESENT_IN_DOUBT) | _ENDS_DOUBT,
    State.RESENT_IN_DOUBT: dict.fromkeys(Effect, State.RESENT_IN_DOUBT) | _ENDS_DOUBT,
}

RESEND: dict[State, Resend] = {
    State.UNSENT: Resend.ANY,
    State.DECLINED: Resend.REPEATABLE,
    State.SAVED: Resend.REPEATABLE,
    State.IN_DOUBT: Resend.REPEATABLE_UNCONDITIONALLY,
    State.RESENT_IN_DOUBT: Resend.REPEATABLE_UNCONDITIONALLY,
}

# At the call's end: if its client took the answer, and if it missed the API's reply.
RECORD: dict[State, tuple[Record | None, Record | None]] = {
    State.UNSENT: (None, None),
    State.DECLINED: (None, Record.REPLY_MISSED),
    State.SAVED: (None, Record.REPLY_MISSED),
    State.IN_DOUBT: (Record.UNKNOWN, Record.UNKNOWN),
    State.RESENT_IN_DOUBT: (Record.UNKNOWN, Record.UNKNOWN),
}

DOUBTFUL = frozenset(state for state, (record, _) in RECORD.items() if record is Record.UNKNOWN)


def safe_until(state: State, call: Idempotency, key_expires_at: float) -> float:
    """Before this moment, sending it cannot save it twice."""
    allowed = RESEND[state]
    if allowed is Resend.ANY:
        return inf
    if call.conditional and allowed is Resend.REPEATABLE_UNCONDITIONALLY:
        return -inf
    return inf if call.by_method else key_expires_at if call.keyed else -inf
