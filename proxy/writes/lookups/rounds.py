"""One round of a lookup. Absence counts only before and after a control, which shows that the search works."""

from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from proxy.config.selectors import shown_reference
from proxy.failure import Failure
from proxy.message import Reply
from proxy.observe.metrics import Metrics
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.delivery import content_of
from proxy.pipeline.facts import facts_of
from proxy.pipeline.own_reads import A_READ, briefly, with_access_of
from proxy.pipeline.routing import Router
from proxy.pipeline.upload import OwnBody, Upload
from proxy.recent import Recent
from proxy.store.database import Sql, StoreError
from proxy.writes.entry import Standing
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.table import select
from proxy.writes.lookups import reading
from proxy.writes.lookups.reading import Record, Result, Shows
from proxy.writes.lookups.search import Borrower, ControlKeys, Search

_MOST_ROUTES = 100
_FEW_ROUNDS = 3
_NO_CONTROL = "the search does not find the last write that was saved either; check `lookup.url` and `lookup.found`"


class Conclusion(StrEnum):
    FOUND = "found"
    MISSING = "missing"
    UNKNOWN = "unknown"


class KnownSaved(NamedTuple):
    """A control: the latest write that is known to be saved. A search that cannot find it proves nothing."""

    reference: str
    time: float
    is_the_senders: bool  # another's may be in another account
    status: int | None  # that the route's last saved write got


class Finding(NamedTuple):
    conclusion: Conclusion
    shows: Shows  # what the search for the write itself last showed
    reply: Reply | None = None  # the record that was found, as its client gets it
    why: str | None = None  # why nothing is proved
    control: KnownSaved | None = None  # the one that was at hand
    was_answered: bool = True  # the API could be reached


class Trouble(NamedTuple):
    """A route's latest rounds, if its search itself does not work."""

    rounds: int
    why: str
    latest_at: float
    is_lasting: bool


