"""A few seeds of each side-by-side trial. `make bench` runs hundreds."""

import pytest

from tests.support.simulation.trials import TRIALS, simulated
from tests.support.sweeps import sweep


@pytest.mark.parametrize("seed", sweep(range(3), quick=1))
@pytest.mark.parametrize("name", TRIALS)
def test_as_many_calls_succeed_and_no_more_writes_come_to_harm(name, seed):
    direct, proxied = simulated(name, seed)
    assert proxied.succeeded >= min(0.95 * direct.succeeded, direct.succeeded - TRIALS[name].first_held)
    assert proxied.twice <= direct.twice and proxied.unseen <= direct.unseen
