"""Holds one token for all the calls that use it: renews it before it ends, and fetches once however many wait."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, NamedTuple, TypeVar

import structlog

from proxy.failure import Failure
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.waits import attend
from proxy.policy.verdict import Verdict
from proxy.recent import Recent

log = structlog.get_logger()

Value = TypeVar("Value")

# After a failure, no token is fetched for a while, so that a wrong password does not get the account locked.
_FIRST_COOLDOWN = 5.0
_LONGEST_COOLDOWN = 900.0
_COOLDOWNS_IN_AN_OUTAGE = (1.0, 2.0, 4.0, 8.0)  # short, since an outage locks no account
_MOST_ENDPOINTS = 256


class Token(NamedTuple, Generic[Value]):
    value: Value
    seconds: float


class Holder(Generic[Value]):
    def __init__(
        self,
        fetch: Callable[[ResolvedRoute, Value | None], Awaitable[Token[Value] | Failure]],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]] = asyncio.create_task,
    ) -> None:
        """`fetch` gets the route of the call that needs a token, and the token that it replaces."""
        self.token: Value | None = None
        self._fetch = fetch
        self._spawn = spawn
        self._renew_at = 0.0
        self._expires_at = 0.0
        self._cooldown_ends = 0.0
        self._fetching: asyncio.Task[None] | None = None
        self._failure: Failure | None = None
        self._refusals = 0  # in a row, of a fetch or of a new token
        self._failures_in_outage = 0
        self._is_unproven = False  # fetched after a 401, and not yet seen to work
        # The latest token that each of the API's endpoints accepted, or None if it refuses even a new one.
        self._accepted_by: Recent[str, Value | None] = Recent(_MOST_ENDPOINTS)

    async def valid_token(self, delivery: Delivery) -> Value:
        """A call waits only if there is none. Raises Failure if none can be had."""
        time = delivery.call.time
        now = time.now()
        has_run_out = self._failure is None and now >= self._expires_at
        if now >= self._renew_at and (now >= self._cooldown_ends or has_run_out):
            self._start_fetch(delivery, "expiry" if self.token else "first_use")
        if now >= self._expires_at and self._fetching is not None:
            await _await_fetch(delivery, self._fetching)
        if self.token is None or (self._failure is not None and time.now() >= self._expires_at):
            raise self._why_there_is_none()
        return self.token

    def observe(self, delivery: Delivery, used: Value | None, verdict: Verdict) -> None:
        """Sees whether a new token helps after a 401.

        Only the refused call can show that. A wrong password may get a guest's session, in which other calls work.
        """
        if self.token != used or verdict.transient:
            return
        endpoint = delivery.endpoint()
        now = delivery.call.time.now()
        is_a_resend = delivery.attempt is not None and delivery.attempt.follows_a_401
        if verdict.unauthorized and (is_a_resend or self._is_unproven):
            self._accepted_by.put(endpoint, None)
            if now >= self._cooldown_ends:
                self._cool_down(now)
        elif is_a_resend:
            self._accepted_by.put(endpoint, used)
            self._refusals = 0
        elif not verdict.unauthorized and self._accepted_by.get(endpoint, used) is not None:
            self._accepted_by.put(endpoint, used)
        self._is_unproven = False

    async def replace(self, delivery: Delivery, refused: Value | None) -> bool:
        """After a 401. Returns whether there is a new token. Raises Failure while the token endpoint has an outage."""
        # An endpoint that refuses a token which it had accepted proves that token expired. That overrides a cooldown,
        # which may be due to another endpoint that refuses every token.
        has_surely_ended = self._failure is None and self._accepted_by.get(delivery.endpoint()) == refused
        if self.token == refused and (has_surely_ended or delivery.call.time.now() >= self._cooldown_ends):
            self._start_fetch(delivery, "401")
        if self.token != refused:
            return True
        if (fetching := self._fetching) is not None:
            await _await_fetch(delivery, fetching)
        if self._failure is not None and self._failure.transient:
            raise self._why_there_is_none()
        return fetching is not None and self._failure is None

    def try_new_secret(self) -> None:
        """The next call starts a fetch. The old token serves meanwhile, so a wrong secret shows before a call fails."""
        self._renew_at = 0.0
        self._cooldown_ends = 0.0
        self._refusals = 0

    def _why_there_is_none(self) -> Failure:
        failure = self._failure
        assert failure is not None
        return Failure("token_failed", failure.message, detail=failure.detail, transient=failure.transient)

    def _start_fetch(self, delivery: Delivery, reason: str) -> None:
        if self._fetching is None:
            self._fetching = self._spawn(self._renew(delivery, reason))

    async def _renew(self, delivery: Delivery, reason: str) -> None:
        call = delivery.call
        began = call.time.now()
        try:
            token = await self._fetch(call.facts.route, self.token)
        finally:
            self._fetching = None
        now = call.time.now()
        if isinstance(token, Failure):
            self._failure = token
            cool_down = self._cool_down_in_outage if token.transient else self._cool_down
            cool_down(now, token.retry_after or 0)
            log.error("token_failed", host=call.record.host, detail=token.detail, advice=token.message)
            return
        self.token = token.value
        # A token that took long to get would otherwise be past its time at once, and be fetched for ever.
        self._expires_at = max(began + token.seconds, now + token.seconds / 2)
        self._renew_at = self._expires_at - min(token.seconds / 5, 300)
        self._failure = None
        self._failures_in_outage = 0
        self._is_unproven = reason == "401"
        if not self._is_unproven:
            self._refusals = 0
        log.info("token_refreshed", host=call.record.host, reason=reason, correlation_id=call.facts.correlation_id)

    def _cool_down(self, now: float, at_least: float = 0) -> None:
        seconds = _FIRST_COOLDOWN * 2 ** min(self._refusals, 20)
        self._cooldown_ends = now + min(max(seconds, at_least), _LONGEST_COOLDOWN)
        self._refusals += 1

    def _cool_down_in_outage(self, now: float, at_least: float) -> None:
        seconds = _COOLDOWNS_IN_AN_OUTAGE[min(self._failures_in_outage, len(_COOLDOWNS_IN_AN_OUTAGE) - 1)]
        self._cooldown_ends = now + min(max(seconds, at_least), _LONGEST_COOLDOWN)
        self._failures_in_outage += 1


async def _await_fetch(delivery: Delivery, fetching: asyncio.Task[None]) -> None:
    total = delivery.policy.timeouts.total
    began = delivery.call.time.now()
    try:
        await attend(delivery, asyncio.shield(fetching), lambda: Failure("token_failed", timeout=("total", total)))
    finally:
        delivery.call.time.count_as_held(began)
