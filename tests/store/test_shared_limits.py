"""Limits that outlive a process, or hold across several."""

import signal
import time

import pytest
import redis

from tests.support.limits import most_in
from tests.support.peers import Client, answer, at_once, get, hang, message, post, sleep, stamp_arrival
from tests.support.programs import HOST, Redis, wait_for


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
def instances(start, store):
    def make(count, **policy):
        proxies = [start(server={"redis": store.url}, hosts={HOST: policy}) for _ in range(count)]
        time.sleep(0.6)  # until all have heard of the last
        return proxies

    return make


@pytest.mark.needs("redis-server")
@pytest.mark.parametrize("trouble", ["none", "dead", "frozen", "restarted"])
def test_rate_holds_across_instances_whatever_happens_to_redis(instances, store, api, trouble):
    server, proxies = api([stamp_arrival, 200]), instances(3, rate_limit="30/s")

    def work(n):
        if n == 70 and trouble != "none":
            store.process.send_signal(signal.SIGSTOP if trouble == "frozen" else signal.SIGKILL)
        if n == 100 and trouble == "frozen":
            store.process.send_signal(signal.SIGCONT)
        if n == 80 and trouble == "restarted":
            store.process.wait()
            store.start()
        return get(proxies[n % 3], server.url).status

    assert set(at_once(150, work)) == {200}
    # A proxy can send late on a busy machine, hence the shorter window. `make bench` checks the full one.
    assert most_within(server.calls, 0.9) <= (30 if trouble == "none" else 33)
    wait_for(lambda: proxies[0].metric("redis_up") == (trouble != "dead"))


@pytest.mark.needs("redis-server")
def test_restarted_redis_forgets_no_quota(instances, store, api):
    server, (one, two) = api(), instances(2, rate_limit="3/day")
    assert [get(proxy, server.url).status for proxy in (one, two, one)] == [200] * 3
    store.stop(signal.SIGKILL)
    store.start()
    time.sleep(1.5)
    assert [get(proxy, server.url).status for proxy in (two, one)] == [429, 429]


@pytest.mark.needs("redis-server")
def test_slots_are_shared_and_those_of_a_killed_instance_come_back(instances, api):
    server, stuck, proxies = api([sleep(0.15), 200]), api(hang), instances(2, rate_limit={"concurrency": 2})
    assert {reply.status for reply in at_once(12, lambda n: get(proxies[n % 2], server.url))} == {200}
    assert most_within(server.calls, 0.14) == 2
    with Client(proxies[0].port) as one, Client(proxies[0].port) as two:
        for client in (one, two):
            client.send(message("GET", stuck.url))
        wait_for(lambda: len(stuck.calls) == 2)
        proxies[0].stop(signal.SIGKILL)
    assert get(proxies[1], server.url).status == 200 and server.calls[-1].at - stuck.calls[0].at > 4


@pytest.mark.needs("redis-server")
def test_pause_reaches_other_instances_and_late_ones_without_the_credential(instances, store, api):
    server, key = api(answer(429, headers={"Retry-After": 60}), 200), {"Authorization": "Bearer hunter2"}
    one, two = instances(2)
    post(one, server.url, key)
    (late,) = instances(1)
    assert [post(proxy, server.url, key).code_word for proxy in (two, late)] == ["paused"] * 2
    with redis.Redis(HOST, store.port) as client:
        # A key can expire between the scan and its dump.
        assert b"hunter2" not in b"".join(name + (client.dump(name) or b"") for name in client.scan_iter())
        before = client.info("stats")["total_commands_processed"]
        assert {get(two, server.url).status for _ in range(200)} == {200}
        assert client.info("stats")["total_commands_processed"] - before < 200  # only the instances' heartbeats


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
    time.sleep(0.2)
    assert post(two, server.url).code_word == "paused"
    one.process.send_signal(signal.SIGHUP)
    wait_for(lambda: post(two, server.url).status == 200)
    assert post(one, server.url).status == 200


@pytest.mark.needs("redis-server")
def test_no_write_leaves_after_its_total_however_slow_redis_is(instances, store, api):
    server, (proxy,) = api(), instances(1, rate_limit="100/s", timeouts={"total": "200ms"})
    store.process.send_signal(signal.SIGSTOP)
    assert post(proxy, server.url).code_word == "rate_limited"
    time.sleep(0.8)
    assert server.calls == []
