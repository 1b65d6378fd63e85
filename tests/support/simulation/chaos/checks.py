"""The promises, each as a check on a finished seed. Every exception is one that the manual makes too."""

from collections import Counter
from itertools import combinations, pairwise, permutations
from math import inf

from tests.support.simulation.chaos.api import FALSE_SUCCESSES

_UNDER_WAY = ("under_way", "waiting", "sending")
_SAYS_SAVED = ("saved", "delivered")
_SAYS_NOT_SAVED = ("rejected", "expired", "missing", "not_saved")
_SAYS_NOT_SENT = ("outbox_failed", "journal_failed", "duplicate")


class Checks:
    def __init__(self, plan, history, api, records, calls_logged):
        self._plan = plan
        self._api = api
        self._history = history
        self._troubles = history.troubles
        self._sends = history.sends
        self._writes = history.writes
        self._records = records
        self._jobs = {record.id: record for record in records if record.is_job}
        self._sent_as_jobs = {self._sends[job.correlation_id] for job in self._jobs.values()}
        self._calls_logged = {call["correlation_id"]: call for call in calls_logged if "client_left_ms" in call}

    def run(self):
        self.requests_arrive_whole()
        self.no_call_is_saved_twice()
        self.no_reference_is_saved_twice_under_once()
        self.no_resend_that_the_proxy_could_know_is_saved_again()
        self.nobody_gets_anothers_reply()
        self.accepted_writes_are_saved_or_listed()
        self.saved_writes_are_heard_of_or_listed()
        self.what_the_proxy_says_is_true()
        self.writes_for_a_record_arrive_in_order()
        self.jobs_are_first_tried_in_order()
        self.nothing_is_stuck()
        self.saved_jobs_are_found()

    def is_at_rest(self):
        return not (self._stuck() or self._not_found())

    def requests_arrive_whole(self):
        assert not self._history.mangled, f"{self._history.mangled[0].name} did not arrive as it was sent"

    def no_call_is_saved_twice(self):
        for send in self._sends.values():
            assert send.write.is_repeatable or len(send.saved_at) <= 1, f"{send.name} was saved twice"

    def no_reference_is_saved_twice_under_once(self):
        saves = Counter()
        for send in self._sends.values():
            if self._plan.once and send.write.kind == "order":
                saves[send.write.record] += len(send.saved_at)
                assert saves[send.write.record] <= 1, f"{send.name} was saved twice under once"

    def no_resend_that_the_proxy_could_know_is_saved_again(self):
        for write in self._writes:
            saved = [send for send in write.sends if send.saved_at and not write.is_repeatable]
            for first, again in pairwise(saved):
                reason = self._reason_to_stop(first, again)
                assert not reason, f"{again.name} saved {first.name} again, though {reason}"

    def nobody_gets_anothers_reply(self):
        for send in self._sends.values():
            job = self._jobs.get(send.job_id)
            if (name := job.correlation_id if job else send.receipt) is not None:
                owner = self._sends.get(name)
                is_its_own = owner and (owner.write is send.write or self._may_be_mistaken_for(send, owner))
                assert is_its_own, f"{send.name} got the answer to {name}"

    def accepted_writes_are_saved_or_listed(self):
        for send in self._sends.values():
            if send.job_id:
                assert send.job_id in self._jobs, f"{send.name} was accepted, and has no job"
                job = self._jobs[send.job_id]
                is_in_sight = job.is_open or job.state in _UNDER_WAY  # the latter has a check of its own
                owner = self._sends[job.correlation_id]
                is_saved = send.write.is_saved or (owner.saved_at and self._may_be_mistaken_for(send, owner))
                assert is_saved or is_in_sight, f"{send.name} was accepted, and is neither saved nor listed"

    def saved_writes_are_heard_of_or_listed(self):
        for write in filter(lambda write: write.is_saved, self._writes):
            if {"store", "kill"} <= self._troubles and not (self._plan.once and write.kind == "order"):
                continue  # calls go on while the journal fails, and what it holds in memory dies with its process
            was_told = any(send.is_confirmed or self._heard_the_api(send) for send in write.sends)
            was_told |= self._plan.once and any(send.reply.error == "duplicate" for send in write.sends)
            is_listed = any(self._stands_for_a_save(record, write) for record in self._records_of(write))
            assert was_told or is_listed, f"{write.name} is saved, and lost from sight"

    def what_the_proxy_says_is_true(self):
        for send in self._sends.values():
            if send.reply.error in _SAYS_NOT_SENT:
                # After a lookup has proved a write missing, the error is about sending it again.
                may_be_proved_missing = self._plan.has_lookup and send.write.kind == "order"
                counts_as_sent = send.saved_at if may_be_proved_missing else send.arrived_at
                assert not counts_as_sent, f"{send.name} was sent, though its client got {send.reply.error}"
        for record in self._records:
            send = self._sends[record.correlation_id]
            needs_proof = record.is_job or (self._plan.once and send.write.kind == "order")
            if record.state in _SAYS_SAVED and (needs_proof or not self._had_a_false_success(send.write)):
                assert send.write.is_saved, f"{send.name} is called {record.state}, and is not saved"
            was_sent_again = sum(other.correlation_id == send.name for other in self._records) > 1  # after a lookup
            if record.state in _SAYS_NOT_SAVED and not was_sent_again:
                assert not send.saved_at, f"{send.name} is called {record.state}, and is saved"

    def writes_for_a_record_arrive_in_order(self):
        for earlier, later in combinations(self._writes, 2):
            if earlier.record is None or (earlier.client, earlier.record) != (later.client, later.record):
                continue
            if not self._is_known_as_one_record(earlier, later):
                continue
            later_saves = [time for send in later.sends if not send.is_rerun for time in send.saved_at]
            for send in self._jobs_promised(earlier):
                if later_saves and send.saved_at and self._has_to_wait(later, send):
                    assert max(send.saved_at) < min(later_saves), f"{send.name} was saved after {later.name}"

    def jobs_are_first_tried_in_order(self):
        """Across records too: a job has no reason to step aside before the API has refused it."""
        if not self._has_one_queue():
            return
        for earlier, later in permutations(self._sends.values(), 2):
            is_plain = earlier.write.kind == "order" and earlier.job_id and self._is_alone_on_its_record(earlier)
            is_followed = earlier.write.client == later.write.client and earlier.began < later.began
            if is_plain and is_followed and earlier.credential == later.credential:
                assert earlier.arrived_at[:1] < later.arrived_at[:1] or not later.arrived_at, (
                    f"{later.name} went before {earlier.name}"
                )

    def nothing_is_stuck(self):
        assert not self._stuck(), f"{self._stuck()[0].correlation_id} is stuck"

    def saved_jobs_are_found(self):
        assert not self._not_found(), f"{self._not_found()[0].correlation_id} was never found"

    def _reason_to_stop(self, first, again):
        """None where the manual lets a resend through."""
        plan = self._plan
        has_reference = plan.has_reference and first.write.kind == "order"
        has_same_content = first.stamp == again.stamp or plan.ignores_stamps
        is_copy = has_same_content and first.credential == again.credential
        if self._troubles & {"store", "freeze"} or self._was_interrupted(first, again):
            return None
        if first in self._sent_as_jobs and is_copy and self._was_a_job_by(first, again.began):
            has_key = first.write.key and plan.trusts_keys
            was_promised = any(send.is_confirmed or send.was_crossed for send in self._since(first, again))
            # A job's reply that was cut short is given again as its status alone, which holds no receipt.
            was_promised |= any(send.reply.status == 201 for send in self._since(first, again))
            wants_no_answer = self._calls_logged.get(first.name, {}).get("client_left_ms", inf) <= 100
            if has_reference or has_key or not (was_promised or (wants_no_answer and not plan.dedupe)):
                return "it is the copy of a job"
        if any(send.is_confirmed or self._heard_the_api(send) for send in self._since(first, again)):
            return None
        if first in self._sent_as_jobs or "500" in first.answers or self._had_a_false_success(first.write):
            return None
        if "spool" in self._troubles and len(first.body) > 1000:  # with no room for a body, none can be compared
            return None
        if plan.dedupe and (is_copy or (has_reference and has_same_content)):
            return "the route has dedupe"
        if plan.has_lookup and has_reference and is_copy:
            return "the route has a lookup"
        logged = self._calls_logged.get(first.name, {})
        was_held = logged.get("wait_ms") and logged["client_left_ms"] > 100  # one that closes at once has not given up
        is_next = len(self._since(first, again)) == 1
        if was_held and is_copy and is_next and plan.instances == 1 and "kill" not in self._troubles:
            return "the proxy had delayed it"
        return None

    def _was_a_job_by(self, send, time):
        """Until then, only its own instance knows of it."""
        return self._plan.instances == 1 or send.job_id or time > send.began + self._plan.outbox["after"] + 0.1

    def _had_a_false_success(self, write):
        """Which counts as a success for a client that waits, since that client reads the reply itself."""
        return any(FALSE_SUCCESSES.intersection(send.answers) for send in write.sends)

    def _may_be_mistaken_for(self, send, other):
        """For an identical write of one client, such as the second 5 of "5, 3, 5". It must not vanish that way."""
        one, its = send.write, other.write
        has_same_content = send.body == other.body or (self._plan.ignores_stamps and one.fields == its.fields)
        if (one.client, one.path) != (its.client, its.path) or not has_same_content:
            return False
        if any(record.is_open and f"{send.name}) differed from this one" in record.note for record in self._records):
            return True  # the proxy had delayed the other, whose entry stays open and names this one
        is_listed = any(record.is_open and record.correlation_id == send.name for record in self._records)
        # The other lay in a frozen instance or a stalled commit while the writes between went, and so stands for it.
        between = self._writes[self._writes.index(its) + 1 : self._writes.index(one)]
        saves = [time for write in between for send in write.sends for time in send.saved_at]
        passed_at = min(send.began, max(saves, default=inf))
        went_in_its_place = not other.is_confirmed and all(time > passed_at for time in other.arrived_at)
        return bool(self._troubles & {"store", "freeze", "kill"}) and (is_listed or went_in_its_place)

    def _is_known_as_one_record(self, one, other):
        """Two lines of an order are not: each is bound only to the order."""
        replace_one_url = one.path == other.path and (one.is_repeatable or other.is_repeatable)
        return replace_one_url or (self._plan.has_reference and "order" in (one.kind, other.kind))

    def _has_to_wait(self, later, job):
        if self._plan.outbox_is_for_all or later.kind == "order":
            return True
        # A write with no outbox waits for no job. It holds one back, unless that is already on its way.
        was_on_its_way = min(send.began for send in later.sends) > max(job.saved_at) - 0.1
        return not (was_on_its_way or self._troubles & {"store", "freeze"})

    def _since(self, first, again):
        return [send for send in first.write.sends if first.began <= send.began < again.began]

    def _was_interrupted(self, first, again):
        """By a different write for its record, after which the same request is a new wish."""
        for other in self._sends.values():
            is_same_record = other.write.record is not None and other.write.record == first.write.record
            is_copy = (other.write, other.stamp, other.credential) == (first.write, first.stamp, first.credential)
            came_between = any(first.began < time < again.saved_at[0] for time in (other.began, *other.arrived_at))
            if is_same_record and not is_copy and other is not again and came_between:
                return True
        return False

    def _heard_the_api(self, send):
        """Whatever it said: a client that gets a 500 for a saved write is no worse off than without a proxy."""
        is_the_apis = send.reply.status >= 200 and send.reply.error is None and send.reply.status not in (502, 504, 524)
        is_about_the_save = send.saved_at or "outrigger-replayed" in send.reply.headers
        return send.was_crossed or (is_the_apis and (is_about_the_save or FALSE_SUCCESSES.intersection(send.answers)))

    def _stands_for_a_save(self, record, write):
        if record.state in _SAYS_SAVED:  # by a delivery, a lookup, or a success with its key
            return record.is_job or self._plan.has_lookup or write.key or self._plan.generates_keys
        return record.state not in _SAYS_NOT_SAVED and (record.is_open or record.state in _UNDER_WAY)

    def _records_of(self, write):
        return [record for record in self._records if self._sends[record.correlation_id].write is write]

    def _jobs_promised(self, write):
        promised = [self._jobs[send.job_id] for send in write.sends if send.job_id and not send.is_rerun]
        return [self._sends[job.correlation_id] for job in promised]

    def _has_one_queue(self):
        plan = self._plan
        is_serial = plan.outbox and plan.outbox_is_for_all and plan.outbox.get("parallel", 1) == 1
        return is_serial and not self._troubles & {"store", "freeze", "kill", "spool"}

    def _is_alone_on_its_record(self, send):
        others = (other for other in self._sends.values() if other.write.record == send.write.record)
        return all(other is send for other in others)

    def _stuck(self):
        """A job may wait behind an unknown write for its record."""

        def record_of(record):
            return self._sends[record.correlation_id].write.record

        in_doubt = {record_of(record) for record in self._records if record.state == "unknown"}
        return [
            record
            for record in self._records
            if record.state in _UNDER_WAY and not record.is_open
            if not (record.state == "waiting" and record_of(record) in in_doubt)
        ]

    def _not_found(self):
        """A record proves nothing where several writes have had its reference."""
        if not self._plan.has_lookup or self._api.number_field != "no":
            return []
        unknown = [(job, self._sends[job.correlation_id]) for job in self._jobs.values() if job.state == "unknown"]
        saved = [(job, send) for job, send in unknown if send.write.kind == "order" and send.saved_at]
        return [job for job, send in saved if self._is_alone_on_its_record(send)]
