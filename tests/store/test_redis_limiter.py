"""The Redis limiter against a real Redis that is slow, fails over, or refuses."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager
from itertools import chain
from types import SimpleNamespace

import orjson
import pytest
import redis
from structlog.testing import capture_logs

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.limits.rate import Charge, Meter
from proxy.store.redis import client, rates
from proxy.store.redis.client import CONNECT_TIMEOUT, TIMEOUT
from proxy.store.redis.limiter import RedisLimiter
from proxy.store.redis.pauses import MOST_PAUSES
from tests.support.limits import most_in
from tests.support.programs import HOST, Redis
from tests.support.relay import Relay

pytestmark = pytest.mark.needs("redis-server")

PAUSES = "outrigger:1:pauses"
PATIENCE = 30


def per_second(calls):
    return {"api 1": Meter(calls, 1, 1.03, max(calls // 10, 1), True)}


def per_day(calls):
    return {"api 86400": Meter(calls, 86_400, 86_401, None, True)}


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """Or a pause of the machine would pass for an outage."""
    monkeypatch.setattr(client, "TIMEOUT", PATIENCE)
    monkeypatch.setattr(client, "CONNECT_TIMEOUT", PATIENCE)


def restore_timeouts(monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", TIMEOUT)
    monkeypatch.setattr(client, "CONNECT_TIMEOUT", CONNECT_TIMEOUT)


@pytest.fixture
def store(keep):
    return keep(Redis())


@pytest.fixture
def admin(keep, store):
    return keep(redis.Redis(HOST, store.port))


@pytest.fixture
def relay(keep, store):
    return keep(Relay(store.port))


@pytest.fixture
def logged(keep):
    events = keep(capture_logs())
    return lambda name: [event for event in events if event["event"] == name]


@pytest.fixture
async def instance(store, relay, logged):
    """Starts a limiter. Its `heard` lists the pauses that it was told of, and `catch_ups` counts its subscriptions."""
    started = []

    async def start(url=store.url, clock=SYSTEM_CLOCK):
        heard = []
        limiter = RedisLimiter(url, lambda *pause: heard.append(pause), lambda: heard.append("all lifted"), clock)
        limiter.heard = heard
        limiter.catch_ups = 0
        catch_up = limiter._pauses._catch_up

        async def counted_catch_up():
            await catch_up()
            limiter.catch_ups += 1

        limiter._pauses._catch_up = counted_catch_up
        started.append(limiter)
        await limiter.start()
        return limiter

    yield start
    await asyncio.gather(*(limiter.close() for limiter in started))
    assert not logged("internal_error")


async def listening(*limiters):
    """Until each has subscribed, and has read what was stored before."""
    await until(lambda: all(limiter.catch_ups for limiter in limiters))


async def reconnect(limiter, relay, store):
    limiter.catch_ups = 0
    relay.target = store.port
    await listening(limiter)


@asynccontextmanager
async def busy(limiters, meters, clients=20):
    """Gives a list for each limiter, which fills with the moments of its calls. Those are by Redis's clock."""
    moments, is_over = [[] for _ in limiters], False

    async def keep_calling(limiter, own):
        while not is_over:
            granted, wait = await limiter.reserve(meters, 0.25)
            if granted:
                own.append(limiter._timing.now() + wait)
            await asyncio.sleep(wait)

    calling = asyncio.gather(
        *(keep_calling(*one) for one in zip(limiters, moments, strict=True) for _ in range(clients))
    )
    try:
        yield moments
    finally:
        is_over = True
        await calling


async def each_calls_after(seconds, moments):
    soonest = time.time() + seconds
    await until(lambda: all(own and max(own) > soonest for own in moments))


def most_within(seconds, moments):
    return most_in(sorted(chain(*moments)), seconds)


async def test_waiting_reservations_share_one_write(instance, admin):
    limiter = await instance()
    admin.config_resetstat()
    answers = await asyncio.gather(*(limiter.reserve(per_day(150), 0) for _ in range(200)))
    assert [answer.granted for answer in answers] == [True] * 150 + [False] * 50
    assert admin.info("commandstats")["cmdstat_evalsha"]["calls"] < 10


async def test_batch_counts_each_route_on_its_own_and_all_on_the_host(instance):
    limiter, (route,) = await instance(), per_day(2).values()
    answers = await asyncio.gather(*(limiter.reserve({name: route} | per_day(5), 0) for name in "aaabbbccc"))
    assert [int(answer.granted) for answer in answers] == [1, 1, 0, 1, 1, 0, 1, 0, 0]


