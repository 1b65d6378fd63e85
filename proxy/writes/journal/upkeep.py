"""The journal's regular round. It looks first, and takes the write lock only if there is something to do."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from proxy.store.database import Query, Sql, run_all
from proxy.store.liveness import Alive
from proxy.writes.entry import ANSWERS_FOR, Entry
from proxy.writes.journal import notes, retention
from proxy.writes.journal.rows import Rows
from proxy.writes.journal.table import SELECT, Kind, entry_of, one_of, select
from proxy.writes.states import OPEN, UNDELIVERED, State

_SHOWN = 20
_SLOW_AFTER = 1.0
_NO_JOBS = Kind.WRITE, Kind.ONCE
_GUARDED_SOON = 2 * ANSWERS_FOR  # a guard that lasts longer is a route's own, whose writes look for it anyway


class Overview(NamedTuple):
    counts: dict[str, int]  # of the open writes, by state
    latest: list[Entry]  # of those
    slow: list[Entry]  # the writes that have been under way for longest
    needed_keys: set[str]  # by this file's jobs, and by its writes that still stop their copies
    has_jobs: bool
    has_old_rows: bool  # that an earlier release hashed
    has_chores: bool
    guarded_hosts: frozenset[str] = frozenset()  # with a write whose resend any process has to look for
    has_peers: bool = False


NOTHING_KNOWN = Overview(dict.fromkeys((state.shown for state in OPEN), 0), [], [], set(), False, True, True)


class Tidied(NamedTuple):
    adopted: list[Entry]  # from processes that are dead or silent
    resolved: list[Entry]  # by a person
    dropped: list[Entry]
    is_done: bool


def look(connection: Sql, rows: Rows, liveness: Alive, scope: str, state_folder: Path | None) -> Overview:
    """`state_folder` is where dead processes may have left notes."""
    liveness.claim(rows.process)
    guards = "INDEXED BY writes_by_guard WHERE guarded_until > 0 AND closed_at IS NULL AND guarded_until > ?"
    queries: list[Query] = [
        (f"SELECT state, count(*) FROM writes WHERE {one_of(OPEN)} GROUP BY state", ()),
        (f"SELECT DISTINCT key_id FROM writes {guards} AND scope = ?", (rows.now, scope)),
        (f"SELECT DISTINCT host FROM writes {guards} AND guarded_until < ?", (rows.now, rows.now + _GUARDED_SOON)),
        (f"SELECT DISTINCT key_id FROM job_counts WHERE {one_of(UNDELIVERED)} AND scope = ?", (scope,)),
        ("SELECT 1 FROM job_counts WHERE queue > '' LIMIT 1", ()),
        ("SELECT 1 FROM writes INDEXED BY writes_of_old WHERE client IS NULL LIMIT 1", ()),
        ("SELECT 1 FROM unlogged_verdicts LIMIT 1", ()),
        _OWNERS,
        *(
            (_of_state("time < ? ORDER BY time", kind), (State.UNDER_WAY.value, rows.now - _SLOW_AFTER))
            for kind in _NO_JOBS
        ),
    ]
    counts, guard_keys, hosts, job_keys, jobs, old, verdicts, owners, *slow = run_all(connection, queries)
    latest = [(_of_state("TRUE ORDER BY time DESC", kind), (state,)) for state, _ in counts for kind in _NO_JOBS]
    listed = [entry_of(row) for found in (*slow, *run_all(connection, latest)) for row in found]
    has_notes = state_folder is not None and bool(notes.files_of_the_dead(state_folder, liveness))
    return Overview(
        counts=NOTHING_KNOWN.counts | {State(state).shown: count for state, count in counts},
        latest=sorted((one for one in listed if one.state in OPEN), key=lambda entry: -entry.time),
        slow=sorted((one for one in listed if one.state not in OPEN), key=lambda entry: entry.time)[:_SHOWN],
        needed_keys={key for (key,) in (*guard_keys, *job_keys) if key},
        has_jobs=bool(jobs),
        has_old_rows=bool(old),
        has_chores=bool(verdicts or has_notes or _orphans(connection, rows, liveness, [name for (name,) in owners])),
        guarded_hosts=frozenset(host for (host,) in hosts),
        has_peers=liveness.has_peers(rows.process),
    )


def tidy(
    connection: Sql, rows: Rows, liveness: Alive, state_folder: Path | None, expected: float | None, room: int
) -> Tidied:
    """`expected` is the date by the monotonic clock, if that is known."""
    adopted = adopt(connection, rows, liveness)
    if state_folder is not None:
        adopted += _adopt_notes(connection, rows, liveness, state_folder)
    if resolved := select(connection, "WHERE id IN (SELECT id FROM unlogged_verdicts)"):
        rows.execute("DELETE FROM unlogged_verdicts")
    dropped = retention.trim(connection, rows, retention.trusted_date(connection, rows.now, expected))
    erased = retention.erase(connection, rows, room)
    rows.flush()
    return Tidied(adopted, resolved, dropped, is_done=max(len(dropped), erased) < retention.AT_ONCE)


def adopt(connection: Sql, rows: Rows, liveness: Alive) -> list[Entry]:
    """What dead or silent processes had under way. Returns those whose state that changes."""
    owners = [name for (name,) in connection.execute(*_OWNERS)]
    orphans = [rows.put(entry) for entry in _orphans(connection, rows, liveness, owners)]
    return [entry for entry in orphans if entry.state != rows.stored[entry.id].state]


_OWNERS: Query = "SELECT DISTINCT owner FROM writes INDEXED BY writes_by_owner WHERE owner IS NOT NULL", ()


def _of_state(rest: str, kind: Kind) -> str:
    return f"{SELECT} INDEXED BY writes_by_state WHERE state = ? AND kind = {kind:d} AND {rest} LIMIT {_SHOWN}"


def _orphans(connection: Sql, rows: Rows, liveness: Alive, owners: list[str]) -> list[Entry]:
    dead = [owner for owner in owners if owner != rows.process and not liveness.is_alive(owner)]
    stored = [entry for owner in dead for entry in select(connection, "WHERE owner = ?", owner)]
    return [now for entry in stored if (now := rows.read(entry)) != entry]


def _adopt_notes(connection: Sql, rows: Rows, liveness: Alive, state_folder: Path) -> list[Entry]:
    """A file goes once the journal has all that it holds, so not before the next round."""
    adopted = []
    for path in notes.files_of_the_dead(state_folder, liveness):
        with suppress(OSError):  # another user's file, which `outrigger journal` names
            adopted += (unstored := notes.unstored(path, connection, rows.now))
            if not unstored:
                path.unlink()
    return list(map(rows.put, adopted))
