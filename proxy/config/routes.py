"""Finds the first route that a call matches, in time that does not grow with the number of routes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote

from proxy.config.conditions import Condition, Glob, all_hold, tested_values
from proxy.config.glob_index import GlobIndex
from proxy.config.selectors import Content, Selector
from proxy.message import to_wire

Found = TypeVar("Found")

_MATCH = re.compile(r"(?:([A-Za-z_-]+|\*)\s+)?(/[^?#\s]*)(?:\?([^#\s]+))?")


class Pattern:
    __slots__ = ("method", "segments", "partial", "when")

    def __init__(self, match: str, when: tuple[Condition, ...]) -> None:
        if not (found := _MATCH.fullmatch(match)):
            raise ValueError("write `/path`, `METHOD /path` or `METHOD /path?name=value`, without a host")
        self.method = None if found[1] in (None, "*") else found[1].upper()
        path = re.sub(r"\{[^/{}]*\}", "*", found[2])  # /orders/{id}, as pasted from an API's docs
        self.segments = _segments_of(to_wire(path))
        if any("**" in segment for segment in self.segments[:-1]) or re.search(r"[^/]\*\*|\*\*.", path):
            raise ValueError("`**` stands for the rest of the path, so it is the last segment")
        self.partial = [(n, Glob.of(text)) for n, text in enumerate(self.segments) if "*" in text and text.strip("*")]
        query = parse_qsl(re.sub(r"\{[^{}]*\}", "*", found[3] or ""), keep_blank_values=True)
        self.when = (*(Condition(Selector("query", name), (Glob.of(value or "*"),)) for name, value in query), *when)

    def covers(self, other: "Pattern") -> bool:
        """Whether this matches every call that `other` does. The caller has compared their literal segments."""
        is_as_deep = other.segments[-1] != "**" or self.segments[-1] == "**"
        is_as_wide = self.method in (None, other.method) and all(any(map(one.covers, other.when)) for one in self.when)
        return is_as_deep and is_as_wide and all(glob.matches(other.segments[n]) for n, glob in self.partial)


class _Route(NamedTuple):
    order: int  # its place in the file
    pattern: Pattern
    when: tuple[Condition, ...]  # those that are left to check

    def accepts(self, method: str, segments: list[str], content: Content) -> bool:
        """The checks that the tree of segments does not make."""
        pattern = self.pattern
        if pattern.method is not None and pattern.method != method:
            return False
        if pattern.partial and not all(glob.matches(segments[n]) for n, glob in pattern.partial):
            return False
        return not self.when or all_hold(self.when, content)


class _Shared(NamedTuple):
    """What the routes of a switch have in common."""

    selector: Selector
    method: str | None
    when: tuple[Condition, ...]  # those on the head: if one fails, the call need not wait for its body


class _Switch:
    """Routes of one path that differ in one selector's value, as SOAP actions do. An index finds them by that value."""

    def __init__(self, shared: _Shared, cases: list[tuple[Condition, _Route]]) -> None:
        first = cases[0][1]
        self.order = first.order
        self.orders = [route.order for _, route in cases]
        self.accepts = first._replace(when=shared.when).accepts
        self._selector = shared.selector
        self._routes = {route.order: _without(condition, route) for condition, route in cases}
        self._index = GlobIndex([(glob, route.order) for condition, route in cases for glob in condition.one_of])

    def candidates(self, content: Content) -> list[_Route]:
        values = tested_values(self._selector, content)
        if not values and content.assumes and self._selector.needs_body:
            return list(self._routes.values())
        return [self._routes[order] for order in {order for value in values for order in self._index.matching(value)}]

    def orders_that_may_cover(self, pattern: Pattern) -> set[int]:
        texts = (str(one.one_of[0]) for one in pattern.when if one.selector == self._selector and one.one_of)
        return {order for text in texts for order in self._index.matching(text)}


_Candidate = tuple[int, _Route | _Switch]  # its place in the file comes first, for the heap to sort by


@dataclass(slots=True)
class _Node:
    """One segment in the tree of paths."""

    literal: dict[str, "_Node"] = field(default_factory=dict)
    star: "_Node | None" = None
    ending: list[_Candidate] = field(default_factory=list)  # the routes whose path ends here
    open_ended: list[_Candidate] = field(default_factory=list)  # those whose path goes on with `**`


