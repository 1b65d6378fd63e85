"""The calls of each host and credential, and what the API has taught them, within a bound on memory."""

from proxy.limits.learned import LearnedLimits
from proxy.limits.permit import Permit
from proxy.recent import Recent

_IDLE_AFTER = 5.0
_IDLE_AFTER_LEARNING = 180.0
_MOST_ENTRIES = 20_000  # credentials, endpoints and paused calls, of all hosts
_HOSTS_SHOWN = 1024
_SHOWN_OF_EACH = 20


class Throttle:
    __slots__ = ("under_way", "waiting", "used_at", "reviewed_at", "learned")

    def __init__(self) -> None:
        self.under_way: dict[Permit, None] = {}  # in order of sending
        self.waiting: dict[Permit, None] = {}
        self.used_at = self.reviewed_at = 0.0
        self.learned: LearnedLimits | None = None  # most never learn anything, and cost the least that way

    def grant(self, permit: Permit, now: float) -> None:
        permit.granted_at = self.used_at = now
        permit.others_in_flight = len(self.under_way)
        self.under_way[permit] = None
        if self.learned is not None:
            self.learned.send(permit)

    def taught(self) -> LearnedLimits:
        if self.learned is None:
            self.learned = LearnedLimits(self.under_way)
        return self.learned

    def is_worth_keeping(self, now: float) -> bool:
        if self.learned is None:
            return now < self.used_at + _IDLE_AFTER
        return now < self.used_at + _IDLE_AFTER_LEARNING or any(pause.wait(now) for pause in self.learned.pauses())


class Throttles(dict[str, Throttle]):
    def __init__(self) -> None:
        self.lately_taught: Recent[str, Recent[str, None]] = Recent(_HOSTS_SHOWN)  # each host's keys, for the page

    def teach(self, key: str) -> LearnedLimits:
        """What this throttle has learned, to add to it. The status then lists it among its host's."""
        host = key.partition(" ")[0]
        self.lately_taught.put(host, self.lately_taught.get(host) or Recent(_SHOWN_OF_EACH)).put(key, None)
        return self[key].taught()

    def __missing__(self, key: str) -> Throttle:
        throttle = self[key] = Throttle()
        return throttle

    def sweep(self, now: float) -> None:
        """Forgets those that are idle, and past the bound, those that were used longest ago."""
        room = _MOST_ENTRIES
        for key, throttle in sorted(self.items(), key=lambda entry: -entry[1].used_at):
            learned = throttle.learned
            if not (throttle.under_way or throttle.waiting or (room > 0 and throttle.is_worth_keeping(now))):
                del self[key]
            elif learned is not None:
                room -= 4 + len(learned.endpoints) + len(learned.calls)  # its empty tables take the room of four
