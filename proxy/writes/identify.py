"""Reads from a delivery what the journal knows it by."""

import asyncio
from typing import NamedTuple

from proxy.config.multipart import Form, is_multipart
from proxy.config.selectors import LARGEST_BODY, UNREADABLE, Content, one_value, shown_reference
from proxy.message import Headers, printable
from proxy.observe.recorder import shown_path
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.upload import EMPTY_SHA256
from proxy.policy.credentials import credential_of
from proxy.writes import body_digest, old_hashes
from proxy.writes.accounts import Accounts
from proxy.writes.entry import Account
from proxy.writes.identity import Identity, Sent, client_of, counted_text, identity_of, plain_hash
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.notes import Note
from proxy.writes.lookups.search import ControlKeys, Search, control_key, search_of
from proxy.writes.proof import Evidence, Proof, expects_data
from proxy.writes.resemblance import Resemblance, decoded_pairs, resemblance_of

_PIECES_IN_A_TURN = 16  # a megabyte, after which other calls go first


class Identified(NamedTuple):
    identity: Identity
    reference: str | None  # as it is shown
    account: Account
    search: Search | None
    sent: Sent


def evidence_for(delivery: Delivery, earlier: Proof = Proof.NOT_SAVED) -> Evidence:
    """Before its first attempt, while its body is at hand."""
    start = next(delivery.upload.pieces(), b"")[:64] if delivery.upload else b""
    is_data = expects_data(delivery.call.facts.request.headers, start)
    return Evidence(delivery.policy, delivery.idempotency, is_data, earlier)


class Identifier:
    def __init__(self, journal: Journal, accounts: Accounts) -> None:
        self._journal = journal
        self._accounts = accounts

    async def with_whole_form(self, delivery: Delivery) -> Identified:
        """Also for a multipart upload that is too large for selectors, as a scan is."""
        upload = delivery.upload
        headers = delivery.call.facts.request.headers
        is_large_form = upload is not None and upload.is_whole and upload.size > LARGEST_BODY and is_multipart(headers)
        if upload is None or not is_large_form or "Content-Encoding" in headers:
            return self.of(delivery)
        form = Form(headers)
        for number, piece in enumerate(upload.pieces(), 1):
            form.feed(piece)
            if form.is_broken:
                break
            if not number % _PIECES_IN_A_TURN:
                await asyncio.sleep(0)
        return self.of(delivery, form)

    def of(self, delivery: Delivery, form: Form | None = None) -> Identified:
        facts = delivery.call.facts
        upload = delivery.upload
        link = delivery.call.link
        request = facts.request
        route = facts.route
        policy = facts.route.policy
        content = delivery.content(request) if form is None else Content(request.target, request.headers, form=form)
        values = [one_value(selector, content) for selector in policy.reference]
        references = tuple(filter(None, values)) if all(values) else ()
        is_pinned = link.pinned is not None and route.origin in link.pinned
        body_sha256 = None if is_pinned else EMPTY_SHA256 if upload is None else upload.sha256()
        sent = Sent(
            request=request,
            policy=policy,
            client_name=facts.client_name,
            address=facts.address,
            addressed_to=route.destination.base_url,
            destination=route.real_base,
            route=route.rule.route_key,
            route_conditions=route.rule.route_conditions,
            references=references,
            body=body_sha256 and (body_digest.of(content, request.headers, policy.idempotency.ignore) or body_sha256),
            replaces=delivery.idempotency.replaces,
        )
        reference = shown_reference(references[0]) if references else None
        identity = identity_of(sent, self._journal.keys.hashers[-1])
        if aliases := self._aliases(delivery, sent, reference, body_sha256):
            identity = identity._replace(aliases=frozenset(aliases))
        account = self._accounts.of(route.destination.host)
        search = None
        if policy.lookup is not None and references and not is_pinned:
            search = search_of(facts, content, references[0], self._control_keys(sent, identity, account))
        return Identified(identity, reference, account, search, sent)

    def resemblance_of(self, delivery: Delivery, sent: Sent) -> Resemblance | None:
        """None until its body has ended. One that cannot be read as text has to be the very same."""
        if sent.body is None:
            return None
        request = sent.request
        body = _text_of(delivery.content(request), request.headers)
        is_a_form = "urlencoded" in request.headers.get("Content-Type", "")
        fixed, head = counted_text(sent)
        target, _, fields = head.partition("\n")
        text = "\n".join((decoded_pairs(target), fields, decoded_pairs(body) if is_a_form else body))
        age = delivery.call.time.now() - delivery.call.time.arrived
        fixed = fixed, None if body else sent.body
        return resemblance_of(fixed, text, sent.policy.idempotency.ignore, self._journal.clock.epoch() - age)

    def note_of(self, delivery: Delivery, entry_id: str, time: float, identity: Identity | None) -> Note:
        """Without its `identity`, it has only what a later success with its idempotency key must match."""
        facts = delivery.call.facts
        record = delivery.call.record
        upload = delivery.upload
        header = delivery.policy.idempotency.header
        key = printable(delivery.request.headers[header][:255]) if header and delivery.idempotency.keyed else None
        known: tuple[object, ...] = (client_of(facts.client_name, facts.address),)
        if identity is not None:
            known = identity[:-1]
        elif key is not None and (credential := credential_of(facts.request, header)):
            known += (self._journal.keys.hashers[-1](credential),)
        return (
            entry_id,
            time,
            record.method[:32],
            record.host,
            shown_path(record),
            facts.correlation_id,
            key,
            EMPTY_SHA256 if upload is None else upload.sha256(),
            0 if upload is None else upload.size,
            record.reference,
            known,
        )

    def _aliases(self, delivery: Delivery, sent: Sent, reference: str | None, body_sha256: str | None) -> set[str]:
        """Its hashes by earlier keys and releases, and as if its body had flowed past unread."""
        hashers = self._journal.keys.hashers
        others = [identity_of(sent, hasher) for hasher in hashers[:-1]]
        if sent.body != body_sha256 and not sent.references:
            others.append(identity_of(sent._replace(body=body_sha256), hashers[-1]))
        aliases = {one for other in others for one in (other.caller, other.content, other.copy) if one}
        if self._journal.overview.has_old_rows:
            origin = delivery.call.facts.route.real_origin
            record = delivery.call.record
            aliases |= old_hashes.aliases_of(sent, origin, body_sha256)
            if reference is not None:
                aliases.add(old_hashes.of_namesake(origin, record.host, record.method, shown_path(record), reference))
        return aliases

    def _control_keys(self, sent: Sent, identity: Identity, account: Account) -> ControlKeys:
        route = (sent.destination, sent.route)
        return ControlKeys(
            own=control_key(*route, account.name, identity.caller or identity.client),
            of_a_release=old_hashes.of_control(sent, self._journal.scope),
            clients=control_key(*route, account.name, identity.client),
            anyones=plain_hash(route),
        )


def _text_of(content: Content, headers: Headers) -> str:
    """Empty if the body is too large, broken, or no longer at hand."""
    try:
        if not is_multipart(headers):
            return content.plain_body().decode("latin-1")
        parts = content.form().parts
    except UNREADABLE:
        return ""
    return "".join(f'\nname="{one.name}"\n{one.sha256.hex() if one.is_a_file else one.value}' for one in parts)
