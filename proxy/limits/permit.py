"""One attempt's way through the gate."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from proxy.failure import Failure
from proxy.limits.bucket import Bucket
from proxy.limits.keys import LimitKeys
from proxy.limits.limit import Limit
from proxy.limits.limiter import Limiter
from proxy.limits.pace import Departure
from proxy.limits.pause import Pause
from proxy.limits.scope import Endpoint
from proxy.limits.trial import Trial
from proxy.policy.send_window import SendWindow


class Waiter(Protocol):
    """What the gate knows of a call."""

    @property
    def arrived(self) -> float: ...

    def is_prompt(self) -> bool:
        """It has not been held, so it may go at any moment, as it would with no proxy."""

    @property
    def refusals(self) -> int:
        """Its attempts that the API throttled."""

    @property
    def has_a_stand_in(self) -> bool:
        """If it is refused, its client gets a stale reply."""

    @property
    def waits_for_the_api(self) -> bool:
        """As opposed to its client's body, or its turn in a shared limit."""

    def limit_keys(self) -> LimitKeys:
        """By the file that is in force now, so that a reload reaches calls that already wait."""

    def cost(self) -> float:
        """What it is likely to cost."""

    def endpoint(self) -> str: ...

    def first_id(self) -> str:
        """The first ID in its path."""

    def identity(self) -> str:
        """A hash that identical calls share."""

    def send_window(self, now: float) -> SendWindow: ...

    def wake(self) -> None: ...


class Numbers(NamedTuple):
    """An attempt's place in the evidence of its endpoint and of its credential."""

    endpoint: Endpoint
    at_endpoint: Departure
    at_credential: Departure
    evidence: bool  # whether its refusal would say something about the limit


class Permit:
    # Most never have these set, and so spend no time on them.
    refusal: Failure | None = None
    held_by: Limiter | None = None  # the last that it waited for, or that refused it
    bucket: Bucket | None = None
    reserved_cost = 0.0
    passed: Sequence[Limiter] = ()
    probing: Sequence[Pause] = ()  # the pauses that it is let through, to see whether they still hold
    is_hurried = False  # its client may leave if it waits any longer, so no guess holds it
    has_waited = False
    endpoint: Endpoint | None = None

    others_in_flight: int  # when it was granted
    order: int  # of arrival, among the calls that wait

    def __init__(self, waiter: Waiter, keys: LimitKeys) -> None:
        self.waiter = waiter
        self.keys = keys
        self.granted_at: float | None = None
        self.limits: Sequence[Limit] = ()
        self.tried_by: Sequence[Trial] = ()  # the trials that have decided whether it is a test
        self.answered = False
        self.numbers: Numbers | None = None

    @property
    def cost(self) -> float:
        """Asked anew while it waits, as replies teach what calls cost."""
        return self.waiter.cost() if self.keys.counts_cost else 1

    @property
    def client_limit(self) -> Limit | None:
        return self.limits[0] if self.limits and self.limits[0].client is not None else None

    def cost_limiters(self) -> list[Limiter]:
        return [one for one in (self.bucket, *(limit.pace for limit in self.limits)) if one is not None]
