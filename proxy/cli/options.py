"""Values of the command line's options."""

import shlex
import sys
from pathlib import Path

from proxy.config.values import duration
from proxy.failure import StartError


def seconds_of(option: str, given: object) -> float:
    try:
        return duration(given)
    except ValueError as error:
        raise StartError(f"{option}: {error}") from None


def with_file(advice: str, file: Path | None) -> str:
    """Gives the file to each command in the advice. Without it they might look into another state folder."""
    quoted = f'"{file}"' if sys.platform == "win32" else shlex.quote(str(file))
    return advice.replace("outrigger ", f"outrigger -c {quoted} ") if file else advice
