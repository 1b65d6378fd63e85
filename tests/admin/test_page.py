"""The status page in a real browser, against live traffic. Each test asserts what a person would read."""

import re
import ssl
import threading
from contextlib import suppress
from importlib.util import find_spec

import pytest
from playwright.sync_api import expect

from tests.conftest import missing
from tests.support.page import calls, reads, row, search, to
from tests.support.peers import Client, answer, at_once, get, hang, message, post, reset
from tests.support.programs import HOST, Outrigger, unused_port, wait_for

pytestmark = pytest.mark.needs("chromium")

MARKUP = "<img/src=x/onerror=alert(1)>"
SINCE = r" since \d+:\d\d:\d\d"
ONCE = {"retry": False}


def test_an_api_that_is_down_hangs_has_a_queue_or_has_spent_its_quota(start, api, visit, keep, in_a_shell):
    hosts = {
        "down.test": {"upstream": f"http://{HOST}:{unused_port()}"},
        "hangs.test": to(api(hang), timeouts={"attempt": "50ms"}),
        "queue.test": to(api(), rate_limit="1/min"),
        "quota.test": to(api(), rate_limit="2/day"),
    }
    page = visit(proxy := start(defaults=ONCE, hosts=hosts))
    reads(page.locator("#hosts"), f"http_proxy={proxy.url}")
    for name in ("down", "hangs", "quota"):
        calls(proxy, 3, f"http://{name}.test/")
    get(proxy, "http://queue.test/")
    keep(Client(proxy.port)).send(message("GET", "http://queue.test/"))
    reads(row(page, "down.test"), f"down{SINCE}", "The last 3 attempts failed. The API accepts no connection")
    reads(row(page, "hangs.test"), f"down{SINCE}", r"did not answer in time \(timeouts.attempt, 0.05 s\)")
    reads(row(page, "queue.test"), "✓ok", "Waiting for their turn: 1")
    reads(row(page, "quota.test"), f"throttled{SINCE}", "2/day is spent, and has room again in 24 h", "2 of 2 calls")
    reads(page.get_by_role("status"), "3 things need attention")
    reads(page.locator("#attention"), "down.test: down", "Check the API", "raise this host's timeouts")
    assert "2/day" in in_a_shell(proxy, page.locator("#attention code", has_text="quota.test").inner_text()).stdout
    assert proxy.metric("host_state", host="down.test", state="down", level="bad") == 1
    assert proxy.metric("attention") == proxy.metric("attention", kind="host") == 3


def test_an_outage_after_many_good_calls_and_the_recovery(start, api, visit):
    server = api()
    proxy = start(defaults=ONCE, hosts={"shop.test": to(server)})
    calls(proxy, 1000, "http://shop.test/")
    reads((page := visit(proxy)).get_by_role("status"), "All is well")
    server.answers[:] = [503]
    calls(proxy, 5, "http://shop.test/")
    reads(row(page, "shop.test"), f"down{SINCE}", "1,005 calls, 5 failed", "The API answered 503")
    calls(proxy, 200, "http://shop.test/")
    server.answers[:] = [200]
    calls(proxy, 30, "http://shop.test/")
    reads(row(page, "shop.test"), "✓ok", "205 of the last 1,235 calls failed")
    reads(page.get_by_role("status"), "Nothing needs attention now; calls failed in the last minutes")


def test_every_4xx_is_listed(start, api, visit):
    proxy = start(hosts={"shop.test": to(api(400, 401, 403, 404, 422)), "locked.test": to(api(401))})
    calls(proxy, 5, "http://shop.test/")
    calls(proxy, 3, "http://locked.test/")
    page = visit(proxy)
    reads(
        page.locator("#failures"),
        "400 Bad Request",
        "401 Unauthorized",
        "403 Forbidden",
        "404 Not Found",
        "answered 422",
    )
    reads(page.locator("#attention"), "locked.test: unauthorized", "Check the credential")


def test_a_failure_outlives_a_noisy_host_and_shows_its_cause_and_attempts(start, api, visit):
    proxy = start(hosts={"shop.test": to(api(502, reset, 503)), "noisy.test": to(api(500), **ONCE)})
    get(proxy, "http://shop.test/orders/7", {"X-Correlation-ID": "Customer-4711"})
    calls(proxy, 60, "http://noisy.test/")
    reads((page := visit(proxy)).locator("#failures"), "Customer-4711")
    for text in ("shop.test/orders", "customer-47"):
        reads(found := search(page, text), "Failures: 1", "The API answered 503 Service Unavailable")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(found.get_by_text(re.compile(r"^1. 502 after \d+ ms, then waited \d+ ms"))).to_be_visible()
    reads(found, "2. upstream_closed after", "4. 503In all, waited")
    reads(search(page, "nobody"), "Nothing among")
    page.get_by_role("button", name="Its failures: noisy.test").press("Enter")
    reads(found, "Failures: 50, and there may be more")


