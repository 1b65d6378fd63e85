"""The outbox's regular round: who leads, what dead processes left, what has expired, and what there is."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from proxy.policy.job_state import ACTIVE, CLOSED, NEED_A_PERSON, JobState, Prospect
from proxy.store import job_steps, jobs
from proxy.store.database import Sql
from proxy.store.jobs import SUPERSEDED, Job, Tally, select
from proxy.store.liveness import Alive

_AT_ONCE = 500  # so that no round holds the store for long
_SHOWN = 20
_IN_ORDER = "WHERE state = ? AND scope = ? AND held = ? AND queue = ? ORDER BY position"
_DUE = "WHERE state = ? AND scope = ? AND held = '' AND expires < ? ORDER BY expires"


class Dates(NamedTuple):
    """The date, and the latest jump ahead that this process saw. That jump ages no job from before it."""

    now: float
    jump: float = 0
    jumped_to: float = 0

    def has_passed(self, moment: float, set_at: float) -> bool:
        return moment < self.now - (self.jump if set_at < self.jumped_to else 0)

    def has_expired(self, job: Job) -> bool:
        return self.has_passed(job.expires, job.expires - job.keep)


@dataclass(slots=True)
class Survey:
    leads: bool = False  # one process delivers all the jobs of a file, which keeps their order
    nudges: int = 0
    tallies: list[Tally] = field(default_factory=list)  # of this file
    unled: Counter[str] = field(default_factory=Counter)  # the active jobs of other files that no process runs
    moved: list[Job] = field(default_factory=list)  # in this round
    oldest: dict[str, float] = field(default_factory=dict)  # for each host's label, when its oldest active job came
    last_position: int = 0
    lookups_due: dict[str, float] = field(default_factory=dict)  # for each queue
    need_a_person: list[Job] = field(default_factory=list)  # the first few


def survey(connection: Sql, scope: str, owner: str, liveness: Alive, dates: Dates) -> Survey:
    liveness.claim(owner)
    leaders = {name: (leader, nudges) for name, leader, nudges in connection.execute("SELECT * FROM leaders")}
    leader, nudges = leaders.get(scope, ("", 0))
    if leader != owner and not (leader and liveness.is_alive(leader)):
        _take_lead(connection, scope, leader := owner)
    moved = [job_steps.adopt(connection, job, dates.now) for job in job_steps.orphans(connection, liveness, owner)]
    moved += _expire(connection, scope, dates) if leader == owner else []
    for closed in {(one.state, one.scope) for one in jobs.tallies(connection) if one.state in CLOSED}:
        old = select(connection, f"{_DUE} LIMIT {_AT_ONCE}", *closed, dates.now)
        jobs.delete(connection, [job.id for job in old if dates.has_passed(job.expires, job.time)])
    tallies = jobs.tallies(connection)
    unled: Counter[str] = Counter()
    for one in tallies:
        if one.scope != scope and one.state in ACTIVE and not liveness.is_alive(leaders.get(one.scope, ("-", 0))[0]):
            unled[one.scope] += one.jobs
    own = [one for one in tallies if one.scope == scope]
    return _with_details(connection, Survey(leader == owner, nudges, own, unled, moved))


def reconsider(connection: Sql, scope: str) -> None:
    """After a start or a reload: what the file could not serve, it now may."""
    held = "state = 'waiting' AND scope = ? AND held > '' AND held <> ?"
    connection.execute(f"UPDATE jobs SET held = '' WHERE {held}", (scope, SUPERSEDED))
    unknown = "state = 'unknown' AND scope = ?"
    connection.execute(f"UPDATE jobs SET lookup_due = 0, prospect = ? WHERE {unknown}", (Prospect.GOOD.value, scope))


def prospect(connection: Sql, scope: str) -> Prospect:
    """The best of any lookup, and of the first job of any queue."""
    query = "SELECT coalesce(max(prospect), 0) FROM jobs WHERE scope = ? AND lookup_due IS NOT NULL"
    found = [Prospect(connection.execute(query, (scope,)).fetchone()[0])]
    for one in jobs.tallies(connection):
        if one.scope == scope and one.state in ACTIVE and not one.held:
            for first in select(connection, f"{_IN_ORDER} LIMIT 1", one.state, scope, "", one.queue):
                found.append(Prospect.POOR if first.status or first.error else Prospect.GOOD)
    return max(found)


def _take_lead(connection: Sql, scope: str, owner: str) -> None:
    query = "INSERT INTO leaders VALUES (?, ?, 0) ON CONFLICT (scope) DO UPDATE SET owner = excluded.owner"
    connection.execute(query, (scope, owner))
    connection.execute("UPDATE jobs SET lookup_since = NULL WHERE state = 'unknown' AND scope = ?", (scope,))
    reconsider(connection, scope)


def _expire(connection: Sql, scope: str, dates: Dates) -> list[Job]:
    return [
        job_steps.move(connection, job, job.state_when_expired, dates.now)
        for job in select(connection, f"{_DUE} LIMIT {_AT_ONCE}", JobState.WAITING.value, scope, dates.now)
        if dates.has_expired(job)
    ]


def _with_details(connection: Sql, survey: Survey) -> Survey:
    oldest: dict[str, float] = {}
    due: dict[str, float] = {}
    last, shown = 0, list[Job]()
    for one in survey.tallies:
        ours = one.state, one.scope, one.held, one.queue
        if one.state in ACTIVE:
            (first,), (newest,) = (select(connection, f"{_IN_ORDER} {way} LIMIT 1", *ours) for way in ("ASC", "DESC"))
            oldest[one.label], last = min(first.time, oldest.get(one.label, first.time)), max(last, newest.position)
        if (one.state in NEED_A_PERSON or one.held) and len(shown) < _SHOWN:
            shown += select(connection, f"{_IN_ORDER} LIMIT {_SHOWN - len(shown)}", *ours)
        if one.state == JobState.UNKNOWN and (asked := next_lookups(connection, one.scope, one.queue, 1)):
            due[one.queue] = asked[0].lookup_due or 0
    return replace(survey, oldest=oldest, last_position=last, lookups_due=due, need_a_person=shown)


def next_lookups(connection: Sql, scope: str, queue: str, most: int) -> list[Job]:
    clauses = "WHERE scope = ? AND queue = ? AND lookup_due IS NOT NULL ORDER BY lookup_due LIMIT ?"
    return select(connection, clauses, scope, queue, most)
