"""What the journal costs: for each kind of write, with a million references, and with large jobs."""

import asyncio
import os
import re
import sqlite3
import time
from contextlib import closing
from functools import partial
from itertools import count, product
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from statistics import median, quantiles
from uuid import uuid4

from bench.cost import PROXY_CORE, VARIED, cpu_per_request, in_turns, running
from bench.crowds import CREATED, Api, exact_cpu, order, send_all, until, until_quiet
from bench.output import table
from bench.piles import DEDUPE, JOBS, ONCE, PATIENT, REFERENCE
from bench.rivals import Nginx
from proxy.store.sealing import Keys
from proxy.writes.identity import located, plain_hash, sorted_by
from proxy.writes.journal.table import INSERT, PUT_PART, REPLY_PART, part_of, row_of, select
from tests.support.peers import message
from tests.support.programs import HOST, Outrigger, unused_port

_PAIRS = 4
_ROUNDS_OF_A_PAIR = 10
_MANY = 1_000_000
_STORED_WITHIN = 12 * 3600  # so each still has its reply, and stands in every index
_IDLE_FOR = 10  # two of the journal's longer rounds
_DELIVERED = 1000
_LARGE_JOBS = 10
_LARGE_JOB = 50_000_000
_numbers = count(1)


class EarlierRelease(Outrigger):
    def command(self):
        return [os.environ["EARLIER_OUTRIGGER"], "run", "-c", self.file]


def saving_api():
    return Nginx("default_type application/json; return 201 '{\"id\": 1}'")


def _cpu_for_a_write(proxy, api, clients=32):
    """Each has a new reference."""
    body = f"""'{{"number": "B-{next(_numbers)}-' .. n .. '", "note": "{"x" * 165}"}}'"""
    lua = VARIED.replace("wrk.format(nil, wrk.path .. n)", f'wrk.format("POST", nil, nil, {body})')
    lua = f'wrk.headers["Content-Type"] = "application/json"; {lua}'
    return cpu_per_request(proxy, api, lua, path="/orders", clients=clients)


def _cpu_under(policy, api, clients, release):
    if "once" in policy and release is EarlierRelease:
        return 0
    with _pinned(release(hosts={HOST: policy})) as proxy:
        return _cpu_for_a_write(proxy, api, clients)


async def _cpu_for_delivering(release):
    async with Api().serving() as api:
        with _pinned(release(defaults=PATIENT, hosts={"erp.test": JOBS | {"upstream": api.url}})) as proxy:
            assert await send_all(proxy, map(order, range(_DELIVERED))) == {202}
            await until_quiet(proxy)
            before = exact_cpu(proxy)
            api.open.set()
            await until(lambda: api.saved == _DELIVERED)
            return (exact_cpu(proxy) - before) / _DELIVERED * 1e6


def _pinned(proxy):
    proxy.prefix = ["taskset", "-c", str(PROXY_CORE)]
    return proxy


def beside_a_release():
    """CPU for a kept-alive call, beside the `outrigger` that EARLIER_OUTRIGGER names"""
    if "EARLIER_OUTRIGGER" not in os.environ:
        print("\nEARLIER_OUTRIGGER is not set, so there is no release to compare with.")
        return
    kinds = {"GET": VARIED, "Keyless POST": f'wrk.method = "POST"; wrk.body = string.rep("x", 200); {VARIED}'}
    pairs = range(_PAIRS)  # two processes of one program differ by some per cent

    def proxies(api):
        return {(release, pair): release() for pair in pairs for release in (EarlierRelease, Outrigger)}

    def row(kind, lua):
        rounds = [
            [cpu_per_request(started[release, pair], api, lua, seconds=1) for release in (EarlierRelease, Outrigger)]
            for _, pair in product(range(_ROUNDS_OF_A_PAIR), pairs)
        ]
        ratios = [now / before for before, now in rounds]
        costs = (f"{median(column):.1f}" for column in zip(*rounds, strict=True))
        return [kind, *costs, f"{median(ratios):.3f}", "{:.2f} to {:.2f}".format(*quantiles(ratios)[::2])]

    with running(proxies) as (api, started):
        heads = ["", "Earlier release", "Outrigger", "Median ratio", "Its middle half"]
        table("CPU for each request, µs", heads, (row(kind, lua) for kind, lua in kinds.items()))


def write_cpu():
    """CPU for each kind of write, and for a job"""
    releases = {"Outrigger": Outrigger}
    if "EARLIER_OUTRIGGER" in os.environ:
        releases["Earlier release"] = EarlierRelease
    policies = {
        "A POST": {},
        "With a `reference`": REFERENCE,
        "With that and `dedupe`": REFERENCE | DEDUPE,
        "With that and `once`": ONCE,
        "Accepting a job": JOBS | {"upstream": f"http://{HOST}:{unused_port()}"},
    }

    def row(label, clients, cost):
        costs = in_turns({name: partial(cost, release) for name, release in releases.items()})
        return [label, clients, *(f"{one:,.0f}" if one else "" for one in costs.values())]

    def rows(api):
        for clients, (label, policy) in product((32, 1), policies.items()):
            yield row(label, clients, partial(_cpu_under, policy, api, clients))
        yield row("Delivering a job", 1, lambda release: asyncio.run(_cpu_for_delivering(release)))

    with running(lambda api: {}, saving_api()) as (api, _):
        table("CPU for each write, µs", ["", "At once", *releases], rows(api))


