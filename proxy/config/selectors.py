"""A selector names one value of a request or a reply. Whatever cannot be read, or is too large, holds no value."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from xml.parsers import expat

import orjson

from proxy.config.multipart import Form, is_multipart
from proxy.config.values import is_on
from proxy.message import TOKEN, Headers, from_wire

LARGEST_BODY = 256 << 10
_DEEPEST_XML = 200
_LONGEST_REFERENCE = 200
_FORM = "application/x-www-form-urlencoded"
_NUMBER = re.compile(r" *[0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE][-+]?[0-9]{1,2})? *")
_UNPARSED = object()
_XML_NAME = r"[^\W\d][\w.-]*"

# jmespath lets Python's own errors through, as when it orders a string and a number.
UNREADABLE = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, expat.ExpatError, zlib.error)

# For each kind: what its argument looks like, and what to say if it does not.
KINDS = {
    "header": (TOKEN, "write a header's name, such as X-Order-No"),
    "query": (".+", "write a query parameter's name"),
    "form": (".+", "write a form field's name"),
    "json": ("(?s).+", "write a JMESPath expression, such as order.number"),
    "xml": (f"{_XML_NAME}(?:/{_XML_NAME})*", "write an element's name without its prefix, or a path such as Order/No"),
    "text": ("true", "write {text: true}"),
}


class Selector(NamedTuple):
    kind: str
    argument: str

    @classmethod
    def parse(cls, written: object) -> "Selector":
        """From a mapping such as {json: order_no}. A ValueError says what to write instead."""
        if not isinstance(written, dict) or len(written) != 1 or not written.keys() <= KINDS.keys():
            raise ValueError(f"write one selector, such as {{json: order_no}}, of: {', '.join(KINDS)}")
        ((kind, argument),) = written.items()
        argument = "true" if kind == "text" and is_on(argument) else argument
        pattern, advice = KINDS[kind]
        if not isinstance(argument, str) or not re.fullmatch(pattern, argument):
            raise ValueError(advice)
        if kind == "json":
            _compiled(argument)
        return cls(kind, argument)

    def __str__(self) -> str:
        return f"{{{self.kind}: {self.argument}}}"

    @property
    def needs_body(self) -> bool:
        return self.kind not in ("header", "query")


class _Value(NamedTuple):
    text: str
    can_name: bool = True  # not an object, an element with children, or `true`


Amount = float | Selector  # a number from the file, or one that each call or reply gives


class Content:
    """What selectors read of a request or a reply. A body is unpacked and parsed once, however many ask."""

    __slots__ = ("is_undecided", "assumes", "_target", "_headers", "_body", "_plain", "_document", "_form")

    def __init__(
        self, target: str, headers: Headers, body: bytes | bytearray | None = None, form: Form | None = None
    ) -> None:
        """`form` is the body, if that is multipart and has been read already."""
        self._form = form
        self.is_undecided = False  # a selector asked for a body that was not given, or cannot be unpacked
        self.assumes = False  # if set, each condition on the body holds, to find the routes that a body might match
        self._target = target
        self._headers = headers
        self._body = body
        self._plain: bytes | bytearray | None = None
        self._document: object = _UNPARSED

    @classmethod
    def of_any_size(cls, headers: Headers, body: bytes | bytearray | None) -> "Content":
        """Without the limit of LARGEST_BODY, for a caller that has its own. A compressed body keeps that limit."""
        content = cls("", headers, body)
        content._plain = None if "Content-Encoding" in headers else body
        return content

    def values(self, selector: Selector) -> list[str]:
        """Each value as text: an object as its JSON, an element as all its text. Bad bytes become surrogates."""
        return [value.text for value in self.found(selector)]

    def number(self, amount: Amount | None, most: float) -> float | None:
        """None unless there is one value, and it is a number from 0 to `most`."""
        if not isinstance(amount, Selector):
            return amount
        return _one_number(self.found(amount), most)

    def found(self, selector: Selector) -> list[_Value]:
        kind, argument = selector
        try:
            if kind == "header":
                return [_Value(value) for value in self._headers.getall(argument, ())]
            if kind == "query":
                return _in_form(argument, from_wire(self._target.partition("?")[2]))
            if kind == "form" and is_multipart(self._headers):
                return self._in_multipart(argument)
            # Another kind of body may well hold "&name=" within a value.
            if kind == "form" and not self._headers.get("Content-Type", _FORM).lower().startswith(_FORM):
                return []
            return self._in_body(kind, argument)
        except UNREADABLE:
            return []

    def plain_body(self) -> bytes | bytearray:
        """Unpacked. Raises ValueError or zlib.error if it cannot be."""
        if self._body is None:
            self.is_undecided = True
            return b""
        if self._plain is None:
            body = self._body
            # If unpacking raises, the body counts as not given, and is not tried again.
            self._body = None
            self.is_undecided = True
            self._plain = _decoded(body, self._headers)
            self._body = body
            self.is_undecided = False
        return self._plain

    def _in_body(self, kind: str, argument: str) -> list[_Value]:
        if not (plain := self.plain_body()):
            return []
        if kind == "json":
            return self._in_json(_compiled(argument), plain)
        if kind == "xml":
            return _in_xml(argument.split("/"), plain, _charset_of(self._headers, plain))
        text = plain.decode("utf-8", "surrogateescape")
        return _in_form(argument, text) if kind == "form" else [_Value(text)]

    def form(self) -> Form:
        """The parts of a multipart body. Raises as `plain_body` does."""
        if self._form is None:
            body = self.plain_body()
            self._form = Form(self._headers)
            self._form.feed(body)
        return self._form

    def _in_multipart(self, name: str) -> list[_Value]:
        return [_Value(part.value) for part in self.form().parts if part.name == name and part.value is not None]

    def _in_json(self, search: Callable[[Any], Any], plain: bytes | bytearray) -> list[_Value]:
        """orjson takes a third of the time, but rounds numbers, and refuses half an emoji or a byte order mark."""
        if self._document is _UNPARSED:
            try:
                self._document = orjson.loads(plain)
            except orjson.JSONDecodeError:
                self._document = None  # so that it is not parsed again if the next line raises
                self._document = _exactly(plain)
        if self._document is None or (found := search(self._document)) is None:
            return []
        return list(_flattened(search(_exactly(plain)) if _has_float(found) else found))


def json_found(expression: str, body: bytes | bytearray) -> object:
    """What a JMESPath expression finds, with each number as it was written."""
    return _compiled(expression)(_exactly(body))


def number_in(document: object, selector: Selector, most: float) -> float | None:
    """As `Content.number`, for JSON that is parsed already."""
    try:
        return _one_number(list(_flattened(_compiled(selector.argument)(document))), most)
    except UNREADABLE:
        return None


@cache
def fields_named(expression: str) -> frozenset[str]:
    """The names in a JMESPath expression, at whatever depth it looks for them."""
    import jmespath

    def names_in(node: Any) -> Iterator[str]:
        if node["type"] == "field":
            yield node["value"]
        for child in node["children"]:
            if isinstance(child, dict):
                yield from names_in(child)

    return frozenset(names_in(jmespath.compile(expression).parsed))


def has_element(path: str, body: bytes | bytearray) -> bool:
    return bool(_in_xml(path.split("/"), body))


def check_xml(body: bytes | bytearray) -> None:
    """Raises unless it is well formed, of bounded depth and free of entities."""
    _in_xml([], body)


def one_value(selector: Selector, content: Content) -> str | None:
    """None unless the selector finds exactly one value, and that can name something."""
    found = content.found(selector)
    return found[0].text if len(found) == 1 and found[0].can_name and found[0].text.strip() else None


def shown_reference(text: str) -> str:
    if len(text) <= _LONGEST_REFERENCE and text.isprintable():
        return text
    # Cutting and escaping could make two values one, so a hash of the whole keeps them apart.
    digest = "~" + hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST_REFERENCE])
    return escaped[: _LONGEST_REFERENCE - len(digest)] + digest


def _one_number(found: list[_Value], most: float) -> float | None:
    if len(found) != 1 or not _NUMBER.fullmatch(found[0].text):
        return None
    return number if (number := float(found[0].text)) <= most else None


def _decoded(body: bytes | bytearray, headers: Headers) -> bytes | bytearray:
    coding = ",".join(headers.getall("Content-Encoding", ())).lower()
    if len(body) > LARGEST_BODY or coding not in ("", "identity", "gzip", "x-gzip", "deflate", "br"):
        raise ValueError
    if coding in ("", "identity"):
        return body
    if coding == "br":
        return _from_brotli(body)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip and zlib alike
    plain = inflater.decompress(body, LARGEST_BODY + 1)
    if len(plain) > LARGEST_BODY or not inflater.eof or inflater.unused_data:
        raise ValueError
    return plain


def _from_brotli(body: bytes | bytearray) -> bytes:
    import brotli  # few clients ask for it

    unpacker = brotli.Decompressor()
    try:
        plain: bytes = unpacker.process(body, output_buffer_limit=LARGEST_BODY + 1)
    except brotli.error:
        raise ValueError from None
    if len(plain) > LARGEST_BODY or not unpacker.is_finished():
        raise ValueError
    return plain


def _in_form(name: str, form: str) -> list[_Value]:
    pairs = parse_qsl(form, keep_blank_values=True, errors="surrogateescape")
    return [_Value(value) for key, value in pairs if key == name]


class _ExactFloat(float):
    """Compares as a number and prints as it was written, so that 1.10 and 1.1 stay two references."""

    __slots__ = ("_digits",)

    def __init__(self, digits: str) -> None:
        self._digits = digits

    def __str__(self) -> str:
        return self._digits


_ExactFloat.__name__ = "float"  # jmespath's functions check a type by its name


@cache
def _compiled(expression: str) -> Callable[[Any], Any]:
    import jmespath
    from jmespath.functions import Functions
    from jmespath.visitor import TreeInterpreter

    def check_calls(node: Any) -> None:
        """jmespath would find a misspelt function only when a call is under way."""
        if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function {node['value']}()")
        for child in node["children"]:
            if isinstance(child, dict):  # a slice's children are numbers
                check_calls(child)

    try:
        parsed = jmespath.compile(expression)
    except (ValueError, RecursionError):
        if expression.startswith("$"):
            raise ValueError("this is JMESPath, which has no `$.` at its start") from None
        raise ValueError("""not valid JMESPath; a name with a hyphen needs quotes, as in '"order-no"'""") from None
    check_calls(parsed.parsed)
    return partial(TreeInterpreter().visit, parsed.parsed)  # `search` would build an interpreter for each call


def _exactly(body: bytes | bytearray) -> object:
    """Parses JSON without rounding numbers. It takes bad bytes too, since old programs send Latin-1."""
    text = body.decode(json.detect_encoding(body), "surrogateescape")
    return json.loads(text, parse_float=_ExactFloat, parse_constant=_refuse)


def _has_float(found: object) -> bool:
    return any(map(_has_float, found)) if isinstance(found, list) else isinstance(found, float)


def _flattened(found: object) -> Iterator[_Value]:
    if isinstance(found, list):
        for item in found:
            yield from _flattened(item)
    elif isinstance(found, dict) or found is True:
        yield _Value(json.dumps(found, ensure_ascii=False, separators=(",", ":")), can_name=False)
    elif found is not None and found is not False:
        yield _Value(str(found))


def _charset_of(headers: Headers, xml: bytes | bytearray) -> str | None:
    """That of the Content-Type, unless the document names its own."""
    found = re.search(r'charset="?([\w-]+)', headers.get("Content-Type", ""), re.I)
    return found[1] if found and xml[:1] == b"<" and b"encoding" not in xml[:60] else None


def _in_xml(path: list[str], body: bytes | bytearray, charset: str | None = None) -> list[_Value]:
    """The first element whose own name and nearest ancestors are the path."""
    around: list[str] = []
    pieces: list[str] = []
    depth = 0  # of the element, once it is found
    inside = False
    has_children = False

    def start(name: str, _: object) -> None:
        nonlocal depth, inside, has_children
        around.append(name.rpartition(":")[2])
        if len(around) > _DEEPEST_XML:
            raise ValueError
        has_children |= inside
        if not depth and around[-len(path) :] == path:
            depth = len(around)
            inside = True

    def end(_: str) -> None:
        nonlocal inside
        inside &= len(around) > depth
        around.pop()

    def text(piece: str) -> None:
        if inside:
            pieces.append(piece)

    parser = expat.ParserCreate(charset)
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = text
    parser.StartDoctypeDeclHandler = _refuse  # only a doctype can declare entities
    parser.Parse(body, True)
    return [_Value("".join(pieces).strip(), not has_children)] if depth else []


def _refuse(*_: object) -> None:
    raise ValueError
