"""Stored counts: what is given back to them, what the status shows of them, and `outrigger quotas`."""

import json
import time

import pytest
import redis

from tests.support.peers import answer, get
from tests.support.programs import HOST, Outrigger, Redis, wait_for

NOT_MODIFIED = answer(304, b"")
TOKENS = {"cost": {"estimate": 500, "actual": {"header": "X-Used"}}}


@pytest.fixture(params=["folder", pytest.param("redis", marks=pytest.mark.needs("redis-server"))])
def sharing(request, start, keep, api, tmp_path):
    """Starts proxies that share their quotas, with these hosts and an API that gives these answers."""
    store = {"redis": keep(Redis()).url} if request.param == "redis" else {"state_dir": str(tmp_path)}

    def run(count, hosts, *answers):
        upstream = {"upstream": api(*answers).url}
        hosts = {name: policy | upstream for name, policy in hosts.items()}
        return [start(server=store | {"unlisted": "deny"}, hosts=hosts) for _ in range(count)]

    return run


def listed(proxy):
    return json.loads(proxy.run("quotas", "--json").stdout)


def used(proxy):
    return {row["host"]: row["used"] for row in listed(proxy)}


def shown(proxy):
    status = proxy.status()
    return [limit["used"] for host in status["hosts"] + status["uncalled_hosts"] for limit in host["limits"]]


def test_turn_that_is_given_back_stays_so_at_every_instance(sharing):
    free = {"a.test": {"rate_limit": "3/hour", "cost": {"free": {"status": 304}}}}
    slow = [lambda _: time.sleep(0.7), NOT_MODIFIED]  # so that the other instance sees it counted
    one, two = sharing(2, free, 200, slow, *[NOT_MODIFIED] * 5, 200)
    statuses = [get(proxy, "http://a.test/").status for proxy in [one, two, two, two, one, one, one]]
    assert statuses == [200] + [304] * 6
    time.sleep(0.7)  # in which an instance could undo it
    wait_for(lambda: used(one) == {"a.test": 1}, 30)
    assert [get(proxy, "http://a.test/").status for proxy in (one, two, one, two)] == [200, 200, 429, 429]


@pytest.mark.parametrize("per", [{}, {"per": "X-Key"}], ids=["one", "per"])
def test_status_shows_the_stored_count_after_a_restart(sharing, per):
    hosts = {"a.test": {"rate_limit": {"rate": "100000 tokens/month"} | per} | TOKENS}
    (proxy,) = sharing(1, hosts, answer(headers={"X-Used": 90_000}), answer(headers={"X-Used": 1}))
    get(proxy, "http://a.test/", {"X-Key": "a"})
    proxy.stop()
    proxy.start()
    wait_for(lambda: shown(proxy)[0].startswith("90,000 of 100,000 tokens"), 30)
    get(proxy, "http://a.test/", {"X-Key": "a"})
    wait_for(lambda: shown(proxy)[0].startswith("90,001 of 100,000 tokens"), 30)


def test_reset_reaches_running_proxies_and_spares_other_hosts(sharing):
    proxies = sharing(2, {"a.test": {"rate_limit": "2/day"}, "b.test": {"rate_limit": "2/day"}})
    for host in ("a.test", "b.test"):
        assert [get(proxy, f"http://{host}/").status for proxy in proxies[:1] * 2 + proxies] == [200, 200, 429, 429]
    assert "a.test" in proxies[0].run("quotas", "reset", "A.test").stdout
    wait_for(lambda: all("0 of 2 calls used" in shown(proxy) for proxy in proxies), 30)
    time.sleep(1.2)  # in which an instance could refill Redis
    assert used(proxies[0]) == {"b.test": 2}
    assert sorted(shown(proxies[0])) == ["0 of 2 calls used", "2 of 2 calls used"]
    assert [get(proxy, "http://a.test/").status for proxy in proxies * 2] == [200, 200, 429, 429]
    assert [get(proxy, "http://b.test/").status for proxy in proxies] == [429, 429]


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("a.test", {"x.b.test": 1, "c.test:81": 1}),
        ("pool", {"a.test": 1, "x.b.test": 1, "c.test:81": 1}),
        ("*.b.test", {"name=pool": 1, "a.test": 1, "c.test:81": 1}),
        ("https://c.test", {"name=pool": 1, "a.test": 1, "x.b.test": 1}),
        ("c.test:82", {"name=pool": 1, "a.test": 1, "x.b.test": 1, "c.test:81": 1}),
    ],
)
def test_reset_finds_routes_names_wildcards_and_ports(start, api, given, left):
    daily = {"rate_limit": ["100/s", "5/day"]}
    hosts = {"a.test": {"rate_limit": {"rate": "9/week", "name": "pool"}, "routes": [{"match": "GET /search"} | daily]}}
    hosts |= {"*.b.test": daily, "c.test:81": daily}
    proxy = start(hosts={name: policy | {"upstream": api().url} for name, policy in hosts.items()})
    for url in ("a.test/search", "x.b.test/", "c.test:81/"):
        assert get(proxy, f"http://{url}").status == 200
    assert proxy.run("quotas", "reset", given).returncode == 0
    assert used(proxy) == left


def test_list_names_each_limit_and_no_secret(start, api):
    route = {"match": "/chat", "name": "chat", "rate_limit": {"rate": "9000 tokens/month", "per": "X-Key"}} | TOKENS
    proxy = start(hosts={"a.test": {"upstream": api().url + "/hunter2", "rate_limit": "7/day", "routes": [route]}})
    get(proxy, "http://a.test/chat", {"X-Key": "hunter2"})
    rows = [(row["route"], row["used"], row["limit"], row["period"]) for row in listed(proxy)]
    assert rows == [(None, 1, "7 calls", "1d"), ("chat", 500, "9000 tokens", "31d")]
    table = proxy.run("quotas").stdout
    assert "9000 tokens" in table and "hunter2" not in table


def test_list_says_when_nothing_is_stored():
    assert "No count is stored" in Outrigger().run("quotas").stdout


def test_reset_needs_a_host():
    done = Outrigger().run("quotas", "reset")
    assert done.returncode == 2 and "name one host" in done.stderr


def test_redis_that_is_down_is_an_error():
    done = Outrigger(server={"redis": Redis().url}).run("quotas")
    assert (done.returncode, done.stdout) == (2, "") and "cannot use Redis" in done.stderr


@pytest.mark.needs("redis-server")
def test_redis_that_refuses_a_listing_still_limits(start, keep, api):
    store = keep(Redis())
    with redis.Redis(HOST, store.port) as client:
        client.execute_command("ACL", "SETUSER", "default", "-scan")
    proxy = start(server={"redis": store.url}, hosts={HOST: {"rate_limit": "1/day"}})
    assert [get(proxy, api().url).status for _ in range(2)] == [200, 429]
    assert "redis_down" not in proxy.output.read_text()
    assert "cannot use Redis" in proxy.run("quotas").stderr
