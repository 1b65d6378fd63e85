"""The one list of what needs a person, with the commands that mend each. It is a pure function of the status."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from proxy.addresses import as_ip
from proxy.clock import iso_time
from proxy.config.models import Server
from proxy.observe import mask
from proxy.phrases import counted
from proxy.writes.entry import Entry
from proxy.writes.proof import Proof
from proxy.writes.states import GOING_ON

GAP_KINDS = ("reference_missing", "route_unmatched", "lookup_failing", "not_intercepted", "cost_unread")
KINDS = (
    "host",
    "open_writes",
    *GAP_KINDS,
    "jobs",
    "jobs_held",
    "outbox_full",
    "outbox_key_missing",
    "store_failing",
    "database_down",
    "journal_damaged",
    "config_rejected",
    "restart_needed",
    "secret_file_unusable",
    "redis_down",
)
_ALL_IS_WELL = "All is well"
_FAILING = {
    "journal": ("The journal cannot be written", "No job is accepted or sent, and writes under `once` are refused."),
    "tokens": ("Refresh tokens cannot be stored", "None is used, so calls that need a new access token fail."),
}
_JOB_CHOICES = {
    "rejected": {"See why": "show {}", "Send it again": "retry {}", "Give it up": "drop {}"},
    "unknown": {"If the API has it": "drop {} --saved", "If it does not": "retry {} --not-saved"},
    "expired": {"Send it again": "retry {}", "Give it up": "drop {}"},
    "waiting": {"Send it where the file now leads": "retry {}", "Give it up": "drop {}"},
}
_JOB_ADVICE = {
    "rejected": "The API refused them. Mend the cause, then send them again or drop them.",
    "unknown": "They may have been saved. Check each with the API, unless its lookup settles it.",
    "expired": "They were not delivered in time. Send them again, or drop them.",
}


class Commands(NamedTuple):
    """Writes commands that work as printed, in any folder."""

    before: str  # the variable that names the state folder, if one does
    after: str  # the option that names the file

    @classmethod
    def under(cls, file: Path | None, server: Server) -> "Commands":
        folder = None if server.state_dir else os.environ.get("OUTRIGGER_STATE_DIR")
        before = f"OUTRIGGER_STATE_DIR={shlex.quote(str(Path(folder).absolute()))} " if folder else ""
        return cls(before, f" -c {shlex.quote(os.path.abspath(file))}" if file else "")  # noqa: PTH100

    def offer(self, purpose: str, *words: str) -> dict[str, str]:
        return {"purpose": purpose, "command": f"{self.before}outrigger {shlex.join(words)}{self.after}"}

    def with_entry(self, write: Entry, *, is_saved_by_another: bool = False) -> dict[str, Any]:
        entry: dict[str, Any] = write.shown() | _times_of(write) | {"error": write.error}
        choices = {"If the API has it": "--saved", "If it does not": "--not-saved"} if write.needs_a_person else {}
        if is_saved_by_another and write.proof is Proof.UNKNOWN and write.state not in GOING_ON:
            choices = {"If the API has it twice": "--saved", "If it has it once": "--not-saved"}
        offers = [self.offer(purpose, "journal", "resolve", entry["id"], word) for purpose, word in choices.items()]
        # With the key, anyone could fetch the API's stored reply, or make it take a later write for a resend.
        return entry | {"commands": offers, "idempotency_key": (key := entry["idempotency_key"]) and mask.token(key)}

    def with_job(self, entry: Entry) -> dict[str, Any]:
        job: dict[str, Any] = entry.shown_as_job() | _times_of(entry) | {"job": True, "duplicates": entry.duplicates}
        choices = _JOB_CHOICES.get(job["state"], {}) if entry.needs_a_person else {}
        offers = []
        for purpose, line in choices.items():
            if job["overtaken"] and line.startswith("retry"):
                purpose = f"{purpose} (this may undo a newer write)"
                line = f"{line} --force"
            offers.append(self.offer(purpose, "outbox", *line.format(job["id"]).split()))
        return job | {"commands": offers}


def _times_of(entry: Entry) -> dict[str, Any]:
    times = {"saved_at": entry.saved_at, "changed_at": entry.changed_at or entry.time}
    return {name: date and iso_time(date) for name, date in times.items()}


def needing_attention(
    status: dict[str, Any], bad_hosts: Sequence[dict[str, Any]], run: Commands
) -> list[dict[str, Any]]:
    """In order of urgency: what can lose a write comes first."""
    return [
        *_of_stores(status, run),
        *_of_outbox(status["outbox"], run),
        *_of_journal(status["journal"], run),
        *(_of_gap(gap, run) for gap in status["unprotected"]),
        *_of_process(status, run),
        *(_of_host(host, run) for host in bad_hosts),
    ]


def things_need_attention(count: int) -> str:
    return f"{counted(count, 'thing')} {'needs' if count == 1 else 'need'} attention"


def headline(attention: int, levels: Counter[str], *, has_failed_lately: bool) -> str:
    if attention:
        return things_need_attention(attention)
    if levels["warn"]:
        return f"Nothing needs attention; {counted(levels['warn'], 'host')} to watch"
    if has_failed_lately:
        return "Nothing needs attention now; calls failed in the last minutes"
    return _ALL_IS_WELL if levels["ok"] else "Nothing needs attention; no calls lately"


def calm_headline(of_now: str, to_look_at: int | None) -> str:
    """For when nothing needs attention. `to_look_at` is None if the last day's references were not counted."""
    if to_look_at:
        return f"Nothing needs attention now; references to look at: {to_look_at:,} in the last 24 hours"
    if to_look_at is None and of_now == _ALL_IS_WELL:
        return "Nothing needs attention now; the last 24 hours are not counted"
    return of_now


