"""Entries as rows. Some columns are worked out from the others, so that an index holds only what can still matter."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import compress
from operator import ne
from typing import Any, NamedTuple

from proxy.store.database import Query, Sql
from proxy.writes.entry import KEPT_FOR, REPLY_KEPT_FOR, Entry, Job, Standing
from proxy.writes.identity import Identity
from proxy.writes.proof import Proof
from proxy.writes.states import ACTIVE, CLOSED, OPEN, UNDELIVERED, State

ROW_SIZE = 1024  # what a job's row and index entries take, beside its payloads
UUID_LENGTH = 36
ON_THE_WAY = "on the way to the database from "  # before a scope: no proxy sends the jobs of such a one
REPLY_PART = -1  # in the table `parts`. A request is part 0, and a long body goes on from there.


class Kind(IntEnum):
    WRITE = 0  # only these count towards the journal's cap
    ONCE = 1
    JOB = 2


# SQLite uses a partial index only for a query that repeats its terms.
IS_A_JOB = f"kind = {Kind.JOB:d}"
IS_A_JOB_LEFT = f"{IS_A_JOB} AND closed_at IS NULL"


class Sought(IntEnum):
    """How a copy may find it."""

    UNATTENDED = 0
    ATTENDED = 1  # its client still waits
    ANSWERED = 2  # it may be the resend of a write that another process still holds


class Watch(IntEnum):
    """What a later write for its record does to it."""

    ON_ARRIVAL = 1
    ON_SENDING = 2


class Hold(IntEnum):
    """What it means to a namesake. A search takes a few of each, so that many of one kind hide no other."""

    OPEN = 0
    OPEN_NOT_SAVED = 1
    SAVED = 2
    MAYBE_SAVED = 3


class JobCount(NamedTuple):
    """Of the rows that have a size. Triggers keep these, so that no count takes longer as jobs pile up."""

    scope: str
    account: str
    queue: str
    label: str
    state: str
    held: str
    key_id: str
    in_line: int
    jobs: int
    size: int


_OWN = Entry._fields[:-2]
_OF_IDENTITY = Identity._fields[:-1]
_DERIVED = ("kind", "sought", "watch", "hold", "expires", "erase_at", "size")
COLUMNS = (*_OWN, *_OF_IDENTITY, *Job._fields, *_DERIVED)
SELECT = f"SELECT {', '.join(COLUMNS[: -len(_DERIVED)])} FROM writes"
INSERT = f"INSERT INTO writes ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"
PUT_PART = "INSERT INTO parts VALUES (?, ?, ?) ON CONFLICT (id, n) DO UPDATE SET data = excluded.data"

_NO_JOB = Job(queue="", label="", keep=0, deadline=0)
_IDENTITY_AT = len(_OWN)
_JOB_AT = _IDENTITY_AT + len(_OF_IDENTITY)
_STATE, _PROOF, _STANDING = (_OWN.index(name) for name in ("state", "proof", "standing"))

COUNTED_BY = "scope, account, queue, label, state, held, key_id, lane, size"
_COUNT_KEY = ", ".join(JobCount._fields[:-2])
_OF_A_ROW = (
    "{0}.scope, {0}.account, {0}.queue, {0}.label, {0}.state, {0}.held, coalesce({0}.key_id, ''), "
    "CASE {0}.lane WHEN '' THEN 1 ELSE 0 END"
)
COUNT_NEW = f"""
    INSERT INTO job_counts VALUES ({_OF_A_ROW.format("NEW")}, 1, NEW.size)
    ON CONFLICT ({_COUNT_KEY}) DO UPDATE SET jobs = job_counts.jobs + 1, size = job_counts.size + NEW.size;"""
COUNT_ALL = f"""
    INSERT INTO job_counts SELECT {_OF_A_ROW.format("writes")}, count(*), sum(size) FROM writes WHERE size > 0
    GROUP BY {_OF_A_ROW.format("writes")}"""
UNCOUNT_OLD = f"""
    UPDATE job_counts SET jobs = jobs - 1, size = size - OLD.size WHERE ({_COUNT_KEY}) = ({_OF_A_ROW.format("OLD")});
    DELETE FROM job_counts WHERE jobs = 0 AND ({_COUNT_KEY}) = ({_OF_A_ROW.format("OLD")});"""


def one_of(states: Iterable[State]) -> str:
    return f"state IN ({', '.join(repr(state.value) for state in states)})"


def tables(bytewise: str) -> list[str]:
    """`bytewise` is the engine's collation that compares bytes, by which ranges of hashes are searched."""
    return [
        f"""CREATE TABLE writes (
            id TEXT COLLATE {bytewise} PRIMARY KEY, time FLOAT NOT NULL, method TEXT, host TEXT, path TEXT,
            correlation_id TEXT, state TEXT NOT NULL, proof TEXT NOT NULL, position BIGINT NOT NULL, destination TEXT,
            scope TEXT NOT NULL, account TEXT NOT NULL, reference TEXT, idempotency_key TEXT, key_since FLOAT,
            body_sha256 TEXT, body_bytes BIGINT, status INTEGER, error TEXT, note TEXT, key_id TEXT, owner TEXT,
            client_at TEXT, is_told INTEGER, may_be_told INTEGER, standing INTEGER, is_deleted INTEGER, once FLOAT,
            guarded_until FLOAT, sends INTEGER, duplicates BIGINT, changed_at FLOAT, saved_at FLOAT, closed_at FLOAT,
            request_size BIGINT, reply_size BIGINT,
            client TEXT, caller TEXT, content TEXT, copy TEXT, namesake TEXT, record TEXT, url TEXT COLLATE {bytewise},
            home TEXT, replaces INTEGER,
            queue TEXT NOT NULL, label TEXT NOT NULL, keep FLOAT, deadline FLOAT, held TEXT NOT NULL,
            lane TEXT COLLATE {bytewise} NOT NULL, is_retried INTEGER, attempts INTEGER, streak INTEGER,
            safe_until FLOAT, lookup_due FLOAT,
            kind INTEGER, sought INTEGER, watch INTEGER, hold INTEGER, expires FLOAT, erase_at FLOAT, size BIGINT
        )""",
        # A command scans the first for a UUID. In the second, each would have its write change a page at random.
        "CREATE INDEX writes_by_state ON writes (state, kind, time, correlation_id)",
        f"""CREATE INDEX writes_by_correlation_id ON writes (correlation_id)
            WHERE length(correlation_id) <> {UUID_LENGTH}""",
        "CREATE INDEX writes_by_copy ON writes (copy, sought, time DESC) WHERE sought IS NOT NULL",
        "CREATE INDEX writes_by_namesake ON writes (namesake, hold, time) WHERE hold IS NOT NULL",
        """CREATE INDEX writes_by_record ON writes (record, watch, position)
            WHERE watch IS NOT NULL AND record IS NOT NULL""",
        "CREATE INDEX writes_by_home ON writes (home, watch, position) WHERE watch IS NOT NULL AND home IS NOT NULL",
        "CREATE INDEX writes_by_url ON writes (url, replaces, watch, position) WHERE watch IS NOT NULL",
        "CREATE INDEX writes_by_reference ON writes (reference) WHERE reference IS NOT NULL",
        """CREATE INDEX writes_by_key ON writes (idempotency_key)
            WHERE idempotency_key IS NOT NULL AND closed_at IS NULL""",
        "CREATE INDEX writes_by_owner ON writes (owner) WHERE owner IS NOT NULL",
        "CREATE INDEX writes_by_guard ON writes (guarded_until) WHERE guarded_until > 0 AND closed_at IS NULL",
        "CREATE INDEX writes_by_end ON writes (closed_at) WHERE reference IS NOT NULL AND closed_at IS NOT NULL",
        "CREATE INDEX writes_by_expiry ON writes (expires) WHERE expires IS NOT NULL",
        "CREATE INDEX writes_by_erasure ON writes (erase_at) WHERE erase_at IS NOT NULL",
        "CREATE INDEX writes_with_requests ON writes (closed_at) WHERE closed_at IS NOT NULL AND request_size > 0",
        "CREATE INDEX writes_of_old ON writes (id) WHERE client IS NULL",
        f"""CREATE INDEX jobs_in_line ON writes (scope, account, queue, state, held, lane, position)
            WHERE {IS_A_JOB_LEFT}""",
        f"""CREATE INDEX jobs_aside ON writes (scope, account, queue, state, held, position)
            WHERE {IS_A_JOB_LEFT} AND lane > ''""",
        """CREATE INDEX waiting_by_caller ON writes (caller, queue, lane, position)
            WHERE state = 'waiting' AND caller IS NOT NULL""",
        """CREATE INDEX waiting_by_url ON writes (url, queue, lane, position)
            WHERE state = 'waiting' AND url IS NOT NULL""",
        """CREATE INDEX jobs_by_deadline ON writes (scope, deadline)
            WHERE state = 'waiting' AND held = '' AND lane < 'z'""",
        "CREATE INDEX jobs_behind ON writes (lane) WHERE lane > 'z'",
        "CREATE INDEX jobs_by_lookup_due ON writes (scope, lookup_due) WHERE lookup_due IS NOT NULL",
        # Apart from its entry, since a change to a row writes all of it again.
        "CREATE TABLE parts (id TEXT, n INTEGER, data BYTEA NOT NULL, PRIMARY KEY (id, n))",
        # The parts of a long body are stored before their job. These are the jobs that have yet to follow.
        "CREATE TABLE uploads (id TEXT PRIMARY KEY, time FLOAT NOT NULL)",
        f"""CREATE TABLE job_counts (
            scope TEXT, account TEXT, queue TEXT, label TEXT, state TEXT, held TEXT, key_id TEXT, in_line INTEGER,
            jobs BIGINT, size BIGINT, PRIMARY KEY ({_COUNT_KEY})
        )""",
        """CREATE TABLE job_leaders (
            scope TEXT, account TEXT, owner TEXT NOT NULL, commands INTEGER NOT NULL, PRIMARY KEY (scope, account)
        )""",
        "ALTER TABLE controls ADD COLUMN status INTEGER",
        # An entry counts its duplicates too, but not when they came.
        "CREATE TABLE stopped (minute BIGINT PRIMARY KEY, duplicates BIGINT NOT NULL)",
        """CREATE TABLE incidents (
            id TEXT PRIMARY KEY, host TEXT NOT NULL, state TEXT NOT NULL, since FLOAT NOT NULL, seen_at FLOAT NOT NULL,
            is_over INTEGER NOT NULL, failed BIGINT NOT NULL, cause TEXT NOT NULL
        )""",
        "CREATE INDEX incidents_by_time ON incidents (seen_at)",
        # What each receiver of notifications has been told, as JSON.
        "CREATE TABLE notices (receiver TEXT PRIMARY KEY, told TEXT NOT NULL)",
    ]


