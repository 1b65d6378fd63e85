"""outrigger cache clear"""

import sqlite3
from argparse import Namespace
from contextlib import closing, suppress

from proxy.cache import table
from proxy.cache.generations import change_every_generation
from proxy.cache.store import BODIES, GENERATIONS
from proxy.config.load import load_server
from proxy.failure import StartError
from proxy.phrases import counted
from proxy.store.folder import BUSY_SECONDS, in_folder


def main(arguments: Namespace) -> int:
    folder = load_server(arguments.config).state_folder
    path = folder / f"{table.FORMAT.name}.db"
    if not path.exists():
        print(f"There is no cache in {folder}.")
        return 0
    with in_folder(folder, table.FORMAT, writes=True) as connection:
        replies = table.clear(connection, folder / BODIES)
    try:
        change_every_generation(folder / GENERATIONS)  # which ends the replies that running proxies have in memory
    except OSError as error:
        raise StartError(f"cannot tell the running proxies: {error}") from None
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    print(f"The cache in {folder} is empty. It held {counted(replies, 'reply', 'replies')}.")
    return 0