async def test_cost_that_one_instance_gives_back_is_free_for_another(instance):
    one, other = await instance(), await instance()

    async def granted(limiter, *charge):
        return (await limiter.reserve({"api cost": Meter(100, 60, 61, None, True, Charge(*charge))}, 0)).granted

    began = time.monotonic()
    assert [await granted(one, 80), await granted(other, 10), await granted(other, 80)] == [True, True, False]
    await granted(one, -70, time.monotonic() - began + 0.1)
    assert [await granted(other, 80), await granted(one, 1)] == [True, False]


async def test_without_a_rival_nothing_is_decoded(instance, monkeypatch):
    monkeypatch.setattr("proxy.store.redis.limiter._HEARTBEAT", 600)  # its own sync is a rival too
    limiter, decoded, decode = await instance(), [], rates.decode
    await limiter.reserve(per_day(9), 0)
    monkeypatch.setattr(rates, "decode", lambda stored: decoded.append(stored) or decode(stored))
    for _ in range(5):
        await limiter.reserve(per_day(9), 0)
    assert not decoded


async def test_busy_instance_does_not_shut_out_a_farther_one(instance, relay):
    near, far = await instance(), await instance(relay.redis_url)
    relay.round_trip = 0.05
    async with busy([near], per_day(10**9), clients=1):
        assert [(await far.reserve(per_day(10**9), 0)).granted for _ in range(3)] == [True] * 3


async def test_calls_go_on_within_the_rate_when_latency_rises(instance, relay):
    limiters = [await instance(relay.redis_url) for _ in range(3)]
    async with busy(limiters, per_second(50)) as moments:
        await asyncio.sleep(0.5)
        relay.round_trip = 0.2
        await each_calls_after(2, moments)
    assert most_within(1, moments) <= 50


@pytest.mark.parametrize("trouble", ["none", "dead", "frozen", "restarted"])
async def test_rate_holds_in_every_window_whatever_happens_to_redis(instance, store, monkeypatch, trouble):
    limiters = [await instance() for _ in range(3)]
    await until(lambda: all(limiter._members.count == 3 for limiter in limiters))
    async with busy(limiters, per_second(30)) as moments:
        await asyncio.sleep(0.3)
        if trouble != "none":
            restore_timeouts(monkeypatch)
            store.process.send_signal(signal.SIGSTOP if trouble == "frozen" else signal.SIGKILL)
            await until(lambda: not any(limiter.up for limiter in limiters))
        if trouble == "frozen":
            store.process.send_signal(signal.SIGCONT)
        if trouble == "restarted":
            await asyncio.to_thread(store.process.wait)
            await asyncio.to_thread(store.start)
        await until(lambda: all(limiter.up == (trouble != "dead") for limiter in limiters))
        await each_calls_after(1.5, moments)
    # An instance that loses Redis has not seen the others' last calls.
    assert most_within(1, moments) <= 30 if trouble == "none" else most_within(0.9, moments) <= 33


async def test_moment_is_chosen_a_round_trip_ahead_even_on_a_wrong_clock(instance, relay, admin):
    relay.round_trip = 0.2
    limiter = await instance(relay.redis_url, Clock(time.monotonic, lambda: time.time() + 0.09))
    for _ in range(3):
        await limiter.reserve(per_day(9), 0)
    (meter,) = per_second(50).values()

    async def is_on_time(key):
        _, wait = await limiter.reserve({key: meter}, 0.25)
        leaves = time.time() + wait
        _, moment, total, _ = orjson.loads(admin.get(f"outrigger:1:rate:{key}"))
        return total == 1 and leaves == pytest.approx(moment, abs=0.04)

    # A busy machine makes an answer late now and then. Without the lead, or by the wrong clock, all would be.
    assert any([await is_on_time(key) for key in "abcd"])


async def test_late_answer_is_reserved_again_but_not_on_the_quota(instance, relay, admin):
    limiter = await instance(relay.redis_url)
    relay.round_trip = 0.2
    assert (await limiter.reserve(per_second(50) | per_day(9), 0.25)).granted
    rate, quota = (orjson.loads(admin.get(f"outrigger:1:rate:api {period}"))[2] for period in (1, 86400))
    assert rate > 1 and quota == 1


async def test_reserving_again_is_capped(instance, admin, monkeypatch):
    limiter = await instance()
    monkeypatch.setattr(Meter, "is_late", lambda *_: True)
    async with asyncio.timeout(PATIENCE):
        assert (await limiter.reserve(per_day(99), 0.25)).granted
    assert orjson.loads(admin.get("outrigger:1:rate:api 86400"))[2] == 3


