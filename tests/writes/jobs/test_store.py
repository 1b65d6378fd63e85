"""The outbox on a real disk, in real processes."""

import json
import re
import resource
import signal
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from tests.support.peers import Api, Client, answer, get, hang, post, sleep
from tests.support.programs import HOST, Outrigger, unused_port, wait_for

AT_ONCE = {"outbox": {"after": 0}, "reference": {"json": "no"}}


def order(proxy, port, no="a", headers=()):
    return post(proxy, f"http://{HOST}:{port}/orders", headers, json.dumps({"no": no, "password": "bolt-9"}).encode())


def listed(proxy, *words):
    return json.loads(proxy.run("outbox", "--json", *words).stdout)


def states(proxy, *words):
    return [job["state"] for job in listed(proxy, *words)]


@pytest.fixture
def port():
    """Of an API that is down."""
    return unused_port()


@pytest.mark.needs("strace")
def test_202_leaves_only_after_the_sync(keep, port):
    proxy = Outrigger(hosts={HOST: AT_ONCE})
    proxy.prefix = [
        "strace",
        "-f",
        "-y",
        "-s",
        "9000",
        "-o",
        str(trace := proxy.folder / "trace"),
        "-e",
        "trace=pwrite64,fsync,fdatasync,write,writev,sendto,sendmsg",
    ]
    job = order(keep(proxy), port).headers["Outrigger-Job"]
    before = wait_for(lambda: trace.read_text().rpartition("HTTP/1.1 202")[0])
    assert re.search(
        r"sync\(\d+<[^>]*journal.db-wal>(?:\)| <unfinished.*?sync resumed>\)) += 0", before.partition(job)[2], re.S
    )


def test_nothing_of_a_request_or_reply_is_readable_in_the_state_folder(with_policy, api):
    proxy, erp = (
        with_policy(**AT_ONCE, headers={"set": {"X-Api-Key": "of-the-file"}}),
        api(answer(201, b"new-id"), hang),
    )
    for no in "abc":
        order(proxy, erp.port, no, {"Authorization": "Bearer hunter2"})
    wait_for(lambda: len(erp.calls) == 2)
    proxy.stop(signal.SIGKILL)
    files = [*proxy.state.glob("journal*"), *proxy.state.glob("outbox*"), *proxy.state.glob("notes/*")]
    assert not re.search(b"hunter2|bolt-9|of-the-file|new-id", b"".join(path.read_bytes() for path in files))
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


@pytest.mark.parametrize("fault", ["lost", "wrong"])
def test_without_its_key_nothing_is_sent_accepted_or_deleted_until_it_is_back(start, keep, port, fault):
    proxy = start(hosts={HOST: AT_ONCE})
    order(proxy, port)
    proxy.stop()
    key, erp = (proxy.state / "outbox.key").read_text(), keep(Api(201, port=port))
    (proxy.state / "outbox.key").unlink()
    proxy.configure({"outbox_key": "another"} if fault == "wrong" else {}, hosts={HOST: AT_ONCE})
    assert (order(proxy.start(), port, "b").code_word, erp.calls, states(proxy)) == ("outbox_failed", [], ["waiting"])
    assert len(proxy.logged("outbox_key_missing")) == 1
    (proxy.state / "outbox.key").write_text(key)
    wait_for(lambda: erp.calls)


def test_key_that_is_deleted_under_a_running_proxy_is_put_back(with_policy):
    key = with_policy(**AT_ONCE).state / "outbox.key"
    before = key.read_text()
    key.unlink()
    assert wait_for(key.exists) and key.read_text() == before


def test_full_disk_gives_no_false_202_and_loses_no_job(with_policy, keep, port):
    proxy = with_policy(**AT_ONCE)
    process, accepted = psutil.Process(proxy.process.pid), [order(proxy, port, "first").status]
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    refused = [order(proxy, port, no).status for no in "bc"]
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    erp = keep(Api(201, port=port))
    wait_for(lambda: states(proxy, "--all") == ["delivered"], 30)
    assert (accepted, refused, len(erp.calls)) == ([202], [503, 503], 1)


def test_damaged_store_is_left_as_it_is_and_writes_go_on(with_policy, api, port):
    proxy = with_policy(**AT_ONCE)
    order(proxy, port)
    proxy.stop()
    (proxy.state / "journal.db").write_bytes(damaged := b"not a database" * 500)
    assert order(proxy.start(), api(201).port).status == 201
    assert (len(proxy.logged("journal_error")), (proxy.state / "journal.db").read_bytes()) == (1, damaged)
    assert (done := proxy.run("outbox", "--check")).returncode == 2 and "cannot read the journal" in done.stderr


def test_outbox_size_refuses_and_a_drop_makes_room(start, port):
    proxy = start(server={"outbox_size": "2KB"}, hosts={HOST: AT_ONCE})
    assert [order(proxy, port, no).status for no in "abc"] == [202, 503, 503] and len(proxy.logged("outbox_full")) == 1
    proxy.run("outbox", "drop", "--state", "waiting")
    assert (order(proxy, port, "d").status, states(proxy, "--all")) == (202, ["dropped", "waiting"])


def test_job_of_another_file_waits_for_retry(start, keep, port):
    staging = start(hosts={HOST: AT_ONCE})
    order(staging, port)
    staging.stop()
    erp, live = keep(Api(201, port=port)), start(server={"state_dir": str(staging.state)}, hosts={HOST: AT_ONCE})
    assert str(staging.file) in live.logged("outbox_jobs_held")[0]["detail"]
    (job,) = listed(live)
    assert (str(staging.file) in job["held"], erp.calls) == (True, [])
    live.run("outbox", "retry", job["id"][:8])
    wait_for(lambda: erp.calls)


