"""The judge: what the API accepted in a run, against the "clean" run, which has no fault.

It does not use the proxy's own idea of a duplicate, since that is what a rehearsal tests.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from typing import NamedTuple

from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.fields import Field
from proxy.rehearsal.record import Arrival, Run, Try


class Count(NamedTuple):
    saved_twice: int = 0
    listed: int = 0
    stopped: int = 0
    lost: int = 0

    @property
    def missing(self) -> int:
        return self.listed + self.stopped + self.lost


def total(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(*counts, strict=True)))


class Comparison:
    """One endpoint's writes in two runs."""

    def __init__(self, endpoint: Endpoint, clean: Run, run: Run) -> None:
        self._endpoint = endpoint
        self._clean = clean
        self._run = run
        self._clean_tries = clean.tries_at(endpoint)
        self._tries = run.tries_at(endpoint)
        self.stable = _stable_fields(self._clean_tries, self._tries)
        self._clean_saves = self._saves(clean)
        self._contents = Counter(map(self.content_of, self._clean_saves))
        self.tells_writes_apart = len(self._contents) == len(self._clean_saves)

    def content_of(self, write: Try) -> Hashable:
        """What is the same whenever the program does this piece of work."""
        return tuple(write.fields.get(field) for field in self.stable)

    def count(self) -> Count:
        clean = self._clean_saves
        saves = self._saves(self._run)
        if (by_items := _count_by_items(clean, saves)) is not None:
            twice, missing = by_items
        else:
            twice = self._saved_twice(clean, saves)
            missing = max(len(clean) - (len(saves) - twice), 0)
        listed = min(self._listed_and_unsaved(saves), missing)
        if self._run.exit:
            return Count(twice, listed, stopped=missing - listed)
        return Count(twice, listed, lost=missing - listed)

    def may_be_other_work(self) -> bool:
        """Whether the two runs differ in a way that neither resends nor a failure of the program explain."""
        if self._refusals(self._run) > self._refusals(self._clean) and self.count().missing:
            return True  # as when the test server still has the last run's orders
        if self.tells_writes_apart:
            more = len(set(map(self.content_of, self._tries))) - len(set(map(self.content_of, self._clean_tries)))
        else:
            more = len(self._tries) - len(self._clean_tries)
        return more > 0 or (more < 0 and not self._run.exit)

    def is_repeated_by_the_proxy(self) -> bool:
        saves = self._saves(self._run)
        return len(set(saves)) < len(saves)

    def _saves(self, run: Run) -> list[Try]:
        """Repeats under one idempotency key, or by a repeatable method, count once."""

        def once_for(arrival: Arrival) -> Hashable:
            if arrival.write.has_repeatable_method:
                return arrival.write.path, self.content_of(arrival.write)
            return arrival.idempotency_key or arrival

        accepted = (one for one in run.arrivals_at(self._endpoint) if one.is_accepted)
        return list({once_for(one): one.write for one in accepted}.values())

    def _saved_twice(self, clean: list[Try], saves: list[Try]) -> int:
        """A duplicate and a loss in one run leave the number the same, so single writes are followed too."""
        if any(one.has_repeatable_method for one in saves):
            return max(len({one.path for one in saves}) - len({one.path for one in clean}), 0)
        every = (*clean, *saves)
        incidental = {field for one in every for field in one.fields if field.kind == "header"}
        incidental.update(field for one in every for field in one.clock_readings)
        keys: list[Callable[[Try], Hashable]] = [lambda one: (one.likeness(without=incidental), self.content_of(one))]
        if self.tells_writes_apart:
            keys.append(self.content_of)
        found = [_surplus(clean, saves, key) for key in keys]
        references = [(one.path, one.reference) for one in saves if one.reference]
        if len({(one.path, one.reference) for one in clean if one.reference}) == len(clean):
            found.append(len(references) - len(set(references)))
        return max(len(saves) - len(clean), *found)

    def _listed_and_unsaved(self, saves: list[Try]) -> int:
        """The writes that the journal lists, less those that were saved after all, which must not excuse a loss."""
        listed = [one for one in self._run.listed if one.endpoint == self._endpoint]
        key = self.content_of if self.tells_writes_apart else lambda one: one.reference or one
        return len(set(map(key, listed)) - set(map(key, saves)))

    def _refusals(self, run: Run) -> int:
        return sum(not one.is_accepted for one in run.arrivals_at(self._endpoint))


def _stable_fields(clean: list[Try], tries: list[Try]) -> list[Field]:
    """The fields whose values all occur in the clean run too. That leaves out timestamps, nonces and new IDs."""
    known = {pair for one in clean for pair in one.fields.items()}
    changing = {field for one in tries for field, values in one.fields.items() if (field, values) not in known}
    changing.update(field for one in (*clean, *tries) for field in one.clock_readings)
    return sorted({field for field, _ in known} - changing)


def _surplus(clean: list[Try], saves: list[Try], key: Callable[[Try], Hashable]) -> int:
    """How many saves repeat a `key`. If the clean run repeats keys too, only the repeats beyond its own count."""
    before = Counter(map(key, clean))
    now = Counter(map(key, saves))
    if len(before) == len(clean):
        return len(saves) - len(now)
    return sum(count for value, count in (now - before).items() if value in before)


def _count_by_items(clean: list[Try], saves: list[Try]) -> tuple[int, int] | None:
    """For a program that sent the same items in other batches than in the clean run, and else None.

    Returns how many batches repeat an item, and how many of the clean run's have an item that was not saved.
    """
    counts = []
    for field in clean[0].fields if clean else ():
        before, now = ([one.fields.get(field, ()) for one in writes] for writes in (clean, saves))
        items, saved = (Counter(chain(*batches)) for batches in (before, now))
        names_each_item = field.is_in_a_list and all((*before, *now)) and max(items.values()) == 1
        if names_each_item and saved.keys() <= items.keys() and not set(now) <= set(before):
            missing = sum(not saved.keys() >= set(batch) for batch in before)
            counts.append((_batches_that_repeat(now), missing))
    return min(counts, default=None)


def _batches_that_repeat(batches: list[tuple[str, ...]]) -> int:
    seen: set[str] = set()
    repeating = 0
    for batch in batches:
        repeating += not seen.isdisjoint(batch)
        seen.update(batch)
    return repeating
