"""Which addresses the proxy does not connect to."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_network

from proxy.addresses import LOCAL_NETWORKS, as_ip

# AWS serves instance metadata on this unique-local address, as it does on 169.254.169.254.
_METADATA = ip_network("fd00:ec2::/32")


def plain_address(text: str) -> IPv4Address | IPv6Address:
    if (address := as_ip(text.partition("%")[0])) is None:
        raise ValueError("not an address")
    return address


def is_internal(text: str) -> bool:
    """Whether the address means something else on the proxy's machine than on a remote client's."""
    address = plain_address(text)
    return address.is_loopback or address.is_link_local or address.is_unspecified or address in _METADATA


def is_private(host: str) -> bool:
    """Whether this is a loopback or private address. A name is not."""
    address = as_ip(host.partition("%")[0])
    return address is not None and any(address in network for network in LOCAL_NETWORKS)


def reaches(listener: tuple[str, int], text: str, port: int) -> bool:
    """Whether a connection to this address and port would arrive at that listener."""
    if port != listener[1]:
        return False
    own = plain_address(listener[0])
    address = plain_address(text)
    if address.is_unspecified:
        return own.is_loopback or own.is_unspecified
    return address == own or (own.is_unspecified and own.version == address.version and _is_own(address))


def _is_own(address: IPv4Address | IPv6Address) -> bool:
    # Connecting a datagram socket sends nothing, and picks the address itself as the source if it is ours.
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            return address.is_loopback or plain_address(probe.getsockname()[0]) == address
    except OSError:
        return False
