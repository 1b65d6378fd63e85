"""No secret reaches a log or a file."""

import gzip
import json
import subprocess
import time
import zlib
from urllib.parse import urlencode
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from multidict import CIMultiDict

from proxy.observe import mask
from proxy.observe.mask_body import masked_body
from tests.support.peers import answer, get, post, reset
from tests.support.programs import environment, wait_for

NAMES = [
    "password",
    "clientSecret",
    "access_token",
    "api-key",
    "Authorization",
    "cardNumber",
    "last_name",
    "street",
    "phone",
    "email",
]
FORMS = {
    "application/json": [
        lambda name, value: json.dumps({"a": [{name: value}]}),
        lambda name, value: json.dumps({name: {"inner": [value]}}),
        lambda name, value: json.dumps([{"name": name, "value": value}]),
        lambda name, value: json.dumps(
            {"note": json.dumps({name: value}), "link": f"https://a.test/?{urlencode({name: value})}"}
        ),
    ],
    "application/x-www-form-urlencoded": [
        lambda name, value: urlencode({f"user[{name}]": value}),
        lambda name, value: urlencode({"data": json.dumps({name: value})}),
    ],
    "text/xml": [
        lambda name, value: f'<s:Body xmlns:s="urn:s"><s:{name}><![CDATA[{value}]]></s:{name}></s:Body>',
        lambda name, value: f'<a {name}={quoteattr(value)}><field name="{name}">{escape(value)}</field></a>',
        lambda name, value: (
            f"<a><!-- {value} --><name>{name}</name><value><string>{escape(value)}</string></value></a>"
        ),
    ],
    "text/plain": [lambda name, value: f"the {name} is {value}"],
}
PACKERS = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress, "br": bytes}


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/v1/orders/4711/subscriptions/annual-report-2024-final", None),
        ("/Services/OrderManagementService.asmx", None),
        ("/bot110201543:AAH9xK2mQ7vLp4Zr8TnW3yBc6DfGh1JsEuV/send", "/bot110201543:***sEuV/send"),
        ("/users/ann.lee%40example.com", "/users/***@example.com"),
        ("/a;jsessionid=abc", "/a;jsessionid=***"),
        ("/hooks/0123456789abcdef0123", "/hooks/***0123"),
        ("/token/abc123", "/token/***"),
        ("/ping/3fa85f64-5717-4562-b3fc-2c963f66afa6", "/ping/***afa6"),
        ("/rest/1/k3v9x2m7q1/x", "/rest/1/***/x"),
        ("/rest/qzkvtm4bwu", "/rest/***"),
        ("/hook/T7xQ2mLp.json", "/hook/***.json"),
        ("/key/abcd-efgh-ijkl-mnop", "/key/***mnop"),
        ("/key/abc123", "/key/***"),
        ("/activate/abcd-efgh-ijkl-mnop", "/activate/***mnop"),
        ("/activate/AB12C-DE34F-GH56I-JK78L", "/activate/***K78L"),
        ("/auth/dXNlcjpwYXNz", "/auth/***"),
        ("/auth/Ym9iOmNhdA", "/auth/***"),
        ("/auth/oauth2/reset-password/list-user-role-data", None),
        ("/apis/v1alpha1/v2p1beta1/2024-01-31/123456789012/sha256sums", None),
        ("/GetUserById/getHTTPStatus/report2024Q1/x86_64/v10.12.3-rc1", None),
    ],
)
def test_path_keeps_its_words_and_loses_its_tokens(path, shown):
    assert mask.path(path) == (shown or path)


@pytest.mark.parametrize("path", ["/v1/orders/12345678/line-items", "/v1beta1/Customers/getUserName/2024-01-31/"])
def test_ordinary_path_takes_one_match(path):
    assert mask._HARMLESS_PATH.fullmatch(path)


@pytest.mark.parametrize("name", ["pswd", "userPswd", "psw", "pword", "passwd", "code", "sms_code"])
def test_short_names_of_secrets_are_known_in_a_query_and_a_body(name):
    assert mask.url(f"/?{name}=123456") == f"/?{name}=***"
    assert json.loads(masked_body(json.dumps({name: 123456}).encode(), CIMultiDict())) == {name: "***"}


@pytest.mark.parametrize("code", [404, "rate_limited", "NOT_FOUND"])
def test_code_that_names_an_error_stays(code):
    assert json.loads(masked_body(json.dumps({"code": code}).encode(), CIMultiDict())) == {"code": code}


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("WWW-Authenticate", "Negotiate oYGh+w==, NTLM abc, Basic", "Negotiate ***, NTLM ***, Basic"),
        (
            "WWW-Authenticate",
            'Digest realm="a b, c", nonce="x, y", opaque=z',
            'Digest realm="a b, c", nonce=***, opaque=***',
        ),
        ("WWW-Authenticate", 'Bearer error="invalid_token"', 'Bearer error="invalid_token"'),
        ("Sec-WebSocket-Protocol", "chat, hunter2", "***"),
    ],
)
def test_header_that_can_carry_a_credential_is_masked(name, value, shown):
    assert mask.header(name, value) == shown


def test_values_are_masked_and_not_dropped():
    given = {
        "password": "hunter2hunter2hunter2",
        "token": "0123456789abcdef",
        "to": "ann@example.com",
        "firstName": "Ann",
        "pin": 1234,
    }
    given |= {"note": "pay DE89 3704 0044 0532 0130 00 or 4111111111111111", "item": "bolt", "count": 3}
    assert list(json.loads(masked_body(json.dumps(given).encode(), CIMultiDict())).values()) == [
        "***",
        "***cdef",
        "***@example.com",
        "A***",
        "***",
        "pay ***3000 or ***1111",
        "bolt",
        3,
    ]


