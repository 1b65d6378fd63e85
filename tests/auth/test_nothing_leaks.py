"""An API that quotes its credentials wherever it can, and all the places where they might then show."""

import json
import signal

import pytest

from tests.support.aws import NO_OTHER_KEYS, placeholder
from tests.support.peers import answer, get, post, reset
from tests.support.programs import HOST, wait_for
from tests.support.secrets import put_secret

JSON = {"Content-Type": "application/json"}
CARRIERS = ("x-ticket", "x-shop", "x-amz-security-token")


def credentials_in(call):
    signature = call.headers.get("authorization", "").partition("Signature=")[2]
    return [one for one in (*map(call.headers.get, CARRIERS), signature) if one]


def quoting(call, elsewhere):
    quoted = " ".join(credentials_in(call))
    return {
        "/session": answer(200, b'{"id": "mysession"}'),
        "/orders": reset,
        "/jobs": answer(200, json.dumps({"ok": False}).encode(), JSON),
        "/exports": answer(202, headers={"Operation-Location": "/monitor"}),
        "/imports": answer(202, headers={"Location": f"{elsewhere}/result"}),
    }.get(call.target, answer(403, json.dumps({"error": quoted}).encode(), JSON | {"Why": quoted}))


@pytest.mark.parametrize("way", ["login", "aws"])
def test_no_secret_token_or_signature_shows_anywhere(start, api, tmp_path, way):
    collector, chat, other = api(), api(), api()
    server = api(lambda call: quoting(call, f"http://localhost:{other.port}"))
    password, shop = (put_secret(tmp_path / f"file{n}", text) for n, text in enumerate(("mypassword", "myshopkey")))
    ways = {
        "login": {"url": "/session", "json": {"a": password}, "token": {"json": "id"}, "set": {"X-Ticket": "{token}"}},
        "aws": {"services": "sqs", "access_key_id": "a", "secret_access_key": password, "session_token": "mysession"},
    }
    routes = [
        {
            "match": "POST /orders",
            "reference": {"json": "n"},
            "lookup": {"url": "/o/{reference}", "found": {"json": "@"}},
        },
        {"match": "POST /jobs", "outbox": {"after": 0}},
        {"match": "POST /*", "follow": True},
    ]
    policy = {way: ways[way], "headers": {"set": {"X-Shop": shop}}, "snapshots": True, "timeouts": {"total": 3}}
    proxy = start(
        env=NO_OTHER_KEYS,
        server={"tracing": collector.url, "notify": [chat.url], "log": {"level": "debug"}},
        hosts={HOST: policy | {"routes": routes}},
    )

    headers = placeholder("sqs") if way == "aws" else {}
    replies = [get(proxy, f"{server.url}/items", headers)]
    for path in ("/exports", "/imports", "/orders", "/jobs"):
        replies.append(post(proxy, server.url + path, headers | JSON, b'{"n": 1}'))
    wait_for(lambda: chat.calls and any(b"/jobs" in call.body for call in collector.calls), 30)
    wait_for(lambda: {"/monitor", "/o/1", "/jobs"} <= {call.target for call in server.calls if credentials_in(call)})
    wait_for(lambda: other.calls)

    commands = (["journal", "--json"], ["status", "--since", "1h", "--json"], ["explain", "--all", "POST", server.url])
    shown = {
        "replies": [(reply.headers, reply.body) for reply in replies],
        "commands": [proxy.run(*words).stdout for words in commands],
        "admin": [proxy.admin(path)[1] for path in ("/status.json", "/metrics")],
        "others": [(call.target, call.headers, call.body) for one in (collector, chat, other) for call in one.calls],
    }
    proxy.stop(signal.SIGKILL)  # which leaves every file as it is
    shown |= {str(path): path.read_bytes() for path in (proxy.output, *proxy.state.rglob("*")) if path.is_file()}
    secrets = {"mypassword", *(one for call in server.calls for one in credentials_in(call))}
    assert [(place, secret) for place, text in shown.items() for secret in secrets if secret in repr(text)] == []
