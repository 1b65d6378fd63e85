"""Finds a call's route in the file and in its API's profile, and lays the one over the other."""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from proxy.addresses import Url
from proxy.config import apis
from proxy.config.apis import Profile, ProfileRoute
from proxy.config.document import Table
from proxy.config.inherit import inherit
from proxy.config.models import IdempotencySettings, Policy, ReplyRule, Retry
from proxy.config.rules import Host, Rule
from proxy.config.selectors import Content
from proxy.config.validation import Validator
from proxy.config.values import is_off

# The blocks in which a profile and the file are merged. A profile's `rate_limit` is not among them: it counts beside
# the file's, or its `per` would split the file's rate.
MERGED = ("retry", "idempotency", "replies", "cost")


class Selection(NamedTuple):
    rule: Rule
    profile: Profile | None = None
    route: ProfileRoute | None = None

    def merged(self) -> Rule:
        """The order is: `defaults`, the profile, its route, the host, and the file's route."""
        rule, profile, route = self
        if profile is None:
            return rule
        defaults, *inner = rule.layers
        of_profile = reduce(inherit, [profile.settings, *([route.settings] if route else [])], Table(defaults.place))
        if "generate" in (keys := of_profile.get("idempotency", {})) and "header" not in keys:
            keys.put("header", IdempotencySettings().header, keys.places["generate"])
        if inner and "dedupe" in keys:  # the profile exempts a poll or a login from the host's `dedupe`
            inner[0] = _without_dedupe(inner[0])
        layers = [layer.only(*MERGED) for layer in (defaults, _not_turned_off(of_profile, defaults), *inner)]
        source = reduce(inherit, layers)
        for block in MERGED:
            if getattr(rule.source.get(block), "turned_off", False):
                source = inherit(source, _turning_off(block, rule.source))
        built = _built(source)
        keys = built.idempotency
        # A profile's `generate` is for its own header. The API is not known to honour another that the file names.
        if keys.header != _built(of_profile.only("idempotency")).idempotency.header:
            keys = replace(keys, generate=keys.generate and rule.policy.idempotency.generate)
        retry, replies = _within_the_files_retries(built, rule)
        for key in rule.source.without(*MERGED):
            source.put(key, rule.source[key], rule.source.places[key])
        if "timeouts" in of_profile:
            source.put("timeouts", _timeouts(rule, of_profile["timeouts"]), of_profile.places["timeouts"])
        timeouts = _built(source.only("timeouts")).timeouts
        policy = replace(
            rule.policy, retry=retry, idempotency=keys, replies=replies, cost=built.cost, timeouts=timeouts
        )
        limit = of_profile.only("rate_limit") if rule.host_limit.adaptive and policy.rate_limit.adaptive else None
        return replace(
            rule,
            policy=policy,
            source=source,
            pauses_host=rule.pauses_host or profile.pauses_host,
            api_limit=_built(limit).rate_limit if limit else None,
            page_size=profile.page_size,
            api_source=limit and limit["rate_limit"],
        )


def select(host: Host, url: Url, method: str, path: str, content: Content) -> Selection:
    """`url` is the base that the call was addressed to, and `path` follows it."""
    rule = _route_in_file(host, method, url.path + path, content) or host.rule
    name, prefix = api_of(rule.policy, url)
    if name is None:
        return Selection(rule)
    profile = apis.profile(name)
    return Selection(rule, profile, profile.routes.find(method, prefix + url.path + path, content))


def _route_in_file(host: Host, method: str, path: str, content: Content) -> Rule | None:
    """A final slash more or less must not take a write past its route.

    Profiles get no such second try. Theirs make calls repeatable, and know only the paths that their vendor documents.
    """
    if (routes := host.routes) is None:
        return None
    other_spelling = path.removesuffix("/") if path.endswith("/") else f"{path}/"
    return routes.find(method, path, content) or routes.find(method, other_spelling, content)


def api_of(policy: Policy, url: Url) -> tuple[str | None, str]:
    """The profile's name, and what comes before the client's path at that API."""
    upstream = policy.upstream
    if policy.api is not None:
        return policy.api or None, upstream.path if upstream else ""
    if (name := apis.name_for(url.host)) or upstream is None:
        return name, ""
    return apis.name_for(upstream.host), upstream.path


def _not_turned_off(of_profile: Table, defaults: Table) -> Table:
    """The profile's settings, less those that `defaults` turns off, which it would otherwise override."""
    kept = of_profile.without(*(key for key in defaults if key != "retry" and _is_off(defaults[key])))
    for key, block in kept.items():
        if isinstance(block, Table) and isinstance(defaults.get(key), Table):
            kept[key] = _not_turned_off(block, defaults[key])
    return kept


def _timeouts(rule: Rule, of_profile: Table) -> Table:
    """The file's, and the profile's where the file has none, since only the file knows how long its clients wait."""
    timeouts: Table = rule.source.get("timeouts", Table(of_profile.place)).without()
    for name, value in of_profile.items():
        if rule.policy.timeouts.is_unset(name):
            timeouts.put(name, value, of_profile.places[name])
    return timeouts


def _without_dedupe(host: Table) -> Table:
    kept = host.without()
    if isinstance(keys := host.get("idempotency"), Table):
        kept["idempotency"] = keys.without("dedupe")
    return kept


def _within_the_files_retries(merged: Policy, rule: Rule) -> tuple[Retry, tuple[ReplyRule, ...]]:
    """A profile resends nothing that the file forbids, by taking a method away or turning `not_processed` off."""
    own = rule.policy.retry
    replies = merged.replies
    methods = merged.retry.methods - (Retry().methods - own.methods) if own.methods else own.methods
    if "not_processed" in rule.source.get("retry", ()) and not own.not_processed:
        replies = tuple(one if one in rule.policy.replies else one.doubting() for one in replies)
    return replace(merged.retry, methods=methods), replies


def _is_off(value: object) -> bool:
    return value is None or is_off(value) or getattr(value, "turned_off", False)


def _turning_off(block: str, source: Table) -> Table:
    table = Table(source.place)
    table.put(block, "false", source.places[block])
    return table


def _built(source: Table) -> Policy:
    policy = Validator(apis.FOLDER, []).build(Policy, source)
    assert policy is not None  # each layer is valid alone
    return policy
