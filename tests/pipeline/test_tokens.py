"""OAuth2 client credentials, against oauthlib's server."""

import base64
from types import SimpleNamespace
from urllib.parse import unquote_plus

import pytest
from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

from tests.support.peers import answer, at_once, get, post
from tests.support.programs import HOST, wait_for

SECRET = "s3 cret:+%"


class Validator(RequestValidator):
    def __init__(self):
        self.issued, self.valid = [], set()

    def authenticate_client(self, request):
        given = request.client_id, request.client_secret
        if basic := request.headers.get("authorization"):
            given = tuple(map(unquote_plus, base64.b64decode(basic.split()[1]).decode().split(":")))
        request.client = SimpleNamespace(client_id=given[0])
        return given == ("app", SECRET)

    def validate_grant_type(self, *_):
        return True

    def validate_scopes(self, client_id, scopes, *_):
        return scopes == ["read", "write"]

    def save_bearer_token(self, token, request):
        self.issued.append(token["access_token"])
        self.valid.add(f"Bearer {token['access_token']}")


@pytest.fixture
def setting(api, pki, start):
    def make(lifetime=3600, **changes):
        tokens = Validator()

        def issue(seen):
            server = BackendApplicationServer(tokens, token_expires_in=lifetime)
            headers, body, status = server.create_token_response(endpoint.url, "POST", seen.body.decode(), seen.headers)
            return answer(status, body.encode(), headers)

        endpoint = api(issue, tls=pki.server())
        server = api(lambda seen: 201 if seen.headers["authorization"] in tokens.valid else 401)
        oauth2 = {
            "token_url": f"{endpoint.url}/token",
            "client_id": "app",
            "client_secret": SECRET,
            "scope": "read write",
        }
        return start(hosts={HOST: pki.trusted | {"oauth2": oauth2 | changes}}), server, endpoint, tokens

    return make


@pytest.mark.parametrize("client_auth", ["basic", "body"])
def test_each_revocation_brings_one_refresh_for_all_and_one_resend(setting, client_auth):
    proxy, server, _, tokens = setting(client_auth=client_auth)
    for refreshes in (1, 2, 3):
        assert {reply.status for reply in at_once(8, lambda _: post(proxy, server.url, body=b"x" * 200_000))} == {201}
        assert len(tokens.issued) == refreshes
        tokens.valid.clear()
    assert (len(proxy.logged("token_refreshed", 3)), proxy.metric("retries_total"), proxy.journal()) == (3, 0, [])
    assert not any(secret in proxy.output.read_text() for secret in (SECRET, *tokens.issued))


def test_token_is_renewed_by_its_lifetime_with_no_call_refused(setting):
    proxy, server, _, tokens = setting(lifetime=1)

    def uses_a_later_token():
        assert get(proxy, server.url).status == 201
        return server.calls[-1].headers["authorization"] != f"Bearer {tokens.issued[0]}"

    wait_for(uses_a_later_token, 30)
    assert [event["reason"] for event in proxy.logged("token_refreshed", 2)][:2] == ["first_use", "expiry"]


def test_refresh_that_does_not_help_is_not_repeated(setting):
    proxy, server, endpoint, _ = setting()
    server.answers[:] = [401]
    assert {get(proxy, server.url).status for _ in range(10)} == {401}
    assert (len(endpoint.calls), len(server.calls)) == (2, 11)


def test_wrong_secret_is_tried_once_and_nothing_is_sent_without_a_token(setting):
    proxy, server, endpoint, _ = setting(client_secret="wrong")
    assert {post(proxy, server.url).code_word for _ in range(5)} == {"token_failed"}
    assert (len(endpoint.calls), server.calls) == (1, []) and "invalid_client" in proxy.logged("token_failed")[0][
        "detail"
    ]
