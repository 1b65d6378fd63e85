"""Run by root, apt downloads as the user `_apt`, who cannot enter root's home, where the state folder usually is."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path


def readable_by_apt(bundle: Path, *, may_copy: bool) -> Path | None:
    """The bundle, or a copy that lasts as long as this process.

    None if apt can read neither. It should then keep its own CAs, or its tunnelled calls would fail too.
    """
    is_root = sys.platform == "linux" and os.geteuid() == 0
    if not is_root or _is_open_to_all(bundle):
        return bundle
    if not may_copy:
        return None
    folder = Path(tempfile.mkdtemp(prefix="outrigger-apt-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    folder.chmod(0o755)
    copy = Path(shutil.copyfile(bundle, folder / bundle.name))
    copy.chmod(0o644)
    return copy if _is_open_to_all(copy) else None


def _is_open_to_all(file: Path) -> bool:
    folders = file.resolve().parents
    return bool(file.stat().st_mode & stat.S_IROTH) and all(one.stat().st_mode & stat.S_IXOTH for one in folders)
