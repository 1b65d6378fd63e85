"""Reads what a reply says of its cost as it passes, in flat memory however long it is."""

from collections import deque

import orjson
from multidict import CIMultiDict

from proxy.config.models import Allowance
from proxy.config.selectors import LARGEST_BODY, Content, Selector, fields_named, number_in
from proxy.message import Data, Reply
from proxy.policy.cost import DEAREST
from proxy.policy.events import Events, is_stream
from proxy.policy.json_fields import LongDocument, field_pattern, merged
from proxy.policy.token_guess import ReplyTokens, tokens_in_unreadable
from proxy.policy.unpacking import Unpacker

_LAST_WORDS = 1024  # bytes that may follow a stream's final usage: the rest of that event, and one that says the end


class Usage:
    """A reply is one document, or a stream of them. Each is merged over the earlier ones."""

    def __init__(self, reply: Reply, actual: Selector | None, allowance: Allowance | None) -> None:
        wanted = (actual, *((allowance.remaining, allowance.refill, allowance.size) if allowance else ()))
        selectors = [one for one in wanted if isinstance(one, Selector)]
        self._of_json = [one for one in selectors if one.kind == "json"]
        self._of_text = [one for one in selectors if one.kind != "json" and one.needs_body]
        self._names = frozenset[str]().union(*(fields_named(one.argument) for one in self._of_json))
        self._named_field = field_pattern(self._names)
        self._reply = reply
        self._unpacker: Unpacker | None = Unpacker(reply.headers)  # None once the body has proved unreadable
        self._events = Events(reply) if is_stream(reply) else None
        self._body = bytearray()  # of a reply that is no stream, while it is short
        self._long: LongDocument | None = None  # the body or the event under way, if it is not
        self._merged: object = {}
        self._found: dict[Selector, float] = {}
        self._tokens = ReplyTokens()
        self._packed_size = 0
        self._bytes_after_usage = 0  # of a stream
        self._select(Content("", reply.headers), [one for one in selectors if not one.needs_body])
        self.add(reply.body)

    def add(self, data: Data) -> None:
        self._packed_size += len(data)
        try:
            for piece in self._unpacker.pieces(data) if self._unpacker else ():
                self._tokens.add(piece)
                if self._of_json or self._of_text:
                    self._add_to_body(piece) if self._events is None else self._add_to_stream(self._events, piece)
        except ValueError:
            self._unpacker = None
            self._found = {selector: number for selector, number in self._found.items() if not selector.needs_body}

    def end(self) -> dict[Selector, float]:
        """The latest number that each selector has found."""
        if self._reply.whole and self._unpacker is not None:
            self._read(self._body if self._events is None else self._events.unfinished)
        return self._found

    @property
    def is_outdated(self) -> bool:
        """Whether a stream went on after its latest usage, and broke off before the next."""
        return not self._reply.whole and self._bytes_after_usage > _LAST_WORDS

    def guessed_tokens(self) -> float:
        return self._tokens.guess() if self._unpacker else tokens_in_unreadable(self._packed_size)

    def guessed_tokens_after_usage(self) -> float:
        return self._tokens.guess() * self._bytes_after_usage / max(self._tokens.size, 1)

    def _add_to_body(self, piece: Data) -> None:
        self._body += piece
        if len(self._body) > LARGEST_BODY:
            self._add_to_long(self._body)
            self._body.clear()

    def _add_to_stream(self, events: Events, piece: Data) -> None:
        if self._names:
            self._bytes_after_usage += len(piece)
            for field in deque(self._named_field.finditer(piece), maxlen=1):
                self._bytes_after_usage = len(piece) - field.end()
        ended = events.add(piece)
        if ended and self._long is not None:
            self._read(ended.pop(0))
        # Of equal events only the last matters. A bomb has millions, and would hold up every other call.
        for event in reversed(dict.fromkeys(reversed(ended))):
            self._read(event)
        if len(events.unfinished) > LARGEST_BODY:
            self._add_to_long(events.take_unfinished())

    def _add_to_long(self, data: Data) -> None:
        self._long = self._long or LongDocument(self._names)
        self._long.add(data)

    def _read(self, document: Data) -> None:
        """All of a document, or the end of a long one."""
        if self._long is not None:
            self._long.add(document)
            self._merge(self._long.end())
            self._long = None
            return
        # Most events name none of the fields, and need no parsing.
        may_hold_a_field = self._of_json and (not self._names or self._named_field.search(document))
        if may_hold_a_field or self._of_text:
            data = document if self._events is None else self._events.data_of(document)
            if may_hold_a_field:
                self._merge(self._parsed(data))
            self._select(Content("", CIMultiDict(), data), self._of_text)

    def _parsed(self, data: Data) -> object:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:  # as for half an emoji, or NDJSON that is labelled as JSON
            document = LongDocument(self._names)
            document.add(data)
            return document.end()

    def _merge(self, document: object) -> None:
        self._merged = merged(self._merged, document, self._names)
        for selector in self._of_json:
            number = number_in(self._merged, selector, DEAREST)
            is_a_sum_of_nothing = number == 0 and "sum(" in selector.argument
            if number is not None and not is_a_sum_of_nothing:
                self._found[selector] = number

    def _select(self, content: Content, selectors: list[Selector]) -> None:
        for selector in selectors:
            if (number := content.number(selector, DEAREST)) is not None:
                self._found[selector] = number
