"""A client that sends its write again: under `dedupe`, and after a delay that the proxy caused."""

from asyncio import create_task, sleep

import pytest

from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import on_stage, together
from tests.support.simulation.wire import raw_client, request_head

DEDUPE, HELD = {"idempotency": {"dedupe": "10m"}}, {"rate_limit": "1/s"}
FIRST, SECOND = reply(201, body=b"first"), reply(201, body=b"second")
ORDER_NO = {"reference": {"json": "no"}}


async def abandon(stage, first=FIRST, method="POST", **options):
    """A write that waits a second for its turn, if there is a limit, and whose client leaves before its reply."""
    stage.script(200, (2, first), SECOND)
    await stage.get()
    await stage.call(method, timeout=1.7, **{"body": b"bolt"} | options)


@pytest.mark.parametrize("after", [0, 5, 115])
@on_stage(**HELD)
async def test_duplicate_of_a_write_that_the_proxy_held_gets_its_reply_once(stage, after):
    await abandon(stage)
    await sleep(after)
    replay = await stage.post()
    assert (replay.body, replay.headers["outrigger-replayed"], (await stage.post()).body) == (
        b"first",
        "true",
        b"second",
    )
    await sleep(1)
    assert stage.journal() == []


@on_stage(**HELD)
async def test_reply_is_kept_until_a_client_takes_it(stage):
    await abandon(stage)
    await stage.post(timeout=0.4)
    await sleep(3)
    assert (await stage.post()).body == b"first"


@on_stage(**HELD)
async def test_proxy_answers_for_its_delay_for_two_minutes(stage):
    await abandon(stage)
    await sleep(125)
    assert (await stage.post()).body == b"second"


@on_stage()
async def test_duplicate_of_a_write_that_was_not_held_is_sent(stage):
    await abandon(stage)
    assert (await stage.post()).body == b"second"


@pytest.mark.parametrize("after", [0, 5])
@pytest.mark.parametrize(("status", "body"), [(302, b"first"), (400, b"second"), (429, b"second"), (503, b"second")])
@on_stage(**HELD)
async def test_refusal_is_not_replayed(stage, status, body, after):
    await abandon(stage, reply(status, body=b"first"))
    await sleep(after)
    assert (await stage.post()).body == body


@on_stage(**HELD)
async def test_duplicate_of_a_held_write_in_doubt_is_not_sent(stage):
    await abandon(stage, RESET)
    assert ((await stage.post()).error, len(stage.requests)) == ("outcome_unknown", 2)


@pytest.mark.parametrize(("method", "headers"), [("PUT", {}), ("POST", {"Idempotency-Key": "k"})])
@on_stage(**HELD)
async def test_unless_it_is_repeatable(stage, method, headers):
    await abandon(stage, RESET, method, headers=headers)
    assert (await stage.call(method, body=b"bolt", headers=headers)).body == b"second"
    await sleep(1)
    assert stage.journal() == []


@on_stage(**HELD)
async def test_held_write_whose_client_was_told_of_the_doubt_guards_nothing(stage):
    stage.script(200, RESET, SECOND)
    await stage.get()
    assert [(await stage.post()).status for _ in range(2)] == [502, 201]


@on_stage(**HELD)
async def test_identical_write_whose_client_still_waits_is_another_write(stage):
    stage.script((3, FIRST))
    await together(stage.post() for _ in range(3))
    assert len(stage.requests) == 3


@pytest.mark.parametrize("policy", [DEDUPE, HELD], ids=["dedupe", "held"])
@pytest.mark.parametrize("after", [0, 5])
@pytest.mark.parametrize(
    "other",
    [
        {"source": "10.0.0.2"},
        {"headers": {"User-Agent": "b"}},
        {"headers": {"Authorization": "b"}},
        {"body": b"nail"},
        {"path": "/?a"},
    ],
    ids=str,
)
@on_stage()
async def test_reply_goes_to_no_other_caller_and_no_other_write(stage, policy, other, after):
    stage.reload(**policy)
    await abandon(stage)
    await sleep(after)
    assert (await stage.post(**other)).body == b"second"


