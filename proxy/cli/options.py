"""Values of the command line's options."""

import shlex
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
    return advice.replace("outrigger ", f"outrigger -c {shlex.quote(str(file))} ") if file else advice
