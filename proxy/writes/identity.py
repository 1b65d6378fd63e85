"""The one answer to "is this the same write?": a copy, a namesake, or a write for the same record.

The journal stores these hashes, so their form is part of its format. Those that cover a credential are keyed, or they
would confirm a guessed password. The others are not, so that `once` still holds if the key is lost.
"""

import re
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import quote, unquote_plus, unquote_to_bytes

from proxy.config.models import Policy
from proxy.config.rules import MOST_SEGMENTS
from proxy.config.selectors import shown_reference
from proxy.message import Request
from proxy.policy.credentials import credential_headers, credential_of, is_key_in_query, unsigned

Hash = Callable[[object], str]

# These differ when a client sends the same write again: correlation, tracing, dates and retry counts.
# Whole names only: X-Booking-Date may well tell two orders apart, and merging them would lose one.
INCIDENTAL = re.compile(
    r"(?:x-)?(?:amzn?-|ms-|goog-|client-|ms-client-|request-|cloud-|uber-|sentry-|stainless-|envoy-)?"
    r"(?:correlation-?id|request-?id|trace(?:-?id|-context)?|span-?id|date|timestamp"
    r"|retry(?:-count|-attempts?|-num(?:ber)?)?|retries|attempts?(?:-count|-number)?)"
    r"|traceparent|tracestate|baggage|b3|x-b3-.*|x-datadog-.*|ot-tracer-.*|x-ot-span-context|grpc-trace-bin|newrelic"
    r"|elastic-apm-traceparent|sw8|request-context|x-request-(?:start|time)|amz-sdk-(?:request|retry|invocation-id)"
    r"|expect|content-length"
)
_HASH_OF_THE_BODY = re.compile(r"content-md5|(?:content-|repr-)?digest|x-\w+-content-sha256|x-amz-checksum-\w+")
_BOUNDARY = re.compile(r';\s*boundary=(?:"[^"]*"|[^;]*)', re.I)
_SORTED_BY = 16
_SEGMENT_DIGITS = 12


class Sent(NamedTuple):
    """A write as its client sent it, and where it is going."""

    request: Request
    policy: Policy
    client_name: str | None
    address: str
    addressed_to: str  # two names for one API may stand for two accounts
    destination: str  # the real scheme and authority, with the path of `upstream`
    route: str
    route_conditions: str
    references: tuple[str, ...]
    body: str | None  # its digest. None if it has not ended, or if the connection says who calls: that is nobody's copy
    replaces: bool


class Identity(NamedTuple):
    client: str | None = None  # `@` and its name, or else its address. None if a release did not record it.
    caller: str | None = None  # of its credential
    content: str | None = None  # of the whole call, but for who sends it
    copy: str | None = None  # of the whole call
    namesake: str | None = None
    record: str | None = None  # of its route and reference
    url: str | None = None  # a hash for each segment, so that one path begins with another just as their hashes do
    home: str | None = None  # the same for its path, a slash and its reference
    replaces: bool = False  # it makes an earlier write to its URL obsolete
    aliases: frozenset[str] = frozenset()  # its hashes by earlier keys and releases. They are never stored.


def is_copy(write: Identity, earlier: Identity) -> bool:
    return _agree(write.copy, earlier.copy, write)


def is_namesake(write: Identity, earlier: Identity) -> bool:
    """A copy of a write that has a reference is one too."""
    return _agree(write.namesake, earlier.namesake, write)


def is_for_one_record(write: Identity, other: Identity) -> bool:
    if is_namesake(write, other) or (write.record is not None and write.record == other.record):
        return True
    if write.url is None or other.url is None:
        return False
    if write.url == other.url and (write.replaces or other.replaces):
        return True
    return _lies_within(write.url, other.home) or _lies_within(other.url, write.home)


def differs_only_in_credential(write: Identity, earlier: Identity) -> bool:
    return _agree(write.content, earlier.content, write)


def has_same_credential(write: Identity, earlier: Identity) -> bool:
    return _agree(write.caller, earlier.caller, write)


def has_same_sender(write: Identity, earlier: Identity) -> bool:
    """A client may log in again, and one credential may be used from several addresses."""
    return earlier.client in (None, write.client) or has_same_credential(write, earlier)


def client_of(name: str | None, address: str) -> str:
    return address if name is None else f"@{name}"


