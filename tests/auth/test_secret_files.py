"""`${file:PATH}`: what is read, and what carries on when it changes."""

import json
import os
from asyncio import create_task, sleep

import pytest

from proxy.config.document import variables_in
from proxy.config.load import ConfigError, compile_config, load_server
from proxy.config.secret_files import CUT_SHORT
from tests.support.peers import get
from tests.support.programs import HOST, outrigger, wait_for
from tests.support.secrets import put_secret
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import later, on_stage

FILE = 'hosts: {a.test: {headers: {set: {X-Shop: "key-${file:key}"}}}}'


@pytest.fixture
def key(tmp_path):
    return tmp_path / "key"


def loaded(key, earlier=None, text=FILE):
    return compile_config(text.encode(), key.with_name("outrigger.yaml"), earlier and earlier.secret_files)


def header(config):
    return config.host("a.test", 80).rule.policy.headers.set["X-Shop"]


def rotate(key, value):
    """Returns a policy that reads it."""
    return {"headers": {"set": {"X-Api-Key": put_secret(key, value)}}}


@pytest.mark.parametrize(
    "content", [b"on\xc3\xa9", b"on\xc3\xa9\n", b"\xef\xbb\xbfon\xc3\xa9\r\n", "oné\r\n".encode("utf-16")]
)
def test_file_beside_the_configuration_is_read_without_its_mark_and_line_break(key, content):
    key.write_bytes(content)
    assert header(loaded(key)) == "key-oné"


def test_path_may_hold_a_variable_and_the_content_is_not_searched_for_any(key, monkeypatch):
    key.write_text("${HOME}")
    monkeypatch.setenv("SECRETS", str(key.parent))
    text = FILE.replace("file:", "file:${SECRETS}/")
    assert (header(loaded(key, text=text)), variables_in(text.encode())) == ("key-${HOME}", ["SECRETS"])


def test_reference_can_be_escaped(key):
    assert header(loaded(key, text=FILE.replace("$", "$$"))) == "key-${file:key}"


DAMAGE = {
    "cannot be read": lambda key: None,
    "is empty": lambda key: key.write_text("\n"),
    "is not text": lambda key: key.write_bytes(b"tw\xc3"),
    "is not text in": lambda key: key.write_bytes(b"tw\0\0"),
    "is not a regular file": os.mkfifo,
    "is larger": lambda key: key.write_bytes(b"a" * (2 << 20)),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_unusable_file_stops_a_start_and_later_keeps_its_value(key, problem):
    rotate(key, "one")
    first = loaded(key)
    key.unlink()
    DAMAGE[problem](key)
    with pytest.raises(ConfigError, match=f":1: hosts.a.test.headers.set.X-Shop: the secret file {key} {problem}"):
        loaded(key)
    assert header(loaded(key, first)) == "key-one"


def test_file_that_loses_its_line_break_in_place_counts_as_half_written_for_a_while(key):
    key.write_text("one\n")
    first = loaded(key)
    key.write_text("tw")
    second = loaded(key, first)
    assert (header(second), second.secret_files[key].problem) == ("key-one", CUT_SHORT)
    os.utime(key, (1, 1))
    assert header(loaded(key, second)) == "key-tw"


def test_file_that_is_renamed_into_place_needs_no_line_break(key):
    key.write_text("one\n")
    first = loaded(key)
    rotate(key, "two")
    assert header(loaded(key, first)) == "key-two"


def test_header_from_a_file_is_a_credential_whatever_its_name(key):
    key.write_text("one")
    with pytest.raises(ConfigError, match="listens beyond loopback"):
        loaded(key, text=f"server: {{listen: '0.0.0.0:1'}}\n{FILE}")


def test_command_that_needs_only_the_store_does_without_the_secrets(key, capsys):
    (file := key.with_name("outrigger.yaml")).write_text(FILE)
    assert (load_server(file).state_dir, capsys.readouterr().err) == (None, "")


def test_explain_hides_the_value(key):
    key.write_text("plain")
    (file := key.with_name("outrigger.yaml")).write_text(
        FILE.replace("{headers:", '{upstream: "https://b.test/${file:key}", headers:')
    )
    explained = json.loads(outrigger("explain", "-c", str(file), "--json", "GET", "https://a.test/").stdout)
    assert [explained["settings"][name]["value"] for name in ("headers.set.X-Shop", "upstream")] == ["***", "***"]


@on_stage()
async def test_pause_outlasts_a_rotation_and_the_waiting_call_gets_the_new_key(stage, key):
    stage.reload(**rotate(key, "one"))
    stage.script(later(10, {"X-RateLimit-Remaining": 0}), 200)
    waiting = create_task(stage.get())
    await sleep(1)
    stage.reload(**rotate(key, "two"))
    assert ((await stage.get()).status, (await waiting).status) == (200, 200)
    assert [(seen.headers["x-api-key"], seen.at - stage.began > 10) for seen in stage.requests] == [
        ("one", False),
        ("two", True),
        ("two", True),
    ]


@on_stage()
async def test_default_from_a_file_leaves_the_clients_own_key(stage, key):
    stage.reload(headers={"default": rotate(key, "one")["headers"]["set"]})
    await stage.get(headers={"X-Api-Key": "own"})
    await stage.get()
    assert [seen.headers["x-api-key"] for seen in stage.requests] == ["own", "one"]


@on_stage()
async def test_job_and_its_copy_carry_on_across_a_restart_with_a_new_key(stage, key):
    policy = {"outbox": {"after": 0}, "reference": {"json": "n"}}
    await stage.restart_with(**policy, **rotate(key, "one"))
    stage.accepts = False
    first = await stage.post(body=b'{"n": 1}')
    await stage.restart_with(**policy, **rotate(key, "two"))
    assert (await stage.post(body=b'{"n": 1}')).headers["outrigger-job"] == first.headers["outrigger-job"]
    stage.accepts = True
    await sleep(60)
    assert (stage.states(), [seen.headers["x-api-key"] for seen in stage.requests]) == (["delivered"], ["two"])


def test_proxy_follows_a_swapped_link_and_says_once_that_the_file_is_gone(with_policy, api, tmp_path):
    def swap(name):
        """As Kubernetes updates a Secret."""
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "..data")

    for name, content in {"a": "one", "empty": "", "b": "two"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "key").write_text(content)
    swap("a")
    (tmp_path / "key").symlink_to("..data/key")
    server, proxy = api(), with_policy(headers={"set": {"X-Api-Key": f"${{file:{tmp_path}/key}}"}})
    for loads, name in enumerate(("gone", "empty", "b"), 2):
        swap(name)
        proxy.logged("config_loaded", loads)
        get(proxy, server.url)
    assert [call.headers["x-api-key"] for call in server.calls] == ["one", "one", "two"]
    assert len(proxy.logged("secret_file_unusable")) == 1


