"""Masked copies of calls, one file each, for debugging."""

import asyncio
import hashlib
import json
import os
import secrets
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from proxy.clock import iso_time
from proxy.message import Head, Reply, Request, from_wire, printable
from proxy.observe import mask
from proxy.state_folder import make_state_folder

log = structlog.get_logger()

FORMAT = 1
MOST_FILES = 1000
MOST_BYTES = 100 << 20
_MOST_PENDING = 100
_NOTICE = "For debugging only. Values are masked, but may still be sensitive: do not share or keep this file."
_NOT_REPEATED = ("host", "content-length", "content-encoding", "expect")


class Capture:
    """A body as it passes: its size, its hash, and its bytes while it is small."""

    def __init__(self, data: bytes = b"") -> None:
        self.size = 0
        self.hash = hashlib.sha256()
        self.data = bytearray()
        self.add(data)

    def add(self, data: bytes | bytearray) -> None:
        self.size += len(data)
        self.hash.update(data)
        if self.size <= mask.LARGEST_BODY:
            self.data += data


class Subject(NamedTuple):
    correlation_id: str
    origin: str  # scheme and authority
    request: Request
    request_body: Capture
    reply: Reply
    reply_body: Capture
    facts: dict[str, object]
    keep: float
    secret_headers: frozenset[str]  # those that the file sets, in lower case


class SnapshotFolder:
    def __init__(self, state: Path, errors: Counter[str]) -> None:
        self._folder = state / "snapshots"
        self._errors = errors
        self._worker = ThreadPoolExecutor(1, "snapshots")  # masking a large body takes a while
        self._pending = 0

    def save(self, subject: Subject) -> None:
        def finished(saving: asyncio.Future[None]) -> None:
            self._pending -= 1
            if error := saving.exception():
                self._errors["snapshots"] += 1
                detail = str(error) if isinstance(error, OSError) else type(error).__name__
                log.error("snapshots_error", correlation_id=subject.correlation_id, detail=detail)

        if self._pending < _MOST_PENDING:
            self._pending += 1
            asyncio.wrap_future(self._worker.submit(self._write, subject)).add_done_callback(finished)
        else:
            self._errors["snapshots"] += 1

    def sweep(self) -> None:
        self._worker.submit(self._prune)

    async def close(self) -> None:
        await asyncio.to_thread(self._worker.shutdown)

    def _write(self, subject: Subject) -> None:
        content = json.dumps(_snapshot(subject), indent=2).encode()
        make_state_folder(self._folder.parent)
        self._folder.mkdir(0o777 if os.name == "nt" else 0o700, exist_ok=True)  # there 0o700 would lock a service out
        # No part of the name comes from the call. Its last part is when the file goes.
        name = f"{time.time_ns()}-{secrets.token_hex(4)}-{time.time() + subject.keep:.3f}.json"
        draft = self._folder.with_name(f".draft-{name}")
        try:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
            draft.rename(self._folder / name)
        finally:
            draft.unlink(missing_ok=True)
        self._prune()

    def _prune(self) -> None:
        files = room = 0
        for path in reversed(_files(self._folder)):
            with suppress(OSError):
                files += 1
                room += path.stat().st_size
                if files > MOST_FILES or room > MOST_BYTES or _has_expired(path):
                    path.unlink()


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*-*-[0-9]*.[0-9][0-9][0-9].json"))


def _has_expired(path: Path) -> bool:
    return float(path.stem.rpartition("-")[2]) < time.time()


def masked_request(
    request: Request, origin: str, body: Capture, shown: str, secret: frozenset[str]
) -> dict[str, object]:
    url = origin + mask.url(printable(from_wire(request.target)))
    return {"method": request.method, "url": url, **_masked(request, body, shown, secret)}


def masked_reply(reply: Reply, body: Capture, shown: str) -> dict[str, object]:
    return {"status": reply.status, **_masked(reply, body, shown, frozenset())}


def _masked(head: Head, body: Capture, shown: str, secret: frozenset[str]) -> dict[str, object]:
    """A header whose value is `shown` stays as it is, and those named in `secret` are masked whatever they hold."""
    from proxy.observe.mask_body import masked_body  # its XML parser is loaded only where snapshots are on

    def header(name: str, value: str) -> str:
        return value if value == shown else mask.token(value) if name.lower() in secret else mask.header(name, value)

    text = masked_body(bytes(body.data), head.headers) if 0 < body.size <= mask.LARGEST_BODY else None
    headers = [[name, header(name, printable(value))] for name, value in head.fields()]
    return {"headers": headers, "body": text, "body_bytes": body.size, "body_sha256": body.hash.hexdigest()}


def _snapshot(subject: Subject) -> dict[str, object]:
    shown = subject.correlation_id
    return {
        "notice": _NOTICE,
        "format": FORMAT,
        "time": iso_time(time.time()),
        "correlation_id": subject.correlation_id,
        **subject.facts,
        "request": masked_request(subject.request, subject.origin, subject.request_body, shown, subject.secret_headers),
        "reply": masked_reply(subject.reply, subject.reply_body, shown),
    }


def saved_snapshots(state: Path) -> Iterator[dict[str, Any]]:
    for path in _files(state / "snapshots"):
        with suppress(FileNotFoundError, ValueError):
            if not _has_expired(path):
                yield json.loads(path.read_bytes())


def curl_command(request: dict[str, Any]) -> str:
    method = ["--head"] if request["method"] == "HEAD" else ["--request", request["method"]]
    options = [["curl", "--globoff", "--path-as-is", *method, "--url", request["url"]]]
    for name, value in request["headers"]:
        if name.lower() not in _NOT_REPEATED:
            options.append(["--header", f"{name}: {value}" if value else f"{name};"])
    if request["body"] is not None:
        options.append(["--data-raw", request["body"]])  # unlike --data, it reads no file for a leading @
    elif request["body_bytes"]:
        options.append(["--data-binary", "@BODY_FILE"])
    return " \\\n  ".join(" ".join(map(_quoted, option)) for option in options)


def _quoted(word: str) -> str:
    if word.replace("\n", "").isprintable():
        return shlex.quote(word)
    # Control characters would act on the terminal, so the shell makes them from their numbers.
    escaped = "".join(f"\\{byte:03o}" for byte in word.encode("utf-8", "replace"))
    return f"\"$(printf '{escaped}')\""
