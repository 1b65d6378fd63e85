"""outrigger outbox"""

import json
import shlex
import sys
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from math import inf
from pathlib import Path

from proxy.cli.options import seconds_of, with_file
from proxy.cli.state_folder import files_with_jobs, warn_of_a_missing_folder
from proxy.cli.table import print_table
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server, server_setting
from proxy.config.models import Server
from proxy.config.rules import path_of, scope_of
from proxy.failure import StartError
from proxy.observe.console import plain
from proxy.writes.entry import Entry, shown_destination
from proxy.writes.jobs import commands
from proxy.writes.journal.access import opened, place_of
from proxy.writes.journal.table import REPLY_PART, part_of
from proxy.writes.states import UNDELIVERED, State

_COLUMNS = ("id", "state", "time", "method", "host", "path", "reference", "correlation_id", "attempts", "status")
_OPTIONS = {  # that each action takes
    None: ("all", "check", "json", "state"),
    "show": ("ids", "json"),
    "retry": ("ids", "state", "of", "not_saved", "force"),
    "drop": ("ids", "state", "of", "saved"),
    "drain": ("timeout",),
}
_ADVICE = {
    "waiting": "waiting: a running proxy delivers these, and so does `outrigger outbox drain`",
    "held": "held: mend the file, or send them where it now leads with `outrigger outbox retry ID`",
    "rejected": "rejected: see why with `outrigger outbox show ID`, then `retry ID` or `drop ID`",
    "unknown": "unknown: check with the API, then `outrigger outbox retry ID --not-saved` or `drop ID --saved`",
    "expired": "expired: `outrigger outbox retry ID` or `drop ID`",
}
_GIVES_UP_AFTER = 10.0


def main(arguments: Namespace) -> int:
    action = arguments.action
    for name in {name for names in _OPTIONS.values() for name in names} - set(_OPTIONS[action]):
        if getattr(arguments, name):
            option = "an ID" if name == "ids" else f"--{name.replace('_', '-')}"
            raise StartError(f"{option} does not go with `{action or 'outbox'}`; see `outrigger outbox --help`")
    if action in ("retry", "drop") and bool(arguments.ids) == bool(arguments.state):
        raise StartError(f"name the jobs by their IDs or by --state, as in: outrigger outbox {action} --state expired")
    if arguments.of and not arguments.state:
        raise StartError("--of says whose jobs --state chooses, so it needs --state")
    if action == "show" and len(arguments.ids) != 1:
        raise StartError("name one job, as in: outrigger outbox show 9c1f04e2")
    server = load_server(arguments.config)
    warn_of_a_missing_folder(server)
    arguments.scope = scope_of(arguments.config, server)
    return {None: _list, "show": _show, "retry": _change, "drop": _change, "drain": _drain}[action](server, arguments)


def _counts(server: Server) -> Counter[str]:
    with opened(server, SYSTEM_CLOCK.epoch()) as journal:
        return commands.counts(journal)


def _say_what_is_left(server: Server, file: Path | None) -> int:
    left = ", ".join(f"{count} {name}" for name, count in _counts(server).items())
    advice = with_file("`outrigger outbox` lists them, with what each last got.", file)
    print(f"Jobs left: {left}. {advice}" if left else f"No job is left in {place_of(server)}.")
    return int(_point_out_the_folder(server) or bool(left))


def _point_out_the_folder(server: Server) -> bool:
    """Says so if the file names a database, and jobs are still in the state folder. Returns whether any are."""
    try:
        files = files_with_jobs(server)
    except StartError as error:  # the database's jobs are still worth listing
        print(plain(f"Jobs may be left in the state folder: {error}"), file=sys.stderr)
        return False
    for file in files:
        advice = f"Deliver them with: outrigger outbox drain -c {shlex.quote(file)}"
        print(
            plain(f"Jobs of {file} are left in the state folder, and are not in the database. {advice}"),
            file=sys.stderr,
        )
    return bool(files)


def _shown(job: Entry, arguments: Namespace) -> dict[str, object]:
    shown = job.shown_as_job(whole_id=arguments.json)
    is_foreign = job.state in UNDELIVERED and job.scope != arguments.scope
    return shown | {"held": f"it belongs to {job.scope}"} if is_foreign else shown


