"""How many calls get through, with 32 client threads: directly, with urllib3's Retry, and through Outrigger."""

import hashlib
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import urllib3

from bench.api import Api
from bench.output import table
from tests.support.limits import Bucket, FixedWindow, SlidingWindow
from tests.support.programs import HOST, Outrigger, Redis

THREADS = 32
GET, KEYED, KEYLESS = "GET", "keyed POST", "keyless POST"
# As close to Outrigger's defaults as Retry goes. A keyed POST is retried by a Retry of its own.
RETRY = urllib3.Retry(3, status_forcelist=[408, 429, 502, 503, 504], backoff_factor=0.2, backoff_jitter=0.2)
WAYS = ("Directly", "urllib3 `Retry`", "Outrigger")


def call(pool, api, number, kind, retry=False, timeout=60):
    headers = {"Idempotency-Key": f"key-{number}"} if kind == KEYED else {}
    retry = retry.new(allowed_methods=None) if retry and kind == KEYED else retry
    method, body = ("GET", None) if kind == GET else ("POST", f"order {number}")
    try:
        return (
            pool.request(method, f"{api.url}/orders", body, headers=headers, retries=retry, timeout=timeout).status
            == 200
        )
    except urllib3.exceptions.HTTPError:
        return False


def together(work, count):
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, range(count)))


def pool_for(proxy):
    return urllib3.ProxyManager(proxy.url, maxsize=THREADS) if proxy else urllib3.PoolManager(maxsize=THREADS)


def each_way(make_api, kinds, count, **policy):
    """Yields each way's name, whether each call succeeded, and what the API saw."""
    for way in WAYS:
        with ExitStack() as stack:
            api = stack.enter_context(make_api().running())
            pool = pool_for(
                way == "Outrigger" and stack.enter_context(Outrigger(hosts={HOST: policy} if policy else {}))
            )
            retry = way == WAYS[1] and RETRY
            results = together(lambda n, p=pool, a=api, r=retry: call(p, a, n, kinds[n % len(kinds)], r), count)
            yield way, results, api.facts()


def share(results):
    return f"{sum(results) / len(results):.1%}"


def duplicates(facts):
    return len(facts["saved"]) - len(set(facts["saved"]))


def _limited(title, runs, capacity):
    rows = [
        [way, share(results), facts["throttled"], f"{len(times) / capacity(times):.0%}" if all(results) else ""]
        for way, results, facts in runs
        for times in [facts["accepted_at"]]
    ]
    table(title, ["", "Succeed", "429s", "Rate used"], rows)


def _in_a_span(times):
    return 1 + 25 * (times[-1] - times[0])


def configured():
    """A limit that the file names"""
    runs = each_way(lambda: Api(SlidingWindow(25, 1)), (GET, KEYLESS), 300, rate_limit="25/s")
    _limited("25 in any second, and the file says so; 300 calls, half of them keyless POSTs", runs, _in_a_span)


def told():
    """A limit told in headers"""
    runs = each_way(lambda: Api(FixedWindow(50, 2), tells=True), (GET, KEYLESS), 300)
    title = "50 in each fixed 2 s window, told in headers; 300 calls, half of them keyless POSTs; nothing in the file"
    _limited(title, runs, lambda times: 50 * (times[-1] // 2 - times[0] // 2 + 1))


def untold():
    """A limit that only bare 429s show"""
    runs = each_way(lambda: Api(Bucket(10, 25)), (GET,), 750)
    title = "A bucket of 10 refilled at 25 a second, bare 429s; 750 GETs; nothing in the file"
    _limited(title, runs, lambda times: 9 + _in_a_span(times))


def flaky():
    """Scattered faults"""
    rows = [
        [way, share(results), share(results[0::3] + results[1::3]), duplicates(facts)]
        for way, results, facts in each_way(lambda: Api(fails_before=0.1, fails_after=0.1), (GET, KEYED, KEYLESS), 6000)
    ]
    title = "One attempt in five fails, half of those after the work was done; 6,000 GETs, keyed and keyless POSTs"
    table(title, ["", "Succeed", "Of the repeatable calls", "Duplicates"], rows)


def outage():
    """An API that is down"""
    runs = each_way(lambda: Api(fails_before=1), (GET,), 1000)
    table(
        "An outage; 1,000 GETs",
        ["", "Attempts for each call"],
        [[way, f"{facts['attempts'] / 1000:.2f}"] for way, _, facts in runs],
    )


def fleet():
    """Three instances on one Redis"""
    with ExitStack() as stack:
        api, redis = stack.enter_context(Api(SlidingWindow(25, 1)).running()), stack.enter_context(Redis())
        sections = {"server": {"redis": redis.url}, "hosts": {HOST: {"rate_limit": "25/s"}}}
        pools = [pool_for(stack.enter_context(Outrigger(**sections))) for _ in range(3)]
        results, facts = together(lambda n: call(pools[n % 3], api, n, (GET, KEYLESS)[n % 2]), 750), api.facts()
    times = facts["accepted_at"]
    most = max(bisect_left(times, at + 1) - n for n, at in enumerate(times))
    row = [share(results), facts["throttled"], most, f"{len(times) / _in_a_span(times):.0%}"]
    title = "Three instances on one Redis; 25 in any second, and the file says so; 750 calls"
    table(title, ["Succeed", "429s", "Most in a second", "Rate used"], [row])


def impatient():
    """A client that resends whatever fails"""
    rows = []
    for way in (WAYS[0], WAYS[2]):
        with ExitStack() as stack:
            api = stack.enter_context(Api(fails_after=0.05, slow=0.2).running())
            proxy = way == "Outrigger" and stack.enter_context(
                Outrigger(hosts={HOST: {"idempotency": {"dedupe": "10m"}}})
            )
            pool = pool_for(proxy)
            results = together(
                lambda n, p=pool, a=api: any(call(p, a, n, KEYLESS, timeout=0.4) for _ in range(4)), 1000
            )
            time.sleep(1.5)
            facts, noted = api.facts(), {entry["body_sha256"] for entry in proxy.journal()} if proxy else set()
        unseen = {f"order {n}" for n, succeeded in enumerate(results) if not succeeded} & set(facts["saved"])
        in_journal = sum(hashlib.sha256(order.encode()).hexdigest() in noted for order in unseen)
        rows.append([way, share(results), duplicates(facts), len(unseen), in_journal])
    title = "1,000 keyless orders; one in five is slower than the client, one in twenty is dropped after saving"
    table(title, ["", "Succeed", "Duplicates", "Saved, yet never seen to succeed", "Of those, in the journal"], rows)
