"""Notifications on real sockets: a webhook, a mail server, and two instances on one database."""

import email
import email.policy
import json
import sys
import time

import pytest
from aiosmtpd.controller import Controller

from tests.support.peers import get, hang, post, reset
from tests.support.programs import HOST, Outrigger, unused_port, wait_for

BY_HEADER = {"reference": {"header": "Order"}}
SECRET = "T0KEN-hunter2"
PATIENCE = 60


@pytest.fixture
def mailbox():
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    box = Mailbox()
    server = Controller(box, hostname=HOST, port=unused_port(), ready_timeout=PATIENCE)
    box.url = f"mailto://{HOST}:{server.port}?from=proxy@shop.test&to=night@shop.test&mode=insecure"
    server.start()
    yield box
    server.stop()


def texts(hook):
    return [json.loads(call.body)["text"] for call in hook.calls]


def test_open_write_reaches_a_webhook_and_a_mailbox_as_text_with_its_command(start, api, mailbox):
    hook = api()
    proxy = start(server={"notify": [f"{hook.url}/{SECRET}", mailbox.url]}, hosts={HOST: BY_HEADER})
    post(proxy, f"{api(reset).url}/orders?key={SECRET}", {"Order": "<!channel>@here", "Authorization": SECRET})
    wait_for(lambda: hook.calls and mailbox, PATIENCE)
    for text in (*texts(hook), mailbox[0].get_body(["plain"]).get_content()):
        assert "outrigger journal resolve" in text and "channel" in text
        assert [part for part in ("<!channel>", "@here", SECRET) if part in text] == []
    assert json.loads(hook.calls[0].body)["items"][0]["kind"] == "open_writes"
    assert mailbox[0]["Subject"].endswith("1 thing needs attention") and mailbox[0]["To"] == "night@shop.test"
    assert mailbox[0].get_body(["plain"]).get_content().startswith("1 open write")


def test_two_instances_on_postgres_send_it_once_and_its_end_once(start, api, database):
    hook = api()
    server = {"notify": hook.url, "database": database, "outbox_key": "k"}
    first, second = (start(server=server, hosts={HOST: BY_HEADER}) for _ in range(2))
    post(first, api(reset).url, {"Order": "4711"})
    wait_for(lambda: hook.calls, PATIENCE)
    time.sleep(2)  # in which the other could send it too
    first.run("journal", "resolve", "4711", "--saved")
    wait_for(lambda: "Over: " in texts(hook)[-1], PATIENCE)
    assert [proxy.stop() for proxy in (first, second)] == [0, 0]  # each sends what is still due
    assert len(hook.calls) == 2


def test_calls_go_on_while_a_receiver_hangs_and_its_url_is_shown_nowhere(start, api):
    hanging, dead = api(hang), f"http://{HOST}:{unused_port()}"
    proxy = start(server={"notify": [f"{hanging.url}/{SECRET}", f"{dead}/{SECRET}"]})
    post(proxy, api(reset).url)
    wait_for(lambda: hanging.calls, PATIENCE)
    assert get(proxy, api().url).status == 200 and hanging.connections[0].open
    proxy.logged("notify_failed")
    shown = (proxy.output.read_text(), proxy.admin("/status.json")[1], proxy.run("check").stdout)
    assert [SECRET in text for text in shown] == [False] * 3


def test_incident_ends_at_the_stop_and_not_once_a_receiver_has_answered(start, api):
    hook, server = api(hang), api(503)
    proxy = start(server={"notify": hook.url}, defaults={"retry": False})
    for _ in range(3):
        get(proxy, server.url)
    post(proxy, api(reset).url)
    proxy.process.terminate()
    wait_for(lambda: hook.calls, PATIENCE)

    def has_ended():
        incidents = json.loads(proxy.run("status", "--since", "1h", "--json").stdout)["incidents"]
        return incidents and incidents[0]["until"]

    wait_for(has_ended, PATIENCE)
    assert hook.connections[0].open


def test_exec_tells_of_its_run_before_it_exits(api):
    hook = api()
    proxy = Outrigger(server={"notify": hook.url})
    proxy.run("exec", "--", sys.executable, "-c", f"import urllib.request as u; u.urlopen({api(reset).url!r}, b'1')")
    proxy.__exit__()
    assert "1 open write" in texts(hook)[0]


def test_missing_protection_is_over_only_once_a_whole_run_has_had_it(api):
    hook, server = api(), api(201)
    proxy = Outrigger(server={"notify": hook.url}, hosts={HOST: BY_HEADER | {"once": True}})
    for pause, headers in ((0, {}), (2, {}), (0, {"Order": "1"})):
        write = f"u.urlopen(u.Request({server.url!r}, b'1', {headers}))"
        proxy.run("exec", "--", sys.executable, "-c", f"import time, urllib.request as u; time.sleep({pause}); {write}")
    proxy.__exit__()
    kinds = [item["kind"] for call in hook.calls for item in json.loads(call.body)["items"]]
    assert kinds == ["reference_missing", "over"]


def test_command_sends_a_test_and_fails_if_a_receiver_does(api, mailbox):
    hook = api(404)
    proxy = Outrigger(server={"notify": [mailbox.url, f"{hook.url}/{SECRET}"]})
    ran = proxy.run("notify")
    proxy.__exit__()
    assert ran.stdout.splitlines() == [
        "server.notify[0] (mailto): sent",
        "server.notify[1] (http): failed: it answered 404",
    ]
    assert (ran.returncode, len(mailbox)) == (1, 1)


@pytest.mark.parametrize("url", [f"nonsense://{SECRET}", SECRET, f"http://[{SECRET}"])
def test_url_that_can_never_work_is_refused_without_being_shown(url):
    proxy = Outrigger(server={"notify": url})
    ran = proxy.run("check")
    proxy.__exit__()
    assert ran.returncode != 0 and "notify" in ran.stderr and SECRET not in ran.stdout + ran.stderr
