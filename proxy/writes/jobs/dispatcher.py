"""Watches the store, and keeps a queue going for each host that has jobs."""

import asyncio
from collections.abc import Awaitable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

import structlog

from proxy.addresses import base_url
from proxy.config.models import Backoff, RateLimit
from proxy.config.rules import Config, Host
from proxy.pipeline.delivery import Delivery, Outcome
from proxy.pipeline.routing import ResolvedRoute, Router
from proxy.recent import Recent
from proxy.store.database import Damaged, Sql, StoreError, run_all
from proxy.store.liveness import Alive
from proxy.writes.accounts import Accounts
from proxy.writes.entry import Account, Entry
from proxy.writes.jobs import policies, steps
from proxy.writes.jobs.inherited import Inherited
from proxy.writes.jobs.line import Line, last_position
from proxy.writes.jobs.opening import Held
from proxy.writes.jobs.polling import PolledJobs
from proxy.writes.jobs.queue import Courier, Queue
from proxy.writes.jobs.schedule import Latest
from proxy.writes.jobs.survey import OTHER_ACCOUNT, Survey, plan_chores, reconsider, resign, survey
from proxy.writes.jobs.tries import Try
from proxy.writes.journal.rows import Rows
from proxy.writes.lookups.lookups import GOES_ON_FOR, Chance
from proxy.writes.lookups.rounds import Rounds
from proxy.writes.lookups.search import Search
from proxy.writes.proof import Evidence
from proxy.writes.states import ACTIVE, UNDELIVERED, State

log = structlog.get_logger()

_IDLE_QUEUE_KEPT = 600.0
_DRAIN_POLL = 0.05
_MOST_LOOKUPS = 1000
_MOST_HOSTS = 10_000


