"""The settings that a rehearsal's evidence speaks for. None of them makes the proxy resend a write."""

from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.config.models import Policy
from proxy.config.rules import Host, Rule
from proxy.config.values import format_duration
from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.naming import Naming, ProposedReference
from proxy.rehearsal.record import Fault
from proxy.rehearsal.rehearsal import Findings

_SHARE_OF_THE_TIMEOUT = 0.9
_DEDUPE = "10min"


class Line(NamedTuple):
    keys: tuple[str, ...]
    value: object
    comment: str


class RouteLines(NamedTuple):
    endpoint: Endpoint
    lines: list[Line]
    writes: int
    matched: int | None  # the place of the route that its writes match today
    has_its_own_route: bool  # that route is for this endpoint alone; if not, a new one goes before it


@dataclass(slots=True)
class HostLines:
    name: str
    is_new: bool
    lines: list[Line] = field(default_factory=list)
    routes: list[RouteLines] = field(default_factory=list)


def naming_of(endpoint: Endpoint, findings: Findings) -> Naming:
    return Naming(endpoint, findings.clean, list({id(one.run): one.run for one in findings.results}.values()))


def suggestions_for(findings: Findings) -> list[HostLines]:
    hosts: dict[str, HostLines] = {}
    for name, host in findings.clean.hosts.items():
        suggested = hosts.setdefault(host.key or name, HostLines(host.key or name, is_new=host.key is None))
        suggested.lines = suggested.lines or _timeout(name, host, findings)
        for endpoint in (one for one in findings.endpoints if one.host == name):
            if lines := lines_for(endpoint, findings):
                suggested.routes.append(_placed(endpoint, lines, findings))
    return [one for one in hosts.values() if one.is_new or one.lines or one.routes]


def lines_for(endpoint: Endpoint, findings: Findings) -> list[Line]:
    counts = [(result.fault, result.counts[endpoint]) for result in findings.results if endpoint in result.counts]
    if has_unconfirmed_keys(endpoint, findings):
        # `once` would end the resends under these keys, so a rerun alone is no reason for it.
        counts = [(fault, count) for fault, count in counts if fault is not Fault.RERUN]
    twice = list(dict.fromkeys(fault for fault, count in counts if count.saved_twice))
    resent: list[Fault] = [fault for fault in twice if fault is not Fault.RERUN]
    lost = list(dict.fromkeys(fault for fault, count in counts if count.lost))
    writes = findings.clean.tries_at(endpoint)
    rule = writes[0].rule
    naming = naming_of(endpoint, findings)
    if not (twice or lost) or naming.is_a_login or writes[0].has_repeatable_method:
        return []
    policy = rule.policy
    lines = []
    name = None if policy.reference else naming.name()
    if naming.has_writes_alike():  # whatever stopped a resend would stop the next write too
        return []
    if name is not None:
        lines.append(Line(("reference",), {name.selector.kind: name.selector.argument}, _evidence(name, naming)))
    has_its_own = len({(one.path, one.reference) for one in writes if one.reference}) == len(writes)
    is_lasting = has_its_own or (name is not None and name.is_the_same_in_each_run)
    creates = endpoint.method == "POST"  # an update comes again with the same reference, on purpose
    if is_lasting and creates and "once" not in rule.source:
        confirm = "Confirm: does a second write with one reference never make sense?"
        lines.append(Line(("once",), True, f"{_harm(twice, lost)}. {confirm}"))
    elif resent and not policy.once:
        lines += _without_once(policy, resent)
    is_guarded = bool(lines or policy.once or policy.idempotency.dedupe)
    changing = [one for one in naming.names_to_ignore() if one not in policy.idempotency.ignore]
    if changing and is_guarded:
        comment = "new in each resend. Confirm: do two different writes always differ in something else?"
        lines.append(Line(("idempotency", "ignore"), [*sorted(policy.idempotency.ignore), *changing], comment))
    return lines


def has_unconfirmed_keys(endpoint: Endpoint, findings: Findings) -> bool:
    arrivals = findings.clean.arrivals_at(endpoint)
    return any(one.idempotency_key and not one.write.rule.policy.idempotency.is_confirmed for one in arrivals)


def _without_once(policy: Policy, resent: list[Fault]) -> list[Line]:
    lines = []
    if not policy.idempotency.dedupe:
        confirm = "Confirm: may the same write be refused for this long, while the first is in doubt?"
        lines.append(Line(("idempotency", "dedupe"), _DEDUPE, f"{_harm(resent, [])}. {confirm}"))
    # `dedupe` lets the resend after a 500 through, unless a rule calls that `unknown`. Such a rule is not suggested
    # where it would hide the file's own rules, or let a lookup resend the write.
    if Fault.ERROR_AFTER_SAVE in resent and not (policy.replies or policy.lookup):
        comment = f"{_harm([Fault.ERROR_AFTER_SAVE], [])}. Confirm: can this API save a write and still answer 500?"
        lines.append(Line(("replies",), [{"status": 500, "means": "unknown"}], comment))
    return lines


def _harm(twice: list[Fault], lost: list[Fault]) -> str:
    harms = {"saved twice": twice, "lost unlisted": lost}
    return "; ".join(f"{harm} after {', '.join(faults)}" for harm, faults in harms.items() if faults)


def _evidence(name: ProposedReference, naming: Naming) -> str:
    among = f"unique among {name.writes} writes, which may be chance" if name.writes > 1 else "seen in one write only"
    resent = ", and the same in each resend" if naming.resends else ""
    runs = "" if name.is_the_same_in_each_run else "; it is new in each run, so it cannot stop a rerun"
    return f"{among}{resent}{runs}. Confirm: is `{name.field.name}` never used twice?"


def _timeout(name: str, host: Host, findings: Findings) -> list[Line]:
    measured = [one.run.gave_up_after for one in findings.results if one.endpoint.host == name]
    if not (timeout := min(filter(None, measured), default=0)) or host.rule.policy.timeouts.has_total:
        return []
    total = round(timeout * _SHARE_OF_THE_TIMEOUT, 1 if timeout < 10 else 0)
    comment = f"the program gave up after {timeout:.1f} s. Confirm: does it wait no longer for any call to this host?"
    return [Line(("timeouts", "total"), format_duration(total), comment)] if total else []


def _placed(endpoint: Endpoint, lines: list[Line], findings: Findings) -> RouteLines:
    writes = findings.clean.tries_at(endpoint)
    host = writes[0].host
    rule = writes[0].rule
    matched = next((n for n, one in enumerate(host.route_rules) if one.layers is rule.layers), None)
    is_shared = any(one.endpoint != endpoint and one.rule.layers is rule.layers for one in findings.clean.tries)
    is_its_own = matched is not None and not is_shared and _is_as_narrow(rule, endpoint)
    return RouteLines(endpoint, lines, len(writes), matched, is_its_own)


def _is_as_narrow(rule: Rule, endpoint: Endpoint) -> bool:
    """A wider route may take other writes than this run made."""
    has_its_operation = bool(rule.route_conditions or not endpoint.operation)
    return rule.route_method is not None and "**" not in rule.route_key and has_its_operation
