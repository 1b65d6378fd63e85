"""The reply to a TRACE is its request, so the request gets none of the file's credentials."""

from asyncio import sleep

import pytest

from tests.support.peers import call
from tests.support.simulation.stage import on_stage

CREDENTIALS = {
    "a header": {"headers": {"set": {"X-Api-Key": "hunter2"}}},
    "a default": {"headers": {"default": {"Authorization": "hunter2"}}},
    "a variable": {"headers": {"set": {"X-Shop": "${UNSET_IN_TESTS:-hunter2}"}}},
    "a route's": {"routes": [{"match": "/**", "headers": {"set": {"X-Api-Key": "hunter2"}}}]},
    "a job's": {"outbox": {"after": 0}, "headers": {"set": {"X-Api-Key": "hunter2"}}},
    "login": {"login": {"url": "/session", "token": {"text": True}}},
    "oauth2": {"oauth2": {"token_url": "http://api.test/token", "client_id": "a", "client_secret": "b"}},
}


@pytest.mark.parametrize("method", ["TRACE", "TRACK"])
@pytest.mark.parametrize("kind", CREDENTIALS)
@on_stage()
async def test_trace_goes_as_the_client_sent_it(stage, kind, method):
    stage.reload(**CREDENTIALS[kind])
    await stage.call(method)
    await sleep(5)
    assert {(seen.method, *sorted(seen.headers)) for seen in stage.requests} == {
        (method, "content-length", "host", "x-correlation-id")
    }


@on_stage(headers={"set": {"Accept": "message/http"}})
async def test_trace_gets_the_headers_that_are_no_secret(stage):
    await stage.call("TRACE")
    assert stage.requests[0].headers["accept"] == "message/http"


def test_trace_gets_no_password_for_the_next_proxy(with_policy, api):
    corporate = api()
    proxy = with_policy(upstream_proxy=f"http://ann:word@{corporate.host}")
    for method in ("GET", "TRACE"):
        call(proxy, method, "http://127.0.0.1:9/", {"Max-Forwards": 1})
    assert ["proxy-authorization" in seen.headers for seen in corporate.calls] == [True, False]
