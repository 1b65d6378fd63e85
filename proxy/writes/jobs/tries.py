"""One try of a job: it is marked on the disk, sent through the pipeline, and its outcome recorded."""

import asyncio
from collections.abc import Awaitable
from math import inf
from typing import Any

import structlog

from proxy.clock import Clock, iso_time
from proxy.failure import Failure
from proxy.message import Data, Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.polling import operation_begun_by
from proxy.pipeline.send import read_more
from proxy.policy import progress
from proxy.policy.verdict import Verdict
from proxy.store.database import StoreError
from proxy.writes.endings import event_of_try
from proxy.writes.entry import IS_FOLLOWED, Entry, shown_destination
from proxy.writes.jobs import steps
from proxy.writes.jobs.steps import TryEnd
from proxy.writes.journal.journal import Journal
from proxy.writes.lookups.search import Search
from proxy.writes.payloads import LONGEST_REPLY, pack_reply
from proxy.writes.proof import Evidence, Proof
from proxy.writes.states import Event

log = structlog.get_logger()

_NO_TRY = ("cancelled", "shutting_down", "paused", "rate_limited")  # before any attempt, these are not logged as calls


def safe_until(delivery: Delivery, key_since: float | None) -> float:
    """The date until which a resend cannot save it twice, should an attempt be in doubt."""
    key_expires = (-inf if key_since is None else key_since) + delivery.policy.idempotency.lifetime
    return progress.safe_until(progress.Progress.IN_DOUBT, delivery.idempotency, key_expires)


def end_of_try(job: Entry, delivery: Delivery, evidence: Evidence, clock: Clock) -> TryEnd:
    now = clock.epoch()
    judgement = evidence.judgement()
    is_from_the_future = job.key_since is not None and job.key_since > now + 1  # the date was set back
    is_repeatable = now < safe_until(delivery, None if is_from_the_future else job.key_since)
    event = event_of_try(evidence, is_repeatable=is_repeatable, streak=job.job.streak if job.job else 0)
    changes: dict[str, Any] = {"proof": judgement.proof, "key_since": job.key_since}
    if judgement.proof is Proof.NOT_SAVED:
        changes["key_since"] = None
    if evidence.latest is not None:
        outcome, verdict = evidence.latest
        changes["status"] = outcome.status if isinstance(outcome, Reply) else None
        changes["error"] = outcome.code if isinstance(outcome, Failure) else None
        changes["note"] = judgement.why or _wait_asked_for(verdict, now)
        if delivery.got_no_new_token(verdict) and (judgement.proof is Proof.NOT_SAVED or is_repeatable):
            event = Event.WILL_RETRY
        if event is Event.SAVED and isinstance(outcome, Reply) and operation_begun_by(delivery.call.facts, outcome):
            return TryEnd(Event.ACCEPTED, changes | {"proof": Proof.UNKNOWN, "note": IS_FOLLOWED})
    return TryEnd(event, changes)


def with_reply(end: TryEnd, job: Entry, outcome: Outcome | None, search: Search | None, journal: Journal) -> TryEnd:
    if not isinstance(outcome, Reply) or end.event is Event.WILL_RETRY:
        return end
    whole, head = (journal.sealed_reply(job, pack_reply(outcome, with_body=with_body)) for with_body in (True, False))
    control = search.as_control(outcome.status) if search and end.event is Event.SAVED else None
    return end._replace(replies=(whole, head) if whole and head else None, control=control)


def _wait_asked_for(verdict: Verdict, now: float) -> str | None:
    seconds = verdict.hints.delay or 0
    until = f" until {iso_time(now + seconds)}" if seconds >= 60 else ""
    if verdict.means == "spent":
        return f"The API's quota is spent{until}."
    return f"The API has asked for a pause{until}." if until else None


