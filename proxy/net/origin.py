"""Where an upstream connection goes, and how. Connections are shared only between equal origins."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Trust(NamedTuple):
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    verify: bool = True
    legacy: bool = False
    version: tuple[object, ...] = ()  # changes when the files do


class Via(NamedTuple):
    """A proxy on the way."""

    host: str
    port: int
    authorization: str = ""  # a field with the CRLF before it, or nothing


@dataclass(slots=True)
class Origin:
    host: str
    port: int
    tls: Trust | None = None
    via: Via | None = None
    tunnelled: bool = False  # through `via` with CONNECT; else requests go to it in absolute form
    guarded: bool = False  # may not be a loopback or link-local address
    private_only: bool = False  # it carries a secret in clear, so it has to be a loopback or private address
    address: str = ""  # where to connect, if the client has resolved `host` itself
    key: str = field(init=False, repr=False, default="")

    def __post_init__(self) -> None:
        self.key = repr(self)  # a string keeps its hash, and the pool looks it up for every call
