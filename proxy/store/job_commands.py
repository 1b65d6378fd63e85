"""What the commands do with jobs. A change is made to all the jobs that were named, or to none."""

import re
from collections import Counter
from collections.abc import Iterator

from proxy.failure import StartError
from proxy.policy.job_state import CLOSED, LEFT, JobState
from proxy.store import job_steps, jobs
from proxy.store.database import Sql
from proxy.store.jobs import SHORT_ID, Job, one_of, select
from proxy.store.liveness import Alive


def listed(connection: Sql, liveness: Alive, now: float, *, closed_too: bool) -> Iterator[Job]:
    orphans = {job.id for job in job_steps.orphans(connection, liveness)}
    for job in select(connection, f"WHERE {one_of((*LEFT, *CLOSED) if closed_too else LEFT)} ORDER BY position"):
        yield job._replace(state=job_steps.state_of_orphan(job, now).value) if job.id in orphans else job


def counts(connection: Sql, liveness: Alive, now: float) -> Counter[str]:
    """Of the jobs that are left, by state."""
    found: Counter[str] = Counter()
    for one in jobs.tallies(connection):
        found[one.state] += one.jobs * (one.state in LEFT)
    for job in job_steps.orphans(connection, liveness):
        found.update({job.state: -1, job_steps.state_of_orphan(job, now).value: 1})
    return +found


def named(connection: Sql, start: str) -> Job:
    if not re.fullmatch(f"[0-9a-f]{{{SHORT_ID},32}}", start := start.lower()):
        raise StartError(f"{start!r} is no job's ID; give its first {SHORT_ID} digits or more, from `outrigger outbox`")
    found = select(connection, "WHERE id >= ? AND id < ? LIMIT 2", start, f"{start}g")
    if len(found) != 1:
        raise StartError(f"{'several jobs have an' if found else 'no job has an'} ID that starts with {start}")
    return found[0]


def chosen(
    connection: Sql, liveness: Alive, now: float, ids: list[str], state: str | None, scope: str | None
) -> list[Job]:
    """`state` chooses among the jobs of `scope`, or of every file if that is None."""
    for job in job_steps.orphans(connection, liveness):
        job_steps.adopt(connection, job, now)
    found = select(connection, "WHERE state = ? ORDER BY position", state) if state else []
    found = [job for job in found if scope in (None, job.scope)]
    found += {job.id: job for start in ids for job in [named(connection, start)]}.values()
    for job in found:
        if job.state == JobState.SENDING or job.state in CLOSED:
            raise StartError(f"job {job.id[:SHORT_ID]} is {job.state}, so nothing was changed")
    return found


def retry(connection: Sql, found: list[Job], scope: str, now: float, not_saved: bool, force: bool) -> None:
    """They go first, since they came first. They now belong to this file, and go where it leads."""
    for job in found:
        name, is_in_line = job.id[:SHORT_ID], job.state == JobState.WAITING and not job.held and job.scope == scope
        if job.state == JobState.UNKNOWN and not not_saved:
            raise StartError(f"job {name} may have been saved. Check with the API, and if it was not, add --not-saved")
        if job.overtaken and not (force or is_in_line):
            raise StartError(f"job {name} was overtaken by a newer write, which it might undo. To send it, add --force")
        changes: dict[str, object] = {"scope": scope, "held": "", "retried": 1, "expires": now + job.keep}
        if not is_in_line:
            changes["destination"] = ""
        if job.state != JobState.WAITING:
            changes |= job_steps.AFRESH
        job_steps.move(connection, job, JobState.WAITING, now, None, **changes)
    job_steps.nudge(connection)


def drop(connection: Sql, found: list[Job], now: float, saved: bool) -> None:
    for job in found:
        job_steps.move(connection, job, JobState.SAVED if saved else JobState.DROPPED, now)
    job_steps.nudge(connection)
