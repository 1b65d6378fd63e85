import asyncio
import socket
import threading
from types import SimpleNamespace

import pytest

from proxy.failure import Failure
from proxy.net.dialer import Dialer
from proxy.net.origin import Origin
from proxy.net.resolver import Resolver
from proxy.upstream.connector import Connector
from tests.support.programs import wait_for


async def test_slow_lookups_hold_up_no_other_and_a_missing_name_is_told_apart(api, monkeypatch):
    real, release, asked = socket.getaddrinfo, threading.Event(), []

    def resolver(host, port, flags=0, **options):
        if host.endswith(".test") and not flags:
            asked.append(host)
            release.wait(90 if host.startswith("slow") else 0)
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return real(host, port, flags=flags, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    dialer = Connector(Dialer())
    slow = await asyncio.gather(
        *(dialer.connect(Origin(f"slow{n % 50}.test", 80), 0.2) for n in range(100)), return_exceptions=True
    )
    (await dialer.connect(Origin("localhost", api().port), 30)).close()
    with pytest.raises(Failure, match="dns_failed"):
        await dialer.connect(Origin("missing.test", 80), 30)
    release.set()
    wait_for(lambda: len(asked) >= 51)
    assert ({failure.code for failure in slow}, len(asked)) == ({"connect_timeout"}, 51)


@pytest.fixture
def dns(monkeypatch):
    """Knows every name, and answers once `release` is set."""
    fake = SimpleNamespace(release=threading.Event(), asked=[])

    def getaddrinfo(host, port, flags=0, **options):
        if flags:
            raise socket.gaierror(socket.EAI_NONAME, "not a number")
        fake.asked.append(host)
        fake.release.wait(20)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, host, ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield fake
    fake.release.set()


async def test_names_past_the_threads_wait_and_each_is_asked_once(dns):
    resolver, names = Resolver(), [f"{n // 2}.test" for n in range(2000)]
    lookups = asyncio.gather(*(resolver.resolve(name, 80) for name in names))
    await asyncio.sleep(0.05)
    assert len(dns.asked) <= 256
    dns.release.set()
    assert [found[0][3] for found in await lookups] == names and len(dns.asked) == 1000


async def test_wait_for_a_thread_ends_with_the_connect_timeout_and_asks_nothing(dns):
    dialer = Dialer()
    calls = (Connector(dialer).connect(Origin(f"{n}.test", 80), 0.2) for n in range(300))
    assert {failure.code for failure in await asyncio.gather(*calls, return_exceptions=True)} == {"connect_timeout"}
    dns.release.set()
    await dialer._resolver.resolve("last.test", 80)
    wait_for(lambda: len(dns.asked) >= 257)
    assert len(dns.asked) == 257
