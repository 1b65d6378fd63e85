"""Stored quotas, as the status and `outrigger quotas` see them."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from proxy.limits.keys import LimitKey
from proxy.limits.rate import LONGEST_SPACED, Meter, Spent

MOST_KNOWN = 1000  # the counts that a proxy keeps for its status
RESET = "reset"  # the key of a value that changes with each reset, so that running proxies notice

_SHARED_KEY = re.compile(r"(.+) (\S*) ([0-9]+(?:\.[0-9]+)?(?:e\+[0-9]+)?)( cost)?", re.S)


class QuotaKey(NamedTuple):
    """A ledger's key, in its parts."""

    upstream: str  # Redis has none
    place: str  # a host and perhaps a route, or `name=` and the limit's name
    per: str  # a hash, or empty
    period: str
    counts_cost: bool

    @classmethod
    def of(cls, limit: LimitKey, meter: Meter) -> "QuotaKey":
        place, _, per = limit.name.rpartition(" ")
        return cls(limit.upstream, place, per, f"{meter.period:g}", meter.charge is not None)

    @classmethod
    def from_shared(cls, key: str, upstream: str = "") -> "QuotaKey | None":
        """None if it is not a quota's."""
        found = _SHARED_KEY.fullmatch(key)
        if found is None or float(found[3]) <= LONGEST_SPACED:
            return None
        return cls(upstream, found[1], found[2], found[3], bool(found[4]))

    @classmethod
    def from_local(cls, key: str) -> "QuotaKey | None":
        upstream, _, shared = key.partition(" ")
        return cls.from_shared(shared, upstream)

    @property
    def shared(self) -> str:
        return f"{self.place} {self.per} {self.period}{' cost' if self.counts_cost else ''}"

    @property
    def local(self) -> str:
        return f"{self.upstream} {self.shared}"


class StoredQuotas(Protocol):
    """What a proxy knows of the counts in its ledger. They include earlier runs, and other processes."""

    async def was_reset(self) -> bool:
        """Whether any quota was reset since the last call. This also brings the known counts up to date."""

    def known_keys(self) -> Iterable[QuotaKey]: ...

    def known_count(self, key: QuotaKey) -> Spent:
        """With its times on the proxy's monotonic clock."""
