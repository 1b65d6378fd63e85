"""The log: structlog in front, and behind it a thread that writes in batches, so a stalled reader stalls no call."""

import asyncio
import logging
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson
import structlog

from proxy.config.models import Log
from proxy.observe.console import console_line

if TYPE_CHECKING:
    from proxy.observe.logfile import LogFile

Event = dict[str, Any]

LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_FLUSH_AFTER = 0.25  # waking the thread delays one call; at 50 ms that doubled the p99 of 1,000 calls a second
_RENDERED_AT_ONCE = 32  # while they are still in the processor's cache
_LARGEST_BATCH = 1024
_MOST_BACKLOG = 8 << 20
_JSON = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z


def json_line(event: Event) -> bytes:
    try:
        return orjson.dumps(event, str, _JSON)
    except TypeError:  # text with bytes that were not UTF-8
        return orjson.dumps({key: _encodable(value) for key, value in event.items()}, str, _JSON)


def json_lines(events: list[Event]) -> bytes:
    """One call for the whole batch. Every event starts with its timestamp, and no text holds a bare quote."""
    try:
        array = orjson.dumps(events, str, orjson.OPT_UTC_Z)
    except TypeError:
        return b"".join(map(json_line, events))
    return array[1:-1].replace(b'},{"timestamp":', b'}\n{"timestamp":') + b"\n" * bool(events)


def _encodable(value: object) -> object:
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode("utf-8", "replace").decode() if isinstance(value, str) else value


class LogWriter:
    def __init__(self, target: "int | LogFile", settings: Log) -> None:
        self.dropped = 0
        self._descriptor = descriptor = target if isinstance(target, int) else -1
        self._write: Callable[[memoryview], int] = (
            partial(os.write, target) if isinstance(target, int) else target.write
        )
        self._terminal = self._takes_colour = os.isatty(descriptor)
        if sys.platform == "win32" and self._terminal:
            from proxy.observe.windows_console import allow_colour, utf8_writer

            self._write = utf8_writer(descriptor)
            self._takes_colour = allow_colour(descriptor)
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []
        self._rendered: list[bytes] = []
        self._pending = 0
        self._backlog: deque[bytes | None] = deque()
        self._queued = self._written = self._reported = 0
        self._work = threading.Semaphore(0)
        self._thread = threading.Thread(target=self._write_backlog, name="log", daemon=True)
        self._thread.start()
        self.configure(settings)
        logging.basicConfig(handlers=[_Libraries(self._loop)], level=logging.WARNING, force=True)

    def configure(self, settings: Log) -> None:
        self.level = LEVELS[settings.level]
        colour = self._takes_colour and not os.environ.get("NO_COLOR")
        as_json = settings.format == "json" or (settings.format == "auto" and not self._terminal)
        self._render = (
            json_lines if as_json else lambda events: b"".join(console_line(e, colour=colour) for e in events)
        )
        structlog.configure(
            processors=[structlog.processors.format_exc_info, _stamped],
            wrapper_class=structlog.make_filtering_bound_logger(self.level),
            logger_factory=lambda *_: _Adapter(self),
        )

    def emit(self, event: Event) -> None:
        if not self._pending:
            self._loop.call_later(_FLUSH_AFTER, self._flush)
        self._pending += 1
        self._events.append(event)
        if not self._pending % _RENDERED_AT_ONCE:
            self._rendered.append(self._render(self._events))
            self._events.clear()
            if self._pending >= _LARGEST_BATCH:
                self._flush()

    def close(self) -> None:
        self._flush()
        self._backlog.append(None)
        self._work.release()
        self._thread.join(2)
        structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # whatever comes later has no reader

    def _flush(self) -> None:
        batch = b"".join([*self._rendered, self._render(self._events)])
        lines = self._pending
        self._rendered = []
        self._events = []
        self._pending = 0
        if self._queued - self._written > _MOST_BACKLOG:
            self.dropped += lines
            return
        if (missed := self.dropped - self._reported) > 0:
            batch += self._render([_stamped(None, "warning", {"event": "log_dropped", "lines": missed})])
            self._reported += missed
        self._queued += len(batch)
        self._backlog.append(batch)
        self._work.release()

    def _write_backlog(self) -> None:
        while self._work.acquire() and (batch := self._backlog.popleft()) is not None:
            rest = memoryview(batch)
            while rest:
                try:
                    rest = rest[self._write(rest) :]
                except BlockingIOError:  # a pipe that another process made non-blocking
                    select.select([], [self._descriptor], [])
                except OSError:  # the reader is gone, or the disk is full
                    self.dropped += bytes(rest).count(b"\n")
                    break
            self._written += len(batch)


def _stamped(_: object, level: str, event: Any) -> Event:
    return {"timestamp": datetime.now(UTC), "level": "error" if level == "exception" else level, **event}


class _Adapter:
    """The logger that structlog hands finished events to."""

    def __init__(self, writer: LogWriter) -> None:
        self.debug = self.info = self.warning = self.error = self.exception = lambda **event: writer.emit(event)


class _Libraries(logging.Handler):
    """Keeps what asyncio and aiohttp have to say to one event a line."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop

    def emit(self, record: logging.LogRecord) -> None:
        def write() -> None:
            detail = record.getMessage().partition("\n")[0]
            structlog.get_logger().error("internal_error", source=record.name, detail=detail, exc_info=record.exc_info)

        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(write)
