"""Finds open writes and jobs by part of a correlation ID, reference or path.

No index serves that, and one would cost every write. So the rows are read in pages along the indexes that exist, the
latest first, each page in a turn of its own on the store's thread.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from proxy.policy.job_state import CLOSED
from proxy.store import entries, jobs
from proxy.store.database import Sql
from proxy.store.jobs import SHORT_ID

Read = Callable[[Callable[[Sql], Any]], Awaitable[Any]]

_PAGE, _MOST_PAGES = 1000, 250
_END = 2**62


class Found(NamedTuple):
    shown: list[dict[str, object]]
    complete: bool  # nothing was left unread


class _Table(NamedTuple):
    name: str
    group: str  # the start of an index
    order: str  # its last column
    shown_id: str
    select: Callable[..., Sequence[entries.Entry | jobs.Job]]


_ENTRIES = _Table("entries", "state = ?", "time", "id", entries.select)
# Only the start of a job's ID is matched, or the rest could be guessed digit by digit.
_JOBS = _Table(
    "jobs", "state = ? AND scope = ? AND held = ? AND queue = ?", "position", f"substr(id, 1, {SHORT_ID})", jobs.select
)


async def open_writes(read: Read, text: str, most: int) -> Found:
    return await _scan(read, _ENTRIES, [(state,) for state in (entries.UNDER_WAY, *entries.OPEN)], text, most)


async def stored_jobs(read: Read, text: str, most: int) -> Found:
    groups = {(one.state, one.scope, one.held, one.queue) for one in await read(jobs.tallies)}
    return await _scan(read, _JOBS, sorted(groups, key=lambda group: (group[0] in CLOSED, group)), text, most)


async def _scan(read: Read, table: _Table, groups: Sequence[tuple[str, ...]], text: str, most: int) -> Found:
    pattern = "%" + re.sub(r"[!%_]", r"!\g<0>", text) + "%"
    shown: list[dict[str, object]] = []
    pages = 0
    for group in groups:
        before: float | None = _END
        while before is not None:
            if pages == _MOST_PAGES or len(shown) >= most:
                return Found(shown[:most], False)
            found, before = await read(partial(_page, table, group, before, pattern, most + 1))
            shown, pages = shown + found, pages + 1
    return Found(shown[:most], len(shown) <= most)


def _page(
    table: _Table, group: tuple[str, ...], before: float, pattern: str, most: int, connection: Sql
) -> tuple[list[dict[str, object]], float | None]:
    """The matches among the next rows, and where those end, unless they are the last."""
    rest, order = f"WHERE {table.group} AND {table.order} < ?", f"ORDER BY {table.order} DESC"
    query = f"SELECT {table.order} FROM {table.name} {rest} {order} LIMIT 1 OFFSET {_PAGE}"
    (end,) = connection.execute(query, (*group, before)).fetchone() or (None,)
    columns = table.shown_id, "correlation_id", "reference", "host || path"
    matches = " OR ".join(f"lower({column}) LIKE lower(?) ESCAPE '!'" for column in columns)
    clauses = f"{rest} AND {table.order} >= ? AND ({matches}) {order} LIMIT {most}"
    found = table.select(connection, clauses, *group, before, -_END if end is None else end, *[pattern] * len(columns))
    return [one.shown() for one in found], end
