"""Stored incidents, the count of references, and protection that is not in force."""

import asyncio
import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from proxy.admin.attention import Commands, calm_headline
from proxy.admin.night import LastDay
from proxy.clock import SYSTEM_CLOCK
from proxy.config.load import load_server
from proxy.config.models import Server
from proxy.store.liveness import LEASE
from proxy.writes.journal import incidents, outcomes
from proxy.writes.journal.access import Opened
from proxy.writes.journal.incidents import Incident
from proxy.writes.journal.rows import Rows
from tests.support.journals import empty_database
from tests.support.peers import answer, get, hang, post, reset, sleep
from tests.support.programs import HOST, Outrigger, wait_for
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import on_stage
from tests.support.simulation.watching import watch

JSON = {"Content-Type": "application/json"}
BY_NUMBER = {"reference": {"json": "no"}}
NO_WRITES = dict.fromkeys(
    ("saved", "repeated", "maybe_repeated", "not_saved", "unknown", "waiting", "duplicates_stopped"), 0
)


def night(proxy, since="12h"):
    return json.loads(proxy.run("status", "--since", since, "--json").stdout)


def order(proxy, server, number):
    return post(proxy, f"{server.url}/orders", JSON, b'{"no": "%s"}' % number.encode())


def stored(stage):
    return incidents.since(stage.database.connection, 0, stage.date())


async def every_second(stage, seconds):
    for _ in range(seconds):
        await asyncio.gather(stage.get(), asyncio.sleep(1))


@on_stage(retry=False)
async def test_each_outage_is_one_incident_with_its_times_and_failed_calls(stage):
    watch(stage)
    began = stage.date()
    for status, seconds in ((200, 100), (503, 60), (200, 400), (503, 20), (200, 100)):
        stage.script(status)
        await every_second(stage, seconds)
    first, second = stored(stage)
    assert [(one.state, one.failed, one.is_over) for one in (first, second)] == [("down", 60, True), ("down", 20, True)]
    assert (first.since - began, second.since - began) == (pytest.approx(100, abs=1), pytest.approx(560, abs=1))
    assert 60 <= first.seen_at - first.since < 75


@on_stage(retry=False)
async def test_good_time_between_two_close_outages_belongs_to_neither(stage):
    watch(stage)
    began = stage.date()
    for status, seconds in ((503, 40), (200, 30), (503, 40), (200, 30)):
        stage.script(status)
        await every_second(stage, seconds)
    assert [(one.since - began, one.failed) for one in stored(stage)] == [
        (pytest.approx(start, abs=1.1), 40) for start in (0, 70)
    ]


@on_stage()
async def test_fault_that_a_retry_hides_is_no_incident(stage):
    watch(stage)
    stage.script(503, 503, 503, 200)
    await every_second(stage, 30)
    assert stored(stage) == []


def test_incidents_have_a_bound_and_the_oldest_go(both_engines, monkeypatch):
    monkeypatch.setattr(incidents, "MOST", 10)
    connection = empty_database().connection
    incidents.put(connection, [Incident(str(n), f"h{n}", "down", n, n + 0.5, True, 1, "") for n in range(25)])
    assert [one.host for one in incidents.since(connection, 0, 99)] == [f"h{n}" for n in range(15, 25)]


def test_what_two_instances_saw_of_one_outage_is_one_incident(both_engines):
    connection = empty_database().connection
    incidents.put(
        connection, [Incident("a", "h", "down", 10, 50, True, 3, ""), Incident("b", "h", "down", 12, 55, True, 4, "")]
    )
    assert [(one.since, one.seen_at, one.failed) for one in incidents.since(connection, 0, 99)] == [(10, 55, 7)]


def test_incident_outlives_a_kill(on_either, api):
    proxy, server = on_either(retry=False), api(503)
    for _ in range(4):
        get(proxy, server.url)
    # Not /night.json, which keeps a slow count for long. After its first failure the host is only `failing`.
    wait_for(lambda: "down" in [one["state"] for one in night(proxy)["incidents"]], 30)
    proxy.stop(signal.SIGKILL)
    assert [(one["host"], one["state"]) for one in night(proxy)["incidents"]] == [(HOST, "down")]


def test_references_are_counted_by_their_outcome_with_no_proxy_running(on_either, api):
    proxy, server = on_either(**BY_NUMBER), api(201, 422, 201, 201, 201, 422, reset)
    for number in ("good", "resent", "resent", "twice", "twice", "refused", "doubt"):
        order(proxy, server, number)
    proxy.stop()
    said = night(proxy)
    assert said["writes"] == NO_WRITES | {"saved": 3, "repeated": 1, "not_saved": 1, "unknown": 1}
    looks = {one["reference"]: one["outcome"] for one in said["need_a_look"]}
    assert looks == {"twice": "repeated", "refused": "not_saved", "doubt": "unknown"}
    assert night(proxy, "1ms")["writes"] == NO_WRITES


