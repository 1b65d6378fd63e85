"""The refresh token grant, against oauthlib's server, which rotates each token and knows when one is used twice."""

import json
import resource
import signal
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
from oauthlib.oauth2 import RequestValidator, Server

from tests.support.peers import answer, at_once, close, get
from tests.support.programs import HOST, wait_for


class Login(RequestValidator):
    def __init__(self):
        self.refresh_tokens, self.access_tokens, self.presented = {"first"}, set(), []
        self.then = lambda reply: reply  # may delay or lose a reply, after the work is done
        self._server, self._lock = Server(self), threading.Lock()

    def authenticate_client(self, request):
        request.client = SimpleNamespace(client_id="shop")
        return request.headers.get("Authorization") == "Basic c2hvcDpzZWNyZXQ="

    def validate_refresh_token(self, token, client, request):
        self.presented.append(token)
        return token in self.refresh_tokens

    def save_bearer_token(self, token, request):
        self.refresh_tokens, self.access_tokens = {token["refresh_token"]}, {token["access_token"]}

    def get_original_scopes(self, token, request):
        return ["orders"]

    def validate_grant_type(self, client_id, grant_type, client, request):
        return grant_type == "refresh_token"

    def endpoint(self, call):
        with self._lock:
            headers, body, status = self._server.create_token_response("/", "POST", call.body.decode(), call.headers)
        return self.then(answer(status, body.encode(), headers))

    def api(self, call):
        return 200 if call.headers["authorization"].removeprefix("Bearer ") in self.access_tokens else 401


@pytest.fixture
def login(api, start):
    login = Login()
    login.url, endpoint = api(login.api).url, api(login.endpoint)

    def settings(refresh_token="first"):
        oauth2 = {"token_url": endpoint.url, "client_id": "shop", "client_secret": "secret"}
        return {HOST: {"oauth2": oauth2 | {"refresh_token": refresh_token}}}

    login.settings, login.proxy = settings, start(hosts=settings())
    return login


def status(login, proxy=None):
    return get(proxy or login.proxy, login.url).status


def test_rotated_token_is_stored_encrypted_and_outlives_a_kill(login):
    for _ in range(3):
        assert status(login) == 200
        login.proxy.stop(signal.SIGKILL)
        stored = b"".join(path.read_bytes() for path in login.proxy.state.glob("tokens*"))
        assert not any(token.encode() in stored for token in login.refresh_tokens | login.access_tokens)
        login.access_tokens = set()
        login.proxy.start()
    assert len(set(login.presented)) == len(login.presented) == 3


def test_two_processes_that_need_a_token_at_once_make_one_refresh(login, start):
    both = login.proxy, start(server={"state_dir": str(login.proxy.state)}, hosts=login.settings())
    login.then = lambda reply: time.sleep(0.3) or reply
    for refreshes in (1, 2):
        assert at_once(8, lambda n: status(login, both[n % 2])) == [200] * 8
        assert len(set(login.presented)) == len(login.presented) == refreshes
        login.access_tokens = set()


def test_kill_between_the_refresh_and_its_use_loses_nothing(login, api):
    killer = api(lambda call: login.proxy.stop(signal.SIGKILL) and close)
    with pytest.raises(ConnectionError):
        get(login.proxy, killer.url)
    login.proxy.process.wait(10)  # its client hears of its end before its listeners are gone
    login.proxy.start()
    assert (status(login), login.presented) == (200, ["first"])


def test_stop_waits_for_a_refresh_under_way(login):
    def after_the_stop_has_begun(reply):
        login.proxy.process.terminate()
        login.proxy.logged("stopping")
        time.sleep(0.5)
        return reply

    login.then = after_the_stop_has_begun
    login.proxy.configure({"drain": 0}, hosts=login.settings())
    login.proxy.logged("config_loaded", 2)
    assert (status(login), login.proxy.process.wait(10)) == (503, 0)
    login.then, login.access_tokens = lambda reply: reply, set()
    login.proxy.start()
    assert status(login) == 200 and len(set(login.presented)) == len(login.presented)


@pytest.mark.parametrize("loses_all", [False, True])
def test_refresh_whose_reply_was_lost_is_tried_once_more_and_that_is_logged(login, loses_all):
    login.then = lambda reply: close if loses_all or len(login.presented) == 1 else reply
    error = get(login.proxy, login.url).error
    assert (status(login), login.presented) == (502, ["first"] * 2) and login.proxy.logged("token_refresh_in_doubt")
    assert loses_all or "oauth2.refresh_token" in error["message"]


def test_changed_value_in_the_file_replaces_the_stored_token(login):
    assert status(login) == 200
    login.refresh_tokens, login.access_tokens = {"second"}, set()
    login.proxy.configure(hosts=login.settings("second"))
    login.proxy.logged("config_loaded", 2)
    assert (status(login), login.presented) == (200, ["first", "second"])


def test_token_is_not_used_before_its_successor_is_on_the_disk(login):
    limit, process = resource.RLIMIT_FSIZE, psutil.Process(login.proxy.process.pid)
    login.then = lambda reply: process.rlimit(limit, (1, resource.RLIM_INFINITY)) or reply
    statuses = []
    (caller := threading.Thread(target=lambda: statuses.append(status(login)))).start()
    wait_for(lambda: login.proxy.metric("store_errors_total", store="tokens"))
    assert statuses == []
    process.rlimit(limit, (resource.RLIM_INFINITY,) * 2)
    caller.join()
    assert (statuses, login.presented) == ([200], ["first"])


def test_lost_key_does_not_bring_back_the_files_spent_token(login):
    status(login)
    login.proxy.stop()
    (login.proxy.state / "outbox.key").unlink()
    assert "outbox.key" in get(login.proxy.start(), login.url).error["message"] and login.presented == ["first"]
    assert not any(
        token in json.dumps(login.proxy.status()) + login.proxy.output.read_text() for token in login.refresh_tokens
    )


def test_changed_token_url_goes_on_with_the_stored_token(login):
    assert status(login) == 200
    hosts, login.access_tokens = login.settings(), set()
    hosts[HOST]["oauth2"]["token_url"] += "/v2"
    login.proxy.configure(hosts=hosts)
    login.proxy.logged("config_loaded", 2)
    assert status(login) == 200 and len(set(login.presented)) == len(login.presented) == 2
