"""An API's own login as a source of tokens."""

import json
import re
from typing import NamedTuple
from urllib.parse import urlencode

from proxy import addresses
from proxy.auth.cookies import cookie_of
from proxy.auth.holder import Token
from proxy.auth.token_endpoint import DID_NOTHING, USUAL_LIFETIME, Answer, TokenRequest
from proxy.config.models import Jwt, Login
from proxy.config.selectors import Content, Selector, one_value
from proxy.config.signing_keys import signing_key
from proxy.config.templates import Values, as_template, body_kind, fill_body, fill_header, fill_text, fill_url
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.routing import ResolvedRoute
from proxy.policy.hints import seconds_until

_JWT_LIFE = 180  # Salesforce allows no more
_JWT_BACKDATED = 60  # as GitHub advises, in case this clock is ahead
# Not a 500: that is how SOAP refuses a wrong password, and trying again at once would lock the account.
_WILL_PASS = (*DID_NOTHING, 502, 504)
_TOKEN = re.compile(r"[!-~](?:[ -~]*[!-~])?")
_REFUSED = "The API's login failed. Check this host's `login` settings, and its password or key."


class LoginSource(NamedTuple):
    settings: Login

    @property
    def spends_a_token(self) -> bool:
        return False

    def request(self, route: ResolvedRoute, epoch: float) -> TokenRequest:
        settings = self.settings
        values = {"jwt": signed_jwt(settings.jwt, epoch)} if settings.jwt else {}
        content_type, body = _body_of(settings, values)
        headers = {"Content-Type": content_type} if content_type else {}
        headers |= {name: fill_header(*as_template(text, values)) for name, text in settings.headers.items()}
        url = addresses.url(base_of(settings, route) + _url_of(settings.url, values))
        return TokenRequest(url, headers, body, settings.method, is_for_the_api=settings.url.startswith("/"))

    def read(self, reply: Reply, epoch: float) -> Answer:
        """A redirect may well bring the token, as after a login form. It is not followed."""
        settings = self.settings
        status = reply.status
        token = _selected(settings.token, reply)
        if status >= 400 or token is None or not _TOKEN.fullmatch(token):
            detail = f"the login answered {status}" + (f", with no token at {settings.token}" if status < 400 else "")
            return Answer(Failure("token_failed", _REFUSED, detail=detail, transient=status in _WILL_PASS))
        if not isinstance(settings.lifetime, Selector):
            return Answer(Token(token, settings.lifetime))
        stated = seconds_until(_selected(settings.lifetime, reply), reply.headers.get("Date"), epoch)
        return Answer(Token(token, USUAL_LIFETIME if stated is None else max(stated, 1)))


def base_of(settings: Login, route: ResolvedRoute) -> str:
    """What comes before a `url` that is only a path. Like a client's path, it gets the prefix of `upstream`."""
    upstream = route.policy.upstream
    return route.real_origin + (upstream.path if upstream else "") if settings.url.startswith("/") else ""


def signed_jwt(settings: Jwt, epoch: float) -> str:
    import jwt

    key = signing_key(settings.key)
    issued_at = int(epoch) - _JWT_BACKDATED
    claims = {**key.claims, **(settings.claims or {}), "iat": issued_at, "exp": issued_at + _JWT_LIFE}
    for name in ("iss", "sub", "jti"):  # RFC 7519 wants text, although an app's ID is written as a number
        if name in claims:
            claims[name] = str(claims[name])
    return jwt.encode(claims, key.private, key.algorithm, key.header)


def _selected(selector: Selector, reply: Reply) -> str | None:
    if selector.kind == "cookie":
        return dict(map(cookie_of, reply.headers.getall("Set-Cookie", ()))).get(selector.argument)
    found = one_value(selector, Content("", reply.headers, reply.body))
    return found and found.strip()


def _url_of(written: str, own_values: Values) -> str:
    """Values are escaped only in the query. Before it, a variable may stand for the host or a part of the path."""
    template, values = as_template(written, own_values)
    start, mark, query = template.partition("?")
    return fill_text(start, values) + mark + fill_url(query, values)


def _body_of(settings: Login, values: Values) -> tuple[str | None, bytes]:
    """The Content-Type and the body. The type is None for a `body`, whose type stands in `headers`."""
    if settings.json is not None:
        return "application/json", json.dumps(_filled(settings.json, values)).encode()
    if settings.form is not None:
        form = {name: _filled(text, values) for name, text in settings.form.items()}
        return "application/x-www-form-urlencoded", urlencode(form).encode()
    template, values = as_template(settings.body or "", values)
    kind = body_kind(settings.headers)
    is_one_value = template.strip()[1:-1] in values  # such as a file with the whole body
    if kind is None or is_one_value:
        return None, fill_text(template, values).encode()
    return None, fill_body(template, values, kind)


def _filled(data: object, values: Values) -> object:
    if isinstance(data, dict):
        return {name: _filled(one, values) for name, one in data.items()}
    if isinstance(data, list):
        return [_filled(one, values) for one in data]
    return fill_text(*as_template(data, values)) if isinstance(data, str) else data
