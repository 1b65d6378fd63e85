"""A call, in the four parts that have different writers."""

from typing import Protocol

from multidict import istr

from proxy.exchange import Exchange
from proxy.message import Data, Reply
from proxy.pipeline.facts import Facts
from proxy.pipeline.link import ClientLink, Link
from proxy.pipeline.timing import Timing

_TRACEPARENT = istr("traceparent")


class Feed(Protocol):
    """The rest of a reply that comes from no attempt of this call's own. It wakes the client's link with each piece."""

    reply: Reply

    def read(self) -> Data:
        """What has arrived, which may be nothing. It marks the reply once whole. Raises Failure."""

    def pause(self) -> None:
        """The client takes no more until the next `read`."""

    def close(self) -> None: ...


class Call:
    __slots__ = ("facts", "time", "link", "client", "record", "feed")

    def __init__(self, facts: Facts, time: Timing, link: Link, client: ClientLink | None) -> None:
        self.facts = facts
        self.time = time
        self.link = link
        self.client = client  # the same link, unless the proxy makes this call by itself
        self.feed: Feed | None = None
        self.record = Exchange(
            facts.request.method,
            facts.route.destination.name,
            facts.path,
            facts.address,
            facts.client_name,
            facts.correlation_id,
            facts.request.headers.get(_TRACEPARENT),
        )
