"""A host's state, as one pure function of its recent facts. The page, the command and the alerts only display it."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from math import inf
from typing import NamedTuple

from proxy.phrases import counted, span

RECENT = 300.0  # older calls say nothing of a host's state
OLD_BACKLOG = 900.0
_FEW = 3
_FAILING_SHARE = 0.05
_THROTTLED_SHARE = 0.1
_REFUSED_SHARE = 0.5
_RECOVERED_AFTER = 4  # trouble is over after this many times the usual number of calls between two failures
_SILENCE = 7.0  # an API hangs after this long with no reply, and this many times as long as its calls usually take
_SLOWER_THAN_USUAL = 3
_LONG_WAIT = 60.0
_TO_COME_BACK = 3.0  # after its Retry-After, a client gets this long to try again before the trouble counts as over


class Kind(StrEnum):
    """Why a call failed."""

    FAULT = "fault"  # the API gave no reply, or a 5xx
    THROTTLED = "throttled"
    DENIED = "denied"  # 401, 403 or 407, or the proxy's own login was refused
    REFUSED = "refused"  # any other 4xx
    HELD = "held"  # a limit or a pause left no room in time
    BLOCKED = "blocked"  # the proxy would not, or could not, send it
    LEFT = "left"  # its client did not wait for the end


class Level(StrEnum):
    """From the worst. Only `bad` needs attention: at `warn` the proxy is doing its job."""

    BAD = "bad"
    WARN = "warn"
    OK = "ok"
    IDLE = "idle"


class Failing(NamedTuple):
    """The failures of one kind."""

    calls: int  # among the recent ones
    in_a_row: int  # up to the latest. Faults count by attempts, since one call may be retried for minutes.
    calls_since: int  # that the API has answered in another way
    since: float  # the first of this episode
    in_a_row_since: float
    cause: str  # of the latest
    silent: bool = False  # the API had the call, and did not answer
    lacks_token: bool = False  # the proxy could get no token for it
    until: float = -inf  # its Retry-After
    is_by_a_limit: bool = False  # a limit in the file refused it
    latest_at: float = inf


class Hold(NamedTuple):
    """A pause, or a spent quota."""

    scope: str
    whole: bool  # it holds every call to the host
    until: float
    since: float | None = None


class Symptoms(NamedTuple):
    now: float
    calls: int = 0  # within `RECENT`, as are the tunnels
    tunnels: int = 0
    attempts: int = 0  # within the last minute, as are the throttled ones
    throttled: int = 0
    failing: Mapping[Kind, Failing] = {}
    was_called: bool = False
    succeeded_at: float = -inf
    usual_seconds: float = 0
    unanswered_since: float = inf  # the oldest attempt that has no reply yet
    in_flight: int = 0
    queued: int = 0
    circuit_open: bool = False
    pauses: Sequence[Hold] = ()
    spent_quotas: Sequence[Hold] = ()
    ca_rejections: Mapping[str, float] = {}  # since when, by client
    jobs: int = 0  # waiting or sending
    oldest_job: float | None = None


class Health(NamedTuple):
    state: str
    level: Level
    cause: str
    advice: str = ""
    since: float | None = None
    has_failed_lately: bool = False  # many recent calls failed, though that is over


def health_of(facts: Symptoms, before: Health | None = None) -> Health:
    """The first rule that finds it bad wins, or else the first that applies.

    A state with no known start dates from when it was first seen.
    """
    found = [health for rule in _RULES if (health := rule(facts))]
    health = next((one for one in found if one.level is Level.BAD), found[0])
    if health.since is not None:
        return health
    return health._replace(since=before.since if before and before.state == health.state else facts.now)


def _is_unbroken(failing: Failing) -> bool:
    return failing.calls > 0 and failing.in_a_row >= _FEW and not failing.calls_since


def _frequent(facts: Symptoms, kind: Kind, share: float) -> Failing | None:
    """These failures, if they are too many for strays, and the calls since have not shown them to be over."""
    if (failing := facts.failing.get(kind)) is None or not failing.calls:
        return None
    if _is_unbroken(failing) or (not failing.calls_since and failing.calls == facts.calls):
        return failing
    is_over = failing.calls_since >= _RECOVERED_AFTER * (facts.calls - failing.calls_since) / failing.calls
    return failing if failing.calls >= _FEW and failing.calls > share * facts.calls and not is_over else None


def _how_many(facts: Symptoms, failing: Failing) -> str:
    if _is_unbroken(failing):
        return f"The last {failing.in_a_row:,} calls failed. {failing.cause}"
    return f"{failing.calls:,} of the last {counted(facts.calls, 'call')} failed. {failing.cause}"


_GIVE_TIME = "Check the API. If it is merely slow, raise this host's timeouts."
_CHECK_THE_API = "Check the API, and the way to it."
_CHECK_THE_LOGIN = "No call is sent without a token. Check this host's `oauth2`, `login` or `aws`, and the log."


def _advice_on_faults(failing: Failing) -> str:
    return _GIVE_TIME if failing.silent else _CHECK_THE_LOGIN if failing.lacks_token else _CHECK_THE_API


def _latest_faults(facts: Symptoms) -> Failing | None:
    """The recent faults, if the API has given no other answer since."""
    failing = facts.failing.get(Kind.FAULT)
    return failing if failing and not failing.calls_since and facts.now < failing.latest_at + RECENT else None


def _down(facts: Symptoms) -> Health | None:
    failing = _latest_faults(facts)
    if failing is None or not (failing.in_a_row >= _FEW or facts.circuit_open):
        return None
    cause = "The breaker is open." if facts.circuit_open else f"The last {failing.in_a_row:,} attempts failed."
    advice = _advice_on_faults(failing)
    return Health("down", Level.BAD, f"{cause} {failing.cause}", advice, failing.in_a_row_since)


def _hanging(facts: Symptoms) -> Health | None:
    """The silence does not start anew when one attempt times out and the next is sent."""
    since = max(facts.unanswered_since, facts.succeeded_at)
    until = facts.now
    if (failing := _latest_faults(facts)) is not None and failing.silent:
        since = min(since, failing.in_a_row_since)
        until = facts.now if facts.in_flight else min(failing.latest_at, facts.now)
    if until - since < max(_SILENCE, _SLOWER_THAN_USUAL * facts.usual_seconds):
        return None
    return Health("down", Level.BAD, f"The API has given no reply for {span(facts.now - since)}.", _GIVE_TIME, since)


def _ca_rejected(facts: Symptoms) -> Health | None:
    if not facts.ca_rejections:
        return None
    cause = f"TLS to the proxy fails for {', '.join(facts.ca_rejections)}, which does not trust its CA."
    advice = "Have that client trust the CA, or set `https: tunnel` for this host."
    return Health("unauthorized", Level.BAD, cause, advice, min(facts.ca_rejections.values()))


def _unauthorized(facts: Symptoms) -> Health | None:
    """Some 401s and 403s are normal. A login of the proxy's own that is refused never is."""
    lacks_token = Kind.DENIED in facts.failing and facts.failing[Kind.DENIED].lacks_token
    if (failing := _frequent(facts, Kind.DENIED, _FAILING_SHARE if lacks_token else _REFUSED_SHARE)) is None:
        return None
    advice = _CHECK_THE_LOGIN if lacks_token else "Check the credential that these calls carry, and its rights."
    return Health("unauthorized", Level.BAD, _how_many(facts, failing), advice, failing.since)


