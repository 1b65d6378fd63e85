"""Turns a YAML syntax error into the line to mend and how. The parser often fails only on a later line."""

import re
from contextlib import suppress

import yaml

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
NO_BREAK = "this line has a no-break space, as text copied from a page may; use ordinary spaces"

_USUAL_SLIPS = (
    (rb"^ *\t", "indent with spaces, not a tab"),
    (rb"(?:^|[:\[,-]\s|\[)\s*\*", 'a value that starts with * needs quotes, such as "*.example.com"'),
    (rb"[\[{][^\"'\[{]*\$\{", 'within { } or [ ], a variable needs quotes, such as "${NAME}"'),
    (rb"\{[^\"'{]*[\w/=][\[{]", 'within { }, a value that holds [ or { needs quotes, such as "items[0]"'),
    (rb"(?:^\s*|:)\xc2\xa0", NO_BREAK),
    (rb"^\s*```", "remove the ``` lines, which belong to the page that this was copied from"),
)


def diagnosed(error: yaml.MarkedYAMLError, data: bytes) -> tuple[int, str]:
    """The line, from 1, and the advice."""
    lines = data.replace(b"\0", b"").splitlines()
    if quoted := _open_quote(error, data, lines):
        first, last = quoted
        reach = f", so its text runs on to line {last}" if last > first else ""
        return first, f"a quote opens on this line and is not closed{reach}; close it"
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark and mark.line < len(lines)]
    for number in marks:
        for pattern, advice in _USUAL_SLIPS:
            if re.search(pattern, lines[number]):
                return number + 1, advice
    unfinished = error.context_mark and "simple key" in str(error.context)
    line = (marks[-1 if unfinished else 0] if marks else len(lines) - 1) + 1
    return line, f"not valid YAML: {error.problem}; check the indentation, colons and quotes"


def _open_quote(error: yaml.MarkedYAMLError, data: bytes, lines: list[bytes]) -> tuple[int, int] | None:
    """The lines, from 1, on which a quote opens and on which its text ends, if that explains the error."""
    marks = [mark.line for mark in (error.context_mark, error.problem_mark) if mark]
    with suppress(yaml.YAMLError):
        for token in yaml.scan(data, LOADER):
            assert token.start_mark and token.end_mark
            first = token.start_mark.line
            last = token.end_mark.line
            if getattr(token, "style", None) in ("'", '"') and first < last and last in marks:
                return first + 1, last + 1
    if len(marks) == 2 and marks[0] < len(lines):
        first, last = marks
        start = lines[first].lstrip(b" -")
        in_key = "simple key" in str(error.context) and start[:1] in (b"'", b'"') and start[:1] not in start[1:]
        in_value = "quoted scalar" in str(error.context) and (first < last or "end of stream" in str(error.problem))
        if in_key or in_value:
            return first + 1, min(last + 1, len(lines))
    return None
