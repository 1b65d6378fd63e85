"""outrigger check"""

from argparse import Namespace

from proxy.addresses import Url
from proxy.config.load import load
from proxy.config.rules import Config
from proxy.config.selection import api_of
from proxy.config.treatment import hosts_by_treatment
from proxy.config.warnings import warnings_of
from proxy.notify.receivers import check_receivers


def main(arguments: Namespace) -> int:
    config = load(arguments.config)
    if config.server.ca is not None:
        from proxy.ca.authority import read_ca

        read_ca(config.server.ca.cert, config.server.ca.key)
    check_receivers(config.server.notify)
    routes = sum(len(host.route_rules) for host in config.hosts.values())
    if config.path is None:
        print("No file was given (-c FILE, or OUTRIGGER_CONFIG), so the defaults apply.")
    else:
        print(f"{config.path} is valid. Hosts: {len(config.hosts)}, routes: {routes}.")
    hosts = hosts_by_treatment(config)
    print("HTTPS is intercepted for:", ", ".join(hosts["intercepted"]) or "no host")
    print("HTTPS is tunnelled, without any policy, for:", ", ".join(hosts["tunnelled"]) or "no host")
    if hosts["refused"]:
        print("Calls are refused (`unlisted: deny`) for:", ", ".join(hosts["refused"]))
    if used := _profiles(config):
        print("Profiles:", ", ".join(used))
    for warning in warnings_of(config):
        print(warning)
    return 0


def _profiles(config: Config) -> list[str]:
    named = [(name, host) for (name, _), host in config.hosts.items()]
    named += [
        (entry.upstream.host, config.host(entry.upstream.host, entry.upstream.port)) for entry in config.server.reverse
    ]
    found = [
        f"{profile} for {name}"
        for name, host in named
        for rule in host.rules
        if (profile := api_of(rule.policy, Url("https", name, 443))[0])
    ]
    return list(dict.fromkeys(found))
