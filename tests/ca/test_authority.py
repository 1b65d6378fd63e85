import datetime as dt
import socket
import ssl
import subprocess

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from proxy.ca import authority
from proxy.ca.authority import Authority
from proxy.failure import StartError
from tests.clients.catalogue import FOR_JAVA_TOOLS
from tests.support.peers import Client, at_once
from tests.support.programs import HOST, environment, outrigger


def test_processes_that_start_at_once_end_with_one_private_ca(tmp_path, machines_roots):
    env = environment(OUTRIGGER_STATE_DIR=str(tmp_path))
    assert set(at_once(4, lambda _: outrigger("ca", env=env).stdout)) == {(tmp_path / "public/ca.pem").read_text()}
    assert (tmp_path / "ca.key").stat().st_mode & 0o777 == 0o600
    public = {path.name: path.read_bytes() for path in (tmp_path / "public").iterdir()}
    assert set(public) == {"ca.pem", "bundle.pem", "truststore.p12"} and not any(
        b"PRIVATE" in one for one in public.values()
    )
    assert public["bundle.pem"].startswith(public["ca.pem"]) and public["bundle.pem"].count(b"BEGIN") > 10


@pytest.mark.parametrize("own", [False, True], ids=["made", "own"])
def test_certificates_pass_strict_verification(tmp_path, api, own):
    theirs = trustme.CA()
    theirs.cert_pem.write_to_path(cert := tmp_path / "cert.pem")
    theirs.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    ca = Authority(tmp_path, (cert, key) if own else None)
    context = ssl.create_default_context(cadata=ca.pem.decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    for host in ("a.test", "127.0.0.1", "::1", "under_score.test", f"{'a' * 63}.{'b' * 63}.test"):
        with Client(api(tls=ca.issue(host)).port).secure(context, host) as client:
            assert client.call("GET", "https://a/").status == 200, host


@pytest.mark.parametrize(("offered", "kind"), [("ECDHE", ec.EllipticCurvePublicKey), ("aRSA", rsa.RSAPublicKey)])
def test_only_a_client_that_needs_rsa_gets_it(tmp_path, api, offered, kind):
    ca = Authority(tmp_path)
    context = ssl.create_default_context(cadata=ca.pem.decode())
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(offered)
    plain = socket.create_connection((HOST, api(tls=ca.issue("a.test")).port))
    with context.wrap_socket(plain, server_hostname="a.test") as secure:
        assert isinstance(x509.load_der_x509_certificate(secure.getpeercert(binary_form=True)).public_key(), kind)


def test_cache_is_bounded_and_renews_before_expiry(tmp_path, monkeypatch):
    ca, context, now = Authority(tmp_path), object(), dt.datetime.now(dt.UTC)
    for n in range(1001):
        ca.remember(str(n), context)
    assert (ca.cached("0"), ca.cached("1")) == (None, context)
    monkeypatch.setattr(authority, "_now", lambda: now + dt.timedelta(days=16))
    assert ca.cached("1") is None


def test_unusable_ca_is_explained_and_left_alone(tmp_path):
    ca = trustme.CA()
    leaf = ca.issue_cert("a.test")
    files = {"ca": ca.cert_pem, "leaf": leaf.cert_chain_pems[0], "leaf-key": leaf.private_key_pem}
    for name, blob in files.items():
        blob.write_to_path(tmp_path / name)
    for cert, key, words in (
        ("ca", "ca", "no usable key"),
        ("ca", "leaf-key", "is not the key"),
        ("leaf", "leaf-key", "not a CA"),
    ):
        with pytest.raises(StartError, match=words):
            Authority(tmp_path, (tmp_path / cert, tmp_path / key))
    (tmp_path / "ca.key").write_text(newer := "# Outrigger CA, format 2.")
    with pytest.raises(StartError, match="newer"):
        Authority(tmp_path)
    assert (tmp_path / "ca.key").read_text() == newer


@pytest.mark.needs("keytool")
def test_java_finds_trusted_entries_in_the_truststore(tmp_path, machines_roots):
    store = Authority(tmp_path).public.truststore
    command = ["keytool", *FOR_JAVA_TOOLS, "-list", "-storepass", "changeit", "-keystore", store]
    assert subprocess.check_output(command, text=True).count("trustedCertEntry") > 10
