"""The cache of a real proxy: its files, its command, and clients that read at their own pace."""

import os
import time

import pytest

from tests.support.journals import count_rows
from tests.support.peers import Client, answer, get, message, post
from tests.support.programs import HOST, Outrigger, wait_for

TAGGED = [("ETag", '"a"')]
FRESH = {"hosts": {HOST: {"cache": "1h"}}}


def chunked(body):
    chunks = (
        b"%x\r\n%s\r\n" % (len(piece), piece) for at in range(0, len(body), 9999) if (piece := body[at : at + 9999])
    )
    return b'HTTP/1.1 200 OK\r\nETag: "a"\r\nTransfer-Encoding: chunked\r\n\r\n' + b"".join(chunks) + b"0\r\n\r\n"


def test_nothing_in_the_state_folder_shows_a_body_a_url_or_a_credential(start, api):
    server, proxy = api(answer(200, b"price-list " * 20_000, [("ETag", '"tag-secret"')])), start(**FRESH)
    get(proxy, f"{server.url}/path-secret", [("X-Api-Key", "hunter2")])
    proxy.stop()
    stored = b"".join(path.read_bytes() for path in proxy.state.rglob("*") if path.is_file())
    assert len(stored) > 200_000
    assert [word for word in (b"price-list", b"tag-secret", b"path-secret", b"hunter2") if word in stored] == []


def test_clear_empties_the_cache_of_a_running_proxy(start, api):
    server, proxy = api(answer(200, b"old", TAGGED), answer(200, b"new", TAGGED)), start(**FRESH)
    assert [get(proxy, server.url).body for _ in range(2)] == [b"old", b"old"]
    wait_for(lambda: count_rows(proxy.state / "cache.db", "replies"))
    assert "1 reply" in proxy.run("cache", "clear").stdout
    assert get(proxy, server.url).body == b"new" and "if-none-match" not in server.calls[1].headers


def test_write_by_a_process_whose_file_has_no_cache_ends_the_fresh_reply(start, api):
    server, writer = api(answer(200, b"old"), 201, answer(200, b"new")), start()
    reader = start(server={"state_dir": str(writer.state)}, **FRESH)
    assert wait_for(lambda: get(reader, server.url).body == b"old")
    post(writer, server.url)
    assert wait_for(lambda: get(reader, server.url).body == b"new")


def test_lost_key_is_a_miss_with_one_log_line(start, api):
    server, proxy = api(answer(200, b"old", TAGGED), answer(200, b"new", TAGGED)), start(**FRESH)
    get(proxy, server.url)
    proxy.stop()
    (proxy.state / "outbox.key").unlink()
    proxy.start()
    assert [get(proxy, server.url).body for _ in range(2)] == [b"new", b"new"]
    assert len(proxy.logged("cache_error")) == 1


def test_damaged_database_is_a_miss_and_is_not_kept(start, api):
    server, proxy = api(answer(200, b"old", TAGGED), answer(200, b"new", TAGGED)), start(**FRESH)
    get(proxy, server.url)
    proxy.stop()
    (proxy.state / "cache.db").write_bytes(os.urandom(20_000))
    proxy.start()
    assert [get(proxy, server.url).body for _ in range(2)] == [b"new", b"new"]
    assert (len(proxy.logged("cache_error")), list(proxy.state.glob("cache.db.damaged*"))) == (1, [])


def test_client_that_does_not_read_holds_up_no_other(start, api):
    body = os.urandom(12 << 20)
    server, proxy = api(chunked(body)), start(**FRESH)
    with Client(proxy.port) as slow:
        slow.send(message("GET", server.url))
        assert wait_for(lambda: server.calls)
        assert get(proxy, server.url).body == body
        assert (slow.reply().body == body, len(server.calls)) == (True, 1)


def test_chunked_reply_beyond_the_room_passes_whole(start, api):
    body = os.urandom(3 << 20)
    server, proxy = api(chunked(body)), start(server={"cache_size": "1MiB"}, **FRESH)
    assert ([get(proxy, server.url).body == body for _ in range(2)], len(server.calls)) == ([True, True], 2)


def test_status_and_metrics_show_what_it_saved(start, api):
    server, proxy = api(answer(200, b"a", TAGGED)), start(**FRESH)
    for _ in range(3):
        get(proxy, server.url)
    proxy.logged("call", 3)
    assert proxy.status()["hosts"][0]["cache"] == {"hit": 2, "miss": 1}
    assert proxy.metric("cache_total", result="hit") == 2


def test_report_suggests_it_where_replies_repeat_and_then_says_what_it_saved(start, api):
    server, proxy = api(answer(200, b"a", TAGGED)), start()
    for _ in range(12):
        get(proxy, server.url)
    proxy.logged("call", 12)
    assert "cache: true" in proxy.run("report", proxy.output).stdout
    cached = start(**FRESH)
    for _ in range(12):
        get(cached, server.url)
    cached.logged("call", 12)
    said = cached.run("report", cached.output).stdout
    assert "at no cost to a limit: 11" in said and "cache: true" not in said


def test_client_that_does_not_read_holds_up_no_other_when_the_reply_outgrows_the_cache(start, api):
    body = os.urandom(16 << 20)
    server = api(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", chunked(body))
    proxy = start(server={"cache_size": "2MiB"}, hosts={HOST: {"cache": True, "rate_limit": "1/2s"}})
    get(proxy, f"{server.url}/takes-the-turn")
    with Client(proxy.port) as slow:
        slow.send(message("GET", server.url))
        time.sleep(0.2)
        with Client(proxy.port, timeout=40) as other:
            assert other.call("GET", server.url).body == body


@pytest.mark.needs("root", "unshare")
def test_cache_leaves_room_on_the_disk_for_the_journal(keep, api, tmp_path):
    server = api(lambda call: answer(200, os.urandom(60_000), [("ETag", '"a"')]) if call.method == "GET" else 201)
    policy = {"cache": True, "routes": [{"match": "POST /orders", "reference": {"json": "item"}, "once": True}]}
    proxy = Outrigger(server={"state_dir": str(tmp_path / "state")}, hosts={HOST: policy})
    proxy.prefix = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=3m none "$0" && exec "$@"', str(tmp_path)]
    keep(proxy)
    for page in range(80):
        get(proxy, f"{server.url}/{page}")
    assert [post(proxy, f"{server.url}/orders", body=b'{"item": %d}' % no).status for no in range(5)] == [201] * 5