def _failing(facts: Symptoms) -> Health | None:
    if (failing := _frequent(facts, Kind.FAULT, _FAILING_SHARE)) is not None:
        advice = _advice_on_faults(failing)
        return Health("failing", Level.BAD, _how_many(facts, failing), advice, failing.since)
    if facts.circuit_open:
        return Health("failing", Level.BAD, "A breaker is open, so some calls are not sent.", _CHECK_THE_API)
    return None


def _turned_away(facts: Symptoms) -> Failing | None:
    """The calls that a limit or the API throttled, if they are many and the wait that they were told still lasts."""
    for kind in (Kind.HELD, Kind.THROTTLED):
        if failing := _frequent(facts, kind, _FAILING_SHARE):
            is_over_at = failing.until + _TO_COME_BACK if failing.until > -inf else failing.latest_at + _LONG_WAIT
            if facts.now < is_over_at:
                return failing
    return None


def _paused(facts: Symptoms) -> Health | None:
    if not facts.pauses:
        return None
    pause = max(facts.pauses, key=lambda one: (one.whole, one.until))
    left = pause.until - facts.now
    others = len(facts.pauses) - 1
    cause = f"The API's refusals pause {pause.scope} for another {span(left)}."
    cause += f" So it is with {counted(others, 'other')}." if others and not pause.whole else ""
    harms = _frequent(facts, Kind.HELD, _FAILING_SHARE) or (pause.whole and left > _LONG_WAIT)
    advice = "Wait, or send fewer calls. If the pause is a mistake, SIGHUP ends it."
    return Health("throttled", Level.BAD if harms else Level.WARN, cause, advice, pause.since)


