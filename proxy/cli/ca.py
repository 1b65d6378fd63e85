"""outrigger ca"""

from argparse import Namespace
from pathlib import Path

from proxy.ca.bundle import add_to_bundle
from proxy.ca.loader import open_authority
from proxy.config.load import load


def main(arguments: Namespace) -> int:
    authority = open_authority(load(arguments.config).server)
    if arguments.add_to is None:
        print(authority.pem.decode(), end="")
    elif copy := add_to_bundle(Path(arguments.add_to), authority.pem):
        print(f"added {authority.public.ca} to {arguments.add_to}; the old bundle is kept as {copy}")
    else:
        print(f"{arguments.add_to} has {authority.public.ca} already")
    return 0