class Dispatcher:
    def __init__(
        self, courier: Courier, rounds: Rounds, polled: PolledJobs, router: Router, accounts: Accounts
    ) -> None:
        self.survey = Survey()
        self.refused_size = 0  # of the latest job, if there was no room for it
        self._courier = courier
        self._journal = courier.journal
        self._clock = courier.journal.clock
        self._rounds = rounds
        self._polled = polled
        self._router = router
        self._accounts = accounts
        self._queues: dict[Line, Queue] = {}
        self._inherited: dict[Line, int] = {}  # the last position of each line, when this process took its lead
        self._states: dict[str, set[str]] = {}  # of the jobs of each queue
        self._hosts: Recent[str, Host] = Recent(_MOST_HOSTS)  # of each queue
        self._outbox_hosts: list[Host] = []
        self._config: Config | None = None  # that those two are from
        self._added_at: dict[str, float] = {}  # of the queues that got a job since the last survey began
        self._is_stopping = self._has_been_used = False
        self._has_surveyed = False
        self._is_resigning = False  # until that is stored
        self._earlier_scopes: set[str] = set()  # whose jobs have yet to pass to a successor's
        self._turn = asyncio.Lock()
        courier.lookups.on_job_settled = self._wake_for

    @property
    def is_in_use(self) -> bool:
        """Whether the file has an outbox, or the journal has had jobs."""
        if not self._has_been_used:
            self._has_been_used = self._journal.overview.has_jobs or bool(self._hosts_with_an_outbox())
        return self._has_been_used

    @property
    def is_sending(self) -> bool:
        return any(queue.under_way for queue in self._queues.values())

    def has_jobs(self, queue: str, states: Collection[State] = UNDELIVERED) -> bool:
        """As far as was last known."""
        return queue in self._added_at or not self._states.get(queue, set()).isdisjoint(states)

    def may_have_unseen_jobs(self) -> bool:
        """Those that another process has just stored, or an earlier run's if the store has failed since the start."""
        return self._journal.overview.has_peers or not self._has_surveyed

    def expect_a_job(self, queue: str) -> None:
        """Until the next survey shows whether it is there."""
        self._added_at[queue] = self._clock.now()

    def take(self, job: Entry, settings: Backoff, latest: Latest | None) -> None:
        """For a job that has just been stored. `latest` is how its first try ended."""
        self.expect_a_job(Line.of_job(job).queue)
        self._queue_of(job).take(job, settings, latest)
        self._wake_for(job)

    def take_over(
        self, job: Entry, delivery: Delivery, evidence: Evidence, search: Search | None, attempts: Awaitable[Outcome]
    ) -> None:
        """For a job that was stored while its attempt was under way."""
        queue = self._queue_of(job)
        queue.follow(Try(job, delivery, evidence, search, self._journal, self._courier.deliveries), attempts)
        self.take(job, delivery.policy.retry.backoff, None)

    async def tend(self) -> None:
        if not self.is_in_use:
            return
        async with self._turn:
            try:
                await self._tend()
            except StoreError as error:
                self._has_surveyed |= isinstance(error, Damaged)  # no job goes from it, so writes need not wait

    async def reload(self) -> None:
        self._polled.stop()
        for queue in self._queues.values():
            queue.start_afresh(self._is_outdated)
        if self.survey.leads:
            with suppress(StoreError):
                await self._reconsider(self.survey.leads)
        await self.tend()

    def stop(self) -> None:
        """Attempts that are under way go on."""
        self._is_stopping = True
        for queue in self._queues.values():
            queue.wake(may_send=False)

    def resign(self, scope: str | None) -> None:
        """Leaves the jobs to a successor, also those that it accepts from now on. Attempts on the wire go on."""
        self.stop()
        for queue in self._queues.values():
            queue.recall(lambda one: True)
        if scope is not None and scope != self._journal.scope:
            self._earlier_scopes.add(self._journal.scope)
            self._journal.scope = scope
        self._is_resigning = True
        self._courier.tasks.spawn(self.tend())

    async def drain(self, patience: float) -> None:
        """Until no job is left that can go without a person, or all have been failing for `patience` seconds."""
        left = settled = -1
        hopeful_at = self._clock.now()
        while self.is_in_use and self._clock.now() < hopeful_at + patience and not self._journal.lacks_key:
            await self.tend()
            before = left
            left = sum(one.jobs for one in self.survey.job_counts if one.state in UNDELIVERED)
            chance = self._chance()
            if chance is Chance.NONE:
                if left in (0, settled) or self._journal.failing:
                    return
                settled = left
                self._courier.lookups.hurry()  # what was delivered since may be their control
            if left != before or (chance is Chance.GOOD and not self._journal.failing):
                hopeful_at = self._clock.now()
            await asyncio.sleep(_DRAIN_POLL)

    async def close(self) -> None:
        self.stop()
        self.abandon()
        if self._has_been_used:
            with suppress(StoreError):
                self.survey = await self._survey()

    def abandon(self) -> None:
        self._courier.tasks.abandon()

    async def _tend(self) -> None:
        if self._is_resigning:
            await self._store_resignation()
        before = self.survey
        began = self._clock.now()
        found = await self._survey()
        while found.chores and not self._is_stopping:  # all of them before any job goes, for their order
            await self._journal.change(partial(run_all, queries=found.chores))
            await self._journal.tend()  # which renews its lease, should this hold up the start
            found = await self._survey()
        if new_leads := found.leads - before.leads:
            await self._take_lead(new_leads, found)
            found = await self._survey()
        self.survey = found
        self._has_surveyed = True
        self._added_at = {queue: at for queue, at in self._added_at.items() if at >= began}
        self._states = {}
        for one in found.job_counts:
            self._states.setdefault(one.queue, set()).add(one.state)
        self._report(found, before)
        self._tend_queues(found, has_commands=found.commands != before.commands)
        await self._expire(found)
        await self._start_lookups(found)
        await self._polled.tend(found.job_counts, self._may_send)

    async def _store_resignation(self) -> None:
        journal = self._journal
        earlier = self._earlier_scopes - {journal.scope}
        await journal.change(partial(resign, process=journal.process, earlier_scopes=earlier, scope=journal.scope))
        self._earlier_scopes -= earlier
        self._is_resigning = bool(self._earlier_scopes - {journal.scope})

    async def _survey(self) -> Survey:
        journal = self._journal
        now = self._courier.calendar.dates().now
        accounts = {self._accounts.of(host).name for host in self._hosts_with_an_outbox()}

        def read(connection: Sql, rows: Rows, liveness: Alive) -> Survey:
            return survey(connection, liveness, journal.process, journal.scope, now)

        found = await journal.read_rows(read)
        if not journal.lacks_key:  # without it, this process cannot tell its own account
            plan_chores(found, journal.process, journal.scope, self._account_of, accounts)
        return found

    async def _take_lead(self, accounts: set[str], found: Survey) -> None:
        await self._reconsider(accounts)
        lines = {Line.of_count(one) for one in found.job_counts if one.state == State.WAITING}
        lines = {one for one in lines if one.account in accounts}
        self._inherited |= await self._journal.read(lambda sql: {one: last_position(sql, one) for one in lines})
        for name, queue in self._queues.items():
            if name.account in accounts:
                queue.inherit(self._inherited.pop(name, 0))

    async def _reconsider(self, accounts: set[str]) -> None:
        scope = self._journal.scope
        while await self._journal.change(lambda connection: reconsider(connection, scope, accounts)):
            pass

    def _tend_queues(self, found: Survey, *, has_commands: bool) -> None:
        dates = self._courier.calendar.dates()
        now = self._clock.now()
        if has_commands:
            self._polled.stop()
        for name, queue in list(self._queues.items()):
            if has_commands:
                queue.start_afresh()
            queue.recall(lambda one: dates.has_expired(one.job))
            if not self._may_send(name):
                queue.wake(may_send=False)
            elif queue.is_idle and now > queue.used_at + _IDLE_QUEUE_KEPT:
                del self._queues[name]
        for one in found.job_counts:
            name = Line.of_count(one)
            if one.state == State.WAITING and not one.held and self._may_send(name):
                self._queue(name).wake(may_send=True)

    async def _expire(self, found: Survey) -> None:
        dates = self._courier.calendar.dates()
        busy = {job_id for queue in self._queues.values() for job_id in queue.under_way}
        jobs = [job for job in found.past_their_deadline if dates.has_expired(job) and job.id not in busy]
        expiring = [
            self._journal.run(steps.stand_behind(job, or_expire=True)) for job in jobs if job.account in found.leads
        ]
        await asyncio.gather(*expiring, return_exceptions=True)

    async def _start_lookups(self, found: Survey) -> None:
        lookups = self._courier.lookups
        for job in found.to_look_up:
            if not self._may_send(Line.of_job(job)) or len(lookups.running) >= _MOST_LOOKUPS:
                continue
            search = None
            with suppress(Held):
                delivery, search = await self._courier.opener.open(job)
                self._courier.deliveries.end_own(delivery)
            if search is not None and job.id not in lookups.running:
                lookups.start(job, search)
            due = search and self._clock.epoch() + (search.settings.after or 0) + 2 * GOES_ON_FOR
            await self._journal.run(steps.change(job, partial(_with_lookup_due, due)))

    def _chance(self) -> Chance:
        chances = [self._courier.lookups.chance, *(queue.chance for queue in self._queues.values())]
        if self._polled.running or any(self._may_send(Line.of_job(job)) for job in self.survey.to_look_up):
            chances.append(Chance.GOOD)
        blocked = {one.queue for one in self.survey.job_counts if one.state == State.JOB_UNKNOWN}
        for one in self.survey.job_counts:
            may_go = one.state in ACTIVE and not one.held and (one.in_line or one.queue not in blocked)
            is_anothers = one.account not in self.survey.leads and one.account == self._account_of(one.queue).name
            if may_go and (is_anothers or one.state == State.SENDING):
                chances.append(Chance.POOR)  # another process has them, and only their number shows how it fares
        return max(chances)

    def _hosts_with_an_outbox(self) -> list[Host]:
        self._follow_the_file()
        return self._outbox_hosts

    def _follow_the_file(self) -> None:
        if (config := self._router.config) is not self._config:
            self._config = config
            self._hosts.clear()
            self._outbox_hosts = [host for host in (config.unlisted, *config.hosts.values()) if host.has_outbox]

    def _is_outdated(self, one: Try) -> bool:
        """Whether a reload has changed how it is sent. If all began again, frequent reloads could let none through."""
        facts = one.delivery.call.facts
        router = self._router
        destination = router.again(facts.route.destination)
        route = router.route(destination, facts.request, facts.path, one.delivery.content(facts.request))
        return not self._may_send(Line.of_job(one.job)) or _way_of_sending(route) != _way_of_sending(facts.route)

    def _may_send(self, name: Line) -> bool:
        is_ours = name.account in self.survey.leads and name.account == self._account_of(name.queue).name
        return is_ours and not (self._journal.lacks_key or self._is_stopping)

    def _account_of(self, queue: str) -> Account:
        self._follow_the_file()
        if (host := self._hosts.get(queue)) is None:
            url = base_url(queue)
            host = self._hosts.put(queue, self._router.config.host(url.host, url.port))
        return self._accounts.of(host)

    def _queue_of(self, job: Entry) -> Queue:
        return self._queue(Line.of_job(job))

    def _queue(self, name: Line) -> Queue:
        if name not in self._queues:
            inherited = Inherited(self._journal, self._rounds, self._courier.lookups, self._inherited.pop(name, 0))
            self._queues[name] = Queue(name, self._courier, inherited)
        return self._queues[name]

    def _wake_for(self, job: Entry) -> None:
        self._queue_of(job).wake(may_send=self._may_send(Line.of_job(job)))

    def _report(self, found: Survey, before: Survey) -> None:
        for scope in found.unled.keys() - before.unled.keys():
            advice = "Run the proxy with that file, or take them over with `outrigger outbox retry`."
            log.warning("outbox_jobs_held", detail=f"{found.unled[scope]} belong to {scope}", advice=advice)
        known = {one.label for one in before.job_counts if one.held == OTHER_ACCOUNT}
        for label in {one.label for one in found.job_counts if one.held == OTHER_ACCOUNT} - known:
            advice = (
                "Run the proxy with the credentials that accepted them, or send them with `outrigger outbox retry`."
            )
            log.warning("outbox_jobs_held", host=label, detail=OTHER_ACCOUNT, advice=advice)


def _way_of_sending(route: ResolvedRoute) -> tuple[object, ...]:
    """Without the limits, since a call that waits for one follows a reload by itself."""
    return route.destination.denied, route.origin, replace(policies.of_job(route), rate_limit=RateLimit())


def _with_lookup_due(due: float | None, job: Entry, now: float) -> Entry:
    """Unless its lookup has found meanwhile that it can prove nothing."""
    assert job.job is not None
    return job if job.job.lookup_due is None else job.changing_job(lookup_due=due)
