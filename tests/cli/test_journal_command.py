import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from proxy.config.load import ConfigError, load_server
from proxy.config.models import Server
from proxy.failure import StartError
from proxy.store import reconcile
from proxy.store.database import migrate
from proxy.store.entries import FORMAT, FOUND_BY_LOOKUP, put
from tests.support.journals import START, entry
from tests.support.peers import post, reset
from tests.support.programs import environment, outrigger


def journal_with(folder, *entries):
    connection = sqlite3.connect(folder / "journal.db", isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    migrate(connection, FORMAT)
    put(connection, entries)
    return closing(connection)


@pytest.fixture
def journal(tmp_path):
    entries = entry("a-1", reference="A-17"), entry("a-2", reference="\x1b[2J\nB")
    with journal_with(tmp_path, *entries):
        env = environment(OUTRIGGER_STATE_DIR=str(tmp_path))
        yield lambda *words: outrigger("journal", *words, env=env)


def states(folder):
    return [one.state for one in reconcile.list_entries(Server(state_dir=folder), closed_too=True)]


@pytest.mark.parametrize("name", ["a-1", "c-a-1", "A-17"])
def test_entry_is_resolved_by_any_of_its_names(journal, tmp_path, name):
    reconcile.resolve(Server(state_dir=tmp_path), [name], "saved", None, START)
    assert states(tmp_path) == ["saved", "unknown"]


@pytest.mark.parametrize("options, state", [([], "resolved"), (["--saved"], "saved"), (["--not-saved"], "not_saved")])
def test_verdict_is_kept_and_listed_only_with_all(journal, options, state):
    assert journal("resolve", *options, "--note", "seen", "a-1").returncode == 0
    assert [one["id"] for one in json.loads(journal("--json").stdout)] == ["a-2"]
    closed = json.loads(journal("--json", "--all").stdout)[0]
    assert (closed["state"], closed["note"]) == (state, "seen")


def test_check_fails_while_an_entry_is_open(journal):
    assert journal("--check").returncode == 1
    journal("resolve", "a-1", "a-2")
    assert journal("--check", "--all").returncode == 0


@pytest.mark.parametrize(
    "line",
    ["resolve a-1 nobody", "resolve a-1 --saved --not-saved", "resolve a-1 --all", "--saved", "resolve a-1 --svaed"],
)
def test_mistake_closes_nothing(journal, tmp_path, line):
    assert (journal(*line.split()).returncode, states(tmp_path)) == (2, ["unknown", "unknown"])


def test_reference_closes_every_attempt_at_one_write_but_not_different_writes(tmp_path):
    orders = entry("a-1", reference="17"), entry("a-2", reference="17")
    with journal_with(tmp_path, *orders, entry("a-3", reference="17", resource="invoices")):
        with pytest.raises(StartError, match="a-1 a-2 a-3"):
            reconcile.resolve(Server(state_dir=tmp_path), ["17"], "saved", None, START)
        reconcile.resolve(Server(state_dir=tmp_path), ["a-3"], "not_saved", None, START)
        reconcile.resolve(Server(state_dir=tmp_path), ["17"], "saved", None, START)
    assert states(tmp_path) == ["saved", "saved", "not_saved"]


def test_references_and_notes_stay_text(journal):
    said = journal("resolve", "a-2", "--note", b"\x1b]0;x\x07\xff").stdout + journal("--all").stdout
    assert said.count(r"\x1b[2J\nB") == 2 and r"\x1b]0;x" in said and said.replace("\n", "").isprintable()


def test_running_proxy_logs_the_verdict(start, api):
    proxy = start()
    post(proxy, api(reset).url)
    proxy.run("journal", "resolve", proxy.journal()[0]["id"], "--not-saved")
    assert [one["state"] for one in proxy.logged("journal_entry_resolved")] == ["not_saved"]


@pytest.mark.needs("root", "mount")
@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]], ids=["stopped", "copied", "killed"])
def test_read_only_disk_is_listed_and_refuses_a_verdict(tmp_path, suffixes):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    try:
        with journal_with(tmp_path, entry("a-1"), entry("a-2", "under_way")) as connection:
            if "-wal" not in suffixes:
                connection.execute("PRAGMA wal_checkpoint")
            for suffix in suffixes:
                shutil.copy(tmp_path / f"journal.db{suffix}", disk)
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        assert states(disk) == ["unknown", "unknown"]
        with pytest.raises(StartError, match="read-only"):
            reconcile.resolve(Server(state_dir=disk), ["a-1"], "saved", None, START)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


SERVER, BROKEN = "server:\n  state_dir: here # state_dir\n", "hosts:\n  a.test: {retry: [\n"


@pytest.mark.parametrize(
    "text",
    [
        SERVER + "hosts: {a.test: {rate_limt: 1}}",
        SERVER + "  listen: nonsense\n  redis: ${UNSET}\n  wat: 1",
        SERVER + BROKEN,
        BROKEN + SERVER,
        "server: {state_dir: here}\n" + BROKEN,
        SERVER + "  listen: [\n",
        SERVER + "hosts:\n\ta.test:",
        "# state_dir: old\n" + SERVER + BROKEN,
        (SERVER + BROKEN).replace("\n", "\r\n").encode("utf-16"),
        SERVER.encode() + b"hosts: {\xfc: {}}",
    ],
)
def test_state_dir_is_read_from_a_broken_file(tmp_path, text):
    (file := tmp_path / "o.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert load_server(file).state_folder == tmp_path / "here"


@pytest.mark.parametrize("rest", ["", BROKEN], ids=["alone", "beside a syntax error"])
@pytest.mark.parametrize(
    "text",
    [
        SERVER + "  state_dir: there\n",
        SERVER + "server:\n  drain: 1\n",
        "server:\n  state_dir: ${UNSET}/here\n",
        "server:\n  stat_dir: here\n",
        "server:\nstate_dir: here\n",
        "sever:\n  state_dir: here\n",
        "server:\n  state_dir:here\n",
        "server:\n  state_dir: 'here\n",
        "server:\n  state_dir: [here]\n",
        "server:\n  log:\n    state_dir: here\n",
    ],
)
def test_state_dir_in_doubt_is_an_error(tmp_path, text, rest):
    (file := tmp_path / "o.yaml").write_text(text + rest)
    with pytest.raises(ConfigError, match="cannot tell"):
        load_server(file)


def test_broken_file_without_a_state_dir_says_which_folder_is_used(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OUTRIGGER_STATE_DIR", "/usual")
    (file := tmp_path / "o.yaml").write_text(BROKEN)
    assert str(load_server(file).state_folder) == "/usual" and "/usual" in capsys.readouterr().err


def test_resolving_an_entry_that_a_lookup_closed_lets_its_duplicate_through(tmp_path):
    found = entry("a-1", "saved", note=FOUND_BY_LOOKUP, closed_at=1.0)
    with journal_with(tmp_path, found):
        server = Server(state_dir=tmp_path)
        reconcile.resolve(server, ["a-1"], "saved", None, 2.0)
        assert [(one.state, one.note) for one in reconcile.list_entries(server, closed_too=True)] == [("saved", None)]