class Try:
    """The bookkeeper of a job's attempt: no byte leaves before the disk says `sending`."""

    def __init__(
        self,
        job: Entry,
        delivery: Delivery,
        evidence: Evidence,
        search: Search | None,
        journal: Journal,
        deliveries: Deliveries,
    ) -> None:
        self.job = job
        self.delivery = delivery
        self.evidence = evidence
        self.search = search
        self.is_noted = self.was_sent = False
        self._journal = journal
        self._deliveries = deliveries
        self._key_since = job.key_since

    def send(self) -> Awaitable[Outcome]:
        delivery = self.delivery
        clock = self._journal.clock
        delivery.bookkeeper = self
        if self.job.proof is Proof.UNKNOWN:
            age = inf if self._key_since is None else clock.epoch() - self._key_since
            delivery.doubt_until = clock.now() + delivery.policy.idempotency.lifetime - (age if age > -1 else inf)
        return self._deliveries.send_own(delivery)

    async def end_with(self, attempts: Awaitable[Outcome]) -> tuple[Outcome, TryEnd]:
        """However the attempts end, even by a fault of the proxy's own, it says what to record."""
        delivery = self.delivery
        try:
            outcome = await attempts
            if delivery.call.record.attempts or not (isinstance(outcome, Failure) and outcome.code in _NO_TRY):
                await self._deliveries.read_reply(delivery, outcome)
                if self.evidence.latest is not None and self.evidence.latest[0] is not outcome:
                    await self._read_latest_reply()
            return outcome, self._end_of(outcome)
        except Exception:
            log.exception("internal_error", correlation_id=self.job.correlation_id)
            return Failure("internal_error"), TryEnd(Event.DOUBTED, {"proof": Proof.UNKNOWN, "error": "internal_error"})
        finally:
            self._deliveries.end_own(delivery)

    def record(self, end: TryEnd) -> "asyncio.Future[Entry | None]":
        """It does not give up: an outcome that is lost leaves the job `unknown`."""
        return self._journal.insist(steps.end_try(self.job, end, self._journal.room))

    async def note(self) -> None:
        if self._journal.is_behind:  # it may have yet to record a write that overtook this job
            raise Failure("outbox_failed", detail="the journal has yet to catch up")
        if self.delivery.idempotency.keyed and self._key_since is None:
            self._key_since = self._journal.clock.epoch()
        try:
            if self.was_sent:
                self.is_noted = await self._journal.run(steps.may_send_again(self.job))
            else:
                self.is_noted = await self._mark_as_sending()
        except StoreError as error:
            raise Failure("outbox_failed", detail=str(error)) from None
        if not self.is_noted:
            raise Failure("cancelled", detail="the job has changed")

    def sending(self, now: float) -> None:
        self.was_sent = True

    def attempted(self, attempt: Attempt) -> None:
        assert attempt.outcome is not None
        self.evidence.add(attempt.outcome, attempt.verdict)
        if attempt.verdict.unauthorized:  # its resend has to ask the journal too
            self.is_noted = False

    def flowing(self, data: Data, reply: Reply) -> None:
        """Nobody waits for a job's reply. Nor do the next two apply."""

    def answered(self, was_taken: bool) -> None: ...

    def end(self) -> None: ...

    async def _mark_as_sending(self) -> bool:
        delivery = self.delivery
        changes = {"destination": shown_destination(delivery.call.facts.route.real_base), "key_since": self._key_since}
        step = steps.begin_sending(self.job, delivery.policy.once, changes, safe_until(delivery, self._key_since))
        return await self._journal.run(step) is not None

    async def _read_latest_reply(self) -> None:
        """After a doubt the outcome is `outcome_unknown`, and the API's own reply is still worth keeping."""
        if self.delivery.attempt is not None:
            await read_more(self.delivery, self.delivery.attempt, LONGEST_REPLY, 1)

    def _end_of(self, outcome: Outcome) -> TryEnd:
        job = self.job
        delivery = self.delivery
        journal = self._journal
        attempts = delivery.call.record.attempts
        bookkeeper = delivery.bookkeeper
        is_own_fault = isinstance(outcome, Failure) and outcome.detail == "internal_error"
        if is_own_fault and bookkeeper is not None and bookkeeper.was_sent:
            return TryEnd(Event.DOUBTED, {"proof": Proof.UNKNOWN, "error": "internal_error"}, attempts)
        if isinstance(outcome, Reply) and outcome.headers.get("Outrigger-Job") == job.id:
            advice = "It went to an Outrigger on the same store. Unset the proxy variables, or mend `upstream_proxy`."
            log.error("outbox_job_came_back", job=job.short_id, advice=advice)
            return TryEnd(Event.DOUBTED, {"proof": Proof.UNKNOWN}, attempts)
        end = end_of_try(job._replace(key_since=self._key_since), delivery, self.evidence, journal.clock)
        latest = self.evidence.latest and self.evidence.latest[0]
        return with_reply(end._replace(attempts=attempts), job, latest, self.search, journal)
