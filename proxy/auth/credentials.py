"""Chooses the steps by which a route's calls get the credentials that the proxy holds."""

from collections.abc import Callable

from proxy.auth.file_secrets import FileSecrets, has_headers_from_files, name_headers_by_path
from proxy.auth.tokens import Tokens
from proxy.config.rules import Config
from proxy.pipeline import rewriting
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.steps import AttemptSteps


class Credentials:
    def __init__(self, config: Config, tokens: Tokens) -> None:
        self._tokens = tokens
        self._secrets = FileSecrets(config)

    def reload(self, config: Config) -> None:
        self._tokens.keep_only({rule.policy.oauth2 for rule in config.rules()})
        self._secrets.reload(config)

    def on_request(self, route: ResolvedRoute) -> list[Callable[[Delivery], None]]:
        """After these, nothing in the request differs between two calls of one account."""
        steps: list[Callable[[Delivery], None]] = []
        if has_headers_from_files(route.policy):
            steps.append(name_headers_by_path)
        if route.policy.oauth2 is not None:
            steps.append(rewriting.drop_authorization)
        return steps

    def attempt_steps(self, route: ResolvedRoute) -> AttemptSteps:
        steps = AttemptSteps()
        if has_headers_from_files(route.policy):
            steps.before_sending.append(self._secrets.fill_headers)
        if route.policy.oauth2 is not None:
            steps.before.append(self._tokens.authorize)
            steps.after_waiting.append(self._tokens.authorize)  # the token may have expired meanwhile
            steps.after.append(self._tokens.observe)
            steps.reauthorize = self._tokens.renew
        return steps
