"""What is sent again, what never is, and what the client gets in the end."""

from copy import copy
from math import inf
from random import Random

from proxy.config.models import Policy
from proxy.failure import Failure
from proxy.message import Reply, Request
from proxy.policy import backoff
from proxy.policy.budget import Budgets
from proxy.policy.credentials import is_signed
from proxy.policy.idempotency import Idempotency
from proxy.policy.progress import AFTER_SENDING, DOUBTFUL, FIRST_PROGRESS, Progress, safe_until
from proxy.policy.verdict import Effect, Verdict

_LAST_TRY_BEFORE = 0.2  # the deadline, under `attempts: unlimited`


class Retries:
    """The attempts of one call."""

    __slots__ = (
        "progress",
        "last_reply",
        "_status_in_doubt",
        "attempts",
        "throttled",
        "refused_tokens",
        "key_expires_at",
        "overtaken",
        "latest",
        "_policy",
        "_request",
        "_call",
        "_budgets",
        "_host",
        "_faults",
        "_borrowed",
        "_failure",
        "_doubt",
    )

    def __init__(self, policy: Policy, request: Request, call: Idempotency, budgets: Budgets, host: str) -> None:
        self._policy = policy
        self._request = request
        self._call = call
        self._budgets = budgets
        self._host = host
        self.progress: Progress = FIRST_PROGRESS
        self.last_reply: Reply | None = None
        self._status_in_doubt: int | None = None  # of the latest reply that left it in doubt
        self.attempts = self.throttled = self._faults = 0
        self.refused_tokens = 0  # 401s to a token that the proxy can replace
        self.key_expires_at = inf
        self.overtaken = False  # a newer write to its URL was sent, so a retry would undo that one
        self.latest: tuple[Reply | Failure, Verdict] | None = None  # how the latest attempt ended
        self._borrowed = False  # the attempt under way took from the budget
        self._failure: Failure | None = None  # of the latest attempt
        self._doubt: Failure | None = None  # why it is in doubt, unless a reply said so

    @property
    def in_doubt(self) -> bool:
        return self.progress in DOUBTFUL

    @property
    def status(self) -> int | None:
        """Of the reply that says most about the write."""
        if self.in_doubt:
            return self._status_in_doubt
        return None if self.last_reply is None else self.last_reply.status

    def inherit_doubt(self, key_expires_at: float) -> None:
        """For a write that was sent before, with an unknown outcome."""
        self.progress = Progress.IN_DOUBT
        self.key_expires_at = key_expires_at
        self._doubt = Failure("outcome_unknown", detail="an earlier send is unknown", sent=True)

    def learn(self, outcome: Reply | Failure, verdict: Verdict) -> bool:
        """Takes in an attempt, and returns whether another might fare better."""
        before = self.progress
        may_help = verdict.transient or (verdict.conflict and self.in_doubt)
        self.latest = outcome, verdict
        self.attempts += 1
        if isinstance(outcome, Failure):
            self._failure = outcome
            if outcome.sent:
                self.progress = AFTER_SENDING[before][verdict.effect]
                self._doubt = self._doubt or outcome
        else:
            self.progress = AFTER_SENDING[before][verdict.effect]
            if self.progress in DOUBTFUL:
                self._status_in_doubt = outcome.status
            if not (verdict.unauthorized and self._may_have_spent_its_signature()):
                self.last_reply = outcome
                self._failure = None
            if self._budgets.spent and not (verdict.transient or verdict.fault):
                self._budgets.succeed(self._host, retry=self._borrowed)
        self._borrowed = False
        if verdict.is_free:
            self.throttled += 1
        else:
            self._faults += 1
        return may_help

    def is_safe(self, at: float) -> bool:
        """Whether sending at this moment can neither repeat a write nor undo a newer one."""
        call = self._call
        if self.overtaken and call.by_method and not call.keyed:
            return False
        return at < safe_until(self.progress, call, self.key_expires_at)

    def could_follow(self, verdict: Verdict, now: float) -> bool:
        """Whether a retry could follow an attempt that has yet to be taken in."""
        after = copy(self)
        after.progress = AFTER_SENDING[self.progress][verdict.effect]
        if not ((verdict.transient or (verdict.conflict and self.in_doubt)) and after.is_safe(now)):
            return False
        retry = self._policy.retry
        if verdict.is_free:
            return self.throttled + 1 < self._most_throttled
        return self._faults + 1 < retry.attempts and self._budgets.has_room(self._host, retry.budget, now)

    def delay(
        self, verdict: Verdict, now: float, until: float, random: Random, *, is_patient: bool = False
    ) -> float | None:
        """The wait before the next attempt, or None if that would be unsafe, or attempts, time or budget ran out.

        For a call that `is_patient`, only time limits the attempts that had no effect.
        """
        retry = self._policy.retry
        hint = verdict.hints.delay or 0
        free = verdict.is_free
        count, most = (self.throttled, self._most_throttled) if free else (self._faults, retry.attempts)
        delay = max(backoff.delay(retry.backoff, count - 1, random), hint)
        if retry.attempts == inf and (left := until - _LAST_TRY_BEFORE - now) >= max(hint, backoff.LEAST):
            delay = min(max(delay, backoff.LEAST), left)
        elif retry.attempts == inf:
            return None
        if now + delay > until or not self.is_safe(now + delay):
            return None
        if is_patient and verdict.effect is Effect.NONE:
            return max(delay, backoff.LEAST)
        if count >= most:
            return None
        if not free:
            if not self._budgets.take(self._host, retry.budget, now):
                return None
            self._borrowed = True
            delay = min(delay + random.uniform(0, hint / 10), until - now)  # calls with one hint come back apart
        return delay

    def conclude(self, refusal: Failure | None = None) -> Reply | Failure:
        """What the client gets. `refusal` is what kept a further attempt from being sent."""
        if self._borrowed:
            self._budgets.succeed(self._host, retry=True)
        last = refusal or self._failure
        if last is not None and last.unfinished:
            return last
        if self.progress in DOUBTFUL and (self._call.write or not self._call.repeatable):
            if self._doubt is not None:
                return self._doubt.as_unknown()
            if self.progress is Progress.RESENT_IN_DOUBT:
                return Failure("outcome_unknown", detail="a gateway gave up, and no resend succeeded", sent=True)
        if last is not None and last.code == "cancelled":
            return last
        stopped = refusal if refusal is not None and refusal.code == "shutting_down" else None
        outcome = self.last_reply or stopped or self._failure or refusal
        assert outcome is not None
        return outcome

    @property
    def _most_throttled(self) -> float:
        retry = self._policy.retry
        return inf if retry.attempts == inf else retry.throttled_attempts

    def _may_have_spent_its_signature(self) -> bool:
        """A 401 then says only that an earlier attempt used up the nonce, so the client gets that one's outcome."""
        was_sent = self.last_reply is not None or (self._failure is not None and self._doubt is not None)
        return was_sent and is_signed(self._request)
