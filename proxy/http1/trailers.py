"""Which trailers pass. A recipient may merge them into the head, so none passes that would change how it is read."""

import re

from proxy.failure import BrokenBody
from proxy.message import HOP_BY_HOP, TOKEN, Head, Request

_FIELD = re.compile(rf"({TOKEN})([ \t]*):([^\x00-\x08\x0a-\x1f\x7f]*)")
_ONLY_IN_A_HEAD = frozenset(  # by the kinds in RFC 9110, section 6.5.1
    (
        *HOP_BY_HOP,
        *("content-length", "trailer"),  # framing
        *("host", "forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"),  # routing
        *("authorization", "www-authenticate", "cookie", "set-cookie"),  # authentication
        *("cache-control", "expect", "max-forwards", "pragma", "range"),  # request modifiers
        *("if-match", "if-none-match", "if-modified-since", "if-unmodified-since", "if-range"),
        *("accept", "accept-charset", "accept-encoding", "accept-language"),
        *("age", "date", "expires", "location", "retry-after", "vary"),  # response controls
        *("content-encoding", "content-range", "content-type"),  # content format
    )
)


def passing_trailers(lines: list[str], head: Head) -> str:
    """In the form of `Head.block`. A bad line breaks a request, and is skipped in a reply, as in their heads."""
    options = ",".join(head.headers.getall("Connection", [])).lower().split(",")
    dropped = _ONLY_IN_A_HEAD.union(map(str.strip, options))
    block = ""
    for line in re.sub(r"\n[ \t]+", " ", "\n".join(lines)).split("\n"):
        field = _FIELD.fullmatch(line)
        if isinstance(head, Request) and (not field or field[2]):
            raise BrokenBody("a trailer is not `Name: value`")
        if field and field[1].lower() not in dropped:
            block += f"\r\n{field[1]}:{field[3]}"
    return block
