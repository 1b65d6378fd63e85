"""The steps of the routes that take snapshots."""

from collections.abc import Callable

from proxy.config.rules import Config
from proxy.observe.snapshots import Capture, Subject
from proxy.pipeline.call import Call


class SnapshotSteps:
    def __init__(self, save: Callable[[Subject], None]) -> None:
        self._save = save
        self._since: dict[object, float] = {}  # when each host's setting was first loaded

    def load(self, config: Config, now: float) -> None:
        hosts = config.unlisted, *config.hosts.values()
        settings = {(host.key, rule.policy.snapshots) for host in hosts for rule in host.rules}
        self._since = {one: self._since.get(one, now) for one in settings}

    def begin(self, call: Call) -> None:
        settings = call.policy.snapshots
        since = self._since.get((call.route.destination.host.key, settings))
        if settings is not None and since is not None and call.arrived < since + settings.window:
            call.captures = Capture(), Capture()
            if call.upload is not None:
                call.captures[0].add(call.upload.contents())  # what was read to find its route
                call.upload.observers.append(call.captures[0].add)

    def end(self, call: Call, journal_entry: str | None) -> None:
        policy, reply, settings = call.policy, call.reply, call.policy.snapshots
        if call.captures is None or reply is None or settings is None:
            return
        failed = reply.status >= 400 or call.means in ("throttled", "temporary")
        if call.correlation_id in settings.ids or (settings.on_error and (failed or journal_entry)):
            request, (sent, received) = call.request.copy(), call.captures
            request.target = (call.route.upstream or call.route.destination.url).path + request.target
            error = call.failure and call.failure.code
            facts: dict[str, object] = {"error": error, "attempts": call.attempts, "journal_entry": journal_entry}
            secret = frozenset(name.lower() for name in (*policy.headers.set, *policy.headers.default))
            origin = call.route.real_origin
            self._save(
                Subject(call.correlation_id, origin, request, sent, reply, received, facts, settings.keep, secret)
            )
