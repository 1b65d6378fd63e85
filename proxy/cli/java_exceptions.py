"""NO_PROXY as Java's `http.nonProxyHosts`, which compares a URL's host as text, with a `*` at either end."""

import re
from collections.abc import Callable, Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network

_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):\d+")


def non_proxy_hosts(no_proxy: Iterable[str], warn: Callable[[str], None]) -> list[str]:
    patterns = []
    for entry in dict.fromkeys(no_proxy):
        with_port = _WITH_PORT.fullmatch(entry)
        patterns += (found := _patterns(with_port[1] if with_port else entry))
        if not found:
            shown = entry.rpartition("@")[2]
            warn(f"Java cannot follow {shown} in NO_PROXY, and sends those calls to the proxy; list the hosts instead")
        elif with_port:
            warn(f"Java knows no ports in NO_PROXY, so {entry} exempts every port of that host")
    return list(dict.fromkeys(patterns))


def _patterns(host: str) -> list[str]:
    bare = re.sub(r"[\[\]]", "", host)
    try:
        network = ip_network(bare, strict=False)
    except ValueError:
        name = host.lstrip("*.") or "*"
        if not re.fullmatch(r"[\w.-]*\*?", name):
            return []
        return [name] if name.endswith("*") else [name, f"*.{name}"]
    if isinstance(network, IPv4Network):
        return _ipv4(network)
    if network.num_addresses == 1:
        return [f"[{bare.partition('/')[0]}]", f"[{network.network_address}]"]
    return _ipv6(network)


def _ipv4(network: IPv4Network) -> list[str]:
    octets = -(-network.prefixlen // 8) or 1
    starts = (str(part.network_address).split(".")[:octets] for part in network.subnets(new_prefix=octets * 8))
    return [".".join(start if octets == 4 else [*start, "*"]) for start in starts]


def _ipv6(network: IPv6Network) -> list[str]:
    """Nothing if the prefix has zeros that an address may leave out, since Java compares the text."""
    digits = -(-network.prefixlen // 4)
    starts = [f"{int(part.network_address):032x}"[:digits] for part in network.subnets(new_prefix=digits * 4)]
    patterns = []
    for start in starts:
        *whole, rest = (start[n : n + 4] for n in range(0, digits + 1, 4))
        if "0000" in whole or rest.startswith("0"):
            return []
        patterns.append("[" + "".join(f"{group.lstrip('0')}:" for group in whole) + f"{rest}*")
    return patterns
