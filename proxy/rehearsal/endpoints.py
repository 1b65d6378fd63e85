"""Which calls a rehearsal counts as writes, and the endpoint that each belongs to."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from multidict import CIMultiDict

from proxy.config.models import Retry
from proxy.config.routes import Pattern, Routes
from proxy.config.selectors import Content, Selector, one_value
from proxy.limits.keys import without_ids
from proxy.observe import mask
from proxy.pipeline.delivery import Delivery

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")  # RFC 9110, section 9.2.1
_NAME = r"[\w.:/#-]{1,200}"
_SOAP_1_2_ACTION = re.compile(rf';\s*action="?({_NAME})', re.I)
_FIRST_IN_BODY = re.compile(
    rb"<(?:[\w.-]{1,99}:)?Body(?:\s[^<>]{0,999})?>\s*<(?:[\w.-]{1,99}:)?([A-Za-z_][\w.-]{0,99})"
)
_MUTATION = re.compile(r"\bmutation\b")
_NAMED_MUTATION = re.compile(r"\bmutation\s{1,9}(\w{1,99})\s{0,9}[({@]")
_FIRST_FIELD = re.compile(r"\{\s{0,99}(?:\w{1,99}\s?:\s?)?((\w{1,99})\s{0,9}[({}])")
_QUERY = Selector("json", "query")
_OPERATION_NAME = Selector("json", "operationName")


class Operation(NamedTuple):
    name: str
    when: dict[str, str]  # the condition that a route knows it by


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str  # as the program addresses it
    method: str
    path: str  # with `*` for each ID
    operation: str = ""  # a SOAP action, or a GraphQL operation
    when: dict[str, str] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.match} {self.operation}".rstrip()

    @property
    def match(self) -> str:
        return f"{self.method} {self.path}"


class Exemption:
    """An endpoint as `--repeats` names it: as a route's `match`, and then any operation."""

    def __init__(self, text: str) -> None:
        words = text.split()
        length = 1 if text.lstrip().startswith("/") else 2
        self.text = text
        self._operation = " ".join(words[length:])
        self._routes = Routes([(Pattern(" ".join(words[:length]), ()), True)])

    def covers(self, endpoint: Endpoint) -> bool:
        other_spelling = endpoint.path.removesuffix("/") if endpoint.path.endswith("/") else f"{endpoint.path}/"
        paths = endpoint.path, other_spelling
        if not any(self._routes.find(endpoint.method, path, Content("", CIMultiDict())) for path in paths):
            return False
        return self._operation in ("", endpoint.operation, re.split("[/#:.]", endpoint.operation)[-1])


def endpoint_of(delivery: Delivery) -> Endpoint:
    facts = delivery.call.facts
    destination = facts.route.destination
    plain = without_ids(destination.url.path + facts.path)
    segments = zip(plain.split("/"), mask.path(plain).split("/"), strict=False)
    path = "/".join(segment if segment == masked else "*" for segment, masked in segments)
    operation = _operation_of(delivery)
    if operation is None:
        return Endpoint(destination.name, facts.request.method, path)
    return Endpoint(destination.name, facts.request.method, path, operation.name, operation.when)


def is_a_write(delivery: Delivery) -> bool:
    """A POST is a read if its route calls it repeatable. A whole host that does so is a mistake, to be shown."""
    facts = delivery.call.facts
    method = facts.request.method
    route = facts.route
    if "lookup" in (delivery.call.record.log_fields or ()):
        return False
    if method in _SAFE_METHODS:
        return delivery.idempotency.write
    if _is_a_graphql_query(delivery.content(facts.request)):
        return False
    is_listed_host_wide = method in route.destination.host.rule.policy.retry.methods
    is_called_a_read = method in route.policy.retry.methods - Retry().methods and not is_listed_host_wide
    return bool(route.policy.reference) or not is_called_a_read


def body_start(delivery: Delivery) -> bytes:
    return bytes(next(delivery.upload.pieces(), b"")) if delivery.upload else b""


def _is_a_graphql_query(content: Content) -> bool:
    document = (one_value(_QUERY, content) or "").strip()
    return document.startswith(("{", "query", "fragment")) and document.endswith("}") and not _MUTATION.search(document)


def _operation_of(delivery: Delivery) -> Operation | None:
    request = delivery.call.facts.request
    for header in ("SOAPAction", "X-Amz-Target"):
        if re.fullmatch(_NAME, action := request.headers.get(header, "").strip('"')):
            return Operation(action, {header: action})
    if found := _SOAP_1_2_ACTION.search(request.headers.get("Content-Type", "")):
        return Operation(found[1], {"header": "Content-Type", "is": f"*{found[0].lstrip('; ')}{_closing(found[0])}*"})
    start = body_start(delivery)
    if b"Envelope" in start[:1000] and (element := _FIRST_IN_BODY.search(start)):
        return Operation(element[1].decode(), {"xml": f"Body/{element[1].decode()}"})
    return _mutation_of(delivery.content(request))


def _closing(opening: str) -> str:
    return '"' if '"' in opening else ""


def _mutation_of(content: Content) -> Operation | None:
    document = one_value(_QUERY, content) or ""
    if not (keyword := _MUTATION.search(document)):
        return None
    if re.fullmatch(r"\w{1,99}", name := one_value(_OPERATION_NAME, content) or ""):
        return Operation(name, {"json": "operationName", "is": name})
    if found := _NAMED_MUTATION.search(document):
        return Operation(found[1], {"json": "query", "is": f"*{found[0]}*"})
    found = _FIRST_FIELD.search(document, keyword.end())
    return found and Operation(found[2], {"json": "query", "is": f"*mutation*{found[1]}*"})
