"""The `outrigger` command. Each subcommand is a module of its own, imported only when it runs."""

import argparse
import importlib
import io
import os
import sys
from pathlib import Path
from typing import cast

from proxy.cli.parser import build_parser
from proxy.failure import StartError

_NEED_NO_FILE = ("demo", "schema", "apis")


def main() -> None:
    if sys.platform == "win32":  # a file or a pipe would get CRLF, in the ANSI code page
        for stream in (sys.stdout, sys.stderr):
            if not stream.isatty():
                cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # the locale may lack a letter
    parser = build_parser()
    words = sys.argv[1:]
    arguments, rest = parser.parse_known_args(words or ["--help"])
    if rest and getattr(arguments, "action", None):  # argparse ends a list of IDs at the first option
        more = argparse.ArgumentParser(f"outrigger {arguments.command} {arguments.action}")
        more.add_argument("ids", nargs="*", metavar="ID")
        arguments.ids += more.parse_args(rest).ids
    elif rest:
        hints = [f"; to name the file, write -c {word}" for word in rest if word.endswith((".yaml", ".yml"))]
        parser.error(f"unrecognized arguments: {' '.join(rest)}{''.join(hints[:1])}")
    files = arguments.before + arguments.after
    if len(files) > 1:
        parser.error(f"-c takes one file, and files are not merged; choose one of: {', '.join(files)}")
    named = "".join(files) or os.environ.get("OUTRIGGER_CONFIG")
    arguments.config = Path(named) if named else None
    if not named and arguments.command not in _NEED_NO_FILE and os.path.isfile("outrigger.yaml"):  # noqa: PTH113
        # A file can send the environment's secrets anywhere, so one that merely lies here is not trusted.
        print("outrigger: outrigger.yaml in this folder is not read; to use it, add -c outrigger.yaml", file=sys.stderr)
    try:
        status = importlib.import_module(f"proxy.cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
    except StartError as error:
        print(error, file=sys.stderr)
        status = 2
    except UnicodeEncodeError as error:  # as from a path in the file
        letters = error.object[error.start : error.end]
        print(f"cannot write {letters!a} in {error.encoding}; set PYTHONUTF8=1, or a UTF-8 locale", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as with `| head`; the interpreter's own last flush must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)
