"""What an API has taught one credential, and which calls that holds.

Holding a call can harm it, so each hold needs evidence. One refusal is about that call. A run of refusals is about
what its calls share: their endpoint if it is the same, and else the credential.
"""

from collections.abc import Iterable, Iterator
from math import inf
from random import Random
from typing import NamedTuple

from proxy.config.models import Policy
from proxy.limits.counts import Counts
from proxy.limits.detector import Refusal, spans_endpoints
from proxy.limits.keys import family_of
from proxy.limits.limiter import Limiter
from proxy.limits.pause import Pause, Probes
from proxy.limits.permit import Numbers, Permit
from proxy.limits.scope import Endpoint, Hinted, Scope
from proxy.policy import backoff
from proxy.policy.credentials import digest
from proxy.policy.verdict import Verdict
from proxy.recent import Recent

# What a pause is about, in the words that instances share. An endpoint's subject is its hash.
WHOLE, REFUSED_ENDPOINTS, _CALL = None, "*", "call "
Subject = str | None

_MOST_ENDPOINTS, _MOST_CALLS, _MOST_FAMILIES = 500, 1000, 8
_REFUSALS_THAT_TELL = 2  # a call that is refused more often than this says more of itself than of a limit
_ROUNDING = 1.0
_HEALTHY_AFTER = 3  # successes
_REFUSAL_COUNTS_FOR = 150.0


class PauseChange(NamedTuple):
    subject: Subject
    seconds: float  # 0 lifts it

    @property
    def holds_others(self) -> bool:
        return self.seconds > 0 and not (self.subject or "").startswith(_CALL)


