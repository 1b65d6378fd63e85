"""What this process knows of its own writes sooner than the journal can."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from proxy.clock import Clock
from proxy.message import printable
from proxy.pipeline.call import Call
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.facts import Facts
from proxy.policy.credentials import unsigned_target
from proxy.recent import Recent
from proxy.tasks import Tasks
from proxy.writes.entry import Entry
from proxy.writes.identity import Identity, client_of, is_copy, is_for_one_record
from proxy.writes.journal import steps
from proxy.writes.journal.journal import Journal
from proxy.writes.proof import Proof
from proxy.writes.resemblance import Resemblance
from proxy.writes.states import CLOSED, State

TURNS_TO_SEE_A_DEPARTURE = 3  # of the loop: to read the close, to wake that call, and to wake its first try
_MOST_WATCHED = 100_000
_MOST_LEFT = 20_000
_MOST_ALIKE = 32
_SLOW_AFTER = 0.5
_KEYS_GATHERED_FOR = 0.05
_KEYS_AT_ONCE = 500

WriteSubject = tuple[str, ...]  # a sender, an origin, and a target or a reference


class LiveWrite(Protocol):
    id: str
    call: Call
    delivery: Delivery
    entry: Entry | None
    is_overtaken: bool

    @property
    def identity(self) -> Identity: ...

    @property
    def proof(self) -> Proof: ...

    def as_entry(self) -> Entry: ...

    def store_note(self) -> object: ...


class Siblings(Protocol):
    """The processes that serve the same clients, while one replaces another."""

    async def catch_up(self) -> None:
        """Returns once all that they knew when it was called has been heard."""

    def watch(self, origin: str, path: str, until: float) -> None: ...

    def expect_resend(self, resemblance: Resemblance, copy: str, until: float) -> None: ...

    def overtake(self, identity: Identity, subjects: Sequence[WriteSubject], arrived: float) -> None: ...


@dataclass(slots=True)
class OwnRun:
    """The writes of one `exec`, which may share its journal."""

    unfinished: set[str] = field(default_factory=set)  # the IDs of jobs, and of entries that were left open
    referenced: set[str] = field(default_factory=set)  # those of the entries that have a reference
    duplicates: int = 0


class UnderWay:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        self.delayed: set[str] = set()  # the IDs of those that the proxy has held
        self.watched: Recent[tuple[str, str], float] = Recent(_MOST_WATCHED)  # until when, by origin and path
        self.own_run: OwnRun | None = None  # it gathers only if it is set
        self.siblings: Siblings | None = None
        self._left: Recent[str, Recent[str, tuple[Resemblance, float]]] = Recent(_MOST_LEFT)  # by shape and by copy
        self._journal = journal
        self._clock = clock
        self._writes: dict[str, LiveWrite] = {}
        self._followers: dict[str, list[Callable[[], None]]] = {}
        self._replaceable = _Replaceable()
        self._keyed_successes: list[LiveWrite] = []
        self._tasks = Tasks()

    def enter(self, write: LiveWrite) -> None:
        self._writes[write.id] = write

    def leave(self, write: LiveWrite) -> None:
        if self._writes.get(write.id) is write:
            del self._writes[write.id]
            self.delayed.discard(write.id)
            if write.id in self._followers:
                for wake in self._followers.pop(write.id):
                    wake()
        if write in self._replaceable.places:
            self._replaceable.remove(write)

    def follow(self, entry_id: str, wake: Callable[[], None]) -> bool:
        """Has `wake` called when that write ends. Returns False unless it is under way in this process."""
        if is_ours := entry_id in self._writes:
            self._followers.setdefault(entry_id, []).append(wake)
        return is_ours

    def has(self, entry_id: str) -> bool:
        return entry_id in self._writes

    def as_it_stands(self, entry: Entry) -> Entry:
        """A client may have left just before it sent its write again, or while the journal was read."""
        if entry.state is not State.UNDER_WAY or entry.client_at != self._journal.process:
            return entry
        write = self._writes.get(entry.id)
        return entry._replace(client_at=None) if write is None or write.call.link.ended else entry

    def watch(self, facts: Facts, seconds: float) -> None:
        """For this long, any write to that path asks the journal first."""
        until = self._clock.now() + seconds
        self.watch_until(facts.route.real_origin, facts.path, until)
        if self.siblings is not None:
            self.siblings.watch(facts.route.real_origin, facts.path, until)

    def watch_until(self, origin: str, path: str, until: float) -> None:
        self.watched.put((origin, path), max(self.watched.get((origin, path), 0), until))

    def expect_resend(self, resemblance: Resemblance, copy: str, seconds: float) -> None:
        """Of the write whose hash is `copy`, and whose client has hung up."""
        until = self._clock.now() + seconds
        self.expect_resend_until(resemblance, copy, until)
        if self.siblings is not None:
            self.siblings.expect_resend(resemblance, copy, until)

    def expect_resend_until(self, resemblance: Resemblance, copy: str, until: float) -> None:
        alike = self._left.get(resemblance.shape) or Recent(_MOST_ALIKE)
        self._left.put(resemblance.shape, alike).put(copy, (resemblance, until))

    def tell_all(self) -> None:
        """Tells the siblings which resends are expected, for one that has just joined."""
        assert self.siblings is not None
        for (origin, path), until in self.watched.items():
            self.siblings.watch(origin, path, until)
        for alike in self._left.values():
            for copy, (resemblance, until) in alike.items():
                self.siblings.expect_resend(resemblance, copy, until)

    def resent_by(self, resemblance: Resemblance) -> set[str]:
        """The `copy` hashes of the writes that this one may be the resend of."""
        alike = self._left.get(resemblance.shape) or Recent(0)
        now = self._clock.now()
        return {copy for copy, (earlier, until) in alike.items() if now < until and resemblance.is_resend_of(earlier)}

    def is_watched(self, facts: Facts) -> bool:
        return self.watched.get((facts.route.real_origin, facts.path), 0) > self._clock.now()

    def await_newer(self, write: LiveWrite) -> None:
        """From here on, a newer write for its record ends its retries."""
        if write not in self._replaceable.places:
            self._replaceable.add(write)

    def overtake_older(self, write: LiveWrite) -> None:
        """As it is first sent. A retry of an older one would undo it."""
        if rivals := self._replaceable.rivals_of(write):
            self._overtake(rivals, write.identity, write.call.time.arrived)
        if self.siblings is not None:
            self.siblings.overtake(write.identity, _subjects_of(write), write.call.time.arrived)
        if write.delivery.idempotency.replaces or write.delivery.idempotency.by_method:
            self.await_newer(write)

    def overtake_for_a_sibling(self, identity: Identity, subjects: Sequence[WriteSubject], arrived: float) -> None:
        self._overtake(self._replaceable.all_with(subjects), identity, arrived)

    def left_open(self, entry: Entry) -> None:
        if self.own_run is not None and entry.state not in CLOSED:
            self.own_run.unfinished.add(entry.id)

    def recount(self, entry_id: str, finished: "asyncio.Future[Entry | None]") -> None:
        """For a write that was `left_open`, once the journal has said whether it needs an entry."""
        if self.own_run is not None and finished.result() is None:
            self.own_run.unfinished.discard(entry_id)

    def answered(self, entry: Entry, *, is_a_duplicate: bool) -> None:
        """A client was given this entry's answer."""
        if self.own_run is not None and is_a_duplicate:
            self.own_run.duplicates += 1
        elif self.own_run is not None and entry.reference is not None:
            self.own_run.referenced.add(entry.id)

    def succeeded_with_a_key(self, write: LiveWrite) -> None:
        """They are gathered, since few of them have an open entry to close."""
        if not self._keyed_successes:
            self._tasks.spawn(self._settle_keys())
        self._keyed_successes.append(write)

    def tend(self) -> None:
        """Gives a row to each write that is slow, so that the status and other processes see it."""
        now = self._clock.now()
        for write in self._writes.values():
            if write.entry is None and write.call.time.arrived < now - _SLOW_AFTER:
                write.store_note()
        while self.watched and next(iter(self.watched.values())) < now:
            self.watched.popitem(last=False)
        while self._left and all(until < now for _, until in next(iter(self._left.values())).values()):
            self._left.popitem(last=False)

    async def close(self) -> None:
        await self._tasks.wait(1)

    def _overtake(self, rivals: Iterable[LiveWrite], newer: Identity, arrived: float) -> None:
        for older in rivals:
            is_older = older.call.time.arrived <= arrived
            if is_older and is_for_one_record(newer, older.identity) and not is_copy(newer, older.identity):
                self._replaceable.remove(older)
                older.is_overtaken = True
                if older.delivery.retries is not None:
                    older.delivery.retries.overtaken = True
                older.delivery.wake()

    async def _settle_keys(self) -> None:
        await asyncio.sleep(_KEYS_GATHERED_FOR)
        writes = self._keyed_successes
        self._keyed_successes = []
        for start in range(0, len(writes), _KEYS_AT_ONCE):
            some = writes[start : start + _KEYS_AT_ONCE]
            found = await self._journal.keys_of_open_entries(list(set(map(_key_of, some))))
            if settling := [write for write in some if _key_of(write) in found and write.proof is Proof.SAVED]:
                self._journal.keep(steps.settle_keys([steps.KeyedSuccess(one.as_entry()) for one in settling]))


