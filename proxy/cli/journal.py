"""outrigger journal"""

import json
import sys
from argparse import Namespace

from proxy.cli.options import with_file
from proxy.cli.table import print_table
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server
from proxy.config.models import Server
from proxy.failure import StartError
from proxy.observe.console import plain
from proxy.store import reconcile
from proxy.store.access import place_of
from proxy.store.entries import OPEN, RESOLVED

_COLUMNS = ("id", "state", "time", "method", "host", "path", "status", "reference", "correlation_id", "idempotency_key")


def main(arguments: Namespace) -> int:
    if arguments.action == "resolve":
        if arguments.all or arguments.check:
            raise StartError("--all and --check are for listing; `resolve` closes only the entries that it is given")
        if not arguments.ids:
            raise StartError("name the entry to close, as in: outrigger journal resolve 3fa85f64-17")
        return _resolve(load_server(arguments.config), arguments)
    if arguments.verdict or arguments.note is not None:
        raise StartError("a verdict needs an entry, as in: outrigger journal resolve 3fa85f64-17 --saved")
    return _list(load_server(arguments.config), arguments)


def _resolve(server: Server, arguments: Namespace) -> int:
    verdict = arguments.verdict or RESOLVED
    closed = reconcile.resolve(server, arguments.ids, verdict, arguments.note, SYSTEM_CLOCK.epoch())
    if arguments.json:
        print(json.dumps([entry.shown() for entry in closed], indent=2))
    else:
        for entry in closed:
            reference = f" ({entry.reference})" if entry.reference else ""
            print(plain(f"Closed {entry.id} as {verdict}: {entry.method} {entry.host}{entry.path}{reference}"))
    return 0


def _list(server: Server, arguments: Namespace) -> int:
    found = [entry.shown() for entry in reconcile.list_entries(server, closed_too=arguments.all)]
    any_open = any(entry["state"] in OPEN for entry in found)
    for path in reconcile.damaged_files(server.state_folder):
        print(f"A damaged journal was set aside, and its entries are not listed here: {path}", file=sys.stderr)
    if arguments.json:
        print(json.dumps(found, indent=2))
    else:
        if found:
            columns = (*_COLUMNS, "note") if arguments.all else _COLUMNS
            print_table([name.upper() for name in columns], ([entry[name] for name in columns] for entry in found))
            print()
        advice = (
            "Check each open one with the API, then close it: outrigger journal resolve ID --saved (or --not-saved)"
        )
        print(with_file(advice, arguments.config) if any_open else f"No write is open in {place_of(server)}.")
    return int(arguments.check and any_open)