def _quota_spent(facts: Symptoms) -> Health | None:
    quota = max(facts.spent_quotas, key=lambda one: one.whole, default=None)
    held = facts.failing.get(Kind.HELD)
    # A quota that another process has spent may show only in the refusals.
    if quota is None and held and held.is_by_a_limit and not held.calls_since and held.until > facts.now + _LONG_WAIT:
        quota = Hold("A quota", whole=False, until=held.until, since=held.in_a_row_since)
    if quota is None:
        return None
    cause = f"{quota.scope} is spent, and has room again in {span(quota.until - facts.now)}."
    level = Level.BAD if quota.whole or (held and held.calls) else Level.WARN
    return Health("throttled", level, cause, "Wait, or raise `rate_limit` if the API allows more.", quota.since)


def _over_limit(facts: Symptoms) -> Health | None:
    if (failing := _turned_away(facts)) is None or (facts.pauses and failing is not facts.failing.get(Kind.HELD)):
        return None
    advice = "Send fewer calls, or give them longer with `timeouts.wait`. Check `rate_limit` against the API's own."
    return Health("throttled", Level.BAD, _how_many(facts, failing), advice, failing.since)


def _backlog(facts: Symptoms) -> Health | None:
    age = 0 if facts.oldest_job is None else facts.now - facts.oldest_job
    if not facts.jobs:
        return None
    cause = f"The outbox holds {counted(facts.jobs, 'job')}, the oldest for {span(age)}."
    if age > OLD_BACKLOG:
        return Health("backlog", Level.BAD, cause, "Check the API, or raise `outbox.parallel`.", facts.oldest_job)
    return Health("backlog", Level.WARN, cause, "The proxy is delivering them.", facts.oldest_job)


def _throttled(facts: Symptoms) -> Health | None:
    is_often = facts.throttled >= _FEW and facts.throttled > _THROTTLED_SHARE * facts.attempts
    if not (is_often or (facts.throttled and (facts.queued or not facts.calls))):
        return None
    cause = f"The API throttled {facts.throttled:,} of the last {counted(facts.attempts, 'attempt')}."
    cause += f" Waiting: {facts.queued:,}." if facts.queued else ""
    return Health("throttled", Level.WARN, cause, "Name the API's limit in `rate_limit`.")


def _refused(facts: Symptoms) -> Health | None:
    if (failing := _frequent(facts, Kind.BLOCKED, _REFUSED_SHARE)) is not None:
        return Health("refused", Level.WARN, _how_many(facts, failing), "See the failures' causes.", failing.since)
    if (failing := _frequent(facts, Kind.REFUSED, _REFUSED_SHARE)) is not None:
        return Health("refused", Level.WARN, _how_many(facts, failing), "Check what the client sends.", failing.since)
    return None


def _untroubled(facts: Symptoms) -> Health:
    waiting = f" Waiting for their turn: {facts.queued:,}." if facts.queued else ""
    if facts.calls:
        failed = sum(one.calls for one in facts.failing.values())
        some = f"{failed:,} of the last {counted(facts.calls, 'call')} failed, too few or too long ago for trouble."
        cause = (some if failed else "Calls succeed.") + waiting
        return Health("ok", Level.OK, cause, has_failed_lately=failed > _FAILING_SHARE * facts.calls)
    if facts.in_flight or facts.queued or facts.attempts:
        return Health("idle", Level.IDLE, f"No call has ended lately. Under way: {facts.in_flight:,}.{waiting}")
    if facts.tunnels:
        return Health("idle", Level.IDLE, "Its calls are only tunnelled, so they get no retries or limits.")
    if not facts.was_called:
        return Health("idle", Level.IDLE, "No call yet.")
    last = next((one for one in facts.failing.values() if not one.calls_since), None)
    return Health(
        "idle", Level.IDLE, f"No call in {span(RECENT)}." + (f" The last failed. {last.cause}" if last else "")
    )


_RULES = (
    _down,
    _hanging,
    _ca_rejected,
    _unauthorized,
    _failing,
    _paused,
    _quota_spent,
    _over_limit,
    _backlog,
    _throttled,
    _refused,
    _untroubled,
)
