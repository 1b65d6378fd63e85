"""Saved or not? Nobody reads a job's reply, and `once` acts on a reply for weeks, so success needs proof."""

from enum import StrEnum
from typing import NamedTuple

from proxy.config.models import Policy
from proxy.config.selectors import LARGEST_BODY
from proxy.failure import Failure
from proxy.message import Headers, Reply
from proxy.policy.error_bodies import holds_an_error
from proxy.policy.idempotency import Idempotency
from proxy.policy.verdict import Effect, Verdict, with_whole_body

_ADVICE = {
    303: "If this API redirects after saving, add `replies: [{status: 303, means: settled}]`.",
    503: "If this API saves nothing when it answers 503, add `retry: {not_processed: [503]}`.",
}


class Proof(StrEnum):
    SAVED = "saved"
    NOT_SAVED = "not_saved"
    UNKNOWN = "unknown"


class Judgement(NamedTuple):
    proof: Proof
    why: str | None = None  # for the entry of a write that stays unknown


class Evidence:
    """What the attempts of one write show together."""

    def __init__(self, policy: Policy, call: Idempotency, expects_data: bool, earlier: Proof = Proof.NOT_SAVED) -> None:
        """`expects_data` says that the write is JSON or XML, to which a web page is no answer."""
        self.latest: tuple[Reply | Failure, Verdict] | None = None
        self._policy = policy
        self._call = call
        self._expects_data = expects_data
        self._earlier = Judgement(earlier)

    def add(self, outcome: Reply | Failure, verdict: Verdict) -> None:
        self._earlier = self.judgement()
        self.latest = outcome, verdict

    def judgement(self, reply: Reply | None = None) -> Judgement:
        """`reply` stands for the latest attempt's, if more of its body is known by now."""
        if self.latest is None:
            return self._earlier
        own = self.of_latest(reply)
        if own.proof is Proof.SAVED or self._earlier.proof is Proof.NOT_SAVED:
            return own
        # A refusal says nothing of the attempts before it, unless a rule says so.
        speaks_for_all = self.latest[1].means == "settled" and self._earlier.proof is Proof.UNKNOWN
        return own if speaks_for_all else self._earlier

    def of_latest(self, reply: Reply | None = None) -> Judgement:
        assert self.latest is not None
        outcome, verdict = self.latest
        if isinstance(outcome, Failure):
            return Judgement(Proof.UNKNOWN if outcome.sent else Proof.NOT_SAVED)
        reply = reply or outcome
        return _of_reply(reply, with_whole_body(verdict, reply, self._policy, self._call), self._expects_data)


def expects_data(headers: Headers, body_start: bytes | bytearray) -> bool:
    label = headers.get("Content-Type", "").partition(";")[0].strip().lower()
    return label.endswith(("json", "xml")) or body_start.lstrip()[:1] in (b"{", b"[", b"<")


def _of_reply(reply: Reply, verdict: Verdict, expects_data: bool) -> Judgement:
    status = reply.status
    means = verdict.means
    not_processed = verdict.not_processed
    if means == "settled":
        return Judgement(Proof.NOT_SAVED if not_processed else Proof.SAVED)
    if verdict.effect is Effect.NONE or not_processed:
        return Judgement(Proof.NOT_SAVED)
    if verdict.effect is Effect.UNKNOWN or not_processed is False:
        return Judgement(Proof.UNKNOWN, "The API may have saved a part of it." if not_processed is False else None)
    if means in ("final", "spent", "token_expired"):
        return Judgement(Proof.NOT_SAVED)
    if 200 <= status < 300:
        return _of_success(reply, expects_data) if means is None else Judgement(Proof.UNKNOWN, _by_rule(means))
    if status >= 400 and verdict.effect is Effect.SUCCESS:  # what it was to delete is gone
        return Judgement(Proof.SAVED)
    if status in (307, 308) or 400 <= status < 500:
        return Judgement(Proof.NOT_SAVED)
    return Judgement(Proof.UNKNOWN, _ADVICE.get(status))


def _of_success(reply: Reply, expects_data: bool) -> Judgement:
    broke_off = not reply.whole and max(len(reply.body), reply.length) <= LARGEST_BODY
    if broke_off and reply.status == 200:  # the status that APIs put their errors in
        return Judgement(Proof.UNKNOWN, "The reply broke off, and may have held an error.")
    if holds_an_error(reply, expects_data):
        advice = "A rule under `replies` decides it: `final` if nothing was saved, or `settled` if it was."
        return Judgement(Proof.UNKNOWN, f"The reply holds an error, or cannot be unpacked. {advice}")
    return Judgement(Proof.SAVED)


def _by_rule(means: str) -> str:
    return f"A rule calls the reply `{means}`. If the API saves nothing then, add `not_processed: true` to that rule."
