"""A model API that answers 202, and the replies of its monitors."""

import asyncio
import json

from tests.support.simulation.peers import reply


def as_json(status, headers=None, /, **fields):
    return reply(status, {"Content-Type": "application/json", **(headers or {})}, json.dumps(fields).encode())


def accepted(url="/op", header="Location", **headers):
    return reply(202, {header: url, **headers}, b"")


MONITOR = accepted(header="Operation-Location")
RUNNING, SUCCEEDED, FAILED = (as_json(200, status=word) for word in ("Running", "Succeeded", "Failed"))


def operation(stage, seconds, end=SUCCEEDED):
    """Each write begins one that takes this long."""
    began = []

    async def answer(request):
        await asyncio.sleep(0.01)
        if request.method != "GET":
            began.append(stage.now())
            return accepted(f"/op/{len(began)}", "Operation-Location", **{"Retry-After": 1})
        is_over = stage.now() >= began[int(request.path.rpartition("/")[2]) - 1] + seconds
        return end if is_over else as_json(200, {"Retry-After": 1}, status="Running")

    stage.answer = answer
    return began


def sent(stage):
    return [f"{request.method} {request.path}" for request in stage.requests]
