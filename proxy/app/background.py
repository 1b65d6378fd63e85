"""`run --detach`: the command returns once the proxy serves, as systemd's `ExecReload` has to."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

assert sys.platform != "win32"


def detach() -> Callable[[], None]:
    """Before any thread starts. Returns only in the background, with what to call once the proxy serves.

    The second fork makes the proxy a child of the service manager at once, which only then is sure to see it exit.
    """
    readable, writable = os.pipe()
    if child := os.fork():
        os.close(writable)
        os.waitpid(child, 0)
        sys.exit(0 if os.read(readable, 1) else 2)  # the proxy has said itself why it did not start
    os.close(readable)
    os.setsid()
    if os.fork():
        os._exit(0)

    def report_ready() -> None:
        with suppress(BrokenPipeError):
            os.write(writable, b"1")
        os.close(writable)

    return report_ready
