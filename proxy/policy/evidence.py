"""Tells a limit from stray 429s, by how closely the refused calls follow each other in order of sending."""

from bisect import insort
from collections import deque
from math import log

# A sequential likelihood test between "an eighth of all calls are refused at random" and "most are refused".
_REFUSED, _ACCEPTED = log(0.6 / 0.125), log(0.4 / 0.875)
_CONVINCED = 9.0  # six in a row
_UNLIKELY = 4e-4
_LEAST_STRAY_SHARE = 0.015
_REMEMBERED = 32


class Evidence:
    __slots__ = ("_refused", "_strays")

    def __init__(self) -> None:
        self._refused: list[tuple[int, int]] = []  # each call's number, and the calls under way when it left
        self._strays: deque[int] = deque(maxlen=_REMEMBERED)

    def add(self, number: int, crowd: int) -> None:
        if self._refused and number > self._refused[-1][0] + 1 and self._in_a_row() == 1:
            self._strays.append(self._refused[-1][0])
        insort(self._refused, (number, crowd))
        del self._refused[:-_REMEMBERED]

    def is_a_run(self) -> bool:
        """More were refused in a row than the strays seen so far would explain. With none seen, that is two."""
        since = self._refused[-1][0] - self._strays[0] if self._strays else 0
        share = min(max(len(self._strays) / (since + 10), _LEAST_STRAY_SHARE), 0.2)
        return share ** self._in_a_row() < _UNLIKELY

    def crowd_at_limit(self) -> int | None:
        """If the latest refusals prove a limit, the fewest calls that were under way at any of them."""
        latest, fewest = self._refused[-1]
        for count, (number, crowd) in enumerate(reversed(self._refused), 1):
            fewest = min(fewest, crowd)
            if count * _REFUSED + (latest - number + 1 - count) * _ACCEPTED >= _CONVINCED:
                return fewest
        return None

    def _in_a_row(self) -> int:
        latest = self._refused[-1][0]
        return sum(latest - number == back for back, (number, _) in enumerate(reversed(self._refused)))
