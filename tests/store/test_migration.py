"""A migration that is killed, raced or fed a damaged file loses nothing and doubles nothing."""

import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from proxy.config.load import load_server
from proxy.store import tokens
from proxy.store.sealing import Keys
from proxy.writes.journal import commands, table
from proxy.writes.journal.access import opened
from proxy.writes.payloads import request_name
from proxy.writes.states import UNDELIVERED
from tests.support.killing import kill_before, statements_of
from tests.support.peers import Client
from tests.support.programs import ROOT, Outrigger, wait_for
from tests.support.released import REQUESTS, Released
from tests.support.stored import start_stores

KEY = "the same for all"
NOW = time.time()
PATIENCE = 60


def worth_a_kill(statements):
    """Each commit, so every state that one leaves, and a few statements in between."""
    commits = [n for n, sql in enumerate(statements) if sql == "COMMIT"]
    return sorted({*commits, *range(0, len(statements), len(statements) // 6), len(statements) - 1})


def contents(file, key=None):
    """As a command reads them, which changes nothing."""
    server = load_server(file)
    keys = Keys(server.state_folder, key)
    keys.load(may_make=False)
    with opened(server, NOW) as journal:
        parts = {
            (name, number): keys.open(sealed, f"{name} reply" if number < 0 else request_name(name, number))
            for name, number, sealed in journal.connection.execute("SELECT * FROM parts")
        }
        controls = sorted(journal.connection.execute("SELECT * FROM controls"))
        return commands.all_entries(journal), parts, sorted(table.job_counts(journal.connection)), controls


def restore(pristine, state):
    shutil.rmtree(state, ignore_errors=True)
    shutil.copytree(pristine, state)


@pytest.fixture
def old_folder(api, monkeypatch):
    old = Released(api)
    monkeypatch.setenv("API", old.proxy.env["API"])
    yield old
    old.proxy.__exit__()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_killed_migration_of_a_state_folder(old_folder, tmp_path, release):
    file, state = old_folder.proxy.file, old_folder.proxy.state
    pristine = shutil.copytree(state if release == "0.2.0" else ROOT / "tests/store/released/state", tmp_path / "old")
    restore(pristine, state)
    before = contents(file)
    restore(pristine, state)
    statements = statements_of(start_stores, file, tmp_path / "statements")
    assert contents(file) == before and "DROP TABLE entries" in statements and before[0]
    for number in worth_a_kill(statements):
        restore(pristine, state)
        kill_before(number, start_stores, file)
        assert contents(file) == before, statements[number]
        start_stores(file)
        assert contents(file) == before, statements[number]


def test_killed_migration_of_a_database(api, database, tmp_path, monkeypatch):
    old = Released(api, database)
    monkeypatch.setenv("API", old.proxy.env["API"])
    file, key = old.proxy.file, old.settings["server"]["outbox_key"]

    def load_anew():
        with psycopg.connect(database) as connection:
            connection.execute("DROP SCHEMA outrigger CASCADE")
        old.load_database(database)

    wait_for(lambda: all(one.state != "sending" for one in contents(file, key)[0]), PATIENCE)  # the leases' grace
    before = contents(file, key)
    statements = statements_of(start_stores, file, tmp_path / "statements")
    assert contents(file, key) == before and before[0]
    for number in worth_a_kill(statements):
        load_anew()
        kill_before(number, start_stores, file)
        assert contents(file, key) == before, statements[number]
        start_stores(file)
        assert contents(file, key) == before, statements[number]
    old.proxy.__exit__()


@pytest.mark.parametrize("half", [0, 1])
def test_killed_move_of_a_state_folder_into_a_database(old_folder, database, tmp_path, half):
    file, state = old_folder.proxy.file, old_folder.proxy.state
    start_stores(file)
    entries, parts, _, controls = contents(file)
    wanted = {one.id: one.state for one in entries if one.job or one.needs_a_person}
    pristine = shutil.copytree(state, tmp_path / "old")
    old_folder.proxy.configure({"database": database, "outbox_key": KEY}, **old_folder.settings)

    def usable_jobs(connection, schema=""):
        jobs = f"SELECT id FROM {schema}writes WHERE {table.one_of(UNDELIVERED)} AND scope NOT LIKE 'on the way%'"
        return {name for (name,) in connection.execute(jobs)}

    def usable_tokens(connection, schema=""):
        query = f"SELECT id FROM {schema}tokens WHERE sealed IS NOT NULL AND holder <> '{tokens.MOVED}'"
        return {name for (name,) in connection.execute(query)}

    def in_each_store():
        """The jobs that a proxy on it would send, and the refresh tokens that it would spend."""
        with (
            closing(sqlite3.connect(state / "journal.db")) as journal,
            closing(sqlite3.connect(state / "tokens.db")) as chains,
            psycopg.connect(database) as there,
        ):
            has_tables = there.execute("SELECT to_regclass('outrigger.writes')").fetchone()[0]
            in_database = usable_jobs(there, "outrigger.") | usable_tokens(there, "outrigger.") if has_tables else set()
            return usable_jobs(journal) | usable_tokens(chains), in_database

    to_move, _ = in_each_store()
    statements = statements_of(start_stores, file, tmp_path / "statements")
    for number in worth_a_kill(statements)[half::2]:
        restore(pristine, state)
        with psycopg.connect(database) as connection:
            connection.execute("DROP SCHEMA outrigger CASCADE")
        kill_before(number, start_stores, file)
        assert not set.intersection(*in_each_store()), statements[number]
        start_stores(file)
        moved, moved_parts, _, moved_controls = contents(file, KEY)
        assert in_each_store() == (set(), to_move), statements[number]
        assert ({one.id: one.state for one in moved}, moved_parts, moved_controls) == (wanted, parts, controls)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_two_proxies_that_start_together_migrate_once_and_send_no_job_twice(api, keep, request, engine):
    old = Released(api, request.getfixturevalue("database") if engine == "postgresql" else None)
    old.add_entries(10_000)  # so that one has to wait for the other
    old.hosts.is_up = False
    second = Outrigger(env={"API": old.proxy.env["API"]})
    second.command = lambda: [*old.proxy.command(), "--listen", second.port, "--admin", second.admin_port]
    job = old.listed_then("outbox")[name := "waiting-reference"]["id"]

    def start_and_resend(proxy):
        with Client(keep(proxy).port, timeout=PATIENCE) as client:
            return client.send(REQUESTS[name]).reply()

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(start_and_resend, (old.proxy, second)))
    for reply in replies:  # an instance waits for a database only briefly
        assert reply.headers["Outrigger-Job"] == job or (engine, reply.code_word) == ("postgresql", "outbox_failed")
    old.hosts.is_up = True
    waiting = {name for name in REQUESTS if name.startswith("waiting-") and "named" not in name}
    wait_for(lambda: waiting <= {call.name for call in old.hosts.writes}, PATIENCE)
    wait_for(lambda: not any(proxy.status()["journal"]["failing"] for proxy in (old.proxy, second)), PATIENCE)
    names = [call.name for call in old.hosts.writes]
    assert len(names) == len(set(names))
    assert len(old.listed_now("journal")) == 10_000 + len(old.listed_then("journal")) + len(old.listed_then("outbox"))


def test_damaged_outbox_of_a_release_is_named_and_costs_the_journal_nothing(old_folder):
    proxy, outbox = old_folder.proxy, old_folder.proxy.state / "outbox.db"
    sound = outbox.read_bytes()
    outbox.write_bytes(damaged := b"not a database" * 500)
    assert str(outbox) in proxy.start().logged("journal_error")[0]["detail"]
    assert (done := proxy.run("journal", "--check")).returncode == 2 and str(outbox) in done.stderr
    assert outbox.read_bytes() == damaged and not list(proxy.state.glob("*damaged*"))
    outbox.write_bytes(sound)
    wait_for(lambda: old_folder.hosts.writes, PATIENCE)
    assert {row["id"] for row in old_folder.listed_then("journal").values()} <= old_folder.listed_now("journal").keys()


@pytest.mark.needs("root")
def test_migration_by_root_leaves_no_file_that_the_proxys_user_cannot_open(old_folder):
    state, nobody = old_folder.proxy.state, 65534
    for path in (state, *state.rglob("*")):
        os.chown(path, nobody, nobody)
    assert old_folder.proxy.run("journal", "resolve", "unknown-plain", "--saved").returncode == 0
    assert {path.stat().st_uid for path in state.rglob("*")} == {nobody}
