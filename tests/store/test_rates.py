"""Rates hold for all the processes on one state folder."""

from collections import Counter

import pytest

from proxy.limits.rate import Meter
from proxy.store.database import Database, StoreError
from proxy.store.ledger import FORMAT
from proxy.store.rates import FolderRates
from tests.support.journals import Time

THREE_A_MINUTE = {"api 60": Meter(3, 60, 61, None, True)}


@pytest.fixture
async def process(tmp_path):
    time, databases = Time(), []

    async def start():
        databases.append(database := Database(tmp_path, FORMAT, Counter()))
        rates = FolderRates(tmp_path, database, time.clock)
        rates.database, rates.time = database, time
        await rates.join()
        return rates

    yield start
    for database in databases:
        await database.close()


async def granted(rates, calls=1):
    return sum([(await rates.reserve(THREE_A_MINUTE, 0)).granted for _ in range(calls)])


async def test_process_that_is_alone_asks_no_file(process):
    assert (await process()).reserve_alone(THREE_A_MINUTE, 0).granted


async def test_second_process_finds_what_the_first_spent_and_they_then_count_together(process):
    first = await process()
    assert await granted(first) == 1
    second = await process()
    assert [await granted(second), await granted(first), await granted(second), await granted(first)] == [1, 1, 0, 0]


async def test_next_process_finds_what_the_last_spent(process):
    first = await process()
    await granted(first, 2)
    first.close()
    await first.database.close()
    assert await granted(await process(), 3) == 1


async def test_process_that_is_alone_again_keeps_the_count_of_the_one_that_left(process):
    first, second = await process(), await process()
    await granted(second, 2)
    second.close()
    await first.look_around()
    assert [first.reserve_alone(THREE_A_MINUTE, 0).granted for _ in "12"] == [True, False]


async def test_date_that_is_set_back_holds_no_call(process):
    first, second = await process(), await process()
    await granted(first, 3)
    first.time.date -= 86_400
    assert await granted(second) == 1


async def test_file_that_fails_leaves_the_rate_to_each_process(process):
    first, _ = await process(), await process()
    first.database._run = lambda jobs, writes: (StoreError("full"), False)
    assert await granted(first, 5) == 3


async def test_turn_whose_answer_comes_late_is_lost_and_the_next_one_taken(process):
    _, second = await process(), await process()
    submit = second.database.submit

    async def late_once(job):
        second.database.submit = submit
        answer = await submit(job)
        second.time.advance(1)
        return answer

    second.database.submit = late_once
    assert await granted(second, 3) == 2
