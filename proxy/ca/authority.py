"""The CA behind interception: keeps it, publishes what clients need, and issues certificates."""

import datetime as dt
import os
import re
import secrets
import ssl
import sys
import warnings
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization

from proxy.addresses import Address
from proxy.ca import certificates
from proxy.ca.public import TRUSTSTORE_PASSWORD, Public, draft_of, publish, write_once
from proxy.failure import StartError
from proxy.net.tls import server_context
from proxy.recent import Recent
from proxy.state_folder import make_state_folder

_FORMAT = b"# Outrigger CA, format 1. Keep this file private: its key can pose as any host.\n"
_MOST_HOSTS = 1000
_RENEW_AFTER = certificates.LEAF_LIFE / 2


def _now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


class Authority:
    def __init__(self, state: Path, own: tuple[Path, Path] | None = None, *, legacy_tls: bool = False) -> None:
        self._state = state
        self._legacy_tls = legacy_tls
        self._is_given = own is not None
        self._contexts: Recent[str, tuple[ssl.SSLContext, dt.datetime]] = Recent(_MOST_HOSTS)
        self.public = Public(state / "public")
        try:
            make_state_folder(state)
            self.public.folder.mkdir(exist_ok=True)
            self._chain, self._key = read_ca(*own) if own else self._generated_ca()
            self.pem = certificates.pem(self._chain[-1])
            self._publish()
        except OSError as error:
            raise StartError(
                f"cannot keep the CA for intercepted hosts: {error.filename or state}: {error.strerror}. "
                "Make server.state_dir a folder that this user can write, or set `https: tunnel` for the hosts"
            ) from None

    def cached(self, host: str) -> ssl.SSLContext | None:
        if host not in self._contexts or self._contexts[host][1] <= _now():
            return None
        self._contexts.move_to_end(host)
        return self._contexts[host][0]

    def remember(self, host: str, context: ssl.SSLContext) -> ssl.SSLContext:
        self._contexts.put(host, (context, _now() + _RENEW_AFTER))
        return context

    @cached_property
    def crl(self) -> bytes | None:
        """An empty revocation list. None under `server.ca`, since that CA may have revoked other certificates."""
        return None if self._is_given else certificates.empty_crl(self._chain[0], self._key)

    def issue(self, host: str, crl_at: Address | None = None) -> ssl.SSLContext:
        """`crl_at` is the admin port, if the certificate is to name the revocation list there."""
        # Windows keeps a list by its URL until it expires, so a new CA needs a new URL.
        ca_id = self._chain[0].fingerprint(hashes.SHA256()).hex()[:16]
        crl_url = f"http://{crl_at}/ca.crl?{ca_id}" if crl_at and not self._is_given else None
        context = server_context(legacy=self._legacy_tls)
        for key in self._leaf_keys:
            self._load(context, certificates.new_leaf(host, key, self._chain[0], self._key, _now(), crl_url), key)
        return context

    @cached_property
    def _leaf_keys(self) -> tuple[certificates.Key, ...]:
        """OpenSSL takes ECDSA where the client has it, at a quarter of the CPU. The oldest clients know only RSA."""
        return certificates.new_key(), certificates.new_curve_key()

    def _load(self, context: ssl.SSLContext, leaf: x509.Certificate, key: certificates.Key) -> None:
        # `ssl` loads only from files. The key is encrypted, so the file is worth nothing to whoever finds it.
        password = secrets.token_hex().encode()
        locked = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        content = certificates.pem(leaf, *self._chain) + locked
        if hasattr(os, "memfd_create"):  # needs no room on a disk
            with os.fdopen(os.memfd_create("leaf"), "wb", buffering=0) as file:
                file.write(content)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)
        else:
            with draft_of(self._state, content) as path:
                context.load_cert_chain(path, password=password)

    def _generated_ca(self) -> tuple[list[x509.Certificate], certificates.Key]:
        path = self._state / "ca.key"
        if not path.exists():
            key = certificates.new_key()
            content = _FORMAT + certificates.key_pem(key) + certificates.pem(certificates.new_ca(key, _now()))
            write_once(path, content)
        if re.match(rb"# Outrigger CA, format (?!1\b)", path.read_bytes()):
            raise StartError(f"{path} was written by a newer Outrigger; upgrade, or use another server.state_dir")
        return read_ca(path, path)

    def _publish(self) -> None:
        roots = list(dict.fromkeys([self._chain[-1], *_system_roots()]))
        bundle = certificates.pem(*roots)
        if all(path.exists() for path in self.public.files) and self.public.bundle.read_bytes() == bundle:
            return
        with suppress(PermissionError):  # a mounted volume is not ours to change
            self.public.folder.chmod(0o755)
        for path, content in (
            (self.public.ca, self.pem),
            (self.public.truststore, certificates.java_truststore(roots, TRUSTSTORE_PASSWORD)),
            (self.public.bundle, bundle),  # last, since the check above takes it as proof of the others
        ):
            publish(path, content)


def read_ca(cert_file: Path, key_file: Path) -> tuple[list[x509.Certificate], certificates.Key]:
    try:
        chain = x509.load_pem_x509_certificates(cert_file.read_bytes())
    except ValueError:
        raise StartError(f"{cert_file} holds no PEM certificate; restore the CA's file") from None
    try:
        # The check takes tens of milliseconds, and guards only against keys from strangers.
        key = serialization.load_pem_private_key(key_file.read_bytes(), None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise StartError(f"{key_file} holds no usable key; give the CA's PEM key, without a passphrase") from None
    if not isinstance(key, certificates.Key) or key.public_key() != chain[0].public_key():
        raise StartError(f"{key_file} is not the key of {cert_file}; give that certificate's own RSA or EC key")
    if not any(isinstance(part.value, x509.BasicConstraints) and part.value.ca for part in chain[0].extensions):
        raise StartError(f"{cert_file} is not a CA; give a certificate with basicConstraints CA:TRUE")
    if chain[0].not_valid_after_utc <= _now():
        raise StartError(f"the CA in {cert_file} has expired; replace or delete it, and have clients trust the new one")
    return chain, key


def _system_roots() -> list[x509.Certificate]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    if not context.get_ca_certs() and (folder := ssl.get_default_verify_paths().capath):
        for path in Path(folder).glob("*.[0-9]"):  # OpenSSL reads a folder of roots only on demand
            with suppress(OSError):
                context.load_verify_locations(path)
    roots = []
    with warnings.catch_warnings(action="ignore"):  # some old roots have a serial number of 0
        for der in sorted(context.get_ca_certs(binary_form=True)):
            with suppress(ValueError):
                roots.append(x509.load_der_x509_certificate(der))
    return roots


def main(state: str, cert: str = "", key: str = "") -> None:
    """Run by `Certificates.ensure_ca`, in a process of its own."""
    Authority(Path(state), (Path(cert), Path(key)) if cert else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
