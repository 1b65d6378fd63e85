"""Which endpoints a remaining count speaks for: those that name its bucket, or whose own counts continue it."""

from proxy.limits.pace import Departure
from proxy.limits.remaining import RemainingCount
from proxy.limits.scope import Endpoint
from proxy.policy.hints import Hints, Remaining
from proxy.recent import Recent

_MOST_BUCKETS = 100
_CANDIDATES = 4  # the counts last reported, which another endpoint's may continue
_SHORTEST_WINDOW = 1.0


class Counts:
    def __init__(self) -> None:
        self.latest: Recent[RemainingCount, None] = Recent(_CANDIDATES)
        self._buckets: Recent[tuple[str, str], RemainingCount] = Recent(_MOST_BUCKETS)

    def learn(
        self, endpoint: Endpoint, hints: Hints, call: Departure, sent: int, now: float, *, throttled: bool
    ) -> None:
        remaining = hints.remaining
        own = endpoint.count
        if remaining is None:
            if own is None or own.is_stale(now):
                endpoint.count_against(None)
            elif not throttled:
                own.succeed_without_count(now)
            return
        if not throttled:  # where replies take longer than the API's window, a count is out of date when it arrives
            endpoint.counts_are_late = now - call.at > max(remaining.reset, _SHORTEST_WINDOW)
        if endpoint.counts_are_late:
            endpoint.count_against(None)
            return
        if hints.bucket:
            bucket = hints.bucket, endpoint.resource
            count = self._buckets.put(bucket, self._buckets.get(bucket) or RemainingCount())
        else:
            count = self._unnamed(endpoint, remaining, call, sent, now)
        endpoint.count_against(count)
        count.learn(remaining, endpoint.key, call.number, sent, now)
        self.latest.put(count, None)

    def _unnamed(
        self, endpoint: Endpoint, remaining: Remaining, call: Departure, sent: int, now: float
    ) -> RemainingCount:
        """The count that a reading belongs to, where the API names no bucket.

        One limit may cover several endpoints. With a count each, every one would take all that remains for its own.
        """
        own = endpoint.count
        if own is not None and own.reporter != endpoint.key:
            return RemainingCount() if own.is_contradicted_by(remaining, call.number, call.in_flight, now) else own
        if own is not None and own.is_continued_by(remaining, call.number, 0, now):
            return own
        others_in_flight = call.in_flight + sent - call.number
        for other in reversed(self.latest):
            if other.reporter != endpoint.key and other.is_continued_by(remaining, call.number, others_in_flight, now):
                return other
        return own or RemainingCount()
