"""Clients that call as fast as they are answered, through the real gate and retry policy, against a model API."""

import math
from dataclasses import dataclass

from proxy.exchange import NO_HINTS, Attempt, Hints, Remaining
from proxy.message import Reply
from proxy.policy.budget import Budget
from proxy.policy.retry import READ, Retries
from tests.support.limits import AtOnce, Bucket, FixedWindow, SlidingWindow, Strays, Unlimited
from tests.support.virtual import Caller, World

LIMITS = ("fixed window", "sliding window", "token bucket", "calls at once", "fixed window, told in headers")
CONDITIONS = ("steady", "halves, then doubles", "another program uses half")
_OK, _REFUSED = (Reply.made(status, "", "text/plain", b"") for status in (200, 429))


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


def _clients(world, api, count, latency, outcome, *, told=False, gated=True):
    clock, random = world.clock, world.random

    def begin():
        caller = Caller(world)
        retries = Retries(caller.policy, READ, Budget())

        def enter():
            caller.enter(
                lambda: end(False) if caller.refusal else clock.call_later(random.uniform(0.001, 0.003), arrive)
            )

        def arrive():
            admitted = api.admits(clock.now)
            hints = NO_HINTS if admitted else Hints(throttled=True)
            if told:
                left, reset = api.remaining(clock.now)
                hints = Hints(
                    not admitted,
                    None if admitted else math.ceil(reset),
                    None,
                    Remaining(max(left, 0), math.ceil(reset)),
                )
            # A gateway refuses faster than the API works.
            clock.call_later(
                (latency if admitted else min(latency, 0.02)) * random.uniform(0.8, 1.2),
                lambda: answer(admitted, hints),
            )

        def answer(admitted, hints):
            if admitted:
                api.finish()
            outcome.throttled += not admitted
            caller.answer(hints if gated else NO_HINTS)
            attempt = Attempt(_OK if admitted else _REFUSED, hints, 0)
            if (
                retries.learn(attempt)
                and (delay := retries.delay(attempt, caller.patience(clock.now), random)) is not None
            ):
                caller.time_to_wait -= delay
                clock.call_later(delay, enter)
            else:
                end(admitted)

        enter()

    def end(succeeded):
        outcome.succeeded += succeeded
        outcome.failed += not succeeded
        clock.call_later(0.0005 if succeeded else 1, begin)

    for _ in range(count):
        clock.call_later(random.uniform(0, 0.02), begin)


def against_a_limit(kind, per_second, latency, condition, seed=0):
    world, outcome = World(seed), Outcome()
    world.clock.advance(world.random.uniform(0, 60))
    period = 60 if per_second < 5 else 1
    at_once = max(2 * round(per_second * latency / 2), 2)
    api = {
        "sliding window": SlidingWindow(round(per_second * period), period),
        "token bucket": Bucket(max(per_second / 2, 3), per_second),
        "calls at once": AtOnce(at_once),
    }.get(kind, FixedWindow(round(per_second * period), period))
    per_second = at_once / (latency + 0.003) if kind == "calls at once" else per_second
    # Enough to overrun the limit, and few enough that each can wait its turn within timeouts.wait.
    clients = max(min(32, math.ceil(per_second * 20)), math.ceil(3 * per_second * latency))
    _clients(world, api, clients, latency, outcome, told=kind.endswith("headers"))
    third, scales = max(60, 30 * latency, 200 / per_second, 10 * period), (1, 1, 1)
    if condition == "halves, then doubles":
        scales = (1, 0.5, 1)
    elif condition == "another program uses half":
        _rival(world, api, per_second / 2, latency, outcome)
    for api.scale in scales:
        world.clock.advance(third)
        outcome.capacity += per_second * api.scale * third
    return outcome


def _rival(world, api, per_second, latency, outcome):
    """Calls at a steady pace and never retries. What it gets is not ours to use."""

    def call():
        if api.admits(world.clock.now):
            outcome.capacity -= 1
            world.clock.call_later(latency, api.finish)
        world.clock.call_later(world.random.uniform(0.5, 1.5) / per_second, call)

    call()


def against_strays(share, clients, latency, seed=0):
    """Returns the calls that succeed, against those with no 429 at all and those with each 429 merely retried."""

    def succeeded(share, gated):
        world, outcome = World(seed), Outcome()
        api = Strays(share, world.random) if share else Unlimited()
        _clients(world, api, clients, latency, outcome, gated=gated)
        world.clock.advance(max(10_000 * latency / clients, 10))
        return outcome.succeeded

    ours = succeeded(share, True)
    return ours / succeeded(0, True), ours / succeeded(share, False)
