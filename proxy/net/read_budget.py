"""Bounds what one turn of the loop reads.

The loop reads every ready socket before any task runs, so the bodies of a burst would all be in memory at once.
Past the bound, a connection gets one small read, and waits in line for the rest.
"""

import asyncio
from collections import deque
from collections.abc import Callable

LARGE_READ = 128 << 10
SMALL_READ = 2 << 10
_EACH_TURN = 8 << 20

_SCRATCH = memoryview(bytearray(LARGE_READ))  # shared, since each read is copied out before the next


class ReadBudget:
    __slots__ = ("window", "_read", "_waiting", "_turn_is_due")

    def __init__(self) -> None:
        self.window = _SCRATCH  # where the next read goes
        self._read = 0
        self._waiting: deque[Callable[[], None]] = deque()
        self._turn_is_due = False

    def has_room_after(self, size: int) -> bool:
        """Counts a read. The count is reset only when it passes the bound, which spares a callback in each turn."""
        self._read += size
        if self._read <= _EACH_TURN:
            return True
        self.window = _SCRATCH[:SMALL_READ]
        self._await_turn()
        return False

    def enqueue(self, resume: Callable[[], None]) -> None:
        self._waiting.append(resume)

    def _await_turn(self) -> None:
        if not self._turn_is_due:
            self._turn_is_due = True
            asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self.window = _SCRATCH
        self._read = 0
        self._turn_is_due = False
        for _ in range(min(len(self._waiting), _EACH_TURN // LARGE_READ)):
            self._waiting.popleft()()
        if self._waiting:
            self._await_turn()


READ_BUDGET = ReadBudget()
