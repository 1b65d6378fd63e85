"""outrigger service"""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path

from proxy.failure import StartError


def main(arguments: Namespace) -> int:
    if sys.platform != "win32":
        raise StartError(
            "`outrigger service` is for Windows. Here, have your service manager start `outrigger run`, "
            "as deploy/outrigger.service does for systemd"
        )
    from proxy.service.installation import install, remove

    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,79}", arguments.name):
        raise StartError("--name: write up to 80 letters, digits, - and _, such as Outrigger-ERP")
    file = Path(os.path.abspath(arguments.config)) if arguments.config else None  # noqa: PTH100 (links stay, as in a job's scope)
    if arguments.verb == "remove":
        lines = remove(arguments.name, file)
    elif file:
        lines = install(arguments.name, file)
    else:
        raise StartError("name the service's file, as in: outrigger service install -c outrigger.yaml")
    print(*lines, sep="\n")
    return 0
