"""What the proxy reads in heads, and in the framing around them."""

from contextlib import suppress

from multidict import CIMultiDict

from bench.fuzz.inputs import NOW, Refused, parts, reply_of, request_of
from proxy.auth import sigv4
from proxy.auth.concealing import conceal
from proxy.auth.cookies import cookie_names, replace_cookies
from proxy.cache import freshness, pages
from proxy.config.conditions import Condition
from proxy.config.models import Cache, Follow, Policy
from proxy.config.selectors import Content, Selector
from proxy.failure import BrokenBody, Failure
from proxy.http1.chunks import Chunks
from proxy.net.hello import NotHello, peek_hello
from proxy.pipeline.polls import _split
from proxy.policy import credentials, operations
from proxy.policy.hints import LONGEST, read_hints
from proxy.policy.send_window import _DECLARED_IN, declared_timeout
from proxy.policy.signatures import signature_of, sigv4_of

BY_THE_BODY = Follow(
    url=Selector("json", "url"),
    until=(Condition.parse({"json": "status", "is": "Succeeded"}),),
    failed=(Condition.parse({"json": "status", "is": "Failed"}),),
    result=Selector("json", "resourceLocation"),
)


def assert_is_well_formed(head):
    assert not {"\r", "\n", "\0"} & set(head.block.replace("\r\n", ""))
    head.block.encode("latin-1")


def replies(data):
    reply = reply_of(data)
    assert_is_well_formed(reply)
    assert not {"\r", "\n", "\0"} & set(reply.reason)
    assert 0 <= (read_hints(reply, lambda: NOW, True).delay or 0) <= LONGEST


def hellos(data):
    with suppress(NotHello):
        peek_hello(data)


def trailers(data):
    def decoded(pieces, of_request):
        chunks, body = Chunks(of_request=of_request), b""
        with suppress(BrokenBody):
            for piece in pieces:
                body += chunks.decode(piece)[0]
            return body, chunks.trailers, chunks.done

    for of_request in (True, False):
        assert decoded(data.split(b"|"), of_request) == decoded([data.replace(b"|", b"")], of_request)


def declared_timeouts(data):
    assert declared_timeout(CIMultiDict(dict.fromkeys(_DECLARED_IN, data.decode("latin-1")))) > 0


def caching(data):
    """A request's head, a reply's head, and its body."""
    request_head, reply_head, body = parts(data, 3)
    request = request_of(request_head)
    reply = reply_of(reply_head, body)
    settings = Cache(fresh="api", stale=60)
    for has_credential in (True, False):
        if freshness.may_keep(reply, settings, has_credential=has_credential):
            said = (one.strip(" \t").lower() for one in reply.headers.get("Cache-Control", "").split(","))
            assert "no-store" not in said or '"' in reply.block
        terms = freshness.terms_of(reply, settings, NOW, has_credential=has_credential)
        assert terms.first_age >= 0 and 0 <= terms.fresh_until <= terms.stale_until
        freshness.is_fresh(terms, terms.first_age, freshness.request_directives_of(request.headers))
    freshness.condition_for(reply.headers)
    freshness.client_has(reply, request.headers)
    if size := pages.last_page_size(request.target, reply.headers, default=30):
        pages.is_full(size, reply.headers, [body])


def cookies(data):
    request = request_of(data)
    others = cookie_names(";".join(request.headers.getall("Cookie", ()))) - {"", "sid"}
    replace_cookies(request, {"sid"}, "sid=ours")
    assert_is_well_formed(request)
    (header,) = (value for name, value in request.fields() if name.lower() == "cookie")
    assert cookie_names(header) - {""} == others | {"sid"}
    assert [pair for pair in header.split("; ") if pair.startswith("sid=")] == ["sid=ours"]


def concealed(data):
    secret = "se/cret+1"
    reply = reply_of(*parts(data, 2))
    length = len(reply.body)
    may_be_unpacked = "Content-Encoding" in reply.headers
    conceal(reply, [secret])
    assert_is_well_formed(reply)
    assert secret not in reply.reason + reply.block
    assert may_be_unpacked or len(reply.body) == length
    assert reply.status < 400 or secret.encode() not in reply.body


