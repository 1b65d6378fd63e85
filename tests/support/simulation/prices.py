"""A model API for the cache: one version of everything, which each write raises."""

import asyncio

from tests.support.simulation.peers import reply


class Prices:
    """`sent` counts whole replies. While `fault` is set, it answers every read."""

    def __init__(self, stage, headers=None, *, takes=0.01, has_etag=True):
        self.headers, self.takes, self.has_etag = headers or {}, takes, has_etag
        self.version, self.sent, self.fault, self.padding = 1, 0, None, 0
        stage.answer = self._answer

    async def _answer(self, request):
        answer = self._at_once(request)
        await asyncio.sleep(self.takes if request.method == "GET" else 0.01)
        return answer

    def _at_once(self, request):
        if request.method != "GET":
            self.version += 1
            return reply(201)
        if self.fault is not None:
            return self.fault
        tag = f'"v{self.version}"'
        headers = ({"ETag": tag} if self.has_etag else {}) | self.headers
        if self.has_etag and request.headers.get("if-none-match") == tag:
            return reply(304, headers, b"")
        self.sent += 1
        return reply(200, headers, b"v%d" % self.version + b" " * self.padding)


async def after(seconds, call):
    await asyncio.sleep(seconds)
    return await call
