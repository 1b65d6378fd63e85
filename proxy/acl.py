"""Who may use a file on Windows. A list is handled as SDDL text, whose names are the same in every language."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pywintypes
import win32api
import win32file
import win32security

# Everyone, Users, Authenticated Users, Interactive, Guests, Anonymous, Domain Users
_CROWDS = ("WD", "BU", "AU", "IU", "BG", "AN", "DU")
_ENTRY = re.compile(r"\((A|D);(\w*);(\w*);;;([\w-]+)\)")
_DACL = win32security.DACL_SECURITY_INFORMATION
_SDDL = win32security.SDDL_REVISION_1

READ_BY_ALL = "(A;OICI;FRFX;;;WD)"


def full_control(*accounts: str) -> str:
    return "".join(f"(A;OICI;FA;;;{account})" for account in accounts)


def owner_and_administrators() -> str:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    user = win32security.GetTokenInformation(token, win32security.TokenUser)[0]
    return full_control(win32security.ConvertSidToStringSid(user), "SY", "BA")


def make_folder(path: Path, entries: str) -> None:
    """It has its list from its first moment, and inherits nothing."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR = _descriptor(entries)
    with _as_os_error(path):
        win32file.CreateDirectory(str(path), attributes)


def replace(path: Path, entries: str, *, inherits: bool) -> None:
    """Windows passes the change on to what is in the folder."""
    how = (
        win32security.UNPROTECTED_DACL_SECURITY_INFORMATION
        if inherits
        else win32security.PROTECTED_DACL_SECURITY_INFORMATION
    )
    allowed = _descriptor(entries).GetSecurityDescriptorDacl()
    with _as_os_error(path):
        win32security.SetNamedSecurityInfo(
            str(path), win32security.SE_FILE_OBJECT, _DACL | how, None, None, allowed, None
        )


def is_open(path: Path) -> bool:
    """Whether it admits a group that any user is in."""
    return admits(path, *_CROWDS)


def admits(path: Path, *accounts: str) -> bool:
    text = _text(path)
    unguarded = "NO_ACCESS_CONTROL" in text or "D:" not in text
    return unguarded or any(kind == "A" and who in accounts for kind, _, _, who in _ENTRY.findall(text))


def chosen_entries(path: Path) -> str:
    """Those that someone gave this very folder, such as a service's, but for the groups that any user is in."""
    return "".join(one[0] for one in _ENTRY.finditer(_text(path)) if "ID" not in one[2] and one[4] not in _CROWDS)


def _text(path: Path) -> str:
    with _as_os_error(path):
        found = win32security.GetNamedSecurityInfo(str(path), win32security.SE_FILE_OBJECT, _DACL)
    return str(win32security.ConvertSecurityDescriptorToStringSecurityDescriptor(found, _SDDL, _DACL))


def _descriptor(entries: str) -> "pywintypes.SECURITY_DESCRIPTOR":
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(f"D:P{entries}", _SDDL)


@contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), str(path), error.winerror) from None
