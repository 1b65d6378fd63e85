"""Spreads a rate of cost over its period, so that no call has to wait for most of one."""

from collections.abc import Callable, Iterable

from proxy.limits.limiter import Limiter
from proxy.limits.rate import Meter, Spent

_AT_ONCE = 0.05  # of the rate
# For a budget of tokens, where replies are longer than their estimate.
_IN_HAND = 1.5
_MOST_IN_HAND = 0.1  # times the latest excess, up to this share of the rate
_EASES_BY = 0.995  # with each call


class CostPace(Limiter):
    """It is narrower than the limit itself, so a call that cannot wait for it is sent."""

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
            if meter.charge is not None and meter.capped and not meter.is_quota and spent.log:
                at_once = meter.calls * _AT_ONCE
                in_hand = min(self._excess * _IN_HAND, meter.calls * _MOST_IN_HAND)
                drained = spent.at + (spent.level - at_once) * meter.window / meter.calls
                # Until a whole period has passed, it also has to make up for what went at once.
                share = (spent.total - at_once) / max(meter.calls - at_once - in_hand, 1)
                in_turn = spent.log[0][0] + meter.window * min(share, 1)
                moment = max(moment, drained, in_turn, meter.earliest(spent, now, weight=cost + in_hand))
        return moment - now if moment - now > 1e-6 else 0
