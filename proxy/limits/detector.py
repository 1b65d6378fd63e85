"""Tells a limit from stray 429s, by how closely the refused calls follow each other in order of sending."""

from bisect import insort
from math import log
from typing import NamedTuple

# A sequential probability ratio test between "an eighth of all calls are refused at random" and "most are refused".
# Each refused call adds the first weight, and each accepted one the second.
_REFUSED = log(0.6 / 0.125)
_ACCEPTED = log(0.4 / 0.875)
_CONVINCED = 9.0  # six refusals in a row reach this
_UNLIKELY = 2e-6  # a probability; it is this low since a needless pause can hold thousands of calls
_REMEMBERED = 32


class Refusal(NamedTuple):
    number: int  # in order of sending
    in_flight: int  # when it left
    endpoint: str


def spans_endpoints(refusals: list[Refusal]) -> bool:
    return len({refusal.endpoint for refusal in refusals}) > 1


class ThrottleDetector:
    __slots__ = ("_refused",)

    def __init__(self) -> None:
        self._refused: list[Refusal] = []

    def add(self, refusal: Refusal) -> None:
        insort(self._refused, refusal)
        del self._refused[:-_REMEMBERED]

    def run(self) -> list[Refusal]:
        """The latest refusals that have no accepted call between them."""
        latest = self._refused[-1].number if self._refused else 0
        return [one for back, one in enumerate(reversed(self._refused)) if latest - one.number == back]

    def run_is_no_chance(self) -> bool:
        """Whether more were refused in a row than chance explains. Two are enough, unless lone refusals are common."""
        numbers = {refusal.number for refusal in self._refused}
        strays = sum(number - 1 not in numbers and number + 1 not in numbers for number in numbers)
        if strays < 3:
            return len(self.run()) >= 2
        return min(len(numbers) / (max(numbers) - min(numbers)), 0.15) ** len(self.run()) < _UNLIKELY

    def proof_of_a_limit(self, *, hinted: bool) -> list[Refusal]:
        """The latest refusals, if they are too dense to be chance. `hinted` means that the last named a wait."""
        latest = self._refused[-1].number
        for count, refusal in enumerate(reversed(self._refused), 1):
            if count * _REFUSED + (latest - refusal.number + 1 - count) * _ACCEPTED >= _CONVINCED:
                return self._refused[-count:]
        # Such a wait pauses the calls that would have made the run longer, so two in a row have to do.
        return run if hinted and len(run := self.run()) > 1 else []
