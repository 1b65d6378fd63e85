"""What a call held is given back as it ends. An idle proxy seldom collects garbage, so a cycle keeps files open."""

import asyncio
import gc

import pytest

from proxy.cache.bodies import Body
from proxy.pipeline.delivery import Delivery
from tests.support.simulation.peers import CLOSE
from tests.support.simulation.stage import on_stage
from tests.support.simulation.wire import raw_api, raw_client, reply_head, request_head

HALF = b"x" * 200_000
BREAKS = {
    "a short reply": [reply_head(length=9) + b"x", 0.01, CLOSE],
    "a long reply": [reply_head(length=2 * len(HALF), fields='ETag: "a"\r\n'), 5, HALF, 5, CLOSE],
}


@pytest.fixture
def left_alive():
    def alive():
        return [one for one in gc.get_objects() if type(one) in (Delivery, Body)]

    gc.collect()
    gc.disable()
    earlier = alive()
    yield lambda: [one for one in alive() if one not in earlier]
    gc.enable()


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("broken", BREAKS)
@on_stage()
async def test_reply_that_broke_leaves_nothing_behind(stage, left_alive, broken, cache):
    stage.reload(cache=cache)
    raw_api(stage, BREAKS[broken])
    await stage.get()
    await asyncio.sleep(600)
    assert left_alive() == []


@on_stage()
async def test_request_that_broke_leaves_nothing_behind(stage, left_alive):
    await raw_client(stage, request_head("POST", 9) + b"x", 0.01, CLOSE)
    await asyncio.sleep(600)
    assert left_alive() == []
