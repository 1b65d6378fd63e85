"""Delivering jobs with no program left to serve, as `exec` and `outbox drain` do."""

import asyncio
import os
import sys
from collections import Counter
from contextlib import closing
from math import inf
from pathlib import Path

from proxy.addresses import ANY_PORT
from proxy.admin.outbox_status import counts_of
from proxy.app import loop
from proxy.app.proxy import Proxy
from proxy.cli.chaining import chained
from proxy.config.load import load
from proxy.config.models import Log
from proxy.config.values import format_duration
from proxy.observe.log import LogWriter

_SAY_AFTER = 2.0


async def deliver_the_rest(proxy: Proxy, seconds: float, patience: float = inf) -> None:
    """SIGINT and SIGTERM end it."""
    delivering = asyncio.create_task(proxy.deliver_the_rest(seconds, patience))
    for name in ("SIGINT", "SIGTERM"):
        loop.on_signal(name, delivering.cancel)
    if (await asyncio.wait([delivering], timeout=_SAY_AFTER))[1]:
        what = f"the outbox ({left})" if (left := jobs_left(proxy)) else "lookups and operations"
        limit = "" if seconds == inf else f", for up to {format_duration(seconds)}"
        print(f"outrigger: waiting for {what}{limit}; Ctrl-C loses nothing", file=sys.stderr)
        await asyncio.wait([delivering])
    if not delivering.cancelled():
        delivering.result()


def drain(file: Path | None, seconds: float, patience: float) -> None:
    async def run() -> None:
        with closing(LogWriter(sys.stderr.fileno(), Log("warning", "console"))) as writer:
            async with Proxy(config, writer, log_follows_file=False) as proxy:
                await deliver_the_rest(proxy, seconds, patience)

    config = chained(load(file, listen=ANY_PORT, admin=ANY_PORT, reverse=()), os.environ)
    loop.run(run())


def jobs_left(proxy: Proxy) -> str:
    states: Counter[str] = Counter()
    outbox = proxy.parts.writes.outbox
    for (_, state), count in counts_of(outbox).items():
        states[state] += count
    states["of another file"] = sum(outbox.survey.unled.values())
    return ", ".join(f"{count} {state}" for state, count in states.items() if count)
