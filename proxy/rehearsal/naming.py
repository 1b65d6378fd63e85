"""Works out from the tries which field names a write, and which fields change each time that it is sent."""

import re
from typing import NamedTuple

from proxy.config.selectors import Selector
from proxy.rehearsal.count import Comparison
from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.fields import Field
from proxy.rehearsal.record import Run, Try

# Among a few writes, most fields are unique by chance. So a field's name decides which to propose to a person.
_NAMES_SOMETHING = {"num", "ref", "reference", "code", "uuid", "guid", "file"}
_ENDS_A_NAME = ("no", "nr", "number", "nummer", "id")  # of one word too, as in `orderno`
_NAMES_A_DOCUMENT = {"order", "invoice", "booking", "payment", "document", "doc", "external", "transaction", "po"}
_NAMES_ANOTHER_THING = {
    *("customer", "client", "user", "account", "tenant", "supplier", "vendor", "store", "shop", "warehouse"),
    *("product", "item", "article", "sku", "part", "phone", "zip", "postal", "house", "card", "iban", "email"),
}
_NAMES_A_MEASURE = {"qty", "quantity", "amount", "price", "total", "sum", "count", "weight", "date", "time", "page"}
_SAYS_WHO_CALLS = re.compile("session|token|cookie|secret|credential|auth|key$|sid$", re.I)
_LOGIN = re.compile("log_?[io]n|sign_?in|session|token|auth", re.I)
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PLAIN_NAME = re.compile("[A-Za-z_-]{1,30}")
_LIKE_AN_ID = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w./#-]+")  # digits alone may be an amount or a telephone number


class ProposedReference(NamedTuple):
    field: Field
    selector: Selector
    writes: int  # among which it was unique
    is_the_same_in_each_run: bool


