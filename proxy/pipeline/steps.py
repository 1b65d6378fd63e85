"""The phases of a call. A route has only the steps that its policy asks for, chosen when it is first used."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.writes import Write


@dataclass(slots=True)
class Steps:
    new_write: Callable[[Call], Write]
    answer_itself: Callable[[Call], Awaitable[Reply | Failure | None]] | None = None  # in the place of the API
    send_or_store: Callable[[Call, Write], Awaitable[Reply | Failure]] | None = None  # in the place of its attempts
    on_request: list[Callable[[Call], None]] = field(default_factory=list)
    before_attempt: list[Callable[[Call], Awaitable[None]]] = field(default_factory=list)  # these may refuse it
    on_admitted: list[Callable[[Call], None]] = field(default_factory=list)  # and so may these
    after_waiting: list[Callable[[Call], Awaitable[None]]] = field(default_factory=list)  # and these
    after_attempt: list[Callable[[Call, Attempt], None]] = field(default_factory=list)
    reauthorize: Callable[[Call], Awaitable[bool]] | None = None  # after a 401: whether a resend has a new token
    on_reply: list[Callable[[Call, Attempt | None, Reply], Awaitable[Reply]]] = field(default_factory=list)
    on_end: list[Callable[[Call, str | None], None]] = field(default_factory=list)  # with its journal entry's ID


class Bookkeeper(Protocol):
    """Keeps a write in sight."""

    @property
    def noted(self) -> bool: ...

    @property
    def was_sent(self) -> bool: ...

    async def note(self) -> None:
        """Before its first byte may leave."""

    def sending(self, now: float) -> None:
        """As the first byte of each attempt is about to leave. It may still refuse."""

    def retrying(self) -> None:
        """As an attempt ends that another may follow."""
