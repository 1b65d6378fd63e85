"""An API that answers in 20 ms, in a process of its own, so that the clients' threads do not disturb its clock."""

import asyncio
import math
import multiprocessing
import time
from contextlib import contextmanager
from random import Random

import urllib3
from aiohttp import web

from tests.support.limits import Unlimited
from tests.support.programs import HOST, is_listening, unused_port, wait_for


class Api:
    def __init__(self, limit=None, *, tells=False, fails_before=0.0, fails_after=0.0, slow=0.0):
        self._limit, self._tells, self._random = limit or Unlimited(), tells, Random(1)
        self._fails_before, self._fails_after, self._slow = fails_before, fails_after, slow
        self._keys = set()
        self._facts = {"attempts": 0, "throttled": 0, "accepted_at": [], "saved": []}

    async def _handle(self, request):
        if request.path == "/facts":
            return web.json_response(self._facts)
        now, body, headers = time.time(), await request.text(), {}
        self._facts["attempts"] += 1
        admitted = self._limit.admits(now)
        if self._tells:
            left, reset = self._limit.remaining(now)
            headers = {"X-RateLimit-Remaining": str(left), "X-RateLimit-Reset": str(math.ceil(reset))}
        if not admitted:
            self._facts["throttled"] += 1
            return web.Response(status=429, headers=headers)
        self._facts["accepted_at"].append(now)
        await asyncio.sleep(0.02)
        luck = self._random.random()
        if luck < self._fails_before:
            return web.Response(status=503)
        if request.method == "POST" and (key := request.headers.get("Idempotency-Key")) not in self._keys:
            self._facts["saved"].append(body)
            self._keys |= {key} - {None}
        if luck < self._fails_before + self._fails_after:
            request.transport.abort()
        elif luck > 1 - self._slow:
            await asyncio.sleep(1)
        return web.Response(text="ok", headers=headers)

    def _serve(self, port):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        web.run_app(app, host=HOST, port=port, print=None, access_log=None)

    @contextmanager
    def running(self):
        port = unused_port()
        process = multiprocessing.Process(target=self._serve, args=(port,))
        process.start()
        try:
            wait_for(lambda: is_listening(port))
            self.url = f"http://{HOST}:{port}"
            yield self
        finally:
            process.kill()
            process.join()

    def facts(self):
        return urllib3.request("GET", f"{self.url}/facts").json()
