"""Writes that meet across listeners, processes and commands."""

import json
import signal
import sys
import time

import pytest

from tests.support.journals import left_in_a_stall
from tests.support.peers import Client, answer, call, message, post, reset
from tests.support.programs import HOST, Outrigger, outrigger, unused_port, wait_for

ONCE = {"reference": {"json": "no"}, "once": True}
ORDER = b'{"no": "a"}'
SENDS = """
import os, socket, sys
host, port = os.environ["http_proxy"].rpartition("/")[2].split(":")
for n in range(int(sys.argv[2])):
    with socket.create_connection((host, int(port))) as proxy:
        request = f"POST {sys.argv[1]}/{n} HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: 0\\r\\n\\r\\n".encode()
        if sys.argv[3] == "waits":
            proxy.sendall(request)
            proxy.recv(1000)
        else:
            proxy.sendall(request, socket.MSG_MORE)  # in one packet with the close
"""


def test_once_holds_between_a_reverse_listener_with_a_path_and_the_proxy_port(api, start):
    erp, port = api(201), unused_port()
    reverse = [{"listen": f"{HOST}:{port}", "upstream": f"{erp.url}/v1"}]
    proxy = start(server={"reverse": reverse}, hosts={HOST: {"routes": [{"match": "POST /v1/orders", **ONCE}]}})
    post(proxy, f"{erp.url}/v1/orders", body=ORDER)
    with Client(port) as client:
        client.call("POST", f"http://{HOST}:{port}/orders", body=ORDER, absolute=False)
    assert [one.target for one in erp.calls] == ["/v1/orders"]


def test_writes_of_clients_that_half_close_during_a_stall_are_jobs_or_are_listed(api, with_policy, keep):
    erp, proxy = api(201), with_policy(outbox={"after": 0})
    proxy.process.send_signal(signal.SIGSTOP)
    clients = [keep(Client(proxy.port)) for _ in range(6)]
    for client in clients:
        client.send_and_half_close(message("POST", f"{erp.url}/tick", body=b"1"))
    time.sleep(0.8)
    proxy.process.send_signal(signal.SIGCONT)
    jobs = {client.reply().headers["Outrigger-Job"] for client in clients}
    wait_for(lambda: len(jobs) + len(proxy.journal()) == 6, 15)


def test_write_under_another_file_overtakes_a_job_in_the_same_folder(api, start):
    port, first = unused_port(), start(hosts={HOST: {"outbox": {"after": 0}}})
    call(first, "PUT", f"http://{HOST}:{port}/stock/1", body=b"5")
    second = start(server={"state_dir": str(first.state)}, hosts={HOST: {}})
    first.stop()
    erp = api(port=port)
    call(second, "PUT", f"{erp.url}/stock/1", body=b"3")
    wait_for(lambda: json.loads(first.run("outbox", "--json").stdout)[0]["overtaken"])
    first.start()
    wait_for(lambda: json.loads(first.run("outbox", "--json").stdout)[0]["held"])
    assert [seen.body for seen in erp.calls] == [b"3"]


def test_exec_drains_its_paused_jobs_though_another_process_leads(api, with_policy):
    erp, proxy = api(answer(429, headers={"Retry-After": 3}), 201), with_policy(outbox={"after": 0})
    post(proxy, erp.url)
    wait_for(lambda: erp.calls)
    ran = proxy.run("exec", "--check", "--", sys.executable, "-c", SENDS, erp.url, "2", "waits")
    assert ran.returncode == 0, ran.stderr


def test_exec_sends_the_writes_that_its_program_left_at_a_limit(api):
    erp, proxy = api(201), Outrigger(hosts={HOST: {"rate_limit": "5/s"}})
    outrigger("exec", "-c", proxy.file, "--", sys.executable, "-c", SENDS, erp.url, "12", "closes")
    assert len(erp.calls) + sum(map(left_in_a_stall, proxy.journal())) == 12


def test_drop_of_a_job_that_was_just_delivered_says_so(api, with_policy):
    erp, proxy = api(201), with_policy(outbox={"after": 0})
    job = post(proxy, erp.url).headers["Outrigger-Job"]
    wait_for(lambda: proxy.logged("outbox_job"))
    assert not proxy.run("outbox", "drop", job).stdout.startswith("Dropped:")


def test_resolve_of_a_listed_failure_does_not_free_the_resend_that_was_saved_meanwhile(api, with_policy):
    erp, proxy = api(422, 201), with_policy(**ONCE)
    post(proxy, erp.url, body=ORDER)
    assert wait_for(proxy.journal)[0]["state"] == "not_saved"
    post(proxy, erp.url, body=ORDER)
    wait_for(lambda: not proxy.journal())
    proxy.run("journal", "resolve", "a", "--not-saved")
    post(proxy, erp.url, body=ORDER)
    assert len(erp.calls) == 2


@pytest.mark.parametrize("reference", ["x" * 250, "A\u00a017"], ids=["long", "no-break space"])
def test_show_finds_any_reference(api, with_policy, reference):
    erp, proxy = api(reset), with_policy(**ONCE)
    post(proxy, erp.url, body=json.dumps({"no": reference}).encode())
    assert json.loads(proxy.run("journal", "show", reference, "--json").stdout)
