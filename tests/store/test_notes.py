"""The notes of writes under way, and what becomes of them after a kill."""

import asyncio

import pytest

from proxy.store.journal import Journal
from proxy.store.notes import Notes, left_by_the_dead
from tests.support.journals import MemoryDatabase, MemoryLiveness, Time, entry


class Rig:
    def __init__(self, folder):
        self.folder, self.database, self.living, self.time = folder, MemoryDatabase(), MemoryLiveness(), Time()

    async def start(self):
        self.journal = Journal(self.database, self.living, self.time.clock, Notes(self.folder))
        await self.journal.tend()
        return self

    def note(self, **fields):
        noted = entry(self.journal.new_id(), "under_way", fingerprint=None, **fields)
        return noted if self.journal.note_quickly(noted) else None

    def after_a_kill(self):
        self.living.clear()
        return left_by_the_dead(self.folder, self.database.connection, self.living)

    def files(self):
        return list((self.folder / "notes").iterdir())


@pytest.fixture
async def rig(tmp_path):
    return await Rig(tmp_path).start()


async def test_note_is_unknown_once_its_process_is_dead_and_not_before(rig):
    noted = rig.note(reference="Łódź\n1")
    assert not left_by_the_dead(rig.folder, rig.database.connection, rig.living)
    assert rig.after_a_kill() == [noted._replace(state="unknown")]


async def test_answered_write_leaves_no_note_and_its_slot_holds_a_shorter_one(rig):
    rig.journal.forget(rig.note(path="/" + "x" * 200).id)
    await asyncio.sleep(0.05)
    second = rig.note()
    assert [one.id for one in rig.after_a_kill()] == [second.id] and rig.files()[0].stat().st_size <= 512


async def test_note_stays_until_its_answer_can_have_left(rig):
    rig.journal.forget(rig.note().id, at_once=True)
    assert len(rig.after_a_kill()) == 1


async def test_note_stays_while_its_entry_cannot_be_stored(rig):
    noted, rig.database.failing = rig.note(), True
    rig.journal.save(noted._replace(state="unknown"), lambda: None)
    await asyncio.sleep(0.05)
    assert [one.id for one in rig.after_a_kill()] == [noted.id]


async def test_slow_write_gets_a_row_so_that_others_see_it(rig):
    noted = rig.note()
    rig.time.advance(1)
    await rig.journal.tend()
    await asyncio.sleep(0.05)
    assert (list(rig.database.entries()), rig.after_a_kill()) == ([noted.id], [])


@pytest.mark.parametrize("path", ["/" + "x" * 600, "/\udcff"])
async def test_note_that_does_not_fit_is_left_to_the_database(rig, path):
    assert rig.note(path=path) is None and not rig.after_a_kill()


async def test_next_process_adopts_notes_once_and_then_removes_their_file(rig):
    noted, [file] = rig.note(), rig.files()
    rig.living.clear()
    await rig.start()
    assert rig.database.entries()[noted.id].state == "unknown" and file.exists()
    await rig.journal.amend(noted.id, ["unknown"], state="saved", closed_at=rig.time.date)
    await rig.journal.tend()
    assert rig.database.entries()[noted.id].state == "saved" and not file.exists()


async def test_file_of_a_newer_format_is_left_alone(rig):
    (newer := rig.folder / "notes/abcd1234.v2").write_text("anything")
    await rig.journal.tend()
    assert newer.exists()


async def test_deleted_file_is_written_again(rig):
    noted = rig.note()
    rig.files()[0].unlink()
    await rig.journal.tend()
    assert [one.id for one in rig.after_a_kill()] == [noted.id]


async def test_clean_stop_leaves_no_file(rig):
    rig.journal.forget(rig.note().id)
    await rig.journal.close()
    assert not rig.files()


async def test_file_that_cannot_be_read_stops_no_upkeep_and_never_reads_as_all_clear(rig):
    (rig.folder / "notes/abcd1234.v1").mkdir()
    await rig.journal.tend()
    with pytest.raises(OSError, match="abcd1234"):
        rig.after_a_kill()


async def test_success_with_its_key_closes_the_note_of_a_process_that_was_just_killed(rig):
    first, noted = rig.journal, rig.note(idempotency_key="k")
    await rig.start()
    rig.living.discard(first.new_id().partition("-")[0])
    rig.journal.settle_key(entry("later", idempotency_key="k"))
    await asyncio.sleep(0.1)
    assert rig.database.entries()[noted.id].state == "saved"


async def test_expired_note_is_adopted_once(rig):
    rig.note(time=0.0)
    rig.living.clear()
    await rig.start()
    await rig.journal.tend()
    assert (rig.database.entries(), len(rig.files())) == ({}, 1)
