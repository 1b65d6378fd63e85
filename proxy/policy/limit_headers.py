"""The API's rate-limit headers, for the proxy's own 429. An SDK reads in them how long to wait."""

import math
import re
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple

from proxy.message import to_wire
from proxy.policy.hints import EPOCH_MILLISECONDS, EPOCH_SECONDS, moment_of, seconds_until

_IETF_RESET = re.compile(r"\b(t|reset)=([0-9]{1,9})\b")
_IETF_REMAINING = re.compile(r"\b(r|remaining)=[0-9]+")


class LimitHeaders(NamedTuple):
    fields: tuple[tuple[str, str], ...]
    at: float
    date: float  # the same moment

    def updated(self, now: float, wait: float, *, is_by_the_api: bool) -> list[tuple[str, str]]:
        """Unless the call is held `is_by_the_api`, they say that no call remains until its `wait` is over."""
        age = now - self.at
        return [
            (name, to_wire(self._value(name.lower(), value, age, None if is_by_the_api else wait)))
            for name, value in self.fields
        ]

    def _value(self, name: str, value: str, age: float, own_wait: float | None) -> str:
        def left(seconds: float) -> float:
            return max(seconds - age, 0) if own_wait is None else own_wait

        if name == "ratelimit":
            value = _IETF_RESET.sub(lambda found: f"{found[1]}={math.ceil(left(int(found[2])))}", value)
            return value if own_wait is None else _IETF_REMAINING.sub(r"\1=0", value)
        if "remaining" in name:
            return value if own_wait is None else re.sub("^[0-9.]+", "0", value)
        if "reset" not in name or (seconds := seconds_until(value, None, self.date)) is None:
            return value
        if moment_of(value) is None:
            return _as_duration(left(seconds), value)
        return value if own_wait is None else _as_moment(self.date + age + own_wait, value)


def _as_duration(seconds: float, model: str) -> str:
    if model.strip().isdigit():
        return str(math.ceil(seconds))
    return f"{seconds:.3f}{'s' * model.endswith(('s', 'm', 'h'))}"


def _as_moment(date: float, model: str) -> str:
    if model.replace(".", "").isdigit() and float(model) >= EPOCH_SECONDS:
        return str(math.ceil(date * 1000 if float(model) >= EPOCH_MILLISECONDS else date))
    if model.endswith("GMT"):
        return formatdate(math.ceil(date), usegmt=True)
    return f"{datetime.fromtimestamp(math.ceil(date), UTC):%Y-%m-%dT%H:%M:%SZ}"
