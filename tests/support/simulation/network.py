"""An event loop whose clock jumps to the next timer, and sockets that exist only in it."""

import asyncio
import selectors
from collections import deque

from proxy.clock import Clock

EPOCH = 1_800_000_000.0
_ONE_WAY = 0.0003


class _Jumping(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(jumping := _Jumping())
        self.date_offset = 0
        self.time = lambda: jumping.now
        self.clock = Clock(self.time, lambda: EPOCH + jumping.now + self.date_offset)

    def stand_still(self, seconds):
        """Time passes and nothing runs, as in a process that is stopped."""
        self._selector.now += seconds


def simulate(main):
    """Runs a coroutine on a virtual clock. A fault in any callback or task fails the run."""
    faults = []
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: faults.append(context))
        result = runner.run(main)
    assert not faults, faults
    return result


class Socket(asyncio.Transport):
    """One end of a TCP connection. Bytes that reach a closed end are answered with a reset."""

    def __init__(self, protocol, address):
        self.protocol, self._address, self._loop = protocol, address, asyncio.get_running_loop()
        self.peer, self._closed, self._saw_eof = None, False, False
        self._on_the_way = deque()

    def write(self, data):
        self._send(self.peer._receive, bytes(data))

    def write_eof(self):
        self._send(self.peer._receive_eof)

    def close(self):
        if not self._closed:
            self.write_eof()
            self._lose(None)

    def abort(self):
        if not self._closed:
            self._send(self.peer._lose, ConnectionResetError())
            self._lose(None)

    def is_closing(self):
        return self._closed

    def get_extra_info(self, name, default=None):
        return self if name == "socket" else (self.peer._address if name == "peername" else self._address, 1)

    def getsockopt(self, level, option, size=None):
        return bytes(size) if size else 0

    def _nothing(self, *_):
        return 0

    setsockopt = set_write_buffer_limits = get_write_buffer_size = pause_reading = resume_reading = _nothing

    def _send(self, *event):
        self._on_the_way.append(event)  # timers of one moment may ring in any order
        self._loop.call_later(_ONE_WAY, self._arrive)

    def _arrive(self):
        action, *arguments = self._on_the_way.popleft()
        action(*arguments)

    def _receive(self, data):
        if self._closed:
            self._send(self.peer._lose, ConnectionResetError())
        else:
            self.protocol.data_received(data)

    def _receive_eof(self):
        if not (self._closed or self._saw_eof):
            self._saw_eof = True
            if not self.protocol.eof_received():
                self.close()

    def _lose(self, error):
        if not self._closed:
            self._closed = True
            if error is not None:  # what a real connection salvages from the kernel has already been delivered
                self.protocol.eof_received()
            self._loop.call_soon(self.protocol.connection_lost, error)


def join(client, server, source="127.0.0.1"):
    """Connects two protocols, and returns their sockets."""
    near, far = Socket(client, source), Socket(server, "127.0.0.1")
    near.peer, far.peer = far, near
    server.connection_made(far)
    client.connection_made(near)
    return near, far
