import asyncio
import sqlite3
import threading
from collections import Counter
from contextlib import closing

from proxy.store.database import Database, Reading, make_durable
from proxy.store.tokens import FORMAT


async def test_new_file_that_another_process_is_setting_up_is_waited_for(tmp_path):
    database = Database(tmp_path, FORMAT, Counter())
    with closing(sqlite3.connect(database.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        counted = database.submit(lambda connection: connection.execute("SELECT count(*) FROM tokens").fetchone())
        await asyncio.wait([counted], timeout=0.05)
    assert await counted == (0,)
    await database.close()


async def test_no_other_process_writes_until_a_commit_has_ended_with_its_checkpoint(tmp_path):
    """SQLite's own lock is free during a checkpoint. Here it is freed early, by work that commits."""
    first, second = (Database(tmp_path, FORMAT._replace(busy_seconds=0.1), Counter()) for _ in range(2))
    has_committed, may_end = threading.Event(), threading.Event()

    def slow_checkpoint(connection):
        connection.execute("COMMIT")
        has_committed.set()
        may_end.wait(30)
        connection.execute("BEGIN")

    await second.submit(lambda connection: None)
    ended = first.submit(slow_checkpoint)
    await asyncio.to_thread(has_committed.wait, 30)
    assert "locked" in str(await second.submit(lambda connection: "written"))
    assert await second.submit(Reading(lambda connection: "read")) == "read"
    may_end.set()
    assert (await ended, await second.submit(lambda connection: "written")) == (None, "written")
    await asyncio.gather(first.close(), second.close())


def test_change_of_durability_compiles_no_statement_anew(tmp_path):
    with closing(sqlite3.connect(tmp_path / "any.db", isolation_level=None)) as connection:
        make_durable(connection, True)
        compiled = []
        connection.set_authorizer(lambda action, *_: compiled.append(action) or sqlite3.SQLITE_OK)
        for is_durable, level in [(False, 1), (True, 2)] * 2:
            make_durable(connection, is_durable)
            connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
            assert connection.execute("PRAGMA synchronous").fetchall() == [(level,)]
        assert compiled.count(sqlite3.SQLITE_SELECT) == 1
        assert connection.execute("PRAGMA fullfsync").fetchall() == [(1,)]
