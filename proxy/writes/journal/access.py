"""How a command opens the journal, beside a running proxy or without one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy.config.extras import require_extra
from proxy.config.models import Server
from proxy.store.database import Sql
from proxy.store.folder import in_folder
from proxy.store.liveness import Liveness
from proxy.writes.entry import Entry
from proxy.writes.journal.formats import FORMAT
from proxy.writes.journal.notes import left_by_the_dead
from proxy.writes.journal.rows import Rows


class Opened:
    """One transaction. Its entries are as they stand, with what dead processes left under way."""

    def __init__(self, connection: Sql, rows: Rows, noted: list[Entry]) -> None:
        self.connection = connection
        self.rows = rows
        self.noted = noted  # those that have no row yet


def place_of(server: Server) -> str:
    return "the database" if server.database else str(server.state_folder)


@contextmanager
def opened(server: Server, now: float, *, writes: bool = False) -> Iterator[Opened]:
    if not server.database:
        with opened_in_folder(server.state_folder, now, writes=writes) as journal:
            yield journal
        return
    require_extra("database")
    from proxy.store.postgres.server import transaction
    from proxy.writes.journal.postgres import SCHEMA

    with transaction(server, SCHEMA, FORMAT, writes=writes) as (connection, leases):
        yield Opened(connection, rows := Rows(connection, leases, "", now), [])
        if writes:
            rows.flush()


@contextmanager
def opened_in_folder(state: Path, now: float, *, writes: bool) -> Iterator[Opened]:
    liveness = Liveness(state)
    with in_folder(state, FORMAT, writes=writes) as connection:
        # Notes first: a running proxy may adopt one between the two reads, and it must not slip through.
        noted = left_by_the_dead(state, connection, liveness, now)
        yield Opened(connection, rows := Rows(connection, liveness, "", now), noted)
        if writes:
            rows.flush()


def damaged_files(state: Path) -> list[Path]:
    return sorted(path for path in state.glob("journal.db.damaged-*") if not path.name.endswith(("-wal", "-shm")))
