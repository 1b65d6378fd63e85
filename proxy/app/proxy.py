"""The running proxy."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

import structlog

from proxy import __version__
from proxy.addresses import Address, Url
from proxy.admin.hosts import SAMPLE_SECONDS
from proxy.admin.server import admin_server
from proxy.admin.status import Status
from proxy.app.parts import Parts, World
from proxy.app.ports import Ports, Sockets
from proxy.app.reload import Reloader
from proxy.cache.generations import LOOKED_FOR_EVERY
from proxy.config.models import Server
from proxy.config.rules import Config
from proxy.ingress.session import Session
from proxy.net.descriptors import DESCRIPTORS
from proxy.net.guard import plain_address
from proxy.net.listener import Listener, serve
from proxy.notify.notifier import Notifier
from proxy.observe.log import LogWriter
from proxy.upstream.pool import LONGEST_IDLE

log = structlog.get_logger()

_LAST_ANSWERS = 1.5  # after the drain, for the answers and their journal entries
_IDLE_UNDER_PRESSURE = 5.0
_LAST_ADMIN_CALLS = 0.5  # for those that were accepted just before a successor took the port
_OUTBOX_EVERY = 0.5
_QUOTAS_EVERY = 0.25


async def _repeat(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:  # one bad round must not end the chore for good
            log.exception("internal_error")


def status_of(parts: Parts) -> Status:
    return Status(
        router=parts.router,
        keeper=parts.keeper,
        recorder=parts.recorder,
        gate=parts.gate,
        writes=parts.writes,
        breakers=parts.breakers,
        redis=parts.redis,
        storage=parts.stores,
        costs=parts.costs,
        quotas=parts.stored_quotas,
    )


class Proxy:
    """`async with Proxy(…)` serves from entry to exit."""

    def __init__(
        self, config: Config, writer: LogWriter, *, log_follows_file: bool = True, world: World | None = None
    ) -> None:
        """Without `log_follows_file`, a reload leaves the level and format of the log as they are."""
        world = world or World()
        self._notices_stalls = world.notices_stalls
        self.parts = parts = Parts(config, writer, world)
        self.status = status_of(parts)
        self._notifier = Notifier(self.status, parts.router, parts.journal, parts.connect)
        self.reloader = Reloader(parts, self.status, log_follows_file=log_follows_file)
        self.address = self.admin_address = config.server.listen
        self.reverse_addresses: list[Address] = []
        self.ports = Ports()
        self._listeners: list[Listener] = []
        self._admin = admin_server(self.status, parts.metrics, parts.certificates)
        self._new_sessions: dict[Address, Callable[[], Session]] = {}  # by the address that is listened on
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> "Proxy":
        try:
            await self._start()
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._drain()
        await self._report_before_exit()
        await self._close()

    def hurry(self) -> None:
        """Cuts the drain short."""
        self.parts.stop_by(monotonic())

    async def deliver_the_rest(self, seconds: float, patience: float = inf) -> None:
        """Lets writes, jobs, lookups and polls go on, until they end or every host has failed for `patience` s."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == inf else seconds):
                await asyncio.sleep(0.01)  # for what a program sent just before it ended
                while self._holds_writes_of_departed_clients():
                    await asyncio.sleep(0.05)
                await self.parts.writes.outbox.drain(patience)
                while self.parts.writes.is_settling:
                    await asyncio.sleep(0.05)

    @property
    def calls_under_way(self) -> int:
        return sum(session.busy for session in self.parts.sessions)

    def give_way(self, hand_over: Callable[[int], None] | None, scope: str | None) -> None:
        """Stops taking connections and jobs. `hand_over` gets each idle connection, and the file `scope` the jobs."""
        self._stop_listening()
        self.parts.writes.outbox.resign(scope)
        self.parts.entrance.shutdown.is_giving_way = True
        self.parts.entrance.hand_over = hand_over
        for session in self.parts.sessions:
            session.waker.wake()

    async def finish_calls(self) -> None:
        """After `give_way`. No call is cut short, and no connection is closed under its client."""
        writes = self.parts.writes
        await asyncio.sleep(_LAST_ADMIN_CALLS)
        self._admin.pre_shutdown()  # or Prometheus would go on scraping this process
        while self.parts.sessions or writes.outbox.is_sending or writes.is_settling:
            await asyncio.sleep(0.05)

    async def adopt(self, connection: socket.socket) -> None:
        """Serves a predecessor's idle connection, or closes it if this file has dropped its port."""
        host, port = connection.getsockname()[:2]
        every_address = "::" if plain_address(host).version == 6 else "0.0.0.0"
        new_session = self._new_sessions.get(Address(host, port)) or self._new_sessions.get(
            Address(every_address, port)
        )
        if new_session is None:
            connection.close()
            return
        with suppress(OSError):  # its client has just left
            await asyncio.get_running_loop().connect_accepted_socket(new_session, connection)

    def hang_up(self) -> None:
        """SIGHUP reloads the file, and ends every pause in case one was a mistake."""
        self.reloader.ask()
        self.parts.lift_pauses()

    def _holds_writes_of_departed_clients(self) -> bool:
        is_holding = any(series.queued for series in self.parts.metrics.series.values())
        return is_holding and any(one.busy and one.ended for one in self.parts.sessions)

    async def _start(self) -> None:
        parts = self.parts
        config = self.parts.router.config
        DESCRIPTORS.raise_limit()
        if (postgres := parts.stores.postgres) is not None:
            await postgres.start()
        await self.reloader.prepare(config)
        await parts.journal.tend()
        await parts.writes.outbox.tend()
        await parts.cache.open(config)
        self.status.look_for_damage()
        if parts.redis is not None:
            await parts.redis.start()
        self._tasks.append(asyncio.create_task(parts.follow_quotas()))
        await asyncio.wait(self._tasks, timeout=1)  # only the status needs the quotas, and a large Redis is slow
        if self._notices_stalls:
            parts.keeper.stalls.start()  # first, since clients pile up from the moment that a port is open
        await self._listen(config.server)
        parts.certificates.admin = self.admin_address
        self.status.listen = str(self.address)
        chores = (
            (1, self._close_idle_connections),
            (1, parts.writes.tend_journal),
            (_OUTBOX_EVERY, parts.writes.outbox.tend),
            (_QUOTAS_EVERY, parts.follow_quotas),
            (LOOKED_FOR_EVERY, parts.cache.follow_generations),
            (SAMPLE_SECONDS, self._sweep),
            (1, self.status.watch),
            (1, self._notifier.tend),
            *([(1, parts.tracer.export)] if parts.tracer else []),
            (0, self.reloader.await_change),
        )
        self._tasks += [asyncio.create_task(_repeat(*chore)) for chore in chores]
        self.reloader.announce(config)
        log.info(
            "listening", version=__version__, proxy=f"http://{self.address}", status=f"http://{self.admin_address}/"
        )

    async def _listen(self, server: Server) -> None:
        of_reverse = [("server.reverse", entry.listen) for entry in server.reverse]
        own, *reverse, admin = await self.ports.open(
            [("server.listen", server.listen), *of_reverse, ("server.admin", server.admin)]
        )
        self.address = await self._serve_clients(server.listen, own, None)
        for entry, sockets in zip(server.reverse, reverse, strict=True):
            self.reverse_addresses.append(await self._serve_clients(entry.listen, sockets, entry.upstream))
        self.admin_address = server.admin._replace(port=admin[0].getsockname()[1])
        for listening in admin:
            self._listeners.append(await asyncio.get_running_loop().create_server(self._admin, sock=listening))

    async def _serve_clients(self, address: Address, sockets: Sockets, reverse: Url | None) -> Address:
        new_session = partial(self.parts.new_session, reverse)
        for listening in sockets:
            self.parts.dialer.listeners.append(bound := Address(*listening.getsockname()[:2]))
            self._new_sessions[bound] = new_session
            self._listeners.append(await serve(listening, new_session))
        return address._replace(port=bound.port)

    def _stop_listening(self) -> None:
        self.ports.by_address = {}
        while self._listeners:
            self._listeners.pop().close()

    async def _close_idle_connections(self) -> None:
        """Sooner while descriptors run short, and then clients' too."""
        now = monotonic()
        pressed = DESCRIPTORS.used > DESCRIPTORS.client_limit * 0.9
        self.parts.pool.close_idle(now - (1 if pressed else LONGEST_IDLE))
        for session in self.parts.sessions if pressed else ():
            if not session.busy and session.idle_since < now - _IDLE_UNDER_PRESSURE:
                session.close()

    async def _sweep(self) -> None:
        await self.status.sample()
        await asyncio.to_thread(self.status.look_for_damage)
        self.parts.sweep()
        self.parts.snapshots.sweep()
        await self.parts.rates.look_around()
        await self.parts.stores.tend()

    async def _drain(self) -> None:
        parts = self.parts
        parts.stop_by(monotonic() + parts.router.config.server.drain)
        log.info("stopping", under_way=self.calls_under_way)
        await asyncio.sleep(0.01)
        while any(one.busy or one.unsent() for one in parts.sessions) or parts.writes.outbox.is_sending:
            assert parts.keeper.shutdown.by is not None
            if monotonic() >= parts.keeper.shutdown.by + _LAST_ANSWERS:
                break
            await asyncio.sleep(0.02)

    async def _report_before_exit(self) -> None:
        parts = self.parts
        if parts.router.config.server.notify:
            await parts.writes.tend_journal()
            await parts.writes.outbox.tend()
            await self.status.watch()
            await self._notifier.tend(is_last=True)
        if not parts.journal.failing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.status.watch(is_last=True), _LAST_ANSWERS)
        await self._notifier.finish()  # once the incidents have their end, since a receiver may hang

    async def _close(self) -> None:
        parts = self.parts
        self._stop_listening()
        for session in parts.sessions:
            session.abort() if session.busy else session.close()
        if sessions := [session.task for session in parts.sessions]:
            await asyncio.wait(sessions, timeout=0.2)
        parts.keeper.stalls.stop()
        for task in self._tasks:
            task.cancel()
        self._notifier.close()
        if parts.tracer is not None:
            await parts.tracer.finish()
        parts.pool.close_idle(inf)
        await parts.reservations.finish()
        parts.rates.close()
        stores = parts.tokens, parts.writes, parts.cache, parts.quotas, parts.snapshots, parts.redis
        await asyncio.gather(*(store.close() for store in stores if store is not None))
