"""Looks at what needs a person each second, and sends what is due. Instances take turns through the journal."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from math import inf
from typing import Any, TypeVar

import structlog

from proxy.admin.attention import GAP_KINDS
from proxy.admin.status import Status
from proxy.notify import receivers
from proxy.notify.message import message_of
from proxy.notify.notices import Alert, Due, Notice, Notices
from proxy.pipeline.routing import Router
from proxy.store.database import Sql, StoreError
from proxy.store.liveness import Alive
from proxy.tasks import Tasks
from proxy.upstream.connector import Connect
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.rows import Rows

Result = TypeVar("Result")
IsAlive = Callable[[str], bool]

log = structlog.get_logger()

_HOST_DOWN_FOR = 60.0
_ALERT_AFTER = 4.0  # a resend or a lookup settles most doubts sooner
_GAP_SHOWS_WITHIN = 3600.0
_READ_EVERY = 30.0  # how often it reads what other instances have sent
_LAST_MESSAGES_WITHIN = 12.0
_PUT = "INSERT INTO notices VALUES (?, ?) ON CONFLICT (receiver) DO UPDATE SET told = excluded.told"


class _Receiver:
    def __init__(self, key: str) -> None:
        self.key = key
        self.notices = Notices()  # as last read, and used while the journal fails, which needs a message too
        self.read_at = -inf
        self.turn = asyncio.Lock()


class Notifier:
    def __init__(self, status: Status, router: Router, journal: Journal, connect: Connect) -> None:
        self._status = status
        self._router = router
        self._journal = journal
        self._connect = connect
        self._receivers: dict[tuple[int, str], _Receiver] = {}  # by place and URL
        self._first_seen: dict[str, float] = {}
        self._started_at = journal.clock.now()
        self._tasks = Tasks()

    async def tend(self, *, is_last: bool = False) -> None:
        urls = list(enumerate(self._router.config.server.notify))
        if not urls:
            return
        alerts = self._alerts()
        self._receivers = {
            one: self._receivers.get(one) or _Receiver(f"{self._journal.scope} {one[0]}") for one in urls
        }
        for (number, url), receiver in self._receivers.items():
            if is_last or not receiver.turn.locked():
                self._tasks.spawn(self._tell(receiver, number, url, alerts, is_last))

    async def finish(self) -> None:
        """Waits for the messages under way, so that `exec` tells of its run before it exits."""
        await self._tasks.wait(_LAST_MESSAGES_WITHIN)

    def close(self) -> None:
        self._tasks.abandon()

    def _alerts(self) -> dict[str, Alert]:
        items, writes = self._status.needing_a_person(lasting=_HOST_DOWN_FOR)
        now = self._journal.clock.now()
        alerts = {}
        for item in items:
            key = f"{item['kind']} {item.get('host') or re.sub(r'^[0-9,]+|s$', '', item['title'])}"
            own = [write for write in writes if _kind_of(write) == item["kind"] and _is_named_by(write, item)]
            version = max((datetime.fromisoformat(write["changed_at"]).timestamp() for write in own), default=0)
            has_lasted = item["kind"] == "host" or now >= self._first_seen.setdefault(key, now) + _ALERT_AFTER
            alerts[key] = Alert(item | {"writes": own}, version, has_lasted)
        self._first_seen = {key: at for key, at in self._first_seen.items() if key in alerts}
        return alerts

    async def _tell(self, receiver: _Receiver, number: int, url: str, alerts: dict[str, Alert], is_last: bool) -> None:
        may_be_over = partial(self._may_be_over, is_last=is_last)

        def claim(notices: Notices, is_alive: IsAlive, now: float) -> Due | None:
            def is_over(told: Notice) -> bool:
                return may_be_over(told) and (told.sender == self._journal.process or not is_alive(told.sender))

            due = notices.due(alerts, is_over, now, is_last=is_last)
            if due is not None:
                notices.claim(now)
            return due

        async with receiver.turn:
            clock = self._journal.clock
            may_be_due = receiver.notices.due(alerts, may_be_over, clock.epoch(), is_last=is_last)
            if not may_be_due and clock.now() < receiver.read_at + _READ_EVERY:
                return
            if (due := await self._change(receiver, claim)) is None:
                return
            why = await receivers.send(self._connect, self._router.config, url, message_of(due))
            if why is None:
                log.info("notified", receiver=receivers.name_of(number, url), news=len(due.news), over=len(due.over))
                await self._change(receiver, lambda notices, _, now: notices.sent(due, self._journal.process, now))
            else:
                log.warning("notify_failed", receiver=receivers.name_of(number, url), detail=why)
                await self._change(receiver, lambda notices, _, now: notices.failed(now))
        if why is not None and is_last and receiver.notices.failures == 1:
            await asyncio.sleep(1)
            await self._tell(receiver, number, url, alerts, is_last)

    def _may_be_over(self, told: Notice, *, is_last: bool) -> bool:
        """Only calls show that a host is down, or that protection is missing, and a new process has seen none."""
        if told.kind in GAP_KINDS and told.sender != self._journal.process:
            return is_last or self._journal.clock.now() >= self._started_at + _GAP_SHOWS_WITHIN
        return told.host is None or self._status.is_well(told.host)

    async def _change(self, receiver: _Receiver, step: Callable[[Notices, IsAlive, float], Result]) -> Result:
        known = receiver.notices.as_text()

        def in_the_journal(connection: Sql, rows: Rows, liveness: Alive) -> tuple[Notices, Result]:
            row = connection.execute("SELECT told FROM notices WHERE receiver = ?", (receiver.key,)).fetchone()
            stored = row[0] if row else Notices().as_text()
            notices = max(map(Notices.of, (stored, known)), key=lambda one: one.changed_at)
            result = step(notices, liveness.is_alive, rows.now)
            if (text := notices.as_text()) != stored:
                connection.execute(_PUT, (receiver.key, text))
            return notices, result

        receiver.read_at = self._journal.clock.now()
        if not self._journal.failing:
            with suppress(StoreError):
                receiver.notices, result = await self._journal.change_rows(in_the_journal)
                return result
        # Every other sender counts as alive, so that no alert is called over that cannot be checked.
        return step(receiver.notices, lambda _: True, self._journal.clock.epoch())


def _kind_of(write: dict[str, Any]) -> str:
    return "open_writes" if not write["job"] else "jobs_held" if write["held"] else "jobs"


def _is_named_by(write: dict[str, Any], item: dict[str, Any]) -> bool:
    return item["kind"] != "jobs" or write["state"] in item["title"]
