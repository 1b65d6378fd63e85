"""Tells a client's own resend from a new call, so that its retries and the proxy's do not multiply."""

import re
from math import inf

from proxy.message import Headers
from proxy.policy.credentials import digest
from proxy.recent import Recent

_REMEMBERED_FOR = 60.0
_MOST_KEYS = 10_000
_ABOVE_0 = re.compile(r"0*[1-9]")
_ABOVE_1 = re.compile(r"\battempt=0*(?:[2-9]|1[0-9])")


class Resends:
    def __init__(self) -> None:
        self._failed_at: Recent[str, float] = Recent(_MOST_KEYS)

    def failed(self, key: str, now: float) -> None:
        self._failed_at.put(digest(key), now)

    def is_one(self, headers: Headers, key: str | None, now: float) -> bool:
        """`key` is the call's idempotency key, with its host and credential."""
        return bool(
            _ABOVE_0.match(headers.get("X-Stainless-Retry-Count", ""))
            or _ABOVE_1.search(headers.get("Amz-Sdk-Request", ""))
            or (key and now < self._failed_at.get(digest(key), -inf) + _REMEMBERED_FOR)
        )
