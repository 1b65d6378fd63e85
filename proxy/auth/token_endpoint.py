"""Asks for a token, and again after a fault that will pass. A source says how to ask, and how to read the reply."""

import asyncio
from dataclasses import replace
from random import Random
from typing import NamedTuple, Protocol

import structlog

from proxy.addresses import Url
from proxy.auth.holder import Token
from proxy.clock import Clock
from proxy.config.models import Policy
from proxy.failure import Failure
from proxy.message import Reply
from proxy.net.origin import Origin
from proxy.pipeline.routing import ResolvedRoute, for_credentials, origin_of
from proxy.policy import backoff
from proxy.policy.hints import read_hints
from proxy.upstream.connector import Connect, refusal_by_proxy
from proxy.upstream.fetch import fetch

log = structlog.get_logger()

LONGEST_FETCH = 30.0
USUAL_LIFETIME = 3600.0
DID_NOTHING = (408, 429, 503)
_LONGEST_DELAY = 5.0  # calls are waiting
_USUAL_HEADERS = {"Accept": "application/json", "User-Agent": "outrigger"}


class TokenRequest(NamedTuple):
    url: Url
    headers: dict[str, str]
    body: bytes
    method: str = "POST"
    is_for_the_api: bool = False  # it goes exactly where the route's calls go


class Answer(NamedTuple):
    token: Token[str] | Failure
    refresh_token: str | None = None  # a new one, which has to be kept even if the token is of no use
    in_doubt: bool = False  # the old refresh token may be used up, with no new one in hand


class TokenSource(Protocol):
    @property
    def spends_a_token(self) -> bool:
        """Whether its request uses up a refresh token, and so is not safe to repeat."""

    def request(self, route: ResolvedRoute, epoch: float) -> TokenRequest: ...

    def read(self, reply: Reply, epoch: float) -> Answer: ...


class TokenEndpoint:
    def __init__(self, connect: Connect, clock: Clock, random: Random) -> None:
        self._connect = connect
        self._clock = clock
        self._random = random

    async def ask(self, route: ResolvedRoute, source: TokenSource, *, in_doubt: bool = False) -> Answer:
        """A refresh token that may have been used up is tried once more: a server may take more tries for theft."""
        retry = route.policy.retry
        attempts = 0
        while True:
            if in_doubt:
                advice = "If the endpoint refuses it, put a new one in oauth2.refresh_token."
                detail = "a refresh got no answer, so its token is used once more"
                log.warning("token_refresh_in_doubt", host=route.destination.name, detail=detail, advice=advice)
            answer = await self._once(route, source)
            attempts += 1
            if not isinstance(failure := answer.token, Failure) or not failure.transient or answer.refresh_token:
                return answer
            was_in_doubt = in_doubt
            in_doubt = source.spends_a_token and failure.sent
            delay = max(backoff.delay(retry.backoff, attempts - 1, self._random), failure.retry_after or 0)
            is_too_slow = delay > _LONGEST_DELAY or (failure.timeout is not None and not in_doubt)
            if was_in_doubt or attempts >= retry.attempts or is_too_slow:
                return Answer(failure, in_doubt=was_in_doubt or in_doubt)
            await asyncio.sleep(delay)

    async def _once(self, route: ResolvedRoute, source: TokenSource) -> Answer:
        request = source.request(route, self._clock.epoch())
        sent = False
        origin, policy = (route.origin, route.policy) if request.is_for_the_api else _way_to(request.url, route)
        via = None if origin.tunnelled else origin.via
        head = _head_of(request, is_absolute=via is not None) + (via.authorization if via else "")
        seconds = min(LONGEST_FETCH, policy.timeouts.connect + policy.timeouts.attempt)
        try:
            async with asyncio.timeout(seconds):
                connection = await self._connect(origin, policy.timeouts.connect)
                sent = True
                reply = await fetch(connection, head, request.body)
            if via and reply.status == 407:
                sent = False
                raise refusal_by_proxy(reply)
        except TimeoutError:
            detail = "the token endpoint did not answer in time"
            return Answer(
                Failure("token_failed", detail=detail, sent=sent, transient=True, timeout=("attempt", seconds))
            )
        except Failure as failure:
            message = f"The token endpoint cannot be reached. {failure.message}"
            detail = f"{failure.code}: {failure.detail}"
            return Answer(Failure("token_failed", message, detail=detail, sent=sent, transient=failure.transient))
        answer = source.read(reply, self._clock.epoch())
        if isinstance(answer.token, Failure):
            answer.token.sent = reply.status not in DID_NOTHING
            answer.token.retry_after = read_hints(reply, self._clock.epoch, True).delay
        return answer


def _way_to(url: Url, route: ResolvedRoute) -> tuple[Origin, Policy]:
    """How to reach a token URL: by the settings of its host if the file names that, and else by the API's."""
    config = route.destination.config
    its_host = config.host(url.host, url.port)
    rule = route.rule if its_host.key is None or its_host is route.destination.host else its_host.rule
    policy = rule.policy
    if rule is route.rule and url.host != route.origin.host:  # `legacy` TLS was allowed for the API alone
        policy = replace(policy, tls=replace(policy.tls, legacy=False))
    return for_credentials(origin_of(url, policy, config.proxy_for(rule, url)), policy), policy


def _head_of(request: TokenRequest, *, is_absolute: bool) -> str:
    url = request.url
    headers = {"Host": url.authority, **_USUAL_HEADERS, **request.headers}
    fields = {name.lower(): f"\r\n{name}: {value}" for name, value in headers.items()}
    return f"{request.method} {url if is_absolute else url.path or '/'} HTTP/1.1{''.join(fields.values())}"
