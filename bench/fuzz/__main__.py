"""python -m bench.fuzz [SECONDS [TARGET...]]: coverage-guided fuzzing of what the proxy parses itself."""

import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from bench.fuzz import bodies, configuration, heads
    from bench.fuzz.inputs import Refused
    from tests.support.properties import proxy_without_sockets


def requests(data):
    runner.run(check([piece for piece in data.split(b"|") if piece]))


SEEDS = {
    requests: b"PUT /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r|\nx\r\n0\r\n\r\nPOST / HTTP/1.1\nContent-Length: 1\n\nx",
    **heads.SEEDS,
    **bodies.SEEDS,
    **configuration.SEEDS,
}
BY_NAME = {target.__name__: target for target in SEEDS}
TARGETS = [BY_NAME[name] for name in sys.argv[2:] or BY_NAME]


def try_one(data):
    """Its first byte picks the target."""
    if data:
        with suppress(Refused):
            TARGETS[data[0] % len(TARGETS)](data[1:])


with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
    (corpus := Path(folder, "corpus")).mkdir()
    for number, target in enumerate(TARGETS):
        (corpus / str(number)).write_bytes(bytes([number]) + SEEDS[target])
    stack = AsyncExitStack()
    check = runner.run(stack.enter_async_context(proxy_without_sockets(folder)))
    options = [
        f"-max_total_time={(sys.argv[1:] or [300])[0]}",
        "-timeout=5",
        f"-artifact_prefix={tempfile.gettempdir()}/",
    ]
    atheris.Setup([sys.argv[0], *options, str(corpus)], try_one)
    atheris.Fuzz()
