"""The layer that every write passes: is it a duplicate, does it go now or as a job, and was it saved?"""

import asyncio
from collections.abc import Awaitable
from functools import partial
from math import inf

import structlog

from proxy.config.multipart import is_multipart
from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.deliveries import Deliveries, as_failure
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.ids import new_uuid
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.steps import AttemptSteps
from proxy.pipeline.waits import linger, read_body
from proxy.policy.idempotency import idempotency_of
from proxy.recent import Recent
from proxy.store.database import StoreError
from proxy.writes.books import Books
from proxy.writes.duplicates import Action, Decision
from proxy.writes.earlier import EarlierWrites, duplicate_of, wait_for_lookup
from proxy.writes.entry import Standing
from proxy.writes.guard import Guard, queue_of
from proxy.writes.identify import Identified
from proxy.writes.identity import is_namesake
from proxy.writes.jobs.answers import answer_polls
from proxy.writes.jobs.intake import Intake
from proxy.writes.operations import Operations
from proxy.writes.proof import Proof
from proxy.writes.reference_use import ReferenceUse
from proxy.writes.states import State
from proxy.writes.under_way import TURNS_TO_SEE_A_DEPARTURE
from proxy.writes.write import Write

log = structlog.get_logger()

_BACKLOG_SHOWS_IN = 0.03  # after a stall: which of the clients that piled up have left
_BODY_FOLLOWS_WITHIN = 0.25
_MOST_PROOFS = 10  # for one call, should `lookup.after` be tiny and the API lose every write
_MOST_ROUTES = 100
_NO_KEY = "The journal's key is missing, so the proxy cannot tell whether this write is a duplicate. It was not sent."


