"""Serves the demo's API until it is stopped, for the compose file."""

import argparse
import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from proxy.addresses import listen_address
from proxy.app import loop
from proxy.ca.authority import Authority
from proxy.ca.public import publish
from proxy.demo.api import FlakyApi
from proxy.demo.server import serving


async def serve(arguments: argparse.Namespace) -> None:
    api = FlakyApi()
    stop = asyncio.Event()
    for name in ("SIGTERM", "SIGINT"):
        loop.on_signal(name, stop.set)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority = Authority(folder)
        publish(arguments.ca_file, authority.pem)
        await stack.enter_async_context(serving(api.handle, arguments.https, authority.issue(arguments.name)))
        await stack.enter_async_context(serving(api.handle, arguments.http))
        await stop.wait()


parser = argparse.ArgumentParser("python -m proxy.demo", description=__doc__)
parser.add_argument("--http", type=listen_address, required=True, metavar="ADDRESS")
parser.add_argument("--https", type=listen_address, required=True, metavar="ADDRESS")
parser.add_argument("--name", required=True, help="the host name in the API's certificate")
parser.add_argument("--ca-file", type=Path, required=True, help="where to put the CA behind that certificate")
loop.run(serve(parser.parse_args()))
