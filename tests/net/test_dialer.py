import asyncio
import ssl

import trustme

from proxy.net.dialer import Dialer
from proxy.net.origin import Origin, Trust
from proxy.upstream.connector import Connector
from tests.support.programs import HOST


async def test_only_the_first_tls_connection_waits_for_a_thread(monkeypatch):
    """On a busy proxy each such wait takes several turns of the loop, and the connections would queue for it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert(HOST).configure_cert(context)
    async with await asyncio.start_server(lambda _, writer: writer.close(), HOST, 0, ssl=context) as server:
        origin = Origin(*server.sockets[0].getsockname(), tls=Trust(verify=False))
        connector = Connector(Dialer())
        (await connector.connect(origin, timeout=30)).abort()

        monkeypatch.delattr(asyncio, "to_thread")
        second = await connector.connect(origin, timeout=30)
        assert second.tls.established
        second.abort()
        await asyncio.sleep(0)


async def test_connection_that_has_had_an_answer_is_no_loop_though_a_client_has_its_port():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert(HOST).configure_cert(context)
    async with await asyncio.start_server(lambda *_: None, HOST, 0, ssl=context) as server:
        dialer = Dialer()
        for trust, may_be_a_loop in ((None, True), (Trust(verify=False), False)):
            connection = await Connector(dialer).connect(Origin(*server.sockets[0].getsockname(), trust), timeout=30)
            assert dialer.is_own(connection.transport.get_extra_info("sockname"), HOST) is may_be_a_loop
            connection.abort()
        await asyncio.sleep(0)
