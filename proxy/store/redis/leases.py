"""Concurrency across instances. Each write replaces all of this instance's leases on a key with those that it holds."""

import asyncio
from typing import NamedTuple

import orjson

from proxy.limits import leases
from proxy.store.redis.batches import Batches, Waiting
from proxy.store.redis.client import Down
from proxy.store.redis.members import Members
from proxy.store.redis.values import Contended, NewValue, Values
from proxy.tasks import Tasks

_Grants = dict[asyncio.Future[bool], tuple[str, bool]]  # the holder, and whether it got a slot


class _Request(NamedTuple):
    holder: str
    slots: int


class RedisLeases:
    def __init__(self, values: Values, members: Members, tasks: Tasks) -> None:
        self._values = values
        self._members = members
        self._batches: Batches[bool, _Request] = Batches(tasks, self._serve, refusal=False)
        self._held: dict[str, set[str]] = {}
        self._withdrawn: dict[str, set[str]] = {}  # holders that may still have a place in the key's wait queue

    async def acquire(self, key: str, holder: str, slots: int) -> bool:
        try:
            return await self._batches.ask(key, _Request(self._members.name + holder, slots))
        except asyncio.CancelledError:
            self.release(key, holder)  # the slot may be granted already, here or only in Redis
            raise

    def release(self, key: str, holder: str) -> None:
        holder = self._members.name + holder
        held = self._held.get(key, set())
        if holder not in held:
            self._withdrawn.setdefault(key, set()).add(holder)
        held.discard(holder)
        if not held:
            self._held.pop(key, None)
        self._batches.schedule(key)

    def renew(self) -> None:
        for key in self._held:
            self._batches.schedule(key)

    async def _serve(self, key: str, waiting: Waiting[bool, _Request]) -> None:
        name = f"slots:{key}"
        left = self._withdrawn.pop(key, set())

        def step(stored: dict[str, bytes], now: float) -> tuple[dict[str, NewValue], _Grants]:
            state = leases.renew(_decode(stored[name]), self._members.name, self._held.get(key, ()), now)
            state = leases.withdraw(state, left)
            grants = {}
            for answer, (holder, slots) in waiting.items():
                state, granted = leases.acquire(state, holder, slots, now)
                grants[answer] = holder, granted
            return {name: NewValue(orjson.dumps(tuple(state)), leases.LEASE)}, grants

        try:
            for answer, (holder, granted) in (await self._values.update([name], step)).items():
                self._answer(key, answer, holder, granted)
        except Contended:
            for answer, (holder, _) in waiting.items():
                self._answer(key, answer, holder, False)
        except Down:
            for answer, (holder, slots) in waiting.items():
                held = self._held.get(key, ())
                self._answer(key, answer, holder, holder in held or len(held) < max(slots // self._members.count, 1))

    def _answer(self, key: str, answer: asyncio.Future[bool], holder: str, granted: bool) -> None:
        if not answer.done():
            answer.set_result(granted)
            if granted:
                self._held.setdefault(key, set()).add(holder)


def _decode(stored: bytes) -> leases.Leases:
    try:
        return leases.Leases(*({name: float(end) for name, end in part.items()} for part in orjson.loads(stored)))
    except (ValueError, TypeError, AttributeError):  # absent, or not ours
        return leases.Leases({}, {})
