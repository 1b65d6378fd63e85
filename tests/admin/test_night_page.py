"""The morning's questions, asked of the page in a real browser: did my order go through, and was the API down?"""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.support.page import calls, reads, row, search, to
from tests.support.peers import Api, Client, answer, get, message, post, reset
from tests.support.programs import HOST, unused_port, wait_for

pytestmark = pytest.mark.needs("chromium")

JSON = {"Content-Type": "application/json"}
BY_NUMBER = {"reference": {"json": "no"}}
LOOKUP = {"lookup": {"url": "/orders/{reference}", "found": {"json": "no"}, "after": "200ms"}}
CLOCK = r"\d+:\d\d:\d\d"


def order(proxy, number, **fields):
    return post(proxy, "http://erp.test/orders", JSON, json.dumps({"no": number, **fields}).encode())


def answer_for(page, number):
    return search(page, number).locator(".answer")


def test_order_that_went_well_is_found_as_saved(start, api, visit):
    proxy = start(hosts={"erp.test": to(api(201), **BY_NUMBER)})
    order(proxy, "4711")
    reads(answer_for(page := visit(proxy), "4711"), "4711: ✓saved by POST erp.test/orders")
    reads(page.locator("#night"), "1 saved", "No host was in trouble")
    reads(page.get_by_role("status"), "All is well")


def test_order_that_was_saved_on_a_resend_is_found_as_saved_before_its_failure(start, api, visit):
    proxy = start(hosts={"erp.test": to(api(422, 201), **BY_NUMBER)})
    assert [order(proxy, "4711").status for _ in range(2)] == [422, 201]
    reads(search(page := visit(proxy), "4711"), "4711: ✓saved.*not saved 422.*saved 201.*Failures: 1")
    reads(page.locator("#night"), "1 saved", "0 not saved")


def test_order_that_was_saved_twice_needs_a_look(start, api, visit):
    proxy = start(hosts={"erp.test": to(api(201), **BY_NUMBER)})
    for _ in range(2):
        order(proxy, "4711")
    reads((page := visit(proxy)).locator("#night"), "1 more than once", "need a look.*4711")
    reads(page.get_by_role("status"), "references to look at: 1")
    reads(answer_for(page, "4711"), "saved more than once")


def test_order_that_was_saved_after_a_500_may_be_there_twice_until_a_person_says(start, api, visit, in_a_shell):
    proxy = start(hosts={"erp.test": to(api(500, 201), **BY_NUMBER)})
    assert [order(proxy, "4711").status for _ in range(2)] == [500, 201]
    reads((page := visit(proxy)).locator("#night"), "1 saved", "1 perhaps more than once")
    reads(found := search(page, "4711"), "4711: ▲saved, perhaps more than once")
    command = found.locator(".command", has_text="If it has it once").locator("code")
    assert in_a_shell(proxy, command.text_content()).returncode == 0
    reads(found, "4711: ✓saved by")


def test_order_that_was_looked_up_is_found_as_saved(start, api, visit):
    proxy = start(hosts={"erp.test": to(api(reset, answer(200, b'{"no": "4711"}', JSON)), **BY_NUMBER, **LOOKUP)})
    order(proxy, "4711")
    reads(search(visit(proxy), "4711"), "4711: ✓saved", f"Known to be saved {CLOCK}", "lookup")


def test_order_that_became_a_job_shows_both_its_times_as_it_is_delivered(start, visit, keep):
    port = unused_port()
    policy = {"upstream": f"http://{HOST}:{port}", "outbox": {"after": 0}, "retry": {"backoff": {"max": "100ms"}}}
    proxy = start(hosts={"erp.test": policy | BY_NUMBER})
    assert order(proxy, "4711").status == 202
    reads(found := search(visit(proxy), "4711"), "4711: ○waiting")
    keep(Api(201, port=port))
    reads(found, "4711: ✓saved", f"Accepted {CLOCK}.*Delivered {CLOCK}")


def test_order_that_a_person_settles_turns_green_in_an_open_search(start, api, visit, in_a_shell):
    proxy = start(hosts={"erp.test": to(api(reset), once=True, **BY_NUMBER)})
    order(proxy, "4711")
    reads(found := search(visit(proxy), "4711"), "4711: ✕unknown")
    assert in_a_shell(proxy, found.locator("code", has_text="--saved").first.text_content()).returncode == 0
    reads(found, "4711: ✓saved", "nothing to do")
    expect(found.locator(".bad")).to_have_count(0)


