"""A call under way: its record, who it is for, and the time that it has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from proxy.clock import Clock
from proxy.config.models import Policy
from proxy.config.selectors import LARGEST_BODY, Content
from proxy.exchange import Exchange
from proxy.failure import Failure
from proxy.http1.upload import Upload
from proxy.limits.keys import LimitKeys, endpoint_of
from proxy.message import Reply, Request, printable, to_wire
from proxy.net.waker import Alarms
from proxy.observe.snapshots import Capture
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.caller import Caller
from proxy.pipeline.ids import new_uuid
from proxy.pipeline.routing import ResolvedRoute, Router
from proxy.pipeline.stalls import Stalls
from proxy.policy.client_timeouts import SHORTEST, ClientKey, ClientTimeouts
from proxy.policy.cost import DEAREST
from proxy.policy.credentials import digest, unsigned_target
from proxy.policy.idempotency import Idempotency
from proxy.policy.latency import Latency
from proxy.policy.send_window import SendWindow, around_likely_timeouts, declared_timeout, last_moment

NOTICEABLE = 0.1  # a step that takes longer has held the call
_HALF_CLOSE_WITHIN = 0.1
_UNKNOWN_COST = 0.1  # of the limit, until a reply has told what calls cost


@dataclass(slots=True)
class Surroundings:
    """What can change a call's time while it waits."""

    clock: Clock
    router: Router
    client_timeouts: ClientTimeouts
    stalls: Stalls
    alarms: Alarms
    stop_by: float | None = None  # set once the proxy is stopping: when attempts under way are cut short
    errands: set["Call"] = field(default_factory=set)  # the calls that have no client, which a stop has to wake too


