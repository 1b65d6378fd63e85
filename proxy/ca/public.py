"""What clients need in order to trust the CA. It holds no key, so it can be shared."""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TRUSTSTORE_PASSWORD = "changeit"  # Java's customary one


class Public:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca = folder / "ca.pem"
        self.bundle = folder / "bundle.pem"  # with the system's roots
        self.truststore = folder / "truststore.p12"  # the same, for Java
        self.files = [self.ca, self.bundle, self.truststore]


@contextmanager
def draft_of(folder: Path, content: bytes, mode: int = 0o600) -> Iterator[Path]:
    """A temporary file with this content, to be renamed into place. If it is not, it is deleted."""
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            if sys.platform == "win32" and not mode & 0o044:
                from proxy import acl

                if acl.is_open(Path(name)):  # as in a folder that clients read
                    acl.replace(Path(name), acl.owner_and_administrators(), inherits=False)
            file.write(content)
        Path(name).chmod(mode)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def write_once(path: Path, content: bytes) -> None:
    """For a key: private, whole and on the disk. If another process was first, its file stays."""
    with draft_of(path.parent, content) as draft, suppress(FileExistsError):
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        path.hardlink_to(draft)  # unlike a rename, a link never replaces a file
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def publish(path: Path, content: bytes, mode: int = 0o644) -> None:
    """A reader finds the old file or the new one, never a part."""
    with draft_of(path.parent, content, mode) as draft:
        for _ in range(20 if os.name == "nt" else 0):  # Windows replaces no file while a client reads it
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(0.05)
        draft.replace(path)


def publish_by_hash(folder: Path, content: bytes, name: str, mode: int = 0o644) -> Path:
    """In a subfolder named by the hash of its content, so that runs with different settings can share `folder`."""
    path = folder / hashlib.sha256(content).hexdigest()[:16] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        publish(path, content, mode)
    return path.absolute()
