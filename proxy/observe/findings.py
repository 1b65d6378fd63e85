"""What a host's tally says is wrong, with the evidence, and the settings that mend it."""

import math
from typing import Any, NamedTuple

import yaml

from proxy.config.models import Policy
from proxy.config.values import duration, format_duration, rate
from proxy.limits.rate import LONGEST_SPACED
from proxy.observe.console import spoken
from proxy.observe.tally import OTHER_HOSTS, HostTally

_FEW = 3
_MANY_REPEATS = 10
_MORE_TIME = 4  # times a timeout that cuts attempts off
_UNDER_THE_RATE = 0.85  # the advised share of the rate that the API took
_BEFORE_THE_CLIENT = 0.8  # the advised share of the time for which clients wait
_CUT_OFF = "Timeouts cluster"


class Finding(NamedTuple):
    title: str
    evidence: str
    settings: dict[str, Any]


def findings_of(host: HostTally, policy: Policy) -> list[Finding]:
    """`policy` is the host's, by the file as it is now."""
    found = (
        *_timeouts(host),
        _waves(host),
        _impatient_clients(host),
        _hidden_faults(host, policy),
        _repeats(host, policy),
    )
    return [finding._replace(settings=_still_needed(finding, policy)) for finding in found if finding]


def _still_needed(finding: Finding, policy: Policy) -> dict[str, Any]:
    """Its settings, less those that the file already meets. The file may have changed since the log was written."""
    settings = dict(finding.settings)
    for name, advised in settings.get("timeouts", {}).items():
        own = getattr(policy.timeouts, name)
        if own >= duration(advised) if finding.title == _CUT_OFF else own <= duration(advised):
            del settings["timeouts"]
    if "rate_limit" in settings:
        advised = rate(settings["rate_limit"])
        own_rates = (one for one in policy.rate_limit.rate if not one.unit and one.period <= LONGEST_SPACED)
        if any(one.calls / one.period <= advised.calls / advised.period for one in own_rates):
            del settings["rate_limit"]
    return settings


def advised_yaml(findings: dict[str, list[Finding]]) -> str:
    hosts: dict[str, dict[str, Any]] = {}
    for name, found in findings.items():
        policy = hosts[name] = {}
        for key, value in (setting for finding in found for setting in finding.settings.items()):
            policy[key] = policy.get(key, {}) | value if isinstance(value, dict) else value
    hosts = {name: policy for name, policy in hosts.items() if policy and name != OTHER_HOSTS}
    return yaml.safe_dump({"hosts": hosts}, sort_keys=False) if hosts else ""


def _duration(milliseconds: float) -> str:
    return format_duration(max(float(f"{milliseconds:.2g}"), 1) / 1000)


def _time_of_the_clients(host: HostTally) -> float:
    """In milliseconds, a little less than they wait. Infinite unless enough of them were seen to leave."""
    if host.gave_up.count < max(_FEW, host.calls / 200):
        return math.inf
    return host.gave_up.quantile(0.5) * _BEFORE_THE_CLIENT


def _timeouts(host: HostTally) -> list[Finding]:
    findings = []
    for (name, milliseconds), count in sorted(host.timeouts.items()):
        if count >= max(_FEW, host.calls / 200):
            longer = min(milliseconds * _MORE_TIME, _time_of_the_clients(host))
            if longer <= milliseconds:  # nobody would wait for the reply
                continue
            evidence = (
                f"{count} attempts, in {host.calls} calls, were cut off at timeouts.{name} ({spoken(milliseconds)}). "
                "Give the API more time, as long as the client waits for it."
            )
            if host.timed_out_routes:
                evidence += (
                    f" If a route sets this itself, change it there: {', '.join(sorted(host.timed_out_routes))}."
                )
            findings.append(Finding(_CUT_OFF, evidence, {"timeouts": {name: _duration(longer)}}))
    return findings


