"""Turns a write into a job, if the API cannot take it while its client waits."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from hashlib import sha256
from math import inf
from typing import Any, TypeVar

import structlog

from proxy.config.models import Outbox
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.deliveries import Deliveries, caught
from proxy.pipeline.delivery import Outcome
from proxy.pipeline.routing import Destination
from proxy.policy.verdict import Effect
from proxy.store.database import Sql, StoreError
from proxy.writes.entry import Entry, Job
from proxy.writes.guard import policies_above, queue_of
from proxy.writes.jobs import answers, policies, steps
from proxy.writes.jobs.dispatcher import Dispatcher
from proxy.writes.jobs.tries import end_of_try, safe_until, with_reply
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.table import PUT_PART
from proxy.writes.payloads import request_name, request_parts
from proxy.writes.states import BLOCKING, Event, State
from proxy.writes.write import Write

log = structlog.get_logger()

_TO_ANSWER = 0.5  # before the client's timeout, for the sync and the way back
_LONGEST_SYNC = 10.0
_FULL_LOGGED_EVERY = 60.0
# Waiting would not mend these.
_NO_OUTAGE = ("forbidden", "loop", "internal_error", "bad_request", "journal_failed", "operation_failed")
_MAY_BE_A_JOB = (
    "The proxy's store did not say whether it took this write as a job. If it did, the job is delivered. "
    "Check `outrigger outbox` before repeating it."
)

Result = TypeVar("Result")
Send = Callable[[], Awaitable[Outcome]]


class Intake:
    def __init__(self, journal: Journal, dispatcher: Dispatcher, deliveries: Deliveries, *, is_shared: bool) -> None:
        """A store that `is_shared` may hold jobs that this process has not heard of."""
        self._journal = journal
        self._dispatcher = dispatcher
        self._deliveries = deliveries
        self._is_shared = is_shared
        self._storing: Counter[str] = Counter()  # the jobs whose commit is under way, by queue
        self._full_at = -inf

    def has_any_job(self, queue: str) -> bool:
        """Under any file, as far as was last known."""
        return queue in self._dispatcher.survey.queues

    def may_have_jobs(self, destination: Destination) -> bool:
        """Jobs may be left from before the file changed."""
        return destination.host.has_outbox or self._dispatcher.has_jobs(queue_of(destination))

    def may_undo_a_job(self, write: Write, queue: str) -> bool:
        """For a write that cannot ask the journal: whether it may repeat a job, or go past one."""
        if write.delivery.policy.outbox is None:
            return False
        is_named = write.is_named
        may_have_unseen_jobs = self._is_shared or self._dispatcher.may_have_unseen_jobs()
        if queue in self._storing or (may_have_unseen_jobs and (is_named or _may_be_for_a_record(write))):
            return True
        return self._dispatcher.has_jobs(queue, (*BLOCKING, State.DELIVERED) if is_named else BLOCKING)

    def can_store(self, write: Write) -> bool:
        """A write that is nobody's copy has not ended, or has its connection for a credential."""
        upload = write.delivery.upload
        policy = write.delivery.policy
        is_at_hand = upload is None or (upload.is_whole and upload.size <= policy.retry.max_body)
        is_plain = write.identity.copy is not None and not write.call.facts.request.upgrade
        return policy.outbox is not None and is_at_hand and is_plain and write.delivery.signature().life == inf

    def is_due(self, write: Write) -> bool:
        return write.call.time.now() >= _deadline(write)

    def store_deadline(self, write: Write) -> float:
        time = write.call.time
        left = time.heard_at + time.client_timeout(write.call.facts.route.policy.timeouts) - time.now()
        return time.now() + min(max(left - _TO_ANSWER / 2, _TO_ANSWER / 2), _LONGEST_SYNC)

    async def send_or_store(self, write: Write, first_try: Send | None) -> Outcome | None:
        """None if another write has come first. Raises StoreError if it has had no try, and is surely not stored."""
        if first_try is not None and not self.is_due(write):
            return await self._try_first(write, first_try)
        write.delivery.check_wanted()
        return await self._accept(write, None)

    async def _try_first(self, write: Write, send: Send) -> Outcome | None:
        """In a task of its own, so that an attempt can go on after its client has been answered."""
        delivery = write.delivery
        call = write.call
        delivery.policy = policies.of_first_try(call.facts.route)
        delivery.is_patient = True  # the API may be back while the client can still get its real answer
        delivery.sleep_on(self._deliveries.new_waker())
        trying = asyncio.ensure_future(caught(delivery, send()))
        try:
            await _wait(write, trying, _deadline(write))
            if not trying.done():
                delivery.withdrawn = True
                delivery.wake()
                if not delivery.is_on_the_wire:
                    await _wait(write, trying, inf)
            is_for_the_outbox = not trying.done() or _needs_the_outbox(write, trying.result())
            if is_for_the_outbox and not write.was_preempted:
                answer = await self._accept_if_possible(write, trying)
                if answer is not None:
                    return answer
            was_cut_short = delivery.withdrawn and not write.was_preempted
            delivery.withdrawn = delivery.is_patient = False
            await _wait(write, trying, inf)
        finally:
            if delivery.call is call:
                trying.cancel()
                self._deliveries.drop_waker(delivery.waker)
                delivery.sleep_on(call.link.waker)
                delivery.policy = call.facts.route.policy
        outcome = trying.result()
        was_cancelled = isinstance(outcome, Failure) and outcome.code == "cancelled" and not write.is_in_doubt
        return await send() if was_cut_short and (was_cancelled or write.lookup is not None) else outcome

    async def _accept_if_possible(self, write: Write, trying: "asyncio.Future[Outcome]") -> Outcome | None:
        is_on_the_wire = not trying.done()
        is_unsent = write.entry is None
        try:
            answer = await self._accept(write, trying)
        except StoreError:
            return None
        write.was_preempted = answer is None and is_unsent
        # An attempt that is under way may still bring the truth, whatever the store has done.
        return None if is_on_the_wire and isinstance(answer, Failure) else answer

    async def _accept(self, write: Write, trying: "asyncio.Future[Outcome] | None") -> Outcome | None:
        """Raises StoreError if it is surely not stored."""
        assert write.guard is not None and write.evidence is not None
        delivery = write.delivery
        journal = self._journal
        route = write.call.facts.route
        payload = await self._store_body(write)
        is_on_the_wire = trying is not None and not trying.done()
        if trying is not None and trying.done() and not _needs_the_outbox(write, trying.result()):
            raise StoreError("its attempt ended while its body was stored")
        entry = write.as_entry()
        settings = _settings(write)
        if not write.call.time.gave_up:  # one that closed at once never waits, so its next write is no resend
            entry = entry._replace(client_at=journal.process)
        job = Job(
            queue=queue_of(route.destination),
            label=route.series.host,
            keep=settings.keep,
            deadline=entry.time + settings.keep,
            attempts=write.call.record.attempts,
            safe_until=safe_until(delivery, entry.key_since),
        )
        end = None if trying is None or is_on_the_wire else end_of_try(entry, delivery, write.evidence, journal.clock)
        if end is not None and end.event is Event.ACCEPTED and write.evidence.latest is not None:
            end = with_reply(end, entry, write.evidence.latest[0], None, journal)
        has_looked = write.guard.known is not None
        step = steps.store(
            entry, job, payload, write.guard.as_new_write(), journal.room, has_looked=has_looked, end=end
        )
        self._storing[job.queue] += 1
        try:
            stored = await self._in_time(write, journal.run(step))
        except StoreError as error:
            if not error.in_doubt:
                raise
            self._dispatcher.expect_a_job(job.queue)
            if not is_on_the_wire:
                write.answer_of = entry
                write.abandon()
            return Failure("outcome_unknown", _MAY_BE_A_JOB, detail=str(error))
        finally:
            self._storing -= Counter([job.queue])  # which drops a count of zero
        self._dispatcher.refused_size = stored.size if isinstance(stored, steps.Full) else 0
        if isinstance(stored, steps.Full):
            self._report_full(write)
            raise StoreError("it is full")
        return stored and self._hand_over(write, stored, trying if is_on_the_wire else None)

    def _hand_over(self, write: Write, job: Entry, trying: "asyncio.Future[Outcome] | None") -> Reply:
        assert write.evidence is not None
        delivery = write.delivery
        facts = write.call.facts
        write.became(job)
        write.call.record.log_fields = {"job": job.short_id}
        if trying is None:
            self._dispatcher.take(job, facts.route.policy.retry.backoff, write.evidence.latest)
        else:
            delivery.call = self._deliveries.own_call(facts, delivery.waker, job=job.short_id, delivery=True)
            delivery.call.record.reference = job.reference
            delivery.policy = policies.of_job(facts.route)
            delivery.is_patient = False
            delivery.wake()
            self._dispatcher.take_over(job, delivery, write.evidence, write.identified.search, trying)
        return answers.accepted(job, _settings(write))

    async def _store_body(self, write: Write) -> steps.Payload:
        """All but its first part, which goes with the job. Raises StoreError unless they are what the client sent."""
        delivery = write.delivery
        journal = self._journal
        keys = self._journal.keys
        upload = delivery.upload
        header = delivery.policy.idempotency.header or ""
        if journal.lacks_key or keys.current is None:
            raise StoreError("the key is not at hand")
        key = None if write.call.facts.request.headers.get(header) else delivery.request.headers.get(header)
        parts = request_parts(write.call.facts, (header, key) if key else None, upload)
        body_hash = sha256((first := next(parts)).partition(b"\n")[2])
        size = len(sealed_first := keys.seal(first, request_name(write.id, 0)))
        try:
            for number, part in enumerate(parts, 1):
                body_hash.update(part)
                size += len(sealed := keys.seal(part, request_name(write.id, number)))
                if size > journal.room:
                    break
                putting = journal.change(_part_putter(write.id, number, sealed, journal.clock.epoch()))
                await self._in_time(write, asyncio.ensure_future(putting))
        except (StoreError, OSError) as error:
            raise StoreError(str(error)) from None  # without its first part there is no job, so nothing is in doubt
        if upload is not None and body_hash.hexdigest() != upload.sha256() and size <= journal.room:
            raise StoreError("its body is no longer at hand")
        return steps.Payload(sealed_first, size, keys.current)

    async def _in_time(self, write: Write, storing: "asyncio.Future[Result]") -> Result:
        await _wait(write, storing, self.store_deadline(write))
        if not storing.done():
            raise StoreError("it did not answer in time", in_doubt=not self._journal.withdraw(storing))
        return storing.result()

    def _report_full(self, write: Write) -> None:
        if (now := write.call.time.now()) > self._full_at + _FULL_LOGGED_EVERY:
            self._full_at = now
            log.error("outbox_full", advice="No write is accepted. Raise server.outbox_size, or drop jobs.")


