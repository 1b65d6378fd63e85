"""Which instances are alive: those that have lately said so, by the server's clock."""

from collections.abc import Callable

from proxy.store.database import Sql
from proxy.store.liveness import LEASE


class Leases:
    def __init__(self, connection: Callable[[], Sql], seconds: float = LEASE) -> None:
        """Each question is asked within the transaction that is under way."""
        self._connection, self._seconds = connection, seconds
        self._claimed: set[str] = set()

    def claim(self, owner: str) -> None:
        if owner not in self._claimed:
            self._claimed.add(owner)
            old = "SELECT owner FROM leases WHERE until < now() - interval '1 day' FOR UPDATE SKIP LOCKED"
            self._connection().execute(f"DELETE FROM leases WHERE owner IN ({old})")
        self._connection().execute(
            f"INSERT INTO leases VALUES (?, clock_timestamp() + interval '{self._seconds} s') "
            "ON CONFLICT (owner) DO UPDATE SET until = excluded.until",
            (owner,),
        )

    def is_alive(self, owner: str) -> bool:
        """After a restart of the server, all get the time to renew what ran out while it was away."""
        until = f"greatest(until, pg_postmaster_start_time() + interval '{LEASE} s')"
        query = f"SELECT 1 FROM leases WHERE owner = ? AND {until} > clock_timestamp()"
        return self._connection().execute(query, (owner,)).fetchone() is not None

    def release(self, owner: str) -> None:
        """Nothing is left to do: `give_up` ran as the connection closed."""

    def give_up(self, connection: Sql) -> None:
        connection.executemany("DELETE FROM leases WHERE owner = ?", [(owner,) for owner in self._claimed])
