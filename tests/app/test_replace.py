"""`run --replace`: the ports, the connections, the jobs and what is in memory pass to a new process."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time

import pytest

from proxy.pipeline.timing import NOTICEABLE
from tests.support.peers import Client, answer, call, echo, get, hang, message, post
from tests.support.programs import HOST, is_listening, unused_port, wait_for
from tests.support.replacing import RATE, Replaceable, replace_under_load

PATIENCE = 40


@pytest.fixture
def running(keep):
    started = []

    def run(**sections):
        started.append(keep(Replaceable(**sections)))
        started[-1].logged("listening")
        return started[-1]

    yield run
    for proxy in started:
        assert "internal_error" not in (said := proxy.output.read_text()) and "Traceback" not in said, said


def sockets_of(proxy):
    return list((proxy.state / "replace").iterdir())


def test_replaces_under_load_fail_no_call_repeat_no_write_and_keep_the_rate():
    ran = replace_under_load(times=2, pause=0.7)
    assert (ran.failed, ran.saved_twice, ran.lost, ran.exit_statuses) == (0, 0, 0, [0, 0]), ran.answers
    assert ran.jobs and ran.is_stream_whole and "internal_error" not in ran.log
    assert ran.most_in_a_second <= 1.3 * RATE  # a busy machine bunches calls up; two counts would let twice the rate go


def test_idle_connections_pass_to_the_successor_of_each_port(running, api, keep):
    server, port = api(), unused_port()
    proxy = running(server={"reverse": {"listen": f"0.0.0.0:{port}", "upstream": server.url}})
    used, unused, reverse = keep(Client(proxy.port)), keep(Client(proxy.port)), keep(Client(port))
    assert used.call("GET", server.url).status == 200
    assert proxy.replace().wait(PATIENCE) == 0
    assert [client.call("GET", server.url).status for client in (used, unused)] == [200, 200]
    assert reverse.call("GET", "http://sidecar/", absolute=False).status == proxy.admin("/readyz")[0] == 200
    assert len(sockets_of(proxy)) == 1


def test_tls_connection_gets_its_next_answer_and_a_tunnel_goes_on(running, api, keep):
    proxy, plain = running(hosts={"api.test": {"upstream": api(401, 200).url}}), api([200, echo])
    trust = ssl.create_default_context(cafile=proxy.state / "public/ca.pem")
    secure = keep(Client(proxy.port)).tunnel("api.test:443").secure(trust, "api.test")
    with Client(proxy.port).tunnel(plain.host) as tunnel:
        assert tunnel.call("GET", plain.url + "/", absolute=False).status == 200
        old = proxy.replace()
        replies = [secure.call("GET", "https://api.test/", absolute=False) for _ in range(2)]
        assert [(reply.status, reply.will_close) for reply in replies] == [(401, False), (200, True)]
        time.sleep(0.7)
        assert tunnel.send(b"ping").stream.read(4) == b"ping"
    assert old.wait(PATIENCE) == 0


def test_soft_stop_finishes_a_waiting_call_and_answers_a_kept_connection(running, api, keep):
    server, proxy = api(answer(503, headers={"Retry-After": 2}), 200), running()
    idle, waiting = keep(Client(proxy.port)), keep(Client(proxy.port)).send(message("GET", server.url))
    wait_for(lambda: proxy.metric("retries_total"))
    proxy.process.send_signal(signal.SIGUSR1)
    proxy.logged("stopping_softly")
    last = idle.call("GET", f"{server.url}/other")
    assert (last.status, last.will_close, is_listening(proxy.port)) == (200, True, False)
    assert waiting.reply().status == 200 and proxy.process.wait(PATIENCE) == 0


def test_grace_ends_what_is_left(running, api, keep):
    server, proxy = api(hang), running()
    client = keep(Client(proxy.port)).send(message("POST", server.url, body=b"1"))
    wait_for(lambda: server.calls)
    assert proxy.replace("--grace", "0.2s").wait(PATIENCE) == 0
    assert client.reply().code_word == "outcome_unknown" and len(proxy.journal()) == 1


def stamped_order():
    return b'{"item": 7, "sent_at": %.3f}' % time.time()


@pytest.mark.parametrize("hangs_up", ["before", "after one", "after two"])
def test_resend_of_a_write_that_an_earlier_process_delayed_is_not_saved_again(running, api, hangs_up):
    is_delayed, go_on = threading.Event(), threading.Event()
    server = api(lambda _: is_delayed.wait(PATIENCE) and 200, lambda _: go_on.wait(2 * PATIENCE) and 201, 201)
    proxy = running(hosts={HOST: {"rate_limit": {"concurrency": 1}}})
    with Client(proxy.port) as ahead:
        ahead.send(message("GET", server.url))
        wait_for(lambda: server.calls, PATIENCE)
        client = Client(proxy.port).send(message("POST", server.url, body=stamped_order()))
        wait_for(lambda: proxy.metric("queued"), PATIENCE)
        time.sleep(2 * NOTICEABLE)
        is_delayed.set()
        ahead.reply()
    wait_for(lambda: len(server.calls) == 2, PATIENCE)
    if hangs_up == "before":
        client.__exit__()
        go_on.set()
        assert proxy.replace().wait(PATIENCE) == 0
    else:
        for _ in range(1 if hangs_up == "after one" else 2):
            proxy.replace()
        client.__exit__()
        threading.Timer(0.8, go_on.set).start()
    resent = post(proxy, server.url, body=stamped_order())
    assert (resent.status, resent.headers["Outrigger-Replayed"], len(server.calls)) == (201, "true", 2)


def test_newer_write_through_the_successor_ends_the_retries_of_an_older_one(running, api, keep):
    server, proxy = api(answer(503, headers={"Retry-After": 60}), 200), running()
    older = keep(Client(proxy.port)).send(message("PUT", f"{server.url}/stock/1", body=b"5"))
    wait_for(lambda: proxy.metric("retries_total"))
    proxy.replace()
    assert call(proxy, "PUT", f"{server.url}/stock/1", body=b"3").status == 200
    assert older.reply().status == 503 and [seen.body for seen in server.calls] == [b"5", b"3"]


def test_pause_outlives_the_process_that_was_asked_for_it(running, api):
    server = api(answer(429, headers={"Retry-After": 3600}))
    proxy = running(hosts={HOST: {"replies": [{"status": 429, "means": "throttled", "scope": "host"}]}})
    get(proxy, server.url)
    assert proxy.replace().wait(PATIENCE) == 0
    assert (get(proxy, f"{server.url}/other").code_word, len(server.calls)) == ("paused", 1)


@pytest.mark.parametrize("has_another_file", [False, True])
def test_successor_delivers_the_jobs_while_the_old_process_still_has_a_call(running, api, keep, has_another_file):
    port, stuck = unused_port(), api(hang)
    policy = {"upstream": f"http://{HOST}:{port}", "reference": {"json": "item"}, "outbox": {"after": 0}}
    proxy = running(hosts={"erp.test": policy | {"retry": {"backoff": {"max": "100ms"}}}})
    job = post(proxy, "http://erp.test/").headers["Outrigger-Job"]
    keep(Client(proxy.port)).send(message("GET", stuck.url))
    wait_for(lambda: stuck.calls)
    (other := proxy.folder / "other.yaml").write_text(proxy.file.read_text())
    old = proxy.replace(file=other if has_another_file else None)
    assert post(proxy, "http://erp.test/").headers["Outrigger-Job"] == job
    erp = api(201, port=port)
    wait_for(lambda: proxy.metric("requests_total", status="201"), PATIENCE)
    assert (len(erp.calls), old.poll()) == (1, None)


def test_frozen_predecessor_holds_up_writes_only_once(running, api, keep):
    server, stuck, proxy = api(), api(hang), running()
    keep(Client(proxy.port)).send(message("GET", stuck.url))
    wait_for(lambda: stuck.calls)
    proxy.replace().send_signal(signal.SIGSTOP)
    with Client(proxy.port) as client:
        client.send(b"".join(message("POST", server.url, body=b"%d" % n) for n in range(45)))
        wait_for(lambda: len(server.calls) == 45, 30)  # each would wait a second


def test_old_process_goes_on_if_its_successor_cannot_start(running, api, keep):
    server, proxy = api(), running()
    taken = keep(socket.create_server((HOST, 0))).getsockname()[1]
    failed = proxy.run("run", "--replace", "--admin", str(taken))
    assert failed.returncode == 2 and "already in use" in failed.stderr
    assert get(proxy, server.url).status == 200 and proxy.replace().wait(PATIENCE) == 0


def test_old_process_goes_on_if_its_successor_is_stopped_as_it_starts(running, api):
    proxy = running()
    [path] = wait_for(lambda: sockets_of(proxy))
    with socket.socket(socket.AF_UNIX) as slow_sibling:  # the successor waits for its answer
        slow_sibling.bind(f"{path}0")
        slow_sibling.listen()
        slow_sibling.settimeout(30)
        successor = proxy.launch_successor()
        with slow_sibling.accept()[0]:
            successor.terminate()
    assert successor.wait(30) == 2
    assert get(proxy, api().url).status == 200 and '"replaced"' not in proxy.output.read_text()


def test_old_process_goes_on_if_its_successor_dies_with_the_ports_in_hand(running, api):
    proxy = running()
    with socket.socket(socket.AF_UNIX) as successor:
        successor.connect(str(wait_for(lambda: sockets_of(proxy))[0]))
        take = {"kind": "take", "number": 0, "descriptors": 0, "addresses": [[HOST, proxy.port]]}
        successor.sendall(json.dumps(take).encode() + b"\n")
        [descriptor] = socket.recv_fds(successor, 1000, 5)[1]
        os.close(descriptor)
        second = proxy.run("run", "--replace")
        assert second.returncode == 2 and "came first" in second.stderr
    assert get(proxy, api().url).status == 200 and proxy.replace().wait(PATIENCE) == 0


def test_it_just_starts_after_a_kill_and_works_in_a_deep_folder(running, api, tmp_path):
    proxy = running(server={"state_dir": str(state := tmp_path / ("deep" * 40))})
    proxy.stop(signal.SIGKILL)
    proxy.process = proxy.launch_successor()
    proxy.logged("listening", 2)
    assert proxy.replace().wait(PATIENCE) == 0 and get(proxy, api().url).status == 200
    assert proxy.stop() == 0 and not list((state / "replace").iterdir())


AS_NOBODY = """
import os, socket, sys
os.chdir(os.path.dirname(sys.argv[1]))
os.seteuid(65534)
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(os.path.basename(sys.argv[1]))
    try:
        connection.sendall(b'{"kind": "hello", "number": 0, "descriptors": 0}\\n')
        print(len(connection.recv(1000)))
    except ConnectionError:
        print(0)
