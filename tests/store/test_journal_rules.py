"""Which entry a write repeats, overtakes or settles, and how long entries stay."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import orjson
import pytest
from structlog.testing import capture_logs

from proxy.config.models import Server
from proxy.store import reconcile, retention
from proxy.store.database import StoreError
from proxy.store.entries import Entry, put_verdicts
from proxy.store.journal import Journal
from tests.support.journals import DAY, START, MemoryLiveness, Time, empty_database, entry, journal_in


class Rig:
    def __init__(self):
        self.database, self.living, self.time = empty_database(), MemoryLiveness({"live"}), Time()
        self.restart()

    def restart(self):
        self.journal = Journal(self.database, self.living, self.time.clock)

    def note(self, *entries):
        for one in entries:
            self.journal.save(one, lambda: None)

    async def flush(self):
        for _ in range(2):
            await self.journal.tend()
            await asyncio.sleep(0)

    async def store(self, *entries):
        self.note(*entries)
        await self.flush()

    async def duplicate(self, since=0, **fields):
        found = await self.journal.duplicate_of(entry("live-99", "under_way", **fields), since)
        return found and found.id

    def states(self):
        return {key: one.state for key, one in self.database.entries().items()}


@pytest.fixture
async def rig(both_engines):
    return Rig()


@pytest.fixture(params=["stored", "unsaved"])
def given(request, rig):
    """Every rule holds on disk and in memory alike."""

    async def give(*entries):
        rig.note(*entries)
        if request.param == "stored":
            await rig.flush()

    return give


@pytest.mark.parametrize(
    "stored, asked, matches",
    [
        ({}, {}, True),
        ({"state": "reply_missed"}, {}, True),
        ({"state": "under_way", "reference": "7"}, {"reference": "7", "fingerprint": "f2"}, False),
        ({"state": "saved", "closed_at": START}, {}, False),
        ({}, {"fingerprint": "f2"}, False),
        ({"fingerprint": None}, {"fingerprint": None}, False),
        ({}, {"caller": "bob"}, False),
        ({}, {"destination": "https://staging.test"}, False),
        ({"caller": None, "destination": None}, {}, True),
        ({}, {"since": START + 1}, False),
        ({"reference": "A"}, {"fingerprint": "f2", "reference": "A"}, True),
        ({"reference": "A"}, {"fingerprint": "f2", "reference": "A", "resource": "invoices"}, False),
        ({"reference": "A", "state": "reply_missed"}, {"fingerprint": "f2", "reference": "A"}, False),
        ({"reference": ""}, {"fingerprint": "f2", "reference": ""}, False),
        ({"reference": "\ud800"}, {"fingerprint": "f2", "reference": "\ud800"}, True),
        ({"reference": "\ud800"}, {"fingerprint": "f2", "reference": "\ud801"}, False),
    ],
)
async def test_what_a_write_repeats(rig, given, stored, asked, matches):
    await given(entry("live-1", **stored))
    assert await rig.duplicate(**asked) == ("live-1" if matches else None)


async def test_unknown_comes_first_and_then_the_latest(rig, given):
    await given(entry("a-1"), entry("a-2", time=START + 1), entry("a-3", "reply_missed", time=START + 2))
    assert await rig.duplicate() == "a-2"


@pytest.mark.parametrize("asked", [{}, {"fingerprint": "f2", "reference": "A"}])
async def test_write_under_way_in_a_dead_process_is_unknown(rig, asked):
    await rig.store(entry("live-1", "under_way", reference="A"))
    rig.living.discard("live")
    assert await rig.duplicate(**asked) == "live-1"


async def test_entry_that_is_being_forgotten_has_no_duplicate(rig):
    await rig.store(entry("a-1"))
    rig.journal.forget("a-1")
    await asyncio.sleep(0)
    assert await rig.duplicate() is None


async def test_unreadable_journal_raises_unless_memory_has_a_match(rig):
    rig.database.failing = True
    await rig.store(entry("a-1"))
    assert await rig.duplicate() == "a-1"
    with pytest.raises(StoreError):
        await rig.duplicate(fingerprint="f2")


async def test_duplicate_is_found_while_another_process_holds_the_write_lock(tmp_path):
    first, second = journal_in(tmp_path), journal_in(tmp_path)
    first.save(entry("a-1"), lambda: None)
    await first.close()
    with closing(sqlite3.connect(tmp_path / "journal.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await second.tend()
        assert (await second.duplicate_of(entry("b-1"), 0)).id == "a-1"
        assert second.failing  # a read proves nothing about writing
    await second.close()


async def test_cancelled_search_disturbs_no_other(tmp_path):
    journal = journal_in(tmp_path)
    journal.save(entry("a-1"), lambda: None)
    searches = [asyncio.create_task(journal.duplicate_of(entry("b-1"), 0)) for _ in range(2)]
    await asyncio.sleep(0)
    searches[0].cancel()
    assert (await asyncio.wait_for(searches[1], 5)).id == "a-1"
    await journal.close()


@pytest.mark.parametrize(
    "later, by_resource, overtakes",
    [
        ({}, True, True),
        ({}, False, False),
        ({"reference": "A", "resource": "elsewhere"}, False, True),
        ({"reference": "B"}, False, False),
        ({"resource": "elsewhere"}, True, False),
        ({"fingerprint": "f1"}, True, False),
        ({"fingerprint": None}, True, True),
        ({"caller": "bob"}, True, False),
        ({"destination": "https://staging.test"}, True, False),
        ({"time": START - 1}, True, False),
        ({"id": "a-1"}, True, False),
    ],
)
async def test_what_a_write_overtakes(rig, given, later, by_resource, overtakes):
    await given(entry("a-1", reference="A"))
    rig.journal.overtake(entry(**{"id": "a-2", "fingerprint": "f2"} | later), by_resource=by_resource)
    at_once = await rig.duplicate()
    await rig.flush()
    assert at_once == await rig.duplicate() == (None if overtakes else "a-1")


async def test_write_overtaken_while_under_way_stays_so(rig, given):
    await given(entry("live-1", "under_way"))
    rig.journal.overtake(entry("live-2", fingerprint="f2"), by_resource=True)
    await given()
    rig.note(entry("live-1"))
    assert await rig.duplicate() is None
    await rig.flush()
    assert await rig.duplicate() is None


async def test_entry_saved_after_an_overtaking_is_untouched(rig):
    rig.journal.overtake(entry("a-1", fingerprint="f2"), by_resource=True)
    rig.note(entry("a-2"))
    assert await rig.duplicate() == "a-2"
    await rig.flush()
    assert await rig.duplicate() == "a-2"


async def test_overtaking_and_settling_outlast_a_failing_disk(rig):
    await rig.store(entry("a-1"), entry("a-2", idempotency_key="k", fingerprint=None))
    rig.database.failing = True
    rig.journal.overtake(entry("a-3", fingerprint="f2"), by_resource=True)
    rig.journal.settle_key(entry("a-4", idempotency_key="k"))
    await rig.flush()
    rig.database.failing = False
    await rig.flush()
    assert (rig.database.entries()["a-1"].fingerprint, rig.states()["a-2"]) == (None, "saved")


@pytest.mark.parametrize(
    "stored, settles",
    [
        ({}, True),
        ({"state": "reply_missed"}, True),
        ({"caller": None, "destination": None, "resource": None}, True),
        ({"resource": None, "path": "/invoices"}, False),
        ({"state": "under_way"}, False),
        ({"time": START + 1}, False),
        *(
            ({name: "other"}, False)
            for name in ("idempotency_key", "caller", "destination", "host", "method", "resource")
        ),
    ],
)
async def test_what_a_keyed_success_settles(rig, given, stored, settles):
    await given(first := entry("live-1", **{"idempotency_key": "k"} | stored))
    rig.journal.settle_key(entry("live-2", idempotency_key="k"))
    assert not (settles and await rig.duplicate())
    await rig.flush()
    assert rig.states() == {"live-1": "saved" if settles else first.state}


async def test_keyed_success_settles_what_a_dead_process_left_without_waiting_for_a_round(rig):
    await rig.store(entry("live-1", "under_way", idempotency_key="k"))
    rig.living.discard("live")
    rig.journal.settle_key(entry("b-1", idempotency_key="k"))
    await asyncio.sleep(0.1)
    closed = rig.database.entries()["live-1"]
    assert closed.state == "saved" and "c-b-1" in closed.note


async def test_success_does_not_settle_its_own_missed_reply(rig):
    rig.journal.settle_key(missed := entry("a-1", "reply_missed", idempotency_key="k"))
    await rig.store(missed)
    assert rig.states() == {"a-1": "reply_missed"}


async def test_keyed_successes_share_a_few_statements_when_nothing_is_open(rig):
    statements, connection = [], rig.database.connection
    counting = SimpleNamespace(
        execute=lambda *statement: statements.append(statement) or connection.execute(*statement)
    )
    rig.journal = Journal(
        SimpleNamespace(submit=lambda job: rig.database.submit(lambda _: job(counting))), rig.living, rig.time.clock
    )
    for n in range(1000):
        rig.journal.settle_key(entry(f"a-{n}", idempotency_key=str(n)))
    await asyncio.sleep(0.1)
    assert 0 < len(statements) <= 2


async def test_identical_write_under_way_counts_only_in_another_process(rig):
    await rig.store(entry(rig.journal.new_id(), "under_way"))
    assert await rig.duplicate() is None
    await rig.store(entry("live-1", "under_way"))
    assert await rig.duplicate() == "live-1"


async def test_verdict_is_logged_once_among_processes(rig):
    put_verdicts(rig.database.connection, [entry("a-1", "saved", note="seen", closed_at=START)])
    with capture_logs() as logged:
        await rig.flush()
        rig.restart()
        await rig.flush()
    assert [(one["event"], one["state"], one["note"]) for one in logged] == [
        ("journal_entry_resolved", "saved", "seen")
    ]


async def test_forgetting_keeps_a_verdict(rig):
    await rig.store(entry("a-1", "not_saved", closed_at=START))
    rig.journal.forget("a-1")
    await rig.flush()
    assert rig.states() == {"a-1": "not_saved"}


@pytest.mark.parametrize(
    "odd",
    [{name: "x\ud800\udcfc"} for name in Entry._fields[3:-1] if name not in ("status", "body_bytes")]
    + [{"body_bytes": 10**30}],
)
async def test_value_that_sqlite_cannot_bind_is_recorded_with_its_batch(tmp_path, odd):
    journal, strange = journal_in(tmp_path), entry("a-2", **{"idempotency_key": "k"} | odd)
    for one in (entry("a-1"), strange):
        journal.save(one, lambda: None)
    journal.overtake(strange, by_resource=True)
    await journal.duplicate_of(strange, 0)
    await journal.close()
    assert [one.id for one in reconcile.list_entries(Server(state_dir=tmp_path))] == ["a-1", "a-2"] and orjson.dumps(
        strange.shown()
    )


def test_entry_shows_no_hash_but_its_bodys():
    assert not {"f1", "ann", "orders"} & set(entry("a-1").shown().values())


async def test_entries_expire_after_30_days_and_closed_ones_from_their_closing(rig):
    await rig.store(entry("a-1"), entry("a-2", "saved", closed_at=START + 2 * DAY))
    left = []
    for days in (29.9, 0.2, 2):
        rig.time.advance(days * DAY)
        await rig.flush()
        left.append(list(rig.states()))
    assert left == [["a-1", "a-2"], ["a-2"], []]


@pytest.mark.parametrize("restarts", ["never", "during", "after"])
async def test_jump_of_the_clock_does_not_age_entries(rig, restarts):
    await rig.store(entry("a-1"), entry("a-2", "saved", closed_at=START))
    rig.time.advance(29 * DAY)
    await rig.flush()
    rig.time.date += 40 * DAY
    if restarts == "after":
        await rig.flush()
    if restarts != "never":
        rig.restart()
    await rig.flush()
    assert len(rig.states()) == 2
    rig.time.advance(1.1 * DAY)
    await rig.flush()
    assert not rig.states()


async def test_jump_that_is_undone_does_not_prolong_entries(rig):
    await rig.store(entry("a-1"))
    for days in (40, -40):
        rig.time.date += days * DAY
        await rig.flush()
    rig.time.advance(30.1 * DAY)
    await rig.flush()
    assert not rig.states()


async def test_entries_of_a_weekly_job_expire(rig):
    await rig.store(entry("a-1"))
    for _ in range(6):
        rig.time.advance(7 * DAY)
        rig.restart()
        await rig.flush()
    assert not rig.states()


async def test_full_journal_drops_closed_entries_first_and_unknown_ones_last(rig, monkeypatch):
    await rig.store(entry("a-1"), entry("a-2", time=START + 1), entry("a-3", "reply_missed", time=START + 2))
    await rig.store(entry("a-4", "saved", time=START + 3, closed_at=START + 3))
    for most, left in ((4, "1234"), (3, "123"), (2, "12"), (1, "2")):
        monkeypatch.setattr(retention, "MOST_ENTRIES", most)
        await rig.flush()
        assert list(rig.states()) == [f"a-{n}" for n in left]
