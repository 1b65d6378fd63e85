"""outrigger exec"""

import asyncio
import os
import sys
from argparse import Namespace
from math import inf
from typing import NamedTuple

from proxy.addresses import ANY_PORT
from proxy.app import loop
from proxy.app.bypass import Watcher
from proxy.app.parts import World
from proxy.app.program import run_program
from proxy.app.proxy import Proxy
from proxy.ca.loader import Certificates
from proxy.cli.behind_a_proxy import client_in, own_log, program_environment
from proxy.cli.chaining import chained
from proxy.cli.draining import deliver_the_rest
from proxy.cli.options import program_of, seconds_of
from proxy.cli.summary import summary
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.log import LogWriter
from proxy.writes.journal import outcomes
from proxy.writes.journal.access import opened
from proxy.writes.journal.commands import entries
from proxy.writes.under_way import OwnRun


class _Options(NamedTuple):
    program: list[str]
    client: str | None
    timeout: float
    drain: float
    check: bool


def main(arguments: Namespace) -> int:
    program = program_of(arguments, "exec")
    timeout = seconds_of("--timeout", arguments.timeout or 0) or inf
    drain = seconds_of("--drain", arguments.drain)
    config = chained(load(arguments.config, listen=ANY_PORT, admin=ANY_PORT), os.environ)
    options = _Options(
        program, client_in(config, arguments.client), timeout=timeout, drain=drain, check=arguments.check
    )

    async def run() -> tuple[int, list[str]]:
        with own_log(config, arguments.log) as writer:
            return await _run(config, options, writer)

    status, lines = loop.run(run())
    for line in lines:  # once the log is closed, so that they come last
        print(f"outrigger: {line}", file=sys.stderr)
    return status


async def _run(config: Config, options: _Options, writer: LogWriter) -> tuple[int, list[str]]:
    """Returns the exit status and the summary."""
    certificates = Certificates(config.server)
    if config.intercepts:  # the program's environment needs it in this process, so no other has to make it
        await certificates.authority()
    async with Proxy(config, writer, log_follows_file=False, world=World(certificates=certificates)) as proxy:
        own = OwnRun()
        proxy.parts.writes.under_way.own_run = own
        environment = await asyncio.to_thread(program_environment, config, proxy, options.program[0], options.client)
        stopped = asyncio.Event()
        watcher = Watcher([proxy.address, proxy.admin_address, *proxy.reverse_addresses])
        watching = asyncio.create_task(watcher.watch())
        status = await run_program(options.program, environment, options.timeout, stopped.set)
        watching.cancel()
        if not stopped.is_set():
            await deliver_the_rest(proxy, options.drain)
        loop.on_signal("SIGINT", proxy.hurry)
    left, counts = _what_became_of(own, config)
    bypasses = await watcher.bypasses(proxy.parts.router.config)
    lines = summary(proxy, bypasses, counts, open_writes=sum(not is_a_job for is_a_job in left))
    if status or not (options.check and left):
        return status, lines
    return 1, [*lines, f"--check: this run's writes that are still open or undelivered: {len(left)}"]


def _what_became_of(own: OwnRun, config: Config) -> tuple[list[bool], dict[str, int] | None]:
    """For each write that is still open, whether it is a job. And the count of references by outcome."""
    try:
        if own != OwnRun():
            with opened(config.server, SYSTEM_CLOCK.epoch()) as journal:
                found = [entries(journal, "id = ?", entry_id) for entry_id in own.unfinished]
                counts = outcomes.of_entries(journal.connection, own.referenced, own.duplicates, most=0).counts
            # A write with no entry, which the journal failed to store, counts as open too.
            return [any(one.job for one in row) for row in found if not any(one.closed_at for one in row)], counts
    except StartError as error:
        print(f"outrigger: {error}", file=sys.stderr)
    return [False] * len(own.unfinished), None
