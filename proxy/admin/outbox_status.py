"""The outbox for the status page and the metrics, from its latest survey."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client.core import GaugeMetricFamily, Metric

from proxy.config.rules import Config
from proxy.observe.metrics import gauge
from proxy.policy.job_state import LEFT

if TYPE_CHECKING:
    from proxy.outbox.dispatcher import Dispatcher


def counts_of(outbox: "Dispatcher") -> Counter[tuple[str, str]]:
    """The jobs that are not delivered, by host and state."""
    counts: Counter[tuple[str, str]] = Counter()
    for one in outbox.survey.tallies:
        if one.state in LEFT:
            counts[one.label, one.state] += one.jobs
    return counts


def described(outbox: "Dispatcher", now: float) -> dict[str, Any]:
    survey, counts = outbox.survey, counts_of(outbox)
    hosts = [
        {
            "host": host,
            "counts": {state.value: counts[host, state] for state in LEFT},
            "held": sum(one.jobs for one in survey.tallies if one.label == host and one.held),
            "oldest_seconds": round(max(now - survey.oldest.get(host, now), 0), 1),
        }
        for host in sorted({host for host, _ in counts})
    ]
    return {
        "failing": outbox.store.failing,
        "lacks_key": outbox.store.lacks_key,
        "bytes": sum(one.size for one in survey.tallies if one.state in LEFT),
        "hosts": hosts,
        "jobs": [job.shown() for job in survey.need_a_person],
    }


def gauges(outbox: "Dispatcher", config: Config, now: float) -> Iterator[Metric]:
    counts, oldest = counts_of(outbox), outbox.survey.oldest
    hosts = {host for host, _ in counts} | {host.key for host in config.hosts.values() if host.key and host.has_outbox}
    jobs = GaugeMetricFamily("outrigger_outbox_jobs", "Jobs that are not delivered.", labels=["host", "state"])
    for host in sorted(hosts):
        for state in LEFT:
            jobs.add_metric([host, state.value], counts[host, state])
    yield jobs
    ages = {host: max(now - oldest.get(host, now), 0) for host in sorted(hosts)}
    yield gauge("outbox_oldest_seconds", "The age of the oldest job that is waiting or sending.", "host", ages)
