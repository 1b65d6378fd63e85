"""One client's read, as the cache sees it: which kept replies are for it, and which it may be given unasked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy.cache import freshness
from proxy.cache.bodies import Body
from proxy.cache.generations import Generations
from proxy.cache.kept import Kept
from proxy.cache.keys import KeyMaker, variant_of
from proxy.clock import Clock
from proxy.config.checks import added_credentials
from proxy.config.models import Cache
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute
from proxy.writes.identity import Hash, client_of


@dataclass(frozen=True, slots=True)
class CachedRoute:
    """What its reads share."""

    settings: Cache
    keys: KeyMaker
    current_generation: Callable[[], bytes | None]
    adds_credentials: bool
    clock: Clock

    @classmethod
    def of(cls, route: ResolvedRoute, generations: Generations, clock: Clock) -> "CachedRoute":
        assert route.policy.cache is not None
        return cls(
            settings=route.policy.cache,
            keys=KeyMaker(route),
            current_generation=partial(generations.read, generations.places_of(route)),
            adds_credentials=any(added_credentials(route.policy)),
            clock=clock,
        )


class Read:
    __slots__ = (
        "delivery",
        "call",
        "route",
        "key",
        "user_agent",
        "conditions",
        "directives",
        "has_credential",
        "_keyed",
    )

    def __init__(self, delivery: Delivery, route: CachedRoute, keyed: Hash) -> None:
        headers = delivery.request.headers
        self.delivery = delivery
        self.call = delivery.call  # its client's, which its attempt may outlive
        self.route = route
        self.key = route.keys.key_of(delivery, keyed)
        self.user_agent = headers.get("User-Agent", "")
        self.conditions = headers  # the client's own, which its attempt may replace
        self.directives = freshness.request_directives_of(headers)
        self.has_credential = bool(delivery.credential) or route.adds_credentials
        self._keyed = keyed

    @property
    def now(self) -> float:
        return self.route.clock.now()

    @property
    def client(self) -> str:
        return client_of(self.call.facts.client_name, self.call.facts.address)

    def variant_for(self, names: tuple[str, ...]) -> str:
        return variant_of(self.delivery, names, self._keyed)

    def matches(self, kept: Kept) -> bool:
        return kept.variant == self.variant_for(kept.varies_by) and kept.body.is_readable

    def has_missed_a_write(self, generation: bytes | None) -> bool:
        """Whether a write to its host may have begun or ended since this generation was read."""
        return generation is None or generation != self.route.current_generation()

    def finds_fresh(self, kept: Kept) -> bool:
        is_young = freshness.is_fresh(kept.terms, kept.age(self.route.clock.epoch()), self.directives)
        return is_young and not self.has_missed_a_write(kept.generation)

    def may_take_stale(self, kept: Kept | None) -> bool:
        if kept is None or not self.route.settings.stale or not kept.body.is_readable:
            return False
        return kept.age(self.route.clock.epoch()) < kept.terms.stale_until and not self.has_missed_a_write(
            kept.generation
        )

    def may_keep(self, head: Reply) -> bool:
        is_allowed = freshness.may_keep(head, self.route.settings, has_credential=self.has_credential)
        return is_allowed and "no-store" not in self.directives

    def as_kept(self, head: Reply, body: Body, asked_at: float, generation: bytes | None) -> Kept:
        names = self.route.keys.varies_by(head.headers)
        return Kept(
            key=self.key,
            varies_by=names,
            variant=self.variant_for(names),
            head=head,
            body=body,
            asked_at=asked_at,
            generation=generation,
            terms=freshness.terms_of(head, self.route.settings, asked_at, has_credential=self.has_credential),
        )
