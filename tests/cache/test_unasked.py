"""`fresh` and `stale`: replies that are given without the API's word."""

import asyncio
import json

import pytest

from tests.support.simulation.instance import config_of
from tests.support.simulation.operations import as_json
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.prices import Prices, after
from tests.support.simulation.stage import later, on_stage, together

ANN = {"Authorization": "Bearer ann"}


@on_stage(cache="60s", rate_limit="2/h", timeouts={"wait": "1s"})
async def test_fresh_reply_takes_no_turn_and_has_no_rate_limit_headers(stage):
    Prices(stage, {"X-RateLimit-Remaining": 9})
    await stage.get()
    hits = [await after(10, stage.get()) for _ in range(5)]
    assert ({got.body for got in hits}, len(stage.requests)) == ({b"v1"}, 1)
    assert "x-ratelimit-remaining" not in hits[0].headers
    assert (hits[0].headers["age"], hits[0].headers["cache-status"]) == ("10", "Outrigger; hit; ttl=49")


@on_stage()
async def test_write_that_was_under_way_as_the_cache_came_on_ends_its_replies(stage):
    stage.script((10, 201), reply(body=b"before"), reply(body=b"after"))
    writing = asyncio.ensure_future(stage.post())
    await asyncio.sleep(1)
    await stage.parts.cache.prepare(config_of(json.dumps({"hosts": {stage.host: {"cache": "60s"}}})))
    stage.reload(cache="60s")
    await stage.parts.cache.open(stage.parts.router.config)
    assert [(await after(1, stage.get())).body for _ in range(2)] == [b"before"] * 2
    await writing
    assert (await stage.get()).body == b"after"


@on_stage(cache="60s")
async def test_freshness_ends_and_a_304_renews_it(stage):
    prices = Prices(stage)
    for pause in (0, 61, 30):
        await after(pause, stage.get())
    assert (len(stage.requests), prices.sent) == (2, 1)


@on_stage(cache="60s")
async def test_hit_has_its_own_correlation_id(stage):
    stage.script(lambda request: reply(200, {"X-Correlation-ID": request.headers["x-correlation-id"]}))
    await stage.get(headers={"X-Correlation-ID": "a"})
    assert (await stage.get(headers={"X-Correlation-ID": "b"})).headers["x-correlation-id"] == "b"
    assert len(stage.requests) == 1


@on_stage(cache="60s")
async def test_nothing_is_fresh_after_the_date_is_set_back(stage):
    Prices(stage)
    await stage.get()
    stage.jump(-3600)
    await stage.get()
    assert len(stage.requests) == 2


@pytest.mark.parametrize(
    "directive", [{"Cache-Control": "no-cache"}, {"Pragma": "no-cache"}, {"Cache-Control": "max-age=0"}]
)
@on_stage(cache="60s")
async def test_client_can_have_the_api_asked_and_the_others_gain_by_it(stage, directive):
    prices = Prices(stage)
    await stage.get()
    prices.version = 2
    assert [(await stage.get(headers=directive)).body, (await stage.get()).body, len(stage.requests)] == [
        b"v2",
        b"v2",
        2,
    ]


@pytest.mark.parametrize("instance", [0, 1])
@on_stage(cache="60s", instances=2)
async def test_write_in_any_process_ends_every_older_reply(stage, instance):
    Prices(stage)
    await stage.get("/prices", headers=ANN)
    await stage.post("/other", instance=instance)
    assert (await stage.get("/prices", headers=ANN)).body == b"v2"


@on_stage(cache="60s", retry={"methods": ["GET", "POST"]})
async def test_post_that_is_safe_to_repeat_counts_as_a_write(stage):
    Prices(stage)
    await stage.get()
    await stage.post()
    assert (await stage.get()).body == b"v2"


