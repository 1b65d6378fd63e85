"""What became of references. All the writes that are namesakes have one outcome between them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from heapq import nlargest
from typing import Any, NamedTuple

from proxy.store.database import Sql
from proxy.writes.entry import Entry
from proxy.writes.journal.access import Opened
from proxy.writes.journal.table import one_of, select
from proxy.writes.proof import Proof
from proxy.writes.states import CLOSED, GOING_ON, State

_AT_ONCE = 500  # values in one query
_COLUMNS = "SELECT id, coalesce(namesake, id), method, time, state, proof FROM writes"
_NOT_CLOSED = one_of(state for state in State if state not in CLOSED)
# A namesake has a row here only if one of its writes was saved, or may have been. It has the least and the most
# times that it was saved.
_SAVES = """
    SELECT namesake, count(DISTINCT CASE WHEN proof = 'saved' THEN coalesce(idempotency_key, id) END),
        count(DISTINCT coalesce(idempotency_key, id))
    FROM writes INDEXED BY writes_by_namesake
    WHERE namesake IN ({}) AND hold IS NOT NULL AND proof <> 'not_saved' GROUP BY namesake"""
_LATEST_DOUBT = """
    INDEXED BY writes_by_namesake WHERE namesake = ? AND hold IS NOT NULL AND proof = 'unknown'
    ORDER BY time DESC LIMIT 1"""
_CLOSED_SINCE = "INDEXED BY writes_by_end WHERE reference IS NOT NULL AND closed_at IS NOT NULL AND closed_at >= ?"
_OWNED = "INDEXED BY writes_by_owner WHERE owner IS NOT NULL AND reference IS NOT NULL AND changed_at >= ?"


class Outcome(StrEnum):
    SAVED = "saved"
    REPEATED = "repeated"  # a POST saved it more than once
    MAYBE_REPEATED = "maybe_repeated"  # one POST saved it, and another may have
    NOT_SAVED = "not_saved"
    UNKNOWN = "unknown"
    WAITING = "waiting"  # under way, or a job


NEED_A_LOOK = (Outcome.REPEATED, Outcome.MAYBE_REPEATED, Outcome.NOT_SAVED, Outcome.UNKNOWN)


class _Write(NamedTuple):
    id: str
    namesake: str
    method: str
    time: float
    state: str
    proof: str


class Outcomes(NamedTuple):
    counts: dict[str, int]
    to_look_at: list[tuple[Outcome, Entry]]  # the latest first


def since(journal: Opened, date: float, most: int) -> Outcomes:
    """Of the references that had a write end or change after this date."""
    connection = journal.connection
    others = f"INDEXED BY writes_by_state WHERE {_NOT_CLOSED} AND reference IS NOT NULL AND changed_at >= ?"
    rows = connection.execute(f"{_COLUMNS} {_CLOSED_SINCE} UNION ALL {_COLUMNS} {others}", (date, date))
    writes = {row[0]: row for row in rows}
    # A process that was killed has left its writes stored as under way, or only noted.
    noted = [entry for entry in journal.noted if entry.reference is not None and entry.time >= date]
    left = {entry.id: entry for entry in (*noted, *map(journal.rows.read, select(connection, _OWNED, date)))}
    writes |= {entry.id: _write_of(entry) for entry in left.values()}
    stopped = "SELECT coalesce(sum(duplicates), 0) FROM stopped WHERE minute >= ?"
    (duplicates,) = connection.execute(stopped, (int(date // 60),)).fetchone()
    return _summed(connection, writes.values(), int(duplicates), most, left)


def has_more_than(connection: Sql, writes: int, since: float) -> bool:
    """Of those that have a reference, and have ended."""
    query = f"SELECT 1 FROM writes {_CLOSED_SINCE} LIMIT 1 OFFSET ?"
    return connection.execute(query, (since, writes)).fetchone() is not None


def of_entries(connection: Sql, ids: Collection[str], duplicates: int, most: int) -> Outcomes:
    rows = _in_pages(connection, f"{_COLUMNS} WHERE id IN ({{}}) AND reference IS NOT NULL", list(ids))
    return _summed(connection, rows, duplicates, most, left={})


def of_reference(connection: Sql, reference: str, most: int) -> list[tuple[Outcome, list[Entry]]]:
    """For each route and path that has it, with its latest writes, the oldest first."""
    clauses = f"INDEXED BY writes_by_reference WHERE reference = ? ORDER BY time DESC LIMIT {most}"
    stories: dict[str, list[Entry]] = {}
    for entry in reversed(select(connection, clauses, reference)):
        stories.setdefault(entry.identity.namesake or entry.id, []).append(entry)
    writes = [_write_of(entry) for story in stories.values() for entry in story]
    return [(outcome, stories[write.namesake]) for outcome, write in _judged(connection, writes)]


def _write_of(entry: Entry) -> _Write:
    return _Write(entry.id, entry.identity.namesake or entry.id, entry.method, entry.time, entry.state, entry.proof)


def _summed(
    connection: Sql, rows: Iterable[Sequence[Any]], duplicates: int, most: int, left: dict[str, Entry]
) -> Outcomes:
    """Those in `left` stand in for what is stored of them."""
    judged = _judged(connection, rows)
    counts = Counter(outcome for outcome, _ in judged)
    counts[Outcome.SAVED] += counts[Outcome.REPEATED] + counts[Outcome.MAYBE_REPEATED]

    def to_check(outcome: Outcome, latest: _Write) -> list[Entry]:
        if outcome is Outcome.MAYBE_REPEATED:
            return [left.get(entry.id, entry) for entry in select(connection, _LATEST_DOUBT, latest.namesake)]
        return [left[latest.id]] if latest.id in left else select(connection, "WHERE id = ?", latest.id)

    odd = nlargest(most, (one for one in judged if one[0] in NEED_A_LOOK), key=lambda one: one[1].time)
    to_look_at = [(outcome, entry) for outcome, write in odd for entry in to_check(outcome, write)]
    return Outcomes({one.value: counts[one] for one in Outcome} | {"duplicates_stopped": duplicates}, to_look_at)


def _judged(connection: Sql, rows: Iterable[Sequence[Any]]) -> list[tuple[Outcome, _Write]]:
    """A POST is saved if any of its writes ever was, else unknown if any is. An update is as its latest left it."""
    latest: dict[str, _Write] = {}
    in_doubt = set()
    for write in map(_Write._make, rows):
        if write.time >= latest.get(write.namesake, write).time:
            latest[write.namesake] = write
        if write.method == "POST" and write.proof == Proof.UNKNOWN:
            in_doubt.add(write.namesake)
    posted = [name for name, write in latest.items() if write.method == "POST"]
    saves = {name: (least, most) for name, least, most in _in_pages(connection, _SAVES, posted)}

    def outcome_of(write: _Write) -> Outcome:
        least, most = saves.get(write.namesake, (0, 0))
        if least > 1:
            return Outcome.REPEATED
        if least:
            return Outcome.SAVED if most == 1 else Outcome.MAYBE_REPEATED
        if write.state in GOING_ON:
            return Outcome.WAITING
        return Outcome.UNKNOWN if write.namesake in saves or write.namesake in in_doubt else Outcome(write.proof)

    return [(outcome_of(write), write) for write in latest.values()]


def _in_pages(connection: Sql, query: str, values: list[str]) -> Iterator[Any]:
    for start in range(0, len(values), _AT_ONCE):
        page = values[start : start + _AT_ONCE]
        yield from connection.execute(query.format(", ".join("?" * len(page))), page).fetchall()
