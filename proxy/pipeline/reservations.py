"""Counts calls at the moment they really leave.

The gate paces calls before they have a connection. A slow connect can bunch them up again, and other processes
may spend from the same limit. So with a connection in hand a call is reserved once more, in the ledger that has
the last word: Redis if there is one, else the state folder. Mostly it leaves at once.
"""

from collections.abc import Awaitable, Sequence
from random import Random
from typing import Protocol, TypeVar

from proxy.failure import Failure
from proxy.limits.gate import Gate
from proxy.limits.limit import Limit
from proxy.limits.rate import Charge
from proxy.phrases import span
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.timing import NOTICEABLE
from proxy.pipeline.waits import attend, hold_until
from proxy.store.ledger import Meters, Reservation, local_key, shared_key
from proxy.store.rates import FolderRates
from proxy.tasks import Tasks

Result = TypeVar("Result")

_HORIZON = 0.25  # a moment this near is reserved and waited for, so that instances take turns
_AT_ONCE = 0.002  # within the rate's margin
_SLOT_POLL = 0.02
_ONE_ANSWER = 0.6  # a store gets this long even for a call that may not wait, so that its rate holds


class Ledger(Protocol):
    async def reserve(self, meters: Meters, horizon: float) -> Reservation: ...


class SharedLimiter(Ledger, Protocol):
    async def acquire(self, key: str, holder: str, slots: int) -> bool: ...

    def release(self, key: str, holder: str) -> None: ...


