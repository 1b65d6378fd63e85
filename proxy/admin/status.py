"""What the status page shows, and the gauges that read the same state."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from prometheus_client.core import GaugeMetricFamily, Metric

from proxy import __version__
from proxy.admin import outbox_status
from proxy.admin.attention import KINDS, Commands, calm_headline, headline, needing_attention
from proxy.admin.hosts import SAMPLE_SECONDS, Hosts, OtherFacts, Row, has_traffic, rates_of
from proxy.admin.incidents import IncidentTracker
from proxy.admin.night import LastDay
from proxy.admin.protection import Protection
from proxy.admin.search import Search, spellings_of
from proxy.clock import iso_time
from proxy.config.rules import Config, path_of
from proxy.config.secret_files import CUT_SHORT
from proxy.config.treatment import hosts_by_treatment
from proxy.limits.gate import Gate
from proxy.message import printable
from proxy.observe.health import Level
from proxy.observe.metrics import counter, gauge
from proxy.observe.recorder import Recorder
from proxy.pipeline.breakers import Breakers
from proxy.pipeline.costs import Costs
from proxy.pipeline.routing import Router
from proxy.pipeline.timing import Timekeeper
from proxy.store.quotas import StoredQuotas
from proxy.writes.assembly import WriteParts
from proxy.writes.jobs.dispatcher import Dispatcher
from proxy.writes.journal.access import damaged_files

_CLIENTS_SHOWN = 50
_FAILING_HOSTS_SHOWN = 8
_FAILURES_OF_EACH = 5
_BAD_HOSTS_SHOWN = 10
_HOSTS_FOUND = 50
_HOSTS_IN_A_TURN = 25  # judging these takes about a millisecond, and then the event loop serves calls again


class Redis(Protocol):
    @property
    def up(self) -> bool: ...


class Storage(Protocol):
    @property
    def database_up(self) -> bool | None: ...

    @property
    def left_in_folder(self) -> list[str]: ...

    @property
    def tokens_failing(self) -> bool: ...


class Status:
    def __init__(
        self,
        router: Router,
        keeper: Timekeeper,
        recorder: Recorder,
        gate: Gate,
        writes: WriteParts,
        breakers: Breakers,
        redis: Redis | None,
        storage: Storage,
        costs: Costs,
        quotas: StoredQuotas,
    ) -> None:
        self._router = router
        self._keeper = keeper
        self._recorder = recorder
        self._metrics = recorder.metrics
        self._writes = writes
        self._journal = writes.journal
        self._breakers = breakers
        self._redis = redis
        self._storage = storage
        self.protection = Protection(router, recorder.metrics, writes, costs, keeper.clock)
        self._incidents = IncidentTracker(writes.journal)
        self._hosts = Hosts(router, keeper.clock, recorder, gate, quotas)
        config = router.config
        self._commands = Commands.under(config.path, config.server)
        self.last_day = LastDay(config.server, keeper.clock, self._commands)
        self._search = Search(recorder.failures, writes.journal, self._commands)
        self._treatments: tuple[Config | None, dict[str, list[str]]] = None, {}
        self._damaged: list[Path] = []
        self.listen = ""
        self.loaded_at = datetime.now(UTC)
        self.problems: list[str] = []
        self.restart_needed: list[str] = []
        self._metrics.readings = self._readings
        self._metrics.open_circuits = self._breakers.open_circuits

    @property
    def stopping(self) -> bool:
        return self._keeper.shutdown.by is not None

    async def sample(self) -> None:
        self._hosts.begin_round()
        rows = self._hosts.rows()
        other_facts = self._other_facts()
        for start in range(0, len(rows), _HOSTS_IN_A_TURN):
            self._hosts.sample(some := rows[start : start + _HOSTS_IN_A_TURN], other_facts)
            for row in some:
                self._incidents.note(row)
            await asyncio.sleep(0)

    async def watch(self, *, is_last: bool = False) -> None:
        """Judges the hosts that fail, more often than `sample` does, and stores their incidents."""
        if rows := list({*self._hosts.changed_rows(), *self._incidents.troubled.values()}):
            self._hosts.refresh()
            other_facts = self._other_facts()
            for number, row in enumerate(rows, 1):
                self._hosts.judge(row, other_facts)
                self._incidents.note(row, is_last=is_last)
                if not number % _HOSTS_IN_A_TURN:
                    await asyncio.sleep(0)
        await self._incidents.store()

    async def with_last_day(self, most_hosts: int | None) -> dict[str, Any]:
        """The status, whose summary also heeds the last day: all is not well if an order was saved twice."""
        status = self.now(most_hosts)
        if status["attention_count"]:
            return status | {"need_a_look_count": None}
        looks = await self.last_day.to_look_at()
        return status | {"summary": calm_headline(status["summary"], looks), "need_a_look_count": looks}

    def needing_a_person(self, lasting: float) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The items that need attention, and the open writes and jobs. A host counts after `lasting` seconds."""
        status = self._of_stores_and_file()
        rows = [row for label, row in self._incidents.troubled.items() if self._incidents.lasted(label) >= lasting]
        writes = [*status["journal"]["entries"], *(status["outbox"]["jobs"] if status["outbox"] else ())]
        return needing_attention(status, list(map(self._hosts.summary, filter(_is_bad, rows))), self._commands), writes

    def is_well(self, label: str) -> bool:
        """Whether calls have shown the host to work. An idle one may still be down."""
        return self._hosts.level_of(label) in (Level.OK, Level.WARN)

    def look_for_damage(self) -> None:
        folder = self._router.config.server.state_folder.absolute()
        self._damaged = damaged_files(folder)

    def now(self, most_hosts: int | None = None) -> dict[str, Any]:
        """The hosts beyond `most_hosts` count as they were at the last sample."""
        rows = self._shown_rows()
        other_facts = self._other_facts()
        clock = self._keeper.clock
        described = {row: self._hosts.described(row, other_facts) for row in rows[:most_hosts]}
        shown = sorted(described, key=lambda row: row.rank)
        levels = Counter(row.health.level.value for row in rows if row.health)
        bad = [row for row in sorted(rows, key=lambda row: row.rank)[:_BAD_HOSTS_SHOWN] if _is_bad(row)]
        status = self._of_stores_and_file()
        attention = needing_attention(status, [self._hosts.summary(row) for row in bad], self._commands)
        count = len(attention) + levels[Level.BAD] - len(bad)
        failures = self._recorder.failures.latest(_FAILING_HOSTS_SHOWN, _FAILURES_OF_EACH)
        return {
            "version": __version__,
            "time": iso_time(clock.epoch()),
            "summary": headline(count, levels, has_failed_lately=any(map(_has_failed_lately, rows))),
            "attention_count": count,
            "attention": attention,
            "listen": self.listen,
            "stopping": self.stopping,
            **status,
            **{name: hosts[:most_hosts] for name, hosts in self._hosts_by_treatment().items()},
            "sample_seconds": SAMPLE_SECONDS,
            "host_levels": levels,
            "host_count": len(rows),
            "hosts": [described[row] for row in shown if has_traffic(row)],
            "uncalled_hosts": [described[row] for row in shown if not has_traffic(row)],
            "failures": [one.shown() for one in failures],
            "client_timeouts": [
                {"client": key.address, "user_agent": printable(key.user_agent), "host": key.host, "seconds": seconds}
                for key, seconds in islice(self._keeper.client_timeouts.learned(clock.now()), _CLIENTS_SHOWN)
            ],
        }

    async def search(self, text: str) -> dict[str, Any]:
        found = await self._search.find(text)
        other_facts = self._other_facts()
        name = spellings_of(text.strip())[0].lower().removesuffix("/")
        rows = [row for row in self._shown_rows() if name in row.label]
        hosts = [self._hosts.described(row, other_facts) for row in rows[:_HOSTS_FOUND]]
        return found | {"hosts": {"found": hosts, "complete": len(rows) <= _HOSTS_FOUND}}

    def _outbox(self) -> Dispatcher | None:
        return self._writes.outbox if self._writes.outbox.is_in_use else None

    def _shown_rows(self) -> list[Row]:
        return [row for row in self._hosts.rows() if self._hosts.is_in_file(row) or has_traffic(row) or _is_bad(row)]

    def _hosts_by_treatment(self) -> dict[str, list[str]]:
        if self._treatments[0] is not (config := self._router.config):
            self._treatments = config, hosts_by_treatment(config)
        return self._treatments[1]

    def _other_facts(self) -> OtherFacts:
        outbox = self._outbox()
        jobs, oldest = (outbox_status.backlogs(outbox), outbox.survey.oldest) if outbox else ({}, {})
        return OtherFacts(self._breakers.open_circuits(), jobs, oldest)

    def _of_stores_and_file(self) -> dict[str, Any]:
        config = self._router.config
        journal = self._journal
        commands = self._commands
        outbox = self._outbox()
        now = self._keeper.clock.epoch()
        return {
            "config": {
                "file": config.path and printable(config.path.name),
                "path": path_of(config.path) or None,
                "loaded_at": self.loaded_at,
                "problems": self.problems,
                "restart_needed": self.restart_needed,
                "unusable_secrets": [
                    printable(f"{path} {file.problem}")
                    for path, file in config.secret_files.items()
                    if file.problem not in (None, CUT_SHORT)
                ],
            },
            "redis_up": self._redis and self._redis.up,
            "database_up": self._storage.database_up,
            "left_in_folder": self._storage.left_in_folder,
            "tokens": {"failing": self._storage.tokens_failing},
            "journal": {
                "counts": journal.overview.counts,
                "failing": journal.failing,
                "lacks_key": journal.lacks_key,
                "damaged": [printable(str(file)) for file in self._damaged if file.exists()],
                "entries": list(map(commands.with_entry, journal.overview.latest)),
                "under_way": list(map(commands.with_entry, journal.overview.slow)),
            },
            "outbox": outbox and outbox_status.described(outbox, journal, commands, now),
            "unprotected": [gap._asdict() | {"title": gap.title} for gap in self.protection.gaps()],
        }

    def _readings(self) -> Iterator[Metric]:
        yield from self._health_gauges()
        yield gauge("journal_entries", "Writes that are open in the journal.", "state", self._journal.overview.counts)
        yield gauge("config_rejected", "1 while the file on disk is rejected.", "", {"": bool(self.problems)})
        yield counter(
            "log_lines_dropped", "Lines that the log's reader did not take.", "", {"": self._recorder.writer.dropped}
        )
        yield gauge(
            "tasks", "Tasks: one for each client connection, and a few more.", "", {"": len(asyncio.all_tasks())}
        )
        if (outbox := self._outbox()) is not None:
            yield from outbox_status.gauges(outbox, self._router.config, self._keeper.clock.epoch())
        if self._redis is not None:
            yield gauge("redis_up", "1 while Redis answers.", "", {"": self._redis.up})

    def _health_gauges(self) -> Iterator[Metric]:
        states = GaugeMetricFamily(
            "outrigger_host_state", "1 for each host's state.", labels=["host", "state", "level"]
        )
        rows = self._shown_rows()
        other_facts = self._other_facts()
        for row in rows:
            self._hosts.judge(row, other_facts)
            assert row.health is not None
            states.add_metric([row.label, row.health.state, row.health.level], 1)
        yield states
        yield _configured_rates(rows)
        kinds = Counter(item["kind"] for item in needing_attention(self._of_stores_and_file(), (), self._commands))
        kinds["host"] = sum(map(_is_bad, rows))
        yield gauge("attention", "Things that need a person.", "kind", {kind: kinds[kind] for kind in KINDS})


def _configured_rates(rows: list[Row]) -> Metric:
    text = "Calls a second that a host's rate allows."
    rates = GaugeMetricFamily("outrigger_configured_rate", text, labels=["host", "limit"])
    for row in rows:
        for rate in set(rates_of(row)):
            rates.add_metric([row.label, str(rate)], rate.calls / rate.period)
    return rates


def _is_bad(row: Row) -> bool:
    return row.health is not None and row.health.level is Level.BAD


def _has_failed_lately(row: Row) -> bool:
    return row.health is not None and row.health.has_failed_lately
