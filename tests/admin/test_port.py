"""The admin port on bad input, and `outrigger status`."""

import json
import re
from urllib.parse import quote

from tests.support.peers import Client, get, post, reset
from tests.support.programs import HOST, Outrigger, unused_port, wait_for


def test_admin_port_changes_nothing_and_shrugs_off_garbage(shared):
    with Client(shared.admin_port) as client:
        assert client.call("POST", "http://a/metrics", body=b"", absolute=False).status == 405
        assert client.send(b"\x16\x03garbage\r\n\r\n").reply().status == 400
    paths = "/../pyproject.toml", "/healthz", "/search.json", "/status.json?hosts=-1", "/status.json?hosts=0"
    assert [shared.admin(path)[0] for path in paths] == [404, 200, 400, 400, 200]
    for text in ("%ff%00", quote("' OR 1=1 --"), "x" * 5000):
        assert json.loads(shared.admin(f"/search.json?q={text}")[1])["writes"] == {"found": [], "complete": True}


def test_status_with_and_without_a_proxy(api, keep, in_a_shell):
    hosts = {
        "erp.test": {"upstream": api(reset).url, "reference": {"json": "no"}},
        "down.test": {
            "upstream": f"http://{HOST}:{unused_port()}",
            "outbox": {"after": 0},
            "retry": {"backoff": {"base": "5ms"}},
        },
        "good.test": {"upstream": api().url},
    }
    proxy = Outrigger(hosts=hosts, server={"state_dir": None})
    proxy.env["OUTRIGGER_STATE_DIR"] = str(proxy.state)
    get(keep(proxy), "http://good.test/")
    wait_for(lambda: proxy.status()["summary"] == "All is well", 30)  # until then, the last day is not counted
    assert ((done := proxy.run("status", "--check")).returncode, done.stdout.splitlines()[0]) == (0, "All is well.")

    post(
        proxy, "http://erp.test/orders?key=hunter2", {"Authorization": "Bearer hunter2"}, rb'{"no": "\u001b[2J\n$(id)"}'
    )
    job = post(proxy, "http://down.test/orders").headers["Outrigger-Job"]
    wait_for(lambda: {"1 open write", "down.test: down"} <= {one["title"] for one in proxy.status()["attention"]}, 30)
    done = proxy.run("status", "--check")
    assert done.returncode == 1 and done.stdout.index("down.test") < done.stdout.index("good.test")
    assert r"\x1b[2J\n$(id)" in done.stdout and not re.search(f"\x1b|hunter2|{job}", done.stdout)
    assert json.loads(proxy.run("status", "--json").stdout)["hosts"][0]["level"] == "bad"

    proxy.stop()
    done = proxy.run("status")
    assert done.returncode == 0 and done.stdout.startswith("No proxy is running.") and job not in done.stdout
    assert f"{job[:8]}  waiting" in done.stdout and "POST erp.test/orders" in done.stdout
    assert "Closed" in in_a_shell(proxy, re.search("If it does not: (.*)", done.stdout)[1]).stdout


def test_status_does_not_take_another_files_proxy_for_its_own(shared):
    admin = f"{HOST}:{shared.admin_port}"
    other = Outrigger(server={"admin": admin})
    done = other.run("status", "--check")
    assert done.returncode == 1 and f"runs with {shared.file}" in done.stdout and "No write is open" in done.stdout
    assert json.loads(other.run("status", "--admin", admin, "--json").stdout)["running"]
    assert "--admin: write a host and a port" in other.run("status", "--admin", "nowhere").stderr
