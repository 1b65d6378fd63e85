"""What one run of the program leaves: the writes that it tried, and what the API made of them."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from proxy.config.rules import Host, Rule
from proxy.config.selectors import Selector
from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.fields import Field, Fields


class Fault(StrEnum):
    REPLY_LOST = "reply_lost"
    CALL_LOST = "call_lost"
    SLOW = "slow"
    ERROR_AFTER_SAVE = "error_after_save"
    THROTTLED = "throttled"
    OUTAGE = "outage"
    RERUN = "rerun"


class Strike(NamedTuple):
    fault: Fault
    endpoint: Endpoint
    number: int  # of the endpoint's write that it strikes, from 1


@dataclass(frozen=True, slots=True, eq=False)
class Try:
    """A write as the program sent it to the proxy."""

    endpoint: Endpoint
    path: str
    at: float
    correlation_id: str
    body_sha256: str | None
    fields: Fields
    clock_readings: frozenset[Field]
    selectors: dict[Field, Selector]  # for the fields that a `reference` could name
    reference: tuple[str, ...]  # as the file reads it
    has_repeatable_method: bool
    host: Host
    rule: Rule

    def likeness(self, *, without: Collection[Field]) -> Hashable:
        """Equal for two writes that differ in nothing but those fields."""
        kept = frozenset(pair for pair in self.fields.items() if pair[0] not in without)
        is_body_read = any(one.kind not in ("path", "query", "header") for one in self.fields)
        return kept, None if is_body_read else self.body_sha256


@dataclass(frozen=True, slots=True, eq=False)
class Arrival:
    """A write that reached the API, and its true reply."""

    write: Try
    idempotency_key: str | None
    status: int | None
    is_accepted: bool
    reply_values: frozenset[str]


@dataclass(slots=True)
class Run:
    tries: list[Try] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    listed: list[Try] = field(default_factory=list)  # those that the journal shows to a person
    struck: Try | None = None  # the write that met the fault
    gave_up_after: float | None = None  # seconds, if the program hung up on a slow reply
    hosts: dict[str, Host] = field(default_factory=dict)  # all that the program called, for reads too
    tunnelled: set[str] = field(default_factory=set)  # those that get no policy outside a rehearsal
    taken_for_reads: set[Endpoint] = field(default_factory=set)  # POSTs that a route of the file calls repeatable
    exit: int = 0
    has_timed_out: bool = False
    output: str = ""  # its last lines
    rejected_ca: bool = False
    opaque_tunnels: int = 0  # connections that carried no HTTP/1

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(dict.fromkeys(one.endpoint for one in self.tries))

    def tries_at(self, endpoint: Endpoint) -> list[Try]:
        return [one for one in self.tries if one.endpoint == endpoint]

    def arrivals_at(self, endpoint: Endpoint) -> list[Arrival]:
        return [one for one in self.arrivals if one.write.endpoint == endpoint]
