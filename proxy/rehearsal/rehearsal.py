"""The order of the runs, and the reasons for which there is no verdict."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable
from dataclasses import dataclass, field

from proxy.failure import StartError
from proxy.rehearsal.count import Comparison, Count, total
from proxy.rehearsal.endpoints import Endpoint, Exemption
from proxy.rehearsal.record import Arrival, Fault, Run, Strike, Try
from proxy.rehearsal.runs import Runner

_PROGRESS_EVERY = 10
_WHY_IT_TAKES_LONG = {
    Fault.SLOW: "; the reply is held until the program gives up, or for --patience",
    Fault.OUTAGE: "; nothing can connect for --outage",
}
_OTHER_WORK = (
    "The program does other work on each run, so there is no verdict: {how}.\n"
    "Give --before a command that resets its data and the test server's."
)


@dataclass(frozen=True, slots=True)
class Result:
    fault: Fault
    endpoint: Endpoint
    run: Run
    counts: dict[Endpoint, Count]  # a fault at one endpoint may cost another its writes
    is_judged: bool = True  # to save everything again in a rerun is right, except under `once`

    @property
    def count(self) -> Count:
        return total(self.counts.values())

    @property
    def has_failed(self) -> bool:
        return self.is_judged and bool(self.count.saved_twice or self.count.lost)


@dataclass(slots=True)
class Findings:
    """It fills as the rehearsal goes, so an interrupted one has the results so far."""

    clean: Run = field(default_factory=Run)
    endpoints: list[Endpoint] = field(default_factory=list)  # those that are counted
    results: list[Result] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return any(result.has_failed for result in self.results)

    @property
    def client_timeout(self) -> float | None:
        measured = [result.run.gave_up_after for result in self.results if result.run.gave_up_after]
        return round(min(measured), 1) if measured else None


class Rehearsal:
    def __init__(
        self, runner: Runner, faults: Collection[Fault], exemptions: list[Exemption], say: Callable[[str], None]
    ) -> None:
        self.findings = Findings()
        self._runner = runner
        self._faults = [fault for fault in Fault if fault in faults]
        self._exemptions = exemptions
        self._say = say
        self._is_work_the_same = False

    async def go(self) -> None:
        self._say("Running the program with no fault")
        clean = await self._run()
        self.findings.clean = clean
        endpoints = [one for one in clean.endpoints if not self._is_exempt(one)]
        self.findings.endpoints = endpoints
        _check_clean(clean, endpoints)
        strikes = [
            Strike(fault, endpoint, number=_write_to_strike(arrivals))
            for endpoint in endpoints
            if (arrivals := clean.arrivals_at(endpoint))
            for fault in self._faults
            if fault is not Fault.RERUN
        ]
        runs = len(strikes) + (Fault.RERUN in self._faults)
        for number, strike in enumerate(strikes, 1):
            self._say(f"[{number}/{runs}] {strike.fault} at {strike.endpoint}")
            await self._strike(strike)
        if Fault.RERUN in self._faults:
            self._say(f"[{runs}/{runs}] {Fault.RERUN}")
            await self._rerun()

    async def _run(self, strike: Strike | None = None, *, times: int = 1) -> Run:
        return await run_with_progress(self._runner.run(strike, times=times), strike, self._say)

    async def _strike(self, strike: Strike) -> None:
        run = await self._run(strike)
        if run.struck is None:
            raise StartError(_OTHER_WORK.format(how=_difference(self.findings.clean, run, strike.endpoint)))
        self.findings.results.append(Result(strike.fault, strike.endpoint, run, await self._counts(run)))

    async def _rerun(self) -> None:
        run = await self._run(times=2)
        for endpoint, count in (await self._counts(run)).items():
            has_once = any(one.rule.policy.once for one in run.tries_at(endpoint))
            self.findings.results.append(Result(Fault.RERUN, endpoint, run, {endpoint: count}, is_judged=has_once))

    async def _counts(self, run: Run) -> dict[Endpoint, Count]:
        """An endpoint that only a fault leads to, such as one that takes error reports, is not counted."""
        comparisons = {one: Comparison(one, self.findings.clean, run) for one in self.findings.endpoints}
        if any(one.may_be_other_work() for one in comparisons.values()):
            await self._make_sure_of_the_work()
        return {endpoint: comparison.count() for endpoint, comparison in comparisons.items()}

    async def _make_sure_of_the_work(self) -> None:
        if self._is_work_the_same:
            return
        self._say("Running it with no fault again, to see that it does the same work each time")
        clean = self.findings.clean
        again = await self._run()
        for endpoint in self.findings.endpoints:
            if _accepted(clean, endpoint) != _accepted(again, endpoint):
                raise StartError(_OTHER_WORK.format(how=_difference(clean, again, endpoint)))
        self._is_work_the_same = True

    def _is_exempt(self, endpoint: Endpoint) -> bool:
        return any(exemption.covers(endpoint) for exemption in self._exemptions)


async def run_with_progress(run: Awaitable[Run], strike: Strike | None, say: Callable[[str], None]) -> Run:
    async def show_progress() -> None:
        reason = _WHY_IT_TAKES_LONG.get(strike.fault, "") if strike else ""
        for seconds in itertools.count(_PROGRESS_EVERY, _PROGRESS_EVERY):
            await asyncio.sleep(_PROGRESS_EVERY)
            say(f"  still running after {seconds} s{reason}")

    progress = asyncio.create_task(show_progress())
    try:
        return await run
    finally:
        progress.cancel()


def _write_to_strike(arrivals: list[Arrival]) -> int:
    """The second, unless the API refuses that one: then a fault could neither double nor lose it."""
    numbers = [*range(2, len(arrivals) + 1), 1]
    return next((number for number in numbers if arrivals[number - 1].is_accepted), numbers[0])


def _check_clean(run: Run, endpoints: list[Endpoint]) -> None:
    if run.has_timed_out:
        cause = "The program did not end within --timeout, with no fault"
    elif run.rejected_ca:
        cause = "The program refuses the proxy's certificate; `outrigger ca --add-to FILE` mends a bundle of its own"
    elif run.exit and run.tries and not run.arrivals:
        cause = f"The program exits with {run.exit} with no fault, and no write reached the test server"
    elif mistaken := _taken_for_duplicates(run):
        cause = (
            f"With no fault, `once` kept {len(mistaken)} different writes to {mistaken[0].endpoint} from the API, "
            "since an earlier one had the same `reference`. Choose a field that is never used twice"
        )
    elif run.exit:
        cause = f"The program exits with {run.exit} with no fault"
    elif not run.hosts:
        cause = "No call reached the proxy. If the program made any, it ignores HTTP_PROXY, or NO_PROXY exempts its API"
    elif not run.tries:
        cause = "The program made no write"
    elif not endpoints:
        cause = "The program made no write but those that --repeats exempts"
    elif not any(_accepted(run, endpoint) for endpoint in endpoints):
        statuses = Counter(str(one.status or "no reply") for one in run.arrivals)
        answers = ", ".join(f"{status} ({count} times)" for status, count in statuses.items())
        cause = f"The test server accepted no write; its answers, or errors within them: {answers or 'none reached it'}"
    else:
        return
    raise StartError(f"{cause}. So there is no verdict.{run.output}")


def _taken_for_duplicates(run: Run) -> list[Try]:
    """The other runs would lose these too, so no comparison would show it."""

    def content_of(write: Try) -> Hashable:
        ignored = write.rule.policy.idempotency.ignore
        incidental = {one for one in write.fields if one.kind == "header" or one.name in ignored}
        return write.likeness(without=incidental | write.clock_readings)

    sent = {content_of(one.write) for one in run.arrivals}
    saved = {(one.write.path, one.write.reference) for one in run.arrivals if one.is_accepted}
    guarded = [one for one in run.tries if one.rule.policy.once and one.reference]
    return [one for one in guarded if (one.path, one.reference) in saved and content_of(one) not in sent]


def _accepted(run: Run, endpoint: Endpoint) -> int:
    return sum(one.is_accepted for one in run.arrivals_at(endpoint))


def _difference(clean: Run, run: Run, endpoint: Endpoint) -> str:
    first = _accepted(clean, endpoint)
    later = _accepted(run, endpoint)
    failure = f", and the program exited with {run.exit}" if run.exit else ""
    return f"{endpoint} accepted {first} writes in the first run and {later} in a later one{failure}"