def test_a_selected_id_stays_selected_while_the_rows_change(start, api, visit):
    proxy = start(defaults=ONCE, hosts={"shop.test": to(api(500))})
    get(proxy, "http://shop.test/", {"X-Correlation-ID": "keep4711"})
    (page := visit(proxy)).get_by_text("keep4711").dblclick()
    for count, path in ((2, "soon"), (10, "later")):
        calls(proxy, count, f"http://shop.test/{path}")
        reads(page.locator("#failures tbody tr").first, path)
        assert page.evaluate("String(getSelection())") == "keep4711"
    page.get_by_role("heading", name="Outrigger").click()
    expect(page.get_by_text("keep4711")).to_have_count(0)


def test_among_many_hosts_trouble_comes_first_on_a_phone_and_a_stop_is_in_view(start, api, visit):
    good = api()
    hosts = {f"api{n}.test": to(good) for n in range(49)} | {"zeta.test": to(api(reset), **ONCE)}
    proxy = start(hosts=hosts)
    for n in range(49):
        calls(proxy, 4, f"http://api{n}.test/")
    calls(proxy, 2, "http://zeta.test/")
    post(proxy, "http://zeta.test/orders")
    (page := visit(proxy)).set_viewport_size({"width": 375, "height": 700})
    reads(page.locator("#hosts tbody tr").first, "zeta.test")
    reads(page.get_by_role("status"), "2 things need attention")
    expect(page.get_by_text("zeta.test: down")).to_be_in_viewport()
    assert page.locator("#failures").bounding_box()["y"] < 1500
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    proxy.configure(hosts=hosts | {"one-more.test": {}})
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator("#hosts tbody tr")).to_have_count(51)
    expect(page.get_by_role("button", name="Show fewer")).to_be_focused()
    page.locator("footer").scroll_into_view_if_needed()
    proxy.stop()
    reads(page.get_by_role("status"), r"The proxy does not answer. This is how it was at \d+:\d\d:\d\d")
    expect(page.get_by_role("status")).to_be_in_viewport()
    assert page.evaluate("scrollY") > 5000


def test_a_write_that_hangs_and_a_damaged_journal(api, visit, keep, in_a_shell):
    proxy = Outrigger(hosts={"erp.test": to(api(hang))})
    proxy.state.mkdir()
    (proxy.state / "journal.db").write_bytes(b"garbage" * 1000)
    page = visit(keep(proxy))
    keep(Client(proxy.port)).send(message("POST", "http://erp.test/orders", body=b"1"))
    reads(page.locator("#journal"), "A damaged journal was set aside, so there may be others")
    assert in_a_shell(proxy, page.locator("#attention code").inner_text()).returncode == 0
    reads(page.locator("#journal"), "still wait for their reply", "POST erp.test/orders○under way")
    expect(page.locator("main")).not_to_contain_text("damaged journal")


def test_29_open_writes_and_their_commands_by_keyboard(api, visit, keep, in_a_shell):
    proxy = Outrigger(hosts={"erp.test": to(api(reset), reference={"header": "Order"})})
    proxy.file = proxy.file.rename(proxy.folder / "it's $(here).yaml")
    keep(proxy)
    for n in range(29):
        post(proxy, "http://erp.test/orders", {"Order": f"SO-{n:02}"})
    reads((page := visit(proxy)).locator("#night"), "29 unknown", "the latest 20 of 29")
    reads(page.locator("#attention"), "29 open writes")
    assert in_a_shell(proxy, page.locator("#attention code").first.inner_text()).stdout.count("SO-") == 29
    reads(search(page, "so-00"), "SO-00: ✕unknown")
    page.locator("#results summary", has_text="Commands").focus()
    for key in ("Enter", "Tab"):
        page.keyboard.press(key)
    assert "as saved: POST erp.test/orders (SO-00)" in in_a_shell(proxy, page.evaluate("String(getSelection())")).stdout
    reads(page.locator("#attention"), "28 open writes")


def test_a_host_with_no_calls_a_routes_limit_and_pauses_with_their_scope(start, api, visit):
    wait = answer(429, headers={"Retry-After": 3000})
    usage = answer(200, b'{"usage": {"total_tokens": 140}}', {"Content-Type": "application/json"})
    hosts = {
        "unused.test": {},
        "route.test": to(api(), routes=[{"match": "/search", "rate_limit": "30/min"}]),
        "endpoint.test": to(api(wait)),
        "key.test": to(api(wait), rate_limit="100/s"),
        "whole.test": to(api(wait), replies=[{"status": 429, "means": "throttled", "scope": "host"}]),
        "llm.test": to(
            api(usage), api="openai", rate_limit="900 tokens/min", cost={"actual": {"json": "usage.total_tokens"}}
        ),
    }
    proxy = start(hosts=hosts)
    for url in ("route.test/search", "endpoint.test/exports/1", "endpoint.test/exports/2", "llm.test/v1/models"):
        get(proxy, f"http://{url}")
    for name in ("key", "whole"):
        get(proxy, f"http://{name}.test/", {"Authorization": "Bearer hunter2"})
    page = visit(proxy)
    reads(row(page, "unused.test"), "idleNo call yet")
    reads(row(page, "route.test"), "/search 30/min1 of 30 calls used")
    reads(row(page, "endpoint.test"), "▲throttled", r"GET /exports/\*: paused for 50 min")
    reads(row(page, "key.test"), "▲throttled", "all calls for one credential: paused for 50 min")
    reads(row(page, "whole.test"), f"✕throttled{SINCE}", "pause all calls for another 50 min")
    reads(row(page, "llm.test"), "profile openai", "140 of 900 tokens used")
    assert "hunter2" not in page.content()


