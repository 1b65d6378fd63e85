"""outrigger run"""

import asyncio
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing

from proxy.addresses import listen_address
from proxy.app import loop
from proxy.app.proxy import Proxy
from proxy.app.readiness import notify
from proxy.cli.options import seconds_of
from proxy.config.load import load
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.log import LogWriter

_USUAL_GRACE = 600.0


def main(arguments: Namespace) -> int:
    overrides = {}
    for name in ("listen", "admin"):
        try:
            if given := getattr(arguments, name):
                overrides[name] = listen_address(given)
        except ValueError as error:
            raise StartError(f"--{name}: {error}") from None
    if arguments.grace is not None and not arguments.replace:
        raise StartError("--grace is the time for the proxy that is replaced, so it needs --replace")
    grace = seconds_of("--grace", arguments.grace or _USUAL_GRACE) if arguments.replace else None
    report_ready = None
    if sys.platform == "win32":
        if arguments.replace or arguments.detach:
            raise StartError("Windows has no --replace or --detach; restart the service, as docs/windows.md describes")
    elif arguments.detach:
        from proxy.app.background import detach

        report_ready = detach()
    loop.run(_serve(load(arguments.config, earlier=None, **overrides), grace, report_ready))
    return 0


async def _serve(config: Config, grace: float | None, report_ready: Callable[[], None] | None) -> None:
    """With a `grace`, it replaces the proxy that runs, which gets that long to finish its calls."""
    with closing(LogWriter(sys.stdout.fileno(), config.server.log)) as writer:
        proxy = Proxy(config, writer)
        stop = asyncio.Event()
        loop.on_signal("SIGTERM", stop.set)
        loop.on_signal("SIGINT", lambda: proxy.hurry() if stop.is_set() else stop.set())
        loop.on_signal("SIGHUP", proxy.hang_up)
        if sys.platform == "win32":
            async with proxy:
                await stop.wait()
        else:
            from proxy.app.succession import Succession

            with closing(Succession(proxy, stop)) as succession:
                loop.on_signal("SIGUSR1", lambda: succession.stop_softly(_USUAL_GRACE))
                if grace is not None:
                    await succession.find_predecessor()
                async with proxy:
                    succession.listen()
                    # This comes before the predecessor can exit, which systemd would take for the end of the service.
                    is_unknown_to_systemd = grace is not None or report_ready is not None
                    notify(f"MAINPID={os.getpid()}\nREADY=1" if is_unknown_to_systemd else "READY=1")
                    if grace is not None:
                        await succession.confirm(grace)
                    if report_ready is not None:
                        report_ready()
                    await stop.wait()
                    if not succession.is_replaced:  # or else the service goes on, in the new process
                        notify("STOPPING=1")
