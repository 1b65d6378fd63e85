"""When a token is fetched, which calls wait for it, and what a 401 brings."""

import json
from asyncio import create_task, sleep
from base64 import b64encode
from itertools import pairwise

import pytest

from proxy.config.load import compile_config
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import later, on_stage, together

OAUTH2 = {"token_url": "http://api.test/token", "client_id": "shop", "client_secret": "a b"}
with_tokens = on_stage(oauth2=OAUTH2)


def token(name, **more):
    return reply(200, body=json.dumps({"access_token": name} | more).encode())


def serve(stage, tokens, answers=(200,)):
    """Two scripts: the token endpoint's and the API's."""
    stage.script(*tokens)
    of_endpoint = stage.answer
    stage.script(*answers)
    of_api = stage.answer
    stage.answer = lambda request: (of_endpoint if request.path == "/token" else of_api)(request)


def only(name):
    return lambda request: 200 if request.headers["authorization"] == f"Bearer {name}" else 401


def fetches(stage):
    return [seen for seen in stage.requests if seen.path == "/token"]


def used(stage):
    return "".join(seen.headers["authorization"][-1] for seen in stage.requests if seen.path != "/token")


async def rests(stage, seconds):
    """The whole seconds between fetches, under steady calls."""
    while stage.now() < seconds:
        await stage.get()
        await sleep(0.25)
    return [int(second.at - first.at) for first, second in pairwise(fetches(stage))]


A, B, C = map(token, "abc")


@with_tokens
async def test_calls_share_one_fetch(stage):
    serve(stage, [A, B])
    await together(stage.get() for _ in range(3))
    await sleep(3000)
    await stage.get()
    assert (used(stage), len(fetches(stage))) == ("aaaa", 1)


@pytest.mark.parametrize(("life", "renewed_at"), [(100, 80), (3000, 2700)])
@with_tokens
async def test_token_is_renewed_near_its_end_and_no_call_waits_for_that(stage, life, renewed_at):
    serve(stage, [token("a", expires_in=life), B])
    for at in (0, renewed_at - 0.5, renewed_at + 0.5, renewed_at + 1):
        await sleep(at - stage.now())
        await stage.get()
    assert (used(stage), [event["reason"] for event in stage.logged("token_refreshed")]) == (
        "aaab",
        ["first_use", "expiry"],
    )


@with_tokens
async def test_token_that_comes_expired_serves_for_a_second(stage):
    serve(stage, [token("a", expires_in=0), B])
    for pause in (0, 0.5, 0.6):
        await sleep(pause)
        await stage.get()
    assert used(stage) == "aab"


@with_tokens
async def test_token_outlives_a_failed_renewal_but_not_its_own_end(stage):
    serve(stage, [token("a", expires_in=100), 400])
    errors = []
    for pause in (0, 90, 1, 10):
        await sleep(pause)
        errors.append((await stage.get()).error)
    assert errors == [None, None, None, "token_failed"]


@with_tokens
async def test_401_brings_one_refresh_for_all_and_a_resend_of_any_method(stage):
    serve(stage, [A, B, C], [only("b")])
    got = await together(stage.post() for _ in range(3))
    assert ({one.status for one in got}, used(stage), stage.logged("retry")) == ({200}, "aaabbb", [])


@with_tokens
async def test_late_401_takes_the_token_that_is_already_there(stage):
    serve(stage, [A, B, C], [(2, 401), only("b")])
    got = await together(stage.get() for _ in range(2))
    assert ({one.status for one in got}, len(fetches(stage))) == ({200}, 2)


@with_tokens
async def test_second_401_goes_to_the_client_although_a_newer_token_is_there(stage):
    serve(stage, [A, token("b", expires_in=1), C], [401, (3, 401), 200])
    slow = create_task(stage.get())
    await sleep(2)
    await stage.get()
    assert ((await slow).status, used(stage)) == (401, "abc")


@with_tokens
async def test_401_is_passed_on_if_the_refresh_fails(stage):
    serve(stage, [A, 400], [401])
    assert ((await stage.get()).status, used(stage)) == (401, "a")


@with_tokens
async def test_401_during_an_outage_of_the_token_endpoint_is_told_as_that_outage(stage):
    serve(stage, [A, 503], [401])
    assert [(await stage.get()).error for _ in range(2)] == ["token_failed"] * 2


@on_stage(oauth2=OAUTH2, retry={"attempts": 2})
async def test_resend_after_a_401_spends_no_attempt(stage):
    serve(stage, [A, B], [401, 503, 503, 200])
    assert ((await stage.get()).status, used(stage)) == (503, "abb")