def _list(server: Server, arguments: Namespace) -> int:
    if arguments.check and not (arguments.json or arguments.all or arguments.state):
        return _say_what_is_left(server, arguments.config)
    with opened(server, SYSTEM_CLOCK.epoch()) as journal:
        jobs = [
            job
            for job in commands.listed(journal, closed_too=arguments.all)
            if arguments.state in (None, job.state.shown)
        ]
    found = [_shown(job, arguments) for job in jobs]
    kinds = {
        "held" if job["held"] else job["state"]
        for job, entry in zip(found, jobs, strict=True)
        if entry.state in UNDELIVERED
    }
    if arguments.json:
        print(json.dumps(found, indent=2))
    elif found:
        columns = (*_COLUMNS, "error", *(name for name in ("held", "note") if any(job[name] for job in found)))
        print_table([name.upper() for name in columns], ([job[name] for name in columns] for job in found))
        print("".join(f"\n{with_file(advice, arguments.config)}" for kind, advice in _ADVICE.items() if kind in kinds))
    else:
        print(f"No job is {arguments.state or 'left'} in {place_of(server)}.")
    in_folder = not arguments.state and _point_out_the_folder(server)
    return int(arguments.check and bool(kinds or in_folder))


def _show(server: Server, arguments: Namespace) -> int:
    from proxy.observe.snapshots import Capture, masked_reply, masked_request
    from proxy.store.sealing import Keys, Unreadable
    from proxy.writes.payloads import request_name, unpack_reply, unpack_request

    with opened(server, SYSTEM_CLOCK.epoch()) as journal:
        job = commands.named(journal, arguments.ids[0])
        sealed_request, sealed_reply = (part_of(journal.connection, job.id, number) for number in (0, REPLY_PART))
    keys = Keys(server.state_folder, server_setting(arguments.config, "outbox_key").outbox_key)
    keys.load(may_make=False)
    shown = _shown(job, arguments) | {
        "id": job.id,
        "destination": job.destination or None,
        "request": None,
        "reply": None,
    }
    try:
        if sealed_request:
            kept = unpack_request(keys.open(sealed_request, request_name(job.id, 0)))
            body = Capture(kept.body)
            request = masked_request(kept.request, shown_destination(kept.url), body, job.correlation_id, frozenset())
            if kept.size is not None and kept.size > body.size:  # only its first part was read
                request |= {"body": None, "body_bytes": kept.size, "body_sha256": kept.sha256}
            shown["request"] = request
        if sealed_reply:
            reply = unpack_reply(keys.open(sealed_reply, f"{job.id} reply"))
            shown["reply"] = masked_reply(reply, Capture(bytes(reply.body)), job.correlation_id)
    except Unreadable:
        print(
            f"Its request and reply need a key that is not at hand: server.outbox_key, or {keys.path}", file=sys.stderr
        )
    print(json.dumps(shown, indent=2))
    return 0


def _change(server: Server, arguments: Namespace) -> int:
    is_retry = arguments.action == "retry"
    if is_retry and arguments.config is None:
        raise StartError("a job is sent under the file that `retry` is given; name the proxy's own with -c")
    with opened(server, SYSTEM_CLOCK.epoch(), writes=True) as journal:
        # Another file may stand for another account, so its jobs are chosen only where a person names it.
        scope = path_of(arguments.of) if arguments.of else arguments.scope
        found = commands.chosen(journal, arguments.ids, arguments.state, scope)
        if is_retry:
            changed = commands.retry(
                journal, found, arguments.scope, not_saved=arguments.not_saved, force=arguments.force
            )
        else:
            commands.drop(journal, found, saved=arguments.saved)
            changed = found
    for job, now in zip(found, changed, strict=True):
        verb = "Waiting again:" if is_retry else "Dropped as saved:" if arguments.saved else "Dropped:"
        if job.state is State.DELIVERED and not is_retry:
            verb = "Delivered already, so only its kept request was dropped:"
        if now.state is State.NOT_SAVED:
            verb = "Its request is no longer kept, so its program has to send it again. Marked as not saved:"
        reference = f" ({job.reference})" if job.reference else ""
        origin = f", from {job.scope}" if job.scope != arguments.scope else ""
        print(plain(f"{verb} {job.short_id} {job.method} {job.host}{job.path}{reference}{origin}"))
    if not found:
        hint = "" if arguments.of else " For those of another file, add --of FILE."
        print(plain(f"No job of {arguments.of or 'this file'} is {arguments.state}.{hint}"))
    return 0


def _drain(server: Server, arguments: Namespace) -> int:
    from proxy.cli.draining import drain

    seconds = seconds_of("--timeout", arguments.timeout) if arguments.timeout else inf
    awaits_carry_over = False  # jobs are in the folder, which a starting proxy moves to the database
    with suppress(StartError):
        awaits_carry_over = path_of(arguments.config) in files_with_jobs(server)
    if awaits_carry_over or _counts(server):
        drain(arguments.config, seconds, inf if arguments.timeout else _GIVES_UP_AFTER)
    return _say_what_is_left(server, arguments.config)
