"""Reads a multipart body piece by piece, in flat memory. One that is broken, or past a limit, has no parts."""

import logging
from hashlib import sha256
from typing import NamedTuple

from proxy.message import Data, Headers

MOST_PARTS = 1000
_LONGEST_VALUE = 4096

logging.getLogger("python_multipart.multipart").disabled = True  # it would print each fault, with the client's bytes


class Part(NamedTuple):
    name: str
    value: str | None  # a file's name, or else a field's text. None if that is too long to name anything.
    sha256: bytes  # of its headers and its content
    is_a_file: bool  # also true for a text that is too long for `value`


def is_multipart(headers: Headers) -> bool:
    return headers.get("Content-Type", "")[:10].lower() == "multipart/"


class Form:
    def __init__(self, headers: Headers) -> None:
        from python_multipart.multipart import MultipartParser, parse_options_header  # few clients send forms

        self._options_of = parse_options_header
        self._parts: list[Part] = []
        self._has_ended = False
        self._begin_part()
        self._parser: MultipartParser | None = None
        try:
            boundary = parse_options_header(headers["Content-Type"].encode("utf-8", "replace"))[1][b"boundary"]
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._add_to_header,
                    "on_header_value": self._add_to_value,
                    "on_header_end": self._end_header,
                    "on_part_data": self._add_content,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except (KeyError, ValueError):
            pass

    @property
    def is_broken(self) -> bool:
        return self._parser is None

    @property
    def parts(self) -> list[Part]:
        """Empty until the form has ended."""
        return self._parts if self._has_ended and not self.is_broken else []

    def feed(self, data: Data) -> None:
        try:
            if self._parser is not None and not self._has_ended:
                self._parser.write(bytes(data))
        except ValueError:  # which the parser's own errors are
            self._parser = None

    def _begin_part(self) -> None:
        self._hash = sha256()
        self._header = b""
        self._value = b""
        self._disposition = b""
        self._start = b""

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _add_to_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _end_header(self) -> None:
        name = self._header.lower()
        if name == b"content-type" and self._value.lower().startswith(b"multipart/"):
            raise ValueError("it is nested")
        if name == b"content-disposition":
            self._disposition = self._value
        self._hash.update(b"%s: %s\r\n" % (name, self._value))
        self._header = b""
        self._value = b""

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        self._hash.update(data[start:end])
        self._start += data[start : min(end, start + _LONGEST_VALUE + 1 - len(self._start))]

    def _end_part(self) -> None:
        if len(self._parts) == MOST_PARTS:
            raise ValueError("it has too many parts")
        options = self._options_of(self._disposition)[1]
        value = options.get(b"filename", self._start)
        text = value.decode("utf-8", "surrogateescape") if len(value) <= _LONGEST_VALUE else None
        name = options.get(b"name", b"").decode("utf-8", "surrogateescape")
        self._parts.append(Part(name, text, self._hash.digest(), is_a_file=text is None or b"filename" in options))
        self._begin_part()

    def _end(self) -> None:
        self._has_ended = True
