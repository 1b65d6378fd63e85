"""The learned pace: a quick cut through the grid that `make bench` runs whole."""

from asyncio import sleep

import pytest

from tests.support.limits import Bucket
from tests.support.simulation.saturation import CONDITIONS, LIMITS, against_a_bucket, against_a_limit, against_strays
from tests.support.simulation.stage import on_stage, together
from tests.support.sweeps import sweep


@pytest.mark.parametrize("kind", LIMITS)
def test_limit_is_found_and_used(kind):
    outcome = against_a_limit(kind, 10, 0.2, "steady")
    assert outcome.used > 0.8 and outcome.throttled_share < 0.3 and outcome.failed <= outcome.succeeded / 100


@pytest.mark.parametrize("condition", [one for one in CONDITIONS if one != "steady"])
@pytest.mark.parametrize("kind", sweep(LIMITS, quick=1))
def test_limit_that_changes_is_followed(kind, condition):
    outcome = against_a_limit(kind, 10, 0.2, condition)
    assert outcome.used > 0.5 and outcome.throttled_share < 0.3 and outcome.failed <= outcome.succeeded / 100


@pytest.mark.parametrize("kind", sweep(LIMITS, quick=1))
def test_slow_limit_that_three_endpoints_share_is_found_and_used(kind):
    outcome = against_a_limit(kind, 1, 0.5, "steady", paths=("/a", "/b/1", "/c/x"))
    assert outcome.used > 0.8 and outcome.throttled_share < 0.3 and outcome.failed <= outcome.succeeded / 100


@pytest.mark.parametrize("seed", sweep(range(5), quick=1))
def test_bucket_costs_few_429s(seed):
    outcome = against_a_bucket(seed)
    assert (outcome.failed, outcome.throttled <= 60, outcome.used > 0.9) == (0, True, True)


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_stray_429s_slow_nothing(share):
    assert min(against_strays(share, 32, 0.5, calls=2000)) > 0.85


async def learn_a_pace(stage):
    bucket = Bucket(5, 5)
    stage.script(lambda _: 200 if bucket.admits(stage.now()) else 429)
    await together(stage.get(f"/items/{n}") for n in range(60))
    stage.script(200)
    stage.requests.clear()


def spread(stage):
    return stage.times()[-1] - stage.times()[0]


@on_stage()
async def test_pace_holds_its_own_endpoint_and_no_other(stage):
    await learn_a_pace(stage)
    await together(stage.get("/other") for _ in range(20))
    assert spread(stage) < 0.01
    await together(stage.get(f"/items/{n}") for n in range(20))
    assert spread(stage) > 0.3


@on_stage()
async def test_pace_saves_up_while_clients_are_idle(stage):
    await learn_a_pace(stage)
    await sleep(3)
    await together(stage.get(f"/items/{n}") for n in range(10))
    assert spread(stage) < 0.01


@on_stage()
async def test_pace_that_is_not_refused_is_gone_after_20_seconds(stage):
    await learn_a_pace(stage)
    await sleep(20)
    await together(stage.get(f"/items/{n}") for n in range(3000))
    assert spread(stage) < 0.01
