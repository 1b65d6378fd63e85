"""Keeps what the proxy has added to a request out of the reply, where an API's error often quotes it."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from urllib.parse import quote

from proxy.message import Reply
from proxy.policy.error_bodies import holds_an_error

_SHORTEST = 8  # a shorter text may stand in a reply by chance


def conceal(reply: Reply, secrets: Iterable[str]) -> None:
    """In its head, and in the body of an error. Stars of the same length leave the framing as it is."""
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            for spelling in _spellings_of(secret):
                _overwrite(reply, spelling)


def filter_header(reply: Reply, name: str, changed: Callable[[str], str | None]) -> None:
    """A value for which `changed` gives None is dropped."""
    before = reply.headers.getall(name, [])
    after = [value for value in map(changed, before) if value is not None]
    if after != before:
        reply.remove(name)
        for value in after:
            reply.add(name, value)


@lru_cache(maxsize=64)
def _spellings_of(secret: str) -> frozenset[str]:
    """As it is, in PHP's JSON, and in a URL."""
    return frozenset({secret, secret.replace("/", "\\/"), quote(secret), quote(secret, safe="")})


def _overwrite(reply: Reply, secret: str) -> None:
    stars = "*" * len(secret)
    reply.reason = reply.reason.replace(secret, stars)
    if secret in reply.block:
        for name in {name for name, value in reply.fields() if secret in value}:
            filter_header(reply, name, lambda value: value.replace(secret, stars))
    if secret.encode() in reply.body and (reply.status >= 400 or holds_an_error(reply, expects_data=False)):
        reply.body = reply.body.replace(secret.encode(), b"*" * len(secret.encode()))
