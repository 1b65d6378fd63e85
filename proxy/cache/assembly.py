"""Joins the parts of this package."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from proxy.cache.generations import LOOKED_FOR_EVERY, Generations, Places
from proxy.cache.handler import Reads
from proxy.cache.read import CachedRoute
from proxy.cache.store import GENERATIONS, ReplyStore
from proxy.clock import Clock
from proxy.config.rules import Config
from proxy.message import Reply
from proxy.observe.recorder import Recorder
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Delivery, Handler
from proxy.pipeline.facts import Facts
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.steps import AttemptSteps
from proxy.policy.idempotency import SAFE_METHODS
from proxy.policy.progress import Progress
from proxy.store.database import Store
from proxy.store.sealing import Keys

_OPENS_WITHIN = 1.0


class CacheParts:
    def __init__(
        self,
        database: Store,
        state_folder: Path,
        keys: Keys,
        deliveries: Deliveries,
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self.store = ReplyStore(database, state_folder, keys, clock, recorder.metrics.store_errors)
        self._generations = Generations(state_folder / GENERATIONS, self.store.report)
        self._reads = Reads(self.store, keys, deliveries, recorder.failures)
        self._deliveries = deliveries
        self._clock = clock
        deliveries.on_effect.append(self._invalidate_for)

    async def prepare(self, config: Config) -> None:
        """Before this file comes into force, every other process has to learn which hosts are cached."""
        self.store.room = config.server.cache_size
        is_new = self._generations.make_for(config)
        await self.follow_generations()
        if is_new:
            await asyncio.sleep(1.5 * LOOKED_FOR_EVERY)

    async def open(self, config: Config) -> None:
        """Once the key is loaded."""
        if any(rule.policy.cache for rule in config.rules()):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.store.check_key(), _OPENS_WITHIN)

    async def follow_generations(self) -> None:
        if self._generations.look():
            self._deliveries.reload()

    def around(self, route: ResolvedRoute, send: Handler) -> Handler:
        """Not under `follow.url`, where a reply names an operation that belongs to one call."""
        policy = route.policy
        if policy.cache is None or (policy.follow is not None and policy.follow.url is not None):
            return send
        cached = CachedRoute.of(route, self._generations, self._clock)
        return partial(self._reads.handle, cached, send)

    def add_steps(self, route: ResolvedRoute, steps: AttemptSteps, on_end: list[Callable[[Delivery], None]]) -> None:
        """Each write ends the kept replies as it starts, as it is answered, and once its reply ends."""
        if places := self._generations.places_of(route):
            steps.before_sending.append(partial(self._invalidate_if_a_write, places))
            steps.after.append(partial(self._invalidate_if_sent, places))
            on_end.append(partial(self._invalidate_if_sent, places))

    def sweep(self) -> None:
        self._reads.sharing.sweep(self._clock.now())

    async def close(self) -> None:
        await self._reads.tasks.cancel()
        await self.store.close()
        self._generations.close()

    def _invalidate_for(self, write: Facts) -> None:
        self._generations.change(self._generations.places_of(write.route))

    def _invalidate_if_sent(self, places: Places, delivery: Delivery, attempt: Attempt | None = None) -> None:
        """A write that cannot connect changes nothing, and must not end the stale replies of that very outage."""
        outcome = attempt and attempt.outcome
        is_unsent = delivery.retries is None or delivery.retries.progress is Progress.UNSENT
        if isinstance(outcome, Reply) or (outcome.sent if outcome else not is_unsent):
            self._invalidate_if_a_write(places, delivery)

    def _invalidate_if_a_write(self, places: Places, delivery: Delivery) -> None:
        """A POST that is safe to repeat may still change something. A lookup shows a write taking effect."""
        is_a_lookup = "lookup" in (delivery.call.record.log_fields or ())
        if delivery.idempotency.write or delivery.request.method not in SAFE_METHODS or is_a_lookup:
            self._generations.change(places)
