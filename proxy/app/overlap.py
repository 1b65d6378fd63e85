"""What processes tell each other while one replaces another: all that guards a call, and is only in memory.

A client that hangs up on a write in one process may resend it to the other a moment later. So before each write a
process asks its siblings to catch up. Their news comes ahead of the answer, and their entries are stored by then.
"""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

assert sys.platform != "win32"

from proxy.app.parts import Parts
from proxy.app.sibling import Handlers, Sibling
from proxy.limits.learned import Subject
from proxy.net.channel import Message
from proxy.store.database import StoreError
from proxy.tasks import Tasks
from proxy.writes.identity import Identity
from proxy.writes.resemblance import Resemblance
from proxy.writes.under_way import TURNS_TO_SEE_A_DEPARTURE, WriteSubject

_ANSWERS_WITHIN = 1.0  # after that, writes stop waiting for a sibling until it has answered


class Overlap:
    """Times are on the monotonic clock, which one machine's processes share."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._under_way = parts.writes.under_way
        self._siblings: set[Sibling] = set()
        self._late: set[Sibling] = set()
        self._tasks = Tasks()
        self.handlers: Handlers = {
            "catch_up": self._on_catch_up,
            "watch": self._on_watch,
            "expect_resend": self._on_expect_resend,
            "overtake": self._on_overtake,
            "pause": self._on_pause,
        }
        if parts.redis is None:  # Redis would pass the pauses on by itself
            parts.gate.on_pause = self._pause

    def add(self, sibling: Sibling) -> None:
        self._siblings.add(sibling)
        self._under_way.siblings = self
        self._under_way.tell_all()
        for key, (subject, seconds) in self._parts.gate.asked_pauses() if self._parts.redis is None else ():
            self._pause(key, subject, seconds)

    def remove(self, sibling: Sibling) -> None:
        self._siblings.discard(sibling)
        if not self._siblings:
            self._under_way.siblings = None

    async def catch_up(self) -> None:
        answers = {sibling.ask("catch_up"): sibling for sibling in self._siblings - self._late}
        if answers:
            _, overdue = await asyncio.wait(answers, timeout=_ANSWERS_WITHIN)
            for answer in overdue:
                self._pass_over(answers[answer], until=answer)

    def watch(self, origin: str, path: str, until: float) -> None:
        self._tell("watch", origin=origin, path=path, until=until)

    def expect_resend(self, resemblance: Resemblance, copy: str, until: float) -> None:
        self._tell("expect_resend", resemblance=resemblance._asdict(), copy=copy, until=until)

    def overtake(self, identity: Identity, subjects: Sequence[WriteSubject], arrived: float) -> None:
        hashes = identity._asdict() | {"aliases": list(identity.aliases)}
        self._tell("overtake", identity=hashes, subjects=subjects, arrived=arrived)

    def _pause(self, key: str, subject: Subject, seconds: float) -> None:
        self._tell("pause", key=key, subject=subject, until=monotonic() + seconds if seconds else None)

    def _tell(self, kind: str, **fields: Any) -> None:
        for sibling in self._siblings:
            sibling.tell(kind, **fields)

    def _pass_over(self, sibling: Sibling, until: "asyncio.Future[Any]") -> None:
        self._late.add(sibling)
        until.add_done_callback(lambda _: self._late.discard(sibling))

    def _on_catch_up(self, sibling: Sibling, question: Message, _: list[int]) -> None:
        async def answer() -> None:
            for _ in range(TURNS_TO_SEE_A_DEPARTURE if self._under_way.delayed else 0):
                await asyncio.sleep(0)
            if self._under_way.watched:
                with suppress(StoreError):
                    await self._parts.journal.catch_up()
            sibling.answer(question)

        self._tasks.spawn(answer())

    def _on_watch(self, _sibling: Sibling, message: Message, _: list[int]) -> None:
        self._under_way.watch_until(message["origin"], message["path"], message["until"])

    def _on_expect_resend(self, _sibling: Sibling, message: Message, _: list[int]) -> None:
        told = message["resemblance"]
        resemblance = Resemblance(told["shape"], tuple(told["readings"]), told["time"])
        self._under_way.expect_resend_until(resemblance, message["copy"], message["until"])

    def _on_overtake(self, _sibling: Sibling, message: Message, _: list[int]) -> None:
        hashes = {name: value for name, value in message["identity"].items() if name in Identity._fields}
        identity = Identity(**hashes)._replace(aliases=frozenset(hashes["aliases"]))
        self._under_way.overtake_for_a_sibling(identity, list(map(tuple, message["subjects"])), message["arrived"])

    def _on_pause(self, _sibling: Sibling, message: Message, _: list[int]) -> None:
        if message["until"] is None:
            self._parts.gate.pause(message["key"], message["subject"], 0)
        elif (seconds := message["until"] - monotonic()) > 0:
            self._parts.gate.pause(message["key"], message["subject"], seconds)
