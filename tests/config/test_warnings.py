"""What `check` says of a file that is valid and wrong."""

import pytest
import yaml

from proxy.config.load import compile_config
from proxy.config.warnings import doubtful_settings

ORDERS = {"match": "POST /orders", "reference": {"json": "no"}, "once": True}
LOOKUP = {"url": "/orders/{reference}", "found": {"json": "order"}, "after": "30s"}


def warned(policy, host="erp.test", **sections):
    file = yaml.safe_dump({"hosts": {host: policy}, **sections}).encode()
    return [place.key.removeprefix(f"hosts.{host}.") for place, _ in doubtful_settings(compile_config(file))]


@pytest.mark.parametrize(
    ("policy", "keys"),
    [
        ({"retry": {"methods": ["GET", "POST"]}, "routes": [{"match": "/a"}]}, ["retry.methods"]),
        ({"routes": [{"match": "POST /search", "retry": {"methods": ["POST"]}}]}, []),
        *(({"retry": {"not_processed": [status]}}, ["retry.not_processed"]) for status in (500, 502, 504)),
        ({"retry": {"not_processed": [429, 503]}}, []),
        ({"replies": [{"status": "5xx", "means": "temporary", "not_processed": True}]}, ["replies[0].not_processed"]),
        ({"routes": [ORDERS | {"lookup": LOOKUP}]}, ["routes[0].lookup.after"]),
        ({"routes": [ORDERS | {"lookup": LOOKUP, "outbox": True}]}, []),
        ({"routes": [ORDERS | {"lookup": LOOKUP}], "timeouts": {"total": "1min"}}, []),
        ({"routes": [ORDERS | {"lookup": LOOKUP, "outbox": True, "once": False}]}, ["routes[0].lookup"]),
        ({"outbox": True, "api": "binance"}, ["outbox"]),
        ({"outbox": True}, []),
        ({"rate_limit": "1000 tokens/month"}, ["rate_limit"]),
        ({"routes": [{"match": "/chat", "rate_limit": "1000 tokens/min"}]}, ["routes[0].rate_limit"]),
        ({"rate_limit": "1000 tokens/month", "api": "openai"}, []),
        ({"rate_limit": "100 points/s", "routes": [{"match": "/search", "cost": {"estimate": 5}}]}, []),
        ({"routes": [{"match": "POST /search", "cache": True}]}, ["routes[0].cache"]),
        ({"cache": True, "routes": [ORDERS]}, []),
        ({"follow": {"url": {"json": "poll"}}}, ["follow.url"]),
        ({"login": {"url": "/in", "token": {"cookie": "sid"}}}, ["login.token"]),
        ({"login": {"url": "/in", "token": {"cookie": "sid"}, "set": {"Authorization": "Bearer {token}"}}}, []),
        ({"routes": [{"match": "/**"}, ORDERS]}, ["routes[1]"]),
        ({"routes": [{"match": "POST /*"}, ORDERS]}, ["routes[1]"]),
        ({"routes": [ORDERS, {"match": "/**"}]}, []),
        ({"routes": [{"match": "GET /**"}, {"match": "/**", "when": {"X-A": "b"}}, ORDERS]}, []),
        ({"routes": [{"match": "/a/*"}, {"match": "/a/**"}, {"match": "/*.json"}, {"match": "/*"}]}, []),
    ],
    ids=str,
)
def test_warning_names_the_setting(policy, keys):
    assert warned(policy) == keys


@pytest.mark.parametrize(
    ("first", "second", "is_hidden"),
    [
        ({"is": "*Create"}, {"is": "*Create"}, True),
        ({"is": ["*Get", "*Create"]}, {"is": "*Create"}, True),
        ({"is": "*Order*"}, {"is": ["*CreateOrder", "DropOrder"]}, True),
        ({"not": "*Get"}, {"is": "*Create", "not": "*Get"}, True),
        ({"is": "*Get"}, {"is": "*Create"}, False),
        ({"is": "*Create"}, {"is": ["*Create", "*Drop"]}, False),
        ({"is": "Create"}, {"is": "*Create"}, False),
        ({"is": "*Create"}, {}, False),
        ({"is": "*Create", "not": "Pre*"}, {"is": "*Create"}, False),
        ({"is": "*Create"}, {"is": "*Create", "header": "X-Other"}, False),
    ],
    ids=str,
)
def test_route_is_hidden_by_an_earlier_one_whose_condition_is_as_wide(first, second, is_hidden):
    routes = [{"match": "POST /soap", "when": {"header": "SOAPAction"} | tests} for tests in (first, second)]
    assert warned({"routes": routes}) == (["routes[1]"] if is_hidden else [])


def test_outbox_for_an_api_that_is_known_by_its_host_to_sign():
    assert warned({"outbox": True}, host="sqs.eu-west-1.amazonaws.com") == ["outbox"]


def test_setting_under_defaults_is_named_once():
    assert warned({}, defaults={"retry": {"methods": ["POST"]}}) == ["defaults.retry.methods"]