def test_a_change_that_needs_a_restart_and_a_client_that_comes_to_trust_the_ca(start, api, visit):
    hosts = {"localhost": to(api(), https="intercept")}
    page = visit(proxy := start(hosts=hosts, server={"unlisted": "deny"}))
    reads(page.locator("#details"), "Refused, as unlisted is deny")
    with suppress(ssl.SSLError), Client(proxy.port) as client:
        client.tunnel("localhost:443").secure(ssl.create_default_context())
    proxy.configure(hosts=hosts, server={"legacy_tls": True})
    reads(page.locator("#attention"), "localhost: unauthorized", "outrigger ca -c", "server.legacy_tls is not applied")
    reads(page.locator("footer"), "except server.legacy_tls")
    proxy.configure(hosts=hosts)
    with Client(proxy.port) as client:
        client.tunnel("localhost:443").secure(ssl.create_default_context(cadata=proxy.admin("/ca.pem")[1]))
        client.call("GET", "https://localhost/", absolute=False)
    reads(page.get_by_role("status"), "All is well")


def test_many_refused_credentials_make_a_short_row(start, api, visit):
    proxy = start(hosts={"shop.test": to(api(answer(429, headers={"Retry-After": 3000})), rate_limit="9999/s")})
    at_once(30, lambda n: get(proxy, "http://shop.test/", {"Authorization": f"Bearer {n}"}))
    reads(shown := row(visit(proxy), "shop.test"), "▲throttled")
    expect(shown.get_by_text("one credential: paused")).to_have_count(6)


def test_a_full_outbox_with_markup_in_everything_passes_axe(start, api, visit, in_a_shell):
    if find_spec("axe_playwright_python") is None:
        missing("axe-playwright-python")
    from axe_playwright_python.sync_playwright import Axe

    reopened = threading.Event()
    erp = api(422, lambda _: reopened.wait(170) and 201)
    hosts = {"erp.test": to(erp, outbox={"after": 0}, reference={"header": "Order"}), "broken.test": to(api(reset))}
    proxy, marked = start(hosts=hosts, server={"outbox_size": "8KiB"}), {"X-Correlation-ID": f"<b>{MARKUP}"}
    job = post(proxy, f"http://erp.test/{MARKUP}", marked | {"Order": MARKUP}).headers["Outrigger-Job"]
    wait_for(lambda: post(proxy, "http://erp.test/orders").status == 503, 30)
    post(proxy, f"http://broken.test/{MARKUP}", marked)
    proxy.file.write_text(proxy.file.read_text() + f'"{MARKUP}": 1')
    page = visit(proxy)
    reads(page.locator("#attention"), "The outbox is full", "1 rejected job", r"outrigger.yaml:\d+: <img")
    reads(page.locator("#outbox"), "of 8 KiB in use", "Backlog", "Oldest", "1 rejected")
    reads(search(page, job), "Jobs: 1", f"Job {job[:8]}")
    for part in (search(page, MARKUP), *map(page.locator, ("#failures", "#journal", "#night"))):
        reads(part, re.escape(f"<b>{MARKUP}"), re.escape(f".test/{MARKUP}"))
    assert page.locator("img, b").count() == 0 and job not in page.content()

    page.locator("#night summary").click()
    for scheme, width in (("light", 1280), ("dark", 375)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 700})
        assert [one["id"] for one in Axe().run(page).response["violations"]] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 27)"
    reopened.set()
    assert in_a_shell(proxy, page.locator("#night code", has_text="retry").inner_text()).returncode == 0
    expect(page.locator("#outbox")).to_be_empty()
    expect(page.locator("#attention")).not_to_contain_text("outbox is full")


def test_who_uses_a_host_on_the_page_in_the_terminal_and_in_the_report(start, api, visit):
    clients = {"shop": {"addresses": HOST}, "nightly": {"addresses": "127.0.0.2"}}
    proxy = start(defaults=ONCE, clients=clients, hosts={"erp.test": to(api(500, 200), rate_limit="100/hour")})
    with Client(proxy.port, source="127.0.0.2") as nightly:
        assert [nightly.call("GET", "http://erp.test/").status for _ in range(3)] == [500, 200, 200]
    get(proxy, "http://erp.test/")
    page = visit(proxy)
    reads(page.locator("#clients tr", has_text="nightly"), "erp.test", "3, 75% of the host's", "3% of 100/hour")
    reads(page.locator("#failures"), "Client nightly")
    said = proxy.run("status").stdout
    assert re.search(r"erp.test +shop +1 +25% +1% of 100/hour +\d+ ms", said) and "erp.test/ by nightly" in said
    proxy.logged("call", 4)
    assert re.search(r"erp.test +nightly +3 +3 +75% +[23] ", proxy.run("report", proxy.output).stdout)
