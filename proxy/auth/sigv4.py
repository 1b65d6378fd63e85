"""Signature Version 4, and AWS's usual chain of credentials. Only this module imports botocore."""

from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.compat import HTTPHeaders
from botocore.credentials import Credentials, ReadOnlyCredentials, RefreshableCredentials
from botocore.exceptions import ClientError
from botocore.session import Session

from proxy.auth.holder import Token
from proxy.clock import iso_time
from proxy.failure import Failure
from proxy.message import Request, from_wire, printable
from proxy.policy.signatures import CONTENT_SHA256, SigV4

_CHAIN_IS_ASKED_EVERY = 300.0
_SHORTEST_LIFE = 2.0
_NO_KEYS = "AWS's usual chain gives no keys. Give the proxy a role or a profile, or set them under `aws`."
_S3 = ("s3", "s3-outposts", "s3-object-lambda", "s3express")  # these sign the path as it is


class Keys(NamedTuple):
    access_key_id: str
    secret_access_key: str
    session_token: str | None


def keys_from_chain() -> Token[Keys] | Failure:
    """It blocks, and may call a metadata service or run a program. A new session reads the files anew."""
    try:
        if (found := Session().get_credentials()) is None:
            return Failure("token_failed", _NO_KEYS, detail="no source of the chain has keys", transient=True)
        keys = found.get_frozen_credentials()
    except Exception as error:  # its sources raise all kinds, and a message may quote a program's output
        detail = error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None
        return Failure("token_failed", _NO_KEYS, detail=detail or type(error).__name__, transient=True)
    return Token(Keys(keys.access_key, keys.secret_key, keys.token), _life_of(found))


def _life_of(found: Credentials) -> float:
    """botocore does not say when keys end, but only whether that is within a given time."""
    seconds = _CHAIN_IS_ASKED_EVERY
    while isinstance(found, RefreshableCredentials) and seconds > _SHORTEST_LIFE and found.refresh_needed(seconds):
        seconds /= 2
    return seconds


def sign(request: Request, prefix: str, scope: SigV4, keys: Keys, body_sha256: str, epoch: float) -> None:
    """`prefix` comes before the request's path on the wire. botocore's `add_auth` would read the real clock."""
    timestamp = iso_time(epoch)[:19].replace("-", "").replace(":", "") + "Z"
    request.set("X-Amz-Date", timestamp)
    if keys.session_token:
        request.set("X-Amz-Security-Token", keys.session_token)
    else:
        request.remove("X-Amz-Security-Token")
    if scope.service in _S3 or CONTENT_SHA256 in request.headers:
        request.set(CONTENT_SHA256, body_sha256)

    path, _, query = (prefix + request.target).partition("?")
    signed = AWSRequest(request.method, f"https://host{printable(from_wire(path))}?{_canonical(query)}")
    signed.context["timestamp"] = timestamp
    signed.headers = _headers_to_sign(request, scope)
    auth = (S3SigV4Auth if scope.service in _S3 else SigV4Auth)(ReadOnlyCredentials(*keys), scope.service, scope.region)
    auth.payload = lambda _: body_sha256  # it would want the whole body in memory
    signature = auth.signature(auth.string_to_sign(signed, auth.canonical_request(signed)), signed)
    names = auth.signed_headers(auth.headers_to_sign(signed))
    request.set(
        "Authorization",
        f"AWS4-HMAC-SHA256 Credential={auth.scope(signed)}, SignedHeaders={names}, Signature={signature}",
    )


def _headers_to_sign(request: Request, scope: SigV4) -> HTTPHeaders:
    """Those that the client signed, and those that AWS insists on. Any other may be changed on the way."""
    headers = HTTPHeaders()
    for name, value in request.fields():
        name = name.lower()
        is_required = name in ("host", "content-type") or name.startswith("x-amz-")
        if is_required or (name in scope.signed_headers and name != "authorization"):
            headers[name] = printable(value)  # in HTTPHeaders, this keeps any earlier value of that name
    return headers


def _canonical(query: str) -> str:
    """botocore only sorts a query, since it has encoded its own. Other SDKs leave more characters as they are."""

    def encoded(text: str) -> str:
        return quote(unquote_to_bytes(text.replace("+", " ").encode("latin-1")), safe="")

    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    return "&".join(f"{encoded(name)}={encoded(value)}" for name, _, value in pairs)
