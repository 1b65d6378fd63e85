import ssl
import urllib.request

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from proxy.addresses import Address
from proxy.ca.authority import Authority
from proxy.ca.loader import crl_address
from tests.support.peers import Client
from tests.support.programs import HOST


def urls_in(ca, api, crl_at):
    context = ssl.create_default_context(cadata=ca.pem.decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with Client(api(tls=ca.issue("localhost", crl_at)).port).secure(context) as client:
        return client.socket.getpeercert().get("crlDistributionPoints", ())


def test_list_at_the_named_url_satisfies_a_client_that_demands_one(start, api, tmp_path):
    proxy = start(hosts={"localhost": {}})
    ca = Authority(proxy.state)
    [url] = urls_in(ca, api, Address(HOST, proxy.admin_port))
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        assert reply.headers["Content-Type"] == "application/pkix-crl"
        (file := tmp_path / "crl.pem").write_bytes(x509.load_der_x509_crl(reply.read()).public_bytes(Encoding.PEM))
    context = ssl.create_default_context(cadata=ca.pem.decode())
    context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF | ssl.VERIFY_X509_STRICT
    with Client(proxy.port) as client, pytest.raises(ssl.SSLCertVerificationError, match="CRL"):
        client.tunnel("localhost:1").secure(context)
    context.load_verify_locations(file)
    with Client(proxy.port).tunnel("localhost:1").secure(context) as client:
        assert "crlDistributionPoints" not in client.socket.getpeercert()  # only a proxy on Windows names it


def test_new_ca_has_a_new_url(tmp_path, api):
    assert len({urls_in(Authority(tmp_path / name), api, Address(HOST, 9128)) for name in "ab"}) == 2


def test_no_list_is_signed_for_a_ca_of_your_own(start, api, pki, tmp_path):
    pki.ca.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    assert start(server={"ca": {"cert": pki.file, "key": str(key)}}).admin("/ca.crl")[0] == 404
    assert not urls_in(Authority(tmp_path, (tmp_path / "api-ca.pem", key)), api, Address(HOST, 9128))


@pytest.mark.parametrize(
    ("listen", "admin", "named"),
    [
        (HOST, HOST, f"{HOST}:9"),
        ("localhost", "0.0.0.0", f"{HOST}:9"),
        ("::1", "::", "[::1]:9"),
        ("0.0.0.0", HOST, None),
    ],
)
def test_it_is_named_only_where_every_client_can_reach_it(listen, admin, named):
    found = crl_address(Address(listen, 8), Address(admin, 9), "win32")
    assert (found and str(found)) == named
