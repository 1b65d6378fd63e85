"""The refresh token grant: one refresh among all processes, and a rotated token is on the disk before anything else."""

import asyncio

from proxy.auth.holder import Token
from proxy.auth.oauth2 import OAuth2Source
from proxy.auth.token_endpoint import LONGEST_FETCH, Answer, TokenEndpoint
from proxy.clock import Clock
from proxy.config.models import OAuth2
from proxy.failure import Failure
from proxy.pipeline.routing import ResolvedRoute
from proxy.policy.credentials import digest
from proxy.store.database import StoreError
from proxy.store.sealing import Unreadable
from proxy.store.tokens import Claim, Moved, TokenChain, TokenStore, chain_name

_POLL = 0.05
_STORE_AGAIN_IN = 1.0
# Another process's token is taken only with this share of its life left. With less, it would soon be renewed.
_LEFT_TO_SHARE = 0.25
_NO_KEY = (
    "The stored refresh token cannot be decrypted. Restore server.outbox_key or outbox.key in the state folder, "
    "or put a new token in oauth2.refresh_token."
)
_MOVED = (
    "The refresh token has moved from the state folder to server.database, or has yet to. Use the file that names "
    "that database, with the folder's key at hand, or put a new token in oauth2.refresh_token."
)


class Rotation:
    def __init__(self, store: TokenStore, endpoint: TokenEndpoint, clock: Clock) -> None:
        self.store = store
        self._endpoint = endpoint
        self._clock = clock

    async def token(self, route: ResolvedRoute, settings: OAuth2, used: str | None) -> Token[str] | Failure:
        """A token other than the `used` one: what another process fetched, or a new one."""
        assert settings.refresh_token is not None
        name = chain_name(settings)
        scope = digest(repr((settings.scope, settings.params)))
        deadline = self._clock.now() + 2 * LONGEST_FETCH

        def shared(chain: TokenChain) -> Token[str] | None:
            value, fetched_at, seconds = chain.access_tokens.get(scope, (None, 0, 0))
            left = fetched_at + seconds - self._clock.epoch()
            is_usable = value and value != used and _LEFT_TO_SHARE < left / seconds <= 1.01  # more: a clock is wrong
            return Token(value, left) if value and is_usable else None

        while self._clock.now() < deadline:
            try:
                claim = await self.store.claim(name, settings.refresh_token, lambda chain: not shared(chain))
            except StoreError as error:
                message = "The refresh token is not used, since its successor could not be stored. See the log."
                return Failure("token_failed", message, detail=str(error), transient=True)
            except Unreadable:
                return Failure("token_failed", _NO_KEY, detail="the stored refresh token cannot be decrypted")
            except Moved:
                return Failure("token_failed", _MOVED, detail="the refresh token is in another store")
            if claim.holder is not None:
                alive = asyncio.create_task(self.store.stay_alive(claim.holder))
                try:
                    return await self._refresh(route, settings, name, scope, claim)
                finally:
                    alive.cancel()
            if token := shared(claim.chain):
                return token
            await asyncio.sleep(_POLL)
        return Failure("token_failed", detail="another process does not finish its refresh", transient=True)

    async def _refresh(
        self, route: ResolvedRoute, settings: OAuth2, name: str, scope: str, claim: Claim
    ) -> Token[str] | Failure:
        began = self._clock.epoch()
        chain = claim.chain
        answer = await self._endpoint.ask(route, OAuth2Source(settings, chain.refresh_token), in_doubt=claim.in_doubt)
        tokens = {
            key: (value, fetched_at, seconds)
            for key, (value, fetched_at, seconds) in chain.access_tokens.items()
            if fetched_at + seconds > began
        }
        if isinstance(answer.token, Token):
            tokens[scope] = answer.token.value, began, answer.token.seconds
        has_news = answer.refresh_token or isinstance(answer.token, Token)
        successor = TokenChain(answer.refresh_token or chain.refresh_token, tokens, chain.generation + 1)
        await self._keep(name, claim, successor if has_news else None, answer)
        if isinstance(answer.token, Failure) and answer.in_doubt:
            answer.token.transient = False  # for a longer cooldown, since the refresh token may be used up
        return answer.token

    async def _keep(self, name: str, claim: Claim, chain: TokenChain | None, answer: Answer) -> None:
        """Stores the outcome, and never gives up: this process has the only valid refresh token."""
        assert claim.holder is not None
        while True:
            try:
                return await self.store.release(name, claim.holder, chain, in_doubt=answer.in_doubt)
            except StoreError:
                await asyncio.sleep(_STORE_AGAIN_IN)
