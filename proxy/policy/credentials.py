"""Who a request says that it is from. What changes with each call, such as a signature or a nonce, is no part of it."""

import re
from functools import lru_cache
from hashlib import sha256

from multidict import istr

from proxy.message import Request

_KEY_OR_TOKEN = re.compile(r"authorization$|(?:^|[-_])auth$|key$|token$|secret$|session[-_]?id$", re.I)
_CHANGES = re.compile(
    r"^proxy-|^sec-|idempot|dedup|[cx]srf|forgery|verification|captcha|nonce|continuation|client-?token"
    r"|(?:^|[-_.])(?:request|transaction|operation|trace|page|next|cursor|sync|delta|start|lock|lease|cache|surrogate"
    r"|partition|sort|routing)(?:page)?[-_.]?(?:key|token)",
    re.I,
)
_KEY_IN_QUERY = re.compile(
    r"(?:api|app|access|auth|private|subscription|user|license|oauth|oauth_consumer|hapi|ws)?[-_]?(?:key|token)"
    r"|auth|app_?id|client_id|sid|session_?id|x-(?:amz|goog)-credential|(?:aws)?accesskeyid",
    re.I,
)
_LOGIN_COOKIE = re.compile(r"sess|sid|auth|token|jwt|login|key", re.I)
_PASSING_COOKIE = re.compile(r"^(?:_|awsalb|bm_|ak_|incap_|ts01)|[cx]srf|nonce|trace|track|time|last|seq|req", re.I)

_SIGNED = re.compile(r"(?:AWS4?\b|Hawk |OAuth .*=|Signature |SharedKey)|.*\bsignature=", re.I)
_KEY_ID = re.compile(
    r'\bCredential=([^/,\s]+)|\b(?:oauth_consumer_key|oauth_token|username|key[Ii]d|id|client_token)=("[^"]*"|[^,;\s]+)'
)
_NAME_THEIR_KEY = ("signature", "signature-input")
# Whole names only: signature_id or start_timestamp tells two writes apart, and merging them would lose one.
_SIGNATURE_FIELD = re.compile(r"(?:^|[-_])(?:signature|hmac|sign?)(?:-input|[-_]?(?:sha|v)?\d+)?$", re.I)
_WITH_A_SIGNATURE_FIELD = re.compile(r"(?:^|[-_])(?:nonce|timestamp)$|^ts$|^x-(?:amz|goog)-(?:date|expires)$", re.I)
_SIGNER = "(?:oauth_|api_|auth_|x-amz-|x-goog-)"
_SIGNATURE_PAIR = re.compile(rf"{_SIGNER}?(?:(?:signature|hmac|sig)=.*|sign=.{{16,}})", re.I)
_WITH_A_SIGNATURE_PAIR = re.compile(
    rf"(?:{_SIGNER}?(?:signature_?)?(?:nonce|timestamp|ts|expires)|{_SIGNER}date)=.*", re.I
)
_LONGEST_REMEMBERED = 4096


def digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogateescape")).hexdigest()[:32] if text else ""


def credential_of(request: Request, key_header: str | None) -> str:
    """A line for each value that says who calls. `key_header` carries an idempotency key, whatever its name."""
    headers = request.headers
    small = len(request.block) < _LONGEST_REMEMBERED
    telling = _telling_headers if small else _telling_headers.__wrapped__
    names, has_cookies, has_signature = telling(tuple(headers), key_header)
    names_a_key = has_signature and "keyid=" in request.block.lower()
    if "?" not in request.target and not (has_cookies or names_a_key) and len(names) < 2:
        return (_signer if small else _signer.__wrapped__)(headers[names[0]]) if names else ""
    found = [_signer.__wrapped__(value) for name in names for value in headers.getall(name)]
    found += [
        value.partition("%2F")[0] if "-" in name else value for name, value in _query(request) if is_key_in_query(name)
    ]
    if names_a_key:
        found += filter(None, (_key_ids(headers.get(name, "")) for name in _NAME_THEIR_KEY))
    if has_cookies:
        found += _cookies(headers.getall("Cookie"), alone=not found)
    return "\n".join(sorted(found))


