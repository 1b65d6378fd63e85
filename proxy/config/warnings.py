"""What is valid in a file, and most likely wrong. Only `check` says so, since a person may know better."""

from collections.abc import Iterator

from proxy.addresses import Url
from proxy.config import apis
from proxy.config.checks import Setting
from proxy.config.document import Fault, place_of
from proxy.config.extras import require_extras
from proxy.config.models import Acceptance, Policy
from proxy.config.rules import Config, Host, Rule
from proxy.config.selection import api_of
from proxy.config.values import format_duration
from proxy.failure import StartError

_MAY_FOLLOW_A_SAVE = {500, 502, 504}
_NOT_REPEATABLE = {"POST", "PATCH"}


def warnings_of(config: Config) -> Iterator[str]:
    for place, message in doubtful_settings(config):
        yield f"{config.path}:{place.line}: warning: {place.key}: {message}"
    for path, file in config.secret_files.items():
        if file.has_stray_characters:
            yield f"{path}: warning: a space, a blank line or an invisible character is taken as part of this secret"
    try:
        require_extras(config)
    except StartError as missing:  # no error, since the file may be meant for another machine
        yield f"warning: {missing}"


def doubtful_settings(config: Config) -> list[Fault]:
    """In the order of their lines. A setting that several hosts or routes inherit is named once."""
    found = {
        Fault(place_of(rule.source, setting), message)
        for host in (config.unlisted, *config.hosts.values())
        for rule in host.rules
        for setting, message in _of_rule(host, rule)
    }
    found |= set(_client_limits_in_tunnels(config))
    return sorted(found | {fault for host in config.hosts.values() for fault in _hidden_routes(host)})


def _client_limits_in_tunnels(config: Config) -> Iterator[Fault]:
    for client in config.clients.values():
        for (name, port), limit in client.limits.items():
            if not config.host(name, port or 443).intercepted:
                yield Fault(
                    limit.source.place, "HTTPS to this host is tunnelled, past any limit; name it under `hosts`"
                )


def _of_rule(host: Host, rule: Rule) -> Iterator[tuple[Setting, str]]:
    policy = rule.policy
    if rule is host.rule and (methods := policy.retry.methods & _NOT_REPEATABLE):
        risk = f"every {' and '.join(sorted(methods))} is sent again after a lost reply, so an order can be saved twice"
        yield ("retry", "methods"), f"{risk}; set it on the routes that only read"
    yield from _statuses_that_prove_nothing(policy)
    yield from _units_that_nothing_counts(host, rule)
    if policy.lookup and policy.reference:
        yield from _of_lookup(policy)
    if policy.cache and "cache" in rule.layers[-1] and rule.route_method not in (None, "GET"):
        yield ("cache",), f"only the replies to GETs are kept, and this route is for {rule.route_method}"
    if policy.follow and policy.follow.url and not policy.follow.until:
        yield ("follow", "url"), "without `until`, the first poll that gets a 200 is taken for the result"
    if policy.login and policy.login.token.kind == "cookie" and "set" not in rule.source["login"]:
        example = f'set: {{Cookie: "{policy.login.token.argument}={{token}}"}}'
        yield ("login", "token"), f"this cookie is sent as a bearer token; to send it as a cookie, add `{example}`"
    if policy.outbox and policy.outbox.reply != Acceptance():
        advice = "with this answer a client cannot tell accepted from saved; watch `outrigger outbox --check`"
        yield ("outbox", "reply"), advice
    if policy.outbox and not policy.aws and _will_be_signed(host, policy):
        problem = "this API's calls are signed, and one whose signature can expire never becomes a job"
        yield ("outbox",), f"{problem}; for SigV4, have the proxy sign them, with `aws`"


def _statuses_that_prove_nothing(policy: Policy) -> Iterator[tuple[Setting, str]]:
    promises: list[tuple[Setting, frozenset[int]]] = [(("retry", "not_processed"), policy.retry.not_processed)]
    for n, reply in enumerate(policy.replies):
        if reply.not_processed and not reply.when:
            promises.append((("replies", n, "not_processed"), reply.status))
    for setting, statuses in promises:
        if doubtful := sorted(statuses & _MAY_FOLLOW_A_SAVE):
            named = " or ".join(map(str, doubtful))
            yield setting, f"a {named} often comes after the API has saved the write, which is then saved twice"


def _units_that_nothing_counts(host: Host, rule: Rule) -> Iterator[tuple[Setting, str]]:
    limit, rules = (rule.host_limit, host.rules) if rule is host.rule else (rule.route_limit, (rule,))
    unit = next((rate.unit for rate in limit.rate if rate.unit), None) if limit else None
    if unit and not any(one.policy.cost or _profile_of(host, one.policy) for one in rules):
        example = "cost: {actual: {json: usage.total_tokens}}"
        yield ("rate_limit",), f"each call counts as 1 of these {unit}; say where a reply has its cost, as in {example}"


def _of_lookup(policy: Policy) -> Iterator[tuple[Setting, str]]:
    assert policy.lookup is not None
    timeouts = policy.timeouts
    longest_wait = min(timeouts.wait, timeouts.write_wait, timeouts.total)
    if not policy.outbox and (policy.lookup.after or 0) >= longest_wait:
        problem = f"a write waits {format_duration(longest_wait)} at most, so one that is missing is never sent again"
        yield ("lookup", "after"), f"{problem}; shorten this, lengthen `timeouts.total`, or add `outbox: true`"
    if not policy.once:
        yield ("lookup",), "a lookup is for references that are never used twice, so add `once: true` beside it"


def _profile_of(host: Host, policy: Policy) -> str | None:
    name = (host.key or "").rpartition(":")[0] if host.port else host.key or ""
    return api_of(policy, Url("https", name, 443))[0]


def _will_be_signed(host: Host, policy: Policy) -> bool:
    profile = _profile_of(host, policy)
    return policy.timeouts.signature is not None or (profile is not None and apis.profile(profile).is_signed)


def _hidden_routes(host: Host) -> Iterator[Fault]:
    """The first route that matches wins, so a guard below a wider route guards nothing."""
    for position, rule in enumerate(host.route_rules):
        if host.routes is not None and (wider := host.routes.hiding(position)) is not None:
            line = wider.layers[-1].place.line
            yield Fault(rule.layers[-1].place, f"no call gets this route, as the one on line {line} takes them first")
