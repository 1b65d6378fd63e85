"""outrigger status"""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from proxy.addresses import Address, split_authority
from proxy.cli.admin_client import NoAnswer, Status, status_at
from proxy.cli.options import with_file
from proxy.cli.table import print_table
from proxy.config.load import server_setting
from proxy.config.values import duration
from proxy.failure import StartError
from proxy.observe.console import plain

_HOSTS_SHOWN = 50
_LISTED = 20
_FAILURES_SHOWN = 10


def main(arguments: Namespace) -> int:
    seconds = None if arguments.since is None else _seconds_back(arguments.since)
    try:
        status: Status = _ask(arguments) | {"running": True}
    except NoAnswer as error:
        from proxy.cli.stored_status import stored_status  # slow to load, and seldom needed

        status = stored_status(arguments.config, str(error) if seconds is None or arguments.admin else None)
    if seconds is not None:
        from proxy.cli.stored_status import with_night

        may_have_another_journal = status["running"] and (arguments.admin or status["config"]["path"])
        if may_have_another_journal and arguments.config is None:
            raise StartError("--since reads the proxy's journal itself, so give the proxy's file with -c")
        status = with_night(status, arguments.config, seconds)
    if arguments.json:
        print(json.dumps(status, indent=2))
    else:
        _print(status, arguments.config)
    return int(arguments.check and bool(status["attention"]))


def _seconds_back(since: str) -> float:
    with suppress(ValueError):
        if since.strip()[-1:].isalpha():  # a bare number would be seconds, and make a bad night look quiet
            return duration(since)
    raise StartError("--since: write how far to look back, with its unit, such as 90min, 12h or 3d")


def _address(arguments: Namespace) -> Address:
    if not arguments.admin:
        return server_setting(arguments.config, "admin").admin
    with suppress(ValueError):
        host, port = split_authority(arguments.admin)
        if port is not None:
            return Address(host, port)
    raise StartError("--admin: write a host and a port, as in 127.0.0.1:9128")


def _ask(arguments: Namespace) -> Status:
    hosts = None if arguments.json else _HOSTS_SHOWN
    file = None if arguments.admin else arguments.config
    return status_at(_address(arguments), hosts=hosts, of_file=file)


def _print(status: Status, file: Path | None) -> None:
    print(plain(status["summary"]) + (". The proxy is stopping." if status.get("stopping") else "."))
    for item in status["attention"]:
        print(f"\n! {plain(item['title'])}" + (f", since {_time(item['since'])}" if item["since"] else ""))
        causes = item["cause"].split("\n") if item["kind"] == "config_rejected" else [item["cause"]]
        for line in filter(None, (*causes, item["advice"])):
            print(f"  {plain(line)}")
        _print_commands(item)
    if more := status["attention_count"] - len(status["attention"]):
        print(f"\n! {more} more hosts are in trouble.")
    if "incidents" in status:
        _print_night(status)
    elif status.get("need_a_look_count"):
        print(with_file("List them: outrigger status --since 24h", file))
    if status["running"]:
        _print_hosts(status)
        _print_clients(status["hosts"])
    _print_writes(status)
    if failures := status.get("failures", [])[:_FAILURES_SHOWN]:
        print("\nRecent failures")
        print_table(("TIME", "CALL", "STATUS", "ATTEMPTS", "CORRELATION ID", "CAUSE"), map(_failure_row, failures))


def _print_night(night: Status) -> None:
    print(f"\nSince {_time(night['since'])}")
    print(f"References: {night['writes_in_words']}." if night["writes_in_words"] else "No write had a reference.")
    if night["incidents"]:
        print()
        print_table(("HOST", "STATE", "FROM", "UNTIL", "FAILED", "CAUSE"), map(_incident_row, night["incidents"]))
    else:
        print("No host was in trouble.")
    if looks := night["need_a_look"]:
        print(f"\nReferences that need a look ({len(looks)} of {night['need_a_look_count']})")
        print_table(("REFERENCE", "OUTCOME", "LAST WRITE", "CALL", "ANSWER", "ID"), map(_look_row, looks))


def _incident_row(one: Status) -> tuple[object, ...]:
    until = _time(one["until"]) if one["until"] else "now"
    return one["host"], one["state"], _time(one["since"]), until, one["failed"], one["cause"]


def _look_row(one: Status) -> tuple[object, ...]:
    return one["reference"], one["outcome"], _time(one["time"]), _call(one), one["status"] or one["error"], one["id"]


