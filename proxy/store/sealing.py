"""The secret behind all that is stored: `server.outbox_key`, or one that is made in the state folder.

It encrypts requests, replies and tokens by AES-GCM, and keys the hashes that cover a credential.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.ca.public import write_once

if TYPE_CHECKING:  # it takes 12 MB, so only what encrypts imports it
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE = 12
_ID_DIGITS = 8
_TAG = 16
SEAL_SIZE = _ID_DIGITS + _NONCE + _TAG  # what sealing adds


class Unreadable(Exception):
    """It was sealed with a key that is not at hand, or it is damaged."""


@dataclass(frozen=True, slots=True)
class Hasher:
    id: str | None  # None for a key that is not stored
    key: bytes

    def __call__(self, value: object) -> str:
        return hashlib.blake2b(ascii(value).encode(), key=self.key, digest_size=16).hexdigest()


class Keys:
    """A folder's key still opens what it sealed after `outbox_key` is set."""

    def __init__(self, folder: Path, configured: str | None) -> None:
        self.path = folder / "outbox.key"
        self._draft = secrets.token_hex(32)  # becomes the key if one is made, so that earlier hashes stay valid
        self.hashers = [replace(self._hasher_of(self._draft), id=None)]  # the last is the one in use
        self._configured = configured
        self._own: str | None = None
        self._secrets: list[str] = []  # the last is the one in use

    def __contains__(self, key_id: str) -> bool:
        return any(key_id == one.id for one in self.hashers) or self._secret_of(key_id) is not None

    @property
    def current(self) -> str | None:
        """The ID of the key that seals."""
        return _id_of(self._secrets[-1]) if self._secrets else None

    def load(self, *, may_make: bool) -> None:
        """Call it again and again: it notices a file that was restored, and puts back one that was deleted."""
        if not self.path.exists() and self._configured is None and (self._own or may_make):
            write_once(self.path, f"{self._own or self._draft}\n".encode())
        with suppress(FileNotFoundError):
            self._own = self.path.read_text("utf-8-sig", "replace").strip() or self._own
        in_force = [secret for secret in (self._own, self._configured) if secret]
        if self._secrets[-len(in_force) :] != in_force and in_force:
            self._secrets = [one for one in self._secrets if one not in in_force] + in_force
            self.hashers = [self._hasher_of(secret) for secret in self._secrets]

    def seal(self, data: bytes, name: str) -> bytes:
        """`name` says what it is, so that it cannot pass for anything else."""
        secret = self._secrets[-1]
        nonce = os.urandom(_NONCE)
        return b"".join((_id_of(secret).encode(), nonce, _cipher(secret).encrypt(nonce, data, name.encode())))

    def can_open(self, sealed: bytes) -> bool:
        return self._secret_of(sealed[:_ID_DIGITS].decode("latin-1")) is not None

    def open(self, sealed: bytes, name: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        if (secret := self._secret_of(sealed[:_ID_DIGITS].decode("latin-1"))) is None:
            raise Unreadable
        nonce = sealed[_ID_DIGITS : _ID_DIGITS + _NONCE]
        rest = sealed[_ID_DIGITS + _NONCE :]
        try:
            return _cipher(secret).decrypt(nonce, rest, name.encode())
        except (InvalidTag, ValueError):
            raise Unreadable from None

    def _secret_of(self, key_id: str) -> str | None:
        return next((secret for secret in self._secrets if _id_of(secret) == key_id), None)

    def _hasher_of(self, secret: str) -> Hasher:
        """A secret that the proxy made is random. It needs no scrypt, which would slow every start."""
        is_random = len(secret) == 64 and not secret.strip("0123456789abcdef")
        key = hashlib.sha256(b"outrigger hashes " + (secret.encode() if is_random else _stretched(secret))).digest()
        return Hasher(hashlib.sha256(key).hexdigest()[:_ID_DIGITS], key)


@lru_cache(maxsize=8)
def _stretched(secret: str) -> bytes:
    """By scrypt, since a person may have made the secret up."""
    return hashlib.scrypt(secret.encode("utf-8", "replace"), salt=b"outrigger outbox 1", n=2**14, r=8, p=1, dklen=36)


def _id_of(secret: str) -> str:
    return _stretched(secret)[32:].hex()


@lru_cache(maxsize=8)
def _cipher(secret: str) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(_stretched(secret)[:32])
