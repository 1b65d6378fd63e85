"""Which of the file's clients a call is from: by its password, or without one by its address."""

import base64
import hmac
from contextlib import suppress
from hashlib import sha256

from proxy.config.clients import NamedClient
from proxy.failure import Failure
from proxy.net.guard import plain_address
from proxy.net.networks import Networks

_NOBODYS = bytes(32)


class Logins:
    def __init__(self, clients: dict[str, NamedClient], own: tuple[NamedClient, str] | None = None) -> None:
        """`own` is the client that the program under `exec` logs in as, and its password for this run."""
        self._clients = clients
        self._own = own
        self._hashes = {name: _hash(one.settings.password) for name, one in clients.items() if one.settings.password}
        self._by_address = Networks((network, one) for one in clients.values() for network in one.settings.addresses)

    def client_of(self, authorization: str | None, address: str) -> NamedClient:
        """A wrong password is refused even from a client's address, or a slip would spend another's share."""
        if authorization is not None:
            found = self._by_password(authorization)
        else:
            found = self._by_address.get(plain_address(address))
        if found is None:
            raise Failure("unauthorized", detail="no password" if authorization is None else "a wrong name or password")
        return found

    def _by_password(self, authorization: str) -> NamedClient | None:
        """Hashes of one length are compared, also for an unknown name, so the time tells nothing."""
        scheme, _, encoded = authorization.strip().partition(" ")
        with suppress(ValueError):
            name, _, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
            given = sha256(password).digest()
            user = name.decode()
            if scheme.lower() != "basic":
                return None
            if self._own and hmac.compare_digest(given, _hash(self._own[1])):
                return self._own[0]
            return self._clients[user] if hmac.compare_digest(given, self._hashes.get(user, _NOBODYS)) else None
        return None


def _hash(password: str) -> bytes:
    return sha256(password.encode("utf-8", "surrogateescape")).digest()
