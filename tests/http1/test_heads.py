"""What is accepted, and what is refused."""

import pytest

from proxy.failure import Failure
from proxy.http1.fields import read_strictly
from proxy.http1.heads import Malformed, parse_reply, parse_request
from proxy.message import CHUNKED, UNTIL_CLOSE, Head


def request(fields, line="POST http://a/ HTTP/1.1"):
    return parse_request(bytearray(f"{line}\r\n{fields}\r\n\r\n".encode("latin-1")))


def reply(text, method="GET"):
    return parse_reply(bytearray(f"{text}\r\n\r\n".encode("latin-1")), method)


@pytest.mark.parametrize(
    ("fields", "block", "length"),
    [
        ("A: b\nC: d", "\r\nA: b\r\nC: d", 0),
        ("A: b\r\n\t c", "\r\nA: b c", 0),
        ("User-Agent: a\r\nUser-Agent: b", None, 0),
        ("A:b \r\nC:", None, 0),
        ("Content-Length: 5\r\ncontent-length: 5, 5", "\r\nContent-Length: 5", 5),
        ("Host: a\r\nHost: a", "\r\nHost: a", 0),
        ("Transfer-Encoding: Chunked", "", CHUNKED),
    ],
)
def test_request_with_one_meaning_is_accepted(fields, block, length):
    found = request(fields)
    assert (found.block, found.length) == (f"\r\n{fields}" if block is None else block, length)


@pytest.mark.parametrize(
    "fields",
    [
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Content-Length: +5",
        "Content-Length: ",
        "Content-Length : 5",
        "Content-Length: 5\r\n 5",
        f"Content-Length: {'9' * 30}",
        "Transfer-Encoding: gzip",
        "Transfer-Encoding: chunked, chunked",
        "A: b\rContent-Length: 5",
        " Content-Length: 5",
        "A: \0",
        "Host: a\r\nHost: b",
        "no colon",
    ],
)
def test_request_with_two_meanings_is_refused(fields):
    with pytest.raises(Failure, match="bad_request"):
        request(fields)


def test_target_keeps_its_bytes_and_only_a_space_is_encoded():
    found = request("A: b", "LIST http://a/my file?q=\xfc HTTP/1.0")
    assert (found.method, found.authority, found.target, found.keep_alive) == ("LIST", "a", "/my%20file?q=\xfc", False)


def test_changing_a_request_leaves_the_next_one_alone():
    request("A: b").set("A", "changed")
    request("A: b").remove("A")
    assert (request("A: b").block, request("A: b").headers["A"]) == ("\r\nA: b", "b")


@pytest.mark.parametrize(
    ("text", "block", "length", "keep_alive"),
    [
        ("HTTP/1.1 200\nA : b\nno colon\nContent-Length : 2", "\r\nA: b\r\nContent-Length: 2", 2, True),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked", "", CHUNKED, False),
        ("HTTP/1.1 200 OK\r\nA: b\rc", "\r\nA: b c", UNTIL_CLOSE, False),
        ("HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 0", "\r\nContent-Length: 0", 0, True),
        ("HTTP/1.1 204 OK\r\nContent-Length: 7", "\r\nContent-Length: 7", 0, False),
    ],
)
def test_old_servers_are_understood(text, block, length, keep_alive):
    found = reply(text)
    assert (found.block, found.length, found.keep_alive) == (block, length, keep_alive)


@pytest.mark.parametrize(
    "fields",
    [
        "Content-Length: 2\r\nContent-Length: 3",
        "Content-Length: 2\r\nTransfer-Encoding: gzip",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked, gzip, chunked",
    ],
)
def test_reply_with_two_meanings_is_malformed(fields):
    with pytest.raises(Malformed):
        reply(f"HTTP/1.1 200 OK\r\n{fields}")


@pytest.mark.parametrize(
    "fields", ["\r\nA: b\r\n c", "\r\nA:\r\n c", "\r\nA: b\nC: d", "\r\nA : b", "\r\nA: b\rc", "\r\nContent-Length: 1x"]
)
def test_strict_parser_passes_nothing_that_would_need_repair(fields):
    assert not read_strictly(Head(), f"{fields}\r\n\r\n", 0)