class Reservations:
    def __init__(
        self, gate: Gate, rates: FolderRates, quotas: Ledger, shared: SharedLimiter | None, random: Random
    ) -> None:
        self._gate = gate
        self._rates = rates
        self._quotas = quotas
        self._shared = shared
        self._random = random
        self._corrections = Tasks()

    def reserve(self, delivery: Delivery, attempt: Attempt) -> Awaitable[float | None]:
        """Returns None once the call may leave, or else the seconds until it might. What it has got, it keeps."""
        permit = attempt.permit
        limits = permit.limits if permit.client_limit is None else permit.limits[1:]
        return self._reserve(delivery, attempt, limits, is_the_clients=False)

    async def reserve_for_client(self, delivery: Delivery, attempt: Attempt, limit: Limit) -> float | None:
        """The same at its client's own limit, which comes first. It never waits, as that would hold the host's up."""
        return await self._reserve(delivery, attempt, [limit], is_the_clients=True)

    def give_back_to_client(self, delivery: Delivery, attempt: Attempt) -> None:
        """For a call that was not sent after all."""
        self._correct(delivery, attempt, -1, of_cost=False, only_the_clients=True)

    def correct(self, delivery: Delivery, attempt: Attempt, change: float) -> None:
        """Tells the ledgers that counted a call by how much its cost differs. No call waits for that."""
        self._correct(delivery, attempt, change, of_cost=True)

    def give_turn_back(self, delivery: Delivery, attempt: Attempt) -> None:
        self._correct(delivery, attempt, -1, of_cost=False)

    async def finish(self) -> None:
        await self._corrections.wait(_ONE_ANSWER)

    async def wait(self, delivery: Delivery, attempt: Attempt, seconds: float) -> None:
        """For a call that got no reservation."""
        now = delivery.call.time.now()
        if now + seconds > delivery.send_window(now).closes:
            limits = " and ".join(limit.name for limit in attempt.permit.limits)
            message = f"The call was not sent, since {limits} has no room for it in the next {span(seconds)}."
            raise Failure("rate_limited", message, retry_after=seconds)
        await self._hold(delivery, attempt, seconds - (self._random.uniform(0, _HORIZON) if seconds > _HORIZON else 0))

    def release(self, attempt: Attempt) -> None:
        for key in attempt.leases:
            assert self._shared is not None
            self._shared.release(key, _holder(attempt))
        attempt.leases = attempt.reserved = ()

    async def _reserve(
        self, delivery: Delivery, attempt: Attempt, limits: Sequence[Limit], *, is_the_clients: bool
    ) -> float | None:
        if (shared := self._shared) is not None:
            for limit in limits:
                if (slots := limit.settings.concurrency) and limit.key.name not in attempt.reserved:
                    attempt.leases = [*{*attempt.leases, limit.key.name}]
                    if not await _ask(delivery, shared.acquire(limit.key.name, _holder(attempt), slots)):
                        return _SLOT_POLL
                    attempt.reserved = [*attempt.reserved, limit.key.name]
        for ledger, own in self._by_ledger(limits, Charge(attempt.permit.reserved_cost)):
            if own and (ledger, is_the_clients) not in attempt.reserved:
                # How long the call may wait is dear to work out, and seldom matters.
                found = self._rates.reserve_alone(own, _AT_ONCE) if ledger is self._rates else None
                if found is None or not found.granted:
                    horizon = _AT_ONCE if is_the_clients else _horizon(delivery)
                    found = found and self._rates.reserve_alone(own, horizon)
                    found = found or await _ask(delivery, ledger.reserve(own, horizon))
                if not found.granted:
                    return found.wait
                attempt.reserved = [*attempt.reserved, (ledger, is_the_clients)]
                if found.wait > _AT_ONCE:
                    await self._await_moment(delivery, attempt, found.wait, ledger, own)
        return None

    async def _await_moment(
        self, delivery: Delivery, attempt: Attempt, seconds: float, ledger: Ledger, meters: Meters
    ) -> None:
        """A busy machine may oversleep it. The call then takes one more turn, if that is near, and crowds no others."""
        now = delivery.call.time.now
        moment = now() + seconds
        await self._hold(delivery, attempt, seconds)
        if late := {key: meter for key, meter in meters.items() if meter.is_late(now() - moment)}:
            again = await _ask(delivery, ledger.reserve(late, _horizon(delivery)))
            if again.granted and again.wait > _AT_ONCE:
                await self._hold(delivery, attempt, again.wait)

    def _correct(
        self, delivery: Delivery, attempt: Attempt, change: float, *, of_cost: bool, only_the_clients: bool = False
    ) -> None:
        charge = Charge(change, corrects=delivery.call.time.now() - (attempt.permit.granted_at or 0))
        for is_the_clients in (True,) if only_the_clients else (True, False):
            limits = [one for one in attempt.permit.limits if (one.client is not None) == is_the_clients]
            for ledger, meters in self._by_ledger(limits, charge):
                own = {key: one._replace(charge=charge) for key, one in meters.items() if bool(one.charge) == of_cost}
                if not (change and own and (ledger, is_the_clients) in attempt.reserved):
                    continue
                if ledger is not self._rates or self._rates.reserve_alone(own, 0) is None:
                    self._corrections.spawn(ledger.reserve(own, 0))

    def _by_ledger(self, limits: Sequence[Limit], charge: Charge) -> list[tuple[Ledger, Meters]]:
        key_of = shared_key if self._shared else local_key
        meters = {key_of(limit.key, meter): meter.charging(charge) for limit in limits for meter in limit.meters}
        quotas = {} if self._shared else {key: meter for key, meter in meters.items() if meter.is_quota}
        rates = {key: meter for key, meter in meters.items() if key not in quotas}
        return [(self._quotas, quotas), (self._shared or self._rates, rates)]

    async def _hold(self, delivery: Delivery, attempt: Attempt, seconds: float) -> None:
        self._gate.hold(attempt.permit, 1)
        try:
            await hold_until(delivery, delivery.call.time.now() + seconds, queued=True)
        finally:
            self._gate.hold(attempt.permit, -1)


def _horizon(delivery: Delivery) -> float:
    now = delivery.call.time.now()
    return max(min(_HORIZON, delivery.send_window(now).closes - now), _AT_ONCE)


def _holder(attempt: Attempt) -> str:
    return str(id(attempt))


async def _ask(delivery: Delivery, question: Awaitable[Result]) -> Result:
    """Awaits a store, for no longer than the call may wait."""
    time = delivery.call.time
    began = time.now()
    deadline = max(delivery.send_window(began).closes, began + _ONE_ANSWER * time.is_prompt)
    try:
        return await attend(delivery, question, _store_is_slow, deadline)
    finally:
        if (seconds := time.now() - began) > NOTICEABLE:
            time.is_prompt = False
            time.waited += seconds


def _store_is_slow() -> Failure:
    return Failure("rate_limited", detail="the store of the limit did not answer in time", retry_after=1)
