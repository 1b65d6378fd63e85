"""Unmodified programs get past a 503."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import Outrigger, unused_port

PROGRAMS = Path(__file__).parent / "programs"


def python(code):
    return [sys.executable, "-c", f"import sys; url = sys.argv[1]; {code}"]


def outside(*command):
    return pytest.param(command, marks=pytest.mark.needs(command[0]), id=command[0])


CLIENTS = [
    outside("curl", "-sS"),
    pytest.param(python("import urllib.request as u; print(u.urlopen(url).read().decode())"), id="urllib"),
    pytest.param(python("import requests; print(requests.get(url).text)"), id="requests"),
    pytest.param(python("import httpx; print(httpx.get(url).text)"), id="httpx"),
    outside("java", PROGRAMS / "Fetch.java"),
    outside("php", "-r", "$c = curl_init($argv[1]); curl_exec($c); echo curl_error($c);"),
    outside("ruby", "-ropen-uri", "-e", "print URI.open(ARGV[0]).read"),
    outside("ruby", "-rnet/http", "-e", "print Net::HTTP.get(URI(ARGV[0]))"),
]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", CLIENTS)
def test_program_gets_past_a_503_from_an_https_api(api, pki, client, scheme):
    server = api(503, 200, tls=pki.server())
    proxy = Outrigger(hosts={"api.test": pki.trusted | {"upstream": server.url}})
    done = proxy.run("exec", "--", *client, f"{scheme}://api.test/")
    assert (done.returncode, done.stdout.strip(), len(server.calls)) == (0, "ok", 2), done.stderr
    assert "calls: 1, failed: 0, retries: 1" in done.stderr


@pytest.mark.needs("fpc")
def test_pascal_program_with_only_a_base_url(api, pki, tmp_path):
    subprocess.run(["fpc", f"-FE{tmp_path}", PROGRAMS / "fetch.pas"], check=True, stdout=subprocess.DEVNULL)
    server, port = api(503, 200, tls=pki.server()), unused_port()
    proxy = Outrigger(server={"reverse": [{"listen": port, "upstream": server.url}]}, hosts={"localhost": pki.trusted})
    assert proxy.run("exec", "--", tmp_path / "fetch", f"http://127.0.0.1:{port}/").stdout == "ok"
    assert len(server.calls) == 2


def test_programs_own_exceptions_and_private_ca_survive(api, pki):
    server = api(503, 200, tls=pki.server())
    proxy = Outrigger(env={"NO_PROXY": "localhost", "REQUESTS_CA_BUNDLE": pki.file}, hosts={"localhost": pki.trusted})
    done = proxy.run("exec", "--", *python("import requests; print(requests.get(url).status_code)"), server.url)
    assert done.stdout == "503\n" and "no call reached the proxy" in done.stderr
