"""Which instances are alive: those that have lately said so, by the server's clock."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from sqlite3 import Error

from proxy.store.database import Sql, run_all
from proxy.store.liveness import LEASE, MISSED_A_CLAIM, Liveness

# A lease that ran out may mean that the server was away. So those who were alive before get the time to renew theirs.
# The server's own start time does not tell, since the promotion of a standby leaves it as it is.
_EXTEND_THE_OTHERS = f"""
    UPDATE leases SET until = clock_timestamp() + interval '{LEASE} s' WHERE owner IN (
        SELECT other.owner FROM leases AS other, leases AS own
        WHERE own.owner = ? AND own.until < clock_timestamp() + interval '{LEASE / 2} s' AND other.owner <> own.owner
        AND other.until BETWEEN own.until - interval '{LEASE} s' AND clock_timestamp() + interval '{LEASE / 2} s'
        FOR UPDATE OF other SKIP LOCKED
    )"""
_FORGET_THE_OLD = """
    DELETE FROM leases WHERE owner IN (
        SELECT owner FROM leases WHERE until < now() - interval '30 days' FOR UPDATE SKIP LOCKED
    )"""


class Leases:
    silence_shows_in = MISSED_A_CLAIM

    def __init__(self, connection: Callable[[], Sql], locks: Liveness, seconds: float = LEASE) -> None:
        """Each question is asked within the transaction that is under way.

        A lease cannot tell a dead process from a frozen one. The lock on its file in `locks` can, on its own machine.
        """
        self._connection = connection
        self._locks = locks
        self._seconds = seconds
        self._claimed: set[str] = set()
        self._latest: str | None = None

    def claim(self, owner: str) -> None:
        renew = (
            f"INSERT INTO leases VALUES (?, clock_timestamp() + interval '{self._seconds} s', ?) "
            "ON CONFLICT (owner) DO UPDATE SET until = excluded.until"
        )
        queries = [(_EXTEND_THE_OTHERS, [owner]), (renew, [owner, str(self._locks.folder.absolute())])]
        if owner not in self._claimed:
            queries += [("DELETE FROM leases WHERE owner = ?", [dead]) for dead in self._locks.dead()]
            queries.append((_FORGET_THE_OLD, []))
        run_all(self._connection(), queries)
        self._latest = owner
        if owner not in self._claimed:
            self._claimed.add(owner)
            with suppress(OSError, Error):  # without its lock, it is never known to be gone
                self._locks.claim(owner)

    def allow_for_an_outage(self) -> None:
        """Extends the others' leases. Call it on each new connection, since the server may have been away."""
        if self._latest is not None:
            self._connection().execute(_EXTEND_THE_OTHERS, [self._latest])

    def is_alive(self, owner: str) -> bool:
        """After a restart of the server, all get the time to renew what ran out while it was away."""
        until = f"greatest(until, pg_postmaster_start_time() + interval '{LEASE} s')"
        query = f"SELECT 1 FROM leases WHERE owner = ? AND {until} > clock_timestamp()"
        return self._connection().execute(query, (owner,)).fetchone() is not None

    def is_silent(self, owner: str) -> bool:
        lately = f"clock_timestamp() + interval '{self._seconds - MISSED_A_CLAIM} s'"
        query = f"SELECT 1 FROM leases WHERE owner = ? AND until > {lately}"
        return self._connection().execute(query, (owner,)).fetchone() is None

    def has_peers(self, owner: str) -> bool:
        return True

    def is_gone(self, owner: str) -> bool:
        """It gave its lease up, or its file is on this machine and no longer locked."""
        found = self._connection().execute("SELECT locks FROM leases WHERE owner = ?", (owner,)).fetchone()
        if found is None or found[0] is None:
            return found is None
        folder = Path(found[0])
        return owner in Liveness(folder.parent, folder.name).dead()

    def release(self, owner: str) -> None:
        """Its lease went with `give_up`, as the connection closed. If that failed, its unlocked file says so."""

    def give_up(self, connection: Sql) -> None:
        connection.executemany("DELETE FROM leases WHERE owner = ?", [(owner,) for owner in self._claimed])
