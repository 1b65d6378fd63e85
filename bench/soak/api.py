"""An API that fails in every way, and keeps its own count of what it has saved."""

import secrets
import time
from collections import Counter
from contextlib import suppress

import orjson

from bench.soak.wire import BROKEN, message, read_body, read_head

SHORT, LONG = 4, 40_000  # how often a reply repeats its call's path
TOKEN_LIFE = 3


def echo(path, times):
    return f"{path} ".encode() * times


class Api:
    def __init__(self, random):
        self.random = random
        self.saved = Counter()  # by path, the writes that have no idempotency key
        self.versions = Counter()  # of the items, by path
        self.token_ends = {}
        self.refused_tokens = 0
        self.last_call_at = 0

    async def serve(self, reader, writer):
        with suppress(*BROKEN):
            while True:
                (method, path, _), headers = await read_head(reader)
                await read_body(reader, headers)
                self.last_call_at = time.monotonic()
                reply = self.reply_to(method, path, headers)
                fault = self.random.choices([None, "reset", "cut", "stall"], [977, 10, 10, 3])[0]
                writer.write(reply[: self.random.randrange(len(reply))] if fault else reply)
                if fault == "stall":
                    await reader.read()
                if fault:
                    break
        writer.transport.abort()

    def reply_to(self, method, path, headers):
        status, own_headers, body = self.answer(method, path, headers)
        is_busy = method == "GET" and self.random.random() < 0.005
        told = {"X-Cost": self.random.randrange(3), "X-State": "busy" if is_busy else "ok"}
        is_chunked = bool(body) and self.random.random() < 0.1
        return message(f"HTTP/1.1 {status} X", told | own_headers, body, is_chunked=is_chunked)

    def answer(self, method, path, headers):
        if path == "/login":
            return 200, {}, self.log_in()
        if "x-token" in headers and self.token_ends[headers["x-token"]] < time.monotonic():
            self.refused_tokens += 1
            return 401, {}, echo(path, SHORT)
        if refusal := self.random.choices([None, 429, 503], [98, 1, 1])[0]:
            return refusal, {}, echo(path, SHORT)
        if path.startswith("/find/"):
            reference = path.removeprefix("/find/")
            return 200, {}, orjson.dumps({"items": [{"no": reference}] * self.saved[f"/orders/{reference}"]})
        if path.startswith("/items/"):
            return self.item(method, path, headers)
        if method == "POST" and "idempotency-key" not in headers:
            self.saved[path] += 1
        return 200, {"ETag": '"1"'}, echo(path, self.random.choices([SHORT, LONG], [998, 2])[0])

    def log_in(self):
        """Every other token ends long before it is said to, so that only a 401 tells."""
        token = secrets.token_hex()
        self.token_ends[token] = time.monotonic() + TOKEN_LIFE
        return orjson.dumps({"token": token, "expires_in": TOKEN_LIFE if len(self.token_ends) % 2 else 3600})

    def item(self, method, path, headers):
        """The ETag is the same for all accounts, so a 304 would confirm another account's reply too."""
        self.versions[path] += method == "POST"
        tag = f'"{self.versions[path]}"'
        if headers.get("if-none-match") == tag:
            return 304, {"ETag": tag}, b""
        item = {"path": path, "account": headers["x-account"], "version": self.versions[path]}
        return 200, {"ETag": tag}, orjson.dumps(item)
