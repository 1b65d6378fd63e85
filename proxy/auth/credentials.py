"""Chooses the steps by which a route's calls get the credentials that the proxy holds."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from proxy.auth.file_secrets import FileSecrets, has_headers_from_files, name_headers_by_path, sends_secrets
from proxy.auth.tokens import Tokens
from proxy.clock import Clock
from proxy.config.rules import Config
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute
from proxy.pipeline.steps import AttemptSteps

if TYPE_CHECKING:
    from proxy.auth.aws import Signer


class Credentials:
    def __init__(self, config: Config, tokens: Tokens, clock: Clock) -> None:
        self._tokens = tokens
        self._clock = clock
        self._secrets = FileSecrets()
        self.load(config)

    def load(self, config: Config) -> None:
        self._tokens.load(config)
        self._secrets.load(config)

    def on_request(self, route: ResolvedRoute) -> list[Callable[[Delivery], None]]:
        """Edits that give all calls of one account the same credential, by which limits and pauses know them."""
        policy = route.policy
        steps: list[Callable[[Delivery], None]] = []
        if has_headers_from_files(policy):
            steps.append(name_headers_by_path)
        if policy.token_source is not None:
            steps.append(self._tokens.steps_for(route, policy.token_source).drop_placeholders)
        if policy.aws is not None:
            steps.append(self._signer.drop_placeholders)
        return steps

    def attempt_steps(self, route: ResolvedRoute) -> AttemptSteps:
        policy = route.policy
        steps = AttemptSteps()
        if has_headers_from_files(policy):
            steps.before.append(self._secrets.fill_headers)
            steps.after_waiting.append(self._secrets.fill_headers)
        if policy.token_source is not None:
            token = self._tokens.steps_for(route, policy.token_source)
            steps.before.append(token.authorize)
            steps.after_waiting.append(token.authorize)  # the token may have expired meanwhile
            steps.conceal.append(token.conceal)
            steps.after.append(token.observe)
            steps.reauthorize = token.reauthorize
        if policy.aws is not None:
            steps.before.append(self._signer.prepare)
            steps.after_waiting.append(self._signer.prepare)
            steps.before_sending.append(self._signer.sign)
            steps.conceal.append(self._signer.conceal)
        if sends_secrets(policy):
            steps.conceal.append(self._secrets.conceal)
        return steps

    @cached_property
    def _signer(self) -> "Signer":
        from proxy.auth.aws import Signer

        return Signer(self._secrets, self._clock)