def test_exact_number_comes_first_pasted_text_works_and_a_search_is_in_the_url(start, api, visit):
    uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"
    proxy = start(hosts={"erp.test": to(api(422), **BY_NUMBER)})
    for number in ("471", *(f"471{n}" for n in range(60))):
        order(proxy, number)
    get(proxy, f"http://erp.test/invoices/{uuid}?copy=1")
    page = visit(proxy)
    for typed in ("471", '"471"', "471.", "#471"):
        reads(answer_for(page, typed), "^471: ✕not saved")
    for typed in (uuid, f"http://erp.test/invoices/{uuid}?copy=1"):
        reads(search(page, typed), "Failures: 1")
    search(page, "471")
    assert page.url.endswith("/?q=471")
    reads(visit(proxy, "?q=4717").locator(".answer"), "^4717: ")


def test_id_is_copied_by_keyboard(start, api, visit):
    proxy = start(hosts={"erp.test": to(api(500), retry=False)})
    get(proxy, "http://erp.test/", {"X-Correlation-ID": "night-7"})
    search(page := visit(proxy), "night-7")
    for _ in range(2):
        page.keyboard.press("Tab")
    assert page.evaluate("String(getSelection())") == "night-7"


def test_dead_api_shows_while_its_only_call_is_still_retried(start, visit, keep):
    policy = {"upstream": f"http://{HOST}:{unused_port()}", "retry": {"attempts": 100, "backoff": {"base": "200ms"}}}
    proxy = start(defaults={}, hosts={"erp.test": policy})
    keep(Client(proxy.port)).send(message("GET", "http://erp.test/"))
    reads(row(visit(proxy), "erp.test"), "✕down", "attempts failed")
    assert proxy.metric("requests_total") == 0


def test_outage_stays_on_the_timeline_after_a_restart(start, api, visit):
    server = api(503)
    proxy = start(hosts={"erp.test": to(server, retry=False)})
    calls(proxy, 7, "http://erp.test/")
    wait_for(lambda: json.loads(proxy.admin("/night.json")[1])["incidents"], 90)
    proxy.stop()
    page = visit(proxy.start())
    reads(page.locator("#night"), f"erp.testdown from {CLOCK}.* to {CLOCK}.*failed calls: 7. .*The API answered 503")
    assert page.locator("#night rect.bad").bounding_box()["width"] > 2


def test_all_is_well_is_not_said_beside_a_lookup_that_keeps_failing(start, api, visit, keep):
    server = api(reset, 400)
    proxy = start(hosts={"erp.test": to(server, **BY_NUMBER, **LOOKUP)})
    keep(Client(proxy.port)).send(message("POST", "http://erp.test/orders", JSON, b'{"no": "4711"}'))
    expect(visit(proxy).locator("#attention")).to_contain_text(re.compile("lookup fails.*400"))


def test_failure_outlives_many_hosts_with_a_404_each(start, api, visit):
    missing = api(404)
    proxy = start(hosts={"erp.test": to(api(500), retry=False)} | {f"h{n}.test": to(missing) for n in range(17)})
    for n in range(17):
        get(proxy, f"http://h{n}.test/")
    get(proxy, "http://erp.test/the-one")
    calls(proxy, 600, "http://erp.test/")
    reads(search(visit(proxy), "the-one"), "Failures: 1")


def test_limit_that_hosts_share_by_name_shows_each_clients_use_of_all_of_it(start, api, visit):
    limit = {"rate_limit": {"rate": "10/day", "name": "vendor"}}
    proxy = start(
        clients={"shop": {"addresses": HOST}}, hosts={name: to(api(), **limit) for name in ("a.test", "b.test")}
    )
    calls(proxy, 1, "http://a.test/")
    calls(proxy, 2, "http://b.test/")
    expect(visit(proxy).locator("#clients td", has_text="30% of 10/day")).to_have_count(2)


def test_host_is_ok_again_once_its_pause_is_over(start, api, visit):
    was_seen = threading.Event()
    server = api(answer(429, headers={"Retry-After": 1}), lambda _: was_seen.wait(90) and 200)
    proxy = start(hosts={"erp.test": to(server)})
    page = visit(proxy)
    with Client(proxy.port) as client:
        client.send(message("GET", "http://erp.test/"))
        reads(row(page, "erp.test"), "▲throttled")
        was_seen.set()
        assert client.reply().status == 200
    reads(row(page, "erp.test"), "✓ok")