@on_stage(**DEDUPE)
async def test_caller_with_a_credential_is_the_same_from_any_address(stage):
    await abandon(stage, headers={"Authorization": "a"})
    assert (await stage.post(headers={"Authorization": "a"}, source="10.0.0.2")).body == b"first"


@on_stage(**DEDUPE, headers={"set": {"X-Api-Key": "of the file"}}, upstream="https://real.test")
async def test_credential_from_the_file_does_not_make_two_clients_one(stage):
    await abandon(stage)
    assert (await stage.post(source="10.0.0.2")).body == b"second"


@pytest.mark.parametrize(
    "signed",
    [
        lambda n: {
            "headers": {"Authorization": f"AWS4-HMAC-SHA256 Credential=AK/2027/s3, Signature={n}", "X-Amz-Date": n}
        },
        lambda n: {
            "headers": {"Authorization": f'OAuth oauth_consumer_key="a", oauth_nonce="{n}", oauth_signature="{n}"'}
        },
        lambda n: {"headers": {"X-Api-Key": "a", "X-Signature": n, "X-Nonce": n}},
        lambda n: {"path": f"/?symbol=a&timestamp={n}&signature={n}"},
    ],
)
@on_stage(**DEDUPE)
async def test_fresh_signature_makes_no_difference(stage, signed):
    await abandon(stage, **signed(1))
    assert (await stage.post(**signed(2))).body == b"first"


@pytest.mark.parametrize("after", [0, 5])
@pytest.mark.parametrize("policy", [DEDUPE, HELD], ids=["dedupe", "held"])
@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@on_stage()
async def test_value_set_to_5_to_3_and_to_5_ends_at_5(stage, policy, method, after):
    stage.reload(**policy)
    await abandon(stage, method=method, body=b"5")
    await sleep(after)
    for value in (b"3", b"5"):
        await stage.call(method, body=value)
    assert [seen.body for seen in stage.requests[1:]] == [b"5", b"3", b"5"]


@on_stage(**DEDUPE)
async def test_other_post_to_the_same_url_overtakes_nothing(stage):
    await abandon(stage)
    await stage.post(body=b"nail")
    assert (await stage.post()).body == b"first"


@on_stage(**HELD, **ORDER_NO)
async def test_write_with_the_same_reference_overtakes(stage):
    await abandon(stage, body=b'{"no": 1, "n": 5}')
    await stage.post("/amend", body=b'{"no": 1, "n": 3}')
    await stage.post(body=b'{"no": 1, "n": 5}')
    assert len(stage.requests) == 4


@on_stage(**DEDUPE, **ORDER_NO)
async def test_write_with_the_reference_of_an_unknown_one_is_refused_whatever_its_body(stage):
    stage.script(RESET, 201)
    bodies = b'{"no": "A", "at": 1}', b'{"no": "A", "at": 2}', b'{"no": "B"}', b'{"no": ""}'
    assert [(await stage.post(body=body)).status for body in bodies] == [502, 502, 201, 201]
    assert [entry.reference for entry in stage.journal() if entry.state == "unknown"] == ["A"]
    assert [event.get("reference") for event in stage.logged("call")] == ["A", "A", "B", None]


@on_stage(**DEDUPE, **ORDER_NO)
async def test_resend_with_a_new_timestamp_waits_for_the_first_of_its_reference(stage):
    await abandon(stage, RESET, body=b'{"no": "A", "at": 1}')
    assert ((await stage.post(body=b'{"no": "A", "at": 2}')).error, len(stage.requests)) == ("outcome_unknown", 2)


@on_stage(**DEDUPE)
async def test_dedupe_outlives_a_kill(stage):
    stage.script((5, 201))
    first = create_task(stage.post())
    await sleep(1)
    stage.kill_and_restart()
    await first
    assert ((await stage.post()).error, len(stage.requests)) == ("outcome_unknown", 1)