class _Replaceable:
    """The writes that a newer one may overtake. Copies never do, so they stand in groups that are passed over whole."""

    def __init__(self) -> None:
        self.places: dict[LiveWrite, tuple[list[WriteSubject], str | None]] = {}  # the subjects and the group of each
        self._groups: dict[
            WriteSubject, dict[str | None, set[LiveWrite]]
        ] = {}  # by subject, and the hash of the copies

    def add(self, write: LiveWrite) -> None:
        subjects = _subjects_of(write)
        upload = write.delivery.upload
        is_alone = self._groups.keys().isdisjoint(subjects)  # as most are, which need no hash
        copy = None if is_alone or (upload is not None and not upload.is_whole) else write.identity.copy
        self.places[write] = subjects, copy
        for subject in subjects:
            self._groups.setdefault(subject, {}).setdefault(copy, set()).add(write)

    def remove(self, write: LiveWrite) -> None:
        subjects, copy = self.places.pop(write)
        for subject in subjects:
            groups = self._groups[subject]
            groups[copy].remove(write)
            if not groups[copy]:
                del groups[copy]
            if not groups:
                del self._groups[subject]

    def rivals_of(self, write: LiveWrite) -> set[LiveWrite]:
        """The others that may be for its record."""
        rivals: set[LiveWrite] = set()
        for subject in _subjects_of(write) if self._groups else ():
            for copy, writes in self._groups.get(subject, {}).items():
                if copy is None or copy != write.identity.copy:
                    rivals |= writes
        return rivals - {write}

    def all_with(self, subjects: Sequence[WriteSubject]) -> set[LiveWrite]:
        return {write for subject in subjects for group in self._groups.get(subject, {}).values() for write in group}


def _key_of(write: LiveWrite) -> str:
    return printable(write.delivery.request.headers.get(write.delivery.policy.idempotency.header or "", "")[:255])


def _subjects_of(write: LiveWrite) -> list[WriteSubject]:
    """A quick sieve, before any hash is made: writes for one record, of one sender, share one of these."""
    facts = write.call.facts
    reference = write.call.record.reference
    senders = filter(None, (client_of(facts.client_name, facts.address), write.delivery.credential))
    records = [("target", unsigned_target(facts.request)), *([("reference", reference)] if reference else [])]
    return [(sender, facts.route.real_origin, *record) for sender in senders for record in records]
