"""Builds the parts of the proxy and joins them. Only this module knows them all."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING

import structlog

from proxy.addresses import Url
from proxy.app.stores import Stores
from proxy.ca.loader import Certificates
from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.http1.connector import Connector
from proxy.http1.pool import Pool
from proxy.ingress.arrival import Entrance
from proxy.ingress.session import Session
from proxy.ingress.tunnels import Tunnels
from proxy.limits.gate import Gate
from proxy.message import printable
from proxy.net.dialer import Dialer
from proxy.net.waker import Alarms
from proxy.observe.log import LogWriter
from proxy.observe.metrics import Metrics
from proxy.observe.recorder import Recorder
from proxy.observe.snapshots import Snapshots
from proxy.pipeline.admission import Admission, Connect
from proxy.pipeline.attempts import AttemptLoop
from proxy.pipeline.breakers import Breakers
from proxy.pipeline.call import Surroundings
from proxy.pipeline.compile import steps_for
from proxy.pipeline.duplicates import Duplicates
from proxy.pipeline.inquiries import Inquiries
from proxy.pipeline.looked_up import LookedUpWrite
from proxy.pipeline.lookups import Lookups
from proxy.pipeline.reservations import Reservations
from proxy.pipeline.routing import ResolvedRoute, Router
from proxy.pipeline.serve import Pipeline
from proxy.pipeline.snapshots import SnapshotSteps
from proxy.pipeline.stalls import Stalls
from proxy.pipeline.steps import Steps
from proxy.pipeline.token_endpoint import TokenEndpoint
from proxy.pipeline.tokens import Tokens
from proxy.pipeline.writes import Write
from proxy.policy.client_timeouts import ClientKey, ClientTimeouts
from proxy.store.journal import Journal
from proxy.store.ledger import QuotaLedger
from proxy.store.rates import FolderRates

if TYPE_CHECKING:
    from proxy.outbox.dispatcher import Dispatcher
    from proxy.outbox.intake import Intake
    from proxy.pipeline.token_rotation import Rotation
    from proxy.store.outbox import JobStore
    from proxy.store.redis.limiter import RedisLimiter

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class World:
    """What a simulation puts in the place of the real thing."""

    clock: Clock = SYSTEM_CLOCK
    random: Callable[[], Random] = Random
    connect: Connect | None = None
    journal: Journal | None = None
    job_store: "JobStore | None" = None


class Parts:
    def __init__(self, config: Config, writer: LogWriter, world: World = World()) -> None:
        server, clock, random = config.server, world.clock, world.random()
        call_later = asyncio.get_running_loop().call_later
        self.metrics, self.dialer, self.pool, self.sessions = Metrics(), Dialer(), Pool(), set[Session]()
        state, errors = server.state_folder, self.metrics.store_errors
        connect = world.connect or Connector(self.dialer).connect

        self.recorder, self.router = Recorder(writer, self.metrics), Router(config, self.metrics)
        self.stores = Stores(config, errors)
        self.journal = world.journal or self.stores.journal(clock)
        self.quotas, self.snapshots = QuotaLedger(state, errors, clock), Snapshots(state, errors)
        self.certificates = Certificates(server)

        self.gate, self.rates = Gate(clock.now, call_later, random), FolderRates(state, self.quotas.database, clock)
        self.redis = _redis_limiter(server.redis, self.gate) if server.redis else None
        self.reservations = reservations = Reservations(self.gate, self.rates, self.quotas, self.redis, random)
        admission = Admission(self.gate, reservations, self.pool, connect)

        self._duplicates, stalls = Duplicates(), Stalls(clock.now, call_later)
        stalls.on_stall = self._duplicates.answer_for_all
        self.around = Surroundings(clock, self.router, ClientTimeouts(call_later, _log_learned), stalls, Alarms(clock))
        self.breakers, self._snapshot_steps = Breakers(), SnapshotSteps(self.snapshots.save)
        endpoint = TokenEndpoint(connect, clock, random)
        self.tokens = Tokens(endpoint, lambda: _rotation(self.stores, endpoint, clock))
        self._snapshot_steps.load(config, clock.now())
        attempts = AttemptLoop(admission, self.gate, self.recorder, random)
        self.pipeline = Pipeline(self._steps_for, attempts, admission, self.recorder)
        self._lookups = Lookups(self.pipeline.fetch, self.around, self.journal, self.metrics, random)
        self.inquiries = Inquiries(self._lookups, self.journal, clock)
        self._writes = (
            lambda call: Write(call, self.journal, self._duplicates, errors),
            lambda call: LookedUpWrite(call, self.journal, self._duplicates, errors, self.inquiries, admission.release),
        )
        self._world, self._random = world, random
        self.outbox: Dispatcher | None = None
        self._intake: Intake | None = None
        self.entrance = Entrance(self.around, self.pipeline.serve, self.dialer.is_own)
        self._tunnels = Tunnels(connect, self.certificates.context_for)

    def new_session(self, reverse: Url | None = None) -> Session:
        return Session(self.entrance, self._tunnels, self.sessions, reverse)

    async def open_outbox(self, config: Config) -> None:
        """Only where the file has one, or jobs may be left from one."""
        if self.outbox is not None or not (config.has_outbox or self.stores.may_hold_jobs):
            return
        from proxy.outbox.assembly import assemble

        store = self._world.job_store or self.stores.jobs()
        outbox, intake = assemble(store, self.pipeline, self._lookups, self.around, self._random)
        self.outbox, self._intake = outbox, intake
        await outbox.tend()

    def reload(self, config: Config) -> None:
        self.router.load(config)
        self._snapshot_steps.load(config, self.around.clock.now())
        self.tokens.keep_only({rule.policy.oauth2 for rule in config.rules()})
        self.breakers.reload(config)
        for part in (self.entrance, self.pipeline, self.gate):
            part.reload()

    def lift_pauses(self) -> None:
        self.gate.lift_pauses()
        if self.redis is not None:
            self.redis.lift_all()

    def sweep(self) -> None:
        """Forgets what is no longer needed."""
        self._duplicates.sweep(self.around.clock.now())
        for part in (self.gate, self.redis):
            if part is not None:
                part.sweep()

    def stop_by(self, deadline: float) -> None:
        self.around.stop_by = deadline
        for session in self.sessions:
            session.waker.wake()
        for call in self.around.errands:
            call.wake()
        self.inquiries.close()
        if self.outbox is not None:
            self.outbox.stop()

    def _steps_for(self, route: ResolvedRoute) -> Steps:
        return steps_for(route, self.tokens, self.breakers, self._snapshot_steps, self._writes, self._intake)


def _rotation(stores: Stores, endpoint: TokenEndpoint, clock: Clock) -> "Rotation":
    from proxy.pipeline.token_rotation import Rotation

    return Rotation(stores.tokens(), endpoint, clock)


def _redis_limiter(url: str, gate: Gate) -> "RedisLimiter":
    try:
        from proxy.store.redis.limiter import RedisLimiter
    except ImportError:
        raise StartError("server.redis needs the `redis` package: install Outrigger with its [redis] extra") from None
    limiter = RedisLimiter(url, gate.pause, gate.lift_pauses)
    gate.on_pause = limiter.announce
    return limiter


def _log_learned(client: ClientKey, seconds: float) -> None:
    log.info(
        "client_timeout_learned",
        client=client.address,
        user_agent=printable(client.user_agent) or None,
        host=client.host,
        timeout_ms=round(seconds * 1000),
    )