@pytest.mark.parametrize(
    "body", [b"\x89PNG", b"[" * 9999, b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', b'{"cut": "sho']
)
def test_body_that_cannot_be_masked_is_not_shown(body):
    assert masked_body(body, CIMultiDict()) is None


def test_packed_body_has_the_same_bound_as_a_plain_one():
    def shown(size):
        return masked_body(gzip.compress(b"[]".ljust(size)), CIMultiDict({"Content-Encoding": "gzip"}))

    assert (shown(mask.LARGEST_BODY), shown(mask.LARGEST_BODY + 1)) == ("[]", None)


@given(st.binary() | st.text('{}[]<>/"=&:,a1 @').map(str.encode), st.sampled_from(list(FORMS)), st.text())
def test_masking_takes_anything(body, content_type, text):
    assert isinstance(masked_body(body, CIMultiDict({"Content-Type": content_type})), str | None)
    assert all(isinstance(masker(text), str) for masker in (mask.text, mask.path, mask.url))


def test_planted_secrets_are_found_in_no_log_file_or_page(start, api):
    server, planted = api(), []
    proxy = start(
        server={"log": {"level": "debug"}},
        defaults={"snapshots": True, "retry": {"attempts": 2, "backoff": False}, "idempotency": {"dedupe": "1ms"}},
    )

    @settings(max_examples=120)
    @given(
        st.sampled_from(NAMES),
        st.text("xyz &'\"<=ü", max_size=6),
        st.sampled_from([(k, f) for k in FORMS for f in FORMS[k]]),
        st.sampled_from(list(PACKERS)),
        st.booleans(),
    )
    def plant(name, noise, form, encoding, answered):
        planted.append(core := f"Qq{len(planted)}Zz")
        value, token = f"a{noise}{core}{noise}tail", f"k9{core}x7Lp4Zr8TnW3yBc6"
        body = PACKERS[encoding](form[1](name, value).encode())
        headers = {
            "Content-Type": form[0],
            "Content-Encoding": encoding,
            f"X-{name}": f"a{core}tail",
            "Cookie": f"s={core}",
        }
        server.answers[:] = [answer(502, body, headers | {"Location": f"/next?token={core}"}) if answered else reset]
        post(
            proxy,
            f"{server.url}/{token}/{core}@example.com?{urlencode({name: value})}",
            headers | {"Authorization": f"Bearer {core}"},
            body,
        )

    plant()
    wait_for(lambda: len(list((proxy.state / "snapshots").iterdir())) == len(planted), 30)
    everything = b"".join(path.read_bytes() for path in proxy.folder.rglob("*") if path.is_file()).decode("latin-1")
    everything += proxy.admin("/metrics")[1] + proxy.admin("/status.json")[1]
    assert [core for core in planted if core in everything] == []


@pytest.mark.needs("curl")
def test_journal_entry_leads_to_a_curl_command_that_repeats_the_call_and_runs_nothing_else(with_policy, api, tmp_path):
    server, proxy = api(reset, 200), with_policy(snapshots=True, headers={"set": {"X-Tenant": "from-the-file"}})
    hostile = "'; touch pwned; $(touch pwned) `touch pwned` \"\\"
    post(
        proxy,
        f"{server.url}/a[1]?q=$(x)",
        {"X-Note": hostile, "X-Bell": "\x1b[2J", "X-Empty": ""},
        json.dumps({"item": hostile}).encode(),
    )
    (entry,) = wait_for(proxy.journal, 30)
    said = wait_for(lambda: proxy.run("snapshots", entry["id"]).stdout, 30)
    subprocess.run(said[said.index("\ncurl ") :], shell=True, check=True, cwd=tmp_path, env=environment())
    first, again = server.calls
    assert (again.target, again.body, again.headers["x-tenant"]) == (first.target, first.body, "***")
    assert all(again.headers[name] == first.headers[name] for name in ("x-note", "x-bell", "x-empty"))
    assert not list(tmp_path.iterdir()) and "\x1b" not in said


def test_snapshots_are_private_and_chosen(with_policy, api):
    server, proxy = api(200, 200, 500), with_policy(snapshots={"ids": "../chosen"})
    for name in ("fine", "../chosen", "failed"):
        get(proxy, server.url, {"X-Correlation-ID": name})
    files = wait_for(lambda: len(found := list(proxy.state.glob("snapshots/*"))) == 2 and found)
    assert all(path.stat().st_mode & 0o777 == 0o600 and "debugging" in path.read_text() for path in files)
    assert "../chosen" in proxy.run("snapshots").stdout


def test_snapshots_end_with_their_window(with_policy, api):
    proxy = with_policy(snapshots={"window": "10ms"})
    time.sleep(0.02)
    assert get(proxy, api(400).url).status == 400 and proxy.stop() == 0
    assert not (proxy.state / "snapshots").exists()


def test_snapshot_is_deleted_after_keep(with_policy, api):
    proxy = with_policy(snapshots={"keep": 1})
    get(proxy, api(400).url)
    wait_for((proxy.state / "snapshots").exists, 30)
    time.sleep(1)
    wait_for(lambda: not list(proxy.state.glob("snapshots/*")), 30)
