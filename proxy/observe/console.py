"""The log as a person reads it on a terminal."""

from typing import Any

_DIM = "2"
_BOLD = "1"
_RED = "31"
_GREEN = "32"
_YELLOW = "33"
_LEVEL_COLOURS = {"debug": _DIM, "info": _BOLD, "warning": _YELLOW, "error": _RED}
_OWN_LINE = ("problems", "advice", "exception")
_QUIET = ("timestamp", "level", "event", "content_type", "bytes_up", "bytes_down", "throttled")


def plain(value: object) -> str:
    """Text from outside stays text: it cannot move the cursor, or forge a line."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spoken(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def console_line(event: dict[str, Any], *, colour: bool) -> bytes:
    def paint(text: object, code: str) -> str:
        return f"\x1b[{code}m{plain(text)}\x1b[0m" if colour else plain(text)

    rest = {key: value for key, value in event.items() if key not in _QUIET and value not in (None, "", [], {})}
    words = [paint(f"{event['timestamp'].astimezone():%H:%M:%S}", _DIM)]
    if event["event"] == "call":
        status = rest.pop("status")
        words.append(paint(status, _GREEN if status < 400 else _YELLOW if status < 500 else _RED))
        words.append(plain(f"{rest.pop('method', '-')} {rest.pop('host', '')}{rest.pop('path', '')}"))
        words.append(spoken(rest.pop("duration_ms")))
        if (attempts := rest.pop("attempts")) > 1:
            words.append(paint(f"{attempts} attempts", _YELLOW))
        if (waited := rest.pop("wait_ms")) >= 1:
            words.append(paint(f"waited {spoken(waited)}", _YELLOW))
        if "error" in rest:
            words.append(paint(rest.pop("error"), _RED))
    elif event["event"] == "retry":
        words.append(paint("  ↻", _YELLOW))
        outcome = rest.pop("status", None) or rest.pop("error")
        words.append(plain(f"{rest.pop('host')} attempt {rest.pop('attempt')} got {outcome}"))
        words.append(f"after {spoken(rest.pop('duration_ms'))}, next in {spoken(rest.pop('delay_ms'))}")
    else:
        words.append(paint(event["event"], _LEVEL_COLOURS[event["level"]]))
    below = [rest.pop(key) for key in _OWN_LINE if key in rest]
    words += [paint(f"{key}={plain(value)}", _DIM) for key, value in rest.items()]
    lines = [line for value in below for line in (value if isinstance(value, list) else value.splitlines())]
    return "\n           ".join([" ".join(words), *map(plain, lines)]).encode() + b"\n"
