"""What a route's calls pass through. It has only what its policy asks for, chosen when it is first used."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from proxy.message import Reply
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.delivery import Delivery, Handler


@dataclass(slots=True)
class AttemptSteps:
    """Within the attempt loop. The first three may refuse an attempt, by raising Failure.

    They are lists rather than wrappers, since each level of coroutines costs every call at each of its waits.
    Most routes have none, so each list is tested before its loop: even an empty loop makes an iterator.
    """

    before: list[Callable[[Delivery], Awaitable[None]]] = field(default_factory=list)
    after_waiting: list[Callable[[Delivery], Awaitable[None]]] = field(default_factory=list)
    on_admitted: list[Callable[[Delivery], None]] = field(default_factory=list)
    before_sending: list[Callable[[Delivery], None]] = field(default_factory=list)  # no wait or edit follows these
    conceal: list[Callable[[Delivery, Reply], None]] = field(default_factory=list)  # the proxy's own credentials
    after: list[Callable[[Delivery, Attempt], None]] = field(default_factory=list)
    reauthorize: Callable[[Delivery], Awaitable[bool]] | None = None  # after a 401: whether there is a new token


@dataclass(frozen=True, slots=True)
class Chain:
    on_request: list[Callable[[Delivery], None]]  # these edit the request
    handler: Handler  # for a client's call: each layer wraps the next, down to `attempts`
    attempts: Handler  # for a call that the proxy makes by itself
    on_end: list[Callable[[Delivery], None]]
