"""The order in which waiting calls go: by priority, then clients in turn, then routes in turn, then by arrival."""

from collections import OrderedDict
from heapq import heapify, heappop, heappush
from itertools import count, islice
from typing import NamedTuple

from proxy.limits.limiter import Limiter
from proxy.limits.permit import Permit

# Beyond this many, a client or a route counts as one waiting call, so that joining stays quick among thousands.
_TURNS_COUNTED = 32

_tie_breaker = count()


class FlowKey(NamedTuple):
    limiters: frozenset[Limiter]
    priority: int
    client: str
    route: str


class Flow:
    """Calls that wait for the very same limiters. They move between wait queues together, at the cost of one."""

    __slots__ = ("key", "queue", "entry", "permits", "_heap")

    def __init__(self, key: FlowKey) -> None:
        self.key = key
        self.queue: WaitQueue | None = None
        self.entry = -1  # which of its entries in that queue's heap counts
        self.permits: dict[int, Permit] = {}  # by their order
        self._heap: list[int] = []

    def add(self, permit: Permit) -> None:
        self.permits[permit.order] = permit
        heappush(self._heap, permit.order)

    def remove(self, permit: Permit) -> None:
        del self.permits[permit.order]
        if len(self._heap) > 2 * len(self.permits) + 16:
            heapify(heap := list(self.permits))
            self._heap = heap

    def first(self) -> Permit:
        while self._heap[0] not in self.permits:
            heappop(self._heap)
        return self.permits[self._heap[0]]


class _Turns:
    """The calls of one priority, of one of its clients, or of one of that client's routes."""

    __slots__ = ("size", "takers", "heap")

    def __init__(self) -> None:
        self.size = 0
        self.takers: OrderedDict[str, _Turns] = OrderedDict()  # the next in turn is first
        self.heap: list[tuple[int, int, Flow]] = []  # a route's flows

    def ahead_of(self, names: tuple[str, ...]) -> int:
        """How many go before a new call: its own client's or route's, and as many of each other taker's."""
        if not names:
            return self.size
        if (own := self.takers.get(names[0])) is None or not (turns := own.ahead_of(names[1:])):
            return 0
        others = [min(one.size, turns) for one in islice(self.takers.values(), _TURNS_COUNTED) if one is not own]
        return turns + sum(others) + len(self.takers) - len(others) - 1


class WaitQueue:
    """The flows that wait at one limiter."""

    __slots__ = ("size", "_priorities")

    def __init__(self) -> None:
        self.size = 0
        self._priorities: dict[int, _Turns] = {}

    def add(self, flow: Flow) -> None:
        flow.queue = self
        self.resize(flow, len(flow.permits))
        self.sort_in(flow)

    def remove(self, flow: Flow) -> None:
        """Its entry stays in the heap, and is skipped when it comes up."""
        if flow.permits:
            self.resize(flow, -len(flow.permits))
        flow.queue = None
        flow.entry = -1

    def resize(self, flow: Flow, change: int) -> None:
        _, priority, client, route = flow.key
        level = self._priorities.get(priority) or self._priorities.setdefault(priority, _Turns())
        self.size += change
        level.size += change
        for name in (client, route):
            outer = level
            level = level.takers.get(name) or level.takers.setdefault(name, _Turns())
            level.size += change
            if not level.size:
                del outer.takers[name]

    def sort_in(self, flow: Flow) -> None:
        """Gives the flow its place by its first call, whenever that is another."""
        flow.entry = next(_tie_breaker)
        key = flow.key
        heap = self._priorities[key.priority].takers[key.client].takers[key.route].heap
        heappush(heap, (flow.first().order, flow.entry, flow))

    def first(self) -> Flow | None:
        for priority in sorted(self._priorities):
            if (level := self._priorities[priority]).size:
                client = next(iter(level.takers.values()))
                heap = next(iter(client.takers.values())).heap
                while heap[0][1] != heap[0][2].entry:
                    heappop(heap)
                return heap[0][2]
        return None

    def end_turn(self, key: FlowKey) -> None:
        level = self._priorities[key.priority]
        for name in (key.client, key.route):
            if name not in level.takers:
                return
            level.takers.move_to_end(name)
            level = level.takers[name]

    def ahead_of(self, key: FlowKey) -> int:
        """How many would go before a call that joins now, at the least."""
        ahead = sum(level.size for other, level in self._priorities.items() if other < key.priority)
        level = self._priorities.get(key.priority)
        return ahead + (level.ahead_of((key.client, key.route)) if level else 0)
