"""What a receiver has been told, and so what it is told next. It does no I/O, so it can run in a transaction."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

APART = 60.0  # between two messages with news, and between two that only say that something is over
_SENT_WITHIN = 45.0  # after that, the process that claimed a message is taken for dead
_FIRST_RETRY = 2.0


class Alert(NamedTuple):
    """Something that needs a person."""

    item: dict[str, Any]  # as the status has it
    version: float  # it is news again when this rises, as with a further open write
    has_lasted: bool  # long enough to be worth a message


class Notice(NamedTuple):
    """An alert that was sent. It is stored as a list, so the order of its fields must stay."""

    title: str
    host: str | None
    version: float
    sender: str  # while this process lives, only it reports the end, since others may never have seen the alert
    kind: str = ""


class Due(NamedTuple):
    news: dict[str, Alert]
    over: dict[str, Notice]


@dataclass(slots=True)
class Notices:
    told: dict[str, Notice] = field(default_factory=dict)
    news_at: float = 0
    over_at: float = 0
    not_before: float = 0  # while one is being sent, and after one has failed
    failures: int = 0
    changed_at: float = 0

    @classmethod
    def of(cls, text: str) -> "Notices":
        kept = json.loads(text)
        return cls(**kept | {"told": {key: Notice(*one) for key, one in kept["told"].items()}})

    def as_text(self) -> str:
        return json.dumps(asdict(self))

    def due(
        self, alerts: Mapping[str, Alert], is_over: Callable[[Notice], bool], now: float, *, is_last: bool = False
    ) -> Due | None:
        """What to send now. With `is_last` the process is about to exit, so nothing is held back for later."""
        news = {
            key: one
            for key, one in alerts.items()
            if (one.has_lasted or is_last) and (key not in self.told or one.version > self.told[key].version)
        }
        over = {key: one for key, one in self.told.items() if key not in alerts and is_over(one)}
        if _holds(self.not_before, now) and not (is_last and self.failures):
            return None
        if news and (is_last or not _holds(self.news_at + APART, now)):
            return Due(news, over)
        return Due({}, over) if over and (is_last or not _holds(self.over_at + APART, now)) else None

    def claim(self, now: float) -> None:
        self.not_before = now + _SENT_WITHIN
        self.changed_at = now

    def sent(self, due: Due, sender: str, now: float) -> None:
        self.told = {key: one for key, one in self.told.items() if key not in due.over}
        for key, one in due.news.items():
            self.told[key] = Notice(one.item["title"], one.item.get("host"), one.version, sender, one.item["kind"])
        if due.news:
            self.news_at = now
        else:
            self.over_at = now
        self.not_before = self.failures = 0
        self.changed_at = now

    def failed(self, now: float) -> None:
        self.not_before = now + min(_FIRST_RETRY * 2 ** min(self.failures, 10), APART)
        self.failures += 1
        self.changed_at = now


def _holds(until: float, now: float) -> bool:
    """Whether that time is still to come. One that is too far off shows that the clock was set back."""
    return now < until <= now + 2 * APART
