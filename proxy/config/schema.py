"""Describes the settings: to editors as a JSON Schema, and to people as they would type them."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields
from functools import cache
from itertools import pairwise
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter

from proxy.config import fields as f
from proxy.config.models import Cache, Client, Cost, Log, Policy, RateLimit, ReplyRule, Reverse, RouteMatch, Server
from proxy.config.validation import block_model
from proxy.config.values import format_duration

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_SWITCH = [{"type": "boolean"}, {"enum": ["on", "off", "yes", "no"]}]
_DURATIONS = (f.Duration, f.PositiveDuration, f.Timeout, f.Wait)


@cache
def descriptions(model: type) -> dict[str, str]:
    """The docstring beneath each field. Read on demand: pydantic would parse the source at every start."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(text.value)
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def as_typed(field: Field[Any], value: object) -> object:
    """A setting's value in the spelling of the file, as JSON can hold it."""
    if isinstance(value, bool) or value is None:
        return value
    if isinstance(value, int | float):
        if field.type == f.Amount | None or field.type is f.Amount:
            return int(value) if value == int(value) else value
        if field.type in _DURATIONS or isinstance(value, float):
            return format_duration(value)
        return f"{value >> 20}MiB" if field.type is f.Size and value % (1 << 20) == 0 else value
    if isinstance(value, frozenset):
        return sorted(value)
    if field.type is f.Reference and isinstance(value, tuple):
        return list(map(str, value)) if len(value) > 1 else next(map(str, value), None)
    if isinstance(value, dict):
        return {name: str(one) for name, one in value.items()}
    if type(value) is tuple:
        return [item.argument if getattr(item, "kind", "") == "header" else str(item) for item in value]
    return str(value)


def default_of(field: Field[Any]) -> object:
    if field.default is MISSING:
        return MISSING if field.default_factory is MISSING or block_model(field.type) else field.default_factory()
    return False if field.default is None and block_model(field.type) else as_typed(field, field.default)


def settings_of(model: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any], str]]:
    """Each setting's dotted name, field and description, with blocks before their content."""
    for field in fields(model):
        yield prefix + field.name, field, descriptions(model)[field.name]
        if inner := block_model(field.type):
            yield from settings_of(inner, f"{prefix}{field.name}.")


def json_schema() -> Schema:
    policy = _block(Policy)["properties"]
    shared = {
        name: {"$ref": f"#/$defs/{name}", "description": schema["description"]} for name, schema in policy.items()
    }
    route = _object(_block(RouteMatch)["properties"] | {k: v for k, v in shared.items() if k != "https"}) | {
        "required": ["match"]
    }
    routes = {
        "description": "Policies for some of this host's calls.",
        "anyOf": [{"type": "array", "items": route}, route],
    }
    hosts = {"type": ["object", "null"], "additionalProperties": _object(shared | {"routes": routes})}
    clients = {"type": ["object", "null"], "additionalProperties": _block(Client)}
    sections = {
        "server": {"description": "The settings of the process.", **_block(Server)},
        "defaults": {"description": "The policy of every host.", **_object(shared)},
        "hosts": {"description": "A policy for each host, such as api.example.com or *.example.com.", **hosts},
        "clients": {"description": "The programs that may use the proxy, by name.", **clients},
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Outrigger"}
    return head | _object(sections) | {"patternProperties": {"^x-": {}}, "$defs": policy}


def _object(properties: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}


def _block(model: Any) -> Schema:
    properties = {}
    for field in fields(model):
        default = {} if (value := default_of(field)) is MISSING else {"default": value}
        properties[field.name] = {"description": descriptions(model)[field.name], **_setting(field), **default}
    return _object(properties)


def _setting(field: Field[Any]) -> Schema:
    inner = block_model(field.type)
    if inner is Log:
        return _block(inner)
    if inner is Reverse:
        return {"anyOf": [{"type": "array", "items": _block(inner)}, _block(inner)]}
    if inner is ReplyRule:
        rule = _block(inner) | {"required": ["means"]}
        return {"anyOf": [{"type": "array", "items": rule}, rule, {"const": False}]}
    if inner in (Cost, Cache):
        return {"anyOf": [_block(inner), *_SWITCH, {"type": ["number", "string"]}]}
    if inner is not None:
        short = [{"type": "string"}, {"type": "array", "items": {"type": "string"}}] if inner is RateLimit else []
        return {"anyOf": [_block(inner), *_SWITCH, *(short or [_VARIABLE])]}
    annotation: Any = field.type
    written = TypeAdapter(annotation).json_schema()
    forms = written.get("anyOf", [written])
    for form in list(forms):
        if form.get("type") == "array":  # or one value, or several with commas between
            forms += [form["items"], {"type": ["string", "null"]}, {"const": False}]
            form["items"] = {"anyOf": [form["items"], _VARIABLE]}
        elif form.get("type") == "boolean" or get_origin(field.type) is dict:
            forms += [*_SWITCH, {"type": "null"}] if form["type"] == "object" else _SWITCH[1:]
    off = [{"const": False}] if f.OrOff in get_args(field.type) else []
    return {"anyOf": [*forms, *off, _VARIABLE]}
