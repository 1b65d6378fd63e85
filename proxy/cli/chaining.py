"""The proxy that a command's own calls go through."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from proxy.addresses import Address, Url
from proxy.cli.admin_client import NoAnswer, status_at
from proxy.config.proxy_variables import read_proxy_variables
from proxy.config.rules import Config


def chained(config: Config, environment: Mapping[str, str]) -> Config:
    """The config with the proxy that the environment names, unless `defaults` sets `upstream_proxy`."""
    if "upstream_proxy" in config.unlisted.rule.source:
        return config
    variables = read_proxy_variables(environment)
    others = {url for url in set(variables.proxies.values()) if not _serves_the_same_file(url, config)}
    proxies = {scheme: url for scheme, url in variables.proxies.items() if url in others}
    return replace(config, proxy_variables=variables._replace(proxies=proxies))


def _serves_the_same_file(proxy: Url, config: Config) -> bool:
    """After `outrigger env`, the variables name the `run` of this very file.

    Going through that would count each call twice, and make a job's delivery look like a resend.
    """
    server = config.written_server
    is_local = proxy.host == server.listen.host or Address(proxy.host, proxy.port).is_loopback
    if config.path and is_local and proxy.port == server.listen.port:  # ask it, since Squid has that port too
        with suppress(NoAnswer):
            return str(status_at(server.admin, hosts=1, of_file=config.path)["listen"]).endswith(f":{proxy.port}")
    return False
