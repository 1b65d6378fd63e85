"""The states of a job, and the one that its attempts leave it in."""

from enum import IntEnum, StrEnum

from proxy.failure import Failure
from proxy.message import Reply
from proxy.policy.verdict import Effect, Verdict
from proxy.policy.write_state import DOUBTFUL, State


class JobState(StrEnum):
    WAITING = "waiting"
    SENDING = "sending"
    DELIVERED = "delivered"
    REJECTED = "rejected"
    UNKNOWN = "unknown"
    EXPIRED = "expired"
    SAVED = "saved"  # a person found it at the API, and dropped it
    DROPPED = "dropped"


class Prospect(IntEnum):
    """Of getting on without a person."""

    NONE = 0
    POOR = 1  # the API fails
    GOOD = 2


ACTIVE = (JobState.WAITING, JobState.SENDING)
NEED_A_PERSON = (JobState.REJECTED, JobState.UNKNOWN, JobState.EXPIRED)
LEFT = (*ACTIVE, *NEED_A_PERSON)
CLOSED = (JobState.DELIVERED, JobState.SAVED, JobState.DROPPED)
# The API has these, or may, or will. So a resend of one is answered, and not sent.
ANSWER_RESENDS = (*ACTIVE, JobState.UNKNOWN, JobState.DELIVERED, JobState.SAVED)


# A job that gets a 5xx this often, of a kind that `retry.statuses` leaves out, is more likely its cause than an outage.
_MOST_UNLISTED_FAULTS = 30


def after_attempts(
    write: State, latest: tuple[Reply | Failure, Verdict] | None, *, may_resend: bool, streak: int = 0
) -> JobState:
    """`may_resend` is whether another attempt cannot save it twice. `streak` counts one status in a row."""
    if write is State.SAVED:
        return JobState.DELIVERED
    if latest is None or isinstance(latest[0], Failure):
        return JobState.WAITING if may_resend else JobState.UNKNOWN
    status, verdict, in_doubt = latest[0].status, latest[1], write in DOUBTFUL
    if verdict.effect is Effect.SETTLED:
        return JobState.REJECTED
    is_final = verdict.means == "final" or verdict.unauthorized or verdict.hints.should_retry is False
    will_pass = verdict.effect is Effect.NONE or verdict.transient or (verdict.conflict and in_doubt)
    will_pass |= status >= 500 and streak < _MOST_UNLISTED_FAULTS
    if may_resend and will_pass and not is_final:
        return JobState.WAITING
    # A 5xx, a redirect or throttling does not say that the API did nothing.
    is_refusal = 400 <= status < 500 or verdict.unauthorized or (status < 300 and verdict.means == "final")
    did_nothing = verdict.effect is Effect.NONE or (is_refusal and not (verdict.throttled or verdict.fault))
    return JobState.REJECTED if did_nothing and not in_doubt else JobState.UNKNOWN
