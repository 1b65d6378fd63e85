"""Python programs that name a bundle of their own."""

import os
import subprocess
import sys

import pytest

from tests.clients.catalogue import without_collections
from tests.support.peers import answer
from tests.support.programs import Outrigger

pytestmark = pytest.mark.usefixtures("bare_machine")

DENY = {"unlisted": "deny"}
STRIPE = "import asyncio, stripe; customers = stripe.StripeClient('sk_test_1').v1.customers; "
FETCH = (
    "import ssl, sys, urllib.request as u; context = ssl.create_default_context(cafile=sys.argv[2]); "
    "print(u.urlopen(sys.argv[1], context=context).read().decode())"
)


def run(proxy, code, *words):
    return proxy.run("exec", "--", sys.executable, "-c", without_collections(code), *words)


@pytest.mark.parametrize("call", ["customers.retrieve('cus_1')", "asyncio.run(customers.retrieve_async('cus_1'))"])
def test_stripe_is_intercepted(api, call):
    server = api(503, answer(200, body=b'{"id": "cus_1", "object": "customer"}'))
    proxy = Outrigger(server=DENY, hosts={"api.stripe.com": {"upstream": server.url}})
    done = run(proxy, f"{STRIPE}print({call}.id)")
    assert done.stdout == "cus_1\n" and "calls: 1, failed: 0, retries: 1" in done.stderr, done.stderr


def test_httplib2_is_intercepted_by_its_variable_alone(api):
    proxy = Outrigger(server=DENY, hosts={"www.googleapis.com": {"upstream": api(503, 200).url}})
    # Without PySocks, httplib2 would go directly. -E leaves `sitecustomize` out.
    code = "import socks, httplib2; print(httplib2.Http().request('https://www.googleapis.com/')[1].decode())"
    done = proxy.run("exec", "--", sys.executable, "-E", "-c", code)
    assert done.stdout == "ok\n" and "retries: 1" in done.stderr, done.stderr


def test_env_gives_the_same_trust(start, api, pki):
    proxy = start(server=DENY, hosts={"api.test": {"upstream": api().url}})
    script = proxy.run("env").stdout + 'exec "$@"'
    line = ["sh", "-c", script, "sh", sys.executable, "-c", FETCH, "https://api.test/", pki.file]
    assert subprocess.check_output(line, env=proxy.env) == b"ok\n"


def test_tunnel_keeps_the_programs_pin(api, pki):
    pinned, other = api(tls=pki.server()), api(tls=pki.server("other.test"))
    proxy = Outrigger(server=DENY, hosts={"localhost": {"https": "tunnel"}})
    assert run(proxy, FETCH, pinned.url, pki.file).stdout == "ok\n"
    assert "CERTIFICATE_VERIFY_FAILED" in run(proxy, FETCH, other.url, pki.file).stderr
    assert "CERTIFICATE_VERIFY_FAILED" in run(proxy, FETCH, pinned.url, proxy.state / "public/ca.pem").stderr


def test_only_a_client_context_gains_the_ca():
    code = """import ssl
for server_side in (True, False):
    context = ssl.SSLContext()
    context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side)
    print(len(context.get_ca_certs()))"""
    assert run(Outrigger(), code).stdout.split() == ["0", "1"]


def test_ssl_is_not_imported_unasked():
    assert run(Outrigger(), "import sys; print({'ssl', '_ssl'} & set(sys.modules))").stdout == "set()\n"


def test_programs_own_sitecustomize_runs_and_its_path_is_unchanged(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'own'")
    proxy = Outrigger(env={"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])})
    code = "import sitecustomize, sys; print(sitecustomize.MARK, sys.path)"
    assert run(proxy, code).stdout == subprocess.check_output([sys.executable, "-c", code], env=proxy.env, text=True)


def test_fault_in_the_programs_own_sitecustomize_is_shown(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    script = f'PYTHONPATH="$PYTHONPATH:{tmp_path}" "$0" -c pass'
    assert "no_such_module" in Outrigger().run("exec", "--", "sh", "-c", script, sys.executable).stderr


def test_exec_within_exec_trusts_the_inner_ca(api, pki):
    inner = Outrigger(server=DENY, hosts={"api.test": {"upstream": api().url}})
    line = [sys.executable, "-m", "proxy", "exec", "-c", inner.file, "--", sys.executable, "-c", FETCH]
    done = Outrigger().run("exec", "--", *line, "https://api.test/", pki.file)
    assert done.stdout == "ok\n" and "sitecustomize" not in done.stderr, done.stderr
