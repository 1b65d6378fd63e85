"""Finds where the stores are in a file that is not valid YAML, by cutting out the lines that can be read alone."""

import re
from collections.abc import Iterator
from itertools import takewhile

from proxy.config.secret_files import encoding_of

_SERVER = re.compile(r"""["']?server["']?\s*:""")
_STATE_DIR = re.compile(r"(?:^|[\s{,\"'])state.?dir", re.I)


def content_lines(data: bytes) -> list[str]:
    lines = re.split(r"\r\n?|\n", data.decode(encoding_of(data), "replace"))
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


def state_dir_lines(lines: list[str]) -> list[int]:
    """The lines that set it, or were meant to."""
    return [n for n, line in enumerate(lines) if _STATE_DIR.search(line.partition(" #")[0])]


def names_a_database(data: bytes) -> bool:
    return any(re.search(r"""(?:^|[\s{,"'])database["']?\s*:""", line) for line in content_lines(data))


def server_excerpts(lines: list[str]) -> Iterator[bytes]:
    """The `server` section, and then its `state_dir` alone. There is none where the file could mean two things."""
    heads = [n for n, line in enumerate(lines) if _SERVER.match(line)]
    settings = state_dir_lines(lines)
    if len(heads) > 1 or len(settings) > 1 or any("\ufffd" in lines[n] for n in settings):
        return
    section = _block(lines, heads[0]) if heads else []
    yield "\n".join(section).encode()
    for n in settings:
        if lines[n] in section[1:] and _indent(lines[n]) == _indent(section[1]):
            yield "\n".join([section[0], *_block(lines, n)]).encode()


def _block(lines: list[str], start: int) -> list[str]:
    return [lines[start], *takewhile(lambda line: _indent(line) > _indent(lines[start]), lines[start + 1 :])]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
