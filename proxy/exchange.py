"""The record of a call. Everything that reports reads it, and decides nothing."""

from typing import NamedTuple

from proxy.failure import Failure
from proxy.message import Reply, Request

UNLOGGED: dict[str, object] = {}  # as its `errand`: it is counted, and gets no line


class Retried(NamedTuple):
    attempt: int
    outcome: str  # a status, or an error's code
    duration_ms: float
    delay_ms: float  # the backoff after it


class Exchange:
    __slots__ = (
        "request",
        "host",
        "path",
        "masked_path",
        "client_address",
        "client_name",
        "correlation_id",
        "arrived",
        "attempts",
        "waited",
        "reply",
        "failure",
        "bytes_up",
        "bytes_down",
        "api_version",
        "left_after",
        "reference",
        "judged",
        "errand",
        "retried",
    )

    request: Request  # as it goes upstream
    host: str  # the real name, with its port if the file names one
    path: str  # as the client asked for it, without the query
    masked_path: str | None  # once `shown_path` has made it
    client_address: str
    client_name: str | None
    correlation_id: str
    arrived: float
    attempts: int
    waited: float
    reply: Reply | None  # what the client got
    failure: Failure | None
    left_after: float | None  # seconds, if the client left before its answer
    reference: str | None  # a write's business key
    judged: tuple[Reply, str] | None  # the latest reply that a rule matched, and what it means
    errand: dict[str, object] | None  # log fields of a job, a lookup or a duplicate
    retried: tuple[Retried, ...] | None  # the latest attempts that a retry followed
    bytes_up: int
    bytes_down: int
    api_version: tuple[int, bool] | None  # the version, and whether it is the default for want of one

    @property
    def means(self) -> str | None:
        """What a rule says of the reply that the client got."""
        return self.judged[1] if self.judged is not None and self.judged[0] is self.reply else None
