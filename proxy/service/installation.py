"""Installs and removes a service, and sees beforehand that it will find what it needs."""

import os
import sys
from pathlib import Path

from proxy import acl
from proxy.config.document import variables_in
from proxy.config.load import load
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.service import manager, variables
from proxy.service.identity import Service
from proxy.state_folder import make_state_folder

_GROUPS_OF_A_SERVICE = ("WD", "BU", "AU", "SU")  # Everyone, Users, Authenticated Users, Service


def install(name: str, file: Path) -> list[str]:
    """Returns what to tell the user."""
    config = load(file)
    if config.server.state_dir is None:
        raise StartError(
            f"{file} has to name `server.state_dir`, such as C:\\ProgramData\\Outrigger\\state. The default differs "
            "for each account, so `outrigger journal` and `outbox` would not find the service's"
        )
    before = _installed(name, file)
    service = Service(before.name if before else name, file, config.server.state_dir)
    values = {one: os.environ[one] for one in variables_in(file.read_bytes()) if one in os.environ}
    try:
        _check_readable(service, config)
        make_state_folder(service.state, service.sid)
        service.log.parent.mkdir(exist_ok=True)
        variables.save(service.variables, values)
        if before and before.state != service.state:
            before.variables.unlink(missing_ok=True)
    except OSError as error:
        raise StartError(f"cannot install the service: {error.filename}: {error.strerror}") from None
    if before:
        manager.update(service)
        lines = [f"Updated the service {name}. That applies from its next start: Restart-Service {name}"]
    else:
        manager.create(service)
        lines = [f"Installed the service {name}. It starts with Windows, or now with: net start {name}"]
    kept = [f"It keeps the present values of: {', '.join(values)}"] if values else []
    return [*lines, *kept, f"Its log is {service.log}"]


def remove(name: str, file: Path | None) -> list[str]:
    if (service := _installed(name, file)) is None:
        raise StartError(f"there is no service {name}; if it was installed with --name, give that")
    manager.delete(name)
    service.variables.unlink(missing_ok=True)
    return [f"Removed the service {name}. Its journal, outbox, CA and log stay in {service.state}"]


def _installed(name: str, file: Path | None) -> Service | None:
    if (service := manager.find(name)) and file and service.file != file:
        raise StartError(f"the service {name} runs another file, {service.file}; give that file, or another --name")
    return service


def _check_readable(service: Service, config: Config) -> None:
    """If its account cannot read Python or the files, Windows would say only that the service did not respond."""
    own_ca = (config.server.ca.cert, config.server.ca.key) if config.server.ca else ()
    programs = Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2]
    lines = [
        f'  icacls "{path}" /grant "*{service.sid}:{"(OI)(CI)RX" if path.is_dir() else "R"}"'
        for path in dict.fromkeys((*programs, *config.files(), *own_ca))
        if not acl.admits(path, service.sid, *_GROUPS_OF_A_SERVICE)
    ]
    if lines:
        raise StartError("\n".join([f"{service.account} cannot read all that it needs. Allow it with:", *lines]))
