"""Start, reload and stop."""

import signal
import socket
import threading

import pytest

from tests.support.peers import Client, answer, at_once, get, hang, message, post, sleep
from tests.support.programs import HOST, Outrigger, wait_for


def test_what_keeps_it_from_starting_is_one_line(keep, tmp_path):
    taken = keep(socket.create_server((HOST, 0))).getsockname()[1]
    (tmp_path / "file").touch()
    for server, words in (
        ({"admin": taken}, "already in use"),
        ({"state_dir": f"{tmp_path}/file/x"}, "cannot keep the CA"),
    ):
        done = Outrigger(server=server, hosts={"a.test": {}}).run("run")
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1) and words in done.stderr


def test_state_folder_that_cannot_be_written_stops_no_call(start, api, tmp_path):
    (tmp_path / "file").touch()
    proxy = start(server={"state_dir": f"{tmp_path}/file/x"})
    with Client(proxy.port) as client:
        assert client.call("POST", api().url, body=b"").status == 200
    assert proxy.logged("journal_error") and proxy.admin("/ca.pem")[0] == 503


def test_configmap_swap_applies_and_drops_no_call(start, api):
    server, proxy = api([sleep(0.02), 200]), start()
    for name, value in (("old", "1"), ("new", "2")):
        proxy.configure(defaults={"headers": {"set": {"X-File": value}}})
        (proxy.folder / name).mkdir()
        proxy.file.rename(proxy.folder / name / "file")
    (proxy.folder / "data").symlink_to("old")
    proxy.file.symlink_to("data/file")
    wait_for(lambda: get(proxy, server.url) and server.calls[-1].headers.get("x-file") == "1", 30)
    (proxy.folder / "next").symlink_to("new")
    (proxy.folder / "next").replace(proxy.folder / "data")
    while server.calls[-1].headers["x-file"] != "2":
        assert {reply.status for reply in at_once(8, lambda _: get(proxy, server.url))} == {200} and len(
            server.calls
        ) < 2000


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_text("hosts: ["), lambda file: file.write_text("# x"), lambda file: file.unlink()]
)
def test_bad_emptied_or_missing_file_leaves_the_old_one_in_force(with_policy, api, spoil):
    server, proxy = api(), with_policy(headers={"set": {"X-Old": "1"}})
    spoil(proxy.file)
    assert (
        "outrigger.yaml" in proxy.logged("config_rejected")[0]["problems"][0] and proxy.metric("config_rejected") == 1
    )
    assert get(proxy, server.url) and server.calls[0].headers["x-old"] == "1"
    proxy.configure()
    wait_for(lambda: not proxy.metric("config_rejected"))


def test_sighup_reloads_and_a_setting_that_needs_a_restart_is_named(start):
    proxy = start()
    proxy.process.send_signal(signal.SIGHUP)
    proxy.logged("config_loaded", 2)
    proxy.configure(server={"listen": "127.0.0.1:1"})
    assert proxy.logged("restart_needed")[0]["settings"] == ["server.listen"]


def test_reload_frees_a_waiting_call_and_shuts_out_a_connected_client(with_policy, api):
    server, proxy = api(), with_policy(rate_limit="1/min")
    with Client(proxy.port, timeout=30) as client:
        client.call("GET", server.url)
        client.send(message("GET", server.url))
        wait_for(lambda: proxy.metric("queued"))
        proxy.configure(server={"allow_clients": "10.0.0.0/8"})
        assert [client.reply().status, client.call("GET", server.url).status] == [200, 403]


def test_stop_ends_waits_refuses_new_calls_and_lets_a_write_finish(start, api, keep):
    may_answer = threading.Event()
    slow, busy = api(lambda _: may_answer.wait(30) and 201), api(answer(503, b"later", {"Retry-After": 60}))
    proxy = start(server={"drain": 30})
    waiting = keep(Client(proxy.port)).send(message("GET", busy.url))
    writing = keep(Client(proxy.port)).send(message("POST", slow.url))
    wait_for(lambda: slow.calls and proxy.metric("retries_total"), 30)
    proxy.process.terminate()
    assert waiting.reply().body == b"later"
    assert (proxy.admin("/readyz")[0], proxy.admin("/healthz")[0]) == (503, 200)
    assert get(proxy, slow.url).code_word == "shutting_down"
    may_answer.set()
    assert (writing.reply().status, proxy.process.wait(20), proxy.journal()) == (201, 0, [])


def test_stop_answers_those_that_are_left_after_the_drain(start, api, keep):
    stuck, proxy = api(hang), start(server={"drain": "200ms"})
    clients = [keep(Client(proxy.port)).send(message(method, stuck.url)) for method in ("POST", "GET")]
    wait_for(lambda: len(stuck.calls) == 2, 30)
    proxy.process.terminate()
    assert [client.reply().code_word for client in clients] == ["outcome_unknown", "shutting_down"]
    assert (proxy.process.wait(20), len(proxy.journal())) == (0, 1)


def test_calls_pass_with_aiohttp_s_extensions_turned_off(start, api):
    assert post(start(env={"AIOHTTP_NO_EXTENSIONS": "1"}), api().url).body == b"ok"
