"""Faults in a combination of settings, each of which is valid alone."""

import re
import ssl
from collections.abc import Iterator
from dataclasses import replace

from proxy.config import apis
from proxy.config.document import Fault, place_of
from proxy.config.models import CREDENTIALS, Aws, Follow, Login, Lookup, Policy, RateLimit, ReplyRule, Tls
from proxy.config.rules import Config, Host, Rule
from proxy.config.selectors import Selector
from proxy.config.substitution import Substituted, by_path, is_from_a_file
from proxy.config.templates import PLACEHOLDER, body_kind
from proxy.message import CREDENTIAL_NAME

Setting = tuple[str | int, ...]  # its path in a policy, such as ("replies", 0, "means")


def faults_between(config: Config) -> Iterator[Fault]:
    defaults = config.unlisted.rule
    for setting in (*added_credentials(defaults.policy), *_of_one_api(defaults.policy)):
        yield Fault(place_of(defaults.source, setting), "belongs to one API: move it from `defaults` to that host")
    checked: set[Tls] = set()
    for rule in config.rules():
        for name in ("outbox", "cache", "follow"):
            if rule.layers[-1].get(name, True) is None:
                yield Fault(rule.layers[-1].places[name], f"write `{name}: true` for the defaults, or `{name}: false`")
        for setting, message in _policy_faults(rule.policy, checked):
            yield Fault(place_of(rule.source, setting), message)
    for host in config.hosts.values():
        yield from _settings_without_reference(host)
        yield from _once_for_reads(host)
    if config.server.allow_clients is None and not config.clients:
        yield from _open_credentials(config)


def added_credentials(policy: Policy) -> Iterator[Setting]:
    yield from ((name,) for name in CREDENTIALS if getattr(policy, name))
    if policy.tls.cert:
        yield ("tls", "cert")
    for block, headers in (("set", policy.headers.set), ("default", policy.headers.default)):
        for name, value in headers.items():
            if CREDENTIAL_NAME.search(name) or is_from_a_file(value):
                yield ("headers", block, name)


def may_be_secret(header: str, value: str) -> bool:
    return bool(CREDENTIAL_NAME.search(header)) or isinstance(value, Substituted)


def without_credentials(policy: Policy) -> Policy:
    def harmless(headers: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in headers.items() if not may_be_secret(name, value)}

    edits = replace(policy.headers, set=harmless(policy.headers.set), default=harmless(policy.headers.default))
    return replace(policy, headers=edits, oauth2=None, login=None, aws=None)


def _of_one_api(policy: Policy) -> Iterator[Setting]:
    """The settings that cannot be right for every host."""
    if policy.upstream:
        yield ("upstream",)
    if policy.idempotency.generate:
        yield ("idempotency", "generate")
    if policy.api:
        yield ("api",)
    if policy.lookup:
        yield ("lookup",)
    if policy.once:
        yield ("once",)
    if policy.tls.legacy:
        yield ("tls", "legacy")


def _settings_without_reference(host: Host) -> Iterator[Fault]:
    """`lookup` and `once` need a `reference`. For a host's, it is enough that one of its routes has one."""
    for rule in host.rules:
        inheriting = host.rules if rule is host.rule else (rule,)
        for name in ("lookup", "once"):
            is_set_here = getattr(rule.policy, name) and name in rule.layers[-1]
            if is_set_here and not any(one.policy.reference for one in inheriting):
                yield Fault(place_of(rule.source, (name,)), "needs a `reference` beside it, such as {json: order_no}")


def _once_for_reads(host: Host) -> Iterator[Fault]:
    for rule in host.route_rules:
        is_for_reads = rule.route_method == "GET" and "GET" in rule.policy.retry.methods
        if is_for_reads and rule.policy.once and "once" in rule.layers[-1]:
            advice = "guards only writes; if this GET saves something, add `retry: {methods: []}` to its route"
            yield Fault(place_of(rule.source, ("once",)), advice)


