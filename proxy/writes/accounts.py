"""Which account the file's own credentials stand for. One file may hold another in each process, by its variables."""

import os
from collections.abc import Iterator

from proxy.config.checks import may_be_secret
from proxy.config.rules import Config, Host, Rule
from proxy.config.substitution import by_path
from proxy.store.sealing import Hasher, Keys
from proxy.writes.entry import ANY_ACCOUNT, Account

_CHOOSE_AN_AWS_ACCOUNT = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_ROLE_ARN")


class Accounts:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._hosts = {host.key: host for host in config.hosts.values()}
        self._keys = keys
        self._replaced: dict[str | None, set[tuple[str, ...]]] = {}  # by host: the credentials from before a reload
        self._known: dict[tuple[str | None, Hasher], Account] = {}

    def of(self, host: Host) -> Account:
        """By the file that is in force now."""
        hasher = self._keys.hashers[-1]
        if (account := self._known.get((host.key, hasher))) is None:
            current = self._hosts.get(host.key, host)
            credentials = {credentials_of(current), *self._replaced.get(host.key, ())}
            names = {_name_of(one, key) for one in credentials for key in self._keys.hashers}
            account = Account(_name_of(credentials_of(current), hasher), frozenset({*names, ANY_ACCOUNT}))
            self._known[host.key, hasher] = account
        return account

    def reload(self, config: Config) -> None:
        """New credentials that come by a reload are the same account's."""
        for host in self._hosts.values():
            self._replaced.setdefault(host.key, set()).add(credentials_of(host))
        self._hosts = {host.key: host for host in config.hosts.values()}
        self._known.clear()


def _name_of(credentials: tuple[str, ...], hasher: Hasher) -> str:
    return hasher(credentials) if credentials else ""


def credentials_of(host: Host) -> tuple[str, ...]:
    return tuple(sorted({credential for rule in host.rules for credential in _added_by(rule)}))


def _added_by(rule: Rule) -> Iterator[str]:
    """A secret file counts by its path, since a new key in it is the same account's."""
    policy = rule.policy
    if (oauth2 := policy.oauth2) is not None:
        client = " ".join(str(by_path(one)) for one in (oauth2.client_id, oauth2.client_secret, oauth2.refresh_token))
        yield f"oauth2 {client} {sorted((name, by_path(value)) for name, value in oauth2.params.items())}"
    if (login := policy.login) is not None:
        yield f"login {by_path((login.url, login.headers, login.json, login.form, login.body, login.jwt))}"
    if (aws := policy.aws) is not None:
        yield f"aws {by_path(aws.access_key_id) or list(map(os.environ.get, _CHOOSE_AN_AWS_ACCOUNT))}"
    if policy.tls.cert is not None:
        yield f"certificate {policy.tls.cert}"
    for name, value in (*policy.headers.set.items(), *policy.headers.default.items()):
        if may_be_secret(name, value):  # a value from the environment may name a tenant, whatever its header is called
            yield f"header {name.lower()} {by_path(value)}"
