"""outrigger demo"""

import asyncio
import os
import tempfile
import textwrap
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from proxy.addresses import ANY_PORT
from proxy.app import loop
from proxy.app.proxy import Proxy
from proxy.config.load import compile_config
from proxy.demo import api, client, erp, export
from proxy.observe.log import LogWriter

_CALLS = 200
_ORDERS, _ORDERS_A_SECOND, _OUTAGE = 100, 30, 1.5
_WAYS = ("Directly", "Through Outrigger")

Column = dict[str, str]
Story = Callable[[Proxy | None, Callable[[int], Callable[[], None]]], Awaitable[Column]]


def main(arguments: Namespace) -> int:
    console = Console(highlight=False)
    console.print(
        f"A client with no retries makes {_CALLS} calls from {client.THREADS} threads:\nreads, and orders with an "
        f"idempotency key.\nThe local API allows {api.LIMIT} calls a second, and fails one attempt in "
        f"{api.FAILS_ONE_IN}.\nThe proxy runs on its defaults, with no file.\n"
    )
    _tell(console, _flaky_api, "")
    console.print(
        f"\nAn export with no retries sends {_ORDERS} orders, without keys.\nThe local ERP goes down for {_OUTAGE} s, "
        f"and loses {erp.LOSES:.0%} of its calls and {erp.LOSES:.0%} of its replies.\nThe proxy's file says, for it:\n"
    )
    console.print(textwrap.indent(export.ROUTE, "  "), markup=False, soft_wrap=True)
    _tell(console, _export, f"hosts:\n  {ANY_PORT.host}:\n{textwrap.indent(export.ROUTE, '    ')}")
    console.print("\nNow with your own program: [bold]outrigger exec -c outrigger.yaml -- YOUR COMMAND[/]")
    return 0


def _tell(console: Console, story: Story, file: str) -> None:
    with tempfile.TemporaryDirectory() as state, Progress(console=console, transient=True) as progress:
        columns = loop.run(_compare(story, file, Path(state), progress))
    table = Table("", *_WAYS)
    for column in table.columns[1:]:
        column.justify = "right"
    for label in columns[0]:
        table.add_row(label, *(column[label] for column in columns))
    console.print(table)


async def _compare(story: Story, file: str, state: Path, progress: Progress) -> list[Column]:
    def bar(way: str, total: int) -> Callable[[], None]:
        return partial(progress.advance, progress.add_task(way, total=total))

    config = compile_config(file.encode(), listen=ANY_PORT, admin=ANY_PORT, state_dir=state)
    with Path(os.devnull).open("wb") as nowhere, closing(LogWriter(nowhere.fileno(), config.server.log)) as writer:
        async with Proxy(config, writer) as proxy:
            return [await story(one, partial(bar, way)) for way, one in zip(_WAYS, (None, proxy), strict=True)]


async def _flaky_api(proxy: Proxy | None, bar: Callable[[int], Callable[[], None]]) -> Column:
    server, clock = api.FlakyApi(), asyncio.get_running_loop().time
    async with server.serving(ANY_PORT) as address:
        began, via = clock(), proxy.address if proxy else None
        succeeded = await asyncio.to_thread(client.make_calls, address, via, _CALLS, bar(_CALLS))
        seconds = clock() - began
    return {
        "Calls that succeeded": f"{succeeded} ({succeeded / _CALLS:.0%})",
        "Calls that failed": str(_CALLS - succeeded),
        "429s from the API": str(server.throttled),
        "Faults of the API": str(server.faults),
        "Orders saved twice": str(server.duplicates),
        "Time": f"{seconds:.1f} s",
    }


async def _export(proxy: Proxy | None, bar: Callable[[int], Callable[[], None]]) -> Column:
    server, advance, running = erp.Erp(), bar(_ORDERS), asyncio.get_running_loop()
    outages = []

    def send(number: int) -> int:
        if number == _ORDERS // 3:
            outages.append(asyncio.run_coroutine_threadsafe(server.go_down(_OUTAGE), running))
        advance()
        return export.send_order(address, proxy.address if proxy else None, number)

    async with server.serving(ANY_PORT) as address:
        statuses = await asyncio.to_thread(export.export, send, _ORDERS, _ORDERS_A_SECOND)
        await asyncio.wrap_future(outages[0])
        if proxy is not None:
            await proxy.deliver_the_rest(30)
    return {
        "Orders saved once": str(server.saved_once),
        "Orders saved twice": str(server.saved_twice),
        "Orders lost": str(_ORDERS - len(server.orders)),
        "Errors that the export saw": str(sum(not 200 <= status < 300 for status in statuses)),
    }
