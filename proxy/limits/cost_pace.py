"""Spreads a rate of cost over its period, so that no call has to wait for most of one."""

from collections.abc import Callable, Iterable

from proxy.limits.limiter import Limiter
from proxy.limits.rate import Meter, Spent

_AT_ONCE = 0.05  # the share of the rate that may go as a burst
# Some of the rate is left unspent, since a call may cost more than its estimate, as a long reply of an LLM does.
_HEADROOM = 1.5  # times the largest recent excess
_MOST_HEADROOM = 0.1  # as a share of the rate
_EASES_BY = 0.995  # that excess shrinks by this with each call


class CostPace(Limiter):
    """It is stricter than the limit itself, so it refuses no call: one that cannot wait for it is sent."""

    __slots__ = ("_accounts", "_excess")

    def __init__(self, accounts: Callable[[], Iterable[tuple[Meter, Spent]]]) -> None:
        self._accounts = accounts
        self._excess = 0.0  # the most that a call has lately cost beyond its estimate

    @property
    def name(self) -> str:
        return "`rate_limit`, whose cost is spread out"

    def settle(self, change: float) -> None:
        self._excess = max(self._excess * _EASES_BY, change)

    def wait_for(self, cost: float, now: float) -> float:
        moment = now
        for meter, spent in self._accounts():
            is_spread = meter.charge is not None and meter.capped and not meter.is_quota
            if is_spread and spent.log:
                at_once = meter.calls * _AT_ONCE
                headroom = min(self._excess * _HEADROOM, meter.calls * _MOST_HEADROOM)
                drained = spent.at + (spent.level - at_once) * meter.window / meter.calls
                # The first period has to make up for its burst, so its calls wait until their part of it has passed.
                share = (spent.total - at_once) / max(meter.calls - at_once - headroom, 1)
                in_turn = spent.log[0][0] + meter.window * min(share, 1)
                moment = max(moment, drained, in_turn, meter.earliest(spent, now, weight=cost + headroom))
        return moment - now if moment - now > 1e-6 else 0
