"""Masks secrets and personal data, by a field's name and by a value's shape. Logs, journal and snapshots use it."""

import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote_plus, unquote, unquote_plus

from proxy.message import CREDENTIAL_NAME
from proxy.observe import short_tokens

Mask = Callable[[str], str]

HIDDEN = "***"
LARGEST_BODY = 256 << 10  # that is masked and shown, packed or not
_LONGEST_PATH = 1000

_EMAIL = re.compile(r"(?<![\w.+'%-])[\w.+'%-]++@(?=[\w-]+\.\w)")
_IBAN_OR_CARD = re.compile(r"\b(?:[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}|[0-9](?:[ -]?[0-9]){12,18})\b")
_PHONE = re.compile(r"(?<![\w+])\+[0-9][0-9 ()/.-]{6,18}[0-9]")
_WORD = re.compile(r"[A-Za-z0-9_+=.~-]{16,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_CLASS_CHANGE = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s@]{1,1000}@")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.\[\]-]{1,100}+)(["']?\s{0,3}[=:]\s{0,3}+["']?)(?!//)""")
_ASSIGNED = re.compile(r"""(?:(?:Bearer|Basic) )?[^\s&;,"'<>]*""")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Digest|NTLM|Negotiate|OAuth) ", re.I)
_BEARER = re.compile(r"\b(Bearer) +([^\s\"'<>]+)")
_SECRET_FOLLOWS = re.compile(r"(?:(?:api|access)?[-_]?key|token|secret|password)", re.I)
# Most paths are words and small numbers. One match for the whole path keeps masking off the cost of a call.
_HARMLESS_SEGMENTS = (
    r"[A-Za-z0-9_.-]{0,7}+",
    r"[a-z_.]{8,31}+",
    r"[0-9_.-]{8,12}+",
    rf"(?!{short_tokens.GROUPS})[a-z_.-]{{8,31}}+",
    r"(?![^/]{13})(?:[A-Z]?[a-z_.-]{3,}+)++[0-9]*+",
    short_tokens.VERSION,
)
_HARMLESS_PATH = re.compile(rf"(?:/(?!(?i:{_SECRET_FOLLOWS.pattern})/)(?:{'|'.join(_HARMLESS_SEGMENTS)})(?![^/]))*+")
_CHALLENGE_VALUE = re.compile(
    r"""(?<![\w-])([\w-]++)\s*+=\s*+("(?:[^"\\]|\\.)*+"|[^\s,=]++)|(?<=[^\s,]) ++([^\s,=]++=*+)(?=\s*+(?:,|$))"""
)
_PLAIN_IN_A_CHALLENGE = ("realm", "error", "error_description", "scope", "charset", "algorithm", "qop", "stale")


def nothing(value: str) -> str:
    return HIDDEN if value else ""


def token(value: str) -> str:
    """Keeps the last four characters, if far more stay hidden."""
    scheme = found[0] if (found := _SCHEME.match(value)) else ""
    if scheme.lower() == "basic ":  # its end is the password's
        return scheme + HIDDEN
    return scheme + nothing(value) + (value[-4:] if len(value) - len(scheme) >= 16 else "")


def account(value: str) -> str:
    digits = re.sub(r"\D", "", value)
    return nothing(value) + (digits[-4:] if len(digits) >= 8 else "")


def personal(value: str) -> str:
    return email(value) if _EMAIL.match(value) and " " not in value else value[:1] + nothing(value)


def email(value: str) -> str:
    domain = re.search(r"@[\w.-]+", value)
    return nothing(value) + (domain[0] if domain else "")


def code(value: str) -> str:
    """A code may grant access, or only name an error, as 404 and rate_limited do."""
    return value if re.fullmatch(r"[0-9]{1,3}|[a-z]+(?:_[a-z]+)+|[A-Z]+(?:_[A-Z]+)+", value) else token(value)


_BY_NAME: tuple[tuple[re.Pattern[str], Mask], ...] = tuple(
    (re.compile(pattern, re.I), mask)
    for pattern, mask in (
        (
            r"passw|pa?swo?r?d|passphrase|passcode|secret|cookie|private|web_?socket_protocol"
            r"|(?:^|_)(?:pass|psw|pwd?|pword|pin|t?otp|cv[vc]2?)(?:_|$)"
            r"|(?:access|backup|device|mfa|2fa|recovery|reset|security|sms|verification)_?code",
            nothing,
        ),
        (CREDENTIAL_NAME.pattern + r"|nonce|assertion|hmac|verifier|(?:^|_)(?:sig|sid|keys)(?:_|$)", token),
        (r"e_?mail", email),
        (r"iban|card|account_?n|(?:^|_)(?:pan|ccn?|ssn|tax_id)(?:_|$)", account),
        (
            r"name|addr|street|city|postal|post_?code|phone|mobile|birth|holder|recipient|login"
            r"|(?:^|_)(?:zip|tel|fax|dob|user|line_?[12])(?:_|$)",
            personal,
        ),
        (r"^code$", code),
    )
)
_PLAIN_HEADERS = ("user-agent", "content-type", "content-length", "date", "host", "accept")


@lru_cache(maxsize=1024)
def _named(name: str) -> Mask | None:
    words = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_")
    return next((mask for pattern, mask in _BY_NAME if pattern.search(words)), None)


def for_name(name: str) -> Mask | None:
    """The mask that a field of this name gets, if its name gives it away."""
    return _named(name[-200:])


def stricter(one: Mask | None, other: Mask | None) -> Mask | None:
    return next((mask for _, mask in _BY_NAME if mask in (one, other)), None)


def looks_like_token(word: str) -> bool:
    if _UUID.search(word):
        return True
    if len(word) >= 20 and len(_CLASS_CHANGE.findall(word)) * 4 >= len(word):
        return True
    runs = re.findall(r"[A-Za-z0-9]{16,}", word)
    return any(
        len(run) >= 32
        or (not run.isalpha() and not re.fullmatch(r"(?:[A-Z]?[a-z]{2,}+)+V?[0-9]{1,2}", run))
        or (len(run) >= 20 and not run.islower() and not re.fullmatch(r"(?:[A-Z]{0,4}[a-z]{2,}+)+[A-Z]{0,4}", run))
        for run in runs
    )


def text(value: str) -> str:
    """For text whose name says nothing: masks what it holds that has a telling shape."""
    value = _BEARER.sub(lambda found: token(found[0]), _USER_IN_URL.sub(f"{HIDDEN}@", value))
    value = _EMAIL.sub(f"{HIDDEN}@", _assignments(value))
    value = _IBAN_OR_CARD.sub(lambda found: account(found[0]), _PHONE.sub(lambda found: personal(found[0]), value))
    return _WORD.sub(lambda found: token(found[0]) if looks_like_token(found[0]) else found[0], value)


def _assignments(value: str) -> str:
    parts = []
    done = 0
    for found in _ASSIGNMENT.finditer(value):
        if found.start() >= done and (mask := for_name(found[1])):
            quoted = found[2][-1] in "\"'" and re.compile(f"[^{found[2][-1]}]*")
            assigned = (quoted or _ASSIGNED).match(value, found.end())
            assert assigned is not None
            parts += [value[done : found.end()], mask(assigned[0])]
            done = assigned.end()
    return "".join(parts) + value[done:]


def path(value: str) -> str:
    if len(value) > _LONGEST_PATH:
        value = value[:_LONGEST_PATH].rpartition("/")[0] + "/…"
    if _HARMLESS_PATH.fullmatch(value):
        return value
    segments = value.split("/")
    return "/".join(map(_segment, segments, map(_SECRET_FOLLOWS.fullmatch, ["", *segments])))


def _segment(segment: str, after_telling_name: object = None) -> str:
    if after_telling_name and len(segment) >= 6 and not segment.isalpha():
        return token(segment)
    return segment if _HARMLESS_PATH.fullmatch(f"/{segment}") else _by_shape(segment)


@lru_cache(maxsize=512)
def _by_shape(segment: str) -> str:
    plain = unquote(segment)
    masked = text(re.sub(r"([;&?#][^=;&]*=)[^;&]*", rf"\1{HIDDEN}", plain))
    masked = short_tokens.CANDIDATE.sub(_short_token, masked)
    return segment if masked == plain else masked


def _short_token(found: re.Match[str]) -> str:
    if short_tokens.is_user_and_password(found[0]):
        return HIDDEN
    return token(found[0]) if short_tokens.is_token(found[0]) else found[0]


def form(encoded: str, mask_value: Callable[[str, str], str]) -> str:
    """A query or a form. What needs no mask keeps its spelling."""

    def pair(written: str) -> str:
        name, equals, value = written.partition("=")
        if not equals:
            return text(written) if text(unquote_plus(written)) == unquote_plus(written) else HIDDEN
        masked = mask_value(unquote_plus(name), unquote_plus(value))
        shown = value if masked == unquote_plus(value) else quote_plus(masked, safe="*@")
        return f"{_segment(name) if len(name) < 200 else HIDDEN}={shown}"

    return "&".join(map(pair, encoded.split("&")))


def field(name: str, value: str) -> str:
    return (for_name(name) or text)(value)


def url(value: str) -> str:
    start, mark, query = value.partition("?")
    base = found[0] if (found := re.match(r"\w+://[^/]*", start)) else ""
    return _USER_IN_URL.sub(f"{HIDDEN}@", base) + path(start[len(base) :]) + mark + form(query, _query_value)


def _query_value(name: str, value: str) -> str:
    return token(value) if name.lower() in ("code", "state", "appid") else field(name, value)


def header(name: str, value: str) -> str:
    if name.lower() in _PLAIN_HEADERS:
        return value
    if name.lower() == "www-authenticate":
        return _CHALLENGE_VALUE.sub(_challenge_value, value)
    return url(value) if name.lower() in ("location", "referer", "content-location") else field(name, value)


def _challenge_value(found: re.Match[str]) -> str:
    """The scheme and the reason for a refusal stay. Nonces and tokens go."""
    if found[3]:
        return f" {HIDDEN}"
    return f"{found[1]}={text(found[2]) if found[1].lower() in _PLAIN_IN_A_CHALLENGE else HIDDEN}"
