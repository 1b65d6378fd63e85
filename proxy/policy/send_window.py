"""When a call that was held may still be sent.

One that is sent just before its client gives up spends the API's limit for nobody. If it is a write, it is saved
unseen, and the client sends it again.
"""

import re
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from proxy.message import Headers

USUAL_TIMEOUTS = (5.0, 10.0, 15.0, 20.0, 30.0, 60.0)
PROOF = 0.2  # a client that is still there this long after such a mark has a longer timeout
_MARGIN = 0.5
_TO_ANSWER = 0.1  # for the proxy's own answer to reach the client
_FREE_AFTER_MARK = 1.0  # replies may be so slow that no moment is safe, and this is then the safest
_DECLARED_IN = ("X-Stainless-Timeout", "X-Stainless-Read-Timeout", "Request-Timeout")
_SECONDS = re.compile(r"[0-9]{1,5}(?:\.[0-9]{0,20})?")


class SendWindow(NamedTuple):
    opens: float
    closes: float


def declared_timeout(headers: Headers) -> float:
    values = [headers.get(name, "") for name in _DECLARED_IN]
    return min((seconds for value in values if _SECONDS.fullmatch(value) and (seconds := float(value))), default=inf)


def last_moment(arrived: float, timeout: float, latency: float | None, *, write: bool) -> float:
    """After this, the reply would come too late."""
    if latency is None and not write:
        return arrived + timeout - min(_TO_ANSWER, timeout / 20)
    return arrived + timeout - (latency or 0) - _MARGIN


def around_likely_timeouts(
    arrived: float, now: float, closes: float, latency: float, likely: Sequence[float], earlier: float
) -> SendWindow:
    """For a write whose client's timeout is not known: not within a reply's time before a likely one.

    `earlier` is the greatest that the client has outlasted.
    """
    opens = now
    for mark in likely:
        begins, ends = arrived + max(mark - latency - _MARGIN, earlier + _FREE_AFTER_MARK), arrived + mark + PROOF
        if begins < closes <= ends:
            closes = begins
        elif begins <= now < ends:
            opens = ends
        earlier = mark
    return SendWindow(opens, closes)