@on_stage(oauth2=OAUTH2, rate_limit={"rate": "2/min", "burst": 2}, timeouts={"wait": 5})
async def test_client_gets_the_reply_before_a_401_whose_resend_is_refused(stage):
    serve(stage, [A, B], [503, 401, 200])
    assert ((await stage.call("PUT", body=b"bolt")).status, used(stage)) == (503, "aa")


@on_stage(oauth2=OAUTH2, rate_limit={"rate": "2/10s", "burst": 2}, idempotency={"lifetime": 3})
async def test_401_does_not_let_a_write_be_resent_past_the_life_of_its_key(stage):
    serve(stage, [A, B], [503, 401, 200])
    await stage.post(headers={"Idempotency-Key": "k"})
    assert used(stage) == "aa"


@with_tokens
async def test_401_does_not_resend_a_write_that_a_newer_one_has_overtaken(stage):
    serve(stage, [A, B], [(2, 401), 200])
    older = create_task(stage.call("PUT", body=b"old"))
    await sleep(1)
    await stage.call("PUT", body=b"new")
    assert ((await older).status, used(stage)) == (401, "aa")


@on_stage(oauth2=OAUTH2, cache={"stale": "1h"})
async def test_stale_reply_stands_in_after_a_401_while_the_token_endpoint_is_down(stage):
    serve(stage, [A, 503], [reply(200, body=b"kept"), 401])
    assert [(await stage.get()).body for _ in range(3)] == [b"kept"] * 3


@on_stage(oauth2=OAUTH2, rate_limit="1/s")
async def test_learned_timeout_does_not_refuse_the_resend_after_a_401(stage):
    serve(stage, [A, (3, B)], [(60, 200), only("b")])
    await stage.get(timeout=1)
    await sleep(5)
    assert (await stage.post()).status == 200


@with_tokens
async def test_token_that_has_worked_is_replaced_although_a_long_call_met_its_end_first(stage):
    serve(stage, [A, B, C], [401, later(3), 200, 401, only("c")])
    slow = create_task(stage.get("/slow"))
    await sleep(1)
    await stage.get()
    await slow
    assert ((await stage.get()).status, used(stage)) == (200, "abbbbc")


@with_tokens
async def test_401_does_not_resend_a_write_whose_client_left(stage):
    serve(stage, [A, B], [(1, 401), 200])
    await stage.post(timeout=0.5)
    await sleep(2)
    assert used(stage) == "a"


@on_stage(oauth2=OAUTH2, idempotency={"lifetime": 2})
async def test_401_does_not_resend_a_write_in_doubt_whose_key_has_expired(stage):
    serve(stage, [A, B], [RESET, (3, 401), 200])
    assert ((await stage.post(headers={"Idempotency-Key": "k"})).error, used(stage)) == ("outcome_unknown", "aa")


@on_stage(oauth2=OAUTH2, rate_limit="1/s")
async def test_resend_after_a_401_goes_ahead_of_the_queue(stage):
    serve(stage, [A, B], [only("b")])
    await together(stage.get(f"/{n}") for n in range(3))
    first, second, *_ = [seen.path for seen in stage.requests if seen.path != "/token"]
    assert first == second


@on_stage(oauth2=OAUTH2, rate_limit="1/min", timeouts={"wait": 5})
async def test_resend_that_a_limit_refuses_gives_the_client_that_refusal_and_not_the_old_tokens_401(stage):
    serve(stage, [A, B], [only("b")])
    got = await stage.post()
    assert (got.status, got.error, used(stage)) == (429, "rate_limited", "a")


@with_tokens
async def test_resend_that_fails_gives_the_client_that_failure_and_not_the_old_tokens_401(stage):
    serve(stage, [A, B], [401, RESET])
    assert (await stage.get()).error == "upstream_closed"


@pytest.mark.parametrize(
    ("answer", "expected"), [(400, [5, 10]), (499, [5, 10]), (500, [1, 2, 4, 8]), (RESET, [1, 2, 4, 8])]
)
@on_stage(oauth2=OAUTH2, retry=False)
async def test_endpoint_that_fails_is_left_alone_for_a_doubling_while(stage, answer, expected):
    serve(stage, [answer])
    assert await rests(stage, 18) == expected


@with_tokens
async def test_that_while_ends_at_15_minutes(stage):
    serve(stage, [400])
    for _ in range(12):
        await stage.get()
        await sleep(901)
    assert len(fetches(stage)) == 12


@with_tokens
async def test_refresh_that_does_not_help_is_repeated_ever_later(stage):
    serve(stage, [A, B, C, A], [401])
    assert await rests(stage, 18) == [0, 5, 10]


