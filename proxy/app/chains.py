"""Builds a route's chain. What its policy does not use is left out, and costs its calls nothing."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from proxy.app.observer import Observer
from proxy.auth.credentials import Credentials
from proxy.cache.assembly import CacheParts
from proxy.config.models import HeaderEdits
from proxy.pipeline import rewriting
from proxy.pipeline.attempts import AttemptLoop
from proxy.pipeline.breakers import Breakers
from proxy.pipeline.delivery import Handler
from proxy.pipeline.errors import normalize_errors
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.snapshots import SnapshotSteps
from proxy.pipeline.steps import AttemptSteps, Chain
from proxy.writes.handler import Writes

if TYPE_CHECKING:
    from proxy.tracing.tracer import Tracer


@dataclass(frozen=True, slots=True)
class Layers:
    attempts: AttemptLoop
    credentials: Credentials
    breakers: Breakers
    snapshots: SnapshotSteps
    cache: CacheParts
    writes: Writes
    observer: Observer
    tracer: "Tracer | None"

    def chain_for(self, route: ResolvedRoute) -> Chain:
        """From the innermost handler outwards."""
        policy = route.policy
        steps = self._attempt_steps(route)
        attempts: Handler = partial(self.attempts.run, steps)
        handler = self.writes.around(route, self.cache.around(route, attempts))
        if route.upstream is not None:
            handler = partial(rewriting.point_links_back, handler)
        if policy.normalize_errors:
            handler = partial(normalize_errors, handler)
        chain = Chain(on_request=[], handler=self.observer.around_calls(handler), attempts=attempts, on_end=[])
        if route.upstream is not None:
            chain.on_request.append(rewriting.address_to_upstream)
        if policy.headers != HeaderEdits():
            chain.on_request.append(rewriting.edit_headers)
        chain.on_request.extend(self.credentials.on_request(route))
        if policy.api_version is not None:
            chain.on_request.append(rewriting.set_api_version)
        if policy.snapshots is not None:
            chain.on_request.append(self.snapshots.begin)
            chain.on_end.append(self.snapshots.end)
        self.cache.add_steps(route, steps, chain.on_end)
        return chain

    def _attempt_steps(self, route: ResolvedRoute) -> AttemptSteps:
        policy = route.policy
        steps = self.credentials.attempt_steps(route)
        if policy.breaker is not None:
            steps.before.append(self.breakers.refuse_if_open)
            steps.on_admitted.append(self.breakers.let_through)
            steps.after.append(self.breakers.record)
        if self.tracer is not None:
            steps.after.append(self.tracer.note_attempt)
        self.writes.add_steps(route, steps)
        self.observer.add_steps(steps)
        return steps
