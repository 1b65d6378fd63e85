"""What the store, its commands and the admin port must not give away, and what the loss of its key may not cause."""

import json
import signal

import pytest

from tests.support.peers import Api, Client, answer, post, reset
from tests.support.programs import HOST, unused_port, wait_for
from tests.support.released import Released

REFERENCE = {"reference": {"json": "no"}}
JOBS = {"outbox": {"after": 0}}


def order(proxy, port, no="a", headers=()):
    return post(proxy, f"http://{HOST}:{port}/orders", headers, json.dumps({"no": no}).encode())


def stored_bytes(proxy):
    return b"".join(path.read_bytes() for path in proxy.state.rglob("*") if path.is_file())


def lose_key(proxy):
    """Returns what puts it back."""
    proxy.stop()
    key = (path := proxy.state / "outbox.key").read_text()
    path.unlink()
    proxy.start()
    return lambda: path.write_text(key)


@pytest.mark.parametrize("way_in", ["upstream", "reverse"])
def test_secret_in_the_path_of_an_upstream_is_neither_stored_nor_shown(start, api, way_in):
    erp, port = api(422, reset, 201), unused_port()
    secret_url = f"{erp.url}/hooks/hunter2"
    post_to = "POST /hooks/*" if way_in == "reverse" else "POST "  # a listener's path is matched too
    policy = REFERENCE | {"routes": [{"match": f"{post_to}/jobs"} | JOBS, {"match": f"{post_to}/orders", "once": True}]}
    if way_in == "upstream":
        proxy, base = start(hosts={"erp.test": policy | {"upstream": secret_url}}), "http://erp.test"
    else:
        reverse = [{"listen": f"{HOST}:{port}", "upstream": secret_url}]
        proxy, base = start(server={"reverse": reverse}, hosts={HOST: policy}), f"http://{HOST}:{port}"

    def send(path, no):
        with Client(proxy.port if way_in == "upstream" else port) as client:
            return client.call("POST", base + path, body=b'{"no": "%s"}' % no, absolute=way_in == "upstream")

    job = send("/jobs", b"a").headers["Outrigger-Job"]
    wait_for(lambda: proxy.journal())
    assert [send("/orders", no).status for no in (b"b", b"c")] == [502, 201]
    assert {call.target.rpartition("/")[0] for call in erp.calls} == {"/hooks/hunter2"}
    shown = proxy.run("outbox", "show", job).stdout + proxy.run("journal", "--all", "--json").stdout
    proxy.stop(signal.SIGKILL)
    assert erp.host in shown and "hunter2" not in shown and b"hunter2" not in stored_bytes(proxy)


def test_migration_takes_the_path_of_an_upstream_out_of_the_state_folder(api, keep):
    old = Released(api)
    assert b"backend.test/v2" in stored_bytes(old.proxy)
    keep(old.proxy)
    assert b"backend.test/v2" not in stored_bytes(old.proxy)


def test_admin_port_shows_no_idempotency_key_and_the_command_does(start, api):
    hosts = {
        "lost.test": {"upstream": api(reset).url, "retry": False},
        "jobs.test": {"upstream": api(422).url} | JOBS,
    }
    proxy = start(hosts=hosts)
    for host in hosts:
        post(proxy, f"http://{host}/orders", {"Idempotency-Key": "hunter2-and-more"})
    wait_for(lambda: (status := proxy.status())["journal"]["entries"] and status["outbox"]["jobs"], 30)
    pages = [proxy.admin(path)[1] for path in ("/status.json", "/search.json?q=orders", "/metrics")]
    found = json.loads(pages[1])
    assert found["writes"]["found"] and found["jobs"]["found"] and "hunter2" not in "".join(pages)
    assert not any(part["found"] for part in json.loads(proxy.admin("/search.json?q=hunter2")[1]).values())
    assert [one["idempotency_key"] for one in proxy.journal()] == ["hunter2-and-more"] * 2


@pytest.mark.parametrize("named_by", [REFERENCE, {}], ids=["a reference", "an idempotency key"])
@pytest.mark.parametrize("added", [{}, {"headers": {"set": {"X-Api-Key": "k"}}}], ids=["own key", "the file's key"])
def test_without_the_key_a_copy_of_a_waiting_job_is_refused_and_joins_it_later(with_policy, keep, added, named_by):
    proxy, port = with_policy(**JOBS, **added, **named_by), unused_port()
    headers = {} if named_by else {"Idempotency-Key": "1"}
    job = order(proxy, port, headers=headers).headers["Outrigger-Job"]
    put_back = lose_key(proxy)
    erp = keep(Api(201, port=port))
    assert (order(proxy, port, headers=headers).code_word, erp.calls) == ("outbox_failed", [])
    assert [item["kind"] for item in proxy.status()["attention"] if "key" in item["kind"]] == ["outbox_key_missing"]
    put_back()
    wait_for(lambda: erp.calls, 30)
    assert (order(proxy, port, headers=headers).headers["Outrigger-Job"], len(erp.calls)) == (job, 1)
    assert len(proxy.logged("outbox_key_missing")) == 1


def test_without_the_key_once_still_stops_every_duplicate(with_policy, api):
    proxy, erp = with_policy(**REFERENCE, once=True), api(answer(201, b"first"), reset, 201)
    assert [order(proxy, erp.port, no).status for no in "ab"] == [201, 502]
    lose_key(proxy)
    told = [order(proxy, erp.port, no) for no in "abc"]
    assert ([reply.code_word for reply in told], len(erp.calls)) == (["duplicate", "outcome_unknown", None], 3)


def test_without_the_key_dedupe_refuses_until_the_entries_that_need_it_are_resolved(with_policy, api):
    proxy, erp = with_policy(idempotency={"dedupe": "1h"}), api(reset, 201)
    assert order(proxy, erp.port).code_word == "outcome_unknown"
    lose_key(proxy)
    refused = order(proxy, erp.port)
    assert (refused.code_word, len(erp.calls)) == ("journal_failed", 1) and "key" in refused.error["message"]
    proxy.run("journal", "resolve", proxy.journal()[0]["id"], "--not-saved")
    wait_for(lambda: order(proxy, erp.port).status == 201, 30)
    assert len(proxy.logged("outbox_key_missing")) == 1 and (proxy.state / "outbox.key").exists()


def test_without_the_key_jobs_can_still_be_shown_and_dropped(with_policy):
    proxy, port = with_policy(**JOBS), unused_port()
    job = order(proxy, port).headers["Outrigger-Job"]
    lose_key(proxy)
    shown = proxy.run("outbox", "show", job)
    assert (json.loads(shown.stdout)["request"], len(shown.stderr.splitlines())) == (None, 1)
    assert proxy.run("outbox", "drop", job).returncode == 0
    wait_for(lambda: order(proxy, port, "b").status == 202, 30)


def test_copy_that_comes_just_as_the_store_first_answers_joins_its_job(with_policy):
    proxy, port = with_policy(**JOBS, **REFERENCE), unused_port()
    job = order(proxy, port).headers["Outrigger-Job"]
    proxy.stop()
    sound = (file := proxy.state / "journal.db").read_bytes()
    file.write_bytes(b"not a database" * 500)
    proxy.start()
    with file.open("r+b") as mended:  # emptied first, it might be taken for a new store
        mended.write(sound)
    assert order(proxy, port).headers["Outrigger-Job"] == job
