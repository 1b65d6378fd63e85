"""What to do about each failure, and what a rehearsal cannot know, in words."""

from collections.abc import Iterator

from proxy.rehearsal.count import Comparison
from proxy.rehearsal.endpoints import Endpoint
from proxy.rehearsal.record import Fault, Run
from proxy.rehearsal.rehearsal import Findings, Result
from proxy.rehearsal.suggestions import has_unconfirmed_keys, lines_for, naming_of

_NOTHING_ARRIVES = (Fault.THROTTLED, Fault.OUTAGE)
_SAVED_UNSEEN = (Fault.REPLY_LOST, Fault.SLOW, Fault.ERROR_AFTER_SAVE)


def cures_for(findings: Findings) -> Iterator[str]:
    for endpoint in findings.endpoints:
        results = [one for one in findings.results if endpoint in one.counts and one.is_judged]
        if twice := [one for one in results if one.counts[endpoint].saved_twice]:
            yield f"{endpoint} is saved twice after {_faults(twice)}. {_for_duplicates(endpoint, twice, findings)}"
        if lost := [one for one in results if one.counts[endpoint].lost]:
            yield f"{endpoint} is lost after {_faults(lost)}. {_for_losses(endpoint, lost, findings)}"


def caveats_of(findings: Findings) -> Iterator[str]:
    """What bears on the verdict, and is no failure."""
    clean = findings.clean
    runs = [result.run for result in findings.results]
    for host in sorted(clean.tunnelled):
        yield f"Outside a rehearsal, HTTPS to {host} is only tunnelled. None of this holds until it is intercepted."
    if clean.opaque_tunnels:
        yield "Some connections did not carry HTTP/1, so their writes were not counted."
    for endpoint in sorted(clean.taken_for_reads, key=str):
        yield f"{endpoint} was not counted, since its route calls it safe to repeat."
    for endpoint in dict.fromkeys(one for run in runs for one in run.endpoints if one not in clean.endpoints):
        yield f"{endpoint} was not counted, since the program calls it only after a fault."
    if unending := [result for result in findings.results if result.run.has_timed_out]:
        yield f"After {_faults(unending)} the program did not end within --timeout. The count is up to then."
    unguarded = [one for one in findings.endpoints if _is_harmed_by_a_rerun(one, findings)]
    if unguarded and any(result.count.stopped for result in findings.results):
        yield _for_a_rerun(unguarded, findings)
    if refused := [str(result.endpoint) for result in findings.results if is_a_refused_rerun(result)]:
        yield (
            f"The program fails when it is run again, with `once` on {', '.join(refused)}. A saved write gets its "
            "first reply again only if it comes unchanged, and otherwise a 409. If the program stops there, a rerun "
            "never reaches the writes that are missing. Name what changes in `idempotency.ignore`, or have the "
            "program skip a 409."
        )
    for endpoint in findings.endpoints:
        yield from _caveats_at(endpoint, findings)


def is_a_refused_rerun(result: Result) -> bool:
    """The program failed on the 409s of `once`. Nothing is saved twice then, so the count does not show it."""
    is_a_rerun_under_once = result.fault is Fault.RERUN and result.is_judged
    return is_a_rerun_under_once and result.run.exit != 0


def _for_a_rerun(unguarded: list[Endpoint], findings: Findings) -> str:
    names = ", ".join(map(str, unguarded))
    harm = f"A program that stopped has to be run again. Without `once`, that may repeat {names}."
    if all(any(line.keys == ("once",) for line in lines_for(one, findings)) for one in unguarded):
        return harm
    return f"{harm} If a field names each write, make it the route's `reference`, and add `once: true`."


def _is_harmed_by_a_rerun(endpoint: Endpoint, findings: Findings) -> bool:
    write = findings.clean.tries_at(endpoint)[0]
    return not (write.rule.policy.once or write.has_repeatable_method or naming_of(endpoint, findings).is_a_login)


