"""Keeps what the proxy has added to a request out of the reply, where an API's error often quotes it."""

from collections.abc import Callable, Iterable

from proxy.message import Reply

_SHORTEST = 8  # a shorter text may stand in a reply by chance


def conceal(reply: Reply, secrets: Iterable[str]) -> None:
    """In its head, and in the body of an error. Stars of the same length leave the framing as it is."""
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            _overwrite(reply, secret)


def filter_header(reply: Reply, name: str, changed: Callable[[str], str | None]) -> None:
    """A value for which `changed` gives None is dropped."""
    before = reply.headers.getall(name, [])
    after = [value for value in map(changed, before) if value is not None]
    if after != before:
        reply.remove(name)
        for value in after:
            reply.add(name, value)


def _overwrite(reply: Reply, secret: str) -> None:
    stars = "*" * len(secret)
    if secret in reply.block:
        for name in {name for name, value in reply.fields() if secret in value}:
            filter_header(reply, name, lambda value: value.replace(secret, stars))
    if reply.status >= 400:
        reply.body = reply.body.replace(secret.encode(), b"*" * len(secret.encode()))
