"""Fills `{name}` in a text from the file. Whatever a value holds, it stays one value."""

import json
import re
from collections.abc import Callable, Mapping
from html import escape
from urllib.parse import quote, quote_plus

from proxy.config.substitution import Substituted

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)\}")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_ESCAPED_OR_QUOTE = re.compile(r'\\.|"')
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_URL_PUNCTUATION = "/?=&%:@!$'()*+,;[]"

Values = Mapping[str, str]


def body_kind(headers: Mapping[str, str]) -> str | None:
    """`json`, `xml` or `form`, by the Content-Type."""
    label = next((value for name, value in headers.items() if name.lower() == "content-type"), "")
    label = label.partition(";")[0].strip().lower()
    endings = {"json": "json", "xml": "xml", "x-www-form-urlencoded": "form"}
    return next((kind for ending, kind in endings.items() if label.endswith(ending)), None)


def as_template(text: str, values: Values) -> tuple[str, Values]:
    """A template and its values, in which what a variable or a secret file gave is one more placeholder.

    So a password is escaped like any value, and braces in it are not taken for placeholders.
    """
    if not isinstance(text, Substituted):
        return text, values
    pieces = {f"_piece-{number}": piece for number, piece in enumerate(text.pieces)}
    template = "".join(piece.text if piece.is_written else f"{{{name}}}" for name, piece in pieces.items())
    return template, {**values, **{name: piece.text for name, piece in pieces.items()}}


def fill_text(template: str, values: Values) -> str:
    return _fill(template, values, lambda value, _: value)


def fill_url(template: str, values: Values) -> str:
    quoted = quote(template, safe=_URL_PUNCTUATION + "{}")
    return _fill(quoted, values, lambda value, _: quote(value, safe="", errors="replace"))


def fill_header(template: str, values: Values) -> str:
    return _fill(template, values, lambda value, _: _CONTROL.sub(" ", value))


def fill_body(template: str, values: Values, kind: str | None) -> bytes:
    escapers: dict[str | None, Callable[[str, str], str]] = {
        "json": _in_json,
        "xml": lambda value, _: escape(_CONTROL.sub(" ", value)),
        "form": lambda value, _: quote_plus(value, errors="replace"),
    }
    return _fill(template, values, escapers[kind]).encode("utf-8", "replace")


def _fill(template: str, values: Values, escaped: Callable[[str, str], str]) -> str:
    """`escaped` is given a value, and the text before its place."""

    def filled(found: re.Match[str]) -> str:
        return escaped(values[found[1]], template[: found.start()]) if found[1] in values else found[0]

    return PLACEHOLDER.sub(filled, template)


def _in_json(value: str, before: str) -> str:
    is_within_a_string = _ESCAPED_OR_QUOTE.findall(before).count('"') % 2
    if is_within_a_string:
        return json.dumps(value)[1:-1]
    return value if _JSON_NUMBER.fullmatch(value) else json.dumps(value)
