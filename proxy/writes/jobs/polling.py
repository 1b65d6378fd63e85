"""Follows the operations that jobs have begun. The API's first reply is stored, so a restart goes on from that."""

import asyncio
from collections.abc import Callable

from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.following import Following
from proxy.pipeline.polling import OperationEnd
from proxy.store.database import Sql, StoreError, run_all
from proxy.writes.entry import Entry
from proxy.writes.identify import evidence_for
from proxy.writes.jobs import steps
from proxy.writes.jobs.line import Line
from proxy.writes.jobs.opening import Held
from proxy.writes.jobs.queue import Courier
from proxy.writes.jobs.steps import TryEnd
from proxy.writes.jobs.tries import with_reply
from proxy.writes.journal.table import IS_A_JOB_LEFT, SELECT, JobCount, entry_of
from proxy.writes.payloads import unpack_reply
from proxy.writes.proof import Evidence, Proof
from proxy.writes.states import Event, State

_MOST_AT_ONCE = 1000
_LEAST_TIME = 60.0  # for a job whose `keep` ran out while no proxy was running
_EVENT_OF = {Proof.SAVED: Event.SAVED, Proof.NOT_SAVED: Event.REFUSED, Proof.UNKNOWN: Event.DOUBTED}
_OF_A_LINE = f"""
    SELECT id FROM writes INDEXED BY jobs_in_line WHERE {IS_A_JOB_LEFT} AND scope = ? AND account = ? AND queue = ?
    AND state = 'polling' AND held = '' AND lane = '' ORDER BY position LIMIT {_MOST_AT_ONCE}"""


class PolledJobs:
    def __init__(self, following: Following, courier: Courier) -> None:
        self.running: dict[str, tuple[Line, asyncio.Task[None]]] = {}  # by the job's ID
        self._following = following
        self._courier = courier
        self._journal = courier.journal

    async def tend(self, job_counts: list[JobCount], may_send: Callable[[Line], bool]) -> None:
        self.stop(lambda line: not may_send(line))
        polled = {Line.of_count(one): one.jobs for one in job_counts if one.state == State.POLLING and not one.held}
        lines = list(filter(may_send, polled))
        if len(self.running) >= min(sum(map(polled.__getitem__, lines)), _MOST_AT_ONCE):
            return
        known = set(self.running)
        for job in await self._journal.read(lambda connection: _jobs_of(connection, lines, known)):
            if may_send(line := Line.of_job(job)):
                self.running[job.id] = line, self._courier.tasks.spawn(self._see_through(job))

    def stop(self, is_due: Callable[[Line], bool] = lambda line: True) -> None:
        """The next round starts those again that are still to be polled."""
        for job_id, (line, task) in list(self.running.items()):
            if is_due(line):
                del self.running[job_id]
                task.cancel()

    async def _see_through(self, job: Entry) -> None:
        try:
            if (end := await self._end_of(job)) is not None:
                await self._journal.insist(steps.end_polling(job, end, self._journal.room))
        except StoreError:
            pass  # the next round tries again
        finally:
            if job.id in self.running and self.running[job.id][1] is asyncio.current_task():
                del self.running[job.id]

    async def _end_of(self, job: Entry) -> TryEnd | None:
        """None if the proxy stops first."""
        assert job.job is not None
        courier = self._courier
        clock = self._journal.clock
        try:
            delivery, search = await courier.opener.open(job)
        except Held as held:
            return _lost(str(held))
        facts = delivery.call.facts
        evidence = evidence_for(delivery)
        courier.deliveries.end_own(delivery)
        first = await self._journal.reply_of(job)
        if first is None or (polling := self._following.polling_for(facts, unpack_reply(first))) is None:
            return _lost("its route has no `follow` any more, or the reply that named it is gone")
        seconds = max(job.changed_at + job.job.keep - clock.epoch(), _LEAST_TIME)
        if (ending := await polling.run(clock.now() + seconds)) is None:
            return None
        if isinstance(ending.outcome, Failure) and polling.confirmation is not None:  # only its result is missing
            ending = OperationEnd.confirmed(polling.confirmation)
        end = _as_end(ending, evidence)
        return with_reply(end, job, ending.outcome, search, self._journal)


def _jobs_of(connection: Sql, lines: list[Line], known: set[str]) -> list[Entry]:
    found = (job_id for rows in run_all(connection, [(_OF_A_LINE, line) for line in lines]) for (job_id,) in rows)
    new = [job_id for job_id in found if job_id not in known][: _MOST_AT_ONCE - len(known)]
    rows_of_each = run_all(connection, [(f"{SELECT} WHERE id = ?", (job_id,)) for job_id in new])
    return [entry_of(row) for rows in rows_of_each for row in rows]


def _as_end(ending: OperationEnd, evidence: Evidence) -> TryEnd:
    evidence.add(*ending)
    outcome = ending.outcome
    proof, why = evidence.judgement()
    if isinstance(outcome, Reply):
        return TryEnd(_EVENT_OF[proof], {"proof": proof, "status": outcome.status, "error": None, "note": why})
    return TryEnd(
        _EVENT_OF[proof], {"proof": proof, "status": outcome.status, "error": outcome.code, "note": outcome.message}
    )


def _lost(why: str) -> TryEnd:
    note = f"The API accepted it, but its operation cannot be followed: {why}."
    return TryEnd(Event.DOUBTED, {"proof": Proof.UNKNOWN, "error": "outcome_unknown", "note": note})