def test_status_shows_a_secret_file_for_as_long_as_it_is_missing(with_policy, key):
    proxy = with_policy(**rotate(key, "one"))
    key.unlink()
    wait_for(lambda: [item["kind"] for item in proxy.status()["attention"]] == ["secret_file_unusable"])
    rotate(key, "two")
    wait_for(lambda: not proxy.status()["attention"])


@pytest.mark.parametrize(
    ("content", "is_odd"),
    [("a b\r\n", False), ("a\nb\n\n", False), ("a \r\n", True), ("a\n\n", True), ("\u200ba", True)],
)
def test_check_warns_of_what_nobody_sees_in_a_secret(key, tmp_path, content, is_odd):
    key.write_bytes(content.encode())
    file = tmp_path / "outrigger.yaml"
    file.write_text('hosts: {a.test: {login: {url: /in, token: {json: id}, form: {p: "${file:key}"}}}}')
    assert (f"{key}: warning" in outrigger("check", "-c", str(file)).stdout) == is_odd


def test_file_that_was_rejected_for_a_missing_secret_is_loaded_once_that_is_there(start, api, key):
    server, proxy = api(), start()
    proxy.configure(hosts={HOST: {"headers": {"set": {"X-Api-Key": f"${{file:{key}}}"}}}})
    proxy.logged("config_rejected")
    rotate(key, "one")
    wait_for(lambda: get(proxy, server.url) and server.calls[-1].headers.get("x-api-key") == "one")


@pytest.mark.parametrize("place", ["set", "default", "login"])
@on_stage()
async def test_error_does_not_show_the_client_a_key_from_a_file(stage, key, place):
    headers = {"X-Key": "Key " + put_secret(key, "first-key")}
    login = {"url": "/", "token": {"header": "Id"}, "set": headers | {"Id": "{token}"}}
    stage.reload(**{"login": login} if place == "login" else {"headers": {place: headers}})
    stage.script(lambda seen: reply(403, body=b"first-key?") if "x-key" in seen.headers else reply(200, {"Id": "a"}))
    assert (await stage.get()).body == b"*********?"


@on_stage()
async def test_key_is_hidden_in_an_error_that_comes_after_its_rotation(stage, key):
    stage.reload(headers={"set": {"X-Key": put_secret(key, "first-key")}})
    stage.script((2, reply(401, body=b"first-key?")))
    refused = create_task(stage.get())
    await sleep(1)
    stage.reload(headers={"set": {"X-Key": put_secret(key, "second-key")}})
    assert (await refused).body == b"*********?"


@on_stage()
async def test_success_keeps_a_value_from_a_file_since_it_may_only_name_the_account(stage, key):
    stage.reload(headers={"set": {"X-Account": put_secret(key, "account-7")}})
    stage.script(reply(201, {"Location": "/account-7/orders/1"}))
    assert (await stage.post()).headers["location"] == "/account-7/orders/1"
