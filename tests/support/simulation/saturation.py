"""Patient clients that call as fast as they are answered, against a limit that the proxy has to learn."""

import asyncio
import math
from dataclasses import dataclass

from tests.support.limits import AtOnce, Bucket, FixedWindow, SlidingWindow, Strays, Unlimited
from tests.support.simulation.network import simulate
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import ProxiedStage, playing

LIMITS = ("fixed window", "sliding window", "token bucket", "calls at once", "fixed window, told in headers")
CONDITIONS = ("steady", "halves, then doubles", "another program uses half")


@dataclass
class Outcome:
    succeeded: int = 0
    failed: int = 0
    throttled: int = 0
    capacity: float = 0

    @property
    def used(self):
        return self.succeeded / self.capacity

    @property
    def throttled_share(self):
        return self.throttled / (self.throttled + self.succeeded)


def _serve(stage, limit, latency, outcome, *, told=False):
    async def answer(_):
        await asyncio.sleep(stage.random.uniform(0.001, 0.003))
        admitted, headers = limit.admits(stage.now()), {}
        if told:
            left, reset = limit.remaining(stage.now())
            headers = {"RateLimit-Remaining": max(left, 0), "RateLimit-Reset": math.ceil(reset)}
        # A gateway refuses faster than the API works.
        await asyncio.sleep((latency if admitted else min(latency, 0.02)) * stage.random.uniform(0.8, 1.2))
        if admitted:
            limit.finish()
        outcome.throttled += not admitted
        stage.requests.clear()
        return reply(200 if admitted else 429, headers)

    stage.answer = answer


def _clients(stage, count, outcome, calls=math.inf, paths=("/items",)):
    begun = 0

    async def client():
        nonlocal begun
        await asyncio.sleep(stage.random.uniform(0, 0.02))
        while (begun := begun + 1) <= calls:
            succeeded = (await stage.get(paths[begun % len(paths)], 3600)).status == 200
            outcome.succeeded += succeeded
            outcome.failed += not succeeded
            await asyncio.sleep(0 if succeeded else 1)

    async def all_of_them():
        await asyncio.gather(*(client() for _ in range(count)))

    return asyncio.create_task(all_of_them())


async def _rival(stage, limit, per_second, latency, outcome):
    """Calls at a steady pace and never retries. What it gets is not ours to use."""
    while True:
        if limit.admits(stage.now()):
            outcome.capacity -= 1
            asyncio.get_running_loop().call_later(latency, limit.finish)
        await asyncio.sleep(stage.random.uniform(0.5, 1.5) / per_second)


def against_a_limit(kind, per_second, latency, condition, seed=0, paths=("/items",)):
    period, at_once = 60 if per_second < 5 else 1, max(2 * round(per_second * latency / 2), 2)
    limit = {
        "sliding window": SlidingWindow(round(per_second * period), period),
        "token bucket": Bucket(max(per_second / 2, 3), per_second),
        "calls at once": AtOnce(at_once),
    }.get(kind, FixedWindow(round(per_second * period), period))
    per_second = at_once / (latency + 0.003) if kind == "calls at once" else per_second
    # Enough to overrun the limit, and few enough that each can wait its turn within timeouts.wait.
    clients = max(min(32, math.ceil(per_second * 20)), math.ceil(3 * per_second * latency))
    third, outcome = max(60, 30 * latency, 200 / per_second, 10 * period), Outcome()

    async def run():
        async with playing(ProxiedStage(seed)) as stage:
            stage.shortest_round = 60  # reads leave the journal nothing to do
            await asyncio.sleep(stage.random.uniform(0, 60))
            _serve(stage, limit, latency, outcome, told=kind.endswith("headers"))
            running = [_clients(stage, clients, outcome, paths=paths)]
            if condition == "another program uses half":
                running.append(asyncio.create_task(_rival(stage, limit, per_second / 2, latency, outcome)))
            for limit.scale in (1, 0.5 if condition == "halves, then doubles" else 1, 1):
                await asyncio.sleep(third)
                outcome.capacity += per_second * limit.scale * third
            for task in running:
                task.cancel()
        return outcome

    return simulate(run())


def against_a_bucket(seed):
    """750 calls from 32 clients, for a bucket of 10 that is refilled at 25 a second."""

    async def run():
        async with playing(ProxiedStage(seed)) as stage:
            _serve(stage, Bucket(10, 25), 0.02, outcome := Outcome())
            await _clients(stage, 32, outcome, calls=750)
            outcome.capacity = 10 + 25 * stage.now()
        return outcome

    return simulate(run())


def against_strays(share, clients, latency, seed=0, calls=10_000):
    """Returns the calls that succeed, against those with no 429 at all and those with each 429 merely retried."""

    async def succeeded(share, learns=True):
        async with playing(ProxiedStage(seed)) as stage:
            _serve(stage, Strays(share, stage.random) if share else Unlimited(), latency, outcome := Outcome())
            if not learns:
                stage.parts.gate.learn = lambda *_: None
            running = _clients(stage, clients, outcome)
            await asyncio.sleep(max(calls * latency / clients, 10))
            running.cancel()
        return outcome.succeeded

    ours = simulate(succeeded(share))
    return ours / simulate(succeeded(0)), ours / simulate(succeeded(share, learns=False))
