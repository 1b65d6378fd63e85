"""Runs the proxy within a service."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import structlog

from proxy.app import loop
from proxy.app.proxy import Proxy
from proxy.config.load import load
from proxy.config.models import Log
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.log import LogWriter
from proxy.observe.logfile import LogFile
from proxy.service import variables
from proxy.service.identity import Service

log = structlog.get_logger()

Running = Callable[[Callable[[], object], Callable[[], object]], None]

_CLOSE_SECONDS = 10  # after the drain


def serve(service: Service, running: Running, stopping: Callable[[float], None]) -> None:
    """Once it serves, `running` gets two functions for any thread to call, which do what SIGTERM and SIGHUP do.

    When it begins to stop, `stopping` gets the seconds that this may take.
    """
    with closing(LogFile(service.log)) as file:
        loop.run(_serve(service, file, running, stopping))


async def _serve(service: Service, file: LogFile, running: Running, stopping: Callable[[float], None]) -> None:
    stop = asyncio.Event()
    soon = asyncio.get_running_loop().call_soon_threadsafe
    with closing(LogWriter(file, Log())) as writer, _failure_logged():
        config = _config_of(service)
        writer.configure(config.server.log)
        async with Proxy(config, writer) as proxy:
            running(lambda: soon(stop.set), lambda: soon(proxy.hang_up))
            await stop.wait()
            stopping(proxy.parts.router.config.server.drain + _CLOSE_SECONDS)


def _config_of(service: Service) -> Config:
    os.environ.update(variables.load(service.variables))
    config = load(service.file)
    if config.server.state_dir != service.state:
        raise StartError(f"server.state_dir is no longer {service.state}; run `outrigger service install` again")
    return config


@contextmanager
def _failure_logged() -> Iterator[None]:
    """A service has no standard error."""
    try:
        yield
    except StartError as error:
        log.error("start_failed", problems=str(error).splitlines())
        raise
    except Exception:
        log.exception("internal_error")
        raise
