"""One attempt: what it holds while it is under way, and how it ended."""

from collections.abc import Sequence

from proxy.failure import Failure
from proxy.http1.bodies import BodyReader
from proxy.limits.permit import Permit
from proxy.message import Reply
from proxy.net.connection import Connection
from proxy.policy.cost import ReplyNumbers
from proxy.policy.verdict import BROKEN_REPLY, Verdict


class Attempt:
    __slots__ = (
        "permit",
        "began",
        "sent_at",
        "outcome",
        "verdict",
        "is_open",
        "upstream",
        "download",
        "leases",
        "reserved",
        "at_front",
        "wants_new_connection",
        "may_be_stale",
        "is_proxys",
        "broke",
        "numbers",
    )

    permit: Permit
    began: float  # when it had passed the gate
    sent_at: float

    def __init__(self, at_front: bool = False, wants_new_connection: bool = False) -> None:
        self.at_front, self.wants_new_connection = at_front, wants_new_connection  # the former: of the wait queue
        self.outcome: Reply | Failure | None = None
        self.verdict: Verdict = BROKEN_REPLY  # until it is judged
        self.is_open = False  # it holds its permit, and whatever else below
        self.upstream: Connection | None = None
        self.download: BodyReader | None = None  # the reply's body, unless that came with its head
        self.leases: Sequence[str] = ()
        self.reserved: Sequence[object] = ()  # the ledgers that have counted it
        self.may_be_stale = False  # its connection came from the pool, and has brought nothing since
        self.is_proxys = False  # its reply is that of a proxy on the way
        self.broke: Failure | None = None  # why the body of its reply ended early
        self.numbers: ReplyNumbers | None = None  # reads its cost from a reply that flows
