"""Loads the file: whole or not at all for the proxy, and only a few settings of `server` for a command."""

import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from proxy.config import salvage
from proxy.config.checks import faults_between, named_limits
from proxy.config.compiler import Compiler, linked
from proxy.config.document import MAX_BYTES, Fault, Place, Table, read_document
from proxy.config.models import Server
from proxy.config.rules import Config
from proxy.config.secret_files import SecretFile, SecretFiles, file_version
from proxy.config.substitution import MISSING_VALUE_FAULTS
from proxy.config.validation import Validator, key_names
from proxy.config.values import is_off
from proxy.failure import StartError

_MOST_FAULTS_SHOWN = 50


class ConfigError(StartError):
    def __init__(self, problems: list[str], secret_files: Collection[Path] = ()) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
        self.secret_files = secret_files  # that the file names; a change to one of them may mend it


def load(path: Path | None, earlier: dict[Path, SecretFile] | None = None, **server_overrides: Any) -> Config:
    """A secret file that cannot be used keeps its `earlier` value."""
    if path is None:
        return compile_config(b"", **server_overrides)
    version = file_version(path)
    return replace(compile_config(_read(path), path, earlier, **server_overrides), version=version)


def server_setting(path: Path | None, name: str) -> Server:
    """The defaults, with this one setting from the file if it can be read. The rest of the file may be broken."""
    return (path and _setting_alone(name, *_parsed(_read(path), _files_beside(path)))) or Server()


def load_server(path: Path | None) -> Server:
    """The defaults, with `state_dir` and `database` from a file whose other settings may be broken.

    A doubt about either is an error: the command would open the wrong store, and report that nothing is open.
    """
    if path is None:
        return Server()
    document, faults = _parsed(data := _read(path), _files_beside(path))
    server = _state_dir(path, data, document, faults)
    return replace(server, database=_database(path, data, document, faults))


def _files_beside(path: Path | None, earlier: dict[Path, SecretFile] | None = None) -> SecretFiles:
    return SecretFiles(path.absolute().parent if path else Path.cwd(), earlier)


def _parsed(data: bytes, files: SecretFiles) -> tuple[Table, list[Fault]]:
    faults: list[Fault] = []
    return read_document(data, faults, files=files), faults


def _setting_alone(name: str, document: Table, faults: list[Fault]) -> Server | None:
    written = document.get("server")
    if not isinstance(written, Table) or any(fault.place.key == f"server.{name}" for fault in faults):
        return None
    return Validator(Path.cwd(), []).build(Server, written.only(name))


def _database(path: Path, data: bytes, document: Table, faults: list[Fault]) -> str | None:
    written = document.get("server")
    is_unreadable = any(fault.place.key == "server.database" for fault in faults)
    if is_unreadable or (faults and written is None and salvage.names_a_database(data)):
        raise ConfigError([*_described(faults, path), f"{path}: cannot tell `server.database`; mend the file"])
    database = (_setting_alone("database", document, faults) or Server()).database
    if database is None and isinstance(written, Table) and not is_off(written.get("database") or "off"):
        compile_config(data, path)  # which raises, and says what is wrong with the URL
    return database


def _state_dir(path: Path, data: bytes, document: Table, faults: list[Fault]) -> Server:
    """A broken file gets the default folder only if none of its lines was meant to name another."""
    server = _state_dir_alone(document, faults, path)
    lines = salvage.content_lines(data)
    if faults and not document:
        for excerpt in salvage.server_excerpts(lines):
            server = server or _state_dir_alone(*_parsed(excerpt, _files_beside(path)), path)
    if server and server.state_dir:
        return server
    faults = faults.copy()
    Compiler(Validator(path.absolute().parent, faults)).config(document, path, {})  # which adds the other faults
    # An operator's shell may lack the variables with the hosts' secrets, or the right to read their files.
    unset = {fault.place for fault in faults if fault.message.startswith(MISSING_VALUE_FAULTS)}
    broken = any(fault.place not in unset for fault in faults)
    if server is None or (broken and salvage.state_dir_lines(lines)):
        raise ConfigError([*_described(faults, path), f"{path}: cannot tell `server.state_dir`; mend the file"])
    if broken:
        print(f"{path} has faults and names no `server.state_dir`, so this is {server.state_folder}", file=sys.stderr)
    return server


def _state_dir_alone(document: Table, faults: list[Fault], path: Path) -> Server | None:
    """None if a fault touches that setting, or may hide it."""
    if (faults and not document) or any(fault.place.key in ("server", "server.state_dir") for fault in faults):
        return None
    written = document.get("server") or Table(document.place)
    if not isinstance(written, Table):
        return None
    if "state_dir" not in written and set(written) - set(key_names(Server)):  # it may be misspelt
        return None
    return Validator(path.absolute().parent, []).build(Server, written.only("state_dir"))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError([f"{path}: cannot read the file ({error.strerror})"]) from None


def compile_config(
    data: bytes, path: Path | None = None, earlier: dict[Path, SecretFile] | None = None, **server_overrides: Any
) -> Config:
    files = _files_beside(path, earlier)
    document, faults = _parsed(data, files)
    compiler = Compiler(Validator(path.absolute().parent if path else Path.cwd(), faults))
    config = compiler.config(document, path, server_overrides)
    faults += faults_between(config)
    if not faults:
        config = linked(config, compiler.patterns, named_limits(list(config.rules()), faults))
    if faults:
        raise ConfigError(_described(faults, path), files.named)
    return replace(config, secret_files=files.found)


def _described(faults: list[Fault], path: Path | None) -> list[str]:
    # One line for each place. A fault comes again for each route that inherits the setting, and an unset variable
    # causes a second one, about the empty value. So of the later ones, only what is missing is added.
    first: dict[Place, list[str]] = {}
    for place, message in faults:
        messages = first.setdefault(place, [message])
        if message not in messages and message.startswith(("needs `", *MISSING_VALUE_FAULTS)):
            messages.append(message)
    lines = [
        f"{path or 'configuration'}:{place.line}: {place.key + ': ' if place.key else ''}{'; '.join(messages)}"
        for place, messages in sorted(first.items())
    ]
    hidden = len(lines) - _MOST_FAULTS_SHOWN
    return lines[:_MOST_FAULTS_SHOWN] + ([f"and {hidden} more"] if hidden > 0 else [])