@on_stage(**DEDUPE)
async def test_dedupe_answers_503_while_the_journal_cannot_be_read(stage):
    stage.database.failing = True
    assert ((await stage.post()).error, stage.requests) == ("journal_failed", [])


@on_stage(**DEDUPE)
async def test_entry_of_a_rehearsal_blocks_no_live_call(stage):
    stage.reload(**DEDUPE, upstream="http://staging.test")
    stage.script(RESET, 201)
    await stage.post()
    stage.reload(**DEDUPE)
    assert (await stage.post()).status == 201


@on_stage(retry=False, idempotency={"dedupe": "1h", "generate": True, "lifetime": "5min"})
async def test_duplicate_is_sent_with_the_first_key_only_while_the_api_keeps_it(stage):
    stage.script(RESET, 403, 201)
    for seconds in (200, 101, 0):
        assert (await stage.post()).error == "outcome_unknown"
        await sleep(seconds)
    assert [seen.headers["idempotency-key"] for seen in stage.requests] == [stage.journal()[0].idempotency_key] * 2


@on_stage(**DEDUPE)
async def test_duplicate_of_a_conditional_write_in_doubt_is_not_sent(stage):
    stage.script(RESET, 412)
    for _ in range(2):
        await stage.post(headers={"Idempotency-Key": "k", "If-Match": "1"})
    assert len(stage.requests) == 1


@on_stage(**HELD, timeouts={"total": 3})
async def test_proxy_answers_for_a_held_write_that_its_total_cut_off(stage):
    stage.script(200, (2.5, 201))
    await stage.get()
    assert ([(await stage.post()).error for _ in range(2)], len(stage.requests)) == (["outcome_unknown"] * 2, 2)


@pytest.mark.parametrize(
    "pieces",
    [
        [b"HTTP/1.1 201 -\r\nContent-Length: 5\r\n\r\n", 2, b"first"],
        [b"HTTP/1.1 201 -\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nfi\r\n", 2, b"3\r\nrst\r\n0\r\n\r\n"],
    ],
)
@on_stage(**DEDUPE)
async def test_reply_whose_body_comes_after_its_client_left_is_replayed(stage, pieces):
    stage.script(pieces)
    await stage.post(timeout=1)
    await sleep(5)
    assert [entry.state for entry in stage.journal()] == ["reply_missed"]
    assert ((await stage.post()).headers["outrigger-replayed"], len(stage.requests)) == ("true", 1)


@pytest.mark.parametrize("query", ["signature_id={}", "start_timestamp={}&signature=a", "sign={}"])
@on_stage(**DEDUPE)
async def test_parameter_that_only_looks_like_part_of_a_signature_tells_writes_apart(stage, query):
    stage.script(RESET, 201)
    assert [(await stage.post("/?" + query.format(n))).status for n in (17, 18)] == [502, 201]


@on_stage(idempotency={"dedupe": 2})
async def test_duplicate_shares_the_reply_of_a_write_that_outlasts_the_window(stage):
    stage.script((3, FIRST), SECOND)
    await stage.post(timeout=0.7)
    assert (await stage.post()).body == b"first"


@on_stage(**DEDUPE, retry=False)
async def test_success_of_a_keyed_duplicate_leaves_its_entry_as_saved(stage):
    stage.script(RESET, 201)
    for _ in range(2):
        await stage.post(headers={"Idempotency-Key": "k"})
    await sleep(5)
    assert [entry.state for entry in stage.database.entries().values()] == ["saved"]


