"""What a call's attempts so far allow next, and what its client gets."""

from random import Random

import pytest
from multidict import CIMultiDict

from proxy.failure import Failure
from proxy.message import Reply, Request
from proxy.policy.budget import Budgets
from proxy.policy.idempotency import idempotency_by
from proxy.policy.progress import Progress
from proxy.policy.retry import Retries
from proxy.policy.verdict import judge, judge_failure
from tests.support.simulation.stage import policy_of

READ, PUT = idempotency_by("GET", True, False, False), idempotency_by("PUT", True, False, False)
POST, KEYED = idempotency_by("POST", False, False, False), idempotency_by("POST", False, True, False)
CONDITIONAL, UNLISTED_READ = idempotency_by("PUT", True, False, True), idempotency_by("HEAD", False, False, False)
LOST, UNSENT = Failure("upstream_closed", sent=True, transient=True), Failure("connect_failed", transient=True)
NOT_PROCESSED = 423


class Attempts:
    """A call whose attempts ended so: each with a status or a failure."""

    def __init__(self, call, *outcomes, headers=(), **retry):
        self._call, self._policy = call, policy_of(retry={"not_processed": [NOT_PROCESSED]} | retry)
        self.budgets, request = Budgets(), Request()
        request.headers, request.target = CIMultiDict(headers), "/"
        self.retries = Retries(self._policy, request, call, self.budgets, "api.test")
        for outcome in outcomes:
            self.add(outcome)

    def judged(self, outcome, hint=None):
        if isinstance(outcome, Failure):
            return outcome, judge_failure(outcome)
        reply = Reply.made(outcome, "text/plain", b"")
        if hint:
            reply.add("Retry-After", str(hint))
        return reply, judge(reply, self._policy.retry, self._call, lambda: 0)

    def add(self, outcome, hint=None):
        outcome, self._verdict = self.judged(outcome, hint)
        self.retries.learn(outcome, self._verdict)
        return self

    def delay(self, now=0, until=1000, seed=0):
        return self.retries.delay(self._verdict, now, until, Random(seed))


@pytest.mark.parametrize(
    ("outcomes", "state"),
    [
        ([503, NOT_PROCESSED], Progress.DECLINED),
        ([503, 503], Progress.DECLINED),
        ([503, 201], Progress.SAVED),
        ([LOST, 201], Progress.SAVED),
        ([LOST, 503, 201], Progress.SAVED),
        ([LOST, UNSENT], Progress.IN_DOUBT),
    ],
    ids=str,
)
def test_what_is_known_of_a_write(outcomes, state):
    assert Attempts(KEYED, *outcomes).retries.progress == state


@pytest.mark.parametrize("outcomes", [[LOST], [LOST, 503]], ids=str)
def test_write_in_doubt_is_unknown_whether_or_not_its_client_took_the_answer(outcomes):
    assert Attempts(KEYED, *outcomes).retries.in_doubt


@pytest.mark.parametrize(("outcomes", "safe"), [([202], True), ([LOST, 503], False)], ids=str)
def test_condition_stops_a_resend_only_in_doubt(outcomes, safe):
    assert Attempts(CONDITIONAL, *outcomes).retries.is_safe(0) is safe


def test_write_that_never_left_may_be_sent_although_a_newer_one_has_its_reference():
    retries = Attempts(POST, UNSENT).retries
    retries.overtaken = True
    assert retries.is_safe(0)


def test_key_counts_until_the_moment_when_it_expires():
    retries = Attempts(KEYED, LOST).retries
    retries.key_expires_at = 5
    assert (retries.is_safe(4.9), retries.is_safe(5)) == (True, False)


def test_no_backoff_begins_that_would_outlast_the_key():
    call = Attempts(KEYED).add(503, hint=3)
    call.retries.key_expires_at = 12
    assert call.delay(now=10) is None


@pytest.mark.parametrize(
    ("call", "earlier", "status", "retry", "follows"),
    [
        (READ, [], 503, {"attempts": 2}, True),
        (READ, [503], 503, {"attempts": 2}, False),
        (READ, [], 503, {"budget": 0}, False),
        (READ, [], 429, {"throttled_attempts": 2, "budget": 0}, True),
        (READ, [429], 429, {"throttled_attempts": 2}, False),
        (READ, [], 404, {}, False),
        (POST, [], 503, {}, False),
        (POST, [], NOT_PROCESSED, {}, True),
        (KEYED, [], 409, {}, False),
        (KEYED, [LOST], 409, {}, True),
        (KEYED, [LOST], 422, {}, False),
    ],
)
def test_retry_is_foreseen_from_the_head_of_a_reply(call, earlier, status, retry, follows):
    attempts = Attempts(call, *earlier, **retry)
    assert attempts.retries.could_follow(attempts.judged(status)[1], 0) is follows


def test_retry_may_leave_at_the_last_moment_and_its_jitter_takes_it_no_further():
    assert Attempts(READ).add(502, hint=30).delay(now=10, until=40) == 30


def test_calls_with_one_hint_come_back_spread_over_a_tenth_of_it():
    delays = [Attempts(READ).add(502, hint=100).delay(seed=seed) for seed in range(100)]
    assert 100 <= min(delays) < 101 and 109.5 < max(delays) <= 110


@pytest.mark.parametrize("succeeds", [True, False])
def test_retry_that_succeeds_or_is_never_sent_goes_back_to_the_budget(succeeds):
    call = Attempts(READ, 503, budget=1)
    call.delay()
    if succeeds:
        call.add(200)
    call.retries.conclude(None if succeeds else Failure("paused"))
    assert call.budgets.has_room("api.test", 1, 0)


def test_first_cause_of_a_doubt_is_the_one_reported():
    timed_out = Failure("upstream_timeout", sent=True, timeout=("attempt", 1))
    assert Attempts(KEYED, timed_out, LOST).retries.conclude().timeout == ("attempt", 1)


def test_resend_that_never_left_does_not_hide_the_reply_of_the_gateway():
    assert isinstance(Attempts(KEYED, 502, UNSENT).retries.conclude(), Reply)


def test_duplicate_of_an_unknown_write_is_unknown_although_it_never_left():
    call = Attempts(KEYED)
    call.retries.inherit_doubt(100)
    assert call.add(UNSENT).retries.conclude().code == "outcome_unknown"


def test_read_that_is_not_repeatable_is_unknown_without_a_reply():
    assert Attempts(UNLISTED_READ, LOST).retries.conclude().code == "outcome_unknown"


def test_client_that_did_not_finish_its_write_is_told_so():
    unfinished = Failure("client_timeout", sent=True, unfinished=True)
    assert Attempts(POST, unfinished).retries.conclude() is unfinished


@pytest.mark.parametrize(("refusal", "told"), [("shutting_down", "shutting_down"), ("paused", "connect_failed")])
def test_of_the_refusals_only_a_stop_hides_an_earlier_failure(refusal, told):
    assert Attempts(READ, UNSENT).retries.conclude(Failure(refusal)).code == told


def test_401_to_a_signed_call_is_passed_on_if_no_earlier_attempt_left():
    retries = Attempts(READ, UNSENT, 401, headers={"Authorization": "Hawk id=ann, mac=1"}).retries
    assert retries.conclude() is retries.last_reply
