"""Idle upstream connections. The pool never makes a call wait: without an idle connection, the call dials."""

from proxy.net.connection import Connection
from proxy.net.origin import Origin
from proxy.recent import Recent

LONGEST_IDLE = 30.0
_SOON = 1.0
_DISTRUSTED_FOR = 600.0
_MOST_DISTRUSTED = 10_000


class Pool:
    def __init__(self) -> None:
        self._distrusted: Recent[str, float] = Recent(_MOST_DISTRUSTED)  # until when, by origin
        self._idle: dict[str, list[Connection]] = {}

    def note_close(self, origin_key: str, connection: Connection) -> None:
        """For one that had not announced it. An origin that closes so soon after a reply may do so under a write."""
        if connection.ended and connection.ended_at < connection.idle_since + _SOON:
            self._distrusted.put(origin_key, connection.ended_at + _DISTRUSTED_FOR)

    def take(self, origin: Origin, idle_since: float) -> Connection | None:
        """The most recently used connection, if it was in use at `idle_since` or later."""
        idle = self._idle.get(origin.key)
        while idle and idle[-1].idle_since >= idle_since:
            connection = idle.pop()
            if not connection.ended:
                return connection
            self.note_close(origin.key, connection)
        return None

    def take_for_a_write(self, origin: Origin, idle_since: float) -> Connection | None:
        """None to a distrusted origin. Its latest connections stay, since they show whether it still closes them."""
        connection = self.take(origin, idle_since)
        if connection is None or self._distrusted.get(origin.key, 0) <= idle_since:
            return connection
        idle = self._idle[origin.key]
        idle.append(connection)
        if idle[0].idle_since < idle_since:  # the write's new one takes its place
            self.note_close(origin.key, oldest := idle.pop(0))
            oldest.close()
        return None

    def put(self, origin: Origin, connection: Connection, now: float) -> None:
        connection.idle_since = now
        if connection.ended or connection.buffer:
            self.note_close(origin.key, connection)
            connection.close()
            return
        connection.on_event = connection.close  # whatever an idle connection receives answers nobody
        try:
            self._idle[origin.key].append(connection)
        except KeyError:
            self._idle[origin.key] = [connection]

    def close_idle(self, before: float) -> None:
        for key, idle in list(self._idle.items()):
            for connection in idle:
                if connection.ended:
                    self.note_close(key, connection)
                elif connection.idle_since < before:
                    connection.close()
            idle[:] = [connection for connection in idle if not connection.ended]
            if not idle:
                del self._idle[key]


class Pinned:
    """One client's own upstream connections. NTLM and Negotiate authenticate a connection, not a call."""

    def __init__(self) -> None:
        self._by_origin: dict[str, Connection | None] = {}

    def __contains__(self, origin: Origin) -> bool:
        return origin.key in self._by_origin

    def add(self, origin: Origin) -> None:
        self._by_origin.setdefault(origin.key, None)

    def take(self, origin: Origin) -> Connection | None:
        if (connection := self._by_origin.get(origin.key)) is None:
            return None
        self._by_origin[origin.key] = None
        return None if connection.ended else connection

    def put(self, origin: Origin, connection: Connection, now: float) -> None:
        if connection.ended or connection.buffer:
            connection.close()
        else:
            self._by_origin[origin.key] = connection
            connection.on_event = connection.close

    def close(self) -> None:
        for connection in filter(None, self._by_origin.values()):
            connection.close()
