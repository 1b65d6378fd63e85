"""Which connection an attempt gets, and what becomes of it."""

from asyncio import create_task, sleep

import pytest

from tests.support.simulation.peers import CLOSE
from tests.support.simulation.stage import later, on_stage, together
from tests.support.simulation.wire import raw_api, raw_client, reply_head, request_head

OK, NTLM = [reply_head()], "Authorization: NTLM abc\r\n"


@pytest.mark.parametrize(
    ("method", "body", "idle", "connections"),
    [
        ("GET", b"", 25, 1),
        ("POST", b"", 0.9, 1),
        ("POST", b"", 1.1, 2),
        ("PUT", b"", 1.1, 2),
        ("OPTIONS", b"bolt", 1.1, 2),
        ("HEAD", b"", 1.1, 2),
    ],
)
@on_stage(retry={"methods": ["GET", "PUT", "OPTIONS"]})
async def test_only_a_plain_read_takes_a_connection_that_was_idle_for_over_a_second(
    stage, method, body, idle, connections
):
    await stage.get()
    await sleep(idle)
    await stage.call(method, body=body, timeout=1)
    assert stage.connections == connections


@pytest.mark.parametrize(
    "answer",
    [[reply_head(200, 0, "Connection: close\r\n")], [reply_head(200, 5), 3, b"later"], [3, *OK]],
    ids=["close", "half", "none"],
)
@on_stage(retry=False, timeouts={"attempt": 1, "idle": 1})
async def test_connection_is_closed_unless_its_exchange_was_whole_and_may_be_followed(stage, answer):
    ends = raw_api(stage, answer)
    await stage.get()
    await sleep(0.1)
    assert ends[0].closed


@on_stage()
async def test_connection_is_closed_if_the_request_was_refused_before_its_end(stage):
    ends = raw_api(stage, [reply_head(413)])
    await raw_client(stage, request_head("POST", 8), b"half")
    await sleep(1)
    assert ends[0].closed


@on_stage()
async def test_connection_that_carried_a_whole_body_is_used_again(stage):
    await stage.post()
    await stage.post()
    assert stage.connections == 1


@pytest.mark.parametrize("farewell", [CLOSE, reply_head(408)], ids=["close", "408"])
@on_stage(on_database=True, retry=False)
async def test_write_takes_another_connection_if_its_pooled_one_ends_while_it_is_noted(stage, farewell):
    ends = raw_api(stage, [*OK, 0.2, farewell], OK)
    await stage.get()
    stage.disk.delay = 0.5
    assert ((await stage.post()).status, [end.closed for end in ends]) == (200, [True, False])


@on_stage(on_database=True, retry=False)
async def test_write_whose_new_connection_closes_while_it_is_noted_was_never_sent(stage):
    raw_api(stage, OK, greeting=[0.2, CLOSE])
    stage.disk.delay = 0.5
    assert (await stage.post()).error == "connect_failed"
    await sleep(2)
    assert stage.journal() == []


@on_stage(on_database=True)
async def test_such_a_write_is_retried(stage):
    raw_api(stage, OK, greeting=[0.2, CLOSE])
    stage.disk.delay = 0.5
    assert (await stage.post()).status == 200


@on_stage(on_database=True)
async def test_answer_of_a_full_server_before_any_request_reaches_the_client(stage):
    raw_api(stage, OK, greeting=[0.2, reply_head(503), CLOSE])
    stage.disk.delay = 0.5
    assert (await stage.post()).status == 503


@on_stage(on_database=True)
async def test_write_whose_client_leaves_while_it_is_noted_is_not_sent_and_returns_its_connection(stage):
    stage.disk.delay = 0.8
    await stage.post(timeout=0.4)
    await sleep(1)
    await stage.get()
    assert ([seen.method for seen in stage.requests], stage.connections) == (["GET"], 1)


@on_stage(retry=False)
async def test_pause_that_begins_while_a_call_connects_holds_it(stage):
    stage.script((1, later(3)), 200)
    first = create_task(stage.get())
    await sleep(0.5)
    stage.connect_takes = 1
    await stage.get()
    await first
    assert (stage.times()[1] > 4, stage.connections) == (True, 2)


@on_stage()
async def test_authenticated_connection_serves_its_own_client_and_no_other(stage):
    ends = raw_api(stage, OK)
    await raw_client(stage, request_head(fields=NTLM, path="/mine"), 2, request_head("POST", path="/mine"))
    await sleep(0.5)
    await stage.get("/other")
    await sleep(2)
    assert [(end.data.count(b"/mine"), end.data.count(b"/other")) for end in ends] == [(2, 0), (0, 1)]


@on_stage(rate_limit="1/s")
async def test_call_that_a_slow_connect_bunched_up_keeps_the_rate_and_its_connection(stage):
    stage.connect_takes = 1.5
    first = create_task(stage.get())
    await sleep(0.5)
    stage.connect_takes = 0.6
    await stage.get()
    await first
    assert (stage.times()[1] - stage.times()[0] >= 1, stage.connections) == (True, 2)


async def meet_a_pause_while_connecting(stage):
    ends = raw_api(stage, [1, reply_head(429, 0, "Retry-After: 3\r\n")], [0.5, *OK])
    first = create_task(stage.get())
    await sleep(0.5)
    stage.connect_takes = 1
    await stage.get()
    await first
    return ends


@on_stage(retry=False)
async def test_call_that_meets_a_pause_leaves_its_connection_to_the_pool(stage):
    ends = await meet_a_pause_while_connecting(stage)
    stage.parts.pool.close_idle(float("inf"))
    await sleep(0.1)
    assert [end.closed for end in ends] == [True, True]


@on_stage(retry=False, rate_limit={"concurrency": 2})
async def test_call_that_meets_a_pause_keeps_no_slot(stage):
    await meet_a_pause_while_connecting(stage)
    await sleep(600)
    await together(stage.get() for _ in range(2))
    assert stage.times()[-1] - stage.times()[-2] < 0.5


@on_stage(rate_limit="1/s")
async def test_call_that_must_wait_for_its_rate_again_leaves_its_connection_to_the_pool(stage):
    ends = raw_api(stage, OK)
    stage.connect_takes = 1.5
    first = create_task(stage.get())
    await sleep(0.5)
    stage.connect_takes = 0.6
    await together([first, stage.get()])
    stage.parts.pool.close_idle(float("inf"))
    await sleep(0.1)
    assert [end.closed for end in ends] == [True, True]


@on_stage()
async def test_client_with_an_authenticated_connection_shares_those_to_other_hosts(stage):
    raw_api(stage, OK)
    await raw_client(stage, request_head(fields=NTLM).replace(b"api.test", b"other.test"), 1, request_head())
    await sleep(2)
    await stage.get()
    assert stage.connections == 2


@on_stage(retry=False)
async def test_read_that_a_pooled_connection_does_not_acknowledge_is_sent_again_after_two_seconds(stage, monkeypatch):
    stage.script(200, (60, 200), 200)
    await stage.get()
    monkeypatch.setattr("proxy.net.connection.Connection.unacknowledged", lambda _: True)
    assert (await stage.timed(stage.get()), stage.connections) == ((200, 2), 2)
