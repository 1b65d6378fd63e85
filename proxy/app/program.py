"""Runs a program as its own shell would: its output, its signals and its exit status pass through."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import IO, Any

import psutil

from proxy.app.loop import on_signal
from proxy.net.descriptors import DESCRIPTORS

TIMED_OUT = 124  # as timeout(1) says it
_TERM_TO_KILL = 5.0
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_ASK_TO_END = (*_FROM_THE_KEYBOARD, "SIGTERM")
_PASSED_ON = (*_ASK_TO_END, "SIGHUP", "SIGUSR1", "SIGUSR2")


def _has_terminal() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty") as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _is_ignored(name: str) -> bool:
    return hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_IGN


async def run_program(
    command: list[str],
    environment: dict[str, str],
    timeout: float,
    on_stop: Callable[[], object],
    output: IO[bytes] | None = None,
) -> int:
    """`on_stop` is called for a signal that asks it to end. With an `output` file, the program gets no input."""
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} if output else {}
    # A process group of its own finds all the program's children, but would keep it from reading a terminal.
    own_group = not _has_terminal()
    process: subprocess.Popen[bytes] | None = None

    def pass_on(name: str) -> None:
        if name in _ASK_TO_END:
            on_stop()
        if sys.platform == "win32":  # the console tells each of its programs
            return
        if process is None or process.returncode is not None:  # its ID may be another's by now
            return
        with suppress(OSError):
            if own_group and name in _ASK_TO_END:
                os.killpg(process.pid, getattr(signal, name))
            elif name not in _FROM_THE_KEYBOARD:  # those have reached it from the terminal
                process.send_signal(getattr(signal, name))

    # The handlers come first, or a signal just after the program's start would end the proxy and leave the program.
    # A signal that is ignored, as under nohup, gets its handler afterwards, so that the program ignores it too.
    ignored = [name for name in _PASSED_ON if _is_ignored(name)]
    for name in _PASSED_ON:
        if name not in ignored:
            on_signal(name, partial(pass_on, name))
    try:
        if sys.platform == "win32":
            from proxy.app.windows_program import JobObject

            process = (job := JobObject()).start(command, environment, **streams)
        else:
            with DESCRIPTORS.original_limit():
                process = subprocess.Popen(
                    command, env=environment, close_fds=False, process_group=0 if own_group else None, **streams
                )
    except OSError as error:
        print(f"outrigger: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126

    for name in ignored:
        on_signal(name, partial(pass_on, name))

    async def end() -> None:
        await asyncio.to_thread(_end_family, process.pid, own_group)
        if sys.platform == "win32":
            job.end(TIMED_OUT)

    try:
        status = await asyncio.wait_for(asyncio.to_thread(process.wait), None if timeout == inf else timeout)
    except TimeoutError:
        print(f"outrigger: --timeout ran out, so {command[0]} is ended", file=sys.stderr)
        await end()
        return TIMED_OUT
    except asyncio.CancelledError:
        await end()
        raise
    if sys.platform == "win32":  # a crash has a status such as 0xC0000005, which `sys.exit` takes only with a sign
        return status - (1 << 32) if status >> 31 else status
    return status if status >= 0 else 128 - status


def _end_family(pid: int, own_group: bool) -> None:
    family: set[psutil.Process] = set()
    for end in (psutil.Process.terminate, psutil.Process.kill):
        with suppress(psutil.Error):
            family |= {psutil.Process(pid), *psutil.Process(pid).children(recursive=True)}
        for process in psutil.process_iter() if own_group else ():  # also those whose parent is gone
            with suppress(OSError):
                if sys.platform != "win32" and os.getpgid(process.pid) == pid:
                    family.add(process)
        for process in family:
            with suppress(psutil.Error):
                end(process)
        deadline = time.monotonic() + _TERM_TO_KILL
        while any(map(_runs, family)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