class LearnedLimits:
    def __init__(self, under_way: Iterable[Permit]) -> None:
        self.credential = Scope()
        self.endpoints: Recent[str, Endpoint] = Recent(_MOST_ENDPOINTS)
        self.calls: Recent[str, Pause] = Recent(_MOST_CALLS)
        self.counts = Counts()
        self._probes = Probes()
        self._pause_is_whole = False  # it needs no evidence from an endpoint, since the file says that all share it
        self._refused_families: Recent[str, float] = Recent(_MOST_FAMILIES + 1)
        self._last_refused: tuple[float, str] = (-inf, "")  # when that call arrived, and its hash
        for permit in under_way:
            self.send(permit, before_learning=True)

    def endpoint(self, name: str) -> Endpoint:
        endpoint = self._endpoint(digest(name))
        if not endpoint.family:
            endpoint.name, endpoint.family = name, family_of(name)
        return endpoint

    def endpoint_of(self, permit: Permit) -> Endpoint:
        permit.endpoint = permit.endpoint or self.endpoint(permit.waiter.endpoint())
        return permit.endpoint

    def limiters(self, permit: Permit, now: float) -> list[Limiter]:
        """From the narrowest to the widest."""
        endpoint, wide = self.endpoint_of(permit), self.credential.pause
        pauses = [self.calls.get(permit.waiter.identity()) if self.calls else None, endpoint.pause]
        found: list[Limiter] = []
        if wide is not None and not self._pause_is_whole and not self._was_refused(endpoint, now):
            if now < wide.until:
                found.append(self._probes if self._probes.are_open_to(endpoint.family) else wide)
            elif not self._is_healthy(endpoint, now):
                found.append(wide.ramp)
        else:
            pauses.append(wide)
        for pause in pauses:
            if pause is not None and not pause.is_over(now):
                found += pause, pause.ramp
        if permit.keys.adaptive:
            allowance = self.counts.holding(endpoint)
            # Waiting for a reset that is too far off would only make the call late.
            if allowance is not None and (
                not (spent_for := allowance.spent_for(now)) or now + spent_for <= permit.waiter.send_window(now).closes
            ):
                found.append(allowance)
            if endpoint.pace is not None:
                found.append(endpoint.pace)
            if self.credential.pace is not None and not self._is_healthy(endpoint, now):
                found.append(self.credential.pace)
        return found

    def pause_for_routes(self, now: float) -> list[Limiter]:
        """What holds the routes that have a limit of their own."""
        pause = self.credential.pause
        return [pause, pause.ramp] if pause is not None and self._pause_is_whole and not pause.is_over(now) else []

    def affected_by(self, permit: Permit) -> Iterator[Limiter]:
        """The limiters that the reply to this call, or its end, may have opened."""
        endpoint = self.endpoint_of(permit)
        for pause in (endpoint.pause, self.credential.pause):
            if pause is not None:
                yield from (pause, pause.ramp)
        yield from (one for one in (endpoint.allowance, endpoint.pace, self.credential.pace) if one is not None)
        yield from (self._probes, *self.counts.latest, *permit.passed, *permit.probing)

    def pauses(self) -> list[Pause]:
        scopes = (self.credential, *self.endpoints.values())
        return [*self.calls.values(), *(scope.pause for scope in scopes if scope.pause is not None)]

    def send(self, permit: Permit, *, before_learning: bool = False) -> None:
        assert permit.granted_at is not None
        endpoint, waiter, at = self.endpoint_of(permit), permit.waiter, permit.granted_at
        evidence = not endpoint.hopeless and (
            not waiter.refusals
            or (waiter.refusals < _REFUSALS_THAT_TELL and (waiter.arrived, waiter.identity()) != self._last_refused)
        )
        at_endpoint, at_credential = endpoint.send(at, evidence=evidence), self.credential.send(at, evidence=evidence)
        if before_learning:  # some of the calls that were in flight beside it have ended uncounted
            ended = permit.others_in_flight - at_credential.in_flight
            at_endpoint = at_endpoint._replace(in_flight=at_endpoint.in_flight + ended)
            at_credential = at_credential._replace(in_flight=permit.others_in_flight)
        permit.numbers = Numbers(endpoint, at_endpoint, at_credential, evidence)
        endpoint.add_unanswered(not permit.answered)

    def end(self, permit: Permit) -> None:
        assert permit.numbers is not None
        permit.numbers.endpoint.in_flight -= 1
        self.credential.in_flight -= 1
        if not permit.answered:
            permit.numbers.endpoint.add_unanswered(-1)
            if self._probes in permit.passed:
                self._probes.end()

    def learn(self, permit: Permit, verdict: Verdict, policy: Policy, now: float, random: Random) -> list[PauseChange]:
        """Takes in the head of a reply. Returns what it changed in the pauses that other instances need to know."""
        assert permit.numbers is not None
        numbers, hints = permit.numbers, verdict.hints
        endpoint, was_probe = numbers.endpoint, self._probes in permit.passed
        endpoint.add_unanswered(-1)
        if permit.keys.adaptive:
            sent = self.credential.sent
            self.counts.learn(endpoint, hints, numbers.at_credential, sent, now, throttled=verdict.throttled)
        if was_probe:
            self._probes.end(endpoint.family if verdict.throttled else None)
        if not verdict.throttled:
            self._accept(numbers, now)
            return [] if verdict.fault else self._lift(permit, now, narrow=was_probe)
        if hints.should_retry is False:
            return []
        if verdict.scope == "call":
            return self._paused(_CALL + permit.waiter.identity(), hints.delay, now)
        endpoint.refused_at = self._refused_families.put(endpoint.family, now)
        self._last_refused = permit.waiter.arrived, permit.waiter.identity()
        if numbers.evidence:
            self._weigh(permit, numbers, verdict, now)
        if verdict.scope == "endpoint":
            guess = PauseChange(endpoint.key, backoff.ceiling(policy.retry.backoff, permit.waiter.refusals))
            if not hints.delay:
                self.apply(guess, now, asked=False)
            return self._paused(endpoint.key, hints.delay, now)
        if verdict.scope is not None:  # it is wider than one throttle, so the gate pauses it
            return []
        if hints.delay:
            return self._asked_for(permit, numbers, hints.delay, now)
        if not endpoint.hopeless:
            self._guess(permit, numbers, policy, now, random)
        return []

    def apply(self, change: PauseChange, now: float, *, asked: bool = True) -> Pause:
        subject, seconds = change
        # Hints come rounded up to the second, so one this short may be over already. It refuses no call.
        asked &= seconds > _ROUNDING or subject is WHOLE
        if subject is not None and subject.startswith(_CALL):
            key = subject.removeprefix(_CALL)
            pause = self.calls.put(key, self.calls.get(key) or Pause())
            pause.extend(now, seconds, asked=asked) if seconds else pause.lift(now)
            return pause
        scope = self.credential if subject is None or subject == REFUSED_ENDPOINTS else self._endpoint(subject)
        pause = scope.pause or Pause()
        if not seconds:
            pause.lift(now)
            return pause
        if isinstance(scope, Endpoint):
            scope.refused_at = now
        elif now >= pause.until:
            self._pause_is_whole = subject is WHOLE
            self._probes.restart()
        else:
            self._pause_is_whole |= subject is WHOLE
        return scope.hold(seconds, now, asked=asked)

    def give_up_on(self, endpoint: Endpoint, now: float) -> list[Pause]:
        """A call spent its attempts, so the guessed pauses that it prolonged are in doubt. Returns those."""
        guessed = [pause for pause in (endpoint.pause, self.credential.pause) if pause and pause.refusal is None]
        for pause in guessed:
            pause.lift(now)
        return guessed

    def _paused(self, subject: Subject, seconds: float | None, now: float) -> list[PauseChange]:
        if not seconds:
            return []
        self.apply(change := PauseChange(subject, seconds), now)
        return [change]

    def _endpoint(self, key: str) -> Endpoint:
        return self.endpoints.put(key, self.endpoints.get(key) or Endpoint(key, self.counts.unseen))

    def _was_refused(self, endpoint: Endpoint, now: float) -> bool:
        paused = endpoint.pause is not None and now < endpoint.pause.until
        return paused or now < endpoint.refused_at + _REFUSAL_COUNTS_FOR

    def _is_healthy(self, endpoint: Endpoint, now: float) -> bool:
        """Whether the refusals at other endpoints are unlikely to be about this one. Its own first one ends that."""
        if self._was_refused(endpoint, now):
            return False
        families = self._refused_families
        suspect = len(families) > _MOST_FAMILIES or now < families.get(endpoint.family, -inf) + _REFUSAL_COUNTS_FOR
        return not suspect or endpoint.accepted >= _HEALTHY_AFTER

    def _accept(self, numbers: Numbers, now: float) -> None:
        endpoint = numbers.endpoint
        endpoint.accepted += 1
        endpoint.hopeless = False
        endpoint.accept(numbers.at_endpoint, now, evidence=numbers.evidence)
        self.credential.accept(numbers.at_credential, now, evidence=numbers.evidence)

    def _lift(self, permit: Permit, now: float, *, narrow: bool) -> list[PauseChange]:
        """A probe was accepted. The endpoints that were refused keep their own pauses."""
        changes, endpoint, wide = [], self.endpoint_of(permit), self.credential.pause
        if wide is not None and now < wide.until and (wide in permit.probing or (narrow and not self._pause_is_whole)):
            changes.append(PauseChange(WHOLE if self._pause_is_whole else REFUSED_ENDPOINTS, 0))
        if endpoint.pause in permit.probing:
            changes.append(PauseChange(endpoint.key, 0))
        if self.calls and (pause := self.calls.get(permit.waiter.identity())) is not None:
            pause.succeed(permit.granted_at or now, now)
            if pause in permit.probing:
                changes.append(PauseChange(_CALL + permit.waiter.identity(), 0))
        for change in changes:
            self.apply(change, now)
        return changes

    def _weigh(self, permit: Permit, numbers: Numbers, verdict: Verdict, now: float) -> None:
        """Adds a refusal to the evidence, and lets it teach the pace of the scope that it is about."""
        endpoint, credential, remaining = numbers.endpoint, self.credential, verdict.hints.remaining
        for scope, call in ((endpoint, numbers.at_endpoint), (credential, numbers.at_credential)):
            scope.detector.add(Refusal(call.number, call.in_flight, endpoint.key))
        if not permit.keys.adaptive or (remaining and remaining.calls == 0 and not endpoint.counts_are_late):
            return
        hinted = bool(verdict.hints.delay)
        wide_proof = credential.detector.proof_of_a_limit(hinted=hinted)
        if permit.keys.has_rate or spans_endpoints(wide_proof):
            endpoint.pace = None
            credential.learn_pace(numbers.at_credential, wide_proof, now)
            return
        endpoint.learn_pace(numbers.at_endpoint, endpoint.detector.proof_of_a_limit(hinted=hinted), now)
        if credential.pace is not None:
            if endpoint.pace is None or endpoint.pace.level is None:
                credential.learn_pace(numbers.at_credential, [], now)
            else:
                credential.pace.excuse(numbers.at_credential)

    def _asked_for(self, permit: Permit, numbers: Numbers, seconds: float, now: float) -> list[PauseChange]:
        """The pauses after a refusal with a hint."""
        endpoint, identity = numbers.endpoint, permit.waiter.identity()
        at_endpoint = endpoint.add_hinted(Hinted(numbers.at_endpoint, identity, endpoint.key, now + seconds))
        before = self.credential.add_hinted(Hinted(numbers.at_credential, identity, endpoint.key, now + seconds))
        own = PauseChange(_CALL + identity, seconds)
        if permit.keys.has_rate:
            changes = [PauseChange(WHOLE, seconds)]
        elif before is not None and before.endpoint != endpoint.key and (left := before.until - now) > 0:
            # Each of the two may have a limit of its own, so the shorter wait is all that they are sure to share.
            changes = [own, PauseChange(before.endpoint, left), PauseChange(endpoint.key, seconds)]
            changes.append(PauseChange(REFUSED_ENDPOINTS, min(seconds, left)))
        elif at_endpoint is not None or self._probes in permit.passed:
            changes = [own, PauseChange(endpoint.key, seconds)]
        else:
            changes = [own]
        for change in changes:
            self.apply(change, now)
        return changes

    def _guess(self, permit: Permit, numbers: Numbers, policy: Policy, now: float, random: Random) -> None:
        """The pause after a refusal with no hint. It is brief and a guess, so other instances make their own."""
        endpoint, credential, settings = numbers.endpoint, self.credential, policy.retry.backoff
        run, whole = credential.detector.run(), permit.keys.has_rate
        begin = numbers.evidence and credential.detector.run_is_no_chance() and (whole or spans_endpoints(run))
        goes_on = credential.pause is not None and credential.pause.streak > 0
        if whole or begin or goes_on:
            subject: Subject = WHOLE if whole else REFUSED_ENDPOINTS
            seconds = credential.guess_pause(numbers.at_credential, settings, random, begin=begin)
        else:
            subject, begin = endpoint.key, numbers.evidence and endpoint.detector.run_is_no_chance()
            seconds = endpoint.guess_pause(numbers.at_endpoint, settings, random, begin=begin)
        if seconds:
            self.apply(PauseChange(subject, min(seconds, policy.timeouts.wait)), now, asked=False)
