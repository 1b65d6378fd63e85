"""Serves one of the demo's APIs."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from proxy.addresses import Address


@asynccontextmanager
async def serving(
    handle: Callable[[web.BaseRequest], Awaitable[web.Response]], address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[Address]:
    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address, ssl_context=tls).start()
        yield Address(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()
