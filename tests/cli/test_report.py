"""Each finding is produced with the real proxy, and its advice is put to the test."""

import gzip
import time
from contextlib import suppress
from itertools import count

import yaml

from tests.support.limits import Bucket
from tests.support.peers import Client, at_once, get, post, sleep
from tests.support.programs import HOST, Outrigger


def follow_advice(proxy, calls, title):
    """Returns the advised policy, once `check` has passed it."""
    proxy.logged("call", calls)
    said = proxy.run("report", proxy.output).stdout
    advice = yaml.safe_load(said.partition("Merge this into your file:")[2])
    assert title in said and Outrigger(**advice).run("check").returncode == 0
    return advice["hosts"][HOST]


def test_timeouts_that_cluster(with_policy, api):
    server, before = api([sleep(0.4), 200]), with_policy(timeouts={"attempt": 0.2}, retry=False)
    assert {reply.status for reply in at_once(8, lambda _: get(before, server.url))} == {504}
    assert get(with_policy(**follow_advice(before, 8, "Timeouts cluster")), server.url).status == 200


def test_429s_that_come_in_waves(start, with_policy, api):
    bucket = Bucket(10, 40)
    server = api(lambda _: 200 if bucket.admits(time.monotonic()) else 429)
    before = start(defaults={"rate_limit": {"adaptive": False}})
    at_once(160, lambda _: get(before, server.url))
    advice = follow_advice(before, 160, "429s come in waves")
    after = with_policy(**advice)
    assert {reply.status for reply in at_once(60, lambda _: get(after, server.url))} == {200}
    assert after.metric("throttled_total") == 0 and 15 <= int(advice["rate_limit"].removesuffix("/s")) <= 40


def test_clients_that_give_up_first(start, with_policy, api):
    def impatient(proxy, n):
        with suppress(TimeoutError), Client(proxy.port, timeout=1) as client:
            return client.call("POST", server.url, body=b"%d" % n).code_word

    server, before = api([sleep(1.5), 201]), start()
    assert set(at_once(6, lambda n: impatient(before, n))) == {None}
    after = with_policy(**follow_advice(before, 6, "Clients give up"))
    assert ([impatient(after, 9) for _ in range(2)], len(server.calls)) == (["outcome_unknown"] * 2, 7)


def test_first_attempts_that_keep_failing(start, with_policy, api):
    numbers, before = count(), start()
    server = api(lambda _: 200 if next(numbers) % 2 else 503)
    assert {get(before, server.url).status for _ in range(20)} == {200}
    after = with_policy(**follow_advice(before, 20, "First attempts keep failing"))
    assert [get(proxy, api(503, 503, 503, 503, 200).url).status for proxy in (before, after)] == [503, 200]


def test_all_is_well_from_gzip_and_standard_input_among_other_lines(start, api):
    server, proxy = api(), start()
    post(proxy, server.url)
    proxy.logged("call")
    lines = (
        "".join(f"proxy-1  | {line}\n" for line in proxy.output.read_text().splitlines())
        + 'hello\n{"event": "call"}\n[1]\n'
    )
    (packed := proxy.folder / "old").write_bytes(gzip.compress(lines.encode()))
    said = proxy.run("report", packed, "-", input=lines).stdout
    assert "6 skipped" in said and f"{HOST}  2      100%" in said and "All is well" in said
    assert proxy.run("report", "-", input="hello\n").returncode == 2
