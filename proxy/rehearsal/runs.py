"""Runs the program once, behind a proxy of its own that has an empty journal."""

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from proxy.app.parts import World
from proxy.app.program import TIMED_OUT, run_program
from proxy.app.proxy import Proxy
from proxy.ca.loader import Certificates
from proxy.clock import SYSTEM_CLOCK
from proxy.config.models import Server
from proxy.config.rules import Config, Host
from proxy.failure import StartError
from proxy.observe.console import plain
from proxy.observe.log import LogWriter
from proxy.rehearsal.observer import RunObserver, Setup
from proxy.rehearsal.record import Run, Strike
from proxy.writes.entry import Entry
from proxy.writes.journal.access import opened
from proxy.writes.journal.commands import all_entries
from proxy.writes.states import ACTIVE

_TURNED_OFF: dict[str, Any] = {"redis": None, "database": None, "outbox_key": None, "notify": (), "tracing": None}
_LAST_BYTES = 4096
_LAST_LINES = 10
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # some programs colour their output even in a file


class Program(NamedTuple):
    command: list[str]
    before: str | None  # a shell command
    timeout: float
    drain: float
    environment: Callable[[Config, Proxy], dict[str, str]]


class Runner:
    def __init__(
        self, file: Config, program: Program, setup: Setup, writer: LogWriter, on_stop: Callable[[], object]
    ) -> None:
        """`on_stop` is called for a signal that arrives while the program runs."""
        self._file = file
        self._intercepting = _intercepting(file)
        self._program = program
        self._setup = setup
        self._writer = writer
        self._on_stop = on_stop
        self._certificates = Certificates(file.server)  # the real CA, which the program may have been told to trust

    async def run(self, strike: Strike | None = None, *, times: int = 1) -> Run:
        other_host: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        def on_other_host(host: str) -> None:
            if not other_host.done():
                other_host.set_result(host)

        observer = RunObserver(self._file, self._setup, strike, on_other_host)
        await self._reset()
        with tempfile.TemporaryDirectory(prefix="outrigger-rehearsal-") as folder:
            server = replace(self._file.server, state_dir=Path(folder), **_TURNED_OFF)
            for _ in range(times):
                running = asyncio.create_task(self._run_behind_a_proxy(observer, server))
                other_host.add_done_callback(running.cancel)
                try:
                    await running
                except asyncio.CancelledError:
                    if not other_host.done():
                        raise
                if other_host.done():
                    raise StartError(_no_test_host(other_host.result()))
            for entry in _shown_to_a_person(server):
                if write := observer.try_with(entry.correlation_id, entry.method, entry.path, entry.body_sha256):
                    observer.run.listed.append(write)
        return observer.run

    async def _reset(self) -> None:
        if self._program.before is None:
            return
        shell = [os.environ.get("COMSPEC", "cmd.exe"), "/c"] if sys.platform == "win32" else ["/bin/sh", "-c"]
        status, output = await self._start([*shell, self._program.before], dict(os.environ))
        if status:
            raise StartError(f"--before exits with {status}, so there is no verdict.{output}")

    async def _run_behind_a_proxy(self, observer: RunObserver, server: Server) -> None:
        run = observer.run
        await self._certificates.authority()  # the program's environment needs it in this process anyway
        # After a stall the proxy holds resends back, so a busy machine could pass a file that protects nothing.
        world = World(
            certificates=self._certificates, store_of_tokens=self._file, observer=observer, notices_stalls=False
        )
        # With no path, an edit of the file during the rehearsal is not loaded.
        config = replace(self._intercepting, server=server, path=None)
        async with Proxy(config, self._writer, log_follows_file=False, world=world) as proxy:
            try:
                environment = await asyncio.to_thread(self._program.environment, self._intercepting, proxy)
                began = SYSTEM_CLOCK.now()
                run.exit, run.output = await self._start(self._program.command, environment)
                run.has_timed_out = run.exit == TIMED_OUT and SYSTEM_CLOCK.now() >= began + self._program.timeout
                await proxy.deliver_the_rest(self._program.drain)
            except asyncio.CancelledError:
                proxy.hurry()
                raise
        series = proxy.parts.metrics.series.values()
        run.rejected_ca |= any(one.errors["client_rejected_ca"] for one in series)
        run.opaque_tunnels += sum(one.tunnels for one in series)

    async def _start(self, command: list[str], environment: dict[str, str]) -> tuple[int, str]:
        with tempfile.TemporaryFile() as output:
            status = await run_program(command, environment, self._program.timeout, self._on_stop, output)
            return status, _last_lines(output)


def _intercepting(file: Config) -> Config:
    """A tunnel would hide its calls from the count."""

    def intercepted(host: Host) -> Host:
        return replace(host, rule=replace(host.rule, policy=replace(host.rule.policy, https="intercept")))

    hosts = {key: intercepted(host) for key, host in file.hosts.items()}
    return replace(file, unlisted=intercepted(file.unlisted), hosts=hosts)


def _shown_to_a_person(server: Server) -> list[Entry]:
    with opened(server, SYSTEM_CLOCK.epoch()) as journal:
        return [one for one in all_entries(journal) if one.needs_a_person or (one.job and one.state in ACTIVE)]


def _no_test_host(host: str) -> str:
    return (
        f"The program called {host}, which --test-host does not name. Nothing went there, and there is no verdict.\n"
        f"If that is a test server, add --test-host {host}. If not, give the host an `upstream` that is one."
    )


def _last_lines(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
    lines = _COLOUR.sub("", output.read().decode(errors="replace")).splitlines()[-_LAST_LINES:]
    return " Its last lines:" + "".join(f"\n  {plain(line.rstrip())}" for line in lines) if lines else ""
