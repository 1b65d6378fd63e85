"""outrigger explain"""

import json
import os
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from math import inf
from typing import Any
from urllib.parse import unquote

from multidict import CIMultiDict

from proxy import addresses
from proxy.cli.saved_reply import read_file, read_reply, tried
from proxy.cli.table import print_table
from proxy.cli.verdict import LABELS, CallInWords
from proxy.config.checks import may_be_secret
from proxy.config.document import Place, Table
from proxy.config.load import load
from proxy.config.models import Policy, ReplyRule
from proxy.config.rules import Config
from proxy.config.schema import as_typed
from proxy.config.selection import select
from proxy.config.selectors import Content
from proxy.config.substitution import Substituted, is_from_a_file
from proxy.config.validation import block_model
from proxy.config.values import format_duration
from proxy.failure import StartError
from proxy.message import Reply, Request, to_wire
from proxy.observe import mask
from proxy.observe.console import plain
from proxy.policy.idempotency import is_git_fetch
from proxy.policy.signatures import sigv4_of, why_not_signed
from proxy.policy.verdict import BUILT_IN

Setting = tuple[str, object, Place | None]

_WIDTH = 110


def main(arguments: Namespace) -> int:
    config = load(arguments.config)
    method = arguments.method.upper()
    try:
        url = addresses.url(arguments.url if "://" in arguments.url else f"https://{arguments.url}")
    except ValueError as error:
        raise StartError(f"URL: {error}") from None
    headers = CIMultiDict(
        (name.strip(), value.strip()) for name, _, value in (h.partition(":") for h in arguments.header)
    )
    body = read_file(arguments.data[1:]) if arguments.data.startswith("@") else os.fsencode(arguments.data)
    explained = _explain(config, method, url, headers, body, arguments.reply and read_reply(arguments.reply))
    if arguments.json:
        print(json.dumps(explained, indent=2))
        return 0
    print(plain(f"{method} {explained['url']}"), end="\n\n")
    for name, text in explained["on"].items():
        print(textwrap.fill(plain(text), _WIDTH, initial_indent=f"{LABELS[name]:20}", subsequent_indent=" " * 20))
    print()
    for label, text in (
        ("Host", explained["host"] or "none matches, so `defaults` apply"),
        ("Route", explained["route"] or "none"),
        ("Profile", ", route ".join(filter(None, (explained["api"], explained["api_route"]))) or "none"),
        ("Way", explained["way"]),
    ):
        print(f"{label:9}{plain(text)}")
    print()
    rules = [(str(n), rule["source"], rule["rule"]) for n, rule in enumerate(explained["replies"], 1)]
    if rules := [one for one in rules if one[1] != "default" or arguments.all or arguments.reply]:
        print_table(("", "FROM", "RULE FOR REPLIES"), rules)
        print()
    if reply := explained.get("reply"):
        print_table(("THE SAVED REPLY", ""), [(name, _shown(value)) for name, value in reply.items()])
        return 0
    rows = [(name, _shown(setting["value"]), setting["source"]) for name, setting in explained["settings"].items()]
    if rows := [row for row in rows if row[2] != "default" or arguments.all]:
        print_table(("SETTING", "VALUE", "FROM"), sorted(rows, key=lambda row: row[2] == "default"))
    if not arguments.all:
        print("Every other setting has its default, which --all shows.")
    return 0


def _explain(
    config: Config, method: str, url: addresses.Url, headers: CIMultiDict[str], body: bytes, reply: Reply | None
) -> dict[str, Any]:
    host = config.host(url.host, url.port)
    path = url.path.partition("?")[0] or "/"
    found = select(host, url._replace(path=""), method, path, Content(url.path, headers, body))
    rule = found.merged()
    policy = rule.policy
    request = _request(method, url, headers)
    judged = CallInWords(policy, request, body)
    idempotency = judged.idempotency
    words = judged.in_words()
    settings = [
        setting for setting in _settings(policy, rule.source) if not setting[0].startswith(("rate_limit.", "replies"))
    ]
    settings += _settings(rule.host_limit, host.rule.source.get("rate_limit"), "rate_limit.")
    if rule.route_limit:
        settings += _settings(rule.route_limit, rule.source.get("rate_limit"), "route.rate_limit.")
    if rule.api_limit:
        settings += [one for one in _settings(rule.api_limit, rule.api_source, "api.rate_limit.") if one[2]]
    for client in config.clients.values():
        if (own := client.limit_at(url.host, url.port)) is not None:
            settings += [
                one for one in _settings(own.settings, own.source, f"clients.{client.name}.rate_limit.") if one[2]
            ]
    denied = host.key is None and config.server.unlisted == "deny"
    tunnelled = url.scheme == "https" and not host.intercepted
    way = "intercepted, so the policy applies" if url.scheme == "https" else "plain HTTP, so the policy applies"
    verdict = _whether_retried(policy, method, repeatable=idempotency.repeatable, is_a_fetch=is_git_fetch(request))
    if denied:
        way = "refused: the host is not named, and `server.unlisted` is `deny`"
        verdict = "no"
        words = dict.fromkeys(words, "The call is refused, and never sent.")
    elif tunnelled:
        way = "tunnelled (CONNECT), so NO policy applies; name the host under `hosts` to intercept it"
        verdict = f"no, in a tunnel. If it were intercepted: {verdict}"
        words = dict.fromkeys(words, "As with no proxy, since the call is only tunnelled.")
    elif policy.aws is not None and (scope := sigv4_of(request)) is not None:
        if refusal := why_not_signed(scope, policy.aws):
            way = "refused: `aws` does not sign it"
            verdict = "no"
            words = dict.fromkeys(words, f"The call is refused, and never sent. {refusal}")
        else:
            way += f"; each attempt is signed anew, for {scope.service} in {scope.region}"
    rules = [*policy.replies, *BUILT_IN]
    places = [*getattr(rule.source.get("replies"), "places", {}).values(), *[None] * len(BUILT_IN)]
    explained: dict[str, Any] = {
        "method": method,
        "url": f"{url.scheme}://{url.authority}{mask.path(unquote(path))}",
        "host": host.key,
        "route": rule.route or None,
        "api": found.profile and found.profile.name,
        "api_route": found.route and found.route.name,
        "way": way,
        "write": idempotency.write,
        "repeatable": idempotency.repeatable,
        "retried": idempotency.repeatable and verdict.startswith("yes"),
        "verdict": verdict,
        "on": words,
        "replies": [
            {"rule": _described(one, str if place and place.profile else mask.text), "source": _source(config, place)}
            for one, place in zip(rules, places, strict=True)
        ],
        "settings": {name: {"value": value, "source": _source(config, place)} for name, value, place in settings},
    }
    if reply is not None:
        matched, outcome = tried(reply, policy, idempotency)
        tests = [(one.status, one.when) for one in rules]
        explained["reply"] = {"rule": matched and tests.index((matched.status, matched.when)) + 1, **outcome}
    return explained


