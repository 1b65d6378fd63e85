"""What `outrigger outbox` does with jobs. A change is made to all the jobs that were named, or to none."""

import re
from collections import Counter

from proxy.config.selectors import shown_reference
from proxy.failure import StartError
from proxy.writes.entry import ANY_ACCOUNT, SHORT_ID, Entry, Standing
from proxy.writes.jobs.survey import announce_command
from proxy.writes.journal.access import Opened
from proxy.writes.journal.commands import entries
from proxy.writes.journal.steps import afresh
from proxy.writes.journal.table import IS_A_JOB, job_counts, one_of
from proxy.writes.proof import Proof
from proxy.writes.states import CLOSED, UNDELIVERED, Event, State


def listed(journal: Opened, *, closed_too: bool) -> list[Entry]:
    states = (*UNDELIVERED, *CLOSED) if closed_too else UNDELIVERED
    return sorted(entries(journal, f"{one_of(states)} AND {IS_A_JOB}"), key=lambda job: job.position)


def counts(journal: Opened) -> Counter[str]:
    """Of the jobs that are left, by state."""
    found: Counter[str] = Counter()
    for one in job_counts(journal.connection):
        if one.state in UNDELIVERED and one.state != State.SENDING:
            found[State(one.state).shown] += one.jobs
    found.update(job.state.shown for job in entries(journal, f"state = 'sending' AND {IS_A_JOB}"))
    return found


def named(journal: Opened, start: str) -> Entry:
    """By the start of its ID, or by a reference that only one job has."""
    if len(found := entries(journal, f"reference = ? AND {IS_A_JOB}", shown_reference(start))) == 1:
        return found[0]
    if not re.fullmatch(f"[0-9a-f]{{{SHORT_ID},32}}", start := start.lower()):
        raise StartError(f"{start!r} is no job's ID; give its first {SHORT_ID} digits or more, from `outrigger outbox`")
    found = [entry for entry in entries(journal, "id >= ? AND id < ?", start, f"{start}g") if entry.job]
    if len(found) != 1:
        raise StartError(f"{'several jobs have an' if found else 'no job has an'} ID that starts with {start}")
    return found[0]


def chosen(journal: Opened, ids: list[str], state: str | None, scope: str) -> list[Entry]:
    """`state` chooses among the jobs of `scope`."""
    by_state = listed(journal, closed_too=False) if state else []
    found = [job for job in by_state if job.state.shown == state and job.scope == scope]
    return found + list({job.id: job for start in ids for job in [named(journal, start)]}.values())


def retry(journal: Opened, found: list[Entry], scope: str, *, not_saved: bool, force: bool) -> list[Entry]:
    """They go first, since they came first. They now belong to this file, and go where it leads."""
    retried = [journal.rows.put(_retried(job, scope, journal.rows.now, not_saved, force)) for job in found]
    announce_command(journal.connection)
    return retried


def drop(journal: Opened, found: list[Entry], *, saved: bool) -> None:
    for job in found:
        event = Event.CONFIRM if saved and job.state is not State.DELIVERED else Event.DROP
        journal.rows.put(_after(job, event, journal.rows.now)._replace(reply_size=0))
    announce_command(journal.connection)


def _retried(job: Entry, scope: str, now: float, not_saved: bool, force: bool) -> Entry:
    assert job.job is not None
    deadline = now + job.job.keep
    name = job.short_id
    is_waiting = job.state is State.WAITING
    if job.proof is not Proof.NOT_SAVED and job.state not in (State.WAITING, State.SENDING) and not not_saved:
        what = "was saved" if job.proof is Proof.SAVED else "may have been saved"
        raise StartError(f"job {name} {what}. Check with the API, and if it was not, add --not-saved")
    if job.state in CLOSED and not job.request_size:  # all that is left to do is to free its reference
        return _after(job, Event.DENY, now)._replace(reply_size=0)
    is_overtaken = job.standing is Standing.OVERTAKEN or (job.state in CLOSED and job.standing is Standing.FOLLOWED)
    if is_overtaken and not force:
        raise StartError(f"job {name} was overtaken by a newer write, which it might undo. To send it, add --force")
    if not (is_waiting and not job.held and job.scope == scope):
        job = job._replace(scope=scope, account=ANY_ACCOUNT, destination="")
    job = job._replace(standing=min(job.standing, Standing.FOLLOWED))
    if is_waiting and not not_saved:  # a doubt that it has stays with it
        job = _after(job, Event.RETRY, now)._replace(proof=job.proof)
    else:
        job = afresh(_after(job, Event.RETRY, now))
    return job.changing_job(held="", lane="", is_retried=True, deadline=deadline)


def _after(job: Entry, event: Event, now: float) -> Entry:
    if (changed := job.after(event, now, owner=None)) is None:
        raise StartError(f"job {job.short_id} is {job.state.shown}, so nothing was changed")
    return changed
