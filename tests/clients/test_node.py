"""The script that `exec` has Node load. These cases hold for a Node that obeys NODE_USE_ENV_PROXY by itself too."""

import json
import shlex
import subprocess

import pytest

from tests.clients.catalogue import PROGRAMS
from tests.support.peers import answer, hang
from tests.support.programs import Outrigger, unused_port

pytestmark = [pytest.mark.needs("node"), pytest.mark.usefixtures("bare_machine")]

DENY = {"unlisted": "deny"}
OK = ["ok", "ok"]


def both_ways(proxy, *urls):
    """For each URL, the body or the error that `https` gets, and then the one that `fetch` gets."""
    done = proxy.run("exec", "--", "node", PROGRAMS / "both_ways.js", *urls)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_both_fail(outcomes, words):
    assert [one.startswith("failed: ") and words in one for one in outcomes] == [True, True], outcomes


@pytest.mark.parametrize("entry", ["localhost", "a.test, localhost:{port}", "*"])
def test_no_proxy_holds(api, pki, entry):
    server = api(tls=pki.server())
    proxy = Outrigger(env={"NO_PROXY": entry.format(port=server.port), "NODE_EXTRA_CA_CERTS": pki.file}, server=DENY)
    assert both_ways(proxy, server.url) == OK


def test_login_is_sent(api):
    proxy = Outrigger(clients={"shop": {"password": "x"}}, hosts={"api.test": {"upstream": api().url}})
    assert both_ways(proxy, "https://api.test/") == OK


def test_no_proxy_exempts_no_other_host_or_port(api):
    proxy = Outrigger(env={"NO_PROXY": "pi.test,api.test:8443,10.0.0.0/8"}, hosts={"api.test": {"upstream": api().url}})
    assert both_ways(proxy, "https://api.test/") == OK


@pytest.mark.parametrize(
    ("name", "trusted", "error"),
    [("other.test", True, "ERR_TLS_CERT_ALTNAME_INVALID"), ("localhost", False, "UNABLE_TO_VERIFY_LEAF_SIGNATURE")],
)
def test_certificate_is_still_verified(api, pki, name, trusted, error):
    server = api(tls=pki.server(name))
    assert_both_fail(both_ways(Outrigger(env={"NODE_EXTRA_CA_CERTS": pki.file} if trusted else {}), server.url), error)
    assert not server.calls


def test_address_is_verified_as_an_address(api, pki):
    urls = [f"https://127.0.0.1:{api(tls=pki.server(name)).port}/" for name in ("127.0.0.1", "localhost")]
    outcomes = both_ways(Outrigger(env={"NODE_EXTRA_CA_CERTS": pki.file}), *urls)
    assert outcomes[:2] == OK
    assert_both_fail(outcomes[2:], "ERR_TLS_CERT_ALTNAME_INVALID")


def test_refused_tunnel_is_an_error():
    assert_both_fail(both_ways(Outrigger(), f"https://localhost:{unused_port()}/"), "502")


@pytest.mark.parametrize(
    "send",
    [
        "(body) => fetch(url, {method: 'POST', body}).then((reply) => reply.text())",
        "(body) => new Promise((done) => https.request(url, {method: 'POST'}, (r) => r.resume().on('end', done)).end(body))",
    ],
    ids=["fetch", "https"],
)
def test_many_large_calls_arrive_whole_and_the_program_ends(api, send):
    server = api(lambda call: answer(200, call.body))
    code = f"const url = 'https://api.test/', send = {send}; (async () => {{ for (const n of '123') await Promise.all([...'abc'].map((c) => send((c + n).repeat(99999)))); }})()"
    done = Outrigger(hosts={"api.test": {"upstream": server.url}}).run("exec", "--", "node", "-e", code)
    assert done.returncode == 0, done.stderr
    assert sorted(call.body for call in server.calls) == [f"{c}{n}".encode() * 99999 for c in "abc" for n in "123"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_timeout_still_fires(api, scheme):
    code = f"{scheme}.get('{scheme}://api.test/', {{timeout: 200}}).on('timeout', () => process.exit(7))"
    proxy = Outrigger(server={"drain": "0s"}, hosts={"api.test": {"upstream": api(hang).url}})
    assert proxy.run("exec", "--", "node", "-e", code).returncode == 7


def test_unix_socket_is_left_alone():
    code = """const server = http.createServer((_, reply) => reply.end('ok')).listen('own.sock', () =>
        http.get({socketPath: 'own.sock'}, (reply) => reply.on('data', (data) => process.stdout.write(data, process.exit))))"""
    assert Outrigger(server=DENY).run("exec", "--", "node", "-e", code).stdout == "ok"


def test_own_options_stay_and_any_folder_name_works(api, start, tmp_path):
    proxy = start(
        env={"NODE_OPTIONS": "--title=own"},
        server={"state_dir": str(tmp_path / 'a "b" c')},
        hosts={"api.test": {"upstream": api().url}},
    )
    code = "fetch('https://api.test/').then((reply) => console.log(process.title, reply.status))"
    script = f"{proxy.run('env').stdout}node -e {shlex.quote(code)}"
    assert subprocess.check_output(script, shell=True, env=proxy.env) == b"own 200\n"
