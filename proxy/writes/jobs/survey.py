"""What the store holds of a file's jobs, and who delivers them. One process leads each account's, for their order."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from proxy.store.database import Query, Sql, run_all
from proxy.store.liveness import Alive
from proxy.writes.entry import SUPERSEDED, Account, Entry
from proxy.writes.journal.table import IS_A_JOB, IS_A_JOB_LEFT, SELECT, JobCount, entry_of, one_of
from proxy.writes.states import ACTIVE, STUCK, UNDELIVERED, State

OTHER_ACCOUNT = "it was accepted with other credentials than the file adds now"
_AT_ONCE = 500  # so that no round holds the store for long
_SHOWN = 20
_OF_A_COUNT = f"{IS_A_JOB_LEFT} AND scope = ? AND account = ? AND queue = ? AND state = ? AND held = ?"
_ARE_COUNTED = f"""
    {IS_A_JOB_LEFT} AND scope = counted.scope AND account = counted.account AND queue = counted.queue
    AND state = counted.state AND held = counted.held"""
_FIRST_POSITION = f"""
    SELECT label, CASE in_line
        WHEN 1 THEN (SELECT min(position) FROM writes INDEXED BY jobs_in_line WHERE {_ARE_COUNTED} AND lane = '')
        ELSE (SELECT min(position) FROM writes INDEXED BY jobs_aside WHERE {_ARE_COUNTED} AND lane > '')
    END FROM job_counts AS counted WHERE scope = ? AND {one_of(ACTIVE)}"""


@dataclass(slots=True)
class Survey:
    leads: set[str] = field(default_factory=set)  # the accounts whose jobs this process delivers
    led: set[str] = field(default_factory=set)  # those that any living process does
    last_leaders: dict[str, str] = field(default_factory=dict)
    commands: int = 0  # how often a person has changed jobs
    job_counts: list[JobCount] = field(default_factory=list)  # of this file
    queues: set[str] = field(default_factory=set)  # in which any file has undelivered jobs
    unled: Counter[str] = field(default_factory=Counter)  # the active jobs of other files that no process runs
    oldest: dict[str, float] = field(default_factory=dict)  # for each host's label, when its oldest active job came
    need_a_person: list[Entry] = field(default_factory=list)  # the first few
    past_their_deadline: list[Entry] = field(default_factory=list)
    to_look_up: list[Entry] = field(default_factory=list)
    chores: list[Query] = field(default_factory=list)  # by which the accounts are put right


def survey(connection: Sql, liveness: Alive, process: str, scope: str, now: float) -> Survey:
    waiting = "INDEXED BY jobs_by_deadline WHERE state = 'waiting' AND held = '' AND lane < 'z' AND scope = ?"
    leader_rows, count_rows, firsts, late, unknown = run_all(
        connection,
        [
            ("SELECT * FROM job_leaders", ()),
            ("SELECT * FROM job_counts WHERE queue > ''", ()),
            (_FIRST_POSITION, (scope,)),
            (f"{SELECT} {waiting} AND deadline < ? ORDER BY deadline LIMIT {_AT_ONCE}", (scope, now)),
            (f"{SELECT} INDEXED BY jobs_by_lookup_due WHERE scope = ? AND lookup_due < ? LIMIT {_SHOWN}", (scope, now)),
        ],
    )
    owners = {owner for _, _, owner, _ in leader_rows}
    alive = {owner for owner in owners if owner == process or liveness.is_alive(owner)}
    leaders = {(its_scope, account): owner for its_scope, account, owner, _ in leader_rows if owner in alive}
    found = Survey(
        leads={account for (its_scope, account), owner in leaders.items() if (its_scope, owner) == (scope, process)},
        led={account for its_scope, account in leaders if its_scope == scope},
        last_leaders={account: owner for its_scope, account, owner, _ in leader_rows if its_scope == scope},
        commands=sum(commands for its_scope, _, _, commands in leader_rows if its_scope == scope),
        past_their_deadline=list(map(entry_of, late)),
        to_look_up=list(map(entry_of, unknown)),
    )
    for one in map(JobCount._make, count_rows):
        if one.state in UNDELIVERED:
            found.queues.add(one.queue)
        if one.scope == scope:
            found.job_counts.append(one)
        elif one.state in ACTIVE and (one.scope, one.account) not in leaders:
            found.unled[one.scope] += one.jobs
    for label, position in firsts:
        if position is not None:
            found.oldest[label] = min(position / 1e6, found.oldest.get(label, now))
    found.need_a_person = _first_that_need_a_person(connection, found.job_counts)
    return found


def plan_chores(
    found: Survey, process: str, scope: str, account_of: Callable[[str], Account], accounts: Collection[str]
) -> None:
    """`account_of` gives a queue's by today's file, and `accounts` are all of those that may get jobs."""
    for account in {*accounts, *(account_of(one.queue).name for one in found.job_counts)} - found.led:
        found.chores.append((_TAKE_LEAD, (scope, account, process, found.last_leaders.get(account, ""))))
    for one in found.job_counts:
        found.chores += _to_its_account(one, account_of(one.queue), is_led=one.account in found.led)


def reconsider(connection: Sql, scope: str, accounts: Collection[str]) -> bool:
    """After a start or a reload: what the file could not serve, it now may. Returns whether more is left to do."""
    jobs = f"{IS_A_JOB_LEFT} AND scope = ? AND account = ?"
    release = _update_some("held = ''", f"{jobs} AND state = 'waiting' AND held > '' AND held <> ?")
    has_more = False
    for account in accounts:
        has_more |= connection.execute(release, (scope, account, SUPERSEDED)).rowcount == _AT_ONCE
        connection.execute(f"UPDATE writes SET lookup_due = 0 WHERE {jobs} AND state = 'job_unknown'", (scope, account))
    return has_more


def resign(connection: Sql, process: str, earlier_scopes: Collection[str], scope: str) -> None:
    """Frees the lead for a successor. If that has another file, the jobs pass to it."""
    connection.execute("DELETE FROM job_leaders WHERE owner = ?", (process,))
    for earlier in earlier_scopes:
        connection.execute(f"UPDATE writes SET scope = ? WHERE {IS_A_JOB} AND scope = ?", (scope, earlier))


def announce_command(connection: Sql) -> None:
    """Has the running proxies look at their jobs afresh, and end their backoff."""
    connection.execute("UPDATE job_leaders SET commands = commands + 1")


# Only from the process that was seen to be dead, since another may have taken the lead meanwhile.
_TAKE_LEAD = """
    INSERT INTO job_leaders VALUES (?, ?, ?, 0)
    ON CONFLICT (scope, account) DO UPDATE SET owner = excluded.owner WHERE job_leaders.owner = ?"""


def _to_its_account(one: JobCount, account: Account, *, is_led: bool) -> list[Query]:
    if one.account != account.name and one.account in account.names:
        is_left = IS_A_JOB_LEFT if one.state in UNDELIVERED else IS_A_JOB
        query = _update_some("account = ?", f"{is_left} AND scope = ? AND account = ? AND queue = ? AND state = ?")
        return [(query, (account.name, one.scope, one.account, one.queue, one.state))]
    ours = (one.scope, one.account, one.queue, one.state, one.held)
    if one.account == account.name and one.held == OTHER_ACCOUNT:
        return [(_update_some("held = ''", _OF_A_COUNT), ours)]
    if one.account != account.name and one.state in (State.WAITING, State.POLLING) and not (is_led or one.held):
        return [(_update_some("held = ?, lane = ''", _OF_A_COUNT), (OTHER_ACCOUNT, *ours))]
    return []


def _update_some(changes: str, condition: str) -> str:
    return f"UPDATE writes SET {changes} WHERE id IN (SELECT id FROM writes WHERE {condition} LIMIT {_AT_ONCE})"


def _first_that_need_a_person(connection: Sql, job_counts: list[JobCount]) -> list[Entry]:
    groups = [one for one in job_counts if one.state in STUCK or one.held][:_SHOWN]
    query = f"{SELECT} INDEXED BY jobs_in_line WHERE {_OF_A_COUNT} ORDER BY lane, position LIMIT {_SHOWN}"
    found = run_all(connection, [(query, (one.scope, one.account, one.queue, one.state, one.held)) for one in groups])
    return list({row[0]: entry_of(row) for rows in found for row in rows}.values())[:_SHOWN]
