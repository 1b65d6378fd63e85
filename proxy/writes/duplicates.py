"""What becomes of a new write, given the entries that bear on it. It does no I/O, so it can run in a transaction."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from math import inf
from typing import NamedTuple

from proxy.writes.entry import DAY, Account, Entry, Standing
from proxy.writes.identity import (
    Identity,
    differs_only_in_credential,
    has_same_sender,
    is_copy,
    is_for_one_record,
    is_namesake,
)
from proxy.writes.proof import Proof
from proxy.writes.states import ACTIVE, BLOCKING, GOING_ON, IN_DOUBT, IN_LINE, State


class Action(StrEnum):
    """In the order of their weight, where several entries have a say."""

    WAIT = "wait"  # for the outcome of the earlier write, and then ask again
    JOIN = "join"  # it gets the earlier job's answer
    REPLAY = "replay"  # it gets the earlier write's reply
    DUPLICATE = "duplicate"  # it is refused, as the earlier one is saved or accepted
    RESEND = "resend"  # in the earlier write's place, since that cannot save it twice
    LOOK_UP = "look_up"  # the earlier write, and then ask again
    UNKNOWN = "unknown"  # it is refused, as the earlier one may be saved
    QUEUE = "queue"  # it must not go before jobs that wait
    SEND = "send"


class Decision(NamedTuple):
    action: Action
    earlier: Entry | None = None


class NewWrite(NamedTuple):
    identity: Identity
    now: float  # the date
    process: str
    scope: str
    account: Account
    once: float | None = None  # seconds
    needs_the_disk: bool = False  # it is sent only once its entry is stored
    dedupe: bool = False
    since: float = inf  # the copies of writes from after this date are stopped
    waited_for: frozenset[str] = frozenset()  # it shares the outcome of these, however long they took
    is_fresh: bool = False  # it has just come, so the journal may not show yet that its client left another process
    position: int = 0  # at which it arrived
    has_left: bool = False  # its client
    has_peers: bool = False  # other processes may be using the journal
    has_lookup: bool = False
    is_named: bool = False  # by an idempotency key or a reference
    key_lifetime: float = 0  # for which an earlier write's key makes it safe to send again
    is_repeatable: bool = False  # by its method alone
    queue: str | None = None  # that it would join, if its route has an outbox

    @property
    def joins_its_job(self) -> bool:
        """Whether a copy does so even while the job's client is still there."""
        return self.queue is not None and self.is_named

    @property
    def is_harmless_twice(self) -> bool:
        return self.is_repeatable and not self.dedupe


_WEIGHT = {action: weight for weight, action in enumerate(Action)}


def decide(write: NewWrite, entries: Iterable[Entry]) -> Decision:
    rule = _under_once if write.once is not None and write.identity.namesake is not None else _without_once
    decisions = [Decision(rule(write, entry) or _by_order(write, entry), entry) for entry in entries]
    decisions = [one for one in decisions if one.action is not Action.SEND]
    return min(decisions, key=_weight, default=Decision(Action.SEND))


def lanes_for(identity: Identity) -> tuple[str, str, str]:
    """Those in which jobs stand aside: of its credential if paused, its URL if refused, and its client if limited."""
    return f"key {identity.caller}", f"url {identity.url}", f"client {identity.client}"


def holder_of_reference(job: Entry, entries: Sequence[Entry], once: float, now: float) -> Entry | None:
    """Under `once`, the other write that keeps this job from being sent."""
    namesakes = (one for one in entries if one.id != job.id and is_namesake(job.identity, one.identity))
    return next((one for one in namesakes if one.proof is not Proof.NOT_SAVED and _is_within(one, once, now)), None)


def _weight(decision: Decision) -> tuple[int, float]:
    return _WEIGHT[decision.action], -decision.earlier.time if decision.earlier else 0


def _is_under_same_file(write: NewWrite, entry: Entry) -> bool:
    """Another file, or this one with another key, may stand for another account."""
    return entry.scope == write.scope and entry.account in write.account.names


def _is_within(entry: Entry, once: float, now: float) -> bool:
    return entry.state in GOING_ON or now < (entry.saved_at or entry.changed_at or entry.time) + once


