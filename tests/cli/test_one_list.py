"""`journal` over writes and jobs alike, a person's verdict on a reference, and `exec --check`."""

import json
import shlex
import sys
import time

import pytest

from proxy.config.load import load_server
from proxy.writes.journal.access import opened
from proxy.writes.journal.commands import story_of
from tests.support.peers import answer, post, reset
from tests.support.programs import HOST, Outrigger, outrigger, unused_port, wait_for

REFERENCE = {"reference": {"json": "no"}, "retry": False}
JOBS = REFERENCE | {"outbox": {"after": 0}}
ONCE = REFERENCE | {"once": True}


def order(proxy, port, no="A-1", headers=(), path="/orders", **more):
    return post(proxy, f"http://{HOST}:{port}{path}", headers, json.dumps({"no": no, **more}).encode())


def story(proxy, name):
    return json.loads(proxy.run("journal", "show", name, "--json").stdout)


def await_latest(proxy, name, **fields):
    """Reads the store as `journal show` does, which is cheaper than to run that command until it is so."""
    server = load_server(proxy.file)

    def is_so():
        with opened(server, time.time()) as journal:
            return any(fields.items() <= one.shown().items() for one in story_of(journal, name)[-1:])

    wait_for(is_so, 30)


def await_state(proxy, name, state):
    await_latest(proxy, name, state=state)


def test_journal_lists_the_jobs_that_need_a_person_beside_the_writes(on_either, api):
    routes = [{"match": "POST /direct", "outbox": False}, {"match": "POST /brief", "outbox": {"keep": "0.1s"}}]
    proxy, down = on_either(**JOBS, routes=routes), unused_port()
    order(proxy, api(reset).port, "write", path="/direct")
    for no, fate in {"rejected": 422, "unknown": reset, "delivered": 201}.items():
        order(proxy, api(fate).port, no)
        await_state(proxy, no, no)
    order(proxy, down, "expired", path="/brief")
    order(proxy, down, "waiting")
    await_state(proxy, "expired", "expired")
    listed = [(one["reference"], one["state"], one["job"]) for one in proxy.journal()]
    assert listed == [("write", "unknown", False), *((no, no, True) for no in ("rejected", "unknown", "expired"))]
    done = proxy.run("journal", "--check")
    assert done.returncode == 1 and " outbox`" in done.stdout and proxy.journal()[1]["id"][:8] in done.stdout
    assert proxy.run("journal", "resolve", "write", "rejected", "unknown", "expired", "--saved").returncode == 0
    assert proxy.run("journal", "--check").returncode == 0


def test_journal_lists_a_job_that_is_held(with_policy):
    proxy = with_policy(**JOBS)
    order(proxy, unused_port())
    proxy.stop()
    proxy.configure(hosts={HOST: REFERENCE})
    proxy.start()
    wait_for(lambda: "its route has no outbox" in proxy.run("journal").stdout, 30)


def test_job_that_is_resolved_as_saved_frees_those_behind_it_and_holds_its_reference(on_either, api):
    proxy, erp = on_either(**JOBS, routes=[{"match": "POST /orders", "once": True}]), api(reset, 201)
    job = order(proxy, erp.port).headers["Outrigger-Job"]
    await_state(proxy, job, "unknown")
    assert order(proxy, erp.port, "line", path="/orders/A-1/lines").status == 202 and len(erp.calls) == 1
    assert f"Closed {job[:8]} as saved" in proxy.run("journal", "resolve", job[:8], "--saved").stdout
    await_state(proxy, "line", "delivered")
    assert (order(proxy, erp.port).code_word, len(erp.calls)) == ("duplicate", 2)


@pytest.mark.parametrize("fate, state", [(422, "rejected"), (reset, "unknown"), (201, "delivered")])
def test_any_other_verdict_on_a_job_changes_nothing_and_prints_a_retry_that_works(with_policy, api, fate, state):
    proxy, erp = with_policy(**JOBS), api(fate, 201)
    order(proxy, erp.port)
    await_state(proxy, "A-1", state)
    [before] = story(proxy, "A-1")
    not_saved, no_verdict = (proxy.run("journal", "resolve", "A-1", *verdict) for verdict in (["--not-saved"], []))
    assert (not_saved.returncode, no_verdict.returncode, story(proxy, "A-1")) == (2, 2, [before])
    commands = not_saved.stderr.split("`")[1::2]
    assert state == "delivered" or no_verdict.stderr.split("`")[1::2] == commands
    retry, drop = map(shlex.split, commands)
    assert drop[3:5] == ["outbox", "drop"] and outrigger(*retry[1:]).returncode == 0
    wait_for(lambda: len(erp.calls) == 2, 30)


