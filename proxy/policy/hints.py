"""Reads what a reply says about when to call again, by the shape of its headers and never by its host.

A value that makes no sense is ignored.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import NamedTuple

from proxy.config.values import duration
from proxy.message import Headers, Reply, printable

LONGEST = 32 * 86_400  # a monthly quota; anything further off is nonsense
EPOCH_SECONDS = 1e9
EPOCH_MILLISECONDS = 1e12
_CLOCKS_DIFFER = 2.0  # Date drops its fraction and takes time to arrive, so a smaller gap proves nothing


@dataclass(frozen=True, slots=True)
class Remaining:
    """An allowance: how many more calls the API takes, and in how many seconds it takes more."""

    calls: int
    reset: float


@dataclass(frozen=True, slots=True)
class Hints:
    delay: float | None = None
    should_retry: bool | None = None
    remaining: Remaining | None = None
    bucket: str = ""  # the allowance's name, where the API has several
    spent: bool = False  # some allowance is at 0, with or without a reset
    is_by_resource: bool = False  # that name leaves out the channel or server whose allowance it is
    fields: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # the rate-limit headers themselves
    date: float = field(default=0, compare=False)  # when they came


NO_HINTS = Hints()


class Dialect(NamedTuple):
    remaining: str
    resets: tuple[str, ...]
    window_ms: str | None = None
    tokens: bool = False  # not a count of calls, so it holds them only at 0


DIALECTS = (
    Dialect("x-ratelimit-remaining", ("x-ratelimit-reset-after", "x-ratelimit-reset")),  # GitHub, Discord, Jira
    Dialect("x-rate-limit-remaining", ("x-rate-limit-reset",)),  # X, Okta
    Dialect("ratelimit-remaining", ("ratelimit-reset",)),  # IETF drafts to 06, GitLab, Docker Hub
    Dialect("x-ratelimit-remaining-requests", ("x-ratelimit-reset-requests",)),  # OpenAI
    Dialect("x-ratelimit-remaining-tokens", ("x-ratelimit-reset-tokens",), tokens=True),
    *(
        Dialect(f"anthropic-ratelimit-{unit}-remaining", (f"anthropic-ratelimit-{unit}-reset",), None, "tok" in unit)
        for unit in ("requests", "tokens", "input-tokens", "output-tokens")
    ),
    Dialect("x-hubspot-ratelimit-remaining", (), "x-hubspot-ratelimit-interval-milliseconds"),
)
_USED_OF_SIZE = "x-shopify-shop-api-call-limit"
_LEAK_SECONDS = 1.0  # a leaky bucket names no reset; Shopify's slowest has room again within this
_DELAYS_MS = ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after")
_VERDICTS = ("x-should-retry", "stripe-should-retry")
_BUCKETS = ("x-ratelimit-resource", "x-ratelimit-bucket")

_BY_RESOURCE = "x-ratelimit-bucket"  # Discord's: discord/discord-api-docs, docs/topics/rate-limits.md
_OF_A_LIMIT = re.compile("rate-?limit|call-limit", re.I)
_MOST_FIELDS = 24
_LONGEST_FIELD = 300  # they are kept for each endpoint

_NUMBER = re.compile(r"[0-9]{1,15}(?:\.[0-9]*)?")
_OF_INTEREST = re.compile(r"retry-after|should-retry|rate-?limit|call-limit", re.I)


def headers_seen(headers: Headers) -> dict[str, str]:
    return {name.lower(): printable(value)[:100] for name, value in headers.items() if _OF_INTEREST.search(name)}


def is_about_limits(header_name: str) -> bool:
    return _OF_INTEREST.search(header_name) is not None


def read_hints(reply: Reply, epoch: Callable[[], float], refused: bool) -> Hints:
    """Of a reply that is no refusal only a remaining count matters, and each such header has "limit" in its name."""
    return _read(reply.headers, epoch()) if refused or "limit" in reply.block.lower() else NO_HINTS


def _read(headers: Headers, epoch: float) -> Hints:
    def from_now(text: str | None) -> float | None:
        return seconds_until(text, headers.get("date"), epoch)

    allowances = [] if "age" in headers else list(_allowances(headers, from_now))  # a cache's count is old
    spent = any(calls == 0 for calls, _ in allowances)
    timed = [Remaining(calls, reset) for calls, reset in allowances if reset is not None]
    tightest = min(timed, key=lambda allowance: (allowance.calls, -allowance.reset), default=None)
    bucket = next((headers[name][:100] for name in _BUCKETS if name in headers), "")

    delays = [_milliseconds(headers.get(name)) for name in _DELAYS_MS] + [from_now(headers.get("retry-after"))]
    asked = next((delay for delay in delays if delay is not None), None)
    verdict = next((headers[name].lower() for name in _VERDICTS if name in headers), "")
    hints = Hints(asked, {"true": True, "false": False}.get(verdict), tightest, bucket, spent)
    of_a_limit = (pair for pair in headers.items() if _OF_A_LIMIT.search(pair[0]))
    short = ((name, value) for name, value in of_a_limit if len(name) + len(value) <= _LONGEST_FIELD)
    if fields := tuple(islice(short, _MOST_FIELDS)):
        hints = replace(hints, is_by_resource=_BY_RESOURCE in headers, fields=fields, date=epoch)
    return NO_HINTS if hints == NO_HINTS and not fields else hints


def _allowances(headers: Headers, from_now: Callable[[str | None], float | None]) -> Iterator[tuple[int, float | None]]:
    for dialect in DIALECTS:
        if dialect.remaining in headers:
            count, _, window = headers[dialect.remaining].partition(";w=")
            resets = [from_now(headers.get(name)) for name in dialect.resets]
            resets += [from_now(window), _milliseconds(headers.get(dialect.window_ms or ""))]
            if (calls := _number(count)) is not None and not (dialect.tokens and calls >= 1):
                yield int(calls), next((reset for reset in resets if reset is not None), None)
    if "ratelimit" in headers:
        for left, reset in _structured(", ".join(headers.getall("ratelimit"))[:1000]):
            if (calls := _number(str(left))) is not None:
                yield int(calls), from_now(str(reset))
    if _USED_OF_SIZE in headers:
        used, size = map(_number, headers[_USED_OF_SIZE].partition("/")[::2])
        if used is not None and size:
            yield int(max(size - used, 0)), _LEAK_SECONDS


def _structured(text: str) -> list[tuple[object, object]]:
    """The IETF drafts' `RateLimit`: a dictionary in draft 07, and from 08 a list."""
    import http_sf  # few APIs send this, so most processes need not load it

    data = text.encode("ascii", "replace")
    with suppress(ValueError):
        members = http_sf.parse(data, tltype="list")
        assert isinstance(members, list)
        named = [member[1] for member in members if isinstance(member, tuple)]
        return [(one.get("r", one.get("a")), one.get("t", one.get("w"))) for one in named]
    with suppress(ValueError):
        entries = http_sf.parse(data, tltype="dictionary")
        assert isinstance(entries, dict)
        values = {key: entry[0] for key, entry in entries.items() if isinstance(entry, tuple)}
        return [(values.get("remaining"), values.get("reset"))]
    return []


def _number(text: str | None) -> float | None:
    return float(text) if text and _NUMBER.fullmatch(text := text.strip()) else None


def _milliseconds(text: str | None) -> float | None:
    number = _number(text)
    return number / 1000 if number is not None and number / 1000 <= LONGEST else None


def seconds_until(text: str | None, date: str | None, epoch: float) -> float | None:
    if not text or len(text) > 100:
        return None
    if (moment := moment_of(text)) is not None:
        their_epoch = _date(date or "")
        seconds = moment - (their_epoch if their_epoch and abs(their_epoch - epoch) > _CLOCKS_DIFFER else epoch)
    else:
        try:
            seconds = duration(text)
        except ValueError:
            return None
    return max(seconds, 0) if abs(seconds) <= LONGEST else None


def moment_of(text: str) -> float | None:
    if (number := _number(text)) is None:
        return _date(text)
    if number < EPOCH_SECONDS:
        return None
    return number / 1000 if number >= EPOCH_MILLISECONDS else number


def _date(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text[:100])
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
