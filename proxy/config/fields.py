"""The types of settings: how each is read from text, and how editors are told about it."""

import json
import re
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic_core import core_schema

from proxy import addresses
from proxy.config import conditions, selectors, values
from proxy.config.document import Bare
from proxy.config.redis_options import check_options
from proxy.config.secret_files import Unusable, read_text
from proxy.config.signing_keys import signing_key
from proxy.config.substitution import Piece, Substituted
from proxy.message import HOP_BY_HOP, TOKEN

_USUAL_ONCE = 30 * 86_400.0


def _type_of(read: Callable[[Any], object], json_schema: Callable[[], dict[str, Any]]) -> GetPydanticSchema:
    return GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(read), lambda *_: json_schema())


def _read_by(read: Callable[[Any], object], *json_types: str) -> GetPydanticSchema:
    """The type of a setting that is one value. `json_types` are what an editor should allow beside a string."""

    def scalar(value: object) -> object:
        if value is None or isinstance(value, dict | list):
            raise ValueError("needs one value")
        return read(value)

    return _type_of(scalar, lambda: {"type": ["string", *json_types]})


def _keeping_its_origin(read: Callable[[Any], str]) -> Callable[[Any], str]:
    """The result still knows which variable or file it came from, so that it can be masked and rotated."""
    return lambda value: Substituted.of(read(value), value.pieces) if isinstance(value, Substituted) else read(value)


def _attempts(value: object) -> float:
    if str(value).lower() == "unlimited":
        return inf
    if not re.fullmatch("[1-9][0-9]{0,8}", str(value)):
        raise ValueError("write a whole number from 1, or `unlimited`")
    return int(str(value))


def _listed(value: object) -> object:
    """One value, or several with commas between, where a list is expected."""
    if value is None or values.is_off(value):
        return []
    if isinstance(value, str):
        return re.split(r"\s*,\s*(?![0-9]{3}\s*[/a-z])", value)  # not the comma of 5,000/day
    return value if isinstance(value, list) else [value]


def _positive_duration(value: str) -> float:
    if not (seconds := values.duration(value)):
        raise ValueError("must be more than 0")
    return seconds


def _matching(pattern: str, advice: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, text := str(value).strip()):
            raise ValueError(advice)
        return text

    return check


_token = _matching(TOKEN, "write a name of letters, digits and hyphens, without spaces or a colon")
_one_line = _matching(r"[^\x00-\x08\x0a-\x1f\x7f]*", "must be one line of text")
_method = _matching("[A-Za-z][A-Za-z_-]*", "write a method such as POST")


def _header_name(value: str) -> str:
    if values.is_on(value):
        raise ValueError("write a header's name, such as X-Api-Key")
    if (name := _token(value)).lower() in (*HOP_BY_HOP, "content-length"):
        raise ValueError("the proxy writes this header itself, for each connection")
    return name


