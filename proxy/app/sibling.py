"""Another `run` on the same `listen` and state folder: one that this process replaces, or is replaced by."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import structlog

assert sys.platform != "win32"

from proxy.net.channel import Channel, Message

log = structlog.get_logger()

Answer = tuple[Message, list[int]]
Handlers = Mapping[str, Callable[["Sibling", Message, list[int]], None]]


class Sibling:
    """The two may be different releases, so a message of an unknown kind is passed over."""

    def __init__(self, connection: socket.socket, handlers: Handlers, on_close: Callable[["Sibling"], None]) -> None:
        self._handlers = handlers
        self._on_close = on_close
        self._numbers = count()
        self._questions: dict[int, asyncio.Future[Answer | None]] = {}
        self.channel = Channel(connection, self._hear, self._end)

    def tell(self, kind: str, descriptors: Sequence[int] = (), **fields: Any) -> None:
        self.channel.send({"kind": kind, **fields}, descriptors)

    def ask(self, kind: str, **fields: Any) -> "asyncio.Future[Answer | None]":
        """The answer is None if the sibling ends first."""
        answer: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        if self.channel.is_open:
            self._questions[number := next(self._numbers)] = answer
            self.tell(kind, number=number, **fields)
        else:
            answer.set_result(None)
        return answer

    def answer(self, question: Message, descriptors: Sequence[int] = (), **fields: Any) -> None:
        self.tell("answer", descriptors, number=question["number"], **fields)

    def _hear(self, message: Message, descriptors: list[int]) -> None:
        try:
            if message["kind"] == "answer":
                if not (answer := self._questions.pop(message["number"])).done():
                    answer.set_result((message, descriptors))
            elif (handle := self._handlers.get(message["kind"])) is not None:
                handle(self, message, descriptors)
            else:
                for descriptor in descriptors:
                    os.close(descriptor)
        except Exception:  # one bad message must not lose the others that came with it
            log.exception("internal_error")

    def _end(self) -> None:
        for answer in self._questions.values():
            if not answer.done():
                answer.set_result(None)
        self._on_close(self)
