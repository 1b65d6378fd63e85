import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.http1 import heads
from proxy.http1.layouts import Layouts
from proxy.message import UNTIL_CLOSE
from tests.support.properties import check_layout

ANY = ["a", "b c", "", "a ", "\ta", "é", "a\rb", "a\nContent-Length: 1", "a\r\n b"]
OPTIONS = ["keep-alive", "close", "Close", "upgrade", "X-A", "close, X-A"]
VALUES = {
    "Content-Length": ["0", "17", "-1", "1, 1", "1" * 19, ""],
    "Transfer-Encoding": ["chunked", "identity", "gzip", "gzip, chunked"],
    "Connection": OPTIONS,
    "proxy-connection": OPTIONS,
    "Upgrade": ["h2c", "websocket"],
    **dict.fromkeys(["Host", "Keep-Alive", "Proxy-Authorization", "X-A", "x.a"], ANY),
}


def fields(*lines):
    return "".join(f"\r\n{line}" for line in lines) + "\r\n\r\n"


@st.composite
def two_heads(draw):
    """With the same names, and up to two other values."""
    names = draw(st.lists(st.sampled_from(list(VALUES)), max_size=4))
    first = [f"{name}: {draw(st.sampled_from(VALUES[name]))}" for name in names]
    second = list(first)
    for n in draw(st.lists(st.integers(0, len(names) - 1), max_size=2)) if names else ():
        second[n] = f"{names[n]}:{draw(st.sampled_from(['', ' ', '  ']))}{draw(st.sampled_from(VALUES[names[n]]))}"
    return fields(*first), fields(*second)


@settings(max_examples=400)
@given(two_heads(), st.sampled_from([0, UNTIL_CLOSE]))
def test_layout_reads_a_head_as_the_general_way_does(pair, unframed):
    check_layout(*pair, unframed)


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        (["Content-Length: 1", "X-A: a"], ["Content-Length: 20", "X-A: b"], True),
        (["Keep-Alive: a", "X-A: a", "Connection: close"], ["Keep-Alive:  bb", "X-A: b", "Connection: close"], True),
        (["X-A: a", "X-A: b", "Te: c", "Content-Length: 1"], ["X-A: c", "X-A: d", "Te: e", "Content-Length: 2"], True),
        (["Transfer-Encoding: chunked"], ["Transfer-Encoding: chunked"], True),
        (["Transfer-Encoding: chunked"], ["Transfer-Encoding: identity"], False),
        (["Connection: close"], ["Connection: keep-alive"], False),
        (["Content-Length: 1"], ["Content-Length: 1, 2"], False),
        (["x.a: a"], ["x-a: a"], False),
        (["Connection: X-A", "X-A: a"], ["Connection: X-A", "X-A: a"], False),
        (["Connection: upgrade", "Upgrade: websocket"], ["Connection: upgrade", "Upgrade: websocket"], False),
    ],
)
def test_only_values_that_frame_nothing_may_differ(first, second, fits):
    assert check_layout(fields(*first), fields(*second), 0) == fits


def test_frequent_layout_is_learned_for_its_own_version_alone(monkeypatch):
    monkeypatch.setattr(heads, "_OF_REQUESTS", Layouts())
    for n in range(500):
        heads.parse_request(bytearray(b"GET / HTTP/1.1\r\nX-Id: %d\r\n\r\n" % n))
    assert not heads.parse_request(bytearray(b"GET / HTTP/1.0\r\nX-Id: a\r\n\r\n")).keep_alive
    monkeypatch.delattr(heads, "_read_fields")
    assert heads.parse_request(bytearray(b"GET / HTTP/1.1\r\nX-Id: a\r\n\r\n")).headers["x-id"] == "a"
