"""python -m bench.soak [CALLS]: a million calls, with everything going wrong on both sides and a reload each second.

One process serves nine tenths of them, so that a leak shows. During the last tenth it is replaced again and again.
"""

import asyncio
import ssl
import sys
import time
from collections import Counter
from contextlib import ExitStack
from random import Random

import orjson
import psutil
import trustme

from bench.output import table
from bench.soak.api import Api
from bench.soak.clients import Clients
from proxy.admin.hosts import SAMPLE_SECONDS
from proxy.app import loop
from proxy.cache.fetch import OUTLIVES_FOR
from tests.support.programs import HOST, Outrigger

CLIENTS = 64
FEWEST_TO_WARM_UP = 12_000  # calls, which fill the cache and the journal
FULL_AFTER = 200_000  # calls, which fill the status page's list of failed calls too. Until then, memory has to grow.
# Seconds without a call, by which idle connections are closed, and so are the replies kept for clients that gave up.
QUIET_FOR = OUTLIVES_FOR + 2 * SAMPLE_SECONDS
NAMED = {"shop": {"password": "secret", "priority": "high"}, "batch": {"addresses": [HOST]}}
ONCE = {"reference": {"header": "X-Reference"}, "once": "30s"}
ORDERS = {
    "match": "POST /orders/*",
    "lookup": {"url": "/find/{reference}", "found": {"json": "items[0]"}, "after": 1},
    "outbox": {"after": 0.2, "parallel": 16, "keep": 30},
}
WRITES = {
    "replies": [{"when": {"header": "X-State", "is": "busy"}, "means": "throttled"}],
    "routes": [ORDERS | ONCE, {"match": "POST /invoices/*"} | ONCE],
}
LOGIN = {
    "url": "/login",
    "json": {"password": "secret"},
    "token": {"json": "token"},
    "lifetime": {"json": "expires_in"},
    "set": {"X-Token": "{token}"},
}
STORES = ("journal.db*", "notes/*", "cache.db*", "quotas.db*", "cache/**/*")
METRICS = {"call": "requests_total", "attempts": "attempts_total", "retry": "retries_total"}

# The stores keep things for a day or a month. They can level off within the run only if that is shortened.
SHORT_MEMORY = """
from proxy.writes import entry
entry.KEPT_FOR = entry.REPLY_KEPT_FOR = 30  # before anything imports them
from proxy.cli import main
main()
"""


class Forgetful(Outrigger):
    def command(self):
        replace = ["--replace"] if self.process else []
        return [sys.executable, "-c", SHORT_MEMORY, "run", *replace, "-c", self.file]

    def replace(self):
        earlier = self.process
        try:
            self.start()
            assert earlier.wait(120) == 0
        finally:
            earlier.kill()

    def count_events(self):
        logged = Counter()
        with self.output.open() as log:
            for event in map(orjson.loads, log):
                logged[event["event"]] += 1
                if event["event"] == "call":
                    logged["attempts"] += event["attempts"]
                    logged["of clients"] += not ("delivery" in event or "lookup" in event)
                    logged.update(f"{name}: {event[name]}" for name in ("cache", "duplicate") if name in event)
        return logged


