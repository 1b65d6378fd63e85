"""What happened in one seed, as its clients and its API saw it. The checks read nothing else but the proxy's lists."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.simulation.peers import Message


@dataclass(eq=False)
class Write:
    """One thing that a client wants done, however often it has to ask."""

    name: str
    client: str
    account: str
    kind: str  # order, line, delete, stock or cart
    method: str
    path: str
    fields: dict
    record: str | None  # the path of what it is about
    key: str | None = None
    sends: list = field(default_factory=list)

    @property
    def is_repeatable(self):
        return self.method != "POST"

    @property
    def is_saved(self):
        return any(send.saved_at for send in self.sends)


@dataclass(eq=False)
class Send:
    """One call of a client. Its name is its correlation ID, which follows it through the proxy."""

    name: str
    write: Write
    body: bytes
    credential: tuple
    stamp: int | None
    began: float
    is_rerun: bool
    reply: Message | None = None
    socket: object = None
    arrived_at: list = field(default_factory=list)  # at the API, as are the next two
    saved_at: list = field(default_factory=list)
    answers: list = field(default_factory=list)

    @property
    def was_crossed(self):
        """Its client gave up with the reply on its way, which no proxy can tell from a client that read it."""
        return self.socket.was_crossed

    @property
    def job_id(self):
        return self.reply.headers.get("outrigger-job") if self.reply.status == 202 else None

    @property
    def receipt(self):
        """The name of the send that the API saved, if this one's client was told of a success."""
        with suppress(ValueError):
            if self.reply.status in (200, 201):
                return json.loads(self.reply.body).get("receipt")
        return None

    @property
    def is_confirmed(self):
        return bool(self.job_id or self.receipt)


class History:
    def __init__(self):
        self.now = None  # the stage's, once there is one
        self.writes = []
        self.sends = {}
        self.troubles = set()  # the kinds that have struck
        self.frozen_seconds = 0
        self.mangled = []  # the sends that reached the API with another path or body
        self.is_calm = False
        self._timeline = []

    def note(self, *words):
        self._timeline.append((self.now(), words))

    def trouble(self, kind, *details):
        self.troubles.add(kind)
        self.note("!", kind, *details)

    def timeline(self):
        return "\n".join(f"{time:8.3f} {' '.join(map(str, words))}" for time, words in self._timeline)
