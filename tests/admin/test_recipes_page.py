"""Hosts' states on the page, under each recipe of the guide, for clients that make one call at a time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product

import pytest
from playwright.sync_api import expect

from tests.support.manual import recipes
from tests.support.page import to
from tests.support.peers import answer, call
from tests.support.programs import unused_port

pytestmark = pytest.mark.needs("chromium")

JSON = {"Content-Type": "application/json"}
GOOD = answer(200, b"{}", JSON | {"Connection": "close"})
SHOWS_WITHIN = 10
WATCHED_FOR = 3


def one_call_at_a_time(proxy, host, method, is_morning):
    for number in count():
        order = f'{{"order_no": "{host}-{number}"}}'.encode()
        call(proxy, method, f"http://{host}/orders", JSON, order if method == "POST" else None)
        if is_morning.wait(0.5):
            return


def test_trouble_shows_within_ten_seconds_and_stays_until_it_is_over(start, api, visit):
    """All hosts at once, since each takes real time. `test_health` plays longer outages on the virtual clock."""
    is_over, is_morning = threading.Event(), threading.Event()
    apis = {"refuses": api(GOOD, port=unused_port()), "answers-503": api(GOOD), "hangs": api(GOOD)}
    hosts, methods = {}, {}
    for (number, recipe), trouble, method in product(enumerate(recipes()), apis, ("GET", "POST")):
        name = f"recipe{number}.{trouble}.{method.lower()}.test"
        hosts[name] = to(apis[trouble], **recipe)
        methods[name] = method
    page = visit(proxy := start(defaults={}, hosts=hosts))
    page.get_by_role("button", name="Show more").click()
    rows = page.locator("#hosts tbody tr")

    with ThreadPoolExecutor(len(hosts)) as threads:
        clients = [threads.submit(one_call_at_a_time, proxy, name, methods[name], is_morning) for name in hosts]
        try:
            expect(rows.filter(has_text="✓ok")).to_have_count(len(hosts))
            apis["refuses"].__exit__()
            apis["answers-503"].answers[:] = [503]
            apis["hangs"].answers[:] = [lambda _: is_over.wait(170) and GOOD]
            shows_at = time.monotonic() + SHOWS_WITHIN
            page.evaluate("refreshMs = 2000; setTimeout(() => refreshMs = 200, 7000)")  # nobody reads it until then
            page.wait_for_timeout(max(shows_at - time.monotonic(), 0) * 1000)
            for _ in range(2):  # by the second, the page shows what it asked for after that time
                page.wait_for_event("request", lambda request: "status.json" in request.url)
            until = time.monotonic() + WATCHED_FOR
            while True:
                assert [text for text in rows.all_text_contents() if "✕" not in text] == []
                if time.monotonic() > until:
                    break
                page.wait_for_timeout(200)

            page.evaluate("refreshMs = 1000")
            api(GOOD, port=apis["refuses"].port)
            apis["answers-503"].answers[:] = [GOOD]
            is_over.set()
            expect(rows.filter(has_not_text="✕")).to_have_count(len(hosts))
        finally:
            is_over.set()
            is_morning.set()
    for client in clients:
        client.result()
