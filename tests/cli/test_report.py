"""Each finding is produced with the real proxy, and its advice is put to the test."""

import asyncio
import gzip
import json
import re
import threading
from datetime import UTC, datetime
from itertools import count

import yaml

from proxy.config.load import compile_config
from proxy.config.values import duration
from proxy.observe.findings import advised_yaml, findings_of
from proxy.observe.tally import Tally
from tests.support.limits import Bucket
from tests.support.peers import Client, answer, get, message, post, reset
from tests.support.programs import HOST, Outrigger, wait_for
from tests.support.simulation.peers import TIMED_OUT
from tests.support.simulation.stage import on_stage, policy_of, together


def advice_in(said, title):
    """Returns the advised policy, once `check` has passed it."""
    advice = yaml.safe_load(said.partition("Merge this into your file:")[2])
    assert title in said and Outrigger(**advice).run("check").returncode == 0
    [policy] = advice["hosts"].values()
    return policy


class DatedLog(list):
    """Adds what the log's writer would, by the virtual clock."""

    def __init__(self, stage):
        self._stage = stage

    def append(self, event):
        timestamp = datetime.fromtimestamp(self._stage.date(), UTC).isoformat()
        super().append({"level": "info"} | event | {"timestamp": timestamp})


async def begin_with(stage, **policy):
    stage.log = DatedLog(stage)
    await stage.restart_with(**policy)


async def follow_advice(stage, title, **policy):
    """`policy` is what the file had. The proxy goes on with the advice alone, and an empty log."""
    await asyncio.sleep(10)  # for the calls that their clients have left
    lines = "".join(json.dumps(event, default=str) + "\n" for event in stage.log)
    advice = advice_in(Outrigger(hosts={stage.host: policy}).run("report", "-", input=lines).stdout, title)
    assert not stage.logged("internal_error")
    await begin_with(stage, **advice)
    return advice


@on_stage()
async def test_timeouts_that_cluster(stage):
    policy = {"timeouts": {"attempt": 0.2}, "retry": False}
    await begin_with(stage, **policy)
    stage.script((0.4, 200))
    assert {reply.status for reply in await together(stage.get() for _ in range(8))} == {504}
    await follow_advice(stage, "Timeouts cluster", **policy)
    assert (await stage.get()).status == 200


@on_stage()
async def test_429s_that_come_in_waves(stage):
    async def statuses_of(calls):
        async def work():
            return [(await stage.get()).status for _ in left]

        left = iter(range(calls))
        return {status for some in await together(work() for _ in range(64)) for status in some}

    bucket, policy = Bucket(10, 40), {"rate_limit": {"adaptive": False}}
    await begin_with(stage, **policy)
    stage.script(lambda _: 200 if bucket.admits(stage.now()) else 429)
    await statuses_of(160)
    advice = await follow_advice(stage, "429s come in waves", **policy)
    stage.requests.clear()
    assert await statuses_of(60) == {200}
    assert len(stage.requests) == 60 and 15 <= int(advice["rate_limit"].removesuffix("/s")) <= 40


@on_stage()
async def test_clients_that_give_up_first(stage):
    def impatient(n):
        return stage.post(timeout=1, body=b"%d" % n)

    await begin_with(stage)
    stage.script((1.5, 201))
    assert await together(map(impatient, range(6))) == [TIMED_OUT] * 6
    await follow_advice(stage, "Clients give up")
    assert ([(await impatient(9)).error for _ in range(2)], len(stage.requests)) == (["outcome_unknown"] * 2, 7)


def test_first_attempts_that_keep_failing(start, with_policy, api):
    numbers, before = count(), start()
    server = api(lambda _: 200 if next(numbers) % 2 else 503)
    assert {get(before, server.url).status for _ in range(20)} == {200}
    before.logged("call", 20)
    after = with_policy(**advice_in(before.run("report", before.output).stdout, "First attempts keep failing"))
    assert [get(proxy, api(503, 503, 503, 503, 200).url).status for proxy in (before, after)] == [503, 200]


def test_all_is_well_from_gzip_and_standard_input_among_other_lines(start, api):
    server, proxy = api(), start()
    post(proxy, server.url)
    proxy.logged("call")
    lines = (
        "".join(f"proxy-1  | {line}\n" for line in proxy.output.read_text().splitlines())
        + 'hello\n{"event": "call"}\n[1]\n'
    )
    (packed := proxy.folder / "old").write_bytes(gzip.compress(lines.encode()))
    said = proxy.run("report", packed, "-", input=lines).stdout
    assert "6 skipped" in said and f"{HOST}  2      100%" in said and "All is well" in said
    assert proxy.run("report", "-", input="hello\n").returncode == 2