def keys_in_query(request: Request) -> list[str]:
    """The `name=value` pairs that say who calls."""
    return [f"{name}={value}" for name, value in _query(request) if is_key_in_query(name)]


def credential_headers(request: Request, key_header: str | None) -> set[str]:
    """The names, in lower case, of the headers that may say who calls."""
    telling = _telling_headers if len(request.block) < _LONGEST_REMEMBERED else _telling_headers.__wrapped__
    names = telling(tuple(request.headers), key_header)[0]
    return {"cookie", *map(str.lower, names), *(name.lower() for name in request.headers if "passw" in name.lower())}


def is_signed(request: Request) -> bool:
    return bool(
        _SIGNED.match(request.headers.get("Authorization", ""))
        or any(map(_SIGNATURE_FIELD.search, request.headers))
        or any(map(_SIGNATURE_PAIR.fullmatch, request.target.partition("?")[2].split("&")))
    )


def unsigned(request: Request) -> tuple[str, list[tuple[str, str]]]:
    """The target and the fields, in lower case, without what a fresh signature changes."""
    fields = [(name.lower(), value) for name, value in request.fields()]
    fields = [(name, _signer.__wrapped__(value) if name == "authorization" else value) for name, value in fields]
    if is_signed(request):
        fields = [f for f in fields if not (_SIGNATURE_FIELD.search(f[0]) or _WITH_A_SIGNATURE_FIELD.search(f[0]))]
    return unsigned_target(request), fields


def unsigned_target(request: Request) -> str:
    if "?" not in request.target or not is_signed(request):
        return request.target
    pairs = map("=".join, _query(request))
    kept = [pair for pair in pairs if not (_SIGNATURE_PAIR.fullmatch(pair) or _WITH_A_SIGNATURE_PAIR.fullmatch(pair))]
    return f"{request.target.partition('?')[0]}?{'&'.join(kept)}"


@lru_cache(maxsize=256)
def _telling_headers(names: tuple[str, ...], key_header: str | None) -> tuple[tuple[str, ...], bool, bool]:
    """With whether there is a cookie, and a signature. A program's calls have the same few sets of names."""
    lower = [name for name in dict.fromkeys(name.lower() for name in names) if name != (key_header or "").lower()]
    telling = tuple(istr(name) for name in lower if _KEY_OR_TOKEN.search(name) and not _CHANGES.search(name))
    return telling, "cookie" in lower, any(name in lower for name in _NAME_THEIR_KEY)


@lru_cache(maxsize=256)
def _signer(value: str) -> str:
    """A signature counts by its key's ID."""
    if not (_SIGNED.match(value) or value[:7].lower() == "digest "):
        return value
    return _key_ids(value) or value.partition(":")[0]


def _key_ids(value: str) -> str:
    return " ".join(map("".join, _KEY_ID.findall(value)))


def _query(request: Request) -> list[tuple[str, str]]:
    query = request.target.partition("?")[2]
    return [pair.partition("=")[::2] for pair in query.split("&")] if query else []


def is_key_in_query(name: str) -> bool:
    return _KEY_IN_QUERY.fullmatch(name) is not None


def _cookies(fields: list[str], *, alone: bool) -> list[str]:
    """Those that are named like a login. With no other credential, any that is not known to change."""
    pairs = [pair.strip().partition("=") for field in fields for pair in field.split(";")]
    logins = [pair for pair in pairs if _LOGIN_COOKIE.search(pair[0]) and not _CHANGES.search(pair[0])]
    others = [pair for pair in pairs if alone and not _PASSING_COOKIE.search(pair[0])]
    return ["".join(pair) for pair in logins or others]