def fill(proxy, api, size, age_of):
    """With variants of the row and the reply that a real write has left."""
    assert asyncio.run(send_all(proxy, [order(0, f"{HOST}:{api.port}")])) == {201}
    proxy.stop()
    keys = Keys(proxy.state, None)
    keys.load(may_make=False)
    with closing(sqlite3.connect(proxy.state / "journal.db")) as connection, connection:
        connection.execute("PRAGMA cache_size = -2000000")  # KiB
        (real,) = select(connection, "")
        reply = keys.open(part_of(connection, real.id, REPLY_PART), f"{real.id} reply")
        for number in range(1, size):
            entry = _variant(real, number, age_of(number))
            connection.execute(INSERT, row_of(entry))
            connection.execute(PUT_PART, (entry.id, REPLY_PART, keys.seal(reply, f"{entry.id} reply")))
    proxy.start()


def _variant(real, number, age):
    reference = f"A-{number}"
    hashes = {name: plain_hash((name, number)) for name in ("content", "copy")}
    hashes |= {name: sorted_by(reference, (name, number)) for name in ("namesake", "record")}
    home = located(real.destination, real.path, "", reference).home
    return real._replace(
        id=f"{real.id}{number}",
        reference=reference,
        correlation_id=str(uuid4()),
        position=real.position - int(age * 1e6),
        identity=real.identity._replace(home=home, **hashes),
        **{name: getattr(real, name) - age for name in ("time", "changed_at", "saved_at", "closed_at")},
    )


def _cpu_to_start(proxy):
    proxy.stop()
    return exact_cpu(proxy.start()) * 1e3


def _cpu_when_idle(proxy):
    before = exact_cpu(proxy)
    time.sleep(_IDLE_FOR)
    return (exact_cpu(proxy) - before) / _IDLE_FOR * 1e3


def cpu_for_a_page(path, proxy, times=50):
    before = exact_cpu(proxy)
    for _ in range(times):
        assert proxy.admin(path)[0] == 200
    return (exact_cpu(proxy) - before) / times * 1e3


def cpu_for_a_command(words, shows, proxy):
    before = getrusage(RUSAGE_CHILDREN)
    assert shows in proxy.run(*words).stdout
    after = getrusage(RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e3


def _cpu_for_a_write_under_once(proxy, api):
    """What it adds is taken out again, so that a hundred stay a hundred."""
    cost = _cpu_for_a_write(proxy, api)
    proxy.stop()
    with closing(sqlite3.connect(proxy.state / "journal.db")) as connection, connection:
        connection.execute("DELETE FROM parts WHERE id IN (SELECT id FROM writes WHERE reference > 'B')")
        connection.execute("DELETE FROM writes WHERE reference > 'B'")
    proxy.start()
    return cost


def many_references():
    """What a million references under `once` cost"""
    sizes = 100, _MANY
    with running(lambda api: {size: Outrigger(hosts={HOST: ONCE}) for size in sizes}, saving_api()) as (api, proxies):
        for size, proxy in proxies.items():
            fill(proxy, api, size, lambda number, size=size: _STORED_WITHIN * (1 - number / size))
        measures = {
            "A write under `once`, µs": partial(_cpu_for_a_write_under_once, api=api),
            "Start to ready, ms": _cpu_to_start,
            "Idle, ms a second": _cpu_when_idle,
            "`/status.json`, ms": partial(cpu_for_a_page, "/status.json"),
            "A search on the status page, ms": partial(cpu_for_a_page, "/search.json?q=A-77"),
            "`outrigger journal`, ms": partial(cpu_for_a_command, ["journal"], "No write is open"),
            "`outrigger journal show`, ms": partial(cpu_for_a_command, ["journal", "show", "A-77"], "saved"),
        }
        rows = (_side_by_side(label, measure, proxies) for label, measure in measures.items())
        table("CPU by the number of references", ["", *(f"{size:,}" for size in sizes), "Ratio"], rows)
        size = (proxies[_MANY].state / "journal.db").stat().st_size
    print(f"\nEach takes {size / _MANY / 1000:.1f} KB of `journal.db`.")


def _side_by_side(label, measure, proxies):
    few, many = in_turns({size: partial(measure, proxy) for size, proxy in proxies.items()}).values()
    return [label, *(f"{cost:.{0 if few > 100 else 1}f}" for cost in (few, many)), f"{many / few:.2f}"]


def _peak_memory(proxy):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) * 1024


async def _with_large_jobs():
    body = os.urandom(_LARGE_JOB)
    api = Api(lambda head, got: CREATED if got == body else None)
    policy = {"outbox": {"after": 0, "parallel": _LARGE_JOBS}, "upstream": api.url}
    with Outrigger(defaults=PATIENT, hosts={"erp.test": policy}) as proxy:
        before = proxy.memory()
        scans = (message("POST", f"http://erp.test/scans/{n}", body=body) for n in range(_LARGE_JOBS))
        assert await send_all(proxy, scans, clients=_LARGE_JOBS) == {202}
        accepted = _peak_memory(proxy)
        async with api.serving():
            await until(lambda: api.calls == _LARGE_JOBS)
            api.open.set()
            await until(lambda: api.saved == _LARGE_JOBS)
        return [f"{(peak - before) / 1e6:.0f}" for peak in (accepted, _peak_memory(proxy))]


def large_jobs():
    """Memory for ten jobs of 50 MB at once"""
    heading = ["Once they are accepted", "Once they are delivered"]
    table("Growth of the peak memory, MB", heading, [asyncio.run(_with_large_jobs())])
