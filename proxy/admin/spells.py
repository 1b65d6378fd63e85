"""Turns the hosts' states, as they are judged from second to second, into stored incidents."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf

from proxy.admin.hosts import Row
from proxy.observe.health import Level
from proxy.recent import Recent
from proxy.store.database import StoreError
from proxy.writes.journal import incidents
from proxy.writes.journal.incidents import Incident
from proxy.writes.journal.journal import Journal

_BRIEF = 5.0  # trouble that is over by then, and fails no call, is what retries are for
_LULL = 10.0  # a host that fails calls again this soon has not recovered
_STORED_EVERY = 5.0
_CHANGES_KEPT = 64


@dataclass(slots=True)
class _Watch:
    """Of one host. Its times are monotonic."""

    counts: deque[tuple[float, int, int]] = field(default_factory=partial(deque, [(-inf, 0, 0)], _CHANGES_KEPT))
    incident: Incident | None = None
    began: float = -inf
    ended: float = -inf  # the last one
    unwell_since: float = -inf  # through lulls
    lull_until: float = -inf
    before: tuple[int, int] = (0, 0)  # the calls and the attempts that had failed when it began
    stored_at: float = -inf


class Spells:
    def __init__(self, journal: Journal) -> None:
        self.troubled: dict[str, Row] = {}
        self._journal = journal
        self._watches: dict[str, _Watch] = {}
        self._unsaved: Recent[str, Incident] = Recent(incidents.MOST)

    def note(self, row: Row, *, is_last: bool = False) -> None:
        """For a host that has just been judged."""
        assert row.health is not None
        counts = row.failures.of_trouble()
        if not (any(counts) or row.health.level is Level.BAD or row.label in self.troubled):
            return
        watch = self._watches.setdefault(row.label, _Watch())
        now = self._journal.clock.now()
        if counts != watch.counts[-1][1:]:
            watch.counts.append((now, *counts))
        if row.health.level is Level.BAD:
            self.troubled[row.label] = row
            self._go_on(watch, row, now)
        if watch.incident is not None and (is_last or row.health.level is not Level.BAD):
            del self.troubled[row.label]
            # With no call since, nobody knows when it ended.
            end = max(watch.counts[-1][0], watch.began) if row.health.level is Level.IDLE else now
            self._keep(watch, watch.incident._replace(is_over=True), end)
            watch.incident = None
            watch.ended = now
            if counts[0] > watch.before[0]:
                watch.lull_until = end + _LULL
            watch.counts = deque([(now, *counts)], _CHANGES_KEPT)

    def lasted(self, label: str) -> float:
        return self._journal.clock.now() - self._watches[label].unwell_since if label in self.troubled else 0

    async def store(self) -> None:
        if changed := list(self._unsaved.values()):
            with suppress(StoreError):  # they go with the next
                await self._journal.change(lambda connection: incidents.put(connection, changed))
                for one in changed:
                    if self._unsaved.get(one.id) is one:
                        del self._unsaved[one.id]

    def _go_on(self, watch: _Watch, row: Row, now: float) -> None:
        health = row.health
        assert health is not None and health.since is not None
        if watch.incident is None:
            watch.began = min(max(health.since, watch.ended), now)
            watch.before = max((one for one in watch.counts if one[0] <= watch.began), default=watch.counts[0])[1:]
            if health.since < watch.ended and len(watch.counts) > 1:
                # Its state dates from failures that the last incident has. This one begins with the next failure.
                watch.began = watch.counts[1][0]
                watch.before = watch.counts[0][1:]
            if watch.began > watch.lull_until:
                watch.unwell_since = watch.began
            watch.stored_at = -inf
            since = self._date_of(watch.began)
            watch.incident = Incident(self._journal.new_id(), row.label, health.state, since, since, False, 0, "")
        if watch.incident.state != "down" or health.state == "down":  # an outage is what it is remembered as
            watch.incident = watch.incident._replace(state=health.state, cause=health.cause)
        if now >= watch.stored_at + _STORED_EVERY:
            self._keep(watch, watch.incident, now)

    def _keep(self, watch: _Watch, incident: Incident, until: float) -> None:
        calls, attempts = (now - then for now, then in zip(watch.counts[-1][1:], watch.before, strict=True))
        was_only_slow = incident.state == "down" and not attempts
        if calls or (until >= watch.began + _BRIEF and not was_only_slow):
            self._unsaved.put(incident.id, incident._replace(seen_at=self._date_of(until), failed=calls))
            watch.stored_at = until

    def _date_of(self, moment: float) -> float:
        clock = self._journal.clock
        return clock.epoch() - (clock.now() - moment)
