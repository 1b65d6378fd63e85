"""What the commands do with the journal, beside a running proxy or without one."""

from pathlib import Path

from proxy.config.models import Server
from proxy.failure import StartError
from proxy.store.access import opened
from proxy.store.database import Sql
from proxy.store.entries import FORMAT, IS_OPEN, IS_UNDER_WAY, IS_UNTOLD, Entry, orphans, put_verdicts, select, storable
from proxy.store.liveness import Alive
from proxy.store.notes import left_by_the_dead


def list_entries(server: Server, *, closed_too: bool = False) -> list[Entry]:
    with opened(server, FORMAT) as (connection, liveness):
        return _entries(server, connection, liveness, f"NOT {IS_UNDER_WAY}" if closed_too else IS_OPEN)


def resolve(server: Server, names: list[str], verdict: str, note: str | None, now: float) -> list[Entry]:
    """Closes the open entries with these IDs, correlation IDs or references: all of them, or none.

    An ID may also name an entry that a lookup closed, which then stops no more duplicates.
    """
    with opened(server, FORMAT, writes=True) as (connection, liveness):
        found = _entries(server, connection, liveness, IS_OPEN)
        found += [one for one in select(connection, f"WHERE {IS_UNTOLD}") if one.is_untold and one.id in names]
        named = {entry.id: entry for name in names for entry in _named(found, storable(name))}
        closed = [entry._replace(state=verdict, note=note, closed_at=now) for entry in named.values()]
        put_verdicts(connection, closed)
        return closed


def damaged_files(state: Path) -> list[Path]:
    return sorted(path for path in state.glob("journal.db.damaged-*") if not path.name.endswith(("-wal", "-shm")))


def _named(found: list[Entry], name: str) -> list[Entry]:
    named = [entry for entry in found if entry.id == name]
    named = named or [entry for entry in found if name and name in (entry.correlation_id, entry.reference)]
    if not named:
        raise StartError(
            f"no open entry has the ID, correlation ID or reference {name!r}; `outrigger journal` lists them"
        )
    # Order 17 and invoice 17 are two writes, and whoever checked one has not checked the other.
    writes = {(e.method, e.host, e.path, e.destination, e.resource, e.caller, e.reference) for e in named}
    if len(writes) > 1:
        ids = " ".join(entry.id for entry in named)
        raise StartError(f"{name!r} names different writes; give the IDs of those that you checked, of: {ids}")
    return named


def _entries(server: Server, connection: Sql, liveness: Alive, condition: str) -> list[Entry]:
    # Orphans first: a running proxy may adopt one between the two queries, and it must not slip through.
    noted = [] if server.database else left_by_the_dead(server.state_folder, connection, liveness)
    found = [*noted, *orphans(connection, liveness), *select(connection, f"WHERE {condition}")]
    return sorted({entry.id: entry for entry in found}.values(), key=lambda entry: entry.time)