@on_stage(cache="60s")
async def test_no_older_reply_is_given_once_a_write_has_started(stage):
    stage.script(200, (5, 201), 200)
    await stage.get()
    await together([stage.post(), after(1, stage.get())])
    assert len(stage.requests) == 3


@on_stage(cache="60s")
async def test_reply_from_while_a_write_was_under_way_ends_with_that_write(stage):
    stage.script((5, 201), 200)
    await together([stage.post(), after(1, stage.get())])
    await stage.get()
    assert len(stage.requests) == 3


@on_stage(cache="60s", routes=[{"match": "POST /", "outbox": {"after": 0}}])
async def test_delivery_of_a_job_is_a_write(stage):
    Prices(stage)
    await stage.get()
    await stage.post()
    assert (await after(2, stage.get())).body == b"v2"


@on_stage(cache="60s")
async def test_slow_reply_does_not_replace_a_newer_one(stage):
    stage.script((10, reply(200, body=b"old")), reply(200, body=b"new"))
    await together([stage.get(), after(1, stage.get())])
    stage.kill_and_restart()
    assert ((await stage.get()).body, len(stage.requests)) == (b"new", 2)


@pytest.mark.parametrize(
    ("directives", "headers", "is_hit"),
    [
        ("max-age=60", {}, True),
        ("max-age=5", {}, False),
        ("private, max-age=60", {}, False),
        ("private, max-age=60", ANN, True),
        ("s-maxage=60, max-age=0", {}, True),
        ("s-maxage=60, max-age=0", ANN, False),
        ("max-age=60, no-cache", {}, False),
        ('ext="max-age=60"', {}, False),
        ("max-age=5", {"Cache-Control": "max-stale=10"}, True),
        ("max-age=5, must-revalidate", {"Cache-Control": "max-stale"}, False),
        ("max-age=15", {"Cache-Control": "min-fresh=10"}, False),
    ],
)
@on_stage(cache="api")
async def test_api_says_what_is_fresh(stage, directives, headers, is_hit):
    Prices(stage, {"Cache-Control": directives})
    await stage.get(headers=headers)
    await after(10, stage.get(headers=headers))
    assert len(stage.requests) == (1 if is_hit else 2)


@pytest.mark.parametrize(
    ("headers", "is_hit"),
    [
        ({"Expires": "Fri, 01 Jan 2038 01:01:01 GMT"}, True),
        ({"Expires": "Fri, 01 Jan 2038 01:01:01 UTC"}, False),
        ({"Expires": "0"}, False),
        ({"Cache-Control": "max-age=60", "Age": "55"}, False),
        ({"Cache-Control": "max-age=60", "Age": "9" * 5000}, False),
    ],
)
@on_stage(cache="api")
async def test_api_may_make_any_status_fresh(stage, headers, is_hit):
    stage.script(reply(404, headers))
    await stage.get()
    assert ((await after(10, stage.get())).status, len(stage.requests)) == (404, 1 if is_hit else 2)


@on_stage(cache="api")
async def test_only_if_cached_asks_nobody(stage):
    got = await stage.get(headers={"Cache-Control": "only-if-cached"})
    assert (got.status, got.error, stage.requests) == (504, "not_cached", [])


@pytest.mark.parametrize("fault", [reply(500), reply(503), later(0.5), RESET])
@on_stage(cache={"stale": "1h"})
async def test_stale_reply_stands_in_after_one_attempt(stage, fault):
    prices = Prices(stage)
    await stage.get()
    prices.fault = fault
    got = await after(100, stage.get())
    assert (got.status, got.body, stage.logged("call")[-1]["cache"]) == (200, b"v1", "stale")
    assert stage.logged("call")[-1]["attempts"] == 1


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408])
@on_stage(cache={"stale": "1h"})
async def test_stale_reply_hides_no_refusal_and_does_not_come_back_after_it(stage, status):
    prices = Prices(stage)
    await stage.get()
    prices.fault = reply(status)
    assert (await stage.get()).status == status
    prices.fault = reply(503)
    assert (await stage.get()).status == 503


