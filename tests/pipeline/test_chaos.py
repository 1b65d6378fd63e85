import pytest

from tests.support.simulation.chaos import check_seed


@pytest.mark.parametrize("first", range(0, 3000, 500))
def test_no_write_is_saved_twice_lost_from_sight_or_answered_to_another(first):
    assert sum(check_seed(seed)[1] for seed in range(first, first + 500)) > 500


@pytest.mark.parametrize("seed", [238_260, 369_284])
def test_rare_race_that_a_long_run_found_stays_mended(seed):
    assert check_seed(seed)[1]
