"""Other programs' PEM bundles."""

import binascii
import os
import re
import shutil
import stat
from contextlib import suppress
from itertools import count
from pathlib import Path

from proxy.ca.public import draft_of
from proxy.failure import StartError

_BOM = b"\xef\xbb\xbf"
_CERTIFICATE = re.compile(rb"^-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----", re.M)
_ENDING = re.compile(rb"[A-Z0-9 ]+-----(?:\s|#[^\n]*+)*+")
_NOT_PEM = (
    "it is not a PEM bundle, or does not end with a whole certificate. For a Java store, use "
    "`outrigger ca | keytool -importcert -noprompt -alias outrigger -storepass PASSWORD -keystore FILE`"
)


def certificates_in(bundle: bytes) -> list[bytes]:
    """As DER, which is the same however the lines are wrapped."""
    found = []
    for text in _CERTIFICATE.findall(bundle.removeprefix(_BOM)):
        with suppress(binascii.Error):
            found.append(binascii.a2b_base64(text))
    return found


def add_to_bundle(named: Path, ca: bytes) -> Path | None:
    """Returns the copy of the old bundle, or None if that has the CA already. A failure changes nothing."""
    try:
        path = Path(os.path.realpath(named))  # a link stays a link
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise ValueError("it is not a regular file; name the client's PEM bundle")
        old = path.read_bytes()
        if old.strip() and not _is_bundle(old):
            raise ValueError(_NOT_PEM)
        if certificates_in(ca)[0] in certificates_in(old):
            return None
        # A rename would replace a read-only file too.
        if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
            raise ValueError("it is read-only; make it writable, or run this as its owner")
        added = ca if old.endswith(b"\n") or not old else b"\n" + ca
        return _replace(path, old, old + (added.replace(b"\n", b"\r\n") if b"\r\n" in old else added))
    except FileNotFoundError:
        problem = "there is no such file; name the client's PEM bundle"
    except OSError as error:
        problem = f"{error.strerror}; run this as its owner, with room and the right to replace files in its folder"
    except ValueError as error:
        problem = str(error)
    raise StartError(f"{named} is unchanged: {problem}")


def _is_bundle(content: bytes) -> bool:
    """Source code or an archive may hold certificates too, and an added one would break it."""
    ending = content.rpartition(b"\n-----END ")[2]
    return b"\0" not in content and b"CERTIFICATE-----" in content and bool(_ENDING.fullmatch(ending))


def _replace(path: Path, old: bytes, new: bytes) -> Path:
    names = (path.with_name(f"{path.name}.before-outrigger{f'-{n}' if n > 1 else ''}") for n in count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    with draft_of(path.parent, old) as old_draft, draft_of(path.parent, new) as new_draft:
        for draft in (old_draft, new_draft):
            _make_like(path, draft)
        os.utime(new_draft)
        old_draft.replace(copy)
        try:
            new_draft.replace(path)
        except OSError:  # as for a file that is mounted on its own
            copy.unlink()
            raise
    return copy


def _make_like(original: Path, draft: Path) -> None:
    with draft.open("ab") as file:
        os.fsync(file.fileno())
    theirs = original.stat()
    ours = draft.stat()
    if (theirs.st_uid, theirs.st_gid) != (ours.st_uid, ours.st_gid):
        shutil.chown(draft, theirs.st_uid, theirs.st_gid)
    shutil.copystat(original, draft)