def signatures(data):
    head, body = parts(data, 2)
    request = request_of(head)
    assert signature_of(request, body, Policy()).life > 0
    credentials.digest(credentials.credential_of(request, "Idempotency-Key"))
    credentials.unsigned(request)


def signed_anew(data):
    request = request_of(data)
    if not request.target.startswith("/") or (scope := sigv4_of(request)) is None:
        raise Refused
    sigv4.sign(request, "", scope, sigv4.Keys("ID", "secret", "token"), "0" * 64, NOW)
    assert_is_well_formed(request)
    signed = sigv4_of(request)
    assert (signed.region, signed.service) == (scope.region, scope.service)


def followed(data):
    """The head and the body of a reply that begins an operation, and then those of a poll's."""
    pieces = parts(data, 4)
    first = reply_of(*pieces[:2])
    poll = reply_of(*pieces[2:])
    for settings in (Follow(), BY_THE_BODY):
        content = Content("", first.headers, first.body)
        operation = operations.begun_by(settings, "POST", "http://api.test/a", first, content)
        for _ in range(2):
            if operation is None or operation.has_ended:
                break
            with suppress(Failure):
                origin, target = _split(operation.url)
                assert origin.scheme in ("http", "https") and target.startswith("/")
                assert all("!" <= character <= "~" for character in origin.authority + target)
            operation = operations.after_poll(settings, operation, poll, Content("", poll.headers, poll.body))


SEEDS = {
    replies: b'HTTP/1.1 429 X\r\nRetry-After: Fri, 15 Jan 2027 08:00:09 GMT\r\nRateLimit: "a";r=0;t=3\r\nContent-Length: 1\r',
    hellos: b"\x16\x03\x01\x00\x39\x01\x00\x00\x35" + bytes(38) + b"\x00\x0d\x00\x00\x00\x09\x00\x07\x00\x00\x04a.te",
    trailers: b"1;a=b\r\nx|\r\n0\r\nA: |b\r\n\r\n",
    declared_timeouts: b"2.5",
    caching: (
        b'GET /a?per_page=2 HTTP/1.1\r\nCache-Control: max-stale=5, min-fresh=1\r\nIf-None-Match: W/"a", "b"\r\0'
        b'HTTP/1.1 200 X\r\nCache-Control: max-age=9, private="a"\r\nDate: Fri, 15 Jan 2027 08:00:00 GMT\r\nAge: 1\r\n'
        b'Expires: Friday, 15-Jan-27 08:00:09 GMT\r\nETag: "a"\r\nLink: </a>; rel="prev"\r\0[1, 2]'
    ),
    cookies: b'GET / HTTP/1.1\r\nCookie: a=1; sid=theirs\r\nCookie: b="2"\r',
    concealed: b"HTTP/1.1 401 se/cret+1\r\nLocation: /?t=se/cret+1\r\0se/cret+1 se%2Fcret%2B1",
    signatures: (
        b'POST /?key=1&ts=1&sig=a HTTP/1.1\r\nAuthorization: OAuth oauth_token="a", oauth_nonce="b"\r\nCookie: sid=1\r\0'
        b'{"timestamp": 1800000000, "sign": "0123456789abcdef0123456789"}'
    ),
    signed_anew: (
        b"PUT /a%20b?x=1+2&y HTTP/1.1\r\nHost: api.test\r\nX-Amz-Meta-A: b\r\nAuthorization: AWS4-HMAC-SHA256 "
        b"Credential=a/20270115/eu-west-1/s3/aws4_request, SignedHeaders=host;x-amz-date, Signature=0\r"
    ),
    followed: (
        b'HTTP/1.1 202 X\r\nOperation-Location: //api.test:80/op?a\r\nLocation: ../b\r\0{"url": "http://[::1]/op"}\0'
        b'HTTP/1.1 200 X\r\nLocation: /c\r\0{"status": "Succeeded", "resourceLocation": "https://b.test/r"}'
    ),
}
