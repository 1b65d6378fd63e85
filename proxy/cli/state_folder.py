"""Two ways in which a command's list can miss open writes, since they are in another store than it reads."""

import os
import sys

from proxy.config.models import Server
from proxy.store.folder import in_folder
from proxy.writes.journal.formats import FORMAT
from proxy.writes.journal.table import files_with_jobs_in


def warn_of_a_missing_folder(server: Server) -> None:
    """The default folder differs for each account, and a shell does not see a service's variables."""
    is_named = server.database or server.state_dir or os.environ.get("OUTRIGGER_STATE_DIR")
    if not is_named and not os.path.exists(server.state_folder):  # noqa: PTH110
        advice = "If the proxy runs as a service or as another user, name its folder in `server.state_dir`"
        print(f"outrigger: {server.state_folder} does not exist. {advice}", file=sys.stderr)


def files_with_jobs(server: Server) -> list[str]:
    """The files whose jobs stayed in the state folder, though `server` names a database.

    Raises StartError if the folder's journal cannot be read.
    """
    state = server.state_folder.absolute()
    # Unlike Path.exists, it does not raise for a folder that this user may not enter.
    if not (server.database and os.path.exists(state / "journal.db")):  # noqa: PTH110
        return []
    with in_folder(state, FORMAT, writes=False) as folder:
        return sorted(files_with_jobs_in(folder))
