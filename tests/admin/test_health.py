"""A host's state over time, what is kept for it, and the search, on the virtual clock."""

import asyncio
import re

import pytest
import yaml

from proxy.admin.attention import KINDS
from proxy.observe import failures
from proxy.observe.health import Failing, Hold, Kind, Symptoms, health_of
from proxy.writes.journal import search
from tests.support.manual import recipes
from tests.support.programs import ROOT
from tests.support.simulation.network import simulate
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import OAUTH2, ProxiedStage, on_stage, playing
from tests.support.simulation.watching import watch
from tests.support.sweeps import sweep

ONCE = {"retry": False}


def host(status):
    return status.now()["hosts"][0]


def state(status):
    shown = host(status)
    return shown["state"], shown["level"]


async def calls(stage, count, gap=0.0):
    for _ in range(count):
        await stage.get()
        await asyncio.sleep(gap)


def failed(kind, calls, in_a_row=1, calls_since=0, **more):
    return {kind: Failing(calls, in_a_row, calls_since, 10, 20, "Why.", **more)}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, "idle idle"),
        ({"tunnels": 1}, "idle idle"),
        ({"calls": 1, "failing": failed(Kind.FAULT, 1)}, "failing bad"),
        ({"calls": 9, "failing": failed(Kind.FAULT, 2, 2)}, "ok ok"),
        ({"calls": 999, "failing": failed(Kind.FAULT, 3, 3)}, "down bad"),
        ({"calls": 999, "failing": failed(Kind.FAULT, 3, 3, 1)}, "ok ok"),
        ({"calls": 100, "failing": failed(Kind.FAULT, 5)}, "ok ok"),
        ({"calls": 100, "failing": failed(Kind.FAULT, 10, 1, 28)}, "failing bad"),
        ({"calls": 100, "failing": failed(Kind.FAULT, 10, 1, 29)}, "ok ok"),
        ({"circuit_open": True, "failing": failed(Kind.FAULT, 0)}, "down bad"),
        ({"calls": 9, "circuit_open": True, "failing": failed(Kind.FAULT, 1, 1, 8)}, "failing bad"),
        ({"calls": 100, "failing": failed(Kind.DENIED, 10)}, "ok ok"),
        ({"calls": 100, "failing": failed(Kind.DENIED, 10, lacks_token=True)}, "unauthorized bad"),
        ({"calls": 100, "failing": failed(Kind.REFUSED, 40)}, "ok ok"),
        ({"calls": 100, "failing": failed(Kind.REFUSED, 60)}, "refused warn"),
        ({"calls": 100, "failing": failed(Kind.BLOCKED, 60)}, "refused warn"),
        ({"calls": 100, "failing": failed(Kind.THROTTLED, 10)}, "throttled bad"),
        ({"calls": 9, "failing": failed(Kind.HELD, 1, until=5000, is_by_a_limit=True)}, "throttled bad"),
        ({"calls": 9, "attempts": 20, "throttled": 3}, "throttled warn"),
        ({"pauses": [Hold("all calls", True, 1030)]}, "throttled warn"),
        ({"pauses": [Hold("all calls", True, 1090)]}, "throttled bad"),
        ({"pauses": [Hold("GET /a", False, 5000)]}, "throttled warn"),
        ({"calls": 9, "pauses": [Hold("GET /a", False, 5000)], "failing": failed(Kind.HELD, 3)}, "throttled bad"),
        ({"pauses": [Hold("GET /a", False, 5000)], "jobs": 1, "oldest_job": 99}, "backlog bad"),
        ({"jobs": 1, "oldest_job": 101}, "backlog warn"),
        ({"unanswered_since": 980, "usual_seconds": 8, "in_flight": 1}, "idle idle"),
    ],
)
def test_state_of_these_facts(facts, expected):
    assert " ".join(health_of(Symptoms(1000, **facts))[:2]) == expected


