"""Keeps writes in sight: notes each before it is sent, records what stays open, and stops accidental twins."""

import asyncio
import hashlib
import re
import time
from collections import OrderedDict
from contextlib import suppress
from copy import copy
from time import monotonic

import structlog

from proxy.failure import Failure
from proxy.forward.attempts import new_retries
from proxy.forward.call import Call
from proxy.forward.ids import new_uuid
from proxy.forward.send import READ_WHOLE, read_more
from proxy.message import Reply, printable
from proxy.observe.recorder import shown_path
from proxy.policy.retry import nature_of
from proxy.store.entries import REPLY_MISSED, UNDER_WAY, UNKNOWN, Entry
from proxy.store.journal import Journal

log = structlog.get_logger()

_LONGEST_NOTE = 1.0  # a disk that takes longer holds no call
_RESET_WITHIN = 0.2
_MOST_HELD_BYTES = 64 << 20
_HELD_OVERHEAD = 2048
# These differ when a client sends the same write again: correlation, tracing, dates and retry counts.
# Whole names only: X-Booking-Date may well tell two orders apart, and merging them would lose one.
_INCIDENTAL = re.compile(
    r"(?:x-)?(?:amzn?-|ms-|goog-|client-|ms-client-|request-|cloud-|uber-|sentry-|stainless-|envoy-)?"
    r"(?:correlation-?id|request-?id|trace(?:-?id|-context)?|span-?id|date|timestamp"
    r"|retry(?:-count|-attempts?|-num(?:ber)?)?|retries|attempts?(?:-count|-number)?)"
    r"|traceparent|tracestate|baggage|b3|x-b3-.*|x-datadog-.*|ot-tracer-.*|x-ot-span-context|grpc-trace-bin|newrelic"
    r"|elastic-apm-traceparent|sw8|request-context|x-request-(?:start|time)|amz-sdk-(?:request|retry|invocation-id)"
    r"|expect|content-length"
)


class Writes:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.opened = 0
        self.under_way: dict[str, list[Write]] = {}  # by fingerprint
        self._held: OrderedDict[str, tuple[Reply, float]] = OrderedDict()  # missed replies, by entry
        self._held_bytes = 0

    def begin(self, call: Call) -> "Write":
        return Write(self, call)

    def hold(self, entry_id: str, reply: Reply, until: float) -> None:
        self.release(entry_id)
        self._held[entry_id] = reply, until
        self._held_bytes += _size(reply)
        while self._held_bytes > _MOST_HELD_BYTES:
            self.release(next(iter(self._held)))

    def held(self, entry_id: str) -> Reply | None:
        return self._held[entry_id][0] if entry_id in self._held else None

    def release(self, entry_id: str) -> None:
        if entry_id in self._held:
            self._held_bytes -= _size(self._held.pop(entry_id)[0])

    def sweep(self) -> None:
        now = monotonic()
        for entry_id in [key for key, (_, until) in self._held.items() if until < now]:
            self.release(entry_id)


def _size(reply: Reply) -> int:
    return len(reply.body) + 3 * len(reply.block) + _HELD_OVERHEAD


