"""`run --replace`: one process takes the ports over from another, and no call fails.

Each `run` has a socket in the state folder, named for its `listen`. A successor connects to all of them, since earlier
ones may still be finishing their calls. It then sends:

    hello     before it touches anything; the one that serves answers with its addresses
    join      once nothing else can fail; from here on they share what is in memory
    take      to the one that serves, which answers with its listening sockets, and goes on accepting
    serving   once it accepts too; the others then stop accepting, and hand their idle connections over

So a successor that ends before the last has changed nothing.
"""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import structlog

assert sys.platform != "win32"

from proxy.addresses import Address
from proxy.app.overlap import Overlap
from proxy.app.ports import Sockets
from proxy.app.proxy import Proxy
from proxy.app.sibling import Answer, Handlers, Sibling
from proxy.failure import StartError
from proxy.net.channel import Message, connect_to, is_own_users, listen_at
from proxy.state_folder import make_state_folder
from proxy.tasks import Tasks

log = structlog.get_logger()

_ANSWERS_WITHIN = 10.0
_ACCEPT_AGAIN_AFTER = 0.1  # as when descriptors have run out
_POLL = 0.02


class Succession:
    def __init__(self, proxy: Proxy, stop: asyncio.Event) -> None:
        """`stop` ends this process. It is set here once that has given way, and has nothing left to do."""
        self.addresses: list[Address] = []  # that the predecessor listens on
        self.is_replaced = False
        self._proxy = proxy
        self._stop = stop
        self._server = proxy.parts.router.config.server
        self._folder = self._server.state_folder / "replace"
        self._prefix = f"{self._server.listen.port}-{sha256(self._server.listen.host.encode()).hexdigest()[:6]}-"
        self._path: Path | None = None
        self._siblings: set[Sibling] = set()
        self._predecessor: Sibling | None = None
        self._successor: Sibling | None = None  # from when it takes the ports
        self._tasks = Tasks()
        self._overlap = Overlap(proxy.parts)
        self._handlers: Handlers = {
            **self._overlap.handlers,
            "hello": self._on_hello,
            "join": self._on_join,
            "take": self._on_take,
            "serving": self._on_serving,
            "connection": self._on_connection,
        }

    # As the successor.

    async def find_predecessor(self) -> None:
        """If there is none, the proxy starts as a plain `run` does."""
        hellos = {sibling.ask("hello"): sibling for sibling in map(self._add, self._connect_to_all())}
        if not hellos:
            return
        answered, silent = await asyncio.wait(hellos, timeout=_ANSWERS_WITHIN)
        for hello in answered:
            if (answer := hello.result()) is not None and answer[0]["addresses"]:
                self._predecessor = hellos[hello]
                self.addresses = [Address(*one) for one in answer[0]["addresses"]]
        if silent and self._predecessor is None:
            raise self._refusal("it does not answer; stop it, and start anew")
        self._proxy.ports.predecessor = self

    async def take(self, addresses: Sequence[Address]) -> dict[Address, Sockets]:
        if self._stop.is_set():  # or else both would end
            raise self._refusal("this process was told to stop as it started")
        for sibling in self._siblings:
            sibling.tell("join")
            self._overlap.add(sibling)
        if self._predecessor is None:
            return {}
        try:
            answer = await self._answer_to(self._predecessor.ask("take", addresses=addresses))
        except TimeoutError:
            raise self._refusal("it does not answer; stop it, and start anew") from None
        if answer is None:
            return {}
        message, descriptors = answer
        if message["sockets"] is None:
            raise self._refusal("another `run --replace` came first; try again")
        sockets = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        counts = zip(addresses, message["sockets"], strict=True)
        return {address: [next(sockets) for _ in range(count)] for address, count in counts}

    async def confirm(self, grace: float) -> None:
        """Once the proxy serves. `grace` is the time that the predecessor gets for its calls."""
        scope = None if self._server.database else self._proxy.parts.journal.scope
        answers = {one: one.ask("serving", grace=grace, scope=scope, pid=os.getpid()) for one in self._siblings}
        if self._predecessor in answers:
            with suppress(TimeoutError):  # it will read that when it wakes
                await self._answer_to(answers[self._predecessor])

    def _connect_to_all(self) -> list[socket.socket]:
        connections = []
        try:
            for path in self._sockets_in_folder():
                with suppress(ConnectionRefusedError, FileNotFoundError):  # its process has ended
                    connections.append(connect_to(path))
        except PermissionError:
            raise self._refusal("it is another user's; run this as the proxy's user") from None
        except OSError as error:
            raise self._refusal(f"{self._folder} cannot be used ({error.strerror or error})") from None
        return connections

    def _sockets_in_folder(self) -> list[Path]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return [path for path in self._folder.iterdir() if path.name.startswith(self._prefix)]
        return []

    def _refusal(self, reason: str) -> StartError:
        return StartError(f"cannot replace the proxy on {self._server.listen}: {reason}")

    async def _answer_to(self, question: "asyncio.Future[Answer | None]") -> Answer | None:
        return await asyncio.wait_for(question, _ANSWERS_WITHIN)

    def _on_connection(self, _sibling: Sibling, _message: Message, descriptors: list[int]) -> None:
        for descriptor in descriptors:
            self._tasks.spawn(self._proxy.adopt(socket.socket(fileno=descriptor)))

    # As the one that may be replaced.

    def listen(self) -> None:
        """Once the proxy has its ports. A state folder that cannot be written is no reason not to serve."""
        if not self._server.listen.port:
            return
        path = self._folder / f"{self._prefix}{secrets.token_hex(3)}"
        try:
            make_state_folder(self._server.state_folder)
            self._folder.mkdir(0o700, exist_ok=True)
            self._remove_dead_sockets()
            listening = listen_at(path)
        except OSError as error:
            advice = "`run --replace` will not find this proxy. Check server.state_dir."
            log.warning("not_replaceable", detail=str(error), advice=advice)
            return
        self._path = path
        self._tasks.spawn(self._accept(listening))

    def stop_softly(self, grace: float) -> None:
        """Finishes its calls as if it were replaced, for a fleet whose other instances take the new ones."""
        if self._proxy.ports.by_address and self._successor is None:
            self._proxy.give_way(None, None)
            log.info("stopping_softly", under_way=self._proxy.calls_under_way)
            self._tasks.spawn(self._finish(grace))

    def close(self) -> None:
        """After the proxy has stopped, so that its siblings ask it for as long as it has writes."""
        self._tasks.abandon()
        if self._path is not None:
            with suppress(OSError):
                self._path.unlink()
        for sibling in list(self._siblings):
            sibling.channel.close()

    def _remove_dead_sockets(self) -> None:
        for path in self._sockets_in_folder():
            try:
                connect_to(path).close()
            except ConnectionRefusedError:
                path.unlink(missing_ok=True)
            except OSError:
                continue

    async def _accept(self, listening: socket.socket) -> None:
        with listening:
            while True:
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listening)
                except OSError:
                    await asyncio.sleep(_ACCEPT_AGAIN_AFTER)
                    continue
                if is_own_users(connection):
                    self._add(connection)
                else:
                    connection.close()

    def _add(self, connection: socket.socket) -> Sibling:
        self._siblings.add(sibling := Sibling(connection, self._handlers, self._forget))
        return sibling

    def _forget(self, sibling: Sibling) -> None:
        self._siblings.discard(sibling)
        self._overlap.remove(sibling)
        if sibling is self._successor:
            self._successor = self._proxy.parts.entrance.hand_over = None

    def _on_hello(self, sibling: Sibling, question: Message, _: list[int]) -> None:
        sibling.answer(question, addresses=list(self._proxy.ports.by_address))

    def _on_join(self, sibling: Sibling, _message: Message, _: list[int]) -> None:
        self._overlap.add(sibling)

    def _on_take(self, sibling: Sibling, question: Message, _: list[int]) -> None:
        if self._successor is not None or not self._proxy.ports.by_address:
            sibling.answer(question, sockets=None)
            return
        self._successor = sibling
        wanted = [self._proxy.ports.by_address.get(Address(*one), []) for one in question["addresses"]]
        sibling.answer(
            question, [one.fileno() for sockets in wanted for one in sockets], sockets=list(map(len, wanted))
        )

    def _on_serving(self, sibling: Sibling, question: Message, _: list[int]) -> None:
        """It comes from each later successor too, which then gets the idle connections and the jobs."""
        self._successor = sibling
        scope = None if self._server.database else question["scope"]
        self._proxy.give_way(lambda descriptor: sibling.tell("connection", [descriptor]), scope)
        if not self.is_replaced:
            self.is_replaced = True
            log.info("replaced", by_process=question["pid"], under_way=self._proxy.calls_under_way)
            self._tasks.spawn(self._finish(question["grace"]))
        sibling.answer(question)

    async def _finish(self, grace: float) -> None:
        try:
            async with asyncio.timeout(grace):
                await self._proxy.finish_calls()
                while any(sibling.channel.has_unsent for sibling in self._siblings):
                    await asyncio.sleep(_POLL)
        except TimeoutError:
            self._proxy.hurry()
        self._stop.set()
