"""What becomes of a job."""

import gc
import weakref
from asyncio import sleep
from itertools import pairwise

import pytest

from tests.support.simulation.erp import LOOKUP, Erp, order
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import later, on_stage

pytestmark = pytest.mark.usefixtures("both_engines")

AT_ONCE = {"outbox": {"after": 0}}
KEYED, PUT = {"headers": {"Idempotency-Key": "k"}}, {"method": "PUT"}
RULES = [
    {"status": 409, "means": "settled"},
    {"status": 423, "means": "temporary"},
    {"status": 424, "means": "temporary", "not_processed": True},
    {"status": 206, "means": "final"},
]


@pytest.mark.parametrize(
    ("how", "answers", "state"),
    [
        ({}, [303], "unknown"),
        ({}, [429, 423, 424, reply(403, {"Retry-After": 1}), 201], "delivered"),
        ({}, [422], "rejected"),
        ({}, [401], "rejected"),
        ({}, [206], "rejected"),
        ({}, [429, 422], "rejected"),
        *[({}, [answer], "unknown") for answer in (RESET, 302, 500, 502, 503)],
        (KEYED, [RESET, 500, 503, 201], "delivered"),
        (KEYED, [RESET, 422], "unknown"),
        (KEYED, [RESET, 409], "delivered"),
        (PUT, [503, 422], "unknown"),
        (PUT, [500] * 31, "unknown"),
        (PUT, [*[504] * 12, 200], "delivered"),
        (PUT | {"headers": {"If-Match": "1"}}, [RESET], "unknown"),
    ],
)
@on_stage(**AT_ONCE, replies=RULES)
async def test_state_after_these_answers(stage, how, answers, state):
    stage.script(*answers, 418)
    await order(stage, "a", **how)
    await sleep(30 * len(answers))
    assert ([(job.state.shown, job.job.attempts) for job in stage.jobs()], len(stage.requests)) == (
        [(state, len(answers))],
        len(answers),
    )


@on_stage(**AT_ONCE, idempotency={"generate": True, "lifetime": 60})
async def test_generated_key_stays_the_same_across_a_kill_and_is_not_used_past_its_lifetime(stage):
    stage.script((5, RESET))
    await order(stage, "a")
    await sleep(1)
    stage.kill_and_restart()
    await sleep(300)
    assert len({request.headers["idempotency-key"] for request in stage.requests}) == 1 < len(stage.requests)
    assert stage.states() == ["unknown"] and stage.times()[-1] < 60.1


@on_stage(**AT_ONCE, idempotency={"lifetime": 10})
async def test_lifetime_of_a_key_begins_with_the_first_attempt_that_may_count(stage):
    stage.script(later(60), RESET, 201)
    await order(stage, "a", **KEYED)
    await sleep(100)
    assert stage.states() == ["delivered"]


@on_stage(**AT_ONCE)
async def test_job_is_sending_on_the_disk_before_its_first_byte(stage):
    stage.script((0, lambda request: reply(201, body=stage.states()[0].encode())))
    location = (await order(stage, "a")).headers["location"]
    await sleep(1)
    assert (await stage.get(location)).body == b"sending"


@on_stage(**AT_ONCE)
async def test_no_job_is_sent_while_that_cannot_be_recorded(stage):
    stage.connect_takes = 1
    await order(stage, "a")
    await sleep(0.5)
    stage.database.failing = True
    await sleep(10)
    assert stage.requests == []
    stage.database.failing = False
    await sleep(10)
    assert (len(stage.requests), stage.states()) == (1, ["delivered"])


@on_stage(**AT_ONCE)
async def test_outcome_is_recorded_once_the_store_is_back(stage):
    stage.script((1, 201))
    await order(stage, "a")
    await sleep(0.5)
    stage.database.failing = True
    await sleep(10)
    stage.database.failing = False
    await sleep(2)
    assert (len(stage.requests), stage.states()) == (1, ["delivered"])


@on_stage(**AT_ONCE)
async def test_kill_leaves_a_job_under_way_unknown_and_the_others_go_on_in_order(stage):
    erp = Erp(stage, a=(True, 201, 30))
    for no in "abcd":
        await order(stage, no)
    await sleep(1)
    stage.kill_and_restart()
    await sleep(100)
    assert (erp.saved, stage.states()) == (list("abcd"), ["unknown", *["delivered"] * 3])