def test_show_tells_the_story_of_a_reference_by_any_name(on_either, api):
    proxy, erp = on_either(**ONCE), api(422, 201)
    told = [order(proxy, erp.port, headers={"X-Correlation-ID": f"try-{n}"}).status for n in range(3)]
    assert (told, order(proxy, erp.port, item=2).code_word) == ([422, 201, 201], "duplicate")
    order(proxy, erp.port, "A-10")
    await_latest(proxy, "A-1", duplicates=2)
    refused, saved = story(proxy, "A-1")
    assert (refused["state"], refused["saved_at"], refused["duplicates"]) == ("not_saved", None, 0)
    assert saved["state"] == "saved" and refused["time"] <= saved["time"] <= saved["saved_at"]
    assert story(proxy, saved["id"]) == story(proxy, "try-1") == [saved] and story(proxy, "A") == []
    assert saved["id"] in proxy.run("journal", "show", "A-1").stdout
    assert "No entry" in proxy.run("journal", "show", "A").stdout


@pytest.mark.parametrize("words", [[], ["a", "b"], ["a", "--all"], ["a", "--saved"]])
def test_show_takes_one_name_and_nothing_else(shared, words):
    done = shared.run("journal", "show", *words)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_only_a_person_frees_a_saved_reference(on_either, api):
    proxy, erp = on_either(**ONCE), api(answer(201, b"first"), answer(201, b"second"))
    order(proxy, erp.port)
    await_state(proxy, "A-1", "saved")
    assert proxy.run("journal", "resolve", "A-1", "--saved").returncode == 2
    assert proxy.run("journal", "resolve", "A-1", "--not-saved").returncode == 0
    assert [order(proxy, erp.port).body for _ in range(2)] == [b"second"] * 2 and len(erp.calls) == 2


@pytest.mark.parametrize("once", [True, False])
def test_delivered_job_is_sent_again_only_with_not_saved(on_either, api, once):
    proxy, erp = on_either(**JOBS, once=once), api(answer(201, b"first"), answer(201, b"second"))
    job = order(proxy, erp.port, headers={"X-Kept": "yes"}).headers["Outrigger-Job"]
    await_state(proxy, job, "delivered")
    assert (done := proxy.run("outbox", "retry", job)).returncode == 2 and "--not-saved" in done.stderr
    assert proxy.run("outbox", "retry", job, "--not-saved").returncode == 0
    wait_for(lambda: len(erp.calls) == 2, 30)
    await_state(proxy, job, "delivered")
    assert (erp.calls[1].body, erp.calls[1].headers["x-kept"]) == (erp.calls[0].body, "yes")
    assert (order(proxy, erp.port, headers={"X-Kept": "yes"}).body, len(erp.calls)) == (b"second", 2)


def test_delivered_job_whose_request_is_gone_has_its_reference_freed(with_policy, api):
    proxy, erp = with_policy(**ONCE, outbox={"after": 0, "keep": "2s"}), api(201)
    job = order(proxy, erp.port).headers["Outrigger-Job"]
    wait_for(lambda: json.loads(proxy.run("outbox", "show", job).stdout)["request"] is None, 40)
    assert "no longer kept" in proxy.run("outbox", "retry", job, "--not-saved").stdout
    assert order(proxy, erp.port).headers["Outrigger-Job"] != job
    wait_for(lambda: len(erp.calls) == 2)


def run_checked(proxy, url, status=0, drain="1min"):
    program = f"""
import contextlib, urllib.request
with contextlib.suppress(OSError):
    urllib.request.urlopen("{url}", b'{{"no": "A-1"}}')
exit({status})"""
    return proxy.run("exec", "--check", "--drain", drain, "--", sys.executable, "-c", program)


@pytest.mark.parametrize(
    "policy, fate, program, expected",
    [
        ({}, 201, 0, 0),
        ({}, 422, 0, 0),
        ({}, reset, 0, 1),
        ({}, reset, 3, 3),
        (ONCE, 201, 0, 0),
        (ONCE, 422, 0, 1),
        (JOBS, 201, 0, 0),
        (JOBS, 422, 0, 1),
        (JOBS, 429, 0, 1),
    ],
)
def test_exec_check_fails_if_a_write_of_the_run_is_open_or_undelivered(api, policy, fate, program, expected):
    proxy = Outrigger(hosts={HOST: policy})
    is_never_taken = fate == 429
    done = run_checked(proxy, api(fate).url, program, drain="0.3s" if is_never_taken else "1min")
    assert (done.returncode, "--check" in done.stderr) == (expected, expected == 1)
    proxy.__exit__()


def test_exec_check_counts_an_earlier_runs_write_only_if_this_run_repeats_it(api):
    proxy, erp = Outrigger(hosts={HOST: ONCE}), api(reset, 201)
    assert [run_checked(proxy, f"{erp.url}/{path}").returncode for path in ("a", "b", "a")] == [1, 0, 1]
    assert len(erp.calls) == 2
    proxy.__exit__()


def test_exec_check_passes_a_write_that_its_lookup_found(api):
    lookup = {"url": "/orders?no={reference}", "found": {"json": "items"}}
    proxy, erp = (
        Outrigger(hosts={HOST: ONCE | {"lookup": lookup}}),
        api(reset, answer(200, b'{"items": [{"no": "A-1"}]}')),
    )
    assert (run_checked(proxy, erp.url).returncode, len(erp.calls)) == (0, 2)
    proxy.__exit__()
