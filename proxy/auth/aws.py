"""The steps by which a call that a client has signed for AWS is signed anew, for each attempt."""

import asyncio

from proxy.auth import sigv4
from proxy.auth.concealing import conceal
from proxy.auth.file_secrets import FileSecrets
from proxy.auth.holder import Holder
from proxy.clock import Clock
from proxy.config.models import Aws
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.upload import EMPTY_SHA256
from proxy.pipeline.waits import read_body
from proxy.policy.signatures import CONTENT_SHA256, SigV4, sigv4_of, why_not_signed

_TOO_LARGE = (
    "The body has to be hashed for its signature, and there is no room to keep it. "
    "Raise retry.max_body, or have the client send X-Amz-Content-Sha256."
)


class Signer:
    def __init__(self, secrets: FileSecrets, clock: Clock) -> None:
        self._secrets = secrets
        self._clock = clock
        self._chain: Holder[sigv4.Keys] = Holder(lambda *_: asyncio.to_thread(sigv4.keys_from_chain))

    def drop_placeholders(self, delivery: Delivery) -> None:
        """Removes the client's own signature, or limits would take its made-up key for the account."""
        if _scope_of(delivery) is not None:
            delivery.edit().remove("Authorization")
            delivery.edit().remove("X-Amz-Security-Token")

    async def prepare(self, delivery: Delivery) -> None:
        """Gets the keys and the body's hash. That may wait or fail, so it comes before the attempt takes its turn."""
        if (scope := _scope_of(delivery)) is None:
            return
        settings = _settings_of(delivery)
        if reason := why_not_signed(scope, settings):
            raise Failure("forbidden", reason)
        if delivery.upload is not None and _body_sha256(delivery) is None:
            delivery.upload.absorb()
            await read_body(delivery, most=delivery.policy.retry.max_body)
            if _body_sha256(delivery) is None:
                raise Failure("forbidden", _TOO_LARGE)
        if settings.access_key_id is None:
            await self._chain.valid_token(delivery)

    def sign(self, delivery: Delivery) -> None:
        if (scope := _scope_of(delivery)) is None:
            return
        upstream = delivery.call.facts.route.upstream
        body_sha256 = _body_sha256(delivery)
        assert body_sha256 is not None
        keys = self._keys_of(_settings_of(delivery))
        sigv4.sign(delivery.edit(), upstream.path if upstream else "", scope, keys, body_sha256, self._clock.epoch())

    def conceal(self, delivery: Delivery, reply: Reply) -> None:
        """AWS's refusal of a signature quotes it and the session token. S3 also spells that out in hexadecimal."""
        if _scope_of(delivery) is not None and reply.status >= 400:
            headers = delivery.request.headers
            token = headers.get("X-Amz-Security-Token", "")
            signature = headers["Authorization"].rpartition("=")[2]
            conceal(reply, [signature, token, token.encode().hex(" ")])

    def _keys_of(self, settings: Aws) -> sigv4.Keys:
        if settings.access_key_id is None or settings.secret_access_key is None:
            assert self._chain.token is not None
            return self._chain.token
        newest = self._secrets.newest
        token = settings.session_token and newest(settings.session_token)
        return sigv4.Keys(newest(settings.access_key_id), newest(settings.secret_access_key), token)


def _scope_of(delivery: Delivery) -> SigV4 | None:
    return sigv4_of(delivery.call.facts.request)


def _settings_of(delivery: Delivery) -> Aws:
    assert delivery.policy.aws is not None
    return delivery.policy.aws


def _body_sha256(delivery: Delivery) -> str | None:
    """A hash that the client declares is trusted, so that a large body can stream. AWS checks it anyway."""
    if delivery.upload is None:  # a lookup, which has no body, still has its write's header
        return EMPTY_SHA256
    return delivery.request.headers.get(CONTENT_SHA256) or delivery.upload.sha256()
