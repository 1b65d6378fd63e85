"""Makes the CA's certificate and those it signs, fit for strict verification."""

import datetime as dt
import secrets
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey

CA_LIFE = dt.timedelta(days=3650)
LEAF_LIFE = dt.timedelta(days=30)
_CLOCK_SKEW = dt.timedelta(days=2)
_USAGES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement key_cert_sign crl_sign "
    "encipher_only decipher_only"
)


def new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65_537, 2048)  # RSA, because the oldest clients know no curves


def new_curve_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def java_truststore(certificates: list[x509.Certificate], password: str) -> bytes:
    # Java 8 before update 301 reads only these older algorithms. The store holds nothing secret.
    protection = (
        serialization.PrivateFormat.PKCS12.encryption_builder()
        .key_cert_algorithm(pkcs12.PBES.PBESv1SHA1And3KeyTripleDESCBC)
        .hmac_hash(hashes.SHA1())
        .kdf_rounds(2048)  # every Java program pays for them at its start
        .build(password.encode())
    )
    entries = [pkcs12.PKCS12Certificate(entry, b"root-%d" % n) for n, entry in enumerate(certificates)]
    return pkcs12.serialize_java_truststore(entries, protection)


def new_ca(key: Key, now: dt.datetime) -> x509.Certificate:
    name = _name(f"Outrigger CA {secrets.token_hex(4)}")
    return (
        _builder(name, name, key, now, now + CA_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage("digital_signature", "key_cert_sign", "crl_sign"), critical=True)
        .sign(key, hashes.SHA256())
    )


def new_leaf(
    host: str, key: Key, ca: x509.Certificate, ca_key: Key, now: dt.datetime, crl_url: str | None = None
) -> x509.Certificate:
    alternative: x509.GeneralName
    try:
        alternative = x509.IPAddress(ip_address(host))
    except ValueError:
        alternative = x509.DNSName(host)
    subject = _name(host if len(host) <= 64 else "Outrigger")  # a common name holds no more
    usages = ["digital_signature", "key_encipherment"] if isinstance(key, rsa.RSAPrivateKey) else ["digital_signature"]
    builder = (
        _builder(subject, ca.subject, key, now, min(now + LEAF_LIFE, ca.not_valid_after_utc))
        .add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(*usages), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(_issuer_key(ca, ca_key), critical=False)
    )
    if crl_url:
        point = x509.DistributionPoint([x509.UniformResourceIdentifier(crl_url)], None, None, None)
        builder = builder.add_extension(x509.CRLDistributionPoints([point]), critical=False)
    return builder.sign(ca_key, hashes.SHA256())


def empty_crl(ca: x509.Certificate, ca_key: Key) -> bytes:
    """In DER. Nothing is ever revoked, so it lasts as long as the CA."""
    return (
        x509.CertificateRevocationListBuilder()
        .issuer_name(ca.subject)
        .last_update(ca.not_valid_before_utc)
        .next_update(ca.not_valid_after_utc)
        .add_extension(_issuer_key(ca, ca_key), critical=False)
        .add_extension(x509.CRLNumber(1), critical=False)
        .sign(ca_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.DER)
    )


def _issuer_key(ca: x509.Certificate, ca_key: Key) -> x509.AuthorityKeyIdentifier:
    try:
        identifier = ca.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier)
    except x509.ExtensionNotFound:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _usage(*allowed: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{usage: usage in allowed for usage in _USAGES.split()})


def _builder(
    subject: x509.Name, issuer: x509.Name, key: Key, now: dt.datetime, until: dt.datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