def _request(method: str, url: addresses.Url, headers: CIMultiDict[str]) -> Request:
    request = Request.made(method, url.path or "/")
    request.headers = headers
    request.block = "".join(f"\r\n{name}: {to_wire(value)}" for name, value in headers.items())
    return request


def _source(config: Config, place: Place | None) -> str:
    if place is None:
        return "default"
    return f"profile {place.profile}:{place.line}" if place.profile else f"{config.path}:{place.line}"


def _described(rule: ReplyRule, shown: Callable[[str], str]) -> str:
    classes = [n for n in range(2, 6) if rule.status.issuperset(range(n * 100, n * 100 + 100))]
    statuses = [*(str(s) for s in sorted(rule.status) if s // 100 not in classes), *(f"{n}xx" for n in classes)]
    when = "".join(f" and {shown(str(condition))}" for condition in rule.when)
    wait = format_duration(rule.wait) if isinstance(rule.wait, float) else rule.wait
    effects = (
        rule.means,
        {True: "not processed", False: "may have been processed", None: ""}[rule.not_processed],
        wait and f"wait {wait}",
        rule.scope and f"scope {rule.scope}",
    )
    return f"{', '.join(statuses) or 'any status'}{when}: {', '.join(effect for effect in effects if effect)}"


def _retries_are_off(policy: Policy) -> bool:
    return policy.retry.attempts == policy.retry.throttled_attempts == 1


def _whether_retried(policy: Policy, method: str, *, repeatable: bool, is_a_fetch: bool) -> str:
    retry = policy.retry
    header = policy.idempotency.header
    if _retries_are_off(policy):
        return "no: retries are off"
    if repeatable:
        why = f"{method} is in retry.methods" if method in retry.methods else f"it has an idempotency key ({header})"
        why = "it is git's fetch" if is_a_fetch else why
        statuses = _shown(sorted(retry.statuses | retry.not_processed))
        how_long = "until its deadline" if retry.attempts == inf else f"up to {retry.attempts} attempts"
        return f"yes, as {why}: {how_long}, after no reply, throttling or {statuses}"
    after = f" or after {_shown(sorted(retry.not_processed))}" if retry.not_processed else ""
    if any(rule.resends_any for rule in policy.replies):
        after += ", or after a reply that a rule calls not processed"
    mend = f"send an {header} header, or " if header else ""
    return f"only if nothing was sent{after}. For more, {mend}add {method} to retry.methods if it is safe to repeat"


def _settings(model: Any, source: Table | None, prefix: str = "") -> Iterator[Setting]:
    for field in fields(model):
        name = prefix + field.name
        value = getattr(model, field.name)
        written = source.get(field.name) if source is not None else None
        line = source.places[field.name] if source is not None and field.name in source else None
        if is_dataclass(value):
            if field.default is None:  # it is off unless the file names it
                yield name, True, line
            yield from _settings(value, written, f"{name}.")
        elif (not field.repr and value) or is_from_a_file(written):
            yield name, mask.HIDDEN, line
        elif isinstance(value, dict) and isinstance(written, Table):
            for header, text in written.items():
                secret = may_be_secret(header, text)
                yield f"{name}.{header}", mask.HIDDEN if secret else mask.text(text), written.places[header]
        elif isinstance(value, addresses.Url) or (name == "login.url" and not isinstance(written, Substituted)):
            yield name, mask.url(str(value)), line
        elif isinstance(value, str) and isinstance(written, Substituted):
            yield name, mask.HIDDEN, line
        else:
            yield name, False if block_model(field.type) else as_typed(field, value), line


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value in (None, {}) else str(value).lower() if isinstance(value, bool) else str(value)
