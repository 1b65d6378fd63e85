"""Jobs and lookups under any mix of faults, resends and outages, with kills before and after any step of a store."""

import asyncio
from collections import Counter
from itertools import pairwise
from random import Random

from tests.support.simulation.erp import LOOKUP, Erp, as_json, order
from tests.support.simulation.network import simulate
from tests.support.simulation.peers import CLOSE, RESET, reply
from tests.support.simulation.stage import ProxiedStage, later, playing

_KEY_LIFETIME = 6
_SETTINGS = [
    ("outbox", [False, {"after": 0}, {"after": 0}, {"after": 1}, {"after": 3, "parallel": 3}, {"after": 1, "keep": 8}]),
    ("lookup", [False, LOOKUP["lookup"], LOOKUP["lookup"]]),
    (
        "idempotency",
        [{"lifetime": _KEY_LIFETIME, "generate": g, "dedupe": d} for g in (False, False, True) for d in (False, "1h")],
    ),
    ("rate_limit", [{}, {}, "2/s", {"concurrency": 1}]),
    ("retry", [{"backoff": {"max": 2}}, {"backoff": {"max": 2}, "not_processed": [503]}]),
    ("timeouts", [{}, {"total": 4, "attempt": 2.5}]),
]


class _Run(Erp):
    def __init__(self, stage, policy, random):
        super().__init__(stage, lag=random.choice((0, 0, 1.8)))
        self.stage, self.policy, self.random = stage, policy, random
        self.answers, self.saves, self._keys, self.is_calm = {}, Counter(), {}, False
        self._kills = random.choice((0, 0, 0.02, 0.1))
        self._arm()

    def fate(self, no, request):
        random, now, key = self.random, self.stage.now(), request.headers.get("idempotency-key")
        success, in_doubt = as_json({"no": no}, 201), [RESET, CLOSE, 502, 504]
        # A 500 or a 503 may hide a saved write, unless the file says otherwise. A client is then told so, as directly.
        is_job = any(job.correlation_id == request.headers["x-correlation-id"] for job in self.stage.jobs())
        if self.is_calm:
            saves, answer = True, success
        elif random.random() < 0.4:
            saves, answer = False, random.choice([*in_doubt, 302, 401, 422, 429, 500, 503, later(1), later(4)])
        else:
            saves, answer = True, random.choice([*in_doubt, *[success] * 6, *[500] * is_job])
        if saves and key:
            saves, self._keys[key] = now >= self._keys.get(key, 0), self._keys.get(key, 0)
            self._keys[key] = now + _KEY_LIFETIME if saves else self._keys[key]
        self.saves[request.headers["x-correlation-id"]] += saves
        return saves, answer, random.choice((0.01, 0.01, 0.01, 0.5, 1.5, 4)) * (not self.is_calm) + 0.001

    async def client(self, who, count, keyed):
        """Sends its orders one after the other, and each again until it hears that it is saved or accepted."""
        random = self.random
        await asyncio.sleep(random.uniform(0, 2))
        for no in (f"{who}-{n}" for n in range(count)):
            for _ in range(random.randint(1, 3)):
                name = f"{no}/{len(self.answers)}"
                self.answers[name] = None
                headers = {"X-Correlation-ID": name} | ({"Idempotency-Key": no} if keyed else {})
                got = await order(self.stage, no, random.choice((0.7, 2, 5, 5, 60)), headers=headers, source=who)
                self.answers[name] = got
                if got.status in (200, 201, 202):
                    break
                await asyncio.sleep(random.choice((0, 0, 1, 7)))

    async def trouble(self):
        random, stage = self.random, self.stage
        kinds = random.sample(["outage", "outage", "kill", "gateway", "disk"], random.randint(0, 3))
        for kind in kinds:
            await asyncio.sleep(random.uniform(0, 4))
            if kind == "kill":
                self._kill(stage.outbox_disk)
            stage.accepts, stage.outbox_database.failing = kind != "outage", kind == "disk"
            self.instead_of_lookup = lambda no, kind=kind: kind == "gateway" and reply(404)
            await asyncio.sleep(random.uniform(0, 6))
            stage.accepts, stage.outbox_database.failing, self.instead_of_lookup = True, False, lambda no: None
        self.had_disk_fault = "disk" in kinds

    def _arm(self):
        for disk in (self.stage.disk, self.stage.outbox_disk):
            disk.before_each = disk.after_each = lambda disk=disk: (
                self.random.random() < self._kills / 4 and self._kill(disk)
            )

    def _kill(self, disk):
        if disk.alive and not self.is_calm:
            self.stage.kill_and_restart()
            self._arm()

    def check(self):
        jobs, saved = self.stage.jobs(), Counter(self.saved)
        by_id, entries = {job.id: job for job in jobs}, self.stage.database.entries().values()
        calls = {event["correlation_id"]: event for event in self.stage.logged("call") if "lookup" not in event}
        # A client that closes while its whole reply is on the way to it cannot be told from one that read it.
        crossed = {
            name.partition("/")[0]
            for name, got in self.answers.items()
            if got.status == 0 and name in calls and calls[name]["status"] < 300 and "client_left_ms" not in calls[name]
        }
        confirmed = {name.partition("/")[0] for name, got in self.answers.items() if got.status in (200, 201)}
        listed = {
            one.reference
            for one in (*jobs, *entries)
            if one.state not in ("rejected", "expired", "not_saved", "missing")
        }
        for name, got in self.answers.items():
            no = name.partition("/")[0]
            assert self.saves[name] <= 1, f"{name} was saved twice"
            if got.status in (200, 201):
                assert saved[no] and no.encode() in got.body, f"{name} was told that it is saved"
            if got.status == 202:
                assert by_id[got.headers["outrigger-job"]].reference == no, f"{name} was accepted, and has no job"
        for no, count in saved.items():
            assert no in confirmed | listed | crossed, f"{no} is lost from sight"
            if (self.policy["lookup"] or self.policy["idempotency"]["dedupe"]) and not self.had_disk_fault:
                assert count == 1 or no in crossed, f"the resend of {no} was saved again"
        for job in jobs:
            assert job.state not in ("waiting", "sending"), f"{job.reference} is stuck"
            assert job.state != "delivered" or saved[job.reference], f"{job.reference} is called delivered"
            assert job.state not in ("rejected", "expired") or not self.saves[job.correlation_id], job
            if job.state == "unknown" and self.policy["lookup"] and saved[job.reference]:
                assert sum(one.reference == job.reference for one in jobs) > 1, f"{job.reference} was never found"
        if self.policy["outbox"] and self.policy["outbox"].get("parallel", 1) == 1 and not self.had_disk_fault:
            self._check_order()

    def _check_order(self):
        """A write is first sent only after every job that its client had been told of, unless that is unknown."""
        first, set_aside = (
            {},
            {event["correlation_id"] for event in self.stage.logged("outbox_job") if event["state"] == "unknown"},
        )
        for n, request in enumerate(self.stage.requests):
            if request.method == "POST":
                first.setdefault(request.headers["x-correlation-id"], n)
        for who in {name.partition("-")[0] for name in self.answers}:
            sends = [name for name in self.answers if name.startswith(f"{who}-") and name in first]
            for one, later_one in pairwise(sends):
                assert self.answers[one].status != 202 or one in set_aside or first[one] < first[later_one], (
                    f"{later_one} overtook {one}"
                )


def check_seed(seed):
    """Returns the calls that were made, and the writes that were saved."""
    random = Random(seed)
    policy = {name: random.choice(values) for name, values in _SETTINGS} | {"reference": LOOKUP["reference"]}

    async def play():
        async with playing(ProxiedStage(seed, **policy)) as stage:
            run = _Run(stage, policy, random)
            clients = [
                run.client(f"10.0.0.{n}", random.randint(1, 3), random.random() < 0.25)
                for n in range(random.randint(1, 2))
            ]
            await asyncio.gather(run.trouble(), *clients)
            await asyncio.sleep(random.uniform(0, 5))
            run.is_calm = True
            await asyncio.sleep(25)
            run.check()
            return len(run.answers), len(run.saved)

    try:
        return simulate(play())
    except AssertionError as error:
        raise AssertionError(f"seed {seed}, {policy}: {error}") from None
