"""What goes wrong around the proxy: its process, its store, its spool, and the way to the API."""

import asyncio

from proxy.store.liveness import LEASE
from tests.support.simulation.chaos.api import SEARCH_FAULTS
from tests.support.simulation.disk import FAILS, IN_DOUBT, SUCCEEDS, Fate
from tests.support.simulation.network import OUTSIDE

_SLOW = 3  # longer than a client that declares its timeout waits
_FATES_OF_WRITES = {
    "fails": FAILS,
    "is slow to begin": Fate(runs_after=_SLOW, answers_after=_SLOW),
    "is slow to answer": Fate(answers_after=_SLOW),
    "is lost, in doubt": Fate(commits=False, error=IN_DOUBT),
    "is made, in doubt": Fate(error=IN_DOUBT),
    "is made after it was given up": Fate(runs_after=5, answers_after=4, error=IN_DOUBT),
}
_FATES_OF_READS = {name: _FATES_OF_WRITES[name] for name in ("fails", "is slow to begin", "is slow to answer")}


class Trouble:
    def __init__(self, stage, api, history, random):
        self._stage = stage
        self._api = api
        self._history = history
        self._random = random
        self._freezes = []
        self._kill_chance = random.choice((0, 0, 0, 0.005, 0.025))  # before and after each transaction
        self._freeze_chance = random.choice((0, 0, 0.05))
        for number in range(len(stage.instances)):
            self._watch_disk(number)

    async def run(self):
        kinds = [self._outage, self._kill, self._store_down, self._store_unsteady, self._full_spool, self._bad_search]
        kinds += [self._store_unsteady] * 2  # it has the most ways to strike
        kinds += [self._freeze]
        await asyncio.gather(*map(self._strike, self._random.choices(kinds, k=self._random.choice((0, 1, 1, 2, 3)))))

    async def end(self):
        self._kill_chance = self._freeze_chance = 0
        await asyncio.gather(*self._freezes)

    async def _strike(self, kind):
        await asyncio.sleep(self._random.uniform(0, self._random.choice((0, 1, 4))))
        await kind()

    async def _lasts(self, kind, *details):
        seconds = self._random.uniform(0, 6)
        self._history.trouble(kind, *details, "for", round(seconds, 2))
        await asyncio.sleep(seconds)

    async def _outage(self):
        self._stage.accepts = False
        await self._lasts("outage")
        self._stage.accepts = True

    async def _bad_search(self):
        self._api.search_fails_with = self._random.choice(list(SEARCH_FAULTS))
        await self._lasts("search", "gets", self._api.search_fails_with)
        self._api.search_fails_with = None

    async def _full_spool(self):
        instances = list(self._stage.instances)
        for instance in instances:
            instance.fill_spool()
        await self._lasts("spool", "is full")
        for instance in instances:
            instance.free_spool()

    async def _store_down(self):
        self._stage.store.fate_of = lambda writes: FAILS
        await self._lasts("store", "is down")
        self._stage.store.fate_of = lambda writes: SUCCEEDS

    async def _store_unsteady(self):
        self._stage.store.fate_of = self._unsteady_fate
        await self._lasts("store", "is unsteady")
        self._stage.store.fate_of = lambda writes: SUCCEEDS

    def _unsteady_fate(self, writes):
        if self._random.random() < 0.6:
            return SUCCEEDS
        name, fate = self._random.choice(list((_FATES_OF_WRITES if writes else _FATES_OF_READS).items()))
        self._history.note("  a commit" if writes else "  a read", name)
        return fate

    async def _kill(self):
        self._kill_now(self._random.randrange(len(self._stage.instances)))

    async def _freeze(self):
        self._freeze_soon(self._random.randrange(len(self._stage.instances)), 0)

    def _kill_now(self, number):
        if not self._stage.instances[number].process.is_frozen:
            self._history.trouble("kill", "of instance", number)
            self._stage.kill_and_restart(number)
            self._watch_disk(number)

    def _freeze_soon(self, number, delay):
        async def freeze():
            await asyncio.sleep(delay)
            if not (instance := self._stage.instances[number]).process.is_frozen:
                seconds = self._random.uniform(0.5, 2) * LEASE
                self._history.trouble("freeze", "of instance", number, "for", round(seconds, 2))
                self._history.frozen_seconds += seconds
                await instance.freeze(seconds)

        self._freezes.append(OUTSIDE.call(asyncio.create_task, freeze()))

    def _watch_disk(self, number):
        instance = self._stage.instances[number]

        def maybe_strike():
            if instance.process.alive and self._random.random() < self._kill_chance:
                OUTSIDE.call(self._kill_now, number)
            elif len(self._freezes) < 2 and self._random.random() < self._freeze_chance:
                self._freeze_soon(number, 0.0001)  # by when the bytes that this step allowed are written, and not gone

        instance.disk.before_each = instance.disk.after_each = maybe_strike
