"""One host's jobs in the store: which is next, and how some of them step aside."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from proxy.store.database import Query, Sql, run_all
from proxy.writes.entry import Entry
from proxy.writes.jobs.lanes import Place
from proxy.writes.jobs.schedule import Move
from proxy.writes.jobs.steps import blocker_of
from proxy.writes.journal.queries import before_job
from proxy.writes.journal.table import IS_A_JOB_LEFT, SELECT, JobCount, entry_of

_OF_THE_LINE = f"{IS_A_JOB_LEFT} AND scope = ? AND account = ? AND queue = ? AND held = ''"
_IN_LINE = f"INDEXED BY jobs_in_line WHERE {_OF_THE_LINE}"
_INDEX_OF = {
    "caller": "INDEXED BY waiting_by_caller",
    "url": "INDEXED BY waiting_by_url",
    "client": "INDEXED BY jobs_in_line",
    "id": "",
}
_MOVED_AT_ONCE = 2000  # the rest follow as they reach the front


class Line(NamedTuple):
    scope: str
    account: str
    queue: str

    @classmethod
    def of_job(cls, job: Entry) -> "Line":
        assert job.job is not None
        return cls(job.scope, job.account, job.job.queue)

    @classmethod
    def of_count(cls, count: JobCount) -> "Line":
        return cls(count.scope, count.account, count.queue)


class Next(NamedTuple):
    job: Entry | None
    place: Place | None
    empty: list[Place]  # those that have no job to offer
    sending: set[str]  # the IDs of the jobs that are, in any process
    is_blocked: bool = False  # it has to wait for an earlier job for its record
    first_part: bytes | None = None


def next_job(
    connection: Sql, line: Line, places: Sequence[Place], but: Collection[str], last: Collection[str] = ()
) -> Next:
    """Of the first jobs at these places, the one that came first. The lanes in `last` come after all others."""
    sending_query = f"SELECT id FROM writes {_IN_LINE} AND state = 'sending'", line
    sending_rows, *fronts = run_all(connection, [sending_query, *(_front(line, place, len(but)) for place in places)])
    sending = {job_id for (job_id,) in sending_rows}
    jobs = [next((job for job in map(entry_of, rows) if job.id not in but), None) for rows in fronts]
    empty = [place for place, job in zip(places, jobs, strict=True) if job is None]
    offered = [(job, place) for job, place in zip(jobs, places, strict=True) if job is not None]
    if not offered:
        return Next(None, None, empty, sending)
    job, place = min(offered, key=lambda pair: (pair[1].lane in last, pair[0].position))
    earlier, part = run_all(connection, [before_job(job), ("SELECT data FROM parts WHERE id = ? AND n = 0", (job.id,))])
    is_blocked = blocker_of(job, list(map(entry_of, earlier))) is not None
    return Next(job, place, empty, sending, is_blocked, part[0][0] if part else None)


def side_lanes(connection: Sql, line: Line) -> list[str]:
    query = f"SELECT DISTINCT lane FROM writes {_IN_LINE} AND state = 'waiting' AND lane > '' AND lane < 'z'"
    return [lane for (lane,) in connection.execute(query, line)]


def last_position(connection: Sql, line: Line) -> int:
    query = f"SELECT coalesce(max(position), 0) FROM writes {_IN_LINE} AND state = 'waiting'"
    return int(connection.execute(query, line).fetchone()[0])


def step_aside(connection: Sql, line: Line, move: Move) -> None:
    if not move.value:
        which = f"{_IN_LINE} AND {move.column} IS NULL"
    else:
        which = f"{_INDEX_OF[move.column]} WHERE {_OF_THE_LINE} AND {move.column} = ?"
    chosen = f"SELECT id FROM writes {which} AND state = 'waiting' AND lane = ?"
    query = f"UPDATE writes SET lane = ? WHERE id IN ({chosen} ORDER BY position LIMIT {_MOVED_AT_ONCE})"
    connection.execute(query, (move.target, *line, *filter(None, [move.value]), move.source))


def _front(line: Line, place: Place, spare: int) -> Query:
    other_urls = "".join(" AND url <> ?" for _ in place.but_urls)
    clauses = f"AND state = 'waiting' AND lane = ? AND position > ?{other_urls} ORDER BY position LIMIT ?"
    return f"{SELECT} {_IN_LINE} {clauses}", (*line, place.lane, place.after or -1, *place.but_urls, spare + 1)
