"""The steps of the routes that take snapshots."""

from collections.abc import Callable

from proxy.config.models import Policy
from proxy.config.rules import Config
from proxy.observe.snapshots import Capture, Subject
from proxy.pipeline.delivery import Delivery


class SnapshotSteps:
    def __init__(self, save: Callable[[Subject], None]) -> None:
        self._save = save
        self._since: dict[object, float] = {}  # when each host's setting was first loaded

    def load(self, config: Config, now: float) -> None:
        hosts = config.unlisted, *config.hosts.values()
        settings = {(host.key, rule.policy.snapshots) for host in hosts for rule in host.rules}
        self._since = {one: self._since.get(one, now) for one in settings}

    def begin(self, delivery: Delivery) -> None:
        settings = delivery.policy.snapshots
        since = self._since.get((delivery.call.facts.route.destination.host.key, settings))
        if settings is not None and since is not None and delivery.call.time.arrived < since + settings.window:
            delivery.captures = Capture(), Capture()
            if delivery.upload is not None:
                for piece in delivery.upload.pieces():  # what was read to find its route
                    delivery.captures[0].add(piece)
                delivery.upload.observers.append(delivery.captures[0].add)

    def end(self, delivery: Delivery) -> None:
        policy = delivery.policy
        record = delivery.call.record
        route = delivery.call.facts.route
        settings = policy.snapshots
        reply = record.reply
        if delivery.captures is None or reply is None or settings is None:
            return
        failed = reply.status >= 400 or record.means in ("throttled", "temporary") or record.journal_entry
        if record.correlation_id not in settings.ids and not (settings.on_error and failed):
            return
        request = delivery.request.copy()
        request.target = (route.upstream or route.destination.url).path + request.target
        error = record.failure and record.failure.code
        self._save(
            Subject(
                correlation_id=record.correlation_id,
                origin=route.real_origin,
                request=request,
                request_body=delivery.captures[0],
                reply=reply,
                reply_body=delivery.captures[1],
                facts={
                    "error": error,
                    "attempts": record.attempts,
                    "journal_entry": record.journal_entry,
                    "reference": record.reference,
                },
                keep=settings.keep,
                secret_headers=_headers_of_the_file(policy),
            )
        )


def _headers_of_the_file(policy: Policy) -> frozenset[str]:
    """A cookie has a stricter mask of its own."""
    names = *policy.headers.set, *policy.headers.default, *(policy.login.set if policy.login else ())
    return frozenset(map(str.lower, names)) - {"cookie"}