def _caveats_at(endpoint: Endpoint, findings: Findings) -> Iterator[str]:
    write = findings.clean.tries_at(endpoint)[0]
    policy = write.rule.policy
    replies = [replies for result in findings.results for replies in _replies_by_key(result.run, endpoint)]
    if any(len(set(some)) > 1 for some in replies):
        yield f"{endpoint} counts once for each idempotency key, but one got two different replies. Is it honoured?"
    elif has_unconfirmed_keys(endpoint, findings):
        yield (
            f"{endpoint} counts once for each idempotency key. If the API honours those, set `idempotency.header` to "
            "that header's name, which `once` needs for a resend. If not, set it to `false`."
        )
    if policy.reference and not write.reference:
        yield f"The `reference` of {endpoint} finds nothing in its writes."
    is_in_doubt = any(one.endpoint == endpoint for result in findings.results for one in result.run.listed)
    if is_in_doubt and policy.lookup is None and not write.has_repeatable_method:
        yield (
            f"A write to {endpoint} that is in doubt waits in the journal for a person. A `lookup` could settle it, "
            "but a rehearsal cannot know the URL of the API's search."
        )


def _for_duplicates(endpoint: Endpoint, results: list[Result], findings: Findings) -> str:
    naming = naming_of(endpoint, findings)
    exempt = f"If it is safe to repeat, rehearse with --repeats '{endpoint}'."
    if any(Comparison(endpoint, findings.clean, one.run).is_repeated_by_the_proxy() for one in results):
        return (
            "The proxy sent it again, since the file says that this is safe. Take its method out of `retry.methods`, "
            "or the status out of `not_processed`, or lengthen `lookup.after`."
        )
    if naming.is_a_login:
        return f"It looks like a login. {exempt}"
    suggested = [line.keys[-1] for line in lines_for(endpoint, findings)]
    if "once" in suggested:
        return "`once` refuses a second write with the same reference."
    if naming.has_writes_alike():
        return f"Its writes look alike, so nothing tells a resend from the next one. Give each a reference. {exempt}"
    if suggested and naming.is_each_change_ignored():
        return f"`dedupe` refuses a resend while the first is in doubt. For more, it needs `once`. {exempt}"
    return f"If a field names each write, make it the route's `reference`, and add `once: true`. {exempt}"


def _for_losses(endpoint: Endpoint, results: list[Result], findings: Findings) -> str:
    policy = findings.clean.tries_at(endpoint)[0].rule.policy
    cures = []
    if elsewhere := [one for one in results if one.endpoint != endpoint]:
        causes = " or ".join(dict.fromkeys(str(one.endpoint) for one in elsewhere))
        cures.append(f"The program leaves it out once {causes} has failed.")
    if any(one.fault in _SAVED_UNSEEN for one in elsewhere):
        cures.append("A `lookup` there gets the reply that the program missed.")
    own = [one for one in results if one.endpoint == endpoint]
    if own and not policy.once:
        cures.append("With `once`, the journal lists each write that failed.")
    if any(one.fault in _NOTHING_ARRIVES for one in own) and not policy.outbox:
        cures.append("If the program does not need the API's answer, `outbox: true` delivers it later.")
    if any(one.fault is Fault.THROTTLED for one in own):
        cures.append("If the API saves nothing when it answers 429, `retry: {not_processed: [429]}` sends it again.")
    if policy.lookup is not None:
        cures.append("Its lookup may have found an earlier run's record; have --before empty the test server.")
    return " ".join(cures) or "The program neither sent it nor failed, so only a change to the program helps."


def _replies_by_key(run: Run, endpoint: Endpoint) -> list[list[frozenset[str]]]:
    """The replies to each idempotency key under which the API accepted more than one write."""
    replies: dict[str, list[frozenset[str]]] = {}
    for arrival in run.arrivals_at(endpoint):
        if arrival.is_accepted and arrival.idempotency_key:
            replies.setdefault(arrival.idempotency_key, []).append(arrival.reply_values)
    return [some for some in replies.values() if len(some) > 1]


def _faults(results: list[Result]) -> str:
    return ", ".join(dict.fromkeys(result.fault for result in results))
