"""A PostgreSQL that is far away, cut off, short of its standby, or replaced by it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from proxy.store.liveness import LEASE
from tests.support.peers import at_once, post
from tests.support.postgres import Postgres
from tests.support.programs import HOST, unused_port, wait_for
from tests.support.relay import Relay

OUTBOX = {"outbox": {"after": 0}, "reference": {"json": "no"}}
ONCE = {"once": True, "reference": {"json": "no"}}
PATIENCE = 30


@pytest.fixture
def instance(start, keep):
    """Starts a proxy that has a `link` of its own to this server."""

    def run(server, database="postgres", policy=OUTBOX):
        link = keep(Relay(server.port))
        url = server.url(database.rpartition("/")[2], port=link.port)
        proxy = start(server={"database": url, "outbox_key": "the same for all"}, hosts={HOST: policy})
        proxy.link = link
        return proxy

    return run


def order(proxy, port, no):
    return post(proxy, f"http://{HOST}:{port}/orders", body=json.dumps({"no": no}).encode())


def test_instance_that_is_cut_off_within_a_statement_keeps_no_other_from_accepting_and_delivering(
    instance, postgres, database, api
):
    cut_off, other, erp = instance(postgres, database), instance(postgres, database), api(201)
    cut_off.link.fall_silent_within(b"INSERT INTO writes")
    assert order(cut_off, erp.port, "a").code_word == "outcome_unknown"
    assert order(other, erp.port, "b").status == 202
    wait_for(lambda: erp.calls, PATIENCE)
    assert [call.body for call in erp.calls] == [b'{"no": "b"}']


class Cut(NamedTuple):
    statement: bytes
    is_on_a_new_connection: bool
    round_trip: float = 0


CUTS = [
    Cut(b"INSERT INTO leases", False),
    Cut(b"INSERT INTO writes", False),
    Cut(b"SELECT key_id FROM version", True),
    Cut(b"UPDATE leases", True, 0.45),  # it takes so long to connect that its job has been given up by then
]


def test_instance_that_was_cut_off_within_a_statement_recovers_once_it_can_connect(instance, postgres):
    """Side by side, each on a database of its own, since each waits out several timeouts."""

    def cut_off_and_recover(proxy, database, cut):
        if cut.is_on_a_new_connection:
            proxy.link.cut()
            wait_for(lambda: not proxy.status()["database_up"], PATIENCE)
        proxy.link.fall_silent_within(cut.statement)
        proxy.link.round_trip = cut.round_trip
        proxy.link.target = postgres.port
        order(proxy, port, "a")
        wait_for(lambda: proxy.link.is_silent and not proxy.status()["database_up"], PATIENCE)
        proxy.link.round_trip = 0
        proxy.link.is_silent = False
        wait_for(lambda: proxy.status()["database_up"], PATIENCE)
        wait_for(lambda: postgres.ask("SELECT max(until) > now() FROM outrigger.leases", database), PATIENCE)
        assert order(proxy, port, "b").status == 202

    port = unused_port()
    databases = {cut: postgres.new_database().rpartition("/")[2] for cut in CUTS}
    proxies = {cut: instance(postgres, databases[cut]) for cut in CUTS}
    with ThreadPoolExecutor(len(CUTS)) as threads:
        runs = {cut: threads.submit(cut_off_and_recover, proxies[cut], databases[cut], cut) for cut in CUTS}
    for cut, run in runs.items():
        if error := run.exception():
            raise AssertionError(cut) from error


def test_connections_do_not_pile_up_while_a_synchronous_standby_is_away(instance, postgres, keep, api):
    server, erp = keep(Postgres()), api(201)
    proxies = [instance(server) for _ in range(3)]

    def await_standby(name):
        server.ask(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        server.ask("SELECT pg_reload_conf()")
        wait_for(lambda: server.ask("SHOW synchronous_standby_names") == name, PATIENCE)
        server.ask("CHECKPOINT")  # it is the checkpointer that puts the setting into force

    await_standby("away")
    told = {}
    until = time.monotonic() + 3 * LEASE
    while time.monotonic() < until:
        numbers = [f"{len(told) + n}" for n in range(3)]
        told |= zip(numbers, at_once(3, lambda n: order(proxies[n], erp.port, numbers[n]).code_word))  # noqa: B023, B905
        time.sleep(0.5)
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'outrigger'"
    wait_for(lambda: server.ask(count) <= 3 * 2 + 1, 10)  # one that was given up takes a moment to end
    sent_directly = sorted(no for no, code in told.items() if code is None)  # since they were surely not stored
    assert set(told.values()) <= {"outcome_unknown", "outbox_failed", None}
    assert sorted(json.loads(call.body)["no"] for call in erp.calls) == sent_directly

    await_standby("")
    wait_for(lambda: order(proxies[0], erp.port, "last").status in (201, 202) and erp.calls, PATIENCE)
    wait_for(lambda: b"last" in erp.calls[-1].body, PATIENCE)
    assert {told[json.loads(call.body)["no"]] for call in erp.calls[len(sent_directly) : -1]} <= {"outcome_unknown"}


@pytest.mark.parametrize("policy, status", [(OUTBOX, 202), (ONCE, 201)], ids=["jobs", "once"])
def test_database_that_is_20_ms_away_refuses_no_write_of_a_burst(instance, postgres, database, api, policy, status):
    proxy, erp = instance(postgres, database, policy), api(201)
    proxy.link.round_trip = 0.02
    told = at_once(50, lambda thread: [order(proxy, erp.port, f"{thread}-{n}").status for n in range(2)])
    assert told == [[status] * 2] * 50


def test_promotion_gives_each_instance_the_time_to_renew_its_lease(instance, postgres, keep, api):
    primary, may_answer = keep(Postgres()), threading.Event()
    standby = keep(Postgres(standby_of=primary))
    sending, other, erp = instance(primary), instance(primary), api(lambda _: may_answer.wait(90) and 201)
    assert order(sending, erp.port, "a").status == 202 and wait_for(lambda: erp.calls)
    wait_for(lambda: primary.ask("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"), PATIENCE)
    primary.stop()  # cleanly, so the standby has everything
    time.sleep(LEASE + 1)
    standby.ask("SELECT pg_promote()")

    state_of_the_job = "SELECT state FROM outrigger.writes WHERE queue > ''"  # refused resends have rows too
    other.link.target = standby.port
    wait_for(lambda: order(other, erp.port, "a").status == 202, PATIENCE)
    sending.link.target = standby.port
    assert standby.ask(state_of_the_job) == "sending"
    may_answer.set()
    wait_for(lambda: standby.ask(state_of_the_job) == "delivered", PATIENCE)
    assert len(erp.calls) == 1 and '"state":"unknown"' not in other.output.read_text()
