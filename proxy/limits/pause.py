"""The pause after throttling, and the gradual start after it."""

from collections.abc import Sequence
from math import inf

from proxy.limits.limiter import Limiter
from proxy.limits.trial import Trial
from proxy.policy.limit_headers import LimitHeaders

LONGEST_PAUSE = 86_400.0
_PROBE_AFTER = 60.0

_FIRST_GAP = 0.25
_RAMP_SECONDS = 10.0
_AMPLE_CREDIT = 32


class Ramp(Limiter):
    """Starts slowly, since a sliding window frees only one call when a pause ends.

    One call goes, and each success lets two more go. So that a slow call holds nobody, time lets them go too,
    about three times as many in each quarter of a second.
    """

    __slots__ = ("_credit", "_by_time", "_next", "ends")

    def __init__(self) -> None:
        self.restart(-inf)

    @property
    def name(self) -> str:
        return "the slow start after a pause"

    def restart(self, start: float) -> None:
        self._credit = 1
        self._by_time = 1
        self._next = start
        self.ends = start + _RAMP_SECONDS

    def wait(self, now: float) -> float:
        return 0 if self._credit or now >= self.ends else max(self._next - now, 0)

    def take(self, now: float) -> None:
        if self._credit:
            self._credit -= 1
        else:
            self._by_time += 1
        self._next = min(max(self._next, now - 0.002), now) + _FIRST_GAP / self._by_time

    def succeed(self, now: float) -> None:
        self._credit += 2
        if self._credit > _AMPLE_CREDIT:
            self.ends = now


class Pause(Limiter):
    __slots__ = ("refusal", "began", "until", "ramp", "streak", "trial", "limit_headers", "_probe_at")

    def __init__(self) -> None:
        self.refusal = None
        self.began = self.until = self._probe_at = -inf
        self.ramp = Ramp()
        self.streak = 0  # pauses with no success between them
        self.trial: Trial | None = None  # set while it is only a guess which calls the API meant
        self.limit_headers: LimitHeaders | None = None  # of the refusal that asked for it

    @property
    def name(self) -> str:
        is_certain = self.refusal is not None and self.trial is None
        return "a pause that the API asked for" if is_certain else "a pause after other throttled calls"

    def wait(self, now: float) -> float:
        return max(self.until - now, 0)

    def least_wait(self, now: float, ahead: int) -> float:
        return self.wait(now)

    def is_over(self, now: float) -> bool:
        return now >= self.ramp.ends

    def extend(self, now: float, seconds: float, *, asked: bool, trial: Trial | None = None) -> None:
        """Only a pause that the API `asked` for refuses the calls that cannot wait it out, after any `trial`."""
        if now >= self.until or (asked and not (self.refusal and trial)):
            self.trial = trial
        if now >= self.until:
            self.streak += 1
            self.began = now
            self._probe_at = now + _PROBE_AFTER
            self.refusal = None
        elif asked != bool(self.refusal):  # the API's word replaces a guess, and a guess does not prolong it
            if not asked:
                return
            self.until = now
        self.refusal = "paused" if asked else None
        self.until = max(self.until, now + min(seconds, LONGEST_PAUSE))
        self.ramp.restart(self.until)

    def refusal_holds(self, now: float) -> bool:
        return self.refusal is not None and now < self.until

    def is_disproved_by(self, probing: "Sequence[Pause]", sent_at: float, now: float) -> bool:
        """Whether a success shows it to be needless. That call left at `sent_at`, past the pauses in `probing`."""
        return now < self.until and (self in probing or (self.trial is not None and sent_at > self.began))

    def may_probe(self, now: float) -> bool:
        """A long pause may be a mistake, so one call a minute asks again."""
        return now >= self._probe_at

    def probe(self, now: float) -> None:
        self._probe_at = now + _PROBE_AFTER

    def succeed(self, sent_at: float, now: float) -> None:
        if sent_at > self.began:  # the reply to an earlier call is old news
            self.streak = 0
            self.ramp.succeed(now)

    def lift(self, now: float) -> None:
        if now < self.until:
            self.until = now
            self.ramp.restart(now)
