"""What a login sends, where its token goes, and who never sees it."""

import gzip
import json
from asyncio import create_task, sleep
from itertools import pairwise
from urllib.parse import parse_qs
from xml.etree import ElementTree

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from proxy.config.load import ConfigError, compile_config
from tests.support.peers import answer, get
from tests.support.programs import HOST, wait_for
from tests.support.secrets import pem_of, put_secret
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import on_stage, policy_of, together

LOGIN = {"url": "/session", "token": {"json": "id"}}
BY_COOKIE = {"url": "/session", "token": {"cookie": "sid"}, "set": {"Cookie": "sid={token}"}}
AWKWARD = "a\"b\\c<d>&e=f{jwt}é%20'"


def serve(stage, api=lambda request: 200, login=None):
    async def respond(request):
        await sleep(0.01)
        if "/session" not in request.path:
            return api(request)
        name = f"session-{len(logins(stage))}"
        issued = reply(200, {"Set-Cookie": f"sid={name}; Path=/"}, json.dumps({"id": name}).encode())
        return (login and login(request)) or issued

    stage.answer = respond


def logins(stage):
    return [seen for seen in stage.requests if "/session" in seen.path]


def place_cases(value):
    def body(kind, text):
        return {"headers": {"Content-Type": kind}, "body": text}

    return {
        "json": ({"json": {"a": [{"b": value}]}}, lambda seen: json.loads(seen.body)["a"][0]["b"]),
        "form": ({"form": {"a": value}}, lambda seen: parse_qs(seen.body.decode())["a"][0]),
        "query": ({"url": f"/session?a={value}", "method": "GET"}, lambda seen: parse_qs(seen.path[9:])["a"][0]),
        "header": ({"headers": {"A": value}}, lambda seen: seen.headers["a"]),
        "xml": (body("text/xml", f'<a b="{value}"/>'), lambda seen: ElementTree.fromstring(seen.body).get("b")),
        "json body": (body("application/json", f'{{"a": "{value}"}}'), lambda seen: json.loads(seen.body)["a"]),
        "whole body": (body("text/xml", value), lambda seen: seen.body.decode()),
    }


@pytest.mark.parametrize("place", place_cases(""))
@on_stage()
async def test_secret_arrives_as_it_is_wherever_it_stands(stage, place, tmp_path):
    settings, read = place_cases(put_secret(tmp_path / "password", AWKWARD))[place]
    stage.reload(login=LOGIN | settings)
    serve(stage)
    assert ((await stage.get()).status, read(stage.requests[0])) == (200, AWKWARD)


def test_only_what_is_written_bare_is_a_number_or_a_boolean_in_json(monkeypatch):
    monkeypatch.setenv("PIN", "1234")
    login = "{url: /s, token: {json: id}, json: {a: 5, b: true, c: '5', d: 007, e: '${PIN}', f: null}}"
    policy = compile_config(f"hosts: {{a.test: {{login: {login}}}}}".encode()).host("a.test", 80).rule.policy
    assert json.dumps(policy.login.json) == '{"a": 5, "b": true, "c": "5", "d": "007", "e": "1234", "f": null}'


def test_boolean_in_json_may_have_any_of_yamls_spellings():
    login = "{url: /s, token: {json: id}, json: {a: True, b: FALSE, c: 'True'}}"
    policy = compile_config(f"hosts: {{a.test: {{login: {login}}}}}".encode()).host("a.test", 80).rule.policy
    assert json.dumps(policy.login.json) == '{"a": true, "b": false, "c": "True"}'


@on_stage(login=BY_COOKIE)
async def test_session_cookie_replaces_the_clients_own_and_leaves_its_others(stage):
    serve(stage, lambda request: 200 if "session-2" in request.headers["cookie"] else 401)
    await stage.get(headers={"Cookie": "lang=de; sid=none; cart=7"})
    assert stage.requests[-1].headers["cookie"] == "lang=de; cart=7; sid=session-2"


