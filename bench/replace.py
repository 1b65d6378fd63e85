"""Upgrades under load."""

from bench.output import table
from tests.support.replacing import RATE, replace_under_load


def ten_replaces():
    """Ten `run --replace` in a row, under steady calls, with an open stream, waiting calls and jobs."""
    ran = replace_under_load(times=10, pause=2)
    heading = ("Calls", "Failed", "Jobs", "Saved twice", "Lost", "Most in a second", "Rate used", "Stream")
    stream = "whole" if ran.is_stream_whole else "cut"
    row = (ran.answers.total(), ran.failed, ran.jobs, ran.saved_twice, ran.lost, ran.most_in_a_second)
    table(f"Ten replaces; {RATE} a second in the file", heading, [(*row, f"{ran.rate_used:.0%}", stream)])
