import ctypes
import subprocess
import sys

import win32security

from tests.support.programs import OUTRIGGER, environment

UNDER_WINE = hasattr(ctypes.windll.ntdll, "wine_get_version")
PATIENCE = 60
CTRL_C, CTRL_BREAK = 0, 1

_PRESS = """
import sys, win32api, win32console
win32console.FreeConsole()
win32console.AttachConsole(int(sys.argv[1]))
win32api.SetConsoleCtrlHandler(lambda event: True, True)
win32console.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)
"""


def outrigger(*words, env=None, **options):
    line = [*OUTRIGGER, *map(str, words)]
    return subprocess.run(
        line, input=b"", capture_output=True, env=environment(**env or {}), timeout=5 * PATIENCE, **options
    )


def in_a_console(*words, **options):
    """Of its own, so that a key reaches nothing else."""
    line = [sys.executable, *map(str, words)]
    return subprocess.Popen(line, env=environment(), creationflags=subprocess.CREATE_NO_WINDOW, **options)


def press(key, process):
    assert in_a_console("-c", _PRESS, process.pid, key).wait(PATIENCE) == 0


def admitted(path):
    found = win32security.GetNamedSecurityInfo(
        str(path), win32security.SE_FILE_OBJECT, win32security.DACL_SECURITY_INFORMATION
    ).GetSecurityDescriptorDacl()
    entries = [found.GetAce(n) for n in range(found.GetAceCount())]
    allowed = win32security.ACCESS_ALLOWED_ACE_TYPE
    return {win32security.ConvertSidToStringSid(sid) for (kind, _), _, sid in entries if kind == allowed}