@on_stage(**ONCE)
async def test_an_outage_keeps_its_start_and_its_figures_age_out(stage):
    status = watch(stage)
    await calls(stage, 30, 1)
    stage.script(503)
    await calls(stage, 3, 1)
    since = host(status)["since"]
    await calls(stage, 100, 1)
    assert (host(status)["since"], state(status)) == (since, ("down", "bad"))
    assert 50 < host(status)["last_minute"]["calls"] == host(status)["last_minute"]["failed"] <= 60
    await asyncio.sleep(310)
    assert state(status) == ("idle", "idle") and "The last failed. The API answered 503" in host(status)["cause"]
    assert host(status)["last_minute"]["calls"] == 0


@on_stage(timeouts={"attempt": "10min", "total": "10min"})
async def test_silence_is_hanging_unless_other_calls_succeed(stage):
    status = watch(stage)
    stage.script((100, 200), 200)
    slow = asyncio.create_task(stage.get())
    await asyncio.sleep(1)
    await calls(stage, 20, 1)
    assert state(status) == ("ok", "ok")
    await asyncio.sleep(20)
    assert state(status) == ("down", "bad") and re.match(r"The API has given no reply for 2\d s", host(status)["cause"])
    await slow
    assert state(status) == ("ok", "ok")


@on_stage(timeouts={"attempt": "10min", "total": "10min"})
async def test_silence_counts_from_the_last_success_however_late_that_is_seen(stage):
    status = watch(stage)
    stage.script(200, (100, 200))
    await asyncio.sleep(0.1)
    await stage.get()
    slow = asyncio.create_task(stage.get())
    await asyncio.sleep(8)
    assert state(status) == ("down", "bad")
    await slow


@on_stage(outbox={"after": 0})
async def test_accepted_jobs_and_their_polls_do_not_hide_an_outage(stage):
    status, stage.accepts = watch(stage), False
    for n in range(20):
        accepted = await stage.post(body=b"%d" % n)
        await asyncio.sleep(1)
    assert (await stage.get(accepted.headers["location"])).status == 202
    assert state(status) == ("down", "bad") and status.now()["outbox"]["hosts"][0]["oldest_seconds"] > 19


@on_stage(outbox={"after": 5})
async def test_time_until_a_job_is_accepted_is_not_taken_for_the_apis_usual_time(stage):
    status = watch(stage)
    stage.script(201, (100, 201))
    assert [(await stage.post(body=body)).status for body in (b"1", b"2")] == [201, 202]
    await asyncio.sleep(3)
    assert state(status) == ("down", "bad")


@on_stage(reference={"query": "no"}, lookup={"url": "/orders/{reference}", "found": {"json": "no"}})
async def test_lookups_are_counted_and_their_404_is_no_failure(stage):
    status = watch(stage)
    stage.script(504, 404, 404, reply(200, body=b'{"no": "7"}'))
    assert (await stage.post("/orders?no=7")).status == 200
    assert host(status)["lookups"] == {"found": 1, "unknown": 2} and status.now()["failures"] == []


@on_stage(rate_limit={"rate": "1000 tokens/min", "per": "X-Key"}, cost=100)
async def test_a_limit_for_each_key_shows_the_busiest_and_a_count_its_endpoint(stage):
    status = watch(stage)
    stage.script(reply(200, headers={"X-RateLimit-Remaining": "7", "X-RateLimit-Reset": "100"}))
    for key in "abb":
        await stage.get("/users/ann@example.com", headers={"X-Key": key})
    await asyncio.sleep(6)
    assert host(status)["limits"][0]["used"] == "200 of 1,000 tokens by the busiest"
    assert host(status)["lessons"][0]["scope"] == "GET /users/* for one credential"
    assert re.fullmatch(r"7 left for 9\d s", host(status)["learned"])


@on_stage(
    cost=5,
    rate_limit={
        "allowance": {"remaining": {"header": "Left"}, "refill": {"header": "Refill"}, "size": {"header": "Size"}}
    },
)
async def test_the_apis_bucket_is_shown_as_it_refills(stage):
    status = watch(stage)
    stage.script(reply(200, headers={"Left": "400", "Refill": "10", "Size": "1000"}))
    await stage.get()
    await asyncio.sleep(6)
    assert host(status)["limits"] == [
        {"route": None, "client": None, "limit": "the API's bucket, 10/s", "used": "460 of 1,000 left"}
    ]


