"""An operation goes on at the API after its call is answered. This says where to ask next, and how it has ended.

The conventions are those that azure-core's poller knows, and RFC 9110's 202 and 303.
"""

from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urljoin

from proxy.config.conditions import all_hold
from proxy.config.models import Follow
from proxy.config.selectors import Content, Selector, one_value
from proxy.message import Reply

FOLLOWED = "Outrigger-Followed"  # marks an operation's result, which names no further operation

_MONITORS = ("Operation-Location", "Azure-AsyncOperation")
_LOCATIONS = ("Location", "Content-Location")
_STATUS = Selector("json", "status")
_RESOURCE = Selector("json", "resourceLocation")
_REASONS = (Selector("json", "error.code"), Selector("json", "error.message"))
_LONGEST_REASON = 200
_ENDS_BADLY = ("failed", "canceled", "cancelled")
_MOVED = (301, 302, 307, 308)
_MOST_REDIRECTS = 10


class Phase(StrEnum):
    RUNNING = "running"
    DONE = "done"  # and its result has yet to be fetched
    SUCCEEDED = "succeeded"  # the latest reply is its result
    FAILED = "failed"
    LOST = "lost"  # it cannot be polled


class Operation(NamedTuple):
    url: str  # to ask next
    phase: Phase = Phase.RUNNING
    is_monitored: bool = False  # each reply has a `status`
    result_url: str | None = None  # unless the monitor names one
    is_confirmed: bool = False  # a reply has said in so many words that it succeeded
    redirects: int = 0  # in a row
    redirected_from: str | None = None  # for this poll only, so the next goes there again
    why: str = ""  # why it failed, or is lost

    @property
    def has_ended(self) -> bool:
        return self.phase not in (Phase.RUNNING, Phase.DONE)

    def lost(self, why: str) -> "Operation":
        return self._replace(phase=Phase.LOST, why=why)


def may_name_one(settings: Follow, reply: Reply) -> bool:
    """By its head alone."""
    is_an_answer = 200 <= reply.status < 300 and not (FOLLOWED in reply.headers or reply.is_event_stream)
    return is_an_answer and bool(reply.status == 202 or settings.url or _first_of(reply, _MONITORS))


def begun_by(settings: Follow, method: str, url: str, reply: Reply, content: Content) -> Operation | None:
    """None if this reply to the call at `url` is its last."""
    if not may_name_one(settings, reply):
        return None
    if settings.url is not None and (named := one_value(settings.url, content)):
        return Operation(_joined(url, named))
    if monitor := _first_of(reply, _MONITORS):
        location = reply.headers.get("Location") if method == "POST" else None
        result_url = url if method in ("PUT", "PATCH") else location and _joined(url, location)
        operation = Operation(url, is_monitored=True, result_url=result_url)
        said = operation if settings.until or not one_value(_STATUS, content) else _by_status(operation, content)
        return said._replace(url=_joined(url, monitor)) if said.phase is Phase.RUNNING else said
    if reply.status == 202 and (location := _first_of(reply, _LOCATIONS)):
        return Operation(_joined(url, location))
    if reply.status == 202 and content.is_undecided:
        return Operation(url).lost("the reply that should name it broke off, or is too long")
    return Operation(url) if reply.status == 202 and method == "GET" else None


def needs_body(settings: Follow, operation: Operation) -> bool:
    """Whether the next reply has to be read before it can be judged."""
    selectors = [settings.result, *(one.selector for one in (*settings.until, *settings.failed))]
    is_selected = any(selector and selector.needs_body for selector in selectors)
    return operation.phase is Phase.RUNNING and (operation.is_monitored or is_selected)


def after_poll(settings: Follow, operation: Operation, reply: Reply, content: Content) -> Operation:
    """For a reply that is no passing fault."""
    status = reply.status
    location = reply.headers.get("Location")
    is_running = operation.phase is Phase.RUNNING
    if is_running and settings.failed and all_hold(settings.failed, content):
        return operation._replace(phase=Phase.FAILED, why="its reply meets `follow.failed`")
    if location and (status == 303 or status in _MOVED):
        if operation.redirects >= _MOST_REDIRECTS:
            return operation.lost(f"its `Location` loops: {_MOST_REDIRECTS} redirects in a row led nowhere")
        phase = Phase.DONE if status == 303 else operation.phase
        back_to = operation.redirected_from or (operation.url if status in (302, 307) else None)
        moved = operation._replace(url=_joined(operation.url, location), phase=phase, redirects=operation.redirects + 1)
        return moved._replace(redirected_from=None if status == 303 else back_to)
    if not 200 <= status < 300:
        return operation.lost(f"the API answered {status} to {'a poll' if is_running else 'the call for its result'}")
    after = _after_a_success(settings, operation._replace(redirects=0, redirected_from=None), reply, content)
    is_unchanged = (after.phase, after.url) == (operation.phase, operation.url)
    return after._replace(url=operation.redirected_from) if is_unchanged and operation.redirected_from else after


def _after_a_success(settings: Follow, operation: Operation, reply: Reply, content: Content) -> Operation:
    status = reply.status
    location = reply.headers.get("Location")
    is_running = operation.phase is Phase.RUNNING
    if is_running and settings.until:
        has_succeeded = all_hold(settings.until, content)
        if content.is_undecided:
            return operation.lost("a poll's reply is too large for `follow.until`, or cannot be unpacked")
        return _succeeded(operation, settings.result, content) if has_succeeded else operation
    if is_running and operation.is_monitored and (status != 202 or one_value(_STATUS, content)):
        return _by_status(operation, content, settings.result)
    if status == 202:
        moves_on = location and not operation.is_monitored
        return operation._replace(url=_joined(operation.url, location or "")) if moves_on else operation
    if is_running and settings.result is not None:
        return _succeeded(operation, settings.result, content)
    return operation._replace(phase=Phase.SUCCEEDED)


def _by_status(operation: Operation, content: Content, result: Selector | None = None) -> Operation:
    if (status := one_value(_STATUS, content)) is None:
        return operation.lost("a poll's reply has no `status`")
    if status.lower() in _ENDS_BADLY:
        return operation._replace(phase=Phase.FAILED, why=f"its status is {status}{_reason_in(content)}")
    return _succeeded(operation, result, content) if status.lower() == "succeeded" else operation


def _succeeded(operation: Operation, result: Selector | None, content: Content) -> Operation:
    named = one_value(result, content) if result else operation.is_monitored and one_value(_RESOURCE, content)
    if result is not None and not named:
        return operation.lost("it has ended, and `follow.result` finds no URL")
    url = _joined(operation.url, named) if named else operation.result_url
    phase = Phase.SUCCEEDED if url is None else Phase.DONE
    return operation._replace(url=url or operation.url, phase=phase, is_confirmed=True)


def _reason_in(content: Content) -> str:
    said = ": ".join(filter(None, (one_value(selector, content) for selector in _REASONS)))
    return f", with the error {said[:_LONGEST_REASON]!r}" if said else ""


def _first_of(reply: Reply, names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(reply.headers.get, names)), None)


def _joined(base: str, reference: str) -> str:
    """One that is no URL is refused when it is to be called."""
    try:
        return urljoin(base, reference.strip())
    except ValueError:
        return ""
