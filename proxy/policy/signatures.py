"""How long a signed call stays valid, and whether it is so only once."""

import re
from math import inf
from typing import NamedTuple

from proxy.config.models import Aws, Policy
from proxy.message import Request
from proxy.policy.credentials import is_signed

USUAL_LIFE = 4.0  # the strictest APIs allow five seconds
CONTENT_SHA256 = "X-Amz-Content-Sha256"
_LIFE_OF_SIGV4 = 300.0
_PREFIX = r"(?:[\w-]{0,40}(?:[-_.]|(?-i:[a-z](?=[A-Z]))))?"  # the words before the last: x-ca-, oauth_ or client
# A card's or payment method's nonce says who pays, and stays the same when the write is sent again.
NONCE_NAME = rf"(?!\w{{0,20}}(?:card|payment)){_PREFIX}(?:api|signature|wp|c)?nonce(?:_?(?:str|value|id))?"
_SIGV4 = re.compile(r"\r\nauthorization: *(?:AWS|GOOG)|[?&]x-(?:amz|goog)-signature=", re.I)
_SIGV4_HEADER = re.compile(
    r"AWS4-HMAC-SHA256 +Credential=[^,]*?/[0-9]{8}/([\w-]*)/([\w.-]+)/aws4_request *, *SignedHeaders=([^,]*)", re.A
)
# Of a header, a parameter, a part of Authorization, or a field of JSON, XML or a form of either kind.
_NAMED = r"""(?<![\w-])(?:{})(?:"? *[:=] *"?|"\r\n\r\n|(?: [^<>]{{0,300}})?>(?:<!\[CDATA\[)?)"""
_NONCE = re.compile(_NAMED.format(NONCE_NAME), re.I)
_TIMESTAMP = re.compile(_NAMED.format(rf"{_PREFIX}(?:(?:request|api)?time_?stamp|ts)|wsu:Created"), re.I)
# In a body, these are more often data.
_TIME_IN_A_HEAD = re.compile(_NAMED.format(rf"{_PREFIX}(?:date|time|created)|t"), re.I)
_HMAC = re.compile(r"\r\nauthorization: *[\w-]{0,20}hmac", re.I)
_SIGNATURE_NAME = rf"{_PREFIX}(?:signature(?:value)?|sign|sig|hmac)"
_SIGNATURE_IN_A_BODY = re.compile(
    _NAMED.format(_SIGNATURE_NAME) + r'\s{0,9}[\w+/%=\\-]{20,700}(?:["&<\]\r\n]|$)|#PasswordDigest"', re.I
)


class Signature(NamedTuple):
    life: float  # from the call's arrival
    has_nonce: bool


NO_SIGNATURE = Signature(inf, False)


class SigV4(NamedTuple):
    """What the client's own signature says."""

    region: str
    service: str
    signed_headers: list[str]
    signs_chunks: bool


def sigv4_of(request: Request) -> SigV4 | None:
    """None also for a session of S3 Express, whose keys the client got from AWS."""
    found = _SIGV4_HEADER.match(request.headers.get("Authorization", ""))
    if found is None or "X-Amz-S3session-Token" in request.headers:
        return None
    signs_chunks = request.headers.get(CONTENT_SHA256, "").upper().startswith("STREAMING-AWS4-")
    return SigV4(found[1], found[2], found[3].strip().lower().split(";"), signs_chunks)


def why_not_signed(scope: SigV4, settings: Aws) -> str | None:
    if scope.service not in settings.services:
        return f"This call is signed for the service {scope.service[:40]}, which is not in the proxy's aws.services."
    if scope.signs_chunks:
        return (
            "This body is signed chunk by chunk, which the proxy cannot do anew. Turn the SDK's chunked encoding off."
        )
    return None


def is_signed_anew(request: Request, policy: Policy) -> bool:
    if policy.aws is None or (scope := sigv4_of(request)) is None:
        return False
    return why_not_signed(scope, policy.aws) is None


def signature_of(request: Request, body: bytes, policy: Policy) -> Signature:
    if is_signed_anew(request, policy):
        return NO_SIGNATURE
    known_life = policy.timeouts.signature
    head = f"{request.target}{request.block}"
    text = body.rstrip().decode("latin-1")
    if not (is_signed(request) or _HMAC.search(head) or _SIGNATURE_IN_A_BODY.search(text)):
        return NO_SIGNATURE
    if _SIGV4.search(head):
        return Signature(known_life or _LIFE_OF_SIGV4, False)
    has_nonce = bool(_NONCE.search(head) or _NONCE.search(text))
    has_timestamp = _TIME_IN_A_HEAD.search(head) or _TIMESTAMP.search(head) or _TIMESTAMP.search(text)
    return Signature(known_life or USUAL_LIFE, has_nonce) if has_nonce or has_timestamp else NO_SIGNATURE