def _waves(host: HostTally) -> Finding | None:
    # A rate for the host would slow the routes that the API never refused, and have one 429 pause them all.
    refused = [route for route, waves in host.routes.items() if waves.throttled]
    route = refused[0] if len(refused) == 1 and len(host.routes) > 1 else ""
    waves = host.routes[route] if route else host.waves
    if waves.within < 2 * _FEW or waves.within < waves.throttled / 2:  # the 429s are strays
        return None
    evidence = f"{waves.throttled} attempts were throttled, {waves.within} of them in {waves.count} waves. "
    if waves.accepted:
        per_second = waves.accepted / waves.seconds
        evidence += f"From wave to wave the API took {per_second:.3g} calls a second."
        per_second *= _UNDER_THE_RATE
        rate = f"{int(per_second)}/s" if per_second >= 3 else f"1/{_duration(math.ceil(1000 / per_second))}"
    else:
        rate = f"{max(int(waves.before_first * _UNDER_THE_RATE), 1)}/min"
        evidence += (
            f"The API took {waves.before_first} calls before that. Its period does not show, so a minute is a guess."
        )
    evidence += " Prefer the rate in its docs, if it names one."
    if route:
        evidence += f" Only the route {route} was throttled, so give that route `rate_limit: {rate}`, and not the host."
        return Finding("429s come in waves", evidence, {})
    evidence += " If the limit is one endpoint's, give it to a route; if each key has its own, add `per`."
    return Finding("429s come in waves", evidence, {"rate_limit": rate})


def _impatient_clients(host: HostTally) -> Finding | None:
    if (total := _time_of_the_clients(host)) == math.inf:
        return None
    usual = host.gave_up.quantile(0.5)
    settings: dict[str, Any] = {"timeouts": {"total": _duration(total)}}
    evidence = (
        f"{host.gave_up.count} of {host.calls} clients left before their answer, typically after {spoken(usual)}. "
        "The proxy learns that for its own waits, but only a shorter total ends an attempt that is under way, "
        "so that they get an answer that says what happened."
    )
    if host.abandoned_writes:
        evidence += f" {host.abandoned_writes} of these calls were writes, which such clients tend to send again."
    if host.abandoned_routes:
        names = ", ".join(sorted(host.abandoned_routes))
        evidence += f" Give these routes `idempotency: {{dedupe: 10min}}`: {names}."
    if host.abandoned_patterns:
        patterns = sorted(host.abandoned_patterns)
        settings["routes"] = [{"match": pattern, "idempotency": {"dedupe": "10min"}} for pattern in patterns]
    if host.abandoned_writes:
        evidence += " Leave out any route of polls or logins, which `dedupe` would refuse after a lost reply."
    return Finding("Clients give up before the proxy does", evidence, settings)


def _repeats(host: HostTally, policy: Policy) -> Finding | None:
    if policy.cache is not None or host.repeated_reads < max(_MANY_REPEATS, host.calls / 10):
        return None
    evidence = (
        f"{host.repeated_reads} of {host.calls} calls fetched a reply that had been sent before, by its ETag or date. "
        "With the cache, the API is still asked each time, and sends only what has changed."
    )
    return Finding("Reads repeat", evidence, {"cache": True})


def _hidden_faults(host: HostTally, policy: Policy) -> Finding | None:
    faults = host.first_faults.total()
    if min(faults, host.rescued) < max(_FEW, host.calls / 10):
        return None
    reasons = ", ".join(f"{reason} ({count})" for reason, count in host.first_faults.most_common(3))
    share = min(faults / host.calls, 0.7)
    attempts = min(max(math.ceil(math.log(0.001) / math.log(share)), 5), 10)
    evidence = (
        f"{faults} of {host.calls} first attempts failed, with {reasons}, and retries hid it in {host.rescued} calls. "
        "Tell the API's owner."
    )
    if attempts <= max(policy.retry.attempts, host.most_attempts):
        return Finding("First attempts keep failing", evidence, {})
    evidence += " Until it is mended, more attempts keep the last failures from the client."
    return Finding("First attempts keep failing", evidence, {"retry": {"attempts": attempts}})