@on_stage(**AT_ONCE)
async def test_outage_of_undeclared_503s_spends_few_jobs(stage):
    stage.script(503)
    for n in range(100):
        await order(stage, str(n))
    await sleep(45)
    assert 3 < stage.states().count("unknown") < 14


@pytest.mark.parametrize("both_engines", ["sqlite"], indirect=True)  # hundreds of attempts, all with the same SQL
@on_stage(**AT_ONCE, retry={"budget": 1, "attempts": 1})
async def test_job_has_no_budget_and_no_cap_on_attempts(stage):
    stage.accepts = False
    await order(stage, "a")
    await sleep(3600)
    stage.accepts = True
    await sleep(31)
    assert stage.states() == ["delivered"] and 100 < stage.jobs()[0].job.attempts < 400


@on_stage(**AT_ONCE, rate_limit="1/min")
async def test_jobs_keep_the_hosts_limit_however_long_they_wait(stage):
    for no in "abc":
        await order(stage, no, headers={"Request-Timeout": 5})
    await sleep(200)
    assert [round(b - a, -1) for a, b in pairwise(stage.times())] == [60, 60] and not stage.logged("retry")


@on_stage(outbox={"after": 0, "parallel": 3}, reference={"json": "no"})
async def test_parallel_jobs_go_at_once_but_two_for_one_record_do_not(stage):
    stage.script((1, 201))
    for n, no in enumerate("abcdd"):
        await order(stage, no, n=n)
    await sleep(5)
    assert [round(at) for at in stage.times()] == [0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("how", "answer", "state"), [({}, later(3600), "expired"), (PUT, 503, "unknown"), (PUT, 504, "unknown")]
)
@on_stage(outbox={"after": 0, "keep": 60})
async def test_job_ends_with_keep_and_stays(stage, how, answer, state):
    stage.script(answer)
    await order(stage, "a", **how)
    await sleep(4000)
    assert stage.states() == [state] and stage.times()[-1] < 60.1


@on_stage(outbox={"after": 0, "keep": 30}, rate_limit="1/min")
async def test_job_that_waits_for_a_limit_is_not_sent_after_keep(stage):
    await order(stage, "a")
    await order(stage, "b")
    await sleep(100)
    assert (stage.states(), len(stage.requests)) == (["delivered", "expired"], 1)


@on_stage(**AT_ONCE)
async def test_jump_of_the_date_expires_and_deletes_nothing(stage):
    stage.script(201, later(10), 201)
    await order(stage, "a")
    await order(stage, "b")
    await sleep(1)
    stage.jump(30 * 86_400)
    await sleep(15)
    assert (stage.states(), len(stage.logged("clock_jumped"))) == (["delivered"] * 2, 1)


@on_stage(**AT_ONCE, **LOOKUP)
async def test_jump_of_the_date_proves_no_absence(stage):
    erp = Erp(stage, lag=1.9, b=(True, RESET))
    await order(stage, "a")
    await sleep(3)
    await order(stage, "b")
    await sleep(0.2)
    stage.jump(3600)
    await sleep(15)
    assert erp.saved == ["a", "b"]


@pytest.mark.parametrize("change", [{"outbox": False}, AT_ONCE | {"upstream": "http://staging.test"}])
@on_stage(**AT_ONCE)
async def test_jobs_are_held_while_the_file_does_not_fit_them(stage, change):
    stage.accepts = False
    for no in "ab":
        await order(stage, no)
    stage.reload(**change)
    await sleep(1)
    stage.accepts = True
    await sleep(60)
    assert (stage.requests, stage.states(), len(stage.logged("outbox_jobs_held"))) == ([], ["waiting"] * 2, 1)
    stage.reload(**AT_ONCE)
    await sleep(2)
    assert stage.states() == ["delivered"] * 2


@on_stage(**AT_ONCE, headers={"set": {"X-Api-Key": "old"}}, tls={"required": False})
async def test_credential_of_the_file_is_added_at_each_send(stage):
    stage.script(later(10), 201)
    await order(stage, "a")
    await sleep(1)
    stage.reload(**AT_ONCE, headers={"set": {"X-Api-Key": "new"}}, tls={"required": False})
    await sleep(15)
    assert [request.headers["x-api-key"] for request in stage.requests] == ["old", "new"]