"""


@pytest.mark.needs("root")
def test_another_user_gets_no_answer_even_where_the_modes_let_it_in(running):
    proxy = running()
    [path] = wait_for(lambda: sockets_of(proxy))
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    for one in (path, path.parent):
        one.chmod(0o777)
    assert subprocess.check_output([sys.executable, "-c", AS_NOBODY, path]) == b"0\n"


@pytest.mark.needs("root")
def test_root_does_not_replace_another_users_proxy(running):
    proxy = running()
    [path] = wait_for(lambda: sockets_of(proxy))
    path.unlink()
    with socket.socket(socket.AF_UNIX) as others:
        others.bind(str(path))
        os.seteuid(65534)  # the kernel notes who calls `listen`
        try:
            others.listen()
        finally:
            os.seteuid(0)
        refused = proxy.run("run", "--replace")
    assert refused.returncode == 2 and "as the proxy's user" in refused.stderr


@pytest.mark.parametrize(
    ("words", "advice"), [(["--grace", "1s"], "needs --replace"), (["--replace", "--grace", "soon"], "--grace:")]
)
def test_grace_that_cannot_work_says_why(running, words, advice):
    refused = running().run("run", *words)
    assert refused.returncode == 2 and advice in refused.stderr


def test_copy_joins_an_operation_that_the_predecessor_began(running, api):
    state = {"status": "Running"}
    accepted = answer(202, b"", {"Operation-Location": "/op"})
    server = api(lambda call: accepted if call.method == "POST" else answer(200, json.dumps(state).encode()))
    proxy = running(hosts={HOST: {"follow": True}})
    assert post(proxy, server.url, {"Request-Timeout": "2"}).status == 202
    old = proxy.replace()
    state["status"] = "Succeeded"
    assert (post(proxy, server.url, {"Request-Timeout": "2"}).status in (200, 202), old.wait(PATIENCE)) == (True, 0)
    assert [call.method for call in server.calls].count("POST") == 1
