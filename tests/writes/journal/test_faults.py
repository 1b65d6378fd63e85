"""The journal's file through kills, locks, damage and a full disk."""

import asyncio
import json
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException
from itertools import count
from random import Random

import pytest

from proxy.failure import StartError
from proxy.writes.journal import queries
from proxy.writes.journal.access import damaged_files
from tests.support.journals import entry, journal_in
from tests.support.peers import Api, Client, hang, message, post, reset, sleep
from tests.support.programs import HOST, unused_port, wait_for
from tests.support.simulation.stage import on_stage, together
from tests.support.stored import journal_with, listed_in
from tests.support.sweeps import sweep


@pytest.mark.parametrize("seed", sweep(range(5), quick=1))
def test_no_kill_loses_a_write_from_sight(start, api, seed):
    random, numbers, answered = Random(seed), count(), set()
    server, proxy = api(lambda _: [sleep(random.uniform(0, 0.01)), 201]), start()

    def write_until_killed(_):
        with suppress(OSError, HTTPException), Client(proxy.port) as client:
            while True:
                name = f"w{next(numbers)}"
                assert client.call("POST", server.url, {"X-Correlation-ID": name}, name.encode()).status == 201
                answered.add(name)

    for _ in range(10):
        goal = len(server.calls) + random.randrange(32, 300)
        with ThreadPoolExecutor(32) as writers:
            rounds = writers.map(write_until_killed, range(32))
            try:
                wait_for(lambda goal=goal: len(server.calls) >= goal, 30)
            finally:
                proxy.stop(signal.SIGKILL)
            list(rounds)
        noted = {one.correlation_id for one in listed_in(proxy.state)}
        received = [seen.headers["x-correlation-id"] for seen in list(server.calls)]
        assert set(received) - answered <= noted and len(received) == len(set(received))
        proxy.start()
    assert len(set(received) - answered) > 10 and "journal_error" not in proxy.output.read_text()


def test_locked_journal_stops_no_call_and_catches_up(with_policy, api):
    server, proxy = api(reset, 201), with_policy(idempotency={"dedupe": "1m"})
    with closing(sqlite3.connect(proxy.state / "journal.db")) as rival:
        rival.execute("BEGIN EXCLUSIVE")
        assert [post(proxy, server.url, body=body).status for body in (b"a", b"a", b"b")] == [502, 502, 201]
        assert "locked" in proxy.logged("journal_error")[0]["detail"] and proxy.metric(
            "store_errors_total", store="journal"
        )
    wait_for(lambda: len(proxy.journal()) == 1)
    assert len(server.calls) == 2


def test_damaged_journal_is_kept_and_never_reads_as_all_clear(start, api):
    proxy = start()
    proxy.stop()
    (proxy.state / "journal.db").write_bytes(garbage := b"not a database" * 999)
    assert proxy.run("journal").returncode == 2
    assert post(proxy.start(), api(reset).url).code_word == "outcome_unknown"
    assert [path.read_bytes() for path in damaged_files(proxy.state)] == [garbage]
    assert len(proxy.journal()) == 1 and "damaged" in proxy.run("journal").stderr
    assert sum("kept" in one for one in proxy.logged("journal_error")) == 1
    assert proxy.metric("store_errors_total", store="journal") and proxy.logged("journal_recovered")