@on_stage(**AT_ONCE, **LOOKUP)
async def test_job_gets_through_reloads_that_come_faster_than_it_can_connect(stage):
    stage.connect_takes = 1.5
    await order(stage, "a")
    for rate in range(1, 5):
        stage.reload(**AT_ONCE, **LOOKUP, rate_limit=f"{rate}/s")
        await sleep(1)
    assert stage.states() == ["delivered"]


@pytest.mark.parametrize(
    ("change", "versions"),
    [
        ({"headers": {"set": {"X-Version": "2"}}}, [None, "2"]),
        ({"upstream": "http://staging.test"}, [None]),
        ({"outbox": False}, [None]),
    ],
)
@on_stage(**AT_ONCE, rate_limit="1/10s")
async def test_job_that_waits_for_a_limit_follows_a_reload(stage, change, versions):
    for no in "ab":
        await order(stage, no)
    await sleep(1)
    stage.reload(**AT_ONCE | change, rate_limit="1/10s")
    await sleep(15)
    assert [request.headers.get("x-version") for request in stage.requests] == versions


@on_stage(**AT_ONCE, rate_limit="1/hour")
async def test_job_that_waits_for_a_limit_goes_once_a_reload_has_lifted_it(stage):
    for no in "ab":
        await order(stage, no)
    await sleep(1)
    stage.reload(**AT_ONCE)
    await sleep(1)
    assert stage.states() == ["delivered"] * 2


@on_stage(**AT_ONCE, **LOOKUP)
async def test_lookups_settle_the_jobs_in_doubt(stage):
    erp = Erp(stage, a=(False, RESET), b=(True, RESET), c=(True, 500), d=(False, 503))
    for no in "abcde":
        await order(stage, no)
    await sleep(30)
    assert (sorted(erp.saved), set(stage.states())) == (list("abcde"), {"delivered"})


@on_stage(**AT_ONCE, **LOOKUP)
async def test_job_whose_reference_was_saved_before_is_left_to_a_person(stage):
    Erp(stage, a=[(True, 201), (False, RESET)])
    await order(stage, "a", count=1)
    await order(stage, "a", count=2)
    await sleep(60)
    assert stage.states() == ["delivered", "unknown"]


@on_stage(routes=[{"match": "PATCH /orders"} | AT_ONCE | LOOKUP])
async def test_lookup_does_not_send_an_overtaken_job_again(stage):
    erp = Erp(stage, a=(False, RESET))
    for no, method in (("x", "PATCH"), ("a", "PATCH"), ("b", "PUT")):
        await order(stage, no, method=method)
        await sleep(1)
    await sleep(60)
    assert (erp.saved, stage.states()) == (["x", "b"], ["delivered", "unknown"])


@pytest.mark.parametrize("answer", [later(1), RESET])
@on_stage(**AT_ONCE, **LOOKUP)
async def test_drain_gives_up_once_the_api_has_kept_failing(stage, answer):
    stage.script(answer)
    await order(stage, "a")
    await stage.parts.writes.outbox.drain(10)
    assert 10 <= stage.now() < 11


@on_stage(**AT_ONCE, rate_limit="1/10s")
async def test_drain_waits_for_a_limit(stage):
    for no in "ab":
        await order(stage, no)
    await stage.parts.writes.outbox.drain(2)
    assert stage.states() == ["delivered"] * 2


@on_stage(**AT_ONCE)
async def test_job_that_its_own_store_answers_for_is_not_taken_for_delivered(stage):
    stage.script(lambda _: reply(202, {"Outrigger-Job": stage.jobs()[0].id}))
    await order(stage, "a")
    await sleep(60)
    assert (stage.states(), len(stage.requests)) == (["unknown"], 1)


@on_stage(**AT_ONCE, **LOOKUP)
async def test_jobs_and_lookups_keep_no_route_of_an_earlier_file_alive(stage):
    Erp(stage, a=(True, RESET))
    await order(stage, "a")
    await sleep(60)
    route = weakref.ref(stage.parts.router.route(stage.parts.router.destination("http", stage.host, False)))
    stage.reload(**AT_ONCE, **LOOKUP)
    await sleep(60)
    gc.collect()
    assert (stage.states(), route()) == (["delivered"], None)