@on_stage(**DEDUPE, retry=False)
async def test_kill_during_a_keyed_duplicate_outdates_the_first_refusal(stage):
    stage.script((2, b"HTTP/1.1 422 -\r\nContent-Length: 9\r\n\r\n"), (9, 201))
    await stage.post(headers={"Idempotency-Key": "k"}, timeout=1)
    await sleep(5)
    stage.kill_and_restart()
    await stage.post(headers={"Idempotency-Key": "k"}, timeout=1)
    stage.kill_and_restart()
    await sleep(1)
    assert [entry.state for entry in stage.journal()] == ["unknown"]


@on_stage(retry={"backoff": {"base": 4, "jitter": "equal"}})
async def test_put_that_could_not_connect_is_not_retried_after_a_newer_one(stage):
    stage.accepts = False
    old = create_task(stage.call("PUT", body=b"old"))
    await sleep(1)
    stage.accepts = True
    await stage.call("PUT", body=b"new")
    assert ((await old).error, [seen.body for seen in stage.requests]) == ("connect_failed", [b"new"])


@on_stage(**DEDUPE, on_database=True)
async def test_copy_is_stopped_though_the_lease_of_its_killed_instance_has_yet_to_end(stage):
    stage.script((5, 201))
    first = create_task(stage.post())
    await sleep(1)
    stage.kill_and_restart()
    await first
    assert ((await stage.post()).error, len(stage.requests)) == ("outcome_unknown", 1)


@pytest.mark.parametrize("stalls_after", [0, 0.5], ids=["before its claim", "before it becomes a job"])
@on_stage(instances=2, outbox={"after": "2s"}, **ORDER_NO)
async def test_stalled_instance_does_not_hide_an_order_from_the_one_that_gets_its_resend(stage, stalls_after):
    await sleep(2)
    stage.script((3.5, FIRST), SECOND)
    stage.stall_store(5, after=stalls_after)
    order = {"body": b'{"no": "A-1"}', "headers": {"Content-Type": "application/json"}}
    await stage.post(timeout=3, instance=0, **order)
    await stage.post(instance=1, **order)
    await sleep(30)
    assert len(stage.requests) == 1


@on_stage(**HELD)
async def test_resend_that_is_read_one_turn_before_its_clients_hang_up_is_known(stage):
    request = request_head("POST", 4) + b"bolt"
    stage.script(200, (2, FIRST), SECOND)
    await stage.get()
    first, again = await raw_client(stage, request), await raw_client(stage)
    await sleep(1.7)
    again.transport.peer.protocol.data_received(request)
    await sleep(0)
    first.transport.peer.protocol.eof_received()
    first.transport.close()
    await sleep(10)
    assert again.data.endswith(b"first")


@pytest.mark.parametrize("reply_takes", [0.01, 2], ids=["answered", "under way"])
@pytest.mark.parametrize(("timeout", "sent"), [(0.05, 1), (60, 2)], ids=["its client left", "its client waits"])
@on_stage(instances=2, rate_limit={"concurrency": 1}, **DEDUPE)
async def test_held_write_is_not_sent_after_its_resend_to_another_instance(stage, reply_takes, timeout, sent):
    stage.script((1, 200), (reply_takes, FIRST))
    calls = [create_task(stage.get())]
    await sleep(0.1)
    calls.append(create_task(stage.post(timeout=timeout)))
    await sleep(0.1)
    assert (await stage.post(instance=1)).body == b"first"
    await sleep(10)
    assert ([request.method for request in stage.requests].count("POST"), stage.journal()) == (sent, [])
    assert all(call.done() for call in calls)


@on_stage(idempotency={"dedupe": "1m"})
async def test_saved_write_with_no_reference_is_kept_only_for_as_long_as_dedupe(stage):
    await stage.post()
    await sleep(50)
    assert len(stage.store.records()) == 1
    await sleep(50)
    assert stage.store.records() == []


@on_stage(outbox={"after": 0})
async def test_resend_joins_a_job_whose_client_left_while_it_was_being_stored(stage):
    await sleep(2)
    stage.stall_store(3)
    await stage.post(timeout=2)
    assert (await stage.post()).status == 202
    await sleep(10)
    assert len(stage.requests) == 1
