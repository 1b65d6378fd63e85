"""Keeps what the proxy has added to a request out of the reply, where an API's error often quotes it."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from urllib.parse import quote

from proxy.config.selectors import UNREADABLE, Content
from proxy.message import Reply, from_wire, to_wire
from proxy.policy.error_bodies import holds_an_error

_SHORTEST = 8  # a shorter text may stand in a reply by chance


def conceal(reply: Reply, secrets: Iterable[str]) -> None:
    """In its head, and in the body of an error. Stars of the same length leave the framing as it is."""
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            spellings = _spellings_of(secret)
            if reply.status >= 400 and "Content-Encoding" in reply.headers:
                _unpack_if_it_quotes(reply, spellings)
            for on_the_wire, as_bytes in spellings.items():
                if on_the_wire in reply.reason or on_the_wire in reply.block:
                    _overwrite_in_head(reply, on_the_wire)
                if as_bytes in reply.body and (reply.status >= 400 or holds_an_error(reply, expects_data=False)):
                    reply.body = reply.body.replace(as_bytes, b"*" * len(as_bytes))


def filter_header(reply: Reply, name: str, changed: Callable[[str], str | None]) -> None:
    """A value for which `changed` gives None is dropped."""
    before = reply.headers.getall(name, [])
    after = [value for value in map(changed, before) if value is not None]
    if after != before:
        reply.remove(name)
        for value in after:
            reply.add(name, value)


@lru_cache(maxsize=64)
def _spellings_of(secret: str) -> dict[str, bytes]:
    """As it is, in PHP's JSON, and in a URL. Each as it would stand in a head, and in a body."""
    text = to_wire(secret)
    data = text.encode("latin-1")
    spellings = text, text.replace("/", "\\/"), quote(data), quote(data, safe="")
    return {spelling: spelling.encode("latin-1") for spelling in spellings}


def _unpack_if_it_quotes(reply: Reply, spellings: dict[str, bytes]) -> None:
    """Any client takes a body that is not compressed. An error that quotes no secret stays as it came."""
    try:
        plain = Content("", reply.headers, reply.body).plain_body()
    except UNREADABLE:
        return
    if reply.whole and any(spelling in plain for spelling in spellings.values()):
        reply.body = plain
        reply.remove("Content-Encoding")
        reply.length = len(plain)
        reply.set("Content-Length", str(len(plain)))


def _overwrite_in_head(reply: Reply, on_the_wire: str) -> None:
    stars = "*" * len(on_the_wire)
    reply.reason = reply.reason.replace(on_the_wire, stars)
    secret = from_wire(on_the_wire)
    for name in {name for name, value in reply.fields() if secret in value}:
        filter_header(reply, name, lambda value: value.replace(secret, stars))