def _under_once(write: NewWrite, earlier: Entry) -> Action | None:
    assert write.once is not None
    if not (is_namesake(write.identity, earlier.identity) and _is_within(earlier, write.once, write.now)):
        return None
    is_its_copy = is_copy(write.identity, earlier.identity) and _is_under_same_file(write, earlier)
    is_its_copy &= not earlier.is_deleted  # its answer would say that the record is there
    if earlier.state is State.UNDER_WAY:
        return Action.WAIT
    if earlier.state in ACTIVE:
        return Action.JOIN if is_its_copy else Action.DUPLICATE
    if is_its_copy and _names_its_operation(earlier):
        return Action.REPLAY
    if earlier.state is State.FOLLOWED:
        return Action.DUPLICATE
    if earlier.proof is Proof.SAVED:
        return Action.REPLAY if is_its_copy and earlier.reply_size else Action.DUPLICATE
    if earlier.proof is Proof.NOT_SAVED:
        return None
    if is_its_copy and earlier.state is State.UNKNOWN and _has_live_key(write, earlier):
        return Action.RESEND
    return _in_doubt(write, earlier)


def _without_once(write: NewWrite, earlier: Entry) -> Action | None:
    if earlier.job is not None and (action := _for_a_job(write, earlier)):
        return action
    if _has_served_its_resend(write, earlier):
        return Action.DUPLICATE if earlier.state is State.SAVED else Action.UNKNOWN
    is_recent = earlier.time >= write.since or earlier.id in write.waited_for
    if earlier.job is None and earlier.standing is Standing.LATEST and is_copy(write.identity, earlier.identity):
        # A stalled store may hide that another process's write has become a job, or that its client has left.
        may_become_its_job = write.joins_its_job and (earlier.is_abandoned or earlier.owner != write.process)
        may_become_its_job |= write.queue is not None and _may_be_abandoned(write, earlier)
        if earlier.state is State.UNDER_WAY and may_become_its_job:
            return Action.WAIT
        is_guarded = is_recent or write.now < earlier.guarded_until or earlier.state is State.FOLLOWED
        return _for_a_copy(write, earlier) if is_guarded else None
    # The proxy answers for its own delay, also to a client that logs in again before it resends.
    is_owed = write.now < earlier.guarded_until and not write.has_lookup
    is_stopped = (write.dedupe and is_recent) or (
        is_owed and differs_only_in_credential(write.identity, earlier.identity)
    )
    return _for_a_namesake(write, earlier) if is_stopped and _is_senders_namesake(write, earlier) else None


def _for_a_job(write: NewWrite, job: Entry) -> Action | None:
    was_just_saved = job.saved_at is not None and write.now < job.saved_at + DAY
    is_joinable = (job.state in BLOCKING or was_just_saved) and job.standing is Standing.LATEST
    if not (is_joinable and _is_under_same_file(write, job)):
        return None
    if is_copy(write.identity, job.identity):
        if job.may_be_told and write.is_harmless_twice and not write.is_named:
            return None
        if write.is_named or job.is_abandoned:
            return Action.JOIN
    elif not is_namesake(write.identity, job.identity):
        return None
    elif job.is_abandoned:
        return Action.DUPLICATE
    # A stall may hide that its client has left. To wait for later jobs too might never end.
    is_unanswered = job.client_at not in (None, write.process) and job.position < write.position
    return Action.WAIT if is_unanswered or _may_be_abandoned(write, job) else None