@on_stage(login=BY_COOKIE)
async def test_redirect_may_bring_the_cookie_and_is_not_followed(stage):
    serve(stage, login=lambda _: reply(302, {"Location": "http://other.test/", "Set-Cookie": "sid=a"}))
    await stage.get("/items")
    assert [(seen.path, seen.headers.get("cookie")) for seen in stage.requests] == [
        ("/session", None),
        ("/items", "sid=a"),
    ]


@on_stage(login=BY_COOKIE)
async def test_client_gets_neither_the_session_nor_its_successor_but_other_cookies(stage):
    headers = {"set-cookie": "lang=de", "Set-Cookie": "sid=successor", "Location": "/a;sid=session-1"}
    serve(stage, lambda _: reply(403, headers, b"session-1 may not"))
    got = await stage.get()
    assert (got.headers["set-cookie"], got.headers["location"]) == ("lang=de", "/a;sid=*********")
    assert got.body == b"********* may not"


@on_stage(login=LOGIN)
async def test_error_that_arrives_in_pieces_does_not_show_the_token_either(stage):
    serve(stage, lambda _: [b"HTTP/1.1 400 -\r\nContent-Length: 9\r\n\r\nsess", 0.1, b"ion-1"])
    assert (await stage.post()).body == b"*********"


@pytest.mark.parametrize(
    "framing", [b"Content-Length: %d\r\n\r\n%s", b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"]
)
@on_stage(login=LOGIN)
async def test_compressed_error_that_quotes_the_token_is_unpacked_to_hide_it(stage, framing):
    packed = gzip.compress(b"session-1 may not")
    serve(stage, lambda _: [b"HTTP/1.1 403 -\r\nContent-Encoding: gzip\r\n" + framing % (len(packed), packed)])
    got = await stage.get()
    assert (got.body, got.headers.get("content-encoding")) == (b"********* may not", None)


@pytest.mark.parametrize("body", [gzip.compress(b"you may not", mtime=0), b"no gzip at all"], ids=["whole", "broken"])
@on_stage(login=LOGIN)
async def test_compressed_error_that_quotes_nothing_stays_as_it_came(stage, body):
    serve(stage, lambda _: reply(403, {"Content-Encoding": "gzip"}, body))
    got = await stage.get()
    assert (got.body, got.headers["content-encoding"]) == (body, "gzip")


@on_stage(login=LOGIN | {"token": {"header": "X-Session"}})
async def test_client_does_not_get_the_header_that_brings_tokens(stage):
    stage.script(reply(200, {"X-Session": "a"}), reply(200, {"X-Session": "b"}))
    assert "x-session" not in (await stage.get()).headers


@pytest.mark.parametrize("refusal", [401, 500, reply(200, body=b'{"error": "wrong password"}')], ids=str)
@on_stage(login=LOGIN)
async def test_wrong_password_is_tried_ever_more_seldom(stage, refusal):
    serve(stage, login=lambda _: refusal)
    while stage.now() < 40:
        assert (await stage.get()).error == "token_failed"
        await sleep(0.5)
    assert [int(later.at - earlier.at) for earlier, later in pairwise(stage.requests)] == [5, 10, 20]


@on_stage(login=LOGIN)
async def test_login_is_tried_again_after_a_gateways_error(stage):
    serve(stage, login=lambda _: len(logins(stage)) == 1 and 502)
    assert ((await stage.get()).status, len(logins(stage))) == (200, 2)


def with_password(file, password):
    return {"login": LOGIN | {"form": {"password": put_secret(file, password)}}}


@on_stage()
async def test_new_password_is_tried_at_once_and_a_reload_without_one_ends_no_cooldown(stage, tmp_path):
    serve(stage, login=lambda request: request.body != b"password=right" and 401)
    statuses = []
    for password in ("wrong", "wrong", "right"):
        stage.reload(**with_password(tmp_path / "password", password))
        statuses.append((await stage.get()).status)
    assert (statuses, len(logins(stage))) == ([502, 502, 200], 2)


@on_stage()
async def test_call_that_has_waited_through_a_rotation_logs_in_with_the_new_password(stage, tmp_path):
    limit = {"rate_limit": "1/min"}
    serve(stage, lambda request: 401 if stage.now() > 5 and "session-1" in request.headers["authorization"] else 200)
    stage.reload(**with_password(tmp_path / "password", "old"), **limit)
    await stage.get()
    waiting = create_task(stage.get())
    await sleep(1)
    stage.reload(**with_password(tmp_path / "password", "new"), **limit)
    await waiting
    assert [seen.body for seen in logins(stage)] == [b"password=old", b"password=new"]


@on_stage()
async def test_password_that_is_replaced_during_its_login_fails_no_call(stage, tmp_path):
    serve(stage, login=lambda request: request.body == b"password=old" and 401)
    stage.reload(**with_password(tmp_path / "password", "old"))
    waiting = create_task(stage.get())
    while not stage.requests:
        await sleep(0.001)
    stage.reload(**with_password(tmp_path / "password", "new"))
    assert (await waiting).status == 200


@on_stage()
async def test_job_logs_in_when_it_is_sent_also_after_a_restart_with_a_new_password(stage, tmp_path):
    serve(stage)
    stage.accepts = False
    await stage.restart_with(outbox=True, **with_password(tmp_path / "password", "old"))
    assert (await stage.post()).status == 202
    await stage.restart_with(outbox=True, **with_password(tmp_path / "password", "new"))
    stage.accepts = True
    await sleep(120)
    assert (stage.states(), [seen.body for seen in stage.requests]) == (["delivered"], [b"password=new", b"bolt"])


@on_stage(outbox={"after": 0}, login=LOGIN | {"form": {"user": "ann"}})
async def test_job_is_not_sent_as_another_user(stage):
    serve(stage)
    stage.accepts = False
    await stage.post()
    await stage.restart_with(outbox={"after": 0}, login=LOGIN | {"form": {"user": "bob"}})
    stage.accepts = True
    await sleep(120)
    assert (stage.requests, len(stage.logged("outbox_jobs_held"))) == ([], 1)


@on_stage(
    routes=[
        {
            "match": "POST /orders",
            "login": LOGIN,
            "reference": {"json": "n"},
            "lookup": {"url": "/orders?n={reference}", "found": {"json": "@"}},
        }
    ]
)
async def test_lookup_has_its_writes_session(stage):
    serve(stage, lambda request: "reset" if request.method == "POST" else reply(200, body=b'{"n": 1}'))
    assert (await stage.post("/orders", body=b'{"n": 1}')).status == 200
    assert (stage.requests[-1].path, stage.requests[-1].headers["authorization"]) == ("/orders?n=1", "Bearer session-1")


@on_stage()
async def test_each_host_under_a_wildcard_has_its_own_session(stage):
    serve(stage)
    stage.host = "*.shops.test"
    stage.reload(login=LOGIN)
    for stage.host in ("a.shops.test", "b.shops.test", "a.shops.test"):
        await stage.get()
    calls = [(seen.headers["host"][0], seen.headers.get("authorization", "login")) for seen in stage.requests]
    first, second = "Bearer session-1", "Bearer session-2"
    assert calls == [("a", "login"), ("a", first), ("b", "login"), ("b", second), ("a", first)]


@on_stage(login=LOGIN, upstream="http://real.test/v2")
async def test_path_goes_where_the_calls_go(stage):
    serve(stage)
    await stage.get()
    assert (stage.requests[0].headers["host"], stage.requests[0].path) == ("real.test", "/v2/session")


@pytest.mark.parametrize(
    ("key", "algorithm"),
    [
        (ec.generate_private_key(ec.SECP256R1()), "ES256"),
        (ec.generate_private_key(ec.SECP521R1()), "ES512"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ],
)
@on_stage()
async def test_jwt_has_the_algorithm_of_its_key_and_lives_for_three_minutes(stage, key, algorithm, tmp_path):
    put_secret(file := tmp_path / "key.pem", pem_of(key))
    stage.reload(login=LOGIN | {"jwt": {"key": str(file), "claims": {"iss": 7}}, "form": {"a": "{jwt}"}})
    serve(stage)
    await stage.get()
    unchecked = {"verify_exp": False, "verify_iat": False}
    claims = jwt.decode(stage.requests[0].body[2:], key.public_key(), [algorithm], unchecked)
    assert (claims["iss"], claims["exp"] - claims["iat"]) == ("7", 180)
    assert claims["iat"] < stage.date() < claims["exp"]


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        ({"login": LOGIN | {"url": "session"}}, "write a path"),
        ({"login": LOGIN | {"url": "https://ann:hunter2@a.test/"}}, "without a user"),
        ({"login": LOGIN | {"token": "id"}}, "{cookie: JSESSIONID}"),
        ({"login": LOGIN | {"json": "hunter2"}}, "pairs"),
        ({"login": LOGIN | {"json": {}, "form": {}}}, "one body"),
        ({"login": LOGIN | {"json": {}, "method": "GET"}}, "method: POST"),
        ({"login": LOGIN | {"body": "hunter2"}}, "Content-Type"),
        ({"login": LOGIN | {"set": {"Cookie": "sid"}}}, "needs {token}"),
        ({"login": LOGIN | {"lifetime": 0}}, "more than 0"),
        ({"login": LOGIN | {"form": {"a": "{jwt}"}}}, "needs `jwt"),
        ({"login": LOGIN | {"jwt": {"key": "/nonexistent/key.pem"}}}, "cannot be read"),
        ({"login": LOGIN | {"jwt": {"key": "-----BEGIN PRIVATE KEY-----\nhunter2"}}}, "a whole PEM"),
        ({"login": LOGIN, "aws": {"services": "sqs"}}, "together with `login`"),
        ({"aws": {"services": []}}, "at least one"),
        ({"aws": {"services": "sqs", "secret_access_key": "hunter2"}}, "needs `access_key_id`"),
        ({"aws": {"services": "sqs", "access_key_id": "a"}}, "needs `secret_access_key`"),
    ],
)
def test_mistake_is_named_without_a_secret(policy, advice):
    with pytest.raises(ConfigError) as error:
        policy_of(**policy)
    assert advice in str(error.value) and "hunter2" not in str(error.value)


