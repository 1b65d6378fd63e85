"""A named client's own limit at a host, which leaves the rest of the host's to the others."""

import json
from asyncio import create_task, sleep

import pytest

from proxy.config.load import ConfigError, compile_config
from proxy.config.warnings import doubtful_settings
from tests.support.limits import most_in
from tests.support.peers import Client
from tests.support.programs import HOST, Redis, wait_for
from tests.support.simulation.stage import on_stage, together

BATCH, SHOP = "127.0.0.2", "127.0.0.3"


def clients(limit, host="api.test"):
    return {"batch": {"addresses": BATCH, "rate_limit": {host: limit}}, "shop": {"addresses": SHOP}}


def times_of(stage, path):
    return [seen.at for seen in stage.requests if seen.path.startswith(path)]


@on_stage(rate_limit="10/h", clients=clients("3/h"))
async def test_refused_calls_take_nothing_from_the_host_and_say_whose_limit_it_is(stage):
    batch = await together(stage.get(source=BATCH) for _ in range(50))
    shop = await together(stage.get(source=SHOP) for _ in range(50))
    assert [[got.status for got in replies].count(200) for replies in (batch, shop)] == [3, 7]
    assert b"the client batch's own `rate_limit` (3/hour)" in batch[-1].body and b"client" not in shop[-1].body


@on_stage(rate_limit={"rate": "10/s", "concurrency": 2}, clients=clients("2/s"))
async def test_held_calls_hold_no_other_client(stage):
    batch = [create_task(stage.get("/batch", source=BATCH)) for _ in range(40)]
    await sleep(0.2)
    assert max([(await stage.timed(stage.get("/shop", source=SHOP)))[1] for _ in range(50)]) <= 0.2
    assert {got.status for got in await together(batch)} == {200} and most_in(times_of(stage, "/batch"), 1) == 2


@on_stage(clients=clients({"concurrency": 1}))
async def test_it_can_cap_the_calls_under_way(stage):
    stage.script((1, 200))
    calls = [stage.timed(stage.get(source=source)) for source in (BATCH, BATCH, SHOP, SHOP)]
    assert [seconds for _, seconds in await together(calls)] == [1, 2, 1, 1]


@pytest.mark.parametrize(
    ("host", "statuses"),
    [("*.test", [200, 429, 200]), ("api.test:80", [200, 429, 200]), ("api.test:443", [200, 200, 200])],
)
@on_stage()
async def test_its_host_is_written_as_under_hosts(stage, host, statuses):
    stage.name_clients(clients("1/h", host))
    got = [(await stage.get(source=BATCH)).status for _ in range(2)]
    stage.host = "other.test"
    assert [*got, (await stage.get(source=BATCH)).status] == statuses


@on_stage(clients=clients("2/h"))
async def test_count_outlives_a_reload(stage):
    await together(stage.get(source=BATCH) for _ in range(2))
    stage.name_clients(clients("3/h"))
    assert [(await stage.get(source=BATCH)).status for _ in range(2)] == [200, 429]


@on_stage(outbox={"after": 0}, clients=clients("6/min"))
async def test_jobs_count_for_their_client_in_order_and_hold_up_no_other_clients(stage):
    for number in range(10):
        await stage.post(f"/batch/{number}", source=BATCH)
    await sleep(1)
    await stage.post("/shop", source=SHOP)
    await sleep(1)
    assert [seen.path for seen in stage.requests] == ["/batch/0", "/shop"]
    await stage.post("/batch/10", source=BATCH)
    await sleep(120)
    assert [seen.path for seen in stage.requests[2:]] == [f"/batch/{number}" for number in range(1, 11)]
    assert most_in(times_of(stage, "/batch"), 60) == 6


def statuses(proxy, source, count):
    with Client(proxy.port, source) as client:
        return [client.call("GET", "http://api.test/").status for _ in range(count)]


