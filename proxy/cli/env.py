"""outrigger env"""

import io
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import cast

from proxy.cli.environment import proxy_environment
from proxy.config.load import load

_LINES: dict[str, Callable[[str, str], str]] = {
    "sh": lambda name, value: f"export {name}={shlex.quote(value)}",
    "fish": lambda name, value: "set -gx {} '{}'".format(name, value.replace("\\", "\\\\").replace("'", "\\'")),
    "powershell": lambda name, value: "$env:{} = '{}'".format(name, value.replace("'", "''")),
}


def main(arguments: Namespace) -> int:
    config = load(arguments.config)
    if any(client.settings.password for client in config.clients.values()):
        print("outrigger: a client with a password needs it in these URLs: http://NAME:PASSWORD@…", file=sys.stderr)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="surrogateescape")  # a shell needs each path's own bytes
    for name, value in proxy_environment(config, config.server.listen, os.environ).items():
        print(_LINES[arguments.shell](name, value))
    return 0