def test_retry_by_state_takes_the_jobs_of_another_file_only_if_that_is_named(start, port):
    staging = start(hosts={HOST: AT_ONCE})
    order(staging, port)
    staging.stop()
    live = Outrigger(server={"state_dir": str(staging.state)}, hosts={HOST: AT_ONCE})
    assert "No job of this file" in live.run("outbox", "retry", "--state", "waiting").stdout
    assert "Waiting again" in live.run("outbox", "retry", "--state", "waiting", "--of", staging.file).stdout
    assert [job["held"] for job in listed(live)] == [None]


def test_files_that_share_a_folder_neither_answer_for_nor_retry_each_others_jobs(start, api):
    erp, staging = api(201, 422, 201), start(hosts={HOST: AT_ONCE})
    live = start(server={"state_dir": str(staging.state)}, hosts={HOST: AT_ONCE})
    for no in "ab":
        order(staging, erp.port, no)
    wait_for(lambda: len(erp.calls) == 2 and states(staging) == ["rejected"])
    assert order(live, erp.port, "a").status == 202 and wait_for(lambda: len(erp.calls) == 3)
    assert "No job" in live.run("outbox", "retry", "--state", "rejected").stdout and listed(live)[0]["held"]


def test_two_processes_of_one_file_deliver_each_job_once_and_in_order(start, keep, port):
    first = start(hosts={HOST: AT_ONCE})
    second = Outrigger()
    second.command = lambda: [*first.command(), "--listen", second.port, "--admin", second.admin_port]
    keep(second)
    for n in range(10):
        assert order((first, second)[n % 2], port, str(n)).status == 202
    first.stop(signal.SIGKILL)
    erp = keep(Api(201, port=port))
    wait_for(lambda: not listed(first), 30)
    assert [json.loads(call.body)["no"] for call in erp.calls] == list("0123456789")


def test_stop_lets_an_attempt_finish(on_either, api):
    proxy, erp = on_either(**AT_ONCE), api([sleep(0.5), 201])
    order(proxy, erp.port)
    wait_for(lambda: erp.calls)
    assert (proxy.stop(), states(proxy, "--all")) == (0, ["delivered"])


def test_commands_guard_what_may_have_been_saved_or_was_overtaken(on_either, api):
    proxy, erp = on_either(**AT_ONCE), api(500, 422, 201)
    for body in (b'{"no": "a"}', b'{"no": "b", "n": 1}', b'{"no": "b", "n": 2}'):
        post(proxy, f"{erp.url}/orders", body=body)
    wait_for(lambda: len(erp.calls) == 3 and len(listed(proxy)) == 2)
    unknown, overtaken = (job["id"] for job in listed(proxy))
    for words, advice in (
        ([unknown], "--not-saved"),
        ([overtaken], "--force"),
        ([unknown, overtaken, "--force"], "--not-saved"),
    ):
        assert (done := proxy.run("outbox", "retry", *words)).returncode == 2 and advice in done.stderr
    assert (states(proxy), proxy.run("outbox", "--check").returncode) == (["unknown", "rejected"], 1)
    assert (
        proxy.run("outbox", "drop", "--saved", unknown).returncode
        == proxy.run("outbox", "retry", overtaken, "--force").returncode
        == 0
    )
    wait_for(lambda: states(proxy, "--all") == ["saved", "delivered", "delivered"])
    assert (post(proxy, f"{erp.url}/orders", body=b'{"no": "a"}').status, len(erp.calls)) == (202, 4)


def test_show_masks_and_a_reference_stays_text(on_either, api):
    proxy, erp = on_either(**AT_ONCE), api(answer(422, b'{"error": "no such item"}'))
    job = order(proxy, erp.port, "\x1b[2J", {"Authorization": "Bearer hunter2"}).headers["Outrigger-Job"]
    wait_for(lambda: states(proxy) == ["rejected"])
    said = proxy.run("outbox", "show", job[:8]).stdout + proxy.run("outbox").stdout
    assert "no such item" in said and not re.search("hunter2|bolt-9|\x1b", said)
    wait_for(lambda: job[:8] in proxy.admin("/status.json")[1])
    assert job not in proxy.admin("/status.json")[1]


def test_exec_delivers_after_its_program_and_keeps_its_exit_status(api):
    proxy, erp = Outrigger(hosts={HOST: AT_ONCE}), api(429, 429, 201, 422)
    program = f"import urllib.request as u; [u.urlopen('{erp.url}', b'x') for _ in '12']; exit(3)"
    done = proxy.run("exec", "--", sys.executable, "-c", program)
    assert (done.returncode, len(erp.calls)) == (3, 4) and "left in the outbox: 1 rejected" in done.stderr
    proxy.__exit__()


def test_host_without_an_outbox_has_no_jobs_and_no_status_url(with_policy, api):
    proxy, erp = with_policy(), api()
    assert get(proxy, f"{erp.url}/.well-known/outrigger/jobs/{'0' * 32}").status == 200
    assert listed(proxy) == []


def test_newer_format_is_left_alone(with_policy):
    proxy = with_policy(**AT_ONCE)
    proxy.stop()
    with closing(sqlite3.connect(proxy.state / "journal.db")) as newer:
        newer.execute("PRAGMA user_version = 99")
    assert "newer Outrigger" in proxy.start().logged("journal_error")[0]["detail"]


def test_malformed_request_is_refused_as_ever_while_jobs_wait(with_policy, port):
    proxy = with_policy(**AT_ONCE)
    order(proxy, port)
    with Client(proxy.port) as client:
        assert client.send(b"nonsense\r\n\r\n").reply().code_word == "bad_request"