@pytest.mark.parametrize("policy", [{"login": LOGIN}, {"aws": {"services": "sqs"}}], ids=["login", "aws"])
def test_it_is_for_one_api_and_for_named_clients(policy):
    with pytest.raises(ConfigError, match="belongs to one API"):
        compile_config(json.dumps({"defaults": policy}).encode())
    with pytest.raises(ConfigError, match="beyond loopback"):
        compile_config(json.dumps({"server": {"listen": "0.0.0.0:1"}, "hosts": {"a.test": policy}}).encode())


def test_password_does_not_travel_in_clear_to_a_public_name(start, api):
    corporate = api()
    proxy = start(hosts={"api.test": {"login": LOGIN, "upstream_proxy": corporate.url}})
    assert ("tls.required" in get(proxy, "http://api.test/").error["message"], corporate.calls) == (True, [])


def test_half_written_key_is_said_once_and_no_secret_shows_anywhere(with_policy, api, tmp_path):
    first, second = (ed25519.Ed25519PrivateKey.generate() for _ in range(2))
    put_secret(file := tmp_path / "key.pem", pem_of(first))
    server = api(lambda call: answer(200, b'{"id": "mysession"}') if "/session" in call.target else 500)
    login = LOGIN | {
        "url": "/session?word=" + put_secret(tmp_path / "password", "mypassword"),
        "jwt": {"key": str(file)},
        "json": {"a": "{jwt}", "b": "mypassword"},
        "set": {"X-Ticket": "{token}"},
    }
    proxy = with_policy(login=login, snapshots=True)

    put_secret(file, pem_of(second)[:60])
    proxy.logged("config_rejected")
    get(proxy, server.url)
    put_secret(file, pem_of(second))
    proxy.logged("config_loaded", 2)
    get(proxy, server.url)
    proxy.logged("token_refreshed", 2)
    signed = [json.loads(call.body)["a"] for call in server.calls if call.method == "POST"]
    for token, key in zip(signed, (first, second), strict=True):
        jwt.decode(token, key.public_key(), ["EdDSA"])
    assert len(proxy.logged("config_rejected")) == 1

    snapshots = wait_for(lambda: list((proxy.state / "snapshots").glob("*.json")))
    explained = proxy.run("explain", "--all", "GET", f"http://{HOST}/").stdout
    shown = proxy.output.read_text() + snapshots[0].read_text() + explained + proxy.admin("/status.json")[1]
    assert "login.json" in explained and "X-Ticket" in shown
    assert [one for one in ("mysession", "mypassword", *signed, pem_of(second)[30:60]) if one in shown] == []


