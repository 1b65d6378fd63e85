"""outrigger report"""

import gzip
import io
import sys
import textwrap
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from proxy.addresses import host_key
from proxy.cli.table import print_table
from proxy.config.load import load
from proxy.config.models import Policy
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.console import plain, spoken
from proxy.observe.findings import advised_yaml, findings_of
from proxy.observe.tally import OTHER_HOSTS, HostTally, Tally

_LONGEST_LINE = 1 << 20
_HEADING = (
    "HOST",
    "CALLS",
    "SUCCESS",
    "RETRIES",
    "THROTTLED",
    "TIMEOUTS",
    "WAITED",
    "WAIT P95",
    "TIME P50",
    "TIME P95",
)
_CLIENTS_HEADING = "HOST", "CLIENT", "CALLS", "ATTEMPTS", "SHARE", "BUSIEST MINUTE", "HELD", "TURNED AWAY"
_GAINS = {
    "rescued": "calls that succeeded only by a retry",
    "waited_out": "calls that succeeded after a wait for a limit, a pause or a lookup",
    "duplicates": "duplicates that were answered and not sent",
    "unasked": "reads answered by the cache, at no cost to a limit",
    "revalidated": "reads that the API answered with a 304 for the cache",
    "stood_in": "reads that got a stale reply while the API failed",
    "accepted": "writes accepted as jobs",
    "delivered": "jobs delivered",
    "settled": "open writes settled by a lookup or a resend",
    "resolved": "open writes that a person closed",
}
_COSTS = {
    "held_ms": "time for which calls were held",
    "left_while_held": "clients that left a call that was held",
    "turned_away": "calls answered unsent, as a limit or a pause left no room",
    "retries": "retries",
    "tries": "tries of jobs",
    "lookups": "lookups",
    "polls": "polls of operations",
}
_HOSTS_NAMED = 3


def main(arguments: Namespace) -> int:
    if not arguments.logs and sys.stdin.isatty():
        raise StartError("name a log, as in: outrigger report outrigger.log")
    config = load(arguments.config)
    tally = Tally()
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for name in arguments.logs or ["-"]:
            _read(name, tally, progress)
    hosts = {name: host for name, host in sorted(tally.hosts.items(), key=lambda item: -item[1].calls) if host.is_used}
    if not hosts:
        raise StartError(
            f"no call is in these {tally.lines} lines ({tally.skipped} skipped); "
            "the report reads Outrigger's log in JSON, as UTF-8, at level info"
        )
    print(f"{tally.lines} lines read; {tally.skipped} skipped, as they are not Outrigger's.\n")
    print_table(_HEADING, (_row(name, host) for name, host in hosts.items()))
    if clients := [row for name, host in hosts.items() for row in _client_rows(name, host)]:
        print("\nWho used each host")
        print_table(_CLIENTS_HEADING, clients)
    _print_account("What the proxy did", _GAINS, hosts)
    _print_account("What it cost", _COSTS, hosts)
    troubled = {name: found for name, host in hosts.items() if (found := findings_of(host, _policy_of(name, config)))}
    for name, findings in troubled.items():
        print(f"\n{plain(name)}")
        for finding in findings:
            print(
                textwrap.fill(
                    plain(f"{finding.title}: {finding.evidence}"), 100, initial_indent="- ", subsequent_indent="  "
                )
            )
    if troubled:
        if advice := advised_yaml(troubled):
            print(f"\nMerge this into your file:\n\n{advice}", end="")
    elif any(host.succeeded < 0.95 * host.calls for host in hosts.values()):
        print("\nSome calls fail, but in no pattern that a setting would cure.")
    else:
        print("\nAll is well: no setting needs a change.")
    return 0


def _policy_of(name: str, config: Config) -> Policy:
    if name == OTHER_HOSTS:
        return config.unlisted.rule.policy
    host, port = host_key(name)
    return config.host(host, port or 0).rule.policy


def _print_account(title: str, lines: dict[str, str], hosts: dict[str, HostTally]) -> None:
    print(f"\n{title}")
    found = {
        text: +Counter({name: getattr(host, field) for name, host in hosts.items()}) for field, text in lines.items()
    }
    for text, counts in found.items():
        if counts:
            said = spoken if text == _COSTS["held_ms"] else str
            most = ", ".join(f"{name} {said(count)}" for name, count in counts.most_common(_HOSTS_NAMED))
            print(plain(f"- {text}: {said(counts.total())}" + (f" ({most})" if len(hosts) > 1 else "")))
    if not any(found.values()):
        print("- nothing")


def _read(name: str, tally: Tally, progress: Progress) -> None:
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            assert isinstance(file, io.BufferedReader)
            size = Path(name).stat().st_size if name != "-" and file.seekable() else None
            task = progress.add_task("Reading", total=size)
            lines = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            for number, line in enumerate(iter(partial(lines.readline, _LONGEST_LINE), b"")):
                tally.add(line)
                if size and not number % 4096:
                    progress.update(task, completed=file.tell())
    except (EOFError, zlib.error, gzip.BadGzipFile):
        print(f"{name} is cut short or damaged; what came before is counted.", file=sys.stderr)
    except OSError as error:
        raise StartError(f"cannot read {name}: {error.strerror}") from None


def _client_rows(name: str, host: HostTally) -> Iterator[tuple[object, ...]]:
    whole = sum(one.attempts for one in host.clients.values()) or 1
    for client, one in sorted(host.clients.items(), key=lambda item: -item[1].attempts):
        share = f"{one.attempts / whole:.0%}"
        held = spoken(one.held_ms) if one.held_ms >= 1 else None
        yield name, client, one.calls, one.attempts, share, one.busiest_minute, held, one.turned_away


def _row(name: str, host: HostTally) -> tuple[object, ...]:
    return (
        name,
        host.calls,
        f"{host.succeeded * 1000 // host.calls / 10:g}%" if host.calls else None,
        host.retries,
        host.waves.throttled,
        host.timeouts.total(),
        host.waits.count,
        spoken(host.waits.quantile(0.95)) if host.waits.count else None,
        spoken(host.durations.quantile(0.5)),
        spoken(host.durations.quantile(0.95)),
    )
