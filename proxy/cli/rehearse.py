"""outrigger rehearse"""

import asyncio
import json
import os
import stat
import sys
from argparse import Namespace
from contextlib import suppress
from math import inf
from pathlib import Path

from ruamel.yaml.error import YAMLError

from proxy.addresses import ANY_PORT, host_key
from proxy.app import loop
from proxy.cli.behind_a_proxy import client_in, own_log, program_environment
from proxy.cli.chaining import chained
from proxy.cli.options import program_of, seconds_of
from proxy.cli.rehearsal_report import as_json, print_report
from proxy.config.load import ConfigError, compile_config, load
from proxy.config.rules import Config
from proxy.failure import StartError
from proxy.observe.console import plain
from proxy.rehearsal.editing import on_their_own, with_lines
from proxy.rehearsal.endpoints import Exemption
from proxy.rehearsal.observer import Setup
from proxy.rehearsal.record import Fault
from proxy.rehearsal.rehearsal import Findings, Rehearsal
from proxy.rehearsal.runs import Program, Runner
from proxy.rehearsal.suggestions import suggestions_for

_INTERRUPTED = 130
_WARNING = (
    "A rehearsal runs the program many times, and causes duplicates on purpose. Calls through the proxy reach only the "
    "test hosts. The program's own data, its mail and its direct calls are not protected."
)


def main(arguments: Namespace) -> int:
    command = program_of(arguments, "rehearse --test-host erp.test")
    setup = Setup(
        test_hosts=_test_hosts(arguments.test_host),
        patience=seconds_of("--patience", arguments.patience),
        outage=seconds_of("--outage", arguments.outage),
    )
    exemptions = _exemptions(arguments.repeats)
    config = chained(load(arguments.config, listen=ANY_PORT, admin=ANY_PORT), os.environ)
    written = arguments.config.read_bytes() if arguments.config else b""
    client = client_in(config, arguments.client)
    program = Program(
        command=command,
        before=arguments.reset,
        timeout=seconds_of("--timeout", arguments.timeout) or inf,
        drain=seconds_of("--drain", arguments.drain),
        environment=lambda file, proxy: program_environment(file, proxy, command[0], client),
    )
    target = arguments.suggest and _unused(Path(arguments.suggest))
    _say(_WARNING)
    faults = [Fault(name) for name in arguments.fault] or list(Fault)
    findings, is_whole = loop.run(_rehearse(config, program, setup, faults, exemptions, arguments.log))
    for exemption in exemptions:
        if findings.clean.tries and not any(map(exemption.covers, findings.clean.endpoints)):
            _say(f"--repeats {exemption.text!r} names no endpoint that took a write")
    if arguments.json:
        print(json.dumps(as_json(findings), indent=2))
    elif findings.results:
        print_report(findings, shows_lines=not target)
    if target and findings.results:
        _suggest(target, written, config, findings)
    if not is_whole:
        _say("Interrupted, so these are only the results so far." if findings.results else "Interrupted.")
    return 1 if findings.has_failed else 0 if is_whole else _INTERRUPTED


async def _rehearse(
    config: Config,
    program: Program,
    setup: Setup,
    faults: list[Fault],
    exemptions: list[Exemption],
    log: str | None,
) -> tuple[Findings, bool]:
    """Returns the findings, and whether it ran to its end."""

    def interrupt() -> None:
        if not going.cancelling():
            going.cancel()

    with own_log(config, log or os.devnull) as writer, suppress(asyncio.CancelledError):
        rehearsal = Rehearsal(Runner(config, program, setup, writer, interrupt), faults, exemptions, _say)
        going = asyncio.create_task(rehearsal.go())
        await going
    return rehearsal.findings, not going.cancelled()


def _say(text: str) -> None:
    print(f"outrigger: {plain(text)}", file=sys.stderr)


def _test_hosts(given: list[str]) -> set[tuple[str, int | None]]:
    if not given:
        raise StartError(
            "a rehearsal causes duplicates, so name the test server that it may call: --test-host erp.test"
        )
    try:
        return {host_key(name) for text in given for name in text.split(",")}
    except ValueError:
        raise StartError("--test-host: write a host, or a host and a port, such as erp.test:8443") from None


def _exemptions(given: list[str]) -> list[Exemption]:
    try:
        return [Exemption(text) for text in given]
    except ValueError as error:
        raise StartError(f"--repeats: {error}") from None


def _unused(path: Path) -> Path:
    """Asked before the first run, so that no rehearsal is wasted."""
    if os.path.lexists(path):
        raise StartError(f"--suggest: {path} exists, and is not overwritten; name a new file")
    if not os.access(path.absolute().parent, os.W_OK):
        raise StartError(f"--suggest: cannot write in {path.absolute().parent}")
    return path


def _suggest(target: Path, written: bytes, config: Config, findings: Findings) -> None:
    suggestions = suggestions_for(findings)
    try:
        text = with_lines(written, suggestions).encode() if suggestions else written
        compile_config(text, config.path)
    except (YAMLError, ConfigError):
        lines = on_their_own(suggestions).rstrip()
        raise StartError(f"--suggest: cannot add to {config.path}, so add these lines by hand:\n{lines}") from None
    mode = stat.S_IMODE(config.path.stat().st_mode) if config.path else 0o666  # it may hold that file's secrets
    try:
        with open(target, "xb", opener=lambda path, flags: os.open(path, flags, mode | stat.S_IWUSR)) as file:
            file.write(text)
    except OSError as error:
        raise StartError(f"--suggest: cannot write {target} ({error.strerror})") from None
    next_step = f"Confirm what its comments ask, and rehearse again with -c {target}"
    what = next_step if suggestions else "There was nothing to add."
    _say(f"Wrote {target}. {what}")
    if config.path and config.path.absolute().parent != target.absolute().parent:
        _say(f"Paths in it are read from its own folder, so move it beside {config.path} first.")
