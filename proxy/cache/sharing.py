"""Which attempts a read may wait for: one that identical reads have under way, or one that its client gave up on."""

from typing import NamedTuple

from proxy.cache.fetch import OUTLIVES_FOR, Fetch
from proxy.cache.read import Read
from proxy.recent import Recent

_MOST_KEYS = 10_000
_MOST_ABANDONED = 256


class Abandoned(NamedTuple):
    fetch: Fetch
    until: float


class Sharing:
    def __init__(self) -> None:
        self._latest: dict[str, Fetch] = {}  # by key, while it has no outcome
        self._not_worth_it: Recent[str, None] = Recent(_MOST_KEYS)  # the keys whose last reply could not be shared
        self._abandoned: Recent[tuple[str, str], Abandoned] = Recent(_MOST_ABANDONED)  # by key and client

    def is_worth_it(self, read: Read) -> bool:
        return read.key not in self._not_worth_it

    def under_way_for(self, read: Read) -> Fetch | None:
        """An attempt that its client gave up on may hang, so no other client waits for it."""
        fetch = self._latest.get(read.key)
        return fetch if fetch is not None and self.is_worth_it(read) and not fetch.is_detached else None

    def is_latest(self, fetch: Fetch) -> bool:
        return self._latest.get(fetch.read.key) is fetch

    def begin(self, fetch: Fetch) -> None:
        if (before := self._latest.get(fetch.read.key)) is not None:
            before.wake_waiters()
        self._latest[fetch.read.key] = fetch

    def note_outcome(self, fetch: Fetch) -> None:
        key = fetch.read.key
        if fetch.is_worth_sharing:
            self._not_worth_it.pop(key, None)
        elif fetch.has_an_answer:
            self._not_worth_it.put(key, None)
        if self.is_latest(fetch):
            del self._latest[key]
        elif (latest := self._latest.get(key)) is not None:
            latest.wake_waiters()
        fetch.wake_waiters()

    def abandon(self, read: Read, fetch: Fetch, until: float | None = None) -> None:
        """Keeps a fetch that its client gave up on, for that client's next try."""
        if fetch.is_private or (fetch.may_be_endless and fetch.body is not None and fetch.body.was_read):
            return
        self._abandoned.put((read.key, read.client), Abandoned(fetch, until or read.now + OUTLIVES_FOR))
        fetch.wake_waiters()

    def take_abandoned(self, read: Read) -> Abandoned | None:
        """Only the very next try gets it, since a later one may have seen something newer."""
        found = self._abandoned.pop((read.key, read.client), None) if self._abandoned else None
        is_good = found is not None and read.now < found.until and not read.has_missed_a_write(found.fetch.generation)
        return found if is_good else None

    def sweep(self, now: float) -> None:
        for name in [name for name, one in self._abandoned.items() if now >= one.until]:
            del self._abandoned[name]