class Write:
    __slots__ = (
        "entry",
        "noted",
        "_writes",
        "_call",
        "_hash",
        "_id",
        "_time",
        "_fingerprint",
        "_twin",
        "_kept",
        "_done",
        "_followers",
    )

    def __init__(self, writes: Writes, call: Call) -> None:
        self.entry: Entry | None = None  # what stays in the journal
        self.noted = False
        self._writes, self._call = writes, call
        self._hash = hashlib.sha256()
        self._id, self._time = "", 0.0
        self._fingerprint: str | None = None
        self._twin: Entry | None = None  # the open entry that this call repeats
        self._kept: Reply | None = None
        self._done = False
        self._followers: list[Call] = []
        if call.upload is not None:
            call.upload.observers.append(self._observe)
        if call.policy.idempotency.dedupe is None:
            self._give_key(None)

    async def guard(self) -> Reply | Failure | None:
        """Returns an outcome if this is the twin of an open write, and is not to be sent."""
        call = self._call
        if call.upload is None or call.upload.reader.done:  # else the body is too large to compare
            self._fingerprint = self._take_fingerprint()
            twin, reply = await self._find_twin(self._fingerprint)
            if twin is not None and reply is not None:
                self._twin, replay = twin, copy(reply)
                replay.set("Outrigger-Replayed", "true")
                return replay
            if twin is not None and not twin.idempotency_key:
                return _twin_is_open(twin)
            if twin is not None:
                self._twin, self._id, self._time = twin, twin.id, twin.time
            self._writes.under_way.setdefault(self._fingerprint, []).append(self)
        self._give_key(self._twin and self._twin.idempotency_key)
        if self._twin is not None:
            call.retries = new_retries(call)
            call.retries.inherit_doubt()
        return None

    async def note(self) -> None:
        if not self.noted:
            self.noted = True
            if self._twin is None:  # else the first one's entry stands for both
                self._id, self._time = self._writes.journal.new_id(), time.time()
                await self._save(self._as_entry(UNDER_WAY, None))

    async def settle(self, outcome: Reply | Failure) -> None:
        """Before the answer: whoever is told that the outcome is unknown finds it in the journal."""
        call = self._call
        reply = outcome if isinstance(outcome, Reply) else None
        if not self.noted:
            return
        if call.retries is not None and call.retries.in_doubt:
            self.entry = self._as_entry(UNKNOWN, call.retries.doubtful_status)
            await self._save(self.entry)
        elif reply is not None and self._fingerprint is not None:
            if call.client.ended and reply is call.flowing:
                with suppress(Failure):
                    await read_more(call, reply, READ_WHOLE)
            if reply.whole and len(reply.body) <= READ_WHOLE:
                self._kept = copy(reply)

    async def close(self) -> None:
        """After the answer."""
        call, journal = self._call, self._writes.journal
        soon = asyncio.get_running_loop().call_soon  # by then the answer has left, so a kill cannot lose both
        answered = call.reply is not None and (call.failure is None or call.reply is call.flowing)
        if self.entry is None and answered and call.client.ended and await self._client_missed_it():
            if self.noted:
                self.entry = self._as_entry(REPLY_MISSED, call.reply.status if call.reply else None)
                if self._kept is not None and call.policy.idempotency.dedupe is not None:
                    self._writes.hold(self._id, self._kept, monotonic() + call.policy.idempotency.dedupe)
                await self._save(self.entry)
        elif self.entry is None and self._twin is not None and answered:
            soon(journal.forget, self._twin.id)
            self._writes.release(self._twin.id)
        elif self.entry is None and self.noted and self._twin is None:
            soon(journal.forget, self._id)
        if self.entry is not None:
            self._writes.opened += 1
            log.warning("journal_entry", **self.entry.shown())

    def end(self) -> None:
        """Lets the twins that wait for this write go on."""
        self._done = True
        if self in (twins := self._writes.under_way.get(self._fingerprint or "", [])):
            twins.remove(self)
            if not twins:
                del self._writes.under_way[self._fingerprint or ""]
        for follower in self._followers:
            follower.wake()

    async def _client_missed_it(self) -> bool:
        """A client that only half-closed takes the reply. One that is gone answers it with a reset."""
        client = self._call.client
        if not self._call.may_have_half_closed:
            return True
        client.write_eof()
        deadline = monotonic() + _RESET_WITHIN
        while not (reset := client.was_reset()) and monotonic() < deadline:
            await self._call.session.waker.wait(min(monotonic() + 0.01, deadline))
        return reset

    async def _find_twin(self, fingerprint: str) -> tuple[Entry | None, Reply | None]:
        call, writes = self._call, self._writes

        def abandoned() -> Write | None:
            return next((one for one in writes.under_way.get(fingerprint, ()) if one._call.client.ended), None)

        while True:
            if (first := abandoned()) is not None:
                first._followers.append(call)
                deadline = call.arrived + call.policy.timeouts.total
                waited = call.waited
                try:
                    ended = await call.wait(deadline, lambda first=first: first._done)  # type: ignore[misc]
                except Failure as failure:
                    raise failure if failure.code == "cancelled" else failure.as_unknown() from None
                call.waited = waited  # it stood in for an attempt, so it does not use up the time to wait
                if not ended:
                    raise Failure("upstream_timeout", timeout=("total", call.policy.timeouts.total)).as_unknown()
                if first.entry is not None and first._kept is not None:
                    return first.entry, first._kept
            twin = await writes.journal.twin(fingerprint, time.time() - (call.policy.idempotency.dedupe or 0))
            if abandoned() is None:
                return twin, writes.held(twin.id) if twin and twin.state == REPLY_MISSED else None

    def _give_key(self, key: str | None) -> None:
        call, settings = self._call, self._call.policy.idempotency
        if settings.header and not call.nature.keyed and (key or settings.generate):
            call.request.set(settings.header, key or new_uuid())
            call.nature = nature_of(call.policy, call.request.method, call.request.headers[settings.header])

    def _take_fingerprint(self) -> str:
        call = self._call
        correlation, key = (
            (call.policy.correlation.header or "").lower(),
            (call.policy.idempotency.header or "").lower(),
        )
        fields = [(name.lower(), value) for name, value in call.asked.fields()]
        telling = sorted(f for f in fields if f[0] == key or not (f[0] == correlation or _INCIDENTAL.fullmatch(f[0])))
        whole = call.request.method, str(call.course.site.url), call.request.target, telling, self._hash.hexdigest()
        return hashlib.sha256(ascii(whole).encode()).hexdigest()

    def _observe(self, data: bytes | bytearray) -> None:
        self._hash.update(data)
        upload = self._call.upload
        if self.noted and self._twin is None and self.entry is None and upload is not None and upload.reader.done:
            self._writes.journal.save(self._as_entry(UNDER_WAY, None), self._call.wake)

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
            self._fingerprint,
        )

    async def _save(self, entry: Entry) -> None:
        journal, deadline = self._writes.journal, monotonic() + _LONGEST_NOTE
        batch = journal.save(entry, self._call.session.waker.wake)
        while not (batch.done or journal.failing) and monotonic() < deadline:
            await self._call.session.waker.wait(deadline)


def _twin_is_open(twin: Entry) -> Failure:
    what = "is unknown" if twin.state == UNKNOWN else f"got status {twin.status}, and its reply is no longer held"
    message = (
        f"An identical write was sent before and its outcome {what}, so this one was not sent. "
        f"Check with the API, then run `outrigger journal resolve {twin.id}`."
    )
    return Failure("outcome_unknown", message)
