"""A request of the proxy's own, with a small reply. The caller sets the time limit."""

from math import inf

from proxy.failure import BrokenBody, Failure
from proxy.http1.bodies import BodyReader
from proxy.message import Reply
from proxy.net.connection import Connection
from proxy.net.waker import Waker
from proxy.upstream.replies import closed_early, final_reply

_LARGEST = 1 << 20


async def fetch(connection: Connection, head: str, body: bytes) -> Reply:
    """Uses the connection up. `head` lacks the framing and the blank line."""
    waker = Waker(connection.clock)
    connection.on_event = waker.wake
    try:
        connection.write(f"{head}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
        reply = await final_reply(connection, waker, "POST")
        reader = BodyReader(connection, reply)
        reply.body = bytearray()
        while not reader.done:
            reply.body += (data := reader.read())
            if len(reply.body) > _LARGEST:
                raise Failure("bad_response", detail="the reply is larger than 1 MiB")
            if not data and not reader.done:
                await waker.wait(inf)
    except BrokenBody as error:
        raise closed_early(connection, str(error)) from None
    finally:
        connection.close()
    return reply
