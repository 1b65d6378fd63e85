"""Java's trust stores. Certificates are DER bytes."""

import hashlib
import io
import struct
import warnings

_JKS = b"\xfe\xed\xfe\xed"
_JCEKS = b"\xce\xce\xce\xce"
_KEY_ENTRY = 1
_TRUSTED_ENTRY = 2


def as_jks(certificates: list[bytes], password: str) -> bytes:
    """Every Java reads this format, and needs to be told neither its type nor its password."""

    def text(value: bytes) -> bytes:
        return struct.pack(">H", len(value)) + value

    content = _JKS + struct.pack(">II", 2, len(certificates))
    for n, der in enumerate(certificates):
        content += struct.pack(">I", _TRUSTED_ENTRY) + text(b"root-%d" % n) + bytes(8)
        content += text(b"X.509") + struct.pack(">I", len(der)) + der
    salt = password.encode("utf-16-be", "replace") + b"Mighty Aphrodite"  # as the format has it
    return content + hashlib.sha1(salt + content, usedforsecurity=False).digest()


def trusted_in(store: bytes, password: str) -> list[bytes]:
    """Raises ValueError unless the store is JKS, or PKCS #12 with this password or none."""
    return _read_jks(io.BytesIO(store[4:])) if store.startswith((_JKS, _JCEKS)) else _read_pkcs12(store, password)


def _read_jks(stream: io.BytesIO) -> list[bytes]:
    def take(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise ValueError("it is cut short")
        return data

    def number(size: int) -> int:
        return int.from_bytes(take(size))

    def certificate() -> bytes:
        if version > 1:
            take(number(2))  # its type
        return take(number(4))

    version = number(4)
    trusted = []
    for _ in range(number(4)):
        kind = number(4)
        take(number(2) + 8)  # its alias and date
        if kind == _TRUSTED_ENTRY:
            trusted.append(certificate())
        elif kind == _KEY_ENTRY:
            take(number(4))
            trusted += [certificate() for _ in range(number(4))][:1]  # Java trusts the key's own, and not its chain
        else:
            raise ValueError("it holds a secret key")
    return trusted


def _read_pkcs12(store: bytes, password: str) -> list[bytes]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    for attempt in (password.encode(errors="replace"), None):
        try:
            with warnings.catch_warnings(action="ignore"):  # some old roots have a serial number of 0
                found = pkcs12.load_pkcs12(store, attempt)
        except (ValueError, UnsupportedAlgorithm):
            continue
        # Only an entry of its own has an alias; the rest are some key's chain.
        entries = [entry for entry in (found.cert, *found.additional_certs) if entry and entry.friendly_name]
        return [entry.certificate.public_bytes(Encoding.DER) for entry in entries]
    raise ValueError("its format or its password is unknown")
