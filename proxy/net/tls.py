"""TLS contexts, and what their failures mean."""

import re
import ssl
import warnings
from functools import lru_cache

from proxy.failure import Failure
from proxy.net.origin import Trust

_X509_EXPIRY = (9, 10)  # not yet valid, has expired
_X509_WRONG_NAME = (62, 64)  # host name, address
_X509_TOO_WEAK = (66, 67, 68)  # its key, its CA's key, its digest
_OP_LEGACY_SERVER_CONNECT = 4  # for servers from before RFC 5746; `ssl` has the name from Python 3.12
_OF_OLD_TLS = re.compile(
    "HANDSHAKE_FAILURE|UNSUPPORTED_PROTOCOL|PROTOCOL_VERSION|INSUFFICIENT_SECURITY|KEY_TOO_SMALL|LEGACY|SIGNATURE_TYPE"
)
_MAY_BE_OLD = (
    "TLS with the API failed. If it has only old ciphers or TLS 1.0, set `tls.legacy: true` for this host. "
    "If it wants a client certificate, set tls.cert."
)
ONLY_HTTP2 = (
    "The API speaks only HTTP/2, and the proxy speaks HTTP/1. Set `https: tunnel` for this host, and call it by HTTPS "
    "with a client that speaks HTTP/2. Such calls get no limits or retries."
)


@lru_cache(maxsize=256)
def upstream_context(trust: Trust) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it verifies strictly, and refuses CAs that other clients take.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.post_handshake_auth = True
    if trust.legacy:
        _allow_old_tls(context)
        context.options |= _OP_LEGACY_SERVER_CONNECT
    if trust.verify:
        context.load_default_certs()
        if trust.ca:
            context.load_verify_locations(trust.ca)
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if trust.cert:
        context.load_cert_chain(trust.cert, trust.key, password="")
    return context


def server_context(*, legacy: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1", "http/1.0"])
    if legacy:
        _allow_old_tls(context)
    return context


def _allow_old_tls(context: ssl.SSLContext) -> None:
    """OpenSSL 3 has TLS 1.0 only at level 0. DEFAULT leaves out the suites without a certificate or a cipher."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        context.minimum_version = ssl.TLSVersion.TLSv1
    context.set_ciphers("DEFAULT:@SECLEVEL=0")


def refusal_of_our_certificate(error: Exception | None) -> Failure | None:
    """In TLS 1.3 the upstream's alert arrives after the handshake, in place of a reply. It has read nothing."""
    reason = getattr(error, "reason", None) or ""
    if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        message = "The API wants a client certificate that it trusts. Set tls.cert and tls.key for this host."
        return Failure("tls_failed", message, detail=reason)
    return None


def handshake_failure(error: Exception | None, *, legacy: bool) -> Failure:
    if "no application protocol" in str(error):  # RFC 7301's alert, for which older Pythons give no `reason`
        return Failure("tls_failed", ONLY_HTTP2, detail="it takes no HTTP/1.1 by ALPN")
    if not isinstance(error, ssl.SSLCertVerificationError):
        detail = getattr(error, "reason", None) or "closed during the handshake"
        message = _MAY_BE_OLD if not legacy and _OF_OLD_TLS.search(detail) else None
        return refusal_of_our_certificate(error) or Failure("tls_failed", message, detail=detail, transient=True)
    if error.verify_code in _X509_TOO_WEAK:
        message = "has a weak key or signature. Have its owner renew it, or set `tls.legacy: true` for this host."
    elif error.verify_code in _X509_EXPIRY:
        message = "has expired or is not yet valid. Have its owner renew it, and check the proxy's clock."
    elif error.verify_code in _X509_WRONG_NAME:
        message = "is for another host name. Call the API by a name that its certificate lists."
    else:
        message = "is not from a trusted CA. If the CA is private, name its PEM file in tls.ca for this host."
    failure = Failure("tls_failed", f"The API's certificate {message}", detail=error.verify_message)
    failure.proxy_status = "tls_certificate_error"
    return failure
