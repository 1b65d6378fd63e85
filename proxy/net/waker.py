"""One task and one timer serve a client's connection and whatever its call waits for."""

import asyncio
from math import inf

from proxy.clock import SYSTEM_CLOCK, Clock

_COARSE = 4.0


class Alarms:
    """Wakes the wakers whose deadline is far off a little early, many with one timer. Most are gone long before."""

    __slots__ = ("clock", "loop", "_groups")

    def __init__(self, clock: Clock) -> None:
        self.clock, self.loop = clock, asyncio.get_running_loop()  # which costs a system call before Python 3.12
        self._groups: dict[float, set[Waker]] = {}

    def group_for(self, moment: float) -> set["Waker"]:
        if (group := self._groups.get(moment)) is None:
            group = self._groups[moment] = set()
            self.loop.call_later(moment - self.clock.now(), self._ring, moment)
        return group

    def _ring(self, moment: float) -> None:
        for waker in list(self._groups.pop(moment)):
            waker.ring()


class Waker:
    """Lets a task sleep until something happens. It may wake for nothing, so callers loop on their condition."""

    __slots__ = ("clock", "_loop", "_alarms", "_future", "_timer", "_group", "_armed_for")

    def __init__(self, clock: Clock = SYSTEM_CLOCK, alarms: Alarms | None = None) -> None:
        self.clock, self._alarms = clock, alarms
        self._loop = asyncio.get_running_loop() if alarms is None else alarms.loop
        self._future: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._group: set[Waker] | None = None
        self._armed_for = inf

    def wait(self, deadline: float) -> asyncio.Future[None]:
        # A timer that is set for earlier stays: one idle wake-up is cheaper than a new timer for each call.
        if deadline < self._armed_for:
            self._arm(deadline)
        self._future = future = self._loop.create_future()
        return future

    def wake(self, _: object = None) -> None:
        if (future := self._future) is not None:
            self._future = None
            try:
                future.set_result(None)
            except asyncio.InvalidStateError:  # its task was cancelled
                pass

    def ring(self) -> None:
        self._timer, self._group, self._armed_for = None, None, inf
        self.wake()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        elif self._group is not None:
            self._group.discard(self)

    def _arm(self, deadline: float) -> None:
        self.close()
        seconds, self._timer, self._group = deadline - self.clock.now(), None, None
        if seconds > 2 * _COARSE and self._alarms is not None:
            self._armed_for = deadline - deadline % _COARSE
            self._group = self._alarms.group_for(self._armed_for)
            self._group.add(self)
        else:
            self._armed_for, self._timer = deadline, self._loop.call_later(max(seconds, 0.001), self.ring)
