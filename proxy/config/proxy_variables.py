"""`http_proxy`, `https_proxy` and `no_proxy`: the proxy that a program would have used without `exec`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_network
from typing import NamedTuple

from proxy.addresses import Url, as_ip, proxy_url, split_authority, url
from proxy.failure import StartError


class ProxyVariables(NamedTuple):
    proxies: Mapping[str, Url] = {}  # by the scheme of the call
    exceptions: tuple[str, ...] = ()  # the entries of `no_proxy`

    def for_url(self, url: Url) -> Url | None:
        proxy = self.proxies.get(url.scheme)
        return None if proxy is None or any(_exempts(entry, url) for entry in self.exceptions) else proxy


def read_proxy_variables(environment: Mapping[str, str]) -> ProxyVariables:
    proxies: dict[str, Url] = {}
    for scheme in ("http", "https"):
        name, value = _first_set(environment, f"{scheme}_proxy", "all_proxy")
        try:
            proxies |= {scheme: proxy_url(value)} if value else {}
        except ValueError as error:  # going around it would send calls where its owner does not want them
            why = "SOCKS is not supported, so name an HTTP proxy" if value.lower().startswith("socks") else error
            cure = "Or set `upstream_proxy` under `defaults`: to another proxy, or to false for none"
            raise StartError(f"cannot chain to the proxy in ${name}: {why}. {cure}") from None
    return ProxyVariables(proxies, no_proxy_entries(environment))


def no_proxy_entries(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The start-up files for Node and Python, in `cli`, cannot import this, and split it in the same way."""
    return tuple(re.findall(r"[^\s,;]+", _first_set(environment, "no_proxy")[1]))


def _first_set(environment: Mapping[str, str], *names: str) -> tuple[str, str]:
    """The name and value of the first that is not blank. Lower case comes before upper, as in curl."""
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next(((name, value) for name in spellings if (value := environment.get(name, "").strip())), ("", ""))


def covers(entry: str, host: str) -> bool:
    """Whether an entry of NO_PROXY exempts any call to a host of the file."""
    with suppress(ValueError):
        return any(_exempts(entry, url(f"{scheme}://{host.removeprefix('*.')}")) for scheme in ("http", "https"))
    return False


def _exempts(entry: str, url: Url) -> bool:
    """An entry is `*`, a network, or a name that covers those beneath it, with or without a port."""
    with suppress(ValueError):
        if "/" in entry:
            return (address := as_ip(url.host)) is not None and address in ip_network(entry, strict=False)
        name, port = split_authority(entry.lstrip("*."))
        return port in (None, url.port) and (url.host == name or url.host.endswith(f".{name}"))
    return entry == "*"
