"""A call's time: how much it has spent, how much it has left, and whether anyone still waits for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from proxy.clock import Clock
from proxy.config.models import Timeouts
from proxy.failure import Failure
from proxy.net.waker import Waker
from proxy.pipeline.facts import Facts
from proxy.pipeline.link import Link
from proxy.pipeline.stalls import Stalls
from proxy.policy.client_timeouts import SHORTEST, ClientKey, ClientTimeouts
from proxy.policy.send_window import SendWindow, around_marks, declared_timeout, last_age

NOTICEABLE = 0.1  # a step that takes longer has held the call
GRACE_FOR_WRITES = 120.0  # for an attempt under way, after its client left
GRACE_FOR_OTHERS = 5.0
_CLOSES_AT_ONCE = 0.1


@dataclass(slots=True)
class Shutdown:
    by: float | None = None  # set once the proxy is stopping: when attempts under way are cut short
    is_giving_way: bool = False  # it no longer listens, and another process is to get its clients
    sleepers: set[Waker] = field(default_factory=set)  # of the deliveries that no client's connection would wake

    def begin(self, by: float) -> None:
        self.by = by if self.by is None else min(self.by, by)
        for waker in self.sleepers:
            waker.wake()


@dataclass(frozen=True, slots=True)
class Timekeeper:
    """What bears on the time of every call."""

    clock: Clock
    client_timeouts: ClientTimeouts
    stalls: Stalls
    shutdown: Shutdown


class Timing:
    __slots__ = (
        "now",
        "shutdown",
        "arrived",
        "heard_at",
        "waited",
        "waiting_since",
        "is_prompt",
        "left_after",
        "ended_at",
        "on_left",
        "_awaits_answer",
        "_keeper",
        "_facts",
        "_link",
    )

    def __init__(self, keeper: Timekeeper, facts: Facts, link: Link, has_client: bool = True) -> None:
        self.now = now = keeper.clock.now
        self.shutdown = keeper.shutdown
        self.arrived = self.heard_at = now()  # `heard_at` moves on while the body arrives
        self.waited = 0.0
        self.waiting_since: float | None = None
        self.is_prompt = True  # it has not been held
        self.left_after: float | None = None  # seconds, if the client left before its answer
        self.ended_at: float | None = None  # set if the call goes on after its answer
        self.on_left: Callable[[], None] | None = None
        self._awaits_answer = has_client
        self._keeper = keeper
        self._facts = facts
        self._link = link

    @property
    def stop_by(self) -> float:
        """When attempts under way are cut short. It is infinite until the proxy is stopping."""
        by = self.shutdown.by
        return inf if by is None else by

    def met_a_stall(self) -> bool:
        """Whether the proxy stood still while this call was on its way, or under way."""
        return self._keeper.stalls.may_have_delayed(self.arrived, self.now())

    @property
    def closed_at_once(self) -> bool:
        """Whether the client closed right after its request. It then never meant to wait, or still reads the reply."""
        return self._link.ended and self._link.ended_at < self.heard_at + _CLOSES_AT_ONCE

    @property
    def gave_up(self) -> bool:
        """After a stall, a client that gave up long ago seems to have closed at once."""
        return self._link.ended and (not self.closed_at_once or self.met_a_stall())

    def client_timeout(self, timeouts: Timeouts) -> float:
        learned = self._keeper.client_timeouts.known(self._client_key(), self.now()).timeout
        return min(learned, declared_timeout(self._facts.request.headers), timeouts.total)

    def send_window(
        self, now: float, budget: float, timeouts: Timeouts, latency: Callable[[float], float | None], *, is_write: bool
    ) -> SendWindow:
        """When the call may be sent, if it is held. `latency` gives its reply's time, for a client's timeout."""
        closes = (self.waiting_since or now) + budget - self.waited
        if not self._awaits_answer and self.left_after is None:
            return SendWindow(now, closes, closes)
        start = self.heard_at
        patience = self._keeper.client_timeouts.known(self._client_key(), now)
        declared = declared_timeout(self._facts.request.headers)
        told = min(declared, timeouts.total)
        last = last_age(told, seconds := latency(told), is_write=is_write)
        opens, closes, likely_closes = around_marks(
            now - start,
            min(closes - start, last),
            patience,
            latency(patience.timeout) if patience.timeout < told else seconds,
            is_write=is_write,
            may_be_usual=declared == inf and not timeouts.has_total,
        )
        return SendWindow(
            now if opens == now - start else start + opens, start + min(closes, last), start + likely_closes
        )

    def begin_waiting(self, wake: Callable[[], None]) -> None:
        """`wake` is called when more is known of the client's timeout."""
        self.waiting_since = self.now()
        self.is_prompt = False
        self._keeper.client_timeouts.watch(self._client_key(), wake)

    def end_waiting(self, wake: Callable[[], None]) -> None:
        assert self.waiting_since is not None
        self._keeper.client_timeouts.unwatch(self._client_key(), wake)
        self.waited += self.now() - self.waiting_since
        self.waiting_since = None

    def count_as_held(self, since: float) -> None:
        """For a step that usually takes no time."""
        if self.now() > since + NOTICEABLE:
            self.is_prompt = False

    def note_answer(self, is_uploading: bool) -> None:
        if self._link.ended or self.now() >= self.heard_at + SHORTEST:
            self.observe_client(self.now(), is_uploading=is_uploading)
        self._awaits_answer = False

    def observe_client(self, now: float, *, is_uploading: bool) -> None:
        """Learns the client's timeout from whether it still waits for its answer."""
        if not self._awaits_answer:
            return
        link = self._link
        self._awaits_answer = not link.ended
        if link.ended:
            self.left_after = max(link.ended_at - self.arrived, 0)
            if self.on_left is not None:
                self.on_left()
        age = (link.ended_at if link.ended else now) - self.heard_at
        if age < SHORTEST or is_uploading or self.met_a_stall():  # after a stall, it may have left long before
            return
        timeouts = self._keeper.client_timeouts
        (timeouts.left if link.ended else timeouts.stayed)(self._client_key(), age, now)

    def check_running(self, *, waits: bool) -> None:
        """A proxy that is stopping lets no call wait."""
        if (by := self.shutdown.by) is not None and (waits or self.now() >= by):
            raise Failure("shutting_down", retry_after=1)

    def deadline_under_way(self, name: str, seconds: float, since: float, now: float, gives_up_at: float) -> float:
        """When an attempt under way has to look at the time again. Raises if its time has run out."""
        if now >= gives_up_at:
            raise Failure("cancelled", sent=True)
        deadline = since + seconds
        if now >= deadline:
            raise Failure("upstream_timeout", sent=True, transient=name != "total", timeout=(name, seconds))
        if (by := self.shutdown.by) is not None:
            if now >= by:
                raise Failure("shutting_down", sent=True, retry_after=1)
            deadline = min(deadline, by)
        return deadline if deadline < gives_up_at else gives_up_at

    def _client_key(self) -> ClientKey:
        facts = self._facts
        host = facts.route.destination.name
        if facts.client_name is not None:
            return ClientKey(facts.client_name, "", host)
        return ClientKey(facts.address, facts.request.headers.get("User-Agent", "")[:200], host)
