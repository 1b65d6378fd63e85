"""Values of the command line's options."""

from proxy.config.values import duration
from proxy.failure import StartError


def seconds_of(option: str, given: object) -> float:
    try:
        return duration(given)
    except ValueError as error:
        raise StartError(f"{option}: {error}") from None