def row_of(entry: Entry) -> tuple[Any, ...]:
    own = list(entry[:-2])
    own[_STATE] = str(entry.state)
    own[_PROOF] = str(entry.proof)
    own[_STANDING] = int(entry.standing)
    sought = _sought(entry)
    kind = Kind.JOB if entry.job else Kind.WRITE if entry.once is None else Kind.ONCE
    ranks = [None if rank is None else int(rank) for rank in (kind, sought, _watch(entry, sought), _hold(entry))]
    derived = (*ranks, _expires(entry), _erase_at(entry), size_of(entry))
    return (*own, *entry.identity[:-1], *(entry.job or _NO_JOB), *derived)


def size_of(entry: Entry) -> int:
    return entry.request_size + entry.reply_size + ROW_SIZE * (entry.state in UNDELIVERED)


def entry_of(row: Sequence[Any]) -> Entry:
    own = list(row[:_IDENTITY_AT])
    own[_STATE] = State(own[_STATE])
    own[_PROOF] = Proof(own[_PROOF])
    own[_STANDING] = Standing(own[_STANDING])
    job = Job(*row[_JOB_AT:]) if row[_JOB_AT] else None
    return Entry._make((*own, Identity(*row[_IDENTITY_AT:_JOB_AT]), job))


def select(connection: Sql, clauses: str, *values: object) -> list[Entry]:
    return list(map(entry_of, connection.execute(f"{SELECT} {clauses}", values)))