def identity_of(sent: Sent, keyed: Hash) -> Identity:
    request = sent.request
    settings = sent.policy.idempotency
    target, fields = unsigned(request)
    path, _, query = target.partition("?")
    pairs = [pair for pair in query.split("&") if pair and _name_of(pair) not in settings.ignore]
    plain_pairs = [pair for pair in pairs if not is_key_in_query(_name_of(pair))]
    query_hash = keyed(plain_pairs) if plain_pairs else ""
    identity = located(sent.destination, path, query_hash, sent.references[0] if sent.references else None)
    identity = identity._replace(client=client_of(sent.client_name, sent.address), replaces=sent.replaces)
    if sent.references:
        # Not the route's `match`, which adds nothing to the path. An edit of it would free every reference.
        named = (path_hashes(sent.destination, path), request.method, sent.route_conditions, sent.references)
        record = (sent.destination, sent.route, sent.references)
        reference = sent.references[0]
        identity = identity._replace(namesake=sorted_by(reference, named), record=sorted_by(reference, record))
    credential = credential_of(request, settings.header)
    identity = identity._replace(caller=keyed(credential) if credential else None)
    if sent.body is None:
        return identity
    secret_names = credential_headers(request, settings.header)
    plain_fields = sorted(_that_count([one for one in fields if one[0] not in secret_names], sent.policy))
    secrets = [*sorted(one for one in fields if one[0] in secret_names), *(p for p in pairs if p not in plain_pairs)]
    where = (sent.addressed_to, sent.destination, path, plain_pairs)
    content = keyed((request.method, where, plain_fields, sent.body, sent.references))
    is_known_anywhere = sent.client_name is not None or bool(credential and secrets)
    copy = keyed((content, secrets, sent.client_name, None if is_known_anywhere else sent.address))
    return identity._replace(content=content, copy=copy)


def counted_text(sent: Sent) -> tuple[object, str]:
    """What `copy` covers, but for the body: the part that is the same for a resend, and the part that is text."""
    target, fields = unsigned(sent.request)
    settings = sent.policy.idempotency
    # A credential in a header counts whatever `ignore` says, or one account would get another's reply.
    not_to_ignore = credential_headers(sent.request, settings.header) & set(map(str.lower, settings.ignore))
    fixed = (
        sent.request.method,
        sent.addressed_to,
        sent.destination,
        sent.references,
        sent.client_name or sent.address,
        *sorted(one for one in fields if one[0] in not_to_ignore),
    )
    counted = sorted(_that_count(fields, sent.policy))
    lines = (f"{name}: {value}" for name, value in counted if not _HASH_OF_THE_BODY.fullmatch(name))
    return fixed, "\n".join((target, *lines))


def located(destination: str, path: str, query_hash: str, reference: str | None) -> Identity:
    home = None
    if reference is not None:
        home = path_hashes(destination, f"{path.removesuffix('/')}/{quote(reference, errors='surrogatepass')}")
    return Identity(url=f"{path_hashes(destination, path)}?{query_hash}", home=home)


def path_hashes(destination: str, path: str) -> str:
    """Neither a final slash nor percent-encoding makes another path, nor which part of it `upstream` adds."""
    whole = unquote_to_bytes((destination + path.removesuffix("/")).encode("latin-1", "replace"))
    scheme, _, rest = whole.partition(b"://")
    authority, *segments = rest.split(b"/", MOST_SEGMENTS)
    return "".join(map(_segment_hash, (scheme + b"://" + authority, *segments)))


def homes_around(url: str) -> list[str]:
    """Every `home` that this URL lies within."""
    hashes = url.partition("?")[0]
    return [hashes[:end] for end in range(2 * _SEGMENT_DIGITS, len(hashes) + 1, _SEGMENT_DIGITS)]


def sorted_by(reference: str, value: object) -> str:
    """Its hash, after the reference's start. Numbers that follow each other then share the pages of an index."""
    return f"{shown_reference(reference)[:_SORTED_BY]} {plain_hash(value)}"


def plain_hash(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def _agree(own: str | None, stored: str | None, write: Identity) -> bool:
    return stored is not None and (stored == own or stored in write.aliases)


def _lies_within(url: str, home: str | None) -> bool:
    return home is not None and url.startswith(home)


def _segment_hash(segment: bytes) -> str:
    return blake2b(segment, digest_size=_SEGMENT_DIGITS // 2).hexdigest()


def _name_of(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _that_count(fields: list[tuple[str, str]], policy: Policy) -> Iterator[tuple[str, str]]:
    """`Host` does not, since the destination says the same, and instances differ in their own address."""
    ignored = {"host", (policy.correlation.header or "").lower(), *map(str.lower, policy.idempotency.ignore)}
    key_header = (policy.idempotency.header or "").lower()
    for name, value in fields:
        is_incidental = name != key_header and INCIDENTAL.fullmatch(name)
        if name not in ignored and not is_incidental:
            yield name, _BOUNDARY.sub("", value) if name == "content-type" else value
