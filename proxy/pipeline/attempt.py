"""One attempt: what it holds while it is under way, and how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.failure import Failure
from proxy.limits.permit import Permit
from proxy.message import Reply
from proxy.policy.usage import Usage
from proxy.policy.verdict import BROKEN_REPLY, Verdict
from proxy.upstream.stream import Stream


@dataclass(slots=True, eq=False)
class Attempt:
    at_front: bool = False  # of the wait queue
    wants_new_connection: bool = False
    follows_a_401: bool = False  # so it shows whether a new token helps
    is_open: bool = False  # it holds its permit, and its stream if it has one
    permit: Permit = field(init=False)
    leases: Sequence[str] = ()
    reserved: Sequence[object] = ()  # the ledgers that have counted it
    stream: Stream | None = None
    began: float = field(init=False)  # when it had passed the gate
    sent_at: float = field(init=False)
    outcome: Reply | Failure | None = None
    verdict: Verdict = BROKEN_REPLY  # until it is judged
    met_a_stale_connection: bool = False  # it failed on an idle connection, which had brought nothing
    is_proxys: bool = False  # its reply is that of a proxy on the way
    broke: Failure | None = None  # why the body of its reply ended early
    usage: Usage | None = None  # reads its cost from a reply that flows
