"""Reads YAML into tables that remember where each key stands.

Scalars stay text, and each setting reads its own. YAML's guesses would make `1.10` a float and `1:30` ninety.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from proxy.config.secret_files import SecretFiles
from proxy.config.substitution import substitute, variables_of
from proxy.config.syntax import LOADER, NO_BREAK, diagnosed
from proxy.message import CREDENTIAL_NAME

MAX_BYTES = 4 << 20
MAX_DEPTH = 20
MAX_VALUES = 500_000  # with aliases expanded

COMMA = "within { }, a comma ends a value; if this value holds one, put it in quotes"
AFTER_COMMA = ",…"  # shown in place of a key that may be the rest of a secret, as `b` is in {password: a,b: c}

_BARE = re.compile(r"true|True|TRUE|false|False|FALSE|0|-?[1-9][0-9]{0,30}")


class Place(NamedTuple):
    line: int
    key: str
    profile: str = ""  # empty in the user's file

    def at(self, line: int, key: str) -> "Place":
        shown = _name_in(key)[:80]
        return Place(line, f"{self.key}.{shown}" if self.key else shown, self.profile)


def _name_in(key: str) -> str:
    """What a message may show of a key. A mistyped pair, such as `password=x` or `password:x`, is read as one key."""
    name = key.partition(":")[0]
    is_setting = "." not in name and CREDENTIAL_NAME.search(name)
    return re.split(r"[\s=]|:(?![0-9/:])", name if is_setting else key)[0]


class Fault(NamedTuple):
    place: Place
    message: str


class Table(dict[str, Any]):
    """A YAML mapping, with the place of each key. `turned_off` says that it stands for `false`; see `inherit.py`."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[str, Place] = {}
        self.turned_off = False

    def put(self, key: str, value: object, place: Place) -> None:
        self[key] = value
        self.places[key] = place

    def without(self, *keys: str) -> "Table":
        table = Table(self.place)
        for key in self:
            if key not in keys:
                table.put(key, self[key], self.places[key])
        return table

    def only(self, *keys: str) -> "Table":
        return self.without(*(key for key in self if key not in keys))


class Bare(str):
    """`true`, `false` or a whole number, written without quotes. It is text, unless it stands in JSON."""


class Items(list[Any]):
    """A YAML list, with the place of each item."""

    def __init__(self) -> None:
        self.places: dict[int, Place] = {}
        self.turned_off = False

    def put(self, value: object, place: Place) -> None:
        self.places[len(self)] = place
        self.append(value)


class _Unquoted(NamedTuple):
    """A value within { }, which its writer may have meant to go on past the comma."""

    place: Place
    end: int
    secret: bool


class _Unreadable(Exception):
    pass


def place_of(table: Table, path: tuple[str | int, ...]) -> Place:
    """Where the setting at this path stands, or else the nearest block around it."""
    place = table.place
    value = table
    for step in path:
        if step not in getattr(value, "places", ()):
            break
        place = value.places[step]  # type: ignore[index]
        value = value[step]  # type: ignore[index]
    return place


def read_document(data: bytes, faults: list[Fault], profile: str = "", files: SecretFiles | None = None) -> Table:
    top = Place(1, "", profile)
    try:
        if len(data) > MAX_BYTES:
            raise _Unreadable(Fault(top, "the file is larger than 4 MiB"))
        documents = _Reader(data, faults, files or SecretFiles(Path())).documents(top)
        if len(documents) > 1 or (documents and not isinstance(documents[0], Table)):
            raise _Unreadable(Fault(top, "the file must be one YAML document of `server:`, `defaults:` and `hosts:`"))
        if documents:
            return documents[0]  # type: ignore[no-any-return]
    except _Unreadable as error:
        faults.append(error.args[0])
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        faults.append(Fault(Place(line, ""), "this is not UTF-8 text; save the file as UTF-8"))
    except yaml.MarkedYAMLError as error:
        line, advice = diagnosed(error, data)
        faults.append(Fault(Place(line, ""), advice))
    return Table(top)


def variables_in(data: bytes) -> list[str]:
    """The variables that a valid file needs, for a Windows service to keep. There `~` is read from USERPROFILE."""
    texts = [token.value for token in yaml.scan(data, LOADER) if isinstance(token, yaml.ScalarToken)]
    names = {name for text in texts for name in variables_of(text)}
    return sorted(names | {"USERPROFILE" for text in texts if text.startswith(("~/", "~\\"))})


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


