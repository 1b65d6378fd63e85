"""Encrypts what is stored of jobs: AES-GCM, under `server.outbox_key` or a key that is made in the state folder."""

import hashlib
import os
import secrets
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from proxy.ca.public import write_once

_NONCE = 12


class Unreadable(Exception):
    """It was sealed with a key that is not at hand, or it is damaged."""


class Keys:
    """A folder's key still opens what it sealed after `outbox_key` is set."""

    def __init__(self, folder: Path, configured: str | None) -> None:
        self.path = folder / "outbox.key"
        self.current: str | None = None  # the ID of the key that seals
        self._configured = configured
        self._own: str | None = None
        self._ciphers: dict[str, AESGCM] = {}

    def __contains__(self, key_id: str) -> bool:
        return key_id in self._ciphers

    def load(self, *, may_make: bool) -> None:
        """Call it again and again: it notices a file that was restored, and puts back one that was deleted."""
        if not self.path.exists() and self._configured is None and (self._own or may_make):
            write_once(self.path, f"{self._own or secrets.token_hex(32)}\n".encode())
        with suppress(FileNotFoundError):
            self._own = self.path.read_text("utf-8-sig", "replace").strip() or self._own
        for secret in filter(None, (self._own, self._configured)):
            key_id, self._ciphers[key_id] = _derived(secret)
            self.current = key_id

    def seal(self, data: bytes, name: str) -> bytes:
        """`name` says what it is, so that it cannot pass for anything else."""
        assert self.current is not None
        nonce = os.urandom(_NONCE)
        return b"".join((self.current.encode(), nonce, self._ciphers[self.current].encrypt(nonce, data, name.encode())))

    def open(self, sealed: bytes, name: str) -> bytes:
        key_id, nonce, rest = sealed[:8].decode("latin-1"), sealed[8 : 8 + _NONCE], sealed[8 + _NONCE :]
        try:
            return self._ciphers[key_id].decrypt(nonce, rest, name.encode())
        except (KeyError, InvalidTag, ValueError):
            raise Unreadable from None


@lru_cache(maxsize=8)
def _derived(secret: str) -> tuple[str, AESGCM]:
    """By scrypt, since a person may have made the secret up."""
    key = hashlib.scrypt(secret.encode("utf-8", "replace"), salt=b"outrigger outbox 1", n=2**14, r=8, p=1, dklen=36)
    return key[32:].hex(), AESGCM(key[:32])
