"""Joins the outbox's parts. It is imported only where there is an outbox."""

from collections import Counter
from random import Random

from proxy.config.rules import Config
from proxy.outbox.delivery import Deliveries
from proxy.outbox.dispatcher import Dispatcher
from proxy.outbox.intake import Intake
from proxy.outbox.settling import Settling
from proxy.pipeline.call import Surroundings
from proxy.pipeline.lookups import Lookups
from proxy.pipeline.serve import Pipeline
from proxy.store import jobs
from proxy.store.database import Database
from proxy.store.liveness import Liveness
from proxy.store.outbox import JobStore
from proxy.store.sealing import Keys


def job_store(config: Config, errors: Counter[str]) -> JobStore:
    folder = config.server.state_folder
    keys = Keys(folder, config.server.outbox_key)
    return JobStore(Database(folder, jobs.FORMAT, errors), Liveness(folder), keys, config.scope)


def assemble(
    store: JobStore, pipeline: Pipeline, lookups: Lookups, around: Surroundings, random: Random
) -> tuple[Dispatcher, Intake]:
    deliveries = Deliveries(store, pipeline, lookups, around)
    dispatcher = Dispatcher(store, deliveries, Settling(store, deliveries, lookups, around.clock), around, random)
    return dispatcher, Intake(store, dispatcher, pipeline, random)
