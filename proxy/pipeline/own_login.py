"""Recognizes a client's own login, which must go without the proxy's token.

Sent within the session that all clients share, it would log all of them in as that client's user.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from proxy.addresses import Url
from proxy.config.models import Login
from proxy.config.selectors import UNREADABLE, Content, Selector
from proxy.config.substitution import Substituted
from proxy.config.templates import body_kind
from proxy.observe import mask

_SECRET = "{secret}"  # stands for what a variable or a file gave, which could upset the parsing of a body
_XML_FIELD = re.compile(r"<(?:[\w.-]+:)?([\w.-]+)[^<>]*>([^<>]+)</")

_Field = tuple[Selector, str]  # with its value


@dataclass(frozen=True, slots=True)
class OwnLogin:
    method: str
    path: str
    secrets: tuple[Selector, ...]  # the fields that mark a login, since SOAP or JSON-RPC has one URL for all calls

    @classmethod
    def of(cls, login: Login, api: Url) -> "OwnLogin | None":
        """None if it is at another host, or nothing tells it from other calls."""
        url = urlsplit(_without_secrets(login.url))
        if not login.url.startswith("/") and urlsplit(login.url).hostname != api.host:
            return None
        fields = [*_pairs("query", url.query), *_fields_of_body(login)]
        secrets = tuple(selector for selector, value in fields if _is_secret(selector, value))
        if not secrets and (fields or login.body):
            return None
        path = urlsplit(login.url).path.removeprefix("" if login.url.startswith("/") else api.path)
        return cls(login.method, path.rstrip("/"), secrets)

    def matches(self, method: str, path: str, content: Content) -> bool:
        return (method, path.rstrip("/")) == (self.method, self.path) and all(map(content.values, self.secrets))


def _is_secret(selector: Selector, value: str) -> bool:
    name = selector.argument.rpartition(".")[2].strip('"')
    return value in (_SECRET, "{jwt}") or mask.for_name(name) is mask.nothing or name.lower().endswith("key")


def _without_secrets(text: str) -> str:
    if not isinstance(text, Substituted):
        return text
    return "".join(piece.text if piece.is_written else _SECRET for piece in text.pieces)


def _fields_of_body(login: Login) -> Iterator[_Field]:
    yield from ((Selector("form", name), _without_secrets(text)) for name, text in (login.form or {}).items())
    yield from _json_fields(login.json or {})
    body = _without_secrets(login.body or "")
    kind = body_kind(login.headers)
    if kind == "form":
        yield from _pairs("form", body)
    elif kind == "xml":
        yield from ((Selector("xml", name), text.strip()) for name, text in _XML_FIELD.findall(body))
    elif kind == "json":
        try:
            yield from _json_fields(json.loads(body))
        except UNREADABLE:
            return


def _pairs(kind: str, text: str) -> Iterator[_Field]:
    pairs = (pair.partition("=") for pair in text.split("&") if pair)
    return ((Selector(kind, name), value) for name, _, value in pairs)


def _json_fields(data: object, path: str = "") -> Iterator[_Field]:
    """A value in a list has no name, and any call may have one in its place."""
    if isinstance(data, dict):
        for name, value in data.items():
            yield from _json_fields(value, f"{path}.{json.dumps(name)}")
    elif path:
        yield Selector("json", path[1:]), _without_secrets(data) if isinstance(data, str) else ""
