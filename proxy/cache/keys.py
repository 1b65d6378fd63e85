"""Which reads are the same. The key is the whole request, since any header may say whose reply it is."""

from dataclasses import astuple, fields
from functools import lru_cache
from urllib.parse import unquote_plus

from proxy.config.checks import without_credentials
from proxy.config.models import Policy
from proxy.config.secret_files import file_version
from proxy.message import Headers, Request
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute
from proxy.policy.credentials import credential_headers
from proxy.policy.signatures import sigv4_of
from proxy.writes import body_digest
from proxy.writes.accounts import credentials_of
from proxy.writes.identity import INCIDENTAL, Hash

# These say how the client wants to be answered, and not what it asks for.
_ABOUT_THE_ANSWER = frozenset({"if-none-match", "if-modified-since", "cache-control", "pragma"})


class KeyMaker:
    """For the reads of one route."""

    def __init__(self, route: ResolvedRoute) -> None:
        policy = route.policy
        assert policy.cache is not None
        self._ignored = policy.idempotency.ignore
        own = ("host", "user-agent", policy.correlation.header or "", *self._ignored)
        self._left_out = _ABOUT_THE_ANSWER | {name.lower() for name in own}
        credentials = credentials_of(route.destination.host), _of_the_policy(policy)
        where = (route.destination.base_url, route.real_base)
        self._of_the_route = ascii((where, credentials, policy.cache.is_by_the_api))
        self._is_signed_by_the_proxy = policy.aws is not None

    def key_of(self, delivery: Delivery, keyed: Hash) -> str:
        facts = delivery.call.facts
        upload = delivery.upload
        sent = facts.request
        edited = delivery.request
        if self._is_signed_by_the_proxy and (scope := sigv4_of(sent)) is not None:
            sent = sent.copy()
            sent.set("Authorization", f"{scope.region} {scope.service}")  # all that the proxy takes from it
        body = None
        if upload is not None:
            body = body_digest.of(delivery.content(sent), sent.headers, self._ignored) or upload.sha256()
        edits = None if edited is sent else self._fields_of(edited)
        return keyed((self._of_the_route, facts.client_name, self._target_of(sent), self._fields_of(sent), edits, body))

    def varies_by(self, reply_headers: Headers) -> tuple[str, ...]:
        """The headers that `Vary` names, and that the key leaves out."""
        names = {name.strip().lower() for line in reply_headers.getall("Vary", ()) for name in line.split(",")}
        left_out = (name for name in names - _ABOUT_THE_ANSWER if not _counts(name, self._left_out))
        return tuple(sorted(left_out))

    def _fields_of(self, request: Request) -> list[tuple[str, str]]:
        left_out = self._left_out - credential_headers(request, None) if self._ignored else self._left_out
        counted = [(name.lower(), value) for name, value in request.headers.items() if _counts(name, left_out)]
        return sorted(counted, key=_name_of)  # the lines of one name keep their order

    def _target_of(self, request: Request) -> str:
        if not self._ignored:
            return request.target
        path, _, query = request.target.partition("?")
        pairs = (pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in self._ignored)
        return f"{path}?{'&'.join(pairs)}"


def variant_of(delivery: Delivery, names: tuple[str, ...], keyed: Hash) -> str:
    """What tells apart the replies that share a key."""
    if not names:
        return ""
    facts = delivery.call.facts
    made_id = facts.id_field if (facts.route.policy.correlation.header or "").lower() in names else None
    return keyed(([(name, delivery.request.headers.getall(name, None)) for name in names], made_id))


@lru_cache(maxsize=1024)
def _counts(name: str, left_out: frozenset[str]) -> bool:
    return not (name.lower() in left_out or INCIDENTAL.fullmatch(name.lower()))


def _name_of(field: tuple[str, str]) -> str:
    return field[0]


def _of_the_policy(policy: Policy) -> object:
    """Its credentials reach only each attempt, and so are in no header yet. One host's routes may differ in them."""
    plain = without_credentials(policy)
    names = (one.name for one in fields(policy) if getattr(policy, one.name) != getattr(plain, one.name))
    return [astuple(getattr(policy, name)) for name in names], policy.tls.cert, file_version(policy.tls.cert)