class Routes(Generic[Found]):
    def __init__(self, routes: list[tuple[Pattern, Found]]) -> None:
        self._root = _Node()
        self._found = [found for _, found in routes]
        self._patterns = [pattern for pattern, _ in routes]
        by_path: dict[tuple[str, ...], list[_Route]] = {}
        for order, (pattern, _) in enumerate(routes):
            by_path.setdefault(tuple(pattern.segments), []).append(_Route(order, pattern, pattern.when))
        for segments, alike in by_path.items():
            self._place_of(segments).extend((one.order, one) for one in _with_switches(alike))

    def find(
        self, method: str, path: str, content: Content, wanted: Callable[[Found], bool] | None = None
    ) -> Found | None:
        segments = _segments_of(path)
        candidates = self._candidates(segments)
        heapify(candidates)
        while candidates:
            order, candidate = heappop(candidates)
            if not candidate.accepts(method, segments, content):
                continue
            if isinstance(candidate, _Switch):
                for route in candidate.candidates(content):
                    heappush(candidates, (route.order, route))
            elif wanted is None or wanted(self._found[order]):
                return self._found[order]
        return None

    def at(self, path: str) -> list[Found]:
        """The routes that may take a call to this path, with some method and content."""
        candidates = self._candidates(_segments_of(path))
        orders = (one.orders if isinstance(one, _Switch) else [order] for order, one in candidates)
        return [self._found[order] for some in orders for order in some]

    def hiding(self, later: int) -> Found | None:
        """An earlier route that takes every call which the route at this position matches."""
        pattern = self._patterns[later]
        orders: set[int] = set()
        for order, candidate in self._candidates(pattern.segments):
            orders |= candidate.orders_that_may_cover(pattern) if isinstance(candidate, _Switch) else {order}
        for order in sorted(orders):
            if order < later and self._patterns[order].covers(pattern):
                return self._found[order]
        return None

    def _place_of(self, segments: tuple[str, ...]) -> list[_Candidate]:
        node = self._root
        for segment in segments:
            if segment == "**":
                return node.open_ended
            if "*" in segment:
                node.star = node.star or _Node()
                node = node.star
            else:
                node = node.literal.setdefault(segment, _Node())
        return node.ending

    def _candidates(self, segments: list[str]) -> list[_Candidate]:
        candidates = []
        branches: list[tuple[_Node | None, int]] = [(self._root, 0)]
        while branches:
            node, depth = branches.pop()
            while node is not None:
                candidates += node.open_ended
                if depth == len(segments):
                    candidates += node.ending
                    break
                segment = segments[depth]
                depth += 1
                if node.star is not None and segment:
                    branches.append((node.star, depth))
                node = node.literal.get(segment)
        return candidates


def _segments_of(path: str) -> list[str]:
    segments = path.split("/")[1:]
    return [unquote(segment, "latin-1") for segment in segments] if "%" in path else segments


def _with_switches(routes: list[_Route]) -> list[_Route | _Switch]:
    """Groups the routes of one path. Each is indexed by its rarest condition, which rules out the most others."""
    uses = Counter(condition for route in routes for condition in route.when)
    found: list[_Route | _Switch] = []
    switches: dict[_Shared, list[tuple[Condition, _Route]]] = {}
    for route in routes:
        if with_values := [condition for condition in route.when if condition.one_of]:
            rarest = min(with_values, key=uses.__getitem__)
            on_head = tuple(condition for condition in route.when if not condition.selector.needs_body)
            shared = _Shared(rarest.selector, route.pattern.method, on_head if rarest.selector.needs_body else ())
            switches.setdefault(shared, []).append((rarest, route))
        else:
            found.append(route)
    for shared, cases in switches.items():
        found.append(_Switch(shared, cases) if len(cases) > 1 else cases[0][1])
    return found


def _without(condition: Condition, route: _Route) -> _Route:
    """A switch has checked the condition's `is`, but not its `not`."""
    return route._replace(when=tuple(one for one in route.when if one is not condition or one.none_of))
