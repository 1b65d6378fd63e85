"""The line to write, where a setting was given in the wrong shape."""

import re

from proxy.config.substitution import Substituted

_COUNT = r"[1-9][0-9]{0,3}"
_DURATION = r"[1-9][0-9]{0,3}(?:\.[0-9])? ?(?:ms|s|m|min|h|d)?"
_STATUS = r"[45][0-9]{2}"

# Which key of a block a bare value was meant for, as in `timeouts: 30s`. The message repeats the value, so no pattern
# may be wide enough to match a secret.
_MEANT = {
    "timeouts": {"total": _DURATION},
    "retry": {"statuses": rf"{_STATUS}|\[{_STATUS}(?:, {_STATUS})*\]", "attempts": _COUNT},
    "retry.backoff": {"base": _DURATION, "jitter": "full|equal"},
    "breaker": {"failures": _COUNT, "cooldown": _DURATION},
    "idempotency": {"dedupe": _DURATION},
    "outbox": {"after": f"0|{_DURATION}"},
    "outbox.reply": {"status": "2[0-9]{2}"},
    "api_version": {"default": "[1-9][0-9]?"},
    "snapshots": {"window": _DURATION},
    "log": {"level": "debug|info|warning|error", "format": "auto|json|console"},
}

# By the setting's path within a policy, or within `server`.
EXAMPLES = {
    "timeouts": "{total: 30s}",
    "retry": "{attempts: 3}",
    "retry.backoff": "{base: 1s}",
    "rate_limit": "100/min",
    "rate_limit.rate": "100/min",
    "rate_limit.burst": "10",
    "rate_limit.concurrency": "4",
    "rate_limit.allowance": "{remaining: {header: X-Points-Left}, refill: 50}",
    "replies": "[{status: 400, when: {json: error, is: busy}, means: throttled}]",
    "cost": "{actual: {json: usage.total_tokens}}",
    "cost.free": "{status: 304}",
    "breaker": "{failures: 5}",
    "idempotency": "{header: Idempotency-Key}",
    "idempotency.dedupe": "10min",
    "reference": "{json: order_no}",
    "lookup": '{url: "/orders?number={reference}", found: {json: "items[0]"}, after: 2min}',
    "lookup.after": "2min",
    "lookup.headers": "{SOAPAction: GetOrder}",
    "lookup.values": "{session: {xml: SessionId}}",
    "idempotency.ignore": "[sent_at]",
    "outbox": "{after: 2s}",
    "outbox.reply": "{status: 200, body: OK}",
    "correlation": "{header: X-Request-ID}",
    "headers": "{set: {X-Name: value}}",
    "headers.set": "{X-Name: value}",
    "headers.default": "{X-Name: value}",
    "https": "intercept",
    "upstream": "https://api.example.com",
    "upstream_proxy": "http://proxy.example.com:8080",
    "tls": "{ca: ca.pem}",
    "oauth2": '{token_url: "https://example.com/token", client_id: ID, client_secret: "${SECRET}"}',
    "oauth2.params": "{audience: orders}",
    "login": '{url: /session, json: {user: NAME, password: "${PASSWORD}"}, token: {json: token}}',
    "login.headers": "{X-Name: value}",
    "login.form": '{user: NAME, password: "${PASSWORD}"}',
    "login.jwt": "{key: app.pem, claims: {iss: ID}}",
    "login.set": '{Cookie: "sid={token}"}',
    "aws": "{services: [sqs]}",
    "api_version": "{default: 1}",
    "snapshots": "{on_error: true}",
    "when": "{X-Name: value}",
    "reverse": '[{listen: 8081, upstream: "https://api.example.com"}]',
    "ca": "{cert: ca.pem, key: ca.key}",
    "redis": "redis://redis.example.com:6379/0",
    "database": "postgresql://outrigger@db.example.com/outrigger",
    "log": "{level: debug}",
}


def line_for(setting: str, given: object, keys: int = 1) -> str | None:
    """Such as `retry: {attempts: 3}`. It starts `keys` keys from the end of `setting`, and has `given` if it fits."""
    if (value := _value_for(setting, given)) is None:
        return None
    outer, *inner = setting.split(".")[-keys:]
    for key in reversed(inner):
        value = f"{{{key}: {value}}}"
    return f"`{outer}: {value}`"


def _value_for(setting: str, given: object) -> str | None:
    items = given if isinstance(given, list) else [given]
    if all(isinstance(item, str) and not isinstance(item, Substituted) for item in items):
        text = f"[{', '.join(map(str, items))}]" if isinstance(given, list) else str(given)
        for key, pattern in _MEANT.get(setting, {}).items():
            if re.fullmatch(pattern, text):
                return f"{{{key}: {text}}}"
        block, _, key = setting.rpartition(".")
        if key in _MEANT.get(block, {}) and re.fullmatch(_MEANT[block][key], text):
            return text
    return EXAMPLES.get(setting)
