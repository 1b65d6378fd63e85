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
from proxy.limits.hopeless import FEW_ATTEMPTS, HopelessItems
from proxy.limits.limiter import Limiter
from proxy.limits.pause import Pause
from proxy.limits.permit import Numbers, Permit
from proxy.limits.scope import Endpoint, Hinted, Scope
from proxy.limits.trial import Trial
from proxy.policy import backoff
from proxy.policy.credentials import digest
from proxy.policy.limit_headers import LimitHeaders
from proxy.policy.verdict import Verdict
from proxy.recent import Recent

# What a pause holds, as instances tell each other. Any subject but these is the hash of an endpoint.
Subject = str | None
WHOLE = None  # all of a credential's calls, by a rule
PROBABLY_WHOLE = "*"  # the same, by a guess
_CALL = "call "  # before the hash of one call

_MOST_ENDPOINTS = 500
_MOST_CALLS = 1000
_REFUSALS_THAT_TELL = 2  # further refusals of one call are probably about that call, and no evidence of a limit
_ROUNDING = 1.0  # APIs round the wait that they ask for up to the second
_FEW_ENDPOINTS = 3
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
        self._hopeless = HopelessItems()
        self._is_for_all = False  # a pause holds every endpoint: by a rule, or since the file gives them one rate
        self._counts_by_resource = False
        self._refused_endpoints: Recent[str, float] = Recent(_FEW_ENDPOINTS + 1)  # with the time of each refusal
        self._last_refused: tuple[float, str] = (-inf, "")  # when that call arrived, and its hash
        self._refusal_took = 0.0
        self._longest_pause: Pause | None = None  # of those that the API asked for
        for permit in under_way:
            self.send(permit, before_learning=True)

    def endpoint_of(self, permit: Permit) -> Endpoint:
        resource = permit.waiter.first_id() if self._counts_by_resource else ""
        if permit.endpoint is None or permit.endpoint.resource != resource:
            name = permit.waiter.endpoint()
            permit.endpoint = self._endpoint(digest(name + resource))
            permit.endpoint.name = name
            permit.endpoint.resource = resource
        return permit.endpoint

    def limiters(self, permit: Permit, now: float) -> list[Limiter]:
        """From the narrowest to the widest."""
        endpoint = self.endpoint_of(permit)
        wide = self.credential.pause
        # Two failing endpoints look like a limit on the credential. That guess must not hold a third that works.
        is_healthy = self._is_healthy(endpoint, now)
        is_spared = is_healthy and endpoint.has_succeeded and not self._is_for_all
        if wide is not None and is_spared and not wide.refusal_holds(now):
            wide = None
        found: list[Limiter] = []
        for pause in (self.calls.get(permit.waiter.identity()) if self.calls else None, endpoint.pause, wide):
            if pause is not None and not pause.is_over(now):
                found += pause, pause.ramp
        if (longest := self._longest_pause) is not None and permit.waiter.has_a_stand_in:
            # A stale reply can answer it, so it heeds even other calls' pauses: the API may punish an early call.
            found += [longest] if longest.refusal_holds(now) and longest not in found else []
        if permit.keys.adaptive:
            # Waiting for a reset that is too far off would only make the call late.
            if (count := endpoint.count) is not None and (
                not (spent_for := count.spent_for(now))
                or now + spent_for <= permit.waiter.send_window(now).likely_closes
            ):
                found.append(count)
            if endpoint.pace is not None:
                found.append(endpoint.pace)
            if self.credential.pace is not None and not is_healthy:
                found.append(self.credential.pace)
        return found

    def pause_for_routes(self, now: float) -> list[Limiter]:
        """What holds the routes that have a limit of their own."""
        pause = self.credential.pause
        is_for_them = pause is not None and (pause.refusal is not None or self._is_for_all)
        return [pause, pause.ramp] if pause is not None and is_for_them and not pause.is_over(now) else []

    def was_refused(self, permit: Permit, now: float) -> bool:
        """Whether the API has lately refused a call at its endpoint."""
        return self._was_refused(self.endpoint_of(permit), now)

    def is_hopeless(self, permit: Permit, now: float) -> bool:
        """Whether its refusals are likely to be about itself, and to go on."""
        paces = (self.credential.pace, self.endpoint_of(permit).pace)
        is_paced = any(pace and pace.allowed(now) < inf for pace in paces)
        return permit.waiter.refusals >= FEW_ATTEMPTS and self._hopeless.exist(now) and not is_paced

    def limit_headers(self, permit: Permit) -> LimitHeaders | None:
        return self.endpoint_of(permit).limit_headers or self.credential.limit_headers

    def affected_by(self, permit: Permit) -> Iterator[Limiter]:
        """The limiters that the reply to this call, or its end, may have opened."""
        endpoint = permit.numbers.endpoint if permit.numbers else self.endpoint_of(permit)
        for pause in (endpoint.pause, self.credential.pause, *permit.probing):
            if pause is not None:
                yield from (pause, pause.ramp)
        yield from (one for one in (endpoint.count, endpoint.pace, self.credential.pace) if one is not None)
        yield from (*self.counts.latest, *permit.passed)

    def pauses(self) -> list[Pause]:
        scopes = (self.credential, *self.endpoints.values())
        return [*self.calls.values(), *(scope.pause for scope in scopes if scope.pause is not None)]

    def asked_pauses(self, now: float) -> Iterator[PauseChange]:
        """Those that the API asked for, and that still hold."""
        whole = self.credential.pause
        by_subject: dict[Subject, Pause | None] = {WHOLE if whole and whole.trial is None else PROBABLY_WHOLE: whole}
        by_subject |= {key: endpoint.pause for key, endpoint in self.endpoints.items()}
        by_subject |= {_CALL + key: pause for key, pause in self.calls.items()}
        for subject, pause in by_subject.items():
            if pause is not None and pause.refusal_holds(now):
                yield PauseChange(subject, pause.until - now)

    def send(self, permit: Permit, *, before_learning: bool = False) -> None:
        assert permit.granted_at is not None
        endpoint = self.endpoint_of(permit)
        waiter = permit.waiter
        at = permit.granted_at
        # The retries of items that are always refused would look like a limit, and slow all other calls.
        evidence = not waiter.refusals or (
            waiter.refusals < _REFUSALS_THAT_TELL and (waiter.arrived, waiter.identity()) != self._last_refused
        )
        at_endpoint = endpoint.send(at, evidence=evidence)
        at_credential = self.credential.send(at, evidence=evidence)
        if before_learning:  # it left before anything was counted, so the calls that have ended since are added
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

    def learn(self, permit: Permit, verdict: Verdict, policy: Policy, now: float, random: Random) -> list[PauseChange]:
        """Takes in the head of a reply. Returns what it changed in the pauses that other instances need to know."""
        assert permit.numbers is not None and permit.granted_at is not None
        numbers = permit.numbers
        hints = verdict.hints
        numbers.endpoint.add_unanswered(-1)
        self._counts_by_resource |= hints.is_by_resource
        endpoint = self.endpoint_of(permit) if hints.is_by_resource else numbers.endpoint
        if hints.fields:
            endpoint.limit_headers = self.credential.limit_headers = LimitHeaders(hints.fields, now, hints.date)
        if permit.keys.adaptive:
            sent = self.credential.sent
            self.counts.learn(endpoint, hints, numbers.at_credential, sent, now, throttled=verdict.throttled)
        if not verdict.throttled:
            changes = [] if verdict.fault else self._lift(permit, numbers, now)
            self._accept(numbers, now)
            self._hopeless.accept(permit.waiter.refusals, permit.granted_at, now)
            return changes
        if hints.should_retry is False:
            return []
        self._refusal_took = now - permit.granted_at
        self._is_for_all = permit.keys.has_rate or verdict.scope in ("credential", "host")
        if verdict.scope == "call":
            return self._paused(_CALL + permit.waiter.identity(), hints.delay, now)
        endpoint.refused_at = self._refused_endpoints.put(endpoint.key, now)
        self._last_refused = permit.waiter.arrived, permit.waiter.identity()
        if numbers.evidence:
            self._add_evidence(permit, numbers, verdict, now)
        self._hopeless.refuse(permit.waiter.refusals + 1, len(self.credential.detector.run()), now)
        if verdict.scope == "endpoint":
            guess = PauseChange(endpoint.key, backoff.ceiling(policy.retry.backoff, permit.waiter.refusals))
            if not hints.delay:
                self.apply(guess, now, asked=False, is_by_a_rule=True)
            return self._paused(endpoint.key, hints.delay, now)
        if verdict.scope is not None:  # it is wider than one throttle, so the gate pauses it
            return []
        if hints.delay:
            return self._asked_for(permit, numbers, hints.delay, now)
        self._guess(permit, numbers, policy, now, random)
        return []

    def apply(self, change: PauseChange, now: float, *, asked: bool = True, is_by_a_rule: bool = False) -> Pause:
        subject, seconds = change
        # A wait this short may be over already, so it refuses no call.
        asked &= seconds > _ROUNDING or subject is WHOLE
        is_by_a_rule |= subject is WHOLE
        self._is_for_all |= subject is WHOLE
        if subject is not None and subject.startswith(_CALL):
            key = subject.removeprefix(_CALL)
            pause = self.calls.put(key, self.calls.get(key) or Pause())
            pause.extend(now, seconds, asked=asked) if seconds else pause.lift(now)
        else:
            scope = self.credential if subject is None or subject == PROBABLY_WHOLE else self._endpoint(subject)
            if not seconds:
                (pause := scope.pause or Pause()).lift(now)
                return pause
            if isinstance(scope, Endpoint):
                scope.refused_at = now
            is_a_guess = seconds > _ROUNDING and not is_by_a_rule
            pause = scope.hold(seconds, now, asked=asked, trial=Trial(self._refusal_took) if is_a_guess else None)
        if (limit_headers := self.credential.limit_headers) is not None and limit_headers.at == now:
            pause.limit_headers = limit_headers
        if pause.refusal_holds(now) and (self._longest_pause is None or self._longest_pause.until < pause.until):
            self._longest_pause = pause
        return pause

    def _paused(self, subject: Subject, seconds: float | None, now: float) -> list[PauseChange]:
        if not seconds:
            return []
        self.apply(change := PauseChange(subject, seconds), now, is_by_a_rule=True)
        return [change]

    def _endpoint(self, key: str) -> Endpoint:
        return self.endpoints.put(key, self.endpoints.get(key) or Endpoint(key))

    def _was_refused(self, endpoint: Endpoint, now: float) -> bool:
        paused = endpoint.pause is not None and now < endpoint.pause.until
        return paused or now < endpoint.refused_at + _REFUSAL_COUNTS_FOR

    def _is_healthy(self, endpoint: Endpoint, now: float) -> bool:
        """Whether the refusals at other endpoints are unlikely to be about this one. Its own first one ends that."""
        if self._was_refused(endpoint, now):
            return False
        # Where IDs are words, as in /users/ann, each call has an endpoint of its own that was never refused.
        refusals = self._refused_endpoints.values()
        are_many_refused = len(refusals) > _FEW_ENDPOINTS and now < min(refusals) + _REFUSAL_COUNTS_FOR
        return not are_many_refused

    def _accept(self, numbers: Numbers, now: float) -> None:
        endpoint = numbers.endpoint
        endpoint.has_succeeded = True
        endpoint.accept(numbers.at_endpoint, now, evidence=numbers.evidence)
        self.credential.accept(numbers.at_credential, now, evidence=numbers.evidence)

    def _lift(self, permit: Permit, numbers: Numbers, now: float) -> list[PauseChange]:
        """A call was accepted that a pause might have held. The calls and endpoints that were refused keep theirs."""
        changes = []
        endpoint = numbers.endpoint
        whole = WHOLE if self.credential.pause and self.credential.pause.trial is None else PROBABLY_WHOLE
        for scope, subject in ((self.credential, whole), (endpoint, endpoint.key)):
            if scope.pause is not None and scope.pause.is_disproved_by(permit.probing, numbers.at_endpoint.at, now):
                changes.append(PauseChange(subject, 0))
                scope.pace = None  # it came from the same refusals, and one throttled tenant would slow all others
        if self.calls and (pause := self.calls.get(permit.waiter.identity())) is not None:
            pause.succeed(permit.granted_at or now, now)
            if pause in permit.probing:
                changes.append(PauseChange(_CALL + permit.waiter.identity(), 0))
        for change in changes:
            self.apply(change, now)
        return changes

    def _add_evidence(self, permit: Permit, numbers: Numbers, verdict: Verdict, now: float) -> None:
        """Adds a refusal to the evidence, and lets it teach the pace of the scope that it is about."""
        endpoint = numbers.endpoint
        credential = self.credential
        remaining = verdict.hints.remaining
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
        if credential.pace is not None and (endpoint.pace is None or endpoint.pace.level is None):
            credential.learn_pace(numbers.at_credential, [], now)

    def _asked_for(self, permit: Permit, numbers: Numbers, seconds: float, now: float) -> list[PauseChange]:
        """The pauses after a refusal that names a wait."""
        endpoint = numbers.endpoint
        identity = permit.waiter.identity()
        at_endpoint = endpoint.add_hinted(Hinted(numbers.at_endpoint, identity, endpoint.key, now + seconds))
        before = self.credential.add_hinted(Hinted(numbers.at_credential, identity, endpoint.key, now + seconds))
        own = PauseChange(_CALL + identity, seconds)
        if permit.keys.has_rate:
            changes = [own, PauseChange(PROBABLY_WHOLE, seconds)]
        elif before is not None and before.endpoint != endpoint.key and (left := before.until - now) > 0:
            # Each of the two may have a limit of its own, so the shorter wait is all that they are sure to share.
            changes = [own, PauseChange(before.endpoint, left), PauseChange(endpoint.key, seconds)]
            changes.append(PauseChange(PROBABLY_WHOLE, min(seconds, left)))
        elif at_endpoint is not None:
            changes = [own, PauseChange(endpoint.key, seconds)]
        else:
            changes = [own]
        for change in changes:
            self.apply(change, now)
        return changes

    def _guess(self, permit: Permit, numbers: Numbers, policy: Policy, now: float, random: Random) -> None:
        """The pause after a refusal that names no wait. It is a brief guess, so other instances make their own."""
        endpoint = numbers.endpoint
        credential = self.credential
        settings = policy.retry.backoff
        run = credential.detector.run()
        whole = permit.keys.has_rate
        begin = numbers.evidence and credential.detector.run_is_no_chance() and (whole or spans_endpoints(run))
        if whole or begin:
            subject = PROBABLY_WHOLE
            seconds = credential.guess_pause(numbers.at_credential, settings, random, begin=begin)
        else:
            subject = endpoint.key
            begin = numbers.evidence and endpoint.detector.run_is_no_chance()
            seconds = endpoint.guess_pause(numbers.at_endpoint, settings, random, begin=begin)
        if seconds:
            self.apply(PauseChange(subject, min(seconds, policy.timeouts.wait)), now, asked=False)
