"""Turns a table into a model, and pydantic's complaints into faults that name a line and a mend."""

from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from proxy.config.document import AFTER_COMMA, COMMA, Fault, Place, Table, place_of
from proxy.config.examples import line_for
from proxy.config.models import Policy, RouteMatch, Server
from proxy.config.values import is_on

Model = TypeVar("Model")

_NEAR = 0.65  # `ratelimit` is near `rate_limit`, and `mirror` is not near `retry`
_FIRST_LINES = {
    "server": "listen: 127.0.0.1:3128",
    "hosts": "api.example.com: {rate_limit: 100/min}",
    "clients": "nightly: {addresses: 10.1.2.0/24}",
}
_MESSAGES = {
    "dataclass_type": "needs a block of settings beneath it",
    "dict_type": "needs `Name: value` pairs beneath it",
    "int_parsing": "write a whole number",
    "int_type": "write a whole number",
    "bool_parsing": "write true or false",
    "bool_type": "write true or false",
}


def block_model(annotation: object) -> Any:
    """The dataclass within an annotation such as `Breaker | None`, if there is one."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        return annotation
    return next(filter(None, map(block_model, get_args(annotation))), None)


def key_names(model: Any) -> list[str]:
    return [field.name for field in fields(model)]


def unknown_key(key: str, known: list[str], given: object = None, within: str = "") -> str:
    """`within` is the path of the block that holds the key, with a final dot."""
    homes = [("`server`", Server), ("`defaults`, a host or a route", Policy), ("a route", RouteMatch)]
    homes += [(f"`{field.name}`", model) for field in fields(Policy) if (model := block_model(field.type))]
    in_a_client_or_rule = "addresses" in known or within.startswith("replies")  # there a known key is rather a slip
    for home, model in homes:
        if key in key_names(model) and not in_a_client_or_rule:
            line = line_for(f"{home.strip('`')}.{key}", given, keys=2) if not within else None
            return f"unknown key here; it belongs under {home}" + (f", as in {line}" if line else "")
    word = key.lower().replace("-", "_").replace("retries", "retry")  # or it would suggest `replies`
    if near := get_close_matches(word, known, n=1, cutoff=_NEAR):
        line = line_for(within + near[0], given) if isinstance(given, str) else None
        return f"unknown key; did you mean `{near[0]}`" + (f", as in {line}?" if line else "?")
    return f"unknown key; the keys here are: {', '.join(known)}"


@cache
def _adapter(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(model)


class Validator:
    def __init__(self, folder: Path, faults: list[Fault]) -> None:
        self._folder = folder
        self._faults = faults

    def fault(self, place: Place, message: str) -> None:
        self._faults.append(Fault(place, message))

    def table(self, value: object, place: Place) -> Table:
        if isinstance(value, Table):
            return value
        if value is not None:
            is_route = place.key.partition("[")[0].endswith(".routes")
            line = "- match: GET /path" if is_route else _FIRST_LINES.get(place.key, "rate_limit: 100/min")
            self.fault(place, f"{_MESSAGES['dataclass_type']}, such as `{line}`, with a space after the colon")
        return Table(place)

    def build(self, model: type[Model], table: Table, siblings: tuple[str, ...] = ()) -> Model | None:
        """`siblings` are the other keys that may stand in this table, for suggestions."""
        try:
            return _adapter(model).validate_python(table, context=self._folder)  # type: ignore[no-any-return,arg-type]
        except ValidationError as errors:
            for error in errors.errors():
                place = place_of(table, error["loc"])
                is_rest = error["type"] == "unexpected_keyword_argument" and place.key.endswith(AFTER_COMMA)
                self.fault(place, COMMA if is_rest else _message(error, model, siblings))
            return None


def _message(error: ErrorDetails, model: Any, siblings: tuple[str, ...]) -> str:
    *blocks, key = error["loc"]
    path = [step for step in error["loc"] if isinstance(step, str)]
    given = error["input"]
    if error["type"] == "unexpected_keyword_argument":
        for block in blocks:
            if isinstance(block, str):
                model = block_model(model.__annotations__[block])
        within = "".join(f"{block}." for block in path[:-1])
        return unknown_key(str(key), key_names(model) + ([] if blocks else list(siblings)), given, within)
    if error["type"] == "missing":
        return f"needs `{key}`"
    if line := line_for(".".join(path), given):
        if error["type"] in ("dataclass_type", "dict_type"):
            return f"needs a block of settings; write {line}"
        if is_on(given):
            return f"needs a value to turn it on; write one, as in {line}"
    return _MESSAGES.get(error["type"]) or error["msg"].removeprefix("Value error, ").removeprefix("Input ")
