"""One service: its account, its files and its command."""

import struct
import sys
from pathlib import Path
from typing import NamedTuple


class Service(NamedTuple):
    name: str
    file: Path
    state: Path

    @property
    def account(self) -> str:
        """A virtual account: it has no password, no more rights than a user, and is no other service's."""
        return f"NT SERVICE\\{self.name}"

    @property
    def sid(self) -> str:
        """Windows derives it from the name, so it is known before the service exists."""
        import hashlib  # the service itself has to report in before it loads OpenSSL

        digest = hashlib.sha1(self.name.upper().encode("utf-16-le"), usedforsecurity=False).digest()
        return "-".join(map(str, ("S-1-5-80", *struct.unpack("<5I", digest))))

    @property
    def log(self) -> Path:
        return self.state / "service" / f"{self.name}.log"

    @property
    def variables(self) -> Path:
        return self.state / "service" / f"{self.name}.variables"

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-P", str(Path(__file__).with_name("__main__.py")), *map(str, self)]
