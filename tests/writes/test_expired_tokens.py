"""A 401 to the proxy's own token loses no write."""

from asyncio import sleep

import pytest

from tests.support.simulation.erp import as_json, order
from tests.support.simulation.prices import after
from tests.support.simulation.stage import OAUTH2, on_stage, together
from tests.support.simulation.wire import send_and_close


class Api:
    """It refuses the first token, after giving the answers in `first`. The token endpoint gives `renewals` in turn."""

    def __init__(self, stage, first=(), renewals=(), refuses_after=0.2):
        self.saved = 0
        self._first = list(first)
        self._tokens = [as_json({"access_token": "old"}), *renewals]
        self._refuses_after = refuses_after
        stage.answer = self._answer

    async def _answer(self, request):
        if request.path == "/token":
            return self._tokens.pop(0) if self._tokens else as_json({"access_token": "new"})
        if self._first:
            return self._first.pop(0)
        if request.headers["authorization"] == "Bearer old":
            await sleep(self._refuses_after)
            return 401
        self.saved += 1
        return 201


@pytest.mark.parametrize("renewals", [[], [400], [503] * 4], ids=["a new token", "a refusal", "an outage"])
@on_stage(oauth2=OAUTH2)
async def test_write_of_a_client_that_never_waits_is_listed_since_a_resend_might_undo_its_next_one(stage, renewals):
    api = Api(stage, renewals=renewals)
    await send_and_close(stage)
    (entry,) = stage.journal()
    assert (api.saved, entry.state.shown, "refused the proxy's token" in entry.note) == (0, "not_saved", True)


@on_stage(oauth2=OAUTH2)
async def test_it_is_listed_too_if_its_401_comes_after_the_new_token(stage):
    Api(stage, refuses_after=2)
    await together([stage.get(), after(1, send_and_close(stage))])
    assert [entry.state.shown for entry in stage.journal()] == ["not_saved"]


@on_stage(oauth2=OAUTH2, outbox=True)
async def test_with_an_outbox_it_becomes_a_job(stage):
    api = Api(stage)
    await send_and_close(stage)
    assert (api.saved, stage.states()) == (1, ["delivered"])


@on_stage(oauth2=OAUTH2, outbox=True, rate_limit="1/min")
async def test_write_whose_resend_a_limit_refuses_becomes_a_job(stage):
    api = Api(stage)
    got = await stage.post()
    await sleep(120)
    assert (got.status, api.saved) == (202, 1)


@on_stage(oauth2=OAUTH2, outbox=True, retry={"attempts": 1})
async def test_write_becomes_a_job_while_the_token_endpoint_is_down(stage):
    api = Api(stage, renewals=[503] * 6)
    got = await stage.post()
    await sleep(300)
    assert (got.status, api.saved) == (202, 1)


@on_stage(oauth2=OAUTH2, outbox=True, retry={"not_processed": [429]})
async def test_job_whose_first_try_was_retried_still_gets_the_new_token(stage):
    api = Api(stage, first=[429], refuses_after=5)
    got = await stage.post()
    await sleep(60)
    assert (got.status, api.saved, stage.states()) == (202, 1, ["delivered"])


@on_stage(oauth2=OAUTH2, outbox=True)
async def test_api_that_refuses_every_token_makes_no_jobs(stage):
    Api(stage, renewals=[as_json({"access_token": "old"})])
    assert ([(await stage.post()).status for _ in range(3)], stage.jobs()) == ([401] * 3, [])


@on_stage(oauth2=OAUTH2, routes=[{"match": "POST /orders", "outbox": {"after": 0}, "reference": {"json": "no"}}])
async def test_job_is_not_sent_with_the_new_token_once_a_newer_write_has_gone_past_it(stage):
    Api(stage, refuses_after=5)
    await order(stage, "a")
    await sleep(1)
    await stage.call("DELETE", "/orders/a")
    await sleep(60)
    assert ([seen.method for seen in stage.requests if seen.path == "/orders"], stage.states()) == (
        ["POST"],
        ["waiting"],
    )
