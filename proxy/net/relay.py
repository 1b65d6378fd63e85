"""Relays bytes both ways, half-closes included: tunnels and upgraded connections."""

from proxy.net.connection import Connection
from proxy.net.waker import Waker


class _Direction:
    __slots__ = ("source", "sink", "count", "closed")

    def __init__(self, source: Connection, sink: Connection) -> None:
        self.source = source
        self.sink = sink
        self.count = 0
        self.closed = False

    def move(self) -> None:
        if not self.sink.congested and (data := self.source.take()):
            self.count += len(data)
            self.sink.write(data)
        if self.sink.congested:
            self.source.pause()
        if self.closed:
            return
        if self.sink.lost:
            self.closed = True
        elif self.source.ended and not self.source.buffer:
            self.closed = True
            if self.source.error is None:
                self.sink.write_eof()
            else:
                self.sink.abort()


async def relay(client: Connection, upstream: Connection, waker: Waker, idle: float) -> tuple[int, int]:
    """Returns the bytes sent up and down. Silence ends only a relay that is half-closed: others may be idle."""
    up = _Direction(client, upstream)
    down = _Direction(upstream, client)

    def move() -> None:  # in the loop's own callback, which spares a task switch for each read
        up.move()
        down.move()
        if up.closed or down.closed:
            waker.wake()

    client.enable_keepalive()
    client.on_event = upstream.on_event = move
    try:
        move()
        moved = -1
        deadline = float("inf")
        while not (up.closed and down.closed):
            if (up.closed or down.closed) and moved != up.count + down.count:
                moved = up.count + down.count
                deadline = waker.clock.now() + idle
            if waker.clock.now() >= deadline:
                client.abort()
                upstream.abort()
                break
            await waker.wait(deadline)
    finally:
        client.on_event = waker.wake
        upstream.close()
    return up.count, down.count
