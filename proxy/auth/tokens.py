"""The tokens of `oauth2` and `login`: which holder a route's calls share, and how its token gets into each."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import structlog

from proxy.auth.concealing import conceal, filter_header
from proxy.auth.cookies import cookie_names, cookie_of, replace_cookies
from proxy.auth.holder import Holder, Token
from proxy.auth.login import LoginSource, base_of
from proxy.auth.oauth2 import OAuth2Source
from proxy.auth.token_endpoint import LONGEST_FETCH, TokenEndpoint
from proxy.config.models import BEARER, Login, OAuth2
from proxy.config.rules import Config
from proxy.config.substitution import by_path
from proxy.config.templates import as_template, fill_header
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute
from proxy.recent import Recent
from proxy.tasks import Tasks

if TYPE_CHECKING:
    from proxy.auth.token_rotation import Rotation

log = structlog.get_logger()

_MOST_HOLDERS = 4096  # under a wildcard, each host that a client names has its own session


class Tokens:
    def __init__(self, endpoint: TokenEndpoint, new_rotation: "Callable[[], Rotation]") -> None:
        self._endpoint = endpoint
        self._new_rotation = new_rotation
        self._rotation: Rotation | None = None
        self._refreshes = Tasks()
        self._settings: dict[str, OAuth2 | Login] = {}  # by account, with the newest secrets
        # By account, and by the origin at which it logs in.
        self._holders: Recent[tuple[str, str], Holder[str]] = Recent(_MOST_HOLDERS)

    def load(self, config: Config) -> None:
        before = self._settings
        self._settings = {_account_of(one): one for rule in config.rules() if (one := rule.policy.token_source)}
        for (account, base), holder in list(self._holders.items()):
            if account not in self._settings:
                del self._holders[account, base]
            elif self._settings[account] != before.get(account):
                holder.try_new_secret()

    def steps_for(self, route: ResolvedRoute, settings: OAuth2 | Login) -> "TokenSteps":
        account = _account_of(settings)

        def newest() -> OAuth2 | Login:
            return self._settings.get(account, settings)

        key = account, base_of(settings, route) if isinstance(settings, Login) else ""
        rotates = isinstance(settings, OAuth2) and settings.refresh_token is not None
        holder = self._holders.get(key) or Holder(
            partial(self._fetch, newest), spawn=self._refreshes.spawn if rotates else asyncio.create_task
        )
        return TokenSteps(self._holders.put(key, holder), newest)

    async def close(self) -> None:
        """Waits for any refresh that is under way, since its reply has the only valid refresh token."""
        await self._refreshes.wait(LONGEST_FETCH)
        if self._refreshes:
            advice = "If the database was away, start again on this state folder. Else a new token may be needed."
            log.error("token_not_stored", detail="the proxy stops in the middle of a refresh", advice=advice)
        if self._rotation is not None:
            await self._rotation.store.close()

    async def _fetch(
        self, newest: Callable[[], OAuth2 | Login], route: ResolvedRoute, used: str | None
    ) -> Token[str] | Failure:
        while True:
            token = await self._fetch_by(settings := newest(), route, used)
            if isinstance(token, Token) or settings == newest():  # else the secret was replaced meanwhile
                return token

    async def _fetch_by(self, settings: OAuth2 | Login, route: ResolvedRoute, used: str | None) -> Token[str] | Failure:
        if isinstance(settings, OAuth2) and settings.refresh_token:
            self._rotation = self._rotation or self._new_rotation()
            return await self._rotation.token(route, settings, used)
        source = LoginSource(settings) if isinstance(settings, Login) else OAuth2Source(settings)
        return (await self._endpoint.ask(route, source)).token


class TokenSteps:
    """For the calls of one route."""

    def __init__(self, holder: Holder[str], settings: Callable[[], OAuth2 | Login]) -> None:
        self._holder = holder
        self._settings = settings
        self._cookies = {name for header, text in self._headers() if _is_cookie(header) for name in cookie_names(text)}

    def drop_placeholders(self, delivery: Delivery) -> None:
        """Removes what the client sent in the token's place, or limits would take each such value for an account."""
        for name, _ in self._headers():
            if _is_cookie(name):
                replace_cookies(delivery.edit(), self._cookies)
            else:
                delivery.edit().remove(name)

    async def authorize(self, delivery: Delivery) -> None:
        token = await self._holder.valid_token(delivery)
        delivery.token = token
        for name, text in self._headers():
            value = fill_header(*as_template(text, {"token": token}))
            if _is_cookie(name):
                replace_cookies(delivery.edit(), self._cookies, value)
            else:
                delivery.edit().set(name, value)

    def conceal(self, delivery: Delivery, reply: Reply) -> None:
        """Any reply may bring the token again, or a new one, in the cookie or header in which the login's did."""
        if isinstance(settings := self._settings(), Login):
            kind, name = settings.token
            ours = self._cookies | {name} if kind == "cookie" else self._cookies
            filter_header(reply, "Set-Cookie", lambda value: None if cookie_of(value)[0] in ours else value)
            if kind == "header" and name.lower() not in ("location", "set-cookie"):
                reply.remove(name)
        conceal(reply, [delivery.token or ""])

    def observe(self, delivery: Delivery, attempt: Attempt) -> None:
        if isinstance(attempt.outcome, Reply):
            self._holder.observe(delivery, delivery.token, attempt.verdict)

    async def reauthorize(self, delivery: Delivery) -> bool:
        return await self._holder.replace(delivery, delivery.token)

    def _headers(self) -> list[tuple[str, str]]:
        settings = self._settings()
        return list((settings.set if isinstance(settings, Login) else BEARER).items())


def _account_of(settings: OAuth2 | Login) -> str:
    return repr(by_path(settings))


def _is_cookie(header: str) -> bool:
    return header.lower() == "cookie"
