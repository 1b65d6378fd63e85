import asyncio
import sqlite3
from collections import Counter
from contextlib import closing

from proxy.store.database import Database
from proxy.store.tokens import FORMAT


async def test_new_file_that_another_process_is_setting_up_is_waited_for(tmp_path):
    database = Database(tmp_path, FORMAT, Counter())
    with closing(sqlite3.connect(database.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        counted = database.submit(lambda connection: connection.execute("SELECT count(*) FROM tokens").fetchone())
        await asyncio.wait([counted], timeout=0.05)
    assert await counted == (0,)
    await database.close()
