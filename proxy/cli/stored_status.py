"""The status while no proxy answers: as much of /status.json as the stores can tell."""

from collections import Counter
from heapq import nsmallest
from pathlib import Path

from proxy.admin import outbox_status
from proxy.admin.attention import Commands, attention_item, headline, needing_attention
from proxy.admin.night import night_of
from proxy.cli.admin_client import Status
from proxy.cli.state_folder import files_with_jobs
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server
from proxy.config.rules import scope_of
from proxy.failure import StartError
from proxy.store.database import TablesUnreadable
from proxy.writes.entry import Entry
from proxy.writes.jobs import commands as job_commands
from proxy.writes.journal.access import damaged_files, opened, place_of
from proxy.writes.journal.commands import needing_a_person
from proxy.writes.states import ACTIVE, IN_LINE

_LISTED = 20


def stored_status(file: Path | None, why: str | None) -> Status:
    """`why` says that no proxy answers. If it is given, that is the first thing that needs attention."""
    server = load_server(file)
    state = server.state_folder.absolute()
    commands = Commands.under(file, server)
    entries: list[Entry] = []
    outbox = None
    failure = None
    try:
        if server.database or (state / "journal.db").exists():
            with opened(server, SYSTEM_CLOCK.epoch()) as journal:
                entries = [entry for entry in needing_a_person(journal) if entry.job is None]
                outbox = _described(job_commands.listed(journal, closed_too=False), scope_of(file, server), commands)
    except StartError as error:  # a database that fails is part of the status
        if not server.database:
            raise
        failure = error
    is_down = failure is not None and not isinstance(failure, TablesUnreadable)
    status: Status = {
        "running": False,
        "summary": "No proxy is running",
        "state_dir": place_of(server),
        "config": {"problems": [], "restart_needed": [], "unusable_secrets": []},
        "redis_up": None,
        "database_up": not is_down if server.database else None,
        "left_in_folder": files_with_jobs(server),
        "tokens": {"failing": False},
        "journal": {
            "counts": Counter(entry.state.shown for entry in entries),
            "failing": False,
            "lacks_key": False,
            "damaged": list(map(str, damaged_files(state))),
            "entries": [commands.with_entry(entry) for entry in entries[::-1][:_LISTED]],
            "under_way": [],
        },
        "outbox": outbox,
        "unprotected": [],
    }
    offers = [commands.offer("Start it", "run")]
    if status["outbox"] and any(host["counts"][state] for host in status["outbox"]["hosts"] for state in IN_LINE):
        offers.append(commands.offer("Or only deliver the jobs", "outbox", "drain"))
        why = why or "Jobs are waiting, and nothing delivers them."
    attention = [attention_item("not_running", "No proxy answers", why, *offers)] if why else []
    cause = f"Its open writes and jobs are not listed: {failure}"
    if failure is not None and not is_down:
        attention.append(attention_item("store_failing", "The journal cannot be read", cause))
    attention += needing_attention(status, (), commands)
    for one in attention:
        if one["kind"] == "database_down":
            one["cause"] = cause
    return status | {"attention": attention, "attention_count": len(attention)}


def with_night(status: Status, file: Path | None, seconds: float) -> Status:
    server = load_server(file)
    night = night_of(server, SYSTEM_CLOCK.epoch(), seconds, Commands.under(file, server))
    count = status["attention_count"]
    summary = status["summary"] if status["running"] else headline(count, Counter(), has_failed_lately=False)
    if not count:
        had = (("incidents", len(night["incidents"])), ("references to look at", night["need_a_look_count"]))
        if words := ", ".join(f"{name}: {number:,}" for name, number in had if number):
            summary = f"Nothing needs attention now; {words}"
        elif not status["running"]:
            summary = "Nothing needs attention"
    return status | night | {"summary": summary}


def _described(jobs: list[Entry], scope: str, commands: Commands) -> Status | None:
    if not jobs:
        return None
    labelled = [(job.job.label, job) for job in jobs if job.job]
    return outbox_status.summary(
        Counter((label, job.state.shown) for label, job in labelled),
        Counter(label for label, job in labelled if job.held),
        nsmallest(_LISTED, jobs, lambda job: job.state in ACTIVE),  # those that need a person come first
        commands,
        of_other_files=sum(job.state in ACTIVE and job.scope != scope and not job.held for job in jobs),
    )
