"""What version 0.1.0 stored opens whole."""

import asyncio
import json
import shutil
import signal
import sqlite3
import ssl
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from proxy.config.models import Server
from proxy.store import reconcile
from proxy.store.database import Database, StoreError
from proxy.store.entries import FORMAT
from tests.support.journals import START, entry, journal_in
from tests.support.peers import Client, get
from tests.support.programs import HOST, ROOT, Outrigger

RELEASED = Path(__file__).parent / "released"
ENTRIES = [one | {"reference": None, "note": None} for one in json.loads((RELEASED / "journal.json").read_text())]

KILLED_AT_A_STATEMENT = """
import asyncio, collections, os, pathlib, signal, sys
from proxy.store.database import Database
from proxy.store.entries import FORMAT

def doomed(connection):
    connection.execute("PRAGMA cache_size = 1")  # so that unfinished pages reach the disk
    connection.set_trace_callback(lambda sql: sys.argv[2] in sql and os.kill(os.getpid(), signal.SIGKILL))
    FORMAT.steps[1](connection)

async def main():
    form = FORMAT._replace(steps=(FORMAT.steps[0], doomed, *FORMAT.steps[2:]))
    await Database(pathlib.Path(sys.argv[1]), form, collections.Counter()).submit(lambda _: None)

asyncio.run(main())
"""


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(RELEASED / "state", tmp_path / "state")


def listed(state):
    return [one.shown() for one in reconcile.list_entries(Server(state_dir=state))]


def layout(state):
    with closing(sqlite3.connect(state / "journal.db")) as connection:
        columns = connection.execute("SELECT * FROM entries").description
        return connection.execute("PRAGMA user_version").fetchone()[0], len(columns)


def test_commands_list_the_journal_without_migrating_it(state):
    assert (listed(state), len(ENTRIES), layout(state)) == (ENTRIES, 5, (1, 12))


def test_proxy_migrates_the_journal_and_adopts_the_writes_under_way(start, state):
    proxy = start(server={"state_dir": str(state)})
    assert {one["correlation_id"] for one in proxy.logged("journal_entry", 2)} == {"killed", "killed-keyed"}
    assert (proxy.journal(), layout(state)[0]) == (ENTRIES, FORMAT.version)


def test_resolve_migrates_the_journal(state):
    reconcile.resolve(Server(state_dir=state), ["unanswered"], "saved", None, START)
    assert listed(state) == ENTRIES[1:]


async def test_migrated_entry_is_the_duplicate_of_any_caller(state):
    first, journal = reconcile.list_entries(Server(state_dir=state))[0], journal_in(state)
    assert await journal.duplicate_of(entry("a-1", fingerprint=first.fingerprint), 0) == first
    await journal.close()


@pytest.mark.parametrize("statement", ["ADD COLUMN resource", "by_closing", "COMMIT"])
async def test_migration_that_is_killed_loses_nothing(state, statement):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, state, statement], cwd=ROOT)
    assert (killed.returncode, listed(state), layout(state)) == (-signal.SIGKILL, ENTRIES, (1, 12))
    journal = journal_in(state)
    await journal.tend()
    await journal.close()
    assert (listed(state), layout(state)[0]) == (ENTRIES, FORMAT.version)


async def test_migration_runs_once_when_several_start_together(state):
    runs = []
    form = FORMAT._replace(steps=(*FORMAT.steps, runs.append))
    databases = [Database(state, form, Counter()) for _ in range(3)]
    with closing(sqlite3.connect(state / "journal.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")  # until each has seen the old version
        jobs = [database.submit(lambda _: None) for database in databases]
        await asyncio.sleep(0.1)
    results = await asyncio.gather(*jobs)
    await asyncio.gather(*(database.close() for database in databases))
    assert len(runs) == 1 and not all(isinstance(result, StoreError) for result in results)


def test_journal_that_an_older_process_stamped_with_its_version_still_opens(state):
    reconcile.resolve(Server(state_dir=state), ["unanswered"], "saved", None, START)
    with closing(sqlite3.connect(state / "journal.db")) as older:
        older.execute("PRAGMA user_version = 1")
    reconcile.resolve(Server(state_dir=state), ["keyed"], "saved", None, START)
    assert listed(state) == ENTRIES[2:]


@pytest.mark.parametrize("redirected", [False, True])
def test_quota_stays_spent(start, api, state, redirected):
    routes = [{"match": "GET /quota", "rate_limit": "3/36500d"}]
    server = api()
    policy = {"routes": routes, "upstream": server.url if redirected else False}
    proxy = start(server={"state_dir": str(state)}, hosts={HOST: policy})
    assert [get(proxy, f"{server.url}/quota").status for _ in range(2)] == [200, 429]


def test_clients_that_trust_the_ca_still_do(start, api, pki, state):
    context, server = ssl.create_default_context(cafile=RELEASED / "state/public/ca.pem"), api(tls=pki.server())
    proxy = start(server={"state_dir": str(state)}, hosts={"localhost": pki.trusted})
    with Client(proxy.port) as client:
        assert client.tunnel(server.host).secure(context).call("GET", f"{server.url}/", absolute=False).status == 200


def test_snapshot_is_found_by_its_journal_entry(state):
    said = Outrigger(server={"state_dir": str(state)}).run("snapshots", ENTRIES[0]["id"]).stdout
    assert "A-17" in said and "curl" in said