def _lookup_faults(lookup: Lookup) -> Iterator[tuple[str, str]]:
    if lookup.found.kind == "query":
        yield "found", 'a reply has no query; write a selector such as {json: "items[0]"}'
    texts = {"url": lookup.url, "body": lookup.body or "", "headers": "\n".join(lookup.headers.values())}
    if not any("{reference}" in text for text in texts.values()):
        yield "url", "needs {reference} where the write's reference goes, here or in `body`"
    for key, text in texts.items():
        unknown = set(PLACEHOLDER.findall(text)) - {"reference", *lookup.values}
        # In a body, braces may be the API's own, as in GraphQL.
        if key != "body" and (unknown or re.search("[{}]", PLACEHOLDER.sub("", text))):
            yield key, "takes no other placeholder than {reference} and the names under `values`"
    if unused := [name for name in lookup.values if not any(f"{{{name}}}" in text for text in texts.values())]:
        undefined = sorted(set(PLACEHOLDER.findall(texts["body"])) - {"reference", *lookup.values})
        hint = f"; is {{{undefined[0]}}} meant for it?" if undefined else ""
        yield "values", f"{{{unused[0]}}} stands nowhere in `url`, `body` or `headers`{hint}"
    if "reference" in lookup.values:
        yield "values", "{reference} is the write's own; choose another name"
    if lookup.body is not None and lookup.method != "POST":
        yield "body", "needs `method: POST`"
    if lookup.body is not None and body_kind(lookup.headers) is None:
        yield "body", "needs a Content-Type of JSON, XML or a form under `headers`, by which its values are escaped"


def _login_faults(login: Login) -> Iterator[tuple[str, str]]:
    bodies = [name for name in ("json", "form", "body") if getattr(login, name) is not None]
    if len(bodies) > 1:
        yield bodies[1], f"a request has one body, and this one has `{bodies[0]}` too"
    if bodies and login.method == "GET":
        yield bodies[0], "needs `method: POST`"
    if login.body is not None and "content-type" not in map(str.lower, login.headers):
        yield "body", "needs a Content-Type under `headers`, by which its values are escaped"
    if not any("{token}" in text for text in login.set.values()):
        yield "set", 'needs {token} where the token goes, as in {Cookie: "sid={token}"}'
    if isinstance(login.lifetime, Selector) and login.lifetime.kind == "query":
        yield "lifetime", "a reply has no query; write a selector such as {json: expires_in}"
    if not login.lifetime:
        yield "lifetime", "must be more than 0"
    names_a_jwt = "{jwt}" in repr(by_path((login.url, login.headers, login.json, login.form, login.body)))
    if login.jwt and not names_a_jwt:
        yield "jwt", "{jwt} stands nowhere in `url`, `headers`, `json`, `form` or `body`"
    if names_a_jwt and not login.jwt:
        yield "jwt", "{jwt} needs `jwt: {key: FILE, claims: {…}}`"


def _aws_faults(aws: Aws) -> Iterator[tuple[str, str]]:
    if not aws.services:
        yield "services", "name at least one, such as [sqs]"
    if aws.access_key_id and not aws.secret_access_key:
        yield "access_key_id", "needs `secret_access_key` beside it"
    for name in ("secret_access_key", "session_token"):
        if getattr(aws, name) and not aws.access_key_id:
            yield name, "needs `access_key_id` beside it"


def _follow_faults(follow: Follow) -> Iterator[tuple[str, str]]:
    selectors = {"url": [follow.url], "result": [follow.result]}
    selectors |= {"until": [one.selector for one in follow.until], "failed": [one.selector for one in follow.failed]}
    for key, some in selectors.items():
        if any(one is not None and one.kind == "query" for one in some):
            yield key, "a reply has no query; write a selector such as {json: status}"
    for key in ("until", "failed"):
        written = [one for one in getattr(follow, key) if one.selector.kind == "header"]
        if any(one.selector.argument.lower() in ("status", "state", "body") for one in written):
            yield key, "this tests a header; for the body, write a condition such as {json: status, is: done}"