@pytest.fixture
def small_disk(tmp_path):
    """Name it before `start`, so that it outlasts the proxy."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(9 << 20))


@pytest.mark.needs("root", "mount")
def test_full_disk_stops_no_call(small_disk, start, api):
    proxy = start(server={"state_dir": str(small_disk)}, defaults={"rate_limit": "9/day", "snapshots": True})
    fill(small_disk)
    server = api(201, 201, reset)
    assert [post(proxy, server.url).status for _ in range(3)] == [201, 201, 502]
    assert all(proxy.logged(f"{store}_error") for store in ("journal", "quotas", "snapshots"))
    (small_disk / "filler").unlink()
    wait_for(lambda: len(proxy.journal()) == 1)


@pytest.mark.needs("root", "mount")
@pytest.mark.parametrize("fate", [reset, hang], ids=["ended in doubt", "under way"])
@pytest.mark.parametrize(
    "policy",
    [{}, {"reference": {"json": "no"}}, {"idempotency": {"dedupe": "1h"}}],
    ids=["plain", "reference", "dedupe"],
)
def test_writes_on_a_full_disk_are_listed_after_a_kill(small_disk, start, api, keep, policy, fate):
    proxy, erp = start(server={"state_dir": str(small_disk)}, hosts={HOST: policy}), api(fate)
    fill(small_disk)
    for n in range(20):
        client = keep(Client(proxy.port)).send(message("POST", erp.url, {"X-Correlation-ID": n}, b'{"no": %d}' % n))
        assert fate is hang or client.reply().code_word == "outcome_unknown"
    wait_for(lambda: len(erp.calls) == 20)
    proxy.stop(signal.SIGKILL)

    def listed():
        return sorted(int(one["correlation_id"]) for one in proxy.journal() if one["state"] == "unknown")

    assert listed() == list(range(20))
    proxy.start().stop(signal.SIGKILL)  # with no room yet to adopt them
    (small_disk / "filler").unlink()
    assert len(proxy.start().logged("journal_entry", 20)) >= 20 and listed() == list(range(20))


@pytest.mark.needs("root", "mount")
def test_full_disk_gives_one_message_no_false_202_and_no_duplicate_under_once(small_disk, start, api, keep):
    once, down = {"once": True, "reference": {"json": "no"}}, unused_port()
    hosts = {HOST: once, "jobs.test": once | {"outbox": {"after": 0}, "upstream": f"http://{HOST}:{down}"}}
    proxy = start(server={"state_dir": str(small_disk)}, hosts=hosts)
    erp = api(lambda call: fill(small_disk) or 201, 201)  # between its claim and its outcome

    def order(url, no):
        reply = post(proxy, url, body=b'{"no": "%s"}' % no)
        return reply.code_word or reply.status

    assert [order(erp.url, no) for no in (b"a", b"a", b"b")] == [201, 201, "journal_failed"]
    assert order("http://jobs.test/", b"c") == "connect_failed" and len(proxy.logged("journal_error")) == 1
    proxy.stop(signal.SIGKILL)
    (small_disk / "filler").unlink()
    back = keep(Api(201, port=down))
    proxy.start()
    assert [order(erp.url, no) for no in (b"a", b"b")] == ["outcome_unknown", 201]
    assert [call.body for call in erp.calls] == [b'{"no": "a"}', b'{"no": "b"}'] and not back.calls


async def test_newer_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.db")) as newer:
        newer.execute("PRAGMA user_version = 99")
    before, store = (tmp_path / "journal.db").read_bytes(), journal_in(tmp_path)
    await store.tend()
    await store.close()
    assert store.failing and (tmp_path / "journal.db").read_bytes() == before
    with pytest.raises(StartError, match="newer"):
        listed_in(tmp_path)


def test_missing_journal_is_no_all_clear(tmp_path):
    with pytest.raises(StartError, match=str(tmp_path)):
        listed_in(tmp_path)


async def test_entry_is_found_while_another_process_holds_the_write_lock(tmp_path):
    journal = journal_in(tmp_path)
    with journal_with(tmp_path, entry("a-1")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await journal.tend()
        assert (await journal.get("a-1")).id == "a-1"
        assert journal.failing  # a read proves nothing about writing
    await journal.close()


async def test_cancelled_search_disturbs_no_other(tmp_path):
    journal = journal_in(tmp_path)
    with journal_with(tmp_path, entry("a-1")):
        searches = [journal.find(queries.by_id("a-1")) for _ in range(2)]
        await asyncio.sleep(0)
        searches[0].cancel()
        assert [one.id for one in await asyncio.wait_for(searches[1], 5)] == ["a-1"]
    await journal.close()


@pytest.mark.parametrize("policy", [{}, {"once": True}, {"outbox": {"after": 0}}], ids=["plain", "once", "job"])
def test_text_that_a_database_cannot_hold_is_recorded_all_the_same(on_either, api, policy):
    erp, proxy = api(reset), on_either(reference={"json": "no"}, retry=False, **policy)
    odd = {"X-Correlation-ID": "\xfc", "Idempotency-Key": "\xfc"}
    post(proxy, f"{erp.url}/\xfc", odd, rb'{"no": "\ud800\u0000"}')
    wait_for(lambda: erp.calls)
    assert proxy.stop() == 0 and "journal_error" not in proxy.output.read_text()
    assert proxy.run("journal", "show", "\udcfc").returncode == 0
    assert len(json.loads(proxy.run("journal", "--all", "--json").stdout)) == 1


@on_stage(idempotency={"dedupe": "1h"})
async def test_store_that_has_fallen_behind_spends_no_time_on_calls_that_have_given_up(stage):
    stage.disk.delay = 1
    await together(stage.post(f"/?no={n}", timeout=0.5) for n in range(640))
    status, seconds = await stage.timed(stage.post("/?no=last"))
    assert status == 200 and seconds < 5
