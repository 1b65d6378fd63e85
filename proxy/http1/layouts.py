"""Reads a head whose fields have the names of an earlier one's, as most of a program's calls and an API's replies do.

One pattern, made for those names, then checks the fields and takes their values, in half the time that the general
reading takes. The fields that say how a message is framed must have the same values too, so they mean the same.
"""

import re
from collections import deque
from typing import NamedTuple

from multidict import CIMultiDict, istr

from proxy.http1.fields import VALUE, strict_fields
from proxy.message import HOP_BY_HOP, Head

_FRAMING = ("connection", "proxy-connection", "transfer-encoding", "upgrade")
_MOST_FIELDS, _LONGEST = 40, 8192
_OF_EACH_SIZE = 6
_LEARNS_ONE_IN = 500  # of the heads that fit no layout, since making a pattern takes as long as reading hundreds


class _Layout(NamedTuple):
    pattern: re.Pattern[str]  # with a group for each value
    names: tuple[istr, ...]
    hops: tuple[int, ...]  # the groups of the hop-by-hop fields, the last first
    length_group: int  # 0 if it has no Content-Length, and then `length` holds
    length: int
    codings: str
    keep_alive: bool


class Layouts:
    """Of requests, or of replies."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, bool], deque[_Layout]] = {}  # by the number of lines, and the version
        self._misses = 0

    def read(self, head: Head, text: str, start: int, http11: bool) -> bool:
        """Fills in the head if the fields, which begin at `start`, fit a layout."""
        for layout in self._known.get((text.count("\n"), http11), ()):
            if (found := layout.pattern.fullmatch(text, start)) is not None:
                _, names, hops, length_group, length, head.codings, head.keep_alive = layout
                head.headers, head.upgrade = CIMultiDict(zip(names, found.groups())), None  # noqa: B905
                head.length = int(found[length_group]) if length_group else length
                for group in hops:
                    begins, ends = found.span(group)
                    text = text[: text.rindex("\r", 0, begins)] + text[ends:]
                head.block = text[start:-4]
                return True
        return False

    def missed(self, head: Head, text: str, start: int, http11: bool) -> None:
        """For a head that fitted none, and has been read in the general way."""
        self._misses += 1
        if not self._misses % _LEARNS_ONE_IN:
            self.learn(head, text, start, http11)

    def learn(self, head: Head, text: str, start: int, http11: bool) -> None:
        fields = strict_fields(text[start:])
        if fields is None or fields != head.headers or head.upgrade is not None:  # it took more than reading
            return
        if len(fields) > _MOST_FIELDS or len(text) > _LONGEST:
            return
        lines = (rf"\r\n{re.escape(name)}: *+({_value(name.lower(), value)})" for name, value in fields.items())
        groups = list(enumerate((name.lower() for name, _ in fields.items()), 1))
        layout = _Layout(
            re.compile("".join(lines) + r"\r\n\r\n"),
            tuple(istr(name) for name, _ in fields.items()),
            tuple(group for group, name in reversed(groups) if name in HOP_BY_HOP),
            next((group for group, name in groups if name == "content-length"), 0),
            head.length,
            head.codings,
            head.keep_alive,
        )
        self._known.setdefault((text.count("\n"), http11), deque(maxlen=_OF_EACH_SIZE)).appendleft(layout)


def _value(name: str, seen: str) -> str:
    return re.escape(seen) if name in _FRAMING else "[0-9]{1,18}+" if name == "content-length" else VALUE
