"""Joins the parts of this package."""

from collections import Counter
from random import Random

from proxy.config.rules import Config
from proxy.observe.metrics import Metrics
from proxy.pipeline.deliveries import Deliveries
from proxy.pipeline.following import Following
from proxy.pipeline.routing import Router
from proxy.tasks import Tasks
from proxy.writes.accounts import Accounts
from proxy.writes.books import Books
from proxy.writes.handler import Writes
from proxy.writes.identify import Identifier
from proxy.writes.jobs.calendar import Calendar
from proxy.writes.jobs.dispatcher import Dispatcher
from proxy.writes.jobs.intake import Intake
from proxy.writes.jobs.opening import Opener
from proxy.writes.jobs.polling import PolledJobs
from proxy.writes.jobs.queue import Courier
from proxy.writes.journal.journal import Journal
from proxy.writes.lookups.lookups import Lookups
from proxy.writes.lookups.rounds import Rounds
from proxy.writes.operations import Operations
from proxy.writes.under_way import UnderWay


class WriteParts:
    def __init__(
        self, journal: Journal, router: Router, deliveries: Deliveries, metrics: Metrics, random: Random
    ) -> None:
        clock = journal.clock
        config = router.config
        errors: Counter[str] = metrics.store_errors
        self.journal = journal
        self.under_way = UnderWay(journal, clock)
        self._accounts = Accounts(config, journal.keys)
        identifier = Identifier(journal, self._accounts)
        self.rounds = rounds = Rounds(deliveries, router, journal, metrics)
        self.lookups = Lookups(rounds, journal, clock, random)
        courier = Courier(
            journal=journal,
            opener=Opener(journal, router, deliveries, identifier),
            deliveries=deliveries,
            lookups=self.lookups,
            calendar=Calendar(clock),
            random=random,
            tasks=Tasks(),
        )
        self._following = following = Following(router, deliveries, clock)
        self.outbox = Dispatcher(courier, rounds, PolledJobs(following, courier), router, self._accounts)
        intake = Intake(journal, self.outbox, deliveries, is_shared=config.server.database is not None)
        books = Books(journal, self.under_way, identifier, self.lookups, clock, errors)
        self.operations = Operations(following, books)
        deliveries.on_effect.append(self.operations.note_write)
        self.handler = Writes(books, intake, self.operations, deliveries)
        journal.room = config.server.outbox_size

    @property
    def is_settling(self) -> bool:
        """Whether a lookup or a poll may yet say how a write has ended."""
        return self.lookups.may_settle_a_write or self.operations.follows_writes

    async def tend_journal(self) -> None:
        self.under_way.tend()
        self.operations.sweep()
        await self.journal.tend()

    def reload(self, config: Config) -> None:
        self._accounts.reload(config)
        self.journal.room = config.server.outbox_size
        self.handler.references.clear()
        self.rounds.troubles.clear()

    def stop(self) -> None:
        """Attempts that are under way go on."""
        self.lookups.close()
        self.outbox.stop()

    async def close(self) -> None:
        self.lookups.close()
        await self._following.tasks.cancel()
        await self.under_way.close()
        await self.outbox.close()
        await self.journal.close()