def _may_be_for_a_record(write: Write) -> bool:
    return write.identity.replaces or any(one.reference for one in policies_above(write.call.facts))


def _part_putter(job_id: str, number: int, sealed: bytes, now: float) -> Callable[[Sql], None]:
    def put(connection: Sql) -> None:
        connection.execute("INSERT INTO uploads VALUES (?, ?) ON CONFLICT (id) DO NOTHING", (job_id, now))
        connection.execute(PUT_PART, (job_id, number, sealed))

    return put


async def _wait(write: Write, work: "asyncio.Future[Any]", deadline: float) -> None:
    """In the client's task. Whatever happens to the client is passed on to its delivery."""
    waker = write.call.link.waker
    now = write.call.time.now
    work.add_done_callback(waker.wake)
    while not work.done() and now() < deadline:
        await waker.wait(deadline)
        if write.call.link.ended:
            write.call.time.observe_client(now(), is_uploading=False)
        if write.delivery.waker is not waker:
            write.delivery.wake()
    work.remove_done_callback(waker.wake)


def _needs_the_outbox(write: Write, outcome: Outcome) -> bool:
    """For a first try that has ended. Any other outcome goes to its client."""
    assert write.evidence is not None
    delivery = write.delivery
    time = write.call.time
    latest = write.evidence.latest
    if write.answer_of is not None or (isinstance(outcome, Failure) and outcome.code in _NO_OUTAGE):
        return False
    if write.is_in_doubt and write.identified.search is not None:
        return write.lookup is None or write.lookup.entry.state is State.UNKNOWN
    end = end_of_try(write.as_entry(), delivery, write.evidence, write.clock)
    if end.event is Event.ACCEPTED:
        return True
    if time.gave_up and not write.is_in_doubt:
        return False  # its client knows that it failed, and may send it again in a form that is no copy
    was_interrupted = delivery.withdrawn or write.call.link.ended or time.stop_by < inf
    did_nothing = latest is None or latest[1].effect is Effect.NONE
    lacks_its_resend = latest is not None and latest[0] is not outcome and delivery.got_no_new_token(latest[1])
    return end.event is Event.WILL_RETRY and (was_interrupted or did_nothing or lacks_its_resend)


def _deadline(write: Write) -> float:
    time = write.call.time
    timeouts = write.call.facts.route.policy.timeouts
    return time.heard_at + min(_settings(write).after, time.client_timeout(timeouts) - _TO_ANSWER)


def _settings(write: Write) -> Outbox:
    return write.call.facts.route.policy.outbox or Outbox()
