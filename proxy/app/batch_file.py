"""The command line for a Windows batch file. cmd.exe reads that line as a script, so each argument is made inert."""

import re

# cmd.exe has no escape for % on its command line, but it does not expand what an expansion gave.
VARIABLES = {"OUTRIGGER_PERCENT": "%"}


def batch_line(shell: str, file: str, arguments: list[str]) -> str:
    """Run it with VARIABLES set."""
    if any("\n" in word or "\r" in word for word in arguments):
        raise ValueError("a batch file cannot take an argument with a line break")
    words = " ".join([f'"{file}"', *map(_quoted, arguments)]).replace("%", "%OUTRIGGER_PERCENT%")
    return f'"{shell}" /d /v:off /s /c "{words}"'


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w@+:./\\-]+", word):  # scripts compare %1 with bare words
        return word
    # A doubled quote keeps cmd.exe within the quotes. A program that is handed %* halves backslashes before one.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
