"""The record of a call. Everything that reports reads it, and decides nothing."""

from dataclasses import dataclass
from typing import NamedTuple

from proxy.failure import Failure
from proxy.message import Reply

UNLOGGED: dict[str, object] = {}  # as its `log_fields`: it is counted, and gets no line


class Retried(NamedTuple):
    attempt: int
    outcome: str  # a status, or an error's code
    duration_ms: float
    delay_ms: float  # the backoff after it


class TracedAttempt(NamedTuple):
    began: float
    ended: float  # with the head of its reply
    outcome: int | str  # a status, or an error's code
    waited: float  # the call's waits so far, in seconds


@dataclass(slots=True, eq=False)
class Exchange:
    method: str
    host: str  # the real name, with its port if the file names one
    path: str  # as the client asked for it, without the query
    client_address: str
    client_name: str | None
    correlation_id: str
    traceparent: str | None = None
    masked_path: str | None = None  # once `shown_path` has made it
    attempts: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    waited: float = 0.0
    held_by: str | None = None  # what it last waited for at the gate
    reply: Reply | None = None  # what the client got
    failure: Failure | None = None
    left_after: float | None = None  # seconds, if the client left before its answer
    reference: str | None = None  # a write's business key
    journal_entry: str | None = None  # the ID of the open entry that it left
    judged: tuple[Reply, str] | None = None  # the latest reply that a rule matched, and what it means
    log_fields: dict[str, object] | None = None  # of a job, a lookup or a duplicate
    retried: tuple[Retried, ...] | None = None  # the latest attempts that a retry followed
    traced: tuple[TracedAttempt, ...] = ()
    cost: float | None = None  # of all its attempts, where a limit counted that
    cost_is_guessed: bool = False
    cache: str | None = None  # what the cache did
    api_version: tuple[int, bool] | None = None  # the version, and whether it is the default for want of one

    @property
    def means(self) -> str | None:
        """What a rule says of the reply that the client got."""
        return self.judged[1] if self.judged is not None and self.judged[0] is self.reply else None
