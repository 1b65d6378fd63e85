"""Whether time and memory grow in proportion to the job."""

import re
import subprocess
import tempfile
import time
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from heapq import heappop, heappush
from math import inf
from pathlib import Path
from random import Random
from types import SimpleNamespace

import orjson
import psutil
from multidict import CIMultiDict

from bench.output import table
from bench.rivals import Nginx
from proxy.config.selectors import Content
from proxy.limits.gate import Gate
from proxy.limits.keys import limit_keys
from proxy.policy.send_window import SendWindow
from tests.support.programs import HOST, OUTRIGGER, Outrigger
from tests.support.simulation.stage import host_with


class _Waiter:
    arrived, refusals, has_a_stand_in = 0, 0, False

    def is_prompt(self):
        return True

    def __init__(self, keys):
        self.limit_keys = keys

    def send_window(self, now):
        return SendWindow(now, inf)

    def wake(self):
        pass


class _Bench:
    """The gate alone, with a clock that jumps to its next timer."""

    def __init__(self, **policy):
        self.now, self._timers, self.host = 0.0, [], host_with(**policy)
        self.gate = Gate(lambda: self.now, self._call_later, Random(0))

    def enter(self, host="api.test", credential="", headers=()):
        rule = self.host.route_rules[0] if self.host.route_rules else self.host.rule
        keys = limit_keys(host, rule, Content("", CIMultiDict(headers)), credential)
        return self.gate.enter(_Waiter(lambda: keys), self.now)

    def run(self):
        while self._timers:
            self.now, _, ring = heappop(self._timers)
            ring[0]()

    def _call_later(self, delay, action):
        heappush(self._timers, (self.now + delay, id(ring := [action]), ring))
        return SimpleNamespace(cancel=lambda: ring.insert(0, tuple))


def _waiting(count, **policy):
    bench = _Bench(rate_limit="1000/s", **policy)
    permits = [bench.enter(credential=str(n)) for n in range(count)]
    bench.run()
    assert all(permit.granted_at is not None for permit in permits)


def _behind_two_limits(count):
    _waiting(count, routes=[{"match": "/**", "rate_limit": "990/s"}])


def _keys(count):
    bench = _Bench(rate_limit={"rate": "10/s", "per": "X-Api-Key"})
    for n in range(count):
        bench.gate.release(bench.enter(headers={"X-Api-Key": str(n)}), True)
    bench.now += 60
    bench.gate.sweep()
    assert not bench.gate.limits


def gate():
    """Many waiting calls, and many keys"""
    rows = []
    for label, work, count in (
        ("waiting calls, each with its own credential", _waiting, 10_000),
        ("of those behind a route's limit and a host's", _behind_two_limits, 10_000),
        ("distinct keys", _keys, 100_000),
    ):
        for size in (count // 10, count):
            began = time.process_time()
            work(size)
            seconds = time.process_time() - began
            tracemalloc.start()
            work(size)
            rows.append(
                [f"{size:,} {label}", f"{seconds / size * 1e6:.0f}", tracemalloc.get_traced_memory()[1] // size]
            )
            tracemalloc.stop()
    table("The gate, on a virtual clock", ["", "µs each", "Bytes each"], rows)

    bench = _Bench(rate_limit={"rate": "10/s", "name": "shared"})
    for n in range(4000):
        bench.enter(host=f"api{n}.test")
    began = time.process_time()
    bench.gate.reload()
    table("A reload while 4,000 hosts wait on one named limit", ["Seconds"], [[f"{time.process_time() - began:.2f}"]])


def flood():
    """Memory under a million calls that have nothing in common"""
    lua = (
        'n = 0; function request() n = n + 1; local word = string.gsub(n, ".", function(d) return string.char(97 + d) end); '
        'wrk.headers["User-Agent"] = word; '
        'return wrk.format("POST", "/" .. word .. (n % 2 == 0 and "?api_key=" .. word or ""), nil, "x") end'
    )
    rows, calls = [], 0
    with Nginx(answer="add_header Retry-After 3600 always; return 429") as api, Outrigger() as proxy:
        lua = lua.replace('"/" ..', f'"http://{HOST}:{api.port}/" ..')
        (script := proxy.folder / "flood.lua").write_text(lua.replace("n = 0", "n = os.time() % 1000 * 1000000"))
        for enough in (300_000, 600_000, 1_000_000):
            while calls < enough:
                said = subprocess.check_output(["wrk", "-t1", "-c32", "-d10s", "-s", script, proxy.url], text=True)
                calls += int(re.search(r"(\d+) requests in", said)[1])
            rows.append([f"{calls:,}", f"{proxy.memory() / 1e6:.0f}"])
    table("Refused writes with distinct URLs, user agents and keys", ["Calls", "Memory, MB"], rows)


def report():
    """The report on long logs"""
    rows, start = [], datetime.now(UTC)
    with tempfile.TemporaryDirectory() as folder:
        for count in (100_000, 1_000_000):
            with (log := Path(folder, "log")).open("wb") as file:
                for n in range(count):
                    event = {"timestamp": start + timedelta(seconds=n / 100), "level": "info", "event": "call"}
                    event |= {"host": f"api{n % 19}.test", "path": f"/{n}", "status": 429 if n % 1000 < 100 else 200}
                    file.write(
                        orjson.dumps(event | {"duration_ms": n % 5000, "wait_ms": n % 70, "attempts": 1}) + b"\n"
                    )
            began = time.perf_counter()
            with subprocess.Popen([*OUTRIGGER, "report", log], stdout=subprocess.DEVNULL) as process:
                peak = 0
                while process.poll() is None:
                    with suppress(psutil.Error):
                        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                    time.sleep(0.01)
            assert process.returncode == 0
            rows.append([f"{count:,}", f"{time.perf_counter() - began:.2f}", f"{peak / 1e6:.0f}"])
    table("`outrigger report`", ["Lines", "Seconds", "Peak memory, MB"], rows)