@pytest.mark.parametrize("after", [0, 0.05], ids=["queued", "under way"])
async def test_cancelled_reservation_harms_no_other(instance, relay, after):
    limiter = await instance(relay.redis_url)
    relay.round_trip = 0.1
    first, *others = [asyncio.create_task(limiter.reserve(per_day(9), 0)) for _ in range(3)]
    await asyncio.sleep(after)
    first.cancel()
    async with asyncio.timeout(PATIENCE):
        assert all(answer.granted for answer in await asyncio.gather(*others, limiter.reserve(per_day(9), 0)))
    assert limiter.up


async def test_acquire_that_is_cancelled_under_way_frees_the_slot(instance, relay, admin):
    limiter, other = await instance(relay.redis_url), await instance()
    relay.round_trip = 0.04
    asking = asyncio.create_task(limiter.acquire("api", "one", 1))
    async with asyncio.timeout(PATIENCE):
        while not admin.exists("outrigger:1:slots:api"):
            await asyncio.sleep(0)  # at each turn of the loop, so that the answer cannot come first
    asking.cancel()
    await until(lambda: admin.get("outrigger:1:slots:api") == b"[{},{}]")
    assert await other.acquire("api", "two", 1)


async def test_acquire_that_is_cancelled_as_it_is_granted_frees_the_slot(instance):
    limiter = await instance()

    async def first():
        await limiter.acquire("api", "one", 2)
        second.cancel()  # it has its answer from the same batch, and has yet to wake

    asking, second = asyncio.create_task(first()), asyncio.create_task(limiter.acquire("api", "two", 2))
    await asking
    assert await limiter.acquire("api", "three", 2) and second.cancelled()


async def test_release_gives_up_a_place_in_the_wait_queue(instance):
    limiter = await instance()
    assert [await limiter.acquire("api", holder, 1) for holder in ("one", "two")] == [True, False]
    for holder in ("two", "one", "one"):
        limiter.release("api", holder)
    assert await limiter.acquire("api", "three", 1)


async def test_close_leaves_no_caller_waiting(instance, relay):
    limiter = await instance(relay.redis_url)
    await listening(limiter)
    relay.fall_silent()
    asking = asyncio.create_task(limiter.reserve(per_day(9), 0))
    await asyncio.sleep(0.01)
    relay.is_silent = False
    await limiter.close()
    assert not (await asyncio.wait_for(asking, PATIENCE)).granted


async def test_failover_behind_one_address_is_one_outage(instance, relay, admin, keep, logged):
    limiter, new = await instance(relay.redis_url), keep(Redis())
    await asyncio.gather(*(limiter.reserve({f"{n}": meter}, 0) for n in range(20) for meter in per_day(9).values()))
    assert all([(await limiter.reserve(per_day(2), 0)).granted for _ in range(2)])
    relay.target = new.port
    admin.replicaof(HOST, new.port)
    await until(lambda: len(logged("redis_up")) == 2)
    await asyncio.sleep(1.5)
    assert limiter.up and len(logged("redis_down")) == 1
    with redis.Redis(HOST, new.port) as new_admin:
        await until(lambda: new_admin.exists("outrigger:1:rate:api 86400"))
    other = await instance(new.url)
    assert not (await other.reserve(per_day(2), 0)).granted
    other.announce("api", None, 60)
    await until(lambda: limiter.heard)


async def test_redis_that_is_too_slow_stays_down(instance, relay, logged, monkeypatch):
    limiter = await instance(relay.redis_url)
    restore_timeouts(monkeypatch)
    relay.round_trip = 0.6
    await until(lambda: not limiter.up)
    await asyncio.sleep(3)
    assert len(logged("redis_up")) == 1


async def test_user_without_channels_is_told_once_and_keeps_its_limits(instance, relay, admin, logged):
    admin.execute_command(
        "ACL", "SETUSER", "app", "on", ">secret", "~outrigger:*", "resetchannels", "+@all", "-@dangerous"
    )
    limiter = await instance(f"redis://app:secret@{HOST}:{relay.port}")
    limiter.announce("api", None, 60)
    await until(lambda: logged("redis_pauses_refused"))
    await asyncio.sleep(1.5)
    assert [(await limiter.reserve(per_day(1), 0)).granted for _ in range(2)] == [True, False]
    (warning,) = logged("redis_pauses_refused")
    assert "&outrigger:*" in warning["advice"] and relay.accepted <= 4 and not logged("redis_down")


