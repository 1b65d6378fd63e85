"""What a refusal can be about, beyond one call: an endpoint, or a whole credential. Each keeps its own evidence."""

from math import inf
from random import Random
from typing import NamedTuple

from proxy.config.models import Backoff
from proxy.limits.detector import Refusal, ThrottleDetector
from proxy.limits.pace import Departure, Pace, Traffic
from proxy.limits.pause import Pause
from proxy.limits.remaining import RemainingCount
from proxy.limits.trial import Trial
from proxy.policy import backoff
from proxy.policy.limit_headers import LimitHeaders

_OUT_OF_TURN = 1  # calls whose refusal may simply not have arrived yet


class Hinted(NamedTuple):
    """A refusal that asked for a pause."""

    call: Departure
    identity: str
    endpoint: str
    until: float


class Scope(Traffic):
    __slots__ = ("pause", "pace", "detector", "limit_headers", "_last_hinted", "_sent_before_pause")

    def __init__(self) -> None:
        super().__init__()
        self.pause: Pause | None = None
        self.pace: Pace | None = None
        self.detector = ThrottleDetector()
        self.limit_headers: LimitHeaders | None = None  # the latest
        self._last_hinted: Hinted | None = None
        self._sent_before_pause = 0

    def send(self, at: float, *, evidence: bool) -> Departure:
        """A call whose refusal would be no evidence gets its number only if it is accepted."""
        self.sent += evidence
        self.in_flight += 1
        return Departure(self.sent, at, self.in_flight - 1)

    def accept(self, call: Departure, now: float, *, evidence: bool) -> None:
        self.sent += not evidence
        if self._last_hinted is not None and call.at >= self._last_hinted.call.at:
            self._last_hinted = None
        if self.pause is not None:
            self.pause.succeed(call.at, now)
            if not self.pause.streak and self.pause.is_over(now):
                self.pause = None
        if self.pace is not None:
            self.pace.accept(call, now)

    def add_hinted(self, refusal: Hinted) -> Hinted | None:
        """Returns the one before it, if the two are of different calls, and no other call was sent between them."""
        before = self._last_hinted
        self._last_hinted = refusal
        in_a_row = before and abs(refusal.call.number - before.call.number) <= 1 and before.identity != refusal.identity
        return before if in_a_row else None

    def learn_pace(self, call: Departure, proof: list[Refusal], now: float) -> None:
        in_flight = min((refusal.in_flight for refusal in proof), default=None)
        if self.pace is not None and not self.pace.is_forgotten(now):
            self.pace.refuse(call, in_flight, now)
        elif in_flight is not None:
            self.pace = Pace(self, call._replace(in_flight=proof[0].in_flight), in_flight, now)

    def hold(self, seconds: float, now: float, *, asked: bool, trial: Trial | None = None) -> Pause:
        pause = self.pause = self.pause or Pause()
        if now >= pause.until:
            self._sent_before_pause = self.sent
        pause.extend(now, seconds, asked=asked, trial=trial)
        if self.pace is not None:
            self.pace.paused(pause.until)
        return pause

    def guess_pause(self, call: Departure, settings: Backoff, random: Random, *, begin: bool) -> float | None:
        """The pause after a refusal that names no wait. It grows while refusals go on, and starts only if `begin`."""
        if (pause := self.pause) is not None and pause.streak:
            if call.at <= pause.began:
                return None
            # Successes may be slow, so a call that was not refused counts as one. Or stray 429s would grow the pause.
            if call.number - self._sent_before_pause > len(self.detector.run()) + _OUT_OF_TURN:
                pause.streak = 0
        streak = pause.streak if pause is not None else 0
        return backoff.ceiling(settings, streak) * random.uniform(0.5, 1) if streak or begin else None


class Endpoint(Scope):
    __slots__ = (
        "key",
        "name",
        "resource",
        "refused_at",
        "has_succeeded",
        "count",
        "counts_are_late",
        "_unanswered",
    )

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.name = ""
        self.resource = ""  # its path's first ID, at an API that counts each such resource apart
        self.refused_at = -inf
        self.has_succeeded = False
        self.count: RemainingCount | None = None
        self.counts_are_late = False
        self._unanswered = 0

    def add_unanswered(self, change: int) -> None:
        self._unanswered += change
        if self.count is not None:
            self.count.unanswered += change

    def count_against(self, count: RemainingCount | None) -> None:
        unanswered = self._unanswered
        self.add_unanswered(-unanswered)
        self.count = count
        self.add_unanswered(unanswered)
