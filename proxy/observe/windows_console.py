"""Writes to a Windows console, which takes plain bytes for its code page, and shows colours only when asked to."""

import sys
from collections.abc import Callable

import pywintypes
import win32console

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_ESCAPE_SEQUENCES = 4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING


def utf8_writer(descriptor: int) -> Callable[[memoryview], int]:
    return open(descriptor, "wb", buffering=0, closefd=False).write


def allow_colour(descriptor: int) -> bool:
    try:
        console = win32console.PyConsoleScreenBufferType(msvcrt.get_osfhandle(descriptor))
        console.SetConsoleMode(console.GetConsoleMode() | _ESCAPE_SEQUENCES)
    except pywintypes.error:
        return False
    return True
