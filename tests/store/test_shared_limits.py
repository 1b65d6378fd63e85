"""Limits that outlive a process, or hold across several."""

import asyncio
import json
import signal
import time
from types import SimpleNamespace

import pytest
import redis

from proxy.store.ledger import Reservation
from tests.support.limits import most_in
from tests.support.peers import Client, answer, at_once, get, hang, message, post, sleep
from tests.support.programs import HOST, Redis, wait_for
from tests.support.simulation.stage import on_stage

PATIENCE = 30


def most_within(calls, seconds):
    assert calls
    return most_in(sorted(seen.at for seen in calls), seconds)


def test_quota_outlives_a_kill_and_is_shared_through_the_folder(start, api):
    server, hosts = api(), {HOST: {"rate_limit": {"rate": "3/day", "per": "X-Api-Key"}}}
    first, key = start(hosts=hosts), {"X-Api-Key": "hunter2"}
    second = start(hosts=hosts, server={"state_dir": str(first.state)})
    assert get(first, server.url, key).status == get(second, server.url, key).status == 200
    first.stop(signal.SIGKILL)
    assert [get(proxy, server.url, key).status for proxy in (first.start(), second, first)] == [200, 429, 429]
    assert not any(b"hunter2" in path.read_bytes() for path in first.state.glob("quotas*"))


@pytest.fixture
def store(keep):
    return keep(Redis())


@pytest.fixture
def admin(keep, store):
    return keep(redis.Redis(HOST, store.port))


@pytest.fixture
def instances(start, store, admin):
    """Starts proxies, and waits until each has renewed its membership since the last joined, and so has heard of it."""
    started = []

    def memberships():
        return json.loads(admin.get("outrigger:1:members") or "{}").values()

    def make(count, **policy):
        started.extend(start(server={"redis": store.url}, hosts={HOST: policy}) for _ in range(count))
        latest = max(wait_for(lambda: len(ends := memberships()) == len(started) and ends, PATIENCE))
        wait_for(lambda: min(memberships()) >= latest, PATIENCE)
        return started[-count:]

    return make


def await_pause(proxy, url, headers=()):
    """The API throttles only its first call, so the pause comes from another instance."""
    wait_for(lambda: post(proxy, url, headers).code_word == "paused", PATIENCE)


@pytest.mark.needs("redis-server")
def test_rate_holds_across_instances_whatever_happens_to_redis(instances, store, api):
    """A busy machine makes calls late, which bunches them up, but never early. So they count from each stage's start.

    `test_redis_limiter` holds the reserved moments to every window, and `make bench` the arrivals.
    """
    server, proxies = api(), instances(3, rate_limit="30/s")

    def assert_at_most(per_second, *, is_up):
        server.calls.clear()
        began = time.monotonic()
        assert set(at_once(per_second + 9, lambda n: get(proxies[n % 3], server.url).status)) == {200}
        assert sum(call.at < began + 1 for call in server.calls) <= per_second
        wait_for(lambda: all(proxy.metric("redis_up") == is_up for proxy in proxies), PATIENCE)

    assert_at_most(30, is_up=True)
    store.process.send_signal(signal.SIGSTOP)
    assert_at_most(33, is_up=False)
    store.process.send_signal(signal.SIGCONT)
    assert_at_most(33, is_up=True)
    store.stop(signal.SIGKILL)
    assert_at_most(33, is_up=False)
    store.start()
    assert_at_most(33, is_up=True)


@pytest.mark.needs("redis-server")
def test_restarted_redis_forgets_no_quota(instances, store, admin, api):
    server, (one, two) = api(), instances(2, rate_limit="3/day")
    assert [get(proxy, server.url).status for proxy in (one, two, one)] == [200] * 3
    store.stop(signal.SIGKILL)
    store.start()

    def stored_counts():
        return [json.loads(admin.get(key))[2] for key in admin.scan_iter("outrigger:1:rate:*")]

    wait_for(lambda: stored_counts() == [3], PATIENCE)
    assert [get(proxy, server.url).status for proxy in (two, one)] == [429, 429]


@pytest.mark.needs("redis-server")
def test_slots_are_shared_and_those_of_a_killed_instance_come_back(instances, api):
    server, stuck, proxies = api([sleep(0.15), 200]), api(hang), instances(2, rate_limit={"concurrency": 2})
    assert {reply.status for reply in at_once(12, lambda n: get(proxies[n % 2], server.url))} == {200}
    assert most_within(server.calls, 0.14) == 2
    with Client(proxies[0].port) as one, Client(proxies[0].port) as two:
        asked_at = time.monotonic()
        for client in (one, two):
            client.send(message("GET", stuck.url))
        wait_for(lambda: len(stuck.calls) == 2, PATIENCE)
        proxies[0].stop(signal.SIGKILL)
    assert get(proxies[1], server.url).status == 200 and server.calls[-1].at - asked_at > 4


@pytest.mark.needs("redis-server")
def test_pause_reaches_other_instances_and_late_ones_without_the_credential(instances, admin, api):
    server, key = api(answer(429, headers={"Retry-After": 600}), 200), {"Authorization": "Bearer hunter2"}
    one, two = instances(2)
    post(one, server.url, key)
    await_pause(two, server.url, key)
    (late,) = instances(1)
    await_pause(late, server.url, key)
    # A key can expire between the scan and its dump.
    assert b"hunter2" not in b"".join(name + (admin.dump(name) or b"") for name in admin.scan_iter())
    for proxy in (one, late):  # or their heartbeats would add up to as much on a slow machine
        proxy.stop(signal.SIGKILL)
    before = admin.info("stats")["total_commands_processed"]
    with Client(two.port) as client:
        assert {client.call("GET", server.url).status for _ in range(200)} == {200}
    assert admin.info("stats")["total_commands_processed"] - before < 200  # only its own heartbeats


@pytest.mark.parametrize("name", [{}, {"name": "shared"}], ids=["of-a-host", "named"])
def test_staging_spends_nothing_of_the_live_quota(start, api, name):
    live, staging, policy = api(), api(), {"rate_limit": {"rate": "1/day", **name}}
    for_staging = start(hosts={HOST: policy | {"upstream": staging.url}})
    assert [get(for_staging, live.url).status for _ in range(2)] == [200, 429]
    proxy = start(hosts={HOST: policy}, server={"state_dir": str(for_staging.state)})
    assert [get(proxy, live.url).status for _ in range(2)] == [200, 429]


@pytest.mark.needs("redis-server")
def test_sighup_ends_a_pause_at_every_instance(instances, api):
    server, (one, two) = api(answer(429, headers={"Retry-After": 600}), 200), instances(2)
    post(one, server.url)
    await_pause(two, server.url)
    one.process.send_signal(signal.SIGHUP)
    wait_for(lambda: post(two, server.url).status == 200, PATIENCE)
    assert post(one, server.url).status == 200


@on_stage(rate_limit="100/s", timeouts={"total": "200ms"})
async def test_no_write_leaves_after_its_total_however_slow_redis_is(stage):
    async def grant_late(meters, horizon):
        await asyncio.sleep(0.5)
        return Reservation(True, 0)

    stage.parts.reservations._shared = SimpleNamespace(reserve=grant_late)
    assert (await stage.post()).error == "rate_limited"
    await asyncio.sleep(5)
    assert stage.requests == []