@on_stage(cache={"stale": "1h"})
async def test_nothing_is_sent_during_a_pause(stage):
    prices = Prices(stage)
    await stage.get()
    prices.fault = later(600)
    assert {await after(10, stage.timed(stage.get())) for _ in range(5)} == {(200, 0.0)}
    assert len(stage.requests) == 2


@on_stage(cache={"stale": "1h"})
async def test_read_that_a_stale_reply_can_answer_heeds_any_pause_of_its_credential(stage):
    prices, paths = Prices(stage), [f"/repos/{number}" for number in range(8)]
    await together(map(stage.get, paths))
    prices.fault = later(600)
    assert {(await stage.get(path)).status for path in paths} == {200}
    assert len(stage.requests) == len(paths) + 1
    await stage.get("/repos/0", headers=ANN, timeout=1)
    assert len(stage.requests) == len(paths) + 2


@on_stage(cache={"fresh": "10s", "stale": "60s"}, retry=False)
async def test_stale_counts_from_the_end_of_freshness(stage):
    prices = Prices(stage)
    await stage.get()
    prices.fault = reply(503)
    assert [(await after(pause, stage.get())).status for pause in (69, 2)] == [200, 503]


@on_stage(cache={"stale": "1h"}, retry=False)
async def test_stale_reply_is_not_given_after_a_write(stage):
    prices = Prices(stage)
    await stage.get()
    await stage.post()
    prices.fault = reply(503)
    assert (await stage.get()).status == 503


@on_stage(cache={"stale": "1h"}, retry=False)
async def test_write_that_cannot_connect_ends_no_stale_reply(stage):
    Prices(stage)
    await stage.get()
    stage.accepts = False
    assert (await after(2, stage.post())).error == "connect_failed"
    stage.script(503)
    assert (await stage.get()).headers["cache-status"].startswith("Outrigger; fwd=stale")


@on_stage(cache={"fresh": "api", "stale": "1h"}, retry=False)
async def test_api_can_forbid_a_stale_reply(stage):
    prices = Prices(stage, {"Cache-Control": "max-age=1, must-revalidate"})
    await stage.get()
    prices.fault = reply(503)
    assert (await after(5, stage.get())).status == 503


@on_stage(cache={"stale": "1h"}, timeouts={"total": "10s"})
async def test_stale_reply_comes_before_the_clients_timeout_if_the_api_hangs(stage):
    prices = Prices(stage)
    await stage.get()
    prices.takes = 500
    assert await stage.timed(stage.get()) == (200, 9.5)


@on_stage(cache={"stale": "1h"})
async def test_outage_behind_stale_replies_counts_as_trouble(stage):
    prices = Prices(stage)
    await stage.get()
    prices.fault = reply(503)
    await stage.get()
    await asyncio.sleep(0.1)
    failures = stage.parts.recorder.failures.of(stage.host)
    assert (failures.trouble().attempts, failures.succeeded()) == (1, 1)


LOGIN = {"url": "/login", "json": {"user": "erp"}, "token": {"json": "id"}, "lifetime": "1min"}


@on_stage(cache={"stale": "1h"}, login=LOGIN)
async def test_stale_stands_in_when_the_login_is_down_too(stage):
    stage.script(lambda request: as_json(200, id="t") if request.method == "POST" else reply(200, {"ETag": '"a"'}))
    assert [(await stage.get()).status for _ in range(2)] == [200, 200]
    stage.script(503)
    got = await after(300, stage.get())
    assert (got.status, got.error) == (200, None)


@on_stage(cache={"stale": "1h"})
async def test_stale_stands_in_for_a_short_reply_that_breaks_off(stage):
    """With no `stale`, the proxy retries this read, and its client gets a whole reply."""
    stage.script(200, b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nx", 200)
    await stage.get()
    assert (await stage.get()).body == b"ok"
