"""The tables, with one version for all. Instances that start together migrate one after the other."""

import secrets

from proxy.policy.job_state import LEFT
from proxy.store import entries, jobs, tokens
from proxy.store.postgres.connection import SCHEMA, Connection, Refused

_VERSION_1 = (
    """CREATE TABLE entries (
        id TEXT PRIMARY KEY, state TEXT NOT NULL, time FLOAT NOT NULL, method TEXT, host TEXT, path TEXT,
        status INTEGER, correlation_id TEXT, idempotency_key TEXT, body_sha256 TEXT, body_bytes BIGINT,
        fingerprint TEXT, reference TEXT, caller TEXT, destination TEXT, resource TEXT, note TEXT, closed_at FLOAT
    )""",
    "CREATE INDEX by_state ON entries (state, time)",
    "CREATE INDEX by_fingerprint ON entries (fingerprint) WHERE fingerprint IS NOT NULL",
    *(f"CREATE INDEX by_{name} ON entries ({name}) WHERE {entries.IS_OPEN}" for name in entries.SOUGHT_BY),
    "CREATE INDEX by_closing ON entries (closed_at) WHERE closed_at IS NOT NULL",
    f"CREATE INDEX untold ON entries (resource, reference) WHERE {entries.IS_UNTOLD}",
    "CREATE TABLE unlogged_verdicts (id TEXT PRIMARY KEY)",
    "CREATE TABLE last_seen (id INTEGER PRIMARY KEY, time FLOAT NOT NULL)",
    "CREATE TABLE gaps (since FLOAT NOT NULL, until FLOAT NOT NULL)",
    "CREATE TABLE controls (key TEXT PRIMARY KEY, reference TEXT NOT NULL, time FLOAT NOT NULL)",
    "CREATE INDEX controls_by_time ON controls (time)",
    *jobs.TABLES,
    f"""CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql SET search_path = {SCHEMA} AS $$ BEGIN
        IF TG_OP <> 'DELETE' THEN {jobs.COUNT_NEW} END IF;
        IF TG_OP <> 'INSERT' THEN {jobs.UNCOUNT_OLD} END IF;
        RETURN NULL;
    END $$""",
    f"CREATE TRIGGER tally AFTER INSERT OR DELETE OR UPDATE OF {jobs.TALLIED} ON jobs "
    "FOR EACH ROW EXECUTE FUNCTION tally()",
    tokens.TABLE,
    "CREATE TABLE leases (owner TEXT PRIMARY KEY, until TIMESTAMPTZ NOT NULL)",
)
_STEPS = (_VERSION_1,)  # the nth leads from version n


def prepare(connection: Connection, key_id: str | None, *, may_migrate: bool = True) -> None:
    """With a `key_id`, it also sees that all instances encrypt alike."""
    connection.begin("schema", writes=may_migrate)
    if not connection.execute("SELECT to_regclass('version')").fetchone()[0]:
        if not may_migrate:
            raise Refused("it has no tables of Outrigger's yet; start the proxy once, or give its own file with -c")
        if not connection.execute("SELECT to_regnamespace(?)", (SCHEMA,)).fetchone()[0]:
            connection.execute(f"CREATE SCHEMA {SCHEMA}")
        connection.execute("CREATE TABLE version (version INTEGER NOT NULL, key_id TEXT, id TEXT NOT NULL)")
        connection.execute("INSERT INTO version VALUES (0, NULL, ?)", (secrets.token_hex(4),))
    version, known_key = connection.execute("SELECT version, key_id FROM version").fetchone()
    if version > len(_STEPS):
        raise Refused(f"its schema has version {version}, from a newer Outrigger; upgrade this one")
    if may_migrate and version < len(_STEPS):
        for statement in (statement for step in _STEPS[version:] for statement in step):
            connection.execute(statement)
        connection.execute("UPDATE version SET version = ?", (len(_STEPS),))
    if key_id not in (None, known_key):
        if known_key is not None and _key_is_in_use(connection):
            raise Refused("server.outbox_key is not the key of its jobs, tokens or running instances; use that one")
        connection.execute("UPDATE version SET key_id = ?", (key_id,))
    connection.execute("COMMIT")


def _key_is_in_use(connection: Connection) -> bool:
    uses = (
        f"tallies WHERE {jobs.one_of(LEFT)}",
        "tokens WHERE sealed IS NOT NULL",
        "leases WHERE until > clock_timestamp()",
    )
    return any(connection.execute(f"SELECT 1 FROM {use} LIMIT 1").fetchone() for use in uses)
