"""python -m bench.chaos [writes|outbox] [CASES] [FIRST_SEED]: a property test, on many more seeds."""

import multiprocessing
import sys
from functools import partial

from tests.support.simulation import chaos, outbox_chaos

_REPORT_EVERY = 50_000


def run_case(check_seed, seed):
    """One seed's calls, saved writes and failures. A failure must not end a run of hours."""
    try:
        return *check_seed(seed), 0
    except Exception as failure:
        print(f"seed {seed} failed: {failure!r}", flush=True)
        return 0, 0, 1


def main(kind="writes", cases=1_000_000, first=0):
    cases, check_seed = int(cases), {"writes": chaos, "outbox": outbox_chaos}[kind].check_seed
    seeds = range(int(first), int(first) + cases)
    calls = saved = failed = 0
    with multiprocessing.Pool() as pool:
        for done, outcome in enumerate(pool.imap_unordered(partial(run_case, check_seed), seeds, 500), 1):
            calls, saved, failed = calls + outcome[0], saved + outcome[1], failed + outcome[2]
            if done % _REPORT_EVERY == 0 or done == cases:
                print(
                    f"{done:,} cases, {failed:,} failed: {calls:,} calls, {saved:,} writes saved",
                    flush=True,
                )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