@with_tokens
async def test_refresh_that_helps_starts_the_doubling_anew(stage):
    serve(stage, [A, B, C, A, B], [401, 401, only("c"), only("c"), 401])
    await stage.get()
    await sleep(6)
    await stage.get()
    assert (await rests(stage, 14))[2:] == [0, 5]


@on_stage(oauth2=OAUTH2, retry=False)
async def test_fetch_that_succeeds_starts_the_doubling_anew(stage):
    serve(stage, [500, 500, token("a", expires_in=1), 500])
    assert await rests(stage, 7) == [1, 2, 1, 1]


@with_tokens
async def test_resend_without_a_reply_does_not_vouch_for_the_new_token(stage):
    serve(stage, [A, B, C], [401, RESET, 401])
    await stage.post()
    await stage.get()
    assert len(fetches(stage)) == 2


@with_tokens
async def test_late_reply_to_the_old_token_does_not_vouch_for_the_new_one(stage):
    serve(stage, [A, B, C], [(1, 200), 401, (2, 401), 401])
    await together(stage.get() for _ in range(2))
    await stage.get()
    assert len(fetches(stage)) == 2


@with_tokens
async def test_token_that_expires_is_renewed_although_the_last_refresh_did_not_help(stage):
    serve(stage, [A, token("b", expires_in=2), C], [only("c")])
    statuses = []
    for pause in (0, 1.7, 0.1, 0.5):
        await sleep(pause)
        statuses.append((await stage.get()).status)
    assert statuses == [401, 401, 401, 200]


@pytest.mark.parametrize(
    "answer", [reply(300, body=A.body), token(5), token("a\r\nX: 1"), token(""), reply(body=b"[1]"), reply(body=b"<")]
)
@with_tokens
async def test_nothing_is_sent_without_a_usable_token(stage, answer):
    serve(stage, [answer])
    assert ((await stage.post()).error, used(stage), stage.journal()) == ("token_failed", "", [])


@pytest.mark.parametrize(("error", "shown"), [("invalid_client", "invalid_client"), ("Secret a b", "no usable token")])
@with_tokens
async def test_only_a_standard_error_of_the_endpoint_is_logged(stage, error, shown):
    serve(stage, [reply(400, body=json.dumps({"error": error}).encode())])
    await stage.get()
    assert [event["detail"] for event in stage.logged("token_failed")] == [f"the token endpoint answered 400: {shown}"]


@pytest.mark.parametrize(("timeouts", "seconds"), [({}, 30), ({"connect": 1, "attempt": 2}, 3), ({"total": 2}, 2)])
@with_tokens
async def test_silent_endpoint_holds_a_call_for_a_limited_time(stage, timeouts, seconds):
    stage.reload(oauth2=OAUTH2, timeouts=timeouts)
    serve(stage, [(100, A)])
    assert await stage.timed(stage.get()) == (502, seconds)


@with_tokens
async def test_silent_endpoint_counts_as_down(stage):
    serve(stage, [(100, A), B])
    await stage.get()
    await sleep(1.1)
    assert (await stage.get()).status == 200


@pytest.mark.parametrize(
    ("settings", "authorization", "form"),
    [
        ({}, f"Basic {b64encode(b'shop:a+b').decode()}", b""),
        ({"client_auth": "body", "scope": ["r", "w"]}, None, b"&scope=r+w&client_id=shop&client_secret=a+b"),
    ],
)
@with_tokens
async def test_secret_goes_in_the_header_or_in_the_form(stage, settings, authorization, form):
    stage.reload(oauth2=OAUTH2 | settings)
    serve(stage, [A])
    await stage.get()
    [seen] = fetches(stage)
    assert (seen.headers.get("authorization"), seen.body) == (authorization, b"grant_type=client_credentials" + form)


@with_tokens
async def test_reload_keeps_a_token_only_while_its_settings_stay(stage):
    serve(stage, [A, B])
    for reloads in ([], [{"oauth2": OAUTH2, "retry": False}], [{}, {"oauth2": OAUTH2}]):
        for policy in reloads:
            stage.reload(**policy)
        await stage.get()
    assert used(stage) == "aab"


@on_stage(oauth2=OAUTH2, retry={"max_body": 10})
async def test_401_does_not_resend_a_body_that_was_not_kept(stage):
    serve(stage, [A, B], [only("b")])
    assert ((await stage.post(body=b"x" * 100_000, timeout=5)).status, used(stage)) == (401, "a")


