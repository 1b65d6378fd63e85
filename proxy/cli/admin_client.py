"""Asks a running proxy for its status."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from proxy.addresses import Address

Status = dict[str, Any]

_ANSWERS_WITHIN = 5


class NoAnswer(Exception):
    pass


def status_at(admin: Address, *, hosts: int | None, of_file: Path | None) -> Status:
    """With `of_file`, a proxy that runs with another counts as none."""
    address = admin.from_this_machine
    try:
        with closing(HTTPConnection(*address, timeout=_ANSWERS_WITHIN)) as connection:
            connection.request("GET", "/status.json" if hosts is None else f"/status.json?hosts={hosts}")
            status: Status = json.load(connection.getresponse())
        file = status["config"]["path"]
        _ = status["attention"]
    except OSError as error:
        raise NoAnswer(f"Nothing answers at {address}: {error.strerror or error}.") from None
    except (HTTPException, ValueError, KeyError, TypeError):
        raise NoAnswer(f"What answers at {address} is not the admin port of this version of Outrigger.") from None
    if of_file and not (file and Path(file).resolve() == of_file.resolve()):
        raise NoAnswer(f"The proxy at {address} runs with {file or 'no file'}. To ask it all the same, add --admin.")
    return status
