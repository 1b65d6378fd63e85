"""The notes of writes under way, and what becomes of them after a kill."""

import asyncio
import time

import pytest

from proxy.writes.journal import commands
from proxy.writes.journal.access import Opened
from proxy.writes.journal.journal import Journal
from proxy.writes.journal.notes import Notes, left_by_the_dead
from proxy.writes.journal.rows import Rows
from proxy.writes.states import Event
from tests.support.journals import SCOPE, START, KeysInMemory, MemoryDatabase, MemoryLiveness, Time
from tests.support.simulation.disk import FAILS
from tests.support.simulation.peers import RESET
from tests.support.simulation.stage import on_stage


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.database = MemoryDatabase()
        self.living = MemoryLiveness()
        self.time = Time()

    async def start(self):
        self.notes = Notes(self.folder)
        self.journal = Journal(self.database, self.living, KeysInMemory(), self.time.clock, SCOPE, self.notes)
        await self.journal.tend()
        return self

    def note(self, name="a-1", path="/orders", time=START, reference=None):
        """Returns its slot."""
        return self.notes.add((name, time, "POST", "a.test", path, "c", None, None, 0, reference, ("127.0.0.1",)))

    def left(self):
        return left_by_the_dead(self.folder, self.database.connection, self.living, START)

    def after_a_kill(self):
        self.living.clear()
        return [one.id for one in self.left()]

    def files(self):
        return list((self.folder / "notes").iterdir())


@pytest.fixture
async def rig(tmp_path):
    return await Rig(tmp_path).start()


async def test_note_is_unknown_once_its_process_is_dead_and_not_before(rig):
    rig.note(reference="Łódź\n1")
    assert not rig.left()
    rig.living.clear()
    assert [(one.id, one.state, one.time, one.reference) for one in rig.left()] == [
        ("a-1", "unknown", START, "Łódź\n1")
    ]


async def test_answered_write_leaves_no_note_and_its_slot_holds_a_shorter_one(rig):
    rig.notes.erase(slot := rig.note(path="/" + "x" * 200))
    await asyncio.sleep(0.05)
    await asyncio.sleep(0)  # if both timers rang in one turn
    assert (rig.note("a-2"), rig.after_a_kill()) == (slot, ["a-2"])


async def test_note_stays_until_its_answer_can_have_left(rig):
    rig.notes.erase(rig.note())
    assert rig.after_a_kill() == ["a-1"]


async def test_note_is_not_erased_with_earlier_ones_before_its_own_answer_can_have_left(rig):
    loop, seen = asyncio.get_running_loop(), asyncio.Future()

    def answer():
        loop.call_soon(lambda: seen.set_result(rig.after_a_kill()))  # when its bytes leave
        rig.notes.erase(second)

    first, second = rig.note("a-1"), rig.note("a-2")
    loop.call_later(0, loop.call_soon, answer)
    rig.notes.erase(first)
    time.sleep(0.05)  # so that both timers are due in one turn
    assert await seen == ["a-2"]


@on_stage()
async def test_note_stays_while_its_entry_cannot_be_stored(stage):
    stage.store.fate_of = lambda writes: FAILS
    stage.script(RESET)
    await stage.post()
    await asyncio.sleep(10)
    stage.instances[0].kill()
    left = left_by_the_dead(stage.store.folder, stage.database.connection, MemoryLiveness(), START)
    assert [one.state for one in left] == ["unknown"]


@on_stage()
async def test_slow_write_gets_a_row_so_that_others_see_it_and_is_listed_once_after_a_kill(stage):
    stage.script((30, 201))
    call = asyncio.create_task(stage.post())
    await asyncio.sleep(2)
    assert [one.state for one in stage.journal()] == ["under_way"]
    stage.kill_and_restart()
    await asyncio.gather(call, asyncio.sleep(3))
    assert [one.state for one in stage.journal()] == ["unknown"]


@pytest.mark.parametrize("path", ["/" + "x" * 1000, "/\udcff"])
async def test_note_that_does_not_fit_is_left_to_the_database(rig, path):
    assert rig.note(path=path) is None and not rig.after_a_kill()


async def test_next_process_adopts_notes_once_and_then_removes_their_file(rig):
    rig.note()
    (file,) = rig.files()
    rig.living.clear()
    await rig.start()
    assert rig.database.entries()["a-1"].state == "unknown" and file.exists()
    rows = Rows(rig.database.connection, rig.living, "", START)
    commands.resolve(Opened(rig.database.connection, rows, []), ["a-1"], Event.CONFIRM, None)
    rows.flush()
    await rig.journal.tend()
    assert rig.database.entries()["a-1"].state == "saved" and not file.exists()


async def test_file_of_a_newer_format_is_left_alone(rig):
    (newer := rig.folder / "notes/abcd1234.v3").write_text("anything")
    await rig.start()
    assert newer.exists()


async def test_deleted_file_is_written_again(rig):
    rig.note()
    rig.files()[0].unlink()
    await rig.journal.tend()
    assert rig.after_a_kill() == ["a-1"]


async def test_clean_stop_leaves_no_file(rig):
    rig.notes.erase(rig.note())
    await rig.journal.close()
    assert not rig.files()


async def test_file_that_cannot_be_read_stops_no_upkeep_and_never_reads_as_all_clear(rig):
    (rig.folder / "notes/abcd1234.v1").mkdir()
    await rig.journal.tend()
    with pytest.raises(OSError, match="abcd1234"):
        rig.after_a_kill()


async def test_expired_note_is_adopted_once(rig):
    rig.note(time=1.0)
    rig.living.clear()
    await rig.start()
    await rig.journal.tend()
    assert (rig.database.entries(), len(rig.files())) == ({}, 1)
