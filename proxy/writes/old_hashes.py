"""The hashes by which formats 1 to 3 of the journal, and format 1 of the outbox, knew a write.

They cannot be made anew from a row. So while the journal has such rows, each new write is hashed in their way too.
"""

from hashlib import sha256

from proxy.policy.credentials import credential_of, digest, unsigned, unsigned_target
from proxy.writes.identity import INCIDENTAL, Sent, plain_hash


def of_entry(fingerprint: str, caller: str | None, origin: str | None) -> str:
    """Format 1 kept neither caller nor destination."""
    return plain_hash((fingerprint, caller, origin))


def of_namesake(origin: str, host: str, method: str, masked_path: str, reference: str) -> str:
    return plain_hash((origin, host, method, masked_path, reference))


def who_sent(sent: Sent) -> str:
    own = credential_of(sent.request, sent.policy.idempotency.header)
    return own or sent.client_name or f"{sent.address} {sent.request.headers.get('User-Agent', '')}"


def of_control(sent: Sent, scope: str) -> str:
    return digest(f"{scope} {sent.destination} {sent.route} {who_sent(sent)}")


def aliases_of(sent: Sent, origin: str, body_sha256: str | None) -> set[str]:
    """`body_sha256` is None if the body has not ended."""
    request = sent.request
    who = who_sent(sent)
    if sent.body is None or body_sha256 is None:
        return {digest(who)}
    fingerprint = _fingerprint(sent, *unsigned(request), body_sha256)
    signed_fields = [(name.lower(), value) for name, value in request.fields()]
    url = digest(f"{who} {sent.destination}{unsigned_target(request)}")
    return {
        digest(who),
        of_entry(fingerprint, digest(who), origin),
        of_entry(_fingerprint(sent, request.target, signed_fields, body_sha256), None, None),
        digest(f"{url} {fingerprint}"),  # of a job
    }


def _fingerprint(sent: Sent, target: str, fields: list[tuple[str, str]], body_sha256: str) -> str:
    correlation = (sent.policy.correlation.header or "").lower()
    key = (sent.policy.idempotency.header or "").lower()
    telling = sorted(f for f in fields if f[0] == key or not (f[0] == correlation or INCIDENTAL.fullmatch(f[0])))
    return sha256(ascii((sent.request.method, sent.addressed_to, target, telling, body_sha256)).encode()).hexdigest()
