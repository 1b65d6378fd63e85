"""What a program trusted or exempted before, it still does under `exec`."""

import stat
import sys
from pathlib import Path

import pytest

from tests.clients.catalogue import CLIENTS
from tests.support.programs import Outrigger

pytestmark = pytest.mark.usefixtures("bare_machine", "machines_roots")


@pytest.mark.parametrize(
    ("client", "variable"),
    [
        pytest.param(client, variable, marks=pytest.mark.needs(*CLIENTS[client].needs))
        for client, variable in [
            ("curl", "SSL_CERT_FILE"),
            ("Python: requests", "CURL_CA_BUNDLE"),
            ("Python: boto3", "REQUESTS_CA_BUNDLE"),
            ("Perl: LWP", "PERL_LWP_SSL_CA_FILE"),
            ("Perl: LWP", "HTTPS_CA_FILE"),
            ("Node: fetch", "NODE_EXTRA_CA_CERTS"),
            ("Deno", "DENO_CERT"),
        ]
    ],
)
def test_private_ca_serves_a_tunnelled_host(api, pki, tmp_path, client, variable):
    server = api(tls=pki.server())
    done = Outrigger(env={variable: pki.file}).run("exec", "--", *CLIENTS[client].prepared(tmp_path), server.url)
    assert done.stdout.strip() == "ok" and "only tunnelled" in done.stderr, done.stdout + done.stderr


def test_exempt_host_is_called_directly(api, pki):
    server = api(503, 200, tls=pki.server())
    proxy = Outrigger(env={"NO_PROXY": "localhost", "REQUESTS_CA_BUNDLE": pki.file}, hosts={"localhost": pki.trusted})
    code = "import requests, sys; print(requests.get(sys.argv[1]).status_code)"
    done = proxy.run("exec", "--", sys.executable, "-c", code, server.url)
    assert done.stdout == "503\n" and "calls: 0" in done.stderr


@pytest.mark.needs("wget")
@pytest.mark.parametrize("file", [".wgetrc", "named"])
def test_wget_keeps_its_settings_and_its_ca(api, pki, tmp_path, file):
    (tmp_path / file).write_text("CA-Certificate = ~/api-ca.pem\nheader = X-Key: secret")
    private, named = api(tls=pki.server()), api()
    variables = {"WGETRC": str(tmp_path / file)} if file == "named" else {}
    proxy = Outrigger(env=variables, hosts={"api.test": {"upstream": named.url}})
    done = proxy.run("exec", "--", "wget", "-nv", "-O-", private.url, "https://api.test/")
    assert done.stdout == "okok" and named.calls[0].headers["x-key"] == "secret", done.stderr
    copy = Path(proxy.run("exec", "--", "printenv", "WGETRC").stdout.strip())
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
