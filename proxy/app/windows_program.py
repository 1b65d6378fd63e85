"""Starts a program on Windows: found as cmd.exe finds it, and in a job object, so that orphans can be ended."""

import errno
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pywintypes
import win32api
import win32con
import win32job

from proxy.app import batch_file

assert sys.platform == "win32"

_BATCH = (".bat", ".cmd")
_BINARY = (".com", ".exe")


class JobObject:
    def __init__(self) -> None:
        self._handle = win32job.CreateJobObject(None, "")
        limits = win32job.QueryInformationJobObject(self._handle, win32job.JobObjectExtendedLimitInformation)
        # Otherwise a program that asks to start one outside its job would be refused.
        limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK
        win32job.SetInformationJobObject(self._handle, win32job.JobObjectExtendedLimitInformation, limits)

    def start(self, command: list[str], environment: dict[str, str], **streams: Any) -> subprocess.Popen[bytes]:
        # Names have no case here, and .NET Framework throws on two that differ in nothing else.
        environment = {name.upper(): value for name, value in environment.items()}
        program = _find(command[0], environment)
        line = subprocess.list2cmdline([program, *command[1:]])
        if program.suffix.lower() in _BATCH:
            shell = Path(win32api.GetSystemDirectory(), "cmd.exe")
            try:
                line = batch_file.batch_line(str(shell), str(program), command[1:])
            except ValueError as error:
                raise OSError(errno.EINVAL, str(error)) from None
            environment |= batch_file.VARIABLES
        # Suspended, so that it starts no child before it is in the job.
        process = subprocess.Popen(
            line, env=environment, close_fds=False, creationflags=win32con.CREATE_SUSPENDED, **streams
        )
        with suppress(pywintypes.error):  # a job around this process may forbid another
            rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
            win32job.AssignProcessToJobObject(self._handle, win32api.OpenProcess(rights, False, process.pid))
        psutil.Process(process.pid).resume()
        return process

    def end(self, status: int) -> None:
        win32job.TerminateJobObject(self._handle, status)


def _find(name: str, environment: dict[str, str]) -> Path:
    """Unlike `shutil.which`, it passes over a script that Windows cannot start by itself, such as job.js."""
    endings = [one for one in environment.get("PATHEXT", "").lower().split(";") if one in _BINARY + _BATCH]
    names = [name + ending for ending in [""] * bool(Path(name).suffix) + (endings or [*_BINARY, *_BATCH])]
    folders = ["."]
    if not any(mark in name for mark in "\\/:"):
        folders = [] if "NODEFAULTCURRENTDIRECTORYINEXEPATH" in environment else folders
        folders += [folder.strip('"') for folder in environment.get("PATH", "").split(";") if folder]
    for path in (Path(folder, one) for folder in folders for one in names):
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a folder that may not be read)
            return Path(win32api.GetFullPathName(str(path)))  # as Windows reads it: `job.cmd.` is a batch file
    raise FileNotFoundError(errno.ENOENT, "it is not in this folder or on PATH, with any ending in PATHEXT")
