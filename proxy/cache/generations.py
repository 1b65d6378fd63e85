"""How every process of a state folder learns of a write at once.

A host's generation is eight bytes in a file. Each write changes them, and a reply is given without asking only while
they are what they were before it was fetched. Only cached host names have a file, so other writes pay nothing.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from proxy.addresses import wider_names
from proxy.config.rules import Config
from proxy.pipeline.routing import ResolvedRoute

LOOKED_FOR_EVERY = 0.25  # how often each process looks for the files that others have made

_SIZE = 8
_IN_A_FILE = 1024  # generations, since a wildcard stands for many hosts and ports
_ANY_HOST = "*"

Places = tuple[tuple[str, int], ...]  # where a route's generations are: each a file's name, and an offset in it


class Generations:
    def __init__(self, folder: Path, on_error: Callable[[str], None]) -> None:
        self._folder = folder
        self._on_error = on_error
        self._wanted: set[str] = set()
        self._inodes: dict[str, int] | None = None  # of the files, by name
        self._files: dict[str, BinaryIO] = {}
        self._numbers = count(secrets.randbits(_SIZE * 8 - 1))

    def make_for(self, config: Config) -> bool:
        """Returns whether a file is new, so that other processes have yet to see it."""
        self._wanted = set(map(_file_name, _cached_names(config)))
        return self._make_missing()

    def look(self) -> bool:
        """Returns whether the files have changed."""
        found = self._listed()
        if self._wanted - found.keys() and self._make_missing():
            found = self._listed()
        if found == (before := self._inodes):
            return False
        self._inodes = found
        self.close()
        if before is not None:  # this process may have written to those hosts before it saw their files
            for name in (name for name, inode in found.items() if before.get(name) != inode):
                with suppress(OSError):
                    _change_all(self._folder / name)
        return True

    def places_of(self, route: ResolvedRoute) -> Places:
        """Under the name that the client used, and under the real one."""
        if not self._inodes:
            return ()
        places = set()
        for url in filter(None, (route.destination.url, route.upstream)):
            offset = crc32(url.authority.encode()) % _IN_A_FILE * _SIZE
            names = map(_file_name, (*wider_names(url.host), _ANY_HOST))
            places |= {(name, offset) for name in names if name in self._inodes}
        return tuple(sorted(places))

    def read(self, places: Places) -> bytes | None:
        """None if they cannot be read."""
        generation = b""
        try:
            for name, offset in places:
                generation += self._at(name, offset).read(_SIZE)
        except OSError:
            return None
        return generation if places and len(generation) == _SIZE * len(places) else None

    def change(self, places: Places) -> None:
        try:
            for name, offset in places:
                self._at(name, offset).write(next(self._numbers).to_bytes(_SIZE))
        except OSError as error:
            self._on_error(str(error))

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _at(self, name: str, offset: int) -> BinaryIO:
        if (file := self._files.get(name)) is None:
            file = self._files[name] = (self._folder / name).open("r+b", buffering=0)
        file.seek(offset)
        return file

    def _listed(self) -> dict[str, int]:
        with suppress(OSError), os.scandir(self._folder) as files:
            return {file.name: file.inode() for file in files}
        return {}

    def _make_missing(self) -> bool:
        missing = [name for name in self._wanted if not _is_whole(self._folder / name)]
        try:
            for name in missing:
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / name).touch(0o600)
                _change_all(self._folder / name)
        except OSError as error:
            self._on_error(str(error))
        return bool(missing)


def change_every_generation(folder: Path) -> None:
    """As if every host had had a write."""
    for path in folder.glob("*"):
        _change_all(path)


def _change_all(path: Path) -> None:
    """In place, since running processes have it open."""
    with path.open("r+b") as file:
        file.write(os.urandom(_SIZE * _IN_A_FILE))


def _is_whole(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size == _SIZE * _IN_A_FILE
    return False


def _cached_names(config: Config) -> Iterator[str]:
    named = ((name, host) for (name, _), host in config.hosts.items())
    for name, host in ((_ANY_HOST, config.unlisted), *named):
        for policy in (rule.policy for rule in host.rules if rule.policy.cache):
            yield name
            if policy.upstream is not None:
                yield policy.upstream.host


def _file_name(host_name: str) -> str:
    return sha256(host_name.encode()).hexdigest()[:16]
