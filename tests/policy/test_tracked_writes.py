"""Which writes are remembered for their duplicates, and for how long."""

import weakref
from types import SimpleNamespace

import pytest

from proxy.message import Reply
from proxy.pipeline.duplicates import Duplicates, Tracked

ENTRY = SimpleNamespace(id="1")


class Body:
    """Stands for a call, which its fingerprint's function keeps alive."""

    def __init__(self, text):
        self.text = text

    def __call__(self):
        return self.text


def write(body="a", *, url="/", arrived=0, left=True, reference=None):
    tracked = Tracked(SimpleNamespace(ended=left), "ann", url, 1, arrived, Body(body))
    tracked.reference = reference
    return tracked


def under_way(duplicates, tracked, replaces=False):
    duplicates.guard(tracked)
    duplicates.send(tracked, replaces=replaces)
    return tracked


def kept(duplicates, tracked, reply=None):
    duplicates.keep(under_way(duplicates, tracked), ENTRY, reply, 10)
    duplicates.end(tracked)
    return tracked


def remembers_nothing(duplicates):
    return not any(vars(duplicates).values())


@pytest.fixture
def duplicates():
    return Duplicates()


def test_write_is_no_duplicate_while_none_is_remembered(duplicates):
    assert not duplicates.may_be_one(write())


def test_write_whose_client_still_waits_is_not_abandoned(duplicates):
    under_way(duplicates, write(left=False))
    assert duplicates.abandoned(write()) is None


def test_write_that_was_overtaken_has_no_duplicates(duplicates):
    older = under_way(duplicates, write())
    under_way(duplicates, write("b", left=False), replaces=True)
    assert duplicates.abandoned(write()) is None
    duplicates.keep(older, ENTRY, None, 10)
    assert duplicates.missed(write(), 0) is None


def test_missed_write_that_is_overtaken_is_forgotten(duplicates):
    kept(duplicates, write())
    under_way(duplicates, write("b"), replaces=True)
    assert duplicates.missed(write(), 0) is None


@pytest.mark.parametrize(
    ("bodies", "arrived", "overtakes"),
    [("ab", 5, True), ("ab", 4, False), ("aa", 6, False), ((None, None), 6, True)],
    ids=["at one moment", "came earlier", "identical", "bodies unknown"],
)
def test_only_a_newer_and_different_write_overtakes(duplicates, bodies, arrived, overtakes):
    first = under_way(duplicates, write(bodies[0], arrived=5))
    under_way(duplicates, write(bodies[1], arrived=arrived), replaces=True)
    assert first.overtaken is overtakes


def test_reference_is_waited_for_only_at_the_same_url(duplicates):
    first = under_way(duplicates, write(reference="17", url="/orders"))
    found = [duplicates.abandoned_of_reference(write("b", reference="17", url=url)) for url in ("/orders", "/bills")]
    assert found == [first, None]


def test_missed_write_is_found_until_its_time_ends(duplicates):
    first = kept(duplicates, write())
    assert [duplicates.missed(write(), now) for now in (9.9, 10)] == [first, None]


def test_missed_write_is_found_after_another_of_its_shape_is_forgotten(duplicates):
    kept(duplicates, write("a"))
    duplicates.forget(kept(duplicates, write("b")))
    assert duplicates.may_be_one(write("a"))


def test_forgetting_a_write_spares_the_copy_that_took_its_place(duplicates):
    first, second = kept(duplicates, write()), kept(duplicates, write())
    duplicates.forget(first)
    assert duplicates.missed(write(), 0) is second


def test_write_that_ends_leaves_nothing_behind(duplicates):
    tracked = under_way(duplicates, write(reference="17"))
    call = weakref.ref(tracked.fingerprint)
    duplicates.end(tracked)
    assert (remembers_nothing(duplicates), call()) == (True, None)


def test_missed_writes_leave_nothing_behind_once_their_time_is_over(duplicates):
    for body in "aab":
        kept(duplicates, write(body))
    duplicates.sweep(11)
    assert remembers_nothing(duplicates)


def test_write_that_is_forgotten_before_its_end_does_not_keep_its_fingerprint(duplicates):
    duplicates.keep(tracked := under_way(duplicates, write()), ENTRY, None, 10)
    duplicates.forget(tracked)
    duplicates.end(tracked)
    assert tracked.fingerprint() is None


def test_oldest_replies_go_once_64_mib_are_held(duplicates):
    reply = Reply.made(201, "text/plain", bytes(1 << 20))
    for number in range(64):
        kept(duplicates, write(str(number)), reply)
    assert [duplicates.missed(write(body), 0) is not None for body in "01"] == [False, True]


def test_write_without_a_reference_overtakes_none_by_it(duplicates):
    first = under_way(duplicates, write())
    under_way(duplicates, write("b", url="/other"))
    assert not first.overtaken


def test_write_that_has_ended_is_not_guarded_again(duplicates):
    duplicates.end(tracked := write())
    duplicates.answer_for(tracked)
    assert remembers_nothing(duplicates)


@pytest.mark.parametrize("part", ["block", "trailers", "who", "url"])
def test_head_trailers_and_address_count_towards_what_is_held(duplicates, part):
    tracked, reply = write(), Reply.made(201, "text/plain", b"")
    setattr(reply if part in ("block", "trailers") else tracked, part, "x" * (64 << 20))
    assert duplicates.missed(kept(duplicates, tracked, reply), 0) is None
