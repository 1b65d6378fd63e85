import json
import shutil
import subprocess

import pytest

from proxy.config.load import ConfigError, load_server
from proxy.failure import StartError
from proxy.writes.duplicates import Action, NewWrite, decide
from proxy.writes.entry import Account
from proxy.writes.journal.steps import FOUND_BY_LOOKUP
from proxy.writes.proof import Proof
from proxy.writes.states import Event
from tests.support.journals import START, entry
from tests.support.peers import post, reset
from tests.support.programs import environment, outrigger, wait_for
from tests.support.stored import journal_with, listed_in, resolve_in


@pytest.fixture
def journal(tmp_path):
    entries = entry("a-1", reference="A-17"), entry("a-2", reference="\x1b[2J\nB")
    with journal_with(tmp_path, *entries):
        env = environment(OUTRIGGER_STATE_DIR=str(tmp_path))
        yield lambda *words: outrigger("journal", *words, env=env)


def states(folder):
    return [one.state for one in listed_in(folder, closed_too=True)]


@pytest.mark.parametrize("name", ["a-1", "c-a-1", "A-17"])
def test_entry_is_resolved_by_any_of_its_names(journal, tmp_path, name):
    resolve_in(tmp_path, name)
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
    with journal_with(tmp_path, *orders, entry("a-3", reference="17", path="/invoices")):
        with pytest.raises(StartError, match="a-1 a-2 a-3"):
            resolve_in(tmp_path, "17")
        resolve_in(tmp_path, "a-3", Event.DENY)
        resolve_in(tmp_path, "17")
    assert states(tmp_path) == ["saved", "saved", "not_saved"]


def test_references_and_notes_stay_text(journal):
    said = journal("resolve", "a-2", "--note", b"\x1b]0;x\x07\xff").stdout + journal("--all").stdout
    assert said.count(r"\x1b[2J\nB") == 2 and r"\x1b]0;x" in said and said.replace("\n", "").isprintable()


def test_running_proxy_logs_the_verdict(start, api):
    proxy = start()
    post(proxy, api(reset).url)
    proxy.run("journal", "resolve", wait_for(lambda: [one["id"] for one in proxy.journal()], 30)[0], "--not-saved")
    assert [one["state"] for one in proxy.logged("journal_entry_resolved")] == ["not_saved"]


@pytest.mark.needs("root", "mount")
@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]], ids=["stopped", "copied", "killed"])
def test_read_only_disk_is_listed_and_refuses_a_verdict(tmp_path, suffixes):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    try:
        with journal_with(tmp_path, entry("a-1"), entry("a-2", "under_way", owner="a")) as connection:
            if "-wal" not in suffixes:
                connection.execute("PRAGMA wal_checkpoint")
            for suffix in suffixes:
                shutil.copy(tmp_path / f"journal.db{suffix}", disk)
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        assert states(disk) == ["unknown", "unknown"]
        with pytest.raises(StartError, match="read-only"):
            resolve_in(disk, "a-1")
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


@pytest.mark.parametrize("event", [Event.CONFIRM, Event.DENY, Event.CLOSE])
def test_resolving_an_entry_that_a_lookup_closed_lets_its_duplicate_through(tmp_path, event):
    found = entry("a-1", "saved", proof=Proof.SAVED, note=FOUND_BY_LOOKUP, closed_at=START)
    copy = NewWrite(found.identity, START, "me", found.scope, Account("", frozenset({""})), dedupe=True, since=START)
    with journal_with(tmp_path, found):
        assert decide(copy, listed_in(tmp_path, closed_too=True)).action is Action.UNKNOWN
        resolve_in(tmp_path, "a-1", event)
        assert decide(copy, listed_in(tmp_path, closed_too=True)).action is Action.SEND
