"""Clients that leave, give up and resend. Each checks that its reply is its own, and true by the API's count."""

import asyncio
from collections import Counter, defaultdict, deque
from itertools import count
from typing import NamedTuple

import orjson

from bench.soak.api import LONG, SHORT, echo
from bench.soak.wire import BROKEN, message, read_body, read_head
from tests.support.programs import HOST

PATIENCE = 0.4  # of the clients that have no password
PASSWORD = {"Proxy-Authorization": "Basic c2hvcDpzZWNyZXQ="}
ITEMS, ACCOUNTS = 8, 3


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    host: str
    base: str  # of its URLs; none within a tunnel
    password: dict  # for each call; none within a tunnel
    patience: float | None


class Call(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes = b""
    oldest_version: int = 0  # that a read of an item may get


class Clients:
    def __init__(self, random, api, port, trust):
        self.random = random
        self.api = api
        self.port = port
        self.trust = trust
        self.numbers = count()
        self.outcomes = Counter()
        self.successes = Counter()  # by host
        self.wrong_replies = 0
        self.jobs = {}  # the path of each, by its ID
        self.written_versions = Counter()  # for each item, the latest that a write was answered with
        self.resendable = defaultdict(lambda: deque(maxlen=8))  # by host, the latest writes under `once`

    async def run(self, clients, until):
        self.resendable.clear()  # `once` has forgotten those of the last run
        await asyncio.gather(*(self.keep_calling(until) for _ in range(clients)))

    async def keep_calling(self, until):
        connection = None
        while self.outcomes.total() < until:
            connection = connection or await self.connect()
            async with asyncio.timeout(60):
                is_reusable = await self.call(connection)
            if not is_reusable:
                self.random.choice([connection.writer.close, connection.writer.transport.abort])()
                connection = None
        if connection:
            connection.writer.close()

    async def connect(self):
        reader, writer = await asyncio.open_connection(HOST, self.port)
        password = self.random.choice([{}, PASSWORD])
        patience = None if password else PATIENCE
        host = self.random.choices(["plain.test", "secure.test", "cached.test"], [3, 3, 1])[0]
        if host != "secure.test":
            return Connection(reader, writer, host, f"http://{host}", password, patience)
        writer.write(message(f"CONNECT {host}:443 HTTP/1.1", password))
        await read_head(reader)
        await writer.start_tls(self.trust, server_hostname=host)
        return Connection(reader, writer, host, base="", password={}, patience=patience)

    def next_call(self, host, number):
        if host == "cached.test":
            path = f"/items/{self.random.randrange(ITEMS)}"
            method = self.random.choices(["GET", "POST"], [97, 3])[0]
            account = {"X-Account": str(self.random.randrange(ACCOUNTS))}
            body = number.encode() if method == "POST" else b""  # or it would be another client's resend
            return Call(method, path, account, body, oldest_version=self.written_versions[path])
        kinds = {"read": 50, "keyed": 20, "keyless": 20, "orders": 3, "invoices": 3, "resend": 4}
        kind = self.random.choices(list(kinds), kinds.values())[0]
        body = b"x" * self.random.choices([50, 200_000], [199, 1])[0]
        if kind == "resend" and self.resendable[host]:
            earlier = self.random.choice(self.resendable[host])
            return self.random.choice([earlier, earlier._replace(body=b"changed")])
        if kind in ("orders", "invoices"):
            self.resendable[host].append(Call("POST", f"/{kind}/{number}", {"X-Reference": number}, body))
            return self.resendable[host][-1]
        if kind == "read":
            return Call("GET", f"/{number}", {})
        return Call("POST", f"/{number}", {"Idempotency-Key": number} if kind == "keyed" else {}, body)

    async def call(self, connection):
        """Returns whether the connection can be used again."""
        number = str(next(self.numbers))
        call = self.next_call(connection.host, number)
        own_headers = call.headers | connection.password | {"X-Correlation-ID": number}
        request = message(f"{call.method} {connection.base}{call.path} HTTP/1.1", own_headers, call.body)
        leaves = self.random.choices([None, "sending", "waiting", "reading"], [988, 4, 4, 4])[0]
        connection.writer.write(request[: self.random.randrange(len(request))] if leaves == "sending" else request)
        if leaves in ("sending", "waiting"):
            await asyncio.sleep(self.random.uniform(0, 0.01))
        else:
            try:
                async with asyncio.timeout(connection.patience):
                    (_, status, *_), headers = await read_head(connection.reader)
            except TimeoutError:
                self.outcomes["gave up"] += 1
                return False
            if "outrigger-job" in headers:
                assert self.jobs.setdefault(headers["outrigger-job"], call.path) == call.path
            assert headers["x-correlation-id"] == number
        if leaves:
            self.outcomes[f"left while {leaves}"] += 1
            return False
        try:
            body = await read_body(connection.reader, headers)
        except BROKEN:
            self.outcomes["a flowing reply broke"] += 1
            return False
        try:
            self.check(call, number, int(status), headers, body)
        except AssertionError as wrong:  # which must not end a run of half an hour
            self.wrong_replies += 1
            print("A wrong reply:", wrong, flush=True)
        self.outcomes[f"answered {status}"] += 1
        self.successes[connection.host] += status == "200"
        return headers.get("connection") != "close"

    def check(self, call, number, status, headers, body):
        seen = (call.path, number, status, headers, body[:300])
        if "proxy-status" in headers:
            assert f'"correlationId":"{number}"'.encode() in body, seen
        elif status == 202:
            assert orjson.loads(body)["job"]["id"] == headers["outrigger-job"], seen
        elif "outrigger-looked-up" in headers:
            assert f'"{call.headers["X-Reference"]}"'.encode() in body, seen
        elif "outrigger-body-dropped" in headers:  # the API had cut a job's reply short
            assert (self.jobs.get(headers["outrigger-job"], call.path), body) == (call.path, b""), seen
        elif call.path.startswith("/items/") and status == 200:
            item = orjson.loads(body)
            assert (item["path"], item["account"]) == (call.path, call.headers["X-Account"]), seen
            assert item["version"] >= call.oldest_version, seen
            if call.method == "POST":
                self.written_versions[call.path] = max(self.written_versions[call.path], item["version"])
        else:
            assert any(body == echo(call.path, times) for times in (SHORT, LONG)), seen
        if "X-Reference" in call.headers and status in (200, 201):
            assert self.api.saved[call.path] == 1, seen
