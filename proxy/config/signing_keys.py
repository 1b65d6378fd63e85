"""Reads the private key that signs a login's JWT."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jwt.algorithms import AllowedPrivateKeys

_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512", "secp256k1": "ES256K"}
_NO_KEY = "give a whole PEM private key (RSA, EC or Ed25519) without a passphrase, or a Google service account's JSON"


class SigningKey(NamedTuple):
    private: "AllowedPrivateKeys"
    algorithm: str
    header: dict[str, str]
    claims: dict[str, str]  # those that the key's file gives


@lru_cache(maxsize=32)  # each route inherits its host's key, and checking an RSA key is slow
def signing_key(text: str) -> SigningKey:
    """A ValueError says what to give instead."""
    try:
        if not text.lstrip().startswith("{"):
            return SigningKey(*_from_pem(text), header={}, claims={})
        account = json.loads(text)
        header = {"kid": account["private_key_id"]} if account.get("private_key_id") else {}
        claims = {"iss": account["client_email"], "aud": account["token_uri"]}
        return SigningKey(*_from_pem(account["private_key"]), header=header, claims=claims)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError(_NO_KEY) from None


def _from_pem(pem: str) -> tuple["AllowedPrivateKeys", str]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except UnsupportedAlgorithm:
        raise ValueError from None
    if isinstance(key, rsa.RSAPrivateKey):
        return key, "RS256"
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return key, _BY_CURVE[key.curve.name]
    if isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey):
        return key, "EdDSA"
    raise ValueError
