"""The status of a proxy on a stage, with its regular rounds."""

import asyncio
from itertools import count

from proxy.admin.hosts import SAMPLE_SECONDS
from proxy.app.proxy import status_of


def watch(stage):
    status = status_of(stage.parts)

    async def rounds():
        for second in count(1):
            await asyncio.sleep(1)
            await status.watch()
            if not second % SAMPLE_SECONDS:
                await status.sample()

    stage._tasks.add(asyncio.create_task(rounds()))
    return status
