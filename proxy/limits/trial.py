"""Tests a pause that is wider than the throttled calls, with real ones: the first at once, then ever fewer."""

from collections.abc import Hashable
from math import inf

from proxy.limits.limiter import Limiter

# The first four calls are tests, since several recipients in a row may each be throttled by themselves. Then the 8th,
# 15th and 29th are: with even gaps, the tests of tenants that take turns would all fall to the same one.
_FIRST_TESTS = 4
_NEXT_TEST = 8
_FIRST_AT_NEW_ENDPOINTS = 2  # further tests, since failing endpoints may have used up the first four
_SHORTEST_TURN = 1.0  # others wait only this long for a test, which may be a slow call


class Trial(Limiter):
    """Calls wait here for the test that is under way. Then each is a test, or is left to the pause."""

    __slots__ = ("under_way", "_calls", "_next_test", "_at_new_endpoints", "_turn", "_turn_ends")

    def __init__(self, refusal_took: float) -> None:
        self.under_way: set[Hashable] = set()
        self._calls = self._at_new_endpoints = 0
        self._next_test = _NEXT_TEST
        self._turn = max(_SHORTEST_TURN, 3 * refusal_took)  # a test that takes longer is hardly being refused
        self._turn_ends = -inf

    @property
    def name(self) -> str:
        return "another call's test of a pause"

    def wait(self, now: float) -> float:
        return max(self._turn_ends - now, 0) if self.under_way else 0

    def is_next_a_test(self, *, is_at_a_new_endpoint: bool) -> bool:
        """Counts that call. No call is refused while a test is under way, so beside a slow one it is a test too."""
        self._calls += 1
        self._at_new_endpoints += is_at_a_new_endpoint
        if self._calls >= self._next_test:
            self._next_test = 2 * self._next_test - 1
            return True
        is_early = is_at_a_new_endpoint and self._at_new_endpoints <= _FIRST_AT_NEW_ENDPOINTS
        return self._calls <= _FIRST_TESTS or is_early or bool(self.under_way)

    def begin(self, test: Hashable) -> None:
        self.under_way.add(test)
        self._turn_ends = inf

    def send(self, test: Hashable, now: float) -> None:
        """The others' wait is timed from here, since the test may have waited for a configured limit first."""
        if test in self.under_way:
            self._turn_ends = now + self._turn

    def end(self, test: Hashable, *, was_refused: bool) -> None:
        """If a test shows nothing, as when its connection breaks, the next call takes its place."""
        if test in self.under_way:
            self.under_way.remove(test)
            if not was_refused:
                self._calls = min(self._calls, _FIRST_TESTS - 1)
