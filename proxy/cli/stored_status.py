"""The status while no proxy answers: as much of /status.json as the stores can tell."""

from collections import Counter
from heapq import nsmallest
from pathlib import Path

from proxy.admin import outbox_status
from proxy.admin.attention import Commands, needing_attention
from proxy.cli.admin_client import Status
from proxy.cli.left_in_folder import files_with_jobs
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server
from proxy.config.models import Server
from proxy.config.rules import scope_of
from proxy.failure import StartError
from proxy.policy.job_state import ACTIVE
from proxy.store import job_commands, jobs, reconcile
from proxy.store.access import opened, place_of

_LISTED = 20


def stored_status(file: Path | None, why: str) -> Status:
    """`why` says that no proxy answers, and is the first thing that needs attention."""
    server = load_server(file)
    state, commands = server.state_folder.absolute(), Commands.under(file, server)
    entries, outbox, failure = [], None, None
    try:
        if server.database or (state / "journal.db").exists():
            entries = reconcile.list_entries(server)
        if server.database or (state / "outbox.db").exists():
            outbox = _stored_jobs(server, scope_of(file, server), commands)
    except StartError as error:
        if not server.database:
            raise
        failure = str(error)
    status: Status = {
        "running": False,
        "summary": "No proxy is running",
        "state_dir": place_of(server),
        "config": {"problems": [], "restart_needed": []},
        "redis_up": None,
        "database_up": failure is None if server.database else None,
        "left_in_folder": files_with_jobs(server),
        "tokens": {"failing": False},
        "journal": {
            "counts": Counter(entry.state for entry in entries),
            "failing": False,
            "damaged": list(map(str, reconcile.damaged_files(state))),
            "entries": [commands.with_entry(entry.shown()) for entry in entries[::-1][:_LISTED]],
            "under_way": [],
        },
        "outbox": outbox,
    }
    offers = [commands.offer("Start it", "run")]
    if status["outbox"] and any(host["counts"][state] for host in status["outbox"]["hosts"] for state in ACTIVE):
        offers.append(commands.offer("Or only deliver the jobs", "outbox", "drain"))
    absent = {"kind": "not_running", "title": "No proxy answers", "cause": why, "advice": "", "since": None}
    attention = [absent | {"commands": offers}, *needing_attention(status, (), commands)]
    for item in attention:
        if item["kind"] == "database_down":
            item["cause"] = f"Its open writes and jobs are not listed: {failure}"
    return status | {"attention": attention, "attention_count": len(attention)}


def _stored_jobs(server: Server, scope: str, commands: Commands) -> Status:
    with opened(server, jobs.FORMAT) as (connection, liveness):
        found = list(job_commands.listed(connection, liveness, SYSTEM_CLOCK.epoch(), closed_too=False))
    return outbox_status.summary(
        Counter((job.label, job.state) for job in found),
        Counter(job.label for job in found if job.held),
        nsmallest(_LISTED, found, lambda job: job.state in ACTIVE),  # those that need a person come first
        commands,
        of_other_files=sum(job.state in ACTIVE and job.scope != scope and not job.held for job in found),
    )
