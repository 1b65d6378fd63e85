"""What a delivery asks of the limits. This is all that the gate knows of it."""

from dataclasses import dataclass

from proxy.limits.keys import LimitKeys, first_id_of
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.routing import ResolvedRoute, Router
from proxy.policy.cost import DEAREST, LEAST_GUESS
from proxy.policy.credentials import digest, unsigned_target
from proxy.policy.send_window import SendWindow
from proxy.policy.token_guess import RequestTokens


@dataclass(slots=True, eq=False)
class Demand:
    _delivery: Delivery
    _router: Router
    _keys: tuple[ResolvedRoute, LimitKeys] | None = None  # where they take work to find
    _estimate: float | None = None
    _has_estimate: bool = False
    _tokens: RequestTokens | None = None
    _identity: str = ""

    @property
    def arrived(self) -> float:
        return self._delivery.call.time.arrived

    def is_prompt(self) -> bool:
        return self._delivery.call.time.is_prompt

    @property
    def refusals(self) -> int:
        return self._delivery.refusals

    @property
    def has_a_stand_in(self) -> bool:
        return self._delivery.has_a_stand_in

    @property
    def waits_for_the_api(self) -> bool:
        """For one that has its permit: whether neither the proxy nor its client is holding it up."""
        call = self._delivery.call
        upload = self._delivery.upload
        is_uploading = upload is not None and not upload.source.done
        return call.record.reply is None and call.time.waiting_since is None and not is_uploading

    def limit_keys(self) -> LimitKeys:
        delivery = self._delivery
        router = self._router
        facts = delivery.call.facts
        route = facts.route
        if route.destination.config is not router.config:
            destination = router.again(route.destination)
            route = router.route(destination, facts.request, facts.path, delivery.content(facts.request))
        credential = delivery.credential
        client = facts.client_name
        if keys := route.known_keys.get(credential if client is None else (credential, client)):
            return keys
        if self._keys is None or self._keys[0] is not route:
            content = delivery.content(facts.request, route.reads_body)
            self._keys = route, route.limit_keys(content, credential, client)
        return self._keys[1]

    def cost(self) -> float:
        settings = self._delivery.policy.cost
        given = self.given_cost()
        if settings is None or settings.actual is None:
            return 1 if given is None else given
        by_size = self.request_tokens()  # in any case, while the start of the body is at hand
        if given is not None:
            return given
        call = self._delivery.call
        if (lately := call.facts.route.costs.estimate(call.time.now())) is not None:
            return lately
        # A size says nothing of points or money, and a guess above what is left would keep a quota from learning.
        return max(round(by_size), LEAST_GUESS) if self.limit_keys().counts_tokens else 1

    def request_tokens(self) -> float:
        if (upload := self._delivery.upload) is None:
            return 0
        if self._tokens is None:
            self._tokens = RequestTokens()
            for piece in upload.pieces():
                self._tokens.add(piece)
            upload.observers.append(self._tokens.add)
        return self._tokens.guess(self._delivery.request.length)

    def given_cost(self) -> float | None:
        """The estimate that the file or the request gives."""
        delivery = self._delivery
        if not self._has_estimate and (settings := delivery.policy.cost) is not None:
            facts = delivery.call.facts
            content = delivery.content(facts.request, facts.route.reads_body)
            self._estimate = content.number(settings.estimate, DEAREST)
            self._has_estimate = True
        return self._estimate

    def endpoint(self) -> str:
        return self._delivery.endpoint()

    def first_id(self) -> str:
        return first_id_of(self._delivery.call.facts.path)

    def identity(self) -> str:
        if not self._identity:
            facts = self._delivery.call.facts
            upload = self._delivery.upload
            body = "" if upload is None else upload.sha256()
            if body is None:  # not known yet, so like no other
                return digest(f"{id(self)} {self.arrived}")
            target = unsigned_target(facts.request)
            self._identity = digest(f"{facts.request.method} {facts.route.real_origin} {target} {body}")
        return self._identity

    def send_window(self, now: float) -> SendWindow:
        return self._delivery.send_window(now)

    def wake(self) -> None:
        self._delivery.wake()