class Rounds:
    def __init__(self, deliveries: Deliveries, router: Router, journal: Journal, metrics: Metrics) -> None:
        self.troubles: Recent[tuple[str, str], Trouble] = Recent(_MOST_ROUTES)  # by the labels of host and route
        self._deliveries = deliveries
        self._router = router
        self._journal = journal
        self._metrics = metrics

    async def ask(self, search: Search, *, is_ripe: bool, first_control: KnownSaved | None = None) -> Finding:
        """`is_ripe` says that `lookup.after` has passed.

        `first_control` is that of an earlier round. The latest may always be too young for the API to show it.
        """
        latest = None
        with suppress(StoreError):
            latest = await self._journal.read(
                lambda connection: _control(connection, search.control_keys, search.lent_to)
            )
        by_reference = {one.reference: one for one in (latest, first_control) if one is not None}
        controls = [one for one in by_reference.values() if one.reference != search.reference]
        result = await self._look(search, search.reference)
        is_checked = False
        if result.shows is Shows.NOTHING and is_ripe:
            result, is_checked = await self._check_absence(search, [one.reference for one in controls])
        finding = Finding(Conclusion.MISSING if is_checked else Conclusion.UNKNOWN, result.shows, why=result.why)
        if result.shows is Shows.RECORDS and (record := await self._record_in(result, search, controls)):
            status = search.settings.status or (201 if latest and latest.status == 201 else 200)
            finding = Finding(Conclusion.FOUND, result.shows, _as_reply(record, status))
        elif result.shows is Shows.RECORDS:
            names = " or ".join(f"`{name}`" for name in search.field_names)
            finding = finding._replace(
                why=f"no record that the search gave has the reference in {names}; see `lookup.field`"
            )
        self._metrics.lookups[search.facts.route.series.host, finding.conclusion.value] += 1
        self._note_trouble(search, finding, result)
        return finding._replace(control=latest, was_answered=result.was_answered)

    def _note_trouble(self, search: Search, finding: Finding, result: Result) -> None:
        """For the status. An API that cannot be reached is left out, since its host's state shows that."""
        labels = search.facts.route.series.host, search.facts.route.series.route
        if finding.conclusion is not Conclusion.UNKNOWN:
            self.troubles.pop(labels, None)
        elif result.was_answered and (result.shows is not Shows.NOTHING or finding.why == _NO_CONTROL):
            rounds = self.troubles[labels].rounds + 1 if labels in self.troubles else 1
            why = finding.why or "the API answers the search with an error"
            is_lasting = rounds >= _FEW_ROUNDS or finding.why == _NO_CONTROL
            self.troubles.put(labels, Trouble(rounds, why, self._journal.clock.now(), is_lasting))

    async def _check_absence(self, search: Search, controls: list[str]) -> tuple[Result, bool]:
        """What a second search for the write shows, and whether that proves it missing."""
        result = Result(Shows.NOTHING, why=search.why_no_proof_of_absence(next(iter(controls), None)))
        for control in (one for one in controls if search.why_no_proof_of_absence(one) is None):
            shown = await self._look(search, control)
            if _holds_control(shown, search, control):
                again = await self._look(search, search.reference)
                return again, again.shows is Shows.NOTHING
            result = shown if shown.shows is Shows.NO_ANSWER else Result(Shows.NOTHING, why=_NO_CONTROL)
        return result, False

    async def _record_in(self, result: Result, search: Search, controls: list[KnownSaved]) -> Record | None:
        if not reading.has_no_named_field(result.records, search.field_names):
            return reading.record_by_name(result.records, search.field_names, search.reference)
        # If a loose search cannot show the control, it may show another record that has this value as its ID.
        shown_by = self._journal.clock.epoch() - (search.settings.after or 0)
        for control in (one.reference for one in controls if one.is_the_senders and one.time <= shown_by):
            path = reading.only_field_of((await self._look(search, control)).records, control)
            if path and not await self._may_be_gone(control):
                return reading.record_by_path(result.records, path, search.reference)
        return None

    async def _may_be_gone(self, reference: str) -> bool:
        """Whether a later write for that control's record may have deleted it."""
        clauses = "INDEXED BY writes_by_reference WHERE reference = ? AND proof = 'saved' ORDER BY time DESC LIMIT 1"
        with suppress(StoreError):
            latest = await self._journal.read(
                lambda connection: select(connection, clauses, shown_reference(reference))
            )
            return any(one.is_deleted or one.standing is not Standing.LATEST for one in latest)
        return True

    async def _look(self, search: Search, reference: str) -> Result:
        """With the write's own credentials, also after a reload: new ones may be those of another account."""
        write = search.facts
        deliveries = self._deliveries
        destination = write.route.destination
        request, body = search.request_for(reference)
        if request.target.startswith(f"{destination.url.path}/"):  # a reverse listener's own path, as in `match`
            request.target = request.target.removeprefix(destination.url.path)
        path = request.target.partition("?")[0]
        upload = None
        if body:
            (source := OwnBody()).add(body, is_last=True)
            upload = Upload(source, request, deliveries.spool_space, len(body))
            upload.absorb()
        read = self._router.route(destination, request, path, content_of(request, upload))
        route = with_access_of(write.route, read, tuple(search.settings.headers))
        facts = facts_of(request, path, route, write.address, write.client_name).correlated_with(write.correlation_id)
        delivery = deliveries.begin_own(facts, briefly(route.policy), upload, lookup=True)
        delivery.idempotency = A_READ
        try:
            await deliveries.read_reply(delivery, await deliveries.send_own(delivery))
            latest = delivery.retries.latest if delivery.retries else None
        finally:
            deliveries.end_own(delivery)
        if latest is None or isinstance(latest[0], Failure):
            return Result(Shows.NO_ANSWER, was_answered=False)
        return reading.result_of(latest[0], latest[1], search.settings.found)


def _control(connection: Sql, own_keys: ControlKeys, borrower: Borrower | None) -> KnownSaved | None:
    """A credential that was in use before the borrower's write is no new login, and may see other records."""
    keys = (borrower.control_key if borrower else own_keys.own, *own_keys)
    rows = connection.execute("SELECT key, reference, time, status FROM controls WHERE key IN (?, ?, ?, ?, ?)", keys)
    found = {key: KnownSaved(reference, time, key != own_keys.anyones, status) for key, reference, time, status in rows}
    if borrower is not None and own_keys.own in found and found[own_keys.own].time <= borrower.time:
        return found.get(borrower.control_key)
    nearest = next((found[key] for key in keys if key in found), None)
    return nearest and nearest._replace(status=found.get(own_keys.anyones, nearest).status)


def _holds_control(result: Result, search: Search, control: str) -> bool:
    if reading.has_no_named_field(result.records, search.field_names):
        return reading.only_field_of(result.records, control) is not None
    return reading.record_by_name(result.records, search.field_names, control) is not None


def _as_reply(record: Record, status: int) -> Reply:
    reply = Reply.made(status, record.content_type, b"" if status == 204 else record.body)
    reply.add("Outrigger-Looked-Up", "true")
    return reply
