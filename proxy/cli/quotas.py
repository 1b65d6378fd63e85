"""outrigger quotas"""

import asyncio
import json
import logging
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import structlog

from proxy.addresses import host_key, split_authority, wider_names
from proxy.cli.table import print_table
from proxy.clock import SYSTEM_CLOCK, iso_time
from proxy.config.clients import CLIENT
from proxy.config.extras import require_extra
from proxy.config.load import load
from proxy.config.models import RateLimit
from proxy.config.rules import Config, Host
from proxy.config.values import Rate, format_duration
from proxy.failure import StartError
from proxy.limits.keys import NAMED
from proxy.limits.rate import Spent
from proxy.observe.console import plain
from proxy.store import ledger
from proxy.store.folder import in_folder
from proxy.store.quotas import QuotaKey
from proxy.tasks import Tasks

Counts = dict[QuotaKey, Spent]
Choice = Callable[[QuotaKey], bool]

_COLUMNS = ("host", "route", "client", "per", "used", "limit", "period", "empty_at", "upstream")


def main(arguments: Namespace) -> int:
    if len(arguments.ids) != (arguments.action == "reset"):
        raise StartError("name one host, as in: outrigger quotas reset api.example.com")
    config = load(arguments.config)
    to_reset = _of_host(config, arguments.ids[0]) if arguments.action else None
    url = config.server.redis
    counts = asyncio.run(_in_redis(url, to_reset)) if url else _in_folder(config, to_reset)
    rows = [row for key in sorted(counts) if (row := _described(config, key, counts[key]))["used"]]
    place = "Redis" if url else config.server.state_folder
    if arguments.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        columns = [name for name in _COLUMNS if any(row[name] is not None for row in rows)]
        print_table([name.upper() for name in columns], ([row[name] for name in columns] for row in rows))
        if to_reset:
            print("\nThese counts are now 0. A running proxy follows within a second.")
    elif to_reset:
        print(plain(f"No count is stored for {arguments.ids[0]} in {place}; `outrigger quotas` lists them."))
    else:
        print(f"No count is stored in {place}.")
    return 0


def _in_folder(config: Config, to_reset: Choice | None) -> Counts:
    """All counts, or those that it has reset."""
    folder = config.server.state_folder
    if not (folder / f"{ledger.FORMAT.name}.db").exists():
        return {}
    with in_folder(folder, ledger.FORMAT, writes=to_reset is not None) as connection:
        stored = ledger.read_quotas(connection, time.time())
        counts = {key: ledger.decode(value) for key, value in stored.items() if to_reset is None or to_reset(key)}
        if to_reset is not None:
            ledger.reset_quotas(connection, counts)
    return counts


async def _in_redis(url: str, to_reset: Choice | None) -> Counts:
    require_extra("redis")
    from proxy.store.redis.client import Down, RedisClient
    from proxy.store.redis.quotas import RedisQuotas
    from proxy.store.redis.timing import SharedTime
    from proxy.store.redis.values import Contended, Values

    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR)
    )  # its warnings are for a proxy's log
    timing = SharedTime(SYSTEM_CLOCK)
    client = RedisClient(url, timing, Tasks())
    client.up = True  # in a proxy, a heartbeat sets this
    quotas = RedisQuotas(client, Values(client, timing))
    try:
        counts = {key: spent for key, spent in (await quotas.counts()).items() if to_reset is None or to_reset(key)}
        if to_reset is not None:
            await quotas.reset(counts)
    except Down as error:
        raise StartError(f"cannot use Redis at server.redis: {error}") from None
    except Contended:
        raise StartError("the counts kept changing, and not all were reset; try again") from None
    finally:
        await client.close()
    return counts


def _of_host(config: Config, given: str) -> Choice:
    """A host's counts include those of its routes, and of the named limits that it shares. A limit's name works too."""
    places = {given, NAMED + given}
    try:
        name, port = host_key(given)
    except ValueError:
        return lambda key: key.place in places
    hosts = [host for (key, its_port), host in config.hosts.items() if key == name and port in (None, its_port)]
    for host in (*hosts, config.host(name, port or 0)):
        places |= {NAMED + limit.name for limit, _, _ in _limits_of(host) if limit.name}

    def is_chosen(key: QuotaKey) -> bool:
        if key.place.startswith(NAMED):
            return key.place in places
        its_name, its_port = split_authority(key.place.partition(" ")[0])
        return name in wider_names(its_name) and (its_port is None or port in (None, its_port))

    return is_chosen


def _limits_of(host: Host) -> list[tuple[RateLimit, str, str]]:
    """Each limit, with the key and the name of its route. Those are empty for the host's own limit."""
    of_routes = [(rule.route_limit, rule.route_key, rule.route) for rule in host.route_rules if rule.route_limit]
    return [(host.rule.host_limit, "", ""), *of_routes]


def _described(config: Config, key: QuotaKey, spent: Spent) -> dict[str, Any]:
    client = None
    if key.place.startswith(NAMED):
        shown = key.place
        route = ""
        hosts = (config.unlisted, *config.hosts.values())
        limits = [one for host in hosts for one, _, _ in _limits_of(host) if f"{NAMED}{one.name}" == key.place]
    else:
        shown, _, route = key.place.partition(" ")
        name, port = split_authority(shown)
        found = [one for one in _limits_of(config.host(name, port or 0)) if one[1] == route]
        limits = [limit for limit, _, _ in found]
        route = found[0][2] if found else route
        if route.startswith(CLIENT):
            client = route.removeprefix(CLIENT)
            route = ""
            own = config.clients[client].limit_at(name, port or 0) if client in config.clients else None
            limits = [own.settings] if own else []
    rate = next((rate for limit in limits for rate in limit.rate if _is_counted_by(key, rate)), None)
    period = rate.period if rate else float(key.period)
    log = [(at, count) for at, count in spent.log if count and at + period > time.time()]
    used = round(sum(count for _, count in log), 6)
    return {
        "host": shown,
        "route": route or None,
        "client": client,
        "per": key.per[:8] or None,
        "used": used if used % 1 else int(used),
        "limit": rate and f"{rate.calls} {rate.unit or 'calls'}",
        "period": format_duration(period),
        "empty_at": iso_time(log[-1][0] + period) if log else None,
        "upstream": "/".join(key.upstream.split("/")[:3]) or None,  # its path may hold a secret
    }


def _is_counted_by(key: QuotaKey, rate: Rate) -> bool:
    return f"{rate.period:g}" == key.period and bool(rate.unit) == key.counts_cost
