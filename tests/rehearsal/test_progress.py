from asyncio import sleep

from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.record import Fault, Run, Strike
from proxy.rehearsal.rehearsal import run_with_progress
from tests.support.simulation.stage import on_stage


@on_stage()
async def test_long_run_says_every_ten_seconds_what_it_waits_for(stage):
    said, strike = [], Strike(Fault.SLOW, Endpoint("erp.test", "POST", "/orders"), 1)
    await run_with_progress(sleep(25, Run()), strike, said.append)
    await sleep(60)
    assert [line.split(";")[0] for line in said] == ["  still running after 10 s", "  still running after 20 s"]
    assert "--patience" in said[0]
