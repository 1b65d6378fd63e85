"""Makes the state folder.

Elsewhere each private file has mode 0600. Windows has no modes, and SQLite's side files take their rights from the
folder. So there the folder is private, and the two within it that clients read are not.
"""

import errno
import re
import sys
from contextlib import suppress
from pathlib import Path

_FOR_CLIENTS = ("public", "environment")
_OURS = r"public|environment|running|instances|snapshots|service|cache|\w+\.key|\w+\.db([-.].*)?|\.draft-.*"


def make_state_folder(folder: Path, service: str | None = None) -> None:
    """`service` is the SID of a Windows service that is to use it."""
    if sys.platform == "win32":
        _make_private(folder, service)
    else:
        folder.mkdir(parents=True, exist_ok=True)


def _make_private(folder: Path, service: str | None) -> None:
    from proxy import acl

    allowed = acl.owner_and_administrators() + (acl.full_control(service) if service else "")
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            acl.make_folder(folder, allowed)
    if acl.is_open(folder) or (service and not acl.admits(folder, service)):
        if other := next((path.name for path in folder.iterdir() if not re.fullmatch(_OURS, path.name)), None):
            # A new list would pass on to that file, and lock its users out.
            problem = f"it cannot be made private while it holds {other}; the state needs a folder of its own"
            raise PermissionError(errno.EACCES, problem, str(folder))
        acl.replace(folder, acl.chosen_entries(folder) + allowed, inherits=False)
    for path in (folder / name for name in _FOR_CLIENTS):
        path.mkdir(exist_ok=True)
        if not acl.is_open(path):
            acl.replace(path, allowed + acl.READ_BY_ALL, inherits=True)
