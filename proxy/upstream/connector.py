"""Opens a connection that is ready for a request: TCP, CONNECT through a proxy on the way, and TLS."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from math import inf

from proxy.addresses import join_authority
from proxy.failure import Failure
from proxy.message import Reply
from proxy.net.connection import Connection, unobserved
from proxy.net.dialer import Dialer
from proxy.net.origin import Origin, Via
from proxy.net.waker import Waker
from proxy.upstream.replies import final_reply

Connect = Callable[[Origin, float], Awaitable[Connection]]

_SCHEME = re.compile(r"(?:^|,)\s*([A-Za-z][\w-]{0,20})(?=\s*(?:,|$)|\s+[^=\s])")
_QUOTED = re.compile(r'"[^"]*"')


def refusal_by_proxy(reply: Reply) -> Failure:
    status = reply.status
    challenges = _QUOTED.sub('""', ",".join(reply.headers.getall("Proxy-Authenticate", ())))
    advice = {
        407: "It wants credentials: check the user and password in upstream_proxy, or in the variable that names it.",
        403: "Ask its operator to allow this host.",
    }.get(status, "It could not reach the API. Retry later.")
    schemes = list(dict.fromkeys(_SCHEME.findall(challenges)))[:5]
    if status == 407 and schemes and "basic" not in map(str.lower, schemes):
        advice = (
            f"It takes only {' or '.join(schemes)}, and this proxy speaks Basic. "
            "Run a helper such as px or cntlm, and name that as the upstream_proxy."
        )
    message = f"The upstream proxy refused the call with status {status}. {advice}"
    return Failure("connect_failed", message, detail=f"upstream_proxy answered {status}", transient=status >= 500)


class Connector:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    async def connect(self, origin: Origin, timeout: float) -> Connection:
        connection = None
        waker = Waker()
        try:
            async with asyncio.timeout(None if timeout == inf else timeout):
                connection = await self._dialer.dial(origin)
                connection.on_event = waker.wake
                if origin.via and origin.tunnelled:
                    await _open_tunnel(connection, waker, origin, origin.via)
                if origin.tls:
                    await self._dialer.secure(connection, waker, origin, origin.tls)
        except BaseException as error:
            if connection is not None:
                connection.abort()
            if isinstance(error, TimeoutError):
                raise Failure("connect_timeout", transient=True, timeout=("connect", timeout)) from None
            raise
        connection.on_event = unobserved
        connection.idle_since = connection.opened_at = connection.clock.now()
        return connection


async def _open_tunnel(connection: Connection, waker: Waker, origin: Origin, via: Via) -> None:
    target = join_authority(origin.address or origin.host, origin.port)
    connection.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}{via.authorization}\r\n\r\n".encode())
    try:
        reply = await final_reply(connection, waker, "HEAD")
    except Failure as failure:
        message = "The upstream proxy did not answer CONNECT. Check upstream_proxy."
        raise Failure("connect_failed", message, detail=failure.detail, transient=True) from None
    if reply.status >= 300:
        raise refusal_by_proxy(reply)
