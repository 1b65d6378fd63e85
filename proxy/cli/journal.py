"""outrigger journal"""

import json
import sys
from argparse import Namespace

from proxy.cli.options import with_file
from proxy.cli.state_folder import warn_of_a_missing_folder
from proxy.cli.table import print_table
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server
from proxy.config.models import Server
from proxy.failure import StartError
from proxy.observe.console import plain
from proxy.writes.entry import Entry
from proxy.writes.journal import commands
from proxy.writes.journal.access import damaged_files, opened, place_of
from proxy.writes.states import Event

_COLUMNS = ("id", "state", "time", "method", "host", "path", "status", "reference", "correlation_id", "idempotency_key")
_SHOW_COLUMNS = ("id", "state", "time", "saved_at", "duplicates", "method", "host", "path", "status", "reference")
_EVENTS = {"saved": Event.CONFIRM, "not_saved": Event.DENY, None: Event.CLOSE}
_FOR_WRITES = "Check each open one with the API, then close it: outrigger journal resolve ID --saved (or --not-saved)"
_FOR_JOBS = "Close a job that the API has in the same way. For any other, `outrigger outbox` says what to do."


def main(arguments: Namespace) -> int:
    if arguments.action is not None and (arguments.all or arguments.check):
        raise StartError(
            f"--all and --check are for listing; `{arguments.action}` takes only the entries that it is given"
        )
    if arguments.action == "resolve":
        if not arguments.ids:
            raise StartError("name the entry to close, as in: outrigger journal resolve 3fa85f64-17")
        return _resolve(load_server(arguments.config), arguments)
    if arguments.verdict or arguments.note is not None:
        raise StartError("a verdict needs an entry, as in: outrigger journal resolve 3fa85f64-17 --saved")
    if arguments.action == "show":
        if len(arguments.ids) != 1:
            raise StartError("name one reference, ID or correlation ID, as in: outrigger journal show order-4711")
        return _show(load_server(arguments.config), arguments)
    return _list(load_server(arguments.config), arguments)


def _resolve(server: Server, arguments: Namespace) -> int:
    try:
        with opened(server, SYSTEM_CLOCK.epoch(), writes=True) as journal:
            closed = commands.resolve(journal, arguments.ids, _EVENTS[arguments.verdict], arguments.note)
    except StartError as error:
        raise StartError(with_file(str(error), arguments.config)) from None
    if arguments.json:
        _print_json(closed)
    for entry in [] if arguments.json else closed:
        reference = f" ({entry.reference})" if entry.reference else ""
        print(
            plain(f"Closed {entry.short_id} as {entry.state.shown}: {entry.method} {entry.host}{entry.path}{reference}")
        )
    return 0


def _show(server: Server, arguments: Namespace) -> int:
    with opened(server, SYSTEM_CLOCK.epoch()) as journal:
        found = commands.story_of(journal, arguments.ids[0])
    if arguments.json:
        _print_json(found)
    elif found:
        _print_entries(found, (*_SHOW_COLUMNS, "note"))
    else:
        print(plain(f"No entry in {place_of(server)} has the reference, ID or correlation ID {arguments.ids[0]}."))
    return 0


def _list(server: Server, arguments: Namespace) -> int:
    warn_of_a_missing_folder(server)
    with opened(server, SYSTEM_CLOCK.epoch()) as journal:
        found = commands.all_entries(journal) if arguments.all else commands.needing_a_person(journal)
    still_open = [entry for entry in found if entry.needs_a_person]
    for path in damaged_files(server.state_folder):
        print(f"A damaged journal was set aside, and its entries are not listed here: {path}", file=sys.stderr)
    if arguments.json:
        _print_json(found)
        return int(arguments.check and bool(still_open))
    if found:
        has_jobs = any(entry.job for entry in found)
        has_notes = any(entry.note or entry.held for entry in found)
        _print_entries(found, (*_COLUMNS, *["job"] * has_jobs, *["note"] * (arguments.all or has_notes)))
        print()
    advice = [_FOR_WRITES, *[_FOR_JOBS] * any(entry.job for entry in still_open)]
    print(with_file("\n".join(advice), arguments.config) if still_open else f"No write is open in {place_of(server)}.")
    return int(arguments.check and bool(still_open))


def _print_json(entries: list[Entry]) -> None:
    print(json.dumps([entry.shown(whole_id=True) for entry in entries], indent=2))


def _print_entries(entries: list[Entry], columns: tuple[str, ...]) -> None:
    shown = (
        entry.shown() | {"job": "yes" if entry.job else None, "note": entry.held or entry.note} for entry in entries
    )
    print_table([name.upper() for name in columns], ([entry[name] for name in columns] for entry in shown))
