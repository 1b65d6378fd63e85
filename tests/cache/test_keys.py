"""The key is the whole request."""

import pytest

from tests.support.simulation.peers import reply
from tests.support.simulation.prices import Prices
from tests.support.simulation.stage import on_stage

SIGNED = "AWS4-HMAC-SHA256 Credential=KEY/20270101/eu/s3/aws4_request, SignedHeaders=host, Signature="


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"path": "/?a=1"}, {"path": "/?a=2"}),
        ({"headers": {"Authorization": "Bearer ann"}}, {"headers": {"Authorization": "Bearer bob"}}),
        ({"headers": {"Authorization": SIGNED + "1" * 64}}, {"headers": {"Authorization": SIGNED + "0" * 64}}),
        ({"headers": {"X-Firma": "7"}}, {"headers": {"X-Firma": "8"}}),
        ({"headers": {"Cookie": "a=1"}}, {}),
        ({"headers": {"X-Api-Key": "ann"}}, {"headers": {"X-Api-Key": "bob"}}),  # which the file replaces
        ({"source": "127.0.0.2"}, {"source": "127.0.0.3"}),
        ({"headers": {"Content-Length": 1}, "body": b"a"}, {"headers": {"Content-Length": 1}, "body": b"b"}),
    ],
)
@on_stage(
    cache="60s",
    headers={"set": {"X-Api-Key": "shared"}},
    clients={"ann": {"addresses": ["127.0.0.1", "127.0.0.2"]}, "bob": {"addresses": ["127.0.0.3"]}},
)
async def test_reads_that_differ(stage, first, second):
    prices = Prices(stage)
    for options in (first, second, first, second):
        await stage.get(**options)
    assert (prices.sent, len(stage.requests)) == (2, 2)


@pytest.mark.parametrize(
    "second",
    [
        {"headers": {"User-Agent": "new"}},
        {"headers": {"X-Correlation-ID": "c", "traceparent": "t", "X-Request-Id": "r"}},
        {"headers": {"X-Sent": "2"}},
        {"path": "/?_=2"},
        {"source": "127.0.0.2"},
    ],
)
@on_stage(cache="60s", idempotency={"ignore": ["X-Sent", "_"]})
async def test_reads_that_are_the_same(stage, second):
    Prices(stage)
    await stage.get("/?_=1")
    assert ((await stage.get(**second)).body, len(stage.requests)) == (b"v1", 1)


@pytest.mark.parametrize("name", ["User-Agent", "X-Sent", "X-Request-Id"])
@on_stage(cache="60s", idempotency={"ignore": ["X-Sent"]})
async def test_header_that_vary_names_counts(stage, name):
    stage.script(lambda request: reply(200, {"Vary": name}, request.headers[name.lower()].encode()))
    bodies = [(await stage.get(headers={name: value})).body for value in "abab"]
    assert (bodies, len(stage.requests)) == ([b"a", b"b", b"a", b"b"], 2)


@on_stage(cache="60s", headers={"set": {"X-Tenant": "ann"}})
async def test_file_that_adds_another_header_gets_no_earlier_reply(stage):
    prices = Prices(stage)
    await stage.get()
    await stage.restart_with(cache="60s", headers={"set": {"X-Tenant": "bob"}})
    await stage.get()
    assert prices.sent == 2


def logging_in_as(client):
    return {"cache": "60s", "oauth2": {"token_url": "http://api.test/token", "client_id": client, "client_secret": "s"}}


@on_stage(**logging_in_as("ann"))
async def test_file_that_logs_in_as_another_gets_no_earlier_reply(stage):
    stage.script(reply(200, body=b'{"access_token": "t"}'))
    await stage.get()
    await stage.restart_with(**logging_in_as("bob"))
    await stage.get()
    assert [request.method for request in stage.requests].count("GET") == 2


@pytest.mark.parametrize(
    "headers",
    [{"Authorization": "NTLM abc"}, {"Authorization": "Negotiate abc"}, {"Range": "bytes=0-1"}, {"If-Match": "*"}],
)
@on_stage(cache="60s")
async def test_reads_that_go_past_the_cache(stage, headers):
    prices = Prices(stage)
    for _ in range(2):
        await stage.get(headers=headers)
    assert prices.sent == 2


@on_stage(cache="60s", retry={"methods": []})
async def test_get_that_is_a_write_goes_past_the_cache(stage):
    prices = Prices(stage)
    for _ in range(2):
        await stage.get()
    assert prices.sent == 2


@pytest.mark.parametrize("name", ["Authorization", "X-Auth-Token"])
@on_stage(cache="1h")
async def test_credential_in_a_header_counts_though_ignore_names_it(stage, name):
    await stage.restart_with(cache="1h", idempotency={"ignore": [name]})
    stage.script(lambda request: reply(200, body=request.headers[name.lower()].encode()))
    assert [(await stage.get(headers={name: who})).body for who in ("ann", "bob")] == [b"ann", b"bob"]


def signed_for(region, service="sqs"):
    scope = f"AKID/20270101/{region}/{service}/aws4_request"
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature={'a' * 64}"}


AWS = {"services": ["sqs"], "access_key_id": "AKIDREAL", "secret_access_key": "secret"}


@on_stage(cache="1h", aws=AWS)
async def test_region_and_service_of_a_signature_count(stage):
    stage.script(lambda request: reply(200, body=request.headers["authorization"].split("/")[2].encode()))
    scopes = [("eu-west-1", "sqs"), ("us-east-1", "sqs"), ("eu-west-1", "iam")]
    got = [await stage.get(headers=signed_for(*scope)) for scope in scopes]
    assert [one.error or one.body for one in got] == [b"eu-west-1", b"us-east-1", "forbidden"]
