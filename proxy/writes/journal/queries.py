"""Which rows bear on a write. A query may find too many, since `identity` has the last word on each.

Each is one statement, and none grows with the number of rows that cannot change the answer.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

from proxy.store.database import Query
from proxy.writes.duplicates import NewWrite, lanes_for
from proxy.writes.entry import Entry
from proxy.writes.identity import Identity, homes_around, is_copy, is_for_one_record
from proxy.writes.journal.table import IS_A_JOB_LEFT, SELECT, Hold, Kind, Sought, Watch, one_of
from proxy.writes.states import IN_LINE

_IDS = "SELECT id FROM writes"
_OF_EACH_HOLD = {Hold.OPEN: 32, Hold.OPEN_NOT_SAVED: 8, Hold.SAVED: 2, Hold.MAYBE_SAVED: 2}
_MOST_WAITING_FOR_NEWS = 1000  # a write leaves them once a later one has arrived, so there are seldom several

_BY_ID = f"{SELECT} WHERE id = ?"

# The parts of queries. In these, `{}` stands for a list of values.
_ITSELF = f"{_IDS} WHERE id = ?"
_NAMESAKES = [
    f"{_IDS} INDEXED BY writes_by_namesake WHERE namesake IN ({{}}) AND hold = {hold:d} ORDER BY time DESC LIMIT {most}"
    for hold, most in _OF_EACH_HOLD.items()
]
_ALIKE = f"""
    {_IDS} INDEXED BY writes_by_reference
    WHERE reference = ? AND (path = ? OR record = ?) AND hold >= {Hold.SAVED:d} LIMIT 32"""
_COPIES = f"""
    {_IDS} INDEXED BY writes_by_copy
    WHERE copy IN ({{}}) AND sought IS NOT NULL AND sought <= ? ORDER BY sought, time DESC LIMIT 32"""
_IN_LINE = f"{_IDS} INDEXED BY jobs_in_line WHERE {IS_A_JOB_LEFT} AND scope = ? AND queue = ? AND held = ''"
_LAST_IN_LINE = f"{_IN_LINE} AND account = ? AND state = 'waiting' AND lane = '' ORDER BY position DESC LIMIT 1"
_ANY_IN_LINE = f"{_IN_LINE} AND account IN ({{}}) AND {one_of(IN_LINE)} AND lane IN ('', ?, ?, ?) LIMIT 1"

# In these, it stands for one of the `_ways_to_its_record`.
# Its own copies are left out, unless they are jobs or under `once`: a write does nothing to them, so they pile up.
_WAITING_FOR_NEWS = f"""
    SELECT id FROM (
        SELECT id, kind, copy FROM writes {{}} AND watch = {Watch.ON_ARRIVAL:d} LIMIT {_MOST_WAITING_FOR_NEWS}
    ) AS watching WHERE kind <> {Kind.WRITE:d} OR copy IS NULL OR copy <> ?"""
_TO_OVERTAKE = f"{_IDS} {{}} AND watch = {Watch.ON_SENDING:d}"
_LAST_TO_OVERTAKE = f"{_TO_OVERTAKE} ORDER BY position DESC LIMIT 8"
_NEAREST_BEFORE = [
    f"{_IDS} {{}} AND watch = {watch:d} AND position < ? ORDER BY position DESC LIMIT 32" for watch in Watch
]


def by_id(entry_id: str) -> Query:
    return _BY_ID, (entry_id,)


def by_ids(*entry_ids: str) -> Query:
    return _union([(_ITSELF, (entry_id,)) for entry_id in entry_ids])


def with_namesakes(entry: Entry) -> Query:
    return _union([(_ITSELF, (entry.id,)), *_namesakes(entry.identity)])


def with_its_reference(entry: Entry) -> Query:
    """Also the writes that differ in their path on its route, or only beyond the first part of their references."""
    alike = _ALIKE, (entry.reference, entry.path, entry.identity.record or "")
    return _union([(_ITSELF, (entry.id,)), *_namesakes(entry.identity), alike])


def for_new_write(write: NewWrite, entry_id: str, *, is_sent: bool) -> Query:
    """A write that `is_sent` overtakes every job for its record. Any other only has to know that there is one."""
    identity = write.identity
    parts: list[Query] = [(_ITSELF, (entry_id,)), *_namesakes(identity)]
    if identity.copy is not None:
        copies = (identity.copy, *identity.aliases)
        last_sought = Sought.ANSWERED if write.has_left else Sought.ATTENDED
        parts.append((_with_marks(_COPIES, len(copies)), (*copies, int(last_sought))))
    ways = _ways_to_its_record(identity)
    parts += [(_filled(_WAITING_FOR_NEWS, way), (*values, identity.copy or "")) for way, values in ways]
    parts += [(_filled(_TO_OVERTAKE if is_sent else _LAST_TO_OVERTAKE, way), values) for way, values in ways]
    if write.queue is not None:
        accounts = sorted(write.account.names)
        line = (write.scope, write.queue)
        parts.append((_LAST_IN_LINE, (*line, write.account.name)))
        parts.append((_with_marks(_ANY_IN_LINE, len(accounts)), (*line, *accounts, *lanes_for(identity))))
    return _union(parts)


def before_job(job: Entry) -> Query:
    """The job, its namesakes, and the nearest jobs before it for its record."""
    ways = _ways_to_its_record(job.identity)
    earlier = [(_filled(part, way), (*values, job.position)) for part in _NEAREST_BEFORE for way, values in ways]
    return _union([(_ITSELF, (job.id,)), *_namesakes(job.identity), *earlier])


def bearing_on(identity: Identity, queue: str | None = None) -> Callable[[Entry], bool]:
    """What those two queries look for, among entries that are not stored yet."""

    def bears_on_it(entry: Entry) -> bool:
        is_in_its_queue = entry.job is not None and entry.job.queue == queue
        return is_in_its_queue or is_copy(identity, entry.identity) or is_for_one_record(identity, entry.identity)

    return bears_on_it


def open_with_keys(keys: Sequence[str]) -> Query:
    marks = ", ".join("?" * len(keys))
    return f"{SELECT} INDEXED BY writes_by_key WHERE idempotency_key IN ({marks}) AND closed_at IS NULL", keys


def _namesakes(identity: Identity) -> list[Query]:
    if identity.namesake is None:
        return []
    hashes = (identity.namesake, *identity.aliases)
    return [(_with_marks(part, len(hashes)), hashes) for part in _NAMESAKES]


def _ways_to_its_record(identity: Identity) -> list[Query]:
    """Each is an index and a condition."""
    if identity.url is None:
        return []
    ways: list[Query] = [("INDEXED BY writes_by_url WHERE url = ? AND replaces = 1", (identity.url,))]
    if identity.replaces:
        ways.append(("INDEXED BY writes_by_url WHERE url = ? AND replaces = 0", (identity.url,)))
    if homes := homes_around(identity.url):
        ways.append((_with_marks("INDEXED BY writes_by_home WHERE home IN ({})", len(homes)), homes))
    if identity.record is not None:
        ways.append(("INDEXED BY writes_by_record WHERE record = ?", (identity.record,)))
    if identity.home is not None:  # no hash has a letter beyond f
        ways.append(("INDEXED BY writes_by_url WHERE url > ? AND url < ?", (identity.home, f"{identity.home}g")))
    return ways


def _union(parts: Sequence[Query]) -> Query:
    return _rows_of(*[text for text, _ in parts]), [value for _, values in parts for value in values]


@lru_cache(maxsize=256)
def _rows_of(*parts: str) -> str:
    """The parts give only IDs, since PostgreSQL takes long to plan each that has all the columns."""
    return f"{SELECT} WHERE id IN ({' UNION ALL '.join(f'SELECT * FROM ({part}) AS part' for part in parts)})"


@lru_cache(maxsize=256)
def _with_marks(template: str, count: int) -> str:
    return template.format(", ".join("?" * count))


@lru_cache(maxsize=256)
def _filled(template: str, way: str) -> str:
    return template.format(way)
