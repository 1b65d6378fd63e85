"""Notices an API that throttles certain items for ever.

Otherwise a crawl would spend all its attempts on each such item, and take several times as long as with no proxy.
The sign is one call that is refused again and again, while a later one succeeds at its first attempt.
"""

from math import inf

FEW_ATTEMPTS = 3
_OFTEN = 5
_RUN_OF_A_LIMIT = 4  # this many different calls refused in a row show a limit, and no fault of the items
_REMEMBERED_FOR = 600.0


class HopelessItems:
    __slots__ = ("_suspected_at", "_until")

    def __init__(self) -> None:
        self._suspected_at = inf
        self._until = -inf

    def exist(self, now: float) -> bool:
        return now < self._until

    def refuse(self, times: int, in_a_row: int, now: float) -> None:
        """This call has now been refused so many `times`, and so many different ones `in_a_row`."""
        if in_a_row >= _RUN_OF_A_LIMIT:
            self._forget()
        elif times >= _OFTEN and in_a_row <= 1:
            self._suspected_at = now

    def accept(self, refusals: int, sent_at: float, now: float) -> None:
        if refusals >= FEW_ATTEMPTS:  # it got through in the end, so such calls are not hopeless
            self._forget()
        elif sent_at >= self._suspected_at:
            self._suspected_at = inf
            self._until = self._until if refusals else now + _REMEMBERED_FOR

    def _forget(self) -> None:
        self._suspected_at = inf
        self._until = -inf
