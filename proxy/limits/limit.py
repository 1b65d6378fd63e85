"""A configured limit, as this instance sees it."""

from math import inf

from proxy.config.models import RateLimit
from proxy.limits.cost_pace import CostPace
from proxy.limits.keys import LimitKey
from proxy.limits.limiter import Limiter
from proxy.limits.rate import Meter, Spent, meters_of, refund

OF_A_CLIENT = "the client "  # how the name of a client's own limit begins


class Limit(Limiter):
    __slots__ = (
        "key",
        "client",
        "closed_until",
        "settings",
        "meters",
        "spent",
        "in_flight",
        "held",
        "pace",
        "has_free_calls",
    )

    refusal = "rate_limited"

    def __init__(self, key: LimitKey, settings: RateLimit) -> None:
        self.key = key
        self.client = key.client
        self.meters: tuple[Meter, ...] = ()
        self.spent: list[Spent] = []
        self.in_flight = 0
        self.held = 0  # calls that have passed but still wait to leave; the next ones stay behind them
        self.pace: CostPace | None = None
        self.has_free_calls = False
        self.configure(settings)

    @property
    def name(self) -> str:
        at_once = [f"{self.settings.concurrency} at once"] if self.settings.concurrency else []
        whose = "" if self.client is None else f"{OF_A_CLIENT}{self.client}'s own "
        return f"{whose}`rate_limit` ({', '.join([*map(str, self.settings.rate), *at_once])})"

    def configure(self, settings: RateLimit) -> None:
        """What was spent carries over: to the rate of the same period, or else from the fullest one."""
        before = {(meter.period, meter.charge): spent for meter, spent in zip(self.meters, self.spent, strict=True)}
        self.settings = settings
        self.meters = meters_of(settings)
        self.spent = []
        self.closed_until = -inf  # set when the ledger has no turn, since other processes have spent the limit
        for meter in self.meters:
            alike = [spent for (_, charge), spent in before.items() if charge == meter.charge]
            fullest = max(alike, key=lambda spent: spent.total, default=Spent())._replace(level=0)
            self.spent.append(before.get((meter.period, meter.charge), fullest))
        if any(meter.charge for meter in self.meters) and self.pace is None:
            self.pace = CostPace(lambda: zip(self.meters, self.spent, strict=True))

    def wait_for(self, cost: float, now: float) -> float:
        if self.held or self.in_flight >= (self.settings.concurrency or inf):
            return inf
        return self._wait(now, 0, cost, may_get_back=False)

    def least_wait_for(self, cost: float, now: float, ahead: int) -> float:
        """A call under way may yet give back cost, or its turn at a quota. Then a wait for those is not certain."""
        return self._wait(now, ahead, cost, may_get_back=self.in_flight > 0)

    def take(self, now: float) -> None:
        self.in_flight += 1
        self.spent = [
            spent if meter.charge else meter.spend(spent, now)
            for meter, spent in zip(self.meters, self.spent, strict=True)
        ]

    def charge(self, cost: float, now: float, age: float = 0) -> None:
        """Reserves cost, or corrects what a call reserved `age` seconds ago."""
        self.spent = [
            meter.correct(spent, now, cost, age) if meter.charge else spent
            for meter, spent in zip(self.meters, self.spent, strict=True)
        ]

    def forget_quotas(self) -> None:
        self.closed_until = -inf
        self.spent = [
            Spent() if meter.is_quota else spent for meter, spent in zip(self.meters, self.spent, strict=True)
        ]

    def release(self, *, sent: bool) -> None:
        self.in_flight -= 1
        if not sent:
            self.spent = [
                spent if meter.charge else refund(spent) for meter, spent in zip(self.meters, self.spent, strict=True)
            ]

    def _wait(self, now: float, ahead: int, cost: float, *, may_get_back: bool) -> float:
        moment = max(now, self.closed_until)
        for meter, spent in zip(self.meters, self.spent, strict=True):
            if may_get_back and (meter.charge or (self.has_free_calls and meter.is_quota)):
                continue
            if meter.charge is None:
                moment = max(moment, meter.earliest(spent, now, ahead))
            else:
                moment = max(moment, meter.earliest(spent, now, weight=cost))
        return moment - now if moment - now > 1e-6 else 0

    def is_idle(self, now: float) -> bool:
        return not self.in_flight and all(
            meter.forgotten_at(spent) < now for meter, spent in zip(self.meters, self.spent, strict=True)
        )
