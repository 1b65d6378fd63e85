"""What a client hears of a job: that it is accepted, and later how it ended."""

import re

import orjson

from proxy.config.models import Acceptance, Outbox
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.waits import attend
from proxy.store.database import StoreError
from proxy.writes.entry import SHORT_ID, Entry
from proxy.writes.identity import client_of
from proxy.writes.journal.journal import Journal
from proxy.writes.payloads import unpack_reply
from proxy.writes.states import ACTIVE, State

_JOBS = "/.well-known/outrigger/jobs"
_ID = re.compile("/([0-9a-f]{32})")
_UNREADABLE = "The proxy cannot read its outbox."
_ASK_AGAIN_IN = "5"


def accepted(job: Entry, outbox: Outbox | None) -> Reply:
    return _described(job, outbox.reply if outbox else Acceptance())


async def answer_polls(journal: Journal, inner: Handler, delivery: Delivery) -> Outcome:
    """A handler for the `Location` of a job, which may follow a client's base path."""
    facts = delivery.call.facts
    record = delivery.call.record
    before, found, rest = facts.path.partition(_JOBS)
    if not found:
        return await inner(delivery)
    record.path = f"{before}{_JOBS}{rest[: SHORT_ID + 1]}"  # the whole ID stays out of the log, and of snapshots
    record.masked_path = None
    record.log_fields = {"poll": True}
    delivery.edit().target = _JOBS
    if facts.request.method not in ("GET", "HEAD") or not (wanted := _ID.fullmatch(rest)):
        return Failure("job_not_found")
    try:
        job = await attend(
            delivery, journal.get(wanted[1]), lambda: Failure("outbox_failed", _UNREADABLE, retry_after=5)
        )
        if job is None or job.job is None or not _may_see(job, facts.client_name, facts.address):
            return Failure("job_not_found")
        return await _status(job, journal)
    except StoreError as error:
        return Failure("outbox_failed", _UNREADABLE, detail=str(error), retry_after=5)


def _may_see(job: Entry, client_name: str | None, address: str) -> bool:
    """A named client's jobs are its own. Any other belongs to whoever has its ID."""
    sender = job.identity.client
    return sender in (None, client_of(client_name, address)) or (client_name is None and "@" not in (sender or ""))


async def _status(job: Entry, journal: Journal) -> Outcome:
    assert job.job is not None
    if job.state in ACTIVE or (job.state is State.JOB_UNKNOWN and job.job.lookup_due is not None):
        reply = _described(job, Acceptance())
        reply.add("Retry-After", _ASK_AGAIN_IN)
        reply.add("Cache-Control", "no-store")
        return reply
    if job.state is State.SAVED:
        return _described(job, Acceptance(200))
    if job.state is State.DELIVERED and not job.reply_size:
        return Failure("job_not_found")
    if job.state is State.REJECTED and job.error == "operation_failed":
        return Failure(job.error, job.note)
    if job.state in (State.DELIVERED, State.REJECTED):
        if (kept := await journal.reply_of(job)) is None:
            return _described(job, Acceptance(job.status or 409))
        reply = unpack_reply(kept)
        reply.set("Outrigger-Job", job.id)
        return reply
    if job.state is State.JOB_UNKNOWN:
        return Failure("outcome_unknown")
    return Failure("job_expired", None if job.state is State.EXPIRED else "The job was dropped.")


def _described(job: Entry, settings: Acceptance) -> Reply:
    if settings.body is None and settings.status != 204:
        described = {"job": {"id": job.id, "state": job.state.shown, "correlationId": job.correlation_id}}
        reply = Reply.made(settings.status, "application/json", orjson.dumps(described))
    else:
        reply = Reply.made(settings.status, settings.content_type, (settings.body or "").encode("utf-8", "replace"))
    reply.add("Outrigger-Job", job.id)
    reply.add("Location", f"{_JOBS}/{job.id}")
    return reply
