"""python -m bench [NAME…]"""

import platform
import sys

from bench import (
    adaptive,
    cache,
    cost,
    credentials,
    footprint,
    growth,
    journal,
    known_apis,
    never_worse,
    night,
    outbox,
    rehearsals,
    replace,
    scale,
    scenarios,
    sharing,
    slow_redis,
    status,
)

BENCHMARKS = {
    run.__name__: run
    for run in (
        cost.intercepted,
        cost.cpu,
        never_worse.side_by_side,
        never_worse.impatient_clients,
        scenarios.configured,
        scenarios.flaky,
        scenarios.outage,
        scenarios.told,
        scenarios.untold,
        scenarios.fleet,
        slow_redis.slow_redis,
        scenarios.impatient,
        outbox.export_in_an_outage,
        outbox.export_with_kills,
        outbox.backlog,
        outbox.accepting,
        rehearsals.rehearsals,
        sharing.fleet_with_faults,
        sharing.four_execs,
        replace.ten_replaces,
        known_apis.points,
        known_apis.tokens,
        known_apis.aws,
        known_apis.spent_quota,
        known_apis.rule_cpu,
        credentials.signed_upload,
        cache.polling_bots,
        cache.cache_cpu,
        cache.cache_memory,
        cost.large_file,
        cost.latency,
        cost.throughput,
        footprint.memory,
        footprint.start,
        growth.growth,
        growth.growth_of_writes,
        journal.beside_a_release,
        journal.write_cpu,
        journal.many_references,
        journal.large_jobs,
        scale.gate,
        scale.flood,
        scale.report,
        status.status_json,
        status.open_page,
        night.last_night,
        night.tracing,
        adaptive.simulated,
        adaptive.bucket,
    )
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    known = "".join(f"\n  {name:19}{run.__doc__}" for name, run in BENCHMARKS.items())
    sys.exit(f"There is no benchmark named {', '.join(unknown)}. These exist:{known}")
print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
for name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[name]()
