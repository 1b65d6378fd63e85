"""What a client hears of a job: that it is accepted, and later how it ended."""

import re

import orjson

from proxy.config.models import Acceptance
from proxy.failure import Failure
from proxy.message import Reply
from proxy.outbox.payloads import unpack_reply
from proxy.pipeline.call import Call
from proxy.pipeline.waits import attend
from proxy.policy.job_state import ACTIVE, JobState
from proxy.store.database import StoreError
from proxy.store.job_steps import Stored
from proxy.store.jobs import SHORT_ID, Job
from proxy.store.outbox import JobStore
from proxy.store.sealing import Unreadable

_JOBS = "/.well-known/outrigger/jobs"
_ID = re.compile("/([0-9a-f]{32})")
_UNREADABLE = "The proxy cannot read its outbox."
_ASK_AGAIN_IN = "5"


def accepted(job: Job, settings: Acceptance) -> Reply:
    if settings.body is None and settings.status != 204:
        described = {"job": {"id": job.id, "state": job.state, "correlationId": job.correlation_id}}
        reply = Reply.made(settings.status, "application/json", orjson.dumps(described))
    else:
        reply = Reply.made(settings.status, settings.content_type, (settings.body or "").encode("utf-8", "replace"))
    reply.add("Outrigger-Job", job.id)
    reply.add("Location", f"{_JOBS}/{job.id}")
    return reply


def to_resend(original: Stored, settings: Acceptance, store: JobStore) -> Reply:
    if original.job.state == JobState.DELIVERED and (reply := _api_reply(original, store)):
        reply.set("Outrigger-Replayed", "true")
        return reply
    return accepted(original.job, settings)


async def to_status_request(call: Call, store: JobStore) -> Reply | Failure | None:
    """None for any other call. The path may follow a client's base path."""
    before, found, rest = call.path.partition(_JOBS)
    if not found:
        return None
    call.path, call.request.target = f"{before}{_JOBS}{rest[: SHORT_ID + 1]}", _JOBS  # for the log and snapshots
    call.errand = {"poll": True}
    if call.request.method not in ("GET", "HEAD") or not (wanted := _ID.fullmatch(rest)):
        return Failure("job_not_found")
    try:
        stored = await attend(call, store.find(wanted[1]), lambda: Failure("outbox_failed", _UNREADABLE, retry_after=5))
    except Failure as failure:
        return failure.with_traceback(None)
    except StoreError as error:
        return Failure("outbox_failed", _UNREADABLE, detail=str(error), retry_after=5)
    return Failure("job_not_found") if stored is None else _status(stored, store)


def _status(stored: Stored, store: JobStore) -> Reply | Failure:
    job = stored.job
    if job.state in ACTIVE or (job.state == JobState.UNKNOWN and job.lookup_due is not None):
        reply = accepted(job, Acceptance())
        reply.add("Retry-After", _ASK_AGAIN_IN)
        reply.add("Cache-Control", "no-store")
        return reply
    if job.state in (JobState.DELIVERED, JobState.REJECTED, JobState.SAVED):
        return (job.state != JobState.SAVED and _api_reply(stored, store)) or _without_reply(job)
    if job.state == JobState.UNKNOWN:
        return Failure("outcome_unknown")
    return Failure("job_expired", "The job was dropped." if job.state == JobState.DROPPED else None)


def _without_reply(job: Job) -> Reply:
    return accepted(job, Acceptance(200 if job.state == JobState.SAVED else job.status or 200))


def _api_reply(stored: Stored, store: JobStore) -> Reply | None:
    try:
        reply = unpack_reply(store.keys.open(stored.sealed or b"", stored.job.reply_name))
    except Unreadable:
        return None
    reply.set("Outrigger-Job", stored.job.id)
    return reply
