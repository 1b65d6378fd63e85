import pytest

from tests.support.simulation.chaos import check_seed
from tests.support.simulation.chaos.plan import FIRST_SEED_WITH_A_LOGIN
from tests.support.sweeps import sweep


@pytest.mark.parametrize("first", sweep(range(0, 3000, 100), quick=2))
def test_no_write_is_saved_twice_lost_reordered_or_answered_to_another(first):
    assert sum(check_seed(seed)[1] for seed in range(first, first + 100)) > 100


@pytest.mark.parametrize("first", sweep(range(FIRST_SEED_WITH_A_LOGIN, FIRST_SEED_WITH_A_LOGIN + 1000, 50), quick=1))
def test_the_same_holds_when_the_proxys_own_tokens_expire(first):
    assert sum(check_seed(seed)[1] for seed in range(first, first + 50)) > 25


RARE = {
    "a program that is told `duplicate` closes no entry of another with its key": 9624,
    "under dedupe, the resend of a client that closed at once joins its job": 18394,
    "an instance that has just stored a job does not count as silent": 22724,
    "a claim that was refused while the store was down is not granted later": 29390,
    "a DELETE is stored before another instance can replay the reply that it outdates": 34233,
    "a job that is stored after a later one for its record is joined by no copy": 37225,
    "a control that was deleted under once teaches no field": 39368,
    "a named copy waits for a first try whose client closed at once": 39842,
    "a control that was deleted without once teaches no field": 41956,
    "with a lookup, a held write is not sent after its resend": 46272,
    "under dedupe, a held write is not sent after its resend with a new token": 61250,
    "a write that waits for a lookup is not sent once its resend has taken the record": 73336,
    "a write that a frozen instance sends late stands for its copy after that": 74468,
    "a nameless copy waits to see whether the client of another instance's first try has left": 79048,
    "a DELETE while the store is down": 87940,
    "no write goes past the jobs of an earlier run while the store has failed since the start": 88804,
    "the resend of a client that left while its job was being stored joins that job": 94808,
    "a write whose client left during a claim that was refused does not wait for itself": 102313,
    "a missed reply that was taken is not given out again by another instance": 117445,
    "a job whose resend has joined it is not joined by the next copy at another instance": 125765,
    "the instance that leads does not go past a job that another has just stored": 125799,
    "a nameless job that a stalled commit hid from its resend leaves the next copy listed": 130626,
    "a write that was proved missing gets `journal_failed` if its resend cannot be claimed": 135847,
    "a nameless copy waits until another instance has answered its job's client, or seen it leave": 137770,
    "with two instances, a PUT is sent again in place of a missed reply that may be outdated": 126965,
    "a line does not go past its order while the journal cannot be read": 148096,
    "the end of a call whose job was stored in doubt does not end that job's later try": 152145,
    "a kill just after a 202 leaves the next copy listed": 174939,
    "a change that waits in memory does not hide a DELETE that was stored since": 194014,
    "a DELETE under once does not go on unrecorded": 226262,
    "a claim that waits in memory does not hide the job that its write has become": 254353,
    "a job whose commit stalled past a DELETE stands for the order after that": 258752,
    "a nameless write after a job's 201 is a new one, though that reply had been cut short": 276314,
    "a write that differs from a delayed one only in its nonce is named by that one's open entry": 501374,
    "a job that got a 401 is not sent again past a newer write": 1000385,
}


@pytest.mark.parametrize("case", RARE)
def test_rare_case(case):
    assert check_seed(RARE[case])[1] > 0


def test_the_same_holds_in_each_engines_sql(both_engines):
    assert sum(check_seed(seed)[1] for seed in range(0, 200, 5)) > 40
