"""Hosts, ports and URLs, each brought to one spelling."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}
LOCAL_NETWORKS = tuple(
    map(ip_network, ("127.0.0.0/8", "::1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"))
)

_AUTHORITY = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*))(?::([0-9]{0,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_ZONE = re.compile(r"[A-Za-z0-9._~-]*")  # RFC 6874, section 2
_CURLY_QUOTE = re.compile("[\u2018-\u201f]")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return join_authority(self.host, self.port)

    @property
    def is_loopback(self) -> bool:
        address = as_ip(self.host)
        return address.is_loopback if address else self.host == "localhost"

    @property
    def from_this_machine(self) -> "Address":
        """Where to connect to a listener on this address, which may stand for every interface."""
        return self._replace(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))


ANY_PORT = Address("127.0.0.1", 0)


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str = ""
    user: str | None = None
    password: str = ""

    @property
    def authority(self) -> str:
        return join_authority(self.host, None if self.port == DEFAULT_PORTS[self.scheme] else self.port)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def as_ip(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        address = ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    return None


def host_name(text: str) -> str:
    """Always plain ASCII."""
    if address := as_ip(text):
        if not _ZONE.fullmatch(text.partition("%")[2]):
            raise ValueError("write an IPv6 zone in ASCII letters and digits, such as fe80::1%eth0")
        return str(address)
    name = (text.lower() if text.isascii() else _punycode(text)).removesuffix(".")
    if len(name) <= 253 and _NAME.fullmatch(name):
        return name
    raise ValueError("write a host name or an address, such as api.example.com")


def _punycode(name: str) -> str:
    """By IDNA 2008: Python's codec follows IDNA 2003, which makes faß.test another host, fass.test."""
    import idna

    try:
        # Label by label, since IDNA refuses the underscores that ASCII labels have in practice.
        labels = idna.uts46_remap(name, std3_rules=False).split(".")
        return ".".join(label if label.isascii() else idna.alabel(label).decode() for label in labels)
    except ValueError as error:
        raise ValueError(f"write a host name that IDNA 2008 allows ({error})") from None


def split_authority(text: str) -> tuple[str, int | None]:
    if as_ip(text):
        return host_name(text), None
    if not (found := _AUTHORITY.fullmatch(text)) or int(found[3] or 0) > 65_535:
        raise ValueError("write a host, or a host and a port up to 65535, such as api.example.com:8443")
    return host_name(found[1] or found[2]), int(found[3]) if found[3] else None


def join_authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")


def host_key(text: str) -> tuple[str, int | None]:
    """A key of `hosts`. A wildcard keeps its leading `*.`."""
    if _CURLY_QUOTE.search(text):
        raise ValueError(
            'write the host in straight quotes ("), or none; these are curly, as in text copied from a page'
        )
    authority, _, path = re.sub(r"(?i)^https?://", "", text.strip()).partition("/")
    if path:
        raise ValueError("a host has no path; put the path in this host's `routes`")
    if authority == "*":
        raise ValueError("put what holds for every host under `defaults`")
    host, port = split_authority(authority.removeprefix("*."))
    return ("*." if authority.startswith("*.") else "") + host, port


def listen_address(value: object) -> Address:
    text = str(value).strip().removeprefix("http://").removesuffix("/")
    with suppress(ValueError):
        host, port = split_authority(f"127.0.0.1:{text}" if text.isdigit() else re.sub(r"^\*?:", "0.0.0.0:", text))
        if port is not None:
            return Address(host, port)
    raise ValueError("write an address and a port, such as 127.0.0.1:3128")


def url(value: object) -> Url:
    with suppress(ValueError):
        parts = urlsplit(str(value).strip())
        host, port = split_authority(parts.netloc.rpartition("@")[2])
        if parts.scheme in DEFAULT_PORTS:
            path = quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe="/%:@!$&'()*+,;=?")
            user = parts.username and unquote(parts.username)
            port = port or DEFAULT_PORTS[parts.scheme]
            return Url(parts.scheme, host, port, path, user, unquote(parts.password or ""))
    raise ValueError("write a URL that starts with http:// or https://, such as https://api.example.com")


def base_url(value: object) -> Url:
    found = url(value)
    if found.user or "?" in found.path:
        raise ValueError("write the URL without a query or credentials; credentials go in `headers`")
    return found._replace(path=found.path.rstrip("/"))


def proxy_url(value: object) -> Url:
    with suppress(ValueError):
        found = url(value if "://" in str(value) else f"http://{value}")
        if found.scheme == "http" and found.path in ("", "/"):
            return found._replace(path="")
    raise ValueError("write http://host:port or http://user:password@host:port, with / ? # in a password %-encoded")


def wider_names(host: str) -> list[str]:
    """The name, and each wildcard that covers it, from the narrowest."""
    labels = [] if as_ip(host) else host.split(".")
    return [host, *("*." + ".".join(labels[n:]) for n in range(1, len(labels)))]
