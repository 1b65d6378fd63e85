"""Keeps writes in sight: notes each before it is sent, and records those that stay open."""

import asyncio
import hashlib
import time
from contextlib import suppress
from copy import copy
from time import monotonic

import structlog

from proxy.failure import Failure
from proxy.forward.attempts import new_retries
from proxy.forward.call import Call
from proxy.forward.ids import new_uuid
from proxy.forward.send import READ_WHOLE, read_more
from proxy.forward.twins import UnderWay, fingerprint_of, refusal_for
from proxy.message import Reply, printable
from proxy.observe.recorder import shown_path
from proxy.policy.retry import nature_of
from proxy.store.entries import REPLY_MISSED, UNDER_WAY, UNKNOWN, Entry

log = structlog.get_logger()

_LONGEST_NOTE = 1.0  # a disk that takes longer holds no call
_RESET_WITHIN = 0.2


class Write:
    """Its steps, in order: guard (with dedupe), note, settle, close, end."""

    __slots__ = ("entry", "noted", "_call", "_hash", "_id", "_time", "_twin", "_under_way", "_reply", "_kept")

    def __init__(self, call: Call) -> None:
        self.entry: Entry | None = None  # what stays in the journal
        self.noted = False
        self._call = call
        self._hash = hashlib.sha256()
        self._id, self._time = "", 0.0
        self._twin: Entry | None = None  # the open entry that this call repeats
        self._under_way: UnderWay | None = None
        self._reply: Reply | None = None
        self._kept: Reply | None = None  # a copy for a twin, from before any rewriting
        if call.upload is not None:
            call.upload.observers.append(self._observe)
        if call.policy.idempotency.generate and call.policy.idempotency.dedupe is None:
            self._give_key(None)

    async def guard(self, window: float) -> Reply | Failure | None:
        """Returns an outcome if this is the twin of an open write, and is not to be sent."""
        call, twins = self._call, self._call.services.twins
        if call.upload is None or call.upload.reader.done:  # else the body is too large to compare
            fingerprint = fingerprint_of(call, self._hash.hexdigest())
            twin, reply = await twins.find(call, fingerprint, window)
            if twin is not None and reply is not None:
                self._twin, replay = twin, copy(reply)
                replay.set("Outrigger-Replayed", "true")
                return replay
            if twin is not None and not (twin.idempotency_key and call.policy.idempotency.header):
                return refusal_for(twin)
            self._twin, self._under_way = twin, twins.begin(call, fingerprint)
        self._give_key(self._twin.idempotency_key if self._twin else None)
        if self._twin is not None:
            self._id, self._time, call.retries = self._twin.id, self._twin.time, new_retries(call)
            call.retries.inherit_doubt()
        return None

    async def note(self) -> None:
        if not self.noted:
            self.noted = True
            if self._twin is None:  # else the first one's entry stands for both
                self._id, self._time = self._call.services.journal.new_id(), time.time()
                await self._save(self._as_entry(UNDER_WAY, None))

    async def settle(self, outcome: Reply | Failure) -> None:
        """Before the answer: whoever is told that the outcome is unknown finds it in the journal."""
        call, retries = self._call, self._call.retries
        reply = self._reply = outcome if isinstance(outcome, Reply) else None
        told_unknown = isinstance(outcome, Failure) and outcome.code == "outcome_unknown"
        if self.noted and (told_unknown or (retries is not None and retries.in_doubt)):
            self.entry = self._as_entry(UNKNOWN, retries.doubtful_status if retries else None)
            await self._save(self.entry)
        elif reply is not None and self._under_way is not None:
            if call.client.ended and reply is call.flowing:
                with suppress(Failure):
                    await read_more(call, reply, READ_WHOLE)
            if reply.whole and len(reply.body) <= READ_WHOLE:
                self._kept = copy(reply)

    async def close(self) -> None:
        """After the answer."""
        call, reply, services = self._call, self._reply, self._call.services
        # Forgotten once the answer has left, so that a kill cannot lose both.
        soon = asyncio.get_running_loop().call_soon
        if self.entry is None and reply is not None and await self._was_missed(reply):
            if self.noted:
                self.entry = self._as_entry(REPLY_MISSED, reply.status)
                if self._kept is not None and self._under_way is not None:
                    services.twins.hold(self._under_way, self.entry, self._kept, call.policy.idempotency.dedupe or 0)
                await self._save(self.entry)
        elif self.entry is None and self._twin is not None and reply is not None:
            soon(services.journal.forget, self._twin.id)
            services.twins.release(self._twin.id)
        elif self.entry is None and self._twin is None and self.noted:
            soon(services.journal.forget, self._id)
        if self.entry is not None:
            services.journal.opened += 1
            log.warning("journal_entry", **self.entry.shown())

    def end(self) -> None:
        if self._under_way is not None:
            self._call.services.twins.end(self._under_way)

    async def _was_missed(self, reply: Reply) -> bool:
        call, client = self._call, self._call.client
        if call.left_after is None:  # it was there for the head, and missed only a body that broke off
            is_stream = reply.headers.get("Content-Type", "").startswith(
                "text/event-stream"
            )  # which clients hang up on
            return call.reply is reply and not reply.whole and not (is_stream and client.ended)
        if not call.may_have_half_closed or (call.reply is reply and not reply.whole):
            return True
        # A client that only half-closed takes the reply. One that is gone answers it with a reset.
        client.write_eof()
        deadline = monotonic() + _RESET_WITHIN
        while not (reset := client.was_reset()) and monotonic() < deadline:
            await call.session.waker.wait(min(monotonic() + 0.01, deadline))
        return reset

    def _give_key(self, key: str | None) -> None:
        call, settings = self._call, self._call.policy.idempotency
        if settings.header and not call.nature.keyed and (key or settings.generate):
            call.request.set(settings.header, key or new_uuid())
            call.nature = nature_of(call.policy, call.request.method, call.request.headers[settings.header])

    def _observe(self, data: bytes | bytearray) -> None:
        self._hash.update(data)
        call = self._call
        if self.noted and self._twin is None and self.entry is None and call.upload and call.upload.reader.done:
            call.services.journal.save(self._as_entry(UNDER_WAY, None), call.session.waker.wake)

    def _as_entry(self, state: str, status: int | None) -> Entry:
        call, upload, header = self._call, self._call.upload, self._call.policy.idempotency.header
        return Entry(
            self._id,
            state,
            self._time,
            call.request.method[:32],
            call.host,
            shown_path(call),
            status,
            call.correlation_id,
            printable(call.request.headers[header][:255]) if header and call.nature.keyed else None,
            self._hash.hexdigest() if upload is None or upload.reader.done else None,
            upload.size if upload else 0,
            self._under_way.fingerprint if self._under_way else None,
        )

    async def _save(self, entry: Entry) -> None:
        journal, waker = self._call.services.journal, self._call.session.waker
        batch, deadline = journal.save(entry, waker.wake), monotonic() + _LONGEST_NOTE
        while not (batch.done or journal.failing) and monotonic() < deadline:
            await waker.wait(deadline)
