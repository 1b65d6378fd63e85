"""The cache: what it spares an API like GitHub's, and what it costs."""

import json
import os
import re
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from hashlib import sha256
from pathlib import Path
from random import Random

from bench.cost import cpu_per_request, in_turns, running
from bench.output import table
from bench.rivals import Nginx, NginxCache
from tests.support.peers import Api, Client, answer, get, message
from tests.support.programs import HOST, Outrigger

READS, WITH_NEWS = 400, 76
TOKENS = ("Bearer ann", "Bearer bob")
RESOURCES = 4
HEADERS = 'wrk.headers["Authorization"] = "Bearer 0123456789abcdef"; wrk.headers["User-Agent"] = "bench"; '
PATHS = HEADERS + "n = 0; function request() n = n + 1; return wrk.format(nil, wrk.path .. n %% %d) end"


class GitHub:
    """Its ETags depend on the token and the page's items alone, and an authorized 304 is free."""

    def __init__(self):
        self.versions = {}  # by token and path
        self.issues = list(range(60))
        self.spent = 0
        self.fault = None

    def __call__(self, call):
        if self.fault is not None:
            return self.fault
        if call.method == "POST":
            self.versions[call.headers["authorization"], call.target] += 1
            return 201
        headers = {"Cache-Control": "private, max-age=60, s-maxage=60", "Vary": "Accept, Authorization"}
        if call.target.startswith("/issues"):
            body = json.dumps(self.issues[30:60]).encode()
            headers["Link"] = '</issues?page=3>; rel="next"' if self.issues[60:] else '</issues?page=1>; rel="prev"'
        else:
            body = b"%d" % self.versions.setdefault((call.headers["authorization"], call.target), 0)
        headers["ETag"] = f'"{sha256(call.headers["authorization"].encode() + body).hexdigest()[:16]}"'
        if call.headers.get("if-none-match") == headers["ETag"]:
            return f"HTTP/1.1 304 Not Modified\r\nETag: {headers['ETag']}\r\n\r\n".encode()
        self.spent += 1
        return answer(200, body, headers)


def _night_of(make):
    github = GitHub()
    with Api(github) as api, make(api) as between:

        def call(method, path, token=TOKENS[0]):
            with Client((between or api).port) as client:
                return client.call(
                    method, api.url + path, {"Authorization": token}, absolute=isinstance(between, Outrigger)
                )

        wanted = [(token, f"/repos/{number}") for token in TOKENS for number in range(RESOURCES)]
        news = set(Random(1).sample(range(len(wanted), READS), WITH_NEWS - len(wanted)))
        outdated = 0
        for number in range(READS):
            token, path = wanted[number % len(wanted)]
            github.versions[token, path] = github.versions.get((token, path), 0) + (number in news)
            outdated += int(call("GET", path, token).body) != github.versions[token, path]
        row = [github.spent, outdated]
        call("POST", "/repos/0")
        row.append("yes" if int(call("GET", "/repos/0").body) == github.versions[wanted[0]] else "no")
        call("GET", "/issues?page=2")
        github.issues.append(60)
        row.append("yes" if "next" in call("GET", "/issues?page=2").headers["Link"] else "no")
        for token, path in wanted:
            call("GET", path, token)
        spent = {
            "X-RateLimit-Remaining": 0,
            "X-RateLimit-Reset": int(time.time()) + 600,
            "X-RateLimit-Resource": "core",
        }
        for github.fault in (answer(503), answer(403, headers=spent)):
            before = len(api.calls)
            row.append(sum(call("GET", path, token).status == 200 for token, path in wanted * 5))
        return [*row, max(len(api.calls) - before - len(TOKENS), 0)]


def polling_bots():
    """400 reads of an API like GitHub's by two tokens, of which 76 have news"""

    def outrigger(cache):
        return lambda api: Outrigger(hosts={HOST: {"api": "github", "cache": cache, "timeouts": {"wait": "200ms"}}})

    subjects = {
        "No proxy": lambda api: nullcontext(),
        "nginx, with a lifetime of 60 s": lambda api: NginxCache(api.port, always_asks=False),
        "nginx, made to ask each time": lambda api: NginxCache(api.port, always_asks=True),
        "`cache: true`": outrigger(True),
        "`cache: {stale: 1h}`": outrigger({"stale": "1h"}),
    }
    heading = ["", "Allowance spent", "Out of date", "Sees its write", "Sees a new page"]
    heading += [
        "Of 40 in an outage, answered",
        "Of 40 with the limit spent, answered",
        "Sent after a token's first refusal",
    ]
    table(polling_bots.__doc__, heading, ([name, *_night_of(make)] for name, make in subjects.items()))


