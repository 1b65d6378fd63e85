import gzip
import json
import subprocess
import sys
import tracemalloc
import zlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from proxy.config.load import ConfigError, compile_config
from proxy.config.selectors import LARGEST_BODY, Content, Selector, one_value, shown_reference
from tests.support.programs import Outrigger
from tests.support.schema import validate

SOAP = b'<s:E xmlns:s="u"><No>0</No><s:Order><o:No xmlns:o="v"> 1&amp;<![CDATA[<]]> </o:No><No>2</No></s:Order></s:E>'


def values(written, body=b"", target="/", headers=()):
    return Content(target, CIMultiDict(headers), body).values(Selector.parse(written))


def reference(written, body):
    value = one_value(Selector.parse(written), Content("/", CIMultiDict(), body))
    return value and shown_reference(value)


def test_header_and_query_give_every_value_and_need_no_body():
    assert values({"header": "x-a"}, headers=[("X-A", "1"), ("X-a", "2")]) == ["1", "2"]
    assert values({"query": "op"}, target="/?op=a+%C3%BC&x=1&op=&op=\xc3\xbc") == ["a ü", "", "ü"]
    assert [Selector(kind, "a").needs_body for kind in ("header", "query", "form")] == [False, False, True]


@pytest.mark.parametrize(
    "written, body, found",
    [
        ({"form": "a"}, b"a=1+2&b=3", ["1 2"]),
        ({"text": "true"}, b"A-17", ["A-17"]),
        ({"text": "true"}, b"", []),
        ({"json": "a[].b"}, b'{"a": [{"b": "x"}, {"b": 0}, {"b": false}, {"b": true}]}', ["x", "0", "true"]),
        ({"json": "a"}, b'{"a": {"b": 1}}', ['{"b":1}']),
        (
            {"json": "@"},
            b"[1.10, 1e3, 123456789012345678901234567890]",
            ["1.10", "1e3", "123456789012345678901234567890"],
        ),
        ({"json": "max([?@ > `1`])"}, b"[0.5, 2.50]", ["2.50"]),
        ({"json": "[:1]"}, b"\xef\xbb\xbf[1, 2]", ["1"]),
        *(({"json": "@"}, body, []) for body in (b"null", b"false", b"[]", b"[1", b"NaN")),
        ({"json": "@"}, b'"\xff"', ["\udcff"]),
        ({"json": "[?@ > `1`]"}, b'["a"]', []),
        pytest.param({"json": "@"}, b"[" * 50_000 + b"1" + b"]" * 50_000, [], id="deep JSON"),
        ({"xml": "No"}, SOAP, ["0"]),
        ({"xml": "Order/No"}, SOAP, ["1&<"]),
        ({"xml": "Other/No"}, SOAP, []),
        ({"xml": "a"}, b"<a/>", [""]),
        ({"xml": "a"}, b'<?xml version="1.0" encoding="ISO-8859-1"?><a>\xfc</a>', ["ü"]),
        ({"xml": "a"}, b'<?xml version="1.0" encoding="wat"?><a>1</a>', []),
        ({"xml": "a"}, b"<r><a>1</a>", []),
        ({"xml": "a"}, b'<!DOCTYPE a [<!ENTITY e "1">]><a>&e;</a>', []),
        pytest.param({"xml": "a"}, b"<a>" * 500 + b"</a>" * 500, [], id="deep XML"),
    ],
)
def test_what_is_found_in_a_body(written, body, found):
    assert values(written, body) == found


def test_body_of_another_type_is_no_form():
    assert values({"form": "a"}, b'{"url": "/?x&a=1"}', headers={"Content-Type": "application/json"}) == []


@pytest.mark.parametrize("coding, pack", [("identity", bytes), ("GZIP", gzip.compress), ("deflate", zlib.compress)])
def test_body_is_read_up_to_its_bound(coding, pack):
    sizes = LARGEST_BODY, LARGEST_BODY + 1
    found = [values({"text": "true"}, pack(b"x" * size), headers={"Content-Encoding": coding}) for size in sizes]
    assert found == [["x" * LARGEST_BODY], []]


@pytest.mark.parametrize(
    "coding, body",
    [
        ("br", b"x"),
        ("gzip", b"x"),
        ("gzip", gzip.compress(b"x", mtime=0)[:-1]),
        ("gzip", gzip.compress(b"x", mtime=0) * 2),
    ],
)
def test_body_that_is_not_decoded_whole_holds_nothing(coding, body):
    assert values({"text": "true"}, body, headers={"Content-Encoding": coding}) == []


def test_compressed_body_is_not_expanded_past_the_bound():
    body = gzip.compress(bytes(20 << 20))
    tracemalloc.start()
    values({"text": "true"}, body, headers={"Content-Encoding": "gzip"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20


@pytest.mark.parametrize("value", [None, "", " ", [], ["a", "b"], {"b": 1}, [{}], True])
def test_what_is_no_reference(value):
    assert reference({"json": "a"}, json.dumps({"a": value}).encode()) is None


def test_element_with_children_is_no_reference():
    assert (reference({"xml": "Order"}, SOAP), reference({"xml": "No"}, SOAP)) == (None, "0")


def test_references_are_short_and_printable_and_stay_different():
    odd = ["x" * 5000 + "1", "x" * 5000 + "2", "a\n", "a\\n", "\ud800", "\ud801", "\x1b" * 300, "Jürgen 17"]
    found = [reference({"json": "@"}, json.dumps(value).encode()) for value in odd]
    assert len(set(found)) == len(odd) and all(one.isprintable() and len(one) <= 200 for one in found)
    assert found[-1] == "Jürgen 17"


@given(st.sampled_from(["form", "json", "xml", "text"]), st.binary())
def test_no_body_raises(kind, body):
    assert (reference({kind: "true"}, body) or "").isprintable()


def test_inner_reference_replaces_the_outer_whole_and_false_turns_it_off():
    text = """
defaults: {reference: {json: a}}
hosts:
  a.test: {routes: [{match: /a, reference: {xml: b}}, {match: /b, reference: false}]}
"""
    validate(yaml.safe_load(text))
    found = [rule.policy.reference for rule in compile_config(text.encode()).rules()]
    assert found == [(Selector("json", "a"),), (Selector("json", "a"),), (Selector("xml", "b"),), ()]


@pytest.mark.parametrize(
    "written",
    [
        "order_no",
        "true",
        "{}",
        "{jsn: a}",
        "{json: a, xml: a}",
        "{json: }",
        "{json: [a]}",
        "{json: a-b}",
        "{json: 'lenght(a)'}",
        "{xml: 's:No'}",
        "{header: a b}",
        "{text: false}",
    ],
)
def test_bad_selector_is_reported_with_its_line(written):
    with pytest.raises(ConfigError, match=r"^configuration:3: hosts.a.test.reference: .*(write|JMESPath)"):
        compile_config(f"hosts:\n  a.test:\n    reference: {written}".encode())


def test_explain_shows_the_reference():
    said = Outrigger(hosts={"a.test": {"reference": {"json": "order_no"}}}).run("explain", "--json", "https://a.test/")
    assert json.loads(said.stdout)["settings"]["reference"]["value"] == "{json: order_no}"


def test_jmespath_is_imported_only_where_the_file_uses_it():
    code = "import sys, proxy.config.load as l; l.compile_config(b'defaults: {reference: {xml: a}}'); sys.exit('jmespath' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
