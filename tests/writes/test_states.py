"""The table of states, said a second time by what each event does. A row that is added or changed has to pass here."""

import pytest

from proxy.writes import states
from proxy.writes.entry import SUPERSEDED, Job, Standing
from proxy.writes.proof import Proof
from proxy.writes.states import Event, State
from tests.support.journals import entry

SENT = "under_way unknown"  # a write whose process may still report its end
TRIED = "waiting sending job_unknown"  # the same for a job
OPEN = "unknown reply_missed missing failed"
LEFT = "waiting polling job_unknown rejected expired"  # jobs that a person may act on
MOVES = {
    "send": {"new unknown reply_missed": "under_way", "waiting": "sending"},
    "store": {"new": "waiting", "under_way": "sending", "unknown": "job_unknown"},
    "accepted": {"under_way": "followed", TRIED: "polling"},
    "saved": {f"{SENT} followed reply_missed": "saved", f"{TRIED} polling": "delivered"},
    "refused": {f"new {SENT} reply_missed": "not_saved", f"{TRIED} polling": "rejected"},
    "failed": {f"new {SENT} followed": "failed", TRIED: "rejected"},
    "doubted": {f"{SENT} followed": "unknown", f"{TRIED} polling": "job_unknown"},
    "unproved": {f"{SENT} reply_missed": "unproved", TRIED: "job_unknown"},
    "reply_missed": {SENT: "reply_missed", TRIED: "job_unknown"},
    "will_retry": {TRIED: "waiting"},
    "owner_lost": {"under_way followed": "unknown", "sending": "job_unknown"},
    "expire": {"waiting": "expired"},
    "found": {"unknown reply_missed missing": "saved", "waiting job_unknown": "delivered"},
    "absent": {"unknown": "missing", "job_unknown": "waiting"},
    "sent_again": {"reply_missed missing failed": "not_saved"},
    "confirm": {f"{OPEN} {LEFT} unproved resolved": "saved"},
    "deny": {f"{OPEN} saved unproved resolved delivered dropped": "not_saved"},
    "close": {OPEN: "resolved"},
    "retry": {f"{LEFT} delivered": "waiting"},
    "drop": {LEFT: "dropped", "delivered": "saved"},
}


def job(state, **fields):
    return entry("a" * 32, state, job=Job("http://a.test", "a.test", keep=60, deadline=0), request_size=9, **fields)


@pytest.mark.parametrize("event", [event.value for event in Event])
def test_event_moves_these_states_and_no_other(event):
    expected = {before: after for befores, after in MOVES[event].items() for before in befores.split()}
    table = states.TRANSITIONS
    assert {state: table[state][event] for state in State if event in table[state]} == expected


@pytest.mark.parametrize(
    ("group", "members"),
    [
        ("OPEN", OPEN),
        ("IN_LINE", "waiting sending"),
        ("ACTIVE", "waiting sending polling"),
        ("GOING_ON", "under_way followed waiting sending polling"),
        ("STUCK", "rejected job_unknown expired"),
        ("UNDELIVERED", f"{LEFT} sending"),
        ("BLOCKING", f"{TRIED} polling"),
        ("IN_DOUBT", "unknown job_unknown"),
        ("CLOSED", "saved not_saved unproved resolved delivered dropped"),
    ],
)
def test_group_of_states(group, members):
    assert set(getattr(states, group)) == set(members.split())


def test_people_see_a_states_own_name_but_for_these():
    renamed = {state.value: state.shown for state in State if state.shown != state.value}
    assert renamed == {
        "failed": "not_saved",
        "job_unknown": "unknown",
        "unproved": "unknown",
        "polling": "sending",
        "followed": "under_way",
    }


def test_step_that_the_table_lacks_changes_nothing():
    assert entry("a", "saved").after(Event.SEND, 5) is None


def test_write_is_in_doubt_from_the_moment_that_it_may_be_sent():
    sent = entry("a", "new", proof=Proof.NOT_SAVED).after(Event.SEND, 5)
    assert (sent.proof, sent.sends, sent.closed_at) == (Proof.UNKNOWN, 1, None)


def test_saved_write_has_its_time_until_a_person_denies_it():
    saved = entry("a").after(Event.FOUND, 5)
    assert (saved.saved_at, saved.closed_at, saved.after(Event.DENY, 6).saved_at) == (5, 5, None)


@pytest.mark.parametrize(("event", "size"), [(Event.SAVED, 9), (Event.REFUSED, 9), (Event.DROP, 0), (Event.CONFIRM, 0)])
def test_only_a_person_erases_a_jobs_request(event, size):
    assert job("job_unknown").after(event, 5).request_size == size


def test_overtaken_job_does_not_wait_to_be_sent_but_for_a_person():
    assert job("sending", standing=Standing.OVERTAKEN).after(Event.WILL_RETRY, 5).held == SUPERSEDED
