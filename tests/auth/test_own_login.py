"""A client's own login stays out of the proxy's session, which would else become that user's."""

import pytest

from tests.auth.test_login import BY_COOKIE
from tests.support.secrets import put_secret
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import on_stage

FORM, JSON, XML = ({"Content-Type": kind} for kind in ("application/x-www-form-urlencoded", "text/json", "text/xml"))


def cases(secret):
    """The proxy's login; a client's, as its target, headers and body; and another call to that URL."""
    rpc = '{"method": "login", "params": {"name": "bob", "p": "b"}}'
    soap = '<s:Envelope xmlns:s="a"><s:Body><Login><s:Word>%s</s:Word></Login></s:Body></s:Envelope>'
    return {
        "form": ({"form": {"u": "sync", "p": secret}}, ("/session", FORM, "u=bob&p=b"), "u=bob"),
        "written": ({"form": {"u": "sync", "password": "a"}}, ("/session/", FORM, "u=bob&password=b"), "u=bob"),
        "json": ({"json": {"method": "login", "params": {"p": secret}}}, ("/session", JSON, rpc), '{"params": {}}'),
        "json body": ({"headers": JSON, "body": f'{{"p": "{secret}"}}'}, ("/session", JSON, '{"p": "b"}'), "{}"),
        "xml": ({"headers": XML, "body": soap % secret}, ("/session", XML, soap % "b"), "<GetOrder/>"),
        "query": ({"url": f"/session?do=login&p={secret}"}, ("/session?do=login&p=b", FORM, ""), ""),
    }


def serve(stage):
    async def respond(request):
        is_the_proxys = request.headers.get("user-agent") == "outrigger"
        return reply(200, {"Set-Cookie": f"sid={'of-the-proxy' if is_the_proxys else 'of-a-client'}"})

    stage.answer = respond


@pytest.mark.parametrize("kind", cases(""))
@on_stage()
async def test_it_goes_as_it_is_and_other_calls_to_its_url_have_the_session(stage, kind, tmp_path):
    login, (target, headers, body), other = cases(put_secret(tmp_path / "password", "hunter2"))[kind]
    stage.reload(login=BY_COOKIE | login)
    serve(stage)
    await stage.post("/session", headers=headers, body=other.encode())
    answer = await stage.post(target, headers=headers | {"Cookie": "sid=old"}, body=body.encode())
    assert [seen.headers["cookie"] for seen in stage.requests[1:]] == ["sid=of-the-proxy", "sid=old"]
    assert answer.headers["set-cookie"] == "sid=of-a-client"


@on_stage(login={"url": "/session", "headers": {"Authorization": "Basic c3luYw=="}, "token": {"cookie": "sid"}})
async def test_login_by_a_header_keeps_the_clients(stage):
    serve(stage)
    await stage.post("/session", headers={"Authorization": "Basic Ym9i"})
    assert [seen.headers["authorization"] for seen in stage.requests] == ["Basic Ym9i"]


@pytest.mark.parametrize("field", ["query", "params"])
@on_stage()
async def test_calls_keep_the_session_where_no_field_tells_them_from_a_login(stage, field, tmp_path):
    secret = put_secret(tmp_path / "password", "hunter2")
    values = {"query": f'mutation {{ login(p: "{secret}") }}', "params": ["sync", secret]}
    stage.reload(login=BY_COOKIE | {"json": {field: values[field]}})
    serve(stage)
    await stage.post("/session", headers=JSON, body=b'{"query": "{ me }", "params": ["a", "b"]}')
    assert stage.requests[-1].headers["cookie"] == "sid=of-the-proxy"
