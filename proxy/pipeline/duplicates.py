"""Knows the writes that a later one may repeat or overtake, and holds the replies that their clients missed."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable

from proxy.message import Reply
from proxy.pipeline.caller import Caller
from proxy.store.entries import Entry

REPLAYED_UP_TO = 256 << 10
_MOST_HELD_BYTES = 64 << 20
_HELD_OVERHEAD = 2048

Index = dict[Hashable, dict["Tracked", None]]


class Tracked:
    """A write while it is under way, and for a while after its client left. It outlives its call."""

    __slots__ = (
        "caller",
        "who",
        "url",
        "length",
        "arrived",
        "fingerprint",
        "reference",
        "guarded",
        "delayed",
        "sent",
        "listed",
        "ended",
        "overtaken",
        "entry",
        "reply",
        "until",
        "on_overtaken",
        "followers",
    )

    def __init__(
        self, caller: Caller, who: str, url: str, length: int, arrived: float, fingerprint: Callable[[], str | None]
    ) -> None:
        self.caller: Caller | None = caller
        self.who, self.url, self.length = who, url, length
        self.arrived, self.fingerprint = arrived, fingerprint
        self.reference: str | None = None
        self.guarded = False  # its duplicates are looked for
        self.delayed = False  # by the proxy, which therefore answers for it
        self.sent = self.listed = self.ended = self.overtaken = False
        self.on_overtaken: Callable[[], None] | None = None
        self.followers: tuple[Callable[[], None], ...] = ()
        self.entry: Entry | None = None  # these three once it has ended, if it is kept
        self.reply: Reply | None = None
        self.until = 0.0

    @property
    def shape(self) -> Hashable:
        """What a duplicate shares with it, and is known before the body is."""
        return self.who, self.url, self.length


class Duplicates:
    def __init__(self) -> None:
        self._sent: Index = {}  # by caller and URL, and by caller and reference
        self._unindexed: dict[Tracked, None] = {}  # they join that index when it is read. Most have ended by then.
        self._guarded: Index = {}  # those under way, by shape
        self._missed: OrderedDict[tuple[str, str | None], Tracked] = OrderedDict()  # by caller and fingerprint
        self._missed_shapes: Counter[Hashable] = Counter()
        self._held_bytes = 0

    def may_be_one(self, write: Tracked) -> bool:
        if not (self._guarded or self._missed):
            return False
        return write.shape in self._missed_shapes or any(map(_is_abandoned, self._guarded.get(write.shape, ())))

    def abandoned(self, write: Tracked) -> Tracked | None:
        """The identical write that is under way, if its client has left."""
        others = filter(_is_abandoned, self._guarded.get(write.shape, ()))
        return next((other for other in others if other.fingerprint() == write.fingerprint()), None)

    def abandoned_of_reference(self, write: Tracked) -> Tracked | None:
        """A write under way to the same URL with the same reference, whose client has left."""
        others = self._indexed().get((write.who, None, write.reference), ())
        return next((other for other in others if other.url == write.url and _is_abandoned(other)), None)

    def missed(self, write: Tracked, now: float) -> Tracked | None:
        """The identical write that has ended without its client."""
        found = self._missed.get((write.who, write.fingerprint()))
        return found if found is not None and now < found.until else None

    def guard(self, write: Tracked) -> None:
        if not (write.guarded or write.overtaken or write.ended):
            write.guarded = True
            self._guarded.setdefault(write.shape, {})[write] = None

    def answer_for(self, write: Tracked) -> None:
        """For a write that the proxy delayed."""
        write.delayed = True
        self.guard(write)

    def answer_for_all(self) -> None:
        """After the proxy stalled, which delayed every write under way."""
        for write in {write for writes in self._indexed().values() for write in writes if not write.ended}:
            self.answer_for(write)

    def send(self, write: Tracked, *, replaces: bool) -> None:
        """A write that `replaces` overtakes the older ones to its URL. Any write overtakes those of its reference."""
        if write.reference is not None:
            self._overtake((write.who, None, write.reference), write)
        if replaces:
            self._overtake((write.who, write.url), write)
        write.sent = True
        self.expect(write)

    def expect(self, write: Tracked) -> None:
        """From here on a newer write can overtake it."""
        write.listed = True
        self._unindexed[write] = None

    def keep(self, write: Tracked, entry: Entry, reply: Reply | None, until: float) -> None:
        """For a write whose client missed its outcome."""
        if write.overtaken:
            return
        fingerprint = write.fingerprint()
        self.forget(self._missed.get((write.who, fingerprint)))
        write.entry, write.reply, write.until, write.fingerprint = entry, reply, until, lambda: fingerprint
        self._missed[write.who, fingerprint] = write
        self._missed_shapes[write.shape] += 1
        self._held_bytes += _size(write)
        while self._held_bytes > _MOST_HELD_BYTES:
            self.forget(next(iter(self._missed.values())))

    def forget(self, write: Tracked | None) -> None:
        if write is not None and write.entry and self._missed.get(key := (write.who, write.fingerprint())) is write:
            del self._missed[key]
            self._missed_shapes[write.shape] -= 1
            if not self._missed_shapes[write.shape]:
                del self._missed_shapes[write.shape]
            self._held_bytes -= _size(write)
            write.until = 0
            self._unlist(write)

    def end(self, write: Tracked) -> None:
        write.ended, write.caller, write.on_overtaken = True, None, None
        if write.guarded:
            _remove(self._guarded, write.shape, write)
        if not write.until:
            write.fingerprint = _forgotten
            self._unlist(write)
        for wake in write.followers:
            wake()

    def sweep(self, now: float) -> None:
        for write in [write for write in self._missed.values() if write.until < now]:
            self.forget(write)

    def _overtake(self, subject: Hashable, write: Tracked) -> None:
        for older in list(self._indexed().get(subject, ())):
            if older.arrived <= write.arrived and not (
                write.fingerprint() and older.fingerprint() == write.fingerprint()
            ):
                self.forget(older)
                self._unlist(older)
                older.overtaken = True
                if older.on_overtaken is not None:
                    older.on_overtaken()

    def _indexed(self) -> Index:
        for write in self._unindexed:
            for key in _subjects(write):
                self._sent.setdefault(key, {})[write] = None
        self._unindexed.clear()
        return self._sent

    def _unlist(self, write: Tracked) -> None:
        self._unindexed.pop(write, None)
        if write.listed and self._sent:
            for key in _subjects(write):
                _remove(self._sent, key, write)


def _forgotten() -> None:
    """Stands in for a fingerprint whose function would keep its call alive."""


def _subjects(write: Tracked) -> tuple[Hashable, ...]:
    by_url = write.who, write.url
    return (by_url,) if write.reference is None else (by_url, (write.who, None, write.reference))


def _is_abandoned(write: Tracked) -> bool:
    return write.caller is not None and write.caller.ended and not write.overtaken


def _remove(index: Index, key: Hashable, write: Tracked) -> None:
    if (writes := index.get(key)) is not None:
        writes.pop(write, None)
        if not writes:
            del index[key]


def _size(write: Tracked) -> int:
    of_reply = len(reply.body) + 3 * len(reply.block) + len(reply.trailers) if (reply := write.reply) else 0
    return _HELD_OVERHEAD + len(write.who) + len(write.url) + of_reply
