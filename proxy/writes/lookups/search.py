"""What a lookup asks for one write, and for which references its silence can prove anything."""

import re
from typing import NamedTuple

from proxy.config.models import Lookup
from proxy.config.selectors import Content, one_value
from proxy.config.templates import body_kind, fill_body, fill_header, fill_url
from proxy.message import Request
from proxy.pipeline.facts import Facts
from proxy.pipeline.own_reads import request_about
from proxy.writes.entry import Entry
from proxy.writes.identity import plain_hash
from proxy.writes.journal.steps import Control
from proxy.writes.lookups.reading import field_name

_BENDS_A_PATH = re.compile(r"[/\\;]|^\.\.?$")  # servers decode these first, and then answer 404 for any record


class ControlKeys(NamedTuple):
    """Under which the journal keeps the latest write that was saved on a route."""

    own: str  # by this credential
    of_a_release: str  # the same, as an earlier release named it
    clients: str  # by this client, with any credential
    anyones: str


class Borrower(NamedTuple):
    """A write that is looked up with another credential than its own: a new login's, or another user's."""

    control_key: str
    time: float


class Search(NamedTuple):
    """It holds no body, since it may outlive its call by far."""

    facts: Facts  # of the write
    settings: Lookup
    reference: str  # the value itself, which the log may show escaped
    values: dict[str, str]
    control_keys: ControlKeys
    lent_to: Borrower | None = None

    @property
    def field_names(self) -> list[str]:
        return list(filter(None, (self.settings.field, field_name(self.facts.route.policy.reference[0]))))

    @property
    def is_whole(self) -> bool:
        """Whether it asks by every part of the reference."""
        return set(self.facts.route.policy.reference[1:]) <= set(self.settings.values.values())

    def for_the_write_of(self, entry: Entry) -> "Search":
        route = self.facts.route
        key = control_key(
            route.real_base, route.rule.route_key, entry.account, entry.identity.caller or entry.identity.client
        )
        return self if key == self.control_keys.own else self._replace(lent_to=Borrower(key, entry.time))

    def as_control(self, status: int | None) -> Control:
        """For a write that is saved."""
        keys = {self.control_keys.own, self.control_keys.clients, self.control_keys.anyones}
        return Control(() if self.why_unsearchable(self.reference) else tuple(sorted(keys)), self.reference, status)

    def request_for(self, reference: str) -> tuple[Request, bytes | None]:
        """With the write's credentials. No cache may answer it."""
        settings = self.settings
        values = {**self.values, "reference": reference}
        request = request_about(self.facts, fill_url(settings.url, values))
        request.method = settings.method
        for name, value in settings.headers.items():
            request.set(name, fill_header(value, values))
        body = None if settings.body is None else fill_body(settings.body, values, body_kind(settings.headers))
        request.length = len(body or b"")
        if settings.method == "POST":
            request.add("Content-Length", str(request.length))
        return request, body

    def why_unsearchable(self, reference: str) -> str | None:
        if not reference.isprintable():
            return "its reference has characters that cannot be sent as they are"
        if "{reference}" in self.settings.url.partition("?")[0] and _BENDS_A_PATH.search(reference):
            return "its reference stands in the path, and would change it"
        return None

    def why_no_proof_of_absence(self, control: str | None) -> str | None:
        """A search that finds the control may still fail on what the control lacks, as on the quote in O'Brien."""
        if self.settings.after is None:
            return "the lookup has no `after`"
        if self.facts.route.policy.follow is not None:
            return "its route has `follow`, and an operation may still be running"
        if control is None:
            return "no other reference is known to be saved on this route, by which the search could be checked"
        if untried := sorted(_features(self.reference) - _features(control)):
            return f"its reference has {untried[0]}, and the search was not seen to find one that has"
        return self.why_unsearchable(self.reference)


def control_key(destination: str, route: str, account: str, sender: str | None) -> str:
    return plain_hash(((destination, route), account, sender))


def search_of(facts: Facts, content: Content, reference: str, control_keys: ControlKeys) -> Search | None:
    """None for a write that no lookup can find."""
    settings = facts.route.policy.lookup
    method = facts.request.method
    assert settings is not None
    # The record of an update or a deletion was there before. A route that names PUT or PATCH may create with it.
    if method == "DELETE" or (method in ("PUT", "PATCH") and facts.route.rule.route_method != method):
        return None
    values = {name: value for name, selector in settings.values.items() if (value := one_value(selector, content))}
    return Search(facts, settings, reference, values, control_keys) if len(values) == len(settings.values) else None


def _features(reference: str) -> set[str]:
    features = {f"the character {one!r}" for one in reference if not one.isalnum()}
    tests = {
        "an upper-case letter": any(map(str.isupper, reference)),
        "a lower-case letter": any(map(str.islower, reference)),
        "a letter beyond ASCII": any(one.isalnum() and not one.isascii() for one in reference),
        "a leading zero": reference.startswith("0") and len(reference) > 1,
    }
    return features | {name for name, holds in tests.items() if holds}
