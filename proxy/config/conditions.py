"""A condition says something of the values that a selector finds. Where it finds nothing, no condition holds."""

from typing import NamedTuple

from proxy.config.selectors import KINDS, Content, Selector

_TESTS = ("is", "not")


class Glob(NamedTuple):
    """Text in which `*` stands for any text. Each piece is looked for once, so the time is linear."""

    pieces: tuple[str, ...]

    @classmethod
    def of(cls, pattern: str) -> "Glob":
        return cls(tuple(pattern.split("*")))

    def __str__(self) -> str:
        return "*".join(self.pieces)

    def matches(self, text: str) -> bool:
        if len(self.pieces) == 1:
            return text == self.pieces[0]
        first, *middle, last = self.pieces
        at = len(first)
        end = len(text) - len(last)
        if at > end or not (text.startswith(first) and text.endswith(last)):
            return False
        for piece in middle:
            if (at := text.find(piece, at, end)) < 0:
                return False
            at += len(piece)
        return True


class Condition(NamedTuple):
    selector: Selector
    one_of: tuple[Glob, ...] = ()
    none_of: tuple[Glob, ...] = ()

    @classmethod
    def parse(cls, written: object) -> "Condition":
        """From a mapping such as {json: error.code, is: busy}. A ValueError says what to write instead."""
        if not isinstance(written, dict):
            raise ValueError("write a condition, such as {json: error.code, is: busy}")
        if len(kinds := written.keys() & KINDS.keys()) == 1 and written.keys() - kinds - set(_TESTS):
            raise ValueError("beside its selector, a condition takes only `is` and `not`; several values go in [ ]")
        selector = Selector.parse({key: value for key, value in written.items() if key not in _TESTS})
        return cls(selector, *(_globs(written[test]) if test in written else () for test in _TESTS))

    def __str__(self) -> str:
        tests = zip(_TESTS, (self.one_of, self.none_of), strict=True)
        shown = "".join(f", {test}: [{', '.join(map(str, globs))}]" for test, globs in tests if globs)
        return f"{str(self.selector)[:-1]}{shown}}}"

    def covers(self, other: "Condition") -> bool:
        """Whether this holds wherever `other` does. A glob is as wide as any other whose own text it matches."""
        if self.selector != other.selector or not set(self.none_of) <= set(other.none_of):
            return False
        is_as_wide = other.one_of and all(_any_match(self.one_of, [str(glob)]) for glob in other.one_of)
        return bool(is_as_wide or not self.one_of)

    def holds(self, content: Content) -> bool:
        if not (values := tested_values(self.selector, content)):
            return content.assumes and self.selector.needs_body
        return (not self.one_of or _any_match(self.one_of, values)) and not _any_match(self.none_of, values)


def tested_values(selector: Selector, content: Content) -> list[str]:
    values = content.values(selector)
    if selector.kind == "header":  # SOAPAction is quoted on the wire, and seldom in the file
        values += [value.strip('"') for value in values if '"' in value]
    return values


def all_hold(conditions: tuple[Condition, ...], content: Content) -> bool:
    for condition in conditions:  # noqa: SIM110 (a generator costs each call more)
        if not condition.holds(content):
            return False
    return True


def as_list(written: object) -> object:
    """The forms of `when`: a condition, a list of them, or headers with their values."""
    if not isinstance(written, dict):
        return [] if written is None else written if isinstance(written, list) else [written]
    if written.keys() & {*KINDS, *_TESTS}:
        return [written]
    return [
        {"header": name, "is": value.strip() if isinstance(value, str) else value} for name, value in written.items()
    ]


def body_last(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    """So that a body is not read where the headers already rule a match out."""
    return tuple(sorted(conditions, key=lambda condition: condition.selector.needs_body))


def key_of(conditions: tuple[Condition, ...]) -> str:
    """The conditions as text, in the keys of stored quotas. A change to its form would lose their counts."""
    if not all(one.selector.kind == "header" and len(one.one_of) == 1 and not one.none_of for one in conditions):
        return "".join(map(str, conditions))
    headers = {one.selector.argument: str(one.one_of[0]) for one in conditions}
    return "".join(map(str, conditions)) if len(headers) < len(conditions) else str(headers or "")


def _globs(written: object) -> tuple[Glob, ...]:
    values = written if isinstance(written, list) else [written]
    if not values or not all(isinstance(value, str) for value in values):
        raise ValueError("`is` and `not` take a value, or a list of values")
    return tuple(Glob.of(str(value)) for value in values)


def _any_match(globs: tuple[Glob, ...], values: list[str]) -> bool:
    return any(glob.matches(value) for value in values for glob in globs)
