"""Suggested lines go into a file as people write it, and nothing else in it changes."""

import pytest
import yaml

from proxy.config.load import compile_config
from proxy.rehearsal.editing import with_lines
from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.suggestions import HostLines, Line, RouteLines

ORDERS = Endpoint("erp.test", "POST", "/orders")
LINES = [Line(("reference",), {"json": "no"}, "why"), Line(("once",), True, "why")]
ROUTE = {"match": "POST /orders", "reference": {"json": "no"}, "once": True}
TOTAL = Line(("timeouts", "total"), "9s", "why")


def edited(text, lines=LINES, matched=None, is_its_own=False):
    route = RouteLines(ORDERS, lines, 5, matched, is_its_own)
    result = with_lines(
        text if isinstance(text, bytes) else text.encode(), [HostLines("erp.test", False, [TOTAL], [route])]
    )
    compile_config(result.encode())
    return result


def hosts_in(text):
    return yaml.safe_load(text)["hosts"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "hosts:\n",
        "hosts: {}\n",
        "hosts:\n  erp.test:\n",
        "---\nhosts:\n    erp.test: {}\n",
        '{"hosts": {"erp.test": {"routes": []}}}',
        "hosts:\n  erp.test:\n    routes:\n",
        "\ufeffhosts:\r\n  erp.test:  # ours\r\n",
        "hosts:\n  erp.test:\n".encode("utf-16"),
    ],
)
def test_lines_are_added_to_a_file_in_any_form(text):
    assert hosts_in(edited(text)) == {"erp.test": {"timeouts": {"total": "9s"}, "routes": [ROUTE]}}


def test_host_is_found_however_it_is_spelled(monkeypatch):
    monkeypatch.setenv("ERP", "https://ERP.test/")
    assert list(hosts_in(edited("hosts:\n  ${ERP}:\n    priority: low\n"))) == ["${ERP}"]


def test_every_line_stays_and_each_comment_stays_above_its_own(monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    text = """\
# ask Accounting
hosts:
    erp.test:
        headers:
            set: {X-Api-Key: "${KEY}"}   # rotates in May
        routes:
        - match: GET /stock
          retry:
              attempts: 10

    # the bank
    bank.test:
        rate_limit: '1/s'
"""
    result = edited(text).splitlines()
    assert [line for line in result if "# why" not in line and line in text.splitlines()] == text.splitlines()
    assert result[result.index("    # the bank") + 1] == "    bank.test:"
    assert all(" # " in line for line in result if line not in text.splitlines())


@pytest.mark.parametrize("other", ["*erp", "{<<: *erp}"])
def test_host_that_shares_its_settings_by_an_alias_keeps_them(other):
    text = f"hosts:\n  erp.test: &erp\n    timeouts: {{connect: 1s}}\n    routes: [{{match: /a}}]\n  b.test: {other}\n"
    hosts = hosts_in(edited(text))
    assert hosts["b.test"] == hosts_in(text)["b.test"] and hosts["erp.test"]["routes"] == [{"match": "/a"}, ROUTE]


def test_settings_that_a_host_merges_in_do_not_change():
    text = "x-slow: &slow\n  timeouts: {connect: 1s}\nhosts:\n  erp.test:\n    <<: *slow\n  b.test: *slow\n"
    hosts = hosts_in(edited(text))
    assert [one["timeouts"] for one in hosts.values()] == [{"connect": "1s", "total": "9s"}, {"connect": "1s"}]


def test_endpoints_own_route_gets_the_lines():
    text = "hosts:\n  erp.test:\n    routes: {match: POST /orders, priority: low}\n"
    assert hosts_in(edited(text, matched=0, is_its_own=True))["erp.test"]["routes"] == [ROUTE | {"priority": "low"}]


def test_new_route_stands_before_a_wider_one_and_repeats_its_settings():
    wider = {"match": "/**", "headers": {"set": {"X-Tenant": "7"}}}
    text = yaml.safe_dump({"hosts": {"erp.test": {"routes": [{"match": "/a"}, wider]}}})
    assert hosts_in(edited(text, matched=1))["erp.test"]["routes"] == [{"match": "/a"}, wider | ROUTE, wider]


def test_setting_that_the_file_has_is_not_overwritten():
    text = "hosts:\n  erp.test:\n    timeouts: {total: off}\n"
    assert hosts_in(edited(text))["erp.test"]["timeouts"] == {"total": False}


@pytest.mark.parametrize("name", ["${HOME}", "$${HOME}", "a: b # c", "null", "*x", "a, b", "'\"", "1.10", "on", "é"])
def test_name_of_a_field_stays_text(name):
    text = edited("", [Line(("idempotency", "ignore"), [name], f"is `{name}`\nhosts: new?")])
    assert compile_config(text.encode()).host("erp.test", 80).route_rules[0].policy.idempotency.ignore == {name}


@pytest.mark.parametrize("line", ["priority:\tlow", "priority: low\t", "priority: low\t# ours\ttoo"])
def test_tab_between_the_parts_of_a_line_is_a_space(line):
    assert hosts_in(edited(f"# Größe 🙂\nhosts:\n  erp.test:\n    {line}\n"))["erp.test"]["priority"] == "low"


@pytest.mark.parametrize("value", ["True", "+49", "007", "1.10", "2024-01-01 10:00:00 +1", "=", '"a\\tb"', "a  #\tb"])
def test_value_keeps_its_spelling(value):
    line = f"        X-Mode: {value}\n"
    assert line in edited(f"hosts:\n  erp.test:\n    headers:\n      set:\n{line}")


def test_what_stands_around_the_document_stays():
    head, tail = "# yaml-language-server: $schema=schema.json\n--- # ours\n", "...\n# the end\n"
    result = edited(f"{head}hosts:\n  erp.test:\n{tail}")
    assert result.startswith(f"{head}hosts:") and result.endswith(f"# why\n{tail}")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_lines_end_as_the_files_do(ending):
    result = edited("# ours\nhosts:\n  erp.test:\n".replace("\n", ending))
    assert result == result.replace("\r", "").replace("\n", ending)


@pytest.mark.parametrize("start", ["erp.test: &erp", "erp.test:\n    <<: {priority: low}"])
def test_block_with_an_anchor_or_a_merge_keeps_its_comments(start):
    result = edited(f"hosts:\n  {start}\n    rate_limit: 5/s # agreed\n  # the bank\n  b.test:\n")
    assert "rate_limit: 5/s # agreed\n" in result and "  # the bank\n  b.test:" in result


def test_two_routes_before_one_wider_route_keep_their_own_references():
    def route(name):
        lines = [Line(("reference",), {"json": name}, "why")]
        return RouteLines(Endpoint("erp.test", "POST", f"/{name}"), lines, 5, matched=0, has_its_own_route=False)

    file = b"hosts: {erp.test: {routes: [{match: /**, priority: low}]}}"
    text = with_lines(file, [HostLines("erp.test", False, [], [route("orders"), route("bills")])])
    assert hosts_in(text)["erp.test"]["routes"] == [
        {"match": "POST /orders", "priority": "low", "reference": {"json": "orders"}},
        {"match": "POST /bills", "priority": "low", "reference": {"json": "bills"}},
        {"match": "/**", "priority": "low"},
    ]
