"""Stands on both sides of the proxy for one run: it notes what passes, strikes the fault, and guards the way out."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from math import inf
from typing import NamedTuple

from proxy.addresses import join_authority, wider_names
from proxy.app.observer import Observer
from proxy.clock import SYSTEM_CLOCK
from proxy.config.rules import Config
from proxy.failure import Failure
from proxy.message import Reply, Request
from proxy.net.connection import Connection
from proxy.net.origin import Origin
from proxy.observe import mask
from proxy.pipeline.call import Call
from proxy.pipeline.delivery import Delivery, Handler, Outcome
from proxy.pipeline.steps import AttemptSteps
from proxy.pipeline.waits import read_body
from proxy.rehearsal.endpoints import Endpoint, endpoint_of, is_a_write
from proxy.rehearsal.reading import Sending, body_sha256, try_of
from proxy.rehearsal.record import Fault, Run, Strike, Try
from proxy.rehearsal.streams import RehearsedUpstreams
from proxy.upstream.connector import Connect
from proxy.upstream.stream import Upstreams

_BODY_FOLLOWS_WITHIN = 1.0


class Setup(NamedTuple):
    test_hosts: Collection[tuple[str, int | None]]
    patience: float  # the longest that `slow` holds a reply
    outage: float


class RunObserver(Observer):
    def __init__(self, file: Config, setup: Setup, strike: Strike | None, on_other_host: Callable[[str], None]) -> None:
        """`on_other_host` gets the host of a call that was stopped, since it is no test host."""
        self.run = Run()
        self.patience = setup.patience
        self._file = file
        self._setup = setup
        self._strike = strike
        self._is_an_outage = strike is not None and strike.fault is Fault.OUTAGE
        self._on_other_host = on_other_host
        self._tries: dict[str, list[Try]] = {}  # by correlation ID
        self._waiting: dict[Delivery, Call] = {}  # the writes that a client has not had an outcome for
        self._admitted: dict[Request, Delivery] = {}
        self._admissions: Counter[Endpoint] = Counter()
        self._sent: Counter[Endpoint] = Counter()
        self._down_until = -inf

    @property
    def is_down(self) -> bool:
        return SYSTEM_CLOCK.now() < self._down_until

    def around_calls(self, handler: Handler) -> Handler:
        return partial(self._watch, handler)

    def add_steps(self, steps: AttemptSteps) -> None:
        steps.on_admitted.append(self._admit)

    def around_upstreams(self, upstreams: Upstreams) -> Upstreams:
        return RehearsedUpstreams(upstreams, self)

    def around_connect(self, connect: Connect) -> Connect:
        return partial(self._connect_to_a_test_host, connect)

    def plan_for(self, request: Request) -> "_Plan | None":
        if (delivery := self._admitted.pop(request, None)) is None:
            return None
        endpoint = endpoint_of(delivery)
        self._sent[endpoint] += 1
        fault = None if self._is_an_outage else self._fault_at(delivery, endpoint, self._sent[endpoint])
        return _Plan(self, delivery, fault)

    def try_with(self, correlation_id: str, method: str, path: str, sha256: str | None) -> Try | None:
        """The client's write behind an attempt or an entry: the latest that fits best.

        The correlation ID is not enough, since a program may give all its calls the same one.
        """

        def fit(one: Try) -> tuple[bool, bool, bool]:
            is_its_path = path in (one.path, mask.path(one.path))  # the journal's is masked
            return one.endpoint.method == method, is_its_path, one.body_sha256 == sha256

        return max(reversed(self._tries.get(correlation_id, [])), key=fit, default=None)

    def try_for(self, delivery: Delivery) -> Try | None:
        facts = delivery.call.facts
        return self.try_with(facts.correlation_id, facts.request.method, facts.path, body_sha256(delivery))

    def client_of(self, delivery: Delivery) -> Call | None:
        return self._waiting.get(delivery)

    async def _watch(self, handler: Handler, delivery: Delivery) -> Outcome:
        call = delivery.call
        destination = call.facts.route.destination
        self.run.hosts[destination.name] = destination.host
        is_encrypted = destination.url.scheme == "https" and not destination.reverse
        if is_encrypted and not self._file.host(destination.url.host, destination.url.port).intercepted:
            self.run.tunnelled.add(destination.name)
        await read_body(delivery, most=delivery.policy.retry.max_body, patience=_BODY_FOLLOWS_WITHIN)
        if not is_a_write(delivery):
            own_settings = call.facts.route.rule.layers[2:]
            if call.facts.request.method == "POST" and any("retry" in layer for layer in own_settings):
                self.run.taken_for_reads.add(endpoint_of(delivery))
            return await handler(delivery)
        write = try_of(delivery, SYSTEM_CLOCK.epoch())
        self.run.tries.append(write)
        self._tries.setdefault(write.correlation_id, []).append(write)
        self._waiting[delivery] = call
        try:
            return await handler(delivery)
        finally:
            del self._waiting[delivery]

    def _admit(self, delivery: Delivery) -> None:
        """An outage has to begin here, before the write looks for a connection."""
        if not is_a_write(delivery):
            return
        self._admitted[delivery.request] = delivery
        endpoint = endpoint_of(delivery)
        self._admissions[endpoint] += 1
        if self._is_an_outage and self._fault_at(delivery, endpoint, self._admissions[endpoint]):
            self._down_until = SYSTEM_CLOCK.now() + self._setup.outage

    def _fault_at(self, delivery: Delivery, endpoint: Endpoint, number: int) -> Fault | None:
        strike = self._strike
        if strike is None or (endpoint, number) != (strike.endpoint, strike.number):
            return None
        self.run.struck = self.try_for(delivery)
        return strike.fault

    async def _connect_to_a_test_host(self, connect: Connect, origin: Origin, timeout: float) -> Connection:
        host = (origin.address or origin.host).removesuffix(".")
        keys = [(name, port) for name in wider_names(host) for port in (origin.port, None)]
        if not any(key in self._setup.test_hosts for key in keys):
            self._on_other_host(join_authority(host, origin.port))
            raise Failure("forbidden", "This is a rehearsal, and --test-host does not name this host.")
        return await connect(origin, timeout)


class _Plan:
    def __init__(self, observer: RunObserver, delivery: Delivery, fault: Fault | None) -> None:
        self.fault = fault
        self._observer = observer
        self._delivery = delivery
        self._sending = Sending(delivery)
        self._began = SYSTEM_CLOCK.now()

    def is_reply_due(self) -> bool:
        if (call := self._observer.client_of(self._delivery)) is None:  # it has become a job
            return True
        if call.link.ended and not call.time.closed_at_once:
            self._observer.run.gave_up_after = call.link.ended_at - call.time.heard_at
            return True
        return call.link.lost or SYSTEM_CLOCK.now() >= self._began + self._observer.patience

    def arrived(self, reply: Reply | None) -> None:
        write = self._observer.try_for(self._delivery)
        if write is not None:
            self._observer.run.arrivals.append(self._sending.arrival(write, reply))
