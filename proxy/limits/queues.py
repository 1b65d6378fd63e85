"""Parks waiting calls at the limiter that holds them, and offers them their turn in order. One timer serves each.

A call takes its token when it goes, not when it joins. So a cancelled call wastes nothing, and a pause or a
reload reaches the calls that already wait.
"""

from collections.abc import Callable, Iterable, Sequence
from math import inf

from proxy.clock import CallLater, Timer
from proxy.limits.flows import Flow, FlowKey, WaitQueue
from proxy.limits.limiter import Limiter
from proxy.limits.permit import Permit


class WaitQueues:
    def __init__(
        self,
        now: Callable[[], float],
        call_later: CallLater,
        limiters_of: Callable[[Permit, float], Sequence[Limiter]],
        on_turn: Callable[[Permit, Limiter, frozenset[Limiter]], None],
    ) -> None:
        """`on_turn` gets a call that has left the queue at this limiter, with the limiters that it has waited for."""
        self._now = now
        self._call_later = call_later
        self._limiters_of = limiters_of
        self._on_turn = on_turn
        self.at: dict[Limiter, WaitQueue] = {}
        self.flow_of: dict[Permit, Flow] = {}
        self._flows: dict[FlowKey, Flow] = {}
        self._timers: dict[Limiter, tuple[float, Timer]] = {}
        self._changed: dict[Limiter, None] = {}
        self._advancing = False

    def blocker(
        self, limiters: Sequence[Limiter], cost: float, now: float, at: Limiter | None = None
    ) -> Limiter | None:
        """Where a call has to wait. The queue of a wider limiter is not jumped, even while that one is open."""
        if at is not None and at in limiters and at.wait_for(cost, now):
            return at
        waits = [limiter.wait_for(cost, now) for limiter in limiters]
        if any(waits):
            return limiters[waits.index(max(waits))]
        wider = limiters[limiters.index(at) + 1 :] if at is not None and at in limiters else limiters
        return next((limiter for limiter in wider if limiter in self.at and self.at[limiter].size), None)

    def size_of(self, key: FlowKey) -> int:
        return len(self._flows[key].permits) if key in self._flows else 0

    def join(self, permit: Permit, key: FlowKey, blocker: Limiter) -> None:
        flow = self.flow_of[permit] = self._flows.get(key) or self._flows.setdefault(key, Flow(key))
        flow.add(permit)
        if flow.queue is None:
            self._park(flow, blocker)
            self.advance([blocker])
        else:
            flow.queue.resize(flow, 1)
            if flow.first() is permit:
                flow.queue.sort_in(flow)

    def leave(self, permit: Permit) -> None:
        if (flow := self.flow_of.pop(permit, None)) is not None and (queue := flow.queue) is not None:
            was_first = flow.first() is permit
            flow.remove(permit)
            queue.resize(flow, -1)
            if not flow.permits:
                queue.remove(flow)
                del self._flows[flow.key]
            elif was_first:
                queue.sort_in(flow)

    def clear(self) -> None:
        for _, timer in self._timers.values():
            timer.cancel()
        self.at = {}
        self.flow_of = {}
        self._flows = {}
        self._timers = {}

    def advance(self, limiters: Iterable[Limiter]) -> None:
        """Lets go what can go, after a change in these limiters."""
        self._changed.update((limiter, None) for limiter in limiters if limiter in self.at)
        if self._advancing:
            return
        self._advancing = True
        try:
            while self._changed:
                del self._changed[limiter := next(iter(self._changed))]
                if limiter in self.at:
                    self._advance(limiter, self.at[limiter])
        finally:
            self._advancing = False

    def _park(self, flow: Flow, limiter: Limiter) -> None:
        (self.at.get(limiter) or self.at.setdefault(limiter, WaitQueue())).add(flow)

    def _advance(self, limiter: Limiter, queue: WaitQueue) -> None:
        now = self._now()
        while flow := queue.first():
            permit = flow.first()
            blocker = self.blocker(self._limiters_of(permit, now), permit.cost, now, at=limiter)
            if blocker is limiter:
                self._set_timer(limiter, now, limiter.wait_for(permit.cost, now))
                return
            if blocker in flow.key.limiters and len(flow.permits) > 1:
                queue.remove(flow)
                self._park(flow, blocker)
                self._changed[blocker] = None
                continue
            # A call that is alone in its flow starts afresh, so that thousands of such flows merge into a few.
            waited_for = flow.key.limiters if len(flow.permits) > 1 else frozenset()
            self.leave(permit)
            self._on_turn(permit, limiter, waited_for)
            if permit.granted_at is not None:
                queue.end_turn(flow.key)
        del self.at[limiter]
        if limiter in self._timers:
            self._timers.pop(limiter)[1].cancel()

    def _set_timer(self, limiter: Limiter, now: float, wait: float) -> None:
        def ring() -> None:
            del self._timers[limiter]
            self.advance([limiter])

        set_for, timer = self._timers.get(limiter, (inf, None))
        if now + wait < set_for - 0.001:
            if timer is not None:
                timer.cancel()
            self._timers[limiter] = now + wait, self._call_later(max(wait, 0.001), ring)
