"""Interception, TLS towards the upstream, and the other ways in."""

import datetime as dt
import socket
import ssl
import subprocess
import threading
import time
from itertools import count

import pytest

from proxy.net.dialer import RESUMES
from tests.support.peers import Client, answer, echo, get, message
from tests.support.programs import HOST, Squid, unused_port, wait_for


def trusting(proxy, *protocols):
    context = ssl.create_default_context(cafile=proxy.state / "public/ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if protocols:
        context.set_alpn_protocols(protocols)
    return context


def test_named_host_gets_its_policy_over_pooled_tls(start, api, pki):
    body = bytes(range(256)) * 8000
    server, proxy = (
        api(200, 503, lambda seen: answer(200, seen.body), tls=pki.server()),
        start(hosts={"localhost": pki.trusted}),
    )
    for protocols in ((), ("h2", "http/1.1")):
        with Client(proxy.port).tunnel(server.host).secure(trusting(proxy, *protocols)) as client:
            assert client.call("GET", f"{server.url}/", absolute=False).status == 200
            assert client.call("PUT", f"{server.url}/", body=body, absolute=False).body == body
    *earlier, read, _ = server.calls  # only a read takes a connection however long it has been idle
    assert any(read.connection is seen.connection for seen in earlier)
    assert proxy.logged("config_loaded")[0]["intercepted"] == ["localhost"]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_sessions_are_resumed_on_both_sides(start, api, pki, version):
    theirs, proxy, session, resumed = pki.server(), start(hosts={"localhost": pki.trusted}), None, []
    server = api(lambda call: answer(200, b"%d" % call.socket.session_reused, {"Connection": "close"}), tls=theirs)
    ours = trusting(proxy)
    ours.maximum_version = theirs.maximum_version = version
    for _ in range(3):
        with Client(proxy.port).tunnel(server.host).secure(ours, session=session) as client:
            upstream = client.call("GET", f"{server.url}/", absolute=False).body
            resumed.append((client.socket.session_reused, upstream))
            session = client.socket.session
    assert resumed == [(False, b"0"), *[(True, b"%d" % RESUMES)] * 2]


@pytest.mark.skipif(not RESUMES, reason="this Python resumes no session with the API")
def test_no_session_is_offered_again_after_a_resumption_failed(start, api, pki):
    theirs, proxy, hellos = pki.server(), start(hosts={"localhost": pki.trusted}), count()
    theirs.sni_callback = lambda *_: ssl.ALERT_DESCRIPTION_INTERNAL_ERROR if next(hellos) == 1 else None
    server = api(lambda call: answer(200, b"%d" % call.socket.session_reused, {"Connection": "close"}), tls=theirs)
    assert [get(proxy, server.url).body for _ in range(4)][2:] == [b"0", b"0"]


def test_what_is_not_http_1_is_tunnelled(start, api, pki):
    secure, plain = api(503, tls=pki.server()), api([b"", echo])
    proxy, theirs = start(hosts={"localhost": pki.trusted, HOST: {}}), ssl.create_default_context(cafile=pki.file)
    theirs.set_alpn_protocols(["h2"])
    with Client(proxy.port).tunnel(secure.host).secure(theirs) as client:
        assert client.call("GET", f"{secure.url}/").status == 503
    with Client(proxy.port).tunnel(secure.host).secure(trusting(proxy)) as client:
        assert client.send(b"a LOGIN b\r\n\r\n").reply().status == 503
    with Client(proxy.port).tunnel(plain.host) as client:
        wait_for(lambda: plain.connections)  # after a second of silence
        assert client.send(b"a b c\r\n\r\nping").stream.read(4) == b"ping"
    assert (len(secure.calls), len(proxy.logged("tunnel", 3))) == (2, 3)


@pytest.mark.parametrize(
    ("certificate", "trusted", "words"),
    [
        ({"not_after": dt.datetime(2020, 1, 1)}, True, "expired"),
        ({"name": "other.test"}, True, "another host name"),
        ({}, False, "tls.ca"),
    ],
)
def test_bad_upstream_certificate_is_explained_and_nothing_is_sent(start, api, pki, certificate, trusted, words):
    server = api(tls=pki.server(**certificate))
    error = get(start(hosts={"localhost": pki.trusted if trusted else {}}), server.url).error
    assert (error["code"], words in error["message"], server.calls, len(server.connections)) == (
        "tls_failed",
        True,
        [],
        1,
    )


def test_host_that_refuses_http_1_in_the_handshake_is_explained(start, pki, keep):
    def refuse():
        with listener.accept()[0] as sock:
            sock.recv(65536)
            sock.sendall(bytes([21, 3, 3, 0, 2, 2, 120]))  # the fatal alert no_application_protocol

    listener = keep(socket.create_server((HOST, 0)))
    threading.Thread(target=refuse, daemon=True).start()
    got = get(start(hosts={HOST: pki.trusted}), f"https://{HOST}:{listener.getsockname()[1]}/")
    assert "HTTP/2" in got.error["message"] and "`https: tunnel`" in got.error["message"]


def test_host_that_answers_with_http_2_frames_is_explained(start, api, pki):
    settings = b"\0\0\x06\x04\0\0\0\0\0" + b"\0\x03\0\0\0\x64"
    got = get(start(hosts={"localhost": pki.trusted}), api(settings, tls=pki.server()).url)
    assert "HTTP/2" in got.error["message"] and "`https: tunnel`" in got.error["message"]


def test_unverified_connection_is_never_reused_for_a_verified_call(start, api, pki):
    server = api(tls=pki.server())
    proxy = start(hosts={"localhost": {"routes": [{"match": "/lax", "tls": {"verify": False}}]}})
    assert [get(proxy, server.url + path).status for path in ("/lax", "/strict")] == [200, 502]


def test_client_certificate_is_asked_for_shown_and_reloaded(start, api, pki, tmp_path):
    context, file = pki.server(), tmp_path / "client.pem"
    pki.ca.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    server = api(lambda seen: answer(200, seen.socket.getpeercert()["subjectAltName"][0][1].encode()), tls=context)
    pki.ca.issue_cert("old.test").private_key_and_cert_chain_pem.write_to_path(file)
    proxy = start(hosts={"localhost": pki.trusted | {"routes": [{"match": "/mutual", "tls": {"cert": str(file)}}]}})
    assert "tls.cert" in get(proxy, server.url).error["message"]
    assert get(proxy, f"{server.url}/mutual").body == b"old.test"
    pki.ca.issue_cert("new.test").private_key_and_cert_chain_pem.write_to_path(file)
    wait_for(lambda: get(proxy, f"{server.url}/mutual").body == b"new.test")


@pytest.mark.needs("curl", "node")
@pytest.mark.parametrize(
    "command",
    [
        "curl -s --noproxy '' -x {host}:{port} https://localhost:1/",
        """node -e "require('tls').connect({{port: {port}, host: '{host}', servername: 'localhost'}}).on('error', () => {{}})" """,
    ],
    ids=["curl", "node"],
)
def test_client_that_rejects_the_ca_is_told_how_to_mend_it(start, command):
    proxy = start(hosts={"localhost": {}})
    subprocess.run(command.format(host=HOST, port=proxy.port), shell=True)
    (event,) = proxy.logged("client_rejected_ca")
    assert "https: tunnel" in event["advice"] and proxy.metric("errors_total", error="client_rejected_ca") == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_1_0_needs_legacy_tls(start, api):
    def old_client(proxy):
        context = trusting(proxy)
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1
        context.set_ciphers("AES128-SHA:@SECLEVEL=0")
        return Client(proxy.port).secure(context, "a.test")

    hosts = {"a.test": {"upstream": api().url}}
    with old_client(start(server={"legacy_tls": True}, hosts=hosts)) as client:
        assert client.call("GET", "https://a.test/", absolute=False).status == 200
    with pytest.raises(ssl.SSLError):
        old_client(strict := start(hosts=hosts))
    assert "legacy_tls" in strict.logged("client_tls_failed")[0]["advice"]


def test_reverse_listener_has_the_policy_of_its_upstream(start, api, pki):
    server, port = (
        api(503, lambda _: answer(201, headers={"Location": f"{server.url}/v2/orders/7"}), tls=pki.server()),
        unused_port(),
    )
    routes = [{"match": "POST /v2/search", "retry": {"methods": "POST"}}]
    start(
        server={"reverse": [{"listen": port, "upstream": f"{server.url}/v2"}]},
        hosts={"localhost": pki.trusted | {"routes": routes}},
    )
    with Client(port) as client:
        reply = client.call("POST", "http://sidecar:81/search?q", body=b"", absolute=False)
    assert (reply.headers["Location"], server.calls[1].target, server.calls[1].headers["host"]) == (
        "http://sidecar:81/orders/7",
        "/v2/search?q",
        server.host,
    )


@pytest.mark.needs("squid")
def test_calls_and_tunnels_go_through_a_corporate_squid(start, api, pki, keep, tmp_path):
    squid = Squid()
    helper = squid.folder / "check"
    helper.write_text(
        '#!/bin/sh\nwhile read user word; do [ "$word" = "p%40ss" -o "$word" = "p@ss" ] && echo OK || echo ERR; done\n'
    )
    helper.chmod(0o755)
    squid.access = f"""auth_param basic program {helper}
        acl known proxy_auth REQUIRED
        acl banned dstdomain -n banned.test
        http_access deny banned
        http_access allow known"""
    keep(squid)
    plain, secure, tunnelled = api(403), api(503, 200, tls=pki.server()), api(tls=pki.server())
    hosts = {secure.host: pki.trusted}
    good, bad = (
        start(defaults={"upstream_proxy": f"http://ann:{word}@{HOST}:{squid.port}"}, hosts=hosts)
        for word in ("p%40ss", "wrong")
    )
    assert [get(good, server.url).status for server in (plain, secure)] == [403, 200]
    with Client(good.port).tunnel(tunnelled.host).secure(ssl.create_default_context(cafile=pki.file)) as client:
        assert client.call("GET", f"{tunnelled.url}/", absolute=False).status == 200
    assert "proxy-authorization" not in plain.calls[0].headers | secure.calls[0].headers
    for proxy, url, words in ((bad, plain.url, "407"), (bad, secure.url, "407"), (good, "http://banned.test/", "403")):
        error = get(proxy, url).error
        assert error["code"] == "connect_failed" and words in error["message"]
    assert (len(plain.calls), len(secure.calls)) == (1, 2)
    wait_for(lambda: f"CONNECT {tunnelled.host} ann" in squid.access_log.read_text())


def test_late_client_hello_gets_the_policy(start, api, pki):
    server = api(503, 200, tls=pki.server())
    proxy = start(hosts={"localhost": pki.trusted})
    with Client(proxy.port).tunnel(server.host) as client:
        wait_for(lambda: server.connections)  # after a second of silence, in case the server speaks first
        assert client.secure(trusting(proxy)).call("GET", f"{server.url}/", absolute=False).status == 200


def test_request_that_comes_slowly_gets_the_policy(start, api):
    server, proxy = api(503, 200), start(hosts={HOST: {}})
    request = message("GET", f"{server.url}/", absolute=False)
    with Client(proxy.port).tunnel(server.host).send(request[:5]) as client:
        wait_for(lambda: server.connections)
        assert client.send(request[5:]).reply().status == 200


def test_server_that_speaks_first_makes_it_a_tunnel_with_a_warning(start, keep):
    mail, proxy = keep(socket.create_server((HOST, 0))), start(hosts={HOST: {}})
    with Client(proxy.port).tunnel(f"{HOST}:{mail.getsockname()[1]}") as client:
        keep(mail.accept()[0]).sendall(b"220 ready\r\n")
        assert client.stream.readline() == b"220 ready\r\n"
    assert proxy.logged("not_intercepted")[0]["host"] == HOST


@pytest.mark.parametrize("silence", [0, 1.3])
def test_no_tunnel_goes_around_an_upstream(start, api, silence):
    production, sandbox = api(), api()
    proxy = start(hosts={HOST: {"routes": [{"match": "/orders", "upstream": sandbox.url}]}})
    with Client(proxy.port).tunnel(production.host) as client, pytest.raises(ConnectionResetError):
        time.sleep(silence)
        client.send(b"SSH-2.0\r\n").stream.read()
    assert (proxy.logged("tunnel")[0]["error"], production.connections) == ("forbidden", [])