def test_it_tells_what_the_proxy_did_and_what_that_cost(start, api):
    found, is_queued = answer(200, b'{"no": "7"}'), threading.Event()
    lookup = {"reference": {"query": "no"}, "lookup": {"url": "/{reference}", "found": {"json": "no"}}}
    hosts = {
        "flaky.test": {"upstream": api(503, 200).url},
        "slow.test": {"upstream": api(lambda _: is_queued.wait(60) and 200).url, "rate_limit": {"concurrency": 1}},
        "full.test": {"upstream": api().url, "rate_limit": "1/min"},
        "twice.test": {"upstream": api(reset).url, "idempotency": {"dedupe": "1min"}},
        "lookup.test": {"upstream": api(reset, 404, found).url, **lookup},
        "*.jobs.test": {"upstream": api(429, 429, 201).url, "outbox": {"after": 0}},
    }
    proxy = start(hosts=hosts)
    with Client(proxy.port) as first, Client(proxy.port) as second:
        for client in (first, second):
            client.send(message("GET", "http://slow.test/"))
        wait_for(lambda: proxy.metric("queued"))
        is_queued.set()
        assert (first.reply().status, second.reply().status) == (200, 200)
    for name in ("flaky", "full"):
        get(proxy, f"http://{name}.test/")
    with Client(proxy.port) as client:
        client.send(message("GET", "http://full.test/"))
        wait_for(lambda: proxy.metric("queued"))
    for name in ("twice", "twice", "lookup", "a.jobs"):
        post(proxy, f"http://{name}.test/?no=7")
    proxy.run("journal", "resolve", proxy.logged("journal_entry")[0]["id"], "--saved")
    wait_for(lambda: proxy.logged("outbox_job", 0), 30)
    proxy.logged("journal_entry_resolved", 2)
    proxy.logged("call", 9 + 3 + 2)  # the clients', the job's tries and the lookups
    said = proxy.run("report", proxy.output).stdout
    for line in (
        "only by a retry: 1 (flaky.test 1)",
        "after a wait for a limit, a pause or a lookup: 2",
        "answered and not sent: 1 (twice.test 1)",
        "accepted as jobs: 1 (*.jobs.test 1)",
        "jobs delivered: 1 (*.jobs.test 1)",
        "by a lookup or a resend: 1 (lookup.test 1)",
        "a person closed: 1 (twice.test 1)",
        "left a call that was held: 1 (full.test 1)",
        "tries of jobs: 3",
        "lookups: 2",
    ):
        assert line in said
    assert re.search(r"calls were held: \d", said) and len(re.findall(r"(?:jobs|lookup).test +1 +100%", said)) == 2


def tally_of(events):
    tally = Tally()
    for n, event in enumerate(events):
        usual = {"timestamp": f"2026-01-01T00:00:{n // 10:02}Z", "level": "info", "event": "call", "host": "a.test"}
        tally.add(json.dumps(usual | {"status": 200, "duration_ms": 5} | event).encode())
    return tally.hosts["a.test"]


def findings_in(tally, **policy):
    return findings_of(tally, policy_of(**policy))


def test_no_fewer_attempts_are_advised_than_the_file_has():
    retried = [{"event": "retry", "attempt": 1, "status": 503}, {"attempts": 2}]
    (usual,), (patient,) = (findings_in(tally_of(retried * 10), retry={"attempts": n}) for n in (4, 50))
    assert (usual.settings, patient.settings) == ({"retry": {"attempts": 10}}, {})


def test_a_rate_is_advised_only_for_the_route_that_was_throttled():
    search = [{"route": "/search", "status": status} for status in (200,) * 5 + (429,) * 5]
    (finding,) = findings_in(tally_of((search + [{}] * 10) * 5))
    assert "give that route `rate_limit: 1/" in finding.evidence and advised_yaml({"a.test": [finding]}) == ""


def test_no_timeout_is_advised_that_the_clients_would_not_wait_for():
    cut_off = {"status": 504, "error": "upstream_timeout", "timeout": "attempt", "timeout_ms": 5000}
    left = {"status": 499, "error": "cancelled", "client_left_ms": 10_000}
    advice = advised_yaml({"a.test": findings_in(tally_of([cut_off, left] * 5), timeouts={"attempt": "5s"})})
    timeouts = yaml.safe_load(advice)["hosts"]["a.test"]["timeouts"]
    assert timeouts["attempt"] == timeouts["total"] and 7 < duration(timeouts["total"]) < 9
    assert not compile_config(advice.encode()).blank


def test_dedupe_is_advised_for_the_routes_of_the_writes_that_were_left():
    left = {"status": 499, "error": "cancelled", "client_left_ms": 10_000, "method": "POST"}
    calls = [{"path": f"/v1/orders/{n}/lines"} for n in range(3)] + [{"route": "invoices"}, {"method": "GET"}]
    (finding,) = findings_in(tally_of([left | call for call in calls] + [{"method": "POST", "path": "/login"}]))
    advice = yaml.safe_load(advised_yaml({"a.test": [finding]}))["hosts"]["a.test"]
    assert advice["routes"] == [{"match": "POST /v1/orders/*/lines", "idempotency": {"dedupe": "10min"}}]
    assert "idempotency" not in advice and "`idempotency: {dedupe: 10min}`: invoices." in finding.evidence


def test_clients_are_summed_by_host_within_a_bound():
    tally = Tally()

    def add(name, minute, **more):
        event = {"timestamp": f"2030-01-01T00:0{minute}:09Z", "level": "info", "event": "call", "host": "a.test"}
        event |= {"status": 200, "duration_ms": 9, "attempts": 2, "wait_ms": 5, "client_name": name}
        tally.add(json.dumps(event | more).encode())

    for minute, more in enumerate(({}, {"delivery": True}, {"attempts": 0, "error": "rate_limited"})):
        for _ in range(minute + 1):
            add("shop", minute, **more)
    for n in range(300):
        add(f"job{n}", 5)
    shop = (clients := tally.hosts["a.test"].clients)["shop"]
    assert (shop.calls, shop.attempts, shop.busiest_minute, shop.held_ms, shop.turned_away) == (4, 6, 4, 20, 3)
    assert len(clients) == 101 and sum(one.calls for one in clients.values()) == 304
