"""outrigger ca"""

from argparse import Namespace

from proxy.config.load import load
from proxy.forward.interception import open_authority


def main(arguments: Namespace) -> int:
    print(open_authority(load(arguments.config).server).pem.decode(), end="")
    return 0
