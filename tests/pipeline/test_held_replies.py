"""A reply that arrives in pieces: when it is held back for a retry, and when it flows."""

from asyncio import sleep

import pytest

from tests.support.simulation.peers import CLOSE
from tests.support.simulation.stage import OAUTH2, on_stage
from tests.support.simulation.wire import raw_api, raw_client, reply_head, request_head

OK, CHUNKED = [reply_head(200, 2) + b"ok"], b"HTTP/1.1 200 -\r\nTransfer-Encoding: chunked\r\n\r\n"
TOKEN = b'{"access_token":"a"}'


def slowly(status, seconds=0.5, length=1):
    return [reply_head(status, length), seconds, b"x" * length]


async def answered(stage, method="GET"):
    """The status that the client got, and when its first byte came."""
    client = await raw_client(stage, request_head(method))
    await sleep(10)
    return client.status, client.heard_at


@pytest.mark.parametrize(
    ("method", "first", "status"),
    [
        ("GET", slowly(503), 200),
        ("PUT", slowly(503), 200),
        ("GET", slowly(503, seconds=1.5), 503),
        ("GET", slowly(503, length=1 << 20), 200),
        ("GET", slowly(503, length=(1 << 20) + 1), 503),
    ],
    ids=["read", "write", "slow", "largest", "too large"],
)
@on_stage()
async def test_refusal_is_retried_if_a_mebibyte_and_a_second_hold_it(stage, method, first, status):
    raw_api(stage, first, OK)
    assert (await answered(stage, method))[0] == status


@pytest.mark.parametrize(("length", "attempts"), [(1, 2), (256 << 10, 2), ((256 << 10) + 1, 1)])
@on_stage()
async def test_read_whose_short_reply_breaks_is_retried(stage, length, attempts):
    raw_api(stage, [reply_head(200, length), 0.5, CLOSE], OK)
    await answered(stage)
    assert [event["error"] for event in stage.logged("retry")] == ["upstream_closed"] * (attempts - 1)


@on_stage(timeouts={"idle": 0.3}, breaker={"failures": 1})
async def test_reply_that_breaks_is_a_fault_of_the_api(stage):
    raw_api(stage, slowly(200), OK)
    await answered(stage)
    assert (await stage.get()).error == "circuit_open"


@on_stage(rate_limit={"concurrency": 1})
async def test_reply_that_broke_gives_its_slot_to_the_retry(stage):
    raw_api(stage, [reply_head(503, 5), 0.1, CLOSE], OK)
    assert (await answered(stage))[0] == 200


@on_stage()
async def test_read_whose_slow_reply_ends_well_is_sent_once(stage):
    raw_api(stage, slowly(200))
    assert (await answered(stage), len(stage.requests)) == ((200, 0.5), 1)


@pytest.mark.parametrize(
    ("method", "answer", "policy"),
    [
        ("POST", slowly(503), {}),
        ("POST", slowly(401), {}),
        ("PUT", slowly(200), {}),
        ("GET", slowly(200), {"retry": False}),
        ("GET", slowly(503), {"retry": False}),
        ("GET", [CHUNKED, 0.5, b"0\r\n\r\n"], {}),
        ("OPTIONS", slowly(200), {"retry": {"methods": ["GET"]}}),
    ],
)
@on_stage()
async def test_reply_flows_at_once_when_no_retry_could_follow(stage, method, answer, policy):
    stage.reload(**policy)
    raw_api(stage, answer)
    assert (await answered(stage, method))[1] == 0


@on_stage(retry={"max_body": 10})
async def test_reply_flows_at_once_when_the_request_was_not_kept(stage):
    raw_api(stage, slowly(503))
    client = await raw_client(stage, request_head("PUT", 100_000), b"x" * 100_000)
    await sleep(2)
    assert client.heard_at == 0


@on_stage(retry={"max_body": 10})
async def test_request_that_was_not_kept_is_not_retried(stage):
    stage.script(503, 200)
    assert ((await stage.call("PUT", body=b"x" * 100_000)).status, stage.logged("retry")) == (503, [])


@on_stage(timeouts={"wait": 0.3})
async def test_reply_is_held_no_longer_than_its_retry_could_leave(stage):
    raw_api(stage, slowly(503))
    assert await answered(stage) == (503, 0.3)


@pytest.mark.parametrize(
    ("first", "got"), [(slowly(401), (200, 0.5)), (slowly(401, 2), (401, 1)), (slowly(201), (201, 0))]
)
@on_stage(oauth2=OAUTH2)
async def test_401_is_held_for_a_new_token_and_no_other_reply_is(stage, first, got):
    token = [reply_head(200, len(TOKEN)) + TOKEN]
    raw_api(stage, token, first, token, OK)
    assert await answered(stage, "POST") == got


@pytest.mark.parametrize(("status", "received"), [(299, True), (300, False)])
@on_stage()
async def test_upload_goes_on_after_an_early_success_only(stage, status, received):
    ends = raw_api(stage, [reply_head(status)])
    await raw_client(stage, request_head("POST", 8), b"half", 1, b"rest")
    await sleep(2)
    assert ends[0].data.endswith(b"halfrest") is received


@pytest.mark.parametrize("status", [300, 503])
@on_stage(retry={"statuses": [300, 503]})
async def test_early_refusal_is_retried_while_the_upload_goes_on(stage, status):
    raw_api(stage, [reply_head(status)], [2, *OK])
    client = await raw_client(stage, request_head("PUT", 8), b"half", 1, b"rest")
    await sleep(5)
    assert client.status == 200


@on_stage(retry={"statuses": [202]})
async def test_write_with_a_body_is_polled(stage):
    stage.script(202, 200)
    assert (await stage.call("PUT", body=b"bolt")).status == 200


@on_stage()
async def test_connection_that_switched_protocols_carries_bytes_on(stage):
    upgrade = "Connection: upgrade\r\nUpgrade: chat\r\n"
    ends = raw_api(stage, [f"HTTP/1.1 101 -\r\n{upgrade}\r\n".encode()])
    await raw_client(stage, request_head(fields=upgrade), 1, b"hello")
    await sleep(2)
    assert ends[0].data.endswith(b"hello")


@pytest.mark.parametrize(("between", "status"), [([], 409), ([[CLOSE]], 200)], ids=["broken", "then unanswered"])
@on_stage()
async def test_reply_that_breaks_neither_raises_a_doubt_nor_rules_one_out(stage, between, status):
    raw_api(stage, [reply_head(200, 5), 0.1, CLOSE], *between, [reply_head(409)], OK)
    assert (await stage.get(headers={"Idempotency-Key": "k"})).status == status


@on_stage(breaker={"failures": 1})
async def test_reply_that_a_stop_cuts_short_is_no_fault_of_the_api(stage):
    raw_api(stage, slowly(200))
    await raw_client(stage, request_head())
    await sleep(0.2)
    stage.parts.stop_by(0)
    await sleep(1)
    assert stage.logged("circuit_opened") == []
