"""What `exec` and `rehearse` share, as each runs a program behind a proxy of its own."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

from proxy.app.proxy import Proxy
from proxy.cli.environment import proxy_environment
from proxy.config.models import Log
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.log import LogWriter

_STANDARD_ERROR = 2


def client_in(config: Config, name: str | None) -> str | None:
    if name and name not in config.clients:
        raise StartError(f"--client: the file names no such client; there are: {', '.join(config.clients) or 'none'}")
    return name


@contextmanager
def own_log(config: Config, path: str | None) -> Iterator[LogWriter]:
    """With no path, only warnings are shown. It needs a running loop."""
    with ExitStack() as stack:
        descriptor = _STANDARD_ERROR
        settings = Log("warning", "console")
        if path:
            try:
                descriptor = stack.enter_context(Path(path).open("ab")).fileno()
            except OSError as error:
                raise StartError(f"--log: cannot write {path} ({error.strerror})") from None
            settings = replace(config.server.log, format="json")
        yield stack.enter_context(closing(LogWriter(descriptor, settings)))


def program_environment(config: Config, proxy: Proxy, program: str, client: str | None) -> dict[str, str]:
    return {**os.environ, **_logged_in(proxy_environment(config, proxy.address, os.environ, program), proxy, client)}


def _logged_in(variables: dict[str, str], proxy: Proxy, client: str | None) -> dict[str, str]:
    """Adds a login to the proxy's URLs, if the file needs one. Its password is for this run alone."""
    clients = proxy.parts.router.config.clients.values()
    own = ip_address(proxy.address.host)
    if not clients or (client is None and any(own in network for one in clients for network in one.settings.addresses)):
        return variables
    name = client or "exec"
    password = secrets.token_hex(16)
    url = f"http://{proxy.address}"
    proxy.parts.entrance.let_in(name, password)
    return {
        key: f"http://{name}:{password}@{proxy.address}" if value == url else value for key, value in variables.items()
    }
