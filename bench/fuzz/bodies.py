"""What the proxy reads in bodies. A `|` cuts one into the pieces in which it arrives."""

import gzip
import re
from contextlib import suppress

import orjson
from multidict import CIMultiDict

from bench.fuzz.inputs import NOW, Refused, parts, reply_of
from proxy.config.conditions import Condition
from proxy.config.multipart import Form
from proxy.config.selectors import KINDS, LARGEST_BODY, UNREADABLE, Content, Selector, one_value, shown_reference
from proxy.message import Reply
from proxy.observe import mask
from proxy.observe.mask_body import masked_body
from proxy.policy.error_bodies import holds_an_error
from proxy.policy.events import Events, FirstEvent
from proxy.policy.json_fields import LongDocument
from proxy.policy.usage import Usage
from proxy.policy.verdict import Effect, Verdict
from proxy.rehearsal import fields
from proxy.writes import body_digest
from proxy.writes.lookups.reading import record_by_name, result_of
from proxy.writes.resemblance import decoded_pairs, resemblance_of


def masks(data):
    mask.url(data.decode("utf-8", "replace"))
    for label in ("text/xml", "application/x-www-form-urlencoded"):
        masked_body(data, CIMultiDict({"Content-Type": label}))


def selected(data):
    """A selector's argument, a content coding, and a body."""
    argument, coding, body = (*data.split(b"\0", 2), b"", b"")[:3]
    headers = CIMultiDict({"Content-Encoding": coding.decode("latin-1")} if coding else {})
    content = Content(f"/?{body.decode('latin-1')}", headers, body)
    for kind in KINDS:
        try:
            selector = Selector.parse({kind: True if kind == "text" else argument.decode("utf-8", "replace")})
        except ValueError:
            continue
        reference = shown_reference(one_value(selector, content) or "")
        assert reference.isprintable() and len(reference) <= 200
        assert 0 <= (content.number(selector, 1e9) or 0) <= 1e9


def unpacked(data):
    for coding in ("gzip", "br"):
        with suppress(*UNREADABLE):
            assert len(Content("/", CIMultiDict({"Content-Encoding": coding}), data).plain_body()) <= LARGEST_BODY


def conditions(data):
    pattern, _, text = data.decode("utf-8", "replace").partition("\0")
    with suppress(ValueError):
        condition = Condition.parse({"header": "A", "is": pattern})
        wanted = (
            re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL) if len(data) < 24 else None
        )
        assert condition.holds(Content("/", CIMultiDict(A=text))) or not wanted


def forms(data):
    """The parameters of its type, and a multipart body."""
    parameters, body = parts(data, 2)
    headers = CIMultiDict({"Content-Type": f"multipart/form-data; {parameters.decode('utf-8', 'surrogateescape')}"})

    def parts_of(pieces):
        form = Form(headers)
        for piece in pieces:
            form.feed(piece)
        return form.parts

    assert parts_of(body.split(b"|")) == parts_of([body.replace(b"|", b"")])


def events(data):
    def data_of(pieces, reply):
        stream = Events(reply)
        ended = [event for piece in pieces for event in stream.add(piece)]
        return [bytes(found) for found in map(stream.data_of, (*ended, stream.unfinished)) if found]

    for label in ("text/event-stream", "application/x-ndjson"):
        reply = Reply.made(200, label, b"")
        assert data_of(data.split(b"|"), reply) == data_of([data.replace(b"|", b"")], reply)


def usages(data):
    head, body = parts(data, 2)
    reply = reply_of(head)
    first_event = FirstEvent(reply)
    usage = Usage(reply, Selector("json", "usage.total"), allowance=None)
    for piece in body.split(b"|"):
        first_event.add(piece)
        usage.add(piece)
    first_event.content()
    assert all(number >= 0 for number in (*usage.end().values(), usage.guessed_tokens()))


def long_documents(data):
    """It finds a number where a real parser does."""
    document = LongDocument(frozenset({"total"}))
    document.add(data)
    found = document.end().get("total")
    try:
        parsed = orjson.loads(data)
    except orjson.JSONDecodeError:
        raise Refused from None
    is_named_once = data.count(b'"total"') == 1 and b"\\u" not in data
    if is_named_once and isinstance(parsed, dict) and isinstance(parsed.get("total", 0), int):
        assert found == parsed.get("total")


def writes(data):
    """A type, and the body of a write or of its reply."""
    label, body = parts(data, 2)
    headers = CIMultiDict({"Content-Type": label.decode("utf-8", "surrogateescape")})
    body_digest.of(Content("/", headers, body), headers, ignored={"sent_at"})
    for field in fields.of_body(headers, Content("/", headers, body)):
        field.selectors()
    holds_an_error(Reply.made(200, headers["Content-Type"], body), expects_data=True)


def lookups(data):
    reply = reply_of(*parts(data, 2))
    for found in (Selector("json", "items"), Selector("xml", "Order"), Selector("text", "true")):
        result = result_of(reply, Verdict(Effect.SUCCESS), found)
        record_by_name(result.records, ["no"], reference="1")


def json_writes(data):
    """With a seed of its own, since mutations seldom turn XML into JSON."""
    writes(b"application/json\0" + data)
    lookups(b"HTTP/1.1 200 X\r\0" + data)


def resemblances(data):
    for text in (data.decode("latin-1"), decoded_pairs(data.decode("latin-1"))):
        resemblance = resemblance_of("POST", text, {"sent_at"}, NOW)
        assert resemblance.is_resend_of(resemblance)
        resemblance.is_resend_of(resemblance._replace(readings=resemblance.readings[::-1]))


SEEDS = {
    masks: b'<a name="token">{"password": ["a@b.cd", "https://x/?key=1"]}</a>',
    selected: b'a.no\0\0{"a": {"no": 1.50}}<a><no>1</no></a>',
    unpacked: gzip.compress(bytes(LARGEST_BODY)),
    conditions: b"a*b*\0aabbc",
    forms: (
        b'boundary=b\0--b\r\nContent-Dispo|sition: form-data; name="no"\r\n\r\n1\r|\n--b\r\n'
        b"Content-Disposition: form-data; name=f; filename*=utf-8''a.txt\r\n\r\nx\r\n-|-b--\r\n"
    ),
    events: b': hello\n\nevent: a\r\ndata: {"a": 1}\r\n\r|\ndata: 2\ndata: 3\n|\ndata: 4\r\r',
    usages: b'HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\0data: {"text": "a", "usage": |{"total": 5}}\n\n',
    long_documents: rb'{"a": ["}\\", {"b": "\"{"}], "total": 5, "c": {"d": null}}',
    writes: b'text/xml\0<Envelope a="1"><Body><Fault>x</Fault><sent_at>1</sent_at></Body></Envelope>',
    lookups: b'HTTP/1.1 200 X\r\nLink: </a>; rel=next\r\0<a><Order id="2"><no>1</no></Order></a>',
    json_writes: b'{"items": [{"no": 1.0, "sent_at": "\\u00e4"}], "ok": true, "next": null}',
    resemblances: b"nonce=a&t=2027-01-15T08:00:00&u=1800000000.5&v=Jan 15 8:00:00 AM CET 2027&<sig>46402.33333</sig>",
}
