"""Values of the command line's options."""

import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from proxy.config.values import duration
from proxy.failure import StartError

_COMMAND = re.compile(r"(?<![^\s`])outrigger ")  # not the end of a path, such as /var/lib/outrigger


def program_of(arguments: Namespace, example: str) -> list[str]:
    words: list[str] = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not words:
        raise StartError(f"name the program to run, as in: outrigger {example} -- python sync.py")
    return words


def seconds_of(option: str, given: object) -> float:
    try:
        return duration(given)
    except ValueError as error:
        raise StartError(f"{option}: {error}") from None


def with_file(advice: str, file: Path | None) -> str:
    """Gives the file to each command in the advice. Without it they might look into another state folder."""
    quoted = f'"{file}"' if sys.platform == "win32" else shlex.quote(str(file))
    return _COMMAND.sub(lambda _: f"outrigger -c {quoted} ", advice) if file else advice
