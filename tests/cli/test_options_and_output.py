import json
import os
import re
import shlex
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest

from proxy.cli import check
from proxy.cli.options import with_file
from proxy.cli.state_folder import warn_of_a_missing_folder
from proxy.config.models import Server
from proxy.failure import StartError
from tests.support.peers import close, get, post, reset
from tests.support.programs import OUTRIGGER, Outrigger, outrigger, wait_for
from tests.support.stored import listed_in

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0"}
# A locale is read as the interpreter starts. This runs several commands after one start, and ends each with a NUL.
EACH_COMMAND = """
import json, sys
from proxy.cli import main
for words in json.load(sys.stdin):
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as end:
        assert end.code == 0, words
    print(end="\\0")
"""


@pytest.mark.parametrize(
    "line", ["check -c a -c b", "-c a check -c b", "-c a -c b check", "--config=a check -cb", "exec -c a -c b -- true"]
)
def test_two_files_are_refused(line):
    done = outrigger(*line.split())
    assert done.returncode == 2 and "choose one of: a, b" in done.stderr


def test_file_may_stand_before_the_command_and_the_program_keeps_its_own_c():
    proxy = Outrigger()
    done = outrigger("-c", proxy.file, "exec", "sh", "-c", "echo $SSL_CERT_FILE")
    assert done.returncode == 0 and done.stdout.startswith(str(proxy.state))


@pytest.mark.parametrize("https", ["tunnel", "intercept"])
def test_check_says_that_unlisted_hosts_are_refused(https):
    proxy = Outrigger(server={"unlisted": "deny"}, defaults={"https": https})
    (line,) = [line for line in proxy.run("check").stdout.splitlines() if "every other host" in line]
    assert "refused" in line


def test_log_and_status_say_that_unlisted_hosts_are_refused(start):
    proxy = start(server={"unlisted": "deny"}, hosts={"a.test": {}, "b.test": {"https": "tunnel"}})
    expected = {"intercepted": ["a.test"], "tunnelled": ["b.test"], "refused": ["every other host"]}
    for said in (proxy.logged("config_loaded")[0], proxy.status()):
        assert {key: said[key] for key in expected} == expected


def test_commands_print_accents_in_an_ascii_locale(start, api):
    server = api(reset)
    route = {"match": "/**", "name": "café", "reference": {"query": "no"}, "snapshots": True}
    proxy = start(env=ASCII, hosts={server.host: {"routes": [route]}})
    post(proxy, f"{server.url}/?no=caf%C3%A9")
    proxy.logged("call")
    wait_for(lambda: list(proxy.state.glob("snapshots/*.json")), 30)
    [entry] = wait_for(lambda: listed_in(proxy.state), 30)
    commands = [["explain", server.url], ["explain", server.url, "--json"], ["journal", "--json"]]
    commands += [["check"], ["journal"], ["snapshots", entry.id], ["report", str(proxy.output)]]
    lines = json.dumps([["-c", str(proxy.file), *words] for words in commands])
    done = subprocess.run(
        [sys.executable, "-c", EACH_COMMAND], input=lines, env=proxy.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    explained, explained_as_json, journal_as_json, *_ = done.stdout.split("\0")
    assert "caf\\xe9" in explained
    assert json.loads(explained_as_json)["route"] == json.loads(journal_as_json)[0]["reference"] == "café"


def test_path_that_the_locale_cannot_name_gets_advice(tmp_path):
    done = Outrigger(env=ASCII, server={"state_dir": str(tmp_path / "é")}).run("ca")
    assert done.returncode == 2 and "PYTHONUTF8=1" in done.stderr


def test_env_keeps_the_bytes_of_a_path_in_an_ascii_locale(tmp_path):
    proxy = Outrigger(env=ASCII | {"OUTRIGGER_STATE_DIR": str(tmp_path / "é")})
    assert os.fsencode(tmp_path / "é") in subprocess.check_output([*OUTRIGGER, "env"], env=proxy.env)


def test_snapshots_as_json_parse(start, api):
    proxy, server = start(defaults={"snapshots": True}), api(400)
    assert json.loads(proxy.run("snapshots", "--json").stdout) == []
    for name in ("twice", "twice", "other"):
        get(proxy, server.url, {"X-Correlation-ID": name})
    wait_for(lambda: len(json.loads(proxy.run("snapshots", "--json").stdout)) == 3, 30)
    found = json.loads(proxy.run("snapshots", "twice", "--json").stdout)
    assert [one["correlation_id"] for one in found] == ["twice", "twice"]


def test_advice_names_the_file_so_that_it_works_as_printed(api):
    proxy, code = Outrigger(), f"import urllib.request as u; u.urlopen({api(close).url!r}, b'')"
    advised = re.search("see `outrigger (.*)`", proxy.run("exec", "--", sys.executable, "-c", code).stderr)[1]
    listed = outrigger(*shlex.split(advised)).stdout
    assert "unknown" in listed and f"outrigger -c {proxy.file} journal resolve" in listed


@pytest.mark.parametrize("command", ["check", "run", "status"])
def test_file_without_its_option_gets_a_hint(command):
    done = outrigger(command, "shop.yaml")
    assert done.returncode == 2 and "write -c shop.yaml" in done.stderr


@pytest.mark.parametrize(
    ("server", "module", "extra"),
    [
        ({"tracing": "http://127.0.0.1:1"}, "opentelemetry.proto", "otel"),
        ({"redis": "redis://127.0.0.1:1"}, "redis", "redis"),
        ({"database": "postgresql://127.0.0.1:1/shop", "outbox_key": "k"}, "psycopg", "postgres"),
    ],
)
def test_check_names_the_extra_that_the_file_needs(monkeypatch, capsys, server, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    proxy = Outrigger(server=server)
    assert check.main(Namespace(config=proxy.file)) == 0 and f"its [{extra}] extra" in capsys.readouterr().out
    proxy.__exit__()


def test_check_cannot_accept_a_mail_receiver_without_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    proxy = Outrigger(server={"notify": "mailto://127.0.0.1:1?from=a@shop.test"})
    with pytest.raises(StartError, match=re.escape("its [notify] extra")):
        check.main(Namespace(config=proxy.file))
    proxy.__exit__()


def test_advice_gets_the_file_in_its_commands_and_not_in_its_paths():
    advice = "/var/lib/outrigger is locked; see `outrigger journal`"
    assert with_file(advice, Path("a.yaml")) == "/var/lib/outrigger is locked; see `outrigger -c a.yaml journal`"


def test_default_state_folder_that_no_proxy_has_made_is_pointed_out(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("OUTRIGGER_STATE_DIR", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    warn_of_a_missing_folder(Server())
    assert "name its folder in `server.state_dir`" in capsys.readouterr().err
    (tmp_path / "outrigger").mkdir()
    warn_of_a_missing_folder(Server())
    assert capsys.readouterr().err == ""


def test_cache_is_cleared_without_the_secrets_of_the_file():
    proxy = Outrigger(hosts={"a.test": {"headers": {"set": {"X-Key": "${ONLY_THE_SERVICE_HAS_IT}"}}}})
    assert proxy.run("cache", "clear").returncode == 0
