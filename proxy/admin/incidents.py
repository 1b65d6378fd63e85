"""Turns the hosts' states, as they are judged from second to second, into stored incidents."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from proxy.admin.hosts import Row
from proxy.observe.failures import Trouble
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
_NO_TROUBLE = Trouble(calls=0, attempts=0)


class _Change(NamedTuple):
    """A moment at which a host's counts were seen to have risen."""

    at: float
    trouble: Trouble


@dataclass(slots=True)
class _Watch:
    """What is known of one host. Its times are monotonic."""

    changes: deque[_Change] = field(default_factory=lambda: deque([_Change(-inf, _NO_TROUBLE)], _CHANGES_KEPT))
    incident: Incident | None = None  # while one is open
    began: float = -inf
    before: Trouble = _NO_TROUBLE  # the counts when it began
    stored_at: float = -inf
    last_ended: float = -inf
    unwell_since: float = -inf  # the start of the first incident, of several with only lulls between them
    lull_until: float = -inf


class IncidentTracker:
    def __init__(self, journal: Journal) -> None:
        self.troubled: dict[str, Row] = {}
        self._journal = journal
        self._watches: dict[str, _Watch] = {}
        self._unsaved: Recent[str, Incident] = Recent(incidents.MOST)

    def note(self, row: Row, *, is_last: bool = False) -> None:
        """Opens, extends or ends the incident of a host that has just been judged. `is_last` ends it in any case."""
        assert row.health is not None
        trouble = row.failures.trouble()
        is_bad = row.health.level is Level.BAD
        if not (any(trouble) or is_bad or row.label in self.troubled):
            return
        watch = self._watches.setdefault(row.label, _Watch())
        now = self._journal.clock.now()
        if trouble != watch.changes[-1].trouble:
            watch.changes.append(_Change(now, trouble))
        if is_bad:
            self.troubled[row.label] = row
            self._open_or_extend(watch, row, now)
        if watch.incident is not None and (is_last or not is_bad):
            del self.troubled[row.label]
            # With no call since, nobody knows when it ended, so it ends with its last failure.
            end = max(watch.changes[-1].at, watch.began) if row.health.level is Level.IDLE else now
            self._keep(watch, watch.incident._replace(is_over=True), end)
            watch.incident = None
            watch.last_ended = now
            if trouble.calls > watch.before.calls:
                watch.lull_until = end + _LULL
            watch.changes = deque([_Change(now, trouble)], _CHANGES_KEPT)

    def lasted(self, label: str) -> float:
        """For how many seconds this host has been in trouble, lulls included."""
        return self._journal.clock.now() - self._watches[label].unwell_since if label in self.troubled else 0

    async def store(self) -> None:
        if changed := list(self._unsaved.values()):
            with suppress(StoreError):  # they are tried again with the next call
                await self._journal.change(lambda connection: incidents.put(connection, changed))
                for one in changed:
                    if self._unsaved.get(one.id) is one:
                        del self._unsaved[one.id]

    def _open_or_extend(self, watch: _Watch, row: Row, now: float) -> None:
        health = row.health
        assert health is not None and health.since is not None
        if watch.incident is None:
            _begin(watch, health.since, now)
            since = self._date_of(watch.began)
            watch.incident = Incident(
                id=self._journal.new_id(),
                host=row.label,
                state=health.state,
                since=since,
                seen_at=since,
                is_over=False,
                failed=0,
                cause="",
            )
        if watch.incident.state != "down" or health.state == "down":  # once `down`, the incident stays an outage
            watch.incident = watch.incident._replace(state=health.state, cause=health.cause)
        if now >= watch.stored_at + _STORED_EVERY:
            self._keep(watch, watch.incident, now)

    def _keep(self, watch: _Watch, incident: Incident, until: float) -> None:
        """Queues it for the store, unless it is too slight to count."""
        latest = watch.changes[-1].trouble
        failed = latest.calls - watch.before.calls
        was_only_slow = incident.state == "down" and latest.attempts == watch.before.attempts
        if failed or (until >= watch.began + _BRIEF and not was_only_slow):
            self._unsaved.put(incident.id, incident._replace(seen_at=self._date_of(until), failed=failed))
            watch.stored_at = until

    def _date_of(self, moment: float) -> float:
        clock = self._journal.clock
        return clock.epoch() - (clock.now() - moment)


def _begin(watch: _Watch, bad_since: float, now: float) -> None:
    """Works out when a new incident began, and the counts at that time."""
    changes = watch.changes
    if bad_since < watch.last_ended and len(changes) > 1:
        # The state dates from failures that belong to the last incident, so this one begins with the next failure.
        watch.began = changes[1].at
        watch.before = changes[0].trouble
    else:
        watch.began = min(max(bad_since, watch.last_ended), now)
        watch.before = max((one for one in changes if one.at <= watch.began), default=changes[0]).trouble
    if watch.began > watch.lull_until:
        watch.unwell_since = watch.began
    watch.stored_at = -inf
