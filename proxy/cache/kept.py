"""A kept reply, and what a client gets of it."""

import re
from dataclasses import dataclass

from multidict import CIMultiDict

from proxy.cache.bodies import Body
from proxy.cache.freshness import Terms
from proxy.message import CHUNKED, Reply
from proxy.policy.hints import is_about_limits

# A 304 has no body, so it changes nothing that describes the kept one (RFC 9111, section 3.2).
_OF_THE_BYTES = re.compile(r"content-(?:length|encoding|range|md5|digest)|etag", re.I)
_NOT_IN_A_304 = re.compile(r"content-(?!location$).*", re.I)  # RFC 9110, section 15.4.5
_OF_ONE_CALL = ("trailer", "proxy-authentication-info")


@dataclass(slots=True, eq=False)
class Kept:
    key: str
    varies_by: tuple[str, ...]
    variant: str
    head: Reply
    body: Body
    asked_at: float  # the date at which the API was last asked for it
    generation: bytes | None  # its host's, as read before the API was asked
    terms: Terms
    is_full_page: bool = False

    def age(self, date: float) -> float:
        """Infinite if the date was set back, since nobody knows by how much."""
        return self.terms.first_age + date - self.asked_at if date >= self.asked_at else float("inf")


def head_with(status: int, reason: str, block: str) -> Reply:
    head = Reply()
    head.status = status
    head.reason = reason
    head.block = block
    head.headers = CIMultiDict(head.fields())
    head.length = CHUNKED
    head.codings = head.trailers = ""
    head.keep_alive = True
    head.upgrade = None
    head.body = b""
    head.whole = False
    return head


def head_to_keep(reply: Reply, correlation_header: str | None) -> Reply:
    """Without the headers that apply only to the call that fetched it."""
    dropped = (*_OF_ONE_CALL, (correlation_header or "").lower())
    lines = [line for name, line in _lines(reply) if name not in dropped and not is_about_limits(name)]
    return head_with(reply.status, reply.reason, "".join(lines))


def brought_up_to_date(head: Reply, not_modified: Reply) -> Reply:
    news = [(name, line) for name, line in _lines(not_modified) if not _OF_THE_BYTES.fullmatch(name)]
    replaced = {"age", *(name for name, _ in news)}
    lines = [line for name, line in _lines(head) if name not in replaced] + [line for _, line in news]
    return head_with(head.status, head.reason, "".join(lines))


def as_not_modified(head: Reply) -> Reply:
    reply = head_with(
        304, "Not Modified", "".join(line for name, line in _lines(head) if not _NOT_IN_A_304.match(name))
    )
    reply.length = 0
    reply.whole = True
    return reply


def with_body(head: Reply, body: Body) -> Reply:
    """The reply is `whole` if the body is short and has arrived. Any other needs a `Reader`."""
    reply = head.copy()
    if "Content-Length" in head.headers:
        reply.length = body.size if body.is_whole else int(head.headers["Content-Length"].partition(",")[0])
    elif body.is_whole and not body.trailers:
        reply.length = body.size
        if head.status != 204:
            reply.add("Content-Length", str(body.size))
    reply.whole = body.is_whole and body.size == len(body.tail)
    reply.body = body.tail if reply.whole else b""
    reply.trailers = body.trailers
    return reply


def _lines(reply: Reply) -> list[tuple[str, str]]:
    """Each field's name in lower case, and the field as it came."""
    return [(line.partition(":")[0].lower(), f"\r\n{line}") for line in reply.block.split("\r\n")[1:]]
