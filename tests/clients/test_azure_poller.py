"""Plain curl with `follow: true` gets what Azure's own poller gets."""

import json
import subprocess

import pytest
from azure.core import PipelineClient
from azure.core.exceptions import HttpResponseError
from azure.core.polling import LROPoller
from azure.core.polling.base_polling import LROBasePolling
from azure.core.rest import HttpRequest
from azure.mgmt.core.polling.arm_polling import ARMPolling

from tests.support.peers import answer
from tests.support.programs import HOST, Outrigger, environment

RUNNING, DONE = (200, {"status": "Running"}), (200, {"status": "Succeeded", "from": "monitor"})
MONITOR, LOCATION = {"Operation-Location": "/op"}, {"Location": "/result"}
ARM = {"Azure-AsyncOperation": "/op"}

# The method, the status, headers and body of the first reply, and the monitor's replies.
CONVENTIONS = {
    "monitor with the result": ("POST", 202, MONITOR, None, [RUNNING, DONE]),
    "monitor that answers 202": ("POST", 202, MONITOR, None, [(202, {"status": "NotStarted"}), DONE]),
    "monitor in lower case": ("POST", 202, MONITOR, None, [(200, {"status": "succeeded"})]),
    "resourceLocation": ("POST", 202, MONITOR, None, [(200, {"status": "Succeeded", "resourceLocation": "/result"})]),
    "POST with a Location too": ("POST", 202, MONITOR | LOCATION, None, [RUNNING, DONE]),
    "PUT, 201": ("PUT", 201, MONITOR, {"name": "new"}, [RUNNING, DONE]),
    "PATCH, 200": ("PATCH", 200, MONITOR, {"name": "old"}, [DONE]),
    "DELETE": ("DELETE", 202, MONITOR | LOCATION, None, [DONE]),
    "done at once": ("POST", 200, MONITOR, {"status": "Succeeded", "from": "first"}, []),
    "failed": ("POST", 202, MONITOR, None, [RUNNING, (200, {"status": "Failed"})]),
    "canceled": ("POST", 202, MONITOR, None, [(200, {"status": "Canceled"})]),
    "no status": ("POST", 202, MONITOR, None, [(200, {"rows": 3})]),
    "monitor is gone": ("POST", 202, MONITOR, None, [(404, {})]),
    "Location": ("POST", 202, {"Location": "/op"}, None, [(202, None), (200, {"status": "Canceled"})]),
    "Location that moves": ("POST", 202, {"Location": "/op"}, None, [(202, None, LOCATION)]),
    "Location, 204": ("DELETE", 202, {"Location": "/op"}, None, [(204, None)]),
    "nothing to poll": ("POST", 202, {}, {"queued": True}, []),
    "Azure-AsyncOperation, PUT": ("PUT", 201, ARM, {"name": "new"}, [RUNNING, DONE]),
    "Azure-AsyncOperation, POST": ("POST", 202, ARM | LOCATION, None, [RUNNING, DONE]),
}


def model_api(api, status, headers, body, polls):
    polls = list(polls)

    def respond(call):
        if call.method != "GET":
            return as_json(status, body, headers)
        return as_json(*polls.pop(0)) if call.target == "/op" else as_json(200, {"from": call.target[1:]})

    def as_json(status, body, links=None):
        text = json.dumps(body).replace('"/result"', f'"{server.url}/result"') if body is not None else ""
        fields = {"Content-Type": "application/json", "Retry-After-Ms": 1}
        return answer(status, text.encode(), fields | {name: server.url + path for name, path in (links or {}).items()})

    return (server := api(respond))


def by_azures_poller(method, server, polling):
    with PipelineClient(server.url, use_env_settings=False) as client:
        request = HttpRequest(method, f"{server.url}/things/7", json={}, headers={"x-ms-client-request-id": "1"})
        first = client.send_request(request, _return_pipeline_response=True)
        try:
            return LROPoller(client, first, lambda last: last.http_response.json(), polling(timeout=0)).result(30)
        except HttpResponseError:
            return "an error"


def by_curl(method, server, proxy):
    words = ["curl", "-sS", "--fail", "-x", f"{HOST}:{proxy.port}", "-X", method, "-d", "{}", f"{server.url}/things/7"]
    done = subprocess.run(words, capture_output=True, env=environment(), timeout=30)
    assert done.returncode == 0 or b"502" in done.stderr, done.stderr
    return "an error" if done.returncode else json.loads(done.stdout or "null")


@pytest.fixture(scope="module")
def following():
    with Outrigger(hosts={HOST: {"follow": True}}) as proxy:
        yield proxy


@pytest.mark.needs("curl")
@pytest.mark.parametrize("name", CONVENTIONS)
def test_curl_gets_what_the_poller_gets_by_the_same_calls(api, following, name):
    method, *replies = CONVENTIONS[name]
    direct, behind = model_api(api, *replies), model_api(api, *replies)
    expected = by_azures_poller(method, direct, ARMPolling if name.startswith("Azure") else LROBasePolling)
    assert by_curl(method, behind, following) == expected
    assert [(call.method, call.target) for call in behind.calls] == [
        (call.method, call.target) for call in direct.calls
    ]
