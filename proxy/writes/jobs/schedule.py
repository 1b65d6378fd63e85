"""When a host's next job may be tried, and which jobs step aside, by how the tries so far have ended."""

from math import inf
from random import Random
from typing import NamedTuple

from proxy.config.models import Backoff
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.admission import BY_ITS_CLIENTS_LIMIT
from proxy.pipeline.delivery import Outcome
from proxy.policy import backoff
from proxy.policy.verdict import Verdict
from proxy.writes.duplicates import lanes_for
from proxy.writes.entry import Entry
from proxy.writes.jobs.lanes import MAIN, REFUSED_FOR, Lane, Lanes, Place, lane_for_paused, lane_for_refused, lane_of
from proxy.writes.states import Event

BRIEF_PAUSE = 1.0  # the whole line waits this out. A longer one holds only the jobs of its credential.
_SPENT_FOR = 600.0  # unless the API says how long
_LANES_AT_ONCE = 8
_SETBACKS_OF_ONE_ASIDE = 10  # it has been refused for long, so its backoff starts at the top

Latest = tuple[Reply | Failure, Verdict]


class Move(NamedTuple):
    """Of the waiting jobs in the lane `source` that have this value in this column."""

    source: str
    target: str
    column: str
    value: str | None


class Tried(NamedTuple):
    job: Entry
    event: Event
    outcome: Outcome
    latest: Latest | None  # None if it ended before any attempt
    is_later_job: bool  # it went past one that is being refused
    was_withdrawn: bool
    is_limited_by_key: bool = False  # a limit on its route has `per`


class Schedule:
    def __init__(self, random: Random) -> None:
        self.lanes = Lanes()
        self.not_before = -inf  # for all lanes, after a failure that says nothing of one job
        self._setbacks = 0
        self._random = random

    @property
    def due_at(self) -> float:
        return max(self.not_before, self.lanes.first(1)[0].due_at)

    @property
    def is_failing(self) -> bool:
        return bool(self._setbacks or self.lane(MAIN).setbacks)

    def lane(self, name: str) -> Lane:
        return self.lanes.get(name)

    def stands_aside(self, name: str) -> bool:
        """Whether this lane's jobs were refused while others got through."""
        is_refused_for_long = self.lane(name).setbacks >= _SETBACKS_OF_ONE_ASIDE
        return name.startswith("job ") or (name.startswith("url ") and is_refused_for_long)

    def places_due(self, now: float) -> list[Place]:
        return [lane.next_place() for lane in self.lanes.first(_LANES_AT_ONCE) if lane.due_at <= now]

    def set_back(self, latest: Latest | None, settings: Backoff, now: float, at_least: float = 0) -> None:
        hint = (latest and latest[1].hints.delay) or 0
        delay = max(self._backoff(settings, self._setbacks), hint, at_least)
        self.not_before = max(self.not_before, now + delay)
        self._setbacks += 1

    def after(self, tried: Tried, settings: Backoff, now: float) -> list[Move]:
        job = tried.job
        outcome = tried.outcome
        latest = tried.latest
        lane = self.lane(lane_of(job))
        if tried.event in (Event.SAVED, Event.ACCEPTED, Event.REFUSED):
            self._setbacks = 0
            return [self._put_aside(earlier, lane, settings, now) for earlier in lane.let_through(job, now)]
        will_retry = tried.event is Event.WILL_RETRY
        is_refused = will_retry and latest is not None and not _was_unsent(latest[0])
        if is_refused and latest is not None:
            self._setbacks = 0
            lane.refuse(job, now, self._backoff(settings, lane.setbacks), is_later_job=tried.is_later_job)
            lane.paused_until = now + min(latest[1].hints.delay or 0, BRIEF_PAUSE)
        if will_retry and (seconds := pause_after(*(latest or (outcome, None)))):
            if tried.is_later_job and latest is None:
                lane.keep_turn_of(job)
            return self.pause(job, now, seconds, None if tried.is_later_job else latest)
        if will_retry and isinstance(outcome, Failure) and outcome.code == "rate_limited" and not latest:
            if outcome.detail == BY_ITS_CLIENTS_LIMIT:
                return self._await_clients_limit(job, now + (outcome.retry_after or 0))
            return self._await_own_limit(job, now + max(outcome.retry_after or 0, BRIEF_PAUSE), tried.is_limited_by_key)
        if not is_refused and (latest is not None or not tried.was_withdrawn):
            lane.fail(job, could_not_connect=latest is not None and _was_unsent(latest[0]))
            self.set_back(latest, settings, now, at_least=(isinstance(outcome, Failure) and outcome.retry_after) or 0)
        return []

    def pause(self, job: Entry, now: float, seconds: float, refusal: Latest | None = None) -> list[Move]:
        """The jobs of its credential leave the main line. Its own `refusal` may be about this job alone."""
        name = lane_of(job)
        paused = self.lane(name or lane_for_paused(job))
        paused.paused_until = now + seconds
        if refusal is not None and refusal[1].means != "spent" and seconds > REFUSED_FOR:
            paused.test_with_a_later_job(job, now)
        if name != MAIN:
            return []
        refusals = self.lane(MAIN).refused.items()
        paused.refused |= {key: one for key, one in refusals if lane_for_paused(one.job) == paused.name}
        self.lanes.clear_main()
        return [Move(MAIN, paused.name, "caller", job.identity.caller)]

    def _await_own_limit(self, job: Entry, until: float, is_by_key: bool) -> list[Move]:
        """For a limit of its key or its route, which is no reason for the others to wait."""
        if is_by_key or lane_of(job) != MAIN:
            return self.pause(job, until, 0)
        name = lanes_for(job.identity)[1]
        self.lane(name).paused_until = until
        return [Move(MAIN, name, "url", job.identity.url)]

    def _await_clients_limit(self, job: Entry, until: float) -> list[Move]:
        """Its client's jobs leave a lane that they may share with others'."""
        name = lanes_for(job.identity)[2]
        source = lane_of(job)
        self.lane(name).paused_until = until
        return [] if source == name else [Move(source, name, "client", job.identity.client)]

    def _put_aside(self, job: Entry, source: Lane, settings: Backoff, now: float) -> Move:
        name = lane_for_refused(job)
        not_before = now + self._backoff(settings, _SETBACKS_OF_ONE_ASIDE)
        self.lanes.get(name, Lane(name, not_before=not_before, setbacks=_SETBACKS_OF_ONE_ASIDE))
        if job.reference is None:
            return Move(source.name, name, "url", job.identity.url)
        return Move(source.name, name, "id", job.id)

    def _backoff(self, settings: Backoff, earlier: int) -> float:
        return max(backoff.delay(settings, earlier, self._random), backoff.LEAST)


def pause_after(outcome: Outcome, verdict: Verdict | None) -> float:
    """The seconds for which the jobs of its credential have to wait, if that is more than briefly."""
    if isinstance(outcome, Failure) or verdict is None:
        return (isinstance(outcome, Failure) and outcome.code == "paused" and outcome.retry_after) or 0
    if verdict.means == "spent":
        return verdict.hints.delay or _SPENT_FOR
    return delay if (delay := verdict.hints.delay or 0) > BRIEF_PAUSE else 0


def _was_unsent(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and not outcome.sent
