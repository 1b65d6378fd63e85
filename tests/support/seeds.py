"""A simulation's first seeds run with every `make test`. CI runs the others too."""

import pytest


def seeds(numbers, *, quick):
    return [*numbers[:quick], *(pytest.param(seed, marks=pytest.mark.more_seeds) for seed in numbers[quick:])]
