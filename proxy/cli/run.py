"""outrigger run"""

import asyncio
import sys
from argparse import Namespace
from contextlib import closing

from proxy.addresses import listen_address
from proxy.app import loop
from proxy.app.proxy import Proxy
from proxy.app.readiness import notify
from proxy.config.load import load
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.log import LogWriter


def main(arguments: Namespace) -> int:
    overrides = {}
    for name in ("listen", "admin"):
        try:
            if given := getattr(arguments, name):
                overrides[name] = listen_address(given)
        except ValueError as error:
            raise StartError(f"--{name}: {error}") from None
    loop.run(_serve(load(arguments.config, earlier=None, **overrides)))
    return 0


async def _serve(config: Config) -> None:
    with closing(LogWriter(sys.stdout.fileno(), config.server.log)) as writer:
        proxy, stop = Proxy(config, writer), asyncio.Event()
        loop.on_signal("SIGTERM", stop.set)
        loop.on_signal("SIGINT", lambda: proxy.hurry() if stop.is_set() else stop.set())
        loop.on_signal("SIGHUP", proxy.hang_up)
        async with proxy:
            notify("READY=1")
            await stop.wait()
            notify("STOPPING=1")
