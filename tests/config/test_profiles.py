"""Each profile, through the real pipeline, with nothing but its host in the file.

A case is a call, and the API's first `reply` or replies, after which it answers 200. Other keys say what follows:

- `attempts`, and perhaps the `means` in the log and the states in the `journal`, for a client that waits;
- `job`: the state in which it ends as a job, after as many attempts, or else after `tries`;
- `under_once`: the state of its entry, for a signed call, which becomes no job;
- `under_dedupe`: what becomes of the same call after a lost reply, if the whole host has `dedupe`.
"""

import json
from asyncio import sleep
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from proxy.config import apis
from proxy.config.load import compile_config
from proxy.config.selection import MERGED
from tests.support.programs import ROOT
from tests.support.schema import validate
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import on_stage

CASES = {
    name: yaml.safe_load((Path(__file__).with_name("profiles") / f"{name}.yaml").read_text()) for name in apis.names()
}


def cases_with(key):
    """A case with `hosts` is played at each of them."""
    played = [
        pytest.param(name, case, host, id=f"{name}: {case['name']}" + (f", at {host}" if "hosts" in case else ""))
        for name in CASES
        for case in CASES[name]
        if key in case
        for host in case.get("hosts", [urlsplit(case["url"]).netloc])
    ]
    return pytest.mark.parametrize(("name", "case", "host"), played)


def as_bytes(body):
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def replies_of(case):
    written = case["reply"] if isinstance(case["reply"], list) else [case["reply"]]
    return [
        RESET if one == RESET else reply(one["status"], one.get("headers"), as_bytes(one.get("body", "")))
        for one in written
    ]


def profile_named(name):
    return {} if apis.profile(name).hosts else {"api": name}


def call(stage, case):
    path = "/" + case["url"].split("/", 3)[3]
    return stage.call(case["method"], path, headers=case.get("headers"), body=as_bytes(case.get("body", "")))


@cases_with("attempts")
@on_stage()
async def test_case(stage, name, case, host):
    stage.host = host
    stage.reload(**profile_named(name), timeouts={"write_wait": 90})
    replies = replies_of(case)
    stage.script(*replies, 200)
    got = await call(stage, case)
    assert len(stage.requests) == case["attempts"]
    if case["attempts"] == len(replies) and replies[-1] != RESET:
        assert (got.status, got.body) == (replies[-1].status, replies[-1].body)
    await sleep(1)
    if "means" in case:
        assert stage.logged("call")[0].get("means") == case["means"]
    if "journal" in case:
        assert [entry.state for entry in stage.journal()] == case["journal"]


@cases_with("job")
@on_stage()
async def test_case_as_a_job(stage, name, case, host):
    stage.host = host
    await stage.restart_with(**profile_named(name), outbox={"after": 0})
    stage.script(*replies_of(case), 200)
    assert (await call(stage, case)).status == 202
    await sleep(900)
    assert (stage.states(), len(stage.requests)) == ([case["job"]], case.get("tries", case["attempts"]))


@cases_with("under_once")
@on_stage()
async def test_case_under_once(stage, name, case, host):
    stage.host = host
    await stage.restart_with(**profile_named(name), once=True, reference={"header": "Authorization"})
    stage.script(*replies_of(case), 200)
    await call(stage, case)
    await sleep(1)
    assert [entry.state.shown for entry in stage.store.database.entries().values()] == [case["under_once"]]


@cases_with("under_dedupe")
@on_stage()
async def test_same_call_after_a_lost_reply(stage, name, case, host):
    stage.host = host
    stage.reload(**profile_named(name), idempotency={"dedupe": 600})
    stage.script(RESET)
    await call(stage, case)
    stage.script(200)
    got = await call(stage, case)
    assert ("sent" if got.status == 200 else got.error) == case["under_dedupe"]


@pytest.mark.parametrize(
    ("route", "error"), [({"idempotency": {"dedupe": 600}}, "outcome_unknown"), ({"priority": "low"}, None)], ids=str
)
@on_stage()
async def test_login_is_guarded_only_if_the_files_own_route_says_so(stage, route, error):
    stage.reload(api="zuora", idempotency={"dedupe": 600}, routes=[{"match": "/oauth/token", **route}])
    stage.script(RESET, 200)
    await stage.post("/oauth/token")
    assert (await stage.post("/oauth/token")).error == error


@pytest.mark.parametrize(
    ("name", "path", "timeouts", "status"),
    [
        ("openai", "/v1/chat/completions", {}, 200),
        ("anthropic", "/v1/messages", {}, 200),
        ("openai", "/v1/batches", {}, 429),
        ("openai", "/v1/chat/completions", {"write_wait": 30}, 429),
        ("openai", "/v1/chat/completions", {"total": 30}, 429),
    ],
    ids=str,
)
@on_stage()
async def test_call_to_a_model_waits_out_a_minute_unless_the_file_says_less(stage, name, path, timeouts, status):
    stage.reload(api=name, timeouts=timeouts)
    stage.script(reply(429, {"Retry-After": "60"}), 200)
    assert (await stage.post(path)).status == status


@pytest.mark.parametrize("name", apis.names())
def test_profile_is_in_the_language_of_the_file_and_in_the_manual(name):
    policy = yaml.safe_load(apis.text_of(name))["policy"]
    validate({"hosts": {"a.test": policy}})
    compile_config(json.dumps({"hosts": {"a.test": policy}}).encode())
    assert f"`{name}`" in (ROOT / "docs/rules.md").read_text().partition("## Profiles")[2].partition("\n## ")[0]


@pytest.mark.parametrize("name", apis.names())
def test_profile_sets_nothing_that_depends_on_an_account(name):
    policy = yaml.safe_load(apis.text_of(name))["policy"]
    for block in (policy, *policy.get("routes", ())):
        assert set(block) <= {*MERGED, "rate_limit", "timeouts", "routes", "match", "name", "when"}
        assert set(block.get("timeouts", ())) <= {"signature", "write_wait"}
        assert set(block.get("rate_limit", ())) <= {"per", "name", "allowance"}


def test_no_host_has_two_profiles():
    hosts = [host for name in apis.names() for host in apis.profile(name).hosts]
    assert len(hosts) == len(set(hosts))
