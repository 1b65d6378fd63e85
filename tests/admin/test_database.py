"""The status under `server.database`, and with a store of refresh tokens that fails."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.peers import answer, get, post, reset
from tests.support.postgres import PASSWORD
from tests.support.programs import HOST, unused_port, wait_for

KEY = {"outbox_key": "the same for all"}
PATIENCE = 40


def kinds(status):
    return [item["kind"] for item in status["attention"] if item["kind"] != "host"]


def set_open(postgres, database, is_open):
    name = database.rpartition("/")[2]
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {is_open}")
        connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])


def test_writes_and_jobs_are_listed_and_found_with_a_proxy_and_without(start, api, database, in_a_shell):
    hosts = {
        "lost.test": {"upstream": api(reset).url, "reference": {"json": "no"}},
        "erp.test": {"upstream": api(422).url, "reference": {"json": "no"}, "outbox": {"after": 0}},
    }
    proxy = start(server={"database": database} | KEY, hosts=hosts)
    post(proxy, "http://lost.test/orders", body=b'{"no": "Lost_50%"}')
    job = post(proxy, "http://erp.test/orders", body=b'{"no": "Refused-7"}').headers["Outrigger-Job"]
    wait_for(lambda: kinds(proxy.status()) == ["jobs", "open_writes"], PATIENCE)
    assert proxy.status()["database_up"] is True

    for text, expected in {"t_50%25": "Lost_50%", "%25": "Lost_50%", job: "Refused-7", "%00'%5C": ""}.items():
        found = json.loads(proxy.admin(f"/search.json?q={text}")[1])
        assert "".join(one["reference"] for part in ("writes", "jobs") for one in found[part]["found"]) == expected
        assert found["writes"]["complete"] and found["jobs"]["complete"]

    beside = proxy.run("status", "--check")
    proxy.stop()
    for done in (beside, alone := proxy.run("status", "--check")):
        assert done.returncode == 1 and all(one in done.stdout for one in ("Lost_50%", "Refused-7", "1 rejected job"))
    command = alone.stdout.partition("If the API has it: ")[2].splitlines()[0]
    assert "No proxy is running" in alone.stdout and in_a_shell(proxy, command).returncode == 0


def test_database_that_is_down_is_one_item_until_it_is_back(start, postgres, database):
    proxy = start(server={"database": database} | KEY, hosts={HOST: {"outbox": True}})
    set_open(postgres, database, False)
    wait_for(lambda: kinds(status := proxy.status()) == ["database_down"] and status["outbox"]["failing"], PATIENCE)
    assert "state_dir" not in str(proxy.status()["attention"]) and proxy.metric("attention", kind="database_down") == 1
    assert not json.loads(proxy.admin("/search.json?q=a")[1])["writes"]["complete"]
    set_open(postgres, database, True)
    wait_for(lambda: not proxy.status()["attention"], PATIENCE)

    proxy.stop()
    proxy.configure({"database": f"postgresql://a:{PASSWORD}@{HOST}:{unused_port()}/a"} | KEY)
    said = (done := proxy.run("status", "--check")).stdout
    assert done.returncode == 1 and "The database is down" in said and "refused" in said
    assert "No write is open" not in said and PASSWORD not in said + done.stderr


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_failing_store_of_tokens_needs_attention_until_it_is_mended(start, api, engine, request):
    database = request.getfixturevalue("database") if engine == "postgresql" else None
    login = api(answer(200, b'{"access_token": "t", "refresh_token": "r1"}'))
    oauth2 = {"token_url": login.url, "client_id": "shop"}
    hosts = {f"{name}.test": {"upstream": api().url, "oauth2": oauth2 | {"refresh_token": name}} for name in "ab"}
    proxy = start(server=database and {"database": database} | KEY, defaults={"retry": False}, hosts=hosts)

    def rename(old, new):
        with closing(psycopg.connect(database) if database else sqlite3.connect(proxy.state / "tokens.db")) as store:
            store.execute(f"ALTER TABLE {'outrigger.' * bool(database)}{old} RENAME TO {new}")
            store.commit()

    assert get(proxy, "http://a.test/").status == 200
    rename("tokens", "away")
    assert get(proxy, "http://b.test/").code_word == "token_failed"
    item = proxy.status()["attention"][0]
    assert "refresh token" in (item["title"] + item["cause"]).lower() and ("state_dir" in str(item)) == (not database)
    rename("away", "tokens")
    wait_for(lambda: not kinds(proxy.status()), PATIENCE)  # with no further call


def test_one_store_that_fails_is_not_taken_for_the_database(start, postgres, database):
    proxy = start(server={"database": database} | KEY, hosts={HOST: {"outbox": True}})

    def rename(old, new):
        with psycopg.connect(database) as connection:
            connection.execute(f"ALTER TABLE outrigger.{old} RENAME TO {new}")

    rename("writes", "away")
    wait_for(lambda: kinds(proxy.status()) == ["store_failing"], PATIENCE)
    assert proxy.status()["database_up"] and "journal" in proxy.status()["attention"][0]["title"]
    assert "writes" in proxy.logged("journal_error")[0]["detail"] and "database_down" not in proxy.output.read_text()
    for is_open, kind in ((False, "database_down"), (True, "store_failing")):
        set_open(postgres, database, is_open)
        wait_for(lambda: kinds(proxy.status()) == [kind], PATIENCE)  # noqa: B023
    rename("away", "writes")
    wait_for(lambda: not proxy.status()["attention"] and "journal_recovered" in proxy.output.read_text(), PATIENCE)

    proxy.stop()
    rename("writes", "away")
    said = proxy.run("status").stdout
    assert "The journal cannot be read" in said and "database is down" not in said and "no job is left" not in said
