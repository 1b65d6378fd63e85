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

_FIRST_REST = 5.0
_LONGEST_REST = 900.0
_RESTS_IN_AN_OUTAGE = (1.0, 2.0, 4.0, 8.0)  # it locks no account, and calls fail for as long as a rest outlasts it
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
        self._renew_at = self._expires_at = self._rest_until = 0.0
        self._fetching: asyncio.Task[None] | None = None
        self._failure: Failure | None = None
        self._setbacks = 0
        self._failures_in_outage = 0
        self._on_trial = False  # fetched after a 401, and not yet seen to work
        # The latest token that each endpoint took, or None if it refuses even a new one.
        self._taken_by: Recent[str, Value | None] = Recent(_MOST_ENDPOINTS)

    async def valid_token(self, delivery: Delivery) -> Value:
        """A call waits only if there is none. Raises Failure if none can be had."""
        time = delivery.call.time
        now = time.now()
        has_run_out = self._failure is None and now >= self._expires_at
        if now >= self._renew_at and (now >= self._rest_until or has_run_out):
            self._start_fetch(delivery, "expiry" if self.token else "first_use")
        if now >= self._expires_at and self._fetching is not None:
            await _await_fetch(delivery, self._fetching)
        if self.token is None or (self._failure is not None and time.now() >= self._expires_at):
            assert self._failure is not None
            failure = self._failure
            raise Failure("token_failed", failure.message, detail=failure.detail, transient=failure.transient)
        return self.token

    def observe(self, delivery: Delivery, used: Value | None, verdict: Verdict) -> None:
        """Sees whether a new token helps after a 401.

        Only the refused call can show that. A wrong password may get a guest's session, in which other calls work.
        """
        if self.token != used or verdict.transient:
            return
        endpoint, now = delivery.endpoint(), delivery.call.time.now()
        before = delivery.retries.latest if delivery.retries else None
        is_a_resend = before is not None and before[1].unauthorized
        if verdict.unauthorized and (is_a_resend or self._on_trial):
            self._taken_by.put(endpoint, None)
            if now >= self._rest_until:
                self._rest(now)
        elif is_a_resend:
            self._taken_by.put(endpoint, used)
            self._setbacks = 0
        elif not verdict.unauthorized and self._taken_by.get(endpoint, used) is not None:
            self._taken_by.put(endpoint, used)
        self._on_trial = False

    async def replace(self, delivery: Delivery, refused: Value | None) -> bool:
        """Returns whether there is a new token."""
        # Or else a call that no token may make would keep all the others from a new one.
        has_surely_ended = self._failure is None and self._taken_by.get(delivery.endpoint()) == refused
        if self.token == refused and (has_surely_ended or delivery.call.time.now() >= self._rest_until):
            self._start_fetch(delivery, "401")
        if self.token == refused and self._fetching is not None:
            await _await_fetch(delivery, self._fetching)
            return self._failure is None
        return self.token != refused

    def try_new_secret(self) -> None:
        """With the next call. The present token serves meanwhile, so a wrong secret shows before any call fails."""
        self._renew_at = self._rest_until = 0.0
        self._setbacks = 0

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
            rest = self._rest_in_outage if token.transient else self._rest
            rest(now, token.retry_after or 0)
            log.error("token_failed", host=call.record.host, detail=token.detail, advice=token.message)
            return
        self.token = token.value
        # A token that took long to get would otherwise be past its time at once, and be fetched for ever.
        self._expires_at = max(began + token.seconds, now + token.seconds / 2)
        self._renew_at = self._expires_at - min(token.seconds / 5, 300)
        self._failure = None
        self._failures_in_outage = 0
        self._on_trial = reason == "401"
        if not self._on_trial:
            self._setbacks = 0
        log.info("token_refreshed", host=call.record.host, reason=reason, correlation_id=call.facts.correlation_id)

    def _rest(self, now: float, at_least: float = 0) -> None:
        """Keeps off the endpoint for a growing while, so that no account gets locked."""
        self._rest_until = now + min(max(_FIRST_REST * 2 ** min(self._setbacks, 20), at_least), _LONGEST_REST)
        self._setbacks += 1

    def _rest_in_outage(self, now: float, at_least: float) -> None:
        seconds = _RESTS_IN_AN_OUTAGE[min(self._failures_in_outage, len(_RESTS_IN_AN_OUTAGE) - 1)]
        self._rest_until = now + min(max(seconds, at_least), _LONGEST_REST)
        self._failures_in_outage += 1


async def _await_fetch(delivery: Delivery, fetching: asyncio.Task[None]) -> None:
    total, began = delivery.policy.timeouts.total, delivery.call.time.now()
    try:
        await attend(delivery, asyncio.shield(fetching), lambda: Failure("token_failed", timeout=("total", total)))
    finally:
        delivery.call.time.count_as_held(began)