@pytest.mark.parametrize("fault", [500, reset])
def test_order_that_was_saved_after_a_try_in_doubt_needs_a_look_until_a_person_has_counted(
    on_either, api, in_a_shell, fault
):
    proxy, server = on_either(**BY_NUMBER), api(fault, 201, fault, 201)
    for number in ("once", "once", "twice", "twice"):
        order(proxy, server, number)
    proxy.stop()
    said = night(proxy)
    assert said["writes"] == NO_WRITES | {"saved": 2, "maybe_repeated": 2}
    for look in said["need_a_look"]:
        (command,) = [one["command"] for one in look["commands"] if one["purpose"].endswith(look["reference"])]
        assert in_a_shell(proxy, command).returncode == 0
    assert [(one["reference"], one["outcome"]) for one in night(proxy)["need_a_look"]] == [("twice", "repeated")]


@on_stage(retry=False, **BY_NUMBER)
async def test_try_in_doubt_under_the_key_of_the_one_that_was_saved_needs_no_look(stage):
    stage.script(500, 201)
    for body in (b'{"no": 1, "try": 1}', b'{"no": 1, "try": 2}'):
        await stage.post(body=body, headers=JSON | {"Idempotency-Key": "k"})
    await asyncio.sleep(5)
    assert [outcome for outcome, _ in outcomes.of_reference(stage.database.connection, "1", most=2)] == ["saved"]


def test_all_is_well_is_not_said_after_an_order_was_saved_twice(with_policy, api):
    proxy, server = with_policy(**BY_NUMBER), api(201)
    order(proxy, server, "4711")
    wait_for(lambda: proxy.status()["summary"] == "All is well", 30)
    order(proxy, server, "4711")
    wait_for(lambda: "references to look at: 1" in proxy.status()["summary"], 60)
    said = proxy.run("status").stdout
    assert "references to look at: 1" in said and "status --since 24h" in said


def test_status_waits_for_no_long_count_and_does_not_call_the_uncounted_well(monkeypatch, tmp_path):
    may_end = threading.Event()
    monkeypatch.setattr("proxy.admin.night.night_of", lambda *_: may_end.wait(30) and {"need_a_look_count": 3})

    async def twice():
        last_day = LastDay(Server(state_dir=tmp_path), SYSTEM_CLOCK, None)
        early = await last_day.to_look_at()
        may_end.set()
        await last_day.read()
        return early, await last_day.to_look_at()

    assert asyncio.run(twice()) == (None, 3)
    assert "not counted" in calm_headline("All is well", None)


@pytest.mark.parametrize(("large_day", "expected"), [(2, 1), (1, None)])
def test_large_day_is_counted_only_for_the_page(on_either, api, monkeypatch, large_day, expected):
    monkeypatch.setattr("proxy.admin.night._LARGE_DAY", large_day)
    monkeypatch.setattr("proxy.admin.night._PATIENCE", 60)
    proxy, server = on_either(**BY_NUMBER), api(201)
    for _ in range(2):
        order(proxy, server, "4711")
    proxy.stop()

    async def for_the_status_and_the_page():
        last_day = LastDay(load_server(proxy.file), SYSTEM_CLOCK, Commands("", ""))
        return await last_day.to_look_at(), (await last_day.read())["need_a_look_count"]

    assert asyncio.run(for_the_status_and_the_page()) == (expected, 1)


def test_duplicates_that_were_stopped_are_counted(on_either, api):
    proxy, server = on_either(once=True, **BY_NUMBER), api(201)
    for _ in range(3):
        order(proxy, server, "4711")
    proxy.stop()
    assert night(proxy)["writes"] == NO_WRITES | {"saved": 1, "duplicates_stopped": 2}


def exec_program(proxy, program):
    return proxy.run("exec", "--", sys.executable, "-c", f"from urllib.request import *\n{program}")


def test_exec_counts_its_own_run_and_a_clean_night_passes_the_check(api):
    server, proxy = api(201), Outrigger(hosts={HOST: BY_NUMBER})
    for number in (1, 2):
        request = f"Request({server.url!r}, b'{{\"no\": {number}}}', {JSON})"
        assert "references: 1 saved\n" in exec_program(proxy, f"urlopen({request})").stderr
    assert [proxy.run("status", "--check", *more).returncode for more in (("--since", "12h"), ())] == [0, 1]
    proxy.__exit__()


def test_exec_counts_a_download_that_broke_off_as_failed(api):
    server, proxy = api([b"HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n" + bytes(2_000_000), reset]), Outrigger()
    assert "calls: 1, failed: 1" in exec_program(proxy, f"urlopen({server.url!r}).read()").stderr
    proxy.__exit__()


