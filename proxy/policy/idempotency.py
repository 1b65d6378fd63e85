"""Whether a call changes anything, and whether sending it twice is safe."""

from dataclasses import dataclass, replace
from functools import lru_cache

from multidict import istr

from proxy.config.models import Policy
from proxy.message import Request

SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")  # RFC 9110, section 9.2.1
_WRITES_WHEN_LISTED = frozenset({"PUT", "DELETE"})
_NEVER_WRITES = frozenset({"HEAD", "OPTIONS"})
_GIT_FETCH = "/git-upload-pack"
_IF_MATCH = istr("If-Match")
_IF_NONE_MATCH = istr("If-None-Match")


@dataclass(frozen=True, slots=True, eq=False)
class Idempotency:
    write: bool
    by_method: bool  # its method is in `retry.methods`
    keyed: bool
    repeatable: bool
    conditional: bool  # a resend would fail on the change that the first attempt made
    deletes: bool
    replaces: bool  # it makes an earlier write to its URL obsolete


def idempotency_of(policy: Policy, request: Request) -> Idempotency:
    method = request.method
    headers = request.headers
    key_header = policy.idempotency.header
    keyed = key_header is not None and bool(headers.get(key_header))
    conditional = method != "GET" and (_IF_MATCH in headers or _IF_NONE_MATCH in headers)
    is_listed = method in policy.retry.methods
    if not is_listed and _GIT_FETCH in request.target:
        is_listed = is_git_fetch(request) and "GET" in policy.retry.methods
    if policy.once is not None and method not in _NEVER_WRITES and not (is_listed and method == "GET"):
        return _under_once(method[:32], is_listed, keyed and policy.idempotency.is_confirmed, conditional)
    return idempotency_by(method[:32], is_listed, keyed, conditional)


def is_git_fetch(request: Request) -> bool:
    """git fetches by a POST, which only reads (gitprotocol-http), and so counts as a GET."""
    has_its_path = request.method == "POST" and request.target.endswith(_GIT_FETCH)
    return has_its_path and request.headers.get("Content-Type") == "application/x-git-upload-pack-request"


@lru_cache(maxsize=128)
def _under_once(method: str, listed: bool, keyed: bool, conditional: bool) -> Idempotency:
    """No method is taken for repeatable, since that would be a guess about the API."""
    replaces = idempotency_by(method, listed, keyed, conditional).replaces
    return replace(idempotency_by(method, False, keyed, conditional), replaces=replaces)


@lru_cache(maxsize=128)
def idempotency_by(method: str, listed: bool, keyed: bool, conditional: bool) -> Idempotency:
    write = method in _WRITES_WHEN_LISTED if listed else method not in _NEVER_WRITES
    replaces = method in ("PATCH", "DELETE") or (method == "PUT" and listed)
    return Idempotency(write, listed, keyed, listed or keyed, write and conditional, method == "DELETE", replaces)
