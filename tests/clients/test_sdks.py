"""Unmodified SDKs call their vendors' URLs under `exec`, with only the host and its `upstream` in the file."""

import json
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.peers import answer, close
from tests.support.programs import Outrigger

pytestmark = pytest.mark.usefixtures("bare_machine")

PROGRAM = Path(__file__).parent / "programs/use_sdk.py"


def as_json(status, body, headers=None):
    return answer(status, json.dumps(body).encode(), {"Content-Type": "application/json"} | (headers or {}))


def form(call):
    return dict(parse_qsl(call.body.decode()))


def last_segment(call):
    return urlsplit(call.target).path.rpartition("/")[2]


class StandIn:
    """Stores items, whose names are their IDs and say what befalls them.

    The first write of `write` and the first read of `read` are throttled. The first reply to `dropped` is lost.
    """

    def __init__(self):
        self.saved, self.refused = [], []

    def __call__(self, call):
        kind, name = self.parse(call)
        if name == kind and kind not in self.refused:
            self.refused.append(kind)
            return self.refusal(call)
        if kind == "read":
            return self.item(call, name) if name in self.saved else 404
        return self.write(call, name)

    def parse(self, call):
        return ("read", last_segment(call)) if call.method == "GET" else ("write", json.loads(call.body)["name"])

    def write(self, call, name):
        self.saved.append(name)
        return close if name == "dropped" and self.saved.count(name) == 1 else self.item(call, name)

    def item(self, call, name):
        return as_json(200, {"id": name, "name": name})


class DynamoDb(StandIn):
    sdk, host = "dynamodb", "dynamodb.us-east-1.amazonaws.com"

    def parse(self, call):
        kind, field = ("read", "Key") if call.headers["x-amz-target"].endswith(".GetItem") else ("write", "Item")
        return kind, json.loads(call.body)[field]["name"]["S"]

    def item(self, call, name):
        return self._reply(200, {"Item": {"name": {"S": name}}} if self.parse(call)[0] == "read" else {})

    def refusal(self, call):
        code = "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"
        return self._reply(400, {"__type": code, "message": "The level of provisioned throughput was exceeded."})

    def _reply(self, status, body):
        return as_json(status, body, {"Content-Type": "application/x-amz-json-1.0"})


class Sns(StandIn):
    sdk, host = "sns", "sns.us-east-1.amazonaws.com"

    def parse(self, call):
        fields = form(call)
        return ("write", fields["Name"]) if "Name" in fields else ("read", fields["TopicArn"].rpartition(":")[2])

    def item(self, call, name):
        action = form(call)["Action"]
        result = {
            "CreateTopic": f"<TopicArn>arn:aws:sns:us-east-1:123456789012:{name}</TopicArn>",
            "GetTopicAttributes": f"<Attributes><entry><key>DisplayName</key><value>{name}</value></entry></Attributes>",
        }[action]
        return self._reply(200, f"{action}Response", f"<{action}Result>{result}</{action}Result>")

    def refusal(self, call):
        error = "<Error><Type>Sender</Type><Code>Throttling</Code><Message>Rate exceeded</Message></Error>"
        return self._reply(400, "ErrorResponse", error)

    def _reply(self, status, root, content):
        body = f'<{root} xmlns="http://sns.amazonaws.com/doc/2010-03-31/">{content}</{root}>'
        return answer(status, body.encode(), {"Content-Type": "text/xml"})


class Stripe(StandIn):
    """A key's first outcome is replayed. The card of `declined` is refused, and that reply is lost."""

    sdk, host = "stripe", "api.stripe.com"

    def __init__(self):
        super().__init__()
        self._keys = set()

    def parse(self, call):
        return ("write", form(call)["name"]) if call.method == "POST" else super().parse(call)

    def write(self, call, name):
        if (key := call.headers.get("idempotency-key")) in self._keys:
            return self.item(call, name, {"Idempotent-Replayed": "true"})
        self._keys |= {key} - {None}
        return close if name == "declined" else super().write(call, name)

    def item(self, call, name, headers=None):
        if name == "declined":
            return as_json(402, {"error": {"type": "card_error", "code": "card_declined"}}, headers)
        return as_json(200, {"id": name, "object": "customer", "name": name}, headers)

    def refusal(self, call):
        error = {"type": "invalid_request_error", "code": "rate_limit", "message": "Too many requests"}
        return as_json(429, {"error": error})


class OpenAi(StandIn):
    sdk, host = "openai", "api.openai.com"

    def refusal(self, call):
        error = {"message": "Rate limit reached", "type": "requests", "param": None, "code": "rate_limit_exceeded"}
        return as_json(429, {"error": error}, {"retry-after-ms": "50"})