@on_stage(login=BY_COOKIE)
async def test_wrong_password_backs_off_although_it_gets_a_guests_session_in_which_some_calls_work(stage):
    slow_refusal = [0.05, reply(401).encoded()]  # so that other calls have worked by then
    serve(stage, lambda request: 200 if request.path == "/public" else slow_refusal)

    async def keep_calling(path):
        while stage.now() < 4:
            await stage.get(path)

    await together(map(keep_calling, ["/private"] + ["/public"] * 4))
    assert len(logins(stage)) == 2


@pytest.mark.parametrize("outage", ["no connection", 502, 503])
@on_stage(login=LOGIN)
async def test_calls_go_through_soon_after_a_long_outage_of_the_login(stage, outage):
    stage.accepts = outage != "no connection"
    serve(stage, login=lambda _: stage.now() < 200 and outage)
    while stage.now() < 200:
        await stage.get()
        await sleep(10)
    stage.accepts = True
    assert (await stage.get()).status == 200


@on_stage(login=LOGIN, retry=False)
async def test_outage_does_not_lengthen_the_cooldown_after_a_refusal(stage):
    serve(stage, login=lambda _: [*[503] * 8, 500, None][len(logins(stage)) - 1])
    for _ in range(9):
        await stage.get()
        await sleep(9)
    assert (await stage.get()).status == 200