@on_stage()
async def test_a_learned_pace_and_a_learned_timeout_are_shown(stage):
    status, windows = watch(stage), []

    def limited(request):
        windows.append(int(stage.now()))
        return 200 if windows.count(windows[-1]) <= 10 else 429

    stage.script(limited)
    await asyncio.gather(*(calls(stage, 20) for _ in range(4)))
    assert [(one["scope"], one["text"][-2:]) for one in host(status)["lessons"] if one["kind"] == "pace"] == [
        ("GET /", "/s")
    ]
    stage.script((60, 200))
    await stage.get(timeout=7)
    await asyncio.sleep(1)
    assert status.now()["client_timeouts"][0]["seconds"] == 7


@on_stage(**ONCE)
async def test_what_is_kept_has_a_bound_and_404s_push_out_nothing_worse(stage):
    status, kept = watch(stage), stage.parts.recorder.failures
    stage.script(500, 404)
    await stage.get("/the-one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(failures, "MOST_KEPT", 64)
        await calls(stage, 200)
        assert (await status.search("the-one"))["failures"]["found"][0]["status"] == 500
        for n in range(40):
            stage.host = f"other{n % 10}.test"
            await stage.get("/" + "x/" * 9000)
    assert len(list(kept)) <= 64 and max(len(repr(one)) for one in kept) < 1500


@on_stage(outbox={"after": 0}, reference={"query": "no"})
async def test_search_pages_through_the_jobs_and_tells_nothing_of_an_ids_rest(stage):
    async def references(text):
        found = (await status.search(text))["jobs"]
        return sorted(job["reference"] for job in found["found"]), found["complete"]

    status, stage.accepts = watch(stage), False
    for n in range(10):
        await stage.post(f"/orders?no=SO_{n}")
    job = stage.jobs()[3].id
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_PAGE", 2)
        assert await references("so_") == ([f"SO_{n}" for n in range(10)], True)
        assert [await references(text) for text in (job, job[:8] + "0" * 24)] == [(["SO_3"], True)] * 2
        assert [await references(text) for text in (job[:12], "S__", "%")] == [([], True)] * 3
        patch.setattr(search, "_MOST_PAGES", 1)
        assert await references("o_0") == ([], False)


NAMED = {"shop": {"addresses": "10.0.0.1"}, "nightly": {"addresses": "10.0.0.2"}}


@on_stage(rate_limit={"rate": ["10/s", "1000/min", "500 tokens/s"]})
async def test_clients_shares_are_those_of_the_last_minute(stage):
    stage.name_clients(NAMED)
    status = watch(stage)

    async def steadily(source, count, gap):
        for _ in range(count):
            await asyncio.gather(stage.get(source=source), asyncio.sleep(gap))

    await asyncio.gather(steadily("10.0.0.1", 80, 1), steadily("10.0.0.2", 240, 1 / 3))
    nightly, shop = host(status)["clients"]
    assert (shop["client"], shop["share"], nightly["share"]) == ("shop", near(0.25), near(0.75))
    assert nightly["of_rates"] == {"10/s": near(0.3), "1000/min": near(0.18)}

    await asyncio.sleep(61)
    assert host(status)["clients"] == []
    await asyncio.gather(*(stage.get(source="10.0.0.1") for _ in range(21)))
    (shop,) = host(status)["clients"]
    assert (shop["attempts"], shop["share"]) == (21, 1) and 900 < shop["mean_wait_ms"] < 1200


def near(share):
    return pytest.approx(share, abs=0.02)


@on_stage(rate_limit={"rate": "10/s", "per": "X-Tenant"}, **ONCE)
async def test_busiest_clients_are_shown_and_a_failure_names_its_own(stage):
    stage.name_clients({f"job{n}": {"addresses": f"10.0.0.{n}"} for n in range(1, 13)})
    status = watch(stage)
    for n in (*range(1, 13), 3):
        await stage.get(source=f"10.0.0.{n}")
    stage.script(reply(500))
    await stage.get(source="10.0.0.3")
    shown = host(status)
    assert (len(shown["clients"]), shown["client_count"]) == (10, 12)
    assert (shown["clients"][0]["client"], shown["clients"][0]["of_rates"]) == ("job3", {})
    assert [one["client_name"] for one in (await status.search("JOB3"))["failures"]["found"]] == ["job3"]


@on_stage(outbox={"after": 1})
async def test_attempt_that_outlasts_its_clients_call_counts_once(stage):
    stage.name_clients(NAMED)
    status = watch(stage)
    stage.script((3, reply(201)))
    assert (await stage.post(source="10.0.0.1")).status == 202
    await asyncio.sleep(5)
    assert (host(status)["clients"][0]["attempts"], len(stage.requests)) == (1, 1)


def test_an_alert_covers_each_thing_that_needs_attention():
    rules = {
        rule["alert"]: rule["expr"]
        for rule in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]
    }
    own = {
        "host": "CallsFail",
        "jobs": "JobsNeedAPerson",
        "store_failing": "StoreFails",
        "config_rejected": "FileRejected",
        "redis_down": "RedisDown",
        "database_down": "DatabaseDown",
    }
    general = re.search('kind=~"(.*)"', rules["OutriggerNeedsAttention"])[1].split("|")
    assert sorted(KINDS) == sorted([*general, *(kind for kind, name in own.items() if f"Outrigger{name}" in rules)])


