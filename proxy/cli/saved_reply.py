"""Tries a reply, as `curl -i` saves it, against the rules for a call."""

import re
import time
from pathlib import Path

from proxy.config.models import Policy, ReplyRule
from proxy.config.selectors import Content
from proxy.config.values import format_duration
from proxy.failure import StartError
from proxy.message import Reply
from proxy.policy.events import FirstEvent, is_stream
from proxy.policy.idempotency import Idempotency
from proxy.policy.usage import Usage
from proxy.policy.verdict import BUILT_IN, Effect, first_match, judge

_HEAD = re.compile(rb"\s*HTTP/[0-9.]+ ([0-9]{3})[^\n]*\n?((?:[^\r\n]+(?:\r?\n|\Z))*)(?:\r?\n)?")


def read_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise StartError(f"{path}: cannot read the file ({error.strerror})") from None


def read_reply(path: str) -> Reply:
    data = read_file(path)
    if not (head := _HEAD.match(data)):
        raise StartError(f"{path}: begin with a status line such as `HTTP/1.1 429`, as `curl -i` does")
    while later := _HEAD.match(data, head.end()):  # after a 100, or a proxy's answer to CONNECT
        head = later
    reply = Reply.made(int(head[1]), "", data[head.end() :])
    reply.remove("Content-Type")
    for line in head[2].decode("latin-1").splitlines():
        name, _, value = line.partition(":")
        reply.add(name.strip(), value.strip())
    return reply


def tried(reply: Reply, policy: Policy, call: Idempotency) -> tuple[ReplyRule | None, dict[str, object]]:
    """The rule that matches, and what would follow."""
    content = FirstEvent(reply).content() if is_stream(reply) else Content("", reply.headers, reply.body)
    rule = first_match(policy.replies, reply.status, content)
    verdict = judge(reply, policy.retry, call, time.time, rule, content)
    rule = rule or first_match(BUILT_IN, reply.status, content)
    attempts = policy.retry.throttled_attempts if verdict.is_free else policy.retry.attempts
    actual = policy.cost and policy.cost.actual
    wait = verdict.hints.delay
    return rule, {
        "status": reply.status,
        "means": "throttled" if verdict.throttled else rule and rule.means,
        "retried": verdict.transient and attempts > 1 and (call.repeatable or verdict.effect is Effect.NONE),
        "in_doubt": call.write and verdict.effect is Effect.UNKNOWN,
        "wait": None if wait is None else format_duration(wait),
        "cost": actual and Usage(reply, actual, None).end().get(actual),
    }
