"""outrigger exec"""

import asyncio
import os
import sys
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from pathlib import Path

from proxy.addresses import ANY_PORT
from proxy.app import loop
from proxy.app.program import run_program
from proxy.app.proxy import Proxy
from proxy.cli.draining import deliver_the_rest, jobs_left
from proxy.cli.environment import proxy_environment
from proxy.cli.options import seconds_of
from proxy.config.load import load
from proxy.config.models import Log
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.log import LogWriter

_TIMEOUTS_SHOWN = 5


def main(arguments: Namespace) -> int:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        raise StartError("name the program to run, as in: outrigger exec -- python sync.py")
    timeout, drain = seconds_of("--timeout", arguments.timeout or 0) or inf, seconds_of("--drain", arguments.drain)
    config = load(arguments.config, listen=ANY_PORT, admin=ANY_PORT)
    with ExitStack() as stack:
        descriptor, settings = sys.stderr.fileno(), Log("warning", "console")
        if arguments.log:
            try:
                descriptor = stack.enter_context(Path(arguments.log).open("ab")).fileno()
            except OSError as error:
                raise StartError(f"--log: cannot write {arguments.log} ({error.strerror})") from None
            settings = replace(config.server.log, format="json")
        return loop.run(_run(config, program, timeout, drain, descriptor, settings))


async def _run(config: Config, program: list[str], timeout: float, drain: float, descriptor: int, settings: Log) -> int:
    writer = LogWriter(descriptor, settings)
    try:
        proxy = Proxy(config, writer)
        proxy.reloader.follows_log_settings = False
        async with proxy:
            added = await asyncio.to_thread(proxy_environment, config, proxy.address, os.environ)
            stopped = asyncio.Event()
            status = await run_program(program, {**os.environ, **added}, timeout, stopped.set)
            if not stopped.is_set():
                await deliver_the_rest(proxy, drain)
            loop.on_signal("SIGINT", proxy.hurry)
    finally:
        writer.close()
    for line in _summary(proxy):
        print(f"outrigger: {line}", file=sys.stderr)
    return status


def _summary(proxy: Proxy) -> list[str]:
    status = proxy.status.now()
    totals: Counter[str] = Counter()
    for host in status["hosts"]:
        totals.update({name: host[name] for name in ("calls", "failed", "retries", "throttled")})
    waited = sum(series.wait_sum for series in proxy.parts.metrics.series.values())
    lines = [
        f"calls: {totals['calls']}, failed: {totals['failed']}, retries: {totals['retries']}, "
        f"throttled: {totals['throttled']}, waited: {waited:.1f} s"
    ]
    errors = sum((series.errors for series in proxy.parts.metrics.series.values()), Counter[str]())
    if unsent := errors["rate_limited"] + errors["paused"]:
        lines.append(f"answered with 429 unsent, as a limit or a pause left no room in time: {unsent}")
    if tunnelled := [host["host"] for host in status["hosts"] if host["tunnels"]]:
        lines.append(f"only tunnelled, with no retries or limits (name them under `hosts`): {', '.join(tunnelled)}")
    for one in status["client_timeouts"][:_TIMEOUTS_SHOWN]:
        lines.append(f"the program gives up on {one['host']} after {one['seconds']:g} s")
    if not status["hosts"]:
        lines.append("no call reached the proxy; the program may ignore HTTP_PROXY, or NO_PROXY may exempt its API")
    if opened := proxy.parts.journal.opened:
        lines.append(f"writes that are unknown or whose reply was missed: {opened}; see `outrigger journal`")
    if left := jobs_left(proxy):
        lines.append(f"left in the outbox: {left}; see `outrigger outbox`")
    return lines
