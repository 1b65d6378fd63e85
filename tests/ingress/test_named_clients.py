"""Who may come in, and whose turn it is."""

import base64
import json
import ssl
import sys
from asyncio import create_task, sleep

import pytest

from proxy.config.load import ConfigError, compile_config
from tests.support.peers import Client, get
from tests.support.programs import HOST, Outrigger, unused_port
from tests.support.simulation.peers import RESET
from tests.support.simulation.stage import on_stage, together

CLIENTS = {
    "shop": {"password": "pä:ss"},
    "nightly": {"addresses": "10.1.0.0/16"},
    "reports": {"addresses": ["10.1.2.3", "203.0.113.9"], "hosts": "*.other.test"},
}


def login(pair):
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


SHOP = login("shop:pä:ss")


@pytest.mark.parametrize(
    ("headers", "source", "status", "name"),
    [
        (SHOP, "10.1.0.1", 200, "shop"),
        ({}, "10.1.0.1", 200, "nightly"),
        ({}, "10.1.2.3", 403, "reports"),
        ({}, "203.0.113.9", 403, "reports"),
        ({}, "127.0.0.1", 407, None),
        (login("shop:wrong"), "10.1.0.1", 407, None),
        (login("nightly:"), "127.0.0.1", 407, None),
        ({"Proxy-Authorization": "Basic \u00e4!"}, "127.0.0.1", 407, None),
        ({"Proxy-Authorization": SHOP["Proxy-Authorization"].replace("Basic", "Bearer")}, "127.0.0.1", 407, None),
    ],
)
@on_stage()
async def test_client_is_known_by_its_password_or_else_its_narrowest_address(stage, headers, source, status, name):
    stage.name_clients(CLIENTS)
    got = await stage.get(headers=headers, source=source)
    assert (got.status, stage.logged("call")[0].get("client_name"), len(stage.requests)) == (
        status,
        name,
        status == 200,
    )
    assert ("proxy-authenticate" in got.headers) == (status == 407)
    assert not any("proxy-authorization" in seen.headers for seen in stage.requests) and "pä" not in str(stage.log)


@on_stage()
async def test_flood_of_wrong_passwords_fills_neither_the_log_nor_the_metrics(stage):
    stage.name_clients(CLIENTS)
    for n in range(200):
        stage.host = f"host{n}.test"
        await stage.get(headers=login(f"user{n}:x"))
    assert len(stage.log) == 11 and not stage.parts.metrics.clients
    assert [series.errors for series in stage.parts.metrics.series.values()] == [{"unauthorized": 200}]


async def turns_waited(stage, batch, other):
    calls = [create_task(stage.get(f"/{n % 5}/{n}", source=batch)) for n in range(1000)]
    await sleep(1.01)
    before = len(stage.requests)
    await stage.get("/shop", **other)
    for call in calls:
        call.cancel()
    return [seen.path for seen in stage.requests].index("/shop") - before


@on_stage(rate_limit="20/s", routes=[{"match": f"/{n}/*"} for n in range(5)])
async def test_batch_on_any_number_of_routes_costs_another_client_one_turn(stage):
    stage.name_clients(CLIENTS)
    assert await turns_waited(stage, "10.1.0.1", {"headers": SHOP}) == 1


@pytest.mark.parametrize(("route", "first"), [({}, "/shop"), ({"priority": "low"}, "/nightly")])
@on_stage()
async def test_routes_priority_comes_before_its_clients(stage, route, first):
    await stage.restart_with(rate_limit="1/s", routes=[{"match": "/shop"} | route])
    stage.name_clients(CLIENTS | {"shop": CLIENTS["shop"] | {"priority": "high"}})
    await stage.get(source="10.1.0.1")
    await together([stage.get("/nightly", source="10.1.0.1"), stage.get("/shop", headers=SHOP)])
    assert stage.requests[1].path == first


@on_stage(idempotency={"dedupe": "1h"})
async def test_twins_follow_the_name_and_not_the_address(stage):
    stage.name_clients(CLIENTS)
    stage.script(RESET, 201)
    calls = [{"source": "10.1.0.1"}, {"source": "10.1.0.2"}, {"source": "10.1.0.1", "headers": SHOP}]
    assert [(await stage.post(**one)).status for one in calls] == [502, 502, 201]


