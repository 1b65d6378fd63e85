"""The outbox for the status and the metrics. A running proxy takes it from its latest survey."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from proxy.admin.attention import Commands
from proxy.config.rules import Config
from proxy.observe.metrics import gauge
from proxy.writes.entry import Entry
from proxy.writes.jobs.dispatcher import Dispatcher
from proxy.writes.journal.journal import Journal
from proxy.writes.states import ACTIVE, UNDELIVERED, State

_LEFT = tuple(dict.fromkeys(state.shown for state in UNDELIVERED))  # two states are shown by one name


def counts_of(outbox: Dispatcher) -> Counter[tuple[str, str]]:
    """The jobs that are not delivered, by host and state."""
    counts: Counter[tuple[str, str]] = Counter()
    for one in outbox.survey.job_counts:
        if one.state in UNDELIVERED:
            counts[one.label, State(one.state).shown] += one.jobs
    return counts


def backlogs(outbox: Dispatcher) -> Counter[str]:
    jobs: Counter[str] = Counter()
    for (host, state), count in counts_of(outbox).items():
        jobs[host] += count * (state in ACTIVE)
    return jobs


def summary(
    counts: Counter[tuple[str, str]],
    held: Counter[str],
    listed: list[Entry],
    commands: Commands,
    *,
    of_other_files: int,
) -> dict[str, Any]:
    """What the stored jobs alone tell, with or without a running proxy."""
    return {
        "failing": False,
        "lacks_key": False,
        "full": False,
        "of_other_files": of_other_files,
        "hosts": [
            {"host": host, "counts": {state: counts[host, state] for state in _LEFT}, "held": held[host]}
            for host in sorted({host for host, _ in counts})
        ],
        "jobs": [commands.with_job(job) for job in listed],
    }


def described(outbox: Dispatcher, journal: Journal, commands: Commands, now: float) -> dict[str, Any]:
    """The summary, with what only a running proxy knows."""
    survey = outbox.survey
    held = Counter[str]()
    for one in survey.job_counts:
        held[one.label] += one.jobs * bool(one.held)
    found = summary(counts_of(outbox), held, survey.need_a_person, commands, of_other_files=survey.unled.total())
    for host in found["hosts"]:
        host["oldest_seconds"] = round(_age_of_oldest(outbox, host["host"], now), 1)
    size = sum(one.size for one in survey.job_counts if one.state in UNDELIVERED)
    refused = outbox.refused_size
    return found | {
        "failing": journal.failing,
        "lacks_key": journal.lacks_key,
        "full": bool(refused and size) and size + refused > journal.room,
        "bytes": size,
        "room": journal.room,
    }


def gauges(outbox: Dispatcher, config: Config, now: float) -> Iterator[Metric]:
    counts = counts_of(outbox)
    hosts = {host for host, _ in counts} | {host.key for host in config.hosts.values() if host.key and host.has_outbox}
    jobs = GaugeMetricFamily("outrigger_outbox_jobs", "Jobs that are not delivered.", labels=["host", "state"])
    for host in sorted(hosts):
        for state in _LEFT:
            jobs.add_metric([host, state], counts[host, state])
    yield jobs
    ages = {host: _age_of_oldest(outbox, host, now) for host in sorted(hosts)}
    yield gauge("outbox_oldest_seconds", "The age of the oldest job that is waiting or sending.", "host", ages)


def _age_of_oldest(outbox: Dispatcher, host: str, now: float) -> float:
    return max(now - outbox.survey.oldest.get(host, now), 0)