def update_of(before: Entry, after: Entry) -> Query | None:
    """Only the columns that differ, since each that is named costs a change in its indexes."""
    row = row_of(after)
    differs = list(map(ne, row, row_of(before)))
    if not any(differs):
        return None
    return _update(*compress(COLUMNS, differs)), (*compress(row, differs), after.id)


@lru_cache(maxsize=256)
def _update(*columns: str) -> str:
    return f"UPDATE writes SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?"


def part_of(connection: Sql, entry_id: str, number: int) -> bytes | None:
    found = connection.execute("SELECT data FROM parts WHERE id = ? AND n = ?", (entry_id, number)).fetchone()
    return found[0] if found else None


def job_counts(connection: Sql) -> list[JobCount]:
    return list(map(JobCount._make, connection.execute("SELECT * FROM job_counts")))


def files_with_jobs_in(connection: Sql) -> set[str]:
    """The files that have jobs which are not delivered."""
    return {one.scope.removeprefix(ON_THE_WAY) for one in job_counts(connection) if one.state in UNDELIVERED}


def request_kept_until(entry: Entry) -> float | None:
    is_kept_on = entry.request_size and entry.closed_at is not None and entry.job is not None
    return entry.closed_at + entry.job.keep if is_kept_on and entry.closed_at and entry.job else None


