"""Tells a client's own login from its other calls. In the proxy's session, it would change who every client is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from proxy.addresses import Url
from proxy.config.models import Login
from proxy.config.selectors import UNREADABLE, Content, Selector
from proxy.config.templates import as_template, body_kind

_PASSWORD = re.compile(r"pass|pwd|secret|key$", re.I)
_FILLED_IN = re.compile(r"\{(?:jwt|_piece-\d+)\}")
_XML_FIELD = re.compile(r"<(?:[\w.-]+:)?([\w.-]+)[^<>]*>([^<>]+)</")

_Field = tuple[Selector, str]  # with its value, as a template


@dataclass(frozen=True, slots=True)
class OwnLogin:
    method: str
    path: str
    secrets: tuple[Selector, ...]  # SOAP, GraphQL and JSON-RPC log in at the URL of all their calls

    @classmethod
    def of(cls, login: Login, api: Url) -> "OwnLogin | None":
        """None if it is at another host, or nothing tells it from other calls."""
        url = urlsplit(_template(login.url))
        if not login.url.startswith("/") and urlsplit(login.url).hostname != api.host:
            return None
        fields = [*_pairs("query", url.query), *_fields_of_body(login)]
        secrets = tuple(name for name, value in fields if _FILLED_IN.fullmatch(value) or _is_a_password(name))
        if not secrets and (fields or login.body):
            return None
        path = urlsplit(login.url).path.removeprefix("" if login.url.startswith("/") else api.path)
        return cls(login.method, path.rstrip("/"), secrets)

    def matches(self, method: str, path: str, content: Content) -> bool:
        return (method, path.rstrip("/")) == (self.method, self.path) and all(map(content.values, self.secrets))


def _is_a_password(name: Selector) -> bool:
    return bool(_PASSWORD.search(name.argument.rpartition(".")[2].strip('"')))


def _template(text: str) -> str:
    return as_template(text, {})[0]


def _fields_of_body(login: Login) -> Iterator[_Field]:
    yield from ((Selector("form", name), _template(text)) for name, text in (login.form or {}).items())
    yield from _json_fields(login.json or {})
    body, kind = _template(login.body or ""), body_kind(login.headers)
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
        yield Selector("json", path[1:]), _template(data) if isinstance(data, str) else ""
