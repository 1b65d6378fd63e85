"""Upgrades under load."""

from bench.output import table
from tests.support.replacing import RATE, replace_under_load


def ten_replaces():
    """Ten `run --replace` in a row, under steady calls, with an open stream, waiting calls and jobs."""
    heading = ("Replaces", "Calls", "Failed", "Jobs", "Saved twice", "Lost", "Most in a second", "Rate used", "Stream")
    table(f"{RATE} a second in the file", heading, (_row(times, pause) for times, pause in ((0, 40), (10, 2))))


def _row(times, pause):
    ran = replace_under_load(times, pause)
    counts = (ran.answers.total(), ran.failed, ran.jobs, ran.saved_twice, ran.lost, ran.most_in_a_second)
    return times, *counts, f"{ran.rate_used:.0%}", "whole" if ran.is_stream_whole else "cut"
