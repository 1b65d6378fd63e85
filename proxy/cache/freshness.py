"""What HTTP says about keeping a reply, giving it again and validating it. Sections are those of RFC 9111.

hishel's state machine would cover only `fresh: api`, and each hit would have to be converted to its types.
"""

import re
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from math import inf
from typing import NamedTuple

from proxy.config.models import Cache
from proxy.message import TOKEN, Headers, Reply

Directives = dict[str, str]

_DIRECTIVE = re.compile(rf'({TOKEN})(?:=(?:"((?:[^"\\]|\\.)*+)"|([^,\s]*)))?')
_ENTITY_TAG = re.compile(r'"[^"]*"|[^,\s]+')
_TIME = "[0-9]{2}:[0-9]{2}:[0-9]{2}"
_CLOCKS_DIFFER_BY = 86_400.0  # at most, where an API writes its local time as GMT
# RFC 9110, section 5.6.7. Python's parser takes much else, and any other `Expires` has to count as past (5.3).
_HTTP_DATE = re.compile(
    rf"[a-z]{{3}}, [0-9]{{2}} [a-z]{{3}} [0-9]{{4}} {_TIME} GMT"
    rf"|[a-z]{{6,9}}, [0-9]{{2}}-[a-z]{{3}}-[0-9]{{2}} {_TIME} GMT"
    rf"|[a-z]{{3}} [a-z]{{3}} [ 0-9][0-9] {_TIME} [0-9]{{4}}",
    re.I,
)
_MOST_SECONDS = 2**31  # 1.2.2
_NO_WHOLE_ANSWER = (101, 202, 206, 304)
_UNDERSTOOD = (200, 203, 204, 300, 301, 302, 303, 307, 308, 400, 404, 405, 410, 414, 500, 501, 502, 503, 504)
_NO_DIRECTIVES: Directives = {}


class Terms(NamedTuple):
    """For how long a reply may be given unasked, in seconds of its age."""

    first_age: float  # its age when it was fetched
    fresh_until: float
    stale_until: float  # until then it may stand in for an API that fails
    is_strict: bool = False  # the API forbids its use once it is stale, whatever a client accepts


def directives_of(headers: Headers) -> Directives:
    """Of several with one name the first counts (4.2.1)."""
    if "Cache-Control" not in headers:
        return _NO_DIRECTIVES
    found = _DIRECTIVE.findall(",".join(headers.getall("Cache-Control")))
    return {name.lower(): quoted or plain for name, quoted, plain in reversed(found)}


def request_directives_of(request_headers: Headers) -> Directives:
    """`Pragma` counts only where there is no `Cache-Control` (5.4)."""
    if "Pragma" in request_headers and "Cache-Control" not in request_headers:
        return {"no-cache": ""} if "no-cache" in request_headers["Pragma"].lower() else _NO_DIRECTIVES
    return directives_of(request_headers)


def may_keep(reply: Reply, settings: Cache, *, has_credential: bool) -> bool:
    """Whether a reply, or one that a 304 has brought up to date, may go to any other read (3)."""
    headers = reply.headers
    directives = directives_of(reply.headers)
    is_for_one_call = "Set-Cookie" in headers or "*" in ",".join(headers.getall("Vary", ()))
    if is_for_one_call or "no-store" in directives or reply.codings or reply.is_event_stream:
        return False
    if not settings.is_by_the_api:
        return reply.status == 200
    if "private" in directives and not has_credential:
        return False
    if reply.status in _NO_WHOLE_ANSWER or ("must-understand" in directives and reply.status not in _UNDERSTOOD):
        return False
    return reply.status == 200 or "Expires" in headers or not directives.keys().isdisjoint(("max-age", "s-maxage"))


def terms_of(head: Reply, settings: Cache, asked_at: float, *, has_credential: bool) -> Terms:
    if not settings.is_by_the_api:
        fresh = float(settings.fresh or 0)
        return Terms(0, fresh, fresh + (settings.stale or 0))
    directives = directives_of(head.headers)
    date = date_of(head.headers, "Date") or asked_at
    given_age = _seconds(head.headers.get("Age", "").partition(",")[0].strip()) or 0
    first_age = max(asked_at - date, given_age)  # 4.2.3
    lifetime = _lifetime(head.headers, directives, date, is_shared=not has_credential)
    strict = ("no-cache", "must-revalidate", *(() if has_credential else ("proxy-revalidate", "s-maxage")))
    if not directives.keys().isdisjoint(strict):  # 4.2.4
        return Terms(first_age, lifetime, lifetime, is_strict=True)
    return Terms(first_age, lifetime, lifetime + (settings.stale or 0))


def is_fresh(terms: Terms, age: float, requested: Directives) -> bool:
    """Whether it is fresh enough for a request with these directives (5.2.1)."""
    if not requested:
        return age < terms.fresh_until
    oldest = _seconds(requested.get("max-age"))
    if "no-cache" in requested or (oldest is not None and age >= oldest):
        return False
    beyond = 0.0
    if "max-stale" in requested and terms.fresh_until and not terms.is_strict:
        beyond = inf if not requested["max-stale"] else _seconds(requested["max-stale"]) or 0
    return age + (_seconds(requested.get("min-fresh")) or 0) < terms.fresh_until + beyond


def condition_for(headers: Headers, asked_at: float) -> tuple[str, str] | None:
    """The header that asks the API whether this reply still holds.

    A date counts only in whole seconds, so it would hide a second change within the one in which the reply was made.
    """
    if tag := headers.get("ETag"):
        return "If-None-Match", tag
    modified = date_of(headers, "Last-Modified")
    date = date_of(headers, "Date")
    if modified is not None and modified < (asked_at - _CLOCKS_DIFFER_BY if date is None else date - 1):
        return "If-Modified-Since", headers["Last-Modified"]
    return None


def client_has(head: Reply, request_headers: Headers) -> bool:
    """Whether the client's own condition says that it has this reply already (4.3.2)."""
    if "If-None-Match" in request_headers:
        tags = _ENTITY_TAG.findall(",".join(request_headers.getall("If-None-Match")).replace('W/"', '"'))
        return head.status == 200 and ("*" in tags or head.headers.get("ETag", "").removeprefix("W/") in tags)
    if "If-Modified-Since" not in request_headers or head.status != 200:
        return False
    modified = date_of(head.headers, "Last-Modified")
    since = date_of(request_headers, "If-Modified-Since")
    return modified is not None and since is not None and modified <= since


def date_of(headers: Headers, name: str) -> float | None:
    text = ",".join(headers.getall(name, ()))
    with suppress(ValueError, OverflowError):
        if _HTTP_DATE.fullmatch(text) and (parts := parsedate_tz(text)) is not None:
            return mktime_tz(parts)
    return None


def _lifetime(headers: Headers, directives: Directives, date: float, *, is_shared: bool) -> float:
    """4.2.1. The heuristics of 4.2.2 are optional, and would be a guess."""
    if "no-cache" in directives:
        return 0
    for name in ("s-maxage", "max-age") if is_shared else ("max-age",):
        if name in directives:
            return _seconds(directives[name]) or 0
    return max((date_of(headers, "Expires") or date) - date, 0)


def _seconds(text: str | None) -> int | None:
    if not (text and text.isascii() and text.isdigit()):
        return None
    return min(int(text.lstrip("0")[:11] or 0), _MOST_SECONDS)
