"""Reads the files that `${file:…}` names. One that is being replaced keeps the value that it had."""

import codecs
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

LARGEST = 1 << 20
WRITTEN_WITHIN = 5.0  # seconds for which a changed file may still be in the middle of being written
CUT_SHORT = "has lost its final line break, so it may be half written"


class Unusable(Exception):
    """The message completes a sentence that starts with the file's name."""


def file_version(path: Path | None) -> object:
    """Differs when the file does. It follows links, so the swap of a Kubernetes ConfigMap shows."""
    try:
        return path and ((found := path.stat()).st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino)
    except OSError:
        return None


@dataclass(frozen=True, slots=True)
class SecretFile:
    value: str = field(repr=False)
    has_line_break: bool
    inode: int
    version: object  # of the file, from before it was last read
    problem: str | None = None  # why `value` is older than the file

    @property
    def has_stray_characters(self) -> bool:
        """Such as the space that cmd's `echo` adds. They are only warned of, since a password may really have one."""
        lines = self.value.strip().splitlines()
        return len(lines) == 1 and (lines[0] != self.value or not self.value.isprintable())


class SecretFiles:
    """For one reading of the configuration, in which each file is read once."""

    def __init__(self, folder: Path, earlier: Mapping[Path, SecretFile] | None = None) -> None:
        self.found: dict[Path, SecretFile] = {}
        self.named: set[Path] = set()  # also those that could not be read
        self._folder = folder
        self._earlier = earlier or {}

    def path_of(self, written: str) -> Path:
        """Links are not followed, since Kubernetes swaps them at each change."""
        return self._folder / (Path.home() / written[2:] if written.startswith(("~/", "~\\")) else written)

    def value_of(self, path: Path) -> str:
        """Raises Unusable if the file has no value, and had none before."""
        self.named.add(path)
        if path not in self.found:
            version = file_version(path)
            earlier = self._earlier.get(path)
            try:
                self.found[path] = _read(path, version, earlier)
            except Unusable as error:
                if earlier is None:
                    raise
                self.found[path] = replace(earlier, version=version, problem=str(error))
        return self.found[path].value


def encoding_of(data: bytes) -> str:
    """Notepad puts a byte order mark first, and Windows PowerShell writes UTF-16."""
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():  # reading a pipe would wait for ever
            raise Unusable("is not a regular file")
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    if len(data) > LARGEST:
        raise Unusable("is larger than 1 MiB")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        raise Unusable("is not text in UTF-8") from None
    if "\0" in text:
        raise Unusable("is not text in UTF-8")
    if not text.strip():
        raise Unusable("is empty")
    return text


def _read(path: Path, version: object, earlier: SecretFile | None) -> SecretFile:
    text = read_text(path)
    try:
        facts = path.stat()
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    has_line_break = text.endswith("\n")
    # A final line break that has gone is the only sign of a half-written file. That is a guess, so it holds briefly.
    is_being_rewritten = (
        earlier and earlier.inode == facts.st_ino and abs(time.time() - facts.st_mtime) < WRITTEN_WITHIN
    )
    if earlier and is_being_rewritten and earlier.has_line_break and not has_line_break:
        raise Unusable(CUT_SHORT)
    value = text.removesuffix("\n").removesuffix("\r") if has_line_break else text
    return SecretFile(value, has_line_break, facts.st_ino, version)
