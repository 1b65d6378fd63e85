"""`${NAME}` and `${file:PATH}`. The text that results remembers which of its pieces came from where."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import NamedTuple

from proxy.config.secret_files import SecretFiles, Unusable

# How the message of a fault begins if a variable or a secret file is to blame, and not the file's own text.
MISSING_VALUE_FAULTS = ("the variable", "the secret file")

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(
    rf"\$(?P<escaped>\$?)\{{(?:(?P<name>{_NAME})(?::-(?P<fallback>[^}}]*))?"
    rf"|file: *(?P<path>(?:\$\{{{_NAME}\}}|[^{{}}\x00])+))\}}|\$\{{"
)


class Piece(NamedTuple):
    text: str
    is_written: bool  # it stands in the configuration itself
    file: Path | None = None


class Substituted(str):
    """A value that came from a variable or a file, and so may be a secret."""

    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, text: str, pieces: tuple[Piece, ...]) -> "Substituted":
        value = cls(text)
        value.pieces = pieces
        return value


def files_of(value: object) -> list[Path]:
    return [piece.file for piece in value.pieces if piece.file] if isinstance(value, Substituted) else []


def is_from_a_file(value: object) -> bool:
    return bool(files_of(value))


def by_path(value: object) -> object:
    """Settings as plain data, with each secret file's path in place of its content.

    The result identifies an account, since it stays the same when a key is rotated.
    """
    if isinstance(value, Substituted) and is_from_a_file(value):
        return "".join(f"${{file:{piece.file}}}" if piece.file else piece.text for piece in value.pieces)
    if is_dataclass(value):
        return {field.name: by_path(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {name: by_path(value[name]) for name in sorted(value)}
    return [by_path(item) for item in value] if isinstance(value, list | tuple) else value


def substitute(written: str, files: SecretFiles, complain: Callable[[str], None]) -> str:
    pieces = []
    done = 0
    for found in _REFERENCE.finditer(written):
        pieces += [Piece(written[done : found.start()], is_written=True), _piece_for(found, files, complain)]
        done = found.end()
    if not pieces:
        return written
    pieces.append(Piece(written[done:], is_written=True))
    return Substituted.of("".join(piece.text for piece in pieces), tuple(piece for piece in pieces if piece.text))


def variables_of(written: str) -> Iterator[str]:
    for found in _REFERENCE.finditer(written):
        if not found["escaped"]:
            yield from [found["name"]] if found["name"] else variables_of(found["path"] or "")


def _piece_for(found: re.Match[str], files: SecretFiles, complain: Callable[[str], None]) -> Piece:
    if found["escaped"]:
        return Piece(found[0][1:], is_written=True)
    if found["path"]:
        path = files.path_of(substitute(found["path"], files, complain).strip())
        try:
            return Piece(files.value_of(path), is_written=False, file=path)
        except Unusable as error:
            complain(f"the secret file {path} {error}")
            return Piece("", is_written=False)
    name = found["name"]
    fallback = found["fallback"]
    value = os.environ.get(name or "")
    if fallback is not None:
        return Piece(value or fallback, is_written=False)
    if value is None:
        complain(f"the variable {name} is not set" if name else "write ${NAME}, ${NAME:-fallback} or ${file:PATH}")
    return Piece(value or "", is_written=False)
