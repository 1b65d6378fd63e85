"""Asks the library that Schannel asks, without adding the CA to this machine's roots."""

import ctypes
import ssl
import sys
from ctypes import POINTER, byref, c_void_p, sizeof
from ctypes.wintypes import DWORD

import yaml

from proxy.ca.authority import Authority
from tests.support.peers import Client
from tests.windows.support import outrigger

X509_ASN_ENCODING = CERT_CONTEXT_REVOCATION_TYPE = 1
CRYPT_E_NO_REVOCATION_CHECK, CRYPT_E_REVOCATION_OFFLINE = 0x80092012, 0x80092013

crypt32 = ctypes.WinDLL("crypt32")
crypt32.CertCreateCertificateContext.restype = c_void_p


class Parameters(ctypes.Structure):
    _fields_ = (
        ("size", DWORD),
        ("issuer", c_void_p),
        ("stores", DWORD),
        ("store", c_void_p),
        ("crls", c_void_p),
        ("time", POINTER(DWORD)),
    )


class Status(ctypes.Structure):
    _fields_ = tuple((name, DWORD) for name in ("size", "index", "error", "reason", "has_freshness", "freshness"))


def revocation_error(leaf, ca_pem):
    ca = ssl.PEM_cert_to_DER_cert(ca_pem)
    subject, issuer = (crypt32.CertCreateCertificateContext(X509_ASN_ENCODING, der, len(der)) for der in (leaf, ca))
    parameters, status = Parameters(sizeof(Parameters), issuer), Status(sizeof(Status))
    passed = crypt32.CertVerifyRevocation(
        X509_ASN_ENCODING,
        CERT_CONTEXT_REVOCATION_TYPE,
        1,
        byref(c_void_p(subject)),
        0,
        byref(parameters),
        byref(status),
    )
    return None if passed else status.error


def error_behind(port, ca_pem):
    with Client(port).tunnel("localhost:1").secure(ssl.create_default_context(cadata=ca_pem)) as client:
        return revocation_error(client.socket.getpeercert(True), ca_pem)


def test_certificate_passes_the_revocation_check(start):
    proxy = start(hosts={"localhost": {}})
    assert error_behind(proxy.port, proxy.admin("/ca.pem")[1]) is None


def test_certificate_that_names_no_list_fails_it(tmp_path, api):
    ca = Authority(tmp_path)
    context = ssl.create_default_context(cadata=ca.pem.decode())
    with Client(api(tls=ca.issue("localhost")).port).secure(context) as client:
        error = revocation_error(client.socket.getpeercert(True), ca.pem.decode())
    assert error in (CRYPT_E_NO_REVOCATION_CHECK, CRYPT_E_REVOCATION_OFFLINE)


def test_it_passes_under_exec(tmp_path):
    (file := tmp_path / "outrigger.yaml").write_text(
        yaml.safe_dump({"server": {"state_dir": "state"}, "hosts": {"localhost": {}}})
    )
    script = f"""
import os, pathlib
from {__name__} import error_behind
print(error_behind(int(os.environ["HTTPS_PROXY"].rpartition(":")[2]), pathlib.Path(os.environ["OUTRIGGER_CA_FILE"]).read_text()))
"""
    done = outrigger("exec", "-c", file, "--", sys.executable, "-c", script)
    assert done.stdout.strip() == b"None", done.stderr