class GitHub(StandIn):
    """Issues are made through REST, and read through GraphQL."""

    sdk, host = "github", "api.github.com"

    def parse(self, call):
        body = json.loads(call.body)
        return ("read", body["variables"]["id"]) if call.target == "/graphql" else ("write", body["title"])

    def item(self, call, name):
        if call.target == "/graphql":
            return as_json(200, {"data": {"node": {"title": name}}})
        url = f"https://{self.host}/repos/acme/shop/issues/{len(self.saved)}"
        return as_json(201, {"node_id": name, "title": name, "url": url})

    def refusal(self, call):
        message = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."
        return as_json(403, {"message": message}, {"Retry-After": "1"})


class Google(StandIn):
    sdk, host = "google", "www.googleapis.com"

    def refusal(self, call):
        cause = {"domain": "usageLimits", "reason": "userRateLimitExceeded", "message": "User Rate Limit Exceeded"}
        return as_json(403, {"error": {"errors": [cause], "code": 403, "message": cause["message"]}})


@pytest.fixture
def run(api):
    """Returns what came of each name: the name as it was read back, or the class of the SDK's error."""

    def run(vendor, *names, retries, **policy):
        proxy = Outrigger(
            env={"AWS_EC2_METADATA_DISABLED": "true"},
            server={"unlisted": "deny"},
            hosts={vendor.host: {"upstream": api(vendor).url} | policy},
        )
        done = proxy.run("exec", "--", sys.executable, PROGRAM, vendor.sdk, retries, *names)
        print(done.stderr)
        assert done.returncode == 0 and "internal_error" not in done.stderr
        return done.stdout.split()

    return run


@pytest.mark.parametrize("stand_in", [DynamoDb, Sns, Stripe, OpenAi, GitHub, Google])
def test_sdk_gets_through_a_throttled_run(run, stand_in):
    vendor, names = stand_in(), ["first", "write", "read", "last"]
    assert run(vendor, *names, retries="on") == names
    assert (vendor.saved, vendor.refused) == (names, ["write", "read"])


@pytest.mark.parametrize(
    ("stand_in", "dropped"),
    [
        (DynamoDb, "ClientError"),
        (Sns, "ResponseParserError"),  # botocore expects XML here, and `outcome_unknown` is JSON
        (Stripe, "dropped"),
        (OpenAi, "InternalServerError"),
    ],
)
def test_proxy_resends_a_refused_write_and_saves_a_dropped_one_once(run, stand_in, dropped):
    vendor, names = stand_in(), ["write", "read", "dropped"]
    assert run(vendor, *names, retries="off") == ["write", "read", dropped]
    assert (vendor.saved, vendor.refused) == (names, ["write", "read"])


@pytest.mark.parametrize(
    ("stand_in", "refused", "dropped"),
    [(GitHub, "RateLimitExceededException", "GithubException"), (Google, "HttpError", "HttpError")],
)
def test_proxy_resends_only_reads_where_the_vendor_makes_no_promise(run, stand_in, refused, dropped):
    vendor = stand_in()
    assert run(vendor, "write", "read", "dropped", retries="off") == [refused, "read", dropped]
    assert (vendor.saved, vendor.refused) == (["read", "dropped"], ["write", "read"])


@pytest.mark.parametrize(
    ("stand_in", "policy"),
    [
        (Stripe, {}),
        (OpenAi, {}),
        # These resend after any 502, `outcome_unknown` included, and have no key.
        (GitHub, {"idempotency": {"dedupe": "10m"}}),
        (Google, {"idempotency": {"dedupe": "10m"}}),
    ],
)
def test_sdks_own_retries_save_a_dropped_write_once(run, stand_in, policy):
    vendor = stand_in()
    run(vendor, "dropped", retries="on", **policy)
    assert vendor.saved == ["dropped"]


@pytest.mark.parametrize(
    ("stand_in", "name", "error"),
    [
        (DynamoDb, "write", "ProvisionedThroughputExceededException"),
        (Sns, "read", "ClientError"),
        (OpenAi, "write", "RateLimitError"),
        (GitHub, "read", "RateLimitExceededException"),
        (Google, "read", "HttpError"),
    ],
)
def test_same_call_fails_without_the_profile(run, stand_in, name, error):
    vendor = stand_in()
    assert run(vendor, name, retries="off", api=False) == [error]
    assert vendor.refused == [name]


@pytest.mark.parametrize(("policy", "error"), [({}, "CardError"), ({"api": False}, "APIError")])
def test_stripes_replayed_decline_settles_a_doubt(run, policy, error):
    """Stripe's SDK sends keys and its limit is a plain 429, so this is where its profile shows."""
    assert run(Stripe(), "declined", retries="off", **policy) == [error]


def test_openais_spent_quota_gets_one_attempt(run):
    class NoCredit(OpenAi):
        def __call__(self, call):
            self.refused.append(call)
            return as_json(429, {"error": {"type": "insufficient_quota", "code": "insufficient_quota"}})

    vendor = NoCredit()
    assert run(vendor, "read", retries="off") == ["RateLimitError"]
    assert len(vendor.refused) == 1