def attention_item(kind: str, title: str, cause: str, *commands: dict[str, str], **more: object) -> dict[str, Any]:
    return {"kind": kind, "title": title, "cause": cause, "advice": "", "since": None, "commands": commands} | more


def _of_host(host: dict[str, Any], run: Commands) -> dict[str, Any]:
    name = host["host"]
    state = host["state"]
    if state == "backlog":
        offer = run.offer("List the jobs", "outbox")
    elif " CA" in host["advice"]:
        offer = run.offer("Print the CA", "ca")
    elif state == "throttled":
        authority = f"[{name}]" if ":" in name and as_ip(name) else name.replace("*", "any")
        offer = run.offer("See its settings", "explain", f"https://{authority}/")
    else:
        offer = run.offer("See what it has cost", "status", "--since", "1h")
    more = {"advice": host["advice"], "since": host["since"], "host": name}
    return attention_item("host", f"{name}: {state}", host["cause"], offer, **more)


def _of_stores(status: dict[str, Any], run: Commands) -> Iterator[dict[str, Any]]:
    for file in status["left_in_folder"]:
        cause = f"They belong to {file}, and are not in the database. Deliver them, or give that file the `database`."
        its_own = run._replace(after=f" -c {shlex.quote(file)}")
        offers = its_own.offer("List them", "outbox"), its_own.offer("Deliver them", "outbox", "drain")
        yield attention_item("jobs_held", "Jobs are left in the state folder", cause, *offers)
    if status["database_up"] is False:  # one item, and none for each of the stores that fail with it
        cause = (
            "No job is accepted or sent, no refresh token is used, and the open writes and jobs may not all be listed."
        )
        advice = "Check that PostgreSQL runs, has room, and can be reached at `server.database`."
        yield attention_item(
            "database_down", "The database is down", cause, run.offer("Try it", "journal"), advice=advice
        )
        return
    if status["journal"]["lacks_key"]:
        keys = "server.outbox_key" + " or the key in state_dir" * (status["database_up"] is None)
        cause = f"No job is accepted or sent, and `dedupe` refuses writes. Restore {keys}, or drop the jobs."
        yield attention_item(
            "outbox_key_missing", "The outbox's key is missing", cause, run.offer("List the jobs", "outbox")
        )
    mend = "that state_dir is writable and has room" if status["database_up"] is None else "the database's own log"
    for store, (title, effect) in _FAILING.items():
        if status[store] and status[store]["failing"]:
            yield attention_item("store_failing", title, f"{effect} Check {mend}.")


def _of_journal(journal: dict[str, Any], run: Commands) -> Iterator[dict[str, Any]]:
    for file in journal["damaged"]:
        checked = file.replace(".damaged-", ".checked-")
        yield attention_item(
            "journal_damaged",
            "A damaged journal was set aside",
            "Its open writes are not listed. Check the writes from before that time with their APIs.",
            {"purpose": "Once that is done", "command": shlex.join(["mv", file, checked])},
        )
    if counts := +Counter(journal["counts"]):
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        cause = f"{states}."
        cause += " Send those that were not saved again, after you have read their notes." * ("not_saved" in counts)
        cause += " Check those in doubt with the API, then close them." * (counts.keys() != {"not_saved"})
        yield attention_item(
            "open_writes", counted(counts.total(), "open write"), cause, run.offer("List them", "journal")
        )


def _of_gap(gap: dict[str, Any], run: Commands) -> dict[str, Any]:
    offer = run.offer("Check the file", "check")
    return attention_item(gap["kind"], gap["title"], gap["cause"], offer, advice=gap["advice"])


def _of_outbox(outbox: dict[str, Any] | None, run: Commands) -> Iterator[dict[str, Any]]:
    if outbox is None:
        return
    listing = run.offer("List the jobs", "outbox")
    if outbox["full"]:
        cause = "No more writes are accepted as jobs. Raise server.outbox_size, or drop jobs."
        yield attention_item("outbox_full", "The outbox is full", cause, listing)
    for state, advice in _JOB_ADVICE.items():
        if count := sum(host["counts"][state] for host in outbox["hosts"]):
            offers = [run.offer("List them", "outbox", "--state", state)]
            yield attention_item("jobs", counted(count, f"{state} job"), advice, *offers)
    if held := sum(host["held"] for host in outbox["hosts"]) + outbox["of_other_files"]:
        cause = "The file as it is cannot send them, or they belong to another. Mend it, or send them where it leads."
        yield attention_item("jobs_held", counted(held, "held job"), cause, listing)


def _of_process(status: dict[str, Any], run: Commands) -> Iterator[dict[str, Any]]:
    config = status["config"]
    if config["problems"]:
        cause = "\n".join(config["problems"])
        advice = "The previous settings stay in force."
        yield attention_item(
            "config_rejected", "The file was rejected", cause, run.offer("Check it", "check"), advice=advice
        )
    if config["restart_needed"]:
        cause = f"The change to {', '.join(config['restart_needed'])} is not applied. Restart the proxy."
        yield attention_item("restart_needed", "A change needs a restart", cause)
    if unusable := config["unusable_secrets"]:
        advice = "Its previous value stays in force, but the next start will fail."
        yield attention_item("secret_file_unusable", "A secret file cannot be used", "; ".join(unusable), advice=advice)
    if status["redis_up"] is False:
        yield attention_item(
            "redis_down", "Redis is down", "Each instance keeps to its share of the limits until it is back."
        )