def _network(value: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(value.strip(), strict=False)
    except ValueError:
        raise ValueError("write an address or a network, such as 10.0.0.0/8") from None


def _redis_url(value: str) -> str:
    try:
        addresses.url(value.replace("redis", "http", 1) if re.match("rediss?://", value) else "")
    except ValueError:
        raise ValueError("write a URL such as redis://redis.example.com:6379/0") from None
    check_options(value)
    return value


def _database_url(value: str) -> str:
    """Checked here, since the driver's own message would show the password."""
    if not re.fullmatch(r"postgres(?:ql)?://(?:[^@/]*@)?[^@/?]*(?:/[^@?]*)?(?:\?.*)?", url := value.strip()):
        raise ValueError("write a URL such as postgresql://user@db.example.com/name, with @ / in a password %-encoded")
    return url


def _receiver(value: str) -> str:
    """A URL of `server.notify`. No message may show it, since it holds a secret."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*://[^\x00-\x1f\x7f]*", url := str(value).strip()):
        raise ValueError("write a URL, such as https://chat.example.com/hooks/… or mailto://…")
    if re.search(r"[\s,;][A-Za-z][A-Za-z0-9+.-]*://", url):
        raise ValueError("write several URLs as a list, each on a line of its own after a `-`")
    if re.match("https?://", url, re.I) and not _is_a_whole_url(url):
        raise ValueError("write a URL such as https://chat.example.com/hooks/…, with / ? # in a secret %-encoded")
    return url


def _is_a_whole_url(url: str) -> bool:
    """What follows a `#` is never sent. In a password, it would also turn what comes before it into the host."""
    try:
        addresses.url(url)
    except ValueError:
        return False
    return "#" not in url


def _collector(value: str) -> addresses.Url:
    try:
        return addresses.base_url(value)
    except ValueError:
        advice = "without a query or credentials; those go in OTEL_EXPORTER_OTLP_HEADERS"
        raise ValueError(f"write a URL such as http://collector:4318, {advice}") from None


def _one_or_several(value: object) -> object:
    """Unlike `_listed`, it leaves commas alone, which a URL may hold."""
    return value if isinstance(value, list) else [] if not value or values.is_off(value) else [value]


def _beside_the_file(value: object, info: ValidationInfo) -> object:
    return Path(str(info.context), Path(value).expanduser()) if isinstance(value, str) else value


def _readable(value: object, info: ValidationInfo) -> object:
    if isinstance(path := _beside_the_file(value, info), Path):
        try:
            path.open("rb").close()
        except OSError as error:
            raise ValueError(f"cannot read this file ({error.strerror}); check its path and permissions") from None
    return path


def _selector_schema() -> dict[str, Any]:
    kinds = {kind: {"type": ["string", "boolean" if kind == "text" else "number"]} for kind in selectors.KINDS}
    return {
        "type": "object",
        "properties": kinds,
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }


def _condition_schema() -> dict[str, Any]:
    text = {"type": ["string", "number", "boolean"]}
    tests = dict.fromkeys(("is", "not"), {"anyOf": [text, {"type": "array", "items": text}]})  # noqa: RUF024
    condition = {
        "type": "object",
        "properties": _selector_schema()["properties"] | tests,
        "additionalProperties": False,
    }
    return {"anyOf": [condition, {"type": "object", "additionalProperties": tests["is"]}]}


def _selector_or(read: Callable[[Any], object]) -> GetPydanticSchema:
    def either(value: object) -> object:
        return selectors.Selector.parse(value) if isinstance(value, dict | list) else read(value or "")

    return _type_of(either, lambda: {"anyOf": [_selector_schema(), {"type": ["string", "number"]}]})


def _status_range(value: object) -> range:
    if not (found := re.fullmatch(r"([2-5])(?:([0-9]{2})|xx)", str(value).strip().lower())):
        raise ValueError("write a status from 200 to 599, or a class such as 5xx")
    first = int(found[1]) * 100 + int(found[2] or 0)
    return range(first, first + (1 if found[2] else 100))


def _api_name(value: str) -> str | None:
    return None if values.is_on(value) else "" if values.is_off(value) else value.strip().lower()


def _lookup_url(value: str) -> str:
    if not re.fullmatch(r"/[^#\x00-\x1f\x7f]*", url := str(value).strip()):
        raise ValueError("write a path without a host, such as /orders?number={reference}")
    return url


def _reference(value: object) -> tuple[selectors.Selector, ...]:
    if value is None or values.is_off(value):
        return ()
    return tuple(map(selectors.Selector.parse, value if isinstance(value, list) and value else [value]))


def _reference_schema() -> dict[str, Any]:
    several = {"type": "array", "items": _selector_schema(), "minItems": 1}
    return {"anyOf": [_selector_schema(), {"allOf": [several]}, {"const": False}, {"type": "null"}]}


def _once(value: str) -> float | None:
    if values.is_on(value) or values.is_off(value):
        return _USUAL_ONCE if values.is_on(value) else None
    if not re.search("[dhms]", str(value), re.I):  # a bare number would be seconds, and is mostly meant as days
        raise ValueError("write `true` for 30 days, or a duration with its unit, such as 7d or 365d")
    return _positive_duration(value)


def _freshness(value: str) -> float | str | None:
    if values.is_off(value) or str(value).strip().lower() == "api":
        return None if values.is_off(value) else "api"
    try:
        return values.duration(value)
    except ValueError:
        raise ValueError("write a duration such as 60s, or `api` to go by the API's own headers") from None


def _secret(value: str) -> str:
    if values.is_on(value) or values.is_off(value) or not str(value).strip():
        raise ValueError('write the secret itself, best from the environment, as in "${SECRET}"')
    return str(value).strip()


def _login_url(value: str) -> str:
    url = _one_line(value)
    try:
        found = addresses.url(f"http://host{url}" if url.startswith("/") else url)
    except ValueError:
        raise ValueError("write a path such as /api/session, or a URL that starts with https://") from None
    if found.user:
        raise ValueError("write the URL without a user and password; they go in `json`, `form` or `headers`")
    return url


def _token_selector(value: object) -> selectors.Selector:
    if isinstance(value, dict) and list(value) == ["cookie"]:
        return selectors.Selector("cookie", _token(value["cookie"] or ""))
    if not isinstance(value, dict) or "query" in value or not value.keys() <= selectors.KINDS.keys():
        raise ValueError("write a selector on the reply, such as {json: access_token} or {cookie: JSESSIONID}")
    return selectors.Selector.parse(value)


def _token_selector_schema() -> dict[str, Any]:
    schema = _selector_schema()
    schema["properties"]["cookie"] = {"type": "string"}
    return schema


def _json_data(value: object) -> object:
    if isinstance(value, dict):
        return {name: _json_data(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_json_data, value))
    return json.loads(value.lower()) if isinstance(value, Bare) else value


def _json_object(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("needs `name: value` pairs beneath it")
    return _json_data(value)


def _key_text(value: object, info: ValidationInfo) -> str:
    """The PEM text of a key, given as that or as a path. It is read once, since the file may later be half written."""
    if not isinstance(value, str):
        raise ValueError("write the path of a file")
    if "-----BEGIN " not in value:
        path = Path(str(_beside_the_file(value, info)))
        try:
            value = Substituted.of(text := read_text(path), (Piece(text, is_written=False, file=path),))
        except Unusable as error:
            raise ValueError(f"this file {error}") from None
    signing_key(value)
    return value


Listed = BeforeValidator(_listed)
# A comma alone is part of a scope, as some vendors want them joined that way.
Scopes = BeforeValidator(lambda v: re.split(r",\s+", v) if isinstance(v, str) and not values.is_off(v) else _listed(v))
OrOff = BeforeValidator(lambda value: None if values.is_off(value) else value)
OrEmpty = BeforeValidator(lambda value: value or None)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

UpperCase = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)

Duration = Annotated[float, _read_by(values.duration, "number")]
Once = Annotated[float | None, _read_by(_once, "number", "boolean")]
Freshness = Annotated[float | Literal["api"] | None, _read_by(_freshness, "number", "boolean")]
PositiveDuration = Annotated[float, _read_by(_positive_duration, "number")]
Timeout = Annotated[float, _read_by(lambda v: inf if values.is_off(v) else _positive_duration(v), "number", "boolean")]
Wait = Annotated[float, _read_by(lambda v: inf if values.is_off(v) else values.duration(v), "number", "boolean")]
Size = Annotated[int, _read_by(values.size, "number")]
Rate = Annotated[values.Rate, _read_by(values.rate)]
LimitAsWritten = Annotated[object, WithJsonSchema({"type": ["string", "array", "object"]})]
Count = Annotated[int, Field(ge=1, le=10**9)]
Attempts = Annotated[float, _read_by(_attempts, "integer")]
CountOrZero = Annotated[int, Field(ge=0, le=10**9)]
Status = Annotated[int, Field(ge=200, le=599)]
Success = Annotated[int, Field(ge=200, le=299)]
Parallel = Annotated[int, Field(ge=1, le=256)]
Statuses = Annotated[
    frozenset[Annotated[int, _read_by(_status_range, "integer")]],
    Listed,
    AfterValidator(lambda ranges: frozenset().union(*ranges)),
]
ApiName = Annotated[str, _read_by(_api_name, "boolean")]
Method = Annotated[str, _read_by(lambda value: _method(value).upper())]
HeaderName = Annotated[str, _read_by(_header_name)]
Text = Annotated[str, _read_by(_one_line, "number", "boolean")]
PrivateText = Annotated[str, _read_by(_keeping_its_origin(_one_line), "number", "boolean")]  # it may hold a secret
Body = Annotated[str, _read_by(str, "number", "boolean")]
Secret = Annotated[str, _read_by(_keeping_its_origin(_secret))]
PrivateBody = Annotated[str, _read_by(_keeping_its_origin(str), "number", "boolean")]
LoginUrl = Annotated[str, _read_by(_keeping_its_origin(_login_url))]
TokenSelector = Annotated[selectors.Selector, _type_of(_token_selector, _token_selector_schema)]
JsonObject = Annotated[dict[str, Any], _type_of(_json_object, lambda: {"type": "object"})]
KeyFile = Annotated[str, PlainValidator(_key_text), WithJsonSchema({"type": "string"})]
AwsKey = Annotated[str, _read_by(_keeping_its_origin(_matching("[!-~]+", "write the key itself, on one line")))]
AwsService = Annotated[str, _read_by(lambda value: _token(value).lower())]
LookupUrl = Annotated[str, _read_by(_lookup_url)]
Network = Annotated[IPv4Network | IPv6Network, _read_by(_network)]
Listen = Annotated[addresses.Address, _read_by(addresses.listen_address, "integer")]
Url = Annotated[addresses.Url, _read_by(addresses.url)]
BaseUrl = Annotated[addresses.Url, _read_by(addresses.base_url)]
ProxyUrl = Annotated[addresses.Url, _read_by(addresses.proxy_url)]
CollectorUrl = Annotated[addresses.Url, _read_by(_collector)]
DatabaseUrl = Annotated[str, _read_by(_database_url)]
Receivers = Annotated[tuple[Annotated[str, _read_by(_receiver)], ...], BeforeValidator(_one_or_several)]
RedisUrl = Annotated[str, _read_by(_redis_url)]
Selector = Annotated[selectors.Selector, _type_of(selectors.Selector.parse, _selector_schema)]
Reference = Annotated[tuple[selectors.Selector, ...], _type_of(_reference, _reference_schema)]
Placeholder = Annotated[str, _read_by(_matching(r"[A-Za-z_][\w-]*", "write a name of letters, digits, _ and -"))]
Amount = Annotated[selectors.Amount, _selector_or(values.number)]
Seconds = Annotated[selectors.Amount, _selector_or(values.duration)]
HeaderOrSelector = Annotated[
    selectors.Selector, _selector_or(lambda name: selectors.Selector("header", _header_name(name)))
]
Condition = Annotated[conditions.Condition, _type_of(conditions.Condition.parse, _condition_schema)]
Conditions = Annotated[tuple[Condition, ...], BeforeValidator(conditions.as_list), AfterValidator(conditions.body_last)]
Folder = Annotated[Path, BeforeValidator(_beside_the_file), WithJsonSchema({"type": "string"})]
File = Annotated[Path, BeforeValidator(_readable), WithJsonSchema({"type": "string"})]