@with_tokens
async def test_token_that_expires_on_its_way_is_still_tried(stage):
    serve(stage, [(2, token("a", expires_in=1))])
    assert (await stage.get()).status == 200


@with_tokens
async def test_late_401_does_not_wait_for_the_renewal_of_a_newer_token(stage):
    serve(stage, [A, token("b", expires_in=10), (20, C)], [(9, 401), only("b")])
    late = create_task(stage.timed(stage.get()))
    for pause in (0.1, 8.4):
        await sleep(pause)
        await stage.get()
    assert await late == (200, 9)


@pytest.mark.parametrize(
    ("url", "target", "tells_the_proxy"),
    [("http://api.test/token", "http://api.test/token", True), ("https://api.test", "/", False)],
    ids=["plain", "tunnelled"],
)
@with_tokens
async def test_password_of_an_upstream_proxy_never_goes_through_its_tunnel(stage, url, target, tells_the_proxy):
    stage.reload(oauth2=OAUTH2 | {"token_url": url}, upstream_proxy="http://ann:secret@proxy.test:3128")
    stage.script(A)
    await stage.get()
    assert (stage.requests[0].path, "proxy-authorization" in stage.requests[0].headers) == (target, tells_the_proxy)


@pytest.mark.parametrize(("host", "seconds"), [("named.test", 2), ("unnamed.test", 4), ("api.test", 4)])
@with_tokens
async def test_fetch_has_the_policy_of_its_call_unless_the_file_names_another_host_for_it(stage, host, seconds):
    route = {"match": "GET /", "timeouts": {"connect": 2, "attempt": 2}}
    hosts = {
        "api.test": {"oauth2": OAUTH2 | {"token_url": f"http://{host}/token"}, "routes": [route]},
        "named.test": {"timeouts": {"connect": 1, "attempt": 1}},
    }
    stage.parts.reload(compile_config(json.dumps({"hosts": hosts}).encode()))
    serve(stage, [(100, A)])
    assert await stage.timed(stage.get()) == (502, seconds)


@pytest.mark.parametrize(("fault", "seconds"), [(503, 0), (RESET, 0), (reply(429, {"Retry-After": 2}), 2)])
@with_tokens
async def test_passing_fault_of_the_endpoint_is_retried(stage, fault, seconds):
    serve(stage, [fault, A])
    assert (await stage.get()).status == 200 and seconds <= stage.now() < seconds + 0.5


@with_tokens
async def test_endpoint_that_asks_for_a_long_pause_gets_it(stage):
    serve(stage, [reply(429, {"Retry-After": 60}), A])
    assert await rests(stage, 70) == [60]


@with_tokens
async def test_token_without_a_lifetime_is_kept_for_an_hour(stage):
    serve(stage, [A, B])
    for seconds in (3200, 500, 0):
        await stage.get()
        await sleep(seconds)
    assert used(stage) == "aab"


@pytest.mark.parametrize(("kind", "status"), [("DPoP", 502), ("mac", 502), ("bearer", 200), ("BearerToken", 200)])
@with_tokens
async def test_token_that_needs_a_proof_is_not_sent_as_a_bearer(stage, kind, status):
    serve(stage, [token("a", token_type=kind)])
    assert (await stage.get()).status == status


@pytest.mark.parametrize(("scope", "sent"), [("a,b", b"a%2Cb"), ("a, b", b"a+b"), (["a,b", "c"], b"a%2Cb+c")])
@with_tokens
async def test_request_is_shaped_as_the_file_says(stage, scope, sent):
    stage.reload(oauth2=OAUTH2 | {"scope": scope, "client_auth": "basic_raw", "params": {"audience": "x&y"}})
    serve(stage, [A])
    await stage.get()
    assert stage.requests[0].body == b"grant_type=client_credentials&scope=%s&audience=x%%26y" % sent
    assert stage.requests[0].headers["authorization"] == f"Basic {b64encode(b'shop:a b').decode()}"


@on_stage(oauth2=OAUTH2, rate_limit="1/min")
async def test_token_that_expires_in_the_queue_is_renewed_before_the_send(stage):
    serve(stage, [token("a", expires_in=30), B])
    await together(stage.get(f"/{n}") for n in range(2))
    assert used(stage) == "ab"


@pytest.mark.parametrize(("status", "tokens"), [(403, "ab"), (200, "a")])
@with_tokens
async def test_invalid_token_in_a_refusal_counts_as_a_401(stage, status, tokens):
    serve(stage, [A, B], [reply(status, {"WWW-Authenticate": 'Bearer error="invalid_token"'}), 200])
    assert ((await stage.post()).status, used(stage)) == (200, tokens)