def _policy_faults(policy: Policy, checked: set[Tls]) -> Iterator[tuple[Setting, str]]:
    """`checked` has the TLS settings whose files were loaded already, which is slow."""
    limit = policy.rate_limit
    key_header = policy.idempotency.header
    if limit.burst and not limit.rate:
        yield ("rate_limit", "burst"), "needs a `rate` beside it"
    if limit.repeats_a_period:
        yield ("rate_limit", "rate"), "has two rates for one period"
    if policy.api and policy.api not in apis.names():
        yield ("api",), f"no profile has this name; there are: {', '.join(apis.names())}"
    for n, reply in enumerate(policy.replies):
        yield from ((("replies", n, key), message) for key, message in _reply_faults(reply))
    if policy.idempotency.generate and not key_header:
        yield ("idempotency", "generate"), "needs `idempotency.header`"
    if policy.oauth2 and policy.oauth2.client_secret is None and not policy.oauth2.refresh_token:
        yield ("oauth2",), "needs `client_secret`"
    if policy.oauth2 and "refresh_token" in policy.oauth2.params:
        yield ("oauth2", "params", "refresh_token"), "belongs directly under `oauth2`, where its successors are kept"
    if len(blocks := [name for name in CREDENTIALS if getattr(policy, name)]) > 1:
        yield (blocks[1],), f"cannot apply together with `{blocks[0]}`; write `{blocks[0]}: false` beside it"
    if policy.login:
        yield from ((("login", key), message) for key, message in _login_faults(policy.login))
    if policy.aws:
        yield from ((("aws", key), message) for key, message in _aws_faults(policy.aws))
    if policy.lookup:
        yield from ((("lookup", key), message) for key, message in _lookup_faults(policy.lookup))
    if policy.follow:
        yield from ((("follow", key), message) for key, message in _follow_faults(policy.follow))
    if policy.outbox and policy.outbox.reply.status == 204 and policy.outbox.reply.body:
        yield ("outbox", "reply", "body"), "a 204 has no body; write `status: 200`"
    if any(status < 400 for status in policy.retry.not_processed):
        yield ("retry", "not_processed"), "takes statuses of 400 and up; resending after a success duplicates writes"
    for block, headers in (("set", policy.headers.set), ("default", policy.headers.default)):
        seen = set()
        for name in headers:
            if name.lower() in seen:
                yield ("headers", block, name), "duplicate key; letter case does not matter in a header's name"
            elif name.lower() == (key_header or "").lower():
                yield ("headers", block, name), "one key for all calls would lose writes; use `idempotency.generate`"
            seen.add(name.lower())
    if policy.tls not in checked:
        checked.add(policy.tls)
        yield from _tls_faults(policy.tls)


def _reply_faults(rule: ReplyRule) -> Iterator[tuple[str, str]]:
    says_nothing_was_done = rule.not_processed or rule.means in ("token_expired", "spent")
    if (rule.not_processed, rule.means) in ((True, "unknown"), (False, "spent")):
        yield "not_processed", f"contradicts `means: {rule.means}`"
    elif says_nothing_was_done and not rule.when and min(rule.status, default=0) < 400:
        yield "not_processed" if rule.not_processed else "means", "would resend writes after a success; add `when`"
    elif rule.means in ("throttled", "temporary", "unknown") and not (rule.status or rule.when):
        yield "means", "would say that of every reply; add `status` or `when`"
    if any(one.selector.kind == "header" and re.search(r"\.|^body$", one.selector.argument) for one in rule.when):
        yield "when", "this tests a header; for the body, write a condition such as {json: error.code, is: busy}"
    if rule.scope and rule.means not in ("throttled", "temporary"):
        yield "scope", "needs `means: throttled` or `means: temporary`"
    if any(condition.selector.kind == "query" for condition in rule.when):
        yield "when", "a reply has no query; put the rule under a route that matches it"


def _tls_faults(tls: Tls) -> Iterator[tuple[Setting, str]]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.key and not tls.cert:
        yield ("tls", "key"), "needs `cert` beside it"
    try:
        if tls.ca:
            context.load_verify_locations(tls.ca)
    except OSError:
        yield ("tls", "ca"), "holds no certificate; give a PEM file (-----BEGIN CERTIFICATE-----)"
    try:
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError:
        yield ("tls", "key" if tls.key else "cert"), "give a PEM certificate and its own key, without a passphrase"


def _open_credentials(config: Config) -> Iterator[Fault]:
    """Whoever can reach the proxy could use the credentials that it adds."""
    if config.server.listen.is_loopback and all(entry.listen.is_loopback for entry in config.server.reverse):
        return
    for rule in config.rules():
        proxy = rule.policy.upstream_proxy
        for setting in (*added_credentials(rule.policy), *([("upstream_proxy",)] if proxy and proxy.user else [])):
            yield Fault(
                place_of(rule.source, setting),
                "adds credentials while the proxy listens beyond loopback; set `clients` or `server.allow_clients`",
            )
            return


def named_limits(rules: list[Rule], faults: list[Fault]) -> dict[str, RateLimit]:
    """The one limit behind each name. A limit that gives only the name takes the numbers from the others."""
    limits: dict[str, RateLimit] = {}
    for rule in rules:
        limit = rule.policy.rate_limit
        if limit.name and (limit.rate or limit.concurrency or limit.allowance):
            first = limits.setdefault(limit.name, limit)
            if replace(limit, adaptive=first.adaptive, queue=first.queue) != first:
                message = "another limit of this name has other settings; make them equal, or give only the name here"
                faults.append(Fault(place_of(rule.source, ("rate_limit", "name")), message))
    for rule in rules:
        if (name := rule.policy.rate_limit.name) and name not in limits:
            message = "no limit of this name has a `rate` or a `concurrency`"
            faults.append(Fault(place_of(rule.source, ("rate_limit", "name")), message))
    return limits