def _failure_row(one: Status) -> tuple[object, ...]:
    call = _call(one) + (f" by {one['client_name']}" if one["client_name"] else "")
    return _time(one["timestamp"]), call, one["status"], one["attempts"], one["correlation_id"], one["cause"]


def _print_commands(item: Status) -> None:
    for offer in item["commands"]:
        print(plain(f"  {offer['purpose']}: {offer['command']}"))


def _print_hosts(status: Status) -> None:
    hosts = status["hosts"] + status["uncalled_hosts"]
    if not hosts:
        print(f"\nNo traffic yet. Point a program at http://{plain(status['listen'])}.")
        return
    print()
    print_table(("HOST", "STATE", "SINCE", "CALLS/MIN", "FAILED", "QUEUE", "CAUSE"), map(_host_row, hosts))
    if more := status["host_count"] - len(hosts):
        print(f"and {more} more hosts, none worse than these; --json has them all")
    for line in _notes(status):
        print(plain(line))


def _host_row(host: Status) -> tuple[object, ...]:
    recent = host["last_minute"]
    since = _time(host["since"])
    return host["host"], host["state"], since, recent["calls"], recent["failed"], host["queued"], host["cause"]


def _print_clients(hosts: list[Status]) -> None:
    if rows := [(host["host"], *_client_row(one)) for host in hosts for one in host["clients"]]:
        print("\nClients")
        print_table(("HOST", "CLIENT", "ATTEMPTS/MIN", "SHARE", "OF ITS LIMIT", "MEAN WAIT"), rows)
    if more := sum(host["client_count"] for host in hosts) - len(rows):
        print(f"and {more} more, none with more attempts at its host")


def _client_row(one: Status) -> tuple[object, ...]:
    rates = ", ".join(f"{share:.0%} of {rate}" for rate, share in one["of_rates"].items())
    return one["client"], one["attempts"], f"{one['share']:.0%}", rates or None, f"{one['mean_wait_ms']:,.0f} ms"


def _notes(status: Status) -> Iterator[str]:
    for host in status["hosts"]:
        notes = [f"profile {host['profile']}"] if host["profile"] else []
        for one in host["limits"]:
            whose = f"client {one['client']}" if one.get("client") else one["route"]
            notes.append(" ".join(filter(None, (whose, one["limit"], one["used"] and f"({one['used']})"))))
        notes += [f"{one['scope']}: {one['text']}" for one in host["lessons"]]
        notes += [f"lookups {result}: {count}" for result, count in host["lookups"].items()]
        notes += [f"cache {result}: {count}" for result, count in host["cache"].items()]
        if notes:
            yield f"  {host['host']}: {'; '.join(notes)}"
    for one in status["client_timeouts"]:
        yield f"  {one['host']}: {one['client']} {one['user_agent']} gives up after {one['seconds']:g} s"


def _print_writes(status: Status) -> None:
    journal = status["journal"]
    outbox = status["outbox"] or {"hosts": [], "jobs": []}
    entries = journal["entries"][:_LISTED]
    total = sum(journal["counts"].values())
    _print_list(f"Open writes ({len(entries)} of {total})", entries)
    _print_list("Writes that still wait for their reply", journal["under_way"])
    for host in outbox["hosts"]:
        counts = ", ".join(f"{count} {state}" for state, count in host["counts"].items() if count)
        print(f"\nOutbox of {plain(host['host'])}: {plain(counts)}")
    _print_list(
        f"Jobs ({len(outbox['jobs'])} of {sum(sum(h['counts'].values()) for h in outbox['hosts'])})", outbox["jobs"]
    )
    is_unread = any(item["kind"] in ("database_down", "store_failing") for item in status["attention"])
    if not (status["running"] or total or outbox["hosts"] or is_unread):
        print(f"\nNo write is open, and no job is left, in {plain(status['state_dir'])}.")


def _print_list(title: str, writes: list[Status]) -> None:
    if writes:
        print(f"\n{title}")
    for one in writes:
        words = one["id"], one["state"], one["status"], _time(one["time"]), _call(one), one["reference"]
        print(plain("  ".join(str(word) for word in (*words, one["correlation_id"]) if word)))
        _print_commands(one)


def _call(one: Status) -> str:
    return f"{one['method']} {one['host']}{one['path']}"


def _time(iso: str) -> str:
    moment = datetime.fromisoformat(iso).astimezone()
    return f"{moment:%H:%M:%S}" if moment.date() == datetime.now().date() else f"{moment:%Y-%m-%d %H:%M}"
