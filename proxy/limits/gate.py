"""Where calls wait for configured limits, pauses and learned limits. It is told the time, and has no task."""

from collections.abc import Callable, Sequence
from itertools import count
from math import inf
from random import Random

from proxy.clock import CallLater
from proxy.config.models import Policy, RateLimit
from proxy.failure import Failure
from proxy.limits.bucket import Bucket, Report
from proxy.limits.flows import FlowKey
from proxy.limits.keys import LimitKey, all_credentials
from proxy.limits.learned import PROBABLY_WHOLE, WHOLE, PauseChange, Subject
from proxy.limits.limit import Limit
from proxy.limits.limiter import Limiter
from proxy.limits.pause import Pause
from proxy.limits.permit import Permit, Waiter
from proxy.limits.queues import WaitQueues
from proxy.limits.throttles import Throttle, Throttles
from proxy.limits.trial import Trial
from proxy.policy import backoff
from proxy.policy.send_window import SendWindow
from proxy.policy.verdict import Verdict

_BRIEF_PAUSE = 1.0
_REVIEW_GAP = 1e-4  # times the waiting calls: the least time between two walks through them all
_AT_FRONT = 2**62  # taken off a call's place in the order
_NONE: frozenset[Limiter] = frozenset()


class Gate:
    def __init__(self, now: Callable[[], float], call_later: CallLater, random: Random) -> None:
        self._now = now
        self._random = random
        self._queues = WaitQueues(now, call_later, self._limiters, self._on_turn)
        self._order = count(1)
        self.throttles = Throttles()
        self.limits: dict[LimitKey, Limit] = {}
        self.buckets: dict[str, Bucket] = {}
        self.on_pause: Callable[[str, Subject, float], None] = lambda key, subject, seconds: None

    def enter(self, waiter: Waiter, now: float, at_front: bool = False) -> Permit:
        """The permit comes back granted, refused, or waiting. A waiting one needs `review` until that changes."""
        permit = Permit(waiter, keys := waiter.limit_keys())
        throttle = self.throttles[keys.throttle]
        if not keys.is_plain or throttle.learned is not None or not waiter.is_prompt():
            permit.order = next(self._order) - at_front * _AT_FRONT
            self._find_limits(permit)
            self._place(permit, now)
        else:
            throttle.grant(permit, now)
        return permit

    def review(self, permit: Permit, now: float) -> float:
        """Places a waiting call anew if its send window has opened or closed. Returns when to do that again."""
        opens, closes, likely_closes = permit.waiter.send_window(now)
        has_stepped_aside = permit not in self._queues.flow_of
        if now >= closes or (now >= likely_closes) != permit.is_hurried or (has_stepped_aside and now >= opens):
            self._queues.leave(permit)
            self._place(permit, now)
        back_at = opens if permit not in self._queues.flow_of else inf
        return min(moment for moment in (back_at, likely_closes, closes, inf) if moment > now)

    def is_hopeless(self, permit: Permit, now: float) -> bool:
        learned = self.throttles[permit.keys.throttle].learned
        return learned is not None and learned.is_hopeless(permit, now)

    def learn(self, permit: Permit, verdict: Verdict, policy: Policy, now: float) -> None:
        """Takes in the head of a reply."""
        if verdict.means is not None and verdict.is_neutral:
            return
        key = permit.keys.throttle
        hints = verdict.hints
        throttle = self.throttles[key]
        if permit.keys.wider and not (verdict.throttled or verdict.fault):
            for wider in permit.keys.wider:
                self._end_disproved_pause(permit, wider, now)
        if throttle.learned is None and not (verdict.throttled or hints.remaining):
            permit.answered = True
            if permit.tried_by:
                self._end_tests(permit, was_refused=False)
            return
        learned = self.throttles.teach(key) if verdict.throttled or throttle.learned is None else throttle.learned
        changes = learned.learn(permit, verdict, policy, now, self._random)
        permit.answered = True
        for change in changes:
            self.on_pause(key, *change)
        self._refuse_after_pauses(throttle, changes, now)
        if verdict.scope in ("credential", "host"):
            key = all_credentials(permit.keys.host) if verdict.scope == "host" else permit.keys.of_credential
            self._pause_all(key, permit, hints.delay, policy)
        if permit.tried_by:
            self._end_tests(permit, was_refused=verdict.throttled)
        if self._queues.at:
            self._queues.advance(learned.affected_by(permit))

    def settle(self, permit: Permit, cost: float, report: Report | None, *, throttled: bool = False) -> None:
        """Replaces a granted call's estimated cost by its real one. Call it before `release`."""
        assert permit.granted_at is not None
        now = self._now()
        for limit in permit.limits:
            limit.charge(cost - permit.reserved_cost, now, now - permit.granted_at)
            if limit.pace is not None:
                limit.pace.settle(cost - permit.reserved_cost)
        if permit.bucket is not None:
            permit.bucket.end(permit.granted_at, now, cost, report, throttled=throttled)

    def pause(self, key: str, subject: Subject, seconds: float) -> None:
        """Starts a pause, or with 0 seconds lifts it. Other instances' pauses come in here too."""
        throttle = self.throttles[key]
        change = PauseChange(subject, seconds)
        now = self._now()
        throttle.used_at = now
        pause = self.throttles.teach(key).apply(change, now)
        self._refuse_after_pauses(throttle, [change], now)
        self._queues.advance([pause])

    def asked_pauses(self) -> list[tuple[str, PauseChange]]:
        """The pauses that APIs have asked for, each with its throttle's key, to pass on to another process."""
        taught = ((key, one.learned) for key, one in self.throttles.items() if one.learned is not None)
        return [(key, pause) for key, learned in taught for pause in learned.asked_pauses(self._now())]

    def lift_pauses(self) -> None:
        now = self._now()
        pauses = [pause for one in self.throttles.values() if one.learned for pause in one.learned.pauses()]
        for pause in pauses:
            pause.lift(now)
        self._queues.advance(pauses)

    def forget_quotas(self) -> None:
        """Forgets all of them after any was reset. The others still hold, since the ledger counts each call again."""
        for limit in self.limits.values():
            limit.forget_quotas()
        self._queues.advance(list(self._queues.at))

    def paused_for(self, permit: Permit, now: float) -> float:
        """The seconds for which a pause still holds it. One may begin after the permit was granted."""
        if permit.granted_at is not None and permit.numbers is None and not permit.keys.wider:
            return 0
        limiters = self._limiters(permit, now)
        is_on_trial = permit.granted_at is not None and any(isinstance(one, Trial) for one in limiters)
        return max([_REVIEW_GAP * is_on_trial, *(one.wait(now) for one in limiters if isinstance(one, Pause))])

    def hold(self, permit: Permit, change: int) -> None:
        """While a call with a permit waits to leave, its limits grant no other."""
        for limit in permit.limits:
            limit.held += change
        self._queues.advance(permit.limits)

    def release(self, permit: Permit, sent: bool) -> None:
        """Every permit ends here, whether it was granted, refused, or still waits."""
        throttle = self.throttles[permit.keys.throttle]
        if permit.granted_at is None:
            self._stop_waiting(permit)
        else:
            del throttle.under_way[permit]
            for limit in permit.limits:
                limit.release(sent=sent)
            if throttle.learned is not None:
                throttle.learned.end(permit)
        if permit.tried_by:
            self._end_tests(permit, was_refused=False)
        if self._queues.at:
            learned = throttle.learned.affected_by(permit) if throttle.learned else ()
            self._queues.advance([*permit.limits, *permit.cost_limiters(), *learned])
            if permit.keys.counts_cost or permit.keys.may_be_free:
                for limit in permit.limits:
                    self._refuse_if_nothing_came_back(limit)

    def reload(self) -> None:
        now = self._now()
        waiting = {permit for throttle in self.throttles.values() for permit in throttle.waiting}
        self._queues.clear()
        for permit in sorted(waiting, key=lambda permit: permit.order):
            self._stop_waiting(permit)
            permit.keys = permit.waiter.limit_keys()
            permit.endpoint = None
            self._find_limits(permit)
            self._place(permit, now)
            permit.waiter.wake()

    def sweep(self) -> None:
        """Forgets the keys that are idle."""
        now = self._now()
        self.throttles.sweep(now)
        in_use = {limit for one in self.throttles.values() for permit in one.waiting for limit in permit.limits}
        self.limits = {key: one for key, one in self.limits.items() if one in in_use or not one.is_idle(now)}
        self.buckets = {key: one for key, one in self.buckets.items() if one in self._queues.at or not one.is_idle(now)}

    def _pause_all(self, key: str, permit: Permit, hint: float | None, policy: Policy) -> None:
        """If the API named no time, the length is a guess. That refuses no call, and is not passed on."""
        if hint:
            self.pause(key, WHOLE, hint)
            self.on_pause(key, WHOLE, hint)
        else:
            guess = PauseChange(WHOLE, backoff.ceiling(policy.retry.backoff, permit.waiter.refusals))
            self.throttles[key].used_at = now = self._now()
            self.throttles.teach(key).apply(guess, now, asked=False)

    def _end_disproved_pause(self, permit: Permit, key: str, now: float) -> None:
        pause = (learned := self.throttles[key].learned) and learned.credential.pause
        if isinstance(pause, Pause) and pause.is_disproved_by(permit.probing, permit.granted_at or now, now):
            subject = WHOLE if pause.trial is None else PROBABLY_WHOLE
            self.pause(key, subject, 0)
            self.on_pause(key, subject, 0)

    def _end_tests(self, permit: Permit, *, was_refused: bool) -> None:
        for trial in permit.tried_by:
            trial.end(permit, was_refused=was_refused)
        self._queues.advance(permit.tried_by)

    def _find_limits(self, permit: Permit) -> None:
        permit.limits = [self._limit(key, settings) for key, settings in permit.keys.limits]
        if permit.keys.may_be_free:
            for limit in permit.limits:
                limit.has_free_calls = True
        key = permit.keys.bucket and permit.keys.bucket[0]
        permit.bucket = (self.buckets.get(key) or self.buckets.setdefault(key, Bucket(self._now()))) if key else None

    def _limiters(self, permit: Permit, now: float) -> Sequence[Limiter]:
        """From the narrowest to the widest. Asked anew each time, as the API teaches while calls wait."""
        found = self._all_limiters(permit, now)
        if found and (guesses := _guesses_among(found, now)):
            trial = guesses[-1].trial
            is_certain = any(isinstance(one, Pause) and one.trial is None and one.refusal_holds(now) for one in found)
            # A test needs a call that the API has not refused yet, and that no stale reply could answer.
            can_test = not (is_certain or permit.waiter.refusals or permit.waiter.has_a_stand_in)
            if trial is not None and trial not in permit.tried_by and can_test:
                return [trial]
        return [*found, *permit.limits]

    def _all_limiters(self, permit: Permit, now: float) -> list[Limiter]:
        """Those that the file does not set, as if no pause had a trial."""
        keys = permit.keys
        found = []
        if (learned := self.throttles[keys.throttle].learned) is not None:
            found = learned.limiters(permit, now)
        for key in keys.wider:
            if (learned := self.throttles[key].learned) is not None:
                found += learned.pause_for_routes(now)
        if keys.counts_cost:
            found += permit.cost_limiters()
        if permit.probing or permit.is_hurried:  # neither a test nor a call that is nearly late waits for a guess
            return [one for one in found if one.refusal and one not in permit.probing]
        return found

    def _on_turn(self, permit: Permit, at: Limiter, waited_for: frozenset[Limiter]) -> None:
        self._place(permit, self._now(), waited_for, at)

    def _place(
        self, permit: Permit, now: float, waited_for: frozenset[Limiter] = _NONE, at: Limiter | None = None
    ) -> None:
        """Grants the permit, refuses it, or has it wait. `at` is the limiter that has just given it its turn."""
        limiters = self._limiters(permit, now)
        cost = permit.cost
        blocker = self._queues.blocker(limiters, cost, now, at)
        if blocker is None and permit.waiter.is_prompt() and not (limiters and isinstance(limiters[0], Trial)):
            self._grant(permit, limiters, now)
            return
        window = opens, closes, likely_closes = permit.waiter.send_window(now)
        permit.is_hurried = now >= likely_closes
        self._let_past_pauses(permit, window, now)
        limiters = self._limiters(permit, now)
        blocker = self._queues.blocker(limiters, cost, now, at)
        if now >= closes and not any(limiter.wait_for(cost, now) for limiter in limiters):
            blocker = None
        if blocker is None and (now >= opens or now >= closes):
            self._grant(permit, limiters, now)
            return
        for key in (permit.keys.throttle, *permit.keys.wider):
            self.throttles[key].waiting[permit] = None
        if blocker is None:  # it steps aside, and `review` brings it back with its place in the order
            permit.waiter.wake()
            return
        permit.held_by = blocker
        flow = FlowKey(
            waited_for | {blocker, *permit.limits}, permit.keys.priority, permit.keys.client, permit.keys.route
        )
        if refusal := self._refusal(permit, limiters, flow, blocker, now, closes):
            self._refuse(permit, refusal)
        else:
            self._queues.join(permit, flow, blocker)

    def _let_past_pauses(self, permit: Permit, window: SendWindow, now: float) -> None:
        """Makes the call a test of the pauses that hold it, if one is due."""
        first = next(iter(self._limiters(permit, now)), None)
        if isinstance(first, Trial) and first.wait(now) and not permit.is_hurried:
            return
        pauses = [one for one in self._all_limiters(permit, now) if isinstance(one, Pause) and now < one.until]
        guesses = _guesses_among(pauses, now)
        trial = guesses[-1].trial if guesses else None
        too_long = _pauses_beyond(pauses, max(window.closes, now))
        tested: list[Pause] = []
        if isinstance(first, Trial):
            permit.tried_by = [*permit.tried_by, first]
            learned = self.throttles[permit.keys.throttle].learned
            if first.is_next_a_test(is_at_a_new_endpoint=learned is None or not learned.was_refused(permit, now)):
                tested = guesses
        if too_long and all(pause.may_probe(now) for pause in too_long):
            tested = [*too_long, *guesses]
            for pause in too_long:
                pause.probe(now)
        if tested and trial is not None and trial in permit.tried_by:
            trial.begin(permit)
        elif not too_long and any(pause.refusal and pause.until > window.likely_closes for pause in guesses):
            tested = guesses  # its client would probably leave before the pause ends, so it gets the API's own answer
        permit.probing = [*permit.probing, *tested]

    def _refusal(
        self, permit: Permit, limiters: Sequence[Limiter], flow: FlowKey, blocker: Limiter, now: float, closes: float
    ) -> Failure | None:
        """The answer to a call that is sure to miss its time, or finds a queue full."""
        cost = permit.cost
        if now >= closes:
            return _too_long(permit, max(limiters, key=lambda limiter: limiter.wait_for(cost, now)), now, 0)
        is_last = permit.order > 0 and not permit.has_waited
        in_flow = self._queues.size_of(flow)
        for limiter in limiters:
            queue = self._queues.at.get(limiter)
            ahead = 0
            if is_last and (limiter in flow.limiters or queue is not None):
                ahead = max(queue.ahead_of(flow) if queue else 0, in_flow)
                most = limiter.settings.queue if isinstance(limiter, Limit) else permit.keys.queue
                if max(queue.size if queue else 0, in_flow) >= most and (limiter is blocker or queue is not None):
                    return Failure(
                        "rate_limited", detail="the queue is full", retry_after=limiter.least_wait_for(cost, now, ahead)
                    )
            if limiter.refusal and (wait := limiter.least_wait_for(cost, now, ahead)) and now + wait > closes:
                return _too_long(permit, limiter, now, ahead)
        permit.has_waited = True
        return None

    def _grant(self, permit: Permit, limiters: Sequence[Limiter], now: float) -> None:
        permit.passed = limiters
        for limiter in limiters:
            limiter.take(now)
        if permit.keys.counts_cost:
            permit.reserved_cost = permit.cost
            for limit in permit.limits:
                limit.charge(permit.reserved_cost, now)
            if permit.bucket is not None and permit.bucket not in limiters:  # it went without waiting, and still spends
                permit.bucket.take(now)
        throttle = self.throttles[permit.keys.throttle]
        if permit in throttle.waiting:
            self._stop_waiting(permit)
            permit.waiter.wake()
        throttle.grant(permit, now)
        for trial in permit.tried_by:
            trial.send(permit, now)
            self._queues.advance([trial])

    def _refuse(self, permit: Permit, refusal: Failure) -> None:
        self._stop_waiting(permit)
        pauses = _pauses_beyond(self._limiters(permit, now := self._now()), now)
        learned = self.throttles[permit.keys.throttle].learned
        limit_headers = next(
            (pause.limit_headers for pause in pauses if pause.limit_headers),
            learned.limit_headers(permit) if learned else None,
        )
        if limit_headers is not None:
            refusal.fields = limit_headers.updated(
                now, refusal.retry_after or 0, is_by_the_api=refusal.code == "paused"
            )
        permit.refusal = refusal
        permit.waiter.wake()

    def _refuse_if_nothing_came_back(self, limit: Limit) -> None:
        """Calls wait at a spent limit only while one that is under way may give some of it back."""
        now = self._now()
        while not limit.in_flight and (queue := self._queues.at.get(limit)) and (flow := queue.first()):
            permit = flow.first()
            if now + limit.least_wait_for(permit.cost, now, 0) <= permit.waiter.send_window(now).closes:
                return
            self._refuse(permit, _too_long(permit, limit, now, 0))

    def _stop_waiting(self, permit: Permit) -> None:
        self._queues.leave(permit)
        for key in (permit.keys.throttle, *permit.keys.wider):
            self.throttles[key].waiting.pop(permit, None)

    def _refuse_after_pauses(self, throttle: Throttle, changes: list[PauseChange], now: float) -> None:
        """Refuses at once the waiting calls that cannot wait a new pause out."""
        if not any(change.holds_others and change.seconds > _BRIEF_PAUSE for change in changes):
            return
        if now < throttle.reviewed_at + _REVIEW_GAP * len(throttle.waiting):  # a burst of refusals needs one look
            return
        throttle.reviewed_at = now
        for permit in list(throttle.waiting):
            if too_long := _pauses_beyond(self._limiters(permit, now), max(permit.waiter.send_window(now).closes, now)):
                self._refuse(permit, _too_long(permit, too_long[-1], now, 0))

    def _limit(self, key: LimitKey, settings: RateLimit) -> Limit:
        if (limit := self.limits.get(key)) is None:
            limit = self.limits[key] = Limit(key, settings)
        elif limit.settings is not settings:
            limit.configure(settings)
        return limit


def _guesses_among(limiters: Sequence[Limiter], now: float) -> list[Pause]:
    """The pauses that may be wider than the API meant, and so have a trial."""
    return [one for one in limiters if isinstance(one, Pause) and one.trial is not None and now < one.until]


def _pauses_beyond(limiters: Sequence[Limiter], moment: float) -> list[Pause]:
    return [one for one in limiters if isinstance(one, Pause) and one.refusal and one.until > moment]


def _too_long(permit: Permit, limiter: Limiter, now: float, ahead: int) -> Failure:
    permit.held_by = limiter
    return Failure(limiter.refusal or "rate_limited", retry_after=limiter.least_wait_for(permit.cost, now, ahead))
