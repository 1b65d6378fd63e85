"""What `exec` says when its program has ended."""

from collections import Counter

from proxy.admin.night import in_words, needing_a_look
from proxy.app.bypass import Bypass
from proxy.app.proxy import Proxy
from proxy.cli.draining import jobs_left
from proxy.cli.options import with_file
from proxy.config.proxy_variables import covers
from proxy.observe.console import plain

_SHOWN = 5
_OTHER_WAYS = "give it a `reverse` listener as its base URL, or see the manual's page on clients"


def summary(proxy: Proxy, bypasses: list[Bypass], outcomes: dict[str, int] | None, open_writes: int) -> list[str]:
    status = proxy.status.now()
    totals: Counter[str] = Counter()
    for host in status["hosts"]:
        totals.update({name: host[name] for name in ("calls", "failed", "retries", "throttled", "rejected_ca")})
    waited = sum(series.wait_sum for series in proxy.parts.metrics.series.values())
    rejected = totals["rejected_ca"]
    calls = totals["calls"] + rejected - proxy.parts.recorder.own_calls
    failed = totals["failed"] + rejected - proxy.parts.recorder.own_failed
    lines = [
        f"calls: {calls}, failed: {failed}, retries: {totals['retries']}, "
        f"throttled: {totals['throttled']}, waited: {waited:.1f} s"
    ]
    file = proxy.parts.router.config.path
    if outcomes and (words := in_words(outcomes)):
        advice = with_file("; see `outrigger status --since 24h`", file) if needing_a_look(outcomes) else ""
        lines.append(f"references: {words}{advice}")
    reads = sum((Counter(host["cache"]) for host in status["hosts"]), Counter[str]())
    if reads:
        lines.append("cache: " + ", ".join(f"{count} {result}" for result, count in reads.most_common()))
    errors = sum((series.errors for series in proxy.parts.metrics.series.values()), Counter[str]())
    if unsent := errors["rate_limited"] + errors["paused"]:
        lines.append(f"answered with 429 unsent, as a limit or a pause left no room in time: {unsent}")
    if refused := errors["unauthorized"]:
        cure = "for a program that cannot send one, such as Java, give its client `addresses: [127.0.0.1]`"
        lines.append(f"refused, without this run's password: {refused}; {cure}")
    if rejected:
        lines.append(f"refused the proxy's certificate: {rejected}; `outrigger ca --add-to FILE` mends a bundle")
    if tunnelled := [host["host"] for host in status["hosts"] if host["tunnels"]]:
        lines.append(f"only tunnelled, with no retries or limits (name them under `hosts`): {', '.join(tunnelled)}")
    for one in status["client_timeouts"][:_SHOWN]:
        lines.append(f"the program gives up on {one['host']} after {one['seconds']:g} s")
    lines += _on_hosts_that_were_missed(proxy, bypasses)
    if open_writes:
        advice = f"writes that were left open, as unknown, not saved or unheard: {open_writes}; see `outrigger journal`"
        lines.append(with_file(advice, file))
    lines += (plain(f"not in force, at {gap.title}. {gap.cause}") for gap in proxy.status.protection.gaps(few_writes=1))
    if left := jobs_left(proxy):
        lines.append(with_file(f"left in the outbox: {left}; see `outrigger outbox`", file))
    return lines


def _on_hosts_that_were_missed(proxy: Proxy, bypasses: list[Bypass]) -> list[str]:
    config = proxy.parts.router.config
    by_host = proxy.parts.metrics.by_host()
    called = {label for label, routes in by_host.items() if any(s.requests or s.errors or s.tunnels for s in routes)}
    lines = [
        f"{plain(one.program)} called {one.authority} directly: it ignores the proxy, or NO_PROXY exempts it; "
        f"{_OTHER_WAYS}"
        for one in dict.fromkeys(bypasses)
    ]
    seen = called | {one.host for one in bypasses}
    if never := [host.key for host in config.hosts.values() if host.key and host.key not in seen]:
        lines.append(f"listed, and never called through the proxy: {', '.join(never)}")
    exceptions = config.proxy_variables.exceptions
    if exempt := [key for key in never if any(covers(entry, key) for entry in exceptions)]:
        lines.append(f"NO_PROXY lets the program go around the proxy for: {', '.join(exempt)}")
    elif not (called or bypasses):
        lines.append(f"no call reached the proxy. If the program made any, it ignores HTTP_PROXY: {_OTHER_WAYS}")
    return lines
