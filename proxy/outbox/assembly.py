"""Joins the outbox's parts. It is imported only where there is an outbox."""

from random import Random

from proxy.outbox.delivery import Deliveries
from proxy.outbox.dispatcher import Dispatcher
from proxy.outbox.intake import Intake
from proxy.outbox.settling import Settling
from proxy.pipeline.call import Surroundings
from proxy.pipeline.lookups import Lookups
from proxy.pipeline.serve import Pipeline
from proxy.store.outbox import JobStore


def assemble(
    store: JobStore, pipeline: Pipeline, lookups: Lookups, around: Surroundings, random: Random
) -> tuple[Dispatcher, Intake]:
    deliveries = Deliveries(store, pipeline, lookups, around)
    dispatcher = Dispatcher(store, deliveries, Settling(store, deliveries, lookups, around.clock), around, random)
    return dispatcher, Intake(store, dispatcher, pipeline, random)