@on_stage()
async def test_clients_whose_password_is_refused_need_attention(stage):
    stage.name_clients({"shop": {"password": "x"}})
    status = watch(stage)
    await calls(stage, 5)
    assert [item["title"].rpartition(" ")[2] for item in status.now()["attention"]] == ["unauthorized"]


@on_stage(**ONCE, oauth2=OAUTH2)
async def test_login_that_is_refused_is_no_outage(stage):
    status = watch(stage)
    stage.script(reply(400, body=b'{"error": "invalid_grant"}'))
    for count in (1, 2):
        await calls(stage, count)
        said = host(status)
        assert state(status) == ("unauthorized", "bad")
        assert "no longer valid" in said["cause"] and "`oauth2`" in said["advice"]


@on_stage(**ONCE, oauth2=OAUTH2)
async def test_advice_in_an_outage_is_on_the_token_only_while_that_is_what_fails(stage):
    status = watch(stage)
    stage.script(503)
    await calls(stage, 3)
    assert state(status) == ("down", "bad") and "`oauth2`" in host(status)["advice"]
    await asyncio.sleep(10)
    stage.script(reply(200, body=b'{"access_token": "t"}'), 503)
    await calls(stage, 1)
    assert host(status)["advice"].startswith("Check the API")


@on_stage(rate_limit="10/h")
async def test_client_that_has_spent_its_own_limit_puts_no_host_in_trouble(stage):
    stage.name_clients(NAMED | {"nightly": {"addresses": "10.0.0.2", "rate_limit": {"api.test": "2/h"}}})
    status = watch(stage)
    for _ in range(9):
        await stage.get(source="10.0.0.2")
    assert state(status) == ("refused", "warn") and "the client nightly's own" in host(status)["cause"]
    for _ in range(9):
        await stage.get(source="10.0.0.1")
    assert state(status) == ("throttled", "bad")


@on_stage(rate_limit="100000 tokens/day", cost={"actual": {"json": "used"}})
async def test_unread_usage_needs_attention_for_an_hour(stage):
    status = watch(stage)
    stage.script(400, 200)
    await stage.post()
    assert status.now()["attention"] == []
    await stage.post()
    (item,) = status.now()["attention"]
    assert (item["kind"], "`cost.actual`" in item["cause"]) == ("cost_unread", True)
    await asyncio.sleep(3601)
    assert status.now()["attention"] == []