class Naming:
    """What the runs show of one endpoint's writes."""

    def __init__(self, endpoint: Endpoint, clean: Run, runs: list[Run]) -> None:
        self._endpoint = endpoint
        self._clean = clean
        self._writes = clean.tries_at(endpoint)
        self._comparisons = [(run, Comparison(endpoint, clean, run)) for run in runs if run.tries_at(endpoint)]
        self._unique = [field for field in self._writes[0].fields if self._is_unique(field)]
        self.resends = [pair for run, comparison in self._comparisons for pair in self._resends_in(run, comparison)]
        self._changing = {
            field
            for first, again in self.resends
            for field in first.fields.keys() | again.fields.keys()
            if first.fields.get(field) != again.fields.get(field)
        }
        if self.resends:  # a timestamp changes too, though a resend within the same second does not show that
            readings = {field for one in self._writes for field in one.clock_readings} - self._kept_readings()
            if self._differ_without(self._changing | readings):
                self._changing |= readings

    @property
    def is_a_login(self) -> bool:
        """Only its last word counts, since a write may well lie under /sessions or hold a password."""
        last_word = re.split("[/#: ]", str(self._endpoint).rstrip("/"))[-1]
        return _LOGIN.search(last_word) is not None and self.name() is None

    def name(self) -> ProposedReference | None:
        ranked = [(rank, field) for field in self._unique if self._may_name(field) and (rank := self._rank(field))]
        if not ranked:
            return None
        _, field = max(ranked, key=lambda pair: (self._is_stable(pair[1]), pair[0], -len(pair[1].steps)))
        return ProposedReference(field, self._writes[0].selectors[field], len(self._writes), self._is_stable(field))

    def names_to_ignore(self) -> list[str]:
        """`idempotency.ignore` matches a name at any depth, so the names of constant fields are left out."""
        staying = {field.name for one in self._writes for field in one.fields.keys() - self._changing}
        names = {field.name for field in self._changing if self._is_safe_to_ignore(field)} - staying - {""}
        key_header = (self._writes[0].rule.policy.idempotency.header or "").lower()
        return sorted(
            name for name in names if name.isprintable() and (name == key_header or not _SAYS_WHO_CALLS.search(name))
        )

    def is_each_change_ignored(self) -> bool:
        return {field.name for field in self._changing} <= set(self.names_to_ignore())

    def has_writes_alike(self) -> bool:
        """Whether a new write would look like a resend, once `ignore` has its names."""
        ignored = {*self.names_to_ignore(), *self._writes[0].rule.policy.idempotency.ignore}
        return not self._differ_without(
            {field for one in self._writes for field in one.fields if field.name in ignored}
        )

    def _differ_without(self, fields: set[Field]) -> bool:
        """Whether the saved writes all differ in some other field. Refused ones may repeat, as after a new login."""
        saved = {one.write for one in self._clean.arrivals_at(self._endpoint) if one.is_accepted}
        return len({one.likeness(without=fields) for one in saved}) == len(saved)

    def _is_safe_to_ignore(self, field: Field) -> bool:
        """True for a field that is in every write, or only in resends. Any other may be data, as a map's key is."""
        has_it = [any(other.name == field.name for other in one.fields) for one in self._writes]
        if not any(has_it):
            return _PLAIN_NAME.fullmatch(field.name) is not None
        is_in_each_resend = all(field in again.fields for first, again in self.resends if field in first.fields)
        return all(has_it) and is_in_each_resend

    def _kept_readings(self) -> set[Field]:
        """The timestamps that a resend over a second later still has. They date the order, and not the try."""
        later = [(first, again) for first, again in self.resends if again.at > first.at + 1]
        return {one for first, again in later for one in first.fields if first.fields[one] == again.fields.get(one)}

    def _resends_in(self, run: Run, comparison: Comparison) -> list[tuple[Try, Try]]:
        first = run.struck
        if first is None or first.endpoint != self._endpoint:
            return []

        def is_a_resend(again: Try) -> bool:
            if comparison.tells_writes_apart:
                return comparison.content_of(again) == comparison.content_of(first)
            agreeing = (field for field in self._unique if again.fields.get(field) == first.fields.get(field))
            return again.path == first.path and any(self._rank(field) for field in agreeing)

        tries = run.tries_at(self._endpoint)
        later = tries[tries.index(first) + 1 :]
        resends = [again for again in later if is_a_resend(again)]
        if not (resends or comparison.tells_writes_apart) and len(tries) > len(self._writes):
            resends = [again for again in later[:1] if comparison.content_of(again) == comparison.content_of(first)]
        return [(first, again) for again in resends]

    def _is_unique(self, field: Field) -> bool:
        """Among the writes to one path, as a reference has to be."""
        if any(field not in one.selectors or field in one.clock_readings for one in self._writes):
            return False
        return len({(one.path, one.fields[field]) for one in self._writes}) == len(self._writes)

    def _is_stable(self, field: Field) -> bool:
        return all(field in comparison.stable for _, comparison in self._comparisons)

    def _may_name(self, field: Field) -> bool:
        """A reference is shown unmasked, so it must be no secret. One that changes with each run may be a nonce."""
        if field in self._changing or not all(map(str.isprintable, field.steps)):
            return False
        if _SAYS_WHO_CALLS.search(field.name) or re.search("passw|sign", field.name, re.I):
            return False
        return (self._is_stable(field) or bool(self.resends)) and not self._is_a_foreign_key(field)

    def _is_a_foreign_key(self, field: Field) -> bool:
        """Whether each value came up at another endpoint first.

        An order line's order number is such a field. It is unique only while each order has one line.
        """
        known: set[str] = set()
        wanted = {one: one.fields[field][0] for one in self._writes}
        for arrival in self._clean.arrivals:
            if arrival.write.endpoint != self._endpoint:
                known |= arrival.reply_values.union(*arrival.write.fields.values())
            elif arrival.write in wanted and wanted[arrival.write] not in known:
                return False
        return True

    def _rank(self, field: Field) -> int:
        """0 for a field that should not be proposed."""
        words = _words_in(field.name)
        around = _words_in(" ".join(field.steps[-3:])) if field.kind in ("json", "xml") else words
        subject = {word.removesuffix("s") for word in _words_in(str(self._endpoint))}
        if words & _NAMES_A_MEASURE or around & (_NAMES_ANOTHER_THING - subject):
            return 0
        is_about_the_write = bool(words & (_NAMES_A_DOCUMENT | subject))
        is_a_foreign_key = words > {"id"} and not is_about_the_write  # such as `employee_id` in a timesheet
        is_named_so = not is_a_foreign_key and (
            bool(words & _NAMES_SOMETHING) or any(word.endswith(_ENDS_A_NAME) for word in words)
        )
        values = [one.fields[field][0] for one in self._writes]
        looks_so = len(values) > 1 and len({one.path for one in self._writes}) == 1
        looks_so = looks_so and all(map(_LIKE_AN_ID.fullmatch, values))
        if not (is_named_so or looks_so):
            return 0
        return 1 + 2 * is_named_so + 2 * is_about_the_write + looks_so


def _words_in(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}