class Writes:
    def __init__(self, books: Books, intake: Intake, operations: Operations, deliveries: Deliveries) -> None:
        self.references: Recent[tuple[str, str], ReferenceUse] = Recent(_MOST_ROUTES)  # by host and route
        self._books = books
        self._intake = intake
        self._operations = operations
        self._deliveries = deliveries
        self._earlier = EarlierWrites(books.journal, books.under_way, books.lookups)

    def around(self, route: ResolvedRoute, send: Handler) -> Handler:
        host = route.destination.host
        policy = route.policy
        if policy.follow is not None:
            send = partial(self._operations.follow, send)
        has_jobs = self._intake.may_have_jobs(route.destination)
        records_all = bool(policy.reference or policy.once or policy.idempotency.dedupe or policy.follow or has_jobs)
        records_replacements = host.keeps_records
        queue = queue_of(route.destination)

        def handle(delivery: Delivery) -> Awaitable[Outcome]:
            idempotency = delivery.idempotency
            if not idempotency.write:
                return send(delivery)
            may_overtake = (records_replacements and idempotency.replaces) or self._intake.has_any_job(queue)
            return self._write(delivery, send, records_all or may_overtake, has_jobs)

        return partial(answer_polls, self._books.journal, handle) if has_jobs else handle

    def add_steps(self, route: ResolvedRoute, steps: AttemptSteps) -> None:
        if any(rule.policy.follow for rule in route.destination.host.rules):
            steps.after.append(self._operations.note_attempt)

    async def _write(self, delivery: Delivery, send: Handler, is_recorded: bool, has_jobs: bool) -> Outcome:
        under_way = self._books.under_way
        call = delivery.call
        reloads = self._deliveries.reloads
        write = delivery.bookkeeper = Write(delivery, self._books)
        try:
            if under_way.siblings is not None:
                await under_way.siblings.catch_up()
                call.time.count_as_held(call.time.heard_at)
            if under_way.delayed:  # the client of one of them may have left just before it sent this
                for _ in range(TURNS_TO_SEE_A_DEPARTURE):
                    await asyncio.sleep(0)
            is_suspect = call.time.met_a_stall() or (under_way.watched and under_way.is_watched(call.facts))
            is_suspect = is_suspect or call.record.host in self._books.journal.overview.guarded_hosts
            if is_recorded or is_suspect:
                outcome = await self._guarded(
                    write, send, looks_back=bool(has_jobs or is_suspect or delivery.policy.follow)
                )
            else:
                if delivery.policy.idempotency.generate:
                    _give_key(delivery, new_uuid())
                outcome = await send(delivery)
        except Exception as error:
            outcome = as_failure(delivery, error)
        if self._deliveries.reloads != reloads and write.was_sent:  # its host may have got a cache meanwhile
            self._deliveries.announce_effect(call.facts)
        if write.has_more_to_settle(outcome):
            await write.settle(outcome)
        return outcome

    async def _guarded(self, write: Write, send: Handler, *, looks_back: bool) -> Outcome:
        guard = await self._guard_of(write, looks_back=looks_back)
        may_store = self._intake.can_store(write)
        # The step that stores it asks the same question, but starts no lookup.
        if may_store and self._intake.is_due(write) and guard.identified.search is None:
            decision = Decision(Action.QUEUE)
        else:
            decision = await self._decide(write, guard)
        while decision.action in (Action.SEND, Action.RESEND, Action.QUEUE):
            self._prepare(write, guard, decision)
            outcome: Outcome | None
            try:
                if may_store and decision.action is not Action.RESEND:
                    first_try = None if decision.action is Action.QUEUE else partial(self._send, write, send)
                    outcome = await self._intake.send_or_store(write, first_try)
                elif decision.action is Action.QUEUE:
                    return Failure(
                        "outbox_failed", detail="it cannot be stored, and would overtake jobs", retry_after=5
                    )
                else:
                    outcome = await self._send(write, send)
            except StoreError:  # it is surely not stored, so it goes as if there were no outbox
                outcome = None
                may_store = False
            if outcome is not None and not write.was_preempted:
                self._earlier.look_up_jobs_ahead(guard)
                return outcome
            if write.was_preempted and write.call.time.gave_up:
                return Failure("cancelled")
            guard.stops_copies |= write.was_preempted  # the claim has found what it has to ask about
            write.was_preempted = False
            decision = await self._decide(write, guard)
        outcome = await self._earlier.answer(write, decision)
        if isinstance(outcome, Reply) and decision.earlier is not None and decision.earlier.job is None:
            outcome = await self._operations.follow_again(write, decision.earlier, outcome)
            if isinstance(outcome, Failure) and guard.once and decision.earlier.proof is Proof.SAVED:
                return duplicate_of(decision.earlier)  # only its long result is gone
        return outcome

    async def _guard_of(self, write: Write, *, looks_back: bool) -> Guard:
        delivery = write.delivery
        books = self._books
        policy = delivery.policy
        if write.call.time.met_a_stall():
            await linger(delivery, _BACKLOG_SHOWS_IN)
            if not write.call.link.ended:  # the abandoned copies go first
                await linger(delivery, _BACKLOG_SHOWS_IN)
        needs_a_form = is_multipart(delivery.request.headers) and any(one.kind == "form" for one in policy.reference)
        is_compared = policy.once or policy.idempotency.dedupe or policy.lookup or policy.outbox or policy.follow
        if is_compared or needs_a_form:
            await read_body(delivery, most=max(policy.retry.max_body, LARGEST_BODY))
            identified = await books.identifier.with_whole_form(delivery)
        else:
            if any(selector.needs_body for selector in policy.reference):
                await read_body(delivery, most=LARGEST_BODY)
            if looks_back and not (delivery.upload and delivery.upload.awaits_continue and delivery.request.length < 0):
                await read_body(delivery, most=policy.retry.max_body, patience=_BODY_FOLLOWS_WITHIN)
            identified = books.identifier.of(delivery)
        if policy.once and identified.reference is None:
            upload = delivery.upload
            if upload is not None and not upload.is_whole and max(upload.size, delivery.request.length) <= LARGEST_BODY:
                raise Failure("journal_failed", detail="there is no room to read its reference", retry_after=1)
        if policy.reference or policy.once:
            self._count_reference(write, was_found=identified.reference is not None)
        near_copies = self._resent_by(delivery, identified) - {identified.identity.copy}
        if near_copies:
            identity = identified.identity._replace(aliases=identified.identity.aliases | near_copies)
            identified = identified._replace(identity=identity)
        write.record_as(guard := Guard(delivery, identified, books.journal, books.clock, looks_back=looks_back))
        guard.near_copies = near_copies
        return guard

    def _resent_by(self, delivery: Delivery, identified: Identified) -> set[str]:
        books = self._books
        if not books.under_way.is_watched(delivery.call.facts):
            return set()
        resemblance = books.identifier.resemblance_of(delivery, identified.sent)
        return set() if resemblance is None else books.under_way.resent_by(resemblance)

    async def _decide(self, write: Write, guard: Guard) -> Decision:
        if not guard.stops_copies:
            return Decision(Action.SEND)
        if guard.dedupe and not guard.once and self._books.journal.lacks_key:
            raise Failure("journal_failed", _NO_KEY, retry_after=5)
        is_strict = bool(guard.once or guard.dedupe)
        queue = queue_of(write.call.facts.route.destination)
        try:
            decision = await self._earlier.decide(
                write, guard, inf if is_strict else self._intake.store_deadline(write)
            )
        except StoreError as error:
            if is_strict:
                raise Failure("journal_failed", detail=str(error), retry_after=1) from None
            if self._intake.may_undo_a_job(write, queue):
                raise Failure("outbox_failed", detail=str(error), retry_after=5) from None
            return Decision(Action.SEND)
        # Without the key, neither its copies nor its account's jobs can be recognised.
        is_blind = self._books.journal.lacks_key and decision.action is Action.SEND
        if is_blind and self._intake.may_undo_a_job(write, queue):
            raise Failure("outbox_failed", detail="the key is not at hand", retry_after=5)
        return decision

    def _prepare(self, write: Write, guard: Guard, decision: Decision) -> None:
        delivery = write.delivery
        settings = write.delivery.policy.idempotency
        original = guard.original = decision.earlier if decision.action is Action.RESEND else None
        delivery.doubt_until = None
        if original is not None:
            life_left = (original.key_since or -inf) + settings.lifetime - self._books.clock.epoch()
            delivery.doubt_until = write.call.time.now() + life_left
        write.resume_from(original)
        if key := (original and original.idempotency_key) or (settings.generate and new_uuid()):
            _give_key(delivery, key)
        missing = (one for one in guard.known or () if one.state is State.MISSING)
        guard.replaces_missing |= any(is_namesake(write.identity, one.identity) for one in missing)

    async def _send(self, write: Write, send: Handler) -> Outcome:
        """Its attempts, and the lookup of their doubt. If that was cut short, it goes on where it stopped."""
        delivery = write.delivery
        search = write.identified.search
        for _ in range(_MOST_PROOFS):
            if write.lookup is None:
                outcome = await send(delivery)
                is_ours_to_settle = (
                    write.is_in_doubt and write.was_sent and not (delivery.withdrawn or write.is_overtaken)
                )
                if search is None or not is_ours_to_settle:
                    return outcome
                self._deliveries.release_attempt(delivery)
                await write.record_doubt(outcome)
                assert write.entry is not None
                write.lookup = self._books.lookups.start(write.entry, search)
            await wait_for_lookup(delivery, lookup := write.lookup)
            if lookup.reply is not None:
                write.answer_of = lookup.entry
                write.call.record.failure = None
                return lookup.reply.copy()
            now = write.call.time.now()
            is_missing = lookup.entry.state is State.MISSING and lookup.entry.standing is Standing.LATEST
            can_resend = delivery.can_resend() and not delivery.signature().has_nonce
            if not (is_missing and can_resend and now <= delivery.send_window(now).closes):
                break
            write.begin_anew()
        return write.as_unknown()

    def _count_reference(self, write: Write, *, was_found: bool) -> None:
        route = write.call.facts.route
        series = route.series
        if (use := self.references.get(labels := (series.host, series.route))) is None:
            use = self.references.put(labels, ReferenceUse(bool(series.route) and "reference" in route.rule.layers[-1]))
        was_missing = use.missing
        use.add(was_found=was_found, is_under_once=bool(route.policy.once))
        if use.missing and not was_missing:
            log.warning(
                "reference_missing",
                host=series.host,
                route=series.route or None,
                correlation_id=write.call.facts.correlation_id,
                advice="Without one, only identical resends of a write in doubt can be stopped. Check `reference`.",
            )


def _give_key(delivery: Delivery, key: str) -> None:
    """Unless the client sent one."""
    header = delivery.policy.idempotency.header
    if header and not delivery.call.facts.request.headers.get(header):
        delivery.edit().set(header, key)
        delivery.idempotency = idempotency_of(delivery.policy, delivery.request)
