"""Clients that resolve names themselves, APIs with old TLS, and corporate proxies."""

import ssl
import warnings

import pytest
import trustme

from proxy.addresses import url
from proxy.message import Reply
from proxy.policy.rewrite import point_cookies_back
from tests.support.peers import Client, answer, get, post
from tests.support.programs import HOST

SECRET = {"headers": {"set": {"X-Api-Key": "secret"}}}


def by_address(proxy, server, name, ca=None):
    """A CONNECT to the API's address, with TLS for the name."""
    context = ssl.create_default_context(cafile=ca or proxy.state / "public/ca.pem")
    with Client(proxy.port).tunnel(f"{HOST}:{server.port}").secure(context, name) as client:
        return client.call("GET", f"https://{name}:{server.port}/", absolute=False)


def test_connect_to_an_address_gets_the_policy_of_its_server_name_and_goes_to_that_address(start, api, pki):
    server = api(503, 200, tls=pki.server("api.test"))
    reply = by_address(start(hosts={"api.test": pki.trusted | SECRET}), server, "api.test")
    assert (reply.status, [call.headers["x-api-key"] for call in server.calls]) == (200, ["secret"] * 2)


def test_address_without_a_certificate_for_the_name_gets_no_call(start, api, pki):
    server = api(tls=pki.server("other.test"))
    reply = by_address(start(hosts={"api.test": pki.trusted | SECRET}), server, "api.test")
    assert (reply.code_word, server.calls) == ("tls_failed", [])


@pytest.mark.parametrize("hosts", [{"api.test": {"tls": {"verify": False}} | SECRET}, {"other.test": SECRET}])
def test_name_that_is_unlisted_or_cannot_be_verified_counts_for_nothing(start, api, pki, hosts):
    server = api(tls=pki.server("api.test"))
    assert by_address(start(hosts=hosts), server, "api.test", pki.file).status == 200
    assert "x-api-key" not in server.calls[0].headers


def test_unlisted_deny_needs_the_address_named(start, api, pki):
    server, hosts = api(tls=pki.server("api.test")), {"api.test": pki.trusted}
    with Client(start(server={"unlisted": "deny"}, hosts=hosts).port) as client:
        assert client.send(f"CONNECT {HOST}:{server.port} HTTP/1.1\r\n\r\n".encode()).head().status == 403
    assert by_address(start(server={"unlisted": "deny"}, hosts=hosts | {HOST: {}}), server, "api.test").status == 200


@pytest.mark.parametrize("version", ["TLSv1", "TLSv1_2"])
def test_old_api_needs_legacy_which_still_verifies_and_weakens_one_host(start, api, pki, version):
    context = pki.server(key_type=trustme.KeyType.RSA)
    with warnings.catch_warnings(action="ignore"):
        context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    context.set_ciphers("AES128-SHA:@SECLEVEL=0")
    old, untrusted, strict = (api(tls=context) for _ in range(3))
    hosts = {old.host: {"tls": {"ca": pki.file, "legacy": True}}, untrusted.host: {"tls": {"legacy": True}}}
    proxy = start(hosts=hosts | {strict.host: pki.trusted})
    assert get(proxy, old.url).status == 200 and "trusted CA" in get(proxy, untrusted.url).error["message"]
    assert "tls.legacy" in get(proxy, strict.url).error["message"]


@pytest.mark.parametrize(
    ("offers", "words"),
    [(["Negotiate", "NTLM"], "only Negotiate or NTLM"), (['NTLM, Basic realm="a, b c"'], "user and password")],
)
def test_corporate_proxy_that_wants_another_scheme_is_explained(with_policy, api, offers, words):
    corporate = api(answer(407, headers=[("Proxy-Authenticate", offer) for offer in offers]))
    proxy = with_policy(upstream_proxy=corporate.url)
    assert all(words in get(proxy, f"{scheme}://{HOST}:1/").error["message"] for scheme in ("http", "https"))


def test_corporate_proxys_own_reply_matches_no_rule(with_policy, api):
    corporate = api(answer(503, headers={"X-Squid-Error": "ERR_READ_ERROR 104"}), 503, 200)
    rule = {"status": 503, "means": "temporary", "not_processed": True}
    proxy = with_policy(upstream_proxy=corporate.url, replies=[rule], retry={"not_processed": [503]})
    assert [post(proxy, f"http://{HOST}:1/").status for _ in "12"] == [503, 200]


def test_write_that_squid_could_not_send_becomes_a_job(with_policy, api):
    corporate = api(answer(503, headers={"X-Squid-Error": "ERR_CONNECT_FAIL 111"}))
    assert post(with_policy(upstream_proxy=corporate.url, outbox={"after": "100ms"}), f"http://{HOST}:1/").status == 202


def test_upstream_that_breaks_an_aws_signature_is_explained_once(start, api):
    proxy = start(hosts={"api.test": {"upstream": api().url}})
    for _ in range(2):
        get(proxy, "http://api.test/", {"Authorization": "AWS4-HMAC-SHA256 Credential=a/b, Signature=c"})
    assert proxy.logged("call", 2) and len(proxy.logged("signature_broken")) == 1


@pytest.mark.parametrize(
    ("cookie", "secure", "expected"),
    [
        ("a=1; domain=.a.test; Path=/v2/api/x; Secure; HttpOnly", False, "a=1; Path=/x; HttpOnly"),
        ("Secure=Domain;path=/v2;secure", True, "Secure=Domain; path=/;secure"),
        ("a=1; Path=/v2/api", False, "a=1; Path=/"),
        ("a=1; Path=/v2/apiary; Expires=Wed, 1 Jan 2031", False, "a=1; Path=/v2/apiary; Expires=Wed, 1 Jan 2031"),
    ],
)
def test_cookie_is_pointed_back(cookie, secure, expected):
    (reply := Reply.made(200, "text/plain", b"")).add("Set-Cookie", cookie)
    point_cookies_back(reply, url("https://a.test/v2/api"), secure=secure)
    assert reply.fields()[-1] == ("Set-Cookie", expected)
