"""Chooses the steps of a route. What its policy does not use is left out, and costs its calls nothing."""

from collections.abc import Callable
from typing import Protocol

from proxy.config.models import HeaderEdits
from proxy.failure import Failure
from proxy.message import Reply
from proxy.pipeline import rewriting
from proxy.pipeline.breakers import Breakers
from proxy.pipeline.call import Call
from proxy.pipeline.errors import normalize_error
from proxy.pipeline.routing import Destination, ResolvedRoute
from proxy.pipeline.snapshots import SnapshotSteps
from proxy.pipeline.steps import Steps
from proxy.pipeline.tokens import Tokens
from proxy.pipeline.writes import Write


class OutboxSteps(Protocol):
    def serves(self, destination: Destination) -> bool: ...

    async def answer_for_job(self, call: Call) -> Reply | Failure | None: ...

    async def send_or_store(self, call: Call, write: Write) -> Reply | Failure: ...


def steps_for(
    route: ResolvedRoute,
    tokens: Tokens,
    breakers: Breakers,
    snapshots: SnapshotSteps,
    writes: tuple[Callable[[Call], Write], Callable[[Call], Write]],
    outbox: OutboxSteps | None,
) -> Steps:
    """`writes` makes a plain write, and one that has a lookup."""
    policy = route.policy
    steps = Steps(writes[policy.lookup is not None])
    if outbox is not None and outbox.serves(route.destination):
        steps.answer_itself, steps.send_or_store = outbox.answer_for_job, outbox.send_or_store
    if route.upstream is not None:
        steps.on_request.append(rewriting.address_to_upstream)
        steps.on_reply.append(rewriting.point_links_back)
    if policy.headers != HeaderEdits():
        steps.on_request.append(rewriting.edit_headers)
    if policy.oauth2 is not None:
        steps.on_request.append(rewriting.drop_authorization)
        steps.before_attempt.append(tokens.authorize)
        steps.after_waiting.append(tokens.authorize)  # the token may have expired meanwhile
        steps.after_attempt.append(tokens.observe)
        steps.reauthorize = tokens.renew
    if policy.api_version is not None:
        steps.on_request.append(rewriting.set_api_version)
    if policy.breaker is not None:
        steps.before_attempt.append(breakers.refuse_if_open)
        steps.on_admitted.append(breakers.let_through)
        steps.after_attempt.append(breakers.record)
    if policy.normalize_errors:
        steps.on_reply.append(normalize_error)
    if policy.snapshots is not None:
        steps.on_request.append(snapshots.begin)
        steps.on_end.append(snapshots.end)
    return steps
