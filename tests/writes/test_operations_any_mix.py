"""Orders whose operations take their time, with hang-ups, faults, kills and two instances, against the API's own count."""

import asyncio
import json
from typing import NamedTuple

import pytest

from tests.support.simulation.erp import LOOKUP, as_json
from tests.support.simulation.network import simulate
from tests.support.simulation.peers import RESET, reply
from tests.support.simulation.stage import ProxiedStage, later, playing, together
from tests.support.sweeps import sweep

ONCE = {"reference": {"json": "no"}, "once": True}
TOTAL = {"timeouts": {"total": "10s"}}
PATIENT_LOOKUP = {"lookup": LOOKUP["lookup"] | {"after": 40}}  # longer than any operation
FILES = {
    "once": ONCE,
    "once, total": ONCE | TOTAL,
    "once, outbox": ONCE | {"outbox": {"after": 4}},
    "once, outbox at once": ONCE | {"outbox": {"after": 0}},
    "outbox": {"reference": {"json": "no"}, "outbox": {"after": 4}, "idempotency": {"dedupe": "1h"}},
    "dedupe": {"reference": {"json": "no"}, "idempotency": {"dedupe": "1h"}},
    "once, lookup": ONCE | PATIENT_LOOKUP,
    "once, lookup, outbox": ONCE | PATIENT_LOOKUP | {"outbox": {"after": 4}},
}


class Operation(NamedTuple):
    no: str
    ends_at: float
    succeeds: bool
    is_forgotten: bool  # its monitor answers 404


class Api:
    def __init__(self, stage):
        self.operations = []
        self._stage = stage
        stage.answer = self._answer

    def saves_of(self, no):
        return sum(one.no == no and one.succeeds and one.ends_at <= self._stage.now() for one in self.operations)

    async def _answer(self, request):
        random = self._stage.random
        answer = self._write(json.loads(request.body)["no"]) if request.method == "POST" else self._read(request.path)
        await asyncio.sleep(random.choice([0.01, 0.01, 0.3, 3]))
        faults = [RESET] if request.method == "POST" else [RESET, reply(503)]  # `dedupe` allows a resend after a 503
        return random.choice(faults) if random.random() < 0.08 else answer

    def _write(self, no):
        random = self._stage.random
        if random.random() < 0.1:
            return later(1)
        ends_at = self._stage.now() + random.choice([0.2, 3.5, 9, 25])
        self.operations.append(Operation(no, ends_at, random.random() < 0.75, random.random() < 0.1))
        return reply(202, {"Operation-Location": f"/op/{len(self.operations) - 1}"}, b"")

    def _read(self, path):
        if not path.startswith("/op/"):
            no = path.partition("no=")[2]
            return as_json({"items": [{"no": no}] * self.saves_of(no)})
        one = self.operations[int(path.removeprefix("/op/"))]
        if one.is_forgotten:
            return reply(404)
        end = "Succeeded" if one.succeeds else "Failed"
        return as_json({"no": one.no, "status": end if self._stage.now() >= one.ends_at else "Running"})


async def place(stage, no):
    """As a client that tries again until it has a 2xx. Returns its last answer."""
    random = stage.random
    await asyncio.sleep(random.uniform(0, 30))
    for _ in range(4):
        body = json.dumps({"no": no}).encode()
        got = await stage.post("/orders", random.choice([2, 6, 30]), body, instance=random.randrange(2))
        if 200 <= got.status < 300:
            break
        await asyncio.sleep(random.choice([0, 0.1, 5]))
    return got


async def kill_now_and_then(stage, kills):
    for _ in range(kills):
        await asyncio.sleep(stage.random.uniform(3, 25))
        stage.kill_and_restart(stage.random.randrange(2))


async def play(seed, file, kills):
    async with playing(ProxiedStage(seed, instances=2, follow=True, **file)) as stage:
        api, numbers = Api(stage), [f"A{number}" for number in range(10)]
        *answers, _ = await together([*(place(stage, no) for no in numbers), kill_now_and_then(stage, kills)])
        await asyncio.sleep(300)
        listed = {one.reference for one in stage.store.records() if one.is_open}
        faults = []
        for no, got in zip(numbers, answers, strict=True):
            if api.saves_of(no) > 1:
                faults.append(f"{no} was saved twice")
            if got.status == 200 and not (api.saves_of(no) and f'"{no}"'.encode() in got.body):
                faults.append(f"{no} got a result that is not its own")
            if got.status == 202 and not api.saves_of(no) and no not in listed:
                faults.append(f"{no} was accepted, and is lost from sight")
        assert faults == []


@pytest.mark.parametrize("seed", sweep(range(2), quick=1))
@pytest.mark.parametrize("kills", [0, 2])
@pytest.mark.parametrize("name", FILES)
def test_no_order_is_saved_twice_or_lost_from_sight(name, kills, seed):
    simulate(play(seed, FILES[name], kills))
