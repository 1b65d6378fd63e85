"""An API that throttles and fails, as real ones do."""

import asyncio
import time
from collections import Counter
from random import Random

from aiohttp import web

LIMIT = 30
FAILS_ONE_IN = 8


class FlakyApi:
    def __init__(self) -> None:
        self.throttled = 0
        self.faults = 0
        self._orders: Counter[bytes] = Counter()
        self._keys: set[str] = set()
        self._window = 0
        self._used = 0
        self._random = Random(1)

    @property
    def duplicates(self) -> int:
        return self._orders.total() - len(self._orders)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        body = await request.read()
        now = time.time()
        if int(now) != self._window:
            self._window = int(now)
            self._used = 0
        self._used += 1
        headers = {"X-RateLimit-Remaining": str(max(LIMIT - self._used, 0)), "X-RateLimit-Reset": str(self._window + 1)}
        if self._used > LIMIT:
            self.throttled += 1
            return web.json_response({"error": "slow down"}, status=429, headers=headers)
        await asyncio.sleep(0.02)
        fails = self._random.randrange(FAILS_ONE_IN) == 0
        self.faults += fails
        if fails and self._random.random() < 0.5:
            return web.json_response({"error": "try again"}, status=503, headers=headers)
        if request.method == "POST" and (key := request.headers.get("Idempotency-Key", "")) not in self._keys:
            self._orders[body] += 1
            self._keys |= {key} - {""}
        if fails and request.transport is not None:
            request.transport.abort()  # the work is done, and the client never hears of it
        return web.json_response({"ok": True}, status=201 if request.method == "POST" else 200, headers=headers)
