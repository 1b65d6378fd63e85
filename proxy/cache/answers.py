"""Answers a read from what the cache holds, and says so in `Cache-Status` (RFC 9211), the log and the metrics."""

from collections.abc import Callable
from enum import StrEnum

from proxy.cache import freshness
from proxy.cache.bodies import Body, Reader
from proxy.cache.kept import Kept, as_not_modified, with_body
from proxy.cache.read import Read
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.delivery import Outcome

_NAME = "Outrigger"


class Result(StrEnum):
    HIT = "hit"  # it was fresh
    SHARED = "shared"  # from another read's attempt, or from the one that its client gave up on
    STALE = "stale"
    REVALIDATED = "revalidated"  # the API answered 304
    MISS = "miss"


def fresh(read: Read, kept: Kept) -> Reply:
    return _unasked(read, kept, Result.HIT, "hit")


def stale(read: Read, kept: Kept, instead_of: Outcome | None) -> Reply:
    forward = "fwd=stale" if read.call.record.attempts else "hit"
    status = f"; fwd-status={instead_of.status}" if isinstance(instead_of, Reply) and read.call.record.attempts else ""
    read.call.record.failure = None
    return _unasked(read, kept, Result.STALE, forward + status)


def shared(read: Read, kept: Kept, on_cut: Callable[[], None] | None) -> Reply:
    return _with_cache_status(
        read, _reply_for(read, kept.head, kept.body, on_cut), Result.SHARED, "fwd=miss; collapsed"
    )


def fetched(read: Read, head: Reply, body: Body, status: int, *, was_kept: bool, on_cut: Callable[[], None]) -> Reply:
    """`status` is that of the API's own reply."""
    result = Result.REVALIDATED if status == 304 else Result.MISS
    return _with_cache_status(read, _reply_for(read, head, body, on_cut), result, _forwarded(status, was_kept))


def passed_on(read: Read, outcome: Outcome, *, was_kept: bool) -> Outcome:
    if isinstance(outcome, Failure):
        read.call.record.cache = Result.MISS.value
        return outcome
    return _with_cache_status(read, outcome, Result.MISS, f"{_forwarded(outcome.status, was_kept)}; stored=?0")


def _forwarded(status: int, was_kept: bool) -> str:
    return f"fwd={'stale' if was_kept else 'miss'}; fwd-status={status}"


def _unasked(read: Read, kept: Kept, result: Result, status: str) -> Reply:
    age = kept.age(read.route.clock.epoch())
    reply = _reply_for(read, kept.head, kept.body, None)
    (reply.set if "Age" in reply.headers else reply.add)("Age", str(int(age)))
    return _with_cache_status(read, reply, result, f"{status}; ttl={int((kept.terms.fresh_until - age) // 1)}")


def _reply_for(read: Read, head: Reply, body: Body, on_cut: Callable[[], None] | None) -> Reply:
    if freshness.client_has(head, read.conditions):
        return as_not_modified(head)
    reply = with_body(head, body)
    if not reply.whole:
        read.call.feed = Reader(body, reply, read.call.link.waker.wake, on_cut)
    return reply


def _with_cache_status(read: Read, reply: Reply, result: Result, status: str) -> Reply:
    reply.add("Cache-Status", f"{_NAME}; {status}")
    read.call.record.cache = result.value
    return reply
