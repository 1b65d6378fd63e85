"""How a command opens a store, beside a running proxy or without one."""

from collections.abc import Iterator
from contextlib import contextmanager

from proxy.config.models import Server
from proxy.failure import StartError
from proxy.store.database import Format, Sql
from proxy.store.folder import in_folder
from proxy.store.liveness import Alive, Liveness


def place_of(server: Server) -> str:
    return "the database" if server.database else str(server.state_folder)


@contextmanager
def opened(server: Server, form: Format, *, writes: bool = False) -> Iterator[tuple[Sql, Alive]]:
    """One transaction, and who is alive."""
    if server.database:
        require_driver()
        from proxy.store.postgres.server import transaction

        with transaction(server.database, form, writes=writes) as both:
            yield both
    else:
        with in_folder(server.state_folder, form, writes=writes) as connection:
            yield connection, Liveness(server.state_folder)


def require_driver() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise StartError("server.database needs psycopg: install Outrigger with its [postgres] extra") from None
