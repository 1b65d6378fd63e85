"""The manual's logins, against stand-ins that ask for what each vendor documents."""

import json
from asyncio import sleep
from datetime import UTC, datetime
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import PrivateFormat

from tests.support.manual import recipe
from tests.support.secrets import pem_of, put_secret
from tests.support.simulation.peers import reply
from tests.support.simulation.stage import on_stage, together

NO_CLOCK = {"verify_exp": False, "verify_iat": False}  # PyJWT reads the real one


class StandIn:
    """Accepts only the newest secret. `rotate` makes one, and returns the text of its file."""

    def __init__(self, stage):
        self.stage, self.logins, self.ends = stage, 0, {}

    async def __call__(self, request):
        await sleep(0.2)
        if (request.method, request.headers["host"], request.path) != ("POST", *self.login):
            return 200 if self.stage.date() < self.ends.get(self.token_in(request), 0) else 401
        self.check(request)
        self.logins += 1
        self.ends[token := f"token-{self.logins}"] = self.stage.date() + self.life
        return self.issue(token)

    def token_in(self, request):
        return request.headers["authorization"].removeprefix("Bearer ")


class Jira(StandIn):
    heading, file, life = "A session cookie", "password", 1800
    login = "jira.example.com", "/rest/auth/1/session"

    def rotate(self):
        self.password = f'pass"word-{self.logins}'
        return f"{self.password}\n"

    def check(self, request):
        assert request.headers["content-type"] == "application/json"
        assert json.loads(request.body) == {"username": "sync", "password": self.password}

    def issue(self, token):
        body = json.dumps({"session": {"name": "JSESSIONID", "value": token}}).encode()
        return reply(200, {"Set-Cookie": f"JSESSIONID={token}; Path=/; HttpOnly"}, body)

    def token_in(self, request):
        return request.headers["cookie"].removeprefix("JSESSIONID=")


class GitHub(StandIn):
    heading, file, life = "A GitHub App", "app.pem", 3600
    login = "api.github.com", "/app/installations/4711/access_tokens"

    def rotate(self):
        self.key = rsa.generate_private_key(65537, 2048)
        return pem_of(self.key, PrivateFormat.TraditionalOpenSSL)

    def check(self, request):
        assert request.headers["user-agent"]
        claims = jwt.decode(self.token_in(request), self.key.public_key(), ["RS256"], NO_CLOCK, issuer="Iv23liExample")
        assert claims["iat"] <= self.stage.date() < claims["exp"] <= self.stage.date() + 600

    def issue(self, token):
        expires_at = datetime.fromtimestamp(self.ends[token], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return reply(201, body=json.dumps({"token": token, "expires_at": expires_at}).encode())


class Google(StandIn):
    heading, file, life = "A Google service account", "service-account.json", 3599
    login = "oauth2.googleapis.com", "/token"

    def rotate(self):
        self.key = rsa.generate_private_key(65537, 2048)
        self.account = {
            "type": "service_account",
            "private_key_id": f"key-{self.logins}",
            "private_key": pem_of(self.key),
            "client_email": "sync@shop.iam.gserviceaccount.com",
            "token_uri": "https://oauth2.googleapis.com/token",
        }
        return json.dumps(self.account, indent=2)

    def check(self, request):
        """It has to say what Google's own library would."""
        from google.oauth2 import _client, service_account

        scopes = ["https://www.googleapis.com/auth/devstorage.read_write"]
        theirs = service_account.Credentials.from_service_account_info(self.account, scopes=scopes)
        form = dict(parse_qsl(request.body.decode()))
        assert request.headers["content-type"] == _client._URLENCODED_CONTENT_TYPE
        assert form["grant_type"] == _client._JWT_GRANT_TYPE
        assert self._read(form["assertion"]) == self._read(theirs._make_authorization_grant_assertion())

    def _read(self, assertion):
        read = jwt.decode_complete(assertion, self.key.public_key(), ["RS256"], NO_CLOCK | {"verify_aud": False})
        assert 0 < read["payload"].pop("exp") - read["payload"].pop("iat") <= 3600
        return read["header"], read["payload"]

    def issue(self, token):
        return reply(200, body=json.dumps({"access_token": token, "expires_in": self.life}).encode())


@pytest.mark.parametrize("vendor", [Jira, GitHub, Google])
@on_stage()
async def test_no_call_of_32_clients_fails_and_each_of_ten_expiries_and_a_new_key_costs_one_login(
    stage, vendor, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # where the recipe's files are
    ((stage.host, policy),) = recipe("docs/credentials.md", vendor.heading)["hosts"].items()
    api = stage.answer = vendor(stage)

    async def logins_after_calls():
        got = await together(stage.post("/items", source=f"127.0.1.{client}") for client in range(32))
        assert {one.status for one in got} == {200}
        await sleep(1)
        return api.logins

    def rotate():
        put_secret(tmp_path / vendor.file, api.rotate())
        stage.reload(**policy)

    rotate()
    logins = [await logins_after_calls()]
    for expiry in range(10):
        if expiry % 3 == 2:
            api.ends.clear()  # the API ends it early
        else:
            await sleep(vendor.life * (1.1 if expiry % 3 else 0.95))
        logins.append(await logins_after_calls())
        if expiry == 4:
            rotate()
            logins.append(await logins_after_calls())
    assert logins == list(range(1, 13))
