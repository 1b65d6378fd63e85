"""The event loop, and the signals that reach it."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def run(main: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        from proxy.app.windows_loop import WindowsLoop as new_event_loop
    else:
        try:
            from uvloop import new_event_loop
        except ImportError:
            from asyncio import new_event_loop  # type: ignore[assignment]

    gc.freeze()  # what is loaded by now stays for good, so collections need not walk it
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


def on_signal(name: str, handle: Callable[[], object]) -> None:
    """Does nothing for a signal that this platform lacks. On Windows, which sends no SIGTERM, Ctrl-Break is that."""
    if sys.platform == "win32" and name == "SIGTERM":
        name = "SIGBREAK"
    if (number := getattr(signal, name, None)) is not None:
        loop = asyncio.get_running_loop()
        try:
            loop.add_signal_handler(number, handle)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(handle))