@pytest.fixture(params=["folder", pytest.param("redis", marks=pytest.mark.needs("redis-server"))])
def two_instances(request, start, keep, api, tmp_path):
    server = {"redis": keep(Redis()).url} if request.param == "redis" else {"state_dir": str(tmp_path)}

    def make(of_client, **policy):
        hosts = {"api.test": {"upstream": api().url, **policy}}
        return [start(server=server, clients=clients(of_client), hosts=hosts) for _ in range(2)]

    return make


@pytest.mark.parametrize(("limit", "share"), [("3/h", 3), ("1/min", 1)])
def test_batch_on_two_instances_cannot_spend_the_shops_share(two_instances, limit, share):
    first, second = two_instances(limit, rate_limit="8/h", timeouts={"wait": "2s"})
    assert (statuses(first, BATCH, 5) + statuses(second, BATCH, 5)).count(200) == share
    assert (statuses(first, SHOP, 4) + statuses(second, SHOP, 5)).count(200) == 8 - share
    refused = [event for event in second.logged("call", 10) if event["client_name"] == "batch"]
    assert all("batch's own" in event["held_by"] for event in refused)


def test_call_that_waits_for_what_another_instance_spent_holds_no_other_client(two_instances):
    first, second = two_instances("1/min", rate_limit={"rate": "100/s", "concurrency": 1})
    assert statuses(first, BATCH, 1) == [200]
    with Client(second.port, BATCH).send(b"GET http://api.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n"):
        wait_for(lambda: second.metric("queued"))
        assert statuses(second, SHOP, 3) == [200] * 3 and second.metric("queued") == 1


def test_call_that_the_host_refuses_costs_its_client_nothing(two_instances):
    first, second = two_instances("5/h", rate_limit="1/h")
    assert statuses(first, BATCH, 1) + statuses(second, BATCH, 2) == [200, 429, 429]
    wait_for(lambda: [row["used"] for row in json.loads(first.run("quotas", "--json").stdout)] == [1, 1])


def test_commands_say_whose_limit_it_is_and_it_outlives_a_restart(start, api):
    proxy = start(clients=clients("2/h"), hosts={"api.test": {"upstream": api().url}})
    assert statuses(proxy, BATCH, 2) == [200, 200] and proxy.stop() == 0
    assert statuses(proxy.start(), BATCH, 1) == [429]
    assert "client batch 2/hour (2 of 2 calls used)" in proxy.run("status").stdout
    assert "clients.batch.rate_limit.rate" in proxy.run("explain", "https://api.test/").stdout
    [row] = json.loads(proxy.run("quotas", "--json").stdout)
    assert (row["host"], row["client"], row["used"], row["limit"]) == ("api.test", "batch", 2, "2 calls")
    proxy.run("quotas", "reset", "api.test")
    wait_for(lambda: statuses(proxy, BATCH, 1) == [200])


def file_with(limit):
    return f"clients: {{a: {{addresses: {HOST}, rate_limit: {limit}}}}}".encode()


@pytest.mark.parametrize(
    ("limit", "advice"),
    [
        ("10/s", "write each host with its limit"),
        ("{rate: 10/s}", "write each host once"),
        ("{a.test: 1/s, A.test: 2/s}", "write each host once"),
        ("{a.test/v1: 1/s}", "a host has no path"),
        ("{a.test: fast}", "100/min"),
        ("{a.test: }", "needs a `rate`"),
        ("{a.test: {burst: 5}}", "needs a `rate`"),
        ("{a.test: [1/s, 2/s]}", "two rates for one period"),
        ("{a.test: {rate: 1/s, per: X-Key}}", "the keys here are: rate, burst, concurrency"),
    ],
)
def test_limit_that_cannot_work_says_why(limit, advice):
    with pytest.raises(ConfigError, match=advice):
        compile_config(file_with(limit))


def test_check_warns_of_a_limit_that_https_would_tunnel_past():
    [warning] = doubtful_settings(compile_config(file_with("{a.test: 1/s, b.test: 1/s}") + b"\nhosts: {a.test: }"))
    assert warning.place.key.endswith("b.test") and "tunnelled" in warning.message
