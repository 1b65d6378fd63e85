"""Values from `${file:…}` are applied to each attempt, so a call that has waited gets the key that is valid now."""

from collections.abc import Iterator

from proxy.auth.concealing import conceal
from proxy.config.models import Policy
from proxy.config.rules import Config
from proxy.config.substitution import Substituted, by_path, is_from_a_file
from proxy.message import Reply
from proxy.pipeline.delivery import Delivery


class FileSecrets:
    def __init__(self) -> None:
        self._newest: dict[object, str] = {}

    def load(self, config: Config) -> None:
        values = (value for rule in config.rules() for value in _values_of(rule.policy))
        self._newest = {by_path(value): value for value in values if is_from_a_file(value)}

    def newest(self, value: str) -> str:
        return self._newest.get(by_path(value), value)

    async def fill_headers(self, delivery: Delivery) -> None:
        for name, value in _headers_from_files(delivery):
            delivery.edit().set(name, self.newest(value))

    def conceal(self, delivery: Delivery, reply: Reply) -> None:
        """Only in an error. Such a value may just name the account, and then stands in the URLs of a success."""
        if reply.status >= 400:
            sent = (one for value in _values_of(delivery.policy) for one in (value, self.newest(value)))
            pieces = (piece for value in sent if isinstance(value, Substituted) for piece in value.pieces)
            conceal(reply, {piece.text for piece in pieces if not piece.is_written})


def sends_secrets(policy: Policy) -> bool:
    """Whether it adds any value from a file or a variable to a request."""
    return any(isinstance(value, Substituted) for value in _values_of(policy))


def has_headers_from_files(policy: Policy) -> bool:
    return any(map(is_from_a_file, (*policy.headers.set.values(), *policy.headers.default.values())))


def name_headers_by_path(delivery: Delivery) -> None:
    """Puts each secret file's path in its header, until `fill_headers` puts the secret there.

    Limits and pauses go by a call's credential, so they then carry on when the file's content changes.
    """
    for name, value in _headers_from_files(delivery):
        delivery.edit().set(name, str(by_path(value)))


def _values_of(policy: Policy) -> Iterator[str]:
    yield from policy.headers.set.values()
    yield from policy.headers.default.values()
    if policy.login is not None:
        yield from policy.login.set.values()
    if (aws := policy.aws) is not None:
        yield from filter(None, (aws.access_key_id, aws.secret_access_key, aws.session_token))


def _headers_from_files(delivery: Delivery) -> Iterator[tuple[str, str]]:
    edits = delivery.policy.headers
    yield from ((name, value) for name, value in edits.set.items() if is_from_a_file(value))
    for name, value in edits.default.items():
        is_the_clients = name in delivery.call.facts.request.headers and not _is_among(name, edits.remove)
        if is_from_a_file(value) and not (is_the_clients or _is_among(name, tuple(edits.set))):
            yield name, value


def _is_among(name: str, names: tuple[str, ...]) -> bool:
    return name.lower() in map(str.lower, names)