def reply_kept_until(entry: Entry) -> float | None:
    if not entry.reply_size or entry.state in UNDELIVERED:
        return None
    return (entry.closed_at or entry.time) + REPLY_KEPT_FOR


def _erase_at(entry: Entry) -> float | None:
    if not (entry.request_size or entry.reply_size):
        return None
    return min(filter(None, (request_kept_until(entry), reply_kept_until(entry))), default=None)


def _expires(entry: Entry) -> float | None:
    if entry.state not in OPEN and entry.state not in CLOSED:
        return None
    if _is_only_for_dedupe(entry) and not entry.duplicates:
        return entry.guarded_until
    is_only_a_reply = entry.state is State.DELIVERED and entry.reference is None
    kept_for = REPLY_KEPT_FOR if is_only_a_reply else max(KEPT_FOR, entry.once or 0)
    return (entry.closed_at or entry.time) + max(kept_for, entry.job.keep if entry.job else 0)


def _sought(entry: Entry) -> Sought | None:
    if entry.identity.copy is None or entry.standing is not Standing.LATEST:
        return None
    if _is_only_for_dedupe(entry):
        return Sought.ANSWERED
    if entry.job is None:
        is_sought = entry.state not in CLOSED or (entry.state is State.SAVED and not entry.is_told)
    else:
        may_be_joined = entry.reference or entry.idempotency_key or not entry.is_told
        is_sought = bool(may_be_joined) and (
            entry.state not in CLOSED or entry.state is State.SAVED or entry.reply_size > 0
        )
    if not is_sought:
        return None
    return Sought.UNATTENDED if entry.client_at is None else Sought.ATTENDED


def _is_only_for_dedupe(entry: Entry) -> bool:
    is_answered = entry.state is State.SAVED and entry.is_told and entry.job is None
    return is_answered and entry.reference is None and entry.guarded_until > 0


def _watch(entry: Entry, sought: Sought | None) -> Watch | None:
    if entry.identity.url is None or sought is Sought.ANSWERED:
        return None
    if entry.state in UNDELIVERED and entry.standing is not Standing.LATEST:
        return Watch.ON_SENDING if entry.standing is Standing.FOLLOWED or entry.blocks else None
    is_in_play = entry.state not in CLOSED or sought is not None or entry.reply_size or entry.request_size
    awaits_its_delete = entry.once is not None and not entry.is_deleted
    return Watch.ON_ARRIVAL if is_in_play and (entry.standing is Standing.LATEST or awaits_its_delete) else None


def _hold(entry: Entry) -> Hold | None:
    if entry.identity.namesake is None:
        return None
    if entry.state not in CLOSED:
        return Hold.OPEN_NOT_SAVED if entry.proof is Proof.NOT_SAVED and entry.state not in ACTIVE else Hold.OPEN
    return {Proof.SAVED: Hold.SAVED, Proof.UNKNOWN: Hold.MAYBE_SAVED}.get(entry.proof)
