"""Whether time and memory grow in proportion to the job."""

import subprocess
import tempfile
import time
import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson
import psutil

from bench.output import table
from tests.support.programs import OUTRIGGER
from tests.support.virtual import Caller, World


def _waiting(count):
    world = World(rate_limit="1000/s")
    callers = [Caller(world, credential=str(n % 100)).enter() for n in range(count)]
    world.clock.advance(60)
    assert all(caller.sent_at for caller in callers)


def _keys(count):
    world = World(rate_limit={"rate": "10/s", "per": "X-Api-Key"})
    for n in range(count):
        Caller(world, headers={"X-Api-Key": str(n)}).enter().leave()
    world.clock.advance(60)
    world.gate.sweep()
    assert not world.gate.limits


def gate():
    """Many waiting calls, and many keys"""
    rows = []
    for label, work, count in (("waiting calls", _waiting, 10_000), ("distinct keys", _keys, 100_000)):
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
