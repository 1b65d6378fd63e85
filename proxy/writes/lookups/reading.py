"""What a lookup's reply shows. Whatever is not plainly the record, or plainly nothing, is unclear."""

import json
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from proxy.config.selectors import UNREADABLE, Content, Selector, check_xml, json_found
from proxy.message import Reply
from proxy.policy.error_bodies import holds_an_error, is_web_page
from proxy.policy.verdict import Verdict

_LINK_TO_NEXT = re.compile(r'rel\s*=\s*"?[^";,]*\bnext\b', re.I)
_NEXT_FIELD = re.compile(
    r"(?:^|\.)next(?:[-_]?(?:page|link|cursor|token|url|uri|records|offset).*)?$|^has_?more$", re.I
)
_SOAP_TYPES = {  # by the root element. A SOAP client takes no record without its envelope.
    "{http://schemas.xmlsoap.org/soap/envelope/}Envelope": "text/xml; charset=utf-8",
    "{http://www.w3.org/2003/05/soap-envelope}Envelope": "application/soap+xml; charset=utf-8",
}
_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"

Path = tuple[str, ...]  # the names from a record down to one of its values


class Shows(StrEnum):
    RECORDS = "records"
    NOTHING = "nothing"
    UNCLEAR = "unclear"
    NO_ANSWER = "no_answer"  # the API is unwell, so a later lookup may show more


class Record(NamedTuple):
    content_type: str
    body: bytes
    fields: list[tuple[Path, str]]  # the outermost first

    def values_named(self, name: str) -> list[str]:
        """Those of the outermost fields of that name: one further in is another record's, such as a parent's."""
        wanted = tuple(re.split("[./]", name.lower()))
        named = [(path, value) for path, value in self.fields if tuple(map(str.lower, path[-len(wanted) :])) == wanted]
        return [value for path, value in named if len(path) == len(named[0][0])]


class Result(NamedTuple):
    shows: Shows
    records: Sequence[Record] = ()
    why: str | None = None  # why it is unclear
    was_answered: bool = True


def result_of(reply: Reply, verdict: Verdict, found: Selector) -> Result:
    if verdict.transient or verdict.throttled or verdict.fault:
        return Result(Shows.NO_ANSWER)
    if verdict.unauthorized or not (reply.status == 404 or 200 <= reply.status < 300):
        return Result(Shows.UNCLEAR, why=f"the search answered {reply.status}")
    if reply.status == 404 and found.kind in ("json", "xml") and is_web_page(reply):
        return Result(Shows.UNCLEAR, why="the search's 404 is a web page, which any server on the way may have sent")
    if reply.status == 404:
        return Result(Shows.NOTHING)
    if holds_an_error(reply, expects_data=False):  # it may well repeat the reference that it was asked for
        return Result(Shows.UNCLEAR, why="the search's reply holds an error")
    content = Content("", reply.headers, reply.body if reply.whole else None)
    try:
        if records := list(_records(found, content)):
            return Result(Shows.RECORDS, records)
        if not reply.whole or reply.status == 202:
            return Result(Shows.UNCLEAR, why="the search gave no whole answer")
        if verdict.means or is_web_page(reply):
            return Result(Shows.UNCLEAR, why="the search's reply holds an error")
        if _names_a_next_page(reply, found, content):
            return Result(Shows.UNCLEAR, why="the search's reply names a next page")
    except (*UNREADABLE, SyntaxError):  # the latter is ElementTree's
        return Result(Shows.UNCLEAR, why="the search's reply cannot be read")
    return Result(Shows.NOTHING)


def record_by_name(records: Sequence[Record], names: Sequence[str], reference: str) -> Record | None:
    """The first of `names` that a record has decides for it."""
    for record in records:
        if reference in next(filter(None, map(record.values_named, names)), ()):
            return record
    return None


def has_no_named_field(records: Sequence[Record], names: Sequence[str]) -> bool:
    return not any(record.values_named(name) for record in records for name in names)


def only_field_of(records: Sequence[Record], reference: str) -> Path | None:
    paths = {path for record in records for path, value in record.fields if value == reference}
    return paths.pop() if len(paths) == 1 else None


