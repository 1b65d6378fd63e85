"""Makes a delivery of a stored job, under the file that is in force now."""

from typing import NamedTuple

from proxy.config.selectors import LARGEST_BODY, Content
from proxy.failure import Failure
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.facts import facts_of
from proxy.pipeline.routing import ResolvedRoute, Router
from proxy.pipeline.upload import OwnBody, Upload
from proxy.policy.idempotency import idempotency_of
from proxy.store.database import StoreError
from proxy.store.sealing import Unreadable
from proxy.writes.entry import Entry, shown_destination
from proxy.writes.identify import Identifier
from proxy.writes.jobs import policies
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.table import part_of
from proxy.writes.lookups.search import Search
from proxy.writes.payloads import StoredRequest, request_name, unpack_request

_UNREADABLE = "its request cannot be read"


class Held(Exception):
    """A job cannot be sent under the file as it is. The message says why."""


class OpenedJob(NamedTuple):
    delivery: Delivery  # it has to end in `Deliveries.end_own`
    search: Search | None


class Opener:
    def __init__(self, journal: Journal, router: Router, deliveries: Deliveries, identifier: Identifier) -> None:
        self._journal = journal
        self._router = router
        self._deliveries = deliveries
        self._identifier = identifier

    async def open(self, job: Entry, first_part: bytes | None = None) -> OpenedJob:
        """Raises Held, or StoreError if it may work later."""
        try:
            kept = unpack_request(self._unsealed(job, 0, first_part or await self._part(job, 0)))
            destination = kept.destination(self._router)
        except Failure:
            raise Held(_UNREADABLE) from None
        request = kept.request
        path = kept.request.target.partition("?")[0]
        is_short = max(len(kept.body), kept.size or 0) <= LARGEST_BODY
        content = Content(request.target, request.headers, kept.body if is_short else None)
        route = self._router.route(destination, request, path, content)
        if reason := _reason_to_hold(job, route):
            raise Held(reason)
        upload = await self._upload_of(job, kept) if request.length else None
        facts = facts_of(request, path, route, kept.client_address, kept.client_name)
        facts = facts.correlated_with(job.correlation_id)
        delivery = self._deliveries.begin_own(facts, policies.of_job(route), upload, job=job.short_id, delivery=True)
        delivery.call.record.reference = job.reference
        if kept.key is not None:
            delivery.edit().set(*kept.key)
            delivery.idempotency = idempotency_of(delivery.policy, delivery.request)
        search = (await self._identifier.with_whole_form(delivery)).search if route.policy.lookup else None
        return OpenedJob(delivery, search)

    async def _upload_of(self, job: Entry, kept: StoredRequest) -> Upload:
        """All of it is checked before any is sent."""
        source = OwnBody(kept.trailers)
        size = len(kept.body) if kept.size is None else kept.size
        upload = Upload(source, kept.request, self._deliveries.spool_space, size)
        try:
            data = kept.body
            number = 0
            while True:
                source.add(data, is_last=upload.size + len(data) >= size)
                upload.absorb()
                if upload.is_full:
                    break
                number += 1
                data = self._unsealed(job, number, await self._part(job, number))
            if not upload.is_whole:
                raise StoreError("there is no room for its body in TMPDIR")
            if upload.size != size or kept.sha256 not in (None, upload.sha256()):
                raise Held(_UNREADABLE)
        except BaseException:
            upload.close()
            raise
        return upload

    async def _part(self, job: Entry, number: int) -> bytes | None:
        return await self._journal.read(lambda connection: part_of(connection, job.id, number))

    def _unsealed(self, job: Entry, number: int, sealed: bytes | None) -> bytes:
        try:
            return self._journal.keys.open(sealed or b"", request_name(job.id, number))
        except Unreadable:
            raise Held(_UNREADABLE) from None


def _reason_to_hold(job: Entry, route: ResolvedRoute) -> str | None:
    assert job.job is not None
    if route.destination.denied:
        return "the file refuses its host"
    if job.destination not in ("", shown_destination(route.real_base)):
        return "it was accepted for another destination"
    return "its route has no outbox" if route.policy.outbox is None and not job.job.is_retried else None
