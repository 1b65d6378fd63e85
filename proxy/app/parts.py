"""Builds the parts of the proxy and joins them. Only this module knows them all."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

import structlog

from proxy.addresses import Url
from proxy.app.chains import Layers
from proxy.app.observer import Observer
from proxy.app.stores import Stores
from proxy.auth.credentials import Credentials
from proxy.auth.token_endpoint import TokenEndpoint
from proxy.auth.tokens import Tokens
from proxy.ca.loader import Certificates
from proxy.cache.assembly import CacheParts
from proxy.cache.table import FORMAT as CACHE
from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.config.extras import require_extra
from proxy.config.rules import Config
from proxy.ingress.arrival import Entrance
from proxy.ingress.session import Session
from proxy.ingress.tunnels import Tunnels
from proxy.limits.gate import Gate
from proxy.limits.rate import LONGEST_SPACED
from proxy.message import printable
from proxy.net.dialer import Dialer
from proxy.observe.log import LogWriter
from proxy.observe.metrics import Metrics
from proxy.observe.recorder import Recorder
from proxy.observe.snapshots import SnapshotFolder
from proxy.pipeline.admission import Admission
from proxy.pipeline.attempts import AttemptLoop
from proxy.pipeline.breakers import Breakers
from proxy.pipeline.costs import Costs
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.reservations import Reservations
from proxy.pipeline.routing import Router
from proxy.pipeline.serve import Pipeline
from proxy.pipeline.snapshots import SnapshotSteps
from proxy.pipeline.stalls import Stalls
from proxy.pipeline.timing import Shutdown, Timekeeper
from proxy.policy.client_timeouts import ClientKey, ClientTimeouts
from proxy.store.database import Database, Store
from proxy.store.ledger import QuotaLedger
from proxy.store.quotas import StoredQuotas
from proxy.store.rates import FolderRates
from proxy.upstream.connector import Connect, Connector
from proxy.upstream.http1 import Http1Upstreams
from proxy.upstream.pool import Pool
from proxy.writes.assembly import WriteParts
from proxy.writes.journal.journal import Journal

if TYPE_CHECKING:
    from proxy.auth.token_rotation import Rotation
    from proxy.store.redis.limiter import RedisLimiter
    from proxy.tracing.tracer import Tracer

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class World:
    """What a simulation or a rehearsal puts in the place of the real thing."""

    clock: Clock = SYSTEM_CLOCK
    random: Callable[[], Random] = Random
    connect: Connect | None = None
    journal: Journal | None = None
    cache: tuple[Store, Path] | None = None  # its database, and the folder of its files
    certificates: Certificates | None = None
    store_of_tokens: Config | None = None  # the file that says where rotated tokens are kept
    observer: Observer | None = None
    notices_stalls: bool = True


class Parts:
    def __init__(self, config: Config, writer: LogWriter, world: World = World()) -> None:
        server = config.server
        clock = world.clock
        random = world.random()
        call_later = asyncio.get_running_loop().call_later
        self.metrics = Metrics()
        self.recorder = Recorder(writer, self.metrics)
        self.router = Router(config, self.metrics)
        self.keeper = Timekeeper(
            clock, ClientTimeouts(call_later, _log_learned), Stalls(clock.now, call_later), Shutdown()
        )

        errors = self.metrics.store_errors
        self.stores = Stores(config, errors)
        self.journal = world.journal or self.stores.journal(clock)
        self.quotas = QuotaLedger(server.state_folder, errors, clock)
        self.rates = FolderRates(server.state_folder, self.quotas.database, clock)
        self.snapshots = SnapshotFolder(server.state_folder, errors)

        self.dialer = Dialer()
        self.pool = Pool()
        observer = world.observer or Observer()
        self.connect = connect = observer.around_connect(world.connect or Connector(self.dialer).connect)
        self.gate = Gate(clock.now, call_later, random)
        self.redis = _redis_limiter(server.redis, self.gate) if server.redis else None
        self.reservations = Reservations(self.gate, self.rates, self.quotas, self.redis, random)
        self.stored_quotas: StoredQuotas = self.redis or self.quotas
        self._has_quotas = _has_quotas(config)
        self.costs = Costs(self.gate, self.reservations)
        upstreams = observer.around_upstreams(Http1Upstreams(self.pool, connect))
        admission = Admission(self.gate, self.reservations, self.costs, upstreams)

        self.deliveries = Deliveries(lambda route: layers.chain_for(route), admission, self.recorder, self.keeper)
        self.tracer = _tracer(server.tracing, self.router, connect) if server.tracing else None
        self.deliveries.on_report = self.tracer.note_call if self.tracer else None
        self.writes = WriteParts(self.journal, self.router, self.deliveries, self.metrics, random)
        cache_store, cache_folder = world.cache or (Database(server.state_folder, CACHE, errors), server.state_folder)
        self.cache = CacheParts(cache_store, cache_folder, self.journal.keys, self.deliveries, self.recorder, clock)
        self.breakers = Breakers()
        endpoint = TokenEndpoint(connect, clock, random)
        of_tokens = self.stores if world.store_of_tokens is None else Stores(world.store_of_tokens, errors)
        self.tokens = Tokens(endpoint, lambda: _rotation(of_tokens, endpoint, clock))
        self._credentials = Credentials(config, self.tokens, clock)
        self._snapshot_steps = SnapshotSteps(self.snapshots.save)
        self._snapshot_steps.load(config, clock.now())
        attempts = AttemptLoop(admission, self.gate, self.router, self.recorder, clock, random)
        layers: Layers = Layers(
            attempts=attempts,
            credentials=self._credentials,
            breakers=self.breakers,
            snapshots=self._snapshot_steps,
            cache=self.cache,
            writes=self.writes.handler,
            observer=observer,
            tracer=self.tracer,
        )
        self.pipeline = Pipeline(self.deliveries, self.router, self.keeper)

        self.sessions: set[Session] = set()
        self.certificates = world.certificates or Certificates(server)
        self.entrance = Entrance(self.router, self.pipeline.serve, self.dialer.is_own, clock, self.keeper.shutdown)
        self._tunnels = Tunnels(connect, self.certificates.context_for)

    def new_session(self, reverse: Url | None = None) -> Session:
        return Session(self.entrance, self._tunnels, self.sessions, reverse)

    def reload(self, config: Config) -> None:
        self.router.load(config)
        self._has_quotas = _has_quotas(config)
        self.writes.reload(config)
        self._snapshot_steps.load(config, self.keeper.clock.now())
        self._credentials.load(config)
        self.breakers.reload(config)
        for part in (self.entrance, self._tunnels, self.deliveries, self.gate, self.costs):
            part.reload()

    def lift_pauses(self) -> None:
        self.gate.lift_pauses()
        if self.redis is not None:
            self.redis.lift_all()

    async def follow_quotas(self) -> None:
        if self._has_quotas and await self.stored_quotas.was_reset():
            self.gate.forget_quotas()

    def sweep(self) -> None:
        """Forgets what is no longer needed."""
        for part in (self.gate, self.redis, self.cache):
            if part is not None:
                part.sweep()

    def stop_by(self, deadline: float) -> None:
        self.keeper.shutdown.begin(deadline)
        for session in self.sessions:
            session.waker.wake()
        self.writes.stop()


def _has_quotas(config: Config) -> bool:
    return any(rate.period > LONGEST_SPACED for limit in config.limits() for rate in limit.rate)


def _rotation(stores: Stores, endpoint: TokenEndpoint, clock: Clock) -> "Rotation":
    from proxy.auth.token_rotation import Rotation

    return Rotation(stores.tokens(), endpoint, clock)


def _redis_limiter(url: str, gate: Gate) -> "RedisLimiter":
    require_extra("redis")
    from proxy.store.redis.limiter import RedisLimiter

    limiter = RedisLimiter(url, gate.pause, gate.lift_pauses)
    gate.on_pause = limiter.announce
    return limiter


def _tracer(collector: Url, router: Router, connect: Connect) -> "Tracer":
    require_extra("tracing")
    from proxy.tracing.tracer import Tracer

    return Tracer(collector, router, connect)


def _log_learned(client: ClientKey, seconds: float) -> None:
    log.info(
        "client_timeout_learned",
        client=client.address,
        user_agent=printable(client.user_agent) or None,
        host=client.host,
        timeout_ms=round(seconds * 1000),
    )