@on_stage(login=LOGIN)
async def test_call_that_no_session_may_make_does_not_keep_the_others_from_a_new_one(stage):
    ended = set()
    serve(stage, lambda request: 401 if request.path == "/admin" or request.headers["authorization"] in ended else 200)
    for _ in range(6):
        await sleep(100)
        await stage.get("/admin")
    await stage.get("/items")
    ended.add(stage.requests[-1].headers["authorization"])
    assert (await stage.get("/items")).status == 200


@on_stage(login=LOGIN)
async def test_url_that_is_both_served_and_refused_cuts_no_cooldown_short(stage):
    serve(stage, lambda request: 200 if request.body == b"ping" else 401)
    while stage.now() < 4:
        for body in (b"order", b"ping"):
            await stage.post("/soap", body=body)
    assert len(logins(stage)) == 2


@pytest.mark.parametrize("spelling", ["ab/cd+ef==", r"ab\/cd+ef==", "ab%2Fcd%2Bef%3D%3D", "ab/cd%2Bef%3D%3D"])
@on_stage(login=LOGIN)
async def test_token_is_hidden_however_an_error_spells_it(stage, spelling):
    refusal = f"HTTP/1.1 403 {spelling}\r\nWhy: {spelling}\r\nContent-Length: {len(spelling)}\r\n\r\n{spelling}"
    serve(stage, lambda _: [refusal.encode()], login=lambda _: reply(200, body=b'{"id": "ab/cd+ef=="}'))
    got, stars = await stage.get(), "*" * len(spelling)
    assert (got.line, got.headers["why"], got.body.decode()) == (f"HTTP/1.1 403 {stars}", stars, stars)


@pytest.mark.parametrize(("field", "shown"), [("error", "*********"), ("data", "session-1")])
@on_stage(login=LOGIN)
async def test_200_is_searched_for_the_token_only_if_it_holds_an_error(stage, field, shown):
    serve(stage, lambda _: reply(200, body=json.dumps({field: "session-1"}).encode()))
    assert json.loads((await stage.get()).body) == {field: shown}