@on_stage()
async def test_learned_timeout_follows_the_name(stage):
    stage.name_clients(CLIENTS)
    stage.script((10, 200))
    await stage.get(timeout=2, source="10.1.0.1")
    await sleep(1)
    assert [event["client"] for event in stage.logged("client_timeout_learned")] == ["nightly"]


@on_stage(outbox={"after": 0})
async def test_job_keeps_its_clients_name(stage):
    stage.name_clients(CLIENTS)
    await stage.post(headers=SHOP)
    await sleep(1)
    assert [event["client_name"] for event in stage.logged("call")] == ["shop"] * 2


def test_password_of_a_connect_holds_inside_until_a_reload_takes_it_away(start, api):
    hosts = {"api.test": {"upstream": api().url}}
    proxy = start(clients=CLIENTS, hosts=hosts)
    connect = f"CONNECT api.test:443 HTTP/1.1\r\nProxy-Authorization: {SHOP['Proxy-Authorization']}\r\n\r\n".encode()
    with Client(proxy.port) as stranger, Client(proxy.port) as client:
        assert stranger.send(b"CONNECT api.test:443 HTTP/1.1\r\n\r\n").head().status == 407
        assert client.send(connect).head().status == 200
        client.secure(ssl.create_default_context(cafile=proxy.state / "public/ca.pem"), "api.test")
        assert client.call("GET", "https://api.test/", absolute=False).status == 200
        proxy.configure(clients={"shop": {"password": "new"}}, hosts=hosts)
        proxy.logged("config_loaded", 2)
        assert client.call("GET", "https://api.test/", absolute=False).status == 407


def test_password_does_not_carry_over_to_the_next_call_on_its_connection(start, api):
    with Client(start(clients=CLIENTS).port) as client:
        assert [client.call("GET", api().url, headers).status for headers in (SHOP, {})] == [200, 407]


def test_reverse_listener_knows_its_clients_by_address(start, api):
    port = unused_port()
    start(server={"reverse": {"listen": port, "upstream": api().url}}, clients={"old": {"addresses": "127.0.0.2"}})
    for source, status in (("127.0.0.2", 200), (HOST, 407)):
        with Client(port, source) as client:
            assert client.call("GET", "http://sidecar/", absolute=False).status == status


@pytest.mark.parametrize(("words", "name"), [([], "exec"), (["--client", "nightly"], "nightly")])
def test_program_under_exec_is_logged_in(api, words, name):
    proxy, program = Outrigger(clients=CLIENTS), f"import urllib.request as u; u.urlopen('{api().url}')"
    done = proxy.run("exec", *words, "--log", proxy.folder / "log", "--", sys.executable, "-c", program)
    events = map(json.loads, (proxy.folder / "log").read_text().splitlines())
    assert (done.returncode, [event["client_name"] for event in events if event["event"] == "call"]) == (0, [name])
    proxy.__exit__()


def test_exec_passes_its_inherited_password_on_to_a_shared_proxy(start, api):
    shared = start(clients={"shop": {"password": "a@b"}})
    private = Outrigger(env={"http_proxy": f"http://shop:a%40b@{HOST}:{shared.port}"})
    private.run("exec", "--", sys.executable, "-c", f"import urllib.request as u; u.urlopen('{api().url}')")
    assert shared.metric("client_requests_total", client="shop") == 1 and get(shared, api().url).status == 407
    private.__exit__()


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("clients:", "names no client"),
        ("clients: {a: {hosts: b.test}}", "needs a `password` or `addresses`"),
        ("clients: {a: {password: ''}}", "write the secret itself"),
        ("clients: {a: hunter2}", "needs a block"),
        ("clients: {'a b': {password: x}}", "write a name"),
        ("clients: {a: {addresses: 10.0.0.1}, b: {addresses: 10.0.0.1}}", "is a's too"),
        ("clients: {a: {pasword: hunter2}}", "did you mean `password`"),
    ],
)
def test_client_that_cannot_work_says_why(text, advice):
    with pytest.raises(ConfigError) as refused:
        compile_config(text.encode())
    assert advice in str(refused.value) and "hunter2" not in str(refused.value)
