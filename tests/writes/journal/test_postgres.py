"""Several instances on one PostgreSQL, and what happens when it or they fail."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from urllib.parse import parse_qs

import psycopg
import pytest

from proxy.app.stores import Stores
from proxy.config.load import compile_config
from proxy.store.postgres import server as postgres_server
from proxy.writes.journal.table import ON_THE_WAY
from tests.support.peers import Api, Client, Hold, answer, get, hang, message, post, reset, sleep
from tests.support.postgres import PASSWORD, Postgres
from tests.support.programs import HOST, Outrigger, unused_port, wait_for

KEY = {"outbox_key": "the same for all"}
PATIENCE = 30
OUTBOX = {HOST: {"outbox": {"after": 0}, "reference": {"json": "no"}}}


@pytest.fixture
def instance(start, database):
    return lambda hosts=OUTBOX: start(server={"database": database} | KEY, hosts=hosts)


def order(proxy, port, no="a", headers=()):
    return post(proxy, f"http://{HOST}:{port}/orders", headers, json.dumps({"no": no}).encode())


def states(proxy):
    return [job["state"] for job in json.loads(proxy.run("outbox", "--json", "--all").stdout)]


def refusal(**server):
    proxy = Outrigger(server=server)
    try:
        done = proxy.run("run")
    finally:
        proxy.__exit__()
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1 and PASSWORD not in done.stderr + done.stdout
    return done.stderr


def test_instances_that_start_together_migrate_once(database, keep):
    proxies = [Outrigger(server={"database": database} | KEY) for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        assert all("database_down" not in one.output.read_text() for one in threads.map(keep, proxies))


def test_any_instance_answers_for_and_delivers_anothers_jobs(instance, keep):
    first, second, port = instance(), instance(), unused_port()
    answers = [order((first, second)[n % 2], port, str(n)) for n in range(6)]
    assert order(second, port, "0").headers["Outrigger-Job"] == answers[0].headers["Outrigger-Job"]
    first.stop()
    erp = keep(Api(answer(201, b"saved"), port=port))
    wait_for(
        lambda: get(second, erp.url + answers[4].headers["Location"]).body == b"saved" and len(erp.calls) == 6, PATIENCE
    )
    assert [json.loads(call.body)["no"] for call in erp.calls] == list("012345")


def test_job_of_a_frozen_instance_is_unknown_and_not_sent_again(instance, api):
    is_frozen = threading.Event()
    frozen, erp = instance(), api(lambda _: is_frozen.wait(60) and 201, 201)
    assert [order(frozen, erp.port, no).status for no in "ab"] == [202, 202] and wait_for(lambda: erp.calls)
    other = instance()  # only now, or it might be the one that delivers
    frozen.process.send_signal(signal.SIGSTOP)
    is_frozen.set()
    wait_for(lambda: len(erp.calls) == 2, PATIENCE)  # if it froze with the write lock, its lease may be extended once
    assert states(other)[0] == "unknown"
    frozen.process.send_signal(signal.SIGCONT)
    wait_for(lambda: states(other) == ["delivered"] * 2, PATIENCE)
    assert len(erp.calls) == 2


def test_copy_at_another_instance_is_not_sent_until_the_first_is_resolved(instance, api):
    hosts, erp = {HOST: {"idempotency": {"dedupe": "1h"}}}, api(reset, 201)
    one, other = instance(hosts), instance(hosts)
    assert [post(proxy, erp.url).code_word for proxy in (one, other)] == ["outcome_unknown"] * 2
    assert len(erp.calls) == 1 and other.run("journal", "resolve", other.journal()[0]["id"]).returncode == 0
    assert post(one, erp.url).status == 201


def test_copy_at_another_instance_gets_the_reply_that_the_first_client_missed(instance, api):
    hosts, erp = (
        {HOST: {"idempotency": {"dedupe": "1h"}}},
        api([hold := Hold(), sleep(0.3), answer(201, b"first")], 201),
    )
    one, other = instance(hosts), instance(hosts)
    with Client(one.port) as client:
        client.send(message("POST", erp.url, body=b"x"))
        wait_for(lambda: erp.calls)
        time.sleep(0.2)
    hold.set()
    assert (post(other, erp.url, body=b"x").body, len(erp.calls)) == (b"first", 1)


def test_identical_write_whose_client_still_waits_at_another_instance_is_sent(instance, api):
    hosts, erp = {HOST: {"idempotency": {"dedupe": "1h"}}}, api(hang, 201)
    one, other = instance(hosts), instance(hosts)
    with Client(one.port) as client:
        client.send(message("POST", erp.url, body=b"x"))
        assert wait_for(lambda: erp.calls) and post(other, erp.url, body=b"x").status == 201


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
def test_while_it_is_away_reads_go_on_no_job_is_accepted_and_the_proxy_recovers(postgres, start, keep, api, fault):
    server, port, other = keep(Postgres()), unused_port(), api()
    proxy = start(server={"database": server.url()} | KEY, hosts=OUTBOX)
    assert order(proxy, port, "before").status == 202
    server.stop() if fault == "stopped" else server.signal_all(signal.SIGSTOP)
    told = order(proxy, port, "meanwhile", {"Request-Timeout": 1} if fault == "frozen" else {}).code_word
    is_in_doubt = (fault, told) == ("frozen", "outcome_unknown")  # a silent server may have taken the job
    assert (told == "outbox_failed" or is_in_doubt) and get(proxy, other.url).status == 200
    wait_for(lambda: "database_down" in proxy.output.read_text(), PATIENCE)
    erp = keep(Api(201, port=port))
    server.start() if fault == "stopped" else server.signal_all(signal.SIGCONT)
    wait_for(lambda: set(states(proxy)) == {"delivered"}, PATIENCE)
    may_be_stored = [b'{"no": "before"}'] + [b'{"no": "meanwhile"}'] * is_in_doubt
    assert [call.body for call in erp.calls] == may_be_stored[: len(erp.calls)] and len(erp.calls) == len(states(proxy))
    assert len(proxy.logged("database_down")) == 1


def test_proxy_starts_while_it_is_away(start, api):
    proxy = start(server={"database": f"postgresql://a:{PASSWORD}@{HOST}:{unused_port()}/a"} | KEY, hosts=OUTBOX)
    erp = api(201)
    assert (post(proxy, erp.url, body=b"{}").status, len(proxy.logged("database_down"))) == (201, 1)
    assert (order(proxy, erp.port).code_word, len(erp.calls)) == ("outbox_failed", 1)  # it may be a job's resend
    done = proxy.run("outbox")
    assert done.returncode == 2 and PASSWORD not in done.stderr + proxy.output.read_text()


def test_wrong_url_password_key_or_schema_gets_one_message(postgres, database, instance):
    assert "password authentication failed" in refusal(database=postgres.url(password="wrong"), **KEY)
    assert "does not exist" in refusal(database=postgres.url("other"), **KEY)
    assert "%-encode" in refusal(database=postgres.url(password=f"{PASSWORD}%zz"), **KEY)
    assert "outbox_key" in refusal(database=database)
    instance()
    assert "outbox_key" in refusal(database=database, outbox_key="another")
    with psycopg.connect(database) as connection:
        connection.execute("UPDATE outrigger.version SET version = 99")
    assert "newer Outrigger" in refusal(database=database, **KEY)


def test_command_never_takes_the_folder_for_a_database_that_it_cannot_tell(start):
    proxy = start()
    proxy.configure({"database": "${NOT_SET}"} | KEY)
    assert (done := proxy.run("journal", "--check")).returncode == 2 and "NOT_SET" in done.stderr


def test_what_the_folder_holds_open_is_carried_over_once(start, database, api, keep):
    login, with_tokens = rotating(api)
    port, lost = unused_port(), api(reset)
    hosts = {f"{HOST}:{port}": OUTBOX[HOST] | with_tokens[HOST]}
    proxy = start(hosts=hosts)
    job = order(proxy, port).headers["Outrigger-Job"]
    assert order(proxy, lost.port).code_word == "outcome_unknown" and proxy.logged("token_refreshed")
    for _ in range(2):
        proxy.stop()
        proxy.configure({"database": database} | KEY, hosts=hosts)
        assert (order(proxy.start(), port).headers["Outrigger-Job"], len(proxy.journal())) == (job, 1)
    erp = keep(Api(201, port=port))
    wait_for(lambda: states(proxy) == ["delivered"], PATIENCE)
    used = login.used()
    assert len(erp.calls) == 1 and len(set(used)) == len(used)


def rotating(api, then=lambda: None):
    """A token endpoint, and the hosts of a file that uses it. Each access token is spent at once."""
    rotations = count(1)

    def endpoint(_):
        then()
        return answer(200, b'{"access_token": "t", "expires_in": 0.2, "refresh_token": "r%d"}' % next(rotations))

    login = api(endpoint)
    login.used = lambda: [parse_qs(call.body.decode())["refresh_token"][0] for call in login.calls]
    return login, {HOST: {"oauth2": {"token_url": login.url, "client_id": "shop", "refresh_token": "r0"}}}


def test_token_that_has_moved_is_not_used_from_the_folder(start, database, api):
    (login, hosts), erp = rotating(api), api()
    old = start(hosts=hosts)
    assert get(old, erp.url).status == 200
    new = start(server={"database": database, "state_dir": str(old.state)} | KEY, hosts=hosts)
    time.sleep(1)
    assert (get(new, erp.url).status, login.used()) == (200, ["r0", "r1"])
    assert "server.database" in get(old, erp.url).error["message"] and len(login.calls) == 2


def test_token_that_came_while_the_database_was_away_outlives_a_kill(postgres, start, keep, api):
    server, erp = keep(Postgres()), api()
    login, hosts = rotating(api, lambda: len(login.calls) == 1 and server.stop())
    proxy = start(server={"database": server.url()} | KEY, hosts=hosts)
    with Client(proxy.port) as client:
        client.send(message("GET", erp.url))
        wait_for(lambda: any(b"moved" in path.read_bytes() for path in proxy.state.glob("tokens.db*")), 20)
    proxy.stop(signal.SIGKILL)
    server.start()
    time.sleep(1)
    assert (get(proxy.start(), erp.url).status, login.used()) == (200, ["r0", "r1"])


def test_each_database_on_one_folder_gets_its_open_entries_once(start, postgres, api):
    proxy, databases = start(), [postgres.new_database() for _ in range(2)]
    assert post(proxy, api(reset).url).code_word == "outcome_unknown"
    for database in databases:
        proxy.stop()
        proxy.configure({"database": database} | KEY)
        assert len(proxy.start().journal()) == 1
    proxy.stop()
    with psycopg.connect(database) as connection:
        connection.execute("DELETE FROM outrigger.writes")
    assert not proxy.start().journal()


def test_jobs_of_another_file_stay_in_the_folder_and_are_pointed_out(start, database):
    other = start(hosts=OUTBOX)
    order(other, unused_port())
    other.stop()
    proxy = start(server={"database": database, "state_dir": str(other.state)} | KEY, hosts=OUTBOX)
    assert str(other.file) in proxy.logged("not_carried_over")[0]["detail"] and (states(proxy), states(other)) == (
        [],
        ["waiting"],
    )


def test_without_a_database_psycopg_is_not_imported(tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", "proxy", "exec", "--", "true"]
    said = subprocess.run(
        words, capture_output=True, text=True, env={"OUTRIGGER_STATE_DIR": str(tmp_path), "PATH": "/usr/bin:/bin"}
    ).stderr
    assert "proxy.writes.journal" in said and "psycopg" not in said


def test_status_names_the_command_for_jobs_that_are_left_in_the_folder(start, database):
    other = start(hosts=OUTBOX)
    order(other, unused_port())
    other.stop()
    proxy = start(server={"database": database, "state_dir": str(other.state)} | KEY)
    for _ in ("while it runs", "and after"):
        done = proxy.run("status", "--check")
        assert done.returncode == 1 and f"outrigger outbox drain -c {other.file}" in done.stdout
        proxy.stop()


def test_outbox_check_points_out_the_jobs_that_are_left_in_the_folder(start, database):
    other = start(hosts=OUTBOX)
    order(other, unused_port())
    other.stop()
    proxy = start(server={"database": database, "state_dir": str(other.state)} | KEY)
    for more in ((), ("--json",)):
        done = proxy.run("outbox", "--check", *more)
        assert done.returncode == 1 and f"outrigger outbox drain -c {other.file}" in done.stderr
    assert json.loads(done.stdout) == []
    other.run("outbox", "drop", "--state", "waiting")
    assert ((done := proxy.run("outbox", "--check")).returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("mark", ["", ON_THE_WAY], ids=["not begun", "broken off"])
def test_drain_delivers_the_files_own_jobs_that_are_not_carried_over_yet(start, database, keep, mark):
    proxy, port = start(hosts=OUTBOX), unused_port()
    order(proxy, port)
    proxy.stop()
    with closing(sqlite3.connect(proxy.state / "journal.db", isolation_level=None)) as folder:
        folder.execute("UPDATE writes SET scope = ? || scope", (mark,))
    proxy.configure({"database": database} | KEY, hosts=OUTBOX)
    erp = keep(Api(201, port=port))
    assert (proxy.run("outbox", "drain").returncode, len(erp.calls)) == (0, 1)


def test_jobs_of_another_file_are_watched_without_connecting(start, database, monkeypatch):
    other = start(hosts=OUTBOX)
    order(other, unused_port())
    other.stop()
    file = json.dumps({"server": {"database": database} | KEY}).encode()
    server = Stores(compile_config(file, state_dir=other.state), Counter()).postgres
    asyncio.run(server.start())
    monkeypatch.setattr(postgres_server, "Connection", pytest.fail)
    asyncio.run(server.tend())
    assert server.carry_over.files_with_jobs == {str(other.file)}
    other.run("outbox", "drop", "--state", "waiting")
    asyncio.run(server.tend())
    assert not server.carry_over.files_with_jobs
