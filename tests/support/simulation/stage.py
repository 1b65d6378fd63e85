"""Where a scenario plays: clients and an API, with or without the proxy between them."""

import asyncio
import inspect
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress
from functools import wraps
from random import Random

import structlog

from proxy.config.load import compile_config
from proxy.failure import Failure
from tests.support.simulation.disk import SUCCEEDS, Fate
from tests.support.simulation.instance import Instance, Store, config_of
from tests.support.simulation.network import join, simulate
from tests.support.simulation.peers import ApiEnd, ClientEnd, Message, reply

OAUTH2 = {"token_url": "http://api.test/token", "client_id": "shop", "client_secret": "secret"}
_ROUND_ON_A_DATABASE = 2.5


class Stage:
    """Set `answer` to the API's behaviour. A subclass says how a client connects."""

    host, proxied = "api.test", False

    def __init__(self, seed=0):
        self.random, self._loop = Random(seed), asyncio.get_running_loop()
        self.began = self._loop.time()
        self.requests, self.saved, self.confirmed = [], Counter(), set()
        self._tasks = set()
        self.script(200)

    def now(self):
        return self._loop.time() - self.began

    def date(self):
        return self._loop.clock.epoch()

    def script(self, *answers):
        """The API gives these in turn, and the last from then on. A tuple is a delay and an answer."""
        rest = list(answers)

        async def answer(request):
            step = rest.pop(0) if len(rest) > 1 else rest[0]
            delay, step = step if isinstance(step, tuple) else (0.01, step)
            await asyncio.sleep(delay)
            return step(request) if callable(step) else step

        self.answer = answer

    def times(self):
        return [request.at - self.began for request in self.requests]

    def api_end(self):
        async def answer(request):
            self.requests.append(request)
            return await self.answer(request)

        return ApiEnd(answer, self._tasks)

    async def call(self, method, path="/", timeout=600, headers=None, body=b"", source="127.0.0.1", **where):
        target = f"http://{self.host}{path}" if self.proxied else path
        request = Message(f"{method} {target} HTTP/1.1", {"Host": self.host, **(headers or {})}, body)
        await self.connect(end := ClientEnd(), source, **where)
        return await end.call(request, timeout)

    async def timed(self, call):
        """The status of a call, and the seconds that it took."""
        began = self.now()
        return (await call).status, round(self.now() - began, 1)

    def get(self, path="/", timeout=600, **options):
        return self.call("GET", path, timeout, **options)

    def post(self, path="/", timeout=600, body=b"bolt", **options):
        return self.call("POST", path, timeout, body=body, **options)

    async def connect(self, end, source):
        join(end, self.api_end(), source)

    async def open(self):
        pass

    async def close(self):
        for task in list(self._tasks):
            task.cancel()
        await asyncio.sleep(0.01)


class ProxiedStage(Stage):
    """The real proxy, with this policy for the API's host.

    Its `instances` share a state folder or, with `on_database`, a database. A call may name its `instance`.
    """

    proxied = True

    def __init__(self, seed=0, *, instances=1, on_database=False, clients=None, **policy):
        super().__init__(seed)
        self.log, self.store, self._seed = [], Store(is_database=on_database), seed
        self.connect_takes, self.accepts, self.connections = 0.001, True, 0
        self.shortest_round = 0
        self._stirred = asyncio.Event()
        self._file = {"hosts": {self.host: policy}} | ({"clients": clients} if clients else {})
        structlog.configure(processors=[self._keep_event], wrapper_class=structlog.make_filtering_bound_logger(0))
        self.instances = [self._start(number) for number in range(instances)]

    parts = property(lambda self: self.instances[0].parts)
    disk = property(lambda self: self.instances[0].disk)
    database = property(lambda self: self.store.database)

    def logged(self, name):
        return [event for event in self.log if event["event"] == name]

    def journal(self):
        return self.store.journal()

    def jobs(self):
        return self.store.jobs()

    def states(self):
        return [job.state.shown for job in self.jobs()]

    def reload(self, **policy):
        self._load({"hosts": {self.host: policy}})

    def name_clients(self, clients):
        self._load(self._file | {"clients": clients})

    async def connect(self, end, source, instance=0):
        while not self.instances[instance].is_up.is_set():
            with suppress(TimeoutError):  # it may be killed before it is up
                async with asyncio.timeout(1):
                    await self.instances[instance].is_up.wait()
        self._stir()
        self.instances[instance].accept(end, source)

    def stall_store(self, seconds, after=0):
        """A commit that begins within this time is made at its end."""
        start = self.now() + after

        def fate_of(writes):
            left = start + seconds - self.now()
            return Fate(runs_after=left, answers_after=left) if writes and 0 < left <= seconds else SUCCEEDS

        self.store.fate_of = fate_of

    def fill_spool(self):
        self.instances[0].fill_spool()

    def jump(self, seconds):
        """Of the date alone."""
        self._loop.date_offset += seconds

    async def restart_with(self, instance=0, **policy):
        self._file = {"hosts": {self.host: policy}}
        self.kill_and_restart(instance)
        await asyncio.sleep(0.1)

    def kill_and_restart(self, instance=0):
        self.instances[instance].kill()
        self.instances[instance] = self._start(instance)

    async def open(self):
        for instance in self.instances:
            await instance.is_up.wait()
        self.began = self._loop.time()

    async def close(self):
        for instance in self.instances:
            instance.kill()
        await super().close()
        self.store.remove()
        assert not self.logged("internal_error"), self.logged("internal_error")

    def _start(self, number):
        self._stir()
        random = Random(self._seed + number)
        return Instance(
            self.store, self._file, random=random, emit=self.log.append, dial=self._dial, next_round=self._next_round
        )

    def _load(self, file):
        self._file = file
        self._stir()
        for instance in self.instances:
            instance.reload(file)

    async def _next_round(self, usually):
        """Rounds thin out while no call or reload comes, or a simulated hour would take seconds."""
        if self.store.is_database:  # where they renew the leases
            await asyncio.sleep(_ROUND_ON_A_DATABASE)
            return
        await asyncio.sleep(usually := max(usually, self.shortest_round))
        if (more := (self.now() - self._stirred_at) / 6 - usually) > 0:
            self._stirred.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(more):
                    await self._stirred.wait()

    def _stir(self):
        self._stirred_at = self.now()
        self._stirred.set()

    async def _dial(self, instance):
        await asyncio.sleep(self.connect_takes)
        if not (self.accepts and instance.process.alive):
            raise Failure("connect_failed", transient=True)
        self.connections += 1
        return self.api_end()

    def _keep_event(self, _, level, event):
        self.log.append(structlog.processors.format_exc_info(_, level, event))
        raise structlog.DropEvent


@asynccontextmanager
async def playing(stage):
    try:
        await stage.open()
        yield stage
    finally:
        await stage.close()


def later(seconds, headers=None):
    return reply(429, {"Retry-After": seconds, **(headers or {})})


def on_stage(**policy):
    """Makes a test of a coroutine function whose first argument is the real proxy, on a virtual clock."""

    def decorate(scenario):
        @wraps(scenario)
        def test(**arguments):
            async def run():
                async with playing(ProxiedStage(**policy)) as stage:
                    await scenario(stage, **arguments)

            simulate(run())

        signature = inspect.signature(scenario)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        return test

    return decorate


def together(calls):
    return asyncio.gather(*calls)


def host_with(**policy):
    return compile_config(json.dumps({"hosts": {"api.test": policy}}).encode()).host("api.test", 80)


def policy_of(**policy):
    return config_of(json.dumps({"hosts": {"api.test": policy}})).host("api.test", 80).rule.policy
