"""Every command's options and help. It imports no command, so that `--help` is quick."""

import argparse
from pathlib import Path

from proxy import __version__

FAULTS = ("reply_lost", "call_lost", "slow", "error_after_save", "throttled", "outage", "rerun")
_CONFIG_HELP = "the YAML file (default: $OUTRIGGER_CONFIG, or none)"


def _add_program(command: argparse.ArgumentParser) -> None:
    command.add_argument("--client", metavar="NAME", help="which of the file's `clients` the program is")
    command.add_argument("--log", metavar="FILE", help="append the proxy's JSON log to this file")
    command.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def build_parser() -> argparse.ArgumentParser:
    examples = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "outrigger",
        description="An HTTP proxy that gives unmodified programs rate limits, safe retries, logs and metrics.",
        formatter_class=examples,
    )
    parser.add_argument("--version", action="version", version=f"outrigger {__version__}")
    # -c may stand before the command or after it. With one `dest`, the command's default would replace the first.
    parser.add_argument("-c", "--config", dest="before", action="append", default=[], metavar="FILE", help=_CONFIG_HELP)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    first_examples = []

    def command(name: str, summary: str, *shown: str) -> argparse.ArgumentParser:
        lines = [f"  outrigger {name} {example}".rstrip() for example in shown]
        first_examples.append(lines[0])
        epilog = "\n".join(["examples:", *lines])
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=examples)
        sub.add_argument("-c", "--config", dest="after", action="append", default=[], metavar="FILE", help=_CONFIG_HELP)
        return sub

    command("demo", "show a flaky API with and without the proxy, and a rehearsal that cures duplicates", "")

    run = command("run", "serve", "-c outrigger.yaml", "--listen 0.0.0.0:3128", "-c outrigger.yaml --replace")
    run.add_argument("--listen", metavar="ADDRESS", help="overrides server.listen")
    run.add_argument("--admin", metavar="ADDRESS", help="overrides server.admin")
    run.add_argument("--replace", action="store_true", help="take the ports over from the running proxy")
    run.add_argument("--grace", metavar="DURATION", help="the time that it gets to finish its calls (default: 10min)")
    run.add_argument("--detach", action="store_true", help="go on in the background, and return once the proxy serves")

    execute = command(
        "exec", "run a program behind a private proxy", "-c outrigger.yaml --timeout 2h -- python sync.py"
    )
    execute.add_argument("--timeout", metavar="DURATION", help="end the program and its children, and exit with 124")
    execute.add_argument(
        "--drain", metavar="DURATION", default="10min", help="go on delivering jobs after the program (default: 10min)"
    )
    execute.add_argument(
        "--check",
        action="store_true",
        help="exit with 1 if the program succeeds, and leaves a write open or undelivered",
    )
    _add_program(execute)

    rehearse = command(
        "rehearse",
        "run a program through faults against a test server, count what it saves twice or loses, and suggest the cure",
        "--test-host erp.test --suggest outrigger.yaml -- php export.php",
        "-c outrigger.yaml --test-host erp.test --before ./reset.sh --repeats 'POST /login' -- php export.php",
    )
    for option, metavar, text in (
        ("--test-host", "HOST", "a test server; no call goes to any other host"),
        ("--repeats", "ENDPOINT", "an endpoint that is safe to repeat, such as 'POST /login'"),
    ):
        rehearse.add_argument(option, action="append", default=[], metavar=metavar, help=f"{text} (may be repeated)")
    rehearse.add_argument("--before", dest="reset", metavar="COMMAND", help="a shell command to run ahead of each run")
    rehearse.add_argument("--suggest", metavar="FILE", help="write the file anew here, with the suggested lines")
    rehearse.add_argument(
        "--fault", action="append", default=[], choices=FAULTS, metavar="NAME", help=f"only this: {', '.join(FAULTS)}"
    )
    for option, default, text in (
        ("--patience", "65s", "how long `slow` waits for the program to give up"),
        ("--outage", "20s", "how long `outage` lasts"),
        ("--timeout", "10min", "end a run of the program after this long"),
        ("--drain", "10min", "go on delivering jobs after each run"),
    ):
        rehearse.add_argument(option, metavar="DURATION", default=default, help=f"{text} (default: {default})")
    rehearse.add_argument("--json", action="store_true", help="print JSON")
    _add_program(rehearse)

    env = command("env", "print the proxy and CA settings for a shell", "-c outrigger.yaml")
    env.add_argument("--shell", choices=["sh", "fish", "powershell"], default="sh")

    ca = command("ca", "print the CA certificate, or add it to a bundle", "> outrigger-ca.pem", "--add-to cacert.pem")
    ca.add_argument("--add-to", metavar="FILE", help="add it to this PEM bundle, once, and keep a copy of the old one")

    command("check", "validate the file", "-c outrigger.yaml")
    command("schema", "print the file's JSON Schema, for editors", "> outrigger.schema.json")

    known = command("apis", "list the APIs that it knows, or print one's profile", "", "stripe")
    known.add_argument("name", nargs="?", metavar="NAME")

    explain = command("explain", "show the policy that a call would get", "POST https://api.example.com/orders")
    explain.add_argument("method", nargs="?", default="GET", metavar="METHOD")
    explain.add_argument("url", metavar="URL")
    explain.add_argument(
        "-H", "--header", action="append", default=[], metavar="'NAME: VALUE'", help="a request header"
    )
    explain.add_argument("-d", "--data", default="", metavar="BODY", help="the request's body, or @FILE")
    explain.add_argument("--reply", metavar="FILE", help="try a reply, as `curl -i` saves it, against the rules")
    explain.add_argument("--all", action="store_true", help="show the default values too")
    explain.add_argument("--json", action="store_true", help="print JSON")

    status = command("status", "say what is wrong, why, and what to do", "-c outrigger.yaml", "--since 12h --check")
    status.add_argument(
        "--since", metavar="DURATION", help="also say what happened in the last 12h, say; needs no running proxy"
    )
    status.add_argument("--admin", metavar="ADDRESS", help="ask the proxy here, and not at server.admin")
    status.add_argument("--check", action="store_true", help="exit with 1 while anything needs attention")
    status.add_argument("--json", action="store_true", help="print JSON")

    command("notify", "send a test message to each URL in server.notify", "-c outrigger.yaml")

    journal = command(
        "journal",
        "list the writes and jobs that need a person, tell the story of one, or close some",
        "--json",
        "--check",
        "show order-4711",
        "resolve 3fa85f64-17 --saved --note 'seen in the ERP'",
    )
    journal.add_argument("action", nargs="?", choices=["show", "resolve"])
    journal.add_argument("ids", nargs="*", metavar="ID", help="an entry's ID, correlation ID or reference")
    verdict = journal.add_mutually_exclusive_group()
    verdict.add_argument("--saved", dest="verdict", action="store_const", const="saved", help="the API has the write")
    verdict.add_argument("--not-saved", dest="verdict", action="store_const", const="not_saved", help="it does not")
    journal.add_argument("--note", metavar="TEXT", help="keep this with the verdict")
    journal.add_argument("--all", action="store_true", help="list closed entries too")
    journal.add_argument("--check", action="store_true", help="exit with 1 while any entry is open")
    journal.add_argument("--json", action="store_true", help="print a JSON array")

    outbox = command(
        "outbox",
        "list the jobs that are not delivered, or act on some",
        "--check",
        "show 9c1f04e2",
        "retry --state rejected",
        "retry 9c1f04e2 --not-saved",
        "retry --state waiting --of /old/place/outrigger.yaml",
        "drop 9c1f04e2 --saved",
        "drain",
    )
    outbox.add_argument("action", nargs="?", choices=["show", "retry", "drop", "drain"])
    outbox.add_argument("ids", nargs="*", metavar="ID", help="a job's ID, or its first 8 digits or more")
    outbox.add_argument("--state", choices=["waiting", "rejected", "unknown", "expired"], help="all jobs in this state")
    outbox.add_argument("--of", type=Path, metavar="FILE", help="with --state: that file's jobs, and not this one's")
    outbox.add_argument("--not-saved", action="store_true", help="retry: the API does not have the write")
    outbox.add_argument("--force", action="store_true", help="retry: even if that undoes a newer write")
    outbox.add_argument("--saved", action="store_true", help="drop: the API has the write")
    outbox.add_argument("--timeout", metavar="DURATION", help="drain: go on for this long, even while the API fails")
    outbox.add_argument("--all", action="store_true", help="list delivered and dropped jobs too")
    outbox.add_argument("--check", action="store_true", help="exit with 1 while any job is left")
    outbox.add_argument("--json", action="store_true", help="print JSON")

    quotas = command("quotas", "list the stored counts of quotas, or clear a host's", "", "reset api.example.com")
    quotas.add_argument("action", nargs="?", choices=["reset"])
    quotas.add_argument("ids", nargs="*", metavar="HOST", help="a host, or the name of a limit")
    quotas.add_argument("--json", action="store_true", help="print a JSON array")

    cache = command("cache", "delete the kept replies", "clear")
    cache.add_argument("what", choices=["clear"])

    snapshots = command("snapshots", "list the saved calls, or print one with a curl command", "order-4711", "")
    snapshots.add_argument("correlation_id", nargs="?", metavar="NAME", help="a correlation ID or a reference")
    snapshots.add_argument("--json", action="store_true", help="print a JSON array, and no curl command")

    report = command(
        "report",
        "read JSON logs, and say which settings to change",
        "-c outrigger.yaml outrigger.log older.log.gz",
        "- < log",
    )
    report.add_argument("logs", nargs="*", metavar="LOG", help="a file, a gzip file, or - for standard input")

    service = command(
        "service", "make the proxy a Windows service", "install -c outrigger.yaml", "remove -c outrigger.yaml"
    )
    service.add_argument("verb", choices=["install", "remove"])
    service.add_argument("--name", default="Outrigger", help="for one of several services (default: Outrigger)")

    parser.epilog = "\n".join(["examples:", *first_examples])
    return parser
