"""The journal and the tokens in PostgreSQL, with the step from each earlier version."""

from itertools import chain

from proxy.store import tokens
from proxy.store.database import Sql
from proxy.store.postgres import connection as postgres
from proxy.store.postgres.schema import Schema
from proxy.writes.journal import migration
from proxy.writes.journal.table import (
    COLUMNS,
    COUNT_ALL,
    COUNT_NEW,
    COUNTED_BY,
    REPLY_PART,
    UNCOUNT_OLD,
    one_of,
    row_of,
    tables,
)
from proxy.writes.states import UNDELIVERED


def _to_version_1(connection: Sql) -> None:
    """Only the tables that version 2 keeps."""
    for statement in (
        "CREATE TABLE unlogged_verdicts (id TEXT PRIMARY KEY)",
        "CREATE TABLE last_seen (id INTEGER PRIMARY KEY, time FLOAT NOT NULL)",
        "CREATE TABLE gaps (since FLOAT NOT NULL, until FLOAT NOT NULL)",
        "CREATE TABLE controls (key TEXT PRIMARY KEY, reference TEXT NOT NULL, time FLOAT NOT NULL)",
        "CREATE INDEX controls_by_time ON controls (time)",
        tokens.TABLE,
        "CREATE TABLE leases (owner TEXT PRIMARY KEY, until TIMESTAMPTZ NOT NULL)",
    ):
        connection.execute(statement)


def _to_version_2(connection: Sql) -> None:
    for statement in (*tables(bytewise='"C"'), "ALTER TABLE leases ADD COLUMN locks TEXT"):
        connection.execute(statement)
    if connection.execute("SELECT to_regclass('entries')").fetchone()[0]:
        _take_in_version_1(connection)
    # Only now, since within one transaction each change to a count takes longer than the one before.
    connection.execute(COUNT_ALL)
    connection.execute(
        f"""CREATE FUNCTION count_jobs() RETURNS trigger LANGUAGE plpgsql SET search_path = {postgres.SCHEMA} AS $$
        BEGIN
            IF TG_OP <> 'DELETE' AND NEW.size > 0 THEN {COUNT_NEW} END IF;
            IF TG_OP <> 'INSERT' AND OLD.size > 0 THEN {UNCOUNT_OLD} END IF;
            RETURN NULL;
        END $$"""
    )
    connection.execute(
        f"CREATE TRIGGER counted AFTER INSERT OR DELETE OR UPDATE OF {COUNTED_BY} ON writes "
        "FOR EACH ROW EXECUTE FUNCTION count_jobs()"
    )


def _take_in_version_1(connection: Sql) -> None:
    assert isinstance(connection, postgres.Connection)
    connection.execute("LOCK TABLE entries, jobs, payloads")  # against an instance of the earlier release
    for page in chain(migration.entries_in(connection), migration.jobs_in(connection)):
        connection.copy_into("writes", COLUMNS, map(row_of, page))
    for number, column in ((0, "request"), (REPLY_PART, "reply")):
        connection.execute(f"INSERT INTO parts SELECT id, {number}, {column} FROM payloads WHERE {column} IS NOT NULL")
    connection.execute("DROP TABLE entries, jobs, payloads, tallies, leaders")
    connection.execute("DROP FUNCTION tally")


SCHEMA = Schema(
    steps=(_to_version_1, _to_version_2),
    uses_of_the_key=(f"job_counts WHERE {one_of(UNDELIVERED)}", "tokens WHERE sealed IS NOT NULL"),
)
