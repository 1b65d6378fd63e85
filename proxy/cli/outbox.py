"""outrigger outbox"""

import json
import shlex
import sys
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from math import inf
from pathlib import Path

from proxy.cli.left_in_folder import files_with_jobs
from proxy.cli.options import seconds_of, with_file
from proxy.cli.table import print_table
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server, server_setting
from proxy.config.models import Server
from proxy.config.rules import path_of, scope_of
from proxy.failure import StartError
from proxy.observe.console import plain
from proxy.policy.job_state import LEFT
from proxy.store import job_commands, jobs
from proxy.store.access import opened, place_of
from proxy.store.jobs import FORMAT, SHORT_ID, Job

_COLUMNS = ("id", "state", "time", "method", "host", "path", "reference", "correlation_id", "attempts", "status")
_OPTIONS = {  # that each action takes
    None: ("all", "check", "json", "state"),
    "show": ("ids", "json"),
    "retry": ("ids", "state", "not_saved", "force"),
    "drop": ("ids", "state", "saved"),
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
    if action == "show" and len(arguments.ids) != 1:
        raise StartError("name one job, as in: outrigger outbox show 9c1f04e2")
    server = load_server(arguments.config)
    arguments.scope = scope_of(arguments.config, server)
    return {None: _list, "show": _show, "retry": _change, "drop": _change, "drain": _drain}[action](server, arguments)


def _is_unused(server: Server) -> bool:
    """Whether the proxy has run here and never had an outbox. A folder without a journal is probably the wrong one."""
    state = server.state_folder
    return not (server.database or (state / "outbox.db").exists()) and (state / "journal.db").exists()


def _counts(server: Server) -> Counter[str]:
    if _is_unused(server):
        return Counter()
    with opened(server, FORMAT) as (connection, liveness):
        return job_commands.counts(connection, liveness, SYSTEM_CLOCK.epoch())


def _say_what_is_left(server: Server, file: Path | None) -> int:
    left = ", ".join(f"{count} {name}" for name, count in _counts(server).items())
    advice = with_file("`outrigger outbox` lists them.", file)
    print(f"Jobs left: {left}. {advice}" if left else f"No job is left in {place_of(server)}.")
    return int(_point_out_the_folder(server) or bool(left))


def _point_out_the_folder(server: Server) -> bool:
    """Returns whether it holds jobs beside those in the database."""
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


def _shown(job: Job, arguments: Namespace) -> dict[str, object]:
    shown = job.shown(whole_id=arguments.json)
    is_foreign = job.state in LEFT and job.scope != arguments.scope
    return shown | {"held": f"it belongs to {job.scope}"} if is_foreign else shown


def _list(server: Server, arguments: Namespace) -> int:
    if arguments.check and not (arguments.json or arguments.all or arguments.state):
        return _say_what_is_left(server, arguments.config)
    found = []
    if not _is_unused(server):
        with opened(server, FORMAT) as (connection, liveness):
            listed = job_commands.listed(connection, liveness, SYSTEM_CLOCK.epoch(), closed_too=arguments.all)
            found = [_shown(job, arguments) for job in listed if arguments.state in (None, job.state)]
    kinds = {"held" if job["held"] else job["state"] for job in found if job["state"] in LEFT}
    if arguments.json:
        print(json.dumps(found, indent=2))
    elif found:
        columns = (*_COLUMNS, "error", "held") if "held" in kinds else (*_COLUMNS, "error")
        print_table([name.upper() for name in columns], ([job[name] for name in columns] for job in found))
        print("".join(f"\n{with_file(advice, arguments.config)}" for kind, advice in _ADVICE.items() if kind in kinds))
    else:
        print(f"No job is {arguments.state or 'left'} in {place_of(server)}.")
    in_folder = not arguments.state and _point_out_the_folder(server)
    return int(arguments.check and bool(kinds or in_folder))


def _show(server: Server, arguments: Namespace) -> int:
    from proxy.observe.snapshots import Capture, masked_reply, masked_request
    from proxy.outbox.payloads import unpack_reply, unpack_request
    from proxy.store.sealing import Keys, Unreadable

    with opened(server, FORMAT) as (connection, _):
        job = job_commands.named(connection, arguments.ids[0])
        sealed = {part: jobs.payload(connection, job, part) for part in ("request", "reply")}
        keys = Keys(server.state_folder, server_setting(arguments.config, "outbox_key").outbox_key)
        keys.load(may_make=False)
    shown = _shown(job, arguments) | {
        "id": job.id,
        "destination": job.destination or None,
        "request": None,
        "reply": None,
    }
    try:
        if sealed["request"]:
            kept = unpack_request(keys.open(sealed["request"], job.request_name))
            shown["request"] = masked_request(
                kept.request, kept.url, Capture(kept.body), job.correlation_id, frozenset()
            )
        if sealed["reply"]:
            reply = unpack_reply(keys.open(sealed["reply"], job.reply_name))
            shown["reply"] = masked_reply(reply, Capture(bytes(reply.body)), job.correlation_id)
    except Unreadable:
        print(
            f"Its request and reply need a key that is not at hand: server.outbox_key, or {keys.path}", file=sys.stderr
        )
    print(json.dumps(shown, indent=2))
    return 0


def _change(server: Server, arguments: Namespace) -> int:
    now, found = SYSTEM_CLOCK.epoch(), []
    if arguments.action == "retry" and arguments.config is None:
        raise StartError("a job is sent under the file that `retry` is given; name the proxy's own with -c")
    if arguments.ids or not _is_unused(server):
        with opened(server, FORMAT, writes=True) as (connection, liveness):
            # Only to take over what waits does a state reach into another file's jobs.
            scope = None if (arguments.action, arguments.state) == ("retry", "waiting") else arguments.scope
            found = job_commands.chosen(connection, liveness, now, arguments.ids, arguments.state, scope)
            if arguments.action == "retry":
                job_commands.retry(connection, found, arguments.scope, now, arguments.not_saved, arguments.force)
            else:
                job_commands.drop(connection, found, now, arguments.saved)
    verb = "Waiting again:" if arguments.action == "retry" else "Dropped as saved:" if arguments.saved else "Dropped:"
    for job in found:
        reference = f" ({job.reference})" if job.reference else ""
        origin = f", from {job.scope}" if job.scope != arguments.scope else ""
        print(plain(f"{verb} {job.id[:SHORT_ID]} {job.method} {job.host}{job.path}{reference}{origin}"))
    if not found:
        print(f"No job of this file is {arguments.state}.")
    return 0


def _drain(server: Server, arguments: Namespace) -> int:
    from proxy.cli.draining import drain

    seconds = seconds_of("--timeout", arguments.timeout) if arguments.timeout else inf
    awaits_carry_over = False  # which the proxy's start does
    with suppress(StartError):
        awaits_carry_over = path_of(arguments.config) in files_with_jobs(server)
    if awaits_carry_over or _counts(server):
        drain(arguments.config, seconds, inf if arguments.timeout else _GIVES_UP_AFTER)
    return _say_what_is_left(server, arguments.config)