async def test_values_that_are_not_ours_are_no_outage(instance, admin, logged):
    for key in ("members", "rate:api 86400", "slots:api"):
        admin.set(f"outrigger:1:{key}", '["a", "b", "c", []]')
    admin.zadd(PAUSES, {"junk": time.time() + 60})
    limiter = await instance()
    await listening(limiter)
    admin.publish(f"{PAUSES}:0", "junk")
    assert (await limiter.reserve(per_day(1), 0)).granted and await limiter.acquire("api", "one", 1)
    assert not logged("redis_down") and not limiter.heard


@pytest.fixture
async def paused(instance, relay, admin):
    """Two instances with two pauses. The far one is behind the relay."""
    near, far = await instance(), await instance(relay.redis_url)
    await listening(near, far)
    near.announce("api", None, 60)
    near.announce("api", "search", 60)
    await until(lambda: len(far.heard) == 2)
    far.heard.clear()
    return SimpleNamespace(near=near, far=far)


async def test_lift_reaches_the_others_and_ends_that_pause_alone(paused, admin):
    paused.near.announce("api", "search", 0)
    await until(lambda: paused.far.heard)
    assert paused.far.heard == [("api", "search", 0)] and not paused.near.heard
    assert admin.zrange(PAUSES, 0, -1) == [b'["api",null]']


async def test_lift_all_ends_the_pauses_before_it_and_none_after(paused, admin):
    paused.near.announce("before", None, 60)
    paused.near.lift_all()
    paused.near.announce("after", None, 60)
    await until(lambda: len(paused.far.heard) == 2)
    assert paused.far.heard == ["all lifted", ("after", None, pytest.approx(60, abs=2))]
    assert admin.zrange(PAUSES, 0, -1) == [b'["after",null]']


async def test_instance_that_was_away_learns_of_a_lift_once(paused, relay, store, admin):
    for heard in (["all lifted"], []):
        relay.cut()
        await until(lambda: not paused.far.up)
        if heard:
            paused.near.lift_all()
            await until(lambda: not admin.exists(PAUSES))
        await reconnect(paused.far, relay, store)
        assert paused.far.heard == heard
        paused.far.heard.clear()


@pytest.mark.parametrize("noticed", [True, False])
async def test_lift_made_during_an_outage_is_sent_after_it(paused, relay, store, admin, noticed):
    relay.cut()
    await until(lambda: not (noticed and paused.far.up))
    paused.far.lift_all()
    await until(lambda: not paused.far.up)
    await reconnect(paused.far, relay, store)
    await until(lambda: paused.near.heard)
    assert paused.near.heard == ["all lifted"] and not paused.far.heard and not admin.exists(PAUSES)


@pytest.mark.parametrize(("seconds", "key"), [(60, PAUSES), (0, "outrigger:1:lifts")])
async def test_many_subjects_keep_tasks_and_redis_bounded(instance, admin, seconds, key):
    limiter = await instance()
    tasks = len(asyncio.all_tasks())
    for flood in "ab":
        for n in range(3 * MOST_PAUSES):
            limiter.announce("api", f"{flood}{n}", seconds)
        assert len(asyncio.all_tasks()) < tasks + 5
        await until(lambda: any(f'"{flood}{n}"'.encode() in member for member in admin.zrange(key, -200, -1)))  # noqa: B023
    await until(lambda: admin.zcard(key) == MOST_PAUSES)  # the last batch ends by dropping the oldest
    assert admin.info("commandstats")["cmdstat_publish"]["calls"] <= 2 * MOST_PAUSES


async def test_flood_of_subjects_does_not_displace_the_pause_of_a_whole_key(instance, admin):
    limiter = await instance()
    limiter.announce("api", None, 600)
    for n in range(2 * MOST_PAUSES):
        limiter.announce("api", str(n), 60)
    await until(lambda: admin.zscore(PAUSES, '["api",null]'))


async def test_format_1_is_read(instance, admin):
    now = time.time()
    admin.set("outrigger:1:rate:api 86400", f"[2.0,{now},2,[[{now},2]]]")
    admin.set("outrigger:1:slots:api", f'[{{"0123456789ab1":{now + 5}}},{{}}]')
    admin.zadd(PAUSES, {'["api","search"]': now + 60})
    limiter = await instance()
    assert [(await limiter.reserve(per_day(3), 0)).granted for _ in range(2)] == [True, False]
    assert [await limiter.acquire("api", holder, 2) for holder in "ab"] == [True, False]
    await until(lambda: limiter.heard)
    assert limiter.heard == [("api", "search", pytest.approx(60, abs=5))]