def _for_a_copy(write: NewWrite, earlier: Entry) -> Action | None:
    if earlier.state is State.UNDER_WAY:  # a client that still waits for the first means two
        return Action.WAIT if earlier.is_abandoned or _may_be_abandoned(write, earlier) else None
    if _names_its_operation(earlier) and _is_under_same_file(write, earlier):
        if earlier.may_have_given_its_result and write.is_harmless_twice:
            return Action.RESEND
        return None if earlier.is_told else Action.REPLAY
    may_repeat = _has_live_key(write, earlier) or write.is_harmless_twice
    if earlier.state is State.FOLLOWED:
        return None if earlier.is_told or may_repeat else Action.UNKNOWN
    if earlier.state is State.UNKNOWN:
        return Action.RESEND if may_repeat else _in_doubt(write, earlier)
    was_refused = (earlier.status or 0) >= 400 or earlier.error is not None
    is_missed = earlier.state is State.REPLY_MISSED and not earlier.is_told and (write.dedupe or not was_refused)
    if not (is_missed or _was_found_unheard(earlier)):
        return None
    # Another process may have taken a different write for its record meanwhile, which the old reply would hide.
    may_be_outdated = is_missed and write.has_peers and write.is_harmless_twice
    if earlier.reply_size and _is_under_same_file(write, earlier) and not may_be_outdated:
        return Action.REPLAY
    return Action.RESEND if may_repeat and is_missed else Action.UNKNOWN


def _for_a_namesake(write: NewWrite, earlier: Entry) -> Action | None:
    if earlier.state is State.UNDER_WAY:
        return Action.WAIT if earlier.is_abandoned or _may_be_abandoned(write, earlier) else None
    if earlier.state in IN_DOUBT:
        return _in_doubt(write, earlier)
    is_unheard = earlier.state in (State.REPLY_MISSED, State.FOLLOWED) or _was_found_unheard(earlier)
    if not is_unheard or earlier.standing is not Standing.LATEST or earlier.proof is Proof.NOT_SAVED:
        return None
    if differs_only_in_credential(write.identity, earlier.identity):
        return Action.DUPLICATE if earlier.proof is Proof.SAVED else Action.UNKNOWN
    is_second_order = _was_found_unheard(earlier) and not write.identity.replaces
    return Action.UNKNOWN if is_second_order else None


def _by_order(write: NewWrite, earlier: Entry) -> Action:
    job = earlier.job
    if job is None or job.queue != write.queue or not _is_under_same_file(write, earlier):
        return Action.SEND
    is_in_line = earlier.state in IN_LINE and job.lane in ("", *lanes_for(write.identity))
    must_follow = earlier.blocks and (is_in_line or is_for_one_record(write.identity, earlier.identity))
    return Action.QUEUE if must_follow else Action.SEND


def _has_served_its_resend(write: NewWrite, entry: Entry) -> bool:
    """A write that is held has no entry. So once its client has left, that client's resend may get ahead of it."""
    if not write.has_left or entry.time < write.since or entry.state not in (State.UNDER_WAY, State.SAVED):
        return False
    is_the_resend = entry.position > write.position
    has_answered_it = entry.id in write.waited_for and entry.is_told and entry.duplicates > 0
    if not (is_the_resend or has_answered_it):
        return False
    is_suspect = write.dedupe and _is_senders_namesake(write, entry)
    has_new_login = is_suspect and differs_only_in_credential(write.identity, entry.identity)
    return has_new_login or is_copy(write.identity, entry.identity)


def _is_senders_namesake(write: NewWrite, entry: Entry) -> bool:
    return is_namesake(write.identity, entry.identity) and has_same_sender(write.identity, entry.identity)


def _in_doubt(write: NewWrite, earlier: Entry) -> Action:
    return Action.LOOK_UP if write.has_lookup and earlier.state in IN_DOUBT else Action.UNKNOWN


def _has_live_key(write: NewWrite, earlier: Entry) -> bool:
    return earlier.key_since is not None and earlier.key_since - 1 < write.now < earlier.key_since + write.key_lifetime


def _may_be_abandoned(write: NewWrite, earlier: Entry) -> bool:
    return write.is_fresh and earlier.client_at not in (None, write.process)


def _names_its_operation(entry: Entry) -> bool:
    """Whether its kept reply does, which a copy then follows. One that is `unknown` has lost the process that did."""
    return entry.state in (State.FOLLOWED, State.UNKNOWN) and entry.reply_size > 0


def _was_found_unheard(entry: Entry) -> bool:
    """A lookup found it, or its operation has succeeded, and no client has been told."""
    return entry.state is State.SAVED and entry.job is None and not entry.is_told
