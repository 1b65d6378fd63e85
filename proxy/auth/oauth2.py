"""An OAuth2 token endpoint as a source of tokens (RFC 6749, sections 4.4 and 6)."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

import orjson

from proxy.auth.holder import Token
from proxy.auth.token_endpoint import DID_NOTHING, USUAL_LIFETIME, Answer, TokenRequest
from proxy.config.models import OAuth2
from proxy.failure import Failure
from proxy.message import Reply, basic_login
from proxy.pipeline.routing import ResolvedRoute

_STANDARD_ERROR = re.compile(r"[a-z_]{1,40}")
_NEEDS_A_PROOF = ("dpop", "mac", "pop", "hawk", "n_a")  # any other type is some vendor's word for Bearer
_ADVICE = {
    "invalid_grant": "The refresh token is no longer valid. Get a new one, and put it in oauth2.refresh_token.",
    "invalid_client": "The token endpoint refuses the client. Check its ID and secret, or try another client_auth.",
}


class OAuth2Source(NamedTuple):
    settings: OAuth2
    refresh_token: str | None = None

    @property
    def spends_a_token(self) -> bool:
        return self.refresh_token is not None

    def request(self, route: ResolvedRoute, epoch: float) -> TokenRequest:
        settings = self.settings
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        form = {"grant_type": "client_credentials", **({"scope": " ".join(settings.scope)} if settings.scope else {})}
        form |= settings.params
        if self.refresh_token:
            form |= {"grant_type": "refresh_token", "refresh_token": self.refresh_token}
        client_id = settings.client_id
        secret = settings.client_secret
        if secret is None or settings.client_auth == "body":
            form |= {"client_id": client_id} | ({} if secret is None else {"client_secret": secret})
        else:  # RFC 6749, section 2.3.1, wants both form-encoded, which many servers do not undo
            pair = (client_id, secret) if settings.client_auth == "basic_raw" else map(quote_plus, (client_id, secret))
            headers["Authorization"] = basic_login(*pair)
        return TokenRequest(settings.token_url, headers, urlencode(form).encode())

    def read(self, reply: Reply, epoch: float) -> Answer:
        answer: dict[str, Any] = {}
        with suppress(ValueError, TypeError):
            answer = dict(orjson.loads(reply.body))
        token = answer.get("access_token")
        status = reply.status
        rotated = answer.get("refresh_token")
        rotated = rotated if isinstance(rotated, str) and rotated and status < 300 else None
        if status >= 300 or not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            error = error if _STANDARD_ERROR.fullmatch(error := str(answer.get("error"))) else "no usable token"
            detail = f"the token endpoint answered {status}: {error}"
            will_pass = status >= 500 or status in DID_NOTHING
            failure = Failure("token_failed", _ADVICE.get(error), detail=detail, transient=will_pass)
            return Answer(failure, rotated, in_doubt=status < 300 and not rotated)
        if (kind := str(answer.get("token_type")).lower()) in _NEEDS_A_PROOF:
            message = "The token endpoint gives tokens that need a proof with each call. Have it give Bearer tokens."
            return Answer(Failure("token_failed", message, detail=f"its token_type is {kind}"), rotated)
        lifetime = str(answer.get("expires_in"))
        is_stated = re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", lifetime)
        return Answer(Token(token, max(float(lifetime), 1) if is_stated else USUAL_LIFETIME), rotated)
