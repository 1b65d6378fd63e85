"""Masks a JSON, form or XML body, value by value. A body that cannot be taken apart is not shown."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from proxy.message import Headers
from proxy.observe import mask
from proxy.observe.mask import Mask

_DEEPEST = 100
_NAMING_KEYS = ("name", "key", "field", "type")  # as in {"name": "password", "value": "…"}


class _Unmaskable(Exception):
    pass


def masked_body(body: bytes, headers: Headers) -> str | None:
    try:
        plain = _inflated(body, headers.get("Content-Encoding", "identity").lower())
        if plain.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"["):
            return _json_text(plain, 0)
        if "x-www-form-urlencoded" in headers.get("Content-Type", "") and not plain.lstrip().startswith(b"<"):
            return mask.form(plain.decode("ascii"), lambda name, value: _text(value, mask.for_name(name), 0))
        if "html" not in headers.get("Content-Type", ""):
            return _xml(plain, 0)
    except (_Unmaskable, ValueError, LookupError, RecursionError, expat.ExpatError, zlib.error):
        pass
    return None


def _inflated(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip and zlib alike
    plain = inflater.decompress(body, mask.LARGEST_BODY)
    if not inflater.eof:
        raise _Unmaskable
    return plain


def _text(value: str, named: Mask | None, depth: int) -> str:
    """A value may itself be JSON or XML: SOAP services and forms often carry one within the other."""
    if named:
        return named(value)
    start = value.lstrip()[:1]
    if start in ("{", "[", "<"):
        with suppress(ValueError, expat.ExpatError):
            return _xml(value, depth + 1) if start == "<" else _json_text(value, depth + 1)
        return mask.HIDDEN
    return mask.url(value) if value.startswith(("http://", "https://")) else mask.text(value)


def _json_text(text: str | bytes, depth: int) -> str:
    return json.dumps(_json(json.loads(text), None, depth), ensure_ascii=False)


def _json(value: object, named: Mask | None, depth: int) -> object:
    if depth > _DEEPEST:
        raise _Unmaskable
    if isinstance(value, dict):
        mask_of = _mask_named_by(value)
        return {
            mask.text(key): _json(item, mask.stricter(named, mask.for_name(key) or mask_of(key)), depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_json(item, named, depth + 1) for item in value]
    if value is None or isinstance(value, bool):
        return value
    masked = _text(str(value), named, depth)
    return value if masked == str(value) else masked


def _mask_named_by(members: dict[str, Any]) -> Callable[[str], Mask | None]:
    """Where one member names the field, gives that field's mask for the member that holds its value."""
    names = [value for key, value in members.items() if key.lower() in _NAMING_KEYS and isinstance(value, str)]
    named = next(filter(None, map(mask.for_name, names)), None)
    return lambda key: named if key.lower() == "value" else None


def _xml(source: str | bytes, depth: int) -> str:
    parts: list[str] = []
    pending: list[str] = []
    masks: list[Mask | None] = [None]
    last_text = ""

    def flush() -> None:
        nonlocal last_text
        content = "".join(pending)
        pending.clear()
        if content.strip():
            last_text = content
            content = _text(content.strip(), masks[-1], depth + len(masks))
        parts.append(escape(content))

    def start(name: str, attributes: dict[str, str]) -> None:
        flush()
        if depth + len(masks) > _DEEPEST:
            raise _Unmaskable
        local = name.rpartition(":")[2]
        by_sibling = _mask_named_by({"name": last_text})(local)  # <name>password</name><value>…</value>
        own = mask.for_name(local) or _mask_named_by(attributes)("value") or by_sibling
        masks.append(mask.stricter(masks[-1], own))
        parts.append(f"<{name}")
        for key, value in attributes.items():
            if not key.startswith("xmlns"):
                value = _text(value, mask.stricter(masks[-1], mask.for_name(key)), depth + len(masks))
            parts.append(f" {key}={quoteattr(value)}")
        parts.append(">")

    def end(name: str) -> None:
        flush()
        masks.pop()
        parts.append(f"</{name}>")

    def refuse_doctype(*_: object) -> None:
        raise _Unmaskable  # its entities could expand without bound

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = pending.append
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.Parse(source, True)
    return "".join(parts)