class Call(Exchange):
    __slots__ = (
        "caller",
        "around",
        "now",
        "asked",
        "route",
        "policy",
        "idempotency",
        "credential",
        "id_field",
        "upload",
        "captures",
        "attempt",
        "replay",
        "left_within_reply",
        "heard_at",
        "is_prompt",
        "has_client",
        "withdrawn",
        "on_left",
        "refusals",
        "waiting_since",
        "_keys",
        "_estimate",
        "_endpoint",
        "_identity",
    )

    idempotency: Idempotency

    def __init__(
        self, caller: Caller, address: str, request: Request, route: ResolvedRoute, path: str, around: Surroundings
    ) -> None:
        self.caller, self.client_address, self.around = caller, address, around
        self.now = now = around.clock.now
        self.request = self.asked = request  # as it goes upstream, and as it came
        self.host, self.path = route.destination.name, path
        self.arrived = self.heard_at = now()  # the latter moves on while the body arrives
        self.attempts = self.bytes_up = self.bytes_down = self.refusals = 0
        self.credential = self._endpoint = self._identity = ""
        self.upload: Upload | None = None
        self.captures: tuple[Capture, Capture] | None = None  # of the request's body and the reply's
        self.attempt: Attempt | None = None  # the latest, which stays open while its reply flows
        self.replay: Reply | None = None  # a copy of the reply for a duplicate, from before any rewriting
        self.left_within_reply = False
        self.is_prompt = self.has_client = True  # the former: it has not been held
        self.withdrawn = False  # an attempt under way goes on, and no other begins
        self.waiting_since: float | None = None
        self.waited = 0.0
        self.reply = self.failure = self.api_version = self.left_after = self.reference = self.judged = None
        self.errand = self.retried = self.client_name = self.masked_path = None
        self.on_left: Callable[[], None] | None = None
        self._keys: tuple[ResolvedRoute, LimitKeys] | None = None  # where they take work to find
        self._estimate: float | None = None
        self.follow(route)

    def follow(self, route: ResolvedRoute) -> None:
        self.route, self.policy = route, route.policy
        request, header = self.request, route.policy.correlation.header
        if given := header and request.headers.get(header):
            self.correlation_id, self.id_field = printable(given[:200]), ""
        else:
            self.correlation_id = made = new_uuid()
            self.id_field = "" if header is None else f"\r\n{header}: {made}"
            if header is not None and given is not None:  # it is empty
                request.remove(header)

    def make_errand(self, policy: Policy, correlation_id: str, **log_fields: object) -> None:
        """From here on the proxy makes this call by itself, for the client whose call had that ID."""
        self.policy, self.errand, self.has_client, self.correlation_id = policy, log_fields, False, correlation_id
        if self.id_field:
            self.id_field = f"\r\n{policy.correlation.header}: {to_wire(correlation_id)}"
        self.around.errands.add(self)

    def take_over(self, copy: "Call") -> None:
        """Goes on from where a copy of this call has got to, under another caller."""
        for name in {*Exchange.__slots__, *Call.__slots__} - {"caller", "policy", "withdrawn", "errand"}:
            setattr(self, name, getattr(copy, name))

    def edit(self) -> Request:
        """The request, to be changed on its way upstream."""
        if self.asked is self.request:
            self.request = self.request.copy()
        return self.request

    def limit_keys(self) -> LimitKeys:
        route, router = self.route, self.around.router
        if route.destination.config is not router.config:
            route = router.route(router.again(route.destination), self.asked, self.path, self.content(self.asked))
        credential, client = self.credential, self.client_name
        if keys := route.known_keys.get(credential if client is None else (credential, client)):
            return keys
        if self._keys is None or self._keys[0] is not route:
            self._keys = route, route.limit_keys(self.content(self.request, route.reads_body), credential, client)
        return self._keys[1]

    def content(self, request: Request, with_body: bool = True) -> Content:
        """For selectors. A body counts only while all of it is at hand."""
        if (upload := self.upload) is None:
            return Content(request.target, request.headers, b"")
        is_at_hand = with_body and upload.source.done and upload.resendable and upload.size <= LARGEST_BODY
        return Content(request.target, request.headers, upload.contents() if is_at_hand else None)

    def cost(self) -> float:
        if (settings := self.policy.cost) is None:
            return 1
        if (given := self.given_cost()) is not None:
            return given
        if (lately := self.route.costs.estimate) is not None:
            return lately
        # One call goes for next to nothing, or a quota with less than the guess left would never learn better.
        if self.route.cost_probe.is_for(id(self), self.now()):
            return 1
        rates = [rate.calls for _, limit in self.limit_keys().limits for rate in limit.rate if rate.unit]
        return max(min(rates, default=0) * _UNKNOWN_COST, 1) if settings.actual else 1

    def given_cost(self) -> float | None:
        """The estimate that the file or the request gives."""
        if self._estimate is None and (settings := self.policy.cost) is not None:
            given = self.content(self.asked, self.route.reads_body).number(settings.estimate, DEAREST)
            self._estimate = -1 if given is None else given
        return self._estimate if self._estimate is not None and self._estimate >= 0 else None

    def endpoint(self) -> str:
        self._endpoint = self._endpoint or endpoint_of(self.route.rule, self.request.method, self.path)
        return self._endpoint

    def identity(self) -> str:
        if not self._identity:
            body = "" if self.upload is None else self.upload.sha256()
            if body is None:  # not known yet, so like no other
                return digest(f"{id(self)} {self.arrived}")
            self._identity = digest(
                f"{self.request.method} {self.route.real_origin} {unsigned_target(self.asked)} {body}"
            )
        return self._identity

    def wake(self) -> None:
        self.caller.waker.wake()

    @property
    def client_key(self) -> ClientKey:
        if self.client_name is not None:
            return ClientKey(self.client_name, "", self.host)
        return ClientKey(self.client_address, self.asked.headers.get("User-Agent", "")[:200], self.host)

    def latency(self) -> Latency:
        return self.route.write_latency if self.idempotency.write else self.route.read_latency

    def client_timeout(self) -> float:
        learned = self.around.client_timeouts.known(self.client_key, self.now()).timeout
        return min(learned, declared_timeout(self.asked.headers), self.policy.timeouts.total)

    def send_window(self, now: float) -> SendWindow:
        """When the call may be sent, if it is held."""
        timeouts, write = self.policy.timeouts, self.idempotency.write
        budget = timeouts.wait if self.idempotency.repeatable else min(timeouts.wait, timeouts.write_wait)
        closes = (self.waiting_since or now) + budget - self.waited
        if not self.has_client:
            return SendWindow(now, closes)
        learned, likely, ruled_out = self.around.client_timeouts.known(self.client_key, now)
        own = min(learned, declared_timeout(self.asked.headers))
        timeout = min(own, timeouts.total)
        latency = self.latency().recent(self.endpoint, now, cautious_below=timeout if write else 0)
        closes = min(closes, last_moment(self.arrived, timeout, latency, write=write))
        if write and own == inf:
            return around_likely_timeouts(self.arrived, now, closes, latency or 0, likely, ruled_out)
        return SendWindow(now, closes)

    @property
    def may_have_half_closed(self) -> bool:
        """Some clients close their sending side right after the request, and still read the reply."""
        return not self.caller.lost and self.caller.ended_at < self.heard_at + _HALF_CLOSE_WITHIN

    def observe_caller(self, now: float) -> None:
        """Learns the client's timeout from whether it still waits for its answer."""
        caller, around = self.caller, self.around
        if self.left_after is not None or self.reply is not None or not self.has_client:
            return
        if caller.ended:
            self.left_after = max(caller.ended_at - self.arrived, 0)
            if self.on_left is not None:
                self.on_left()
        age = (caller.ended_at if caller.ended else now) - self.heard_at
        if age < SHORTEST or (self.upload and not self.upload.source.done):
            return
        if not around.stalls.may_have_delayed(self.arrived, now):  # else it may have left long before that showed
            (around.client_timeouts.left if caller.ended else around.client_timeouts.stayed)(self.client_key, age, now)

    def check_wanted(self, *, waits: bool = False) -> None:
        """Raises if nothing more may be sent for this call."""
        if self.caller.ended and (waits or self.waited or self.attempts or not self.may_have_half_closed):
            self.observe_caller(self.now())
            raise Failure("cancelled")
        if self.withdrawn:
            raise Failure("cancelled")
        if (stop_by := self.around.stop_by) is not None and (waits or self.now() >= stop_by):
            raise Failure("shutting_down", retry_after=1)

    def can_resend(self) -> bool:
        return not (self.caller.ended or self.withdrawn) and (self.upload is None or self.upload.resendable)
