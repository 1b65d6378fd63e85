"""A simulation is played for many seeds or settings. `make test` plays the first few, and CI the others too."""

import pytest


def sweep(values, *, quick):
    return [*values[:quick], *(pytest.param(value, marks=pytest.mark.sweep) for value in values[quick:])]