@on_stage(**ONCE)
async def test_hosts_with_one_failure_each_take_no_room_from_a_busy_one(stage):
    status = watch(stage)
    stage.script(404)
    for n in range(17):
        stage.host = f"other{n}.test"
        await stage.get()
    stage.host = "api.test"
    stage.script(500)
    await stage.get("/the-one")
    await calls(stage, 1000)
    assert len((await status.search("the-one"))["failures"]["found"]) == 1


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("trouble", ["refuses connections", "answers 503", "hangs"])
@pytest.mark.parametrize("policy", sweep(recipes(), quick=4))
def test_under_each_recipe_trouble_shows_within_ten_seconds_and_stays_until_it_is_over(policy, trouble, method):
    async def one_call_at_a_time(stage):
        for n in range(10_000):
            await stage.call(
                method,
                "/orders",
                30,
                {"Content-Type": "application/json"},
                b'{"order_no": "%d"}' % n * (method == "POST"),
            )
            await asyncio.sleep(1)

    async def night():
        async with playing(ProxiedStage(**policy)) as stage:
            status, levels = watch(stage), []
            stage.script(reply(200, body=b"{}"))
            calling = asyncio.create_task(one_call_at_a_time(stage))
            await asyncio.sleep(20)
            answers = {"answers 503": 503, "hangs": lambda _: [130 - stage.now(), reply(200, body=b"{}").encoded()]}
            stage.script(answers.get(trouble, RESET))
            stage.accepts = trouble in answers
            await asyncio.sleep(10)
            for _ in range(100):
                levels.append(state(status)[1])
                await asyncio.sleep(1)
            stage.accepts = True
            stage.script(reply(200, body=b"{}"))
            async with asyncio.timeout(150):
                while state(status) != ("ok", "ok"):
                    await asyncio.sleep(2)
            await asyncio.sleep(15)
            calling.cancel()
            return set(levels), state(status)

    assert simulate(night()) == ({"bad"}, ("ok", "ok"))


@on_stage()
async def test_after_one_429_the_state_says_what_is_true_now(stage):
    status = watch(stage)
    stage.script(reply(429, {"Retry-After": 20}), 200)
    waiting = asyncio.create_task(stage.get())
    await asyncio.sleep(10)
    assert state(status) == ("throttled", "warn")
    await waiting
    await asyncio.sleep(1)
    assert state(status) == ("ok", "ok")


@on_stage(**ONCE)
async def test_all_is_well_is_not_said_beside_many_recent_failures(stage):
    status = watch(stage)
    stage.script(503)
    await calls(stage, 225)
    stage.script(200)
    await calls(stage, 173)
    assert status.now()["summary"] == "Nothing needs attention now; calls failed in the last minutes"
    await calls(stage, 80, 1)
    assert status.now()["summary"] == "All is well"


@on_stage(rate_limit="100/day")
async def test_clients_use_of_a_quota_is_that_of_the_quotas_own_period(stage):
    stage.name_clients(NAMED)
    status = watch(stage)
    await asyncio.gather(*(stage.get(source="10.0.0.1") for _ in range(30)))
    for seconds in (1, 3600):
        await asyncio.sleep(seconds)
        assert [one["of_rates"] for one in host(status)["clients"]] == [{"100/day": 0.3}]


@pytest.mark.parametrize(
    "policy",
    [{}, {"rate_limit": "1/s", "timeouts": {"total": "3s"}}, {"breaker": {"failures": 5, "cooldown": "3s"}}],
    ids=["no retry is cut short", "a retry gets no turn", "a breaker opens"],
)
def test_count_of_failed_attempts_is_the_apis_own(policy):
    async def night():
        async with playing(ProxiedStage(retry={"attempts": 50}, **policy)) as stage:
            stage.script(503)
            await asyncio.gather(*(calls(stage, 6) for _ in range(3)))
            return stage.parts.recorder.failures.of("api.test").failing({})[Kind.FAULT].in_a_row, len(stage.requests)

    counted, made = simulate(night())
    assert counted == made


@on_stage(**ONCE)
async def test_hosts_that_are_new_do_not_hide_one_in_trouble(stage):
    status = watch(stage)
    stage.script(503)
    await calls(stage, 3, 0.5)
    stage.script(200)
    for n in range(30):
        stage.host = f"new{n}.test"
        await stage.get()
    said = status.now(most_hosts=10)
    assert ([item["host"] for item in said["attention"]], said["hosts"][0]["host"]) == (["api.test"], "api.test")