def cache_cpu():
    """CPU for each read of 1 KiB, with and without the cache"""
    policies = {"No cache": {}, "A fresh hit": {"cache": "1h"}, "Answered by a 304": {"cache": True}}

    def proxies(api):
        made = {name: Outrigger(hosts={HOST: policy}) for name, policy in policies.items()}
        return made | {"No cache, beside a host that has one": Outrigger(hosts={HOST: {}, "a.test": {"cache": "1h"}})}

    tagged = f'add_header ETag \'"a"\' always; if ($http_if_none_match) {{ return 304; }} return 200 "{"x" * 1024}"'
    with running(proxies, Nginx(tagged)) as (api, made):
        costs = in_turns({name: lambda p=one: cpu_per_request(p, api, PATHS % 500) for name, one in made.items()})
    rows = ([name, f"{cost:.1f}", f"{cost / costs['No cache']:.2f}"] for name, cost in costs.items())
    table("CPU for each read, µs", ["", "µs", "Ratio"], rows)


def cache_memory():
    """Memory and delay with a million kept replies, and with 64 MiB for ten clients"""
    table(cache_memory.__doc__, ["", "Peak memory, MB", "The slowest other read, ms", "Attempts"], _memory_rows())


def _memory_rows():
    tagged = {"ETag": '"a"'}
    body = os.urandom(64 << 20)
    with Api(answer(200, b"x" * 300, tagged)) as small, Api(answer(200, body, tagged)) as large:
        for entries in (0, 1_000_000):
            with Outrigger(hosts={HOST: {"cache": "1h"}}) as proxy:
                proxy.stop()
                _fill(proxy.state / "cache.db", entries)
                proxy.start()
                before = len(small.calls)
                with Client(proxy.port) as client:
                    slowest = max(_timed(client.call, "GET", f"{small.url}/{n % 10_000}") for n in range(20_000))
                yield [
                    f"{entries:,} kept, and 10,000 more read twice",
                    _peak(proxy),
                    slowest,
                    len(small.calls) - before,
                ]
        with (
            Outrigger(hosts={HOST: {"cache": "1h"}}) as proxy,
            Client(proxy.port) as slow,
            ThreadPoolExecutor(9) as pool,
        ):
            get(proxy, small.url)
            yield ["Before the next row", _peak(proxy), "", ""]
            slow.send(message("GET", large.url))
            done, delays = threading.Event(), []
            readers = [pool.submit(_digest_of, proxy, large.url) for _ in range(9)]
            readers[-1].add_done_callback(lambda _: done.set())
            while not done.wait(0.01):
                delays.append(_timed(get, proxy, small.url))
            assert {reader.result() for reader in readers} == {sha256(body).digest()} and slow.reply().body == body
            yield ["64 MiB to ten clients, of which one reads last", _peak(proxy), max(delays), len(large.calls)]


def _fill(path, entries):
    random = Random(1)
    with closing(sqlite3.connect(path)) as connection, connection:
        heads = ((n, random.randbytes(16).hex(), n, random.randbytes(200), f"{n:032}") for n in range(1, entries + 1))
        connection.executemany("INSERT INTO replies VALUES (?, ?, '', '', ?, ?, ?, 0)", heads)
        connection.execute("INSERT INTO tails SELECT id, zeroblob(340) FROM replies")


def _digest_of(proxy, url):
    with Client(proxy.port, timeout=120) as client:
        reply, digest = client.send(message("GET", url)).head(), sha256()
        while piece := reply.read(1 << 20):
            digest.update(piece)
    return digest.digest()


def _timed(call, *arguments):
    began = time.perf_counter()
    assert call(*arguments).status == 200
    return round((time.perf_counter() - began) * 1000)


def _peak(proxy):
    return round(
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) * 1024 / 1e6
    )
