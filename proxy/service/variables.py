"""The variables that a service's file names. A service has no shell, and any user can read its part of the registry."""

import json
from pathlib import Path

import pywintypes
import win32crypt

from proxy.ca.public import draft_of
from proxy.failure import StartError

_FORMAT = b"Outrigger variables, format 1\n"
# CRYPTPROTECT_LOCAL_MACHINE: a copy is useless on another machine. On this one, the folder keeps other users out.
_FOR_THIS_MACHINE = 4


def save(path: Path, values: dict[str, str]) -> None:
    sealed = win32crypt.CryptProtectData(json.dumps(values).encode(), None, None, None, None, _FOR_THIS_MACHINE)
    with draft_of(path.parent, _FORMAT + sealed) as draft:
        draft.replace(path)


def load(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(win32crypt.CryptUnprotectData(path.read_bytes().removeprefix(_FORMAT))[1]))
    except (OSError, pywintypes.error) as error:
        raise StartError(f"cannot read {path} ({error.strerror}); run `outrigger service install` again") from None