@pytest.mark.parametrize(
    ("policy", "answers"),
    [
        ({"outbox": {"after": 0}}, [429, 201]),
        ({"outbox": {"after": "100ms"}}, [[sleep(1), 201]]),
        (
            {"lookup": {"url": "/{reference}", "found": {"json": "no"}, "after": "20s"}},
            [reset, 404, answer(200, b'{"no": 1}', JSON)],
        ),
    ],
    ids=["job", "job that is under way", "lookup"],
)
def test_exec_counts_the_programs_calls_and_not_the_proxys_own(api, policy, answers):
    server, proxy = api(*answers), Outrigger(hosts={HOST: BY_NUMBER | policy})
    said = exec_program(proxy, f"urlopen(Request({server.url!r}, b'{{\"no\": 1}}', {JSON}))").stderr
    proxy.__exit__()
    assert "calls: 1, failed: 0" in said and "references: 1 saved" in said


def test_summary_of_exec_comes_after_its_log(api, tmp_path):
    arrived = tmp_path / "arrived"
    server, proxy = api([lambda _: arrived.touch(), hang]), Outrigger(hosts={HOST: {"timeouts": {"attempt": "1s"}}})
    leaves_its_write = (
        "import os, threading, time\n"
        f"threading.Thread(target=urlopen, args=({server.url!r}, b'1'), daemon=True).start()\n"
        f"while not os.path.exists({str(arrived)!r}): time.sleep(0.01)"
    )
    said = exec_program(proxy, leaves_its_write).stderr
    proxy.__exit__()
    assert said.rindex("journal_entry") < said.index("outrigger: calls")


def test_snapshot_is_found_by_its_reference(with_policy, api):
    proxy = with_policy(snapshots={"on_error": True}, **BY_NUMBER)
    order(proxy, api(500), "order-4711")
    wait_for(lambda: "POST" in proxy.run("snapshots", "order-4711").stdout, 30)


def gaps(status):
    return [item["kind"] for item in status.now()["attention"]]


@on_stage(routes=[{"match": "POST /", **BY_NUMBER}])
async def test_reference_that_finds_nothing_needs_attention(stage):
    status = watch(stage)
    await stage.post(body=b'{"number": 1}', headers=JSON)
    assert gaps(status) == ["reference_missing"]


@on_stage(routes=[{"match": "POST /order", "once": True, **BY_NUMBER}])
async def test_guarded_route_needs_attention_until_a_write_matches_it(stage):
    status = watch(stage)
    stage.script(reply(201, body=b"{}"))
    await stage.post("/login")
    assert gaps(status) == []
    for _ in range(2):
        await stage.post("/orders")
    assert gaps(status) == ["route_unmatched"]
    await stage.post("/order", body=b'{"no": 1}', headers=JSON)
    assert gaps(status) == []


@on_stage(retry=False, **BY_NUMBER)
async def test_doubt_from_before_the_night_is_not_settled_by_refusals_within_it(stage):
    stage.script(500, 409)
    await stage.post(body=b'{"no": 1}', headers=JSON)
    await asyncio.sleep(600)
    evening = stage.date()
    for _ in range(3):
        await stage.post(body=b'{"no": 1}', headers=JSON)
    await asyncio.sleep(5)
    connection = stage.database.connection
    journal = Opened(connection, Rows(connection, None, "", stage.date()), [])
    assert outcomes.since(journal, evening, most=0).counts == NO_WRITES | {"unknown": 1}
    assert [outcome for outcome, _ in outcomes.of_reference(connection, "1", most=2)] == ["unknown"]


@pytest.mark.parametrize("once", [False, True])
def test_order_that_a_kill_cut_off_is_unknown_with_no_proxy_running(on_either, api, once):
    proxy, server = on_either(once=once, **BY_NUMBER), api(hang)
    with ThreadPoolExecutor() as pool:
        pool.submit(order, proxy, server, "4711")
        wait_for(lambda: server.calls and night(proxy)["writes"]["waiting"], 30)
        proxy.stop(signal.SIGKILL)
    if database := load_server(proxy.file).database:
        with psycopg.connect(database) as connection:  # in place of waiting that long
            connection.execute(f"UPDATE outrigger.leases SET until = until - interval '{LEASE} s'")
    wait_for(lambda: night(proxy)["writes"] == NO_WRITES | {"unknown": 1}, 30)
    assert [one["reference"] for one in night(proxy)["need_a_look"]] == ["4711"]


@on_stage(routes=[{"match": "/order", "once": True, **BY_NUMBER}])
async def test_read_on_a_guarded_route_does_not_hide_that_no_write_matches_it(stage):
    status = watch(stage)
    await stage.get("/order")
    for _ in range(3):
        await stage.post("/orders")
    assert gaps(status) == ["route_unmatched"]


def test_no_series_of_the_metrics_stands_twice():
    with Outrigger(hosts={HOST: {"outbox": True, "cache": True, "rate_limit": "100/day", "https": "tunnel"}}) as proxy:
        series = [line.rpartition(" ")[0] for line in proxy.admin("/metrics")[1].splitlines()]
    series = [one for one in series if not one.startswith("#")]
    assert len(series) == len(set(series)) > 10