def record_by_path(records: Sequence[Record], path: Path, reference: str) -> Record | None:
    return next((record for record in records if (path, reference) in record.fields), None)


def field_name(selector: Selector) -> str:
    """The last name in the selector, as `no` in `order.no`."""
    if selector.kind not in ("json", "xml"):
        return selector.argument
    found = re.search(r'(?:"([^"]+)"|([^\W\d][\w-]*))[^\w"]*(?:\[[^\]]*\])?$', selector.argument)
    return (found[1] or found[2]) if found else ""


def _names_a_next_page(reply: Reply, found: Selector, content: Content) -> bool:
    if any(map(_LINK_TO_NEXT.search, reply.headers.getall("Link", ()))):
        return True
    body = content.plain_body()
    fields = []
    if found.kind == "json" and body:
        fields = _json_fields(json_found("@", body), "")
    elif found.kind == "xml" and body:
        fields = [field for record in _xml_records("*", bytes(body)) for field in record.fields]
    return any(
        value not in ("", "None", "False", "false", "0") and any(map(_NEXT_FIELD.search, path))
        for path, value in fields
    )


def _records(found: Selector, content: Content) -> Iterator[Record]:
    body = content.plain_body()
    if found.kind == "json" and body:
        records = json_found(found.argument, body)
        for record in records if isinstance(records, list) else [records]:
            if record is not None and record is not False:
                yield Record("application/json", _as_json(record).encode(), _json_fields(record, field_name(found)))
    elif found.kind == "xml" and body:
        yield from _xml_records(found.argument, bytes(body))
    else:
        for value in content.values(found):
            fields: list[tuple[Path, str]] = [((field_name(found),), value.strip())]
            yield Record("text/plain; charset=utf-8", value.encode("utf-8", "replace"), fields)


def _as_json(value: object) -> str:
    """With each number as the API wrote it, which `json.dumps` would round."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)}: {_as_json(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return str(value) if isinstance(value, float) else json.dumps(value)


def _json_fields(record: object, own_name: str) -> list[tuple[Path, str]]:
    """`own_name` names a record that is one value."""
    fields: list[tuple[Path, str]] = []
    level: list[tuple[Path, object]] = [(() if isinstance(record, dict) else (own_name,), record)]
    while level:
        fields += [(path, "" if isinstance(value, dict | list) else str(value)) for path, value in level if path]
        below = [
            ((*path, name), inner) for path, value in level if isinstance(value, dict) for name, inner in value.items()
        ]
        level = below + [(path, item) for path, value in level if isinstance(value, list) for item in value]
    return sorted(fields, key=lambda field: len(field[0]))


def _xml_records(path: str, body: bytes) -> Iterator[Record]:
    from xml.etree import ElementTree

    def local(name: str) -> str:
        return name.rpartition("}")[2]

    check_xml(body)
    (document := ElementTree.Element("document")).append(root := ElementTree.fromstring(body))
    if local(root.tag).lower() == "html":  # as a login page is
        raise ValueError
    for record in (
        [root] if path == "*" else document.iterfind(".//" + "/".join(f"{{*}}{name}" for name in path.split("/")))
    ):
        if record.get(_NIL) in ("true", "1"):
            continue
        record.tail = None
        fields: list[tuple[Path, str]] = []
        level: list[tuple[Path, ElementTree.Element]] = [((local(record.tag),), record)]
        while level:
            fields += [(names, (one.text or "").strip()) for names, one in level if not len(one)]
            attributes = ((names, name, value) for names, one in level for name, value in one.items() if name != _NIL)
            fields += [((*names, local(name)), value) for names, name, value in attributes if "XMLSchema" not in name]
            level = [((*names, local(child.tag)), child) for names, one in level for child in one]
        text = ElementTree.tostring(record, "utf-8")
        if (label := _SOAP_TYPES.get(root.tag)) is None or record is root or record in root:
            yield Record("application/xml", text, fields)
        else:
            namespace = root.tag[1:].partition("}")[0].encode()
            yield Record(
                label, b'<s:Envelope xmlns:s="%s"><s:Body>%s</s:Body></s:Envelope>' % (namespace, text), fields
            )
