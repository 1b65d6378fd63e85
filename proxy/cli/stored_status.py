"""The status while no proxy answers: as much of /status.json as the stores can tell."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import nsmallest
from pathlib import Path

from proxy.admin import outbox_status
from proxy.admin.attention import Commands, attention_item, needing_attention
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
_CONTENTS = {"journal": "open writes", "outbox": "jobs"}


def stored_status(file: Path | None, why: str) -> Status:
    """`why` says that no proxy answers, and is the first thing that needs attention."""
    server = load_server(file)
    state, commands = server.state_folder.absolute(), Commands.under(file, server)
    entries, outbox, failures = [], None, dict[str, str]()
    with _noting_failure("journal", server, failures):
        if server.database or (state / "journal.db").exists():
            entries = reconcile.list_entries(server)
    with _noting_failure("outbox", server, failures):
        if server.database or (state / "outbox.db").exists():
            outbox = _stored_jobs(server, scope_of(file, server), commands)
    is_down = failures.keys() == _CONTENTS.keys()
    status: Status = {
        "running": False,
        "summary": "No proxy is running",
        "state_dir": place_of(server),
        "config": {"problems": [], "restart_needed": []},
        "redis_up": None,
        "database_up": not is_down if server.database else None,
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
    attention = [attention_item("not_running", "No proxy answers", why, *offers)]
    for store, failure in () if is_down else failures.items():
        cause = f"Its {_CONTENTS[store]} are not listed: {failure}"
        attention.append(attention_item("store_failing", f"The {store} cannot be read", cause))
    attention += needing_attention(status, (), commands)
    for one in attention:
        if one["kind"] == "database_down":
            one["cause"] = f"Its open writes and jobs are not listed: {failures['journal']}"
    return status | {"attention": attention, "attention_count": len(attention)}


@contextmanager
def _noting_failure(store: str, server: Server, failures: dict[str, str]) -> Iterator[None]:
    """A database that fails is part of the status. A folder that cannot be read ends the command."""
    try:
        yield
    except StartError as error:
        if not server.database:
            raise
        failures[store] = str(error)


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
