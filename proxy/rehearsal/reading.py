"""Reads a client's write, and the API's reply to it, into a run's record."""

from proxy.config.models import Policy
from proxy.config.selectors import Content, Selector, one_value
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.upload import EMPTY_SHA256
from proxy.policy.clock_readings import offsets_of, split_at_readings
from proxy.policy.error_bodies import holds_an_error
from proxy.policy.verdict import first_match
from proxy.rehearsal import fields
from proxy.rehearsal.endpoints import body_start, endpoint_of
from proxy.rehearsal.fields import Field, Fields
from proxy.rehearsal.record import Arrival, Try
from proxy.writes.proof import expects_data

_REPEATABLE_METHODS = ("PUT", "DELETE")  # RFC 9110, section 9.2.2
_MOST_CANDIDATES = 100  # for a reference; in XML each costs a pass over the body


def try_of(delivery: Delivery, epoch: float) -> Try:
    facts = delivery.call.facts
    request = facts.request
    policy = facts.route.policy
    form = fields.form_of(request.headers, delivery.upload)
    content = delivery.content(request) if form is None else Content(request.target, request.headers, form=form)
    found = fields.of_request(request, content, policy.idempotency.header)
    found.pop(Field("header", ((policy.correlation.header or "").lower(),)), None)
    references = [one_value(selector, content) for selector in policy.reference]
    return Try(
        endpoint=endpoint_of(delivery),
        path=facts.path,
        at=delivery.call.time.heard_at,
        correlation_id=facts.correlation_id,
        body_sha256=body_sha256(delivery),
        fields=found,
        clock_readings=frozenset(field for field, values in found.items() if _reads_the_clock(values[0], epoch)),
        selectors=_selectors(found, content),
        reference=tuple(filter(None, references)) if all(references) else (),
        has_repeatable_method=request.method in _REPEATABLE_METHODS and request.method in policy.retry.methods,
        host=facts.route.destination.host,
        rule=facts.route.rule,
    )


def body_sha256(delivery: Delivery) -> str | None:
    return EMPTY_SHA256 if delivery.upload is None else delivery.upload.sha256()


class Sending:
    """What is needed of a write to judge its reply. Its body may be gone by then."""

    def __init__(self, delivery: Delivery) -> None:
        headers = delivery.request.headers
        self._policy = delivery.call.facts.route.policy
        self._key = headers.get(self._policy.idempotency.header or "") or None
        self._expects_data = expects_data(headers, body_start(delivery)[:64])

    def arrival(self, write: Try, reply: Reply | None) -> Arrival:
        if reply is None:
            return Arrival(write, self._key, status=None, is_accepted=False, reply_values=frozenset())
        content = Content("", reply.headers, reply.body)
        values = frozenset(value for some in fields.of_body(reply.headers, content).values() for value in some)
        is_accepted = _is_accepted(reply, content, self._policy, self._expects_data)
        return Arrival(write, self._key, reply.status, is_accepted, values)


def _is_accepted(reply: Reply, content: Content, policy: Policy, expects_data: bool) -> bool:
    """A 302 or 303 counts, as a form's handler redirects after saving. A 409 does not, even if `settled`."""
    if reply.status >= 400 or reply.status in (301, 307, 308):
        return False
    if (rule := first_match(policy.replies, reply.status, content)) is not None:
        return rule.means in ("settled", "unknown") and not rule.not_processed
    return reply.status >= 300 or not holds_an_error(reply, expects_data)


def _reads_the_clock(value: str, epoch: float) -> bool:
    _, readings = split_at_readings(value, epoch)
    return any(offsets_of(reading, epoch) for reading in readings)


def _selectors(found: Fields, content: Content) -> dict[Field, Selector]:
    """Each is tried on the write itself, so none is suggested that the proxy could not read."""
    selectors = {}
    single = [(field, values[0]) for field, values in found.items() if len(values) == 1]
    for field, value in sorted(single, key=lambda pair: len(pair[0].steps))[:_MOST_CANDIDATES]:
        if selector := next((one for one in field.selectors() if one_value(one, content) == value), None):
            selectors[field] = selector
    return selectors
