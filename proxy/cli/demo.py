"""outrigger demo"""

import asyncio
import os
import sys
import tempfile
import textwrap
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from proxy.addresses import ANY_PORT
from proxy.app import loop
from proxy.app.proxy import Proxy
from proxy.cli.behind_a_proxy import own_log
from proxy.cli.rehearsal_report import print_results
from proxy.config.load import compile_config
from proxy.config.rules import Config
from proxy.demo import api, client, erp, export
from proxy.demo.server import serving
from proxy.observe.log import LogWriter
from proxy.rehearsal.editing import with_lines
from proxy.rehearsal.observer import Setup
from proxy.rehearsal.record import Fault
from proxy.rehearsal.rehearsal import Findings, Rehearsal
from proxy.rehearsal.runs import Program, Runner
from proxy.rehearsal.suggestions import suggestions_for

_CALLS = 200
_WAYS = ("Directly", "Through Outrigger")
_FAULTS = (Fault.REPLY_LOST, Fault.SLOW, Fault.ERROR_AFTER_SAVE)
_LONGEST_RUN = 60.0


def main(arguments: Namespace) -> int:
    try:
        with tempfile.TemporaryDirectory() as state:
            loop.run(_show(partial(compile_config, listen=ANY_PORT, admin=ANY_PORT, state_dir=Path(state))))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    print("\nNow with your own program: outrigger rehearse --test-host YOUR.TEST.SERVER -- YOUR COMMAND")
    return 0


async def _show(config_of: Callable[[bytes], Config]) -> None:
    with own_log(config_of(b""), os.devnull) as writer:
        await _show_a_flaky_api(config_of(b""), writer)
        await _show_an_export(config_of, writer)


async def _show_a_flaky_api(config: Config, writer: LogWriter) -> None:
    console = Console(highlight=False)
    console.print(
        f"A client with no retries makes {_CALLS} calls from {client.THREADS} threads:\nreads, and orders with an "
        f"idempotency key.\nThe local API allows {api.LIMIT} calls a second, and fails one attempt in "
        f"{api.FAILS_ONE_IN}.\nThe proxy runs on its defaults, with no file.\n"
    )
    columns = []
    with Progress(console=console, transient=True) as progress:
        async with Proxy(config, writer) as proxy:
            for way, via in zip(_WAYS, (None, proxy), strict=True):
                columns.append(await _flaky_api(via, partial(progress.advance, progress.add_task(way, total=_CALLS))))
    table = Table("", *_WAYS)
    for column in table.columns[1:]:
        column.justify = "right"
    for label in columns[0]:
        table.add_row(label, *(column[label] for column in columns))
    console.print(table)


async def _show_an_export(config_of: Callable[[bytes], Config], writer: LogWriter) -> None:
    async with serving(erp.take_order, ANY_PORT) as address:
        command = [sys.executable, "-I", export.__file__, f"http://{address}/orders"]
        print(f"\nAn export sends {export.ORDERS} orders to a local ERP, and tries again what fails. Its rehearsal:\n")
        print_results(findings := await _rehearse(config_of(b""), command, writer))
        file = with_lines(b"", suggestions_for(findings))
        print(f"\nFrom those tries, the rehearsal writes this file:\n\n{textwrap.indent(file, '  ')}\nWith it:\n")
        print_results(await _rehearse(config_of(file.encode()), command, writer))


async def _rehearse(config: Config, command: list[str], writer: LogWriter) -> Findings:
    def environment(_: Config, proxy: Proxy) -> dict[str, str]:
        own = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        return own | {"http_proxy": f"http://{proxy.address}"}

    program = Program(command, before=None, timeout=_LONGEST_RUN, drain=_LONGEST_RUN, environment=environment)
    setup = Setup(test_hosts=[(ANY_PORT.host, None)], patience=_LONGEST_RUN, outage=0)
    task = asyncio.current_task()
    assert task is not None
    runner = Runner(config, program, setup, writer, on_stop=task.cancel)
    rehearsal = Rehearsal(runner, _FAULTS, exemptions=[], say=lambda _: None)
    await rehearsal.go()
    return rehearsal.findings


async def _flaky_api(proxy: Proxy | None, advance: Callable[[], None]) -> dict[str, str]:
    server = api.FlakyApi()
    clock = asyncio.get_running_loop().time
    async with serving(server.handle, ANY_PORT) as address:
        began = clock()
        via = proxy.address if proxy else None
        succeeded = await asyncio.to_thread(client.make_calls, address, via, _CALLS, advance)
        seconds = clock() - began
    return {
        "Calls that succeeded": f"{succeeded} ({succeeded / _CALLS:.0%})",
        "Calls that failed": str(_CALLS - succeeded),
        "429s from the API": str(server.throttled),
        "Faults of the API": str(server.faults),
        "Orders saved twice": str(server.duplicates),
        "Time": f"{seconds:.1f} s",
    }
