"""Reads, writes, credentials, `Vary`, departures, restarts and faults at random, against an API that keeps its own count."""

import asyncio
from bisect import bisect_right
from collections import Counter
from random import Random
from typing import NamedTuple

import pytest

from tests.support.simulation.network import simulate
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import ProxiedStage, later, playing
from tests.support.sweeps import sweep

SETTINGS = [True, True, {"fresh": "20s"}, {"fresh": "api"}, {"stale": "40s"}, {"fresh": "10s", "stale": "30s"}]
OLDEST = 40  # seconds, by any of those settings
TAKES = [0.01, 0.01, 0.2, 0.7, 3, 8]


class Asked(NamedTuple):
    path: str
    token: str
    tenant: str
    agent: str

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}", "X-Firma": self.tenant, "User-Agent": self.agent}

    @property
    def name(self):
        """All that its reply depends on."""
        return "|".join(self if self.path == "/by-agent" else self[:-1])


class Api:
    """Its ETags tell versions apart and nothing else, so a 304 confirms another request's reply just as well."""

    def __init__(self, stage, random):
        self.changes = [-1]  # the time at which each version began
        self._stage, self._random = stage, random
        self._padding = random.choice([0, 0, 0, 70_000, 140_000])
        self._fault_rate = random.choice([0, 0.1, 0.4])
        self._has_etags = random.random() < 0.8

    def version_at(self, time):
        return bisect_right(self.changes, time)

    def change(self):
        self.changes.append(self._stage.now())
        return len(self.changes)

    async def answer(self, request):
        random = self._random
        await asyncio.sleep(random.choice(TAKES[:4]))
        answer = self._read(request) if request.method == "GET" else reply(201, body=b"%d" % self.change())
        await asyncio.sleep(random.choice(TAKES))
        whole = answer.encoded()
        if random.random() < self._fault_rate:
            return random.choice([503, RESET, later(random.choice([1, 5])), whole[:-1], whole[: len(whole) // 2]])
        return [whole[:-3], random.choice(TAKES), whole[-3:]] if random.random() < 0.3 else answer

    def _read(self, request):
        seen, tag = request.headers, f'"{len(self.changes)}"'
        asked = Asked(request.path, seen["authorization"].split()[1], seen["x-firma"], seen["user-agent"])
        headers = {"Cache-Control": "private, max-age=15"} | ({"ETag": tag} if self._has_etags else {})
        headers |= {"Vary": "User-Agent"} if asked.path == "/by-agent" else {}
        if seen.get("if-none-match") == tag:
            return reply(304, headers, b"")
        return reply(200, headers, f"{asked.name} {len(self.changes)} {'x' * self._padding}end".encode())


class Night:
    def __init__(self, stage, random, setting):
        self.stage, self.random, self.setting = stage, random, setting
        self.api = Api(stage, random)
        self.written = 0  # the latest version that a client knows it has written
        self.given_up = {}  # by address and request: since when its tries have brought no reply
        self.reads = [
            Asked(*(random.choice(some) for some in (["/a", "/by-agent"], "AB", "12", "xy"))) for _ in range(4)
        ]
        stage.answer = self.api.answer

    async def program(self, source):
        random, asked = self.random, None
        for _ in range(10):
            await asyncio.sleep(random.choice([0, 0, 0.3, 2, 12]))
            options = {
                "source": source,
                "instance": random.random() < 0.2,
                "timeout": random.choice([0.5, 2, 5, 60, 60]),
            }
            if random.random() < 0.12:
                got = await self.stage.post("/a", **options)
                self.written = max(self.written, int(got.body) if got.status == 201 else 0)
            else:
                asked = asked if asked and random.random() < 0.6 else random.choice(self.reads)
                await self.read(asked, options)

    async def read(self, asked, options):
        stage, began, written = self.stage, self.stage.now(), self.written
        tries = (options["source"], asked.name, options["instance"])
        since = self.given_up.get(tries, began)
        got = await stage.get(asked.path, headers=asked.headers, **options)
        if got.status != 200:
            self.given_up.setdefault(tries, began)
            return
        if self.given_up.get(tries) == since and not options["source"].endswith(".1"):
            del self.given_up[tries]
        name, version, rest = got.body.decode().split(" ")
        assert (name, rest[-3:]) == (asked.name, "end"), "it got another request's reply"
        assert int(version) >= written, "it missed a write"
        oldest = since if self.setting is True else min(since, began - OLDEST)
        assert int(version) >= self.api.version_at(oldest), "its reply is too old"

    async def weather(self):
        while True:
            await asyncio.sleep(self.random.choice([0.2, 1, 6]))
            if self.random.random() < 0.06:
                self.stage.kill_and_restart(self.random.randrange(2))
            elif self.random.random() < 0.5:
                self.api.change()


def results_of(seed):
    random = Random(seed)
    setting = random.choice(SETTINGS)

    async def run():
        timeouts = {"total": "4s"} if random.random() < 0.3 else {}
        async with playing(ProxiedStage(seed, instances=2, cache=setting, timeouts=timeouts)) as stage:
            night = Night(stage, random, setting)
            weather = asyncio.create_task(night.weather())
            try:
                await asyncio.gather(*(night.program(f"127.0.0.{number}") for number in (1, 1, 2, 3)))
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {error}") from None
            finally:
                weather.cancel()
            return Counter(call.get("cache") for call in stage.logged("call"))

    return simulate(run())


@pytest.mark.parametrize("first", sweep(range(0, 60, 15), quick=1))
def test_nobody_gets_anothers_reply_misses_a_write_or_gets_too_old_a_reply(first):
    results = sum(map(results_of, range(first, first + 15)), Counter())
    assert all(results[name] for name in ("hit", "shared", "stale", "revalidated", "miss")), results
