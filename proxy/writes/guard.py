"""What a write's route asks of the journal, and what the journal has said of it so far."""

from collections.abc import Iterator
from math import inf

from proxy.clock import Clock
from proxy.config.models import Policy
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.facts import Facts
from proxy.pipeline.routing import Destination
from proxy.writes.duplicates import NewWrite
from proxy.writes.entry import Entry
from proxy.writes.identify import Identified
from proxy.writes.journal.journal import Journal
from proxy.writes.lookups.lookups import GOES_ON_FOR

DEPARTURE_SHOWS_IN = 0.2  # in the journal, for which a copy at another process waits


def queue_of(destination: Destination) -> str:
    """One for a host, whichever way its calls come in."""
    return f"{destination.url.scheme}://{destination.url.authority}"


def policies_above(facts: Facts, *, or_at_it: bool = False) -> Iterator[Policy]:
    destination = facts.route.destination
    return destination.host.policies_above(destination.url.path + facts.path, or_at_it=or_at_it)


def _may_delete_under_once(facts: Facts) -> bool:
    """A PUT under `once` is for the record at its own path, so that path counts too."""
    return facts.request.method == "DELETE" and any(policy.once for policy in policies_above(facts, or_at_it=True))


class Guard:
    def __init__(
        self, delivery: Delivery, identified: Identified, journal: Journal, clock: Clock, *, looks_back: bool
    ) -> None:
        """One that `looks_back` may repeat or overtake an earlier write, whatever its own route says."""
        policy = delivery.policy
        search = identified.search
        self.identified = identified
        self.once = policy.once if identified.reference else None
        # Unrecorded, a DELETE would leave the journal answering that its record is there.
        self.needs_the_disk = bool(self.once) or _may_delete_under_once(delivery.call.facts)
        self.dedupe = policy.idempotency.dedupe or (None if identified.reference else policy.once)
        # A reference is never used twice where it is looked up, so a copy is a resend for as long as the lookup runs.
        self.window = self.dedupe or (search and (search.settings.after or 0) + GOES_ON_FOR) or 0
        self.stops_copies = bool(self.once or self.window or looks_back)
        self.position = journal.next_position()
        self.known: list[Entry] | None = None  # the entries that bear on it, once it has looked
        self.original: Entry | None = None  # the one that it is resent in the place of
        self.replaces_missing = False  # its claim closes the entry of a write that was not saved
        self.near_copies: set[str] = set()  # the hashes of the writes that it counts as a copy of, by resemblance
        self.waited_for: frozenset[str] = frozenset()
        self._first_position = self.position
        self._delivery = delivery
        self._journal = journal
        self._clock = clock
        self._fresh_until = clock.now() + DEPARTURE_SHOWS_IN + journal.silence_shows_in
        self._since = clock.epoch() - self.window if self.window else inf

    @property
    def is_named(self) -> bool:
        """By a reference, or by an idempotency key that its client gave it."""
        facts = self._delivery.call.facts
        has_own_key = bool(facts.request.headers.get(facts.route.policy.idempotency.header or ""))
        return has_own_key or self.identified.reference is not None

    @property
    def is_repeatable(self) -> bool:
        """By its method alone."""
        idempotency = self._delivery.idempotency
        return idempotency.by_method and not idempotency.conditional

    def as_new_write(self) -> NewWrite:
        facts = self._delivery.call.facts
        idempotency = self._delivery.idempotency
        policy = facts.route.policy
        settings = facts.route.policy.idempotency
        honours_keys = settings.is_confirmed if policy.once else settings.header is not None
        return NewWrite(
            identity=self.identified.identity,
            now=self._clock.epoch(),
            process=self._journal.process,
            scope=self._journal.scope,
            account=self.identified.account,
            once=self.once,
            needs_the_disk=self.needs_the_disk,
            dedupe=bool(self.dedupe),
            since=self._since,
            waited_for=self.waited_for,
            is_fresh=self._clock.now() < self._fresh_until,
            position=self._first_position,
            has_left=self._delivery.call.link.ended,
            has_peers=self._journal.overview.has_peers,
            has_lookup=self.identified.search is not None,
            is_named=self.is_named,
            key_lifetime=settings.lifetime if honours_keys and not idempotency.conditional else 0,
            is_repeatable=self.is_repeatable,
            queue=queue_of(facts.route.destination) if policy.outbox else None,
        )