class _Reader:
    """Builds from the parser's events, so that depth and alias expansion are bounded as they happen."""

    def __init__(self, data: bytes, faults: list[Fault], files: SecretFiles) -> None:
        self._events: Iterator[Any] = yaml.parse(data, LOADER)
        self._data = data
        self._faults = faults
        self._files = files
        self._anchors: dict[str, tuple[object, int]] = {}
        self._values = 0

    def documents(self, top: Place) -> list[Any]:
        found = [self._value(event, top, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        return [document for document in found if document is not None]

    def _value(self, event: Any, place: Place, depth: int) -> object:
        before = self._values
        value: object
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(Fault(place, "no anchor has this name; a value that starts with * needs quotes"))
            value, size = self._anchors[event.anchor]
            self._values += size
        elif event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise _Unreadable(Fault(place, "a value that starts with ! needs quotes"))
        elif isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, place)
        elif depth >= MAX_DEPTH:
            raise _Unreadable(Fault(place, f"nested more than {MAX_DEPTH} deep"))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items(place, depth + 1)
        else:
            value = self._table(place, depth + 1, flow=bool(event.flow_style))
        self._values += 1
        if self._values > MAX_VALUES:
            raise _Unreadable(Fault(place, f"more than {MAX_VALUES} values, with aliases expanded"))
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _scalar(self, event: Any, place: Place) -> str | None:
        if not event.style and ":\xa0" in event.value:
            raise _Unreadable(Fault(Place(event.start_mark.line + 1, ""), NO_BREAK))
        if not event.style and event.value in ("~", "null", "Null", "NULL"):
            return None
        if not event.style and _BARE.fullmatch(event.value):
            return Bare(event.value)
        text = substitute(event.value, self._files, lambda problem: self._faults.append(Fault(place, problem)))
        return text if text or event.style else None

    def _items(self, place: Place, depth: int) -> Items:
        items = Items()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            here = Place(event.start_mark.line + 1, f"{place.key}[{len(items)}]", place.profile)
            items.put(self._value(event, here, depth), here)
        return items

    @cached_property
    def _colons(self) -> set[int]:
        """Where each key's colon stands. The parser's events do not tell `{a}` from `{a: }`."""
        tokens = yaml.scan(self._data, LOADER)
        return {token.start_mark.index for token in tokens if isinstance(token, yaml.ValueToken) and token.start_mark}

    def _has_no_colon(self, key: Any, value: Any) -> bool:
        between = range(key.end_mark.index, value.start_mark.index)
        return _is_plain(value) and not value.value and self._colons.isdisjoint(between)

    def _table(self, place: Place, depth: int, *, flow: bool) -> Table:
        table = Table(place)
        merged = []
        unquoted: _Unquoted | None = None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            key = self._value(event, Place(line, place.key), depth)
            if not isinstance(key, str):
                raise _Unreadable(Fault(Place(line, place.key), "a key must be text; put it in quotes"))
            if key.startswith("\xa0"):
                raise _Unreadable(Fault(Place(line, ""), NO_BREAK))
            here = place.at(line, key)
            after = next(self._events)
            is_mistyped_pair = _name_in(key) != key and "://" not in key
            # In {a: x, y}, YAML reads `y` as a key with no value, while its writer meant the value "x, y".
            if unquoted and (unquoted.secret or not is_mistyped_pair) and self._has_no_colon(event, after):
                self._faults.append(Fault(unquoted.place, COMMA))
                unquoted = unquoted._replace(end=event.end_mark.index)
                continue
            secret = bool(CREDENTIAL_NAME.search(key))
            if unquoted and unquoted.secret and event.start_mark.index == unquoted.end + 1:
                here = Place(line, unquoted.place.key.removesuffix(AFTER_COMMA) + AFTER_COMMA)
                secret = True
            value = self._value(after, here, depth)
            is_open = flow and _is_plain(after) and (value is not None or is_mistyped_pair)
            unquoted = _Unquoted(here, after.end_mark.index, secret) if is_open else None
            if key == "<<":
                merged += [(source, here) for source in (value if isinstance(value, list) else [value])]
            elif key in table:
                self._faults.append(Fault(here, f"duplicate key; the first is on line {table.places[key].line}"))
            else:
                table.put(key, value, here)
        for source, here in merged:
            if not isinstance(source, Table):
                raise _Unreadable(Fault(here, "only a block of settings can be merged"))
            for key in source:
                if key not in table:
                    table.put(key, source[key], source.places[key])
        return table