class Soak:
    def __init__(self, proxy):
        self.proxy = proxy
        self.random = Random(1)
        self.api = Api(self.random)
        self.ca_file = proxy.folder / "api.pem"

    async def run(self, calls):
        ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(HOST).configure_cert(context)
        ca.cert_pem.write_to_path(self.ca_file)
        # The cached host has a port of its own, since each write to a port ends what is fresh there.
        servers = [await asyncio.start_server(self.api.serve, HOST, 0, ssl=tls) for tls in (None, context, None)]
        self.ports = [server.sockets[0].getsockname()[1] for server in servers]
        self.configure()
        trust = ssl.create_default_context(cafile=self.proxy.start().state / "public/ca.pem")
        self.clients = Clients(self.random, self.api, self.proxy.port, trust)

        self.warm = await self.at_rest_after(max(calls // 5, FEWEST_TO_WARM_UP))
        self.worn = await self.at_rest_after(calls * 9 // 10)
        logged = self.proxy.count_events()  # now, since a new process counts its metrics afresh
        self.counts = [[name, logged[name], round(self.proxy.metric(metric))] for name, metric in METRICS.items()]
        self.replaced = await self.at_rest_after(calls, replacing=True)

    def configure(self):
        plain, secure, cached = self.ports
        rates = [f"{self.random.randint(3000, 9000)}/s", "30000 units/s"]
        limits = {
            "rate_limit": {"rate": rates, "concurrency": self.random.randint(20, 60)},
            "cost": {"actual": {"header": "X-Cost"}},
        }
        tls = {"ca": str(self.ca_file)}
        self.proxy.configure(
            {"outbox_size": "4MiB", "cache_size": "1MiB"},
            defaults={"timeouts": {"attempt": 0.5, "idle": 0.5}, "retry": {"backoff": {"base": "5ms"}}},
            clients=NAMED,
            hosts={
                "plain.test": {"upstream": f"http://{HOST}:{plain}", "login": LOGIN} | limits | WRITES,
                "secure.test": {"upstream": f"https://{HOST}:{secure}", "tls": tls, "cache": True} | WRITES,
                "cached.test": {"upstream": f"http://{HOST}:{cached}", "login": LOGIN, "cache": "1min"},
            },
        )

    async def at_rest_after(self, calls, *, replacing=False):
        calling = asyncio.create_task(self.clients.run(CLIENTS, until=calls))
        while not calling.done():
            self.configure()
            if replacing:
                await asyncio.to_thread(self.proxy.replace)
            await asyncio.wait([calling], timeout=1)
        await calling
        async with asyncio.timeout(270 + QUIET_FOR):  # jobs and lookups go on after the last client
            while (seconds := self.api.last_call_at + QUIET_FOR - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
        return {
            "calls": self.clients.outcomes.total(),
            "descriptors": await self.lasting_descriptors(),  # before a scrape adds its own
            **{name: round(self.proxy.metric(name)) for name in ("queued", "in_flight", "tasks")},
            "memory, MB": self.proxy.memory() // 10**6,
            **{f"{files}, MB": self.megabytes_of(files) for files in STORES},
        }

    async def lasting_descriptors(self):
        """The proxy's chores open files for a moment. One that has leaked is there at every look."""
        counts = []
        for _ in range(5):
            counts.append(psutil.Process(self.proxy.process.pid).num_fds())
            await asyncio.sleep(0.3)
        return min(counts)

    def megabytes_of(self, files):
        return round(sum(path.stat().st_size for path in self.proxy.state.glob(files)) / 1e6, 1)


def check_calls(soak, logged):
    outcomes, saved, jobs = soak.clients.outcomes, soak.api.saved, set(soak.clients.jobs.values())
    listed = orjson.loads(soak.proxy.run("outbox", "--json").stdout)
    left = {f"/orders/{job['reference']}" for job in listed}
    left_by_state = Counter(f"jobs left {job['state']}" for job in listed)
    must_happen = {
        **{f"200s from {host}": number for host, number in soak.clients.successes.items()},
        "reloads": logged["config_loaded"] - logged["listening"],
        "replaces": logged["replaced"],
        "writes saved without a key": len(saved),
        "of them under once": sum(path.startswith(("/orders/", "/invoices/")) for path in saved),
        "jobs": len(jobs),
        "logins": len(soak.api.token_ends),
        "expired tokens refused": soak.api.refused_tokens,
        **{name: logged[name] for name in ("duplicate: replayed", "duplicate: refused")},
        **{name: logged[name] for name in ("cache: hit", "cache: shared", "cache: revalidated")},
    }
    must_not_happen = {
        "wrong replies": soak.clients.wrong_replies,
        "writes saved twice": sum(times > 1 for times in saved.values()),
        "jobs lost": len(jobs - saved.keys() - left),
        "jobs starved": sum(job["state"] in ("waiting", "sending", "expired") for job in listed),
        "internal errors": logged["internal_error"],
    }
    table("Events", ["", "Count"], [*must_happen.items(), *left_by_state.items(), *must_not_happen.items()])
    table("Before the replaces", ["", "Log", "Metrics"], soak.counts)
    assert not any(must_not_happen.values())
    assert all(must_happen.values())
    assert all(in_the_log == in_the_metrics for _, in_the_log, in_the_metrics in soak.counts)
    unlogged = outcomes.total() - logged["of clients"]
    assert 0 <= unlogged <= outcomes["left while sending"] + outcomes["left while waiting"], unlogged


def check_level(warm, later):
    assert later["queued"] == later["in_flight"] == 0
    assert later["descriptors"] <= warm["descriptors"]
    assert later["tasks"] <= warm["tasks"]
    assert warm["calls"] < FULL_AFTER or later["memory, MB"] <= warm["memory, MB"] * 1.05
    stored_when_warm, stored_later = (sum(rest[f"{files}, MB"] for files in STORES) for rest in (warm, later))
    assert stored_later <= stored_when_warm * 1.25


def main():
    began = time.monotonic()
    with ExitStack() as stack:
        soak = Soak(stack.push(Forgetful()))
        loop.run(soak.run(calls=int((sys.argv[1:] or [1_000_000])[0])))
        outcomes = soak.clients.outcomes
        title = f"{outcomes.total():,} calls in {time.monotonic() - began:.0f} s"
        table(title, ["Outcome", "Calls"], sorted(outcomes.items()))
        rows = [[name, soak.warm[name], soak.worn[name], soak.replaced[name]] for name in soak.warm]
        table("At rest", ["", "Warmed up", "After nine tenths", "After the replaces"], rows)
        check_calls(soak, soak.proxy.count_events())
        check_level(soak.warm, soak.worn)
        check_level(soak.warm, soak.replaced)


main()
